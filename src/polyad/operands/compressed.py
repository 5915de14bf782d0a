"""A small stand-in for the data: a sequentially truncated higher-order SVD."""

from collections.abc import Sequence
from math import prod

import numpy as np

from polyad.devices import Large, on_host
from polyad.engine.journal import once
from polyad.linalg import Array, Remembered
from polyad.operands.base import Operand
from polyad.operands.dense import Dense
from polyad.operands.products import cross, multiply
from polyad.operands.sketch import sketched
from polyad.operands.weighted import Weighted

WHOLE = 10**9
"""A rank at which ``compress`` leaves a mode as it is."""
SPARE_DIRECTIONS = 3
LONGEST_EXACT_MODE = 80
SKETCH_FROM_CELLS = 10**6
FILL_ROUNDS = 4

Bases = Sequence[Array | None]


class Compressed(Operand):
    """A core with orthonormal ``bases`` (direction, level); None is a mode that was left whole.

    Factors are in the core's coordinates, except on the ``expanded`` modes. Those keep their
    real levels, which is what a constraint needs. ``total`` is that of the data, so a loss here
    is the real loss of any factors that lie within the bases.
    """

    def __init__(
        self, core: Dense, bases: Bases, total: float, expanded: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.core, self.bases, self.total = core, bases, total
        self._outer = {m: basis for m in expanded if (basis := bases[m]) is not None}
        self.shape = tuple(
            self._outer[mode].shape[1] if mode in self._outer else size
            for mode, size in enumerate(core.shape)
        )
        self._reduced = Remembered()

    def expanding(self, modes: Sequence[int]) -> "Compressed":
        """The same approximation, with real levels on the given modes."""
        return Compressed(self.core, self.bases, self.total, modes)

    def lift(self, factor: Array, mode: int) -> Array:
        """A factor of this operand, on the levels of the data."""
        basis = self.bases[mode]
        return factor if basis is None or mode in self._outer else factor @ basis

    def lower(self, factor: Array, mode: int) -> Array:
        """A factor on the levels of the data, as one of this operand."""
        basis = self.bases[mode]
        return factor if basis is None or mode in self._outer else factor @ basis.mT

    def cost(self, rank: int) -> float:
        return self.core.cost(rank)

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        if not self._outer:
            return self.core.contract(factors, mode)
        result = self.core.contract(self._in_core(factors), mode)
        return result @ self._outer[mode] if mode in self._outer else result

    def _in_core(self, factors: Sequence[Array]) -> list[Array]:
        reduced = list(factors)
        for mode in self._outer:
            reduced[mode] = self._reduced.of(
                mode, factors[mode], lambda f, m: f @ self._outer[m].mT
            )
        return reduced

    def residual(self, factors: Sequence[Array]) -> Array:
        reduced = self._in_core(factors)
        loss = self.core.residual(reduced) + max(self.total - self.core.total, 0.0)
        # What sticks out of the bases, one mode after the other, is all error.
        grams = [factor @ factor.mT for factor in factors]
        for mode, basis in self._outer.items():
            outside = factors[mode] - reduced[mode] @ basis
            grams[mode] = outside @ outside.mT
            loss += abs(np.prod(grams, axis=0).sum(axis=(1, 2)))
            grams[mode] = reduced[mode] @ reduced[mode].mT
        return loss


def compress(
    operand: Dense | Weighted, ranks: Sequence[int], rng: np.random.Generator
) -> Compressed:
    """Approximate the data with a few more directions in each mode than ``ranks``."""
    if isinstance(operand, Dense):
        core, bases = _truncate(operand, ranks, SPARE_DIRECTIONS, rng)
        return Compressed(Dense(core), bases, operand.total)
    return compress(_filled(operand, ranks, rng), ranks, rng)


def _filled(operand: Weighted, ranks: Sequence[int], rng: np.random.Generator) -> Dense:
    """The data with a rough low-rank guess in cells of little weight. Good only for starts."""
    filled, fill = operand.filler()
    # Directions are added round by round, or they would be spent on the holes themselves.
    for stage in [*range(1, FILL_ROUNDS), *[FILL_ROUNDS] * 2]:
        core, bases = _truncate(filled, [-(-r * stage // FILL_ROUNDS) for r in ranks], 0, rng)
        del filled
        filled = fill(core, bases)
    return filled


def _truncate(
    operand: Dense, ranks: Sequence[int], spare: int, rng: np.random.Generator
) -> tuple[Array, Bases]:
    method = sketched if operand.streamed else _mode_by_mode
    return once(lambda: method(operand, ranks, spare, rng), rng, list(ranks), spare)


def _mode_by_mode(
    operand: Dense, ranks: Sequence[int], spare: int, rng: np.random.Generator
) -> tuple[Array, Bases]:
    values = operand.values
    bases: list[Array | None] = []
    for mode, rank in enumerate(ranks):
        if rank + spare < operand.shape[mode]:
            basis = leading_directions(values, mode, rank, rank + spare, rng)
            values = multiply(basis, values, mode)
            bases.append(basis)
        else:
            bases.append(None)
    return on_host(values), bases


def leading_directions(
    values: Large, mode: int, rank: int, count: int, rng: np.random.Generator
) -> Array:
    """An orthonormal (direction, level) basis of ``count`` strong directions along a mode."""
    size = values.shape[mode]
    others = values.shape[mode + 1 :]
    sketches = prod(values.shape) >= SKETCH_FROM_CELLS and max(others, default=0) >= 8 * count
    # The cross-product takes size / 2 multiplications a cell, and two power steps take 4 count.
    cheap = not sketches and size <= 8 * count and prod(values.shape) >= 4 * size**2
    if cheap or size <= max(LONGEST_EXACT_MODE, 4 * count):
        return np.linalg.eigh(cross(values, values, mode))[1].mT[::-1][:count].copy()
    basis = rng.standard_normal((count, size))
    if sketches:
        # Mixing another mode down at random takes one pass, and every cell still counts.
        mixing = rng.standard_normal((count + SPARE_DIRECTIONS, max(others)))
        sketch = multiply(mixing, values, mode + 1 + others.index(max(others)))
        basis = _power_steps(sketch, mode, basis, 3)
        seen = multiply(basis, sketch, mode)
        energy = np.linalg.eigvalsh(cross(seen, seen, mode))[::-1]
        if energy[rank - 1] > 1.5 * energy[-1]:
            return basis
    return _power_steps(values, mode, basis, 2)


def _power_steps(values: Large, mode: int, basis: Array, steps: int) -> Array:
    for _ in range(steps):
        basis = np.linalg.qr(cross(values, multiply(basis, values, mode), mode))[0].mT
    return np.ascontiguousarray(basis)
