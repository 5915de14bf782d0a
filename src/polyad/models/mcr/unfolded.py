"""The runs, one below the other, as one matrix of rows and channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyad.linalg import Array, Remembered, times_rows
from polyad.operands import Data, Dense, Operand, Weighted, compress


@dataclass(frozen=True)
class Layout:
    """Where an operand has its sample, varying and channel modes, and which rows are fitted."""

    modes: tuple[int, int, int]
    kept: Array
    """(sample, level)."""

    @cached_property
    def places(self) -> Array | None:
        """Where the fitted rows stand among all; None if they are all."""
        return None if self.kept.all() else np.flatnonzero(self.kept)

    def folded(self, factor: Array) -> Array:
        """A factor on the rows as an array like the operand, with its columns for channels."""
        whole = factor = factor.reshape(-1, factor.shape[-1])
        if self.places is not None:
            whole = np.zeros((len(factor), self.kept.size))
            whole[:, self.places] = factor
        whole = whole.reshape(-1, *self.kept.shape)
        return whole.transpose([(self.modes.index(mode) + 1) % 3 for mode in range(3)])

    def rows(self, array: Array) -> Array:
        """The reverse, as (column, row). A mode of length one is repeated."""
        array = array.transpose(self.modes[2], *self.modes[:2])
        if array.shape[1:] != self.kept.shape:
            array = np.broadcast_to(array, (len(array), *self.kept.shape))
        whole = array.reshape(len(array), -1)
        return np.ascontiguousarray(whole) if self.places is None else whole.take(self.places, 1)


class Unfolded(Operand):
    """A view of three-way data with two modes: the rows of all runs, and the channels."""

    def __init__(self, data: Data, layout: Layout) -> None:
        super().__init__()
        self.data, self.layout, self.total = data, layout, data.total
        self.channel = layout.modes[2]
        self.shape = int(layout.kept.sum()), data.shape[self.channel]
        self._mask = data.mask if isinstance(data, Weighted) else None
        if self._mask is not None and self._mask.shape[self.channel] == 1:
            # Padding alone leaves the rows that are fitted without weights.
            self._mask = None if (self._row_weights == 1).all() else self._mask
        self.weighted = self._mask is not None
        self._targets = Remembered()
        self._narrowed: dict[int, tuple[Array, Array | None]] = {}

    @cached_property
    def _row_weights(self) -> Array:
        assert self._mask is not None
        width = self._mask.shape[self.channel]
        return self._through(self._mask, np.full((1, width), 1 / width), 0)[0]

    def narrowed(self, rank: int) -> tuple[Array, Array | None]:
        """The (direction, row) coordinates on a few strong directions, and their basis if any."""
        if rank not in self._narrowed:
            ranks = list(self.data.shape)
            ranks[self.channel] = rank
            small = compress(self.data, ranks, np.random.default_rng(0))
            rows = self.layout.rows(small.core.reduced([None] * 3))
            self._narrowed[rank] = rows, small.bases[self.channel]
        return self._narrowed[rank]

    def _through(self, array: Dense, other: Array, mode: int) -> Array:
        """An array contracted with the other mode's factor. It may be short of some modes."""
        if mode == 0:
            matrices: list[Array | None] = [None] * 3
            matrices[self.channel] = other.reshape(-1, other.shape[-1])
            result = self.layout.rows(array.reduced(matrices))
        else:
            short = [m for m in self.layout.modes[:2] if array.shape[m] < self.data.shape[m]]
            folded = self.layout.folded(other)
            folded = folded.sum(axis=tuple(short), keepdims=True) if short else folded
            result = np.ascontiguousarray(array.cross(folded, self.channel).T)
        return result.reshape(*other.shape[:-1], -1)

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        return self._targets.of(
            mode, factors[1 - mode], lambda other, _: self._through(self.data.scaled, other, mode)
        )

    def gram(self, factors: Sequence[Array], mode: int) -> Array:
        return self.products(factors[1 - mode], factors[1 - mode], mode)

    def products(self, first: Array, second: Array, mode: int) -> Array:
        """The weighted products of two factors of the other mode, shaped as a Gram matrix."""
        if self._mask is None:
            return first @ second.mT
        pairs = first[:, :, None] * second[:, None]
        if mode == 0 and self._mask.shape[self.channel] == 1:
            pairs = pairs.sum(axis=-1, keepdims=True)
        result = np.moveaxis(self._through(self._mask, pairs, mode), -1, 1)
        return result[:, 0] if result.shape[1] == 1 else np.ascontiguousarray(result)

    def residual(self, factors: Sequence[Array]) -> Array:
        misfit, folded = self.data.misfit, self.layout.folded
        return np.array([misfit(folded(own), other, self.channel) for own, other in zip(*factors)])

    def cost(self, rank: int) -> float:
        return self.data.cost(rank)

    def level_weights(self) -> list[Array]:
        if self._mask is None:
            return super().level_weights()
        rows = self._row_weights
        channels = self._through(self._mask, np.full((1, len(rows)), 1 / rows.sum()), 1)[0]
        return [rows, np.broadcast_to(channels, self.shape[1])]

    def curvature(self, factors: Sequence[Array], steps: Sequence[Array]) -> list[Array]:
        return [
            times_rows(self.gram(factors, mode), steps[mode])
            + times_rows(self.products(factors[1 - mode], steps[1 - mode], mode), factors[mode])
            for mode in (0, 1)
        ]
