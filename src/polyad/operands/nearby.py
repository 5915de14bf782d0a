"""Stand-ins for a complete array that serve loadings near some given ones."""

from collections.abc import Sequence
from math import prod

import numpy as np

from polyad.chunks import chunk_shape
from polyad.linalg import Array, without
from polyad.operands.base import Operand
from polyad.operands.compressed import Compressed
from polyad.operands.dense import Dense
from polyad.operands.products import multiply

COMPRESS_FROM_COST = 5e5
"""Below so many multiplications in a pass, the interpreter is the limit and not the data."""
LEAST_SAVING = 3
"""The parts outside the spans are worth having if the data are this many times as large."""
CHUNKS_HELD = 4
"""A stand-in for a Dask array may be as large as the chunks that a pass holds together."""

Piece = tuple[Array, list[Array | None]]
"""A core with its (direction, level) bases."""


def nearby_pieces(data: Operand, factors: Sequence[Array], sample: int) -> list[Piece]:
    """Every sample's part within the spans of the other modes' (component, level) loadings.

    Where they are small, its parts that lie outside just one span follow: to first order, a change
    of the loadings sees nothing else. The list is empty if no stand-in would save work.
    """
    if not isinstance(data, Dense) or data.cost(len(factors[0])) < COMPRESS_FROM_COST:
        return []
    spans = [None if m == sample else np.linalg.qr(f.T)[0].T.copy() for m, f in enumerate(factors)]
    modes = range(len(spans))
    core = [size if span is None else len(span) for size, span in zip(data.shape, spans)]
    sizes = {m: prod(without(core, m)) * data.shape[m] for m in modes if core[m] < data.shape[m]}
    room = CHUNKS_HELD * prod(chunk_shape(data.values))
    if not sizes or prod(core) > room:
        return []
    if sum(sizes.values()) > min(room, data.size / LEAST_SAVING):
        return [(data.reduced(spans), spans)]
    pieces: list[Piece] = []
    for mode in sizes:
        bases, span = [None if m == mode else spans[m] for m in modes], spans[mode]
        values = data.reduced(bases)
        if pieces and span is not None:
            # What lies within all spans is in the first piece already.
            values = values - multiply(span.T, multiply(span, values, mode), mode)
        pieces.append((values, bases))
    return pieces


class Pieced(Operand):
    """The sum of some pieces, on the levels of the data. ``total`` is that of the data."""

    def __init__(self, pieces: Sequence[Piece], total: float) -> None:
        super().__init__()
        modes = range(pieces[0][0].ndim)
        self._parts = [Compressed(Dense(core), bases, total, modes) for core, bases in pieces]
        self.shape, self.total = self._parts[0].shape, total

    def cost(self, rank: int) -> float:
        return sum(part.cost(rank) for part in self._parts)

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        first, *others = (part.contract(factors, mode) for part in self._parts)
        return sum(others, first)

    def residual(self, factors: Sequence[Array]) -> Array:
        # Each part's loss holds the total and the model's own squares, which must count once.
        squares = np.vecdot(self.gram(factors, 0) @ factors[0], factors[0]).sum(axis=1)
        first, *others = (part.residual(factors) for part in self._parts)
        return sum((own - self.total - squares for own in others), first)
