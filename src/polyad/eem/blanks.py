"""Which EEMs are blanks, and which blank serves which sample."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import xarray as xr

from polyad.eem.pairing import matches, partners
from polyad.eem.record import as_eems, axes, has, names, some
from polyad.eem.scatter import raman_line
from polyad.errors import InputError
from polyad.labels import listed
from polyad.linalg import Array

CLEAR_OF_SCATTER = 20.0
WATER = 0.25
"""Water fluoresces less than this share of the height of its Raman band."""

_SAYS_BLANK = re.compile(
    r"(?i:(?<![a-z])(?:[a-z]?|mq|di)(?:blanks?|blan[ck]o?|blk|blind)(?![a-z]))|Blank(?![a-z])|BEM$"
)
_SAYS_WATER = re.compile(
    r"(?<![a-z])(mq|mill?i[-_ ]?q|nano(pure)?|ultrapure|upw|h2o|water)(?![a-z])", re.I
)


def split_blanks(
    data: xr.DataArray, which: str | Sequence[str] | None = None
) -> tuple[xr.DataArray, xr.DataArray]:
    """Separate samples from blanks, and return both.

    ``which`` gives the blanks' names, or patterns such as ``"water_*"``. Without it, a blank is
    an EEM whose name has a word such as "blank", "MQ" or "nano" and which also looks like water.
    """
    data = as_eems(data)
    if which is None:
        blank = _recognised(data)
    else:
        blank = np.zeros(len(data), bool)
        for pattern in [which] if isinstance(which, str) else which:
            if not any(found := [matches(name, pattern) for name in names(data)]):
                every = some(data, [True] * len(data))
                raise InputError(f"no EEM is called {pattern!r}; the names are {every}")
            blank |= found
    return data[~blank], data[blank]


def named_like_blanks(data: xr.DataArray) -> Array:
    """Which EEMs have a name that a blank might have."""
    return (_says(_SAYS_BLANK, data) | _says(_SAYS_WATER, data)) & ~has(data, "blank")


def _says(words: re.Pattern[str], data: xr.DataArray) -> Array:
    return np.array([bool(words.search(name.rpartition("/")[2])) for name in names(data)])


def _folders(data: xr.DataArray) -> Array:
    return np.broadcast_to(data["folder"].values if "folder" in data.coords else ".", len(data))


def _recognised(data: xr.DataArray) -> Array:
    """A name only makes a candidate: the spectrum must bear it out."""
    named, folders = named_like_blanks(data), _folders(data)
    if not named.any():
        return named
    level, band = _brightness(data)
    water, plain = level < WATER * band, _says(_SAYS_BLANK, data)
    blank = np.zeros(len(data), bool)
    for folder in set(folders[named]):
        here = folders == folder
        others = here & ~named if (here & ~named).any() else ~named
        dimmest = level[others].min(initial=np.inf)
        found = here & named & water & (plain | (level < dimmest))
        # Some instruments mask the Raman band, and some blanks are not quite clean.
        blank |= found if found.any() else here & named & plain & (level <= dimmest / 2)
    return blank


def _brightness(data: xr.DataArray) -> tuple[Array, Array]:
    """For each EEM, how bright it is away from scatter, and how high its Raman band is."""
    emission, excitation = axes(data)
    # Lamps are weak in the far ultraviolet, where noise would pass for fluorescence.
    usable = (excitation >= 250) & (excitation <= 400)
    columns = np.flatnonzero(usable) if usable.any() else np.arange(len(excitation))
    columns = columns[:: len(columns) // 24 + 1]
    values, line = np.nan_to_num(data.values[:, :, columns]), raman_line(excitation[columns])
    em = emission[:, None]
    clear = (em > line + CLEAR_OF_SCATTER) & (em < 2 * excitation[columns] - CLEAR_OF_SCATTER)
    level = np.quantile(values[:, clear if clear.any() else ~clear], 0.9, axis=1)
    if not (seen := (in_band := abs(em - line) <= 8).any(axis=0)).any():
        return level, np.zeros(len(data))
    return level, np.median(values.max(axis=1, where=in_band, initial=0)[:, seen], axis=1)


def own_blanks(
    data: xr.DataArray, blanks: Any, average: bool
) -> tuple[xr.DataArray, Array, list[str]]:
    """The blanks in use, the position of each sample's among them, and its name."""
    alone = isinstance(blanks, xr.DataArray) and blanks.ndim == 2
    blanks = as_eems(blanks, "the blanks")
    groups = [(0,)] * len(data) if alone else _groups(data, blanks)
    if not all(groups):
        raise InputError(
            f"there is no blank for {some(data, [not own for own in groups])}. A blank serves the "
            "sample with its name, or else its folder and those below; add one, or name the one "
            "blank of all samples (--blank)"
        )
    distinct, labels = {own: i for i, own in enumerate(dict.fromkeys(groups))}, names(blanks)
    used = blanks[[own[0] for own in distinct]]
    for own, i in distinct.items():
        if len(own) > 1 and not average:
            raise InputError(
                f"the blank of {some(data, [group == own for group in groups])} could be any of "
                f"{listed([repr(labels[i]) for i in own])}; name the right one (--blank), or take "
                "their mean with average=True (--average-blanks)"
            )
        if len(own) > 1:
            used.values[i] = blanks.values[list(own)].mean(axis=0)
    titles = [" + ".join(labels[i] for i in own) for own in groups]
    return used, np.array([distinct[own] for own in groups]), titles


def _groups(data: xr.DataArray, blanks: xr.DataArray) -> list[tuple[int, ...]]:
    """The blanks that could serve each sample."""
    here, there, labels = _folders(data), _folders(blanks), names(blanks)
    homes = set(here)
    by_name = [
        [i for i in own if there[i] == folder or there[i] not in homes]
        for own, folder in zip(partners(names(data), labels), here)
    ]
    personal = {i for own in by_name for i in own}
    by_folder = defaultdict(list)
    for i in sorted(set(range(len(blanks))) - personal):
        # A folder without samples is where the blanks of the folder above are kept.
        folder = PurePosixPath(there[i])
        holds_samples = any(PurePosixPath(own).is_relative_to(folder) for own in homes)
        kept_apart = not holds_samples and re.search("blan[kc]", folder.name, re.I)
        by_folder[folder.parent if kept_apart else folder].append(i)
    nearest = {
        own: next((by_folder[up] for up in (path, *path.parents) if up in by_folder), [])
        for own in homes
        for path in [PurePosixPath(own)]
    }
    return [tuple(own or nearest[folder]) for own, folder in zip(by_name, here)]
