"""Fitted transformations as one table of all sets' categories, and how values are looked up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyad.adjust.additive import Term
from polyad.adjust.probit import expected
from polyad.adjust.scaling import Kind
from polyad.adjust.sets import by_set
from polyad.labels import Stored, spread
from polyad.linalg import Array, without

PREFIX = "scaling_"
MOSTLY = 0.5
"""The share of merged pairs of values from which a set counts as a spike or a step."""
LINEAR = (Kind.INTERVAL, Kind.RATIO)
BOUNDED = (Kind.PROBIT, Kind.UNTIED)
"""The kinds whose categories are intervals, in which each cell has a value of its own."""


class Transformation(NamedTuple):
    """That of one set. A linear one lists only its least and greatest value."""

    kind: Kind
    original: Array
    scaled: Array
    upper: Array

    def applied(self, values: Array) -> Array:
        """Between categories, interpolated. A nominal value that was never seen is NaN."""
        if self.kind == Kind.RATIO:
            largest = abs(self.original).argmax()
            return values * (self.scaled[largest] / (self.original[largest] or 1.0))
        if self.kind == Kind.INTERVAL:
            return _line(values, self.original, self.scaled)
        scaled = np.interp(values, self.original, self.scaled) + 0 * values
        if self.kind == Kind.NOMINAL:
            scaled[~np.isin(values, self.original)] = np.nan
        return scaled

    def inverted(self, scaled: Array) -> Array:
        """The value that a scaled one stands for. Only linear and spline sets have all between."""
        if self.kind == Kind.RATIO:
            return self._replace(original=self.scaled, scaled=self.original).applied(scaled)
        if self.kind == Kind.INTERVAL:
            return _line(scaled, self.scaled, self.original)
        if self.kind == Kind.SPLINE:
            return np.interp(scaled, self.scaled, self.original) + 0 * scaled
        if self.kind in BOUNDED:
            return self.original[self.upper[:-1].searchsorted(scaled)] + 0 * scaled
        order = self.scaled.argsort(kind="stable")
        between = (self.scaled[order][1:] + self.scaled[order][:-1]) / 2
        return self.original[order][between.searchsorted(scaled)] + 0 * scaled

    def bounds(self, values: Array) -> Array:
        """The interval of each value's category; a single point for one between categories."""
        scaled = self.applied(values)
        if self.kind not in BOUNDED:
            return np.array([scaled, scaled])
        values = values.clip(self.original[0], self.original[-1])
        place = self.original[:-1].searchsorted(values)
        edges = np.append(-np.inf, self.upper)
        return np.where(self.original[place] == values, [edges[place], edges[place + 1]], scaled)


def _line(values: Array, source: Array, target: Array) -> Array:
    return target[0] + (values - source[0]) * (np.ptp(target) / (np.ptp(source) or 1.0))


@dataclass(frozen=True)
class Table:
    """The arrays of a fit that begin with ``PREFIX``."""

    arrays: Mapping[str, Stored]
    modes: int

    @property
    def term(self) -> Term:
        """The positions of the modes that tell the sets apart."""
        return tuple(map(int, self.arrays[f"{PREFIX}sizes"][0]))

    def __getitem__(self, name: str) -> Array:
        return self.arrays[PREFIX + name][1]

    def __contains__(self, name: str) -> bool:
        return PREFIX + name in self.arrays

    def of_sets(self, name: str) -> Array:
        """An array with an entry for each set, with length one along the other modes."""
        return spread(self.arrays[PREFIX + name], self.modes)

    @property
    def merged(self) -> Array:
        """Which sets have most of their distinct values at nearly one scaled value."""
        return self["merged"] > MOSTLY

    @property
    def collapsed(self) -> bool:
        """Whether that holds on average, over the sets whose transformation can merge values."""
        able = (self["sizes"] > 2) & ~np.isin(self["kinds"], [*LINEAR, Kind.PROBIT])
        return bool(self["merged"][able].sum() > MOSTLY * able.sum())

    def transformations(self) -> dict[int, Transformation]:
        """Those of the sets that had an observed cell, by their row in ``by_set``."""
        sizes, kinds = self["sizes"].ravel(), self["kinds"].ravel().tolist()
        columns = self["original"], self["scaled"], self["upper" if "upper" in self else "scaled"]
        return {
            number: Transformation(Kind(kinds[number]), *(own[end - size : end] for own in columns))
            for number, (size, end) in enumerate(zip(sizes.tolist(), sizes.cumsum().tolist()))
            if size
        }

    def mapped(self, rule: Callable[[Transformation, Array], Array], values: Array) -> Array:
        """One of the methods of ``Transformation``, applied set by set."""
        rows, results = by_set(values, self.term), None
        for number, own in self.transformations().items():
            result = rule(own, rows[number])
            if results is None:
                results = np.full((*result.shape[:-1], *rows.shape), np.nan)
            results[..., number, :] = result
        assert results is not None
        order, lead = [*self.term, *without(range(self.modes), *self.term)], results.shape[:-2]
        whole = results.reshape(*lead, *(values.shape[mode] for mode in order))
        return np.moveaxis(whole, range(len(lead), whole.ndim), [len(lead) + m for m in order])

    def nearest(self, bounds: Array, modelled: Array) -> tuple[Array, Array]:
        """The working data within some bounds, and each cell's deviance or squared error."""
        lower, upper = bounds
        values = modelled.clip(lower, upper)
        misfit = (values - modelled) ** 2
        latent = (self.of_sets("kinds") == Kind.PROBIT) & (lower < upper) & ~np.isnan(modelled)
        if latent.any():
            values[latent], logs = expected(lower[latent], upper[latent], modelled[latent])
            misfit[latent] = -2 * logs
        return values, misfit

    def working(self, values: Array, modelled: Callable[[], Array], unseen: Array | bool) -> Array:
        """The transformed cells of the fitted samples.

        Those that the fit has not seen get the value of their category, which owes nothing to the
        model's own prediction of them.
        """
        scaled = self.mapped(Transformation.applied, values)
        if "upper" not in self:
            return scaled
        target = modelled()
        if "gain" in self:
            target = self.of_sets("shift") + self.of_sets("gain") * target
        own = self.nearest(self.mapped(Transformation.bounds, values), target)[0]
        return np.where(unseen | np.isnan(target), scaled, own)
