"""Weighted isotonic and unimodal regression, by pooling adjacent violators."""

import numpy as np
from numba import njit

from polyad.linalg import Array


@njit(cache=True, nogil=True)
def _rising(values: Array, weights: Array, floor: float, fitted: Array, gain: Array) -> None:
    """The best non-decreasing fit that is at least ``floor`` (zero or minus infinity).

    ``gain[n]`` becomes the weighted sum of squares that the best such fit to the first n values
    explains.
    """
    size = len(values)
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


def rising(values: Array, weights: Array, floor: float) -> tuple[Array, Array]:
    """The best non-decreasing fit, and what the best fit to each leading part explains."""
    fitted, gain = np.empty(len(values)), np.empty(len(values) + 1)
    _rising(np.array(values, dtype=float), np.array(weights, dtype=float), floor, fitted, gain)
    return fitted, gain
