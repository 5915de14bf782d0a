"""One array seen as many resamples of its samples, a different one for each start."""

from collections.abc import Sequence

import numpy as np

from polyad.linalg import Array, Remembered, times_rows
from polyad.operands.base import Operand


class Resampled(Operand):
    """The data with each sample's slab multiplied by the root of how often it was drawn.

    That has the loss of the resample, and needs no copy: the roots go into the scores instead.
    ``counts`` is (start, sample) and ``totals`` each resample's sum of squares.
    """

    def __init__(self, data: Operand, sample: int, counts: Array, totals: Array) -> None:
        super().__init__()
        self.data, self.sample, self.roots = data, sample, np.sqrt(counts)[:, None]
        self.shape, self.weighted = data.shape, data.weighted
        # All starts share one total, so each loss is too high by a known amount.
        self.total = 2 * float(totals.max())
        self.excess = self.total - totals
        self._scaled = Remembered()

    def on(self, data: Operand, starts: Array | slice = slice(None)) -> "Resampled":
        """The same resamples, or some of them, of a stand-in for the data."""
        totals = self.total - self.excess[starts]
        return Resampled(data, self.sample, self.roots[starts, 0] ** 2, totals)

    def expect(self, factors: Sequence[Array], modes: Sequence[int]) -> None:
        self.data.expect(self._with_roots(factors), modes)

    def _with_roots(self, factors: Sequence[Array]) -> list[Array]:
        scaled = list(factors)
        scaled[self.sample] = self._scaled.of(
            self.sample, factors[self.sample], lambda f, _: f * self.roots
        )
        return scaled

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        result = self.data.contract(self._with_roots(factors), mode)
        return result * self.roots if mode == self.sample else result

    def residual(self, factors: Sequence[Array]) -> Array:
        # With the excess a loss is never near zero, so Gram matrices give it as well as any way.
        fitted = times_rows(self.gram(factors, 0), factors[0])
        return self.total + np.vecdot(fitted - 2 * self.contract(factors, 0), factors[0]).sum(1)

    def cost(self, rank: int) -> float:
        return self.data.cost(rank)

    def gram(self, factors: Sequence[Array], mode: int) -> Array:
        return self.data.gram(factors, mode)

    def level_weights(self) -> list[Array]:
        return self.data.level_weights()

    def curvature(self, factors: Sequence[Array], steps: Sequence[Array]) -> list[Array]:
        return self.data.curvature(factors, steps)
