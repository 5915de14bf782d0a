"""Sums of squares by level."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from polyad.chunks import Where, cut, summed
from polyad.linalg import Array, without


def level_squares(values: Array, weights: Array | None, mode: int) -> Array:
    """Σ w x² over the observed cells of each level of a mode."""
    axes = list(range(values.ndim))
    weighted = values if weights is None else values * weights
    squares = np.einsum(weighted, axes, values, axes, [mode])
    if np.isnan(squares).any():
        return np.nansum(weighted * values, axis=tuple(without(axes, mode)))
    return squares


def squares_by_level(values: Array, weights: Array | None, modes: Sequence[int]) -> list[Array]:
    """The same for several modes, from one pass over an array that may be Dask's."""

    def job(where: Where) -> partial[list[Array]]:
        return partial(_chunk_squares, None if weights is None else cut(weights, where), modes)

    return summed(values, job, [(mode,) for mode in modes])


def _chunk_squares(weights: Array | None, modes: Sequence[int], chunk: Array) -> list[Array]:
    return [level_squares(chunk, weights, mode) for mode in modes]
