"""Search from many starts on a cheap stand-in, then finish the best on the real problem."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from polyad.engine.algorithms import Algorithm
from polyad.engine.groups import iterate_in_groups
from polyad.engine.loop import EXACT_SHARE, Monitor, Rule, best_alike, iterate
from polyad.engine.outcome import Outcome, StopReason
from polyad.engine.problem import Problem, State, take
from polyad.linalg import Array

AGREEMENT = 1e-6
"""Starts agree when their losses differ by no more than this share."""
CREEP = 1e-5
"""The last share of the loss, over which the growth of the components is measured."""
RUNNERS_UP_COST = 5e7
"""The multiplications that one sweep of all runners-up may take on the real problem."""
ROUGH_TOL = 1e-8
STEPS_KEPT_FOR_POLISH = 500


@dataclass(frozen=True)
class StandIn:
    """A cheaper problem, and the function that lifts its states to those of the real one."""

    problem: Problem
    lift: Callable[[State], State]
    faithful: bool
    """Whether its losses can be compared with the real ones."""
    first_wins: bool = False
    """Whether the first of the starts that agree is polished, not the one a rounding ahead."""


@dataclass(frozen=True)
class Search:
    """The best start's parameters, and where every start ended."""

    state: State
    stop_reason: StopReason
    growth: Array
    """By what factor each of its components grew while the loss crept down at the end."""
    winner: int
    loss: Array
    iterations: Array
    reasons: Array
    agrees: Array


def search(
    problem: Problem,
    algorithm: Algorithm,
    starts: State,
    rule: Rule,
    *,
    stand_in: StandIn | None = None,
    monitor: Monitor | None = None,
) -> Search:
    """Minimise ``problem`` from every start. With a stand-in, the starts belong to that."""
    creep = max(CREEP, 100 * rule.tol)
    if stand_in is None:
        found = iterate_in_groups(problem, algorithm, starts, rule, monitor)
        return _result(problem, found, int(found.point.loss.argmin()), creep)
    steps = rule.max_iter - min(rule.max_iter // 2, STEPS_KEPT_FOR_POLISH)
    rough_rule = Rule(
        max(rule.tol, ROUGH_TOL), steps, polished=True, first_apart=stand_in.first_wins
    )
    found = iterate_in_groups(stand_in.problem, algorithm, starts, rough_rule, monitor)
    final = _Final(problem, algorithm, rule, stand_in, found, monitor, creep)
    best, *others = final.ranking()
    before = final.loss[best]
    final.polish([best])
    # The real problem can reorder solutions only by about as much as it moved the best one.
    reach = before + abs(before - final.loss[best])
    contenders = [start for start in others if final.loss[start] <= reach]
    contenders = contenders[: int(RUNNERS_UP_COST / (problem.sweep_cost() + 1))]
    if contenders and not final.interrupted and final.reasons[best] != StopReason.EXACT:
        final.polish(contenders)
    return final.result()


def _result(problem: Problem, found: Outcome, winner: int, creep: float) -> Search:
    loss = found.point.loss
    return Search(
        state=take(found.point.state, np.array([winner])),
        stop_reason=StopReason.INTERRUPTED if found.interrupted else found.reasons[winner],
        growth=found.growth(winner, creep),
        winner=winner,
        loss=loss,
        iterations=found.iterations,
        reasons=found.reasons,
        agrees=_agree(problem, loss, winner),
    )


def _agree(problem: Problem, loss: Array, winner: int) -> Array:
    return abs(loss - loss[winner]) <= AGREEMENT * loss[winner] + 1e4 * EXACT_SHARE * problem.total


class _Final:
    """Takes starts on to the real problem. Those that found one solution share its polish."""

    def __init__(
        self,
        problem: Problem,
        algorithm: Algorithm,
        rule: Rule,
        stand_in: StandIn,
        found: Outcome,
        monitor: Monitor | None,
        creep: float,
    ) -> None:
        self.problem, self.algorithm, self.rule, self.monitor = problem, algorithm, rule, monitor
        self.stand_in, self.found, self.creep = stand_in, found, creep
        self.interrupted = found.interrupted
        self.loss = loss = found.point.loss.copy()
        self.iterations = found.iterations.copy()
        self.reasons = np.full(len(loss), StopReason.BEHIND, dtype=object)
        alike = abs(loss[:, None] - loss) <= AGREEMENT / 3 * loss + found.point.rounding
        self.leaders = best_alike(alike, np.arange(len(loss)) if stand_in.first_wins else loss)
        self.polished: list[Search] = []

    def _lifted(self, starts: list[int]) -> State:
        return self.stand_in.lift(take(self.found.point.state, np.array(starts)))

    def ranking(self) -> list[int]:
        """The distinct solutions, best first."""
        distinct = sorted(set(self.leaders.tolist()))
        if not self.stand_in.faithful:
            for start in distinct:
                self.loss[self.leaders == start] = self.problem.sweep(self._lifted([start])).loss
        return sorted(distinct, key=lambda start: self.loss[start])

    def polish(self, starts: list[int]) -> None:
        # The first sweep only carries the starts over, so it counts as no step.
        left = 0 if self.interrupted else self.rule.max_iter - self.iterations[starts].max()
        rule = Rule(self.rule.tol, 1 + left)
        ended = iterate(
            self.problem,
            self.algorithm,
            self._lifted(starts),
            rule,
            near=True,
            monitor=None if self.interrupted else self.monitor,
        )
        self.interrupted |= ended.interrupted
        for place, start in enumerate(starts):
            followers = self.leaders == start
            self.loss[followers] = ended.point.loss[place]
            self.iterations[followers] = self.iterations[start] + ended.iterations[place] - 1
            self.reasons[followers] = (
                StopReason.INTERRUPTED if self.interrupted else ended.reasons[place]
            )
        best = _result(self.problem, ended, int(ended.point.loss.argmin()), self.creep)
        start = starts[ended.leaders[best.winner]]
        growth = best.growth * self.found.growth(start, self.creep)
        self.polished.append(replace(best, winner=start, growth=growth))

    def result(self) -> Search:
        best = min(self.polished, key=lambda one: self.loss[one.winner])
        return replace(
            best,
            stop_reason=StopReason.INTERRUPTED if self.interrupted else best.stop_reason,
            loss=self.loss,
            iterations=self.iterations,
            reasons=self.reasons,
            agrees=_agree(self.problem, self.loss, best.winner),
        )
