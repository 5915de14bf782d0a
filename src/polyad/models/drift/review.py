"""What is done between runs of the engine: jump to better delays, and see which are determined."""

from enum import Enum
from itertools import combinations

import numpy as np

from polyad.constraints import NonNeg
from polyad.linalg import TINY, Array
from polyad.models.drift.coarse import judged, scan_shifts, scan_warps
from polyad.models.drift.delays import feasible, strain
from polyad.models.drift.layout import Layout, Parts
from polyad.models.drift.problem import Drift
from polyad.models.drift.timeline import Timeline
from polyad.models.drift.traces import Traces

SIGNAL = 20.0
"""A delay counts as determined from this ratio of its signal's sum of squares to the variance."""
NEGLIGIBLE = 1e-8
"""Or, without noise, from this share of the signal of the mean group."""
USUAL_SIGN = 0.5
SMOOTHING, LEAST_SMOOTHING, MOST_SMOOTHING = 0.02, 1e-10, 1e-3
STIFFNESS, STIFFNESS_SHARE = 4.0, 0.05
CENTRING_ROUNDS = 200


class Stage(Enum):
    """How far the amplitudes can be trusted."""

    FIRST = "they are not known yet"
    EARLY = "a rare sign is more likely a peak matched with a dip"
    LATE = "they are what the data say"


def variance(problem: Drift, loss: Array) -> Array:
    """The variance of a cell of weight one."""
    layout = problem.layout
    left = max(layout.observed - layout.parameters, layout.observed / 10)
    return np.maximum(loss, 1e-14 * problem.total) / left


def tuned(problem: Drift, parts: Parts, loss: Array) -> Parts:
    """The parts with penalties in proportion to the noise, so that exact data stay exact."""
    layout, total = problem.layout, problem.total
    profiles = layout.line.curves(parts.factors[layout.along])[:, :, 0]
    squares = np.vecdot(problem.mass(parts), np.vecdot(profiles, profiles)) + TINY
    smoothing = np.clip(SMOOTHING * loss / squares, LEAST_SMOOTHING, MOST_SMOOTHING)
    noise = variance(problem, loss)
    stiffness = noise * (STIFFNESS + STIFFNESS_SHARE * layout.observed / parts.delays[0].size)
    # Rounded, so that starts which meet also minimise the very same loss.
    smoothing, share = (2.0 ** np.round(np.log2(own)) for own in (smoothing, stiffness / total))
    return parts._replace(smoothing=smoothing, stiffness=share * total)


def jumped(
    layout: Layout, traces: Traces, parts: Parts, noise: Array, stage: Stage = Stage.LATE
) -> tuple[Parts, bool]:
    """The parts after a coarse search for each mover in turn, and whether any delay changed."""
    line, coefficients, delays = layout.line, parts.factors[layout.along], parts.delays.copy()
    amplitudes, warps = layout.amplitudes(parts.factors).copy(), len(line.nodes) > 1
    refit = not warps and (stage is Stage.FIRST or len(layout.by) == 1)
    signs = _signs(layout, amplitudes, stage)
    heights = line.curves(coefficients, delays) * amplitudes[..., None]
    for mover, own in enumerate(layout.movers):
        mine, spline, held = traces.only(own, heights), coefficients[:, own], amplitudes[:, own]
        now = delays[:, mover : mover + 1]
        if warps:
            found = scan_warps(mine, spline, held, now, parts.stiffness)
        else:
            found = scan_shifts(mine, spline, None if refit else held, signs[:, own])[
                :, None, :, None
            ]
        options = []
        for moved in now, found:
            curves = line.curves(spline, moved)
            sizes, gain = judged(mine, curves, held, signs[:, own] if refit else None)
            options.append((sizes, curves, gain - parts.stiffness[:, None] * strain(line, moved)))
        (size, curve, before), (new_size, new_curve, after) = options
        # Some far place always fits the noise a little better, so a jump must gain more than that.
        needed = SIGNAL * noise[:, None] + NEGLIGIBLE * abs(after).mean(axis=1, keepdims=True)
        better = (after - before > needed)[:, None]
        now[:] = np.where(better[..., None], found, now)
        amplitudes[:, own] = np.where(better, new_size, size)
        heights[:, own] = (
            np.where(better[..., None], new_curve, curve) * amplitudes[:, own, :, None]
        )
    return parts._replace(delays=delays), bool((delays != parts.delays).any())


def _signs(layout: Layout, amplitudes: Array, stage: Stage) -> Array:
    """(start, component): the sign that a search gives the amplitudes, or zero for either."""
    lean = np.sign(amplitudes).mean(axis=2)
    usual = np.sign(lean) * (stage is Stage.EARLY) * (abs(lean) > USUAL_SIGN)
    never_negative = np.ones(layout.rank, bool)
    for mode in layout.by:
        bound = [c for c in layout.blocks[mode].constraints if isinstance(c, NonNeg)]
        never_negative &= np.any([c.distinctions(layout.rank) for c in bound], axis=0)
    return np.where(never_negative, 1.0, usual)


def uncrossed(layout: Layout, traces: Traces, parts: Parts, noise: Array) -> tuple[Parts, bool]:
    """The parts with peaks in their usual order wherever the data do not say otherwise.

    Without a further mode, two peaks of one shape can change places in any group at no cost.
    """
    line, coefficients, delays = layout.line, parts.factors[layout.along], parts.delays
    squares = line.curves(coefficients)[:, :, 0] ** 2
    middles = (squares @ line.times / (squares.sum(axis=2) + TINY))[..., None, None]
    amplitudes = layout.amplitudes(parts.factors)
    signs = _signs(layout, amplitudes, Stage.LATE) if len(layout.by) == 1 else None
    for first, second in combinations(range(layout.rank), 2):
        pair, apart = [first, second], middles[:, first] - middles[:, second]
        crossed = apart * (apart + delays[:, first] - delays[:, second]) < 0
        if crossed.any():
            swapped = delays.copy()
            swapped[:, pair] = (middles + delays)[:, pair[::-1]] - middles[:, pair]
            before, after = (
                judged(traces, line.curves(coefficients, own), amplitudes, signs)[1]
                for own in (delays, swapped)
            )
            # The profiles have taken up this group's noise, wholly where it alone reaches.
            borrowed = 4 * (
                len(line.times) / layout.groups + abs(swapped - delays).max(axis=(1, 3))
            )
            allowed = (SIGNAL + borrowed) * noise[:, None] + NEGLIGIBLE * before
            crossed &= (before - after < allowed)[..., None]
            crossed &= (abs(swapped) <= line.reach).all(axis=1)
            delays = np.where(crossed[:, None], swapped, delays)
    return parts._replace(delays=delays), bool((delays != parts.delays).any())


def determined(layout: Layout, traces: Traces, parts: Parts, noise: Array, fitted: bool) -> Array:
    """Which delays have enough signal around their node: a profile that is there, and not flat."""
    line, amplitudes = layout.line, layout.amplitudes(parts.factors)
    curves, weights = line.curves(parts.factors[layout.along], parts.delays), traces.weights()
    among = line.among_nodes(parts.delays)
    signal, mass = np.empty((2, *amplitudes.shape, len(line.nodes)))
    cells = np.empty(parts.delays.shape)
    for node in range(len(line.nodes)):
        near = np.maximum(1 - abs(among - node), 0.0) ** 2
        own = weights * near
        mass[..., node], cells[..., node] = own.sum(axis=3), near.sum(axis=3)
        varied = curves - (np.vecdot(own, curves) / (mass[..., node] + TINY))[..., None]
        signal[..., node] = np.vecdot(own * varied, varied)
    signal, mass = (own * amplitudes[..., None] ** 2 for own in (signal, mass))
    if fitted:
        # A profile has taken up noise from the groups that it was fitted to, and that is no signal.
        shares = mass / (mass.sum(axis=2, keepdims=True) + TINY)
        signal = np.maximum(signal - 2 * cells * shares * noise.reshape(-1, 1, 1, 1), 0.0)
    if layout.synchronized:
        signal = signal.sum(axis=1, keepdims=True)
    floor = NEGLIGIBLE * signal.mean(axis=(2, 3), keepdims=True)
    return signal > SIGNAL * noise.reshape(-1, 1, 1, 1) + floor


def reviewed(
    problem: Drift, parts: Parts, noise: Array, stage: Stage = Stage.LATE
) -> tuple[Parts, bool]:
    """A better point to go on from, and whether it differs from the given one."""
    layout, traces = problem.layout, problem.traces(parts)
    parts, moved = jumped(layout, traces, parts, noise, stage)
    if not (layout.rest or layout.synchronized or len(layout.line.nodes) > 1):
        parts, swapped = uncrossed(layout, traces, parts, noise)
        moved |= swapped
    curves = layout.line.curves(parts.factors[layout.along], parts.delays)
    parts = problem.with_amplitudes(parts, traces, curves)
    free = determined(layout, traces, parts, noise, problem.learns_profiles)
    changed = moved or bool((free != (parts.free > 0.5)).any())
    parts = parts._replace(delays=_following(layout.line, parts.delays, free), free=1.0 * free)
    return centred(layout, parts) if problem.learns_profiles else parts, changed


def _following(line: Timeline, delays: Array, free: Array) -> Array:
    """Delays whose held nodes follow the free ones, or are zero if none is."""
    result = np.where(free.any(axis=3, keepdims=True), delays, 0.0)
    for row in map(tuple, np.argwhere(free.any(axis=3) & ~free.all(axis=3))):
        result[row] = np.interp(line.nodes, line.nodes[free[row]], delays[row][free[row]])
    return result


def centred(layout: Layout, parts: Parts) -> Parts:
    """About the same model, with delays of mean zero over the groups that determine any."""
    line, delays = layout.line, parts.delays
    counted = parts.free.any(axis=3, keepdims=True)
    shares = counted / np.maximum(counted.sum(axis=2, keepdims=True), 1)
    mean = (shares * delays).sum(axis=2)
    for _ in range(CENTRING_ROUNDS):
        delays = delays - counted * (shares * delays).sum(axis=2, keepdims=True)
        if abs(delays).max() <= line.reach * (1 + 1e-12):
            break
        delays = np.clip(delays, -line.reach, line.reach)
    coefficients = parts.factors[layout.along].copy()
    for start, component in np.ndindex(coefficients.shape[:2]):
        own = mean[start, min(component, mean.shape[1] - 1)]
        origins = line.centres - np.interp(line.centres, line.nodes + own, own)
        spline = coefficients[start, component]
        spline[:] = np.interp(origins, line.centres, spline)
    return parts.having(layout.along, coefficients)._replace(delays=feasible(line, delays))
