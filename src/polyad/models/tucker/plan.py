"""A core times loadings on given cells: what Tucker and PARATUCK2 share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

from polyad.cells import Cells
from polyad.engine import Monitor, Problem, Search, State
from polyad.linalg import Array
from polyad.memory import require_memory
from polyad.models.base import Model
from polyad.models.multilinear.solve import EXACT_SEARCH_COST
from polyad.models.options import Options
from polyad.models.plan import F, Plan
from polyad.models.tucker.problem import Structure
from polyad.models.tucker.products import expanded
from polyad.models.tucker.solve import Starter, solve
from polyad.models.tucker.starts import DRAWS_A_START, Start
from polyad.models.tucker.view import View
from polyad.operands import Data
from polyad.operands.compressed import SPARE_DIRECTIONS


@dataclass(frozen=True)
class CorePlan(Plan[F]):
    """The state is that of ``Structure``."""

    model: Model[Any]
    cells: Cells
    structure: Structure
    options: Options
    start: str | Start
    starter: Starter

    def search(self, operand: Data, monitor: Monitor | None) -> Search:
        return solve(operand, self.structure, self.options, self.start, self.starter, monitor)

    def problem(self, operand: Data) -> Problem:
        return self.structure.problem(View(operand))

    def modelled(self, state: State) -> Array:
        factors, parameters = self.structure.split(state)
        return expanded(self.structure.core.value(parameters), factors)

    def centred(self, state: State, modes: Collection[int]) -> State:
        (factors, parameters), core = self.structure.split(state), self.structure.core
        for mode in modes:
            if mode in factors and not self.structure.blocks[mode].constraints:
                factors[mode] = factors[mode] - factors[mode].mean(axis=2, keepdims=True)
            elif mode not in factors and core.free:
                parameters = (parameters[0] - parameters[0].mean(axis=mode + 1, keepdims=True),)
        return (*factors.values(), *parameters)


def require_room(cells: Cells, ranks: Mapping[int, int], starts: int) -> None:
    """Raise if the search would not fit in memory."""
    shape, size = cells.labels.shape, prod(cells.labels.shape)
    weighted = cells.weights is not None or cells.observed is not None
    small = prod(min(n, ranks.get(mode, n) + SPARE_DIRECTIONS) for mode, n in enumerate(shape))
    core = prod(ranks.get(mode, n) for mode, n in enumerate(shape))
    partial = max(core * shape[mode] / rank for mode, rank in ranks.items()) * (len(ranks) > 1)
    if weighted:
        partial = max(size * rank * (rank + 1) / shape[mode] for mode, rank in ranks.items())
    together = starts if starts * size * sum(ranks.values()) <= EXACT_SEARCH_COST else 1
    require_memory(
        8.0 * (starts * (DRAWS_A_START * small + 20 * core) + 3 * together * partial),
        f"a core of {core:,} cells from {starts} starts",
        "lower the ranks or the number of starts, or reduce more modes",
    )
