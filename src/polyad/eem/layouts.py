"""From the numbers of one export to an EEM."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.eem import grids
from polyad.eem.block import LONGEST, SHORTEST, Block, NoEemError
from polyad.eem.orientation import emission_is_down
from polyad.errors import InputError
from polyad.io.numerals import is_number
from polyad.linalg import Array
from polyad.memory import require_memory

HITACHI_CEILING = 9999.9
GIVE_EXCITATION = "excitation=range(220, 451, 5) (--excitation 220:450:5)"


@dataclass(frozen=True)
class Eem:
    """One sample, with ascending axes, and the corrections that its instrument has made."""

    emission: Array
    excitation: Array
    values: Array
    steps: tuple[str, ...]


@dataclass(frozen=True)
class Hints:
    """What the user says about files that do not say it themselves."""

    rows: str | None = None
    excitation: Any = None

    def __post_init__(self) -> None:
        if self.rows not in (None, "emission", "excitation"):
            raise InputError(f"rows must be 'emission' or 'excitation', not {self.rows!r}")
        if self.excitation is not None:
            given = np.asarray(self.excitation)
            if not (
                given.ndim == 1
                and given.dtype.kind in "iuf"
                and ((given >= SHORTEST) & (given <= LONGEST)).all()
                and len(np.unique(given)) == len(given) > 0
            ):
                raise InputError(
                    f"excitation must list each wavelength once, in nm, as in {GIVE_EXCITATION}"
                )
            object.__setattr__(self, "excitation", given.astype(float))


def to_eem(block: Block, hints: Hints) -> Eem:
    """The EEM in a block: a matrix, pairs of columns, or scans stacked in two columns."""
    values, columns = block.values, block.columns
    if block.scans == "syn":
        raise block.error(
            "these are synchronous scans (_SYN_), not an EEM; export emission scans (_EX_) "
            "instead, or leave this file out"
        )
    if values.shape[1] < 3:
        down, across, matrix = _stacked(block, hints)
    elif _in_pairs(block):
        across = _across(block, hints, values.shape[1] // 2)
        scans = [
            (np.flatnonzero(np.isfinite(values[:, at : at + 2]).any(axis=1)), at)
            for at in range(0, values.shape[1], 2)
        ]
        down, matrix = _joined(block, scans)
    else:
        across = _across(block, hints, values.shape[1] - 1)
        down, matrix = wavelengths(block), values[:, 1:]
    if len(np.unique(across)) < len(across):
        twice = across[np.argmax([np.count_nonzero(across == own) for own in across[:2000]])]
        raise block.error(f"{twice:g} nm stands twice; a file must hold one EEM")
    if block.scans or columns is None:
        emission_down = block.scans != "em"
    elif hints.rows:
        emission_down = hints.rows == "emission"
    else:
        emission_down = emission_is_down(block, down, across, matrix)
    emission, excitation, matrix = (
        (down, across, matrix) if emission_down else (across, down, matrix.T)
    )
    notes = "\n".join(line[:200] for line in _notes(block)).lower()
    if re.search(r"data points|f-?[2-7]\d00\b", notes):
        matrix = np.where(matrix == HITACHI_CEILING, np.nan, matrix)
    em, ex = _ascending(emission), _ascending(excitation)
    return Eem(emission[em], excitation[ex], matrix[em][:, ex], _steps(notes))


def wavelengths(block: Block, rows: Array | None = None, column: int = 0) -> Array:
    """The wavelengths in a column, which must all be there and differ."""
    rows = np.arange(len(block.values)) if rows is None else rows
    axis = block.values[rows, column]
    order = np.argsort(axis, kind="stable")
    faults = (
        (np.flatnonzero(~((axis >= SHORTEST) & (axis <= LONGEST))), "a wavelength in nm is needed"),
        (np.sort(order[1:][np.diff(axis[order]) == 0]), "this wavelength stands twice"),
    )
    for where, cause in faults:
        if len(where):
            raise block.table.error(block.start + rows[where[0]], cause, block.first + column)
    return axis


def _ascending(axis: Array) -> Array | slice:
    return slice(None) if (np.diff(axis) > 0).all() else np.argsort(axis)


def _in_pairs(block: Block) -> bool:
    """Whether each scan has a wavelength column of its own."""
    values = block.values
    if block.columns is not None:
        return values.shape[1] == 2 * len(block.columns)
    return values.shape[1] % 2 == 0 and bool((abs(values[:, 0] - values[:, 2]) < 1).all())


def _across(block: Block, hints: Hints, count: int) -> Array:
    """The wavelengths of the scans: from the header, or else from the user."""
    across = hints.excitation if block.columns is None else block.columns
    if across is None:
        raise _without_wavelengths(block, count)
    if len(across) != count:
        source = "excitation= gives" if block.columns is None else "the header has"
        raise block.error(f"there are {count} scans, but {source} {len(across)} wavelengths")
    if not ((across >= SHORTEST) & (across <= LONGEST)).all():
        raise block.error("the names of the scans do not end in wavelengths in nm")
    return across


def _without_wavelengths(block: Block, count: int) -> InputError:
    cause = (
        f"the file does not give the excitation wavelengths of its {count} scans; state them, "
        f"in the file's order, as in {GIVE_EXCITATION}"
    )
    names = [cells[1:] for cells in block.above() if len(cells) == block.values.shape[1] > 2]
    if names and not _in_pairs(block):
        text = [cell for cell in names[0] if not is_number(cell)]
        if 2 * len(text) > len(names[0]):
            return NoEemError(
                block.error(
                    f"the columns have names such as {text[0][:40]!r}, so this looks like a table "
                    "of spectra, or one for polyad.read, and not an EEM. If it is one, give "
                    + GIVE_EXCITATION
                )
            )
        if text:
            cause = f"{text[0][:40]!r} stands among the wavelengths above this line, so {cause}"
    return block.error(cause)


def _stacked(block: Block, hints: Hints) -> tuple[Array, Array, Array]:
    """Scans one below the other: a new one starts where the wavelength jumps back."""
    steps = np.diff(block.values[:, 0])
    breaks = np.flatnonzero(steps * np.sign(np.nansum(np.sign(steps))) < 0) + 1
    if not len(breaks) or block.values.shape[1] < 2:
        raise NoEemError(
            block.error("this is a single spectrum, such as an absorbance, and not an EEM")
        )
    # These files have no header, so a row beside the block that ends in a number is damaged.
    for row in {block.start - 1, block.start + len(steps) + 1} - {-1, len(block.table)}:
        if len(cells := block.table.cells(row)[block.first :]) == 2 and is_number(cells[1]):
            raise block.table.error(row, f"{cells[0][:40]!r} is not a wavelength", block.first)
    across = _across(block, hints, len(breaks) + 1)
    scans = np.split(np.arange(len(block.values)), breaks)
    down, matrix = _joined(block, [(rows, 0) for rows in scans])
    return down, across, matrix


def _joined(block: Block, scans: list[tuple[Array, int]]) -> tuple[Array, Array]:
    """The common axis and the matrix of scans, each given by its rows and wavelength column."""
    axes = [wavelengths(block, rows, column) for rows, column in scans]
    if not all(map(len, axes)):
        raise block.error("one of the scans is empty")
    orders = [np.argsort(axis) for axis in axes]
    common, places = grids.union([axis[order] for axis, order in zip(axes, orders)])
    require_memory(8.0 * len(common) * len(scans), "this EEM", "its scans share no grid")
    matrix = np.full((len(common), len(scans)), np.nan)
    for scan, ((rows, column), order, place) in enumerate(zip(scans, orders, places)):
        matrix[place, scan] = block.values[rows[order], column + 1]
    return common, matrix


def _notes(block: Block) -> list[str]:
    """The header, and the start of the log."""
    lines, stop = block.table.lines, block.start + len(block.values)
    return [*lines[max(block.start - 200, 0) : block.start], *lines[stop : stop + 60]]


def _steps(notes: str) -> tuple[str, ...]:
    """The corrections that the instrument declares."""
    factor = re.search(r"normali[sz]ed by\W{1,9}(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)", notes)
    declared = {
        "spectral": re.search(r"corrected spectra\W{1,40}on\b", notes),
        "blank": re.search(r"^\W{0,20}sample ?[-–—−] ?blank", notes, re.MULTILINE),
        "raman": factor and float(factor[1].replace(",", ".")) != 1,
    }
    return tuple(step for step, found in declared.items() if found)
