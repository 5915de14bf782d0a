"""The options that say how a file is laid out, where the file itself leaves doubt."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from polyad.errors import InputError, whole_number

_CHOICES = {
    "decimal": (".", ","),
    "dates": ("day-first", "month-first", "text"),
    "align": ("labels", "position"),
    "excluded": ("drop", "keep"),
    "totals": ("drop", "keep"),
}


@dataclass(frozen=True)
class Layout:
    """The options of ``polyad.read``. None leaves the matter to the file."""

    modes: Sequence[str] | None = None
    value: Sequence[str] | None = None
    names: Sequence[str] | None = None
    skip: Sequence[str] | None = None
    header: int | None = None
    decimal: str | None = None
    dates: str | None = None
    align: str | None = None
    excluded: str | None = None
    totals: str | None = None
    encoding: str | None = None

    @staticmethod
    def of(options: Mapping[str, Any]) -> "Layout":
        """Checked options. Each may be text, as on a command line, with commas in a list."""
        for name in options:
            if name not in OPTIONS:
                raise InputError(f"reading has no option {name!r}; it takes {', '.join(OPTIONS)}")
        return Layout(**{k: _checked(k, v) for k, v in options.items() if v is not None})


OPTIONS = tuple(field.name for field in fields(Layout))


def _checked(name: str, given: Any) -> Any:
    if name in _CHOICES:
        if not isinstance(given, str) or given.lower() not in _CHOICES[name]:
            choices = " or ".join(map(repr, _CHOICES[name]))
            raise InputError(f"{name} must be {choices}, not {given!r}")
        return given.lower()
    if name == "encoding":
        try:
            "a".encode(given)
        except (LookupError, TypeError, ValueError):
            raise InputError(f"encoding must be a name such as 'cp932', not {given!r}") from None
        return codecs.lookup(given).name.removesuffix("-sig")
    if name == "header":
        digits = isinstance(given, str) and given.isdecimal()
        return whole_number(int(given) if digits else given, name, 0)
    items = given.split(",") if isinstance(given, str) else given
    items = items if isinstance(items, list | tuple) else [items]
    if not all(isinstance(item, str | int) for item in items):
        raise InputError(f"{name} must be a name or a list of names, not {given!r}")
    return tuple(filter(None, (str(item).strip() for item in items)))
