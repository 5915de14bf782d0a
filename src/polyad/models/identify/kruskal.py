"""The k-rank: the largest k for which every k columns are linearly independent."""

from itertools import combinations
from math import comb

import numpy as np

from polyad.linalg import Array, unit_rows
from polyad.models.identify.jacobian import NULL

MOST_SETS = 20_000
"""The sets of one size that are tried. Their number grows exponentially with the rank."""


def k_rank(loadings: Array) -> int:
    """Of (component, level) loadings. Where sets are too many to try, a fixed sample is tried."""
    units = unit_rows(loadings)
    cosines, count = units @ units.T, len(units)
    rank = int((np.linalg.eigvalsh(cosines) > NULL).sum())
    if rank == count:
        return rank
    rng = np.random.default_rng(0)
    for size in range(1, rank + 1):
        if comb(count, size) <= MOST_SETS:
            sets = np.array(list(combinations(range(count), size)))
        else:
            sets = rng.random((MOST_SETS // size, count)).argsort(axis=1)[:, :size]
        if np.linalg.eigvalsh(cosines[sets[:, :, None], sets[:, None]]).min() < 1e-2 * NULL:
            return size - 1
    return rank
