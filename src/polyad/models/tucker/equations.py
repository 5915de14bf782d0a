"""The normal equations of a mode's loadings and of the core. They are exact under any weights."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import prod

import numpy as np

from polyad.linalg import Array, per_level, product
from polyad.models.tucker.products import (
    Factors,
    expanded,
    grams,
    slab_products,
    transformed,
    triangle,
    unfolded,
)
from polyad.models.tucker.view import View, crossed, over_chunks, reduced
from polyad.operands import Data, Dense
from polyad.operands.weighted import pair_places


class Layout:
    """A core as (start, slab, cell): slabs run over the modes left whole, cells over the rest."""

    def __init__(self, shape: Sequence[int], modes: Sequence[int]) -> None:
        self.shape, self.modes = tuple(shape), list(modes)
        self.whole = [mode for mode in range(len(shape)) if mode not in modes]
        self.ranks = tuple(shape[mode] for mode in modes)
        self.slabs = prod(shape[mode] for mode in self.whole)
        self._order = [0, *(mode + 1 for mode in (*self.whole, *modes))]

    def flat(self, core: Array) -> Array:
        """Any array with the core's modes. One that is constant along all whole ones has a slab."""
        moved, count = core.transpose(self._order), len(self.whole) + 1
        if prod(moved.shape[1:count]) > 1:
            whole = [self.shape[mode] for mode in self.whole]
            moved = np.broadcast_to(moved, (len(core), *whole, *moved.shape[count:]))
        return moved.reshape(len(core), -1, prod(moved.shape[count:]))

    def folded(self, flat: Array) -> Array:
        """The inverse of ``flat``."""
        moved = flat.reshape(len(flat), *(self.shape[axis - 1] for axis in self._order[1:]))
        return moved.transpose(np.argsort(self._order))


def _weighed_pairs(mask: Dense, factors: Factors) -> Array:
    """The weights, reduced on each factor's mode with the product of each pair of components."""
    pairs = {}
    for mode, factor in factors.items():
        rows, columns, _ = pair_places(factor.shape[1])
        own = factor[:, rows] * factor[:, columns]
        pairs[mode] = own.sum(axis=2, keepdims=True) if mask.shape[mode] == 1 else own
    return reduced(mask, pairs)


def _pair_index(ranks: Sequence[int], cells: Array) -> Array:
    """Where each two cells of a core with these ranks meet in the flat ``_weighed_pairs``."""
    index = np.zeros(1, int)
    for rank, at in zip(ranks, np.unravel_index(cells, ranks)):
        rows, _, places = pair_places(rank)
        index = index * len(rows) + places[at[:, None], at]
    return index


def loading_equations(view: View, factors: Factors, core: Array, mode: int) -> list[Array]:
    """The Gram matrix and the target for the loadings of ``mode``."""
    if view.mask is not None and view.mask.streamed:
        axes = (None, mode, None, None), (None, None, mode)
        return over_chunks(view.operand, partial(_chunk_equations, mode), factors, core, *axes)
    return [_loading_gram(view.mask, factors, core, mode), view.target(factors, core, mode)]


def _chunk_equations(mode: int, chunk: Data, factors: Factors, core: Array) -> list[Array]:
    gram, target = loading_equations(View(chunk), factors, core, mode)
    return [np.broadcast_to(per_level(gram), (*target.mT.shape, target.shape[1])), target]


def _loading_gram(mask: Dense | None, factors: Factors, core: Array, mode: int) -> Array:
    if mask is None:
        return slab_products(transformed(core, grams(factors), mode), core, mode)
    rank, levels, cells = core.shape[mode + 1], mask.shape[mode], core[0].size
    # The two orders of contraction differ in the size of what they hold on the way.
    held = levels * (cells // rank) ** 2, rank**2 * mask.size / levels
    through_core = len(factors) == len(mask.shape) and held[0] < held[1]
    gram = (_through_core if through_core else _through_levels)(mask, factors, core, mode)
    return gram[:, 0] if gram.shape[1] == 1 else gram


def _through_core(mask: Dense, factors: Factors, core: Array, mode: int) -> Array:
    """Each level's matrix for the cells of a slab of the core, and then the slabs on both sides."""
    others = {m: factor for m, factor in factors.items() if m != mode}
    slabs, ranks = unfolded(core, mode)[:, None], [own.shape[1] for own in others.values()]
    matrix = unfolded(_weighed_pairs(mask, others), mode)
    return slabs @ matrix[..., _pair_index(ranks, np.arange(prod(ranks)))] @ slabs.mT


def _through_levels(mask: Dense, factors: Factors, core: Array, mode: int) -> Array:
    """The slabs of the core on the levels of the other modes, and then their weighted products."""
    constant = [other for other, size in enumerate(mask.shape) if size == 1 and other != mode]
    # Along a mode in which the weights are constant, only the factor's inner products matter.
    short = {m: triangle(f) if m in constant else f for m, f in factors.items()}
    design = expanded(core, short, mode)
    rows, columns, places = pair_places(core.shape[mode + 1])
    pairs = design.take(rows, mode + 1)
    pairs *= design.take(columns, mode + 1)
    if constant:
        pairs = pairs.sum(axis=tuple(other + 1 for other in constant), keepdims=True)
    return crossed(mask, pairs, mode).mT[..., places]


class CoreEquations:
    """The normal equations of the core for given factors."""

    def __init__(self, view: View, factors: Factors, layout: Layout) -> None:
        self.factors, self.layout = factors, layout
        self.target = view.projected(factors, layout.modes[0])
        self.mask = view.mask

    @cached_property
    def grams(self) -> dict[int, Array]:
        """Without weights, the matrix is the Kronecker product of these."""
        return grams(self.factors)

    def matrix(self, cells: Array) -> Array:
        """The (start, slab, cell, cell) matrix of some cells, with one slab if all share it."""
        layout = self.layout
        if self.mask is not None:
            pairs = layout.flat(_weighed_pairs(self.mask, self.factors))
            return pairs[..., _pair_index(layout.ranks, cells)]
        places = zip(layout.modes, np.unravel_index(cells, layout.ranks))
        return product([self.grams[m].take(at, 1).take(at, 2) for m, at in places])[:, None]

    def operator(self) -> Callable[[Array], Array]:
        """The product of the matrix with a core, without the matrix."""
        mask, factors = self.mask, self.factors
        if mask is None:
            return lambda core: transformed(core, self.grams)
        if mask.streamed:
            axes = None, *(None if mode in factors else mode for mode in range(len(mask.shape)))
            return lambda core: over_chunks(mask, _weighed, factors, core, axes)[0]
        return _weighing(mask, factors)


def _weighing(mask: Dense, factors: Factors) -> Callable[[Array], Array]:
    """The ``operator`` under weights. One pass over them serves any number of cores."""
    mode = min(factors, key=lambda m: factors[m].shape[1] ** 2 / mask.shape[m])
    pairs = _weighed_pairs(mask, {mode: factors[mode]})
    pairs, places = np.moveaxis(pairs, mode + 1, 1), pair_places(factors[mode].shape[1])[2]

    def times(core: Array) -> Array:
        design = np.moveaxis(expanded(core, factors, mode), mode + 1, 1)
        rows = [np.einsum("sr...,sr...->s...", pairs[:, own], design) for own in places]
        return transformed(np.stack(rows, mode + 1), factors, mode)

    return times


def _weighed(mask: Dense, factors: Factors, core: Array) -> list[Array]:
    return [_weighing(mask, factors)(core)]
