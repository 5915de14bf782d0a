"""How precisely the data give each delay."""

from dataclasses import replace

import numpy as np

from polyad.constraints import Axis, Block
from polyad.linalg import TINY, Array, identity
from polyad.models.drift.delays import add_strain, inverse_among
from polyad.models.drift.joint import joint_variances
from polyad.models.drift.layout import Parts
from polyad.models.drift.problem import Drift
from polyad.models.drift.profiles import update_profiles
from polyad.models.drift.timeline import by_group, by_mover, writable
from polyad.models.drift.traces import times

NOISE_DRAWS = 3
MOST_INFLATION = 3.0
"""Where nearly all information is spurious, its estimate is too rough to divide by."""


def delay_equations(problem: Drift, parts: Parts) -> tuple[Array, Array]:
    """Each group's Gauss-Newton matrix and target in its delays.

    Where a group has amplitudes of its own, they are free to follow.
    """
    layout, traces = problem.layout, problem.traces(parts)
    coefficients = parts.factors[layout.along]
    motion = layout.line.motion(coefficients, parts.delays, layout.amplitudes(parts.factors))
    normal, pull, _ = traces.delay_system(motion)
    add_strain(layout.line, parts.delays, parts.stiffness, normal, pull)
    if len(layout.by) > 1 or layout.by[0] not in problem.moving:
        return normal, pull
    placed, columns = traces.placed(coefficients, parts.delays), []
    for r in range(layout.rank):
        weighed = times(traces.gram[..., r, None], placed.curves[:, r].reshape(len(pull), 1, -1))
        columns.append(motion.by_delay(motion.falls * weighed.reshape(motion.falls.shape)))
    coupling = np.stack(columns, axis=3)
    following = coupling @ inverse_among(placed.normal, np.ones(layout.rank, bool))
    return normal - following @ coupling.mT, pull


def delay_errors(problem: Drift, parts: Parts, noise: float) -> Array:
    """(mover, group, node): the standard errors of one start's delays; NaN where they are held."""
    free, normal = parts.free > 0.5, delay_equations(problem, parts)[0]
    inverse = inverse_among(normal, by_group(free))
    variances = by_mover(abs(inverse.diagonal(0, 2, 3)), free.shape[1])
    if problem.learns_profiles:
        joint = joint_variances(problem, parts)
        # What is reported is each delay less the mean of all.
        count = np.maximum(free.sum(axis=2, keepdims=True), 2)
        centred = variances * (1 - 2 / count) + variances.sum(axis=2, keepdims=True) / count**2
        centred = np.where(problem.layout.floating[:, None, None], centred, variances)
        variances = (centred if joint is None else joint) * _inflation(problem, parts, noise) ** 2
    return np.where(free, np.sqrt(noise * variances), np.nan)[0]


def _inflation(problem: Drift, parts: Parts, noise: float) -> Array:
    """(start, mover, 1, node): the information on the delays, against the part of it that is real.

    The noise that a profile has taken up has slopes too. They look like information, yet only add
    to the scatter of the delays. Profiles fitted to pure noise show how much that is.
    """
    layout, traces = problem.layout, problem.traces(parts)
    amplitudes, coefficients = layout.amplitudes(parts.factors), parts.factors[layout.along]
    rank, rng = layout.rank, np.random.default_rng(0)

    def information(splines: Array) -> Array:
        normal = traces.delay_system(layout.line.motion(splines, parts.delays, amplitudes))[0]
        own = by_mover(normal.diagonal(0, 2, 3), len(layout.movers)) * parts.free
        return own.sum(axis=2, keepdims=True)

    root = np.linalg.cholesky(traces.gram * (1 + 1e-9 * identity(rank)) + TINY * identity(rank))
    blocks, spurious = [Block(Axis.plain(1), 1)] * rank, []
    penalties = parts.smoothing[:, None] * problem.mass(parts)
    for _ in range(NOISE_DRAWS):
        drawn = rng.standard_normal((1, traces.target[0, 0].size, 1, rank)) * noise**0.5
        target = writable(np.vecdot(root, drawn).mT).reshape(traces.target.shape)
        pure = replace(traces, target=target)
        given = 0 * coefficients, parts.delays, amplitudes, penalties
        spurious.append(information(update_profiles(layout, blocks, pure, *given)))
    share = np.mean(spurious, axis=0) / (information(coefficients) + TINY)
    return 1 / np.maximum(1 - share, 1 / MOST_INFLATION)
