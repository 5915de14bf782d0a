"""The linear relations that a dependency matrix imposes on the components of its mode."""

import numpy as np

from polyad.constraints import Block
from polyad.constraints.block import generic
from polyad.linalg import Array, identity, linked_sets


def ties(block: Block) -> list[tuple[Array, Array]]:
    """The sets of components that H makes dependent, each with the projector on its relations."""
    if block.pattern is None or np.isnan(block.pattern).all():
        return []
    matrix = generic(block.pattern)
    relations = identity(block.rank) - np.linalg.pinv(matrix) @ matrix
    sets = linked_sets(abs(relations) > 1e-9)
    return [(tied, relations[tied[:, None], tied]) for tied in sets if len(tied) > 1]


def obeying_scale(components: Array, relations: Array) -> tuple[Array, Array]:
    """The multipliers that bring components nearest to obeying the relations, and the misfit."""
    values, vectors = np.linalg.eigh((components @ components.mT) * relations)
    return vectors[..., 0], values[..., 0] / values[..., -1].clip(1e-300)


def circuits(block: Block) -> list[tuple[Array, Array]]:
    """Smallest sets of dependent components, each with the signs of the relation among them."""
    if block.pattern is None or np.isnan(block.pattern).all():
        return []
    matrix = generic(block.pattern)
    basis: list[int] = []
    found = []
    for column in np.argsort((matrix != 0).sum(axis=0), kind="stable"):
        if np.linalg.matrix_rank(matrix[:, [*basis, column]]) > len(basis):
            basis.append(column)
        else:
            shares = np.linalg.lstsq(matrix[:, basis], matrix[:, column])[0]
            used = abs(shares) > 1e-9 * abs(shares).max()
            found.append((np.r_[np.array(basis)[used], column], np.r_[np.sign(shares[used]), -1]))
    return found
