"""The fine update of shifts and warps: a damped Gauss-Newton step for each group."""

import numpy as np

from polyad.linalg import TINY, Array, identity
from polyad.models.drift.timeline import Timeline, by_group, by_mover
from polyad.models.drift.traces import Placed, Traces

DAMPING = np.array([1e-7, 0.3, 10.0, 1e4])
"""A group whose step fails tries again with the next."""
LEAST_STRETCH = 0.02
"""No segment shrinks below this share of its length, so that time keeps its order."""
BOUND_ROUNDS = 4
"""How often a step is solved again, with the delays that passed their limit held there."""
SMALL_MATRIX = 32
"""Beyond this size, LAPACK is faster than inverting a batch side by side."""


def feasible(line: Timeline, delays: Array) -> Array:
    """Delays within reach that keep time's order. Shrinking a mover's together keeps their mean."""
    excess = abs(delays).max(axis=(2, 3), keepdims=True) / line.reach
    squeeze = (1 - line.stretches(delays)).max(axis=(2, 3), keepdims=True, initial=0.0)
    shrunk = delays / np.maximum(np.maximum(excess, squeeze / (1 - LEAST_STRETCH)), 1.0)
    return np.clip(np.nan_to_num(shrunk), -line.reach, line.reach)


def strain(line: Timeline, delays: Array) -> Array:
    """(start, group): the sum of the squared log stretches; zero for shifts."""
    return (np.log(np.maximum(line.stretches(delays), TINY)) ** 2).sum(axis=(1, 3))


def add_strain(line: Timeline, delays: Array, stiffness: Array, normal: Array, pull: Array) -> None:
    """Add the strain to the Gauss-Newton systems of ``Traces.delay_system``."""
    count = len(line.nodes)
    if count == 1:
        return
    stretches = line.stretches(delays)
    effect = np.diff(identity(count), axis=0) / (stretches * np.diff(line.nodes))[..., None]
    weighted = stiffness.reshape(-1, 1, 1, 1, 1) * effect.mT
    for mover in range(delays.shape[1]):
        own = slice(mover * count, (mover + 1) * count)
        normal[..., own, own] += weighted[:, mover] @ effect[:, mover]
        pull[..., own] -= np.vecdot(weighted[:, mover], np.log(stretches[:, mover, :, None]))


def inverse_among(normal: Array, free: Array, damping: Array | float = 1e-10) -> Array:
    """The inverse of each matrix's part for the free unknowns, and zero elsewhere."""
    from polyad.kernels.inverse import BATCH, inverted

    diagonal, size = normal.diagonal(0, -2, -1), normal.shape[-1]
    scale = np.where(free & (diagonal > TINY), 1 / np.sqrt(abs(diagonal) + TINY), 0.0)
    scales = scale[..., None] * scale[..., None, :]
    if size == 1:
        return scales / (1 + np.asarray(damping)[..., None])
    matrices = normal * scales + (damping + (scale == 0))[..., None] * identity(size)
    many_and_small = size <= SMALL_MATRIX and scale.size >= BATCH * size
    return (inverted(matrices) if many_and_small else np.linalg.inv(matrices)) * scales


def update_delays(
    traces: Traces,
    coefficients: Array,
    amplitudes: Array,
    delays: Array,
    free: Array,
    stiffness: Array,
    centred: Array,
) -> Placed:
    """The profiles at delays with no higher loss.

    A delay common to all groups is nearly the same as a moved profile. That flat valley would
    take thousands of steps, so it is closed for the ``centred`` movers.
    """
    line, movers, keep = traces.line, delays.shape[1], centred.repeat(delays.shape[3])
    normal, pull, before = traces.delay_system(line.motion(coefficients, delays, amplitudes))
    add_strain(line, delays, stiffness, normal, pull)
    before -= stiffness[:, None] * strain(line, delays)
    now, moving = by_group(delays), by_group(free) > 0.5
    doubt, rounding = np.zeros(before.shape, int), 1e-14 * abs(before)
    result, best = delays, -rounding.sum(axis=1)
    for _ in DAMPING:
        step, price = _step(normal, pull, now, moving, DAMPING[doubt, None], line.reach, keep)
        trial = by_mover(now + step, movers)
        placed = traces.placed(coefficients, trial)
        after = placed.gains(amplitudes) - stiffness[:, None] * strain(line, trial)
        ordered = line.stretches(trial).min(axis=(1, 3), initial=1.0) > LEAST_STRETCH
        gain = np.where(ordered | ~step.any(axis=2), after - before, -np.inf)
        better = gain.sum(axis=1) > best
        result = np.where(better[:, None, None, None], trial, result)
        best = np.where(better, gain.sum(axis=1), best)
        # Each group answers for its own gain, less what its step costs the others.
        own = gain - 2 * np.vecdot(step, price)
        failed = own < 0.1 * np.vecdot(step, pull - price) - rounding
        if not (failed.any(axis=1) & (best < 0.7 * np.vecdot(step, pull).sum(axis=1))).any():
            break
        doubt = doubt + failed
    return placed if better.all() else traces.placed(coefficients, result)


def _step(
    normal: Array, pull: Array, now: Array, free: Array, damping: Array, reach: float, keep: Array
) -> tuple[Array, Array]:
    """The step within reach, and the Lagrange multiplier that keeps the mean over the groups."""
    forced, price = np.zeros(pull.shape), np.zeros(pull[:, :1].shape)
    for _ in range(BOUND_ROUNDS):
        inverse = inverse_among(normal, free, damping)
        step = forced + np.vecdot(
            inverse, (pull - np.vecdot(normal, forced[:, :, None]))[:, :, None]
        )
        if keep.any():
            together = inverse_among(inverse.sum(axis=1), keep & (free.sum(axis=1) > 0), 1e-14)
            price = step.sum(axis=1, keepdims=True) @ together
            step -= np.vecdot(inverse, price[:, :, None])
        beyond = free & (abs(now + step) > reach)
        if not beyond.any():
            break
        forced, free = np.where(beyond, np.sign(step) * reach - now, forced), free & ~beyond
    room = np.where(beyond, (np.sign(step) * reach - now) / np.where(beyond, step, 1.0), 1.0)
    return step * room.min(axis=(1, 2), keepdims=True), price
