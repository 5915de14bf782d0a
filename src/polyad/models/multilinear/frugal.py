"""Steps that gain much from each pass, for data that are dear to read."""

from collections.abc import Sequence
from math import prod

import numpy as np

from polyad.constraints import Block
from polyad.engine import Algorithm, Point, Rule, State, settled
from polyad.linalg import Array
from polyad.models.multilinear.problem import Multilinear, evaluate
from polyad.operands import Compressed, Dense

LARGEST_CORE = 2**21
INNER_STEPS = 100


class Sparing(Multilinear):
    """For free loadings of an array in memory: a Gauss-Newton step takes two passes, not three.

    The step leaves little to gain in the leading modes, so the sweep after it leaves them out. The
    pass that they would have taken is that for their slopes at the next step.
    """

    operand: Dense
    changing = (*Multilinear.changing, "_stepped")
    _stepped = False

    def sweep(self, state: State) -> Point:
        first, self._stepped = self.operand.split * self._stepped, False
        return evaluate(self.operand, *self._update_all(state, 0.0, first))

    def newton_step(self, state: State, damping: Array) -> tuple[State, Array]:
        self._stepped = True
        return super().newton_step(state, damping)


class Frugal(Multilinear):
    """A step solves the problem within the span of the loadings, their slopes and their last move.

    It takes two passes for any number of modes: one for the core on those spans, and one for the
    loss and the slopes at its solution. On the core, the slopes at the start are the real ones, so
    the steps end only where real sweeps would, under any constraints.
    """

    operand: Dense
    changing = (*Multilinear.changing, "_before")

    def __init__(
        self, operand: Dense, blocks: Sequence[Block], algorithm: Algorithm, tol: float
    ) -> None:
        super().__init__(operand, blocks)
        self._algorithm, self._rule = algorithm, Rule(tol, INNER_STEPS)
        self._before: State = ()

    def sweep(self, state: State) -> Point:
        directions = [min(size, 3 * self.rank) for size in self.operand.shape]
        if len(state[0]) > 1 or prod(directions) > LARGEST_CORE:
            return super().sweep(state)
        modes, start = range(self.modes), self._evaluated(state)
        bases = [self._span(state[: self.modes], mode) for mode in modes]
        core = Compressed(Dense(self.operand.reduced(bases)), bases, self.total)
        core = core.expanding([mode for mode in modes if self.blocks[mode].constraints])
        inner = Multilinear(core, self.blocks)
        lowered = (*map(core.lower, state, modes), *state[self.modes :])
        found = settled(inner, self._algorithm, lowered, self._rule, near=True)
        self._before, ended = state, found.state
        point = self._evaluated((*map(core.lift, ended, modes), *ended[self.modes :]))
        # A constraint can lead out of the spans, where the core knows nothing of the data.
        return point if point.loss <= start.loss + start.rounding else super().sweep(state)

    def newton_step(self, state: State, damping: Array) -> tuple[State, Array]:
        # The slopes are known only where the point stands, and the core's solution goes further.
        moved, gain = super().newton_step(state, damping)
        return state if self._before and len(damping) == 1 else moved, gain

    def _evaluated(self, state: State) -> Point:
        operand, factors, last = self.operand, state[: self.modes], self.modes - 1
        operand.expect(factors, range(self.modes))
        gram, target = operand.gram(factors, last), operand.contract(factors, last)
        return evaluate(operand, factors, gram, target, state[self.modes :])

    def _span(self, factors: State, mode: int) -> Array | None:
        parts = [
            factors[mode],
            self.operand.contract(factors, mode),
            *self._before[mode : mode + 1],
        ]
        rows = np.concatenate(parts, axis=1)[0]
        return np.linalg.qr(rows.T)[0].T.copy() if len(rows) < rows.shape[1] else None
