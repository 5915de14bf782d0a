"""Least squares under linear conditions that each link only neighbouring unknowns.

The method of multipliers, with Newton steps on each penalised problem. Those are banded, so the
cost is linear in the unknowns, and conditions that repeat each other do no harm.
"""

import numpy as np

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
def _solve(band: Array, vector: Array, ridge: float) -> None:
    """Replace the vector by the solution of a symmetric banded system. Both end in padding."""
    width = band.shape[1]
    size = len(band) - width
    for i in range(size):
        band[i, 0] = 1 / (max(band[i, 0], 0.0) + ridge)
        for d in range(1, width):
            share = band[i, d] * band[i, 0]
            if share != 0:
                vector[i + d] -= share * vector[i]
                for e in range(d, width):
                    band[i + d, e - d] -= share * band[i, e]
    for i in range(size - 1, -1, -1):
        rest = vector[i]
        for d in range(1, width):
            rest -= band[i, d] * vector[i + d]
        vector[i] = rest * band[i, 0]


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
            _solve(band, step, 1e-13 + 1e-15 * penalty)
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
