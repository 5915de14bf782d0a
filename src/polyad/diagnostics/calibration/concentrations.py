"""Known concentrations, in whatever form they are given, on the samples of a fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.cells import as_array
from polyad.errors import InputError
from polyad.labels import RESERVED, Labels, as_key, listed, names_samples, show
from polyad.linalg import Array
from polyad.models import Fit

_PANDAS = pd.DataFrame | pd.Series


@dataclass(frozen=True, eq=False)
class Concentrations:
    """A (sample, analyte) matrix with NaN where unknown, and the labels of its analytes."""

    values: Array
    analytes: Array
    mode: str
    attrs: Mapping[str, Any]

    @staticmethod
    def of(y: Any, fit: Fit) -> "Concentrations":
        """Check ``y``, and put its samples in the fit's order."""
        sample, position = fit.sample_mode, fit._sample
        y = named_like_fit(y, fit) if isinstance(y, xr.DataArray) else y
        values, samples, analytes, mode = _parts(y, sample)
        levels = fit.labels.levels(position)
        if samples is not None and levels is not None and samples.is_unique:
            samples = _respelt(samples, levels)
            order = samples.get_indexer(_index(levels))
            shuffled = sorted(order) == list(range(len(samples))) and (np.diff(order) < 0).any()
            if shuffled and isinstance(y, _PANDAS) and _counts_rows(y.index):
                raise InputError(
                    "y has pandas' default index, and the fit's samples have the same numbers in "
                    "another order; give y.to_numpy() to go by position, or name the index"
                )
            if shuffled:
                values, samples = values[order], samples[order]
        if isinstance(y, _PANDAS) and _counts_rows(y.index):
            samples = None
        coords = xr.Dataset(coords={} if samples is None else {sample: samples.to_numpy()})
        try:
            fit.labels.require_match(Labels((sample,), (len(values),), coords), position, "y", 0)
        except InputError as error:
            raise InputError(f"{error}{_unmatched(samples, levels)}") from None
        if np.isinf(values).any():
            raise InputError("y holds infinite values; use NaN for a concentration that is unknown")
        if not len(analytes) or not pd.Index(analytes).is_unique:
            raise InputError(f"y needs at least one analyte, each named differently: {analytes}")
        mode = "compound" if mode == sample else "analyte" if mode in RESERVED else mode
        return Concentrations(values, analytes, mode, dict(y.attrs if hasattr(y, "dims") else {}))

    def by_analyte(self, values: Array, name: str) -> xr.DataArray:
        """One number for each analyte."""
        return xr.DataArray(values.copy(), {self.mode: self.analytes}, (self.mode,), name)

    def by_sample(self, values: Array, samples: xr.DataArray) -> xr.DataArray:
        """A (sample, analyte) array on the samples of another array."""
        sample = samples.dims[0]
        like = samples.isel(dict.fromkeys(samples.dims[1:], 0), drop=True)
        coords = like.drop_vars(self.mode, errors="ignore").coords
        array = xr.DataArray(values, coords, (sample, self.mode), "concentration", dict(self.attrs))
        return array.assign_coords({self.mode: self.analytes})


def named_like_fit(y: xr.DataArray, fit: Fit) -> xr.DataArray:
    """A table as it was read, with the fit's name for its samples and the fit's type of label."""
    sample = fit.sample_mode
    levels = fit.labels.levels(fit._sample)
    for mode in () if sample in y.dims else map(str, y.dims):
        if mode.casefold() in (sample.casefold(), "mode_0") or names_samples(mode):
            y = y.rename({mode: sample})
            break
    if levels is None or sample not in y.indexes:
        return y
    respelt = _respelt(given := _index(y[sample].values), levels)
    return y if respelt is given else y.assign_coords({sample: respelt.to_numpy()})


def _respelt(samples: pd.Index, levels: Array) -> pd.Index:
    """The labels as the fit has them, since a file can turn the name 1 into a number, or back."""
    if (samples.dtype.kind in "iuf") == (levels.dtype.kind in "iuf") or samples.nlevels > 1:
        return samples
    spelt = {as_key(level): level for level in levels.tolist()}
    return pd.Index([spelt.get(as_key(label), label) for label in samples.tolist()])


def _unmatched(samples: pd.Index | None, levels: Array | None) -> str:
    """The end of a message, with the samples that y lacks."""
    if samples is None or levels is None or (mine := _index(levels)).isin(samples).all():
        return ""
    absent, extra = (
        listed([show(label) for label in own[~own.isin(other)]])
        for own, other in ((mine, samples), (samples, mine))
    )
    cure = f"has {extra} instead" if extra else "needs NaN (an empty cell) for what is unknown"
    return f". The fit has {absent}; y {cure}"


def _index(labels: Array) -> pd.Index:
    return pd.Index(labels.astype(labels.dtype.newbyteorder("=")))


def _counts_rows(index: pd.Index) -> bool:
    return (
        isinstance(index, pd.RangeIndex)
        and index.name is None
        and (index.start, index.step) == (0, 1)
    )


def _parts(y: Any, sample: str) -> tuple[Array, pd.Index | None, Array, str]:
    """The values, the samples' labels if any, the analytes' labels and the name of their mode."""
    if isinstance(y, pd.Series | pd.DataFrame):
        table = pd.DataFrame(y)
        for name, kind in table.dtypes.items():
            if not pd.api.types.is_numeric_dtype(kind):
                raise InputError(
                    f"column {name!r} of y is not numeric; put sample names in the index"
                )
        names = [" ".join(map(str, c)) if isinstance(c, tuple) else c for c in table.columns]
        return (
            table.to_numpy(float, copy=True, na_value=np.nan),
            table.index,
            np.array(names),
            "analyte",
        )
    y = as_array(y, "y")
    if y.ndim not in (1, 2):
        raise InputError(
            f"y must be a vector or a (sample, analyte) matrix, not of shape {y.shape}"
        )
    if not isinstance(y, xr.DataArray):
        values = np.ma.filled(y.astype(float), np.nan).reshape(len(y), -1)
        return values, None, np.arange(values.shape[1]), "analyte"
    if sample not in y.dims:
        raise InputError(f"y has the modes {y.dims}, and needs the fit's sample mode {sample!r}")
    y = y.transpose(sample, ...)
    mode = str(y.dims[1]) if y.ndim == 2 else "analyte"
    named = y.ndim == 2 or (mode in y.coords and y[mode].ndim == 0)
    analytes = np.atleast_1d(y[mode].values).copy() if named else np.arange(1)
    samples = _index(y[sample].values) if sample in y.coords else None
    return np.array(y.values, dtype=float).reshape(len(y), -1), samples, analytes, mode
