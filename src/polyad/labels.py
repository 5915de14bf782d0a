"""The names and coordinates of an array's modes: stripped once, and restored once."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from polyad.errors import InputError
from polyad.linalg import Array

Mode = int | str
Stored = tuple[tuple[int | str, ...], Array]
"""An array with its axes: the positions of modes, or the names of other axes."""
RESERVED = ("component", "profile")
_SAMPLES = re.compile(
    r"(?:samples?|subject|patient|specimen|file)[ _.]?(?:id|name|no\.?|nr|number|code|list)?|id"
    r"|name",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Labels:
    """Everything about an array but its values."""

    modes: tuple[str, ...]
    shape: tuple[int, ...]
    coords: xr.Dataset = field(default_factory=xr.Dataset)
    name: str | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(data: Any) -> "Labels":
        """The labels of a DataArray, or default ones for anything else with a shape."""
        if not isinstance(data, xr.DataArray):
            return Labels(default_modes(data.ndim), tuple(data.shape))
        modes = tuple(mode for mode in data.dims if isinstance(mode, str))
        if len(set(modes)) < data.ndim:
            raise InputError(f"each mode needs a name of its own, as text, not {data.dims}")
        for taken in RESERVED:
            if taken in modes:
                raise InputError(f"a mode cannot be called {taken!r}, which results use; rename it")
        for place, mode in enumerate(modes):
            if mode in map(str, range(-data.ndim, data.ndim)) and mode != str(place):
                raise InputError(f"mode {mode!r} could be taken for a position; rename it")
        coords = data.coords.to_dataset()
        if len(coords.variables) > len(coords.xindexes):
            # Index coordinates cannot be changed in place, but the others can.
            coords = coords.drop_vars(RESERVED, errors="ignore").copy(deep=True)
        name = None if data.name is None else str(data.name)
        return Labels(modes, data.shape, coords, name, dict(data.attrs))

    def position(self, mode: Mode) -> int:
        """The position of a mode that is given by name or by position."""
        return position(self.modes, mode)

    def by_position(self, given: Mapping[Any, Any], argument: str) -> dict[int, Any]:
        """A mapping by mode, with positions for keys."""
        found = {self.position(mode): value for mode, value in given.items()}
        if len(found) < len(given):
            raise InputError(f"{argument} names one mode twice, among {list(given)}")
        return found

    def levels(self, mode: int) -> Array | None:
        """The labels along a mode, if it has any."""
        variable = self.coords.variables.get(self.modes[mode])
        return None if variable is None else variable.values

    def positions(self, mode: int) -> Array:
        """Where the levels lie: at their labels if those are numbers or times, else at 0, 1, …"""
        levels = self.levels(mode)
        if levels is not None and levels.dtype.kind in "mM":
            levels = (levels - levels[0]) / np.timedelta64(1, "s")
        if levels is None or levels.dtype.kind not in "iuf" or not np.isfinite(levels).all():
            return np.arange(self.shape[mode], dtype=float)
        return levels.astype(float)

    def name_levels(self, mode: int, which: Iterable[int]) -> str:
        """Some levels of a mode, as text for a message."""
        levels = self.levels(mode)
        return listed([show(level if levels is None else levels[level]) for level in which])

    def name_cell(self, cell: Sequence[int]) -> str:
        """One cell, as text for a message."""
        return ", ".join(f"{self.modes[m]} {self.name_levels(m, [i])}" for m, i in enumerate(cell))

    def name_cells(self, marked: Array) -> str:
        """How many cells are marked, and where the first is."""
        marked = np.broadcast_to(marked, self.shape)
        cell = [int(level) for level in np.unravel_index(int(marked.argmax()), marked.shape)]
        return f"{int(np.count_nonzero(marked))}, the first at {self.name_cell(cell)}"

    def restore(self, values: Array, *axes: int | str, name: str | None = None) -> xr.DataArray:
        """A DataArray. Each axis is the position of a mode, or the name of a new, numbered one."""
        dims = [self.modes[axis] if isinstance(axis, int) else axis for axis in axes]
        own = {self.modes[axis] for axis in axes if isinstance(axis, int)}
        foreign = [key for key, v in self.coords.variables.items() if not own >= set(v.dims)]
        array = xr.DataArray(
            values, self.coords.drop_vars(foreign).copy(deep=True).coords, dims, name
        )
        new = {dim: np.arange(size) for dim, size in array.sizes.items() if dim not in own}
        return array.assign_coords(new)

    def require_match(self, other: "Labels", mode: int, what: str, other_mode: int) -> None:
        """Raise unless a mode of another array has the same levels, in the same order."""
        name, size = self.modes[mode], self.shape[mode]
        if other.shape[other_mode] != size:
            raise InputError(
                f"the labels of {what} do not match: mode {name!r} has "
                f"{other.shape[other_mode]} levels instead of {size}"
            )
        mine, theirs = self.levels(mode), other.levels(other_mode)
        if mine is not None and theirs is not None:
            for level in np.flatnonzero(~same_labels(mine, theirs))[:1]:
                raise InputError(
                    f"the labels of {what} do not match on mode {name!r}: position {level} is "
                    f"{show(theirs[level])} instead of {show(mine[level])}"
                )


def spread(stored: Stored, modes: int) -> Array:
    """An array over some modes, with length one along the others. Named axes stay last."""
    axes, values = stored
    return np.expand_dims(values, [mode for mode in range(modes) if mode not in axes])


def default_modes(count: int) -> tuple[str, ...]:
    """The names of the modes of an array that has none."""
    return tuple(f"mode_{mode}" for mode in range(count))


def names_samples(name: str) -> bool:
    """Whether the name of a column or a mode says that it identifies samples."""
    return bool(_SAMPLES.fullmatch(name))


def position(modes: Sequence[str], mode: Mode) -> int:
    """The position of a mode. Digits count as a position, since keys in files are always text."""
    if isinstance(mode, str) and mode in modes:
        return modes.index(mode)
    text = str(mode)
    if text.removeprefix("-").isdecimal() and -len(modes) <= int(text) < len(modes):
        return int(text) % len(modes)
    raise InputError(
        f"unknown mode {mode!r}; the modes are {', '.join(map(repr, modes))}, "
        f"or 0 to {len(modes) - 1} by position"
    )


def same_labels(first: Array, second: Array) -> Array:
    """Level by level, whether two sets of labels are equal. Floats may differ by rounding."""
    kinds = first.dtype.kind + second.dtype.kind
    if "f" in kinds and set(kinds) <= set("iuf"):
        rounding = max(np.finfo(a.dtype).eps for a in (first, second) if a.dtype.kind == "f")
        return np.isclose(first, second, rtol=4 * float(rounding), atol=0, equal_nan=True)
    if kinds in ("MM", "mm"):
        return first == second
    # As text, so that labels of any type match their saved form, in which a blank is None.
    texts = [["nan" if a is None else str(a) for a in own.tolist()] for own in (first, second)]
    return np.array([a == b for a, b in zip(*texts)], dtype=bool)


def show(label: Any) -> str:
    """One label as text. Strings are quoted, so that they stay on one line."""
    if isinstance(label, str):
        return repr(str(label))
    return f"{label:.15g}" if isinstance(label, float) else str(label)


def as_key(label: Any) -> str:
    """A label as files hold it, where keys are text. 250 and 250.0 are the same."""
    return str(label).removesuffix(".0")


def listed(items: Sequence[Any], most: int = 8) -> str:
    """A list in prose, cut short if it is long."""
    texts = [str(item) for item in items[:most]]
    if len(items) > most:
        texts.append(f"{len(items) - most} more")
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def counted(number: int, noun: str) -> str:
    """A number with its noun, in the plural unless it is one."""
    return f"{number} {noun}{'s' * (number != 1)}"


class UnknownModeError(InputError, KeyError):
    """A mode that a result does not have. It is a KeyError too, as mappings promise."""

    def __str__(self) -> str:
        return str(self.args[0])


class ByMode(Mapping[str, xr.DataArray]):
    """A read-only mapping whose keys are modes, by name or by position."""

    def __init__(
        self,
        modes: Sequence[str],
        array: Callable[[int], xr.DataArray],
        present: Iterable[int] | None = None,
    ) -> None:
        self._modes, self._array = modes, array
        self._present = list(modes) if present is None else [modes[mode] for mode in present]

    def __getitem__(self, mode: Mode) -> xr.DataArray:
        try:
            found = position(self._modes, mode)
        except InputError as error:
            raise UnknownModeError(str(error)) from None
        if self._modes[found] not in self._present:
            raise UnknownModeError(
                f"the model has none for mode {self._modes[found]!r}, only for "
                f"{listed(list(map(repr, self._present)))}"
            )
        return self._array(found)

    def __iter__(self) -> Iterator[str]:
        return iter(self._present)

    def __len__(self) -> int:
        return len(self._present)

    def __repr__(self) -> str:
        return f"<arrays by mode: {', '.join(map(repr, self._present))}>"
