"""Complete data plus additive terms, as an operand that seldom has to add them up."""

from collections.abc import Sequence
from functools import cached_property

from polyad.adjust.additive import added
from polyad.linalg import Array
from polyad.operands import Dense


class Raised(Dense):
    """Writing a large array costs more than a sweep over it, so contractions go term by term."""

    def __init__(self, base: Dense, parts: Sequence[Array], total: float) -> None:
        super().__init__(base.values, total)
        del self.values
        self._base, self._parts = base, [Dense(part) for part in parts]

    @cached_property
    def values(self) -> Array:
        return added([self._base.values, *(part.values for part in self._parts)])

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        result = self._base.contract(factors, mode)
        for part in self._parts:
            summed = [
                own if size > 1 else own.sum(axis=2, keepdims=True)
                for own, size in zip(factors, part.shape)
            ]
            result = result + part.contract(summed, mode)
        return result
