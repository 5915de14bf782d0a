"""Operands over Dask arrays. Each contraction is the sum of those of the chunks' own operands."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import prod
from operator import is_, methodcaller
from typing import Any

import numpy as np

from polyad.chunks import Axes, Job, Where, cut, levels, mapped, summed
from polyad.devices import HOST, Large, Space, on_host
from polyad.linalg import Array, Remembered, without
from polyad.operands.base import Operand
from polyad.operands.dense import Dense
from polyad.operands.products import expanded
from polyad.operands.weighted import Filler, Weighted, doubts, usual_weight


class _Streaming(Operand):
    """What both kinds share. Every method that is not remembered costs one pass."""

    streamed = True
    _own_grams = False
    """Whether the Gram matrices need the chunks too."""
    summed: Callable[[Job, Sequence[Axes]], list[Array]]

    @cached_property
    def _known(self) -> dict[int, tuple[list[Array], list[Array]]]:
        return {}

    def _sum(self, job: Job, axes: Axes = ()) -> Array:
        return self.summed(lambda where: partial(_listed, job(where)), [axes])[0]

    @cached_property
    def total(self) -> float:  # type: ignore[override]
        return float(self._sum(lambda _: _total))

    def expect(self, factors: Sequence[Array], modes: Sequence[int]) -> None:
        known, grams = self._known, self._own_grams
        modes = [
            m
            for m in modes
            if m not in known or not all(map(is_, known[m][0], without(factors, m)))
        ]
        if modes:
            axes = [[(None, None, m), (None, m, None, None)][: 1 + grams] for m in modes]
            found = self.summed(
                lambda where: partial(_equations, levels(factors, where), modes, grams),
                [own for pair in axes for own in pair],
            )
            for place, mode in enumerate(modes):
                known[mode] = without(factors, mode), found[place * (1 + grams) :][: 1 + grams]

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        self.expect(factors, [mode])
        return self._known[mode][1][0]

    def residual(self, factors: Sequence[Array], weights: None = None) -> Array:
        return self._sum(lambda where: methodcaller("residual", levels(factors, where)), [None])

    def misfit(self, partial: Array, matrix: Array, mode: int, weights: None = None) -> float:
        def job(where: Where) -> Callable[..., Any]:
            own = matrix[:, where[mode]]
            return methodcaller("misfit", _across(partial, where, mode), own, mode)

        return float(self._sum(job))


class Streamed(_Streaming, Dense):
    """A complete Dask array. Each chunk is worked on in ``space``."""

    def __init__(self, values: Large, total: float | None = None, space: Space = HOST) -> None:
        super().__init__(values, total)
        self._chunk_space = space

    def summed(self, job: Job, axes: Sequence[Axes]) -> list[Array]:
        return summed(self.values, lambda at: partial(_dense, job(at), self._chunk_space), axes)

    def reduced(self, matrices: Sequence[Array | None]) -> Array:
        axes = [mode if matrix is None else None for mode, matrix in enumerate(matrices)]
        return self._sum(lambda where: methodcaller("reduced", levels(matrices, where)), axes)

    def cross(self, other: Array, mode: int) -> Array:
        return self._sum(
            lambda where: methodcaller("cross", _across(other, where, mode), mode), (mode, None)
        )


class StreamedWeighted(_Streaming, Weighted):
    """A Dask array with NaN in its gaps, and NumPy ``weights`` of length one where constant.

    Without ``own_gaps`` the weights are zero wherever a cell is missing, so that the Gram matrices
    need no pass.
    """

    def __init__(self, cells: Large, weights: Array, own_gaps: bool, space: Space = HOST) -> None:
        Operand.__init__(self)
        self._cells, self._given, self._own_grams = cells, weights, own_gaps
        self.shape, self.space, self._chunk_space = cells.shape, HOST, space
        self.values = self._mapped(lambda _: _values)
        self.scaled = Streamed(self._mapped(lambda _: _scaled), space=space)
        self.weights = self._mapped(lambda _: _weights) if own_gaps else weights.astype(float)
        self.mask = Streamed(self.weights, space=space) if own_gaps else Dense(self.weights)
        self._squares = Remembered()

    def _tasks(self, job: Job, space: Space) -> Job:
        return lambda where: partial(_weighted, job(where), cut(self._given, where), space)

    def _mapped(self, job: Job) -> Large:
        return mapped(self._cells, self._tasks(job, HOST))

    def summed(self, job: Job, axes: Sequence[Axes]) -> list[Array]:
        return summed(self._cells, self._tasks(job, self._chunk_space), axes)

    def gram(self, factors: Sequence[Array], mode: int) -> Array:
        if not self._own_grams:
            return Weighted.gram(self, factors, mode)
        self.expect(factors, [mode])
        return self._known[mode][1][1]

    def mean_weights(self) -> list[Array]:
        if not self._own_grams:
            return super().mean_weights()
        sums = self.summed(lambda _: _weight_sums, [(mode,) for mode in range(len(self.shape))])
        return [own * (len(own) / prod(self.shape)) for own in sums]

    def curvature(self, factors: Sequence[Array], steps: Sequence[Array]) -> list[Array]:
        if not self._own_grams:
            return self._curvature_from_weights(factors, steps)
        return self.summed(
            lambda at: methodcaller("curvature", levels(factors, at), levels(steps, at)),
            [(None, None, mode) for mode in range(len(self.shape))],
        )

    def filler(self) -> tuple[Dense, Filler]:
        usual = usual_weight(self._given)

        def filled(core: Array, bases: Sequence[Array | None]) -> Dense:
            def job(where: Where) -> Callable[..., Any]:
                own = tuple(at if b is None else slice(None) for at, b in zip(where, bases))
                return partial(_filled, usual, core[own], levels(bases, where))

            return Streamed(self._mapped(job), space=self._chunk_space)

        trusted, trust = self.summed(lambda _: partial(_trust, usual), [(), ()])
        mean = np.full([1] * len(self.shape), trusted / trust)
        return filled(mean, [np.ones((1, size)) for size in self.shape]), filled


def _across(array: Array, where: Where, mode: int) -> Array:
    """A chunk's part of an array that has directions instead of levels on one mode."""
    return array[(*where[:mode], slice(None), *where[mode + 1 :])]


def _dense(task: Callable[[Dense], Any], space: Space, chunk: Array) -> Any:
    return task(Dense(space.put(np.ascontiguousarray(chunk))))


def _weighted(task: Callable[[Weighted], Any], weights: Array, space: Space, chunk: Array) -> Any:
    return task(Weighted.with_gaps(space.put(np.ascontiguousarray(chunk)), weights))


def _listed(task: Callable[[Any], Any], part: Any) -> list[Any]:
    return [task(part)]


def _total(part: Operand) -> float:
    return part.total


def _values(part: Weighted) -> Array:
    return part.values


def _scaled(part: Weighted) -> Array:
    return part.scaled.values


def _weights(part: Weighted) -> Array:
    return np.broadcast_to(part.weights, part.shape)


def _weight_sums(part: Weighted) -> list[Array]:
    means = zip(part.mean_weights(), part.shape)
    return [np.broadcast_to(mean * (prod(part.shape) / size), size) for mean, size in means]


def _equations(
    factors: Sequence[Array], modes: Sequence[int], grams: bool, part: Operand
) -> list[Array]:
    found = []
    for mode in modes:
        found.append(part.contract(factors, mode))
        if grams:
            gram = part.gram(factors, mode)
            shape = len(gram), part.shape[mode], *gram.shape[-2:]
            found.append(np.broadcast_to(gram if gram.ndim == 4 else gram[:, None], shape))
    return found


def _trust(usual: float, part: Weighted) -> list[Array]:
    xp, trust = part.space.xp, 1 - doubts(part.weights, usual)
    return [on_host(xp.sum(part.values * trust)), on_host(xp.mean(trust)) * prod(part.shape)]


def _filled(usual: float, core: Array, bases: Sequence[Array | None], part: Weighted) -> Array:
    guess = expanded(core, bases) - part.values
    guess *= doubts(part.weights, usual)
    guess += part.values
    return guess
