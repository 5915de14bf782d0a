"""Turn scores into concentrations."""

import os
import warnings
from dataclasses import dataclass
from functools import cached_property
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.diagnostics.concentrations import Concentrations
from polyad.diagnostics.matching import SAME_MIX, absent_from_standards, candidate_mixes, match
from polyad.diagnostics.second_order import score_errors, with_interferents
from polyad.errors import InputError, UniquenessWarning, whole_number
from polyad.labels import listed, show
from polyad.linalg import TINY, Array, frozen, product, unit_rows, without
from polyad.models import Fit, ParalindFit
from polyad.models.identify.of_fit import fitted_modes
from polyad.models.identify.verdict import SURFACE, Verdict
from polyad.models.tucker.core_fit import CoreFit

DETECTION = 3.3
"""Standard errors between a blank and the limit of detection: 5% of each kind of false result."""
POOR_R2 = 0.8
LEAST_SELECTIVITY = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """One straight line for each analyte, from a score to its concentration."""

    fit: Fit
    known: Concentrations
    mix: Array
    """(analyte, profile): the sample-mode profiles that make up each analyte's score."""
    lines: Array
    """(slope or intercept, analyte)."""

    def __post_init__(self) -> None:
        for array in self.mix, self.lines, self.known.values:
            frozen(array)

    @property
    def analytes(self) -> list[Any]:
        """The analytes' labels, in the order in which they were given."""
        return self.known.analytes.tolist()

    @property
    def components(self) -> dict[Any, list[int]]:
        """For each analyte, the components whose scores are the one that it is matched to."""
        matrix = _dependency(self.fit)
        same = abs(unit_rows(self.mix) @ unit_rows(matrix.T).T) > SAME_MIX
        # A profile that no component has alone is seen through all that use it.
        same = np.where(same.any(axis=1, keepdims=True), same, (self.mix != 0) @ (matrix != 0))
        return {name: np.flatnonzero(row).tolist() for name, row in zip(self.analytes, same)}

    @property
    def slope(self) -> xr.DataArray:
        """The concentration for one unit of each analyte's score."""
        return self.known.by_analyte(self.lines[0], "slope")

    @property
    def intercept(self) -> xr.DataArray:
        """The concentration at a score of zero."""
        return self.known.by_analyte(self.lines[1], "intercept")

    @property
    def fitted(self) -> xr.DataArray:
        """The estimated concentrations of the samples in the fit."""
        return self._concentrations(_determined_profiles(self.fit))

    @property
    def rmsec(self) -> xr.DataArray:
        """The root mean squared error of calibration, by analyte."""
        return self.known.by_analyte(np.sqrt(np.nanmean(self._errors**2, axis=0)), "rmsec")

    @property
    def r2(self) -> xr.DataArray:
        """The share of each analyte's variance that its line explains."""
        spread = np.nanvar(np.where(np.isnan(self._errors), np.nan, self.known.values), axis=0)
        unexplained = np.nanmean(self._errors**2, axis=0) / np.where(spread > 0, spread, np.nan)
        return self.known.by_analyte(1 - unexplained, "r2")

    @property
    def surface(self) -> list[Any]:
        """The analytes whose components are held in place only by noise or a small model error."""
        status = [] if (verdict := _verdict(self.fit)) is None else verdict.status
        flagged = {component for component, own in enumerate(status) if own == SURFACE}
        return [name for name, own in self.components.items() if flagged.intersection(own)]

    @property
    def sensitivity(self) -> xr.DataArray:
        """The signal, for one unit of concentration, that only the analyte can account for."""
        return self.known.by_analyte(self._merits["sensitivity"].to_numpy(), "sensitivity")

    @property
    def selectivity(self) -> xr.DataArray:
        """The sensitivity as a share of the analyte's whole signal."""
        return self.known.by_analyte(self._merits["selectivity"].to_numpy(), "selectivity")

    @property
    def detection_limit(self) -> xr.DataArray:
        """The least concentration that can be told from none."""
        return self.known.by_analyte(self._merits["detection_limit"].to_numpy(), "detection_limit")

    @property
    def table(self) -> pd.DataFrame:
        """Each analyte's components, line, errors and figures of merit."""
        columns = self.slope, self.intercept, self.rmsec, self.r2
        table = pd.DataFrame({own.name: own.to_series() for own in columns}).join(self._merits)
        table.insert(0, "components", [" ".join(map(str, c)) for c in self.components.values()])
        return table

    def predict(
        self, new: Any, *, weights: Any = None, interferents: int = 0, seed: int = 0
    ) -> xr.DataArray:
        """The (sample, analyte) concentrations of new samples.

        ``interferents`` is the number of components that they hold and the fit has not seen. These
        are fitted from the new samples, beside the known ones. The result then has the
        ``sensitivity``, ``selectivity`` and ``detection_limit`` in their presence as coordinates.
        """
        if whole_number(interferents, "interferents", 0) == 0:
            return self._concentrations(self.fit.project(new, weights=weights).profiles)
        if not isinstance(self.fit, ParalindFit) or _shifts_scores(self.fit):
            raise InputError("interferents need PARAFAC or PARALIND, without centring or offsets")
        wider = with_interferents(self.fit, new, weights, interferents, seed)
        unexpected = np.r_[self._unexpected, np.ones(interferents, dtype=bool)]
        merits = self._merits_in(wider, unexpected)
        for name in merits.index[merits["selectivity"] < LEAST_SELECTIVITY]:
            warnings.warn(
                f"The interferents can imitate over 99% of the signal of analyte {show(name)}, so "
                "its prediction rests on constraints or on noise.",
                UniquenessWarning,
                stacklevel=2,
            )
        found = self._concentrations(wider.profiles[wider.sample_mode][:, : self.mix.shape[1]])
        return found.assign_coords(
            {str(k): (self.known.mode, v.to_numpy()) for k, v in merits.items()}
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit and its regressions to a netCDF file, which ``polyad.load`` reads."""
        from polyad.io.saved import save

        save(self, path)

    def _concentrations(self, profiles: xr.DataArray) -> xr.DataArray:
        values = profiles.values @ self.mix.T * self.lines[0] + self.lines[1]
        return self.known.by_sample(values, profiles)

    @cached_property
    def _errors(self) -> Array:
        return self.fitted.values - self.known.values

    @property
    def _unexpected(self) -> Array:
        """The profiles of interferents: matched to no analyte, and absent from the standards."""
        standards = np.isfinite(self._errors).sum(axis=1) > 0
        absent = absent_from_standards(_profiles(self.fit).values, standards)
        return absent & ~self.mix.any(axis=0)

    @cached_property
    def _merits(self) -> pd.DataFrame:
        if isinstance(self.fit, ParalindFit):
            return self._merits_in(self.fit, self._unexpected)
        index = pd.Index(self.known.analytes, name=self.known.mode)
        return pd.DataFrame(np.nan, index, ["sensitivity", "selectivity", "detection_limit"])

    def _merits_in(self, fit: ParalindFit, unexpected: Array) -> pd.DataFrame:
        mixes = np.pad(self.mix, [(0, 0), (0, len(unexpected) - self.mix.shape[1])])
        together, alone = score_errors(fit, mixes, unexpected)
        sensitivity = 1 / (together * abs(self.lines[0]) + TINY)
        noise = np.sqrt(fit.loss / max(fit._spare_cells, 1))
        # The line itself is uncertain at zero concentration only if it has an intercept.
        amounts = np.where(np.isnan(self._errors), np.nan, self.known.values)
        count, free = (~np.isnan(amounts)).sum(axis=0), self.lines[1] != 0
        spread = count * np.where(free, np.nanvar(amounts, axis=0), np.inf)
        leverage = np.nanmean(amounts**2, axis=0) / spread
        scatter = np.nansum(self._errors**2, axis=0) / np.maximum(count - 2, 1)
        limit = DETECTION * np.sqrt((noise / sensitivity) ** 2 + leverage * scatter)
        columns = {
            "sensitivity": sensitivity,
            "selectivity": np.minimum(alone / together, 1.0),
            "detection_limit": limit,
        }
        merits = pd.DataFrame(columns, pd.Index(self.known.analytes, name=self.known.mode))
        if (verdict := _verdict(self.fit)) is not None:
            # The figures take the loadings as known, which those of loosely held scores are not.
            loose = verdict.latent.moving[self.fit.modes.index(self.fit.sample_mode)]
            merits.loc[[bool(loose[own].any()) for own in self.components.values()]] = np.nan
        return merits

    def notes(self) -> list[str]:
        """What a user of these concentrations should know."""
        notes = self.fit.warnings()
        if not isinstance(self.fit, ParalindFit):
            notes.append(
                "For this model there are no figures of merit, and calibrate does not test whether "
                "the scores are unique."
            )
        if self.surface:
            notes.append(_surface_note(self.surface))
        if poor := [show(name) for name, r2 in zip(self.analytes, self.r2.values) if r2 < POOR_R2]:
            notes.append(f"No score follows {listed(poor)} well: R² is below {POOR_R2}.")
        return notes

    def __repr__(self) -> str:
        how = "with an intercept" if self.lines[1].any() else "through the origin"
        table = self.table if self.lines[1].any() else self.table.drop(columns="intercept")
        lines = [f"Calibration {how}", table.to_string(float_format="{:.4g}".format)]
        return "\n".join([*lines, *(fill(note, 96) for note in self.notes())])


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
    intercept = _shifts_scores(fit) if intercept is None else intercept
    dependency = _dependency(fit)
    mixes, overlaps = candidate_mixes(dependency), np.eye(len(dependency.T))
    if isinstance(fit, ParalindFit):
        overlaps = product([m.loadings @ m.loadings.T for m in without(fitted_modes(fit), sample)])
    signals = np.sqrt(abs(np.vecdot(mixes @ dependency @ overlaps, mixes @ dependency)))
    scores = _determined_profiles(fit).values @ mixes.T
    chosen, lines = match(scores, signals, known.values, known.analytes, intercept)
    calibration = Calibration(fit, known, mixes[chosen], lines)
    _require_unique_scores(calibration, sample)
    if calibration.surface:
        warnings.warn(_surface_note(calibration.surface), UniquenessWarning, stacklevel=2)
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


def _shifts_scores(fit: Fit) -> bool:
    """Whether a sample without any analyte would have scores other than zero."""
    model = fit.model
    return bool(model._centred_terms(fit.labels) or model.offsets or model.scaling)


def _dependency(fit: Fit) -> Array:
    if isinstance(fit, ParalindFit):
        return fit.dependencies[fit.sample_mode].values
    return np.eye(fit.scores.shape[-1])


def _profiles(fit: Fit) -> xr.DataArray:
    return fit.profiles[fit.sample_mode] if isinstance(fit, ParalindFit) else fit.scores


def _verdict(fit: Fit) -> Verdict | None:
    return fit.full_verdict if isinstance(fit, ParalindFit) else None


def _determined_profiles(fit: Fit) -> xr.DataArray:
    """The sample mode's profiles, with NaN for a sample that has fewer cells than them."""
    profiles = _profiles(fit)
    counts = fit._counts[fit._sample]
    return profiles.where(np.broadcast_to(counts[:, None] >= profiles.shape[1], profiles.shape))


def _require_unique_scores(calibration: Calibration, sample: int) -> None:
    verdict, modes = _verdict(calibration.fit), calibration.fit.modes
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


def _surface_note(analytes: list[Any]) -> str:
    return (
        f"The components of {listed([show(name) for name in analytes])} have the status 'surface': "
        "only noise or a small model error holds them in place. See polyad.uniqueness(fit)."
    )
