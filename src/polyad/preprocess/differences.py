"""First differences."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.errors import InputError
from polyad.labels import Labels, spread
from polyad.linalg import Array, without
from polyad.preprocess.step import Learnt, Step, modes_setting


@dataclass(frozen=True, eq=False, repr=False)
class Difference(Step):
    """Each cell less the one before it along a mode, by default the last.

    The first level has no difference, so its loadings are NaN, and so is a difference that involves
    a missing cell. ``reconstruct`` adds the differences up from each fibre's first observed cell.
    """

    name = "difference"
    streams = False

    along: Any = -1

    def __post_init__(self) -> None:
        if isinstance(modes_setting(self.along, "along"), tuple | None):
            raise InputError(f"along must name one mode, not {self.along!r}")

    def learn(self, cells: Cells, sample: int, reused: Learnt | None) -> Learnt:
        labels, values = cells.labels, cells.values
        along = labels.position(self.along)
        if along == sample or labels.shape[along] < 2:
            raise InputError(
                f"differences need a mode with two or more levels that does not hold the samples, "
                f"unlike {labels.modes[along]!r}"
            )
        axes = tuple(without(range(values.ndim), along))
        seen = np.broadcast_to(True, values.shape) if cells.observed is None else cells.observed
        first = seen.argmax(axis=along, keepdims=True)
        anchor = np.take_along_axis(np.where(seen, values, np.nan), first, along)
        return {"first": (axes, first.squeeze(along)), "anchor": (axes, anchor.squeeze(along))}

    def apply(self, values: Array, learnt: Learnt) -> Array:
        return np.diff(values, axis=_mode(values, learnt), prepend=np.nan)

    def undo(self, values: Array, learnt: Learnt) -> Array:
        along = _mode(values, learnt)
        first, anchor = (spread(learnt[name], values.ndim) for name in ("first", "anchor"))
        sums = np.nancumsum(values, axis=along)
        # A cell that an unknown difference parts from the anchor is unknown too.
        unknown = np.cumsum(np.isnan(values), axis=along)
        linked = unknown == np.take_along_axis(unknown, first, along)
        return np.where(linked, sums - np.take_along_axis(sums, first, along) + anchor, np.nan)

    def hides(self, hidden: Array, learnt: Learnt) -> Array:
        return hidden | np.roll(hidden, 1, axis=_mode(hidden, learnt))

    def phrase(self, labels: Labels, sample: int) -> str:
        return f"differences along {labels.modes[labels.position(self.along)]}"


def _mode(values: Array, learnt: Learnt) -> int:
    return next(mode for mode in range(values.ndim) if mode not in learnt["first"][0])
