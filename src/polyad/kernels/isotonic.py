"""Weighted isotonic and unimodal regression, by pooling adjacent violators."""

import numpy as np

from polyad.kernels.compiler import entry, inner
from polyad.linalg import Array


@inner
def _rising(
    values: Array, weights: Array, size: int, floor: float, fitted: Array, gain: Array
) -> None:
    """The best non-decreasing fit to ``size`` values that is at least ``floor`` (0 or −∞).

    ``gain[n]`` becomes the weighted sum of squares that the best such fit to the first n values
    explains.
    """
    mean, mass = np.empty(size), np.empty(size)
    first = np.empty(size, np.int64)
    top = -1
    gain[0] = 0.0
    for i in range(size):
        top += 1
        mean[top], mass[top], first[top] = values[i], weights[i], i
        while top > 0 and mean[top - 1] >= mean[top]:
            top -= 1
            mass[top] += mass[top + 1]
            mean[top] += (mean[top + 1] - mean[top]) * (mass[top + 1] / mass[top])
        level = max(mean[top], floor)
        gain[i + 1] = gain[first[top]] + mass[top] * level * level
    for i in range(size - 1, -1, -1):
        if i < first[top]:
            top -= 1
        fitted[i] = max(mean[top], floor)


@entry
def _peaked(values: Array, weights: Array, floor: float, allowed: Array, fitted: Array) -> None:
    size = values.shape[1]
    mirror = np.empty((3, size))
    up, down = np.empty(size + 1), np.empty(size + 1)
    for row in range(len(values)):
        for i in range(size):
            mirror[0, i], mirror[1, i] = values[row, size - 1 - i], weights[row, size - 1 - i]
        _rising(values[row], weights[row], size, floor, fitted[row], up)
        _rising(mirror[0], mirror[1], size, floor, mirror[2], down)
        turn = allowed[0]
        for other in allowed:
            if up[other] + down[size - other] > up[turn] + down[size - turn]:
                turn = other
        _rising(values[row], weights[row], turn, floor, fitted[row], up)
        _rising(mirror[0], mirror[1], size - turn, floor, mirror[2], down)
        for i in range(turn, size):
            fitted[row, i] = mirror[2, size - 1 - i]


def peaked(values: Array, weights: Array, floor: float, turning_points: Array) -> Array:
    """For each row, the best fit that rises over its first n values and then falls.

    n is one of ``turning_points``, and no fitted value is below ``floor``.
    """
    fitted = np.empty(values.shape)
    values, weights = (np.array(array, dtype=float, order="C") for array in (values, weights))
    _peaked(values, weights, floor, turning_points.astype(np.int64), fitted)
    return fitted
