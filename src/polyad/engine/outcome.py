"""Where each start of a run ended, and why."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from polyad.engine.problem import Point
from polyad.linalg import TINY, Array


class StopReason(StrEnum):
    """Why a start, or a fit, stopped."""

    CONVERGED = "converged"
    EXACT = "exact"
    DEGENERATE = "degenerate"
    MAX_ITER = "max_iter"
    INTERRUPTED = "interrupted"
    BEHIND = "behind"
    COLLAPSED = "collapsed"


@dataclass
class Outcome:
    """Where each start ended."""

    point: Point
    iterations: Array
    reasons: Array
    leaders: Array
    """The start whose path each one joined and whose result it shares; otherwise itself."""
    trace: list[tuple[Array, Array, Array]]
    """For each step, the starts that were running, their losses and their components' sizes."""

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C ended the run."""
        return StopReason.INTERRUPTED in self.reasons.tolist()

    def growth(self, start: int, creep: float) -> Array:
        """By what factor each component grew while the loss fell its last ``creep`` share.

        For a start that ran out of steps, the second half of its way counts in any case.
        """
        leader, final = self.leaders[start], self.point.loss[start]
        then = now = self.point.sizes[start]
        capped = self.reasons[start] in (StopReason.MAX_ITER, StopReason.INTERRUPTED)
        steps = self.iterations[start]
        for step, (running, loss, sizes) in reversed(list(enumerate(self.trace[:steps]))):
            for place in np.flatnonzero(running == leader):
                if loss[place] > final * (1 + creep) and not (capped and 2 * step >= steps):
                    return (now + TINY) / (then + TINY)
                then = sizes[place]
        return (now + TINY) / (then + TINY)

    def record(self, starts: Array, point: Point) -> None:
        """Store the final points of some starts."""
        mine, theirs = self.point, point
        for kept, new in zip([*mine.state, *mine[1:]], [*theirs.state, *theirs[1:]]):
            kept[starts] = new
