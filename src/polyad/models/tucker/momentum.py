"""How sweeps are driven where a core without a pattern has no Gauss-Newton step."""

from dataclasses import dataclass

import numpy as np

from polyad.engine import Algorithm, Point, Problem, State
from polyad.engine.problem import take
from polyad.engine.steppers import Stepper
from polyad.linalg import Array

PLAIN_SWEEPS = 3
"""Clear directions converge in so many, and need no further sweeps to confirm that."""
CATCH_UP = 10.0
"""A start is dropped if so many steps like its last would not take it to the best one."""


class _Carried(Stepper):
    """Each start goes on the way it came, with more momentum after each step that gained.

    Directions that fit noise pass many saddles. Anderson mixing is drawn to those, and this is not.
    """

    def __init__(self, point: Point, race: bool) -> None:
        self._steps, self._best = 0, np.inf
        # The first start runs to its end, so that further ones can only improve on it.
        self._racing = race & (np.arange(len(point.loss)) > 0)
        self._state, self._loss = point.state, np.full(len(point.loss), np.inf)
        self._run = np.zeros(len(point.loss))

    def propose(self, point: Point, negligible: Array) -> State:
        before, self._state, self._loss = self._state, point.state, point.loss
        self._steps += 1
        if self._steps <= PLAIN_SWEEPS:
            return point.state
        self.patience, share = 3, self._run / (self._run + 1)
        return tuple(now + (share * (now - then).T).T for now, then in zip(point.state, before))

    def learn(self, trial: Point, accepted: Array) -> None:
        self._run = (self._run + 1) * accepted

    def losers(self, point: Point) -> Array:
        self._best = min(self._best, point.loss.min())
        judged = self._racing & (self._run > PLAIN_SWEEPS)
        if not judged.any():
            return judged
        hope = point.loss - CATCH_UP * (self._loss - point.loss)
        return judged & (hope > self._best * (1 + 1e-6) + point.rounding)

    def keep(self, starts: Array) -> None:
        self._state, self._loss = take(self._state, starts), self._loss[starts]
        self._run, self._racing = self._run[starts], self._racing[starts]


@dataclass(frozen=True, eq=False, repr=False)
class Momentum(Algorithm):
    """Sweeps with Nesterov's momentum."""

    race: bool
    """Whether to drop starts as soon as they lag. With gaps, a start may rest and still win."""

    def stepper(self, problem: Problem, point: Point, near: bool) -> Stepper:
        return _Carried(point, self.race)
