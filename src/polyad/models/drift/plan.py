"""A shifted or warped model on given cells."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from polyad.cells import Cells
from polyad.engine import Monitor, Search, State
from polyad.labels import Stored
from polyad.linalg import TINY, Array
from polyad.models.drift.fit import DriftFit
from polyad.models.drift.layout import Layout, Parts
from polyad.models.drift.precision import delay_errors
from polyad.models.drift.problem import Drift, mean_weight
from polyad.models.drift.review import variance
from polyad.models.drift.solve import Solver
from polyad.models.drift.timeline import Timeline
from polyad.models.multilinear.conventions import standardise
from polyad.models.options import Options
from polyad.models.plan import Plan
from polyad.models.record import Record, cell_arrays
from polyad.operands import Data

if TYPE_CHECKING:
    from polyad.models.drift.model import DriftModel


@dataclass(frozen=True)
class DriftPlan(Plan[DriftFit]):
    """The state is that of ``Drift``."""

    model: "DriftModel"
    cells: Cells
    line: Timeline
    """On all levels, also those without observed cells."""
    layout: Layout
    options: Options
    start: str | Mapping[int, Array] | Parts

    def search(self, operand: Data, monitor: Monitor | None) -> Search:
        solver = Solver(self.layout.merged(operand), self.layout, self.options, monitor)
        if isinstance(self.start, str):
            # An informed start would deal its profiles out without regard to the fixed ones.
            return solver.from_starts(self.start == "auto" and bool(self.layout.floating.all()))
        if isinstance(self.start, Parts):
            return solver.from_parts(self.start)
        return solver.from_loadings(self.start)

    def problem(self, operand: Data) -> Drift:
        return Drift(self.layout.merged(operand), self.layout)

    def modelled(self, state: State) -> Array:
        parts = Parts.of(state)
        return self.layout.modelled(parts.factors, parts.delays)

    def centred(self, state: State, modes: Collection[int]) -> State:
        layout, parts = self.layout, Parts.of(state)
        # The mean of a loading on a `by` mode is delayed with it, so no offset can take it over.
        for mode in set(modes) - set(layout.by):
            if not layout.blocks[mode].constraints:
                own = parts.factors[mode]
                levels = layout.line.curves(own)[:, :, 0] if mode == layout.along else own
                parts = parts.having(mode, own - levels.mean(axis=2, keepdims=True))
        return parts.state

    def fit(self, operand: Data, found: Search, record: Record) -> DriftFit:
        layout, problem, parts = self.layout, self.problem(operand), Parts.of(found.state)
        record = _without_penalty(record, float(problem.penalty(parts)[0]))
        sample = self.cells.labels.position(self.model.sample_mode)
        parts, loadings = _standardised(layout, parts, sample)
        noise = float(variance(problem, np.array(record.loss)))
        line = self.line
        by: tuple[int | str, ...] = (*layout.by, "node", "mover")
        weight = mean_weight(problem.operand)
        tuning = [parts.smoothing[0], parts.stiffness[0] / weight, noise / weight]
        arrays: dict[str, Stored] = {
            "timeline": (("timeline_setting",), np.array([line.origin, line.step, line.reach])),
            "knots": (("knot",), line.knots),
            "nodes": (("node",), line.nodes),
            "coefficients": (("coefficient", "component"), parts.factors[layout.along][0].T.copy()),
            "delays": (by, layout.on_all_levels(parts.delays[0], 0.0)),
            "delay_errors": (by, layout.on_all_levels(delay_errors(problem, parts, noise), np.nan)),
            "tuning": (("tuning_setting",), np.array(tuning)),
        }
        for mode, (block, own) in enumerate(zip(layout.blocks, loadings)):
            arrays[f"loadings_{mode}"] = (mode, "component"), block.finished(own).T.copy()
        arrays |= cell_arrays(self.cells, sample)
        return DriftFit(self.model, self.cells.labels, record, arrays)


def _without_penalty(record: Record, penalty: float) -> Record:
    starts = tuple((max(row[0] - penalty, 0.0), *row[1:]) for row in record.starts)
    return replace(record, loss=max(record.loss - penalty, 0.0), starts=starts)


def _standardised(layout: Layout, parts: Parts, sample: int) -> tuple[Parts, list[Array]]:
    """The parts in the usual scale, sign and order, and the loadings of every mode."""
    along, blocks = layout.along, layout.blocks
    # The projection only removes rounding, which could break a constraint on a flat stretch.
    profiles = blocks[along].project(layout.line.curves(parts.factors[along])[:, :, 0])[0]
    given = [own[0] for own in parts.having(along, profiles).factors]
    solution = standardise(given, {}, blocks, sample)
    order, before = solution.order, profiles[0, solution.order]
    scale = np.vecdot(solution.loadings[along], before) / (np.vecdot(before, before) + TINY)
    movers = [0] if layout.synchronized else order
    result = parts._replace(
        factors=[own[None] for own in solution.loadings],
        delays=parts.delays[:, movers],
        free=parts.free[:, movers],
    )
    return result.having(along, parts.factors[along][:, order] * scale[:, None]), solution.loadings
