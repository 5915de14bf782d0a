"""Results as tables that are safe to open in a spreadsheet."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd
import xarray as xr

from polyad.files import PathLike, replacing

_WIDEST = 2000
_NUMBERED = re.compile(r"(?:other_)?(?:component|profile|node)(?:_.*)?|.*_component_?")


def frame(array: xr.DataArray) -> pd.DataFrame:
    """An array as a table, with its last axis across unless that is its only or a long one.

    Numbered components and profiles get named columns.
    """
    wide = array.ndim > 1 and array.shape[-1] <= _WIDEST
    rows = [str(dim) for dim in array.dims[: array.ndim - wide]]
    names = [str(array.name or "value")]
    if wide:
        across = str(array.dims[-1])
        names = array.get_index(across).tolist()
        names = [f"{across} {name}" for name in names] if _NUMBERED.fullmatch(across) else names
    values = array.values.reshape(-1, len(names)) if names else None
    if len(rows) == 1:
        index = array.get_index(rows[0])
        if notes := descriptions(array):
            index = pd.MultiIndex.from_frame(pd.DataFrame({rows[0]: index, **notes}))
        return pd.DataFrame(values, index if index.nlevels > 1 else index.rename(rows[0]), names)
    if not rows:
        return pd.DataFrame(values, pd.Index(names, name="quantity"), ["value"])
    like = array.isel({array.dims[-1]: 0}) if wide else array
    # Samples on grids of their own keep those labels.
    own = [like[f"{row}_labels" if f"{row}_labels" in like.coords else row] for row in rows]
    levels = [labels.broadcast_like(like).transpose(*rows).values.ravel() for labels in own]
    return pd.DataFrame(values, pd.MultiIndex.from_arrays(levels, names=rows), names)


def descriptions(array: xr.DataArray) -> dict[str, Any]:
    """What tells a list's entries apart, such as the set and the original of a scaled value."""
    listing = array.ndim == 1 and array.dims[0] not in array.coords
    return {str(name): own.values for name, own in array.coords.items() if listing and own.ndim}


def write_csv(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table with its index. Text that a spreadsheet would run gets a leading apostrophe."""
    table = table.reset_index(allow_duplicates=True)
    table = table.apply(lambda own: own if own.dtype.kind in "biufmM" else own.map(_inert))
    with replacing(path) as temporary:
        # The byte-order mark makes Excel read the text as UTF-8.
        table.rename(columns=_inert).to_csv(
            temporary, index=False, encoding="utf-8-sig", errors="replace"
        )


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    # The writer would leave a lone carriage return unquoted, and it would start a new row.
    cell = re.sub("\r(?!\n)", "\n", cell) if "\r" in cell else cell
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def safe_names(names: list[str], longest: int, unsafe: str = r"[^\w-]+") -> Iterator[str]:
    """The names in safe characters, cut to a length, and distinct whatever their letter case."""
    taken = set()
    for name in names:
        safe = stem = re.sub(unsafe, "_", name)[:longest]
        number = 1
        while safe.casefold() in taken:
            number += 1
            safe = f"{stem[: longest - 1 - len(str(number))]}_{number}"
        taken.add(safe.casefold())
        yield safe
