"""Many or costly starts, in groups that know nothing of each other, so that a cluster can help.

Starts in one batch merge and drop each other. The groups are therefore the same with a cluster and
without one, and so is the result.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, cast

import numpy as np

from polyad.engine.algorithms import Algorithm
from polyad.engine.cluster import active_client
from polyad.engine.loop import Monitor, Rule, iterate
from polyad.engine.outcome import Outcome, StopReason
from polyad.engine.problem import Point, Problem, State, joined, take
from polyad.engine.tasks import run_all
from polyad.linalg import Array

USUAL_GROUP, SMALLEST_GROUP = 25, 5
GROUP_COST = 2e9
"""The multiplications in one sweep that make even a few starts worth a worker."""

_allowed = ContextVar("groups", default=False)


@contextmanager
def grouping(allowed: bool) -> Iterator[None]:
    """Allow groups within the block. Each passes over the data, so those must be in memory."""
    token = _allowed.set(allowed)
    try:
        yield
    finally:
        _allowed.reset(token)


def iterate_in_groups(
    problem: Problem, algorithm: Algorithm, starts: State, rule: Rule, monitor: Monitor | None
) -> Outcome:
    """As ``iterate``."""
    count = len(starts[0])
    size = min(max(GROUP_COST / (problem.sweep_cost() + 1), SMALLEST_GROUP), USUAL_GROUP)
    if count < 2 * size or not _allowed.get():
        return iterate(problem, algorithm, starts, rule, monitor=monitor)
    groups = np.array_split(np.arange(count), int(count // size))
    found: dict[int, Outcome] = {}
    remote, changes = active_client() is not None, problem.changes()

    def done(place: int, outcome: Outcome) -> None:
        found[place] = outcome
        if outcome.interrupted:
            raise KeyboardInterrupt
        if remote and monitor is not None:
            running = count - sum(len(groups[own]) for own in found)
            loss = min(own.point.loss.min() for own in found.values())
            steps = sum(len(own.trace) for own in found.values())
            monitor(steps, running, float(1 - loss / problem.total))

    job = partial(_iterate_group, problem, changes, algorithm, None if remote else monitor)
    with suppress(KeyboardInterrupt):
        run_all(partial(job, rule), [take(starts, group) for group in groups], done=done)
    for place, group in enumerate(groups):
        if place not in found:
            found[place] = iterate(problem, algorithm, take(starts, group), Rule(rule.tol, 1))
            found[place].reasons[:] = StopReason.INTERRUPTED
    problem.restore(changes)
    return _joined([found[place] for place in range(len(groups))], groups)


def _iterate_group(
    problem: Problem,
    changes: dict[str, Any],
    algorithm: Algorithm,
    monitor: Monitor | None,
    rule: Rule,
    starts: State,
) -> Outcome:
    problem.restore(changes)
    return iterate(problem, algorithm, starts, rule, monitor=monitor)


def _joined(outcomes: list[Outcome], groups: list[Array]) -> Outcome:
    states, *others = zip(*(own.point for own in outcomes))
    steps: list[list[Any]] = [[] for _ in max((o.trace for o in outcomes), key=len)]
    for own, group in zip(outcomes, groups):
        for step, (running, loss, sizes) in zip(steps, own.trace):
            step.append((group[running], loss, sizes))
    return Outcome(
        Point(joined(*states), *map(np.concatenate, others)),
        np.concatenate([own.iterations for own in outcomes]),
        np.concatenate([own.reasons for own in outcomes]),
        np.concatenate([group[own.leaders] for own, group in zip(outcomes, groups)]),
        [cast(Any, tuple(map(np.concatenate, zip(*step)))) for step in steps],
    )
