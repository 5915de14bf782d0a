"""Anderson mixing for problems whose working data follow the model."""

from dataclasses import dataclass

import numpy as np

from polyad.engine import Algorithm, Point, Problem, State
from polyad.engine.steppers import Anderson, Stepper
from polyad.linalg import Array

FORGIVEN = 4
BRISK = 0.1
"""Once the gains fall by this factor a step, all that are left add up to less than the last."""


class _LongMemory(Anderson):
    """Offsets and components trade off along many slow directions, and each needs its place."""

    memory = 40

    def __init__(self, problem: Problem, point: Point) -> None:
        super().__init__(problem, point)
        self._refused = np.zeros(len(point.loss), int)
        self._losses = [point.loss[0]]

    def propose(self, point: Point, negligible: Array) -> State | None:  # type: ignore[override]
        if len(self._losses) == 3:
            before, last = -np.diff(self._losses)
            if last <= min(negligible[0], BRISK * before):
                return None
        return super().propose(point, negligible)

    def learn(self, trial: Point, accepted: Array) -> None:
        # A refused sweep is as true a sample of the map as any, unless several show it has changed.
        self._refused = (self._refused + 1) * ~accepted
        super().learn(trial, (self._refused <= FORGIVEN) & np.isfinite(trial.loss))
        self._losses = [*self._losses[-2:], trial.loss[0]] if accepted[0] else []


@dataclass(frozen=True, eq=False, repr=False)
class LongMixing(Algorithm):
    """For a single start."""

    name = "long-mixing"

    def stepper(self, problem: Problem, point: Point, near: bool) -> Stepper:
        return _LongMemory(problem, point)
