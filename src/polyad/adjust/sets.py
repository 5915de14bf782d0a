"""The cells of the sets that share a transformation, sorted once into their categories."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from polyad.adjust.additive import Term
from polyad.linalg import Array, without


def by_set(values: Array, term: Term) -> Array:
    """The array as (set, cell)."""
    moved = values.transpose(*term, *without(range(values.ndim), *term))
    return moved.reshape(prod(moved.shape[: len(term)]), -1)


@dataclass(frozen=True, eq=False)
class Sets:
    """A category is a distinct value of a set. Cells that do not count are left out."""

    numbers: Array
    """The row of each set in ``by_set``."""
    cells: Array
    """Positions in the flattened array: by set, then by value."""
    weights: Array
    cuts: Array
    """Where each category begins among the cells, and where the last one ends."""
    ends: Array
    """The same for each set among the categories."""
    original: Array
    """The value of each category."""

    @staticmethod
    def of(values: Array, weights: Array | None, term: Term, numbers: Array) -> "Sets":
        """The sets with these numbers, each of which has a cell that counts."""
        places = by_set(np.arange(values.size).reshape(values.shape), term)[numbers]
        keys = (values if weights is None else np.where(weights > 0, values, np.inf)).take(places)
        order = keys.argsort(axis=1)
        keys, places = (np.take_along_axis(own, order, 1) for own in (keys, places))
        seen = keys < np.inf
        first = seen.copy()
        first[:, 1:] &= keys[:, 1:] != keys[:, :-1]
        cells = places[seen]
        return Sets(
            numbers,
            cells,
            np.ones(len(cells)) if weights is None else weights.take(cells),
            np.append(np.flatnonzero(first[seen]), len(cells)),
            np.append(0, first.sum(axis=1).cumsum()),
            keys[first],
        )

    @cached_property
    def sizes(self) -> Array:
        """The number of categories of each set."""
        return np.diff(self.ends)

    @cached_property
    def masses(self) -> Array:
        """The weight of each category."""
        return np.add.reduceat(self.weights, self.cuts[:-1])

    @cached_property
    def totals(self) -> Array:
        """The weight of each set."""
        return self.summed(self.masses)

    @cached_property
    def _edges(self) -> Array:
        return self.cuts[self.ends]

    def summed(self, by_category: Array) -> Array:
        """The sum over each set's categories."""
        return np.add.reduceat(by_category, self.ends[:-1])

    def mean(self, values: Array) -> Array:
        """The weighted mean of each set's cells."""
        return np.add.reduceat(values * self.weights, self._edges[:-1]) / self.totals

    def category_means(self, values: Array) -> Array:
        """The weighted mean of each category's cells."""
        if len(self.original) == len(values):
            return values
        return np.add.reduceat(values * self.weights, self.cuts[:-1]) / self.masses

    def each_cell(self, of_sets: Array) -> Array:
        """Each set's number, repeated for its cells."""
        return np.repeat(of_sets, np.diff(self._edges))

    def each_category(self, of_sets: Array) -> Array:
        """Each set's number, repeated for its categories."""
        return np.repeat(of_sets, self.sizes)

    def expanded(self, by_category: Array) -> Array:
        """Each category's number, repeated for its cells."""
        return np.repeat(by_category, np.diff(self.cuts))

    def standardised(self, values: Array) -> tuple[Array, Array]:
        """The cells at mean zero and variance one in each set, and the sets' deviations."""
        centred = values - self.each_cell(self.mean(values))
        deviation = np.sqrt(self.mean(centred**2)) * (self.sizes > 1)
        return centred / self.each_cell(np.where(deviation > 0, deviation, np.inf)), deviation

    def normal_scores(self, at: float) -> Array:
        """The normal quantile of the share of a set that lies below a point of each category.

        That point is given as a share of the category itself.
        """
        from scipy.special import ndtri

        shares = self.masses / self.each_category(self.totals)
        below = shares.cumsum() - (1 - at) * shares - self.each_category(np.arange(len(self.sizes)))
        return ndtri(np.clip(below, 1e-12, 1 - 1e-12))
