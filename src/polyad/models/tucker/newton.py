"""The damped Gauss-Newton step of a core times loadings.

The modes interact only through the part of each step that lies in the span of its loadings. So the
step follows from Σ rank² unknowns, however long the modes are, once each slab's own parameters are
eliminated. Weights enter the slopes exactly, and the curvature as an outer product.
"""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from polyad.constraints import Block
from polyad.engine import State
from polyad.linalg import Array, identity, khatri_rao, norms, times_rows
from polyad.models.multilinear.newton import MOST_DIRECT_UNKNOWNS, STEP_OVERHEAD
from polyad.models.multilinear.tangent import Tangent
from polyad.models.tucker.core import Core
from polyad.models.tucker.equations import CoreEquations, loading_equations
from polyad.models.tucker.products import Factors, transformed
from polyad.models.tucker.view import View

MOST_ENTRIES = 3e7
"""The derivatives of all starts are held at once, so this bounds the memory of a step."""


def core_newton_cost(core: Core, sweep: float, starts: int) -> float:
    """Roughly how many sweeps one step is worth."""
    layout = core.layout
    unknowns, cells = sum(rank**2 for rank in layout.ranks), prod(layout.ranks)
    rows = unknowns + core.local_count
    entries = starts * layout.slabs * rows * cells
    if unknowns > MOST_DIRECT_UNKNOWNS or entries > MOST_ENTRIES:
        return np.inf
    work = entries * (rows + 50) + starts * (unknowns**3 + layout.slabs * core.local_count**3)
    return 3 + work / (STEP_OVERHEAD + starts * sweep)


def _common_derivatives(grid: Array, triangles: Sequence[Array], shared: Array) -> Array:
    """The derivatives of core × triangles in the triangles' entries, and then the ``shared`` ones.

    The core is (start, slab, component, component, …), and the result (start, slab, cell, unknown).
    """
    derivatives, by_axis = [], dict(enumerate(triangles, 1))
    for axis, triangle in by_axis.items():
        rank = triangle.shape[1]
        partial = np.moveaxis(transformed(grid, by_axis, axis), axis + 1, 2)
        same = identity(rank).reshape(rank, *[1] * (axis - 1), rank, *[1] * (len(triangles) - axis))
        spread = np.expand_dims(partial, (3, axis + 3)) * same
        derivatives.append(spread.reshape(*grid.shape[:2], rank**2, -1))
    return np.ascontiguousarray(np.concatenate([*derivatives, shared], axis=2).mT)


def core_newton_step(
    view: View,
    blocks: Mapping[int, Block],
    core: Core,
    factors: Factors,
    parameters: State,
    damping: Array,
) -> State:
    """The state after one step."""
    roots = [np.sqrt(own) for own in view.operand.level_weights()]
    roots = roots if view.operand.weighted else [np.ones(size) for size in view.shape]
    bases, triangles = zip(*(_spanned(factor * roots[mode]) for mode, factor in factors.items()))
    equations, value = CoreEquations(view, factors, core.layout), core.value(parameters)
    slabs, shared_slope = _within_spans(core, parameters, equations, triangles, roots, damping)
    modes, edge = [], 0
    for (mode, block), basis in zip(blocks.items(), bases):
        slope, entries = (
            _slope(view, block, factors, value, mode),
            slice(edge, edge + block.rank**2),
        )
        modes.append(
            _Mode(block, factors[mode], slope, roots[mode], basis, slabs, entries, damping)
        )
        edge = entries.stop
    # Each mode moves as it would alone, less its response to the pull of all the others.
    links, response = slabs.curvature, np.zeros(slabs.curvature.shape)
    for own in modes:
        response[:, own.entries, own.entries] = own.response
        links[:, own.entries, own.entries] -= slabs.whole[:, own.entries, own.entries]
    unit, scale = identity(shared_slope.shape[1]), slabs.scale[:, edge:, None]
    response[:, edge:, edge:] = unit
    links[:, edge:, edge:] += (damping - 1)[:, None, None] * unit
    alone = np.concatenate([*(own.alone for own in modes), shared_slope / scale], axis=1)
    system = identity(links.shape[1]) + response @ links
    step = np.linalg.solve(system, alone - response @ slabs.pull)
    pulls = links @ step + slabs.pull
    moved = core.moved(parameters, slabs.step(step), (step[:, edge:] / scale)[..., 0])
    return (*(own.moved(pulls) for own in modes), *moved)


def _within_spans(
    core: Core,
    parameters: State,
    equations: CoreEquations,
    triangles: Sequence[Array],
    roots: Sequence[Array],
    damping: Array,
) -> tuple["_Slabs", Array]:
    """The system for the triangles and the core, and the slope in the core's shared parameters."""
    layout, value = core.layout, core.layout.flat(core.value(parameters))
    slab_roots = khatri_rao([np.ones(1), *(roots[mode] for mode in layout.whole)])[:, None]
    grid = (value * slab_roots).reshape(len(value), -1, *layout.ranks)
    places = np.unravel_index(core.live, layout.ranks)
    images = khatri_rao([own.mT[:, at] for own, at in zip(triangles, places)])[:, None]
    matrix, target = core.system(equations)
    slope = (target - times_rows(matrix, value[..., core.live].mT)).mT[..., None]
    local, shared = core.derivatives(parameters)
    rows = _common_derivatives(grid, triangles, shared @ images * slab_roots[..., None])
    slabs = _Slabs(local @ images * slab_roots[..., None], local @ slope, rows, damping)
    return slabs, (shared @ slope).sum(axis=1)


def _slope(view: View, block: Block, factors: Factors, core: Array, mode: int) -> Array:
    gram, target = loading_equations(view, factors, core, mode)
    if not block.linear:
        # The pull towards the exact update, unlike the gradient, vanishes at an optimum.
        target = times_rows(gram, block.update(gram, target, factors[mode])[0])
    return target - times_rows(gram, factors[mode])


def mixing_modes(core: Core) -> list[int] | None:
    """The modes whose components can mix with no change in the model; None if too large to tell.

    The test is local, at generic parameters, and takes the loadings as linearly independent.
    """
    layout = core.layout
    if core_newton_cost(core, 0.0, 1) == np.inf:
        return None
    parameters = core.drawn(1, np.random.default_rng(0), False)
    grid = layout.flat(core.value(parameters)).reshape(1, -1, *layout.ranks)
    units = [identity(rank)[None] for rank in layout.ranks]
    images = np.arange(prod(layout.ranks)) == core.live[:, None]
    local, shared = core.derivatives(parameters)
    rows = _common_derivatives(grid, units, shared @ images)
    slabs = _Slabs(local @ images, local[..., :1], rows, np.array([1e-12]))
    values, directions = np.linalg.eigh(slabs.curvature[0])
    moving = norms(directions[:, values < 1e-10]) > 1e-3
    parts = np.split(moving, np.cumsum(np.square(layout.ranks)))
    return [
        mode
        for mode, rank, own in zip(layout.modes, layout.ranks, parts)
        if own[identity(rank).ravel() == 0].any()
    ]


def _spanned(factor: Array) -> tuple[Array, Array]:
    """A (direction, level) basis and the (direction, component) triangle, padded to full rank."""
    basis, triangle = np.linalg.qr(factor.mT)
    if lacking := factor.shape[1] - triangle.shape[1]:
        basis = np.pad(basis, [(0, 0), (0, 0), (0, lacking)])
        triangle = np.pad(triangle, [(0, 0), (0, lacking), (0, 0)])
    return basis.mT, triangle


class _Slabs:
    """The system of the common unknowns, at unit scale, less what each slab can do on its own."""

    def __init__(self, local: Array, slope: Array, rows: Array, damping: Array) -> None:
        lengths = _nonzero(norms(local))[..., None]
        local = local / lengths
        own = local @ local.mT + damping[:, None, None, None] * identity(local.shape[2])
        # With a root of its inverse, what the slabs take is one product of a matrix with itself.
        root = np.linalg.inv(np.linalg.cholesky(own))
        self._root, self._slope = root / lengths.mT, root @ (slope / lengths)
        coupling, whole = root @ local @ rows, _stacked(rows).mT @ _stacked(rows)
        self.scale = _nonzero(np.sqrt(whole.diagonal(0, 1, 2)))
        self._coupling = coupling = coupling / self.scale[:, None, None]
        self.whole = whole / self.scale[:, None] / self.scale[..., None]
        self.curvature = self.whole - _stacked(coupling).mT @ _stacked(coupling)
        self.pull = _stacked(coupling).mT @ _stacked(self._slope)

    def step(self, common: Array) -> Array:
        """Each slab's own step, given the common one."""
        return (self._root.mT @ (self._slope - self._coupling @ common[:, None]))[..., 0]


def _stacked(rows: Array) -> Array:
    return rows.reshape(len(rows), rows.shape[1] * rows.shape[2], rows.shape[3])


def _nonzero(lengths: Array) -> Array:
    return lengths + (lengths == 0)


class _Mode:
    """What one mode would do ``alone``, and its ``response`` to a pull on its ``entries``."""

    def __init__(
        self,
        block: Block,
        factor: Array,
        slope: Array,
        roots: Array,
        basis: Array,
        slabs: _Slabs,
        entries: slice,
        damping: Array,
    ) -> None:
        starts, rank, _ = factor.shape
        reach = slabs.scale[:, entries][:, ::rank]
        cosines = slabs.whole[:, entries, entries][:, ::rank, ::rank]
        self.entries, self._factor, self._basis = entries, factor, basis
        self._tangent = Tangent(block, factor, factor, None, reach, cosines, damping)
        self._scale = reach[..., None] * roots
        self._slope = slope / self._scale
        self.alone = (self._tangent.solve(self._slope) @ basis.mT).reshape(starts, -1, 1)
        response = self._tangent.response(basis, basis @ basis.mT)
        by_entry = response.reshape(starts, rank, rank, -1).swapaxes(1, 2)
        self.response = by_entry.reshape(response.shape)

    def moved(self, pulls: Array) -> Array:
        """The loadings after the step."""
        pull = pulls[:, self.entries].reshape(*self._factor.shape[:2], -1)
        return self._factor + self._tangent.solve(self._slope - pull @ self._basis) / self._scale
