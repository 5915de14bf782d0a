"""The orthonormal matrices nearest to many small ones."""

import numpy as np

from polyad.kernels.compiler import entry, inner
from polyad.linalg import Array

MOST_JACOBI_SWEEPS = 30


def polar(matrices: Array, present: Array) -> Array:
    """The polar factor of each (row, level) matrix in a (start, row, sample, level) array.

    Rows come out orthonormal whatever the rank, and zero where ``present`` (sample, level) is.
    """
    arrays = [np.require(own, float, ["C", "W"]) for own in (matrices, present)]
    result = np.empty(matrices.shape)
    _polar_all(*arrays, result)
    return result


@inner
def _diagonalise(gram: Array, vectors: Array) -> None:
    """Jacobi's method, on each matrix along the last axis at once so that it vectorises.

    ``vectors`` comes in as identities, and leaves with the eigenvectors in its rows.
    """
    size, _, count = gram.shape
    cosine, sine = np.empty(count), np.empty(count)
    for _ in range(MOST_JACOBI_SWEEPS):
        unsettled = 0
        for p in range(size):
            for q in range(p):
                for n in range(count):
                    off, half = gram[p, q, n], 0.5 * (gram[q, q, n] - gram[p, p, n])
                    unsettled += off * off > 1e-14 * gram[p, p, n] * gram[q, q, n] + 1e-34
                    root = np.sqrt(half * half + off * off) + 1e-100
                    wide = half + root if half >= 0 else half - root
                    scale = 1 / np.sqrt(wide * wide + off * off)
                    cosine[n], sine[n] = wide * scale, off * scale
                for matrix in (gram, vectors):
                    for k in range(size):
                        _rotate(matrix[p, k], matrix[q, k], cosine, sine)
                for k in range(size):
                    _rotate(gram[k, p], gram[k, q], cosine, sine)
        if unsettled == 0:  # Convergence is quadratic, so that last round has finished the job.
            break


@inner
def _rotate(first: Array, second: Array, cosine: Array, sine: Array) -> None:
    for n in range(len(first)):
        a, b = first[n], second[n]
        first[n] = cosine[n] * a - sine[n] * b
        second[n] = sine[n] * a + cosine[n] * b


@inner
def _orthonormalise(rows: Array, row: int, present: Array) -> None:
    """Make a row a unit vector orthogonal to the earlier ones. If none is left of it, make one."""
    levels = len(present)
    for attempt in range(2 * levels + 4):
        before, after = 0.0, 0.0
        for i in range(levels):
            before += rows[row, i] * rows[row, i]
        for earlier in range(row):
            along = 0.0
            for i in range(levels):
                along += rows[earlier, i] * rows[row, i]
            for i in range(levels):
                rows[row, i] -= along * rows[earlier, i]
        for i in range(levels):
            after += rows[row, i] * rows[row, i]
        if after > 1e-24 * before + 1e-290:
            scale = 1 / np.sqrt(after)
            for i in range(levels):
                rows[row, i] *= scale
            if after > 0.25 * before:
                break
        else:
            for i in range(levels):
                rows[row, i] = present[i] * np.cos((attempt + 1.0) * (i + 1.0) * (i + row + 1.0))


@entry
def _polar_all(matrices: Array, present: Array, result: Array) -> None:
    starts, size, samples, levels = matrices.shape
    batch = min(starts * samples, 64)
    gram, vectors = np.zeros((size, size, batch)), np.empty((size, size, batch))
    rows, order = np.empty((size, levels)), np.empty(size, np.int64)
    for first in range(0, starts * samples, batch):
        count = min(batch, starts * samples - first)
        for n in range(batch):
            s, k = divmod(first + min(n, count - 1), samples)
            trace = 1e-290
            for p in range(size):
                for q in range(p + 1):
                    dot = 0.0
                    for i in range(levels):
                        dot += matrices[s, p, k, i] * matrices[s, q, k, i] * present[k, i]
                    gram[p, q, n] = gram[q, p, n] = dot
                trace += gram[p, p, n]
            trace = 1 / trace
            for p in range(size):
                for q in range(size):
                    gram[p, q, n] *= trace
                    vectors[p, q, n] = p == q
        _diagonalise(gram, vectors)
        for n in range(count):
            s, k = divmod(first + n, samples)
            # The strongest directions go first, so that rounding in the weak cannot bend them.
            for p in range(size):
                place = p
                while place > 0 and gram[order[place - 1], order[place - 1], n] < gram[p, p, n]:
                    order[place] = order[place - 1]
                    place -= 1
                order[place] = p
            for row in range(size):
                for i in range(levels):
                    rows[row, i] = 0.0
                for q in range(size):
                    share = vectors[order[row], q, n]
                    for i in range(levels):
                        rows[row, i] += share * matrices[s, q, k, i] * present[k, i]
                _orthonormalise(rows, row, present[k])
            for q in range(size):
                for i in range(levels):
                    result[s, q, k, i] = 0.0
                for row in range(size):
                    share = vectors[order[row], q, n]
                    for i in range(levels):
                        result[s, q, k, i] += share * rows[row, i]
