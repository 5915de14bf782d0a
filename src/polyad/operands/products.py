"""Products of whole arrays along one mode, without unfolded copies."""

from collections.abc import Sequence
from math import prod

from polyad.devices import Large, Space, on_host, space_of
from polyad.linalg import Array


def _stacked(values: Large, mode: int, space: Space) -> Large:
    """A view as a stack of matrices with ``mode`` down their rows. Nothing is copied."""
    before, size = prod(values.shape[:mode]), values.shape[mode]
    if mode == values.ndim - 1:
        return space.reshape(values, (before, size)).mT
    return space.reshape(values, (before, size, -1) if before > 1 else (size, -1))


def multiply(matrix: Array, values: Large, mode: int) -> Large:
    """Apply a matrix to every fibre along ``mode``. The result stays where the array is."""
    space = space_of(values)
    stack, own = _stacked(values, mode, space), space.put(matrix)
    result = stack.mT @ own.mT if mode == values.ndim - 1 else own @ stack
    return space.reshape(result, (*values.shape[:mode], len(matrix), *values.shape[mode + 1 :]))


def expanded(core: Large, matrices: Sequence[Array | None]) -> Large:
    """The array that a core and the (direction, level) matrices of its modes stand for."""
    given = [(mode, matrix) for mode, matrix in enumerate(matrices) if matrix is not None]
    for mode, matrix in sorted(given, key=lambda own: own[1].shape[1] / len(own[1])):
        core = multiply(matrix.mT, core, mode)
    return core


def cross(first: Large, second: Large, mode: int) -> Array:
    """The products of two arrays' slabs along ``mode``."""
    space = space_of(first)
    left, right = _stacked(first, mode, space), _stacked(space.put(second), mode, space)
    if left.ndim == 2:
        return on_host(left @ right.mT)
    if left.shape[2] < right.shape[1]:
        # One product a matrix of the stack would outgrow the arrays themselves.
        return on_host(space.xp.tensordot(left, right, axes=([0, 2], [0, 2])))
    return on_host(space.xp.sum(left @ right.mT, axis=0))
