"""How the parameters of a core are updated."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polyad.constraints import Axis, Block, NonNeg
from polyad.engine import State
from polyad.linalg import TINY, Array, identity, per_level, solve_rows, times_rows
from polyad.models.tucker.equations import CoreEquations, Layout
from polyad.models.tucker.products import transformed

MOST_DIRECT_CELLS = 300
"""Solving for more cells at once costs more than a few conjugate-gradient steps."""
MOST_DIRECT_ENTRIES = 2e7
"""The entries that one start's matrices may have, over all slabs."""
MOST_DIRECT_BOUNDED_CELLS = 64
"""A larger non-negative core without a pattern gains more from cheap steps than exact ones."""
GRADIENT_STEPS = 8
"""In each sweep. The loadings change next, so an exact core would be wasted."""


class Derivatives(NamedTuple):
    """The derivatives of a core's live cells, as (start, slab, parameter, cell).

    A parameter that a constraint holds has zeros.
    """

    local: Array
    """In the parameters that each slab has to itself."""
    shared: Array


class Core(ABC):
    """A core as a function of some parameters, which are the last arrays of a state."""

    layout: Layout
    live: Array
    """The cells that are not zero in every slab."""
    local_count: int
    free = False
    """Whether it can take up any mixing of the components."""
    unpatterned = False
    """Whether every cell is estimated."""
    scalable = True
    """Whether its first array can carry the scale of the data."""
    changing: tuple[str, ...] = ()
    """As for a ``Problem``."""

    @abstractmethod
    def value(self, parameters: State) -> Array:
        """The core, with the modes of the data."""

    @abstractmethod
    def drawn(self, starts: int, rng: np.random.Generator, positive: bool) -> State:
        """Random parameters of about unit size."""

    @abstractmethod
    def updated(self, parameters: State, equations: CoreEquations, penalty: float) -> State:
        """Feasible parameters, with no more loss than the given ones if those are feasible."""

    @abstractmethod
    def derivatives(self, parameters: State) -> Derivatives:
        """What a Gauss-Newton step needs."""

    @abstractmethod
    def moved(self, parameters: State, local: Array, shared: Array) -> State:
        """The parameters after a (start, slab, parameter) and a (start, parameter) step."""

    @abstractmethod
    def influence(self, parameters: State, reach: Array) -> State:
        """How far each parameter moves the model, given that for each cell of the core."""

    def direct(self, weighted: bool) -> bool:
        """Whether the matrix of its normal equations is small enough to be formed."""
        entries = len(self.live) ** 2 * (self.layout.slabs if weighted else 1)
        return len(self.live) <= MOST_DIRECT_CELLS and entries <= MOST_DIRECT_ENTRIES

    def system(self, equations: CoreEquations, penalty: float = 0.0) -> tuple[Array, Array]:
        """The matrix of the live cells, and their (start, cell, slab) target."""
        matrix = equations.matrix(self.live)
        if penalty:
            matrix = matrix * (1 + penalty * identity(len(self.live)))
        target = self.layout.flat(equations.target)[..., self.live].mT
        return (matrix[:, 0] if matrix.shape[1] == 1 else matrix), target


class Patterned(Core):
    """The core is its own parameter. ``pattern`` is NaN where it is estimated."""

    def __init__(self, layout: Layout, pattern: Array, nonneg: bool) -> None:
        self.layout, self.pattern, self.nonneg = layout, pattern, nonneg
        self.open, self.fixed = np.isnan(pattern), np.nan_to_num(pattern)
        self.unpatterned, self.scalable = bool(self.open.all()), not self.fixed.any()
        self.free = self.unpatterned and not nonneg
        flat = layout.flat(pattern[None])[0]
        self.live = np.flatnonzero((flat != 0).any(axis=0))
        self._own = np.flatnonzero(np.isnan(flat[:, self.live]).any(axis=0))
        self._open = np.isnan(flat[:, self.live[self._own]])
        self._fixed = np.nan_to_num(flat[:, self.live].T)[None]
        self.local_count = len(self._own)

    @cached_property
    def _block(self) -> Block:
        return Block(Axis.plain(self.layout.slabs), self.local_count, [NonNeg()] * self.nonneg)

    def direct(self, weighted: bool) -> bool:
        large = self.unpatterned and self.nonneg and len(self.live) > MOST_DIRECT_BOUNDED_CELLS
        return not large and super().direct(weighted)

    def value(self, parameters: State) -> Array:
        return parameters[0]

    def drawn(self, starts: int, rng: np.random.Generator, positive: bool) -> State:
        values = rng.standard_normal((starts, *self.layout.shape))
        values *= abs(self.fixed).max() or 1.0
        return (self.feasible(abs(values) if positive or self.nonneg else values),)

    def feasible(self, core: Array) -> Array:
        """The nearest core that has the pattern."""
        return np.where(self.open, np.maximum(core, 0.0) if self.nonneg else core, self.fixed)

    def updated(self, parameters: State, equations: CoreEquations, penalty: float) -> State:
        weighted = equations.mask is not None
        if self.free and not weighted:
            return (_unweighted_solver(equations, penalty)(equations.target),)
        core = self.feasible(parameters[0])
        if not self.local_count:
            return (core,)
        if not self.direct(weighted or len(self._open) > 1):
            return (self._descended(core, equations),)
        (gram, target), own = self.system(equations, penalty), self._own
        if not self.scalable:
            fixed = np.broadcast_to(self._fixed, target.shape)
            target = target - times_rows(gram, fixed)
        gram, target = gram[..., own[:, None], own], target[:, own]
        if len(self._open) > 1:
            gram, target = _restricted(gram, target, self._open)
        found = self._block.update(gram, target, self.layout.flat(core)[..., self.live[own]].mT)[0]
        return (self.feasible(self._placed(found.mT)),)

    def _placed(self, values: Array) -> Array:
        flat = np.zeros((*values.shape[:2], np.prod(self.layout.ranks)))
        flat[..., self.live[self._own]] = values
        return self.layout.folded(flat)

    def _descended(self, core: Array, equations: CoreEquations) -> Array:
        """A few projected conjugate gradients, each with an exact line search."""
        times = equations.operator()
        solver = _unweighted_solver(equations, 0.0) if self.free else _diagonal_solver(equations)
        slope, direction, before = equations.target - times(core), np.zeros(core.shape), np.ones(1)
        for _ in range(GRADIENT_STEPS):
            loose = self.open & ((core > 0) | (slope > 0)) if self.nonneg else self.open
            pull = solver(slope * loose)
            size = _inner(pull, slope)
            direction, before = (pull + size / before * direction) * loose, size + TINY
            curved = times(direction)
            length = _inner(direction, slope) / (_inner(direction, curved) + TINY)
            if self.nonneg:
                step = self.feasible(core + length * direction) - core
                curved = times(step)
                length = np.clip(_inner(step, slope) / (_inner(step, curved) + TINY), 0, 1)
                core = core + length * step
            else:
                core = core + length * direction
            slope = slope - length * curved
        return core

    def derivatives(self, parameters: State) -> Derivatives:
        own = self.layout.flat(parameters[0])[..., self.live[self._own]]
        loose = self._open & ((own > 0) | (not self.nonneg))
        local = loose[..., None] * identity(len(self.live))[self._own]
        return Derivatives(local, local[:, :, :0])

    def moved(self, parameters: State, local: Array, shared: Array) -> State:
        return (parameters[0] + self._placed(local),)

    def influence(self, parameters: State, reach: Array) -> State:
        return (np.broadcast_to(reach, parameters[0].shape),)


def _restricted(gram: Array, target: Array, loose: Array) -> tuple[Array, Array]:
    """Normal equations whose solution is zero outside the (…, slab, cell) ``loose`` cells."""
    links = loose[..., None] & loose[..., None, :] | np.eye(loose.shape[-1], dtype=bool)
    return per_level(gram) * links, target * loose.mT


def _inner(first: Array, second: Array) -> Array:
    return (first * second).sum(axis=tuple(range(1, first.ndim)), keepdims=True)


def _diagonal_solver(equations: CoreEquations) -> Callable[[Array], Array]:
    squares = {m: gram * identity(gram.shape[1]) for m, gram in equations.grams.items()}
    diagonal = transformed(np.ones(equations.target.shape), squares) + TINY
    return lambda target: target / diagonal


def _unweighted_solver(equations: CoreEquations, penalty: float) -> Callable[[Array], Array]:
    inverses = {}
    for mode, gram in equations.grams.items():
        unit = identity(gram.shape[1])
        # A zero column must give a zero slab, and no overflow.
        alive = unit * (gram.diagonal(0, 1, 2) > 0)[:, None]
        inverses[mode] = solve_rows(gram * (1 + penalty * unit), alive)
    return lambda target: transformed(target, inverses)
