"""Any model's problem, with working data that change from one sweep to the next."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from polyad.adjust.additive import Additive, Term, absorbed
from polyad.adjust.mixing import LongMixing
from polyad.engine import Monitor, Point, Problem, Rule, Search, State, StopReason, search
from polyad.linalg import Array
from polyad.operands import Data, Dense, Weighted

MOST_TURNS = 6
"""A model that has not taken up a stretch after so many more sweeps is unable to."""
FINE_TOL = 1e-9
"""A loss that has converged to this tolerance needs no pass over the data to confirm it."""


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

    data: Array | Dense
    """An operand stands for values that have not been written."""
    offsets: list[Array]
    carried: State = ()
    """What the next sweep needs beside the model's state."""
    criterion: Callable[[float], float] = field(default=float)
    """From the least-squares loss of another model on these values, a bound on its criterion."""
    variation: float | None = None
    """The sum of squares that there is to explain, if it is not the adjustment's total."""
    reachable: float | None = None
    """The loss on these values of a stretched copy of the model, which sweeps have to overtake."""

    @property
    def values(self) -> Array:
        """The working data as an array."""
        return self.data.values if isinstance(self.data, Dense) else self.data


class Adjustment(ABC):
    """The best working data for any given model."""

    total: float
    """The criterion of a model that explains nothing."""
    changing: tuple[str, ...] = ("additive._last",)
    """As for a ``Problem``."""
    steep = False
    """Whether the model may have to grow far beyond its start."""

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

    def renewed(self, plan: Sweeping, state: State, carried: State = ()) -> Work:
        """The working data for a model's next sweep."""
        modelled = plan.modelled(state)[0]
        require_finite(np.vdot(modelled, modelled))
        return self.work(modelled, carried)

    def misfit(self, plan: Sweeping, state: State, work: Work) -> float:
        """Σ w e² of a model on some working data."""
        errors = plan.modelled(state)[0]
        errors -= work.values
        return self.additive.squares(errors)

    def stages(self) -> Iterable["Adjustment"]:
        """The adjustments to settle in turn. Any before this one only serve to get near sooner."""
        return [self]

    def operand(self, values: Array | Dense) -> Data:
        """Values as the engine takes them."""
        if isinstance(values, Dense):
            return values
        if self._weights is None:
            return Dense(values)
        return Weighted(values if self._seen is None else values * self._seen, self._weights)


class Adjusted(Problem):
    """For a single start: renew the working data, then let the model sweep on them.

    The state is the model's, then what the adjustment carries.
    """

    def __init__(self, plan: Sweeping, adjustment: Adjustment, size: int) -> None:
        self.plan, self.adjustment, self.total = plan, adjustment, adjustment.total
        self._size = size
        self.changing = tuple(f"adjustment.{name}" for name in adjustment.changing)

    def sweep(self, state: State) -> Point:
        work = self.adjustment.renewed(self.plan, state[: self._size], state[self._size :])
        self._inner = inner = self.plan.problem(self.adjustment.operand(work.data))
        point = inner.sweep(state[: self._size])
        if work.reachable is not None:
            # The modes that are updated before that of the stretched slabs need further turns.
            for _ in range(MOST_TURNS):
                point = inner.sweep(point.state)
                if point.loss[0] <= work.reachable:
                    break
        loss, higher = (work.criterion(point.loss[0] + own) for own in (0, point.rounding[0]))
        # Against the data themselves, it shows when components and offsets grow and cancel.
        sizes = point.sizes * np.sqrt(inner.total / (work.variation or self.total))
        state = (*point.state, *work.carried)
        return Point(state, np.array([loss]), np.array([higher - loss]), sizes)

    def influence(self, state: State) -> State | None:
        own = self._inner.influence(state[: self._size])
        masses = self.adjustment.additive.masses[: len(state) - self._size]
        return own and (*own, *(np.sqrt(mass / self._inner.total)[None] for mass in masses))


def require_finite(squares: float) -> None:
    """Refuse a proposal that has overflowed."""
    if not np.isfinite(squares):
        raise np.linalg.LinAlgError  # The loop then sweeps from its last point.


def settle(
    plan: Sweeping, adjustment: Adjustment, state: State, rule: Rule, monitor: Monitor | None = None
) -> tuple[Search, Work]:
    """The model and the working data at the optimum that a model's state leads to."""
    size, steps, growth = len(state), 0, np.ones(1)
    for stage in adjustment.stages():
        left = Rule(rule.tol, max(rule.max_iter - steps, 1))
        problem, mixing = Adjusted(plan, stage, size), LongMixing(stage.steep)
        found = search(problem, mixing, state, left, monitor=monitor)
        state, steps, growth = found.state, steps + found.iterations[0], growth * found.growth
        if found.stop_reason != StopReason.CONVERGED:
            break
    state = plan.centred(state[:size], adjustment.absorbed)
    work, loss = adjustment.renewed(plan, state), found.loss
    # The loss of the last sweep holds for the new offsets too, once these have stopped moving.
    converged = found.stop_reason == StopReason.CONVERGED and rule.tol <= FINE_TOL
    if not (converged and isinstance(work.data, Dense)):
        loss = np.array([work.criterion(adjustment.misfit(plan, state, work))])
    return replace(found, state=state, loss=loss, iterations=np.array([steps]), growth=growth), work
