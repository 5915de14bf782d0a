"""The core D_k H E_k of each slab k."""

import numpy as np

from polyad.constraints import Block
from polyad.engine import State
from polyad.linalg import Array, identity, solve_rows
from polyad.models.paratuck2.slabs import Slabs
from polyad.models.tucker.core import Core, Derivatives
from polyad.models.tucker.equations import CoreEquations, Layout


def slab_cores(parameters: State) -> Array:
    """D_k H E_k, as (start, row, column, slab)."""
    shared, left, right = parameters
    return shared[..., None] * left[:, :, None] * right[:, None]


class Rescaled(Core):
    """The parameters are H, and D and E as (start, component, slab)."""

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
        shared, left, right = parameters
        slabs = Slabs(self.sides, shared, matrix, target, penalty)
        parameters = (shared, *slabs.improved(left, right, self._rng))
        weights = self._weights(parameters)
        if matrix.ndim == 3:
            gram = matrix * (weights.mT @ weights)
        else:
            gram = np.einsum("skab,ska,skb->sab", matrix, weights, weights)
        gram = gram * (1 + penalty * identity(len(self.live)))
        shared = solve_rows(gram, np.vecdot(target, weights.mT)[..., None])
        return (shared.reshape(parameters[0].shape), *parameters[1:])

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
