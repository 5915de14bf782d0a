"""Logarithms, powers and log-ratios."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.description import FrozenMap, plain
from polyad.errors import InputError
from polyad.labels import Labels, Stored, listed, same_labels, show, spread
from polyad.linalg import Array
from polyad.preprocess.external import Tabulated
from polyad.preprocess.moments import mean_of
from polyad.preprocess.step import Learnt, Step, modes_setting, positions, variable_mode


@dataclass(frozen=True, eq=False, repr=False)
class Log(Tabulated):
    """The natural logarithm of each cell plus ``shift``.

    Parameters
    ----------
    shift
        What to add first: one number, or numbers along ``within`` as for ``NeutralPoint``.
    only
        ``{mode: [labels]}``, to leave all other slabs as they are. With several modes, a cell
        must be named in each.
    """

    name = "log"

    shift: Any = 0.0
    only: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._take("shift")
        if self.only is not None:
            if not isinstance(self.only, Mapping) or not self.only:
                raise InputError(f"only must map modes to lists of labels, not {self.only!r}")
            listings = {mode: plain(np.atleast_1d(own)) for mode, own in self.only.items()}
            self._set(only=FrozenMap({mode: tuple(own) for mode, own in listings.items()}))

    def learn(self, cells: Cells, sample: int, reused: Learnt | None) -> Learnt:
        only = cells.labels.by_position(self.only or {}, "only")
        chosen = np.array(True)
        for mode in sorted(only):
            lenient = reused is not None and mode == sample
            chosen = chosen[..., None] & _named(only[mode], cells.labels, mode, lenient)
        shift = self._on(self.shift, cells, sample, reused is not None)
        learnt, modes = {"shift": shift, "chosen": (tuple(sorted(only)), chosen)}, cells.values.ndim
        _refuse(
            cells,
            (cells.values + spread(shift, modes) <= 0) & spread(learnt["chosen"], modes),
            "the log needs positive values, and some are not",
            "add a shift, as in Log(shift=1), or set them to NaN",
        )
        return learnt

    def apply(self, values: Array, learnt: Learnt) -> Array:
        logs = _log(values + spread(learnt["shift"], values.ndim))
        return np.where(spread(learnt["chosen"], values.ndim), logs, values)

    def undo(self, values: Array, learnt: Learnt) -> Array:
        chosen = spread(learnt["chosen"], values.ndim)
        powers = np.exp(np.where(chosen, values, 0.0)) - spread(learnt["shift"], values.ndim)
        return np.where(chosen, powers, values)

    def phrase(self, labels: Labels, sample: int) -> str:
        return (
            "log" + " of some slabs" * bool(self.only) + " after a shift" * bool(self.shift.any())
        )


@dataclass(frozen=True, eq=False, repr=False)
class Power(Tabulated):
    """Raise each cell's size to ``exponent`` and keep its sign, so that noise around zero is fine.

    ``exponent`` is one number, or numbers along ``within`` as for ``NeutralPoint``. A negative one
    needs positive cells.
    """

    name = "power"

    exponent: Any = 0.5

    def __post_init__(self) -> None:
        self._take("exponent")
        if not self.exponent.all():
            raise InputError("the exponent of Power must not be zero; its limit there is Log")

    def learn(self, cells: Cells, sample: int, reused: Learnt | None) -> Learnt:
        exponent = self._on(self.exponent, cells, sample, reused is not None)
        if (self.exponent < 0).any():
            _refuse(
                cells,
                (cells.values <= 0) & (spread(exponent, cells.values.ndim) < 0),
                "a negative power needs positive values, and some are not",
                "set them to NaN",
            )
        return {"exponent": exponent}

    def apply(self, values: Array, learnt: Learnt) -> Array:
        return _signed_power(values, spread(learnt["exponent"], values.ndim))

    def undo(self, values: Array, learnt: Learnt) -> Array:
        return _signed_power(values, 1 / spread(learnt["exponent"], values.ndim))

    def phrase(self, labels: Labels, sample: int) -> str:
        return f"powers{self._by(labels)}" if self.exponent.ndim else f"power {self.exponent:g}"


@dataclass(frozen=True, eq=False, repr=False)
class LogRatio(Step):
    """Centred log-ratios: the log of each part over the geometric mean of its composition.

    ``across`` is the mode of the parts, by default the first that does not hold the samples; with
    several, a composition spans them all. Where parts are missing, the mean is estimated from the
    observed ones and their usual shares, so that the others keep their ratios to the whole.
    """

    name = "log-ratio"

    across: Any = None

    def __post_init__(self) -> None:
        self._set(across=modes_setting(self.across, "across"))

    def learn(self, cells: Cells, sample: int, reused: Learnt | None) -> Learnt:
        parts = positions(self.across, cells.labels, variable_mode(sample))
        if not parts or sample in parts:
            raise InputError("the parts of a composition lie along a mode other than the samples")
        _refuse(
            cells,
            cells.values <= 0,
            "log-ratios need positive parts, and some are not",
            "replace zeros by a small share, or set them to NaN",
        )
        logs, modes = _log(cells.values), cells.values.ndim
        # Weights say how well a cell is known, not how much of the whole it is.
        seen = replace(cells, values=logs, weights=None)
        if cells.observed is not None:
            seen = seen.holding(np.where(cells.observed, logs, np.nan))
        usual = _usual_ratios(seen, parts) if reused is None else reused["usual"]
        return {"usual": usual, "whole": mean_of(logs - spread(usual, modes), seen, parts)}

    def apply(self, values: Array, learnt: Learnt) -> Array:
        return _log(values) - spread(learnt["whole"], values.ndim)

    def undo(self, values: Array, learnt: Learnt) -> Array:
        return np.exp(values + spread(learnt["whole"], values.ndim))

    def phrase(self, labels: Labels, sample: int) -> str:
        parts = positions(self.across, labels, variable_mode(sample))
        return f"log-ratios across {listed([labels.modes[mode] for mode in parts])}"


def _usual_ratios(logs: Cells, parts: tuple[int, ...]) -> Stored:
    """Each part's centred log-ratio in the additive fit of parts and compositions."""
    values, modes = logs.values, logs.values.ndim
    others = [mode for mode in range(modes) if mode not in parts]
    axes, usual = mean_of(values, logs, others)
    for _ in range(0 if logs.observed is None else 100):
        whole = mean_of(values - spread((axes, usual), modes), logs, parts)
        before, usual = usual, mean_of(values - spread(whole, modes), logs, others)[1]
        if np.allclose(usual, before, rtol=0, atol=1e-12, equal_nan=True):
            break
    return axes, np.nan_to_num(usual - np.nanmean(usual))


def _log(values: Array) -> Array:
    """NaN where there is no log. Only cells without weight get here."""
    return np.log(np.where(values > 0, values, np.nan))


def _signed_power(values: Array, exponent: Array) -> Array:
    return (
        np.sign(values) * np.where((values == 0) & (exponent < 0), np.nan, abs(values)) ** exponent
    )


def _refuse(cells: Cells, faulty: Array, cause: str, advice: str) -> None:
    if cells.observed is not None:
        faulty = faulty & cells.observed
    if faulty.any():
        raise InputError(f"{cause}: {cells.labels.name_cells(faulty)}; {advice}")


def _named(wanted: tuple[Any, ...], labels: Labels, mode: int, lenient: bool) -> Array:
    """Which levels carry one of the labels. Without labels, positions count."""
    levels = labels.levels(mode)
    levels = np.arange(labels.shape[mode]) if levels is None else levels
    named = np.zeros(len(levels), dtype=bool)
    for label in wanted:
        found = same_labels(levels, np.full(len(levels), label))
        if not (found.any() or lenient):
            raise InputError(f"{show(label)} is no label of mode {labels.modes[mode]!r}")
        named |= found
    return named
