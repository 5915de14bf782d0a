"""Turn scores into concentrations."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.cells import as_array
from polyad.errors import InputError
from polyad.labels import Labels, listed, same_labels, show
from polyad.linalg import TINY, Array, linked_sets, unit_rows
from polyad.models import ParalindFit

PROPORTIONAL = 1 - 1e-9
"""The cosine from which two analytes' concentrations count as proportional."""


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """One straight line for each analyte, from a score to its concentration.

    ``reference`` holds the known concentrations. By analyte, ``mix`` gives the sample-mode
    profiles that make up its score, and ``slope`` and ``intercept`` its line.
    """

    fit: ParalindFit
    reference: xr.DataArray
    mix: xr.DataArray
    slope: xr.DataArray
    intercept: xr.DataArray

    @property
    def analytes(self) -> list[Any]:
        """The analytes' labels, in the order in which they were given."""
        return self.reference[self.reference.dims[1]].values.tolist()

    @property
    def components(self) -> dict[Any, list[int]]:
        """For each analyte, the components whose scores are the one that it is matched to."""
        matrix = self.fit.dependencies[self.fit.sample_mode].values
        same = abs(unit_rows(self.mix.values) @ unit_rows(matrix.T).T) > PROPORTIONAL
        return {name: np.flatnonzero(row).tolist() for name, row in zip(self.analytes, same)}

    @property
    def fitted(self) -> xr.DataArray:
        """The estimated concentrations of the samples in the fit."""
        return self._concentrations(self.fit.profiles[self.fit.sample_mode])

    @property
    def rmsec(self) -> xr.DataArray:
        """The root mean squared error of calibration, by analyte."""
        return self._by_analyte(np.sqrt(np.nanmean(self._errors() ** 2, axis=0)), "rmsec")

    @property
    def r2(self) -> xr.DataArray:
        """The share of each analyte's variance that its line explains."""
        errors = self._errors()
        spread = np.nanvar(np.where(np.isnan(errors), np.nan, self.reference.values), axis=0)
        unexplained = np.nanmean(errors**2, axis=0) / np.where(spread > 0, spread, np.nan)
        return self._by_analyte(1 - unexplained, "r2")

    @property
    def table(self) -> pd.DataFrame:
        """Each analyte's components, line and errors."""
        columns = {
            "slope": self.slope,
            "intercept": self.intercept,
            "rmsec": self.rmsec,
            "r2": self.r2,
        }
        table = pd.DataFrame({name: own.to_series() for name, own in columns.items()})
        table.insert(0, "components", [" ".join(map(str, c)) for c in self.components.values()])
        return table

    def predict(self, new: Any, *, weights: Any = None) -> xr.DataArray:
        """The (sample, analyte) concentrations of new samples."""
        return self._concentrations(self.fit.project(new, weights=weights).profiles)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit and its regressions to a netCDF file, which ``polyad.load`` reads."""
        from polyad.io.saved import save

        save(self, path)

    def _errors(self) -> Array:
        return self.fitted.values - self.reference.values

    def _by_analyte(self, values: Array, name: str) -> xr.DataArray:
        return self.slope.copy(data=values).rename(name)

    def _concentrations(self, profiles: xr.DataArray) -> xr.DataArray:
        values = profiles.values @ self.mix.values.T * self.slope.values + self.intercept.values
        samples = profiles.isel(profile=0, drop=True)
        array = samples.expand_dims({self.slope.dims[0]: len(self.slope)}, axis=1).copy(data=values)
        array = array.assign_coords(self.slope.coords).assign_attrs(self.reference.attrs)
        return array.rename("concentration")

    def __repr__(self) -> str:
        how = "with an intercept" if self.intercept.any() else "through the origin"
        table = self.table if self.intercept.any() else self.table.drop(columns="intercept")
        lines = [f"Calibration {how}", table.to_string(float_format="{:.4g}".format)]
        return "\n".join([*lines, *self.fit.warnings()])


def calibrate(fit: ParalindFit, y: Any, *, intercept: bool = False) -> Calibration:
    """Match each analyte to a score, and regress its concentrations on that score.

    The matching is one to one, with the least unexplained variance in total. Analytes whose
    concentrations are proportional share a score. Where the sample mode is dependent, the scores
    are its profiles and the sums of them that H forms.

    Parameters
    ----------
    fit
        A PARAFAC or PARALIND fit.
    y
        The known (sample, analyte) concentrations, or a vector for one analyte: a DataArray, a
        pandas table or an array. NaN marks a sample whose concentration is unknown.
    intercept
        Whether each line has an intercept. By default it goes through the origin.

    Examples
    --------
    >>> import polyad
    >>> study = polyad.simulate.fluorescence(12, 3)
    >>> fit = polyad.Parafac(3, constraints="nonneg").fit(study.data)
    >>> bool((polyad.calibrate(fit, study.concentrations).r2 > 0.999).all())
    True
    """
    if not isinstance(fit, ParalindFit):
        raise InputError(f"calibrate needs a PARAFAC or PARALIND fit, not a {type(fit).__name__}")
    reference = _reference(fit, y)
    mixes = _candidate_mixes(fit.dependencies[fit.sample_mode].values)
    scores = fit.profiles[fit.sample_mode].values @ mixes.T
    known = np.where(np.isnan(scores).any(axis=1, keepdims=True), np.nan, reference.values)
    names = reference[reference.dims[1]].values
    lines = np.array([_lines(scores, own, intercept, name) for own, name in zip(known.T, names)])
    chosen = _match(lines[:, 2], known, names)
    slope, offset, _ = lines[np.arange(len(names)), :, chosen].T
    return assemble(fit, reference, mixes[chosen], slope, offset)


def assemble(
    fit: ParalindFit, reference: xr.DataArray, mix: Array, slope: Array, intercept: Array
) -> Calibration:
    """A calibration from its plain arrays."""
    analyte = reference.dims[1]
    coords = {analyte: reference[analyte].variable}
    return Calibration(
        fit,
        reference,
        xr.DataArray(mix, coords, (analyte, "profile"), "mix"),
        xr.DataArray(slope, coords, (analyte,), "slope"),
        xr.DataArray(intercept, coords, (analyte,), "intercept"),
    )


def labelled_reference(
    fit: ParalindFit, values: Array, analyte: str, names: Any, attrs: Any
) -> xr.DataArray:
    """Known concentrations, on the fit's samples."""
    array = fit.labels.restore(values, fit.labels.position(fit.sample_mode), analyte)
    return array.assign_coords({analyte: names}).assign_attrs(attrs)


def _reference(fit: ParalindFit, y: Any) -> xr.DataArray:
    """The concentrations as a checked (sample, analyte) array in the fit's order of samples."""
    sample = fit.sample_mode
    y = _as_labelled(y, sample)
    if sample not in y.dims:
        raise InputError(f"y has the modes {y.dims}, and needs the fit's sample mode {sample!r}")
    y = y.transpose(sample, ...) if y.ndim == 2 else y.expand_dims("analyte", axis=1)
    y = y.rename({y.dims[1]: "analyte"}) if y.dims[1] in ("component", "profile") else y
    mode, analyte = fit.labels.position(sample), str(y.dims[1])
    mine, theirs = fit.labels.levels(mode), y.indexes.get(sample)
    if mine is not None and theirs is not None and theirs.is_unique and len(theirs) == len(mine):
        order = theirs.get_indexer(pd.Index(mine))
        if (
            sorted(order) == list(range(len(mine)))
            and not same_labels(mine, theirs.to_numpy()).all()
        ):
            y = y.isel({sample: order})
    fit.labels.require_match(Labels.of(y), mode, "y", 0)
    values = np.array(y.values, dtype=float)
    if np.isinf(values).any():
        raise InputError("y holds infinite values; use NaN for a concentration that is unknown")
    if not y.sizes[analyte] or not y.get_index(analyte).is_unique:
        raise InputError(
            f"y needs at least one analyte, each with a name of its own: {y[analyte].values}"
        )
    return labelled_reference(fit, values, analyte, y[analyte].values, y.attrs)


def _as_labelled(y: Any, sample: str) -> xr.DataArray:
    if isinstance(y, pd.Series):
        y = y.to_frame()
    if isinstance(y, pd.DataFrame):
        for name, kind in y.dtypes.items():
            if not pd.api.types.is_numeric_dtype(kind):
                raise InputError(
                    f"column {name!r} of y is not numeric; put sample names in the index"
                )
        coords = {"analyte": np.array(y.columns.tolist())}
        if not y.index.equals(pd.RangeIndex(len(y))) or y.index.name is not None:
            coords[sample] = y.index.to_numpy()
        return xr.DataArray(y.to_numpy(float, na_value=np.nan), coords, (sample, "analyte"))
    y = as_array(y, "y")
    if y.ndim not in (1, 2):
        raise InputError(
            f"y must be a vector or a (sample, analyte) matrix, not of shape {y.shape}"
        )
    return y if isinstance(y, xr.DataArray) else xr.DataArray(y, dims=(sample, "analyte")[: y.ndim])


def _candidate_mixes(dependency: Array) -> Array:
    """Each profile alone, and each distinct sum of profiles that a component has."""
    mixes = np.vstack([np.eye(len(dependency)), dependency.T])
    units = unit_rows(mixes)
    return mixes[~np.tril(abs(units @ units.T) > PROPORTIONAL, -1).any(axis=1)]


def _lines(scores: Array, amounts: Array, intercept: bool, name: Any) -> Array:
    """For every score, the slope, the intercept and the share of the analyte left unexplained."""
    known = ~np.isnan(amounts)
    if known.sum() < 2 + intercept:
        raise InputError(
            f"analyte {show(name)} is known in {known.sum()} of the fitted samples, and "
            f"needs at least {2 + intercept}"
        )
    scores, amounts = scores[known], amounts[known]
    centre, level = scores.mean(axis=0) * intercept, amounts.mean() * intercept
    if not (np.ptp(amounts) if intercept else amounts.any()):
        raise InputError(
            f"analyte {show(name)} is {amounts[0]:g} in every sample, so it has no line"
        )
    scores, amounts = scores - centre, amounts - level
    slope = amounts @ scores / ((scores**2).sum(axis=0) + TINY)
    left = ((amounts[:, None] - scores * slope) ** 2).sum(axis=0) / (amounts @ amounts)
    return np.array([slope, level - slope * centre, left])


def _match(unexplained: Array, known: Array, names: Array) -> Array:
    """For each analyte, its score."""
    from scipy.optimize import linear_sum_assignment

    sets = linked_sets(_proportional(known))
    if len(sets) > unexplained.shape[1]:
        raise InputError(
            f"the fit has {unexplained.shape[1]} distinct scores, too few for the analytes "
            f"{listed([show(name) for name in names])}; fit more components, or calibrate fewer"
        )
    chosen = np.empty(len(names), dtype=int)
    for row, score in zip(*linear_sum_assignment([unexplained[own].mean(axis=0) for own in sets])):
        chosen[sets[row]] = score
    return chosen


def _proportional(known: Array) -> Array:
    """Which analytes are proportional, on the samples (two or more) in which both are known."""
    seen, values = (~np.isnan(known)).astype(float), unit_rows(np.nan_to_num(known).T).T
    squares = (values**2).T @ seen
    cosine = abs(values.T @ values) / (np.sqrt(squares * squares.T) + TINY)
    return (cosine > PROPORTIONAL) & (seen.T @ seen > 1)
