"""Read one array from a file of any kind."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import xarray as xr

from polyad.errors import InputError
from polyad.files import PathLike, reading
from polyad.io.delimited import read_table
from polyad.io.entry import Entry, require_cells
from polyad.io.layout import Layout
from polyad.io.matlab import matlab_entries
from polyad.io.netcdf import netcdf_entries, zarr_entries
from polyad.io.npy import numpy_entries
from polyad.io.stack import stacked, wanted
from polyad.io.suffixes import KINDS, NETCDF, NUMPY, OTHER_WORKBOOKS, TEXT, is_zarr
from polyad.io.tabular.array import table_array
from polyad.io.tabular.levels import natural_order
from polyad.io.workbook import workbook_entries
from polyad.memory import require_memory


def read(
    path: PathLike, variable: str | None = None, *, lazy: bool = False, **options: Any
) -> xr.DataArray:
    """Read one array from a file, or from a folder with one file a sample.

    Parameters
    ----------
    path
        A MATLAB, netCDF or NumPy file, a Zarr store, a long or wide table in text or Excel, or a
        folder or workbook with one matrix a sample.
    variable
        The name of the array, of the sheet, or of a text table's column of values. It may be left
        out if the file holds only one.
    lazy
        Leave the cells on disk, behind a Dask array. For netCDF, Zarr and ``.npy``.
    **options
        They are needed only where a file is ambiguous, and the error then names the one to give.

        - ``modes``, ``value``: the columns that hold labels and numbers, by name or position.
        - ``header``: the line of the header, or 0 for none.
        - ``decimal``: ``"."`` or ``","``.
        - ``dates``: ``"day-first"``, ``"month-first"`` or ``"text"``.
        - ``totals``: ``"keep"`` or ``"drop"`` a last row that is called Total, Sum or Mean.
        - ``encoding``: that of text which is not Unicode or Western European, as ``"cp932"``.
        - ``align``: match samples on different grids by ``"labels"`` or by ``"position"``.
        - ``skip``: patterns for the files or sheets that are no samples.
        - ``names``: a name for each mode. That of a MATLAB vector makes it the mode's axis.
        - ``excluded``: ``"keep"`` the levels that a DataSet Object leaves out.

    Returns
    -------
    xarray.DataArray
        With NaN for missing cells. Modes without a name are ``mode_0``, ``mode_1`` and so on.

    Examples
    --------
    >>> import pathlib, tempfile, polyad
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "study.csv")
    ...     _ = path.write_text("sample,day,urea,lactate\\na,1,4,9\\na,2,5,8\\nb,1,6,7\\n")
    ...     dict(polyad.read(path).sizes)
    {'sample': 2, 'day': 2, 'variable': 2}
    """
    layout, variable = request(path, variable, options)
    with contents(path, layout) as entries:
        return chosen(entries, variable, layout, lazy)


def request(
    path: PathLike, variable: str | None, options: Mapping[str, Any]
) -> tuple[Layout, str | None]:
    """The checked options and the array to take. A text table's variables are its columns."""
    layout = Layout.of(options)
    if Path(path).suffix.lower() not in TEXT:
        return layout, variable
    if variable not in (None, Path(path).stem):
        layout = replace(layout, value=(str(variable),))
    return layout, None


def chosen(
    entries: Mapping[str, Entry], variable: str | None, layout: Layout, lazy: bool = False
) -> xr.DataArray:
    """The named array, or the only one."""
    main = [name for name, entry in entries.items() if not entry.aside] or list(entries)
    if variable is None and len(main) == 1:
        (variable,) = main
    if variable is None or variable not in entries:
        held = "; ".join(f"{name!r} ({entries[name]})" for name in main[:50])
        cause = (
            "say which variable to read"
            if variable is None
            else f"there is no variable {variable!r}"
        )
        raise InputError(f"{cause}. The file holds {held}" if main else "the file holds no array")
    entry = entries[variable]
    if entry.fault:
        raise InputError(entry.fault)
    if entry.dtype.kind not in "biuf":
        raise InputError(f"variable {variable!r} holds {entry.dtype}, not real numbers")
    if lazy and entry.defer is None:
        raise InputError("lazy=True is for netCDF, Zarr and .npy")
    if not lazy:
        advice = "read it with lazy=True" if entry.defer else "save a part in a file of its own"
        size = float(entry.dtype.itemsize) * prod(entry.sizes.values())
        require_memory(size, f"variable {variable!r} ({entry})", advice)
    array = (entry.defer if lazy and entry.defer else entry.load)()
    array.name = variable
    if layout.names is None:
        return array
    if len(set(layout.names)) != len(layout.names) or len(layout.names) != array.ndim:
        raise InputError(f"names= must give a different name to each mode of {entry}")
    renamed = {old: new for old, new in zip(array.dims, layout.names) if old != new}
    own = {f"{old}_labels": f"{new}_labels" for old, new in renamed.items()}
    return array.rename(renamed | {old: new for old, new in own.items() if old in array.coords})


@contextmanager
def contents(path: PathLike, layout: Layout) -> Iterator[dict[str, Entry]]:
    """The arrays of a file by name, which can be loaded while the block lasts."""
    place = Path(path).expanduser()
    suffix = place.suffix.lower()
    kind = "Zarr" if is_zarr(place) else "a folder" if place.is_dir() else KINDS.get(suffix, "")
    opened: AbstractContextManager[dict[str, Entry]]
    with reading(place, kind, folder=True):
        if kind == "Zarr":
            opened = zarr_entries(place)
        elif kind == "a folder":
            opened = nullcontext({place.resolve().name: Entry.of(_folder_array(place, layout))})
        elif suffix in NETCDF:
            opened = netcdf_entries(place)
        elif suffix in NUMPY:
            opened = numpy_entries(place)
        elif suffix == ".mat":
            opened = matlab_entries(place, layout)
        elif suffix in TEXT:
            table = read_table(place, decimal=layout.decimal, encoding=layout.encoding)
            array = table_array(table, layout)
            opened = nullcontext({str(array.name or place.stem): Entry.of(array)})
        elif kind:
            opened = nullcontext(workbook_entries(place, layout))
        else:
            advice = (
                "save it as .xlsx"
                if suffix in OTHER_WORKBOOKS
                else f"Polyad reads {', '.join(KINDS)} and Zarr"
            )
            raise InputError(f"unknown file type {suffix!r}; {advice}")
        with opened as entries:
            yield entries


def _folder_array(folder: Path, layout: Layout) -> xr.DataArray:
    """The files of a folder as samples, in natural order."""
    names = [
        file.name
        for file in folder.iterdir()
        if file.is_file()
        and file.suffix.lower() in (*KINDS, *OTHER_WORKBOOKS)
        and not file.name.lower().startswith((".", "~$", "readme"))
    ]
    names = sorted(wanted(names, layout), key=lambda name: natural_order(Path(name).stem))
    if not names:
        raise InputError(f"the folder holds no file of the types {', '.join(KINDS)}")
    parts: dict[str, xr.DataArray] = {}
    stems: dict[str, str] = {}
    each = replace(layout, names=None, skip=None)
    for name in names:
        if (other := stems.setdefault(Path(name).stem, name)) != name:
            raise InputError(f"{other!r} and {name!r} are one sample; leave one out with skip=")
        try:
            with contents(folder / name, each) as entries:
                parts[name] = chosen(entries, None, each)
        except InputError as error:
            cause = str(error).replace(str(folder / name), name, 1)
            raise InputError(f"{cause}. If it is no sample, leave it out with skip=") from None
        require_cells((len(parts), parts[name].size), "the array of all samples")
    return stacked(parts, list(stems), layout)
