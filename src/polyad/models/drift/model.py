"""PARAFAC with profiles that are shifted or warped along one mode."""

from dataclasses import dataclass, field, replace
from math import prod
from numbers import Integral, Real
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Block, Closure, Constraint, Fixed, NonNeg, Smooth
from polyad.constraints.shape import Shape
from polyad.errors import InputError, whole_number
from polyad.labels import Labels, Mode
from polyad.linalg import Array
from polyad.memory import require_memory
from polyad.models.base import Model
from polyad.models.checks import (
    checked_rank,
)
from polyad.models.drift.fit import DriftFit
from polyad.models.drift.layout import Layout, Parts
from polyad.models.drift.plan import DriftPlan
from polyad.models.drift.profiles import require_attainable
from polyad.models.drift.solve import working_bytes
from polyad.models.drift.timeline import Timeline
from polyad.models.initial import given_loadings
from polyad.models.options import Options

FEWEST_LEVELS = 4


@dataclass(frozen=True, eq=False, repr=False)
class DriftModel(Model[DriftFit]):
    """What shifts and warps share. A shift is a warp with a single node."""

    rank: int
    along: Mode = field(kw_only=True)
    by: Any = field(kw_only=True)
    synchronized: bool = field(default=False, kw_only=True)
    max_shift: float | None = field(default=None, kw_only=True)

    contracts_only, streams = True, False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(rank=checked_rank(self.rank))
        several = isinstance(self.by, list | tuple)
        by = tuple(self.by) if several else (self.by,)
        if not by or not all(isinstance(mode, str | Integral) for mode in (self.along, *by)):
            raise InputError(
                "along must be a mode and by one mode or several, by name or by position, not "
                f"{self.along!r} and {self.by!r}"
            )
        if not isinstance(self.synchronized, bool | np.bool_):
            raise InputError(f"synchronized must be True or False, not {self.synchronized!r}")
        self._set(by=by if several else self.by, synchronized=bool(self.synchronized))
        limit: Any = self.max_shift
        if limit is not None:
            number = isinstance(limit, Real) and not isinstance(limit, bool | np.timedelta64)
            if not number or not 0 < limit < np.inf:
                raise InputError(
                    "max_shift must be a positive number in the units of the axis (seconds for "
                    f"dates), not {limit!r}"
                )
            self._set(max_shift=float(limit))

    @staticmethod
    def fit_type() -> type[DriftFit]:
        return DriftFit

    def roles(self, labels: Labels) -> tuple[int, tuple[int, ...]]:
        """The positions of the ``along`` mode and of the ``by`` modes."""
        along = labels.position(self.along)
        by = tuple(map(labels.position, self.by if isinstance(self.by, tuple) else (self.by,)))
        if len({along, *by}) <= len(by):
            raise InputError(
                f"along and by must name different modes, each once, not {self.along!r} and "
                f"{self.by!r}"
            )
        return along, by

    def _nodes(self, line: Timeline, cells: Cells) -> Array:
        return np.zeros(1)

    def _timeline(self, cells: Cells, along: int, constraints: tuple[Constraint, ...]) -> Timeline:
        axis = cells.axis(along)
        if len(np.unique(axis.points)) < FEWEST_LEVELS:
            raise InputError(
                f"mode {axis.name!r} needs at least {FEWEST_LEVELS} different levels with observed "
                "cells for profiles to move along it"
            )
        knots, shaped = None, any(isinstance(own, Shape) for own in constraints)
        allowed = NonNeg | Shape if shaped else NonNeg | Fixed | Closure
        for constraint in constraints:
            if isinstance(constraint, Smooth) and constraint.components is None and knots is None:
                knots = _smooth_knots(constraint, cells, along)
            elif not isinstance(constraint, allowed):
                raise InputError(
                    f"{constraint} cannot bind mode {axis.name!r}, along which profiles move; it "
                    "takes NonNeg, one Smooth for all components, and either Unimodal and "
                    "Monotone or Fixed and Closure"
                )
        line = Timeline.of(axis.positions, self.max_shift, knots)
        return replace(line, nodes=self._nodes(line, cells))

    def _plan(self, cells: Cells, options: Options, init: Any) -> DriftPlan:
        (along, by), bound = self.roles(cells.labels), self.constraints_by_mode(cells.labels)
        line = self._timeline(cells, along, bound[along])
        bound[along] = tuple(c for c in bound[along] if not isinstance(c, Smooth))
        blocks = [Block(cells.axis(mode), self.rank, own) for mode, own in enumerate(bound)]
        fitted, observed = line.at(line.times[blocks[along].axis.used]), cells.count
        layout = Layout(along, by, self.synchronized, fitted, blocks, observed)
        require_attainable(layout)
        if layout.groups < 2:
            raise InputError(f"delays need at least two levels of {self.by!r} with observed cells")
        if observed < layout.parameters:
            raise InputError(
                f"too few observed cells: there are {observed}, and the model has "
                f"{layout.parameters} parameters; lower the rank, or synchronise the components"
            )
        weighted = cells.weights is not None or observed < prod(layout.shape)
        require_memory(
            working_bytes(layout, options.starts, weighted),
            f"a fit of {self.rank} moving components from {options.starts} starts",
            "lower the rank or the number of starts, or select fewer cells",
        )
        return DriftPlan(self, cells, line, layout, options, self._start(init, cells, layout))

    def _start(self, init: Any, cells: Cells, layout: Layout) -> str | dict[int, Array] | Parts:
        given = given_loadings(init, cells, self.rank)
        if not isinstance(init, DriftFit):
            return given
        earlier = init.layout(cells)
        nodes, line = earlier.line.nodes, layout.line
        if (
            (earlier.along, earlier.by) != (layout.along, layout.by)
            or len(earlier.movers) > len(layout.movers)
            or not (len(nodes) == 1 or np.array_equal(nodes, line.nodes))
        ):
            return given
        parts = init.parts(earlier)
        coefficients = parts.factors[layout.along]
        if not np.array_equal(earlier.line.knots, line.knots):
            coefficients = earlier.line.at(line.centres).curves(coefficients)[:, :, 0]
        return parts.having(layout.along, coefficients)


def _smooth_knots(smooth: Smooth, cells: Cells, along: int) -> Array:
    axis = cells.axis(along)
    count = len(smooth.basis(axis)) - 4
    inner = smooth.knots
    if not isinstance(inner, tuple):
        inner = np.quantile(np.unique(axis.points), np.linspace(0, 1, count + 2)[1:-1])
    return np.unique([axis.positions.min(), *inner, axis.positions.max()])


@dataclass(frozen=True, eq=False, repr=False)
class Shifted(DriftModel):
    """PARAFAC whose profiles are delayed along one mode, by an amount that varies over others.

    Parameters
    ----------
    rank
        The number of components. The data may have two modes or more.
    along
        The mode along which profiles move. Delays are in the units of its coordinate.
    by
        The mode over which delays vary, or several: ``("sample", "variable")`` gives each fibre
        its own.
    synchronized
        Whether all components share each delay.
    max_shift
        The largest delay, either way from the mean. The default is half the length of the axis.
    constraints, preprocess, offsets, scaling, sample_mode
        As for ``Parafac``. The ``along`` mode takes every constraint but Orthogonal.

    Examples
    --------
    >>> import polyad
    >>> truth = polyad.simulate.chromatograms(10, 40, 12, peaks=2, synchronized=True)
    >>> fit = polyad.Shifted(2, along="time", by="sample", synchronized=True).fit(truth.data)
    >>> bool(abs(fit.shifts - truth.shifts).max() < 0.2)
    True
    """

    name = "shifted"


@dataclass(frozen=True, eq=False, repr=False)
class Warped(DriftModel):
    """PARAFAC whose profiles are stretched piece by piece, in a way that varies over other modes.

    It starts from the solution of ``Shifted``, and never fits worse.

    Parameters
    ----------
    rank, along, by, synchronized, max_shift
        As for ``Shifted``. ``max_shift`` limits the move of each node.
    segments
        The number of equal parts of the axis. Every node moves, the two ends too.
    constraints, preprocess, offsets, scaling, sample_mode
        As for ``Shifted``.

    Examples
    --------
    >>> import polyad
    >>> data = polyad.simulate.chromatograms(10, 40, 12, peaks=2, synchronized=True, warp=2).data
    >>> model = polyad.Warped(2, along="time", by="sample", segments=3, synchronized=True)
    >>> model.fit(data).warps.sizes["node"]
    4
    """

    name = "warped"

    segments: int = field(default=4, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(segments=whole_number(self.segments, "segments"))

    def _nodes(self, line: Timeline, cells: Cells) -> Array:
        if "node" in cells.labels.modes:
            raise InputError("a mode cannot be called 'node', which warps use; rename it")
        if self.segments > (most := (len(line.times) - 1) // 2):
            raise InputError(
                f"segments must be at most {most} on an axis of {len(line.times)} levels, not "
                f"{self.segments}"
            )
        return np.linspace(0, line.times.max(), self.segments + 1)
