"""Polyad resolves multi-way data into components that can be interpreted.

Names are imported on first use, which keeps ``import polyad`` and the command line quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from polyad.version import __version__

if TYPE_CHECKING:
    from polyad import plot, simulate
    from polyad.constraints import Closure, Fixed, Monotone, NonNeg, Orthogonal, Smooth, Unimodal
    from polyad.diagnostics.calibration import Calibration, calibrate
    from polyad.diagnostics.core_consistency import core_consistency
    from polyad.diagnostics.cross_validation import cross_validate
    from polyad.diagnostics.dependency_search import find_dependencies
    from polyad.diagnostics.intervals import bootstrap, jackknife
    from polyad.diagnostics.outliers import outliers
    from polyad.diagnostics.rank import choose_rank
    from polyad.diagnostics.split_half import split_half
    from polyad.diagnostics.uniqueness import uniqueness
    from polyad.engine import Als, Auto, GaussNewton
    from polyad.errors import ConvergenceWarning, InputError, Interrupted, UniquenessWarning
    from polyad.io.arrays import read
    from polyad.io.model_file import read_model
    from polyad.io.saved import load
    from polyad.models import Fit, Model, Parafac, Paralind, Pattern, Projection, groups
    from polyad.models.algorithms import Atld, Dtld, Int, Int2, Swatld

_SUBMODULES = ("plot", "simulate")
_HOMES = {
    "constraints": ("Closure", "Fixed", "Monotone", "NonNeg", "Orthogonal", "Smooth", "Unimodal"),
    "diagnostics.calibration": ("Calibration", "calibrate"),
    "diagnostics.core_consistency": ("core_consistency",),
    "diagnostics.cross_validation": ("cross_validate",),
    "diagnostics.dependency_search": ("find_dependencies",),
    "diagnostics.intervals": ("bootstrap", "jackknife"),
    "diagnostics.outliers": ("outliers",),
    "diagnostics.rank": ("choose_rank",),
    "diagnostics.split_half": ("split_half",),
    "diagnostics.uniqueness": ("uniqueness",),
    "engine": ("Als", "Auto", "GaussNewton"),
    "models.algorithms": ("Atld", "Dtld", "Int", "Int2", "Swatld"),
    "errors": ("ConvergenceWarning", "InputError", "Interrupted", "UniquenessWarning"),
    "io.arrays": ("read",),
    "io.model_file": ("read_model",),
    "io.saved": ("load",),
    "models": ("Fit", "Model", "Parafac", "Paralind", "Pattern", "Projection", "groups"),
}

__all__ = [
    "Als",
    "Atld",
    "Auto",
    "Calibration",
    "Closure",
    "ConvergenceWarning",
    "Dtld",
    "Fit",
    "Fixed",
    "GaussNewton",
    "InputError",
    "Int",
    "Int2",
    "Interrupted",
    "Model",
    "Monotone",
    "NonNeg",
    "Orthogonal",
    "Parafac",
    "Paralind",
    "Pattern",
    "Projection",
    "Smooth",
    "Swatld",
    "Unimodal",
    "UniquenessWarning",
    "__version__",
    "bootstrap",
    "calibrate",
    "choose_rank",
    "core_consistency",
    "cross_validate",
    "find_dependencies",
    "groups",
    "jackknife",
    "load",
    "outliers",
    "plot",
    "read",
    "read_model",
    "simulate",
    "split_half",
    "uniqueness",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"polyad.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = value = getattr(import_module(f"polyad.{home}"), name)
            return value
    raise AttributeError(f"module 'polyad' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
