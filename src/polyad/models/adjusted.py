"""The way from a plan to a fit for a model with offsets or optimal scaling."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from polyad.adjust.additive import Additive, Term, absorbed
from polyad.adjust.offsets import checked_terms, offset_arrays
from polyad.adjust.offsetting import Offsetting, offsetting_of
from polyad.adjust.problem import Adjustment
from polyad.adjust.rescaling import Rescaling, ScaledWork
from polyad.adjust.scaled_starts import ScaledSearch, require_scalable
from polyad.adjust.starts import Searcher, Solution, above_floor
from polyad.adjust.table import Table
from polyad.adjust.tabulate import separate_means, set_means, table_arrays
from polyad.cells import SMALLER, Cells
from polyad.engine import Monitor, Search, StopReason
from polyad.errors import InputError
from polyad.linalg import Array
from polyad.memory import require_memory
from polyad.models.fit import Fit
from polyad.models.options import Options
from polyad.models.plan import F, Plan
from polyad.models.record import Record
from polyad.operands import Data, Weighted

if TYPE_CHECKING:
    from polyad.models.base import Model

COPIES, SCALING_COPIES = 6, 30
"""The memory that offsets and optimal scaling need, in arrays of the data's size."""
CANCELLED, RUNAWAY_GROWTH = 4.0, 1.15
"""Components of this many times the variation in the data, which still grow, have run away."""
NOTHING_LEFT = 1e-28
"""What offsets leave of the data is mere rounding below this share of their own squares."""


@dataclass(frozen=True)
class AdjustedFitting:
    """One fit of such a model to preprocessed cells."""

    model: "Model[Any]"
    cells: Cells
    options: Options
    monitor: Monitor | None

    def fit(self, plan: Plan[F], operand: Data, init: Any) -> F:
        """The fit, with its offsets and transformations among its arrays."""
        terms = checked_terms(self.model.offsets, self.cells.labels)
        needed = (SCALING_COPIES if self.model.scaling else COPIES) * operand.values.nbytes
        require_memory(needed, "a fit with offsets or optimal scaling", SMALLER)
        weights = operand.weights if isinstance(operand, Weighted) else None
        additive = Additive(terms, operand.shape, weights)
        run = self._with_scaling if self.model.scaling else self._with_offsets
        fit, offsets = run(plan, operand.values, additive, terms, init)
        arrays = offset_arrays(offsets, terms, additive.weights, self.cells)
        return replace(fit, arrays={**fit.arrays, **arrays})

    def _with_offsets(
        self, plan: Plan[F], values: Array, additive: Additive, terms: list[Term], init: Any
    ) -> tuple[F, dict[Term, Array]]:
        offsetting, searcher = _checked(offsetting_of(values, additive)), self._searcher(plan)
        candidates = self._candidates(init, searcher, offsetting)
        if _is_given(init):
            solution = searcher.finished(next(candidates)[0], offsetting)
        else:
            solution = searcher.best(candidates, offsetting)
        fit = self._labelled(plan, offsetting, solution, offsetting.total)
        return fit, dict(zip(additive.terms, solution.work.offsets))

    def _with_scaling(
        self, plan: Plan[F], values: Array, additive: Additive, terms: list[Term], init: Any
    ) -> tuple[F, dict[Term, Array]]:
        scaling, cells = self.model.scaling, self.cells
        term = scaling.term(cells.labels)
        used = [own > 0 if mode in term else [True] for mode, own in enumerate(cells.counts)]
        kinds = scaling.kinds(cells.labels)[np.ix_(*used)]
        rescaling = Rescaling(values, additive, term, kinds, scaling.knots)
        require_scalable(rescaling)
        _checked(offsetting_of(rescaling.start, rescaling.joint))
        if isinstance(init, Fit) and init.labels.shape == cells.labels.shape and init.model.scaling:
            earlier = init._adjustments.with_offsets(init._modelled())
            rescaling.start = rescaling.work(self._on_operand(earlier)).scaled
        search = ScaledSearch(self._searcher(plan), rescaling, partial(self._candidates, init))
        options = self.options
        solution = (
            search.from_start() if _is_given(init) else search.best(options.starts, options.seed)
        )
        work = solution.work
        assert isinstance(work, ScaledWork)
        total = offsetting_of(work.scaled - set_means(rescaling, work), rescaling.joint).total
        offsets, moved = separate_means(rescaling, work, terms)
        table = Table(table_arrays(rescaling, work, moved, cells), values.ndim)
        found = solution.found
        if table["unbounded"].any():
            # Such a set accounts for the growth, which then is no sign of cancelling components.
            solution = replace(solution, found=replace(found, growth=np.ones_like(found.growth)))
        fit = self._labelled(plan, rescaling, solution, total)
        record = fit.record
        if table.collapsed and fit.stop_reason != StopReason.INTERRUPTED:
            record = record.stopped_as(StopReason.COLLAPSED)
        return replace(fit, record=record, arrays={**fit.arrays, **table.arrays}), offsets

    def _searcher(self, plan: Plan[Any]) -> Searcher:
        constraints = self.model.constraints_by_mode(self.cells.labels)
        free = [mode for mode, own in enumerate(constraints) if not own]
        fragile = self.model._spoilt_by_centring(self.cells.labels)
        return Searcher(plan, free, self.options.rule, self.monitor, fragile)

    def _candidates(
        self, init: Any, searcher: Searcher, offsetting: Offsetting
    ) -> Iterator[tuple[Solution, bool]]:
        given = _is_given(init)
        if isinstance(init, Fit) and init.labels.shape == self.cells.labels.shape:
            values = offsetting.work(self._on_operand(init._modelled())).values
        elif given and len(searcher.free) < len(offsetting.additive.shape):
            values = above_floor(offsetting)
        else:
            # Given loadings too go by way of centring. Without their means, data lead them astray.
            relaxed = partial(self._relaxed, searcher, offsetting, init)
            return islice(searcher.candidates(offsetting, relaxed), 1 if given else None)
        return iter([(searcher.settled(searcher.searched(offsetting, values), offsetting), True)])

    def _relaxed(
        self, searcher: Searcher, offsetting: Offsetting, init: Any, modes: Term
    ) -> tuple[Search, float]:
        """A start from the fit that has no constraints on some modes, which can then be centred.

        Where offsets take up the mean of the loadings, those are raised until none is negative.
        """
        given = self.model.constraints_by_mode(self.cells.labels)
        kept = {mode: own for mode, own in enumerate(given) if mode not in modes}
        free = replace(self, model=replace(self.model, constraints=kept))
        plan = free.model._plan(self.cells, self.options, init)
        searcher = replace(free._searcher(plan), rule=searcher.rule)
        solution = next(free._candidates(init, searcher, offsetting))[0]
        if solution.found.stop_reason == StopReason.INTERRUPTED:
            return solution.found, solution.loss
        fit = free._labelled(plan, offsetting, solution, offsetting.total)
        arrays = dict(fit.arrays)
        for mode in set(modes) & set(absorbed(offsetting.additive.terms, len(given))):
            if (name := f"loadings_{mode}") in arrays:
                axes, values = arrays[name]
                arrays[name] = axes, values - np.nanmin(values, axes.index(mode), keepdims=True)
        fit = replace(fit, arrays=arrays)
        work = offsetting.work(self._on_operand(fit._modelled()))
        plan = self.model._plan(self.cells, self.options, fit)
        found = plan.search(offsetting.operand(work.values), self.monitor)
        stopped = found.stop_reason
        return replace(solution.found, state=found.state, stop_reason=stopped), solution.loss

    def _on_operand(self, values: Array) -> Array:
        return np.nan_to_num(values[np.ix_(*(counts > 0 for counts in self.cells.counts))])

    def _labelled(
        self, plan: Plan[F], adjustment: Adjustment, solution: Solution, total: float
    ) -> F:
        """The model's own fit of the working data, judged against ``total``."""
        operand, found = adjustment.operand(solution.work.data), solution.found
        squares = partial(adjustment.misfit, plan, found.state, solution.work)
        if solution.work.criterion is not float:
            behind = found.loss / solution.loss if solution.loss else 1 + found.loss
            found = replace(found, loss=squares() * behind)
        given = Record.of(found, operand.total, self.options)
        fit = plan.fit(operand, found, given)
        record = replace(fit.record, total=total)
        if record.loss != given.loss:
            # The model has taken off a penalty, which only the losses of its own search include.
            loss = squares()
            starts = tuple((row[0] - record.loss + loss, *row[1:]) for row in record.starts)
            record = replace(record, loss=loss, starts=starts)
        cancelled = operand.total > CANCELLED * total and found.growth.max() > RUNAWAY_GROWTH
        if cancelled and found.stop_reason not in (StopReason.EXACT, StopReason.INTERRUPTED):
            record = record.stopped_as(StopReason.DEGENERATE)
        return replace(fit, record=record)


def _is_given(init: Any) -> bool:
    return init is not None and not isinstance(init, str)


def _checked(offsetting: Offsetting) -> Offsetting:
    if offsetting.total <= NOTHING_LEFT * offsetting.additive.size(offsetting.means):
        raise InputError("the offsets alone reproduce the data: nothing is left for components")
    return offsetting
