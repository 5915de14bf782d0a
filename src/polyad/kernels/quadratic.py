"""Least squares under linear equalities and inequalities, many small problems at once.

The method is Goldfarb and Idnani's dual active set. In coordinates where the Gram matrix is the
identity, the answer is the feasible point nearest to the free solution. Non-negative least squares
is the case where each inequality bounds one unknown.
"""

from typing import Any

import numpy as np

from polyad.kernels.compiler import entry, inner
from polyad.linalg import RIDGE, Array, per_level

# Numba compiles a function once more for each integer literal that is passed to it.
_variable: Any = np.int64


def solve_constrained(
    gram: Array, target: Array, rows: Array, bounds: Array, equalities: int
) -> tuple[Array, bool]:
    """Minimise ½ xᵀ G x − targetᵀ x subject to ``rows @ x >= bounds``, for each start and level.

    ``rows`` is (start, row, unknown) and ``bounds`` (start, level, row); a start or level axis of
    length one is shared. The first ``equalities`` rows hold with equality, and a NaN bound does
    not apply. Returns the factor, and whether every problem was feasible.
    """
    arrays = [np.require(a, float, ["C", "W"]) for a in (per_level(gram), target, rows, bounds)]
    solution = np.empty(target.shape)
    summed = np.zeros(target.shape[1])
    if equalities:
        involved = rows[0, :equalities] != 0
        summed[involved[involved.sum(axis=1) > 1].any(axis=0)] = 1.0
    return solution, _solve_all(*arrays, equalities, summed, solution)


@inner
def _cholesky(gram: Array, summed: Array, lower: Array) -> None:
    """Unknowns that an equality sums share their units, so they share one ridge too."""
    size = len(gram)
    largest, shared = 0.0, 0.0
    for i in range(size):
        largest = max(largest, gram[i, i])
        shared = max(shared, gram[i, i] * summed[i])
    for i in range(size):
        own = max(gram[i, i], shared * summed[i])
        ridge = RIDGE * (own if own > 0 else largest if largest > 0 else 1.0)
        for j in range(i + 1):
            rest = gram[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            lower[i, j] = rest / lower[j, j] if j < i else np.sqrt(max(rest, 0.0) + ridge)


@inner
def _whiten(lower: Array, vectors: Array, row: int) -> float:
    """Replace one row v by L⁻¹ v, and return its length."""
    square = 0.0
    for i in range(len(lower)):
        rest = vectors[row, i]
        for k in range(i):
            rest -= lower[i, k] * vectors[row, k]
        vectors[row, i] = rest / lower[i, i]
        square += vectors[row, i] * vectors[row, i]
    return np.sqrt(square)


@inner
def _orthogonalise(normals: Array, row: int, basis: Array, triangle: Array, count: int) -> float:
    """Put into ``basis[count]`` the unit part of a normal outside the earlier basis."""
    size = normals.shape[1]
    for k in range(size):
        basis[count, k] = normals[row, k]
    for j in range(count):
        triangle[count, j] = 0.0
    length = 1.0
    for _ in range(2):
        for j in range(count):
            along = 0.0
            for k in range(size):
                along += basis[j, k] * basis[count, k]
            triangle[count, j] += along
            for k in range(size):
                basis[count, k] -= along * basis[j, k]
        length = 0.0
        for k in range(size):
            length += basis[count, k] * basis[count, k]
        length = np.sqrt(length)
        if length > 0.1:  # A second round is needed only after cancellation.
            break
    triangle[count, count] = length
    if count == size or length < 1e-11:
        return 0.0
    for k in range(size):
        basis[count, k] /= length
    return length


@inner
def _nearest(
    point: Array,
    normals: Array,
    limits: Array,
    equalities: int,
    active: Array,
    basis: Array,
    triangle: Array,
    duals: Array,
) -> int:
    """Move ``point[0]`` to the nearest one with ``normals @ point >= limits``.

    Returns how many rows are listed in ``active``, or −1 if no point is feasible. ``duals`` holds
    their multipliers and, in its second row, the rate at which those fall.
    """
    rows, size = normals.shape
    scale = 0.0
    for k in range(size):
        scale = max(scale, abs(point[0, k]))
    count, feasible = _variable(0), True
    for turn in range(equalities + 10 * (rows + size)):
        entering, gap = _variable(-1), 0.0
        for row in range(turn if turn < equalities else equalities, rows):
            short = limits[row]
            for k in range(size):
                short -= normals[row, k] * point[0, k]
            if turn < equalities:
                entering, gap = row, short
                break
            if short > gap:
                entering, gap = row, short
        if turn >= equalities and gap <= 1e-14 * scale:
            break
        if gap != gap:
            continue
        scale = max(scale, abs(limits[entering]))
        dual = 0.0
        while True:
            length = _orthogonalise(normals, entering, basis, triangle, count)
            if length == 0 and abs(gap) <= 1e-9 * scale:
                limits[entering] = np.nan  # The active rows imply it, but for rounding.
                break
            step, leaving = (gap / (length * length) if length > 0 else np.inf), -1
            for j in range(count - 1, -1, -1):
                rate = triangle[count, j]
                for later in range(j + 1, count):
                    rate -= triangle[later, j] * duals[1, later]
                duals[1, j] = rate = rate / triangle[j, j]
                if active[j] >= equalities and rate > 1e-13 and duals[0, j] < step * rate:
                    step, leaving = duals[0, j] / rate, j
            if step == np.inf:
                limits[entering], feasible = np.nan, False
                break
            for k in range(size):
                point[0, k] += step * length * basis[count, k]
            for j in range(count):
                duals[0, j] -= step * duals[1, j]
            dual += step
            gap -= step * length * length
            if leaving < 0:
                active[count], duals[0, count] = entering, dual
                count += 1
                break
            count -= 1
            for j in range(leaving, count):
                active[j], duals[0, j] = active[j + 1], duals[0, j + 1]
                _orthogonalise(normals, active[j], basis, triangle, j)
    return count if feasible else -1


@entry
def _solve_all(
    gram: Array,
    target: Array,
    rows: Array,
    bounds: Array,
    equalities: int,
    summed: Array,
    solution: Array,
) -> bool:
    starts, size, levels = target.shape
    count = rows.shape[1]
    lower, point, normals = np.empty((size, size)), np.empty((1, size)), np.empty((count, size))
    basis, triangle = np.empty((size + 1, size)), np.empty((size + 1, size + 1))
    duals, active = np.empty((2, size + 1)), np.empty(size + 1, np.int64)
    lengths, limits, single = np.empty(count), np.empty(count), np.empty(count, np.int64)
    feasible = True
    for start in range(starts):
        own = min(start, len(rows) - 1)
        for row in range(count):
            single[row] = -1
            for k in range(size):
                if rows[own, row, k] != 0:
                    single[row] = k if single[row] == -1 else -2
        for level in range(levels):
            if level < gram.shape[1]:
                _cholesky(gram[start, level], summed, lower)
                for row in range(count):
                    for k in range(size):
                        normals[row, k] = rows[own, row, k]
                    lengths[row] = max(_whiten(lower, normals, row), 1e-290)
                    for k in range(size):
                        normals[row, k] /= lengths[row]
            bound = bounds[min(start, len(bounds) - 1), min(level, bounds.shape[1] - 1)]
            for row in range(count):
                limits[row] = bound[row] / lengths[row]
            for k in range(size):
                point[0, k] = target[start, k, level]
            _whiten(lower, point, _variable(0))
            held = _nearest(point, normals, limits, equalities, active, basis, triangle, duals)
            feasible = feasible and held >= 0
            for i in range(size - 1, -1, -1):
                rest = point[0, i]
                for k in range(i + 1, size):
                    rest -= lower[k, i] * solution[start, k, level]
                solution[start, i, level] = rest / lower[i, i]
            for j in range(held):
                # A bound on one unknown is met exactly, not just to rounding.
                row = active[j]
                if single[row] >= 0:
                    solution[start, single[row], level] = bound[row] / rows[own, row, single[row]]
    return feasible
