"""New samples, whose scores and own adjustments are found while all else is held."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from polyad.adjust.additive import Additive, Term, added, margin
from polyad.adjust.problem import Adjustment, Work, settle
from polyad.adjust.table import Table, Transformation
from polyad.cells import Cells
from polyad.engine import Point, Problem, Rule, State, StopReason
from polyad.linalg import Array
from polyad.operands import Data

Modelling = Callable[[Cells], Array]
"""The value of the components that fit some cells best."""
RULE = Rule(tol=1e-11, max_iter=300)
"""Stricter than a fit's, since one loss has to show the convergence of every sample."""


@dataclass(frozen=True)
class Held:
    """A fit's projection as a plan. Its state is the modelled cells themselves.

    ``offsets`` is the sum of the terms that all samples share, which count as part of the model.
    """

    cells: Cells
    offsets: Array
    modelling: Modelling

    def working(self, values: Array) -> Cells:
        """The cells that are left for the components."""
        gaps = np.isnan(self.cells.values)
        return self.cells.holding(np.where(gaps, np.nan, values - self.offsets))

    def problem(self, operand: Data) -> Problem:
        return _Projecting(self, operand)

    def modelled(self, state: State) -> Array:
        return state[0] + self.offsets

    def margins(self, state: State, terms: Sequence[Term]) -> list[Array]:
        modelled = self.modelled(state)[0]
        return [margin(term, modelled) for term in terms]

    def centred(self, state: State, modes: Collection[int]) -> State:
        return state

    def settled(self, adjustment: Adjustment, start: Array) -> Work:
        """The working data at the optimum, found from a first guess at them."""
        first = self.problem(adjustment.operand(start)).sweep(())
        if not adjustment.total:
            return adjustment.work(self.modelled(first.state)[0], ())
        found, work = settle(self, adjustment, first.state, RULE)
        if found.stop_reason == StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        return work


class _Projecting(Problem):
    def __init__(self, held: Held, operand: Data) -> None:
        self.held, self.cells, self.total = held, held.working(operand.values), operand.total

    def sweep(self, state: State) -> Point:
        # A sample whose cells do not determine its scores has NaN there, and is left alone.
        modelled = np.nan_to_num(self.held.modelling(self.cells))
        squares = (self.cells.values - modelled) ** 2
        loss = np.nansum(squares if self.cells.weights is None else squares * self.cells.weights)
        return Point((modelled[None],), np.array([loss]), np.zeros(1), np.zeros((1, 1)))


class Tabled(Adjustment):
    """Cells that a fit's table confines to intervals, and the offsets of their own samples."""

    def __init__(self, values: Array, table: Table, additive: Additive) -> None:
        super().__init__(additive)
        self.start = np.nan_to_num(table.mapped(Transformation.applied, values))
        self.total, self._table = additive.squares(self.start), table
        self._bounds = np.nan_to_num(
            table.mapped(Transformation.bounds, values), True, 0, np.inf, -np.inf
        )
        self._latest = self.start

    def work(self, modelled: Array, carried: State = ()) -> Work:
        additive = self.additive
        offsets = [own[0] for own in carried] or additive.fitted(self._latest - modelled)
        target = modelled + added(offsets)
        self._latest, misfit = self._table.nearest(self._bounds, target)
        excess = additive.squares(np.sqrt(abs(misfit))) - additive.squares(self._latest - target)
        offsets = additive.fitted(self._latest - modelled)
        carried = tuple(own[None] for own in offsets)
        return Work(self._latest - added(offsets), offsets, carried, lambda loss: loss + excess)
