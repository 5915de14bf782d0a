"""What a preprocessing step is."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from polyad.cells import Cells
from polyad.description import Described
from polyad.errors import InputError
from polyad.labels import Labels, Mode, Stored
from polyad.linalg import Array

Learnt = Mapping[str, Stored]
"""What a step needs to be applied and undone. It is saved with the fit."""


@dataclass(frozen=True, eq=False, repr=False)
class Step(Described):
    """A reversible change of the data before the fit. It keeps their shape."""

    streams: ClassVar[bool] = True
    """Whether a chunk can be changed, and changed back, without the others."""

    @abstractmethod
    def learn(self, cells: Cells, sample: int, reused: Learnt | None) -> Learnt:
        """Check the cells, and take from them what the step needs.

        For new samples, ``reused`` holds what was learnt across the fitted ones.
        """

    @abstractmethod
    def apply(self, values: Array, learnt: Learnt) -> Array:
        """The changed values, as a new array."""

    @abstractmethod
    def undo(self, values: Array, learnt: Learnt) -> Array:
        """The values that ``apply`` would change into these."""

    def hides(self, hidden: Array, learnt: Learnt) -> Array:
        """Which changed cells must not count, given the cells that have no weight."""
        return hidden

    def scaled_modes(self, labels: Labels, sample: int) -> tuple[int, ...]:
        """The modes whose levels it gives scales of their own, taken from the data."""
        return ()

    def centred_terms(self, labels: Labels, sample: int) -> list[tuple[int, ...]]:
        """For each mean that it subtracts, the modes that index it."""
        return []

    @abstractmethod
    def phrase(self, labels: Labels, sample: int) -> str:
        """The step in a few words."""


def modes_setting(given: Any, argument: str) -> Mode | tuple[Mode, ...] | None:
    """A setting that names one mode or several, in a form that cannot change."""
    several = isinstance(given, list | tuple)
    for mode in given if several else [] if given is None else [given]:
        if isinstance(mode, bool) or not (isinstance(mode, str) or hasattr(mode, "__index__")):
            raise InputError(f"{argument} must name a mode or several, not {given!r}")
    return tuple(given) if several else given


def positions(given: Any, labels: Labels, default: tuple[int, ...] = ()) -> tuple[int, ...]:
    """The positions of the modes that such a setting names."""
    if given is None:
        return default
    found = tuple(map(labels.position, given if isinstance(given, tuple) else [given]))
    if len(set(found)) < len(found):
        raise InputError(f"one mode is named twice among {list(given)}")
    return found


def variable_mode(sample: int) -> tuple[int]:
    """Where the variables are taken to be: on the first mode that does not hold the samples."""
    return (int(sample == 0),)
