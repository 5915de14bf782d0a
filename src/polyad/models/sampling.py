"""A few of many rows or samples, on which starts can be compared."""

import numpy as np

from polyad.linalg import TINY, Array

LEAST_SAVING = 4


def representatives(leverages: Array, count: int) -> tuple[Array, Array] | None:
    """The places of about ``count`` items, and factors that make their squares stand for all.

    Chances grow with leverage, so the few items that alone hold a component are taken. The choice
    does not depend on the seed. None if it would save little.
    """
    if len(leverages) < LEAST_SAVING * count:
        return None
    shares = leverages / (leverages.sum() + TINY) + 1 / len(leverages)
    chances = np.minimum(count * shares / 2, 1.0)
    # Even steps through a shuffled order give a steady count, and follow no period of the design.
    order = np.random.default_rng(0).permutation(len(chances))
    passed = np.floor(0.5 + np.cumsum(chances[order]))
    chosen = np.sort(order[np.diff(passed, prepend=0.0) > 0])
    return chosen, chances[chosen] ** -0.5


def leverages(rows: Array, rank: int) -> Array:
    """Each row's share in the ``rank`` strongest directions of a narrow matrix."""
    left, strengths, _ = np.linalg.svd(rows, full_matrices=False)
    return (left[:, :rank] ** 2) @ (strengths[:rank] > 1e-10 * strengths[0])
