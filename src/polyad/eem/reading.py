"""Read EEMs into one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from polyad.eem import grids
from polyad.eem.block import NoEemError, find_block
from polyad.eem.layouts import Eem, Hints, to_eem
from polyad.eem.record import AXES, NONE
from polyad.eem.sources import Paths, Source, distinct_names, files, folders, tables
from polyad.errors import InputError
from polyad.linalg import Array
from polyad.memory import require_memory

GRIDS = ("same", "overlap", "union")


def read(
    paths: Paths,
    *,
    rows: str | None = None,
    excitation: Any = None,
    grid: str = "same",
    decimal: str | None = None,
    encoding: str | None = None,
    skip_others: bool = False,
) -> xr.DataArray:
    """Read excitation-emission matrices. The instrument is recognised from the content.

    Parameters
    ----------
    paths
        A file, a folder with its subfolders, a pattern such as ``"eems/*.dat"``, or a list.
    rows
        ``"emission"`` or ``"excitation"``, for matrices that do not show what their rows are.
    excitation
        The wavelengths of the scans, in the file's order, for files that do not hold them.
    grid
        Samples on different wavelengths are an error, unless this is ``"overlap"`` (cut to the
        range that all cover, and interpolate) or ``"union"`` (keep all, with gaps).
    decimal
        ``"."`` or ``","``, for files in which a number such as 1,234 could be read in two ways.
    encoding
        That of text which is not Unicode or Western European, such as ``"cp932"``.
    skip_others
        Pass over files that hold no EEM, such as absorbance. A damaged EEM is still an error.

    Returns
    -------
    xarray.DataArray
        (sample, emission, excitation), with ascending wavelengths in nm. Each sample is named
        after its file, and has its ``folder`` and the ``corrections`` that its file declares.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from polyad import eem
    >>> with TemporaryDirectory() as folder:
    ...     eem.read(eem.write_example(folder, samples=2) / "eems").dims
    ('sample', 'emission', 'excitation')
    """
    hints, paths = Hints(rows, excitation), files(paths)
    require_grid(grid)
    found: dict[Source, Eem] = {}
    for source, table in tables(paths, decimal, encoding):
        try:
            with source.blamed():
                found[source] = to_eem(find_block(table), hints)
        except NoEemError as error:
            if not skip_others:
                several = len(paths) > 1 or source.sheet is not None
                advice = ". skip_others=True passes over such files" * several
                raise InputError(f"{error}{advice}") from None
        else:
            if len(found) == 1:
                require_room(len(paths), found[source].values.size)
    return stack(found, grid)


def require_grid(grid: str) -> None:
    """Raise unless this is a way of joining grids."""
    if grid not in GRIDS:
        raise InputError(f"grid must be one of {', '.join(map(repr, GRIDS))}, not {grid!r}")


def require_room(samples: int, cells: int) -> None:
    """Raise if the matrices and their array would not fit in memory."""
    require_memory(16.0 * samples * cells, f"reading {samples:,} EEMs", "read fewer at once")


def stack(found: dict[Source, Eem], grid: str) -> xr.DataArray:
    """The labelled array of some EEMs."""
    if not found:
        raise InputError("none of the files holds an EEM")
    sources, eems = list(found), list(found.values())
    (emission, rows), (excitation, columns) = (
        _common(sources, [getattr(eem, axis) for eem in eems], axis, grid) for axis in AXES
    )
    require_room(len(eems), len(emission) * len(excitation))
    values = np.empty((len(eems), len(emission), len(excitation)))
    for i, eem in enumerate(eems):
        if rows and columns:
            values[i] = np.nan
            values[i][np.ix_(rows[i], columns[i])] = eem.values
        elif grid == "overlap":
            cut = grids.resample(eem.values, eem.emission, emission, 0)
            values[i] = grids.resample(cut, eem.excitation, excitation, 1)
        else:
            values[i] = eem.values
    coords = {
        "sample": distinct_names(sources, [source.name for source in sources]),
        "emission": ("emission", emission, {"units": "nm"}),
        "excitation": ("excitation", excitation, {"units": "nm"}),
        "folder": ("sample", folders(sources)),
        "corrections": ("sample", [", ".join(eem.steps) or NONE for eem in eems]),
    }
    return xr.DataArray(values, coords, ("sample", *AXES), "fluorescence")


def _common(
    sources: Sequence[Source], axes: list[Array], name: str, grid: str
) -> tuple[Array, list[Array] | None]:
    """The axis of the array and, for a union, where each sample's wavelengths lie on it."""
    if grid == "union":
        return grids.union(axes)
    groups: list[list[int]] = []
    for i, axis in enumerate(axes):
        group = next((own for own in groups if grids.same_axis(axes[own[0]], axis)), None)
        groups.append([i]) if group is None else group.append(i)
    groups.sort(key=len, reverse=True)
    usual = np.median([axes[i] for i in groups[0]], axis=0)
    if len(groups) == 1:
        return usual, None
    described = "; ".join(
        f"{grids.span(axes[first])} in {sources[first]}" + f" and {len(rest)} more" * bool(rest)
        for first, *rest in groups[:5]
    )
    if grid == "same":
        raise InputError(
            f"the files differ in their {name} wavelengths: {described}. Choose grid='overlap' to "
            "cut all to their shared range, or grid='union' to keep every wavelength (--grid)"
        )
    low = max(axis[0] - grids.tolerance(axis) for axis in axes)
    high = min(axis[-1] + grids.tolerance(axis) for axis in axes)
    if not len(shared := usual[(usual >= low) & (usual <= high)]):
        raise InputError(f"the files share no {name} range: {described}")
    return shared, None
