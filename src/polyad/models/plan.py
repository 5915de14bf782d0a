"""What a model gives the code that all models share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Generic, TypeVar

from polyad.adjust.additive import Term, margin
from polyad.engine import Monitor, Problem, Search, State
from polyad.linalg import Array
from polyad.models.fit import Fit
from polyad.models.record import Record
from polyad.operands import Data

F = TypeVar("F", bound=Fit)


class Plan(ABC, Generic[F]):
    """A model that has been checked against some cells, with its options and its start.

    It can be fitted to any operand with the shape and weights of ``cells.operand()``. Offsets and
    optimal scaling rely on that: they change the working data from one sweep to the next. So a plan
    takes the values of the data from the operand alone, and a state suits every such operand.
    """

    @abstractmethod
    def search(self, operand: Data, monitor: Monitor | None) -> Search:
        """The best of the starts. Its state is one of ``problem(operand)``."""

    @abstractmethod
    def problem(self, operand: Data) -> Problem:
        """The least-squares problem. It must be cheap to set up."""

    @abstractmethod
    def modelled(self, state: State) -> Array:
        """Each start's value for every cell of the operand: a new (start, level, …) array."""

    @abstractmethod
    def fit(self, operand: Data, found: Search, record: Record) -> F:
        """The labelled result, in the model's conventions."""

    def margins(self, state: State, terms: Sequence[Term]) -> list[Array]:
        """For each term, the first start's model summed over the modes that do not index it."""
        modelled = self.modelled(state)[0]
        return [margin(term, modelled) for term in terms]

    def centred(self, state: State, modes: Collection[int]) -> State:
        """The state with centred loadings on those of the modes whose constraints allow it.

        That may change the model only by terms that are each constant along one of the modes.
        """
        return state
