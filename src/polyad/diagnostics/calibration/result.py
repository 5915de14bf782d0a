"""A fit with a line for each analyte, and the concentrations that it predicts."""

import os
import warnings
from dataclasses import dataclass
from functools import cached_property
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.diagnostics.calibration.concentrations import Concentrations
from polyad.diagnostics.calibration.interferents import with_interferents
from polyad.diagnostics.calibration.matching import (
    SAME_MIX,
    absent_from_standards,
)
from polyad.diagnostics.calibration.merits import figures_of_merit
from polyad.diagnostics.calibration.scores import (
    determined_profiles,
    sample_dependency,
    sample_profiles,
    shifts_scores,
    verdict_of,
)
from polyad.errors import InputError, UniquenessWarning, whole_number
from polyad.labels import listed, show
from polyad.linalg import Array, frozen, unit_rows
from polyad.models import Fit, ParalindFit
from polyad.models.identify.verdict import SURFACE

POOR_R2 = 0.8
LEAST_SELECTIVITY = 0.01
"""Below this, a prediction beside interferents comes with a warning."""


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
        matrix = sample_dependency(self.fit)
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
        return self._concentrations(determined_profiles(self.fit))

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
        status = [] if (verdict := verdict_of(self.fit)) is None else verdict.status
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
            found = self.fit.project(new, weights=weights)
            # In other models, ``profiles`` may be each sample's own loadings.
            dependent = isinstance(self.fit, ParalindFit)
            return self._concentrations(found.profiles if dependent else found.scores)
        if not isinstance(self.fit, ParalindFit) or shifts_scores(self.fit):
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
        amounts = self._concentrations(wider.profiles[wider.sample_mode][:, : self.mix.shape[1]])
        return amounts.assign_coords(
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
        absent = absent_from_standards(sample_profiles(self.fit).values, standards)
        return absent & ~self.mix.any(axis=0)

    @cached_property
    def _merits(self) -> pd.DataFrame:
        if isinstance(self.fit, ParalindFit):
            return self._merits_in(self.fit, self._unexpected)
        index = pd.Index(self.known.analytes, name=self.known.mode)
        return pd.DataFrame(np.nan, index, ["sensitivity", "selectivity", "detection_limit"])

    def _merits_in(self, fit: ParalindFit, unexpected: Array) -> pd.DataFrame:
        mixes = np.pad(self.mix, [(0, 0), (0, len(unexpected) - self.mix.shape[1])])
        figures = figures_of_merit(fit, mixes, unexpected, self.lines, self.known, self._errors)
        merits = pd.DataFrame(figures, pd.Index(self.known.analytes, name=self.known.mode))
        if (verdict := verdict_of(self.fit)) is not None:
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
            notes.append(surface_note(self.surface))
        if poor := [show(name) for name, r2 in zip(self.analytes, self.r2.values) if r2 < POOR_R2]:
            notes.append(f"No score follows {listed(poor)} well: R² is below {POOR_R2}.")
        return notes

    def __repr__(self) -> str:
        how = "with an intercept" if self.lines[1].any() else "through the origin"
        table = self.table if self.lines[1].any() else self.table.drop(columns="intercept")
        lines = [f"Calibration {how}", table.to_string(float_format="{:.4g}".format)]
        return "\n".join([*lines, *(fill(note, 96) for note in self.notes())])


def surface_note(analytes: list[Any]) -> str:
    """What to say of analytes whose components have that status."""
    return (
        f"The components of {listed([show(name) for name in analytes])} have the status 'surface': "
        "only noise or a small model error holds them in place. See polyad.uniqueness(fit)."
    )
