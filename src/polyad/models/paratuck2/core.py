"""The core D_k H E_k of each slab k."""

from collections.abc import Sequence

import numpy as np

from polyad.constraints import Block, NonNeg
from polyad.engine import State
from polyad.linalg import TINY, Array, identity, per_level, solve_rows, times_rows
from polyad.models.tucker.core import Core, Derivatives
from polyad.models.tucker.equations import CoreEquations, Layout


def slab_cores(parameters: State) -> Array:
    """D_k H E_k, as (start, row, column, slab)."""
    shared, left, right = parameters
    return shared[..., None] * left[:, :, None] * right[:, None]


def slabs_are_free(sides: Sequence[Block]) -> bool:
    """Whether each slab's D and E can exchange a positive factor, whatever other slabs do."""
    return all(isinstance(own, NonNeg) for own in sides[0].constraints)


class Rescaled(Core):
    """The parameters are H, and D and E as (start, component, slab)."""

    gains_from_levelling = True
    changing = ("_rng",)

    def __init__(self, left: Block, right: Block) -> None:
        self.sides, self._rng = (left, right), np.random.default_rng(0)
        self.layout = Layout((left.rank, right.rank, len(left.axis.points)), (0, 1))
        self.live, self.local_count = np.arange(left.rank * right.rank), left.rank + right.rank
        rows, columns = np.unravel_index(self.live, self.layout.ranks)
        self._uses = identity(left.rank)[:, rows], identity(right.rank)[:, columns]

    def value(self, parameters: State) -> Array:
        return slab_cores(parameters)

    def drawn(self, starts: int, rng: np.random.Generator, positive: bool) -> State:
        shared = rng.standard_normal((starts, *self.layout.ranks))
        sides = [rng.uniform(0.5, 1.5, (starts, own.rank, self.layout.slabs)) for own in self.sides]
        for own, block in zip(sides, self.sides):
            own[1::2] *= rng.choice([-1, 1], own[1::2].shape) if block.free else 1
        return (abs(shared) if positive else shared, *sides)

    def _slopes(self, parameters: State, side: int) -> Array:
        """The (start, slab, component, cell) derivatives in D or in E."""
        shared, other = parameters[0], parameters[2 - side]
        cells = shared.reshape(len(shared), 1, -1) * (other.mT @ self._uses[1 - side])
        return cells[:, :, None] * self._uses[side]

    def _weights(self, parameters: State) -> Array:
        """What multiplies H, as (start, slab, cell)."""
        return (parameters[1].mT @ self._uses[0]) * (parameters[2].mT @ self._uses[1])

    def updated(self, parameters: State, equations: CoreEquations, penalty: float) -> State:
        matrix, target = self.system(equations)
        parameters = self.with_weights(parameters, matrix, target, penalty)
        weights = self._weights(parameters)
        if matrix.ndim == 3:
            gram = matrix * (weights.mT @ weights)
        else:
            gram = np.einsum("skab,ska,skb->sab", matrix, weights, weights)
        gram = gram * (1 + penalty * identity(len(self.live)))
        shared = solve_rows(gram, np.vecdot(target, weights.mT)[..., None])
        return (shared.reshape(parameters[0].shape), *parameters[1:])

    def with_weights(
        self, parameters: State, matrix: Array, target: Array, penalty: float
    ) -> State:
        """The parameters with better D and E.

        Each slab has local minima of its own, between which signs would have to change. So each
        also tries a fresh start, and keeps the better end.
        """
        kept = self._alternated(parameters, matrix, target, penalty)
        if not slabs_are_free(self.sides):
            return kept
        shared, left, right = kept
        drawn = self._rng.standard_normal(right.shape) * abs(right).mean(axis=2, keepdims=True)
        fresh: State = shared, left, np.where(self.sides[1].signed[:, None], abs(drawn), drawn)
        for _ in range(2):
            fresh = self._alternated(fresh, matrix, target, penalty)
        before, after = (self.slab_gains(own, matrix, target) for own in (kept, fresh))
        # The factor that D and E can exchange stays as it was, as mixing needs.
        ratio = np.sqrt(((right**2).sum(axis=1) + TINY) / ((fresh[2] ** 2).sum(axis=1) + TINY))
        ratio = np.copysign(np.where(right.any(axis=1), ratio, 1.0), (right * fresh[2]).sum(axis=1))
        better, ratio = (after > before + 1e-12 * abs(before))[:, None], ratio[:, None]
        ratio = np.where(better, ratio, 1.0)
        return (
            shared,
            np.where(better, fresh[1] / ratio, left),
            np.where(better, fresh[2] * ratio, right),
        )

    def _alternated(self, parameters: State, matrix: Array, target: Array, penalty: float) -> State:
        """The best D for E, and then the best E for that D."""
        updated = list(parameters)
        for side, block in enumerate(self.sides):
            slopes = self._slopes(tuple(updated), side)
            gram = slopes @ per_level(matrix) @ slopes.mT * (1 + penalty * identity(block.rank))
            own = (slopes @ target.mT[..., None])[..., 0].mT
            updated[side + 1] = block.update(gram, own, updated[side + 1])[0]
        return tuple(updated)

    def slab_gains(self, parameters: State, matrix: Array, target: Array) -> Array:
        """By how much each start lowers the loss of each slab."""
        cells = slab_cores(parameters).reshape(len(parameters[0]), len(self.live), -1)
        return (cells * (2 * target - times_rows(matrix, cells))).sum(axis=1)

    def derivatives(self, parameters: State) -> Derivatives:
        local = []
        for side, block in enumerate(self.sides):
            held = block.signed & (parameters[side + 1].mT == 0)
            local.append(self._slopes(parameters, side) * ~held[..., None])
        shared = self._weights(parameters)[..., None] * identity(len(self.live))
        return Derivatives(np.concatenate(local, axis=2), shared)

    def moved(self, parameters: State, local: Array, shared: Array) -> State:
        steps = shared.reshape(parameters[0].shape), *np.split(local.mT, [self.sides[0].rank], 1)
        return tuple(own + step for own, step in zip(parameters, steps))

    def influence(self, parameters: State, reach: Array) -> State:
        shared, left, right = parameters
        rows, columns, cells = left[:, :, None] * reach, right[:, None], shared[..., None]
        return (
            np.linalg.norm(rows * columns, axis=3),
            np.linalg.norm(cells * columns * reach, axis=2),
            np.linalg.norm(cells * rows, axis=1),
        )
