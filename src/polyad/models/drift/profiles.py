"""The update of the profiles: a banded least-squares problem in their spline coefficients."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from polyad.constraints import Axis, Block
from polyad.errors import InputError
from polyad.linalg import TINY, Array, norms
from polyad.models.drift.layout import Layout
from polyad.models.drift.timeline import Timeline
from polyad.models.drift.traces import Traces

JOINT_COST = 100.0
"""Components are solved together while that takes at most so many products a cell and pair."""
CONSTRAINED_ROUNDS = 5
"""The descent need not end within a sweep, because the next one carries it on."""


def coefficient_blocks(block: Block, line: Timeline) -> list[Block]:
    """For each component, its constraints on the coefficients.

    A spline is non-negative, monotone or unimodal at every delay if its coefficients are. There
    are none if the mode has equalities: then all its conditions are met together, on the levels.
    """
    if block.rows.equalities:
        return []
    axis = Axis.plain(len(line.centres))
    bound = [(replace(c, components=None), c.columns(block.rank)) for c in block.constraints]
    return [Block(axis, 1, [c for c, own in bound if r in own]) for r in range(block.rank)]


def update_profiles(
    layout: Layout,
    blocks: Sequence[Block],
    traces: Traces,
    current: Array,
    delays: Array,
    amplitudes: Array,
    penalties: Array,
) -> Array:
    """Coefficients with a lower loss, given the (start, component) weights of their roughness."""
    line, rank, width = layout.line, layout.rank, joint_width(layout, delays)
    if not blocks:
        system = _system(traces, delays, amplitudes, penalties, width)
        return _on_levels(layout, *system, current)[0]
    affordable = current.shape[2] * width**2 <= JOINT_COST * rank * traces.target[0, 0].size
    if all(block.free for block in blocks) and (affordable or layout.synchronized):
        return _solve(*_system(traces, delays, amplitudes, penalties, width), current)
    result = current.copy()
    heights = line.curves(current, delays, amplitudes)
    for r, block in enumerate(blocks):
        own = slice(r, r + 1)
        moved = delays if layout.synchronized else delays[:, own]
        system = _system(traces.only(own, heights), moved, amplitudes[:, own], penalties[:, own], 4)
        free = _solve(*system, current[:, own])
        result[:, own] = free if block.free else _constrained(*system, block, free, current[:, own])
        if r < rank - 1:
            heights[:, own] = line.curves(result[:, own], moved, amplitudes[:, own])
    return result


def joint_width(layout: Layout, delays: Array) -> int:
    """The diagonals of all components' equations. Delays that differ link distant coefficients."""
    line, apart = layout.line, 0
    if delays.shape[1] > 1 and len(line.nodes) > 1:
        apart = len(line.knots)
    elif delays.shape[1] > 1:
        reached = np.searchsorted(line.knots, line.knots + np.ptp(delays, axis=1).max())
        apart = int((reached - np.arange(len(reached))).max()) + 1
    return layout.rank * (4 + apart)


def normal_band(
    traces: Traces, delays: Array, amplitudes: Array, penalties: Array, width: int
) -> Array:
    """The ``spline_band``, with each component's roughness times its penalty."""
    starts, rank = penalties.shape
    band = traces.spline_band(delays, amplitudes, width)
    penalty = penalties[:, None, :, None] * traces.line.roughness_band[:, None]
    band[..., : 3 * rank : rank] += penalty.reshape(starts, -1, 3)
    return band


def _system(
    traces: Traces, delays: Array, amplitudes: Array, penalties: Array, width: int
) -> tuple[Array, Array]:
    pull = traces.line.gathered(traces.target, delays, amplitudes).mT.reshape(len(delays), -1)
    return normal_band(traces, delays, amplitudes, penalties, width), pull


def _solve(band: Array, pull: Array, current: Array) -> Array:
    from polyad.kernels.banded import solve_each

    # A slight pull towards the present values settles whatever the equations leave open.
    diagonal = band[..., 0].copy()
    held = np.where(diagonal > TINY, 1e-11 * diagonal, 1.0)
    found = pull + held * current.mT.reshape(pull.shape)
    band[..., 0] += held
    solve_each(band, found)
    band[..., 0] = diagonal
    return np.ascontiguousarray(found.reshape(current.mT.shape).mT)


def _on_levels(layout: Layout, band: Array, pull: Array, current: Array) -> tuple[Array, bool]:
    """The solution whose unshifted profiles meet linear conditions, and whether any does."""
    from polyad.kernels.banded import solve_banded

    block, rank, (size, width) = layout.blocks[layout.along], layout.rank, band.shape[1:]
    bounds = np.broadcast_to(block.rows.bounds, (len(layout.line.times), len(block.rows))).T
    row, level = np.nonzero(~np.isnan(bounds))
    first, splines = layout.line.design(layout.line.times[level])
    terms = (splines[..., None] * block.rows.coefficients[row, None]).reshape(len(row), -1)
    terms, equalities = np.pad(terms, ((0, 0), (0, width - 4 * rank))), row < block.rows.equalities
    result, met = np.empty(pull.shape), True
    for start, (matrix, target) in enumerate(zip(band, pull)):
        # Components that a constraint scales can differ from the others by any factor.
        lengths = np.sqrt(matrix[:, 0].reshape(-1, rank).max(axis=0))
        units = np.resize(1 / np.where(lengths > 0, lengths, 1.0), size + width)
        gram = matrix * units[:size, None] * sliding_window_view(units, width)[:size]
        rows, guess = terms * units[:width], current[start].T.ravel() / units[:size]
        scales = norms(rows)
        conditions = first * rank, rows / scales[:, None], bounds[row, level] / scales
        found, own = solve_banded(
            gram, target * units[:size], *conditions, int(equalities.sum()), guess
        )
        result[start], met = found * units[:size], met and own
    return np.ascontiguousarray(result.reshape(current.mT.shape).mT), met


def require_attainable(layout: Layout) -> None:
    """Raise unless some splines meet the equalities on the ``along`` mode."""
    block, count = layout.blocks[layout.along], len(layout.line.centres)
    if not block.rows.equalities:
        return
    band = np.tile(np.eye(1, 4 * layout.rank), (1, count * layout.rank, 1))
    if not _on_levels(layout, band, 0 * band[..., 0], np.zeros((1, layout.rank, count)))[1]:
        raise InputError(
            f"no spline passes through the fixed values on mode {block.axis.name!r}; give Smooth "
            "more knots, and equal values to levels at one position"
        )


def _times(band: Array, vector: Array) -> Array:
    result = band[..., 0] * vector
    for distance in range(1, band.shape[2]):
        entries = band[:, :-distance, distance]
        result[:, :-distance] += entries * vector[:, distance:]
        result[:, distance:] += entries * vector[:, :-distance]
    return result


def _constrained(band: Array, pull: Array, block: Block, free: Array, current: Array) -> Array:
    """Descend on a diagonal matrix that exceeds the band, whose constrained optimum is exact."""
    bound = _times(abs(band), np.ones(pull.shape)) + TINY

    def nearest(values: Array) -> Array:
        return block.update(bound[..., None, None], (bound * values)[:, None], current)[0][:, 0]

    leaps = [nearest(own[:, 0]) for own in (free, current)]
    losses = [np.vecdot(own, _times(band, own) - 2 * pull) for own in leaps]
    found = np.where((losses[0] < losses[1])[:, None], *leaps)
    for _ in range(CONSTRAINED_ROUNDS):
        found = nearest(found + (pull - _times(band, found)) / bound)
    return found[:, None]
