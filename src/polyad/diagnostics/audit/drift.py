"""Time that differs between samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from polyad.diagnostics.audit.case import Case, Finding
from polyad.linalg import TINY, Array, without
from polyad.models import Model, Parafac, ParalindFit

FEWEST_LEVELS = 8
"""A shorter mode cannot show that it is smooth."""
SMOOTH = 0.5
"""The correlation between neighbours in the model from which a mode may be a time axis."""
PATTERNED = 0.03
"""Residuals whose neighbours correlate less than this, beyond chance, hide no drift."""
LEAST_GAIN = 0.1
"""The share of the loss that drift must remove to be worth a finding."""
SEGMENTS = 3
KEPT_SETTINGS = ("preprocess", "offsets", "sample_mode")


def drift_findings(case: Case) -> Iterator[Finding]:
    """The model of drifting time that fits much better, along any mode where one does."""
    if not case.model.multilinear or case.model.scaling is not None:
        return
    residuals, modelled = case.residuals.values, case.fit._modelled()
    if case.residuals.observed is not None:
        residuals = np.where(case.residuals.observed, residuals, np.nan)
    if case.fit.loss <= case.floored(0.0):
        return
    for mode in without(range(residuals.ndim), case.sample):
        if (
            residuals.shape[mode] >= FEWEST_LEVELS
            and _neighbour_correlation(modelled - _mean(modelled, mode), mode) > SMOOTH
            and _neighbour_correlation(residuals, mode) > PATTERNED + 4 / case.spare**0.5
        ):
            yield from _along(case, mode)


def _mean(values: Array, mode: int) -> Array:
    return np.nan_to_num(values).mean(axis=mode, keepdims=True)


def _neighbour_correlation(values: Array, mode: int) -> float:
    values = np.nan_to_num(np.moveaxis(values, mode, 0))
    return float(np.sum(values[1:] * values[:-1]) / (np.sum(values**2) + TINY))


def _along(case: Case, mode: int) -> Iterator[Finding]:
    from polyad.models.drift.model import Shifted, Warped
    from polyad.models.parafac2.model import Parafac2

    fit, labels = case.fit, case.cells.labels
    rank = max(own.shape[-1] for own in fit.loadings.values())
    along, settings = labels.modes[mode], case.model.settings()
    kept = {name: settings[name] for name in KEPT_SETTINGS if name in settings}
    # One more component is what residuals of this kind most often ask for.
    larger = Parafac(rank + 1, **kept)
    if isinstance(fit, ParalindFit):
        kept["constraints"] = case.model.constraints
    drift = {"along": along, "by": fit.sample_mode, **kept}
    models: list[Model[Any]] = [
        larger,
        Shifted(rank, synchronized=True, **drift),
        Shifted(rank, **drift),
        Warped(rank, synchronized=True, segments=SEGMENTS, **drift),
        Parafac2(rank, varying=along, **kept),
    ]
    fits = case.refits(f"with drift along {along}", [(own, case.cells) for own in models])
    merit = [case.merit(own) for own in fits]
    # PARAFAC2 can absorb a missing component, so the evidence must come from shifts or warps.
    shifted = fits[1 + int(np.argmin(merit[1:4]))]
    if min(merit[1:4]) < merit[0] and shifted.loss < (1 - LEAST_GAIN) * fit.loss:
        best = fits[1 + int(np.argmin(merit[1:]))]
        yield Finding(
            "drift",
            f"Profiles drift along {along} from one sample to another: a {best.model.name} model "
            f"of the same rank lowers the loss from {fit.loss:.5g} to {best.loss:.5g}.",
            f"Try {best.model!r}.",
            best.model,
        )
