"""How a wholly estimated H is reported: the fit leaves its rotation against the profiles open."""

import numpy as np

from polyad.linalg import TINY, Array, norms


def restate(matrix: Array, loadings: Array, nonneg: bool, may_flip: bool) -> tuple[Array, Array]:
    """H with some components as its basis, and the signs that the components take for it."""
    restated, unchanged = _on_own_basis(matrix, loadings), np.ones(len(loadings))
    if not nonneg:
        return restated, unchanged
    if may_flip:
        rows, columns = _friendly_signs(restated * norms(loadings).max() / (norms(loadings) + TINY))
        flipped = rows[:, None] * restated * columns
        if flipped.sum(axis=0).min() > 0 and (found := _widened(flipped, flipped)) is not None:
            return found, columns
    found = _widened(restated, matrix)
    return matrix if found is None else found, unchanged


def _on_own_basis(matrix: Array, loadings: Array) -> Array:
    """A wholly estimated H, restated with the most distinct components as the profiles."""
    scaled = matrix / (norms(loadings) + 1e-8 * norms(loadings).max() + TINY)
    basis, rest = [], scaled / abs(scaled).max()
    for _ in matrix:
        basis.append(int(norms(rest.T).argmax()))
        pivot = rest[:, basis[-1]]
        if pivot @ pivot < 1e-24:
            return matrix
        rest = rest - np.outer(pivot, pivot @ rest) / (pivot @ pivot)
    # Each exchange enlarges the volume that the basis spans.
    while (shares := abs(np.linalg.solve(scaled[:, basis], scaled))).max() > 1 + 1e-6:
        profile, component = np.unravel_index(shares.argmax(), shares.shape)
        basis[profile] = int(component)
    basis.sort()
    restated = np.linalg.solve(matrix[:, basis], matrix)
    restated[:, basis] = np.eye(len(basis))
    return restated


def _friendly_signs(matrix: Array) -> tuple[Array, Array]:
    """Signs of rows and columns that make the largest entries positive, along a spanning tree."""
    rows, columns = np.zeros(len(matrix)), np.zeros(matrix.shape[1])
    rows[0] = 1.0
    while not (rows.all() and columns.all()):
        reach = np.where((rows != 0)[:, None] != (columns != 0), abs(matrix), -1.0)
        row, column = np.unravel_index(reach.argmax(), reach.shape)
        sign = -1.0 if matrix[row, column] < 0 else 1.0
        if rows[row]:
            columns[column] = sign * rows[row]
        else:
            rows[row] = sign * columns[column]
    return rows, columns


def _widened(matrix: Array, guide: Array) -> Array | None:
    """H for profiles that lie just far enough apart to leave no negative entry, if there are any.

    The rows of ``guide`` span the same space, and their sum is positive.
    """
    inside = guide.sum(axis=0) + TINY
    widened = matrix + np.maximum(-matrix / inside, 0).max(axis=1)[:, None] * inside
    return np.maximum(widened, 0) if np.linalg.cond(widened) < 1e8 else None
