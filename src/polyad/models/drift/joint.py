"""The variances of the delays when all other parameters are uncertain too.

That matters where the components can nearly mix, as with two modes or few groups. The unknowns
are of two kinds. *Local* ones belong to a group: its delays and its amplitudes. *Shared* ones are
the spline coefficients, and the mixing of components that a single further mode allows. Once the
local ones are eliminated, the work is linear in the number of groups.
"""

from collections.abc import Iterator

import numpy as np

from polyad.linalg import TINY, Array, identity
from polyad.models.drift.delays import add_strain, inverse_among
from polyad.models.drift.layout import Layout, Parts
from polyad.models.drift.problem import Drift
from polyad.models.drift.profiles import joint_width, normal_band
from polyad.models.drift.timeline import Motion, by_group, by_mover

MOST_SHARED, MOST_PAIRS = 2000, 2e6
"""Limits on the dense algebra: on shared unknowns, and on pairs of a shared and a local one."""
RIDGE = 1e-10
"""Scales can pass from mode to mode, which leaves the matrix singular but moves no delay."""


def joint_variances(problem: Drift, parts: Parts) -> Array | None:
    """The diagonal of the inverse information, in the shape of the delays; None if too large."""
    layout, free = problem.layout, by_group(parts.free)[0] > 0.5
    size, several = free.shape[1], len(layout.by) > 1
    count = layout.rank * sum(layout.shape[mode] for mode in (layout.along, *layout.by * several))
    if count > MOST_SHARED or count * layout.groups * (size + layout.rank) > MOST_PAIRS:
        return None
    local, cross, shared = _information(problem, parts)
    if several:
        local, cross, shared = _with_shared_amplitudes(layout, parts, local, cross, shared)
    # The mean of each node's delays is held, by a Lagrange multiplier.
    held = layout.floating.repeat(len(layout.line.nodes)) & free.any(axis=0)
    means = np.eye(local.shape[1], size)[:, held]
    cross = np.concatenate([cross, np.broadcast_to(means, (len(cross), *means.shape))], axis=2)
    shared = np.pad(shared * (1 + RIDGE * np.eye(len(shared))), (0, held.sum()))
    unknown = np.pad(free, ((0, 0), (0, local.shape[1] - size)), constant_values=True)
    inverse = inverse_among(local, unknown, RIDGE)
    following = inverse @ cross
    taken = np.tensordot(cross, following, ((0, 1), (0, 1)))
    scale = 1 / np.sqrt(np.maximum(shared.diagonal(), taken.diagonal()) + TINY)
    rows = following[:, :size].reshape(-1, len(scale)) * scale
    solved = np.linalg.solve((shared - taken) * scale * scale[:, None], rows.T).T
    variances = inverse.diagonal(0, 1, 2)[:, :size] + np.vecdot(rows, solved).reshape(-1, size)
    return by_mover(abs(variances)[None], len(layout.movers))


def _information(problem: Drift, parts: Parts) -> tuple[Array, Array, Array]:
    """The Gauss-Newton matrix: (group, local, local), (group, local, shared), (shared, shared)."""
    layout, traces, line = problem.layout, problem.traces(parts), problem.layout.line
    coefficients, amplitudes = parts.factors[layout.along], layout.amplitudes(parts.factors)
    motion = line.motion(coefficients, parts.delays, amplitudes)
    curves, size = line.curves(coefficients, parts.delays), parts.delays[0, :, 0].size
    mixed = motion.heights[0, : layout.rank * (len(layout.rest) == 1)]

    def with_shared(weighed: Array) -> Array:
        """(group, shared): the products with the effect of every shared unknown."""
        apart = (own.swapaxes(0, 2) for own in (weighed, parts.delays, amplitudes))
        products = line.gathered(*apart), weighed[0].swapaxes(0, 1) @ mixed.transpose(1, 2, 0)
        return np.hstack([own.mT.reshape(layout.groups, -1) for own in products])

    with_local, across = [], []
    for weighed in map(traces.weighed, _local_effects(layout, motion, curves)):
        delays = motion.by_delay(motion.falls * weighed)[0]
        with_local.append(np.hstack([delays, np.vecdot(curves, weighed)[0].T]))
        across.append(with_shared(weighed))
    local, cross = np.stack(with_local, axis=1), np.stack(across, axis=1)
    strained, unused = local[None, :, :size, :size], np.zeros((1, layout.groups, size))
    add_strain(line, parts.delays, parts.stiffness, strained, unused)

    penalties = parts.smoothing[:, None] * problem.mass(parts)
    width = joint_width(layout, parts.delays)
    band = normal_band(traces, parts.delays, amplitudes, penalties, width)
    shared, first = np.zeros((cross.shape[2],) * 2), coefficients.size
    row, lag = np.nonzero(band[0])
    shared[row, row + lag] = shared[row + lag, row] = band[0, row, lag]
    units = identity(layout.rank)[:, None, :, None, None]
    for place, effect in enumerate((unit * own for own in mixed for unit in units), first):
        shared[place] = shared[:, place] = with_shared(traces.weighed(effect)).sum(axis=0)
    # Coefficients that no cell reaches are no unknowns.
    kept = cross.any(axis=(0, 1)) & (shared.diagonal() > TINY)
    return local, cross[..., kept], shared[np.ix_(kept, kept)]


def _local_effects(layout: Layout, motion: Motion, curves: Array) -> Iterator[Array]:
    """How the heights of every group change with each of its delays, and then amplitudes."""
    units = identity(layout.rank)[:, :, None, None]
    for own in layout.movers:
        for node in range(motion.nodes):
            yield motion.falls * units[own].sum(axis=0) * motion.share(node)
    yield from (curves * unit for unit in units)


def _with_shared_amplitudes(
    layout: Layout, parts: Parts, local: Array, cross: Array, shared: Array
) -> tuple[Array, Array, Array]:
    """The same matrix where amplitudes are products of the loadings of several ``by`` modes."""
    rank, sizes, columns = layout.rank, [layout.shape[mode] for mode in layout.by], []
    for mode, size, level in zip(layout.by, sizes, np.unravel_index(range(layout.groups), sizes)):
        others = layout.amplitudes(parts.having(mode, np.ones_like(parts.factors[mode])).factors)
        own = np.zeros((layout.groups, rank, size, rank))
        own[range(layout.groups), :, level] = others[0].T[..., None] * identity(rank)
        columns.append(own.reshape(layout.groups, rank, -1))
    # (group, amplitude, loading): the chain rule.
    chain = np.concatenate(columns, axis=2)
    information = local.diagonal(0, 1, 2)[:, None, -rank:] @ chain**2
    chain = chain[..., information.sum(axis=(0, 1)) > TINY]
    mixed, own = (
        np.tensordot(chain, rows[:, -rank:], ((0, 1), (0, 1)))
        for rows in (cross, local[..., -rank:] @ chain)
    )
    cross = np.concatenate([cross[:, :-rank], local[:, :-rank, -rank:] @ chain], axis=2)
    return local[:, :-rank, :-rank], cross, np.block([[shared, mixed.T], [mixed, own]])
