"""The method of multipliers: spells of sweeps, between which the springs of ``Coupled`` move."""

from collections.abc import Sequence

import numpy as np

from polyad.engine import Als, Monitor, Point, Rule, Search, State, StopReason
from polyad.engine.loop import EXACT_SHARE, best_alike
from polyad.linalg import TINY, Array, product, unit_rows
from polyad.models.parafac2.coupled import OWN, Coupled, lagrangian
from polyad.models.parafac2.relay import Relay
from polyad.models.parafac2.slabs import mixed

AGREED = 1e-4
"""How closely the cross-products are promised to agree."""
ROUGH_GAP, FINAL_GAP = 3e-2, 2e-6
SLACK, FIRM, STIFF, STIFFEST = 0.03, 0.5, 3.0, 1e8
"""Strengths of the springs: for rough starts, for good ones, for the last stretch, and at most."""
FIRST_SPELL, ROUGH_SPELL, FINAL_SPELL = Rule(1e-3, 20), Rule(1e-5, 7), 16
BALANCE = 10.0
PLAIN_SPELLS, LEAPS = 8, (1.0, 3.0, 9.0)
"""After so many final spells, each begins by repeating the last one's move up to so many times."""
LATE = 0.8
"""From this share of the steps on, only the gap matters."""
SAME_COMPONENT, NEAR_LOSS, SAME_LOSS = 0.998, 0.05, 1e-3


class Multipliers(Relay):
    """All starts go on until their gaps are narrow, and then the best alone."""

    def __init__(self, starts: int, steps: int, monitor: Monitor | None, strength: float) -> None:
        super().__init__(starts, steps, monitor)
        self.strength = strength

    def approach(self, problem: Coupled, state: State) -> None:
        """Stiffen the springs quickly, far enough to tell which start is best."""
        self.run(problem, Als(), state, FIRST_SPELL)
        with self.interruptible():
            while not self.spent and self.strength < STIFFEST:
                self.follow(_alike(self.point))
                if problem.gap(self.point.state).max() <= ROUGH_GAP:
                    break
                self.strength *= 3
                self._spell(problem, ROUGH_SPELL)

    def _spell(self, problem: Coupled, rule: Rule) -> None:
        self.run(problem, Als(), problem.tightened(self.point.state, self.strength), rule)

    def _close(self, problem: Coupled, tol: float) -> bool:
        """Go on until the cross-products agree at an optimum, and say if they came to."""
        self.strength = min(self.strength, STIFF)
        spells, before = 0, self.point.state
        with self.interruptible():
            while not self.spent and self.strength < STIFFEST:
                state = problem.tightened(self.point.state, self.strength)
                if (spells := spells + 1) > PLAIN_SPELLS:
                    state = _leapt(problem, state, before)
                before = self.point.state
                self.run(problem, Als(), state, Rule(tol, FINAL_SPELL))
                point, reason = self.point, self.reasons[0]
                strain = problem.strain(point.state)[0]
                slight = strain <= FINAL_GAP * point.loss[0] + EXACT_SHARE * problem.total
                closed = slight and problem.gap(point.state)[0] <= FINAL_GAP
                if closed and reason != StopReason.MAX_ITER:
                    return True
                # Stiff springs close the gap but slow the descent, so whichever lags is favoured.
                late = self.steps > LATE * self.limit or reason == StopReason.DEGENERATE
                if not closed and (late or self.gain < BALANCE * strain):
                    self.strength *= 5 if late else 2
                elif not late and self.gain > BALANCE * strain:
                    self.strength = max(self.strength / 2, SLACK)
        return False

    def finish(self, problems: Sequence[Coupled], tol: float) -> Search:
        """Take the best start to the optimum of each problem in turn."""
        owners, rough, steps = self.owners, np.maximum(lagrangian(self.point), 0.0), self.steps
        best = int(rough.argmin())
        self.follow(np.full(len(rough), best))
        for problem in problems:
            before = self.point.sizes[0]
            self.run(problem, Als(), self.point.state, Rule(tol, 1))
            closed = self._close(problem, tol)
        state, total = self.point.state, problem.total
        loss = problem.real_loss(state)[0]
        reason = StopReason.EXACT if loss <= EXACT_SHARE * total else StopReason.CONVERGED
        if self.interrupted:
            reason = StopReason.INTERRUPTED
        elif self.reasons[0] == StopReason.DEGENERATE:
            reason = StopReason.DEGENERATE
        elif not closed and (self.spent or problem.gap(state)[0] > AGREED):
            reason = StopReason.MAX_ITER
        agrees = rough[owners] <= rough[best] * (1 + SAME_LOSS) + 1e-10 * total
        return Search(
            state=state,
            stop_reason=reason,
            growth=(self.point.sizes[0] + TINY) / (before + TINY),
            winner=int(np.flatnonzero(owners == best)[0]),
            # What the others would lose in closing their gaps is taken to be the winner's share.
            loss=np.where(agrees, loss, rough[owners] + (loss - rough[best])),
            iterations=np.where(agrees, self.steps, steps),
            reasons=np.array([reason if a else StopReason.BEHIND for a in agrees], dtype=object),
            agrees=agrees,
        )


def from_direct(problem: Coupled, state: State, rule: Rule, monitor: Monitor | None) -> Search:
    """The optimum that one state of ``Direct`` leads to."""
    frames, mixing, *factors = state
    started = problem.started(mixed(mixing, frames), factors, FIRM, mixing)
    return from_coupled(problem, started, rule, monitor)


def from_coupled(problem: Coupled, state: State, rule: Rule, monitor: Monitor | None) -> Search:
    """The optimum that one of the problem's own states leads to."""
    method = Multipliers(1, rule.max_iter, monitor, FIRM)
    method.run(problem, Als(), state, FIRST_SPELL)
    return method.finish([problem], rule.tol)


def _leapt(problem: Coupled, state: State, before: State) -> State:
    """One start further along its valley, which a spell is too short to learn."""
    _, _, anchors, stiffness, *_ = state
    best = problem.sweep(state)
    for leap in LEAPS:
        profiles, mixing, _, _, *rest = (a + leap * (a - b) for a, b in zip(state, before))
        trial = problem.sweep((profiles, mixing, anchors, stiffness, *rest))
        if not trial.loss[0] <= best.loss[0]:
            break
        best = trial
    return best.state


def _alike(point: Point) -> Array:
    """For each start, the best whose components are all but its own."""
    units = [unit_rows(factor) for factor in point.state[OWN:]]
    cosines = abs(product([np.einsum("sri,uti->surt", own, own) for own in units]))
    alike = np.minimum(cosines.max(axis=2), cosines.max(axis=3)).min(axis=2) > SAME_COMPONENT
    alike &= abs(point.loss[:, None] - point.loss) <= NEAR_LOSS * point.loss
    return best_alike(alike | np.eye(len(alike), dtype=bool), point.loss)
