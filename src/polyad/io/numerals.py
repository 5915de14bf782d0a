"""Numbers as people and instruments write them."""

import re
from collections.abc import Iterable
from math import nan

from polyad.errors import InputError

MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "."})
"""Cells that stand for a missing value, in lower case."""

_PLAIN = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}([.,'’ \xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?", re.ASCII
)


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with either decimal mark."""
    cell = cell.replace("−", "-")
    return bool(_PLAIN.fullmatch(cell) or _GROUPED.fullmatch(cell))


def number(cell: str, decimal: str | None) -> float | None:
    """The value of a cell: NaN if it is missing, None if it is text.

    ``decimal`` decides only what could be either a fraction or thousands, such as 1,234.
    """
    cell = cell.replace("−", "-")
    plain, grouped = _PLAIN.fullmatch(cell), _GROUPED.fullmatch(cell)
    if plain and grouped and decimal is None and grouped[1] == ",":
        raise InputError(
            f"{cell!r} could have a decimal comma or a thousands separator; "
            "say which is the decimal mark with decimal=',' or decimal='.'"
        )
    if grouped and not (plain and grouped[1] == (decimal or ".")):
        cell = cell.replace(grouped[1], "")
    elif not plain:
        return nan if cell.lower() in MISSING else None
    return float(cell.replace(",", "."))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of most of the first cells that leave no doubt; None if there is no such cell."""
    marks: list[str] = []
    for cell in cells:
        if "," in cell or "." in cell:
            plain, grouped = _PLAIN.fullmatch(cell), _GROUPED.fullmatch(cell)
            if grouped and not plain and grouped[1] in ".,":
                marks.append("." if grouped[1] == "," else ",")
            elif bool(plain) != bool(grouped):
                marks.append("," if "," in cell else ".")
            if len(marks) == 21:
                break
    return max(".,", key=marks.count) if marks else None
