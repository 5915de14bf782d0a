"""Banded least squares, free or under linear conditions that link only neighbouring unknowns.

Conditions are met by the method of multipliers, with Newton steps on each penalised problem. Those
are banded too, so the cost is linear in the unknowns, and repeated conditions do no harm.
"""

import numpy as np
from numba import uint64

from polyad.kernels.compiler import entry, inner
from polyad.linalg import Array

MOST_PENALTY = 1e12
ROUNDS, NEWTON_STEPS = 16, 60
FULL_STEPS = 30
"""Full steps change many conditions at once. They can cycle, so later ones search their line."""
MET, MISSED = 2e-15, 1e-12


def solve_banded(
    gram: Array,
    target: Array,
    first: Array,
    rows: Array,
    bounds: Array,
    equalities: int,
    guess: Array,
) -> tuple[Array, bool]:
    """Minimise ½ xᵀ G x − targetᵀ x subject to ``rows[k] @ x[first[k]:] >= bounds[k]``.

    ``gram[i, d]`` is G[i, i + d], as wide as ``rows``, and G's largest entry is one. The first
    ``equalities`` rows hold with equality. Returns x, and whether it meets them all to rounding.
    """
    scale = max(abs(guess).max(), abs(bounds).max(initial=0.0)) or 1.0
    point = np.r_[guess / scale, np.zeros(rows.shape[1])]
    gram, rows = np.ascontiguousarray(gram), np.ascontiguousarray(rows)
    missed = _minimise(gram, target / scale, first, rows, bounds / scale, equalities, point)
    return point[: len(guess)] * scale, missed <= MISSED


@inner
def _apply(first: Array, rows: Array, vector: Array, out: Array) -> None:
    for k in range(len(rows)):
        total, own = 0.0, vector[first[k] :]
        for d in range(rows.shape[1]):
            total += rows[k, d] * own[d]
        out[k] = total


@inner
def _solve(band: Array, vector: Array, size: int, ridge: float) -> None:
    """Replace the vector by the solution of a symmetric banded system, from its LDLᵀ factors.

    Each row takes in four earlier ones at once, which saves stores. Zeros around the factor let
    it do so without a remainder. Its first column holds the inverse pivots.
    """
    width = band.shape[1]
    factor, row = np.zeros((size + 3, width + 3)), np.empty(width)
    for i in range(size):
        for e in range(width):
            row[e] = band[i, e]
        for d in range(1, min(width, i + 1), 4):
            p, q, r, s = uint64(i - d + 3), uint64(i - d + 2), uint64(i - d + 1), uint64(i - d)
            a, b = factor[p, d] * factor[p, 0], factor[q, d + 1] * factor[q, 0]
            c, f = factor[r, d + 2] * factor[r, 0], factor[s, d + 3] * factor[s, 0]
            if a != 0 or b != 0 or c != 0 or f != 0:
                for e in range(width - d):
                    near = a * factor[p, uint64(d + e)] + b * factor[q, uint64(d + e + 1)]
                    far = c * factor[r, uint64(d + e + 2)] + f * factor[s, uint64(d + e + 3)]
                    row[e] -= near + far
        row[0] = 1 / (max(row[0], 0.0) + ridge)
        for e in range(width):
            factor[i + 3, e] = row[e]
        share = vector[i] * row[0]
        for d in range(1, min(width, size - i)):
            vector[uint64(i + d)] -= share * row[d]
    for i in range(size - 1, -1, -1):
        rest = vector[i]
        for d in range(1, min(width, size - i)):
            rest -= factor[i + 3, d] * vector[uint64(i + d)]
        vector[i] = rest * factor[i + 3, 0]


@entry
def solve_each(bands: Array, vectors: Array) -> None:
    """Replace each vector by the solution of its positive definite system."""
    for n in range(len(bands)):
        _solve(bands[n], vectors[n], vectors.shape[1], 0.0)


@inner
def _stride(slope: float, bend: float, short: Array, change: Array, equalities: int) -> float:
    """The step length at which the penalised loss, in units of the penalty, stops falling."""
    low, high, length = 0.0, np.inf, 1.0
    for _ in range(30):
        rate, curve = slope + length * bend, bend
        for k in range(len(short)):
            left = short[k] - length * change[k]
            held = (left > 0) | (k < equalities)
            rate -= held * left * change[k]
            curve += held * change[k] * change[k]
        if abs(rate) <= 1e-3 * curve * length:
            break
        low, high = (low, length) if rate > 0 else (length, high)
        length -= rate / curve
        if not low < length < high:
            length = (low + high) / 2
    return length


@entry
def _minimise(
    gram: Array,
    target: Array,
    first: Array,
    rows: Array,
    bounds: Array,
    equalities: int,
    point: Array,
) -> float:
    size, width = gram.shape
    count = len(rows)
    band, step, pull = np.empty((size + width, width)), np.empty(size + width), np.empty(len(point))
    duals, short, change = np.zeros(count), np.empty(count), np.empty(count)
    penalty, missed = 1.0, 0.0
    for _ in range(ROUNDS):
        for taken in range(NEWTON_STEPS):
            for i in range(size + width):
                pull[i] = target[i] if i < size else 0.0
                for d in range(width):
                    band[i, d] = gram[i, d] if i < size else 0.0
            for i in range(size):
                pull[i] -= gram[i, 0] * point[i]
                for d in range(1, width):
                    pull[i] -= gram[i, d] * point[i + d]
                    pull[i + d] -= gram[i, d] * point[i]
            for i in range(size + width):
                step[i] = pull[i]
            _apply(first, rows, point, short)
            for k in range(count):
                short[k] = bounds[k] - short[k] + duals[k] / penalty
                if short[k] > 0 or k < equalities:
                    for d in range(width):
                        if rows[k, d] != 0:
                            step[first[k] + d] += penalty * short[k] * rows[k, d]
                            for e in range(d, width):
                                band[first[k] + d, e - d] += penalty * rows[k, d] * rows[k, e]
            _solve(band, step, size, 1e-13 + 1e-15 * penalty)
            _apply(first, rows, step, change)
            slope, bend, reach = 0.0, 0.0, 0.0
            for i in range(size):
                slope -= pull[i] * step[i]
                reach = max(reach, abs(step[i]))
                for d in range(width):
                    bend += (2 if d else 1) * gram[i, d] * step[i] * step[i + d]
            settled = True
            for k in range(equalities, count):
                after = short[k] - change[k]
                if short[k] * after <= 0 and abs(after) > MET and (after > 0) != (short[k] > 0):
                    settled = False
            settled = settled or reach <= MET
            length = (
                1.0
                if settled or taken < FULL_STEPS
                else _stride(slope / penalty, bend / penalty, short, change, equalities)
            )
            for i in range(size):
                point[i] += length * step[i]
            if settled:
                break
        _apply(first, rows, point, short)
        missed, moved = 0.0, 0.0
        for k in range(count):
            gap = bounds[k] - short[k]
            missed = max(missed, abs(gap) if k < equalities else gap)
            gap = gap if k < equalities else max(gap, -duals[k] / penalty)
            duals[k] += penalty * gap
            moved = max(moved, abs(gap))
        if moved <= MET:
            break
        penalty = min(penalty * 30, MOST_PENALTY)
    return missed
