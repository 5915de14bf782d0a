"""A race between the starts of a free model, which ranks beyond the signal send to many optima."""

from dataclasses import dataclass

import numpy as np

from polyad.engine import Algorithm, Point, Problem
from polyad.engine.loop import CATCH_UP
from polyad.engine.search import AGREEMENT
from polyad.engine.steppers import Anderson, Stepper
from polyad.linalg import Array

JUDGED_AFTER = 4
"""The good steps in a row after which a start's last gain says how far it will get."""


class _Racing(Anderson):
    """A start is dropped if ``CATCH_UP`` steps like its last would not take it to the best one."""

    def __init__(self, problem: Problem, point: Point) -> None:
        super().__init__(problem, point)
        self._best, self._loss, self._gain = np.inf, point.loss, np.zeros(len(point.loss))
        self._streak = np.zeros(len(point.loss))
        # The first start runs to its end, so that further ones can only improve on it.
        self._racing = np.arange(len(point.loss)) > 0

    def learn(self, trial: Point, accepted: Array) -> None:
        super().learn(trial, accepted)
        self._gain, self._loss = self._loss - trial.loss, np.fmin(self._loss, trial.loss)
        self._streak = (self._streak + 1) * accepted

    def losers(self, point: Point) -> Array:
        self._best = min(self._best, point.loss.min())
        hopeless = (
            point.loss - CATCH_UP * self._gain > self._best * (1 + AGREEMENT) + point.rounding
        )
        return hopeless & self._racing & (self._streak >= JUDGED_AFTER)

    def keep(self, starts: Array) -> None:
        super().keep(starts)
        self._loss, self._gain = self._loss[starts], self._gain[starts]
        self._streak, self._racing = self._streak[starts], self._racing[starts]


@dataclass(frozen=True, eq=False, repr=False)
class Race(Algorithm):
    """Anderson mixing that drops starts as soon as they lag.

    It is for complete data. With gaps, a start may rest and still win.
    """

    def stepper(self, problem: Problem, point: Point, near: bool) -> Stepper:
        return _Racing(problem, point)
