"""Labels as numbers, dates or text, and what the name of a column says about it."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from polyad.errors import InputError
from polyad.io import numerals
from polyad.labels import names_samples
from polyad.linalg import Array

_MODES = re.compile(
    r"(?:time|date|day|week|month|year|hour|occasion|visit|scan|em|ex|emission|excitation|rt|m/?z"
    r"|wave(?:length|number)|lambda|nm|ppm|retention|elution|batch|run|replicate|judge|assessor"
    r"|variable|analyte|item)s?(?![a-z])",
    re.IGNORECASE,
)
_VALUES = re.compile(
    r"(?:value|intensity|signal|response|absorbance|fluorescence|concentration|abundance|score"
    r"|rating|measurement)s?\s*(?:[(\[/].*)?",
    re.IGNORECASE,
)
_PLAIN = re.compile(r"(?:0|[1-9][0-9]{0,14})(?:\.(?:[0-9]{1,2}|[0-9]{4,}))?")
"""Numbers that mean the same whatever the decimal mark."""
# Leading zeros and more digits than a double holds mark a code, not a number.
_CODE = re.compile(r"[-+]?0\d|\d{16,}$")
_CLOCK = r"(?:[ T]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_AND_MONTH = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(?:\d{{4}}|(?<=/)\d\d){_CLOCK}", re.I)
_CLEAR_DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})"
    rf"{_CLOCK}(?:Z|[-+]\d\d:?\d\d)?",
    re.IGNORECASE,
)
Fault = Callable[[int, str], InputError]
"""Makes the error for a label, from its position and the cause."""


def names_a_mode(name: str) -> bool:
    """Whether a column's name is a usual one for a mode."""
    return names_samples(name) or bool(_MODES.match(name))


def names_values(name: str) -> bool:
    """Whether a column's name is a usual one for the values of a long table."""
    return bool(_VALUES.fullmatch(name))


def is_date(text: str) -> bool:
    """Whether a cell is spelt like a date."""
    return bool(_DAY_AND_MONTH.fullmatch(text) or _CLEAR_DATE.fullmatch(text))


def is_monotonic(values: Array) -> bool:
    """Whether numbers or dates only rise or only fall."""
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts s2 before s10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def identifiers(texts: Sequence[str]) -> Array:
    """Names of samples: whole numbers if all are written as such, else the text as it is."""
    if all(re.fullmatch(r"(?:0|-?[1-9][0-9]{0,14})(?:\.0)?", text) for text in texts):
        return np.array([int(text.removesuffix(".0")) for text in texts])
    return np.array(texts, dtype=str)


def typed(
    texts: Sequence[str], number: Callable[[str], float | None], dates: str | None, fault: Fault
) -> Array:
    """Labels as numbers or dates if all of them are, else as the text that they are."""
    plain = all(map(_PLAIN.fullmatch, texts))
    if plain or all(numerals.is_number(text) and not _CODE.match(text) for text in texts):
        # Labels can have a decimal mark of their own: pandas writes points in a header.
        if not plain and (mark := numerals.decimal_mark(texts)):
            number = partial(numerals.number, decimal=mark)
        values = np.empty(len(texts))
        for place, text in enumerate(texts):
            try:
                values[place] = float(text) if plain else number(text)
            except InputError as error:
                raise fault(place, str(error)) from None
        if np.isfinite(values).all():
            whole = (values == values.round()).all() and abs(values).max() < 2**53
            return values.astype(int) if whole else values
    if dates != "text" and all(map(is_date, texts)):
        day_first = _day_first(texts, dates, fault)
        with suppress(ValueError, OverflowError):
            return np.array([_date(text, day_first) for text in texts], "datetime64[us]")
    return np.array(texts, dtype=str)


def _date(text: str, day_first: bool) -> np.datetime64:
    if text[:4].isdigit() or not day_first:
        return pd.Timestamp(text).to_datetime64()
    return pd.to_datetime(text, format="mixed", dayfirst=True).to_datetime64()


def _day_first(texts: Sequence[str], dates: str | None, fault: Fault) -> bool:
    """Whether 01/02/2024 is in February, as the option or the other dates show."""
    found = {place: _DAY_AND_MONTH.fullmatch(text) for place, text in enumerate(texts)}
    pairs = {place: (int(own[1]), int(own[3])) for place, own in found.items() if own}
    day_first = dates == "day-first" if dates else any(a > 12 for a, _ in pairs.values())
    settled = dates or any(max(pair) > 12 for pair in pairs.values())
    for place, pair in pairs.items():
        if pair[day_first] > 12 or (not settled and pair[0] != pair[1]):
            cause = "does not suit the order of the others" if settled else "could be two dates"
            raise fault(
                place,
                f"{texts[place]!r} {cause}; say dates='day-first', dates='month-first' or "
                "dates='text'",
            )
    return day_first
