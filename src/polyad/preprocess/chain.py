"""A model's steps, one after the other."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from polyad.cells import SMALLER, Cells
from polyad.chunks import chunk_shape, sparing
from polyad.description import build
from polyad.errors import InputError
from polyad.labels import Labels, Stored
from polyad.linalg import Array
from polyad.memory import require_memory
from polyad.preprocess.differences import Difference
from polyad.preprocess.external import CalibrationCurve, NeutralPoint, ResponseFactor
from polyad.preprocess.moments import Autoscale, Center, Scale
from polyad.preprocess.nonlinear import Log, LogRatio, Power
from polyad.preprocess.step import Learnt, Step

COPIES = 4
"""A step holds its input, its result and two temporary arrays."""
STEPS: dict[str, type[Step]] = {
    kind.name: kind
    for kind in (
        *(Center, Scale, Autoscale, Log, Power, Difference, LogRatio),
        *(NeutralPoint, ResponseFactor, CalibrationCurve),
    )
}


def listed_steps(given: Any) -> tuple[Step, ...]:
    """The steps of a ``preprocess`` argument."""
    items = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return tuple(build(item, STEPS, "preprocessing step") for item in items)


def learn_steps(
    steps: Sequence[Step], cells: Cells, sample: int, fitted: Learnt | None = None
) -> tuple[Cells, dict[str, Stored]]:
    """The preprocessed cells, and what the steps learnt from them.

    With the arrays of a fit, the cells are new samples: only what belongs to each is learnt anew.
    """
    learnt: dict[str, Stored] = {}
    if steps:
        require_memory(8.0 * COPIES * prod(chunk_shape(cells.values)), "preprocessing", SMALLER)
    for place, step in enumerate(steps):
        reused = None
        if fitted is not None:
            reused = {name: own for name, own in _of(place, fitted).items() if sample not in own[0]}
            _require_same_levels(step, reused, cells.labels)
        with sparing(cells.values):
            own = step.learn(cells, sample, reused)
        cells = _applied(step, cells, own)
        learnt |= {f"step_{place}_{name}": stored for name, stored in own.items()}
    return cells, learnt


def apply_steps(steps: Sequence[Step], cells: Cells, fitted: Learnt) -> Cells:
    """Cells of the fitted samples, preprocessed exactly as they were for the fit."""
    for place, step in enumerate(steps):
        cells = _applied(step, cells, _of(place, fitted))
    return cells


def undo_steps(steps: Sequence[Step], values: Array, fitted: Learnt) -> Array:
    """Values for the fitted samples, in the units of the data."""
    for place, step in reversed(list(enumerate(steps))):
        with np.errstate(over="ignore"):
            values = step.undo(values, _of(place, fitted))
    return values


def _of(place: int, fitted: Learnt) -> Learnt:
    prefix = f"step_{place}_"
    return {
        name.removeprefix(prefix): own for name, own in fitted.items() if name.startswith(prefix)
    }


def _applied(step: Step, cells: Cells, learnt: Learnt) -> Cells:
    with np.errstate(over="ignore"):
        changed = cells.holding(step.apply(cells.values, learnt))
    if changed.has_infinite():
        infinite = cells.labels.name_cells(np.isinf(changed.values))
        raise InputError(f"{step!r} makes cells infinite: {infinite}")
    if cells.weights is None or cells.weights.all():
        return changed
    return replace(changed, weights=cells.weights * ~step.hides(cells.weights == 0, learnt))


def _require_same_levels(step: Step, reused: Learnt, labels: Labels) -> None:
    """Models whose samples differ in length let new ones through that a step does not cover."""
    for axes, values in reused.values():
        for mode, size in zip(axes, values.shape):
            if isinstance(mode, int) and size != labels.shape[mode]:
                raise InputError(
                    f"{type(step).__name__} was learnt for {size} levels of mode "
                    f"{labels.modes[mode]!r}, and the new samples have {labels.shape[mode]}"
                )
