"""The variances of the delays when all other parameters are uncertain too.

That matters where the components can nearly mix, as with two modes or few groups.
"""

from typing import Any

import numpy as np

from polyad.linalg import TINY, Array, identity
from polyad.models.drift.delays import add_strain
from polyad.models.drift.layout import Layout, Parts
from polyad.models.drift.problem import Drift

MOST_UNKNOWNS = 2000
MOST_HEIGHTS = 2e5
HELD_FIRMLY = 1e4


def joint_variances(problem: Drift, parts: Parts) -> Array | None:
    """The diagonal of the inverse information, in the shape of the delays; None if too large."""
    from scipy.linalg import block_diag, cho_factor, cho_solve
    from scipy.sparse import bsr_array

    layout, line, rank = problem.layout, problem.layout.line, problem.layout.rank
    count, cells = parts.delays.size, layout.groups * len(line.times)
    if layout.parameters - rank * sum(layout.shape[m] for m in layout.rest) > MOST_UNKNOWNS:
        return None
    if cells * rank > MOST_HEIGHTS:
        return None
    jacobian = _jacobian(layout, parts)
    grams = np.broadcast_to(problem.traces(parts).gram[0], (cells, rank, rank))
    weights = bsr_array((grams, np.arange(cells), np.arange(cells + 1))).tocsr()
    normal = jacobian.T @ (weights @ jacobian)
    # Delays that are held, and coefficients that no cell reaches, are no unknowns.
    kept = normal.diagonal() > TINY
    kept[:count] &= parts.free[0].swapaxes(0, 1).ravel() > 0.5
    size = count // layout.groups
    strained = np.zeros((1, layout.groups, size, size))
    add_strain(line, parts.delays, parts.stiffness, strained, np.zeros(strained.shape[:3]))
    coefficients = kept[count : count + rank * len(line.centres)].reshape(rank, -1)
    rough = [
        weight * line.roughness_matrix[own][:, own].toarray()
        for weight, own in zip(parts.smoothing * problem.mass(parts)[0], coefficients)
    ]
    free = np.flatnonzero(kept[:count])
    penalties = block_diag(block_diag(*strained[0])[free][:, free], *rough)
    normal = normal[kept][:, kept].toarray()
    normal[: len(penalties), : len(penalties)] += penalties
    # The mean of each node's delays is held.
    held = layout.floating.repeat(len(line.nodes))[free % size]
    same = held & ((free % size)[:, None] == free % size)
    normal[: len(free), : len(free)] += HELD_FIRMLY * same * (same @ normal.diagonal()[: len(free)])
    scale = 1 / np.sqrt(normal.diagonal())
    factor = cho_factor(normal * scale * scale[:, None] + 1e-11 * np.eye(len(scale)))
    variances = np.zeros(count)
    variances[free] = (
        cho_solve(factor, np.eye(len(scale), len(free))).diagonal() * scale[: len(free)] ** 2
    )
    return variances.reshape(layout.groups, len(layout.movers), -1).swapaxes(0, 1)[None]


def _jacobian(layout: Layout, parts: Parts) -> Any:
    """How each (group, time, component) height moves with each unknown.

    The unknowns are the delays, the coefficients, the ``by`` loadings, and the mixing of the
    components that a single further mode allows.
    """
    from scipy.sparse import coo_array

    line, rank, nodes = layout.line, layout.rank, len(layout.line.nodes)
    coefficients, amplitudes = parts.factors[layout.along], layout.amplitudes(parts.factors)[0]
    curves = line.curves(coefficients, parts.delays)[0]
    component, group, time = np.indices(curves.shape, sparse=True)
    mover, entries = component * (not layout.synchronized), []
    for node, nudge in enumerate(1e-6 * identity(nodes)):
        slope = (line.curves(coefficients, parts.delays + nudge)[0] - curves) / 1e-6
        entries.append(
            ((group * len(layout.movers) + mover) * nodes + node, slope * amplitudes[..., None])
        )
    # A spline whose coefficients are their own centres gives back the place where it is read.
    index, splines = line.design(line.curves(np.tile(line.centres, (1, rank, 1)), parts.delays)[0])
    first = parts.delays.size
    for place in range(4):
        column = first + component * len(line.centres) + index + place
        entries.append((column, splines[..., place] * amplitudes[..., None]))
    first += coefficients.size
    for mode, level in zip(
        layout.by, np.unravel_index(group, [layout.shape[m] for m in layout.by])
    ):
        others = layout.amplitudes(parts.having(mode, np.ones_like(parts.factors[mode])).factors)
        entries.append((first + level * rank + component, curves * others[0, ..., None]))
        first += layout.shape[mode] * rank
    for other in range(rank * (len(layout.rest) == 1)):
        entries.append(
            (first + component * rank + other, curves[other] * amplitudes[other, :, None])
        )
    rows = (group * len(line.times) + time) * rank + component
    columns, values, places = (
        np.concatenate([np.broadcast_to(own, curves.shape).ravel() for own in arrays])
        for arrays in (*zip(*entries), [rows] * len(entries))
    )
    return coo_array((values, (places, columns)), (curves.size, first + rank**2)).tocsr()
