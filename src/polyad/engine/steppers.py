"""Ways to choose the state from which the next sweep starts.

Whatever a stepper proposes goes through a sweep, which makes it feasible, and is kept only if the
loss then falls. So no stepper needs to know about constraints.
"""

from itertools import accumulate

import numpy as np

from polyad.engine.problem import Point, Problem, State
from polyad.linalg import TINY, Array, identity


class Stepper:
    """Plain sweeps, and the interface of the faster ways."""

    patience = 1
    """How many steps in a row must leave the loss unchanged to show convergence."""

    def propose(self, point: Point, negligible: Array) -> State | None:
        """The next state to sweep from, or None if no start can gain more than ``negligible``."""
        return point.state

    def learn(self, trial: Point, accepted: Array) -> None:
        """Take note of how the last proposal fared."""

    def losers(self, point: Point) -> Array:
        """The starts that it can already tell will not win."""
        return np.zeros(len(point.loss), dtype=bool)

    def keep(self, starts: Array) -> None:
        """Forget all but the given starts."""


class Anderson(Stepper):
    """Anderson mixing: the combination of recent sweeps that would have moved least."""

    patience = 3
    memory = 6

    def __init__(self, problem: Problem, point: Point) -> None:
        self._shapes = [array.shape[1:] for array in point.state]
        self._edges = [0, *accumulate(array[0].size for array in point.state)]
        self._input = _flatten(point.state)
        influence = problem.influence(point.state)
        self._metric = np.ones_like(self._input) if influence is None else _flatten(influence)
        starts, size = self._input.shape
        self._outputs = np.zeros((starts, self.memory, size))
        self._moves = np.zeros((starts, self.memory, size))
        self._known = np.zeros((starts, self.memory))
        self._slot = 0

    def propose(self, point: Point, negligible: Array) -> State:
        known = self._known
        gram = (self._moves @ self._moves.mT) * (known[:, :, None] * known[:, None])
        gram += identity(self.memory) * (1e-10 * gram + TINY + (1 - known)[:, None])
        scale = np.sqrt(gram.diagonal(0, 1, 2))
        shares = np.linalg.solve(
            gram / scale[:, None] / scale[..., None], (known / scale)[..., None]
        )
        shares = shares[..., 0] / scale
        total = shares.sum(axis=1, keepdims=True)
        self._input = ((shares / (total + TINY))[:, None] @ self._outputs)[:, 0]
        afresh = ~(total[:, 0] > 0)
        if afresh.any():
            self._input[afresh] = _flatten(point.state)[afresh]
        parts = zip(self._edges, self._edges[1:], self._shapes)
        return tuple(self._input[:, a:b].reshape(-1, *shape) for a, b, shape in parts)

    def learn(self, trial: Point, accepted: Array) -> None:
        output = _flatten(trial.state)
        self._outputs[:, self._slot] = output
        self._moves[:, self._slot] = (output - self._input) * self._metric
        self._known[:, self._slot] = 1.0
        self._known *= accepted[:, None]
        self._slot = (self._slot + 1) % self.memory

    def keep(self, starts: Array) -> None:
        self._input, self._metric = self._input[starts], self._metric[starts]
        self._outputs, self._moves = self._outputs[starts], self._moves[starts]
        self._known = self._known[starts]


def _flatten(state: State) -> Array:
    return np.concatenate([array.reshape(len(array), -1) for array in state], axis=1)


class Damped(Stepper):
    """Gauss-Newton steps, with Levenberg and Marquardt's damping for each start."""

    least, most = 1e-10, 1e4

    def __init__(self, problem: Problem, point: Point, damping: float) -> None:
        self._problem = problem
        self._damping = np.full(len(point.loss), damping)

    def propose(self, point: Point, negligible: Array) -> State | None:
        try:
            state, gain = self._problem.newton_step(point.state, self._damping)
        except np.linalg.LinAlgError:
            # Components so nearly equal that this little damping is lost in rounding.
            self._damping = np.minimum(100 * self._damping, self.most)
            return (
                self.propose(point, negligible) if self._damping.min() < self.most else point.state
            )
        return None if (gain <= negligible).all() else state

    def learn(self, trial: Point, accepted: Array) -> None:
        changed = self._damping * np.where(accepted, 0.25, 8.0)
        self._damping = np.minimum(np.maximum(changed, self.least), self.most)

    def keep(self, starts: Array) -> None:
        self._damping = self._damping[starts]


class Alternating(Stepper):
    """Spells of Anderson mixing and of Gauss-Newton steps, each of about the same cost.

    Gauss-Newton crosses the swamps in which sweeps crawl. Mixing is far cheaper at a high rank,
    and faster where a component fits noise, which makes the Gauss-Newton model a poor one.
    """

    def __init__(self, problem: Problem, point: Point, damping: float) -> None:
        self._problem = problem
        self._newton = Damped(problem, point, damping)
        self._current: Stepper = self._newton
        self._left = NEWTON_SPELL
        if problem.newton_cost(len(point.loss)) > CHEAP_NEWTON:
            self._switch(point)

    def _switch(self, point: Point) -> None:
        if self._current is self._newton:
            cost = self._problem.newton_cost(len(point.loss))
            self._current = Anderson(self._problem, point)
            self._left = MIXING_SPELL * max(cost, CHEAP_NEWTON)
        else:
            self._current, self._left = self._newton, NEWTON_SPELL
        self.patience = self._current.patience

    def propose(self, point: Point, negligible: Array) -> State | None:
        if self._left <= 0:
            self._switch(point)
        self._left -= 1
        return self._current.propose(point, negligible)

    def learn(self, trial: Point, accepted: Array) -> None:
        self._current.learn(trial, accepted)

    def keep(self, starts: Array) -> None:
        self._newton.keep(starts)
        if self._current is not self._newton:
            self._current.keep(starts)


NEWTON_SPELL = 20.0
MIXING_SPELL = 4.0
CHEAP_NEWTON = 10.0
