"""One basis, scale, sign and order for solutions that are the same model."""

from collections.abc import Mapping

import numpy as np

from polyad.constraints import Block, Orthogonal, Smooth
from polyad.linalg import TINY, Array, norms
from polyad.models.multilinear.conventions import first_allowed
from polyad.models.tucker.core import Patterned
from polyad.models.tucker.problem import orthonormal
from polyad.models.tucker.products import along, grams, slab_products, transformed

MOST_CELLS_ORDERED = 60


def binds_only_the_span(constraints: tuple[object, ...]) -> bool:
    """Whether any orthonormal basis of feasible loadings obeys the constraints."""
    return all(
        isinstance(own, Orthogonal) or (isinstance(own, Smooth) and own.components is None)
        for own in constraints
    )


class Solution:
    """One start's factors and core, which change only in ways that leave the model as it is."""

    def __init__(self, factors: Mapping[int, Array], core: Array) -> None:
        self.factors, self.core = dict(factors), core

    def turn(self, mode: int, rotation: Array) -> None:
        """Apply an orthogonal matrix to a mode's components."""
        self.factors[mode] = rotation @ self.factors[mode]
        self.core = along(rotation[None], self.core, mode)

    def scale(self, mode: int, by: Array) -> None:
        """Multiply a mode's components."""
        self.factors[mode] = self.factors[mode] * by[:, None]
        self.core = along(np.diag(1 / by)[None], self.core, mode)

    def energy(self, mode: int) -> Array:
        """The inner products of what multiplies each of a mode's components."""
        return slab_products(transformed(self.core, grams(self.factors), mode), self.core, mode)[0]

    def sizes(self, mode: int) -> Array:
        """The squared norm of each component's part of the model."""
        return self.energy(mode).diagonal() * norms(self.factors[mode][0]) ** 2

    def leans(self, mode: int) -> Array:
        """Whether each component is mainly positive (above zero) or mainly negative."""
        own = self.factors[mode][0]
        # The tilt decides for a component that is as positive as it is negative.
        return np.vecdot(own, abs(own) * np.linspace(1 + 1e-6, 1, own.shape[1]))

    def make_principal(self, mode: int) -> None:
        """Give a mode orthonormal loadings, and the core orthogonal slabs of falling size."""
        self.factors[mode], back = orthonormal(self.factors[mode])
        self.core = along(back.mT, self.core, mode)
        self.turn(mode, np.linalg.eigh(self.energy(mode))[1].T[::-1])
        self.scale(mode, np.copysign(1.0, self.leans(mode)))

    def normalise(self, mode: int, block: Block, may_flip: bool = True) -> None:
        """Give the components unit length and a positive sign, where constraints allow it."""
        lengths = norms(self.factors[mode][0])
        signs = np.where(block.signed | (not may_flip), 1.0, np.copysign(1.0, self.leans(mode)))
        self.scale(mode, signs / np.where(block.pinned | (lengths == 0), 1.0, lengths))


def by_size(sizes: Array, *blocks: Block) -> Array:
    """The order with the largest first, among components that no constraint tells apart."""
    order, marks = np.arange(len(sizes)), _marks(*blocks)
    for mark in set(marks):
        own = np.flatnonzero([other == mark for other in marks])
        order[own] = own[np.argsort(-sizes[own], kind="stable")]
    return order


def _marks(*blocks: Block) -> list[tuple[int, ...]]:
    rank = blocks[0].rank
    marks = [c.distinctions(rank).tolist() for block in blocks for c in block.constraints]
    return list(zip([0] * rank, *marks))


def standardise(found: Solution, blocks: Mapping[int, Block], core: Patterned, sample: int) -> None:
    """Put a Tucker solution in the conventions, as far as constraints and the pattern allow."""
    for mode, block in blocks.items():
        if core.free and binds_only_the_span(tuple(block.constraints)):
            found.make_principal(mode)
        elif core.open.all():
            found.normalise(mode, block, not core.nonneg)
            found.turn(mode, np.eye(block.rank)[by_size(found.sizes(mode), block)])
    if not core.open.all():
        _scale_within_pattern(found, blocks, core, sample)
        _order_within_pattern(found, blocks, core)
    if not core.free:
        found.core = core.feasible(found.core)


def _uses(cells: Array, core: Patterned) -> list[Array]:
    """For each reduced mode, which component each marked cell uses, as (component, cell)."""
    places = np.unravel_index(np.flatnonzero(cells), core.pattern.shape)
    return [np.eye(core.pattern.shape[mode])[:, places[mode]] for mode in core.layout.modes]


def _scale_within_pattern(
    found: Solution, blocks: Mapping[int, Block], core: Patterned, sample: int
) -> None:
    """Fixed cells tie the scales and signs of their components. The sample mode gives way."""
    edges = np.cumsum([block.rank for block in blocks.values()])[:-1]
    modes = np.concatenate([[mode] * block.rank for mode, block in blocks.items()])
    lengths = np.concatenate([norms(factor[0]) for factor in found.factors.values()])
    leans = np.concatenate([found.leans(mode) for mode in blocks])
    pinned = np.concatenate([block.pinned for block in blocks.values()]) | (lengths < TINY)
    signed = np.concatenate([block.signed for block in blocks.values()])
    every, tied = np.eye(len(modes)), core.fixed != 0
    ties = np.vstack([np.vstack(_uses(tied, core)).T, every[pinned]])
    logs = np.zeros(len(modes))
    for wish in modes != sample, modes == sample:
        values, directions = np.linalg.eigh(ties.T @ ties)
        open_ = directions[:, values < 1e-9]
        error = -np.log(lengths + TINY) - logs
        logs += open_ @ _small_inverse(open_[wish]) @ error[wish]
        ties = np.vstack([ties, every[wish]])
    tied |= core.open & core.nonneg
    ties = np.vstack([np.vstack(_uses(tied, core)).T, every[signed]])
    flips = _flips(ties > 0, leans < 0, np.argsort(modes == sample, kind="stable"))
    factors = np.where(pinned, 1.0, np.exp(logs)) * np.where(flips, -1.0, 1.0)
    for mode, own in zip(blocks, np.split(factors, edges)):
        found.scale(mode, own)


def _small_inverse(matrix: Array) -> Array:
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return right.T[:, values > 1e-8] / values[values > 1e-8] @ left.T[values > 1e-8]


def _flips(ties: Array, wanted: Array, priority: Array) -> Array:
    """Flips that are even within each tie, and as wanted wherever earlier ones leave a choice."""
    flips, pivots = wanted.copy(), []
    for column in priority[::-1]:
        if (hit := ties[:, column]).any():
            pivots.append((column, ties[hit.argmax()].copy()))
            ties = ties ^ (hit[:, None] & pivots[-1][1])
    for column, row in reversed(pivots):
        flips[column] ^= (row & flips).sum() % 2 == 1
    return flips


def _order_within_pattern(found: Solution, blocks: Mapping[int, Block], core: Patterned) -> None:
    """The largest cells first, among the orders that leave the pattern as it is."""
    cells = core.pattern != 0
    uniform = all(cells.shape[mode] == 1 for mode in core.layout.whole)
    if not uniform or cells.sum() > MOST_CELLS_ORDERED:
        return
    uses, values = _uses(cells, core), np.nan_to_num(core.pattern[cells], nan=np.inf)
    components = [own.argmax(axis=0) for own in uses]
    marks = [[_marks(block)[c] for c in own] for block, own in zip(blocks.values(), components)]
    sizes = [found.sizes(mode)[own] for mode, own in zip(blocks, components)]
    wanted = np.lexsort([-own for own in sizes[::-1]]).tolist()
    order = first_allowed(wanted, list(zip(values.tolist(), *marks)), uses)
    for mode, own in zip(blocks, uses):
        found.turn(mode, 1.0 * (own @ own[:, order].T > 0))
