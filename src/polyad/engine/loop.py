"""Run a batch of starts until each has stopped for a stated reason."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polyad.engine.algorithms import Algorithm
from polyad.engine.journal import Part, part_of_run
from polyad.engine.outcome import Outcome, StopReason
from polyad.engine.problem import Point, Problem, State
from polyad.engine.steppers import Stepper
from polyad.linalg import Array

EXACT_SHARE = 1e-22
"""A loss below this share of the total is zero, as far as float64 can tell."""
RUNAWAY_SIZE = 300.0
"""A component this many times the norm of the data can only be cancelling another."""
STALLED_STEPS = 12
"""After so many refused steps in a row, with ever more damping, no step can gain."""
BRISK = 1e-2
"""Where the gain falls by this factor in one step, it can be expected to do so again."""
TWIN_LOSS, TWIN_SIZE = 1e-5, 5e-3
"""Two starts are at one solution when their losses and components differ by less than this."""
REVIEW_EVERY = 4
REVIEWS_REMEMBERED = 8
"""A spell is this many reviews long: enough for a start to cross a short plateau."""
CATCH_UP = 10.0
"""A start is dropped if it would not reach a finished one in this many spells like its last."""

Monitor = Callable[[int, int, float], None]
"""Called at each step with its number, the starts still running, and the best share explained."""


@dataclass(frozen=True)
class Rule:
    """When to stop: once the loss changes by less than ``tol`` of itself, or at ``max_iter``."""

    tol: float
    max_iter: int
    polished: bool = False
    """Whether a polish follows, so that a gain need only be foreseen to be negligible."""
    first_apart: bool = False
    """Whether the first start joins no other, so that where it ends owes nothing to them."""


def settled(
    problem: Problem, algorithm: Algorithm, state: State, rule: Rule, *, near: bool = False
) -> Point:
    """Where the starts end, for work that has no solution to hand back on Ctrl-C."""
    found = iterate(problem, algorithm, state, rule, near=near)
    if found.interrupted:
        raise KeyboardInterrupt
    return found.point


def iterate(
    problem: Problem,
    algorithm: Algorithm,
    state: State,
    rule: Rule,
    *,
    near: bool = False,
    monitor: Monitor | None = None,
) -> Outcome:
    """Minimise from every start. Ctrl-C returns what has been reached."""
    with part_of_run(type(problem).__name__, algorithm, state, rule, near) as part:
        kinds = _Run, Stepper, Outcome, Point, Rule, StopReason
        run, changes = part.get("run", kinds, {Problem: problem}) or (None, {})
        if run is None:
            run = _Run(problem, algorithm, problem.sweep(state), rule, near)
        else:
            problem.restore(changes)
            if isinstance(run, Outcome):
                return run
        try:
            _complete(run, part, monitor)
        except KeyboardInterrupt:
            run.abandon()
            if part.store is not None:
                part.store.close()
        _keep(part, problem, outcome := run.finish())
        return outcome


def _complete(run: "_Run", part: Part, monitor: Monitor | None) -> None:
    # A proposal may overflow. Its loss is then no number, and it is refused like any bad one.
    with np.errstate(all="ignore"):
        while len(run.running):
            if part.due:
                _keep(part, run.problem, run)
            if monitor is not None:
                explained = 1 - run.point.loss.min() / run.problem.total
                try:
                    monitor(run.steps, len(run.running), float(explained))
                except BaseException:
                    _keep(part, run.problem, run)
                    raise
            run.advance()


def _keep(part: Part, problem: Problem, run: "_Run | Outcome") -> None:
    """Only between two steps is a run whole enough to go on from."""
    if part.store is not None:
        part.put("run", (run, problem.changes()), [Problem])


def _twins(point: Point) -> Array:
    """For each start, the best one that stands at the same solution; often itself."""
    sizes, loss = np.sort(point.sizes, axis=1), point.loss
    alike = (abs(sizes[:, None] - sizes) <= TWIN_SIZE * sizes).all(axis=2)
    alike &= abs(loss[:, None] - loss) <= TWIN_LOSS * loss + point.rounding
    return best_alike(alike, loss)


def best_alike(alike: Array, loss: Array) -> Array:
    """For each start, the one of least loss among those alike, unless that follows yet another."""
    leaders = np.where(alike, loss, np.inf).argmin(axis=1)
    return np.where(leaders[leaders] == leaders, leaders, np.arange(len(loss)))


class _Run:
    """The starts that are still running, and the record of those that have stopped."""

    def __init__(
        self, problem: Problem, algorithm: Algorithm, point: Point, rule: Rule, near: bool
    ) -> None:
        count = len(point.loss)
        self.problem, self.rule, self.steps = problem, rule, 1
        self.running, self.point = np.arange(count), point
        reasons = np.full(count, StopReason.INTERRUPTED, dtype=object)
        self.outcome = Outcome(
            point.take(self.running), np.ones(count, int), reasons, np.arange(count), []
        )
        self.outcome.trace.append((self.running, point.loss, point.sizes))
        self.stepper = algorithm.stepper(problem, point, near)
        self.calm, self.refused = np.zeros(count, int), np.zeros(count, int)
        self.gain = np.zeros(count)
        self.history: deque[Array] = deque(maxlen=REVIEWS_REMEMBERED)
        self.best_finished = np.inf

    def advance(self) -> None:
        self._retire_finished()
        if len(self.running) > 1 and self.problem.monotone:
            self._merge_twins()
        if len(self.running) and self.problem.monotone and self.steps % REVIEW_EVERY == 1:
            self._drop_losers()
        if len(self.running) and (behind := self.stepper.losers(self.point)).any():
            self._retire(behind, StopReason.BEHIND)
        if len(self.running):
            self._step()

    def _step(self) -> None:
        point = self.point
        negligible = self.rule.tol * point.loss + point.rounding
        proposal = self.stepper.propose(point, negligible)
        if proposal is None:
            self.calm[:] = self.stepper.patience
            return
        try:
            trial = self.problem.sweep(proposal)
        except np.linalg.LinAlgError:
            trial = self.problem.sweep(point.state)
        gain = point.loss - trial.loss
        accepted = gain >= 0 if self.problem.monotone else np.isfinite(gain)
        self.stepper.learn(trial, accepted)
        # A refused step shows nothing about convergence, unless it changed nothing either.
        calm = abs(gain) <= negligible
        if self.rule.polished:
            calm |= accepted & (gain <= BRISK * self.gain) & (gain**2 <= negligible * self.gain)
        self.calm, self.gain = np.where(calm, self.calm + 1, self.calm * ~accepted), gain
        self.refused = (self.refused + 1) * ~accepted
        self.point = trial.where(accepted, point)
        self.steps += 1
        self.outcome.trace.append((self.running, self.point.loss, self.point.sizes))

    def _retire_finished(self) -> None:
        point = self.point
        exact = point.loss <= EXACT_SHARE * self.problem.total
        runaway = point.sizes.max(axis=1) > RUNAWAY_SIZE
        settled = (self.calm >= self.stepper.patience) | (self.refused >= STALLED_STEPS)
        done = exact | runaway | settled | (self.steps >= self.rule.max_iter)
        if done.any():
            reasons = np.full(len(done), StopReason.MAX_ITER, dtype=object)
            reasons[settled] = StopReason.CONVERGED
            reasons[runaway] = StopReason.DEGENERATE
            reasons[exact] = StopReason.EXACT
            self.best_finished = min(self.best_finished, point.loss[done].min())
            self._retire(done, reasons[done])

    def _merge_twins(self) -> None:
        """Stop paying for starts that repeat another."""
        loss = np.sort(self.point.loss)
        if (loss[1:] - loss[:-1] > TWIN_LOSS * loss[1:]).all():
            return
        leaders = self.running[_twins(self.point)]
        if self.rule.first_apart and self.running[0] == 0:
            leaders[0] = 0
        joined = leaders != self.running
        if joined.any():
            self.outcome.leaders[self.running] = leaders
            self._retire(joined, StopReason.CONVERGED)

    def _drop_losers(self) -> None:
        """Stop paying for starts that cannot win."""
        loss = self.point.loss
        if len(self.history) == REVIEWS_REMEMBERED:
            hope = CATCH_UP * (self.history[0][self.running] - loss)
            behind = loss - hope > self.best_finished * (1 + 1e-5)
            if behind.any():
                self._retire(behind, StopReason.BEHIND)
        self.history.append(np.zeros(len(self.outcome.leaders)))
        self.history[-1][self.running] = self.point.loss

    def _retire(self, done: Array, reasons: Array | StopReason) -> None:
        starts, going = self.running[done], ~done
        self.outcome.record(starts, self.point.take(done))
        self.outcome.iterations[starts] = self.steps
        self.outcome.reasons[starts] = reasons
        self.stepper.keep(going)
        self.calm, self.refused, self.gain = self.calm[going], self.refused[going], self.gain[going]
        self.running, self.point = self.running[going], self.point.take(going)

    def abandon(self) -> None:
        """Record the running starts as they stand. Ctrl-C may have struck anywhere."""
        if len(self.running) == len(self.point.loss):
            self.outcome.record(self.running, self.point)
        self.outcome.iterations[self.running] = self.steps
        self.outcome.reasons[self.running if len(self.running) else 0] = StopReason.INTERRUPTED

    def finish(self) -> Outcome:
        """Give every start that joined another the result of that one."""
        outcome = self.outcome
        leaders = outcome.leaders
        if (leaders == np.arange(len(leaders))).all():
            return outcome
        while (leaders[leaders] != leaders).any():
            leaders = leaders[leaders]
        point = outcome.point.take(leaders)
        return Outcome(
            point, outcome.iterations[leaders], outcome.reasons[leaders], leaders, outcome.trace
        )
