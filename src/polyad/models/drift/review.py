"""What is done between runs of the engine: jump to better delays, and see which are determined."""

import numpy as np

from polyad.linalg import TINY, Array
from polyad.models.drift.delays import feasible
from polyad.models.drift.jumps import NEGLIGIBLE, SIGNAL, Stage, jumped, recalled, uncrossed
from polyad.models.drift.layout import Layout, Parts
from polyad.models.drift.problem import Drift
from polyad.models.drift.timeline import Timeline
from polyad.models.drift.traces import Traces

ROUNDS = 6
"""How often reviews and sweeps take turns, at most."""
SMOOTHING, LEAST_SMOOTHING, MOST_SMOOTHING = 0.02, 1e-10, 1e-3
"""The weight of roughness for each unit of unexplained share, and its limits."""
DENOISING, NOISY = 0.4, 0.02
"""The weight for a profile of pure noise, and the share of noise below which that fades."""
STIFFNESS, STIFFNESS_SHARE = 4.0, 0.05
"""The weight of stretches in variances: at least, and for each cell that a delay governs."""
CENTRING_ROUNDS = 200
"""Centring and clipping to the largest delay undo each other, so they take turns."""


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


def determined(layout: Layout, traces: Traces, parts: Parts, noise: Array, fitted: bool) -> Array:
    """Which delays have enough signal around their node: a profile that is there, and not flat."""
    line, amplitudes = layout.line, layout.amplitudes(parts.factors)
    motion = line.motion(parts.factors[layout.along], parts.delays, np.ones(amplitudes.shape))
    np.clip(motion.among, 0, motion.nodes - 1, out=motion.among)
    curves, weights = motion.heights, traces.weights()
    weighted, ones = weights * curves, np.broadcast_to(1.0, curves[:, : len(layout.movers)].shape)
    cells, mass, first, second = (
        motion.by_node(own, squared=True) for own in (ones, weights, weighted, weighted * curves)
    )
    signal = second - first**2 / (mass + TINY)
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
    if not (layout.rest or layout.synchronized or layout.warps):
        parts = uncrossed(layout, traces, parts, noise, stage)
        if len(layout.by) > 1 and stage is Stage.LATE:
            parts = recalled(layout, traces, parts, noise)
    parts = problem.with_amplitudes(parts, traces.placed(parts.factors[layout.along], parts.delays))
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
