"""One array from the files of a folder or the sheets of a workbook."""

from collections import Counter
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.errors import InputError
from polyad.io.entry import require_cells
from polyad.io.layout import Layout
from polyad.io.tabular.levels import identifiers
from polyad.labels import names_samples, show
from polyad.linalg import Array

_SETTLE = (
    "Say align='labels' to keep every label, with NaN where a sample lacks it, or "
    "align='position' to pad the shorter samples, or leave one out with skip="
)


def wanted(names: Iterable[str], layout: Layout) -> list[str]:
    """The names that no pattern of ``skip`` matches, with or without their suffix."""
    patterns = [p.casefold() + end for p in layout.skip or () for end in ("", ".*")]
    return [n for n in names if not any(fnmatchcase(n.casefold(), p) for p in patterns)]


def stacked(parts: Mapping[str, xr.DataArray], labels: list[str], layout: Layout) -> xr.DataArray:
    """The parts along a new mode with these labels. No level of any part is left out."""
    names, arrays = list(parts), list(parts.values())
    for name, array in parts.items():
        if array.ndim != arrays[0].ndim:
            raise InputError(
                f"{name!r} has the shape {array.shape} and {names[0]!r} {arrays[0].shape}; leave "
                "out what is no sample with skip="
            )
    modes = [_shared_name(arrays, mode) for mode in range(arrays[0].ndim)]
    arrays = [a.transpose(*modes) if set(a.dims) == set(modes) else a for a in arrays]
    axes = [_Axis(modes[mode], mode, names, arrays, layout) for mode in range(len(modes))]
    shape = (len(arrays), *(axis.size for axis in axes))
    require_cells(shape, "the array of all samples")
    values = np.full(shape, np.nan)
    for sample, array in enumerate(arrays):
        if all(axis.places is None for axis in axes):
            values[sample][tuple(map(slice, array.shape))] = array.values
        else:
            values[sample][np.ix_(*(axis.of(sample) for axis in axes))] = array.values
    # Where each part holds all samples, the parts are occasions of some kind.
    new = "part" if any(map(names_samples, modes)) else "sample"
    coords = {new: identifiers(labels)} | {k: v for a in axes for k, v in a.coords(new).items()}
    whole = xr.DataArray(values, coords, (new, *modes))
    return whole if new == "sample" else whole.transpose(..., new)


def _shared_name(arrays: list[xr.DataArray], mode: int) -> str:
    """The corner of a matrix names its rows only if it is the same in all samples."""
    first = str(arrays[0].dims[mode])
    shared = all(first.casefold() in (str(d).casefold() for d in a.dims) for a in arrays)
    return first if shared and not first.startswith("mode_") else f"mode_{mode + 1}"


class _Axis:
    """One mode of all parts: its labels, and where each part's levels lie on it."""

    def __init__(
        self, name: str, mode: int, names: list[str], arrays: list[xr.DataArray], layout: Layout
    ) -> None:
        self.name, self.sizes = name, [array.shape[mode] for array in arrays]
        self.own = [array.indexes.get(array.dims[mode]) for array in arrays]
        self.size, longest = max(self.sizes), int(np.argmax(self.sizes))
        self.labels = self.own[longest]
        self.places: list[Array] | None = None
        indexes = [index for index in self.own if index is not None]
        differing = [part for part, index in enumerate(self.own) if not self._begins(index)]
        short = [part for part, size in enumerate(self.sizes) if size < self.size]
        if not differing:
            # Labels prove that short runs only end early, and so do lengths that all differ.
            varied = 2 * max(Counter(self.sizes).values()) <= len(arrays)
            clear = not mode and not names_samples(name) and (indexes or varied)
            differing = [] if clear or layout.align else short
        elif len(indexes) == len(arrays) and all(index.is_unique for index in indexes):
            union = indexes[longest].append(indexes).unique()
            if layout.align == "labels" or (len(union) == self.size and not short):
                if len(union) > self.size and union.dtype.kind in "iufM":
                    union = union.sort_values()
                self.labels, self.size, differing = union, len(union), []
                self.places = [union.get_indexer(index) for index in indexes]
        if differing and layout.align == "position":
            self.labels = None
        elif differing:
            part = differing[0]
            raise InputError(
                f"{names[part]!r} and {names[longest]!r} differ in their "
                f"{'columns' if mode == 1 else 'rows' if not mode else name}: "
                f"{self._difference(part, longest)}. {_SETTLE}"
            )

    def of(self, part: int) -> Array:
        """The positions of a part's levels."""
        return np.arange(self.sizes[part]) if self.places is None else self.places[part]

    def coords(self, sample: str) -> dict[str, object]:
        """The shared labels, or else each sample's own as PARAFAC2 and MCR take them."""
        if self.labels is not None:
            text = self.labels.dtype.kind == "O"
            return {self.name: self.labels.to_numpy(str if text else None)}
        if any(index is None or index.dtype.kind not in "iuf" for index in self.own):
            return {}
        own = np.full((len(self.own), self.size), np.nan)
        for row, index, size in zip(own, self.own, self.sizes):
            row[:size] = index
        return {f"{self.name}_labels": ((sample, self.name), own)}

    def _begins(self, index: "pd.Index[Any] | None") -> bool:
        """Whether a part's labels are the first of the longest part's."""
        if index is None or self.labels is None:
            return index is self.labels
        return index.equals(self.labels[: len(index)])

    def _difference(self, part: int, other: int) -> str:
        first, second = self.own[part], self.own[other]
        if (first is None and second is not None) or (second is None and first is not None):
            return "only one has labels"
        for a, b in zip(() if first is None else first, () if second is None else second):
            if a != b:
                return f"one has {show(a)} where the other has {show(b)}"
        return f"one has {self.sizes[part]} and the other {self.sizes[other]}"
