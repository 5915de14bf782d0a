"""Non-negative least squares of many unknowns, from a guess at which of them are zero.

Block principal pivoting: solve for the free unknowns, and let all that break a condition of the
optimum change sides at once. Between two sweeps few do, so that takes a round or two.
"""

import numpy as np

from polyad.kernels.compiler import entry, inner
from polyad.linalg import RIDGE, Array, per_level

ROUNDS = 12


def solve_nonneg(gram: Array, target: Array, guess: Array) -> tuple[Array, Array]:
    """The solutions, and the (start, level) at which pivoting cycled and found none."""
    arrays = [np.require(own, float, ["C", "W"]) for own in (per_level(gram), target.mT)]
    solution = np.array(guess.mT, dtype=float, order="C")
    failed = np.zeros(solution.shape[:2], dtype=bool)
    _solve_all(*arrays, solution, failed)
    return np.ascontiguousarray(solution.mT), failed


@inner
def _solve_free(gram: Array, target: Array, free: Array, upper: Array) -> None:
    """Leave in the last column of ``upper`` the solution for the listed unknowns."""
    count = len(free)
    for i in range(count):
        for j in range(i, count):
            upper[i, j] = gram[free[i], free[j]]
        upper[i, count] = target[free[i]]
    for i in range(count):
        upper[i, i] = 1 / (max(upper[i, i], 0.0) + RIDGE * gram[free[i], free[i]])
        for j in range(i + 1, count):
            share = upper[i, j] * upper[i, i]
            # Unsigned indices spare the test for negative ones.
            for k in range(np.uint64(j), np.uint64(count + 1)):
                upper[j, k] -= share * upper[i, k]
    for i in range(count - 1, -1, -1):
        rest = upper[i, count]
        for k in range(i + 1, count):
            rest -= upper[i, k] * upper[k, -1]
        upper[i, -1] = rest * upper[i, i]


@entry
def _solve_all(grams: Array, targets: Array, solution: Array, failed: Array) -> None:
    starts, levels, size = targets.shape
    upper, pull = np.empty((size, size + 1)), np.empty(size)
    free, is_free = np.empty(size, np.int64), np.empty(size, np.bool_)
    for start in range(starts):
        for level in range(levels):
            gram, target = grams[start, min(level, grams.shape[1] - 1)], targets[start, level]
            point, changes = solution[start, level], 0
            for i in range(size):
                is_free[i] = point[i] > 0
            for _ in range(ROUNDS):
                count = changes = 0
                for i in range(size):
                    free[count], point[i], pull[i] = i, 0.0, target[i]
                    count += is_free[i] and gram[i, i] > 0
                _solve_free(gram, target, free[:count], upper)
                for n in range(count):
                    own = free[n]
                    point[own] = value = upper[n, -1]
                    for i in range(size):
                        pull[i] -= gram[own, i] * value
                for i in range(size):
                    wrong = not point[i] >= 0 if is_free[i] else pull[i] > 1e-14 * abs(target[i])
                    is_free[i] ^= wrong
                    changes += wrong
                if changes == 0:
                    break
            failed[start, level] = changes > 0
