"""One scale, sign and order for PARATUCK2 solutions that are the same model."""

from collections.abc import Mapping, Sequence

import numpy as np

from polyad.constraints import Block
from polyad.engine import State
from polyad.linalg import Array, norms
from polyad.models.conventions import by_size, distinctions
from polyad.models.paratuck2.core import slab_cores
from polyad.models.paratuck2.slabs import slabs_are_free
from polyad.models.tucker.conventions import Solution

BALANCING_ROUNDS = 60


def standardise(
    factors: Mapping[int, Array],
    parameters: State,
    blocks: Mapping[int, Block],
    sides: Sequence[Block],
    sample: int,
) -> tuple[dict[int, Array], State]:
    """One start's factors, H, D and E in the conventions, as far as constraints allow."""
    weights, scales = _balanced_columns([own[0] for own in parameters[1:]], sides)
    found = Solution(factors, parameters[0] * np.outer(*scales))
    for mode, block in blocks.items():
        found.normalise(mode, block)
    whole = Solution(found.factors, slab_cores((found.core, *(own[None] for own in weights))))
    for mode, block in blocks.items():
        order = by_size(whole.sizes(mode), distinctions([block, sides[mode]]))
        found.turn(mode, np.eye(block.rank)[order])
        weights[mode] = weights[mode][order]
    if sample in blocks:
        lengths = np.linalg.norm(found.core[0], axis=1 - sample)
        found.scale(sample, np.where(blocks[sample].pinned | (lengths == 0), 1.0, lengths))
    elif not any(side.pinned.any() for side in sides):
        size = norms(found.core.ravel()) or 1.0
        found.core, weights = found.core / size, [own * size**0.5 for own in weights]
    return found.factors, (found.core, *(own[None] for own in weights))


def balanced_slabs(weights: Sequence[Array], sides: Sequence[Block], like: Array) -> list[Array]:
    """D and E with equal mean squares in each slab, and D on the side of the vector ``like``."""
    if not slabs_are_free(sides):
        return list(weights)
    left, right = (np.sqrt((own**2).mean(axis=0)) for own in weights)
    alive = left * right > 0
    share = np.sqrt(np.where(alive, right, 1.0) / np.where(alive, left, 1.0))
    if not sides[0].constraints:
        share *= np.copysign(1.0, like @ weights[0])
    return [weights[0] * share * alive, weights[1] / share * alive]


def _balanced_columns(
    weights: list[Array], sides: Sequence[Block]
) -> tuple[list[Array], list[Array]]:
    """D and E with a mean square of one for each component, and what H must take up for that."""
    scales = [np.ones(side.rank) for side in sides]

    def divide(side: int, by: Array) -> None:
        weights[side], scales[side] = weights[side] / by[:, None], scales[side] * by

    for _ in range(BALANCING_ROUNDS if slabs_are_free(sides) else 1):
        weights = balanced_slabs(weights, sides, scales[0])
        for side, block in enumerate(sides):
            size = np.sqrt((weights[side] ** 2).mean(axis=1))
            divide(side, np.where(block.pinned | (size == 0), 1.0, size))
    for side, block in enumerate(sides):
        own = weights[side]
        # A slab's sign can pass from D to E, which leaves these inner products as they are.
        leading = np.linalg.eigh(own @ own.T)[1][:, -1]
        leans = leading if block.free else own.sum(axis=1)
        divide(side, np.where(block.signed, 1.0, np.copysign(1.0, leans)))
    weights = balanced_slabs(weights, sides, np.ones(sides[0].rank))
    if sides[1].free:
        divide(1, np.full(sides[1].rank, np.copysign(1.0, weights[1].sum())))
    return weights, scales
