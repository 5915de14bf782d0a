"""Carry a batch of starts through several runs of the engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from polyad.engine import (
    Algorithm,
    Auto,
    Monitor,
    Outcome,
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


class Relay:
    """Starts that reach one solution go on as one. After Ctrl-C, a run is a single sweep.

    ``point`` has one *place* for each solution that is still followed.
    """

    point: Point
    reasons: Array
    gain: float
    """How far the loss fell in the last run, after its first sweep."""

    def __init__(self, starts: int, steps: int, monitor: Monitor | None) -> None:
        self.starts, self.limit, self.monitor = starts, steps, monitor
        self.steps, self.interrupted = 0, False
        self.part()

    def part(self) -> None:
        """Give each start a place of its own for the next run."""
        self.owners = np.arange(self.starts)
        """For each start, its place in ``point``."""
        self._lags, self._dropped_at = np.zeros(self.starts), np.full(self.starts, -1)

    def parted(self, state: State) -> State:
        """The state of the places as one of all starts, which go their own ways from here."""
        owners = self.owners
        self.part()
        return tuple(own[owners] for own in state)

    @property
    def spent(self) -> bool:
        """Whether no further step may be taken."""
        return self.interrupted or self.steps >= self.limit

    @property
    def progress(self) -> Monitor | None:
        """The monitor, with the steps so far added to those of the next run."""
        monitor, before = self.monitor, self.steps
        if monitor is None or self.interrupted:
            return None
        return lambda step, running, explained: monitor(before + step, running, explained)

    def attempt(
        self, problem: Problem, algorithm: Algorithm, state: State, rule: Rule, shown: bool = True
    ) -> Outcome:
        """A run whose steps count, but which leaves ``point`` as it is."""
        steps = 0 if self.spent else min(rule.max_iter, self.limit - self.steps)
        monitor = self.progress if shown else None
        ended = iterate(problem, algorithm, state, Rule(rule.tol, steps), monitor=monitor)
        self.steps += min(int(ended.iterations.max()), steps)
        self.interrupted |= ended.interrupted
        return ended

    def run(
        self, problem: Problem, algorithm: Algorithm, state: State, rule: Rule, shown: bool = True
    ) -> State:
        """Go on from a state of the places, and return that of the places that are left."""
        ended = self.attempt(problem, algorithm, state, rule, shown)
        self.point, self.reasons = ended.point, ended.reasons
        self.gain = float((ended.trace[0][1] - ended.point.loss).max())
        self.follow(ended.leaders)
        return self.point.state

    def follow(self, leaders: Array) -> None:
        """Let each place give way to its leader."""
        kept, places = np.unique(leaders, return_inverse=True)
        self.point, self.reasons = self.point.take(kept), self.reasons[kept]
        self.owners = places[self.owners]

    def keep_best(self, count: int, loss: Array, same: float) -> None:
        """Drop all places but the best. Losses within the share ``same`` count as one solution."""
        alike = abs(loss[:, None] - loss) <= same * loss + self.point.rounding
        leaders = best_alike(alike, loss)
        distinct = np.unique(leaders)
        ranked = distinct[np.argsort(loss[distinct], kind="stable")]
        going = np.isin(leaders, ranked[:count])
        dropped = ~going[self.owners] & (self._dropped_at < 0)
        self._lags[dropped] = (loss - loss.min())[self.owners[dropped]]
        self._dropped_at[dropped] = self.steps
        self.follow(np.where(going, leaders, ranked[0]))

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Take Ctrl-C between two runs as it is taken within one."""
        try:
            yield
        except KeyboardInterrupt:
            self.interrupted = True

    def settle(self, problem: Direct, state: State, rule: Rule, least: float = 0.0) -> State:
        """As ``run``, with signs changed wherever a sample gains more than ``least``."""
        self.run(problem, Auto(), state, rule)
        with self.interruptible():
            for _ in range(SIGN_ROUNDS if problem.blocks[0].free else 0):
                point = self.point
                enough = least + rule.tol * point.loss + 1e-14 * problem.total
                if self.spent or (changed := best_signs(problem, point.state, enough)) is None:
                    break
                self.run(problem, Auto(), changed, rule)
        return self.point.state

    def ended(self, found: Search) -> Search:
        """A search that went on from the places, as one from all starts."""
        owners, going = self.owners, self._dropped_at < 0
        reasons = found.reasons[owners]
        reasons[~going] = StopReason.BEHIND
        if self.interrupted:
            reasons[:] = StopReason.INTERRUPTED
        return replace(
            found,
            stop_reason=StopReason.INTERRUPTED if self.interrupted else found.stop_reason,
            winner=int(np.flatnonzero(going & (owners == found.winner))[0]),
            # A dropped start has only a stand-in's loss, so just its lag carries over.
            loss=np.where(going, found.loss[owners], found.loss[found.winner] + self._lags),
            iterations=np.where(going, found.iterations[owners] + self.steps, self._dropped_at),
            reasons=reasons,
            agrees=found.agrees[owners] & going,
        )
