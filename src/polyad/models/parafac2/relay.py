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
from polyad.engine.loop import EXACT_SHARE, best_alike
from polyad.linalg import Array, product, unit_rows
from polyad.models.parafac2.coupled import OWN, Coupled
from polyad.models.parafac2.direct import Direct
from polyad.models.parafac2.signs import best_signs

SIGN_ROUNDS = 4
SLACK, STIFFEST, STIFFENING = 0.03, 1e8, 2.0
"""The strength of the springs at first and at most, and its rise where a gap is slow to close."""
FIRM, BALANCE, LATE = 3.0, 10.0, 0.8
ROUGH_STIFFENING = 3.0
ROUGH_SPELL = Rule(tol=1e-5, max_iter=7)
FINAL_SPELL = 16
SAME_COMPONENT, SAME_LOSS = 0.998, 0.05


class Relay:
    """Starts that reach one solution go on as one. After Ctrl-C, a run is a single sweep."""

    point: Point
    reasons: Array
    gain: float
    """How far the loss fell in the last run, after its first sweep."""

    def __init__(
        self, starts: int, steps: int, monitor: Monitor | None, strength: float = SLACK
    ) -> None:
        self.owners = np.arange(starts)
        """For each start, its place in ``point``."""
        self.steps, self.limit, self.monitor, self.interrupted = 0, steps, monitor, False
        self.strength = strength

    @property
    def spent(self) -> bool:
        """Whether no further step may be taken."""
        return self.interrupted or self.steps >= self.limit

    def attempt(
        self, problem: Problem, algorithm: Algorithm, state: State, rule: Rule, shown: bool = True
    ) -> tuple[Point, Array, Array]:
        """Where each start ends, why, and whose path it joined."""
        steps = 0 if self.spent else min(rule.max_iter, self.limit - self.steps)
        monitor = self.progress if shown else None
        ended = iterate(problem, algorithm, state, Rule(rule.tol, steps), monitor=monitor)
        self.steps += min(int(ended.iterations.max()), steps)
        self.interrupted |= ended.interrupted
        self.gain = float((ended.trace[0][1] - ended.point.loss).max())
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
        return self.follow(leaders)

    def follow(self, leaders: Array) -> Array:
        """Let each place of ``point`` give way to its leader. Returns those that are left."""
        kept, places = np.unique(leaders, return_inverse=True)
        self.point, self.reasons = self.point.take(kept), self.reasons[kept]
        self.owners = places[self.owners]
        return kept

    def try_signs(self, problem: Direct, rule: Rule, least: float = 0.0) -> None:
        """Change signs wherever a sample gains more than ``least``, and settle again."""
        for _ in range(SIGN_ROUNDS):
            point = self.point
            enough = least + rule.tol * point.loss + 1e2 * point.rounding + 1e-14 * problem.total
            if self.spent or (state := best_signs(problem, point.state, enough)) is None:
                break
            self.run(problem, Auto(), state, rule)

    def approach(self, problem: Coupled, goal: float) -> None:
        """Stiffen the springs quickly, until the cross-products of all starts agree to ``goal``."""
        while not self.spent and self.strength < STIFFEST:
            self.follow(_alike(self.point))
            if problem.gap(self.point.state).max() <= goal:
                break
            self.strength *= ROUGH_STIFFENING
            self.run(
                problem, Als(), problem.tightened(self.point.state, self.strength), ROUGH_SPELL
            )

    def close(self, problem: Coupled, tol: float, goal: float) -> bool:
        """Move one start's multipliers until its cross-products agree to ``goal`` at an optimum."""
        self.strength = min(self.strength, FIRM)
        while not self.spent and self.strength < STIFFEST:
            state = problem.tightened(self.point.state, self.strength)
            self.run(problem, Als(), state, Rule(tol, FINAL_SPELL))
            state, reason = self.point.state, self.reasons[0]
            gap, strain = problem.gap(state)[0], problem.strain(state)[0]
            closed = (
                gap <= goal and strain <= goal * self.point.loss[0] + EXACT_SHARE * problem.total
            )
            if closed and reason != StopReason.MAX_ITER:
                return True
            # Stiff springs close the gap but slow the descent, so whichever lags is favoured.
            late = self.steps > LATE * self.limit or reason == StopReason.DEGENERATE
            if not closed and (late or self.gain < BALANCE * strain):
                self.strength *= STIFFENING
            elif not late and self.gain > BALANCE * strain:
                self.strength = max(self.strength / STIFFENING, SLACK)
        return False

    def ended(self, found: Search) -> Search:
        """A search that followed these runs, with their steps and their interruption."""
        found = replace(found, iterations=found.iterations + self.steps)
        if not self.interrupted:
            return found
        reasons = np.full(len(found.loss), StopReason.INTERRUPTED, dtype=object)
        return replace(found, stop_reason=StopReason.INTERRUPTED, reasons=reasons)


def _alike(point: Point) -> Array:
    """For each start, the best whose components are all but its own."""
    units = [unit_rows(factor) for factor in point.state[OWN:]]
    cosines = abs(product([np.einsum("sri,uti->surt", own, own) for own in units]))
    alike = np.minimum(cosines.max(axis=2), cosines.max(axis=3)).min(axis=2) > SAME_COMPONENT
    alike &= abs(point.loss[:, None] - point.loss) <= SAME_LOSS * abs(point.loss)
    return best_alike(alike | np.eye(len(alike), dtype=bool), point.loss)
