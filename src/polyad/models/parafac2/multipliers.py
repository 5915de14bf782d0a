"""The method of multipliers: spells of sweeps, between which the springs of ``Coupled`` move."""

import sys
from collections.abc import Sequence

import numpy as np

from polyad.engine import Als, Monitor, Point, Rule, Search, State, StopReason
from polyad.engine.loop import EXACT_SHARE, best_alike
from polyad.engine.problem import take
from polyad.linalg import TINY, Array, product, unit_rows
from polyad.models.parafac2.coupled import OWN, Coupled, lagrangian
from polyad.models.parafac2.relay import Relay
from polyad.models.parafac2.slabs import flat, mixed

AGREED = 1e-4
"""How closely the cross-products are promised to agree."""
ROUGH_GAP, FINAL_GAP = 3e-2, 2e-6
"""The gaps at which starts can be compared, and at which the loss has settled too."""
SLACK, FIRM, STIFF, STIFFEST = 0.03, 0.5, 3.0, 1e8
"""Strengths of the springs: for rough starts, for good ones, for the last stretch, and at most."""
FIRST_SPELL, ROUGH_SPELL, FINAL_SPELL = Rule(1e-3, 20), Rule(1e-5, 7), 16
CLOSING_SPELL = Rule(0.0, 5)
BALANCE = 10.0
"""Springs stiffen while a spell gains less than this many times their strain, and else slacken."""
PLAIN_SPELLS, LEAPS = 8, (1.0, 3.0, 9.0)
"""After so many final spells, each begins by repeating the last one's move up to so many times."""
LATE = 0.8
"""From this share of the steps on, only the gap matters."""
TEMPLATE_ROUNDS, MAJORITY = 3, 0.5
SAME_COMPONENT, NEAR_LOSS, SAME_LOSS = 0.998, 0.05, 1e-3


class Multipliers(Relay):
    """All starts go on until their gaps are narrow, and then the best alone."""

    def __init__(
        self, starts: int, steps: int, monitor: Monitor | None, strength: float = SLACK
    ) -> None:
        super().__init__(starts, steps, monitor)
        self.strength = strength

    def approach(self, problem: Coupled, state: State) -> None:
        """Stiffen the springs quickly, far enough to tell which start is best."""
        self.run(problem, Als(), state, FIRST_SPELL)
        before = 0.0
        with self.interruptible():
            while not self.spent and self.strength < STIFFEST:
                self.follow(_alike(self.point))
                state, least = self.point.state, lagrangian(self.point).min()
                # Between profiles that nearly coincide, even a narrow gap is costly to close.
                ranked = len(state[0]) == 1 or least <= before * (1 + SAME_LOSS)
                if ranked and problem.gap(state).max() <= ROUGH_GAP:
                    break
                self.strength, before = 3 * self.strength, least
                self._spell(problem, ROUGH_SPELL)

    def try_templates(self, problem: Coupled, rng: np.random.Generator) -> None:
        """Unless most starts agree, begin the best again with one sample's profiles for all.

        A constraint can leave each sample a choice, as between two humps, that sweeps never undo.
        """
        for _ in range(TEMPLATE_ROUNDS):
            loss = lagrangian(self.point)
            best = loss.argmin()
            agreeing = loss[self.owners] <= loss[best] * (1 + SAME_LOSS)
            if self.spent or agreeing.mean() >= MAJORITY:
                return
            chosen = rng.permutation(problem.samples)[: self.starts]
            state = take(self.point.state, np.full(len(chosen), best))
            templates = state[0][np.arange(len(chosen)), :, chosen, None]
            state = problem.started(templates * problem.slabs.layout.present, state[OWN:], SLACK)
            other = Multipliers(len(chosen), self.limit - self.steps, self.progress)
            other.approach(problem, state)
            self.steps, self.interrupted = self.steps + other.steps, other.interrupted
            found = other.point.take(np.full(len(loss), lagrangian(other.point).argmin()))
            if other.spent or lagrangian(found)[0] >= loss[best] * (1 - SAME_LOSS):
                return
            self.point = found.where(np.arange(len(loss)) == best, self.point)
            self.strength = other.strength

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

    def _force_shut(self, problem: Coupled) -> None:
        """Make the cross-products agree at any loss. Without that a fit is no PARAFAC2 model.

        As that is no search, it is not counted among the steps, and goes on once they are spent.
        """
        steps, self.limit, self.monitor = self.steps, sys.maxsize, None
        with self.interruptible():
            while not self.spent and self.strength < STIFFEST:
                if problem.gap(self.point.state)[0] <= AGREED / 2:
                    break
                self.strength *= 2
                self._spell(problem, CLOSING_SPELL)
        self.steps = steps

    def finish(self, problems: Sequence[Coupled], tol: float) -> Search:
        """Take the best start to the optimum of each problem in turn."""
        self.keep_best(1, np.maximum(lagrangian(self.point), 0.0), SAME_LOSS)
        for problem in problems:
            before = self.point.sizes[0]
            self.run(problem, Als(), self.point.state, Rule(tol, 1))
            closed = self._close(problem, tol)
        degenerate, spent = self.reasons[0] == StopReason.DEGENERATE, self.spent
        growth = (self.point.sizes[0] + TINY) / (before + TINY)
        self._force_shut(problem)
        state = self.point.state
        loss = problem.real_loss(state)
        reason = StopReason.CONVERGED
        if degenerate:
            reason = StopReason.DEGENERATE
        elif not closed and (spent or problem.gap(state)[0] > AGREED):
            reason = StopReason.MAX_ITER
        elif loss[0] <= EXACT_SHARE * problem.total:
            reason = StopReason.EXACT
        reasons, one = np.array([reason], dtype=object), np.ones(1, dtype=bool)
        return self.ended(Search(state, reason, growth, 0, loss, np.zeros(1, int), reasons, one))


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
    units = [unit_rows(factor) for factor in (flat(point.state[0]), *point.state[OWN:])]
    cosines = abs(product([own[:, None] @ own.mT for own in units]))
    alike = np.minimum(cosines.max(axis=2), cosines.max(axis=3)).min(axis=2) > SAME_COMPONENT
    alike &= abs(point.loss[:, None] - point.loss) <= NEAR_LOSS * point.loss
    return best_alike(alike | np.eye(len(alike), dtype=bool), point.loss)
