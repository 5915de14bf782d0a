"""Cells that never come into NumPy's memory as a whole: Dask arrays, and arrays on a device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from polyad.cells import (
    Cells,
    as_array,
    as_floats,
    checked_weights,
    is_chunked,
    refuse_infinite,
    stored,
)
from polyad.chunks import Where, bounded, cut, is_lazy, mapped, summed
from polyad.devices import HOST, Large, Space, on_host, space_of
from polyad.labels import Labels
from polyad.linalg import Array, without
from polyad.operands import Data, Dense, Weighted
from polyad.operands.streamed import Streamed, StreamedWeighted

LARGEST_SHARED_MASK = 2**22


def cells_in_place(
    data: Any, weights: Any = None, what: str = "the data", space: Space = HOST
) -> Cells:
    """Checked cells for ``space``. A Dask array stays one, and its chunks go there in turn."""
    data = as_array(data, what)
    if (space is HOST and not is_chunked(data)) or 0 in data.shape:
        return Cells.of(data, weights, what)
    labels, values = Labels.of(data), stored(data)
    if is_lazy(values):
        values = mapped(bounded(values), lambda _: as_floats)
    else:
        plain = values is not None and not np.ma.isMaskedArray(values)
        values = space.floats(values if plain else as_floats(data))
        # This copies an array that is not in C order, once instead of at every contraction.
        values = space.reshape(space.reshape(values, (-1,)), labels.shape)
    given = None if weights is None else checked_weights(weights, labels, values)
    cells = LargeCells(labels, values, given, _squares(values), space)
    if cells.has_infinite():
        refuse_infinite(on_host(space_of(values).xp.isinf(values)), labels, what)
    return cells


@dataclass(frozen=True, eq=False)
class LargeCells(Cells):
    """``values`` and ``observed`` are Dask's or the device's, so each answer is remembered."""

    def holding(self, values: Large) -> Cells:
        return replace(self, values=values, squares=_squares(values))

    def has_infinite(self) -> bool:
        return not np.isfinite(self.squares) and bool(self._survey[0])

    def _summed(self, task: Callable[..., Any], axes: Sequence[Sequence[int]]) -> list[Array]:
        def job(where: Where) -> Callable[..., Any]:
            return partial(task, None if self.weights is None else cut(self.weights, where))

        return summed(self.values, job, axes)

    @cached_property
    def _survey(self) -> list[Array]:
        """How many cells are infinite, and then each mode's counts."""
        return self._summed(_survey, [(), *((mode,) for mode in range(self.values.ndim))])

    @cached_property
    def observed(self) -> Large:
        if np.isnan(self.squares) or (self.weights is not None and not self.weights.all()):
            return _observed(self.weights, self.values)
        return None

    @cached_property
    def counts(self) -> list[Array]:
        return super().counts if self.observed is None else self._survey[1:]

    @cached_property
    def _seen(self) -> dict[tuple[int, ...], Array]:
        """All that a fit asks of ``seen`` in the usual case, from one pass."""
        modes = range(self.values.ndim)
        wanted = sorted({*combinations(modes, 2), *self._shareable.values()})
        return dict(zip(wanted, self._summed(partial(_seen, wanted), wanted)))

    @property
    def _shareable(self) -> dict[int, tuple[int, ...]]:
        """For each mode along which one mask in memory could serve, the other modes."""
        shape = self.labels.shape
        small = [m for m, size in enumerate(shape) if prod(shape) <= LARGEST_SHARED_MASK * size]
        return {mode: tuple(without(range(len(shape)), mode)) for mode in small}

    def seen(self, *modes: int) -> Array:
        if modes not in self._seen:
            self._seen[modes] = self._summed(partial(_seen, [modes]), [modes])[0]
        return self._seen[modes]

    def operand(self) -> Data:
        values, weights, lazy = self.values, self.weights, is_lazy(self.values)
        if self.observed is None and (weights is None or (weights == 1).all()):
            return (
                Streamed(values, self.squares, self.space) if lazy else Dense(values, self.squares)
            )
        used = [counts > 0 for counts in self.counts]
        mask = self._shared_mask()
        known = np.ones([1] * values.ndim, dtype=bool) if mask is None else mask
        weights = _kept(used, known if weights is None else known * weights)
        if not all(own.all() for own in used):
            values = _kept_lazily(used, values) if lazy else _kept(used, values)
        if mask is not None and (weights == 1).all():
            return Streamed(values, space=self.space) if lazy else Dense(values)
        if lazy:
            return StreamedWeighted(values, weights, mask is None, self.space)
        return Weighted.with_gaps(values, weights)

    def _shared_mask(self) -> Array | None:
        """Which cells count, with length one along a mode whose levels have the same gaps."""
        if self.observed is None:
            return np.ones([1] * self.values.ndim, dtype=bool)
        present = self.sizes
        if (count := self.count) == prod(present):
            return np.ones([1] * self.values.ndim, dtype=bool)
        for mode in sorted(self._shareable, key=lambda mode: -present[mode]):
            mask = self.seen(*self._shareable[mode])
            if np.count_nonzero(mask) * present[mode] == count:
                return np.expand_dims(mask, mode)
        return None


def _squares(values: Large) -> float:
    if not is_lazy(values):
        return space_of(values).dot(values, values)
    return float(summed(values, lambda _: _chunk_squares, [()])[0])


def _chunk_squares(chunk: Array) -> list[float]:
    with np.errstate(all="ignore"):
        return [HOST.dot(chunk, chunk)]


def _observed(weights: Array | None, values: Large) -> Large:
    space = space_of(values)
    observed = ~space.xp.isnan(values)
    return observed if weights is None else observed & space.put(weights > 0)


def _survey(weights: Array | None, chunk: Large) -> list[Array]:
    count, observed = space_of(chunk).xp.count_nonzero, _observed(weights, chunk)
    others = [tuple(without(range(chunk.ndim), mode)) for mode in range(chunk.ndim)]
    infinite = count(space_of(chunk).xp.isinf(chunk))
    return [on_host(own) for own in (infinite, *(count(observed, axis=axes) for axes in others))]


def _seen(wanted: Sequence[Sequence[int]], weights: Array | None, chunk: Large) -> list[Array]:
    xp, observed = space_of(chunk).xp, _observed(weights, chunk)
    others = [tuple(without(range(chunk.ndim), *modes)) for modes in wanted]
    return [on_host(xp.any(observed, axis=axes)) for axes in others]


def _kept(used: Sequence[Array], values: Large) -> Large:
    """The array without the levels that are not used."""
    space = space_of(values)
    for mode, own in enumerate(used):
        if values.shape[mode] == len(own) and not own.all():
            values = space.xp.take(values, space.put(np.flatnonzero(own)), axis=mode)
    return values


def _kept_lazily(used: Sequence[Array], values: Large) -> Large:
    """The same within each chunk, where Dask's indexing would move cells between them."""
    chunks = tuple(
        tuple(int(part.sum()) for part in np.split(own, np.cumsum(sizes[:-1], dtype=int)))
        for own, sizes in zip(used, values.chunks)
    )
    return mapped(values, lambda at: partial(_kept, [own[s] for own, s in zip(used, at)]), chunks)
