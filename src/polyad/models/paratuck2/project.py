"""D and E of new slabs."""

from collections.abc import Sequence

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Block
from polyad.engine import Als, Point, Problem, Rule, State, settled
from polyad.linalg import Array
from polyad.models.multilinear.problem import ROUNDING
from polyad.models.paratuck2.conventions import balanced_slabs
from polyad.models.paratuck2.core import slab_cores
from polyad.models.paratuck2.slabs import Slabs
from polyad.operands import Weighted

STARTS = 8
RULE = Rule(tol=1e-12, max_iter=500)


class _Weights(Problem):
    """The state is D and E."""

    def __init__(self, slabs: Slabs, total: float) -> None:
        self._slabs, self.total, self._rng = slabs, total, np.random.default_rng(0)

    def sweep(self, state: State) -> Point:
        state = self._slabs.improved(state[0], state[1], self._rng)
        loss = self.total - self._slabs.gains(*state).sum(axis=1)
        # Starts must not merge: each slab takes its own best.
        sizes = np.sqrt(abs(np.hstack(state)).reshape(len(loss), -1))
        rounding = np.full(len(loss), ROUNDING * self.total)
        return Point(state, loss, rounding, sizes / (sizes.max() or 1.0))


def new_slabs(
    cells: Cells, design: Array, fitted: State, sides: Sequence[Block]
) -> tuple[State, Array]:
    """H with the D and E of each row of ``cells``, and each row's loss.

    ``design`` has a row for each cell of H, and ``fitted`` is H, D and E of the fit.
    """
    known = ~np.isnan(design).any(axis=0) & ~np.isnan(cells.values)
    weights = known * (1.0 if cells.weights is None else cells.weights)
    values, design, count = np.where(known, cells.values, 0.0), np.nan_to_num(design), len(known)
    operand, held = Weighted(values, weights), [np.zeros((1, len(design), count)), design[None]]
    shared, left, right = (np.nan_to_num(own) for own in fitted)
    slabs = Slabs(sides, shared, operand.gram(held, 0), operand.contract(held, 0))
    starts = np.ones((STARTS, left.shape[1], count)), _like(right[0]).repeat(count, 2)
    ended = settled(_Weights(slabs, operand.total or 1.0), Als(), starts, RULE).state
    best = slabs.gains(*ended).argmax(axis=0)
    found = [own[best, :, np.arange(count)].T for own in ended]
    found = balanced_slabs(found, sides, np.ones(left.shape[1]))
    cores = slab_cores((shared, found[0][None], found[1][None])).reshape(-1, count)
    loss = (weights * (values - cores.T @ design) ** 2).sum(axis=1)
    enough = np.count_nonzero(weights, axis=1) >= sum(side.rank for side in sides) - 1
    return (shared, *(np.where(enough, own, np.nan)[None] for own in found)), loss


def _like(right: Array) -> Array:
    """For each start, one slab's E that is near a fitted one."""
    rng = np.random.default_rng(0)
    drawn = right.T[rng.choice(np.flatnonzero(right.any(axis=0)), STARTS)]
    return (drawn + right.std() * rng.standard_normal(drawn.shape))[..., None]
