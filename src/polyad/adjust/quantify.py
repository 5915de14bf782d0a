"""The least-squares transformations: for each set, the permissible one nearest to a model."""

from itertools import pairwise

import numpy as np

from polyad.adjust.scaling import Kind
from polyad.adjust.sets import Sets
from polyad.constraints import Axis, Block, NonNeg
from polyad.linalg import TINY, Array

FLAT = 1e-9
"""Below this share of its own spread, a model says nothing about a set's transformation."""


class Quantifier:
    """The interval level, and what the others share. Each set has mean zero and variance one."""

    def __init__(self, kind: Kind, sets: Sets) -> None:
        self.kind, self.sets = kind, sets
        self.start = sets.standardised(sets.expanded(self._first_values()))[0]

    def _first_values(self) -> Array:
        sets = self.sets
        # Dividing first keeps the squares of any units in range.
        reach = np.maximum.reduceat(abs(sets.original), sets.ends[:-1])
        return sets.original / sets.each_category(reach + TINY)

    def _nearest(self, centred: Array) -> Array | None:
        """The projection on the permissible transformations, or None if there is no choice."""
        return None

    def quantified(self, modelled: Array) -> tuple[Array, Array, Array]:
        """The standardised cells, and each set's mean and the deviation that it was divided by."""
        sets = self.sets
        mean = sets.mean(modelled)
        nearest = self._nearest(centred := modelled - sets.each_cell(mean))
        if nearest is None:
            return self.start, mean, np.full(len(mean), np.inf)
        unit, deviation = sets.standardised(nearest)
        if (flat := deviation <= FLAT * np.sqrt(sets.mean(centred**2))).any():
            unit = np.where(sets.each_cell(flat), self.start, unit)
        return unit, mean, np.where(flat, np.inf, deviation)


class _Ratio(Quantifier):
    """No free mean, and a mean square of one."""

    def __init__(self, kind: Kind, sets: Sets) -> None:
        self.kind, self.sets = kind, sets
        values = sets.expanded(self._first_values())
        self.start = values / sets.each_cell(np.sqrt(sets.mean(values**2)) + TINY)

    def quantified(self, modelled: Array) -> tuple[Array, Array, Array]:
        return self.start, np.zeros(len(self.sets.sizes)), np.full(len(self.sets.sizes), np.inf)


class _Nominal(Quantifier):
    def _first_values(self) -> Array:
        # The order of appearance, unlike that of the codes, is the same under any recoding.
        return np.minimum.reduceat(self.sets.cells, self.sets.cuts[:-1]).astype(float)

    def _nearest(self, centred: Array) -> Array:
        return self.sets.expanded(self.sets.category_means(centred))


class _Ordinal(Quantifier):
    def _first_values(self) -> Array:
        return self.sets.normal_scores(0.5)

    def _nearest(self, centred: Array) -> Array:
        sets = self.sets
        numbers = sets.each_category(np.arange(len(sets.sizes)))
        return sets.expanded(_rising(sets.category_means(centred), sets.masses, numbers))


class _Untied(_Ordinal):
    def _nearest(self, centred: Array) -> Array:
        sets, nearest = self.sets, np.empty(len(centred))
        categories = sets.expanded(np.arange(len(sets.original)))
        order = np.argsort(centred + 2 * np.ptp(centred) * categories, kind="stable")
        numbers = sets.each_cell(np.arange(len(sets.sizes)))
        nearest[order] = _rising(centred[order], sets.weights[order], numbers)
        return nearest


def _rising(values: Array, weights: Array, numbers: Array) -> Array:
    """Isotonic regression within each set. Lifting each above the last keeps them apart."""
    from scipy.optimize import isotonic_regression

    lift = 2 * np.ptp(values) * numbers
    return isotonic_regression(values + lift, weights=weights).x - lift


class _Spline(Quantifier):
    """A non-negative mix of rising cubic splines."""

    def __init__(self, kind: Kind, sets: Sets, knots: int) -> None:
        super().__init__(kind, sets)
        values = self._first_values()
        own = [
            _rising_splines(values[a:b], sets.masses[a:b], knots) for a, b in pairwise(sets.ends)
        ]
        self._basis = np.concatenate([basis for basis, _ in own], axis=1)
        self._gram = np.array([gram for _, gram in own])[None]
        self._block = Block(Axis.plain(len(own)), knots + 3, [NonNeg()])
        self.start = self.quantified(sets.expanded(sets.normal_scores(0.5)))[0]

    def _nearest(self, centred: Array) -> Array:
        sets = self.sets
        sums = sets.category_means(centred) * sets.masses
        target = np.array([sets.summed(row * sums) for row in self._basis])[None]
        mix = self._block.update(self._gram, target, np.zeros(target.shape))[0][0]
        parts = (row * sets.each_category(own) for row, own in zip(self._basis, mix))
        return sets.expanded(sum(parts, np.zeros(1)))


def _rising_splines(values: Array, masses: Array, knots: int) -> tuple[Array, Array]:
    """A centred (spline, category) basis and its Gram matrix. Few values get fewer splines."""
    from scipy.interpolate import BSpline

    basis = np.zeros((knots + 3, len(values)))
    if (count := min(knots + 3, len(values) - 1)) > 0:
        degree = min(3, count)
        # Tails get more knots than their share of the values, since they span most of the range.
        shares = np.sin(np.linspace(0, np.pi / 2, count - degree + 2)) ** 2
        edges = np.quantile(values, shares)
        bumps = BSpline(np.pad(edges, degree, "edge"), np.tri(count + 1)[:, 1:], degree)
        basis[:count] = bumps(values).T
    basis -= (basis @ masses / masses.sum())[:, None]
    gram = (basis * masses) @ basis.T
    return basis, gram + np.diag(1e-12 * gram.diagonal() + (gram.diagonal() == 0))


def quantifier(kind: Kind, sets: Sets, knots: int) -> Quantifier:
    """The least-squares transformation of some sets."""
    if kind == Kind.SPLINE:
        return _Spline(kind, sets, knots)
    classes = {Kind.NOMINAL: _Nominal, Kind.ORDINAL: _Ordinal, Kind.UNTIED: _Untied}
    return {**classes, Kind.RATIO: _Ratio}.get(kind, Quantifier)(kind, sets)
