"""Acceleration for problems whose working data follow the model."""

from dataclasses import dataclass

import numpy as np

from polyad.engine import Algorithm, Point, Problem, State
from polyad.engine.steppers import Anderson, Stepper
from polyad.linalg import Array

STEEP = 1e-3
"""While a step gains this share of the loss, the optimum is too far away for a linear model."""
FORGIVEN = 4
"""A refused sweep is a true sample of the map, until more in a row show that it has changed."""
BRISK = 0.1
"""If every gain has fallen by this factor, all that are left add up to less than the last."""


class _LongMemory(Anderson):
    """Anderson mixing, after momentum for as long as a ``steep`` way stays so.

    Mixing looks for the state that moves least. While the moves still grow, that lies backwards.
    So if as many mixtures fail as the memory holds, the way leads on, as where scores separate
    categories. Momentum then returns, however little it gains, until it fails itself.
    """

    memory = 40
    """Offsets and components trade off along many slow directions, and each needs its place."""
    turns = True
    """With so long a memory, a step back along the last move is often part of the best way."""

    def __init__(self, problem: Problem, point: Point, steep: bool) -> None:
        super().__init__(problem, point)
        self._problem, self._steep, self._brisk = problem, steep, True
        self._run, self._refused, self._previous = 0, 0, point.state
        self._best, self._gain = point.loss[0], np.inf
        self._chances, self._least_gain = self.memory if steep else np.inf, STEEP

    def propose(self, point: Point, negligible: Array) -> State | None:  # type: ignore[override]
        if self._brisk and self._run > 1 and self._gain <= negligible[0]:
            return None
        if not self._steep:
            return super().propose(point, negligible)
        push = self._run / (self._run + 0.5)
        state = tuple(own + push * (own - old) for own, old in zip(point.state, self._previous))
        self._previous = point.state
        # The memory starts afresh with each such step, and in the metric of that place.
        super().__init__(self._problem, point._replace(state=state))
        return state

    def learn(self, trial: Point, accepted: Array) -> None:
        gain = self._best - trial.loss[0]
        self._brisk &= bool(0 <= gain <= BRISK * self._gain)
        if accepted[0]:
            self._steep &= bool(gain > self._least_gain * trial.loss[0])
            self._run, self._refused, self._best, self._gain = self._run + 1, 0, trial.loss[0], gain
        else:
            self._chances -= not self._steep
            self._steep &= self._run > 0 and self._least_gain > 0
            if not self._chances:
                self._steep, self._chances, self._least_gain = True, self.memory, 0.0
            self._run, self._refused = 0, self._refused + 1
        super().learn(trial, np.isfinite(trial.loss) & (self._refused <= FORGIVEN))


@dataclass(frozen=True, eq=False, repr=False)
class LongMixing(Algorithm):
    """For a single start."""

    name = "long-mixing"

    steep: bool

    def stepper(self, problem: Problem, point: Point, near: bool) -> Stepper:
        return _LongMemory(problem, point, self.steep)
