"""Steps that take their numbers from outside the data: neutral points and calibrations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.cells import Cells
from polyad.description import numbers, plain
from polyad.errors import InputError
from polyad.labels import Labels, Stored, counted, listed, same_labels, show, spread
from polyad.linalg import Array
from polyad.preprocess.step import Learnt, Step, modes_setting, positions


@dataclass(frozen=True, eq=False, repr=False)
class Tabulated(Step):
    """A step with a number for the whole array, for each slab or for each fibre.

    The numbers lie along the modes of ``within``. A DataArray names these itself. It, a Series or
    a mapping is matched to the data by label, and keeps its labels in ``labels``.
    """

    within: Any = field(default=None, kw_only=True)
    labels: Any = field(default=None, kw_only=True)

    def _take(self, setting: str, trailing: int = 0) -> None:
        """Split a setting into numbers, modes and labels. ``trailing`` axes are no modes."""
        given, within, labels = getattr(self, setting), self.within, self.labels
        if isinstance(given, pd.Series):
            within, given = given.index.name if within is None else within, given.to_dict()
        if isinstance(given, Mapping):
            labels, given = [list(given)], list(given.values())
        elif isinstance(given, xr.DataArray) and given.ndim > trailing:
            within = given.dims[: given.ndim - trailing]
            labels = [given[mode].values if mode in given.coords else [] for mode in within]
        values = numbers(given, f"{setting} of {type(self).__name__}")
        within = modes_setting(within, "within")
        modes = len(within) if isinstance(within, tuple) else within is not None
        if values.ndim != modes + trailing or (labels is not None and len(labels) != modes):
            raise InputError(
                f"{setting} of {type(self).__name__} has shape {values.shape}, but within names "
                f"{counted(int(modes), 'mode')}; say which modes its numbers lie along"
            )
        if np.isnan(values).any():
            raise InputError(f"{setting} of {type(self).__name__} must not hold NaN")
        if labels is not None:
            labels = tuple(_storable(own, size) for own, size in zip(labels, values.shape))
        self._set(**{setting: values}, within=within, labels=labels)

    def _on(self, values: Array, cells: Cells, sample: int, new: bool, *more: str) -> Stored:
        """The numbers in the order of the cells' modes and levels."""
        labels, modes = cells.labels, positions(self.within, cells.labels)
        for axis, mode in enumerate(modes):
            own, levels = self.labels and self.labels[axis], labels.levels(mode)
            if own and levels is not None:
                values = values.take(self._places(own, levels, labels.modes[mode]), axis)
            elif new and mode == sample:
                raise InputError(
                    f"{type(self).__name__} has numbers for the fitted samples only; to project "
                    "others, give the numbers of all samples by label"
                )
            elif values.shape[axis] != labels.shape[mode]:
                raise InputError(
                    f"{type(self).__name__} has {values.shape[axis]} numbers along mode "
                    f"{labels.modes[mode]!r}, which has {labels.shape[mode]} levels"
                )
        order = [*np.argsort(modes).tolist(), *range(len(modes), values.ndim)]
        return (*sorted(modes), *more), values.transpose(order).copy()

    def _places(self, own: Sequence[Any], levels: Array, mode: str) -> list[int]:
        # Keys in a model file are text, whatever the labels are.
        by_text = {show(label).strip("'\""): place for place, label in enumerate(own)}
        known, places = np.array(own), []
        for level, text in zip(levels, _storable(levels, len(levels), distinct=False)):
            place = by_text.get(show(text).strip("'\""))
            if place is None:
                near = np.flatnonzero(same_labels(known, np.full(len(known), level)))
                if not len(near):
                    raise InputError(
                        f"{type(self).__name__} has no number for {mode} {show(level)}"
                    )
                place = int(near[0])
            places.append(place)
        return places

    def _by(self, labels: Labels) -> str:
        names = listed([labels.modes[mode] for mode in positions(self.within, labels)])
        return f" by {names}" if names else ""


def _storable(labels: Any, size: int, distinct: bool = True) -> tuple[Any, ...]:
    """Labels as numbers or text, which JSON holds."""
    kept = tuple(
        str(pd.Timestamp(label)) if isinstance(label, np.datetime64) else label for label in labels
    )
    kept = tuple(own if isinstance(own, str | int | float) else str(own) for own in plain(kept))
    if distinct and len(set(kept)) not in (0, size):
        raise InputError(f"each of the {size} numbers needs a label of its own")
    return kept


@dataclass(frozen=True, eq=False, repr=False)
class NeutralPoint(Tabulated):
    """Subtract known neutral points, such as the middle of a rating scale.

    ``values`` is one number, or numbers along the modes of ``within``. A DataArray names its own
    modes; it, a Series or a mapping is matched to the data by label.
    """

    name = "neutral-point"

    values: Any

    def __post_init__(self) -> None:
        self._take("values")

    def learn(self, cells: Cells, sample: int, reused: Learnt | None) -> Learnt:
        return {"point": self._on(self.values, cells, sample, reused is not None)}

    def apply(self, values: Array, learnt: Learnt) -> Array:
        return values - spread(learnt["point"], values.ndim)

    def undo(self, values: Array, learnt: Learnt) -> Array:
        return values + spread(learnt["point"], values.ndim)

    def phrase(self, labels: Labels, sample: int) -> str:
        return f"neutral points subtracted{self._by(labels)}"


@dataclass(frozen=True, eq=False, repr=False)
class ResponseFactor(Tabulated):
    """Divide by known response factors: the signal for one unit of each analyte.

    ``values`` is given as for ``NeutralPoint``.
    """

    name = "response-factor"

    values: Any

    def __post_init__(self) -> None:
        self._take("values")
        if not self.values.all():
            raise InputError("a response factor must not be zero")

    def learn(self, cells: Cells, sample: int, reused: Learnt | None) -> Learnt:
        return {"factor": self._on(self.values, cells, sample, reused is not None)}

    def apply(self, values: Array, learnt: Learnt) -> Array:
        return values / spread(learnt["factor"], values.ndim)

    def undo(self, values: Array, learnt: Learnt) -> Array:
        return values * spread(learnt["factor"], values.ndim)

    def phrase(self, labels: Labels, sample: int) -> str:
        return f"divided by response factors{self._by(labels)}"


@dataclass(frozen=True, eq=False, repr=False)
class CalibrationCurve(Tabulated):
    """Turn signals into amounts, by straight lines between standards and beyond the outer two.

    Parameters
    ----------
    signals
        The signals of the standards, along the last axis. Any axes before it lie along the modes
        of ``within``, as for ``NeutralPoint``. Each curve must rise, or fall, throughout.
    amounts
        What the standards hold: one list for all curves, or the shape of ``signals``.
    """

    name = "calibration-curve"

    signals: Any
    amounts: Any

    def __post_init__(self) -> None:
        amounts = self.amounts
        if isinstance(amounts, Mapping) and isinstance(self.signals, Mapping):
            amounts = [amounts.get(key) for key in self.signals]
        elif isinstance(amounts, xr.DataArray) and isinstance(self.signals, xr.DataArray):
            amounts = amounts.reindex_like(self.signals).transpose(
                *self.signals.dims, missing_dims="ignore"
            )
        self._take("signals", trailing=1)
        self._set(amounts=numbers(amounts, "amounts of CalibrationCurve"))
        shape = self.signals.shape
        if self.amounts.shape not in (shape, shape[-1:]) or shape[-1] < 2:
            raise InputError(
                f"a calibration curve needs an amount for each of two or more standards, but "
                f"signals has shape {shape} and amounts {self.amounts.shape}"
            )
        signals, amounts = self._sorted()
        steps = np.diff(amounts) * np.sign(amounts[..., -1:] - amounts[..., :1])
        if not (good := (np.diff(signals) > 0) & (steps > 0)).all():
            curve = np.argwhere(~good)[0][:-1].tolist()
            raise InputError(
                "a calibration curve must rise or fall throughout, with no value twice"
                + (f"; the one at position {listed(curve)} does not" if curve else "")
            )

    def _sorted(self) -> tuple[Array, Array]:
        order = np.argsort(self.signals)
        both = np.broadcast_arrays(self.signals, self.amounts)
        return np.take_along_axis(both[0], order, -1), np.take_along_axis(both[1], order, -1)

    def learn(self, cells: Cells, sample: int, reused: Learnt | None) -> Learnt:
        # Two curves of one model may differ in their number of standards, so the axis says it.
        axis, new = f"standard_of_{self.signals.shape[-1]}", reused is not None
        curves = zip(("signals", "amounts"), self._sorted())
        return {name: self._on(own, cells, sample, new, axis) for name, own in curves}

    def apply(self, values: Array, learnt: Learnt) -> Array:
        return _through(values, learnt["signals"], learnt["amounts"])

    def undo(self, values: Array, learnt: Learnt) -> Array:
        return _through(values, learnt["amounts"], learnt["signals"])

    def phrase(self, labels: Labels, sample: int) -> str:
        return f"read off calibration curves{self._by(labels)}"


def _through(values: Array, inputs: Stored, outputs: Stored) -> Array:
    """Piecewise-linear functions, each continued past its ends."""
    x, y = spread(inputs, values.ndim), spread(outputs, values.ndim)
    slopes, direction = np.diff(y) / np.diff(x), np.sign(x[..., -1] - x[..., 0])
    result = y[..., 0] + slopes[..., 0] * (values - x[..., 0])
    for knot in range(1, x.shape[-1] - 1):
        beyond = values - x[..., knot]
        line = y[..., knot] + slopes[..., knot] * beyond
        result = np.where(direction * beyond > 0, line, result)
    return result
