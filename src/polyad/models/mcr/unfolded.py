"""The runs, one below the other, as one matrix of rows and channels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyad.devices import Large, space_of
from polyad.linalg import Array
from polyad.operands import Data, Dense, Weighted


class _DenseRows(Dense):
    left_out = 0.0

    def residual(self, factors: Sequence[Array], weights: Large = None) -> Array:
        return super().residual(factors, weights) + self.left_out


class _WeightedRows(Weighted):
    left_out = 0.0

    def residual(self, factors: Sequence[Array]) -> Array:
        return super().residual(factors) + self.left_out


@dataclass(frozen=True)
class Layout:
    """Where an operand has its sample, varying and channel modes, and which rows are fitted."""

    modes: tuple[int, int, int]
    kept: Array
    """(sample, level)."""

    def unfolded(self, data: Data) -> Data:
        """The two-way operand. The model is zero on the rows left out, which count in the loss."""
        rows = self._chosen(data, self.kept)
        rows.total = data.total
        if not self.kept.all():
            rows.left_out = self._chosen(data, ~self.kept).total
        return rows

    def _chosen(self, data: Data, chosen: Array) -> "_DenseRows | _WeightedRows":
        values = self._rows(data.values, chosen)
        if isinstance(data, Dense):
            return _DenseRows(values)
        weights = self._rows(data.weights, chosen)
        if data.space.xp.all(weights == 1):  # As when runs were only padded to one length.
            return _DenseRows(values)
        binary = data.scaled.values is data.values
        return _WeightedRows(values, weights > 0 if binary else weights)

    def _rows(self, array: Large, chosen: Array) -> Large:
        space = space_of(array)
        array = space.xp.permute_dims(array, self.modes)
        width = array.shape[2]
        if tuple(array.shape[:2]) == (1, 1):
            return space.reshape(array, (1, width))
        array = space.xp.broadcast_to(array, (*chosen.shape, width))
        if chosen.all():
            return space.reshape(array, (-1, width))
        return array[space.put(chosen)]

    def folded(self, matrix: Array) -> Array:
        """A (row, channel) matrix in the shape of the data, with zeros on the rows left out."""
        whole = np.zeros((*self.kept.shape, matrix.shape[1]))
        whole[self.kept] = matrix
        return np.ascontiguousarray(whole.transpose(np.argsort(self.modes)))
