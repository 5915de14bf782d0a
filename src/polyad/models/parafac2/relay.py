"""Carry a batch of starts through several runs of the engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from polyad.engine import (
    Algorithm,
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
from polyad.engine.loop import best_alike
from polyad.linalg import Array
from polyad.models.parafac2.direct import Direct
from polyad.models.parafac2.signs import best_signs

SIGN_ROUNDS = 4
FINALISTS, SAME_LOSS = 3, 1e-4


class Relay:
    """Starts that reach one solution go on as one. After Ctrl-C, a run is a single sweep."""

    point: Point
    reasons: Array
    gain: float
    """How far the loss fell in the last run, after its first sweep."""

    def __init__(self, starts: int, steps: int, monitor: Monitor | None) -> None:
        self.owners = np.arange(starts)
        """For each start, its place in ``point``."""
        self.steps, self.limit, self.monitor, self.interrupted = 0, steps, monitor, False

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

    def run(self, problem: Problem, algorithm: Algorithm, state: State, rule: Rule) -> None:
        """Go on from a state of the starts in ``point``."""
        self.point, self.reasons, leaders = self.attempt(problem, algorithm, state, rule)
        self.follow(leaders)

    def follow(self, leaders: Array) -> None:
        """Let each place of ``point`` give way to its leader."""
        kept, places = np.unique(leaders, return_inverse=True)
        self.point, self.reasons = self.point.take(kept), self.reasons[kept]
        self.owners = places[self.owners]

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Take Ctrl-C between two runs as it is taken within one."""
        try:
            yield
        except KeyboardInterrupt:
            self.interrupted = True

    def settle(self, problem: Direct, state: State, rule: Rule, least: float = 0.0) -> Point:
        """Where each start ends, with signs changed wherever a sample gains more than ``least``."""
        self.owners = np.arange(len(state[0]))
        self.run(problem, Auto(), state, rule)
        with self.interruptible():
            for _ in range(SIGN_ROUNDS if problem.blocks[0].free else 0):
                point = self.point
                enough = least + rule.tol * point.loss + 1e-14 * problem.total
                if self.spent or (changed := best_signs(problem, point.state, enough)) is None:
                    break
                self.run(problem, Auto(), changed, rule)
        return self.point.take(self.owners)

    def ended(self, found: Search) -> Search:
        """A search that followed these runs, with their steps and their interruption."""
        found = replace(found, iterations=found.iterations + self.steps)
        if not self.interrupted:
            return found
        reasons = np.full(len(found.loss), StopReason.INTERRUPTED, dtype=object)
        return replace(found, stop_reason=StopReason.INTERRUPTED, reasons=reasons)


class Shortlist:
    """The few best solutions among starts that are too costly to finish them all."""

    def __init__(self, point: Point) -> None:
        self.loss = loss = point.loss
        leaders = best_alike(abs(loss[:, None] - loss) <= SAME_LOSS * loss + point.rounding, loss)
        distinct = np.unique(leaders)
        self.kept = distinct[np.argsort(loss[distinct], kind="stable")[:FINALISTS]]
        self._follows = leaders[:, None] == self.kept

    def of_all(self, found: Search) -> Search:
        """The search from the kept starts as one from all, in which the others fell behind."""
        going, places = self._follows.any(axis=1), self._follows.argmax(axis=1)
        reasons = found.reasons[places]
        reasons[~going] = StopReason.BEHIND
        # The others' losses are a stand-in's, so only their distance from the best carries over.
        behind = found.loss[found.winner] + self.loss - self.loss.min()
        return replace(
            found,
            winner=int(self.kept[found.winner]),
            loss=np.where(going, found.loss[places], behind),
            iterations=found.iterations[places] * going,
            reasons=reasons,
            agrees=found.agrees[places] & going,
        )
