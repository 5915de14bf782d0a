"""New samples, whose scores and own adjustments are found while all else is held."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from polyad.adjust.problem import Adjustment, Work, settle
from polyad.cells import Cells
from polyad.engine import Point, Problem, Rule, State, StopReason
from polyad.linalg import Array
from polyad.operands import Data

Modelling = Callable[[Cells], Array]
RULE = Rule(tol=1e-12, max_iter=500)


@dataclass(frozen=True)
class _Held:
    """A fit's projection as a plan. Its state is the modelled cells themselves."""

    cells: Cells
    modelling: Modelling
    adjustment: Adjustment

    def holding(self, values: Array) -> Cells:
        return self.cells.holding(np.where(np.isnan(self.cells.values), np.nan, values))

    def problem(self, operand: Data) -> Problem:
        return _Projecting(self, operand)

    def modelled(self, state: State) -> Array:
        return state[0]

    def centred(self, state: State, modes: Collection[int]) -> State:
        return state


class _Projecting(Problem):
    def __init__(self, held: _Held, operand: Data) -> None:
        self.held, self.values, self.total = held, operand.values, operand.total

    def sweep(self, state: State) -> Point:
        # A sample whose cells do not determine its scores has NaN there, and is left alone.
        modelled = np.nan_to_num(self.held.modelling(self.held.holding(self.values)))
        loss = self.held.adjustment.additive.squares(self.values - modelled)
        return Point((modelled[None],), np.array([loss]), np.zeros(1), np.zeros((1, 1)))


def settled_samples(
    adjustment: Adjustment, cells: Cells, modelling: Modelling
) -> tuple[Work, Cells]:
    """The working data of new samples, also as cells."""
    held, modelled = _Held(cells, modelling, adjustment), np.zeros(cells.labels.shape)
    if not adjustment.total:
        work = adjustment.work(modelled, ())
    else:
        found, work = settle(held, adjustment, (modelled[None],), RULE)
        if found.stop_reason == StopReason.INTERRUPTED:
            raise KeyboardInterrupt
    return work, held.holding(work.values)
