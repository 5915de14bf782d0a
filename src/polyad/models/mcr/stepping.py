"""How the search moves along the mixings of components, which only the bounds resist.

There the loss is made of many quadratic pieces. Anderson mixing and damping both count on a single
one, and so waste steps where momentum and a line search do not.
"""

from dataclasses import dataclass

import numpy as np

from polyad.engine import Auto, Point, Problem, State
from polyad.engine.algorithms import FAR_DAMPING
from polyad.engine.problem import take
from polyad.engine.steppers import Damped, Stepper
from polyad.linalg import TINY, Array, norms
from polyad.models.multilinear.newton import MOST_DIRECT_UNKNOWNS
from polyad.models.multilinear.problem import Multilinear

SWEEPS_A_COMPONENT = 6
"""The sweeps before the first Gauss-Newton step, whose cost grows quickly with the rank."""
SHORTEST = 1e-3
"""The least share of a Gauss-Newton step that is tried before a new one is computed."""


@dataclass(frozen=True, eq=False, repr=False)
class AlongMixings(Auto):
    """Sweeps with momentum, then Gauss-Newton steps, without which the end is hard to tell."""

    def stepper(self, problem: Problem, point: Point, near: bool) -> Stepper:
        assert isinstance(problem, Multilinear)
        # Gauss-Newton knows nothing of shapes, and momentum runs into them, where sweeps crawl.
        if all(own.linear for own in problem.blocks) and np.isfinite(problem.newton_cost(1)):
            return _InTurn(problem, point, near)
        return super().stepper(problem, point, near)


class _InTurn(Stepper):
    """The two ways below. Gauss-Newton waits until few enough starts are left for its memory."""

    def __init__(self, problem: Multilinear, point: Point, near: bool) -> None:
        self._problem = problem
        self._current: Stepper = _Momentum(point)
        self._left: float = SWEEPS_A_COMPONENT * problem.rank
        if near:
            # Sweeps spare a polish its first steps, which pays where those need many rounds.
            self._left = problem.rank * (2 * problem.rank**2 > MOST_DIRECT_UNKNOWNS)

    def propose(self, point: Point, negligible: Array) -> State | None:
        if self._left <= 0 and np.isfinite(self._problem.newton_cost(len(point.loss))):
            self._current, self._left = _Backtracking(self._problem, point), np.inf
        self._left -= 1
        self.patience = self._current.patience
        return self._current.propose(point, negligible)

    def learn(self, trial: Point, accepted: Array) -> None:
        self._current.learn(trial, accepted)

    def keep(self, starts: Array) -> None:
        self._current.keep(starts)


class _Momentum(Stepper):
    """Nesterov's extrapolation, begun anew whenever the loss would rise."""

    patience = 8  # From rest, it takes several steps to gather speed.

    def __init__(self, point: Point) -> None:
        self._before, self._streak = point.state, np.zeros(len(point.loss))

    def propose(self, point: Point, negligible: Array) -> State:
        share = (self._streak / (self._streak + 1.5))[:, None, None]
        before, self._before = self._before, point.state
        return tuple(now + share * (now - then) for now, then in zip(point.state, before))

    def learn(self, trial: Point, accepted: Array) -> None:
        self._streak = (self._streak + 1) * accepted

    def keep(self, starts: Array) -> None:
        self._before, self._streak = take(self._before, starts), self._streak[starts]


class _Backtracking(Stepper):
    """Gauss-Newton steps. One that is refused is tried shorter, which costs only a sweep."""

    patience = 2

    def __init__(self, problem: Multilinear, point: Point) -> None:
        self._problem, self._steps = problem, tuple(map(np.zeros_like, point.state))
        self._damping = np.full(len(point.loss), FAR_DAMPING)
        self._length = np.ones(len(point.loss))

    def propose(self, point: Point, negligible: Array) -> State:
        if (fresh := self._length == 1).any():
            for kept, new in zip(self._steps, self._newton(take(point.state, fresh), fresh)):
                kept[fresh] = new
        length = self._length[:, None, None]
        return tuple(own + length * step for own, step in zip(point.state, self._steps))

    def _newton(self, state: State, starts: Array) -> State:
        try:
            rows, spectra = self._problem.newton_step(state, self._damping[starts])[0]
        except np.linalg.LinAlgError:
            self._damping[starts] *= 100
            return tuple(map(np.zeros_like, state))
        # That step also moves scale between the modes, of which no part may be taken alone.
        pinned = self._problem.blocks[0].pinned | self._problem.blocks[1].pinned
        scale = np.where(pinned, 1.0, (norms(state[1]) + TINY) / (norms(spectra) + TINY))[..., None]
        return rows / scale - state[0], spectra * scale - state[1]

    def learn(self, trial: Point, accepted: Array) -> None:
        length, spent = self._length, self._length < SHORTEST
        after_success = np.where(length == 1, 0.2, length**-0.5)
        changed = self._damping * np.where(accepted, after_success, np.where(spent, 100.0, 1.0))
        self._damping = np.clip(changed, Damped.least, Damped.most)
        self._length = np.where(accepted | spent, 1.0, length / 4)

    def keep(self, starts: Array) -> None:
        self._damping, self._length = self._damping[starts], self._length[starts]
        self._steps = take(self._steps, starts)
