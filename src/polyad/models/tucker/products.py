"""Products of small arrays for a batch of starts. An array here is (start, level, level, …)."""

from collections.abc import Mapping
from math import prod

import numpy as np

from polyad.linalg import Array

Factors = Mapping[int, Array]
"""The (start, component, level) factor of each reduced mode."""


def along(matrices: Array, array: Array, mode: int) -> Array:
    """Apply each start's matrix to every fibre along ``mode``. Starts may take several axes."""
    lead = matrices.ndim - 2
    starts, shape = array.shape[:lead], list(array.shape[lead:])
    if mode == len(shape) - 1:
        result = array.reshape(*starts, -1, shape[mode]) @ matrices.mT
    else:
        stack = array.reshape(*starts, prod(shape[:mode]), shape[mode], -1)
        result = matrices[..., None, :, :] @ stack
    shape[mode] = matrices.shape[-2]
    return result.reshape(*result.shape[:lead], *shape)


def transformed(array: Array, matrices: Factors, skip: int | None = None) -> Array:
    """Apply the matrix of each mode but ``skip``."""
    for mode, matrix in matrices.items():
        if mode != skip:
            array = along(matrix, array, mode)
    return array


def expanded(core: Array, factors: Factors, skip: int | None = None) -> Array:
    """The core on the levels of each mode but ``skip``."""
    return transformed(core, {mode: factor.mT for mode, factor in factors.items()}, skip)


def unfolded(array: Array, mode: int) -> Array:
    """Each start's matrix with a row for each level of ``mode``, and the others in C order."""
    order = 0, mode + 1, *range(1, mode + 1), *range(mode + 2, array.ndim)
    return array.transpose(order).reshape(len(array), array.shape[mode + 1], -1)


def slab_products(first: Array, second: Array, mode: int) -> Array:
    """The inner products of two arrays' slabs along ``mode``."""
    return unfolded(first, mode) @ unfolded(second, mode).mT


def grams(factors: Factors) -> dict[int, Array]:
    """Each factor's inner products."""
    return {mode: factor @ factor.mT for mode, factor in factors.items()}


def triangle(factor: Array) -> Array:
    """The shortest factor with the same inner products."""
    return np.asarray(np.linalg.qr(factor.mT, "r")).mT
