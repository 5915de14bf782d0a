"""What a model gives the engine."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from copy import copy
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from polyad.linalg import Array

State = tuple[Array, ...]
"""A model's parameters. Every array has the starts on its first axis."""


class Point(NamedTuple):
    """Feasible parameters with their loss."""

    state: State
    loss: Array
    rounding: Array
    """The rounding error of the loss. A smaller change means nothing."""
    sizes: Array
    """(start, component): each component's norm, as a share of the data's."""

    def take(self, starts: Array) -> "Point":
        """The chosen starts."""
        return Point(take(self.state, starts), *(array[starts] for array in self[1:]))

    def where(self, keep: Array, other: "Point") -> "Point":
        """This point's starts where ``keep`` holds, and the other's elsewhere."""
        if keep.all():
            return self
        if not keep.any():
            return other
        state = tuple(choose(keep, a, b) for a, b in zip(self.state, other.state))
        return Point(state, *(choose(keep, a, b) for a, b in zip(self[1:], other[1:])))


def take(state: State, starts: Array) -> State:
    """The chosen starts of a state."""
    return tuple(array[starts] for array in state)


def joined(*states: State) -> State:
    """The starts of several states, as one batch."""
    return tuple(np.concatenate(parts) for parts in zip(*states))


def choose(keep: Array, first: Array, second: Array) -> Array:
    """Start by start, ``first`` where ``keep`` holds and ``second`` elsewhere."""
    return np.where(keep.reshape(-1, *[1] * (first.ndim - 1)), first, second)


class Problem(ABC):
    """A loss to minimise, for a batch of starts at once. Only ``sweep`` is required."""

    total: float
    """The loss of a model that explains nothing."""
    monotone = True
    """False for a sweep that is no least-squares step: its results are taken as they come."""
    changing: tuple[str, ...] = ()
    """The attributes, such as ``"inner.rng"``, that a sweep changes and a later result needs."""

    @abstractmethod
    def sweep(self, state: State) -> Point:
        """Update each block of parameters once. Any state may go in; a feasible one comes out."""

    def sweep_cost(self) -> float:
        """Roughly, the multiplications in one start's sweep."""
        return 0.0

    def newton_cost(self, starts: int) -> float:
        """Roughly, the sweeps that a Gauss-Newton step is worth. Infinite if there is none."""
        return np.inf

    def newton_step(self, state: State, damping: Array) -> tuple[State, Array]:
        """The state after a damped Gauss-Newton step, and a bound on the gain that it expects."""
        raise NotImplementedError

    def influence(self, state: State) -> State | None:
        """How much a unit change in each parameter moves the model, where that varies."""
        return None

    def changes(self) -> dict[str, Any]:
        """The ``changing`` attributes as they are now."""
        return {
            path: own.bit_generator.state if isinstance(own, np.random.Generator) else copy(own)
            for path, _, _, own in self._changing()
        }

    def restore(self, changes: Mapping[str, Any]) -> None:
        """Go back, or on, to those values."""
        for path, owner, name, own in self._changing():
            if isinstance(own, np.random.Generator):
                own.bit_generator.state = changes[path]
            elif isinstance(own, list):
                own[:] = changes[path]  # Others may hold the same list.
            else:
                setattr(owner, name, copy(changes[path]))

    def _changing(self) -> Iterator[tuple[str, Any, str, Any]]:
        for path in self.changing:
            *way, name = path.split(".")
            owner = reduce(getattr, way, self)
            yield path, owner, name, getattr(owner, name)
