"""A text file as rows of cells, however it was saved."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, count, islice, repeat
from pathlib import Path

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from polyad.errors import InputError
from polyad.io import numerals

MAX_BYTES = 2**30
SPACES = " "
"""The separator that stands for any run of white space."""

# A few letters among numbers fit most code pages equally well: with Shift-JIS in this list, µg/L
# and °C pass for Japanese. So any other encoding has to be named.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252", "latin_1"]
_ONLY_NUMBERS = re.compile(r'[\s,;|"]*[-+.]?\d[-+\d\s.,;|"eE]*')
_QUOTED = re.compile(r'"[^"]*"')


@dataclass(frozen=True)
class Table:
    """The rows of a file that are not empty. They are split into cells only when asked for."""

    lines: Sequence[str]
    line_numbers: Sequence[int]
    """Where each row starts in the file, from 1."""
    separator: str
    given_decimal: str | None = None

    @classmethod
    def of_cells(cls, rows: Iterable[Iterable[object]], decimal: str | None = None) -> "Table":
        """The table of a worksheet's values, where None is an empty cell."""
        lines = [
            "\t".join("" if cell is None else _quoted(str(cell)) for cell in row) for row in rows
        ]
        kept = [i for i, line in enumerate(lines) if line.strip()]
        return cls([lines[i] for i in kept], [i + 1 for i in kept], "\t", decimal)

    @cached_property
    def encoded(self) -> bytes:
        """All rows as UTF-8, with a line feed between them."""
        return "\n".join(self.lines).encode(errors="replace")

    def __len__(self) -> int:
        return len(self.lines)

    def __iter__(self) -> Iterator[list[str]]:
        return map(self.cells, range(len(self)))

    def cells(self, row: int) -> list[str]:
        """The cells of a row, without quotes, padding, or empty cells at its end."""
        cells = _split(self.lines[row], self.separator)
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def first_cell(self, row: int) -> str:
        """The first cell of a row, at a cost that does not grow with the row."""
        return (_split(self.lines[row][:80], self.separator, 1) or [""])[0]

    def cell(self, row: int, column: int) -> str:
        """One cell, without splitting the rest of its row."""
        return _split(self.lines[row], self.separator, column + 1)[column]

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, or None if no cell shows it."""
        if self.given_decimal:
            return self.given_decimal
        lines: Iterable[str] = _typical(self.lines)
        # Only a cell with a comma is worth a search of the whole file.
        mark = '"' if self.separator == "," else ","
        if any(mark in line for line in self.lines):
            lines = chain(lines, self.lines)
        return numerals.decimal_mark(c for line in lines for c in _split(line, self.separator))

    def number(self, cell: str) -> float | None:
        """The value of a cell: NaN if it is empty or says "missing", None if it is text."""
        # Semicolons go with decimal commas, so points elsewhere do not make 1,234 a thousand.
        doubt = self.separator == ";" and self.decimal == "." and not self.given_decimal
        return numerals.number(cell, None if doubt else self.decimal)

    def numbers(self, start: int, stop: int, width: int, first: int = 0) -> NDArray[np.float64]:
        """Columns ``first`` to ``width`` of rows ``start`` to ``stop``, with NaN where missing.

        Text among them, and a row of another width, is an error that names the line.
        """
        values = self.plain_numbers(self.lines[start:stop], width, first)
        if values is None:
            rows = [self._row(row, width, first) for row in range(start, stop)]
            values = np.array(rows, float).reshape(len(rows), width - first)
        for row, column in np.argwhere(np.isinf(values))[:1] if np.isinf(values).any() else ():
            raise self.error(start + row, "the number is too large", first + column)
        return values

    def error(self, row: int, cause: str, column: int | None = None) -> InputError:
        """An error that names the place in the file."""
        cell = "" if column is None else f", cell {column + 1}"
        return InputError(f"line {self.line_numbers[row]}{cell}: {cause}")

    def plain_numbers(
        self, lines: Sequence[str], width: int, first: int = 0
    ) -> NDArray[np.float64] | None:
        """The block from pandas's parser, or None if it needs a look at each cell.

        All cells are given to it as one column, since its cost grows with the columns.
        """
        end, decimal = self.separator, self.decimal or "."
        text, counts = end.join([*lines, ""]), {line.count(end) + 1 for line in lines}
        if first or '"' in text or len(counts) != 1 or end not in ",;|\t".replace(decimal, ""):
            rows = [_split(line, self.separator) for line in lines]
            if any(len(cells) < width or any(cells[width:]) for cells in rows):
                return None
            end, counts = "\n", {width - first}
            text = end.join([*chain.from_iterable(cells[first:width] for cells in rows), ""])
        with suppress(ValueError):
            column = pd.read_csv(
                io.BytesIO(text.encode()),
                sep="\x1f",
                lineterminator=end,
                decimal=decimal,
                names=[0],
                quoting=csv.QUOTE_NONE,
                skip_blank_lines=False,
                low_memory=False,
            )[0].to_numpy()
            values = column.reshape(len(lines), counts.pop())
            kept, rest = values[:, : width - first], values[:, width - first :]
            whole = kept.shape[1] == width - first and "\x1f" not in text
            if whole and values.dtype.kind in "if" and np.isnan(rest).all():
                return kept.astype(float)
        return None

    def _row(self, row: int, width: int, first: int) -> list[float]:
        cells = _split(self.lines[row], self.separator)
        if len(cells) < width or any(cells[width:]):
            found = len(self.cells(row))
            raise self.error(row, f"there are {found} cells, where {width} are expected")
        values = []
        for column in range(first, width):
            try:
                value = self.number(cells[column])
            except InputError as error:
                raise self.error(row, str(error), column) from None
            if value is None:
                raise self.error(row, f"{cells[column][:40]!r} is not a number", column)
            values.append(value)
        return values


def _read_text(path: Path, limit: int, encoding: str | None) -> str:
    """The text of a file of at most ``limit`` bytes, with every line ending as a line feed."""
    if (size := path.stat().st_size) > limit:
        raise InputError(
            f"the file has {size / 2**20:,.0f} MiB, and the limit is {limit / 2**20:,.0f} MiB"
        )
    # Tables are full of punctuation, so no amount of it may count against an encoding.
    tried = [encoding] if encoding else _ENCODINGS
    match = from_bytes(path.read_bytes(), cp_isolation=tried, threshold=100.0).best()
    if match is None or "\0" in (text := str(match)):
        raise InputError(f"this is not a text file{f' in {encoding}' if encoding else ''}")
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_table(
    path: Path, *, decimal: str | None = None, encoding: str | None = None, limit: int = MAX_BYTES
) -> Table:
    """The rows of a text file. Errors do not name the file: call this inside ``reading``."""
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}")
    text = _read_text(path, limit, encoding)
    lines = text.split("\n")
    if declared := re.fullmatch(r'"?sep=(.)"?[\s,;]*', lines[0], re.IGNORECASE):
        lines[0] = ""
    separator = declared[1] if declared else _separator(_typical(lines))
    if '"' in text:
        _join_quoted(lines, separator)
    filled = bytes(map(bool, map(str.lstrip, lines, repeat(f' \t\xa0"{separator}'))))
    if 0 not in (filled := filled.rstrip(b"\0")):
        del lines[len(filled) :]
        return Table(lines, range(1, len(lines) + 1), separator, decimal)
    numbers = list(compress(count(1), filled))
    return Table(list(compress(lines, filled)), numbers, separator, decimal)


def _split(line: str, separator: str, most: int = -1) -> list[str]:
    if '"' in line:
        text = line.strip() if separator == SPACES else line
        with suppress(csv.Error):
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
            return list(map(str.strip, cells))
    return list(map(str.strip, line.split(None if separator == SPACES else separator, most)))


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if re.search('["\t\n\r]', cell) else cell


def _join_quoted(lines: list[str], separator: str) -> None:
    """Move the rest of a quoted cell that spans lines up to its first line."""
    mark = re.escape(separator)
    opens = re.compile(rf'(?:^|{mark})"(?:[^"]|"")*+$')
    closes = re.compile(rf'(?:[^"]|"")*+"(?:{mark}|$)')
    odd = [i for i, line in enumerate(lines) if '"' in line and line.count('"') % 2]
    for first, last in zip(odd[::2], odd[1::2]):
        if last - first < 100 and opens.search(lines[first]) and closes.match(lines[last]):
            lines[first : last + 1] = ["\n".join(lines[first : last + 1])] + [""] * (last - first)


def _typical(lines: Sequence[str]) -> list[str]:
    """The starts of some lines of the body, since titles and logs follow other rules."""
    some = [*lines[:300], *lines[300 :: len(lines) // 100 + 1]]
    plain = list(islice(filter(_ONLY_NUMBERS.fullmatch, (line[:400] for line in some)), 8))
    if len(plain) > 2:
        return plain
    some = [line[:400] for line in some if line.strip(' \t,;|"')]
    some = [line for line in some if re.search(r"\d", line)] or some
    return some[:: len(some) // 50 + 1]


def _separator(lines: list[str]) -> str:
    """Of the separators that most of these lines have, the one that sets most digits free."""
    bare = [_QUOTED.sub("q", line).strip(" ") for line in lines]

    def in_most(pattern: str) -> bool:
        return 2 * sum(map(bool, map(re.compile(pattern).search, bare))) > len(bare)

    def digits(separator: str) -> int:
        cells = (cell for line in lines for cell in _split(line, separator))
        return sum(sum(map(str.isdigit, cell)) for cell in cells if numerals.is_number(cell))

    found = [mark for mark in "\t;|," if in_most(re.escape(mark))]
    # Labels hold spaces too, so beside commas they count only where they stand between numbers.
    if (not found and in_most(" ")) or (
        found == [","] and in_most(r",\d+(?:[eE].\d+)? +[-+]?\d|^[\d.]+ +[-+]?\d+,")
    ):
        found.append(SPACES)
    if not found:
        return max(",\t;|", key=lambda mark: sum(mark in line for line in bare))
    return max(found, key=digits) if len(found) > 1 else found[0]
