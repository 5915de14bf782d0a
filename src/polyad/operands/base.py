"""What a model may ask of the data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod

import numpy as np

from polyad.linalg import Array, Remembered, product


class Operand(ABC):
    """An array seen through a few contractions with factors.

    Factors must not be changed in place: an operand reuses work when it meets the same ones.
    """

    shape: tuple[int, ...]
    total: float
    """Σ w x²: the loss of a model that is zero everywhere."""
    weighted = False
    streamed = False
    """Whether every contraction has to read the data anew, chunk by chunk."""

    def __init__(self) -> None:
        self._grams = Remembered()

    @abstractmethod
    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        """The weighted data contracted with every factor but that of ``mode``."""

    @abstractmethod
    def residual(self, factors: Sequence[Array]) -> Array:
        """Each start's loss from its residuals: slower than from Gram matrices, but exact."""

    @abstractmethod
    def cost(self, rank: int) -> float:
        """Roughly, the multiplications that one start needs for one pass."""

    def gram(self, factors: Sequence[Array], mode: int) -> Array:
        """The matrix of the normal equations for ``mode``."""
        return product([self._grams.of(m, f, _gram) for m, f in enumerate(factors) if m != mode])

    def expect(self, factors: Sequence[Array], modes: Sequence[int]) -> None:  # noqa: B027
        """A hint that these modes' normal equations come next, so that they can share a pass."""

    def level_weights(self) -> list[Array]:
        """One vector a mode, whose outer product approximates the weights."""
        return [np.ones(size) for size in self.shape]

    def curvature_cost(self, rank: int) -> float:
        """Roughly, the multiplications that ``curvature`` spends on whole arrays, for one start."""
        return 12.0 * prod(self.shape) * rank if self.weighted else 0.0

    def curvature(self, factors: Sequence[Array], steps: Sequence[Array]) -> list[Array]:
        """JᵀWJ times a step in every factor, with J the Jacobian of the model."""
        grams = [self._grams.of(mode, factor, _gram) for mode, factor in enumerate(factors)]
        turns = [factor @ step.mT for factor, step in zip(factors, steps)]
        result = []
        for mode, (factor, step) in enumerate(zip(factors, steps)):
            # The product rule, applied to the other modes' Gram matrices one at a time.
            first, *rest = (other for other in range(len(factors)) if other != mode)
            gram, change = grams[first], turns[first]
            for other in rest:
                gram, change = gram * grams[other], change * grams[other] + gram * turns[other]
            result.append(gram @ step + change @ factor)
        return result


def _gram(factor: Array, mode: int) -> Array:
    return factor @ factor.mT
