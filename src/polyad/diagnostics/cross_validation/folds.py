"""Folds of cells, which each chunk of a Dask array can work out for itself."""

from functools import partial

import numpy as np

from polyad.cells import Cells
from polyad.chunks import Where, cut, is_lazy, mapped, summed
from polyad.devices import Large
from polyad.diagnostics.refitting import require_room_for_gaps
from polyad.errors import InputError
from polyad.linalg import Array

FOLDS = 5
GROUPS = 2000
"""A fold's errors are summed in so many groups: enough to tell the standard error of their mean."""


class Folds:
    """Each run of ``count`` cells gives one to every fold, from a fold that a hash picks."""

    def __init__(self, cells: Cells, count: int, seed: int) -> None:
        if cells.count < count:
            raise InputError(f"{count} folds need as many observed cells, not {cells.count}")
        require_room_for_gaps(cells)
        self.shape, self.count = cells.labels.shape, count
        self._key = np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
        self._whole = tuple(slice(0, size) for size in self.shape)
        self._known = None if is_lazy(cells.values) else self._hashed(self._whole)

    def _hashed(self, where: Where) -> Array:
        run, place = divmod(np.ravel_multi_index(np.ogrid[where], self.shape), self.count)
        mixed = run.view(np.uint64)
        mixed += self._key
        # The finaliser of SplitMix64, which leaves no pattern along any stride.
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            mixed ^= mixed >> shift
            mixed *= np.uint64(factor)
        mixed >>= 32
        run += place
        return (run % self.count).astype(np.min_scalar_type(-self.count))

    def dealt(self, where: Where | None = None) -> Array:
        """The fold of each cell, or of those of a chunk. It does not depend on the chunking."""
        where = where or self._whole
        return self._hashed(where) if self._known is None else self._known[where]

    def without(self, fold: int, cells: Cells) -> Cells:
        """The cells with those of the fold missing."""
        if is_lazy(cells.values):
            return cells.holding(mapped(cells.values, lambda at: partial(self._hide, fold, at)))
        return cells.holding(self._hide(fold, self._whole, cells.values))

    def _hide(self, fold: int, where: Where, chunk: Array) -> Array:
        return np.where(self.dealt(where) == fold, np.nan, chunk)

    def squares(self, fold: int, values: Large, weights: Array | None) -> Array:
        """The count and Σ w x² of the fold's cells that are not NaN, as (count or sum, group)."""
        given = np.ones([1] * len(self.shape)) if weights is None else weights

        def job(where: Where) -> partial[list[Array]]:
            return partial(self._squares, fold, where, cut(given, where))

        return summed(values, job, [(None, None)])[0]

    def _squares(self, fold: int, where: Where, weights: Array, chunk: Array) -> list[Array]:
        held = self.dealt(where) == fold
        weights = np.broadcast_to(weights, chunk.shape)[held]
        squares = weights * chunk[held] ** 2
        known = np.flatnonzero((weights > 0) & ~np.isnan(squares))
        sums = [np.bincount(known % GROUPS, own, GROUPS) for own in (None, squares[known])]
        return [np.array(sums, dtype=float)]


def deal_cells(cells: Cells, folds: int, seed: int) -> Array:
    """The fold of each cell in memory, or −1 if it is missing."""
    dealt = Folds(cells, folds, seed).dealt()
    return dealt if cells.observed is None else np.where(cells.observed, dealt, -1)
