"""Results as CSV tables that are safe to open in a spreadsheet."""

import re
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from polyad.io.files import PathLike, replacing
from polyad.models import ParalindFit


def frame(array: xr.DataArray) -> pd.DataFrame:
    """A two-way array as a table. Numbered components and profiles get named columns."""
    rows, columns = map(str, array.dims)
    names = array[columns].values.tolist()
    if columns in ("component", "profile"):
        names = [f"{columns} {number}" for number in names]
    index = array.get_index(rows)
    return pd.DataFrame(array.values, index if index.nlevels > 1 else index.rename(rows), names)


def write_csv(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table with its index. Text that a spreadsheet would run gets a leading apostrophe."""
    table = table.reset_index(allow_duplicates=True)
    table = table.apply(lambda own: own if own.dtype.kind in "biufmM" else own.map(_inert))
    with replacing(path) as temporary:
        # The byte-order mark makes Excel read the text as UTF-8.
        table.rename(columns=_inert).to_csv(temporary, index=False, encoding="utf-8-sig")


def write_tables(fit: ParalindFit, folder: Path) -> list[Path]:
    """Write the loadings, the profiles and H of each dependent mode, and the starts."""
    tables = _tables(fit)
    for name, table in tables.items():
        write_csv(table, folder / name)
    return [folder / name for name in tables]


def table_paths(fit: ParalindFit, folder: Path) -> list[Path]:
    """The files of ``write_tables``."""
    return [folder / name for name in _tables(fit)]


def _tables(fit: ParalindFit) -> dict[str, pd.DataFrame]:
    tables = {"starts.csv": fit.starts}
    for mode, stem in zip(fit.modes, _file_stems(fit.modes)):
        tables[f"loadings_{stem}.csv"] = frame(fit.loadings[mode])
        if mode in fit.dependent_modes:
            tables[f"profiles_{stem}.csv"] = frame(fit.profiles[mode])
            tables[f"dependency_{stem}.csv"] = frame(fit.dependencies[mode])
    return tables


def _inert(cell: Any) -> Any:
    runs = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if runs else cell


def _file_stems(names: tuple[str, ...]) -> list[str]:
    stems = [re.sub(r"[^\w-]+", "_", name)[:50] for name in names]
    if len({stem.casefold() for stem in stems}) == len(stems):
        return stems
    return [f"{position}_{stem}" for position, stem in enumerate(stems)]
