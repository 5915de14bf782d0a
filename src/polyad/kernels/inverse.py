"""The inverses of many small matrices, for which a call of LAPACK costs more than its work."""

import numpy as np

from polyad.kernels.compiler import entry
from polyad.linalg import Array

BATCH = 64


def inverted(matrices: Array) -> Array:
    """The inverse of each positive definite matrix on the last two axes."""
    result = np.array(matrices, dtype=float, order="C")
    _invert_all(result.reshape(-1, *result.shape[-2:]))
    return result


@entry
def _invert_all(matrices: Array) -> None:
    """Gauss-Jordan elimination, on a batch along the last axis so that it vectorises."""
    total, size, _ = matrices.shape
    work, share = np.empty((size, size, BATCH)), np.empty(BATCH)
    for first in range(0, total, BATCH):
        for n in range(BATCH):
            for i in range(size):
                for j in range(size):
                    work[i, j, n] = matrices[min(first + n, total - 1), i, j]
        for p in range(size):
            for n in range(BATCH):
                share[n], work[p, p, n] = 1 / work[p, p, n], 1.0
            for j in range(size):
                for n in range(BATCH):
                    work[p, j, n] *= share[n]
            for i in range(size):
                if i != p:
                    for n in range(BATCH):
                        share[n], work[i, p, n] = work[i, p, n], 0.0
                    for j in range(size):
                        for n in range(BATCH):
                            work[i, j, n] -= share[n] * work[p, j, n]
        for n in range(min(BATCH, total - first)):
            for i in range(size):
                for j in range(size):
                    matrices[first + n, i, j] = work[i, j, n]
