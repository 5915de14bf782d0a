"""Where results go, and what may be replaced."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import polyad
from polyad.cli.inputs import load_fit
from polyad.errors import InputError
from polyad.io.export import csv_paths, export, export_workbook
from polyad.io.model_file import ModelFile
from polyad.io.netcdf import global_attributes
from polyad.models import Fit

MOST_SHEET_CELLS = 50_000
"""A larger table takes seconds to write to a workbook, and its CSV file opens in Excel too."""


def require_folder(folder: Path) -> None:
    """Raise now, not after the fit, if results cannot go there."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise InputError(f"cannot write to {folder}: {nearest} is a file, not a folder")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write to {folder}: {nearest} is read-only")


def require_replaceable(path: Path) -> None:
    """Raise if a netCDF file stands there that Polyad did not write: it may be someone's data."""
    if path.is_file():
        with suppress(InputError):
            if "polyad_version" in global_attributes(path):
                return
        raise InputError(
            f"{path} is not a result of Polyad, and would be overwritten; choose another output"
        )


def require_no_input(output: Path, *inputs: Path) -> None:
    """Raise if an output is one of the inputs, or would lie among the samples of a folder."""
    for path in filter(Path.exists, inputs):
        if output.exists() and output.samefile(path):
            raise InputError(
                f"{output} is an input, and would be overwritten; choose another output"
            )
        if output.parent.exists() and output.parent.samefile(path):
            raise InputError(f"{output} would be read as a sample; choose another output")


def write_results(
    fitted: Fit, folder: Path, data: Any, source: ModelFile, draw: bool = True
) -> list[Path]:
    """Write the fit, its tables, report and plot, and remove those of the fit that it replaces."""
    earlier: list[Path] = []
    with suppress(InputError):
        earlier = csv_paths(load_fit(folder / "fit.nc"), folder)
    fitted.save(folder / "fit.nc")
    tables = [*export(fitted, folder), folder / "fit.xlsx"]
    export_workbook(fitted, tables[-1], MOST_SHEET_CELLS)
    for stale in set(earlier) - set(tables):
        stale.unlink(missing_ok=True)
    pages = {
        folder / "report.html": lambda path: polyad.report(fitted, data, path, source=source),
        folder / "loadings.png": lambda path: write_figure(
            lambda: polyad.plot.overview(fitted), path
        ),
    }
    shown = [path for path, write in pages.items() if _written(path, write if draw else None)]
    return [folder / "fit.nc", *shown, *tables]


def _written(path: Path, write: Callable[[Path], Any] | None) -> bool:
    """Replace or remove a view of a saved fit. No fault in it may hide that the fit is safe."""
    try:
        path.unlink(missing_ok=True)
        if write is None:
            return False
        write(path)
    except Exception as error:
        reason = str(error) or type(error).__name__
        print(f"The fit is saved, but {path} could not be written: {reason}", file=sys.stderr)
        return False
    return True


def write_figure(draw: Callable[[], Any], path: Path) -> None:
    """Write the Matplotlib figure that ``draw`` makes."""
    from polyad.plot.style import save_png

    save_png(draw, path)
