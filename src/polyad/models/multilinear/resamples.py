"""Refit a solution to many resamples at once, which pays the interpreter's overhead only once."""

from collections.abc import Mapping, Sequence

import numpy as np

from polyad.constraints import Block, Orthogonal
from polyad.engine import Auto, Point, Problem, Rule, State, StopReason, iterate
from polyad.linalg import Array
from polyad.models.multilinear.problem import Multilinear
from polyad.operands import Dense
from polyad.operands.resampled import Resampled, within_spans

MOST_STEPS = 60
COMPRESS_FROM_COST = 5e5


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
    blocks: Sequence[Block],
    factors: Sequence[Array],
    dependencies: Mapping[int, Array],
    tol: float,
) -> list[Array] | None:
    """Each resample's factors, from the (component, level) ones of all samples.

    None if they do not all settle quickly: one slow resample would hold up the rest.
    """
    estimated = [dependencies[mode] for mode, block in enumerate(blocks) if block.estimated]
    state = [np.tile(array, (1, len(operand.roots), 1, 1)) for array in (*factors, *estimated)]
    state[operand.sample] *= operand.roots
    data, modes = operand.data, range(len(blocks))
    if isinstance(data, Dense) and data.cost(blocks[0].rank) > COMPRESS_FROM_COST:
        # The slow part of a refit, in which components trade with each other, lies in their spans.
        core = within_spans(data, factors, operand.sample)
        core = core.expanding([mode for mode in modes if blocks[mode].constraints])
        state[: len(modes)] = map(core.lower, state, modes)
        rough = _settled(operand.on(core), blocks, state, tol)
        if rough is None:
            return None
        state = [*map(core.lift, rough, modes), *rough[len(modes) :]]
    found = _settled(operand, blocks, state, tol)
    return None if found is None else [found[mode][0] for mode in modes]


def _settled(
    operand: Resampled, blocks: Sequence[Block], state: Sequence[Array], tol: float
) -> State | None:
    found = iterate(Joint(operand, blocks), Auto(), tuple(state), Rule(tol, MOST_STEPS), near=True)
    if found.interrupted:
        raise KeyboardInterrupt
    settled = found.reasons[0] in (StopReason.CONVERGED, StopReason.EXACT)
    return found.point.state if settled else None
