"""Folds of cells that each chunk of a Dask array works out for itself."""

from functools import partial
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.chunks import Where, cut, mapped, summed
from polyad.linalg import Array
from polyad.models import Fit
from polyad.models.in_parts import within


class LazyFolds:
    """Each run of ``count`` cells gives one to every fold, from a fold that a hash picks."""

    def __init__(self, shape: tuple[int, ...], count: int, seed: int) -> None:
        self.shape, self.count = shape, count
        self.key = np.random.default_rng(seed).integers(2**63, dtype=np.uint64)

    def held(self, fold: int, where: Where) -> Array:
        """Which cells of a chunk are in the fold. That does not depend on the chunking."""
        run, place = divmod(np.ravel_multi_index(np.ogrid[where], self.shape), self.count)
        mixed = run.view(np.uint64)
        mixed += self.key
        # The finaliser of SplitMix64, which leaves no pattern along any stride.
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            mixed ^= mixed >> shift
            mixed *= np.uint64(factor)
        mixed >>= 32
        run += place
        return run % self.count == fold

    def without(self, fold: int, cells: Cells) -> Cells:
        """The cells with those of the fold missing."""
        return cells.holding(mapped(cells.values, lambda where: partial(self._hide, fold, where)))

    def _hide(self, fold: int, where: Where, chunk: Array) -> Array:
        return np.where(self.held(fold, where), np.nan, chunk)

    def sums(self, fold: int, cells: Cells, fit: Fit) -> list[Any]:
        """The fold's count of predicted cells, and Σ w e² and Σ w x² over them."""
        weights = np.ones([1] * len(self.shape)) if cells.weights is None else cells.weights

        def job(where: Where) -> Any:
            return partial(self._sums, fold, where, cut(weights, where), within(fit, where))

        return [own[()] for own in summed(fit.working_cells(cells).values, job, [(), (), ()])]

    def _sums(self, fold: int, where: Where, weights: Array, part: Fit, chunk: Array) -> list[Any]:
        held = self.held(fold, where) & (weights > 0)
        own = np.broadcast_to(weights, chunk.shape)[held]
        return fold_sums(chunk[held], part._modelled()[held], own)[0]


def fold_sums(values: Array, model: Array, weights: Array) -> tuple[list[Any], Array]:
    """The count of predicted cells with Σ w e² and Σ w x² over them, and each cell's w e²."""
    squares = weights * (values - model) ** 2
    # A level whose cells all fell in this fold has no loadings.
    known = ~np.isnan(squares)
    return [known.sum(), squares[known].sum(), (weights * values**2)[known].sum()], squares
