"""Weighted isotonic and unimodal regression, by pooling adjacent violators."""

import numpy as np

from polyad.kernels.compiler import entry, inner
from polyad.linalg import TINY, Array

LEAST_WEIGHT = 1e-14
"""As a share of the largest. A level with less takes whatever its neighbours allow."""


@inner
def _rising(table: Array, first: Array, gain: Array, size: int, floor: float) -> None:
    """The best non-decreasing fit to every leading part of ``size`` values.

    ``table`` comes with rows for the values, their weights and the known values. Its column n then
    describes the last pool of the fit that ends at n, which begins at ``first[n]`` and whose
    height is the fourth row. ``gain[n]`` is what the fit to n values explains; −∞ if the known
    values allow none.
    """
    gain[0] = 0.0
    for i in range(size):
        mean, mass, known, begin = table[0, i], table[1, i], table[2, i], i
        possible = gain[i] > -np.inf
        while begin > 0 and table[3, begin - 1] >= (known if known == known else mean):
            before = begin - 1
            mass += table[1, before]
            mean += (table[0, before] - mean) * (table[1, before] / mass)
            possible = possible and not table[2, before] > known
            known, begin = known if known == known else table[2, before], first[before]
        height = known if known == known else max(mean, floor)
        table[0, i], table[1, i], table[2, i], table[3, i] = mean, mass, known, height
        first[i] = begin
        gain[i + 1] = gain[begin] + mass * height * (2 * mean - height) if possible else -np.inf


@entry
def update_columns(
    gram: Array,
    target: Array,
    order: Array,
    edges: Array,
    turns: Array,
    floors: Array,
    known: Array,
    factor: Array,
) -> None:
    """Replace each column in turn by the best one that rises and then falls within each run.

    A run is the levels ``order[edges[n] : edges[n + 1]]``. ``turns`` says for each column whether
    it may turn before the first level, between two, and after the last. A floor is 0 or −∞.
    """
    starts, width, levels = target.shape
    table, pull = np.empty((2, 4, levels)), np.empty(levels)
    first, gain = np.empty((2, levels), np.int64), np.empty((2, levels + 1))
    step = int(gram.shape[1] > 1)
    for start in range(starts):
        for column in range(width):
            most = TINY
            for level in range(levels):
                pull[level], factor[start, column, level] = target[start, column, level], 0.0
                most = max(most, gram[start, level * step, column, column])
            for other in range(width):
                for level in range(levels):
                    link = gram[start, level * step, column, other]
                    pull[level] -= link * factor[start, other, level]
            for run in range(len(edges) - 1):
                own = order[edges[run] : edges[run + 1]]
                size = len(own)
                for side in range(2):
                    for i in range(size):
                        level = own[size - 1 - i if side else i]
                        weight = max(gram[start, level * step, column, column] / most, LEAST_WEIGHT)
                        table[side, 0, i], table[side, 1, i] = pull[level] / (weight * most), weight
                        table[side, 2, i] = known[column, level]
                    _rising(table[side], first[side], gain[side], size, floors[column])
                turn, best = 0, -np.inf
                for other in range(size + 1):
                    both = gain[0, other] + gain[1, size - other]
                    if both > best and turns[column, int(other > 0) + int(other == size)]:
                        turn, best = other, both
                for side in range(2):
                    pool = (size - turn if side else turn) - 1
                    for i in range(pool, -1, -1):
                        pool = i if i < first[side, pool] else pool
                        level = own[size - 1 - i if side else i]
                        factor[start, column, level] = table[side, 3, pool]
                if best == -np.inf:
                    factor[start, column, own[0]] = np.nan
