"""Refit a solution to many resamples at once, which pays the interpreter's overhead only once."""

from collections.abc import Mapping, Sequence

import numpy as np

from polyad.constraints import Block, Orthogonal
from polyad.engine import Auto, Point, Problem, Rule, State, StopReason, iterate
from polyad.engine.problem import take
from polyad.linalg import Array, unit_rows, without
from polyad.models.multilinear.problem import Multilinear
from polyad.operands.nearby import Piece, Pieced
from polyad.operands.resampled import Resampled

MOST_STEPS = 60
"""A batch that needs more has a slow resample in it, and is better fitted one by one."""
PROBES = 2
"""How many resamples of a batch show whether a stand-in has served them all."""


class Joint(Problem):
    """The sum of the resamples' losses, as a problem with a single start.

    As separate starts, the loop would merge those that are alike and drop those that are behind.
    """

    def __init__(self, operand: Resampled, blocks: Sequence[Block]) -> None:
        self.each, self.excess = Multilinear(operand, blocks), operand.excess
        self.total = float((operand.total - operand.excess).sum())
        self._known: list[tuple[Array, Array]] = []

    def _joined(self, state: State) -> State:
        joined = tuple(array[None] for array in state)
        self._known = list(zip(joined, state))
        return joined

    def _apart(self, state: State) -> State:
        # Handing back the same objects lets the operand reuse its contractions.
        return tuple(next((own for one, own in self._known if one is a), a[0]) for a in state)

    def sweep(self, state: State) -> Point:
        point = self.each.sweep(self._apart(state))
        loss, rounding = (a.sum(keepdims=True) for a in (point.loss - self.excess, point.rounding))
        return Point(self._joined(point.state), loss, rounding, point.sizes.max(axis=0)[None])

    def newton_cost(self, starts: int) -> float:
        return self.each.newton_cost(len(self.excess))

    def newton_step(self, state: State, damping: Array) -> tuple[State, Array]:
        moved, gain = self.each.newton_step(self._apart(state), damping.repeat(len(self.excess)))
        return tuple(array[None] for array in moved), gain.sum(keepdims=True)

    def influence(self, state: State) -> State:
        return tuple(array[None] for array in self.each.influence(self._apart(state)))


def may_rescale_levels(block: Block) -> bool:
    """Whether, to its constraints, repeating a level is the same as enlarging it."""
    orthogonal = any(isinstance(constraint, Orthogonal) for constraint in block.constraints)
    return orthogonal or (block.linear and not block.rows.equalities)


def refit_resamples(
    operand: Resampled,
    pieces: Sequence[Piece],
    blocks: Sequence[Block],
    factors: Sequence[Array],
    dependencies: Mapping[int, Array],
    tol: float,
) -> list[Array] | None:
    """Each resample's factors, from the (component, level) ones of all samples and their pieces.

    None if they do not all settle quickly: one slow resample would hold up the rest.
    """
    estimated = [dependencies[mode] for mode, block in enumerate(blocks) if block.estimated]
    resamples = operand.resamples
    start = [np.tile(array, (len(resamples.counts), 1, 1)) for array in (*factors, *estimated)]
    start[resamples.sample] *= np.sqrt(resamples.counts)[:, None]
    state: State | None = tuple(start)
    if pieces:
        # The slow part of a refit, in which components trade with each other, lies in their spans.
        stand_in = Resampled(Pieced(pieces, operand.data.total), resamples)
        state = _settled(stand_in, blocks, start, tol)
    if state and not (len(pieces) > 1 and _stays(operand, blocks, state, factors, tol)):
        state = _settled(operand, blocks, state, tol)
    return None if state is None else list(state[: len(blocks)])


def _stays(
    operand: Resampled, blocks: Sequence[Block], state: State, factors: Sequence[Array], tol: float
) -> bool:
    """Whether the real data leave nothing to gain for the resamples that have moved furthest.

    What a stand-in misses lies outside the spans, where one sweep gains nearly all there is. It is
    spread over all loadings, so each may gain ``tol``.
    """
    pairs = without(zip(state, factors), operand.resamples.sample)
    nearness = sum(np.vecdot(unit_rows(own), unit_rows(start)).sum(axis=1) for own, start in pairs)
    chosen = np.argsort(nearness)[:PROBES]
    probe, before = Resampled(operand.data, operand.resamples.take(chosen)), take(state, chosen)
    first = probe.residual(before[: len(blocks)])
    last = Multilinear(probe, blocks).sweep(before).loss
    loadings = sum(start.size for _, start in pairs)
    return bool((first - last).sum() <= loadings * tol * (last - probe.excess).sum())


def _settled(
    operand: Resampled, blocks: Sequence[Block], state: Sequence[Array], tol: float
) -> State | None:
    joined = tuple(array[None] for array in state)
    found = iterate(Joint(operand, blocks), Auto(), joined, Rule(tol, MOST_STEPS), near=True)
    if found.interrupted:
        raise KeyboardInterrupt
    settled = found.reasons[0] in (StopReason.CONVERGED, StopReason.EXACT)
    return tuple(array[0] for array in found.point.state) if settled else None
