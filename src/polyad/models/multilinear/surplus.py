"""Components that fit no more than noise would.

One component fitted to white noise of variance σ² gains less than σ² (√I + √J + √K)², with one
term for each mode. Where the noise is uneven, each mode's σ² I becomes the sum of the variances
that its levels meet along the component.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from polyad.chunks import Where, levels
from polyad.linalg import (
    RIDGE,
    TINY,
    Array,
    identity,
    per_level,
    product,
    solve_rows,
    unit_rows,
    without,
)
from polyad.models.multilinear.health import DEGENERATE_COSINE, triple_cosines
from polyad.operands import Dense, Weighted

MOST_UNEVEN = 50.0
"""A gain of this many times the bound for even noise is real, and needs no look at residuals."""
NEAR_MISS = 4.0
"""Within this many times its bound, a component gets a second look with all modes solved anew."""
SECOND_LOOK_SWEEPS = 4


def surplus_components(noise: "Noise", free_modes: Sequence[int]) -> list[int]:
    """Those that can go, one after the other, each at no more cost than noise would explain."""
    if noise.cells <= noise.parameters:
        return []
    operand, factors = noise.operand, noise.loadings
    modes = free_modes or range(len(factors))
    everyone = kept = list(range(len(factors[0])))
    while kept:
        removal = _Removal(operand, factors, modes)
        costs = removal.costs
        if costs.min() > noise.ceiling():
            break
        bounds = noise.bounds(factors, removal.without(int(costs.argmin())))
        place = int((costs / (bounds + TINY)).argmin())
        if costs[place] <= bounds[place]:
            factors, gone = removal.without(place), [place]
        elif found := _cancelling_pair(removal, bounds):
            factors, gone = found
        elif costs[place] <= NEAR_MISS * bounds[place]:
            (factors, cost), gone = removal.settled(removal.without(place)), [place]
            if cost > bounds[place]:
                break
        else:
            break
        kept = [component for place, component in enumerate(kept) if place not in gone]
    return [component for component in everyone if component not in kept]


def _cancelling_pair(removal: "_Removal", bounds: Array) -> tuple[list[Array], list[int]] | None:
    """Two components that fit noise together, though neither can go alone, and what they leave."""
    cancelling = np.triu(triple_cosines(removal.factors) < DEGENERATE_COSINE)
    for first, second in np.argwhere(cancelling).tolist():
        rest = _Removal(removal.operand, removal.without(second), removal.modes)
        allowed = bounds[first] + bounds[second]
        factors, cost = rest.without(first), removal.costs[second] + rest.costs[first]
        if allowed < cost <= NEAR_MISS * allowed:
            factors, cost = removal.settled(factors)
        if cost <= allowed:
            return factors, [first, second]
    return None


class _Removal:
    """What dropping each component adds to the loss, once one of ``modes`` is solved anew."""

    def __init__(
        self, operand: Dense | Weighted, factors: Sequence[Array], modes: Sequence[int]
    ) -> None:
        self.operand, self.factors, self.modes = operand, factors, modes
        batch, ones = [factor[None] for factor in factors], identity(len(factors[0]))
        stretch, floor = 1 + RIDGE * ones, TINY * ones
        if operand.weighted:
            operand.expect(batch, modes)
        self._inverses = [
            np.linalg.inv(per_level(operand.gram(batch, mode))[0] * stretch + floor)
            for mode in modes
        ]
        self._pulls = [
            factors[mode] / abs(inverse.diagonal(0, 1, 2).T)
            for mode, inverse in zip(modes, self._inverses)
        ]
        self._costs = np.array([np.vecdot(p, factors[m]) for m, p in zip(modes, self._pulls)])
        self.costs = self._costs.min(axis=0)

    def without(self, place: int) -> list[Array]:
        """The other components, having taken over what they can."""
        best, factors = int(self._costs[:, place].argmin()), list(self.factors)
        mode, others = self.modes[best], np.arange(len(self.costs)) != place
        factors[mode] = factors[mode] - self._inverses[best][:, place].T * self._pulls[best][place]
        return [factor[others] for factor in factors]

    def settled(self, fewer: list[Array]) -> tuple[list[Array], float]:
        """Fewer components after a few sweeps towards the whole model, and the distance left.

        A surplus component can borrow from real ones in several modes at once.
        """
        roots = [np.sqrt(own) for own in self.operand.level_weights()]
        whole = [factor * root for factor, root in zip(self.factors, roots)]
        rest = [factor * root for factor, root in zip(fewer, roots)]
        if not len(rest[0]):
            return rest, np.inf
        grams, links = [own @ own.T for own in rest], [a @ b.T for a, b in zip(rest, whole)]
        for mode in [*self.modes] * SECOND_LOOK_SWEEPS:
            target = product(without(links, mode)) @ whole[mode]
            rest[mode] = own = solve_rows(product(without(grams, mode))[None], target[None])[0]
            grams[mode], links[mode] = own @ own.T, own @ whole[mode].T
        distance = product([own @ own.T for own in whole]).sum() - product(grams).sum()
        return [own / root for own, root in zip(rest, roots)], float(distance)


@dataclass(frozen=True)
class Noise:
    """The residuals of a fit to ``cells`` observed cells, as a measure of the noise."""

    operand: Dense | Weighted
    loadings: Sequence[Array]
    loss: float
    cells: int
    parameters: int

    def ceiling(self) -> float:
        """A gain that noise cannot explain, however uneven it is."""
        variance = self.loss / (self.cells - self.parameters)
        even = variance * sum(size**0.5 for size in self.operand.shape) ** 2
        return min(MOST_UNEVEN * even, 2 * even + self.loss)

    def bounds(self, factors: Sequence[Array], signal: Sequence[Array]) -> Array:
        """The most that each component of ``factors`` could gain from the noise where it lies.

        The residuals there show that noise, unless the component sits on a few cells and has
        absorbed it. So a variance that grows with the square of the model ``signal`` is fitted
        too, and the larger bound counts.
        """
        sums, (strength, marks, marked_strength, marked_error) = self._sums(factors, signal)
        # A regression on the squares themselves would rest on the very cells that were absorbed.
        spread = marked_strength - marks * strength / self.cells
        slope = (marked_error - marks * self.loss / self.cells) / max(spread, 1e-9 * marks + TINY)
        slope = min(max(slope, 0.0), self.loss / max(strength, 1e-9))
        floor = max(self.loss - slope * strength, 0.0) / self.cells
        seen = expected = np.zeros(len(factors[0]))
        for own in sums:
            errors, strengths = (own[:2] / (own[2] + TINY if len(own) > 2 else 1)).sum(axis=2)
            seen = seen + np.sqrt(errors)
            expected = expected + np.sqrt(floor * own.shape[2] + slope * strengths)
        return np.maximum(seen, expected) ** 2 * (self.cells / (self.cells - self.parameters))

    def _sums(self, factors: Sequence[Array], signal: Sequence[Array]) -> tuple[list[Array], Array]:
        """Each mode's (quantity, component, level) sums along the components, and the moments.

        The quantities are the squared residuals, the signal's strength and, if any, the weights.
        """
        squares = [unit_rows(factor)[None] ** 2 for factor in factors]
        scale = self.cells / self.operand.total

        def job(where: Where) -> partial[list[Array]]:
            whole, rest = levels(self.loadings, where), levels(signal, where)
            return partial(_noise_sums, whole, rest, levels(squares, where), scale)

        axes = [(None, None, mode) for mode in range(len(factors))]
        moments, *sums = self.operand.summed(job, [(None,), *axes])
        return sums, moments


def _noise_sums(
    loadings: Sequence[Array],
    signal: Sequence[Array],
    squares: Sequence[Array],
    scale: float,
    part: Dense | Weighted,
) -> list[Array]:
    """One chunk's moments and sums of w e², of w signal² times ``scale``, and of w."""
    space, dense = part.space, Dense(part.values)
    error = (part.values - dense.model(loadings)) ** 2
    strength = dense.model(signal) ** 2 * scale
    parts = [error, strength]
    if isinstance(part, Weighted):
        weights = space.xp.broadcast_to(part.weights, part.shape)
        error, strength = error * weights, strength * weights
        parts = [error * weights, strength * weights, weights]
    mark, total = strength / (strength + 1), space.xp.sum
    moments = [float(total(strength)), float(total(mark))]
    moments += [space.dot(mark, strength), space.dot(mark, error)]
    operands = [Dense(own) for own in parts]
    sums = [[own.contract(squares, mode)[0] for own in operands] for mode in range(len(squares))]
    return [np.array(own) for own in (moments, *sums)]
