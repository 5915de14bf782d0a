"""A stand-in for data whose weights are the same along one mode, as a scatter cut leaves them."""

from collections.abc import Sequence

import numpy as np

from polyad.linalg import Array
from polyad.operands.base import Operand
from polyad.operands.compressed import SPARE_DIRECTIONS, Compressed, leading_directions
from polyad.operands.dense import Dense
from polyad.operands.sketch import powered
from polyad.operands.weighted import Weighted

LEAST_SHRINKAGE = 3


class Thinned(Operand):
    """The data, projected on a few directions along that mode. Nothing has to be filled in.

    Factors keep their real levels, and the Gram matrices are the real ones.
    """

    weighted = True

    def __init__(self, whole: Weighted, mode: int, basis: Array) -> None:
        super().__init__()
        self.whole, self.shape, self.total = whole, whole.shape, whole.total
        bases = [basis if other == mode else None for other in range(len(whole.shape))]
        # The weights do not change along that mode, so they can be applied before or after.
        core = Dense(whole.space.put(whole.scaled.reduced(bases)))
        self._data = Compressed(core, bases, whole.total, [mode])

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        return self._data.contract(factors, mode)

    def gram(self, factors: Sequence[Array], mode: int) -> Array:
        return self.whole.gram(factors, mode)

    def residual(self, factors: Sequence[Array]) -> Array:
        return self.whole.residual(factors)

    def level_weights(self) -> list[Array]:
        return self.whole.level_weights()

    def curvature(self, factors: Sequence[Array], steps: Sequence[Array]) -> list[Array]:
        return self.whole.curvature(factors, steps)

    def curvature_cost(self, rank: int) -> float:
        return self.whole.curvature_cost(rank)

    def cost(self, rank: int) -> float:
        return self._data.cost(rank) + self.whole.mask.size * rank**2 / 2


def thinned(operand: Weighted, ranks: Sequence[int], rng: np.random.Generator) -> Thinned | None:
    """The stand-in, if the weights allow one that is much smaller than the data."""
    shrinkage = [
        size / (rank + SPARE_DIRECTIONS) * (varied == 1)
        for size, rank, varied in zip(operand.shape, ranks, operand.mask.shape)
    ]
    mode = int(np.argmax(shrinkage))
    if shrinkage[mode] < LEAST_SHRINKAGE:
        return None
    if operand.streamed:
        basis = powered(operand.scaled, mode, ranks[mode] + SPARE_DIRECTIONS, rng)
    else:
        scaled = operand.values * operand.weights**0.5
        basis = leading_directions(scaled, mode, ranks[mode], ranks[mode] + SPARE_DIRECTIONS, rng)
    return Thinned(operand, mode, basis)
