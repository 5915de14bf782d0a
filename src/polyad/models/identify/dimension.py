"""How many parameters of a PARALIND model the data can determine."""

from collections.abc import Mapping, Sequence

import numpy as np

from polyad.linalg import Array, product, without


def free_parameters(structure: Mapping[int, Array], sizes: Sequence[int], rank: int) -> int:
    """The dimension of the set of arrays that a structure can fit: the rank of its Jacobian.

    Scalings and rotations that leave the array unchanged move each profile within the span of the
    others. So they are counted at random loadings with no more levels than there are profiles.
    """
    rng = np.random.default_rng(0)
    patterns = [structure.get(mode, np.eye(rank)) for mode in range(len(sizes))]
    matrices = [np.where(np.isnan(H), rng.uniform(1.5, 3, H.shape), H) for H in patterns]
    loadings, moves, outside = [], [], 0
    for size, pattern, matrix in zip(sizes, patterns, matrices):
        width, levels = len(matrix), min(size, len(matrix))
        profiles = np.linalg.qr(rng.standard_normal((width, levels)))[0]
        loadings.append(matrix.T @ profiles)
        # Each parameter moves the loadings by an outer product: over components, and over levels.
        rows, columns = np.nonzero(np.isnan(pattern))
        over_components = np.vstack([np.repeat(matrix, levels, axis=0), np.eye(rank)[columns]])
        over_levels = np.vstack([np.tile(np.eye(levels), (width, 1)), profiles[rows]])
        moves.append((over_components, over_levels))
        outside += (size - levels) * width
    grams = [own @ own.T for own in loadings]

    def block(m: int, n: int) -> Array:
        (u, x), (v, y), rest = moves[m], moves[n], product(without(grams, m, n))
        if m == n:
            return (u @ rest @ u.T) * (x @ x.T)
        return _crossed(u, x @ loadings[m].T, rest, v, y @ loadings[n].T)

    modes = range(len(sizes))
    values = np.linalg.eigvalsh(np.block([[block(m, n) for n in modes] for m in modes]))
    return outside + int((values > 1e-12 * values[-1]).sum())


def _crossed(u: Array, x: Array, rest: Array, v: Array, y: Array) -> Array:
    """Σ over r and s of u_pr x_ps rest_rs v_qs y_qr."""
    left, right = u[:, :, None] * x[:, None] * rest, y[:, :, None] * v[:, None]
    return left.reshape(len(u), -1) @ right.reshape(len(v), -1).T
