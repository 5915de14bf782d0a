"""How precisely the data give each delay."""

import numpy as np

from polyad.linalg import Array
from polyad.models.drift.delays import add_strain, inverse_among
from polyad.models.drift.layout import Parts
from polyad.models.drift.problem import Drift
from polyad.models.drift.traces import by_group, by_mover


def delay_equations(problem: Drift, parts: Parts) -> tuple[Array, Array]:
    """Each group's Gauss-Newton matrix and target in its delays.

    Where a group has amplitudes of its own, they are free to follow.
    """
    layout, size = problem.layout, parts.delays[0, :, 0].size
    own = len(layout.by) == 1 and layout.by[0] in problem.moving
    normal, pull = problem.traces(parts).delay_system(
        parts.factors[layout.along], parts.delays, layout.amplitudes(parts.factors), own
    )
    add_strain(layout.line, parts.delays, parts.stiffness, normal, pull)
    if not own:
        return normal, pull
    coupling = normal[..., :size, size:]
    following = coupling @ inverse_among(normal[..., size:, size:], np.ones(layout.rank, bool))
    return normal[..., :size, :size] - following @ coupling.mT, pull[..., :size]


def delay_errors(problem: Drift, parts: Parts, noise: float) -> Array:
    """(mover, group, node): the standard errors of one start's delays; NaN where they are held."""
    free = parts.free > 0.5
    inverse = inverse_among(delay_equations(problem, parts)[0], by_group(free))
    variances = noise * by_mover(abs(inverse.diagonal(0, 2, 3)), free.shape[1])
    if problem.learns_profiles:
        # What is reported is each delay less the mean of all.
        count = np.maximum(free.sum(axis=2, keepdims=True), 2)
        variances = variances * (1 - 2 / count) + variances.sum(axis=2, keepdims=True) / count**2
    return np.where(free, np.sqrt(variances), np.nan)[0]
