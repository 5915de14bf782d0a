"""Polyad resolves multi-way data into components that can be interpreted.

Names are imported on first use, which keeps ``import polyad`` and the command line quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from polyad.version import __version__

if TYPE_CHECKING:
    from polyad import eem, plot, simulate
    from polyad.adjust.scaling import OptimalScaling
    from polyad.constraints import Closure, Fixed, Monotone, NonNeg, Orthogonal, Smooth, Unimodal
    from polyad.diagnostics.audit.run import audit
    from polyad.diagnostics.calibration import Calibration, calibrate
    from polyad.diagnostics.core_consistency import core_consistency
    from polyad.diagnostics.cross_validation import cross_validate
    from polyad.diagnostics.dependencies.search import find_dependencies
    from polyad.diagnostics.intervals import bootstrap, jackknife
    from polyad.diagnostics.outliers import outliers
    from polyad.diagnostics.rank import choose_rank
    from polyad.diagnostics.split_half import split_half
    from polyad.diagnostics.synchrony import synchrony
    from polyad.diagnostics.uniqueness import uniqueness
    from polyad.engine import Als, Auto, GaussNewton
    from polyad.errors import ConvergenceWarning, InputError, Interrupted, UniquenessWarning
    from polyad.interop.sklearn import Transformer
    from polyad.interop.tensorly import from_tensorly, to_tensorly
    from polyad.io.arrays import read
    from polyad.io.export import export
    from polyad.io.model_file import read_model
    from polyad.io.saved import load
    from polyad.models import Fit, Model, Parafac, Paralind, Pattern, Projection, groups
    from polyad.models.algorithms import Atld, Dtld, Int, Int2, Swatld
    from polyad.models.drift.model import Shifted, Warped
    from polyad.models.mcr.kinetics import Kinetics
    from polyad.models.mcr.model import Mcr
    from polyad.models.parafac2.model import Parafac2
    from polyad.models.paratuck2.model import Paratuck2
    from polyad.models.tucker.model import Tucker
    from polyad.preprocess import (
        Autoscale,
        CalibrationCurve,
        Center,
        Difference,
        Log,
        LogRatio,
        NeutralPoint,
        Power,
        ResponseFactor,
        Scale,
    )
    from polyad.reports.page import report

_SUBMODULES = ("eem", "plot", "simulate")
_HOMES = {
    "preprocess": (
        "Autoscale",
        "CalibrationCurve",
        "Center",
        "Difference",
        "Log",
        "LogRatio",
        "NeutralPoint",
        "Power",
        "ResponseFactor",
        "Scale",
    ),
    "adjust.scaling": ("OptimalScaling",),
    "models.tucker.model": ("Tucker",),
    "models.paratuck2.model": ("Paratuck2",),
    "models.parafac2.model": ("Parafac2",),
    "models.mcr.model": ("Mcr",),
    "models.mcr.kinetics": ("Kinetics",),
    "models.drift.model": ("Shifted", "Warped"),
    "diagnostics.synchrony": ("synchrony",),
    "diagnostics.audit.run": ("audit",),
    "io.export": ("export",),
    "interop.tensorly": ("from_tensorly", "to_tensorly"),
    "interop.sklearn": ("Transformer",),
    "reports.page": ("report",),
    "constraints": ("Closure", "Fixed", "Monotone", "NonNeg", "Orthogonal", "Smooth", "Unimodal"),
    "diagnostics.calibration": ("Calibration", "calibrate"),
    "diagnostics.core_consistency": ("core_consistency",),
    "diagnostics.cross_validation": ("cross_validate",),
    "diagnostics.dependencies.search": ("find_dependencies",),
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
    "Autoscale",
    "Calibration",
    "CalibrationCurve",
    "Center",
    "Closure",
    "ConvergenceWarning",
    "Difference",
    "Dtld",
    "Fit",
    "Fixed",
    "GaussNewton",
    "InputError",
    "Int",
    "Int2",
    "Interrupted",
    "Kinetics",
    "Log",
    "LogRatio",
    "Mcr",
    "Model",
    "Monotone",
    "NeutralPoint",
    "NonNeg",
    "OptimalScaling",
    "Orthogonal",
    "Parafac",
    "Parafac2",
    "Paralind",
    "Paratuck2",
    "Pattern",
    "Power",
    "Projection",
    "ResponseFactor",
    "Scale",
    "Shifted",
    "Smooth",
    "Swatld",
    "Transformer",
    "Tucker",
    "Unimodal",
    "UniquenessWarning",
    "Warped",
    "__version__",
    "audit",
    "bootstrap",
    "calibrate",
    "choose_rank",
    "core_consistency",
    "cross_validate",
    "eem",
    "export",
    "find_dependencies",
    "from_tensorly",
    "groups",
    "jackknife",
    "load",
    "outliers",
    "plot",
    "read",
    "read_model",
    "report",
    "simulate",
    "split_half",
    "synchrony",
    "to_tensorly",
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
