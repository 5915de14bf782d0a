"""Small stand-ins for the slabs. Their modes are (sample, varying, shared, …)."""

from dataclasses import replace
from typing import Any

import numpy as np

from polyad.linalg import Array
from polyad.models.parafac2.layout import Layout
from polyad.models.parafac2.slabs import Slabs
from polyad.models.sampling import leverages, representatives
from polyad.operands import WHOLE, Compressed, Dense, compress

LEAST_SAMPLES, SAMPLES_A_COMPONENT = 70, 12
CLEAR_DROP = 0.02
"""The weakest direction that is kept should have less than this share of the last one needed."""


def cells_of(small: Slabs) -> Array:
    """The array of a stand-in."""
    return small.operand.scaled.reduced([None] * len(small.operand.shape))


def directions(array: Dense, mode: int) -> tuple[Array, Array]:
    """The energies and the (direction, level) axes of a small array's mode, strongest first."""
    energies, axes = np.linalg.eigh(array.cross(array.reduced([None] * len(array.shape)), mode))
    return energies[::-1], axes.T[::-1]


def compressed(slabs: Slabs, rank: int, rng: np.random.Generator) -> Slabs:
    """The slabs on a few directions of each shared mode, with a guess in any gaps."""
    layout = slabs.layout
    data = slabs.operand.scaled if layout.uniform else slabs.operand
    order = [layout.others[0], layout.varying, *layout.others[1:]]
    small = compress(data, [WHOLE if m in order[:2] else rank for m in range(len(order))], rng)
    if layout.uniform and (crowded := [m for m in order[2:] if _crowded(small, m, rank)]):
        # Components then need not lie in the strongest directions, and the search would go astray.
        ranks = [rank + (rank + 12) * (mode in crowded) for mode in range(len(order))]
        small = compress(data, [WHOLE if m in order[:2] else r for m, r in enumerate(ranks)], rng)
    values = small.core.reduced([None] * len(order)).transpose(order)
    core = Dense(np.ascontiguousarray((values.T * layout.present.T).T))
    plain = Layout(1, (0, *range(2, len(order))), layout.present, True)
    total = small.total - small.core.total + core.total
    return Slabs(core, plain, [small.bases[mode] for mode in order[2:]], total)


def _crowded(small: Compressed, mode: int, rank: int) -> bool:
    if small.bases[mode] is None:
        return False
    energies = directions(small.core, mode)[0]
    return bool(energies[-1] > CLEAR_DROP * energies[rank - 1] + 1e-14 * energies[0])


def triangular(core: Slabs) -> Slabs:
    """Each compressed slab replaced by its QR triangle, which frames cannot tell from it."""
    values = cells_of(core)
    short = triangles(values.reshape(*values.shape[:2], -1))
    operand = Dense(short.reshape(*short.shape[:2], *values.shape[2:]))
    layout = replace(core.layout, present=np.ones(short.shape[:2]))
    return Slabs(operand, layout, core.bases, core.total)


def few_samples(small: Slabs, rank: int) -> Slabs | None:
    """Triangles that stand for all, if the samples are many."""
    values = cells_of(small)
    each = leverages(values.reshape(values.shape[0] * values.shape[1], -1), rank)
    count = max(LEAST_SAMPLES, SAMPLES_A_COMPONENT * rank)
    if (found := representatives(each.reshape(len(values), -1).sum(axis=1), count)) is None:
        return None
    chosen, factors = found
    operand = Dense(np.ascontiguousarray((values[chosen].T * factors).T))
    layout = replace(small.layout, present=small.layout.present[chosen])
    return Slabs(operand, layout, small.bases, operand.total * small.total / small.operand.total)


def triangles(slabs: Array) -> Array:
    """The R of each slab's QR decomposition."""
    found: Any = np.linalg.qr(slabs, mode="r")
    return np.ascontiguousarray(found)
