"""The coarse search, which finds delays too large for a Gauss-Newton step to see."""

import numpy as np

from polyad.linalg import TINY, Array, identity
from polyad.models.drift.delays import LEAST_STRETCH, inverse_among
from polyad.models.drift.traces import Placed, Traces, gains, times

MOST_BINS_PER_LEVEL = 8
"""Keeps the grid of shifts small on an axis with long gaps."""
LEAST_IN_VIEW = 0.2
"""The share of a profile's sum of squares that must stay in view, or a tail could fit anything."""
MOST_OFFSETS, MOST_BINS = 40, 48
"""The grid of a warp: the moves of a node either way, and the parts of a segment."""


def best_amplitudes(normal: Array, pull: Array, signs: Array) -> tuple[Array, Array]:
    """The least-squares amplitudes and their gain. ``signs`` is (start, component); zero is any."""
    found = times(inverse_among(normal, np.ones(signs.shape[1], bool), 1e-6), pull)
    if signs.any():
        found[signs[..., None] * found < 0] = 0.0
    return found, gains(normal, pull, found)


def scan_shifts(
    traces: Traces, coefficients: Array, amplitudes: Array | None, signs: Array
) -> Array:
    """(start, group): the best shift on a grid, with the amplitudes held if they are given.

    The cells are binned on an even grid, which makes all shifts one correlation.
    """
    from scipy.fft import irfft, next_fast_len, rfft
    from scipy.sparse import csr_array

    line, (starts, rank, groups, count) = traces.line, traces.target.shape
    even = np.allclose(line.times, np.round(line.times), atol=0.05, rtol=0)
    spacing = max(1.0 if even else 0.5, line.times.max() / (MOST_BINS_PER_LEVEL * count))
    bins, most = np.round(line.times / spacing).astype(int), int(line.reach / spacing + 1e-6)
    grid = np.arange(-most, bins.max() + most + 1) * spacing
    size = next_fast_len(len(grid), real=True)
    binning = csr_array((np.ones(count), (np.arange(count), bins)), (count, bins.max() + 1))

    def correlated(cells: Array, profiles: Array) -> Array:
        """(start and shift, …): the sums over time of cells times profiles."""
        if not line.even:
            cells = (cells.reshape(-1, count) @ binning).reshape(*cells.shape[:-1], -1)
        spectrum = rfft(cells, size)
        spectrum *= rfft(profiles, size).conj()
        sums = irfft(spectrum, size, overwrite_x=True)[..., np.arange(-2 * most, 1)]
        return np.moveaxis(sums, -1, 1).reshape(-1, *sums.shape[1:-1])

    profiles = line.at(grid).curves(coefficients)
    gram = np.moveaxis(traces.gram, 1, 3)
    cells = np.repeat(gram, count, axis=3) if gram.shape[3] == 1 else gram
    pairs = profiles[:, :, None] * profiles[:, None]
    normal = correlated(cells.reshape(starts, rank, rank, -1, count), pairs)
    normal, pull = np.moveaxis(normal, 3, 1), correlated(traces.target, profiles)
    if amplitudes is None:
        seen = normal.diagonal(0, 2, 3).reshape(starts, 2 * most + 1, -1)
        # The ridge keeps a component that has left the window from fitting noise with its tail.
        lacking = np.maximum(LEAST_IN_VIEW * seen.max(axis=1, keepdims=True) - seen, 0.0)
        normal = normal + lacking.reshape(len(normal), -1, rank, 1) * identity(rank)
        gain = best_amplitudes(normal, pull, signs.repeat(2 * most + 1, axis=0))[1]
    else:
        gain = gains(normal, pull, amplitudes.repeat(2 * most + 1, axis=0))
    return (gain.reshape(starts, -1, groups).argmax(axis=1) - most) * spacing


def scan_warps(
    traces: Traces, coefficients: Array, amplitudes: Array, delays: Array, stiffness: Array
) -> Array:
    """The best moves of all nodes on a grid around the present ones, by dynamic programming."""
    line = traces.line
    spacing = max(0.5, 0.5 * _width(coefficients, amplitudes))
    most = int(min(MOST_OFFSETS, np.ceil(np.diff(line.nodes).max() / spacing)))
    offsets = spacing * np.arange(-most, most + 1)
    bins = int(np.clip(np.diff(line.nodes).max() / spacing, 2, MOST_BINS))
    table = _gain_table(traces, coefficients, amplitudes, delays, offsets, bins)
    rows, grid = delays.reshape(len(table), -1), np.arange(len(offsets))
    moved = rows[..., None] + offsets
    barred = np.where(abs(moved) > line.reach, -np.inf, 0.0)
    weights = np.repeat(stiffness, delays.shape[2])[:, None, None]
    best, choices = barred[:, 0], []
    for segment, length in enumerate(np.diff(line.nodes)):
        stretch = 1 + (moved[:, segment + 1, None] - moved[:, segment, :, None]) / length
        gain = best[..., None] - weights * np.log(np.maximum(stretch, TINY)) ** 2
        gain[stretch < 2 * LEAST_STRETCH] = -np.inf
        for place in range(bins):
            between = grid[:, None] + (place + 0.5) / bins * (grid - grid[:, None])
            gain += table[:, segment * bins + place].take(np.round(between).astype(int), axis=1)
        choices.append(gain.argmax(axis=1))
        best = gain.max(axis=1) + barred[:, segment + 1]
    path = [best.argmax(axis=1)]
    for choice in reversed(choices):
        path.append(choice[np.arange(len(rows)), path[-1]])
    found = rows + offsets[np.stack(path[::-1], axis=1)]
    return np.where(np.isfinite(best.max(axis=1, keepdims=True)), found, rows).reshape(delays.shape)


def _width(coefficients: Array, amplitudes: Array) -> float:
    """About the distance over which the profiles change."""
    sizes = np.vecdot(amplitudes, amplitudes)
    slopes = (sizes * (np.diff(coefficients) ** 2).sum(axis=2)).sum()
    return float(
        np.sqrt((sizes * coefficients.var(axis=2)).sum() * coefficients.shape[2] / (slopes + TINY))
    )


def _gain_table(
    traces: Traces, coefficients: Array, amplitudes: Array, delays: Array, offsets: Array, bins: int
) -> Array:
    """(start and group, bin of a segment, offset): the gain if the bin were delayed further."""
    line = traces.line
    size = bins * (len(line.nodes) - 1)
    among = line.motion(coefficients, delays, amplitudes).among
    places = np.clip(among * bins, 0, size - 1).astype(int)
    places = places.reshape(-1, len(line.times))
    places = (places + size * np.arange(len(places))[:, None]).ravel()
    columns, twice = [], 2 * traces.target
    for offset in offsets:
        heights = line.curves(coefficients, delays + offset, amplitudes)
        gain = np.einsum("srgt,srgt->sgt", heights, twice - traces.weighed(heights))
        columns.append(np.bincount(places, gain.ravel(), size * delays[..., 0].size))
    return np.stack(columns, axis=1).reshape(-1, size, len(offsets))


def judged(placed: Placed, amplitudes: Array, signs: Array | None) -> tuple[Array, Array]:
    """The amplitudes, which are held unless ``signs`` are given, and their gain."""
    if signs is None:
        return amplitudes, placed.gains(amplitudes)
    return best_amplitudes(placed.normal, placed.pull, signs)
