"""One basis, scale, sign and order for solutions that are the same model."""

from collections.abc import Mapping

import numpy as np

from polyad.constraints import Block
from polyad.linalg import TINY, Array, identity, norms
from polyad.models.conventions import by_size, distinctions
from polyad.models.multilinear.conventions import first_allowed
from polyad.models.tucker.core import Patterned
from polyad.models.tucker.problem import Structure, orthonormal
from polyad.models.tucker.products import along, grams, slab_products, transformed

MOST_CELLS_ORDERED = 60
"""The orders of more cells that keep a pattern would take too long to search."""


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

    def sizes(self, mode: int) -> Array:
        """The squared norm of each component's part of the model."""
        weighed = transformed(self.core, grams(self.factors), mode)
        return (
            slab_products(weighed, self.core, mode)[0].diagonal()
            * norms(self.factors[mode][0]) ** 2
        )

    def make_principal(self, modes: list[int]) -> None:
        """Give modes orthonormal loadings, and the core orthogonal slabs of falling size."""
        for mode, gram in grams({mode: self.factors[mode] for mode in modes}).items():
            if abs(gram - identity(gram.shape[1])).max() > 1e-14:
                self.factors[mode], back = orthonormal(self.factors[mode])
                self.core = along(back.mT, self.core, mode)
        others = grams({m: factor for m, factor in self.factors.items() if m not in modes})
        weighed, core = transformed(self.core, others), self.core
        for mode in modes:
            axes = np.linalg.eigh(slab_products(weighed, core, mode)[0])[1].T[::-1]
            self.turn(mode, axes * signs(axes @ self.factors[mode][0])[:, None])

    def normalise(self, mode: int, block: Block, may_flip: bool = True) -> None:
        """Give the components unit length and a positive sign, where constraints allow it."""
        lengths = norms(self.factors[mode][0])
        flips = np.where(block.signed | (not may_flip), 1.0, signs(self.factors[mode][0]))
        self.scale(mode, flips / np.where(block.pinned | (lengths == 0), 1.0, lengths))


def signs(factor: Array) -> Array:
    """One for each component that is mainly positive, and minus one for the others."""
    # The tilt decides for a component that is as positive as it is negative.
    tilt = 1 - np.arange(factor.shape[1]) * (1e-6 / factor.shape[1])
    return np.copysign(1.0, (factor * abs(factor)) @ tilt)


def standardise(found: Solution, structure: Structure, sample: int) -> None:
    """Put a Tucker solution in the conventions, as far as constraints and the pattern allow."""
    blocks, core, turnable = structure.blocks, structure.core, structure.turnable
    assert isinstance(core, Patterned)
    found.make_principal(turnable)
    for mode, block in blocks.items():
        if core.unpatterned and mode not in turnable:
            found.normalise(mode, block, not core.nonneg)
            found.turn(mode, np.eye(block.rank)[by_size(found.sizes(mode), distinctions([block]))])
    if not core.unpatterned:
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
    leans = np.concatenate([signs(factor[0]) for factor in found.factors.values()])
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
    marks = [distinctions([block])[own].tolist() for block, own in zip(blocks.values(), components)]
    sizes = [found.sizes(mode)[own] for mode, own in zip(blocks, components)]
    wanted = np.lexsort([-own for own in sizes[::-1]]).tolist()
    order = first_allowed(wanted, list(zip(values.tolist(), *marks)), uses)
    for mode, own in zip(blocks, uses):
        found.turn(mode, 1.0 * (own @ own[:, order].T > 0))
