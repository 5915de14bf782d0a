"""What is done between runs of the engine: jump to better delays, and see which are determined."""

from enum import Enum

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
ALIKE = 0.2
"""Until the profiles have settled, peaks keep their order if that costs less than this share."""
SMOOTHING, LEAST_SMOOTHING, MOST_SMOOTHING = 0.02, 1e-10, 1e-3
DENOISING, NOISY = 0.4, 0.02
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
    layout, total, mass = problem.layout, problem.total, problem.mass(parts)
    coefficients, noise = parts.factors[layout.along], variance(problem, loss)
    profiles = layout.line.curves(coefficients)[:, :, 0]
    squares = np.vecdot(mass, np.vecdot(profiles, profiles)) + TINY
    calming = np.clip(SMOOTHING * loss / squares, LEAST_SMOOTHING, MOST_SMOOTHING)
    # Where noise makes up much of a profile's roughness, delays would lock on to its ripples.
    noisy = noise * profiles[0].size / (np.vecdot(mass, layout.line.roughness(coefficients)) + TINY)
    smoothing = np.maximum(
        calming, DENOISING * np.minimum(noisy, 1.0) * np.minimum(noisy / NOISY, 1.0)
    )
    stiffness = noise * (STIFFNESS + STIFFNESS_SHARE * layout.observed / parts.delays[0].size)
    # Rounded, so that starts which meet also minimise the very same loss.
    smoothing, share = (2.0 ** np.round(np.log2(own)) for own in (smoothing, stiffness / total))
    return parts._replace(smoothing=smoothing, stiffness=share * total)


def jumped(
    layout: Layout, traces: Traces, parts: Parts, noise: Array, stage: Stage = Stage.LATE
) -> Parts:
    """The parts after a coarse search for each mover in turn."""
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
    return parts._replace(delays=delays)


def _signs(layout: Layout, amplitudes: Array, stage: Stage) -> Array:
    """(start, component): the sign that a search gives the amplitudes, or zero for either."""
    lean = np.sign(amplitudes).mean(axis=2)
    usual = np.sign(lean) * (stage is Stage.EARLY) * (abs(lean) > USUAL_SIGN)
    never_negative = np.ones(layout.rank, bool)
    for mode in layout.by:
        bound = [c for c in layout.blocks[mode].constraints if isinstance(c, NonNeg)]
        never_negative &= np.any([c.distinctions(layout.rank) for c in bound], axis=0)
    return np.where(never_negative, 1.0, usual)


def uncrossed(layout: Layout, traces: Traces, parts: Parts, noise: Array, stage: Stage) -> Parts:
    """The parts with peaks in their usual order wherever the data do not say otherwise.

    Without a further mode, peaks of one shape can change places in any group at no cost.
    """
    line, coefficients, delays = layout.line, parts.factors[layout.along], parts.delays
    tops = line.curves(coefficients)[:, :, 0] ** 4
    middles = (tops @ line.times / (tops.sum(axis=2) + TINY))[..., None, None]
    ranks = middles.argsort(axis=1).argsort(axis=1)
    amplitudes = layout.amplitudes(parts.factors)
    signs = _signs(layout, amplitudes, Stage.LATE) if len(layout.by) == 1 else None

    def gain(own: Array) -> Array:
        found = judged(traces, line.curves(coefficients, own), amplitudes, signs)[1]
        return np.where((abs(own) <= line.reach).all(axis=(1, 3)), found, -np.inf)

    def doubt(own: Array) -> Array:
        # The profiles have taken up this group's noise, wholly where it alone reaches.
        borrowed = len(line.times) / layout.groups + abs(own - delays).max(axis=(1, 3))
        return (SIGNAL + 4 * borrowed) * noise[:, None] + NEGLIGIBLE * abs(before)

    before, places = gain(delays), middles + delays
    ordered = np.take_along_axis(np.sort(places, axis=1), ranks, axis=1) - middles
    allowed = doubt(ordered) + (stage is Stage.EARLY) * ALIKE * abs(before)
    back = (abs(ordered - delays).max(axis=(1, 3)) > 1e-6) & (gain(ordered) > before - allowed)
    delays = np.where(back[:, None, :, None], ordered, delays)
    # Neighbours that have really changed places cannot get there one at a time.
    for place in range((layout.rank - 1) * (stage is Stage.LATE)):
        pair, places = (ranks == place) | (ranks == place + 1), middles + delays
        swapped = np.where(
            pair, (pair * places).sum(axis=1, keepdims=True) - places - middles, delays
        )
        better = gain(swapped) > gain(delays) + doubt(swapped)
        delays = np.where(better[:, None, :, None], swapped, delays)
    return parts._replace(delays=delays)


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
    given, parts = parts, jumped(layout, traces, parts, noise, stage)
    if not (layout.rest or layout.synchronized or len(layout.line.nodes) > 1):
        parts = uncrossed(layout, traces, parts, noise, stage)
    curves = layout.line.curves(parts.factors[layout.along], parts.delays)
    parts = problem.with_amplitudes(parts, traces, curves)
    free = determined(layout, traces, parts, noise, problem.learns_profiles)
    changed = bool(((parts.delays != given.delays) | (free != (parts.free > 0.5))).any())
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
    counted = parts.free.any(axis=3, keepdims=True) & layout.floating[:, None, None]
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
