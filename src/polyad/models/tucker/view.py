"""The passes over the data that a core times loadings needs, for a batch of starts."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import is_
from typing import Any

import numpy as np

from polyad.chunks import Axes, Where, chunk_shape, levels
from polyad.linalg import Array, Remembered
from polyad.models.tucker.products import Factors, along, expanded, slab_products, unfolded
from polyad.operands import Compressed, Data, Dense

MOST_STAGED_CELLS = 2**22
"""The size up to which the product along one mode is kept for the others to use."""
FEW_ROWS, LONG_ROWS = 100, 20
"""With so few rows, so many times as long as their number, a decomposition costs about a pass."""


def over_chunks(
    data: Data, task: Callable[..., list[Array]], factors: Factors, core: Array | None, *axes: Axes
) -> list[Array]:
    """The sums of ``task(chunk, factors, core)``. Only a chunk's own levels of those travel."""

    def job(where: Where) -> Callable[..., Any]:
        own = dict(zip(factors, levels([*factors.values()], tuple(where[m] for m in factors))))
        slabs = (slice(None) if mode in factors else at for mode, at in enumerate(where))
        return partial(task, factors=own, core=None if core is None else core[:, *slabs])

    return data.summed(job, axes)


def reduced(data: Dense, matrices: Factors) -> Array:
    """The data with each start's matrices applied, in one pass for all starts."""
    modes = range(len(data.shape))
    if data.streamed:
        axes = None, *(None if mode in matrices else mode for mode in modes)
        return over_chunks(data, _chunk_reduced, matrices, None, axes)[0]
    first = min(matrices, key=lambda mode: matrices[mode].shape[1] / matrices[mode].shape[2])
    if len(matrices[first]) == 1:
        return data.reduced([matrices[m][0] if m in matrices else None for m in modes])[None]
    return _finished(_staged(data, matrices[first], first), matrices, first)


def _staged(data: Dense, matrices: Array, mode: int) -> Array:
    """The product along one mode, as (start, direction, the other modes' levels, …)."""
    shape, (starts, rank, size) = data.shape, matrices.shape
    if mode == len(shape) - 1:
        # This puts the starts first in memory. Moving them there would cost more than the pass.
        matrix = Dense(data.space.reshape(data.values, (-1, size)))
        return matrix.contract([matrices, matrices], 0).reshape(starts, rank, *shape[:-1])
    result = data.reduced([*[None] * mode, matrices.reshape(-1, size)])
    result = result.reshape(*shape[:mode], starts, rank, *shape[mode + 1 :])
    return result.transpose(mode, mode + 1, *range(mode), *range(mode + 2, result.ndim))


def _finished(staged: Array, matrices: Factors, first: int) -> Array:
    """A ``_staged`` product with the other matrices applied, and its modes back in order."""
    for mode, matrix in matrices.items():
        if mode != first:
            staged = along(matrix[:, None], staged, mode - (mode > first))
    return staged.transpose(0, *range(2, first + 2), 1, *range(first + 2, staged.ndim))


def crossed(data: Dense, array: Array, mode: int) -> Array:
    """The (start, direction, level) products of the data with arrays that differ on ``mode``."""
    stacked = np.moveaxis(array, 0, mode).reshape(*data.shape[:mode], -1, *data.shape[mode + 1 :])
    return data.cross(stacked, mode).T.reshape(len(array), -1, data.shape[mode])


class View:
    """The weighted data, or a compression of them, as factors see them.

    The modes in ``bases`` are compressed, yet their factors keep the real levels that a
    constraint needs.
    """

    def __init__(
        self, operand: Data, total: float | None = None, bases: Mapping[int, Array] | None = None
    ) -> None:
        self.operand, self.bases, self._total = operand, bases or {}, total
        self.real = total is None
        self.mask: Dense | None = getattr(operand, "mask", None)
        self.shape = tuple(
            self.bases[mode].shape[1] if mode in self.bases else size
            for mode, size in enumerate(operand.shape)
        )
        self._known: tuple[int, list[Array], Array] | None = None
        self._staged = Remembered()
        self.stage: tuple[int, Array] | None = None
        """The mode and the factor of the pass that is being shared. It decides the rounding."""

    @staticmethod
    def of(rough: Compressed, whole: list[int]) -> "View":
        """A compression, with real levels on the ``whole`` modes."""
        bases = {mode: basis for mode in whole if (basis := rough.bases[mode]) is not None}
        return View(rough.core, rough.total, bases)

    @property
    def total(self) -> float:
        """Σ w x² of the real data."""
        return self.operand.total if self._total is None else self._total

    def _lowered(self, factor: Array, mode: int) -> Array:
        return factor @ self.bases[mode].T if mode in self.bases else factor

    def _has_partials(self, factors: Factors) -> bool:
        """Whether to go through ``_partial``. Beside a whole mode it is too large to travel."""
        return len(factors) == len(self.shape) if self.operand.streamed else len(factors) > 1

    def _partial(self, factors: Factors, mode: int) -> Array:
        """The data, reduced on all other modes."""
        others = [factor for other, factor in factors.items() if other != mode]
        known = self._known
        if known is None or known[0] != mode or not all(map(is_, known[1], others)):
            matrices = {m: self._lowered(f, m) for m, f in factors.items() if m != mode}
            known = self._known = mode, others, self._through_one_mode(factors, matrices, mode)
        return known[2]

    def _through_one_mode(self, factors: Factors, matrices: Factors, mode: int) -> Array:
        """A pass along the mode that was updated last serves all others, until its turn is back."""
        data, stage = self.operand.scaled, self.stage
        if stage is None or stage[0] == mode or factors[stage[0]] is not stage[1]:
            first = max(matrices, key=lambda other: (other < mode, other))
            starts, rank, size = matrices[first].shape
            if data.streamed or starts * rank * data.size > size * MOST_STAGED_CELLS:
                return reduced(data, matrices)
            stage = self.stage = first, factors[first]
        first, factor = stage
        staged = self._staged.of(0, factor, lambda *_: _staged(data, matrices[first], first))
        return _finished(staged, matrices, first)

    def projected(self, factors: Factors, mode: int) -> Array:
        """The data, reduced on every mode. It shares its pass with the ``target`` of ``mode``."""
        if self._has_partials(factors):
            return along(self._lowered(factors[mode], mode), self._partial(factors, mode), mode)
        return reduced(self.operand.scaled, {m: self._lowered(f, m) for m, f in factors.items()})

    def target(self, factors: Factors, core: Array, mode: int) -> Array:
        """The right side of the normal equations for ``mode``."""
        if self._has_partials(factors):
            target = slab_products(core, self._partial(factors, mode), mode)
        elif self.operand.streamed:
            task = partial(_chunk_target, mode)
            target = over_chunks(self.operand, task, factors, core, (None, None, mode))[0]
        else:
            target = crossed(self.operand.scaled, core, mode)
        return target @ self.bases[mode] if mode in self.bases else target

    def powered(self, factors: Factors, mode: int) -> Array:
        """A step of the power method: the ``target`` for the ``projected`` data, or better."""
        data = self.operand
        if self._has_partials(factors):
            return _leading_product(factors[mode], unfolded(self._partial(factors, mode), mode))
        if data.streamed and all(chunk_shape(data.values)[m] == data.shape[m] for m in factors):
            # Each chunk holds whole slabs, so one pass does for two.
            task = partial(_chunk_powered, mode)
            return over_chunks(data, task, factors, None, (None, None, mode))[0]
        return self.target(factors, self.projected(factors, mode), mode)

    def misfit(self, factors: Factors, core: Array) -> Array:
        """Each start's loss from its residuals."""
        if self.operand.streamed:
            return over_chunks(self.operand, _chunk_misfit, factors, core, (None,))[0]
        mode = min(factors, key=lambda m: factors[m].shape[1] / factors[m].shape[2])
        losses = []
        for start in range(len(core)):
            own = {m: factor[start, None] for m, factor in factors.items()}
            design = expanded(core[start, None], own, mode)[0]
            losses.append(self.operand.misfit(design, own[mode][0], mode))
        return np.array(losses)


def _leading_product(factor: Array, rows: Array) -> Array:
    """``factor @ rows @ rows.T``. Few long rows first lose all but their leading directions.

    That makes a step of the power method exact. It would be slow there, since noise gives all
    directions of long rows nearly the same energy.
    """
    _, count, length = rows.shape
    if count > FEW_ROWS or length < LONG_ROWS * count:
        return factor @ rows @ rows.mT
    energy, directions = (own[..., -factor.shape[1] :] for own in np.linalg.eigh(rows @ rows.mT))
    return factor @ (directions * energy[:, None]) @ directions.mT


def _chunk_reduced(chunk: Dense, factors: Factors, core: None) -> list[Array]:
    return [reduced(chunk, factors)]


def _chunk_target(mode: int, chunk: Data, factors: Factors, core: Array) -> list[Array]:
    return [View(chunk).target(factors, core, mode)]


def _chunk_powered(mode: int, chunk: Data, factors: Factors, core: None) -> list[Array]:
    view = View(chunk)
    return [view.target(factors, view.projected(factors, mode), mode)]


def _chunk_misfit(chunk: Data, factors: Factors, core: Array) -> list[Array]:
    return [View(chunk).misfit(factors, core)]
