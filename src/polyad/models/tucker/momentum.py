"""How the starts of a free model of complete data are driven, and raced against each other."""

from dataclasses import dataclass

import numpy as np

from polyad.engine import Algorithm, Point, Problem, State
from polyad.engine.loop import CATCH_UP
from polyad.engine.problem import take
from polyad.engine.search import AGREEMENT
from polyad.engine.steppers import Stepper
from polyad.linalg import Array

PLAIN_SWEEPS = 3
"""Clear directions converge in so many, and need no further sweeps to confirm that."""


class _Carried(Stepper):
    """Each start goes on the way it came, with more momentum after each step that gained."""

    def __init__(self, point: Point) -> None:
        self._steps, self._best = 0, np.inf
        # The first start runs to its end, so that further ones can only improve on it.
        self._racing = np.arange(len(point.loss)) > 0
        self._state, self._loss = point.state, np.full(len(point.loss), np.inf)
        self._streak = np.zeros(len(point.loss))

    def propose(self, point: Point, negligible: Array) -> State:
        before, self._state, self._loss = self._state, point.state, point.loss
        self._steps += 1
        if self._steps <= PLAIN_SWEEPS:
            return point.state
        self.patience, share = 3, (self._streak / (self._streak + 1))[:, None, None]
        # The last array is the core, which a sweep does not read.
        *factors, core = point.state
        return (*(now + share * (now - then) for now, then in zip(factors, before)), core)

    def learn(self, trial: Point, accepted: Array) -> None:
        self._streak = (self._streak + 1) * accepted

    def losers(self, point: Point) -> Array:
        """The starts that ``CATCH_UP`` steps like their last would not take to the best one."""
        self._best = min(self._best, point.loss.min())
        judged = self._racing & (self._streak > PLAIN_SWEEPS)
        if not judged.any():
            return judged
        hope = point.loss - CATCH_UP * (self._loss - point.loss)
        return judged & (hope > self._best * (1 + AGREEMENT) + point.rounding)

    def keep(self, starts: Array) -> None:
        self._state, self._loss = take(self._state, starts), self._loss[starts]
        self._streak, self._racing = self._streak[starts], self._racing[starts]


@dataclass(frozen=True, eq=False, repr=False)
class Momentum(Algorithm):
    """Sweeps with Nesterov's momentum.

    Anderson mixing takes as many of these cheap sweeps, and adds a quarter to the cost of each.
    """

    def stepper(self, problem: Problem, point: Point, near: bool) -> Stepper:
        return _Carried(point)
