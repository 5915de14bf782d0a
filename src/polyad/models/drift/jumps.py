"""Moves to better delays that are too far for the fine update."""

from enum import Enum

import numpy as np

from polyad.constraints import NonNeg
from polyad.linalg import TINY, Array
from polyad.models.drift.coarse import judged, scan_shifts, scan_warps
from polyad.models.drift.delays import strain, update_delays
from polyad.models.drift.layout import Layout, Parts
from polyad.models.drift.traces import Traces

SIGNAL = 20.0
"""A delay counts as determined from this ratio of its signal's sum of squares to the variance."""
NEGLIGIBLE = 1e-8
"""Or, without noise, from this share of the signal of the mean group."""
USUAL_SIGN = 0.5
"""A sign is the usual one if the mean sign exceeds this: three groups in four."""
ALIKE = 0.2
"""Until the profiles have settled, peaks keep their order if that costs less than this share."""
RECALL_STEPS = 8


class Stage(Enum):
    """How far the amplitudes can be trusted."""

    FIRST = "they are not known yet"
    EARLY = "a rare sign is more likely a peak matched with a dip"
    LATE = "they are what the data say"


def jumped(
    layout: Layout, traces: Traces, parts: Parts, noise: Array, stage: Stage = Stage.LATE
) -> Parts:
    """The parts after a coarse search for each mover in turn."""
    line, coefficients, delays = layout.line, parts.factors[layout.along], parts.delays.copy()
    amplitudes, warps = layout.amplitudes(parts.factors).copy(), layout.warps
    refit = not warps and (stage is Stage.FIRST or len(layout.by) == 1)
    signs = _signs(layout, amplitudes, stage)
    heights = line.curves(coefficients, delays, amplitudes)
    for mover, own in enumerate(layout.movers):
        mine, spline, held = traces.only(own, heights), coefficients[:, own], amplitudes[:, own]
        now = delays[:, mover : mover + 1]
        if warps:
            found = scan_warps(mine, spline, held, now, parts.stiffness)
        else:
            found = scan_shifts(mine, spline, None if refit else held, signs[:, own])
            found = found.reshape(now.shape)
        options = []
        for moved in now, found:
            sizes, gain = judged(mine.placed(spline, moved), held, signs[:, own] if refit else None)
            options.append((sizes, gain - parts.stiffness[:, None] * strain(line, moved)))
        (size, before), (new_size, after) = options
        # Some far place always fits the noise a little better, so a jump must gain more than that.
        needed = SIGNAL * noise[:, None] + NEGLIGIBLE * abs(after).mean(axis=1, keepdims=True)
        better = (after - before > needed)[:, None]
        now[:] = np.where(better[..., None], found, now)
        amplitudes[:, own] = np.where(better, new_size, size)
        if own.stop < layout.rank:
            heights[:, own] = line.curves(spline, now, amplitudes[:, own])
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
        found = judged(traces.placed(coefficients, own), amplitudes, signs)[1]
        return np.where((abs(own) <= line.reach).all(axis=(1, 3)), found, -np.inf)

    def doubt(own: Array) -> Array:
        if signs is None:  # Fibres share their amplitudes, which tells like peaks apart.
            return 4 * noise[:, None] + NEGLIGIBLE * abs(before)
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


def recalled(layout: Layout, traces: Traces, parts: Parts, noise: Array) -> Parts:
    """The parts with the shifts that a descent from zero finds, unless those fit clearly worse.

    In a single fibre, a weak peak can stray while a neighbour covers for it, and neither gains
    by coming back alone.
    """
    coefficients, amplitudes = parts.factors[layout.along], layout.amplitudes(parts.factors)
    near, loose = np.zeros_like(parts.delays), np.zeros(len(layout.movers), bool)
    for _ in range(RECALL_STEPS):
        placed = update_delays(traces, coefficients, amplitudes, near, parts.free, 0 * noise, loose)
        near = placed.delays
    before = traces.placed(coefficients, parts.delays).gains(amplitudes)
    after = placed.gains(amplitudes)
    # The price of a long way is that of a normal distribution with the delays' own spread.
    squares = (parts.delays**2).mean(axis=(1, 2, 3))[:, None] + TINY
    price = (parts.delays**2 - near**2).sum(axis=(1, 3)) / squares
    back = (price > 2) & (after > before - noise[:, None] * price)
    return parts._replace(delays=np.where(back[:, None, :, None], near, parts.delays))
