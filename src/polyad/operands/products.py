"""Products of whole arrays along one mode, without unfolded copies."""

from math import prod

import numpy as np

from polyad.linalg import Array


def _stacked(values: Array, mode: int) -> Array:
    """A view as a stack of matrices with ``mode`` down their rows. Nothing is copied."""
    before, size = prod(values.shape[:mode]), values.shape[mode]
    if mode == values.ndim - 1:
        return values.reshape(1, before, size).mT
    return values.reshape(before, size, -1)


def multiply(matrix: Array, values: Array, mode: int) -> Array:
    """Apply a matrix to every fibre along ``mode``."""
    stack = _stacked(values, mode)
    result = stack.mT @ matrix.mT if mode == values.ndim - 1 else matrix @ stack
    return result.reshape(*values.shape[:mode], len(matrix), *values.shape[mode + 1 :])


def cross(first: Array, second: Array, mode: int) -> Array:
    """The products of two arrays' slabs along ``mode``."""
    left, right = _stacked(first, mode), _stacked(second, mode)
    if len(left) > 1 and left.shape[2] < right.shape[1]:
        # One product a matrix of the stack would outgrow the arrays themselves.
        return np.tensordot(left, right, ([0, 2], [0, 2]))
    return (left @ right.mT).sum(axis=0)
