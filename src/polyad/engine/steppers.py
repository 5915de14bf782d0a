"""Ways to choose the state from which the next sweep starts.

Whatever a stepper proposes goes through a sweep, which makes it feasible, and is kept only if the
loss then falls. So no stepper needs to know about constraints.
"""

from itertools import accumulate

import numpy as np

from polyad.engine.problem import Point, Problem, State
from polyad.linalg import TINY, Array, identity

NEWTON_SPELL = 20.0
"""The steps in a spell of Gauss-Newton."""
MIXING_SPELL = 4.0
"""A spell of sweeps costs as much as this many Gauss-Newton steps."""
CHEAP_NEWTON = 10.0
"""Gauss-Newton goes first if a step is worth no more than this many sweeps."""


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
    """Anderson mixing: the combination of recent sweeps that would have moved least.

    Near a saddle that combination lies behind, at the saddle. The start then carries on instead.
    """

    patience = 3
    memory = 6
    momentum = 1.2
    """The share of its last step by which a start carries on. Above one, it gathers speed."""
    turns = False
    """Whether a mixture that lies behind is taken all the same."""

    def __init__(self, problem: Problem, point: Point) -> None:
        self._shapes = [array.shape[1:] for array in point.state]
        self._edges = [0, *accumulate(array[0].size for array in point.state)]
        self._input = self._before = _flatten(point.state)
        influence = problem.influence(point.state)
        self._metric = np.ones_like(self._input) if influence is None else _flatten(influence)
        starts, size = self._input.shape
        self._outputs = np.zeros((starts, self.memory, size))
        self._moves = np.zeros((starts, self.memory, size))
        self._known = np.zeros((starts, self.memory))
        self._slot = 0

    def propose(self, point: Point, negligible: Array) -> State:
        return self._mixed(point.state)

    def learn(self, trial: Point, accepted: Array) -> None:
        self._note(trial.state)
        self._known *= accepted[:, None]

    def beyond(self, state: State, moved: State, remember: Array) -> State:
        """The mixture for steps other than sweeps, the last of which led from state to moved."""
        self._input = _flatten(state)
        self._known *= remember[:, None]
        self._note(moved)
        return self._mixed(moved)

    def _note(self, result: State) -> None:
        output = _flatten(result)
        self._outputs[:, self._slot] = output
        self._moves[:, self._slot] = (output - self._input) * self._metric
        self._known[:, self._slot] = 1.0
        self._slot = (self._slot + 1) % self.memory

    def _mixed(self, latest: State) -> State:
        known = self._known
        gram = (self._moves @ self._moves.mT) * (known[:, :, None] * known[:, None])
        gram += identity(self.memory) * (1e-10 * gram + TINY + (1 - known)[:, None])
        scale = np.sqrt(gram.diagonal(0, 1, 2))
        shares = np.linalg.solve(
            gram / scale[:, None] / scale[..., None], (known / scale)[..., None]
        )
        shares = shares[..., 0] / scale
        total = shares.sum(axis=1, keepdims=True)
        mixed = ((shares / (total + TINY))[:, None] @ self._outputs)[:, 0]
        now, last = _flatten(latest), self._moves[:, self._slot - 1]
        ahead = (total[:, 0] > 0) & (
            (np.vecdot((mixed - now) * self._metric, last) >= 0) | self.turns
        )
        if not ahead.all():
            mixed[~ahead] = (now + self.momentum * (now - self._before))[~ahead]
        self._input, self._before = mixed, now
        parts = zip(self._edges, self._edges[1:], self._shapes)
        return tuple(mixed[:, a:b].reshape(-1, *shape) for a, b, shape in parts)

    def keep(self, starts: Array) -> None:
        self._input, self._metric = self._input[starts], self._metric[starts]
        self._outputs, self._moves = self._outputs[starts], self._moves[starts]
        self._known, self._before = self._known[starts], self._before[starts]


def _flatten(state: State) -> Array:
    return np.concatenate([array.reshape(len(array), -1) for array in state], axis=1)


class Damped(Stepper):
    """Gauss-Newton steps, with Levenberg and Marquardt's damping for each start.

    Where the residuals are large, these converge no faster than sweeps do. So a start that is
    still on its way after a few good steps in a row mixes them too.
    """

    least, most = 1e-10, 1e4
    unmixed = 3

    def __init__(self, problem: Problem, point: Point, damping: float) -> None:
        self._problem = problem
        self._damping = np.full(len(point.loss), damping)
        self._streak = np.zeros(len(point.loss), int)
        self._mixing: Anderson | None = None

    def propose(self, point: Point, negligible: Array) -> State | None:
        try:
            state, gain = self._problem.newton_step(point.state, self._damping)
        except np.linalg.LinAlgError:
            # Components so nearly equal that this little damping is lost in rounding.
            self._damping = np.minimum(100 * self._damping, self.most)
            return (
                self.propose(point, negligible) if self._damping.min() < self.most else point.state
            )
        if (gain <= negligible).all():
            return None
        if state is point.state or self._streak.max() < self.unmixed - 1:
            self._mixing = None
            return state
        self._mixing = self._mixing or Anderson(self._problem, point)
        return self._mixing.beyond(point.state, state, self._streak >= self.unmixed)

    def learn(self, trial: Point, accepted: Array) -> None:
        # A refused mixture says nothing against the damping.
        mixed = (self._streak >= self.unmixed) & (self._mixing is not None)
        changed = self._damping * np.where(accepted, 0.25, np.where(mixed, 1.0, 8.0))
        self._damping = np.minimum(np.maximum(changed, self.least), self.most)
        self._streak = (self._streak + 1) * accepted

    def pause(self) -> None:
        """Forget the recent steps, since others will come between."""
        self._streak[:], self._mixing = 0, None

    def keep(self, starts: Array) -> None:
        self._damping, self._streak = self._damping[starts], self._streak[starts]
        if self._mixing is not None:
            self._mixing.keep(starts)


class Alternating(Stepper):
    """Spells of Anderson mixing and of Gauss-Newton steps, each of about the same cost.

    Gauss-Newton crosses the swamps in which sweeps crawl. Sweeps are far cheaper at a high rank,
    and better at finding which constraints hold.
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
            self._newton.pause()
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
