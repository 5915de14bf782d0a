"""Centring and scaling."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.chunks import computed
from polyad.errors import InputError
from polyad.labels import Labels, Stored, listed, spread
from polyad.linalg import Array, without
from polyad.preprocess.step import Learnt, Step, modes_setting, positions, variable_mode

MOST_ROUNDS = 1000
BALANCED = 1e-12
"""Scaling within several modes goes round until every mean square is this close to one."""


def mean_of(values: Array, cells: Cells, across: Sequence[int]) -> Stored:
    """The weighted mean over the observed cells along some modes; NaN where there are none."""
    axes, kept = tuple(across), tuple(without(range(values.ndim), *across))
    if cells.observed is None and cells.weights is None:
        return kept, np.asarray(computed(values, values.mean(axis=axes))[0])
    weights = 1.0 if cells.weights is None else cells.weights
    if cells.observed is None:
        masses = np.broadcast_to(weights, values.shape)
    else:
        values = np.where(cells.observed, values, 0.0)
        masses = cells.observed if cells.weights is None else cells.observed * weights
    weighted = values if cells.weights is None else values * weights
    sums, totals = computed(values, weighted.sum(axis=axes), masses.sum(axis=axes))
    with np.errstate(invalid="ignore"):
        return kept, np.asarray(sums / totals)


@dataclass(frozen=True, eq=False, repr=False)
class Center(Step):
    """Subtract the mean of each fibre along a mode, which keeps a multilinear structure intact.

    Parameters
    ----------
    across
        The mode to average over; by default the samples. Several are taken one after the other.
    jointly
        Average over all modes of ``across`` at once: one mean for each slab, or for the whole
        array. That adds a component to multilinear data.
    """

    name = "center"

    across: Any = None
    jointly: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self._set(across=modes_setting(self.across, "across"))
        if self.across == ():
            raise InputError("across must name at least one mode")

    def learn(self, cells: Cells, sample: int, reused: Learnt | None) -> Learnt:
        values, learnt = cells.values, dict(reused or {})
        for place, across in enumerate(self._sets(cells.labels, sample)):
            if all(cells.labels.shape[mode] == 1 for mode in across) and reused is None:
                raise InputError(
                    f"centring across {_names(cells.labels, across)} leaves nothing, since there "
                    "is only one level"
                )
            if (name := f"mean_{place}") not in learnt:
                axes, mean = rough = mean_of(values, cells, across)
                # The second pass makes equal cells exactly zero, so that scaling can tell.
                left = mean_of(values - spread(rough, values.ndim), cells, across)[1]
                learnt[name] = axes, np.asarray(mean + left)
            values = values - spread(learnt[name], values.ndim)
        return learnt

    def apply(self, values: Array, learnt: Learnt) -> Array:
        for name in sorted(learnt):
            values = values - spread(learnt[name], values.ndim)
        return values

    def undo(self, values: Array, learnt: Learnt) -> Array:
        return sum((spread(mean, values.ndim) for mean in learnt.values()), values)

    def _sets(self, labels: Labels, sample: int) -> list[tuple[int, ...]]:
        modes = positions(self.across, labels, (sample,))
        return [modes] if self.jointly else [(mode,) for mode in modes]

    def centred_terms(self, labels: Labels, sample: int) -> list[tuple[int, ...]]:
        every = range(len(labels.modes))
        return [tuple(without(every, *across)) for across in self._sets(labels, sample)]

    def phrase(self, labels: Labels, sample: int) -> str:
        names = _names(labels, positions(self.across, labels, (sample,)))
        return f"centred across {names}{' jointly' * self.jointly}"


@dataclass(frozen=True, eq=False, repr=False)
class Scale(Step):
    """Divide each slab by its root mean square, which keeps a multilinear structure intact.

    Parameters
    ----------
    within
        The mode whose slabs are scaled; by default the first that does not hold the samples.
        Several are scaled in turn until all have unit mean square. ``()`` is the whole array.
    jointly
        Give each combination of levels of ``within`` its own scale, as for fibres. That breaks a
        multilinear structure.
    """

    name = "scale"

    within: Any = None
    jointly: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self._set(within=modes_setting(self.within, "within"))

    def learn(self, cells: Cells, sample: int, reused: Learnt | None) -> Learnt:
        modes = self.scaled_modes(cells.labels, sample)
        sets = [modes] if self.jointly or not modes else [(mode,) for mode in modes]
        learnt, every = dict(reused or {}), range(cells.values.ndim)
        todo = {f"scale_{n}": own for n, own in enumerate(sets) if f"scale_{n}" not in learnt}
        for within in todo.values():
            _require_variation(cells, within)
        squares = self.apply(cells.values, learnt) ** 2
        for _ in range(MOST_ROUNDS):
            imbalance = 0.0
            for name, within in todo.items():
                axes, mean = found = mean_of(squares, cells, without(every, *within))
                squares = squares / spread(found, squares.ndim)
                learnt[name] = axes, np.asarray(learnt.get(name, (axes, 1.0))[1] * np.sqrt(mean))
                imbalance = np.fmax.reduce(abs(mean - 1), None, initial=imbalance)
            if len(todo) < 2 or imbalance < BALANCED:
                return learnt
        raise InputError(
            f"no scaling gives every slab of {_names(cells.labels, modes)} unit mean square, since "
            "too many cells are zero or missing; scale within one mode"
        )

    def apply(self, values: Array, learnt: Learnt) -> Array:
        for name in sorted(learnt):
            values = values / spread(learnt[name], values.ndim)
        return values

    def undo(self, values: Array, learnt: Learnt) -> Array:
        for scale in learnt.values():
            values = values * spread(scale, values.ndim)
        return values

    def scaled_modes(self, labels: Labels, sample: int) -> tuple[int, ...]:
        return positions(self.within, labels, variable_mode(sample))

    def phrase(self, labels: Labels, sample: int) -> str:
        names = _names(labels, self.scaled_modes(labels, sample))
        return f"scaled within {names}{' jointly' * self.jointly}" if names else "scaled as a whole"


@dataclass(frozen=True, eq=False, repr=False)
class Autoscale(Step):
    """``Center(across)``, then ``Scale(within, jointly=jointly)``.

    With ``within`` all other modes and ``jointly=True``, each fibre across the samples is
    standardised, as in two-way analysis.
    """

    name = "autoscale"

    within: Any = None
    across: Any = field(default=None, kw_only=True)
    jointly: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        center, scale = self.parts()
        self._set(across=center.across, within=scale.within)

    def parts(self) -> tuple[Center, Scale]:
        """The two steps that it stands for."""
        return Center(self.across), Scale(self.within, jointly=self.jointly)

    def learn(self, cells: Cells, sample: int, reused: Learnt | None) -> Learnt:
        center, scale = self.parts()
        means = center.learn(cells, sample, reused and _called(reused, "mean"))
        centred = cells.holding(center.apply(cells.values, means))
        return {**means, **scale.learn(centred, sample, reused and _called(reused, "scale"))}

    def apply(self, values: Array, learnt: Learnt) -> Array:
        center, scale = self.parts()
        return scale.apply(center.apply(values, _called(learnt, "mean")), _called(learnt, "scale"))

    def undo(self, values: Array, learnt: Learnt) -> Array:
        center, scale = self.parts()
        return center.undo(scale.undo(values, _called(learnt, "scale")), _called(learnt, "mean"))

    def scaled_modes(self, labels: Labels, sample: int) -> tuple[int, ...]:
        return self.parts()[1].scaled_modes(labels, sample)

    def centred_terms(self, labels: Labels, sample: int) -> list[tuple[int, ...]]:
        return self.parts()[0].centred_terms(labels, sample)

    def phrase(self, labels: Labels, sample: int) -> str:
        return " and ".join(part.phrase(labels, sample) for part in self.parts())


def _called(learnt: Learnt, prefix: str) -> Learnt:
    return {name: own for name, own in learnt.items() if name.startswith(prefix)}


def _names(labels: Labels, modes: Sequence[int]) -> str:
    return listed([labels.modes[mode] for mode in modes])


def _require_variation(cells: Cells, within: Sequence[int]) -> None:
    labels, values = cells.labels, cells.values
    axes = tuple(without(range(values.ndim), *within))
    seen = True if cells.observed is None else cells.observed
    low = np.where(seen, values, np.inf).min(axis=axes)
    constant = np.asarray(low == np.where(seen, values, -np.inf).max(axis=axes))
    if constant.any():
        places = [
            ", ".join(
                f"{labels.modes[mode]} {labels.name_levels(mode, [level])}"
                for mode, level in zip(sorted(within), place)
            )
            for place in np.argwhere(constant)[:9]
        ]
        more = "; …" if constant.sum() > len(places) else ""
        raise InputError(
            f"cannot scale constant cells: {'; '.join(places) or 'the whole array'}{more}. "
            "Drop them, or set them to NaN"
        )
