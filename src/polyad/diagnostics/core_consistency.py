"""How far a free core would depart from the diagonal one that PARAFAC assumes."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from polyad.cells import Cells
from polyad.chunks import Where, cut, levels, summed
from polyad.diagnostics.comparison import Group, groups_of, leading
from polyad.diagnostics.refitting import fitted_cells
from polyad.errors import InputError
from polyad.linalg import Array, component_sizes, sum_of_components, unit_rows
from polyad.models import Fit, ParalindFit
from polyad.models.identify.modes import span
from polyad.models.in_parts import errors
from polyad.operands import Dense
from polyad.operands.products import expanded


def core_consistency(fit: Fit, data: Any) -> float:
    """100 × (1 − ‖G − T‖² / ‖T‖²), with T the diagonal core and G the least-squares one.

    G is fitted to the observed cells under the fit's weights, with the scale in the last mode.
    Where loadings are linearly dependent, G is the solution nearest to T.

    Examples
    --------
    >>> import polyad
    >>> data = polyad.simulate.planted((10, 20, 15), rank=3, noise=0.01, missing=0.2).data
    >>> core_consistency(polyad.Parafac(3).fit(data), data) > 99
    True
    """
    return consistency_core(fit, data)[0]


def consistency_core(fit: Fit, data: Any) -> tuple[float, Array]:
    """The core consistency, and the core G of the components that are not zero."""
    if not isinstance(fit, ParalindFit):
        kind = type(fit).__name__
        raise InputError(f"core consistency needs a fit of PARAFAC or PARALIND, not {kind}")
    return _with_core(fit, fitted_cells(fit, data, "core consistency"))


def consistency(fit: ParalindFit, cells: Cells) -> float:
    """The core consistency on the working cells of the fit."""
    return _with_core(fit, cells)[0]


def _with_core(fit: ParalindFit, cells: Cells) -> tuple[float, Array]:
    factors = [np.nan_to_num(factor) for factor in fit._factors()]
    for group in groups_of(fit) if fit.dependent_modes else ():
        _settle_rotation(factors, group)
    sizes = component_sizes(factors)
    # A component that is zero has nothing on the diagonal.
    alive = sizes > 0
    if not alive.any():
        return 0.0, np.zeros((0,) * len(factors))
    units = [unit_rows(factor[alive]) for factor in factors]
    bases = [span(unit) for unit in units]
    coordinates = [unit @ basis.T for basis, unit in zip(bases, units)]
    if cells.observed is None and cells.weights is None:
        model = sum_of_components([*coordinates[:-1], coordinates[-1] * sizes[alive, None]])
        left = cast(Dense, cells.operand()).reduced(bases) - model
    else:
        left = _fitted_core(errors(fit, cells.values), cells, bases)
    # The bases are singular vectors, so this is the pseudo-inverse of each mode's coordinates.
    maps = [own / (own**2).sum(axis=0) for own in coordinates]
    maps[-1] /= sizes[alive, None]
    departure = Dense(left).reduced(maps)
    percent = float(100 * (alive.sum() - np.vdot(departure, departure)) / fit.rank)
    departure[np.diag_indices(len(departure), departure.ndim)] += 1
    return percent, departure


def _settle_rotation(factors: list[Array], group: Group) -> None:
    """Make components that mix orthogonal, so that the start they came from does not matter."""
    members = group.members
    wide = [mode for mode, width in group.widths.items() if width > 1]
    if len(wide) != 2 or min(factors[mode].shape[1] for mode in wide) < len(members):
        return
    scales = np.ones(len(members))
    for mode, factor in enumerate(factors):
        if mode not in wide:
            profile = leading(factor[members], 1)
            scales *= factor[members] @ profile[0]
            factor[members] = profile
    (left, first), (right, second) = (np.linalg.qr(factors[mode][members].T) for mode in wide)
    u, values, v = np.linalg.svd((first * scales) @ second.T)
    factors[wide[0]][members], factors[wide[1]][members] = (left @ u * values).T, v @ right.T


def _fitted_core(residuals: Array, cells: Cells, bases: Sequence[Array]) -> Array:
    """The weighted least-squares core of the residuals, on orthonormal bases."""
    from scipy.sparse.linalg import LinearOperator, cg

    axes, largest = [[None] * len(bases)], 1.0 if cells.weights is None else cells.weights.max()

    def job(where: Where) -> partial[list[Array]]:
        own = None if cells.weights is None else cut(cells.weights, where) / largest
        return partial(_target, own, levels(bases, where))

    target = summed(residuals, job, axes)[0]
    weights = ~np.isnan(cells.values) * (1.0 if cells.weights is None else cells.weights / largest)

    def normal(flat: Array) -> Array:
        core = flat.reshape(target.shape)
        found = summed(weights, lambda at: partial(_normal, core, levels(bases, at)), axes)
        return found[0].ravel()

    operator = LinearOperator((target.size, target.size), normal, dtype=float)
    return cg(operator, target.ravel(), rtol=1e-8)[0].reshape(target.shape)


def _target(weights: Array | None, bases: Sequence[Array], residuals: Array) -> list[Array]:
    known = np.nan_to_num(residuals)
    return [Dense(known if weights is None else known * weights).reduced(bases)]


def _normal(core: Array, bases: Sequence[Array], weights: Array) -> list[Array]:
    return [Dense(expanded(core, bases) * weights).reduced(bases)]
