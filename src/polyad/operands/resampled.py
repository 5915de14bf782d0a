"""One array seen as many resamples of its samples, a different one for each start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from polyad.linalg import Array, Remembered, times_rows
from polyad.operands.base import Operand


@dataclass(frozen=True)
class Resamples:
    """What turns the data into each resample. Every array has the resamples on its first axis."""

    sample: int
    counts: Array
    """How often each sample was drawn."""
    totals: Array
    """Each resample's sum of squares."""
    centred: bool = False
    """Whether each has its own mean over the samples taken off."""
    scales: Mapping[int, Array] = field(default_factory=dict)
    """For some modes, what each level is then divided by."""

    def take(self, chosen: Array) -> "Resamples":
        """Some of the resamples."""
        scales = {mode: own[chosen] for mode, own in self.scales.items()}
        return replace(self, counts=self.counts[chosen], totals=self.totals[chosen], scales=scales)


class Resampled(Operand):
    """The data with each sample's slab multiplied by the root of how often it was drawn.

    That has the loss of the resample, and needs no copy. Like centring and scaling it is a linear
    map along one mode, so it can be applied to the factors instead.
    """

    def __init__(self, data: Operand, resamples: Resamples) -> None:
        super().__init__()
        self.data, self.resamples = data, resamples
        self.shape, self.weighted = data.shape, data.weighted
        # All starts share one total, so each loss is too high by a known amount.
        self.total = 2 * float(resamples.totals.max())
        self.excess = self.total - resamples.totals
        counts = resamples.counts[:, None]
        self._shares = counts / counts.sum(axis=2, keepdims=True)
        self._multipliers = {mode: 1 / own[:, None] for mode, own in resamples.scales.items()}
        self._multipliers[resamples.sample] = np.sqrt(counts)
        self._mapped = Remembered()

    def _map(self, factor: Array, mode: int) -> Array:
        if mode in self._multipliers:
            factor = factor * self._multipliers[mode]
        if mode == self.resamples.sample and self.resamples.centred:
            factor = factor - factor.sum(axis=2, keepdims=True) * self._shares
        return factor

    def _for_data(self, factors: Sequence[Array]) -> list[Array]:
        return [self._mapped.of(mode, own, self._map) for mode, own in enumerate(factors)]

    def expect(self, factors: Sequence[Array], modes: Sequence[int]) -> None:
        self.data.expect(self._for_data(factors), modes)

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        result = self.data.contract(self._for_data(factors), mode)
        if mode == self.resamples.sample and self.resamples.centred:
            result = result - np.vecdot(result, self._shares)[..., None]
        return result * self._multipliers[mode] if mode in self._multipliers else result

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
