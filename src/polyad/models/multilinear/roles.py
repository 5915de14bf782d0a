"""Which components stand as the sums in a fixed H.

If a₃ = a₀ + a₁ then a₀ = a₃ − a₁, and another mode can absorb the sign, so the fit cannot say which
of the three is the sum. The convention takes the most distinct components as the profiles.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from polyad.constraints import Block
from polyad.linalg import Array, unit_rows
from polyad.models.multilinear.ties import obeying_scale, ties


def natural_roles(loadings: Sequence[Array], blocks: Sequence[Block]) -> tuple[list[Array], Array]:
    """The same model with its profiles as distinct as H allows, and where each component was."""
    loadings, order = list(loadings), np.arange(blocks[0].rank)
    fixed = {m: b.pattern for m, b in enumerate(blocks) if b.pattern is not None}
    sums = [H for H in fixed.values() if ((H != 0).sum(axis=0) > 1).any()]
    carriers = [m for m, b in enumerate(blocks) if b.pattern is None and not b.pinned.any()]
    if not sums or not carriers or any(block.estimated for block in blocks):
        return loadings, order
    carrier = min(carriers, key=lambda mode: blocks[mode].signed.sum())
    moves = _exchanges(blocks, fixed, carrier)

    def distinctness(own: Sequence[Array]) -> float:
        units = [unit_rows(np.linalg.pinv(H.T) @ own[mode]) for mode, H in fixed.items()]
        return float(np.prod([np.linalg.det(unit @ unit.T) for unit in units]))

    for _ in range(len(order) if moves else 0):
        tried = [
            [own[swap] * d[:, None] for own, d in zip(loadings, scales)] for swap, scales in moves
        ]
        scores = [distinctness(own) for own in tried]
        best = int(np.argmax(scores))
        if scores[best] <= abs(distinctness(loadings)) * (1 + 1e-6):
            break
        loadings, order = tried[best], order[moves[best][0]]
    return loadings, order


def _exchanges(
    blocks: Sequence[Block], fixed: dict[int, Array], carrier: int
) -> list[tuple[Array, Array]]:
    """The exchanges of two components that the model allows, each with its rescaling by mode."""
    rank, moves = blocks[0].rank, []
    tied = {mode: ties(blocks[mode]) for mode in fixed}
    pairs = {
        pair for own in tied.values() for members, _ in own for pair in combinations(members, 2)
    }
    marks = [c.distinctions(rank) for block in blocks for c in block.constraints]
    for a, b in sorted(pairs):
        swap, scales = np.arange(rank), np.ones((len(blocks), rank))
        swap[[a, b]] = b, a
        possible = all(mark[a] == mark[b] for mark in marks)
        for mode, H in fixed.items():
            for members, relations in tied[mode]:
                scale, misfit = obeying_scale(H.T[swap][members], relations)
                scale *= np.sign(scale.sum() or 1.0) / abs(scale).max()
                possible &= bool(misfit < 1e-12 and abs(scale).min() > 1e-6)
                scales[mode, members] = scale
        if possible:
            scales[carrier] = 1 / scales.prod(axis=0)
            kept = zip(blocks, scales)
            if not any(
                (k.signed & (d < 0) | k.pinned & (abs(d - 1) > 1e-12)).any() for k, d in kept
            ):
                moves.append((swap, scales))
    return moves
