"""Tucker models: a core, and loadings on any of the modes."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Block, Constraint, Orthogonal
from polyad.description import FrozenMap, build, numbers
from polyad.engine import Search
from polyad.errors import InputError
from polyad.labels import Labels
from polyad.linalg import Array, without
from polyad.models.base import Model
from polyad.models.checks import checked_rank, require_enough_cells
from polyad.models.dependencies import Pattern
from polyad.models.initial import given_loadings
from polyad.models.options import Options
from polyad.models.record import Record, cell_arrays
from polyad.models.tucker.conventions import Solution, standardise
from polyad.models.tucker.core import Patterned
from polyad.models.tucker.core_fit import loading_arrays, mixing_array
from polyad.models.tucker.equations import Layout
from polyad.models.tucker.fit import TuckerFit, free_parameters
from polyad.models.tucker.newton import mixing_modes
from polyad.models.tucker.plan import CorePlan, require_room
from polyad.models.tucker.problem import Structure
from polyad.models.tucker.starts import Start, informed_starts
from polyad.models.tucker.view import View, reduced
from polyad.operands import Data


@dataclass(frozen=True, eq=False, repr=False)
class Tucker(Model[TuckerFit]):
    """A core, expanded by loadings along each reduced mode. The data have two modes or more.

    Parameters
    ----------
    ranks
        ``{mode: rank}``; a mode left out is not reduced, which gives Tucker1 and Tucker2. A list
        gives the rank of each mode, and a number that of all.
    core
        None for a free core, or ``"nonneg"``. Or an array, with its modes in the data's order, in
        which a number is fixed and a NaN is estimated; ``Pattern(array, nonneg=True)`` bounds the
        estimates. The array may lack the modes that are not reduced.
    constraints, preprocess, offsets, scaling, sample_mode
        As for ``Parafac``. Constraints bind the loadings of the reduced modes, and not the core.

    Examples
    --------
    >>> import polyad
    >>> data = polyad.simulate.planted((10, 20, 15), rank=3, noise=0.01).data
    >>> Tucker({1: 3, 2: 2}).fit(data).core.shape
    (10, 3, 2)
    """

    name = "tucker"
    contracts_only = multilinear = True

    ranks: Any
    core: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.ranks.tolist() if isinstance(self.ranks, np.ndarray) else self.ranks
        if isinstance(given, Mapping | list | tuple) and not given:
            raise InputError("ranks must reduce at least one mode, as {'sample': 3} does")
        if isinstance(given, Mapping):
            self._set(ranks=FrozenMap({mode: _rank(own) for mode, own in given.items()}))
        else:
            self._set(
                ranks=tuple(map(_rank, given)) if isinstance(given, list | tuple) else _rank(given)
            )
        self._set(core=_described_core(self.core))

    @staticmethod
    def fit_type() -> type[TuckerFit]:
        return TuckerFit

    @property
    def nonneg_core(self) -> bool:
        """Whether the estimated cells of the core must not be negative."""
        return self.core.nonneg if isinstance(self.core, Pattern) else self.core == "nonneg"

    def ranks_by_mode(self, labels: Labels) -> dict[int, int]:
        """The rank of each reduced mode of an array, by position."""
        if isinstance(self.ranks, Mapping):
            return dict(sorted(labels.by_position(self.ranks, "ranks").items()))
        modes = len(labels.modes)
        if isinstance(self.ranks, tuple) and len(self.ranks) != modes:
            raise InputError(
                f"ranks lists {len(self.ranks)} numbers, and the data have {modes} modes; to "
                "reduce only some, use a mapping such as {0: 3, 1: 2}"
            )
        return dict(
            enumerate(self.ranks if isinstance(self.ranks, tuple) else [self.ranks] * modes)
        )

    def constraints_by_mode(self, labels: Labels) -> list[tuple[Constraint, ...]]:
        ranks, given = self.ranks_by_mode(labels), super().constraints_by_mode(labels)
        for mode, own in enumerate(given):
            if own and mode not in ranks and isinstance(self.constraints, Mapping):
                raise InputError(
                    f"mode {labels.modes[mode]!r} is not reduced, so it has no loadings to "
                    "constrain; give it a rank, or bound the core with core='nonneg'"
                )
        return [own if mode in ranks else () for mode, own in enumerate(given)]

    def pattern(self, labels: Labels) -> Array:
        """The core's pattern with every mode; one that is not reduced may have length one."""
        ranks = self.ranks_by_mode(labels)
        shortest = tuple(ranks.get(mode, 1) for mode in range(len(labels.shape)))
        if not isinstance(self.core, Pattern):
            return np.full(shortest, np.nan)
        pattern, full = self.core.H, tuple(ranks.get(m, n) for m, n in enumerate(labels.shape))
        if pattern.shape == tuple(ranks.values()):
            pattern = pattern.reshape(shortest)
        lengths = zip(pattern.shape, shortest, full)
        if pattern.ndim != len(full) or any(own not in allowed for own, *allowed in lengths):
            raise InputError(f"the core has shape {pattern.shape}, and the ranks ask for {full}")
        for mode in ranks:
            others = tuple(without(range(pattern.ndim), mode))
            for component in np.flatnonzero((pattern == 0).all(axis=others)):
                raise InputError(
                    f"the core is all zero for component {component} of mode "
                    f"{labels.modes[mode]!r}, so that component would vanish"
                )
        return pattern

    def _plan(self, cells: Cells, options: Options, init: Any) -> "TuckerPlan":
        labels = cells.labels
        if len(labels.shape) < 2:
            raise InputError(
                f"Tucker needs two or more modes, and the data have shape {labels.shape}"
            )
        ranks, pattern = self.ranks_by_mode(labels), self.pattern(labels)
        used = [counts > 0 for counts in cells.counts]
        sizes, patterned = cells.sizes, not np.isnan(pattern).all()
        if reason := impossible(ranks, sizes, labels.modes, patterned):
            raise InputError(reason)
        require_room(cells, ranks, options.starts)
        layout = Layout([ranks.get(mode, size) for mode, size in enumerate(sizes)], list(ranks))
        for mode in layout.whole:
            pattern = pattern.compress(used[mode], mode) if pattern.shape[mode] > 1 else pattern
        core, bound = Patterned(layout, pattern, self.nonneg_core), self.constraints_by_mode(labels)
        blocks = {mode: Block(cells.axis(mode), rank, bound[mode]) for mode, rank in ranks.items()}
        for mode, block in blocks.items():
            if core.free and bound[mode] and isinstance(bound[mode][0], Orthogonal):
                # Free loadings are reported as orthonormal in any case.
                blocks[mode] = Block(block.axis, block.rank)
        require_enough_cells(cells, free_parameters(ranks, sizes, pattern))
        start = given_loadings(init, cells, ranks)
        begin = start if isinstance(start, str) else Start(start, _core_of(init, layout, used))
        return TuckerPlan(self, cells, Structure(blocks, core), options, begin, informed_starts)


def impossible(
    ranks: Mapping[int, int], sizes: list[int], modes: tuple[str, ...], patterned: bool = False
) -> str | None:
    """Why no array has these ranks, if none has."""
    shape = [ranks.get(mode, size) for mode, size in enumerate(sizes)]
    for mode, rank in ranks.items():
        # A pattern can hold more components apart than a mode has levels, as PARAFAC does.
        if rank > sizes[mode] and not patterned:
            return (
                f"mode {modes[mode]!r} has {sizes[mode]} levels with data, too few for rank {rank}"
            )
        if rank > (most := prod(without(shape, mode))):
            return (
                f"rank {rank} of mode {modes[mode]!r} exceeds the product of the other modes' "
                f"ranks, {' × '.join(map(str, without(shape, mode)))}, so {most} would fit as well"
            )
    return None


def _rank(given: Any) -> int:
    return checked_rank(given, "each of ranks")


def _described_core(given: Any) -> Pattern | str | None:
    if isinstance(given, str) and given != "nonneg":
        raise InputError(f"core must be None, 'nonneg', an array or a Pattern, not {given!r}")
    if given is None or isinstance(given, str | Pattern):
        return given
    if isinstance(given, Mapping):
        return build({"type": Pattern.name, **given}, {Pattern.name: Pattern}, "core")
    if (values := numbers(given, "the cells of the core")).ndim < 2 or not values.size:
        raise InputError(f"the core needs an axis for each mode, and has shape {values.shape}")
    return Pattern(values)


def _core_of(init: Any, layout: Layout, used: list[Array]) -> tuple[Array] | None:
    """The core of an earlier fit, if it has the right shape."""
    if not isinstance(init, TuckerFit):
        return None
    core = np.nan_to_num(init.arrays["core"][1])
    for mode in layout.whole:
        core = core.compress(used[mode], mode) if core.shape[mode] == len(used[mode]) else core
    return (core[None],) if core.shape == layout.shape else None


@dataclass(frozen=True)
class TuckerPlan(CorePlan[TuckerFit]):
    """The core's one parameter is the core."""

    def fit(self, operand: Data, found: Search, record: Record) -> TuckerFit:
        cells, blocks, core = self.cells, self.structure.blocks, self.structure.core
        assert isinstance(core, Patterned)
        sample, layout = cells.labels.position(self.model.sample_mode), core.layout
        factors, (values,) = self.structure.split(found.state)
        solution = Solution(factors, values)
        standardise(solution, self.structure, sample)
        modes = range(len(layout.shape))
        axes = tuple(f"component_{mode}" if mode in blocks else mode for mode in modes)
        arrays = {"core": (axes, self._with_gaps(solution.core[0], operand))}
        mixing: list[int] | None = [mode for mode, block in blocks.items() if block.rank > 1]
        if not core.unpatterned:
            wide = any(block.rank > operand.shape[mode] for mode, block in blocks.items())
            mixing = None if wide else mixing_modes(Patterned(layout, core.pattern, False))
        stored = loading_arrays(solution.factors, blocks) | mixing_array(mixing, len(modes))
        model: Any = self.model
        return TuckerFit(model, cells.labels, record, arrays | stored | cell_arrays(cells, sample))

    def _with_gaps(self, core: Array, operand: Data) -> Array:
        """The core on every level of the modes left whole, and NaN where a slab has no data."""
        layout, mask = self.structure.core.layout, View(operand).mask
        if layout.whole and mask is not None:
            sums = {mode: np.ones((1, 1, mask.shape[mode])) for mode in layout.modes}
            core = np.where(reduced(mask, sums)[0] > 0, core, np.nan)
        for mode in layout.whole:
            if len(empty := np.flatnonzero(self.cells.counts[mode] == 0)):
                core = np.insert(core, empty - np.arange(len(empty)), np.nan, axis=mode)
        return np.ascontiguousarray(core)
