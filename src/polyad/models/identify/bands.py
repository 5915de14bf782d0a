"""The range of loadings that fit equally well and obey the constraints.

Equivalent solutions form a curved surface. A walk along it pushes one column as far as the
inequalities allow, and the band is the envelope of every solution that the walks visit.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from polyad.constraints.base import Rows
from polyad.linalg import TINY, Array, norms, product, unit_rows
from polyad.models.identify.jacobian import Jacobian
from polyad.models.identify.modes import (
    FittedMode,
    column_space,
    cosines_of,
    error_covariance,
    sizes_of,
)

ERRORS_ALLOWED = 3.0
"""Noise sets some loadings on their bound, so a bound counts as met within this many errors."""
MOST_ERROR = 0.01
"""Errors grow only to this share of a column's length, or collinear ones could break any bound."""
BREACH = 1e-4
"""By how much, as a share of a column's length, a bound may be missed for rounding."""
MOST_STEPS = 40
LEVEL_AIMS = 3
"""How many single levels are pushed, for each further direction in which a column can turn."""
LONGEST_STEP, SHORTEST_STEP = 0.15, 1e-4
"""As shares of the loadings. After a longer step the way back to the surface may be lost."""

Slack = Callable[[Sequence[FittedMode]], Array]


def feasible_bands(
    modes: Sequence[FittedMode], groups: Sequence[Array], noise: float
) -> list[Array]:
    """For each mode, the (lower or upper, component, level) envelope, at the fitted lengths."""
    bands = [np.array([mode.loadings, mode.loadings]) for mode in modes]
    for visited in equivalent_solutions(modes, groups, noise):
        for band, own, fitted in zip(bands, visited, modes):
            loadings = unit_rows(own.loadings) * norms(fitted.loadings)[:, None]
            band[:] = np.minimum(band[0], loadings), np.maximum(band[1], loadings)
    return bands


def equivalent_solutions(
    modes: Sequence[FittedMode], groups: Sequence[Array], noise: float
) -> Iterator[Sequence[FittedMode]]:
    """Every feasible solution that the walks visit."""
    fitted = _errors(modes, noise)

    def slack(moved: Sequence[FittedMode]) -> Array:
        # Mixing columns mixes their noise too.
        return (
            ERRORS_ALLOWED * np.maximum(np.minimum(_errors(moved, noise), MOST_ERROR), fitted)
            + 1e-7
        )

    for group in groups:
        origin = Jacobian(modes, group)
        visited = [origin]
        for mode, place, aim in _aims(origin):
            nearest = max(visited, key=lambda own: float(own.units[mode][place] @ aim))
            for reached in _walk(origin, nearest, slack, mode, place, aim):
                yield reached.modes
                nearest = reached
            visited.append(nearest)


def _errors(modes: Sequence[FittedMode], noise: float) -> Array:
    """The (mode, component) standard error of a loading, as a share of its column's length."""
    cosines = cosines_of(modes)
    variances = [noise * error_covariance(cosines, m).diagonal() for m in range(len(modes))]
    return np.sqrt(np.abs(variances)) / (sizes_of(modes) + TINY)


def _aims(jacobian: Jacobian) -> Iterator[tuple[int, int, Array]]:
    """Both ends of every direction in which a column can turn, then single levels' extremes."""
    turns = jacobian.turns()
    for mode in range(len(jacobian.modes)):
        for place, own in enumerate(jacobian.by_mode(turns, mode).swapaxes(0, 1)):
            if (own**2).sum() > 1e-10:
                basis = column_space(own.T, 1e-4).T
                for aim in [*basis, *_level_aims(jacobian.spans[mode], basis)]:
                    yield from ((mode, place, sign * aim) for sign in (1, -1))


def _level_aims(span: Array, basis: Array) -> Iterator[Array]:
    """The directions that raise some levels, chosen to lie between those taken so far."""
    seen = span @ basis.T
    strong = np.flatnonzero(norms(seen) > 0.1 * norms(seen).max())
    directions = unit_rows(seen[strong])
    nearness = abs(directions).max(axis=1)
    for _ in range(LEVEL_AIMS * (len(basis) - 1)):
        level = nearness.argmin()
        if nearness[level] > 0.98:
            return
        yield unit_rows(span[strong[level]])
        nearness = np.maximum(nearness, abs(directions @ directions[level]))


def _walk(
    origin: Jacobian, here: Jacobian, slack: Slack, mode: int, place: int, aim: Array
) -> Iterator[Jacobian]:
    """Feasible solutions in which one column comes ever closer to ``aim``."""
    stride = LONGEST_STEP
    for _ in range(MOST_STEPS):
        null, unit = here.null, here.units[mode][place]
        # Coordinates in which a step's length is the relative change of the loadings.
        relative = [
            here.by_mode(null, m) / product(here.lengths)[:, None] for m in range(len(here.modes))
        ]
        flat = np.hstack([own.reshape(len(null), -1) for own in relative])
        whiten = np.linalg.inv(np.linalg.cholesky(flat @ flat.T))
        null, slope = whiten @ null, whiten @ relative[mode][:, place] @ (aim - (aim @ unit) * unit)
        if norms(slope) < 1e-3:
            return
        margins, effects = _margins(here, slack, null)
        wanted = stride * slope / norms(slope)
        # A step also mends the little by which the surface's curvature spoilt the last one.
        found, feasible = Rows(effects.T, -margins[None]).solve(
            np.eye(len(null))[None], wanted[None, :, None]
        )
        step = found[0, :, 0]
        if not feasible or (
            step @ slope < SHORTEST_STEP * stride and margins.min(initial=0) > -BREACH
        ):
            return
        there = _retracted(origin, _moved(here, step @ null))
        breach = np.inf if there is None else -_margins(there, slack, null[:0])[0].min(initial=0)
        if there is None or breach > 100 * BREACH:
            stride = min(stride, float(norms(step))) / 2
            if stride < SHORTEST_STEP:
                return
            continue
        here, stride = there, min(1.5 * stride, LONGEST_STEP)
        if breach < 10 * BREACH:
            yield here


def _moved(jacobian: Jacobian, move: Array) -> Jacobian:
    modes = [
        replace(own, loadings=own.loadings + jacobian.changes(move, mode))
        for mode, own in enumerate(jacobian.modes)
    ]
    return Jacobian(modes, jacobian.chosen, jacobian.spans)


def _retracted(origin: Jacobian, point: Jacobian) -> Jacobian | None:
    """The nearest solution with the origin's model, if Gauss-Newton steps find it."""
    target = [mode.loadings for mode in origin.modes]
    for _ in range(6):
        move = point.towards(target)
        if norms(move) < 1e-7 * product(origin.lengths).min():
            return point if len(point.null) == len(origin.null) else None
        point = _moved(point, move)
    return None


def _margins(jacobian: Jacobian, slack: Slack, moves: Array) -> tuple[Array, Array]:
    """How far each inequality is from being broken, and the (move, inequality) effects on that."""
    margins, effects = [np.zeros(0)], [np.zeros((len(moves), 0))]
    allowed = slack(jacobian.modes)
    for mode, own in enumerate(jacobian.modes):
        stack = np.concatenate([own.loadings[None], jacobian.changes(moves, mode)])
        stack /= norms(own.loadings)[:, None] + TINY
        for constraint in own.constraints:
            found = constraint.margins(stack, own.loadings, own.axis)
            if found is not None:
                bound = np.intersect1d(constraint.columns(len(own.loadings)), jacobian.chosen)
                margins.append((found[0, bound] + allowed[mode][bound, None]).ravel())
                effects.append(found[1:, bound].reshape(len(moves), len(margins[-1])))
    return np.concatenate(margins), np.hstack(effects)
