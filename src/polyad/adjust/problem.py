"""Any model's problem, with working data that change from one sweep to the next."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from polyad.adjust.additive import Additive, Term, absorbed, added
from polyad.adjust.mixing import LongMixing
from polyad.adjust.raised import Raised
from polyad.engine import Monitor, Point, Problem, Rule, Search, State, StopReason, search
from polyad.linalg import Array
from polyad.operands import Data, Dense, Weighted


class Sweeping(Protocol):
    """What is needed of a model to go on from a state. Every ``Plan`` has it."""

    def centred(self, state: State, modes: Collection[int]) -> State: ...

    def problem(self, operand: Data) -> Problem: ...

    def modelled(self, state: State) -> Array: ...

    def margins(self, state: State, terms: Sequence[Term]) -> list[Array]: ...


class Searching(Sweeping, Protocol):
    """What is needed of a model to fit it. Every ``Plan`` has it."""

    def search(self, operand: Data, monitor: Monitor | None) -> Search: ...


@dataclass(frozen=True)
class Work:
    """The working data for one model, and the offsets that were taken off them."""

    values: Array
    offsets: list[Array]
    carried: State = ()
    """What the next sweep needs beside the model's state."""
    criterion: Callable[[float], float] = field(default=float)
    """From the least-squares loss of another model on these values, a bound on its criterion."""
    variation: float | None = None
    """The sum of squares that there is to explain, if it is not the adjustment's total."""


class Adjustment(ABC):
    """The best working data for any given model."""

    total: float
    """The criterion of a model that explains nothing."""
    changing: tuple[str, ...] = ("additive._last",)
    """As for a ``Problem``."""
    sweeps = 1
    """How often the model sweeps on the same working data."""

    def __init__(self, additive: Additive) -> None:
        self.additive, weights = additive, additive.weights
        self.absorbed = absorbed(additive.terms, len(additive.shape))
        self._seen = None if weights is None or weights.all() else weights > 0
        binary = self._seen is not None and (self._seen == weights).all()
        self._weights = self._seen if binary else weights
        if binary:
            self._seen = weights  # As floats, they multiply twice as fast.

    @abstractmethod
    def work(self, modelled: Array, carried: State) -> Work:
        """The working data. Nothing is carried into the first sweep."""

    def renewed(self, plan: Sweeping, state: State, carried: State) -> tuple[Data, Work]:
        """The operand for a model's next sweep, and how to judge its result."""
        modelled = plan.modelled(state)[0]
        _require_finite(np.vdot(modelled, modelled))
        work = self.work(modelled, carried)
        return self.operand(work.values), work

    def stages(self) -> Iterable["Adjustment"]:
        """The adjustments to settle in turn. Any before this one only serve to get near sooner."""
        return [self]

    def operand(self, values: Array) -> Data:
        """Values as the engine takes them."""
        if self._weights is None:
            return Dense(values)
        return Weighted(values if self._seen is None else values * self._seen, self._weights)


class Offsetting(Adjustment):
    """Data less the offsets that suit a model best. ``values`` is finite in the gaps too."""

    def __init__(self, values: Array, additive: Additive) -> None:
        super().__init__(additive)
        self.means = additive.fitted(values)
        self._values = values

    @cached_property
    def centred(self) -> Array:
        """What the offsets alone leave."""
        return added([self._values, *(-mean for mean in self.means)])

    @cached_property
    def total(self) -> float:  # type: ignore[override]
        return self.additive.squares(self.centred)

    def shared(self, plan: Sweeping, state: State) -> list[Array]:
        """The terms that are nearest to a model."""
        if self.additive.weights is None:
            return self.additive.from_sums(plan.margins(state, self.additive.terms))
        return self.additive.fitted(plan.modelled(state)[0])

    def renewed(self, plan: Sweeping, state: State, carried: State = ()) -> tuple[Data, Work]:
        additive = self.additive
        if additive.weights is not None:
            return super().renewed(plan, state, carried)
        shared = self.shared(plan, state)
        _require_finite(total := self.total + additive.size(shared))
        # The working data stay unwritten: of this work only the defaults are read.
        return Raised(Dense(self.centred), shared, total), Work(self.centred, self.means)

    def work(self, modelled: Array, carried: State = ()) -> Work:
        shared = self.additive.fitted(modelled)
        offsets = [mean - own for mean, own in zip(self.means, shared)]
        return Work(added([self.centred, *shared]), offsets)


class Adjusted(Problem):
    """For a single start: renew the working data, then let the model sweep on them.

    The state is the model's, then what the adjustment carries.
    """

    def __init__(self, plan: Sweeping, adjustment: Adjustment, size: int) -> None:
        self.plan, self.adjustment, self.total = plan, adjustment, adjustment.total
        self._size = size
        self.changing = tuple(f"adjustment.{name}" for name in adjustment.changing)

    def sweep(self, state: State) -> Point:
        operand, work = self.adjustment.renewed(self.plan, state[: self._size], state[self._size :])
        self._inner = inner = self.plan.problem(operand)
        point = inner.sweep(state[: self._size])
        for _ in range(self.adjustment.sweeps - 1):
            point = inner.sweep(point.state)
        loss, higher = (work.criterion(point.loss[0] + own) for own in (0, point.rounding[0]))
        # Against the data themselves, it shows when components and offsets grow and cancel.
        sizes = point.sizes * np.sqrt(inner.total / (work.variation or self.total))
        state = (*point.state, *work.carried)
        return Point(state, np.array([loss]), np.array([higher - loss]), sizes)

    def influence(self, state: State) -> State | None:
        own = self._inner.influence(state[: self._size])
        masses = self.adjustment.additive.masses[: len(state) - self._size]
        return own and (*own, *(np.sqrt(mass / self._inner.total)[None] for mass in masses))


def _require_finite(squares: float) -> None:
    if not np.isfinite(squares):
        raise np.linalg.LinAlgError  # The loop then sweeps from its last point.


def settle(
    plan: Sweeping, adjustment: Adjustment, state: State, rule: Rule, monitor: Monitor | None = None
) -> tuple[Search, Work]:
    """The model and the working data at the optimum that a model's state leads to."""
    size, steps, growth = len(state), 0, np.ones(1)
    for stage in adjustment.stages():
        left = Rule(rule.tol, max(rule.max_iter - steps, 1))
        found = search(Adjusted(plan, stage, size), LongMixing(), state, left, monitor=monitor)
        state, steps, growth = found.state, steps + found.iterations[0], growth * found.growth
        if found.stop_reason != StopReason.CONVERGED:
            break
    state = plan.centred(state[:size], adjustment.absorbed)
    work = adjustment.work(modelled := plan.modelled(state)[0], ())
    modelled -= work.values
    loss = np.array([work.criterion(adjustment.additive.squares(modelled))])
    return replace(found, state=state, loss=loss, iterations=np.array([steps]), growth=growth), work
