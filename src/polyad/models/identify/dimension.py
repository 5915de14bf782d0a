"""How many parameters of a PARALIND model the data can determine."""

from collections.abc import Mapping, Sequence

import numpy as np

from polyad.constraints import Axis
from polyad.linalg import Array
from polyad.models.identify.jacobian import Jacobian
from polyad.models.identify.modes import FittedMode


def free_parameters(structure: Mapping[int, Array], sizes: Sequence[int], rank: int) -> int:
    """The dimension of the set of arrays that a structure can fit: the rank of its Jacobian.

    Scalings and rotations that leave the array unchanged move each profile within the span of the
    others. So they are counted at random loadings with no more levels than there are profiles.
    """
    patterns = [structure.get(mode, np.eye(rank)) for mode in range(len(sizes))]
    alone = _alone(patterns, sizes)
    outside = int(alone.sum()) * (sum(sizes) - len(sizes) + 1)
    if alone.all():
        return outside
    rng, modes = np.random.default_rng(0), []
    for size, whole in zip(sizes, patterns):
        pattern = whole[:, ~alone]
        matrix = np.where(np.isnan(pattern), rng.uniform(1.5, 3, pattern.shape), pattern)
        width = int(np.linalg.matrix_rank(matrix))
        levels = min(size, width)
        loadings = matrix.T @ np.linalg.qr(rng.standard_normal((len(matrix), levels)))[0]
        modes.append(FittedMode(loadings, Axis.plain(levels), (), matrix, np.isnan(pattern)))
        outside += (size - levels) * width
    return outside + Jacobian(modes, np.arange(rank - alone.sum())).rank


def _alone(patterns: Sequence[Array], sizes: Sequence[int]) -> Array:
    """The components that are independent of the others in every mode, and so need no Jacobian."""
    alone = np.full(patterns[0].shape[1], len(sizes) > 2)
    for size, pattern in zip(sizes, patterns):
        used = pattern != 0
        unshared = used & (used.sum(axis=1, keepdims=True) == 1)
        alone &= (size >= len(pattern)) & (used.sum(axis=0) == 1) & unshared.any(axis=0)
    return alone
