"""The strong directions of an array that is dear to read, from a few passes over its chunks.

Truncating one mode after the other would leave arrays as large as a chunk between the steps. Here
every pass serves all modes, and only (column, level) matrices and a core come out of a chunk.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from polyad.chunks import levels
from polyad.linalg import Array
from polyad.operands.dense import Dense

MOST_ROUNDS = 4
SETTLED = 0.98
"""The least squared cosine between a wanted direction and the basis of the round before."""


def sketched(
    operand: Dense, ranks: Sequence[int], spare: int, rng: np.random.Generator
) -> tuple[Array, list[Array | None]]:
    """The core and the (direction, level) bases; None is a mode that stays whole.

    Each mode is contracted with random mixtures of the others' bases. That leaves out most of the
    noise, so each round finds weaker directions than the last.
    """
    shape = operand.shape
    modes = [mode for mode, size in enumerate(shape) if ranks[mode] + spare < size]
    bases: list[Array | None] = [None] * len(shape)
    if len(modes) == 1:
        bases[modes[0]] = powered(operand, modes[0], ranks[modes[0]] + spare, rng)
    if len(modes) < 2:
        return operand.reduced(bases), bases
    columns = 2 * max(ranks[mode] + spare for mode in modes) + 10
    kept = [None if mode in modes else mode for mode in range(len(shape))]
    for turn in range(MOST_ROUNDS):
        mixtures = [
            rng.standard_normal((1, columns, size))
            if basis is None
            else rng.standard_normal((1, columns, len(basis))) @ basis
            for size, basis in zip(shape, bases)
        ]
        found = operand.summed(
            lambda at, m=mixtures, b=bases: partial(_sketch, levels(m, at), modes, levels(b, at)),  # type: ignore[misc]
            [(None, mode) for mode in modes] + [kept] * (turn > 0),
        )
        before, bases, cosines = bases, list(bases), []
        for mode, sketch in zip(modes, found):
            basis = np.linalg.svd(sketch, full_matrices=False)[2][: ranks[mode] + spare].copy()
            if (old := before[mode]) is not None:
                cosines.append(np.linalg.norm(basis[: ranks[mode]] @ old.T, -2))
            bases[mode] = basis
        if cosines and min(cosines) ** 2 > SETTLED:
            return found[-1], before
    return found[-1], before


def _sketch(
    mixtures: Sequence[Array], modes: Sequence[int], bases: Sequence[Array | None], part: Dense
) -> list[Array]:
    sketches = [part.contract(mixtures, mode)[0] for mode in modes]
    return sketches if bases[modes[0]] is None else [*sketches, part.reduced(bases)]


def powered(operand: Dense, mode: int, count: int, rng: np.random.Generator) -> Array:
    """The basis of one mode alone, by two power steps from a random sketch."""
    mixtures = [rng.standard_normal((1, count, size)) for size in operand.shape]
    found = operand.contract(mixtures, mode)[0].T
    for _ in range(2):
        basis = np.linalg.qr(found)[0].T
        bases = [basis if own == mode else None for own in range(len(operand.shape))]
        found = operand.cross(operand.reduced(bases), mode)
    return np.ascontiguousarray(np.linalg.svd(found, full_matrices=False)[0].T)
