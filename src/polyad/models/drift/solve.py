"""From merged data to the best parts: start, search, review, polish, and then warp."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from polyad.engine import Als, Monitor, Rule, Search, State, StopReason, search
from polyad.engine.problem import joined, take
from polyad.engine.search import AGREEMENT, ROUGH_TOL
from polyad.linalg import TINY, Array
from polyad.models.drift.layout import Layout, Parts
from polyad.models.drift.problem import Drift
from polyad.models.drift.project import project
from polyad.models.drift.review import ROUNDS, centred, reviewed, tuned, variance
from polyad.models.drift.starts import ROUND, aligned, drawn, first_states
from polyad.models.drift.subset import subset
from polyad.models.options import Options
from polyad.operands import WHOLE, Compressed, Data, compress

BATCH_CELLS = 2e6
"""The heights of (start, component, group, time) that are worked on at once."""
REPRESENTATIVE = 1.1
"""A subset has missed something if all groups have more than this times its variance."""
SCOUTING = Rule(tol=1e-5, max_iter=30)
"""Far enough to know the noise, which the penalties and the reviews need."""


def batch_size(layout: Layout, weighted: bool) -> int:
    """How many starts run together."""
    cells = layout.groups * len(layout.line.times) * layout.rank ** (1 + weighted)
    return max(1, int(BATCH_CELLS / cells))


def working_bytes(layout: Layout, starts: int, weighted: bool) -> float:
    """A generous estimate of the memory that a fit needs beside the data."""
    cells, rank = layout.groups * len(layout.line.times), layout.rank
    together = min(starts, max(batch_size(layout, weighted), 2))
    heights = together * cells * rank * (16 + 8 * rank * weighted)
    unknowns = len(layout.movers) * len(layout.line.nodes)
    systems = 8 * layout.groups * (together * rank**2 + unknowns**2)
    states = 20 * starts * rank * (layout.groups + sum(layout.shape))
    return 8.0 * (heights + systems + states + 2 * prod(layout.shape))


@dataclass
class Solver:
    """One fit. Complete data are compressed in the modes that have no part in the delays."""

    operand: Data
    layout: Layout
    options: Options
    monitor: Monitor | None

    def __post_init__(self) -> None:
        layout, operand = self.layout, self.operand
        self.rng = np.random.default_rng(self.options.seed)
        self.shifted = layout.shifted
        self.core: Compressed | None = None
        self.small: Compressed | None = None
        if layout.rest:
            ranks = [WHOLE, *[layout.rank] * len(layout.rest)]
            self.core = compress(operand, ranks, self.rng)
            bound = [n for n, mode in enumerate(layout.rest, 1) if layout.blocks[mode].constraints]
            self.small = None if operand.weighted else self.core.expanding(bound)

    def from_starts(self, informed: bool) -> Search:
        """The best of several starts."""
        return self._finished(self._on_subset(informed) or self._on_all(informed), self.shifted)

    def _on_subset(self, informed: bool) -> Search | None:
        """The best start on some groups, carried to all; None if that would not do."""
        if (fewer := subset(self.operand, self.core, self.shifted, self.rng)) is None:
            return None
        scout, by = Solver(*fewer, self.options, self.monitor), self.layout.by[0]
        found, problem = scout._on_all(informed), self._cheap(self.shifted)
        noise = variance(scout._cheap(scout.layout), found.loss[found.winner])
        parts = Parts.of(self._carried(scout._carried(found.state, lift=True), lift=False))
        parts = parts.having(by, np.zeros((1, self.layout.rank, self.layout.groups)))
        parts = project(problem.operand, self.shifted, parts, by, float(noise), ROUND)
        point = problem.sweep(centred(self.shifted, parts).state)
        stopped = found.stop_reason == StopReason.INTERRUPTED
        if variance(problem, point.loss) > REPRESENTATIVE * noise and not stopped:
            return None
        shares = (found.loss + TINY) / (found.loss[found.winner] + TINY)
        return replace(found, state=point.state, loss=shares * point.loss)

    def _on_all(self, informed: bool) -> Search:
        """The best start, before its last review."""
        problem, count = self._cheap(self.shifted), self.options.starts
        size, points = batch_size(self.shifted, self.operand.weighted), []
        # Most starts are judged after a single round.
        kept = max(min(size, max(3, count // 3)), 2)
        for first in range(0, count, size):
            numbers = range(first, min(first + size, count))
            state = first_states(problem, self.core, numbers, informed, self.rng)
            points.append(aligned(problem, Parts.of(state), ROUNDS if kept >= count else 1))
        loss = np.concatenate([point.loss for point in points])
        going = np.argsort(loss, kind="stable")[:kept]
        parts = Parts.of(take(joined(*(point.state for point in points)), going))
        if kept < count:
            parts = Parts.of(aligned(problem, parts, ROUNDS - 1).state)
        point = problem.advanced(parts, SCOUTING)
        parts = tuned(problem, Parts.of(point.state), point.loss)
        parts = reviewed(problem, parts, variance(problem, point.loss))[0]
        # Only starts with the same penalties can be compared.
        shared = (np.full(len(going), own[point.loss.argmin()]) for own in parts[-2:])
        found = self._search(problem, (*parts.state[:-2], *shared), self._rough_rule())
        return _among(found, going, loss)

    def from_loadings(self, given: Mapping[int, Array]) -> Search:
        """The end of the way from (component, level) loadings of some modes."""
        layout = self.shifted
        problem = Drift(self.operand, layout)
        parts = drawn(problem, 1, self.rng)
        for mode, own in given.items():
            parts = parts.having(
                mode, (layout.line.through(own) if mode == layout.along else own)[None]
            )
        if open_ := [mode for mode in range(len(layout.blocks)) if mode not in given]:
            parts = Parts.of(Drift(self.operand, layout, open_).sweep(parts.state).state)
        state = self._carried(aligned(problem, parts, ROUNDS).state, lift=False)
        return self._finished(self._search(self._cheap(layout), state, self._rough_rule()), layout)

    def from_parts(self, parts: Parts) -> Search:
        """The end of the way from an earlier solution, with shifts or with this model's nodes."""
        layout = self.shifted if parts.delays.shape[3] == 1 else self.layout
        state = self._carried(parts.spread(layout).state, lift=False)
        return self._finished(self._search(self._cheap(layout), state, Rule(ROUGH_TOL, 2)), layout)

    def _finished(self, found: Search, layout: Layout) -> Search:
        """Review and polish the winner. If it has shifts and should have warps, go on to those."""
        found = self._polished(self._settled(found, layout), layout)
        if layout.warps == self.layout.warps:
            return found
        start = replace(found, state=Parts.of(found.state).spread(self.layout).state)
        small = replace(start, state=self._carried(start.state, lift=False))
        warped = self._polished(self._settled(small, self.layout, force=True), self.layout)
        real = Drift(self.operand, self.layout)
        before, after = (_misfit(real, own)[0] for own in (start, warped))
        if after <= before:
            return warped
        stopped = warped.stop_reason in (StopReason.INTERRUPTED, StopReason.MAX_ITER)
        return replace(start, stop_reason=warped.stop_reason) if stopped else start

    def _settled(self, found: Search, layout: Layout, force: bool = False) -> Search:
        """The winner, once a review finds nothing to change."""
        problem = self._cheap(layout)
        try:
            for round_ in range(ROUNDS):
                if found.stop_reason == StopReason.INTERRUPTED or self._left(found) < 2:
                    break
                old, loss = Parts.of(found.state), _misfit(problem, found)
                new, changed = reviewed(problem, tuned(problem, old, loss), variance(problem, loss))
                if not changed and not (force and round_ == 0):
                    if np.isclose(old.smoothing, new.smoothing, atol=0).all():
                        break
                    new = old._replace(smoothing=new.smoothing, stiffness=new.stiffness)
                tol = max(self.options.tol, SCOUTING.tol)
                rule = Rule(tol, min(SCOUTING.max_iter, self._left(found)))
                found = _continued(found, self._search(problem, new.state, rule))
            rule = Rule(self._rough_rule().tol, max(self._left(found) // 2, 1))
            if found.stop_reason != StopReason.INTERRUPTED and self.small is not None:
                found = _continued(found, self._search(problem, found.state, rule))
        except KeyboardInterrupt:
            return replace(found, stop_reason=StopReason.INTERRUPTED)
        return found

    def _polished(self, found: Search, layout: Layout) -> Search:
        stopped = found.stop_reason == StopReason.INTERRUPTED
        rule = Rule(self.options.tol, 1 if stopped else 1 + self._left(found))
        state = self._carried(found.state, lift=True)
        return _continued(found, self._search(Drift(self.operand, layout), state, rule, stopped))

    def _cheap(self, layout: Layout) -> Drift:
        return Drift(self.small or self.operand, layout)

    def _carried(self, state: State, lift: bool) -> State:
        """A state of the compressed data on the real levels, or the reverse."""
        parts = Parts.of(state)
        for place, mode in enumerate(self.layout.rest, 1):
            if self.small is not None:
                carry = self.small.lift if lift else self.small.lower
                parts = parts.having(mode, carry(parts.factors[mode], place))
        return parts.state

    def _rough_rule(self) -> Rule:
        return Rule(max(self.options.tol, ROUGH_TOL), max(self.options.max_iter // 10, 1))

    def _left(self, found: Search) -> int:
        return self.options.max_iter - int(found.iterations[found.winner])

    def _search(self, problem: Drift, state: State, rule: Rule, quiet: bool = False) -> Search:
        return search(problem, Als(), state, rule, monitor=None if quiet else self.monitor)


def _misfit(problem: Drift, found: Search) -> Array:
    return found.loss[found.winner] - problem.penalty(Parts.of(found.state))


def _among(found: Search, going: Array, loss: Array) -> Search:
    """The search of some starts as one of all, of which the others were left behind."""
    columns = [
        loss.copy(),
        np.ones(len(loss), int),
        np.full(len(loss), StopReason.BEHIND, dtype=object),
        np.zeros(len(loss), bool),
    ]
    for column, own in zip(columns, (found.loss, found.iterations, found.reasons, found.agrees)):
        column[going] = own
    return Search(found.state, found.stop_reason, found.growth, int(going[found.winner]), *columns)


def _continued(found: Search, later: Search) -> Search:
    """A search whose winner went on alone. The starts that agreed with it share its result."""
    stopped = found.stop_reason == StopReason.INTERRUPTED
    reason = found.stop_reason if stopped else later.stop_reason
    same = found.agrees | (abs(found.loss - later.loss[0]) <= AGREEMENT * later.loss[0])
    reasons = np.full(len(same), StopReason.BEHIND, dtype=object)
    reasons[same] = reason
    return replace(
        found,
        state=later.state,
        stop_reason=reason,
        loss=np.where(same, later.loss[0], found.loss),
        iterations=np.where(
            same, found.iterations[found.winner] + later.iterations[0] - 1, found.iterations
        ),
        reasons=reasons,
        agrees=same,
    )
