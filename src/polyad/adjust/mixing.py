"""Acceleration for problems whose working data follow the model."""

from dataclasses import dataclass

import numpy as np

from polyad.engine import Algorithm, Point, Problem, State
from polyad.engine.steppers import Anderson, Stepper
from polyad.linalg import Array

STEEP = 0.01
"""While a step gains this share of the loss, the optimum is too far away for a linear model."""
FORGIVEN = 4
"""A refused sweep is a true sample of the map, until more in a row show that it has changed."""
BRISK = 0.1
"""Once the gains fall by this factor a step, all that are left add up to less than the last."""


class _LongMemory(Anderson):
    """Momentum while the loss falls steeply, then Anderson mixing.

    Mixing looks for the state that moves least. While the moves still grow, that lies backwards.
    """

    memory = 40
    """Offsets and components trade off along many slow directions, and each needs its place."""
    turns = True
    """With so long a memory, a step back along the last move is often part of the best way."""

    def __init__(self, problem: Problem, point: Point) -> None:
        super().__init__(problem, point)
        self._problem, self._steep, self._refused = problem, True, 0
        self._run, self._previous = 0, point.state
        self._best, self._gains = point.loss[0], list[float]()

    def propose(self, point: Point, negligible: Array) -> State | None:  # type: ignore[override]
        if self._steep:
            push = self._run / (self._run + 2)
            state = tuple(own + push * (own - old) for own, old in zip(point.state, self._previous))
            self._previous = point.state
            super().__init__(self._problem, point._replace(state=state))
            return state
        if len(self._gains) == 2 and self._gains[1] <= min(negligible[0], BRISK * self._gains[0]):
            return None
        return super().propose(point, negligible)

    def learn(self, trial: Point, accepted: Array) -> None:
        if accepted[0]:
            gain, self._best = self._best - trial.loss[0], trial.loss[0]
            self._steep &= bool(gain > STEEP * self._best)
            self._run, self._refused, self._gains = self._run + 1, 0, [*self._gains[-1:], gain]
        else:
            self._steep &= self._run > 0
            self._run, self._refused, self._gains = 0, self._refused + 1, []
        super().learn(trial, np.isfinite(trial.loss) & (self._refused <= FORGIVEN))


@dataclass(frozen=True, eq=False, repr=False)
class LongMixing(Algorithm):
    """For a single start."""

    name = "long-mixing"

    def stepper(self, problem: Problem, point: Point, near: bool) -> Stepper:
        return _LongMemory(problem, point)
