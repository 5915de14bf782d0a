"""The runs, one below the other, as one matrix of rows and channels."""

from dataclasses import dataclass

import numpy as np

from polyad.devices import Large, space_of
from polyad.linalg import Array
from polyad.operands import Data, Dense, Weighted


@dataclass(frozen=True)
class Layout:
    """Where an operand has its sample, varying and channel modes, and which rows are fitted."""

    modes: tuple[int, int, int]
    kept: Array
    """(sample, level)."""

    def unfolded(self, data: Data) -> Data:
        """The two-way operand. The rows left out have no weight, or hold only zeros."""
        values, xp = self._rows(data.values), data.space.xp
        if isinstance(data, Dense):
            return Dense(values, data.total)
        weights = self._rows(data.weights)
        if xp.all(weights == 1):  # As when runs were only padded to one length.
            return Dense(values, data.total)
        binary = data.scaled.values is data.values
        return Weighted(values, weights > 0 if binary else weights)

    def _rows(self, array: Large) -> Large:
        space = space_of(array)
        array = space.xp.permute_dims(array, self.modes)
        width = array.shape[2]
        if tuple(array.shape[:2]) == (1, 1):
            return space.reshape(array, (1, width))
        rows = space.reshape(space.xp.broadcast_to(array, (*self.kept.shape, width)), (-1, width))
        if self.kept.all():
            return rows
        return space.xp.take(rows, space.put(np.flatnonzero(self.kept)), axis=0)

    def folded(self, matrix: Array) -> Array:
        """A (row, channel) matrix in the shape of the data, with zeros on the rows left out."""
        whole = np.zeros((*self.kept.shape, matrix.shape[1]))
        whole[self.kept] = matrix
        return np.ascontiguousarray(whole.transpose(np.argsort(self.modes)))
