"""The body of a table, column by column: parsed by pandas, and looked at again where in doubt."""

import io
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from polyad.errors import InputError
from polyad.io.delimited import SPACES, Table
from polyad.io.entry import require_cells
from polyad.io.layout import Layout
from polyad.io.numerals import MISSING, is_number, number
from polyad.io.tabular.header import Header, some_rows
from polyad.io.tabular.levels import identifiers, typed
from polyad.labels import names_samples
from polyad.linalg import Array

MOST_COLUMNS = 2**20
_MANY, _FEW_ROWS = 30, 500
"""With more columns, and fewer rows, pandas spends more on the columns than on their cells."""
_MISSING = sorted({case(word) for word in MISSING for case in (str, str.upper)} | {"NaN"})


class Columns:
    """Rows are counted from the first of the body."""

    def __init__(self, table: Table, header: Header, layout: Layout) -> None:
        self.table, self.header, self.layout = table, header, layout
        self.names, self.rows = header.names, len(table) - header.body
        self._levels: dict[int, tuple[Array, Array]] = {}
        self._codes: dict[int, Array] = {}
        some, self._widths = some_rows(table, header.body), _row_widths(table)[header.body :]
        self._width = max(int(self._widths.max()), len(self.names))
        if self._width > MOST_COLUMNS:
            raise InputError(
                f"the table has {self._width:,} columns; the limit is {MOST_COLUMNS:,}"
            )
        require_cells((self.rows, self._width), "the table")
        self._content = table.encoded
        self._start = len("\n".join([*table.lines[: header.body], ""]).encode(errors="replace"))
        self._even = self._widths.min() == self._width and self._content.find(b'"', self._start) < 0
        if not self._even:
            # A first row of full width keeps pandas from taking a short one for the norm.
            full = f"{table.separator.join('0' * self._width)}\n".encode()
            self._content, self._start = full + self._content[self._start :], 0
        commas = any("," in "".join(cells) for cells in some)
        self._decimal = table.given_decimal or (commas and table.decimal) or "."
        self.text = {column for column in range(len(self.names)) if self._is_text(column, some)}
        """The columns that hold words, or names of samples."""
        self._frame = self._whole()
        self._kinds = [dtype.kind for dtype in self._frame.dtypes.tolist()]
        self._require_even_rows()

    def error(self, row: int, cause: str, column: int | None = None) -> InputError:
        """An error that names the place in the file."""
        return self.table.error(self.header.body + int(row), cause, column)

    def line(self, row: int) -> int:
        """The line of the file on which a row is."""
        return self.table.line_numbers[self.header.body + int(row)]

    def is_empty(self, column: int) -> bool:
        """Whether a column has nothing in it."""
        return bool(self._frame[column].isna().all())

    def has_words(self, column: int) -> bool:
        """Whether a column holds more than plain numbers."""
        return column in self.text or self._kinds[column] not in "iuf"

    def number(self, cell: str) -> float | None:
        """A cell's value. Whole numbers spare the search of the file for its decimal mark."""
        return self.table.number(cell) if "," in cell or "." in cell else number(cell, ".")

    def numbers(self, columns: Sequence[int]) -> Array:
        """The (row, column) values, with NaN where they are missing."""
        block = self._frame.take(list(columns), axis=1)
        if odd := [column for column in columns if self._kinds[column] not in "iuf"]:
            words = self._parsed(odd, only=True)
            for column in odd:
                block[column] = self._converted(words[column], column)
        values = block.to_numpy(float)
        for row, place in np.argwhere(np.isinf(values))[:1] if np.isinf(values).any() else ():
            raise self.error(row, "the number is infinite or too large", columns[place])
        return values

    def codes(self, column: int) -> Array:
        """For each row, the number of its distinct value in a column, by first appearance."""
        if self.has_words(column):
            return self._distinct(column)[0]
        if column not in self._codes:
            own = self._frame[column].to_numpy()
            own = _filled_down(own, np.isnan(own))
            self._codes[column] = pd.factorize(own, use_na_sentinel=False)[0]
        return self._codes[column]

    def levels(self, column: int) -> tuple[Array, Array]:
        """Each row's level, and the labels in order of appearance. A blank label is an error."""
        codes, texts = self._distinct(column)
        first = first_rows(codes)
        for row in first[texts == ""]:
            raise self.error(row, "the label is missing", column)
        labels = self.typed(column, texts.tolist(), first)
        # 300 and 300.0 are one level.
        merged, _ = pd.factorize(labels)
        return merged[codes], labels[first_rows(merged)]

    def annotation(self, column: int, rows: Array) -> Array:
        """A column's numbers or texts on some rows."""
        if not self.has_words(column):
            own = self._frame[column].to_numpy()[rows]
            return own.astype(int) if (abs(own) < 2**53).all() and not (own % 1).any() else own
        codes, texts = self._distinct(column)
        return texts[codes[rows]].astype(str)

    def typed(self, column: int, texts: list[str], rows: Array) -> Array:
        """The labels of a column, from their texts and the rows on which they first appear."""
        if names_samples(self.names[column]):
            return identifiers(texts)
        return typed(
            texts,
            self.number,
            self.layout.dates,
            lambda place, cause: self.error(rows[place], cause, column),
        )

    def _is_text(self, column: int, some: list[list[str]]) -> bool:
        if is_number(self.names[column]):
            return False
        cells = [own[column] for own in some if column < len(own)]
        cells = [cell for cell in cells if cell.lower() not in MISSING]
        return names_samples(self.names[column]) or 2 * sum(map(is_number, cells)) < len(cells)

    def _whole(self) -> pd.DataFrame:
        """All columns. Many are parsed as one block, since pandas pays for each column."""
        if self._even and self._width > _MANY and (not self.text or self.rows < _FEW_ROWS):
            lines, texts = list(self.table.lines[self.header.body :]), []
            separator, cuts = self.table.separator, max(self.text, default=-1) + 1
            for row, line in enumerate(lines if self.text else ()):
                cells = line.split(separator.strip(SPACES) or None, cuts)
                texts.append([cells[column] for column in self.text])
                lines[row] = separator.join(
                    "0" if column in self.text else cell for column, cell in enumerate(cells)
                )
            values = self.table.plain_numbers(lines, self._width)
            # A long code, such as a barcode, would lose its last digits as a double.
            if values is not None and not (abs(values) >= 2**53).any():
                frame = pd.DataFrame(values, copy=False)
                for column, own in zip(self.text, zip(*texts)):
                    frame[column] = pd.Series(own, dtype=object)
                return frame
        return self._parsed(self.text)

    def _parsed(self, text: Collection[int], only: bool = False) -> pd.DataFrame:
        """All columns, some of them as text; or only those, with "NA" and its like as written."""
        separator = self.table.separator
        frame, stream = pd.DataFrame(), io.BytesIO(self._content)
        stream.seek(self._start)
        with (
            warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning),
            suppress(pd.errors.ParserError),
        ):
            frame = pd.read_csv(
                stream,
                sep=r"\s+" if separator == SPACES else separator,
                decimal=self._decimal,
                header=None if self._even else 0,
                names=None if self._even else range(self._width),
                usecols=list(text) if only else None,
                dtype=dict.fromkeys(text, object) or None,
                keep_default_na=False,
                na_values=None if only else _MISSING,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
        if len(frame) != self.rows:
            lines = self.table.lines[self.header.body :]
            row = next((r for r, line in enumerate(lines) if line.count('"') % 2), 0)
            raise self.error(row, "a quotation mark is not closed")
        return frame

    def _require_even_rows(self) -> None:
        width = len(self.names)
        if self._even and self._width == width:
            return
        beyond = self._frame.iloc[:, width:].notna().to_numpy().any(axis=1)
        for row in np.flatnonzero(beyond | (self._widths < width)).tolist():
            found = len(self.table.cells(self.header.body + row))
            if found != width and (found > width or self._widths[row] < width):
                raise self.error(row, f"there are {found} cells, where {width} are expected")

    def _distinct(self, column: int) -> tuple[Array, Array]:
        """Each row's code, and the distinct texts of a column as they are written."""
        if column not in self._levels:
            own = self._frame[column]
            if not self.has_words(column) and not own.hasnans:
                codes = self.codes(column)
                rows = first_rows(codes) + self.header.body
                texts = np.array([self.table.cell(row, column) for row in rows.tolist()], object)
                if not any(text.startswith("0") and text[1:2].isdigit() for text in texts):
                    self._levels[column] = codes, texts
                    return codes, texts
            codes, written = pd.factorize(own.to_numpy())
            if column not in self.text or codes.min() < 0:
                own = self._parsed([column], only=True)[column]
                codes, written = pd.factorize(own.to_numpy(), use_na_sentinel=False)
            tidy = [" ".join(text.split()) if isinstance(text, str) else "" for text in written]
            # An accent can be a part of its letter or follow it, and both look the same.
            merged, _ = pd.factorize(np.array([normalize("NFC", text) for text in tidy], object))
            codes, texts = merged[codes], np.array(tidy, object)[first_rows(merged)]
            if column + 2 < len(self.names) and (blank := (texts == "")[codes]).any():
                codes, kept = pd.factorize(_filled_down(codes, blank))
                texts = texts[kept]
            self._levels[column] = codes, texts
        return self._levels[column]

    def _converted(self, words: "pd.Series[Any]", column: int) -> Array:
        codes, texts = pd.factorize(words, use_na_sentinel=False)
        values = np.empty(len(texts))
        for place, text in enumerate(texts):
            try:
                value = self.number(text.strip()) if isinstance(text, str) else np.nan
                if value is None:
                    raise InputError(f"{text[:40]!r} is not a number")
            except InputError as error:
                raise self.error(int(np.argmax(codes == place)), str(error), column) from None
            values[place] = value
        return values[codes]


def _row_widths(table: Table) -> Array:
    """The cells in each row, counting separators between quotes too."""
    separator = table.separator
    if separator != SPACES and separator.isascii():
        others = bytes(set(range(256)) - {ord(separator), ord("\n")})
        marks = np.frombuffer(table.encoded.translate(None, others) + b"\n", np.uint8)
        if len(ends := np.flatnonzero(marks == ord("\n"))) == len(table):
            return np.diff(ends, prepend=-1)
    return np.array([len(line.split(separator.strip(SPACES) or None)) for line in table.lines])


def first_rows(codes: Array) -> Array:
    """The row on which each code first appears, if they are numbered in that order."""
    highest = np.maximum.accumulate(codes)
    return np.searchsorted(highest, np.arange(highest[-1] + 1))


def _filled_down(column: Array, blank: Array) -> Array:
    """Merged cells and pivot tables name a label once, and leave most cells below it blank."""
    if blank[0] or not 2 * np.count_nonzero(blank) >= len(blank) - 2 > 0:
        return column
    return column[~blank][np.cumsum(~blank) - 1]
