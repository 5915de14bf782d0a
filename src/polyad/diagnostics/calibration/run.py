"""Calibrate a fit, unless its scores cannot stand for amounts."""

import warnings
from typing import Any

import numpy as np

from polyad.diagnostics.calibration.concentrations import Concentrations
from polyad.diagnostics.calibration.matching import candidate_mixes, match
from polyad.diagnostics.calibration.result import Calibration, surface_note
from polyad.diagnostics.calibration.scores import (
    determined_profiles,
    sample_dependency,
    shifts_scores,
    verdict_of,
)
from polyad.errors import InputError, UniquenessWarning
from polyad.labels import listed, show
from polyad.linalg import product, without
from polyad.models import Fit, ParalindFit
from polyad.models.identify.of_fit import fitted_modes
from polyad.models.tucker.core_fit import CoreFit


def calibrate(fit: Fit, y: Any, *, intercept: bool | None = None) -> Calibration:
    """Match each analyte to a score, and regress its concentrations on that score.

    The matching is one to one, with the least unexplained variance in total. Analytes whose
    concentrations are proportional share a score. Where the sample mode is dependent, the scores
    are its profiles and the sums of them that H forms.

    Parameters
    ----------
    fit
        A fit of any model but Tucker and PARATUCK2, whose scores belong to no one analyte.
    y
        The known (sample, analyte) concentrations, or a vector for one analyte: a DataArray, a
        pandas table or an array. NaN marks a sample whose concentration is unknown.
    intercept
        Whether each line has an intercept. By default it goes through the origin, unless centring,
        offsets or optimal scaling have moved the zero of the scores.

    Raises
    ------
    InputError
        If an analyte's scores are not unique.

    Warns
    -----
    UniquenessWarning
        If an analyte's component is held in place only by noise or a small model error.

    Examples
    --------
    >>> import polyad
    >>> study = polyad.simulate.fluorescence(12, 3)
    >>> fit = polyad.Parafac(3, constraints="nonneg").fit(study.data)
    >>> bool((polyad.calibrate(fit, study.concentrations).r2 > 0.999).all())
    True
    """
    _require_amounts(fit)
    known, sample = Concentrations.of(y, fit), fit._sample
    intercept = shifts_scores(fit) if intercept is None else intercept
    dependency = sample_dependency(fit)
    mixes, overlaps = candidate_mixes(dependency), np.eye(len(dependency.T))
    if isinstance(fit, ParalindFit):
        overlaps = product([m.loadings @ m.loadings.T for m in without(fitted_modes(fit), sample)])
    signals = np.sqrt(abs(np.vecdot(mixes @ dependency @ overlaps, mixes @ dependency)))
    scores = determined_profiles(fit).values @ mixes.T
    chosen, lines = match(scores, signals, known.values, known.analytes, intercept)
    calibration = Calibration(fit, known, mixes[chosen], lines)
    _require_unique_scores(calibration, sample)
    if calibration.surface:
        warnings.warn(surface_note(calibration.surface), UniquenessWarning, stacklevel=2)
    return calibration


def _require_amounts(fit: Any) -> None:
    """Raise unless the scores can stand for amounts."""
    if not isinstance(fit, Fit) or isinstance(fit, CoreFit):
        raise InputError(
            f"calibrate needs a fit with a score for each analyte, such as one of PARAFAC or "
            f"PARALIND, not a {type(fit).__name__}"
        )
    sample = fit._sample
    if any(sample in step.scaled_modes(fit.labels, sample) for step in fit.model.preprocess):
        raise InputError(
            "the samples were scaled one by one, so their scores are no amounts; to give them "
            "equal say, fit with weights of 1 / mean square instead"
        )


def _require_unique_scores(calibration: Calibration, sample: int) -> None:
    verdict, modes = verdict_of(calibration.fit), calibration.fit.modes
    for name, own in calibration.components.items():
        if verdict is not None and verdict.exact.moving[sample, own].any():
            group = next(group for group in verdict.exact.groups if set(group) & set(own))
            if len(group) == 1:
                why = " ".join(calibration.fit.notes())
                raise InputError(f"the scores of analyte {show(name)} are not unique. {why}")
            firm = [m for m, moves in zip(modes, verdict.exact.moving) if not moves[group].any()]
            cause = (
                f"are proportional in {listed(firm)}" if firm else "are not told apart by the data"
            )
            raise InputError(
                f"the scores of analyte {show(name)} are not unique: components "
                f"{listed(group.tolist())} {cause}, so they can mix in {modes[sample]!r}. They "
                "would be unique with fewer components, with data in which these differ in every "
                "mode, or with known values (Fixed) such as the zeros of pure standards"
            )
