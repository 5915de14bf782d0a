"""The way from a plan to a fit for a model with offsets or optimal scaling."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from polyad.adjust.additive import Additive, Term, absorbed
from polyad.adjust.offsets import checked_terms, offset_arrays
from polyad.adjust.problem import Adjustment, Offsetting
from polyad.adjust.starts import Searcher, Solution, above_floor
from polyad.cells import SMALLER, Cells
from polyad.engine import Monitor, Search, StopReason
from polyad.errors import InputError
from polyad.linalg import Array
from polyad.memory import require_memory
from polyad.models.fit import Fit, Record
from polyad.models.options import Options
from polyad.models.plan import F, Plan
from polyad.operands import Data, Weighted

if TYPE_CHECKING:
    from polyad.models.base import Model

COPIES = 6
NOTHING_LEFT = 1e-28


@dataclass(frozen=True)
class AdjustedFitting:
    """One fit of such a model to preprocessed cells."""

    model: "Model[Any]"
    cells: Cells
    options: Options
    monitor: Monitor | None

    def fit(self, plan: Plan[F], operand: Data, init: Any) -> F:
        """The fit, with its offsets among its arrays."""
        terms = checked_terms(self.model.offsets, self.cells.labels)
        require_memory(COPIES * operand.values.nbytes, "fitting offsets", SMALLER)
        weights = operand.weights if isinstance(operand, Weighted) else None
        offsetting = Offsetting(operand.values, Additive(terms, operand.shape, weights))
        if offsetting.total <= NOTHING_LEFT * operand.total:
            raise InputError("the offsets alone reproduce the data: nothing is left for components")
        searcher = self._searcher(plan)
        solution = searcher.finished(self._started(searcher, offsetting, init), offsetting)
        fit = self._labelled(plan, offsetting, solution)
        additive = offsetting.additive
        offsets = dict(zip(additive.terms, solution.work.offsets))
        arrays = offset_arrays(offsets, terms, additive.weights, self.cells)
        return replace(fit, arrays={**fit.arrays, **arrays})

    def _searcher(self, plan: Plan[Any]) -> Searcher:
        constraints = self.model.constraints_by_mode(self.cells.labels)
        free = [mode for mode, own in enumerate(constraints) if not own]
        return Searcher(plan, free, self.options.rule, self.monitor)

    def _started(self, searcher: Searcher, offsetting: Offsetting, init: Any) -> Solution:
        if init is None or isinstance(init, str):
            return searcher.with_offsets(offsetting, partial(self._relaxed, offsetting, init))
        if isinstance(init, Fit) and init.labels.shape == self.cells.labels.shape:
            values = offsetting.work(self._on_operand(init._modelled())).values
        elif len(searcher.free) < len(offsetting.additive.shape):
            values = above_floor(offsetting)
        else:
            values = offsetting.centred
        return searcher.settled(searcher.searched(offsetting, values), offsetting)

    def _relaxed(self, offsetting: Offsetting, init: Any, modes: Term) -> tuple[Search, float]:
        """A start from the fit that has no constraints on some modes, which can then be centred.

        Where offsets take up the mean of the loadings, those are raised until none is negative.
        """
        given = self.model.constraints_by_mode(self.cells.labels)
        kept = {mode: own for mode, own in enumerate(given) if mode not in modes}
        free = replace(self, model=replace(self.model, constraints=kept))
        plan = free.model._plan(self.cells, self.options, init)
        solution = free._started(free._searcher(plan), offsetting, init)
        if solution.found.stop_reason == StopReason.INTERRUPTED:
            return solution.found, solution.loss
        fit = free._labelled(plan, offsetting, solution)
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

    def _labelled(self, plan: Plan[F], adjustment: Adjustment, solution: Solution) -> F:
        operand, found = adjustment.operand(solution.work.values), solution.found
        fit = plan.fit(operand, found, Record.of(found, operand.total, self.options))
        return replace(fit, record=replace(fit.record, total=adjustment.total))
