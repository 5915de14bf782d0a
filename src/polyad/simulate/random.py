"""Arrays of random components."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polyad.errors import InputError, whole_number
from polyad.labels import Labels, default_modes
from polyad.linalg import Array, unit_rows
from polyad.models.dependencies import dependency_pattern
from polyad.simulate.truth import (
    Planted,
    assemble,
    checked_share,
    generator,
    noisy,
    outer_sum,
    require_room,
)


def planted(
    shape: Sequence[int] | Mapping[str, int],
    rank: int | None = None,
    *,
    congruence: float = 0.0,
    noise: float = 0.0,
    heteroscedastic: float = 0.0,
    dependencies: Mapping[Any, Any] | None = None,
    missing: float = 0.0,
    seed: int = 0,
) -> Planted:
    """An array of random components with a chosen overlap.

    Parameters
    ----------
    shape
        The length of each mode, or a mapping from the modes' names to their lengths.
    rank
        The number of components. It follows from ``dependencies`` if those are given.
    congruence
        The cosine between every two loading vectors of a mode; on a dependent mode, between its
        profiles. A mode with fewer levels than vectors gets random ones.
    noise, heteroscedastic
        The shares of normal noise of constant size, and of a size proportional to each cell.
    dependencies
        A fixed H for some modes.
    missing
        The chance that a cell is missing.

    Examples
    --------
    >>> planted({"sample": 8, "emission": 30, "excitation": 20}, 3, congruence=0.5).data.dims
    ('sample', 'emission', 'excitation')
    """
    named = isinstance(shape, Mapping)
    lengths = shape.values() if isinstance(shape, Mapping) else shape
    sizes = tuple(whole_number(size, "each length in shape") for size in lengths)
    if len(sizes) < 2:
        raise InputError(f"shape needs at least two modes, not {sizes}")
    labels = Labels(tuple(map(str, shape)) if named else default_modes(len(sizes)), sizes)
    given = labels.by_position(dependencies or {}, "dependencies")
    matrices = {mode: dependency_pattern(H, labels.modes[mode]).H for mode, H in given.items()}
    ranks = {H.shape[1] for H in matrices.values()} | ({rank} - {None})
    if len(ranks) != 1 or any(np.isnan(H).any() for H in matrices.values()):
        raise InputError("give a rank, or fixed dependencies with that number of columns")
    rank = whole_number(ranks.pop(), "rank")
    if not -1 / max(rank - 1, 1) < congruence < 1:
        raise InputError(f"{rank} vectors cannot all have congruence {congruence} with each other")
    rng = generator(seed)
    require_room(sizes)
    loadings = []
    for mode, size in enumerate(sizes):
        matrix = matrices.get(mode, np.eye(rank))
        loadings.append(_congruent_columns(size, len(matrix), congruence, rng) @ matrix)
    values = noisy(outer_sum(loadings), noise, heteroscedastic, rng)
    if checked_share(missing, "missing"):
        values[rng.random(sizes) < missing] = np.nan
    return assemble(labels, values, loadings, matrices)


def _congruent_columns(size: int, count: int, cosine: float, rng: np.random.Generator) -> Array:
    drawn = rng.standard_normal((size, count))
    overlap = np.linalg.cholesky((1 - cosine) * np.eye(count) + cosine).T
    return np.linalg.qr(drawn)[0] @ overlap if size >= count else unit_rows((drawn @ overlap).T).T
