"""Non-negative least squares for many levels, from a guess at which unknowns are zero.

Block principal pivoting: solve for the free unknowns, and let all that break a condition of the
optimum change sides at once. Between two sweeps few do, so that takes a round or two. Levels run
side by side on the last axis of the work arrays, so that every inner loop vectorises.
"""

import numpy as np

from polyad.kernels.compiler import entry, inner
from polyad.linalg import RIDGE, Array, per_level

LANES = 48
"""The levels in one batch: enough to pay for a loop, and few enough to stay in the cache."""
BLOCK_ROUNDS = 8
"""Changing all at once can cycle. Later rounds change only the last, which cannot (Murty)."""

ZERO, SIGNED, FREE = 0, 1, 2
"""The kinds of unknowns: held at zero, not negative, or of any value."""


def solve_nonneg(gram: Array, target: Array, kinds: Array, guess: Array) -> Array:
    """The solutions, with NaN on the levels where rounding kept the pivoting from settling.

    ``kinds`` is (unknown, level), or has one column for all. An unknown with a negative diagonal
    is the multiplier of an equality, and must come after those that the equality binds.
    """
    solution = np.array(guess, dtype=float, order="C")
    arrays = [np.require(own, float, ["C", "W"]) for own in (per_level(gram), target)]
    _solve_all(*arrays, kinds, solution)
    return solution


@inner
def _solve_free(system: Array, work: Array, places: Array, counts: Array, point: Array) -> None:
    """Gaussian elimination on the first ``counts`` of each lane's ``places``.

    ``system`` holds the lower triangle, and the target as a last row. A lane with fewer unknowns
    than the others goes through their steps with a share of zero.
    """
    size, live, most = len(point), len(counts), 0
    for n in range(live):
        most = max(most, counts[n])
    shares, scaled = work[size + 1], work[size + 2, 0]
    for j in range(most):
        for i in range(j, most + 1):
            for n in range(live):
                work[i, j, n] = system[places[i if i < most else size, n], places[j, n], n]
        for n in range(live):
            shares[j, n] = work[j, j, n]
        for k in range(j):
            for n in range(live):
                scaled[n] = work[j, k, n] * shares[k, n]
            for i in range(j, most + 1):
                for n in range(live):
                    work[i, j, n] -= work[i, k, n] * scaled[n]
        for n in range(live):
            pivot, diagonal = work[j, j, n], shares[j, n]
            pivot = max(pivot, 0.0) + RIDGE * diagonal if diagonal > 0 else pivot
            shares[j, n] = 1 / pivot if j < counts[n] and diagonal != 0 else 0.0
    for j in range(most - 1, -1, -1):
        for n in range(live):
            point[places[j, n], n] = scaled[n] = shares[j, n] * work[most, j, n]
        for k in range(j):
            for n in range(live):
                work[most, k, n] -= work[j, k, n] * scaled[n]


@entry
def _solve_all(grams: Array, targets: Array, kinds: Array, solution: Array) -> None:
    starts, size, levels = targets.shape
    system, work = np.zeros((size + 1, size, LANES)), np.empty((size + 3, size, LANES))
    point, free, pull = np.empty((size, LANES)), np.empty((size, LANES)), np.empty(LANES)
    pending, last_wrong = np.empty(levels, np.uint64), np.empty(LANES, np.int64)
    places, counts = np.empty((size + 1, LANES), np.uint64), np.empty(LANES, np.int64)
    shared, alike = grams.shape[1] == 1, kinds.shape[1] == 1
    for start in range(starts):
        for level in range(levels):
            pending[level] = level
        count = levels
        for turn in range(BLOCK_ROUNDS + 4 * size):
            waiting, count = count, 0
            for first in range(0, waiting, LANES):
                live, own = min(LANES, waiting - first), pending[first:]
                for n in range(live):
                    counts[n], places[size, n], last_wrong[n] = 0, size, -1
                for i in range(size):
                    if not shared or turn + first == 0:
                        for j in range(i + 1):
                            for n in range(live):
                                system[i, j, n] = grams[start, own[n] * (not shared), i, j]
                    for n in range(live):
                        kind = kinds[i, own[n] * (not alike)]
                        free[i, n] = kind + (solution[start, i, own[n]] > 0) >= FREE
                        system[size, i, n], point[i, n] = targets[start, i, own[n]], 0.0
                        places[i, n] = places[np.uint64(counts[n]), n] = i
                        counts[n] += free[i, n] > 0
                _solve_free(system, work, places, counts[:live], point)
                for i in range(size - 1, -1, -1):
                    for n in range(live):
                        pull[n] = system[size, i, n] - 1e-14 * abs(system[size, i, n])
                    for k in range(size):
                        for n in range(live):
                            pull[n] -= system[max(i, k), min(i, k), n] * point[k, n]
                    for n in range(live):
                        # A positive value marks an unknown as free in the next round.
                        value, signed = point[i, n], kinds[i, own[n] * (not alike)] == SIGNED
                        wrong = signed & ((value < 0) | (free[i, n] == 0) & (pull[n] > 0))
                        changes = (turn < BLOCK_ROUNDS) | (last_wrong[n] < 0)
                        marked = 1.0 * ((free[i, n] == 0) == changes)
                        solution[start, i, own[n]] = marked if wrong else value
                        last_wrong[n] = max(last_wrong[n], i if wrong else -1)
                for n in range(live):
                    pending[count] = own[n]
                    count += last_wrong[n] >= 0
        for n in range(count):
            solution[start, 0, pending[n]] = np.nan
