"""The order and the signs of components, as all models judge them."""

from collections.abc import Sequence

import numpy as np

from polyad.constraints import Block
from polyad.linalg import TINY, Array


def distinctions(blocks: Sequence[Block]) -> Array:
    """A number for each component, from zero; those with equal numbers may change places."""
    rank = blocks[0].rank
    marks = [own.distinctions(rank) for block in blocks for own in block.constraints]
    return np.unique([np.zeros(rank), *marks], axis=1, return_inverse=True)[1].ravel()


def by_size(sizes: Array, marks: Array) -> Array:
    """The order with the largest first, among components with the same ``distinctions``."""
    order = np.arange(len(sizes))
    for mark in set(marks.tolist()):
        own = np.flatnonzero(marks == mark)
        order[own] = own[np.argsort(-sizes[own], kind="stable")]
    return order


def leans(profiles: Array) -> Array:
    """From 1 for a profile that is nowhere negative to −1 for one that is nowhere positive."""
    return np.vecdot(profiles, abs(profiles)) / (np.vecdot(profiles, profiles) + TINY)
