"""One array seen as many resamples of its samples, a different one for each start."""

from collections.abc import Sequence

import numpy as np

from polyad.linalg import Array, Remembered, times_rows
from polyad.operands.base import Operand
from polyad.operands.compressed import Compressed
from polyad.operands.dense import Dense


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

    def on(self, data: Operand) -> "Resampled":
        """The same resamples of a stand-in for the data."""
        return Resampled(data, self.sample, self.roots[:, 0] ** 2, self.total - self.excess)

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        scaled = list(factors)
        scaled[self.sample] = self._scaled.of(
            self.sample, factors[self.sample], lambda f, _: f * self.roots
        )
        result = self.data.contract(scaled, mode)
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


def within_spans(data: Dense, factors: Sequence[Array], sample: int) -> Compressed:
    """Every sample, compressed to the spans of the other modes' (component, level) loadings."""
    bases = [None if m == sample else np.linalg.qr(f.T)[0].T.copy() for m, f in enumerate(factors)]
    return Compressed(Dense(data.reduced(bases)), bases, data.total)
