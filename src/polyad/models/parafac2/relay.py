"""Carry a batch of starts through several runs of the engine."""

from dataclasses import replace

import numpy as np

from polyad.engine import (
    Algorithm,
    Als,
    Auto,
    Monitor,
    Point,
    Problem,
    Rule,
    Search,
    State,
    StopReason,
    iterate,
)
from polyad.linalg import Array
from polyad.models.parafac2.coupled import Coupled
from polyad.models.parafac2.direct import Direct
from polyad.models.parafac2.signs import best_signs

SIGN_ROUNDS = 4
SLACK, STIFFEST, STIFFENING = 0.03, 1e8, 2.0
"""The strength of the springs at first and at most, and its rise where a gap is slow to close."""
CLOSING = 0.3


class Relay:
    """Starts that reach one solution go on as one. After Ctrl-C, a run is a single sweep."""

    point: Point
    reasons: Array

    def __init__(
        self, starts: int, steps: int, monitor: Monitor | None, strength: float = SLACK
    ) -> None:
        self.owners = np.arange(starts)
        """For each start, its place in ``point``."""
        self.steps, self.limit, self.monitor, self.interrupted = 0, steps, monitor, False
        self.strength = np.full(starts, strength)

    @property
    def spent(self) -> bool:
        """Whether no further step may be taken."""
        return self.interrupted or self.steps >= self.limit

    def attempt(
        self, problem: Problem, algorithm: Algorithm, state: State, rule: Rule
    ) -> tuple[Point, Array, Array]:
        """Where each start ends, why, and whose path it joined."""
        steps = 1 if self.spent else min(rule.max_iter, self.limit - self.steps)
        ended = iterate(problem, algorithm, state, Rule(rule.tol, steps), monitor=self.progress)
        self.steps += int(ended.iterations.max())
        self.interrupted |= ended.interrupted
        return ended.point, ended.reasons, ended.leaders

    @property
    def progress(self) -> Monitor | None:
        """The monitor, with the steps so far added to those of the next run."""
        monitor, before = self.monitor, self.steps
        if monitor is None or self.interrupted:
            return None
        return lambda step, running, explained: monitor(before + step, running, explained)

    def run(self, problem: Problem, algorithm: Algorithm, state: State, rule: Rule) -> Array:
        """Go on from a state of the starts in ``point``. Returns which of them are left."""
        self.point, self.reasons, leaders = self.attempt(problem, algorithm, state, rule)
        kept, places = np.unique(leaders, return_inverse=True)
        self.keep(kept, places[self.owners])
        return kept

    def keep(self, kept: Array, owners: Array) -> None:
        """Go on with only these places of ``point``."""
        self.point, self.reasons = self.point.take(kept), self.reasons[kept]
        self.strength, self.owners = self.strength[kept], owners

    def try_signs(self, problem: Direct, rule: Rule, least: float = 0.0) -> None:
        """Change signs wherever a sample gains more than ``least``, and settle again."""
        for _ in range(SIGN_ROUNDS):
            point = self.point
            enough = least + rule.tol * point.loss + 1e2 * point.rounding + 1e-14 * problem.total
            if self.spent or (state := best_signs(problem, point.state, enough)) is None:
                break
            self.run(problem, Auto(), state, rule)

    def tighten(self, problem: Coupled, rule: Rule, goal: float, settle: bool = False) -> bool:
        """Move the multipliers until the cross-products agree to ``goal``, and say if they do.

        With ``settle``, the sweeps between two moves must also have converged.
        """
        gap, closed = problem.gap(self.point.state), False
        while not (closed or self.spent or self.strength.min() > STIFFEST):
            kept = self.run(
                problem, Als(), problem.tightened(self.point.state, self.strength), rule
            )
            before, gap = gap[kept], problem.gap(self.point.state)
            self.strength *= np.where(gap > np.maximum(CLOSING * before, goal), STIFFENING, 1.0)
            done = (gap <= goal) & ((self.reasons != StopReason.MAX_ITER) | (not settle))
            closed = bool((done | (self.reasons == StopReason.DEGENERATE)).all())
            if not closed and (done | (self.strength > STIFFEST)).all():
                break
        return closed

    def ended(self, found: Search) -> Search:
        """A search that followed these runs, with their steps and their interruption."""
        found = replace(found, iterations=found.iterations + self.steps)
        if not self.interrupted:
            return found
        reasons = np.full(len(found.loss), StopReason.INTERRUPTED, dtype=object)
        return replace(found, stop_reason=StopReason.INTERRUPTED, reasons=reasons)
