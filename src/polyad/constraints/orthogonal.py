"""Mutually orthogonal columns."""

from dataclasses import dataclass

import numpy as np

from polyad.constraints.base import Axis, Constraint
from polyad.linalg import RIDGE, TINY, Array, identity, norms, times_rows

INNER_ROUNDS = 3
"""A round of majorisation gains less than an exact update, and needs no pass over the data."""


@dataclass(frozen=True, eq=False, repr=False)
class Orthogonal(Constraint):
    """The columns are orthogonal to each other. Their lengths stay free."""

    name = "orthogonal"

    def strain(self, moves: Array, loadings: Array, axis: Axis) -> Array:
        columns = self.columns(len(loadings))
        lengths = norms(loadings[columns])[:, None] + TINY
        overlaps = (moves[:, columns] / lengths) @ (loadings[columns] / lengths).T
        return (overlaps + overlaps.mT)[:, *np.triu_indices(len(columns), 1)]

    @staticmethod
    def solve(gram: Array, target: Array, current: Array) -> Array:
        """Orthogonal columns with no more loss than ``current``, if that is orthogonal too."""
        if gram.ndim == 3:
            return _rotate(gram, target, current)
        # One Gram matrix that exceeds every level's own gives a loss that lies above the real
        # one and touches it at the current factor.
        mean = gram.mean(axis=1)
        mean = mean * (1 + 1e3 * RIDGE * identity(len(mean[0]))) + TINY * identity(len(mean[0]))
        whiten = np.linalg.inv(np.linalg.cholesky(mean))[:, None]
        above = mean * np.linalg.eigvalsh(whiten @ gram @ whiten.mT).max(axis=(1, 2))[:, None, None]
        for _ in range(INNER_ROUNDS):
            current = _rotate(above, target - times_rows(gram, current) + above @ current, current)
        return current


def _rotate(gram: Array, target: Array, current: Array) -> Array:
    """The best directions for the current lengths (Procrustes), then the best lengths for them."""
    diagonal = np.diagonal(gram, axis1=1, axis2=2) + TINY
    lengths = norms(current)
    lengths = np.where(lengths > 0, lengths, norms(target) / diagonal)
    left, _, right = np.linalg.svd(target * lengths[..., None], full_matrices=False)
    directions = left @ right
    return directions * (np.vecdot(directions, target) / diagonal)[..., None]
