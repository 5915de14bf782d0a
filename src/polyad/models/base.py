"""What all models share: their common arguments, and the way from data to a fit."""

import warnings
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic

from polyad.adjust.offsets import listed_terms
from polyad.adjust.scaling import built_scaling
from polyad.cells import Cells, is_chunked, stored
from polyad.constraints import CONSTRAINTS, Constraint
from polyad.description import Described, FrozenMap, build
from polyad.devices import HOST, space_named
from polyad.engine import Monitor, StopReason
from polyad.engine.groups import grouping
from polyad.engine.progress import progress_monitor
from polyad.errors import ConvergenceWarning, InputError, Interrupted
from polyad.labels import Labels, Mode
from polyad.large import cells_in_place
from polyad.models.adjusted import AdjustedFitting
from polyad.models.options import Options
from polyad.models.plan import F, Plan
from polyad.models.record import INHERITED, Record, inherited_arrays
from polyad.models.resuming import Checkpoint, long_run
from polyad.preprocess import learn_steps, listed_steps
from polyad.threads import blas_threads


@dataclass(frozen=True, eq=False, repr=False)
class Model(Described, Generic[F]):
    """An immutable description of a model. Each call of ``fit`` returns a new result."""

    constraints: Any = field(default=None, kw_only=True)
    preprocess: Any = field(default=(), kw_only=True)
    offsets: Any = field(default=(), kw_only=True)
    scaling: Any = field(default=None, kw_only=True)
    sample_mode: Mode = field(default=0, kw_only=True)

    contracts_only: ClassVar[bool] = False
    """Whether it sees the data only through an operand, so that it can use a GPU."""
    streams: ClassVar[bool] = True
    """False if it cannot work chunk by chunk even so."""
    multilinear: ClassVar[bool] = False
    """Whether it is linear along every mode, so that centring or scaling one leaves it intact."""
    fewest_samples: ClassVar[int] = 2
    """How many samples it takes to validate it."""

    def __post_init__(self) -> None:
        self._set(preprocess=listed_steps(self.preprocess), offsets=listed_terms(self.offsets))
        self._set(scaling=built_scaling(self.scaling))
        given = self.constraints
        if isinstance(given, Mapping):
            self._set(constraints=FrozenMap({mode: _listed(c) for mode, c in given.items()}))
        elif given is not None:
            self._set(constraints=_listed(given))

    def constraints_by_mode(self, labels: Labels) -> list[tuple[Constraint, ...]]:
        """The constraints on each mode of an array."""
        modes = range(len(labels.modes))
        if not isinstance(self.constraints, Mapping):
            return [self.constraints or () for _ in modes]
        given = labels.by_position(self.constraints, "constraints")
        return [given.get(mode, ()) for mode in modes]

    def fit(
        self,
        data: Any,
        *,
        weights: Any = None,
        starts: int = Options.starts,
        seed: int = Options.seed,
        tol: float = Options.tol,
        max_iter: int = Options.max_iter,
        init: Any = None,
        progress: bool | Monitor | None = None,
        device: Any = None,
        checkpoint: Checkpoint = None,
    ) -> F:
        """Fit the model by least squares.

        Parameters
        ----------
        data
            A DataArray or a NumPy array. NaN and masked cells are missing. A Dask array is read a
            chunk at a time, and a CuPy or PyTorch array stays on its GPU.
        weights
            The w of the loss Σ w e². A DataArray over some or all of the modes, or an array with
            as many modes as the data, each of the data's length or of length one.
        starts, seed
            How many starts to run, and the seed of their random numbers.
        tol, max_iter
            A start stops once a step changes its loss by less than ``tol`` of itself, or after
            ``max_iter`` steps.
        init
            ``"auto"`` (the default) or ``"random"`` starts. Or a single start: an earlier fit, or
            (level, component) loadings for some or all modes.
        progress
            None shows progress on standard error once a fit takes two seconds, True at once and
            False never. A function is called with the step, the starts still running and the
            share explained.
        device
            ``"cuda"``, or one such as ``"cuda:1"``, contracts the data on a GPU, and ``"cpu"``
            does not. By default that happens where the data are.
        checkpoint
            A file in which to keep the work so far. If it exists, the fit goes on from there.

        Raises
        ------
        InputError
            Before fitting, if the data or the settings cannot be used.
        Interrupted
            On Ctrl-C. It is a KeyboardInterrupt whose ``fit`` is the best solution so far.

        Warns
        -----
        ConvergenceWarning
            If the fit stopped at ``max_iter``, is degenerate, or its scaling collapsed.
        """
        options = Options(starts, seed, tol, max_iter)
        cells = self.placed_cells(data, weights, device)
        # Beside a GPU only small matrices are left, and on those more threads cost time.
        threads = nullcontext() if cells.space is HOST else blas_threads(1)
        run = long_run(checkpoint, "fit", self, cells, options, init=init)
        with threads, progress_monitor(progress) as monitor, run:
            fit = self._fit(cells, options, init, monitor)
        if fit.stop_reason == StopReason.INTERRUPTED:
            raise Interrupted(fit)
        if not fit.converged:
            warnings.warn(" ".join(fit.warnings()), ConvergenceWarning, stacklevel=2)
        return fit

    def cells(self, data: Any, weights: Any = None) -> Cells:
        """The data and weights, checked."""
        return Cells.of(*self._regular(data, weights))

    def _regular(self, data: Any, weights: Any) -> tuple[Any, Any]:
        """The data and weights as one array each. Some models take other forms too."""
        return data, weights

    def _centred_terms(self, labels: Labels) -> list[tuple[int, ...]]:
        """For each mean that the preprocessing subtracts, the modes that index it."""
        sample = labels.position(self.sample_mode)
        return [term for step in self.preprocess for term in step.centred_terms(labels, sample)]

    def _spoilt_by_centring(self, labels: Labels) -> list[int]:
        """The modes across which centred data no longer follow the model."""
        return []

    def needs_memory(self) -> str:
        """The part of the model that cannot work by contractions alone, if there is one."""
        if not self.contracts_only:
            return type(self).__name__
        if self.scaling:
            return "Optimal scaling"
        return "A model with offsets" if self.offsets else ""

    def cannot_stream(self) -> str:
        """The part of the model that cannot work chunk by chunk, if there is one."""
        whole = [type(part).__name__ for part in (self, *self.preprocess) if not part.streams]
        return self.needs_memory() or next(iter(whole), "")

    def placed_cells(self, data: Any, weights: Any = None, device: Any = None) -> Cells:
        """As ``cells``, but left in their chunks or on a device wherever the model allows it."""
        if is_chunked(data):
            if obstacle := self.cannot_stream():
                raise InputError(
                    f"{obstacle} cannot stream: it needs the whole array in memory, "
                    "and the data are a Dask array. Load them first with .compute()"
                )
            return cells_in_place(*self._regular(data, weights), space=space_named(device))
        obstacle, space = self.needs_memory(), space_named(device, stored(data))
        if space is not HOST and obstacle and device is not None:
            raise InputError(f"{obstacle} does not run on a GPU; leave device= out")
        if space is HOST or obstacle:
            return self.cells(data, weights)
        if self.preprocess:
            return replace(self.cells(data, weights), space=space)
        return cells_in_place(*self._regular(data, weights), space=space)

    def _fit(self, cells: Cells, options: Options, init: Any, monitor: Monitor | None) -> F:
        given, sample = cells, cells.labels.position(self.sample_mode)
        cells, learnt = learn_steps(self.preprocess, cells, sample)
        if not cells.counts[0].any():
            raise InputError("too few observed cells: every cell is missing or has weight zero")
        plan = self._plan(cells, options, init)
        operand = cells.operand()
        if not self.scaling:
            _require_usable_scale(operand.total)
        with grouping(cells.space is HOST and not is_chunked(cells.values)):
            if self.offsets or self.scaling:
                fit = AdjustedFitting(self, cells, options, monitor).fit(plan, operand, init)
            else:
                found = plan.search(operand, monitor)
                fit = plan.fit(operand, found, Record.of(found, operand.total, options))
        if not learnt:
            return fit
        # New samples inherit the weights and gaps as they were given, since a step may widen them.
        arrays = {name: own for name, own in fit.arrays.items() if name not in INHERITED}
        return replace(fit, arrays=arrays | inherited_arrays(given, sample) | learnt)

    @abstractmethod
    def _plan(self, cells: Cells, options: Options, init: Any) -> Plan[F]:
        """Check the model and the start against the preprocessed cells."""

    @staticmethod
    @abstractmethod
    def fit_type() -> type[F]:
        """The class of its fits."""


def _listed(given: Any) -> tuple[Constraint, ...]:
    items = given if isinstance(given, list | tuple) else [given]
    if len(items) > 1 and any(item is None for item in items):
        raise InputError(
            "a list of constraints binds every mode; to bind some, use a mapping such as "
            "{0: 'nonneg'}"
        )
    return tuple(build(item, CONSTRAINTS, "constraint") for item in items if item is not None)


def _require_usable_scale(total: float) -> None:
    """Raise unless the sum of squares leaves float64 room to work in."""
    if not 1e-120 < total < 1e120:
        cause = "are all zero, or too small" if total < 1 else "are too large"
        raise InputError(f"the observed values {cause} to fit: their sum of squares is {total:g}")
