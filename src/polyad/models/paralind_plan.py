"""PARAFAC or PARALIND on given cells: the search, and the verdicts on what it found."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.adjust.additive import Term
from polyad.cells import Cells
from polyad.constraints import Block
from polyad.engine import Algorithm, Monitor, Search, State, StopReason
from polyad.linalg import Array, parameter_count, sum_of_components
from polyad.models.base import Model
from polyad.models.multilinear.conventions import standardise
from polyad.models.multilinear.health import degenerate_pairs, redundant_components
from polyad.models.multilinear.problem import Multilinear, split_state
from polyad.models.multilinear.solve import solve
from polyad.models.multilinear.surplus import Noise, surplus_components
from polyad.models.options import Options
from polyad.models.paralind_fit import ParalindFit
from polyad.models.plan import Plan
from polyad.models.record import Record
from polyad.operands import Data


@dataclass(frozen=True)
class MultilinearPlan(Plan[ParalindFit]):
    """The state is that of ``Multilinear``."""

    model: Model[Any]
    algorithm: Algorithm
    cells: Cells
    blocks: Sequence[Block]
    options: Options
    start: str | Mapping[int, Array]

    def search(self, operand: Data, monitor: Monitor | None) -> Search:
        return solve(operand, self.blocks, self.algorithm, self.options, self.start, monitor)

    def problem(self, operand: Data) -> Multilinear:
        return Multilinear(operand, self.blocks)

    def modelled(self, state: State) -> Array:
        each = [sum_of_components(own) for own in zip(*state[: len(self.blocks)])]
        return each[0][None] if len(each) == 1 else np.stack(each)

    def margins(self, state: State, terms: Sequence[Term]) -> list[Array]:
        each = [(own[0], own[0].sum(axis=1, keepdims=True)) for own in state[: len(self.blocks)]]
        return [
            sum_of_components([pair[mode not in term] for mode, pair in enumerate(each)])
            for term in terms
        ]

    def centred(self, state: State, modes: Collection[int]) -> State:
        free = [mode for mode in modes if not self.blocks[mode].constraints]
        return tuple(
            own - own.mean(axis=2, keepdims=True) if place in free else own
            for place, own in enumerate(state)
        )

    def fit(self, operand: Data, found: Search, record: Record) -> ParalindFit:
        cells, blocks = self.cells, self.blocks
        sample = cells.labels.position(self.model.sample_mode)
        factors, estimated = split_state(found.state, blocks)
        for mode, block in enumerate(blocks):
            if block.rows.equalities and block.linear:
                # Nearly singular normal equations meet equalities only to their own rounding.
                factors[mode] = block.project(factors[mode], estimated.get(mode), hold=True)[0]
        matrices = {mode: matrix[0] for mode, matrix in estimated.items()}
        solution = standardise([factor[0] for factor in factors], matrices, blocks, sample)
        observed = cells.count
        noise = Noise(operand, solution.loadings, record.loss, observed, parameters(blocks))
        free = [mode for mode, block in enumerate(blocks) if block.pattern is None]
        surplus = redundant = redundant_components(noise.loadings, free, record.loss / record.total)
        pairs = []
        if record.stop_reason != StopReason.EXACT:
            surplus = sorted({*redundant, *surplus_components(noise, free)})
            growing = degenerate_pairs(
                solution.loadings, solution.dependencies, found.growth[solution.order]
            )
            real = [pair for pair in growing if not set(pair) <= set(surplus)]
            pairs = [pair for pair in real if not set(pair) & set(redundant)]
            if growing and not real and record.stop_reason == StopReason.DEGENERATE:
                # Only a pair that fits noise ran away, long after the others had settled.
                record = record.stopped_as(StopReason.CONVERGED)
        if pairs and record.stop_reason != StopReason.INTERRUPTED:
            record = record.stopped_as(StopReason.DEGENERATE)
        loadings = [block.finished(own) for own, block in zip(solution.loadings, blocks)]
        return ParalindFit.assemble(
            self.model, cells, record, loadings, solution.dependencies, pairs, redundant, surplus
        )


def parameters(blocks: Sequence[Block]) -> int:
    """How many numbers the loadings are free to take."""
    levels = [len(block.axis.points) for block in blocks]
    return parameter_count(levels, [block.width for block in blocks], blocks[0].rank)
