"""The files that come with EEMs: absorbance, correction factors and dilutions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from polyad.eem import grids
from polyad.eem.block import Block, find_block
from polyad.eem.layouts import wavelengths
from polyad.eem.sources import Paths, Source, distinct_names, files, tables
from polyad.errors import InputError
from polyad.files import PathLike
from polyad.io.delimited import Table
from polyad.io.numerals import is_number
from polyad.linalg import Array
from polyad.memory import require_memory

_ABSORBANCE = re.compile(r"(abs(orbance|orption)?|od|a)\.?\s*(\(.*)?", re.I)
_NOT_ABSORBANCE = re.compile(r"%\s*t|t\s*\(?%\)?|percent t|transmi[st].*", re.I)
_DILUTION = re.compile(r"(dilu[tcz]i[oó]n|verd(ü|ue)nnung|dil(?![a-z])|df$)", re.I)
_SAMPLE = re.compile(r"sample|name|file|probe|id$", re.I)


@dataclass(frozen=True)
class Spectrum:
    """One column of a file, on ascending wavelengths."""

    source: Source
    name: str
    wavelengths: Array
    values: Array

    def labelled(self) -> xr.DataArray:
        """The values over ``wavelength``."""
        return xr.DataArray(self.values, [("wavelength", self.wavelengths, {"units": "nm"})])


def read_absorbance(
    paths: Paths, *, decimal: str | None = None, encoding: str | None = None
) -> xr.DataArray:
    """Read absorbance spectra as (sample, wavelength).

    A file holds wavelengths and one spectrum, which gets the file's name, or several spectra
    under the names of their samples. The arguments are as for ``read``.
    """
    spectra: list[Spectrum] = []
    for source, table in tables(files(paths), decimal, encoding):
        with source.blamed():
            spectra += spectra_in(source, find_block(table))
    return stack_spectra(spectra)


def read_correction(
    path: PathLike, *, decimal: str | None = None, encoding: str | None = None
) -> xr.DataArray:
    """Read an instrument's correction factors: two columns, wavelength and factor."""
    factors = read_absorbance(path, decimal=decimal, encoding=encoding)
    if len(factors) > 1:
        raise InputError(f"{path} holds {len(factors)} spectra; a correction file holds one")
    return factors[0].drop_vars("sample").rename("correction")


def read_dilutions(
    path: PathLike, *, decimal: str | None = None, encoding: str | None = None
) -> "pd.Series[float]":
    """Read a table of sample names and dilution factors, in which 10 means tenfold.

    If there are more than two columns, the header of one must begin with "dilution".
    """
    found = list(tables(files(path), decimal, encoding))
    source, table = next((own for own in found if dilution_header(own[1])), found[0])
    with source.blamed():
        return dilutions_in(table)


def spectra_in(source: Source, block: Block) -> list[Spectrum]:
    """The spectra of a block. Of an instrument's many channels, only the absorbance counts."""
    values, header = block.values, block.above()
    width = values.shape[1]
    if width < 2:
        raise block.error("there are wavelengths, but no values beside them")
    paired = width > 3 and bool((abs(values[:, :1] - values[:, 2::2]) < 1).all())
    full = [cells for cells in header if len(cells) == width]
    marked = [i for cells in full for i in range(1, width) if _ABSORBANCE.fullmatch(cells[i])]
    if width == 2 or (not paired and len(set(marked)) == 1 and len(full[0][marked[0]]) > 1):
        columns = {marked[0] if marked else 1: source.name}
    elif paired and (above := [cells for cells in header if len(cells) == width - 1]):
        columns = {i + 1: above[-1][i] for i in range(0, width - 1, 2)}
    elif full and not paired:
        columns = dict(enumerate(full[0][1:], 1))
    else:
        raise block.error(f"there are {width - 1} spectra, but no names of samples above them")
    if any(_NOT_ABSORBANCE.fullmatch(cells[i]) for cells in full for i in columns):
        raise block.error("this is transmittance; export the absorbance instead")
    spectra = []
    for column, name in columns.items():
        axis = wavelengths(block, column=column - 1 if paired else 0)
        order = np.argsort(axis)
        spectra.append(Spectrum(source, name, axis[order], values[order, column]))
    return spectra


def spectrum_names(spectra: Sequence[Spectrum]) -> list[str]:
    """Their names, made distinct by their folders where needed."""
    sources, names = [own.source for own in spectra], [own.name for own in spectra]
    return distinct_names(sources, names) if spectra else []


def stack_spectra(spectra: Sequence[Spectrum]) -> xr.DataArray:
    """A (sample, wavelength) array, with NaN where a spectrum has no value."""
    axis, places = grids.union([own.wavelengths for own in spectra])
    require_memory(8.0 * len(spectra) * len(axis), "the absorbance", "read fewer spectra at once")
    values = np.full((len(spectra), len(axis)), np.nan)
    for row, own, place in zip(values, spectra, places):
        row[place] = own.values
    coords = [("sample", spectrum_names(spectra)), ("wavelength", axis, {"units": "nm"})]
    return xr.DataArray(values, coords, name="absorbance")


def dilution_header(table: Table) -> tuple[int, int] | None:
    """The row and column of the heading above a table's dilution factors."""
    for row in range(min(len(table) - 1, 10)):
        if not _DILUTION.search(table.lines[row][:2000]) and "df" not in table.lines[row].lower():
            continue
        cells, below = table.cells(row), table.cells(row + 1)
        marked = [i for i, cell in enumerate(cells) if _DILUTION.match(cell)]
        if len(cells) > 1 and marked and not any(map(_DILUTION.match, below)):
            return row, marked[0]
    return None


def dilutions_in(table: Table) -> "pd.Series[float]":
    """The factors of a table, by the names of the samples."""
    if heading := dilution_header(table):
        start, column = heading[0] + 1, heading[1]
        header = table.cells(start - 1)
        others = [i for i in range(len(header)) if i != column]
        others.sort(key=lambda i: (not _SAMPLE.match(header[i]), not header[i]))
        label = others[0]
    else:
        plain = (i for i, cells in enumerate(table) if len(cells) == 2 and is_number(cells[1]))
        start, label, column = next(plain, -1), 0, 1
        if start < 0:
            raise InputError("give two columns, sample and dilution, or head one 'dilution'")
    factors: dict[str, float] = {}
    for row in range(start, len(table)):
        cells = table.cells(row) + [""] * (max(label, column) + 1)
        factor = table.number(cells[column])
        if factor is None or factor <= 0:
            cause = f"{cells[column][:40]!r} is no dilution factor; write 10 for tenfold"
            raise table.error(row, cause, column)
        if not np.isnan(factor) and factors.setdefault(cells[label], factor) != factor:
            raise table.error(row, f"{cells[label]!r} has two different dilutions")
    return pd.Series(factors, name="dilution", dtype=float).rename_axis("sample")
