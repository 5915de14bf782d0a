"""A fit's results for other programs: CSV, Excel and MATLAB."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.errors import InputError
from polyad.files import PathLike, replacing
from polyad.io.matlab.values import cell_array
from polyad.io.tables import descriptions, frame, safe_names, write_csv
from polyad.io.xlsx import write_workbook
from polyad.linalg import Array
from polyad.models import Fit

_UNSAFE = "[^A-Za-z0-9_]+"
"""What no name in MATLAB may hold."""


def export(fit: Fit, path: PathLike) -> list[Path]:
    """Write the loadings of a fit, and its other results, for other programs.

    Parameters
    ----------
    fit
        A fit of any model.
    path
        An ``.xlsx`` or ``.mat`` file, or a folder for CSV files.

    Returns
    -------
    list of pathlib.Path
        The files that were written.

    Examples
    --------
    >>> import tempfile, polyad
    >>> fit = polyad.Parafac(2).fit(polyad.simulate.fluorescence(6, 2).data)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     [path.name for path in polyad.export(fit, folder)]
    ['loadings_sample.csv', 'loadings_emission.csv', 'loadings_excitation.csv', 'starts.csv']
    """
    if not isinstance(fit, Fit):
        raise InputError(f"export takes a fit, not {type(fit).__name__}")
    path = Path(path).expanduser()
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix == ".xlsx":
        export_workbook(fit, path)
    elif suffix == ".mat":
        _write_matlab(fit, path)
    elif re.fullmatch(r"\.[a-z]{2,4}", suffix) or path.is_file():
        raise InputError(
            f"cannot export to {path}: give an .xlsx or .mat file, or a folder for the CSV files"
        )
    else:
        files = {path / f"{name}.csv": table for name, table in _tables(fit).items()}
        for file, table in files.items():
            write_csv(table, file)
        return list(files)
    return [path]


def export_workbook(fit: Fit, path: Path, most_cells: float = np.inf) -> None:
    """Write the tables and the summary, which names the CSV files of any that are too large."""
    tables, lines = {}, repr(fit).splitlines()
    for name, table in _tables(fit).items():
        if table.size + len(table) * table.index.nlevels <= most_cells:
            tables[name] = table
        else:
            lines.append(f"The table {name} has {len(table):,} rows: see {name}.csv.")
    write_workbook({**tables, "summary": pd.DataFrame(index=pd.Index(lines, name="summary"))}, path)


def csv_paths(fit: Fit, folder: Path) -> list[Path]:
    """The files that an export to this folder writes."""
    return [folder / f"{name}.csv" for name in (*_named(fit), "starts")]


def _tables(fit: Fit) -> dict[str, pd.DataFrame]:
    return {**{name: frame(array) for name, array in _named(fit).items()}, "starts": fit.starts}


def _named(fit: Fit) -> dict[str, xr.DataArray]:
    """The results under names that are safe in any file system."""
    stems = [re.sub(r"[^\w-]+", "_", mode)[:50] for mode in fit.modes]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{position}_{stem}" for position, stem in enumerate(stems)]
    stem_of, results = dict(zip(fit.modes, stems)), fit.results()
    names = [f"{kind}_{stem_of.get(mode, mode)}" if mode else kind for kind, mode in results]
    return dict(zip(safe_names(names, 70), results.values()))


def _write_matlab(fit: Fit, path: Path) -> None:
    from scipy.io import savemat

    named = _named(fit)
    arrays = dict(zip(safe_names(list(named), 63, _UNSAFE), named.values()))
    modes = range(len(fit.modes))
    variables = {
        **{name: _matlab(array.values) for name, array in arrays.items()},
        "Factors": _cells([np.asarray(fit.loadings.get(mode, [])) for mode in fit.modes]),
        "modes": _cells(fit.modes),
        "labels": _cells([_matlab(fit.labels.levels(mode)) for mode in modes]),
        "dimensions": {name: _cells(list(map(str, own.dims))) for name, own in arrays.items()},
        "loss": fit.loss,
        "explained": fit.explained,
        "converged": fit.converged,
        "model": json.dumps(fit.model.to_dict()),
        "summary": repr(fit),
    }
    for name, array in arrays.items():
        if notes := descriptions(array):
            fields = safe_names([re.sub("^(?![A-Za-z])", "x", own) for own in notes], 63, _UNSAFE)
            variables[f"{name[:56]}_labels"] = dict(zip(fields, map(_matlab, notes.values())))
    for key, labels in fit.labels.coords.variables.items():
        if str(key).removesuffix("_labels") in fit.modes and labels.ndim == 2:
            variables["sample_axes"] = _matlab(labels.transpose(fit.sample_mode, ...).values)
    with replacing(path) as temporary:
        savemat(temporary, variables, long_field_names=True, do_compression=True, oned_as="column")


def _cells(items: Any) -> Array:
    return cell_array(items, (1, len(items)))


def _matlab(values: Array | None) -> Array:
    """Numbers as doubles, and other labels as a cell array of text."""
    if values is None:
        return np.empty((0, 0))
    if values.dtype.kind in "biuf":
        return values if values.dtype.kind == "b" else values.astype(float)
    texts = [str(value).encode(errors="replace").decode() for value in values.ravel("F")]
    return cell_array(texts, values.shape)
