"""Multivariate curve resolution."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Block, Closure, Constraint, Fixed, NonNeg
from polyad.description import FrozenMap
from polyad.errors import InputError
from polyad.labels import Labels, listed
from polyad.linalg import Array
from polyad.models.checks import checked_rank, require_search_memory
from polyad.models.mcr.fit import McrFit
from polyad.models.mcr.given import absent_cells, as_runs, checked_start
from polyad.models.mcr.kinetics import Kinetics
from polyad.models.mcr.plan import McrPlan
from polyad.models.mcr.reaction_plan import ReactionPlan
from polyad.models.mcr.runs import Runs
from polyad.models.options import Options
from polyad.models.ragged import RaggedModel

# The factors, and what mixing and Gauss-Newton steps remember of them.
COPIES_OF_FACTORS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Mcr(RaggedModel[McrFit]):
    """Curve resolution of one run or several: each has its own concentrations, all share spectra.

    The data are one matrix, a list of matrices that may differ in length, or a three-way array.
    Positions of modes always count in the three-way array: sample, rows, channels.

    Parameters
    ----------
    rank
        The number of components.
    varying
        The mode of the concentration profiles.
    constraints
        By default concentrations and spectra are non-negative. Any value replaces that, so ``{}``
        frees them. Those on the varying mode hold within each run.
    absent
        For runs by label or by position, the components that they lack, as in ``{"blank": [0]}``.
    kinetics
        A ``Kinetics`` scheme that sets the concentrations of the first components.
    preprocess, offsets, scaling, sample_mode
        As for ``Parafac``.

    Examples
    --------
    >>> import polyad
    >>> run = polyad.simulate.chromatograms(1, peaks=2).data[0]
    >>> constraints = {"time": ["nonneg", "unimodal"], "channel": "nonneg"}
    >>> fit = polyad.Mcr(2, constraints=constraints).fit(run)
    >>> fit.loadings["time"].shape, fit.loadings["channel"].shape
    ((1, 60, 2), (150, 2))
    """

    name = "mcr"
    contracts_only = True
    fewest_samples = 1  # The rows of a single run predict each other.

    rank: int
    absent: Any = field(default=None, kw_only=True)
    kinetics: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(rank=checked_rank(self.rank))
        if self.kinetics is not None:
            self._set(kinetics=Kinetics.of(self.kinetics))
            if self.rank < len(species := self.kinetics.absorbing):
                raise InputError(
                    f"rank {self.rank} is too low for the species {listed(species)}; "
                    "raise it, or name those without a signal, as in "
                    f"Kinetics(..., silent=[{species[-1]!r}])"
                )
        if self.absent is not None:
            if not isinstance(self.absent, Mapping):
                raise InputError(
                    f"absent must map runs to the components that they lack, as in {{0: [1]}}, "
                    f"not {self.absent!r}"
                )
            lists = {
                run: Constraint(components=own).components
                for run, own in self.absent.items()
                if np.size(own)
            }
            self._set(absent=FrozenMap(lists))

    @staticmethod
    def fit_type() -> type[McrFit]:
        return McrFit

    @property
    def governed(self) -> int:
        """How many components follow the kinetics."""
        return len(self.kinetics.absorbing) if self.kinetics else 0

    def _regular(self, data: Any, weights: Any) -> tuple[Any, Any]:
        return super()._regular(*as_runs(data, weights, self.sample_mode))

    def cannot_stream(self) -> str:
        return "Mcr"

    def constraints_by_mode(self, labels: Labels) -> list[tuple[Constraint, ...]]:
        found = super().constraints_by_mode(labels)
        if self.constraints is None:
            found = [(NonNeg(),)] * len(found)
        if not isinstance(self.constraints, Mapping):
            found[self.roles(labels)[0]] = ()
        return found

    def on_concentrations(self, labels: Labels) -> list[Constraint]:
        """The constraints on the varying mode, with what is said of the samples in their terms."""
        sample, varying = self.roles(labels)
        by_mode, samples = self.constraints_by_mode(labels), labels.shape[sample]
        constraints = list(by_mode[varying])
        zeros = absent_cells(self.absent or {}, labels, sample, self.rank)
        for own in by_mode[sample]:
            if isinstance(own, Fixed) and not (abs(own.values) > 0).any():
                zeros |= own.known(Runs.whole_axis(labels, sample), self.rank) == 0
            elif isinstance(own, NonNeg) and samples > 1:
                constraints += [] if own in constraints else [own]
            else:
                raise InputError(
                    f"{type(own).__name__} cannot bind mode {labels.modes[sample]!r}, whose scores "
                    f"are areas; constrain the concentrations, on mode {labels.modes[varying]!r} "
                    f"(position {varying}, also for a single matrix)"
                )
        if zeros.any():
            known: Array = np.where(zeros, 0.0, np.nan)[:, None]
            constraints.append(Fixed(known.repeat(labels.shape[varying], axis=1)))
        return constraints

    def _plan(self, cells: Cells, options: Options, init: Any) -> McrPlan:
        labels, rank = cells.labels, self.rank
        if len(labels.shape) != 3:
            raise InputError(
                "Mcr needs one matrix, a list of matrices or a three-way array, and the data have "
                f"shape {labels.shape}"
            )
        runs = Runs.of(cells, *self.roles(labels))
        channel = runs.modes[2]
        on_rows = self.on_concentrations(labels)
        on_channels = self.constraints_by_mode(labels)[channel]
        if all(any(isinstance(c, Closure) for c in own) for own in (on_rows, on_channels)):
            raise InputError(
                "Closure cannot bind both concentrations and spectra; give it to one mode, as in "
                f"constraints={{{labels.modes[runs.modes[1]]!r}: ['nonneg', 'closure'], "
                f"{labels.modes[channel]!r}: 'nonneg'}}"
            )
        self._require_room(cells, runs, options)
        blocks = runs.block(rank, on_rows), Block(cells.axis(channel), rank, on_channels)
        start = checked_start(init, cells, runs, blocks[0])
        plan = McrPlan(self, cells, runs, blocks, options, start)
        return plan if self.kinetics is None else ReactionPlan.of(plan, init)

    def _require_room(self, cells: Cells, runs: Runs, options: Options) -> None:
        rank, observed = self.rank, cells.count
        rows, channels = int(runs.observed.sum()), np.count_nonzero(cells.counts[runs.modes[2]])
        free = rank - self.governed
        if rank > rows or free > channels or observed < rank * (channels - free) + free * rows:
            raise InputError(
                f"too few observed cells for rank {rank}: there are {observed}, in {rows} rows and "
                f"{channels} channels"
            )
        each = (runs.observed.size + channels) * rank * (COPIES_OF_FACTORS + 5 * rank)
        require_search_memory(8.0 * options.starts * each, rank, options.starts)
