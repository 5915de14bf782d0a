"""The scores of new samples, with every other mode's loadings held."""

from collections.abc import Sequence

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Axis, Block, Constraint
from polyad.linalg import Array, congruent, khatri_rao, per_level, without
from polyad.models.projection import require_covered, undetermined
from polyad.operands import Dense, Weighted


def project(
    cells: Cells,
    loadings: Sequence[Array],
    sample: int,
    dependency: Array | None,
    constraints: Sequence[Constraint],
) -> tuple[Array, Array]:
    """The (component, sample) scores and each sample's loss."""
    rank, samples = len(loadings[0]), cells.labels.shape[sample]
    # Unfolded, this is one regression for each sample. Levels that the fit never saw drop out.
    design = khatri_rao(without(loadings, sample))
    known = ~np.isnan(design).any(axis=0)
    design = np.nan_to_num(design)

    def unfolded(array: Array) -> Array:
        return np.moveaxis(np.broadcast_to(array, cells.values.shape), sample, 0).reshape(
            samples, -1
        )

    values, weights = unfolded(cells.values), None
    operand: Dense | Weighted
    if cells.observed is None and cells.weights is None and known.all():
        operand = Dense(values)
    else:
        weights = known & ~np.isnan(values)
        weights = weights if cells.weights is None else weights * unfolded(cells.weights)
        require_covered(weights)
        values = np.where(weights > 0, values, 0.0)
        operand = Weighted(values, weights)
    factors = [np.zeros((1, rank, samples)), design[None]]
    gram, axis = operand.gram(factors, 0), Axis.plain(samples)
    block = Block(axis, rank, constraints, dependency)
    scores = block.update(gram, operand.contract(factors, 0), factors[0])[0][0]
    for constraint in constraints:
        constraint.remove_rounding(scores, axis)
    residuals = scores.T @ design
    residuals -= values
    loss = np.vecdot(residuals, residuals if weights is None else residuals * weights)
    if weights is not None:
        seen, whole = per_level(gram)[0], design @ design.T
        if dependency is not None:
            seen, whole = congruent(dependency, seen), congruent(dependency, whole)
        scores[:, np.broadcast_to(undetermined(seen, whole), samples)] = np.nan
    return scores, loss
