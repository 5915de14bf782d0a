"""Tell whether a solution leaves nothing but noise, so that no other start can do much better."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from polyad.engine import Point
from polyad.linalg import Array, solve_rows
from polyad.models.parafac2.slabs import Held, Slabs, flat, mixed, solve_profiles

STANDARD_ERRORS = 3.0
LEAST_FREEDOM = 1000
"""With less, chance can hide a better optimum, and further starts cost little anyway."""
BIAS = 1.5
"""Noise lengthens weak profiles and lowers their cosines, so ties cost more than their count."""
LIKE_NOISE, CLEAR_OF_NOISE = 2.0, 8.0
"""Gains of a component, in those of the strongest in pure noise. Between them lie local optima."""
POWER_STEPS = 2
ROUNDED = 1e-13
"""The share of the total that a loss from Gram matrices may be out by."""


@dataclass(frozen=True)
class Noise:
    """The real slabs, and the degrees of freedom that the model leaves to their residuals."""

    real: Slabs
    freedom: float

    def variance(self, loss: Array) -> float:
        """That of a cell, going by the best of some losses."""
        return float(loss.min() / self.freedom)

    def explains(self, slabs: Slabs, point: Point, rng: np.random.Generator) -> bool:
        """Whether the best state of ``Direct``, on the real slabs or a stand-in, is that good.

        Equal cross-products must cost it no more than chance explains, each component must stand
        clear of the noise, and one more must not.
        """
        best = point.take(np.array([point.loss.argmin()]))
        frames, mixing, scores, *shared = best.state
        rank, present = len(mixing[0]), self.real.layout.present
        ties = (len(present) - 1) * rank * (rank - 1) / 2
        if (spare := self.freedom - ties) < max(ties, LEAST_FREEDOM):
            return False
        floor, rounding = _untied_loss(slabs, shared), ROUNDED * slabs.total
        # The fewer samples a stand-in has, the more its losses are a matter of chance.
        variance, fewer = floor / spare, len(present) / len(scores[0, 0])
        error = (2 * ties * (fewer + ties / spare)) ** 0.5
        if best.loss[0] - floor > variance * (BIAS * ties + STANDARD_ERRORS * error) + rounding:
            return False
        columns = prod(self.real.operand.shape[mode] for mode in self.real.layout.others[1:])
        # The largest eigenvalue of a matrix of noise, after Marchenko and Pastur.
        chance = variance * (present.sum() ** 0.5 + (fewer * columns) ** 0.5) ** 2
        scaled = flat(mixed(mixing, frames) * scores[..., None])
        energies = np.linalg.eigvals(scaled @ scaled.mT @ slabs.grams(shared).mean(axis=(1, 2)))
        further = floor - _untied_loss(slabs, _with_one_more(slabs, shared, rng))
        clear = energies.real.min() > CLEAR_OF_NOISE * chance + rounding
        return bool(clear and further < LIKE_NOISE * chance + rounding)


def _untied_loss(slabs: Slabs, shared: Sequence[Array]) -> float:
    """One start's loss with profiles under no condition."""
    targets = slabs.targets(shared)
    explained = np.vdot(solve_profiles(slabs.grams(shared), targets), targets)
    return max(slabs.total - float(explained), 0.0)


def _with_one_more(slabs: Slabs, shared: Sequence[Array], rng: np.random.Generator) -> list[Array]:
    """One start's shared factors with a further component, for what the others have left."""
    drawn = [rng.standard_normal((1, 1, slabs.operand.shape[m])) for m in slabs.layout.others[1:]]
    factors = [np.hstack(pair) for pair in zip(shared, slabs.lifted(drawn) or drawn)]
    factors.insert(0, np.ones((*factors[0].shape[:2], len(slabs.layout.present))))
    for _ in range(POWER_STEPS):
        held = Held(slabs, solve_profiles(slabs.grams(factors[1:]), slabs.targets(factors[1:])))
        for mode in range(1, len(factors)):
            factors[mode] = solve_rows(held.gram(factors, mode), held.contract(factors, mode))
    return factors[1:]
