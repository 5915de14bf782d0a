"""Immutable settings objects that can be written as plain data, for JSON and TOML."""

from collections.abc import Collection, Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from polyad.errors import InputError
from polyad.linalg import Array, frozen


@dataclass(frozen=True, eq=False, repr=False)
class Described:
    """A frozen dataclass that is compared, shown and saved by its settings."""

    name: ClassVar[str]

    def settings(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        given = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if field.default is MISSING or plain(value) != plain(field.default):
                given[field.name] = value
        return given

    def to_dict(self) -> dict[str, Any]:
        """The description as plain data, in the layout of a model file."""
        return {"type": self.name, **plain(self.settings())}

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Described) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({arguments})"


class FrozenMap(dict[Any, Any]):
    """A dictionary that cannot be changed, yet can be pickled and copied."""

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("this mapping is read-only")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


D = TypeVar("D", bound=Described)


def plain(value: Any) -> Any:
    """Nested lists, dictionaries and scalars. NaN becomes None, which JSON can hold."""
    if isinstance(value, Described):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and np.isnan(value) else value


def kind_name(given: Any, names: Collection[str], what: str) -> str:
    """Which of the names is given, alone or as the ``type`` in a mapping of settings."""
    name = given.get("type") if isinstance(given, Mapping) else given
    if not isinstance(name, str) or name.strip().lower() not in names:
        raise InputError(f"unknown {what} {name!r}; choose from {', '.join(names)}")
    return name.strip().lower()


def build(given: Any, kinds: Mapping[str, type[D]], what: str) -> D:
    """An object from itself, from its name, or from a mapping of its ``type`` and settings."""
    if isinstance(given, tuple(kinds.values())):
        return cast(D, given)
    kind = kinds[kind_name(given, kinds, what)]
    settings = {k: v for k, v in given.items() if k != "type"} if isinstance(given, Mapping) else {}
    allowed = [field.name for field in fields(kind)]
    for key in settings:
        if key not in allowed:
            takes = ", ".join(allowed) or "none"
            raise InputError(f"{what} {kind.name!r} has no setting {key!r}; it takes {takes}")
    for field in fields(kind):
        if field.default is MISSING and field.name not in settings:
            raise InputError(f"{what} {kind.name!r} needs the setting {field.name!r}")
    return kind(**settings)


def numbers(values: Any, what: str) -> Array:
    """A private, read-only float copy of a setting. NaN and None mean "not given"."""
    try:
        if np.iscomplexobj(values):
            raise TypeError
        array: Array = np.array(np.ma.filled(np.ma.asarray(values, dtype=float), np.nan))
    except (TypeError, ValueError):
        raise InputError(f"{what} must be real numbers, in rows of equal length") from None
    if np.isinf(array).any():
        raise InputError(f"{what} must not be infinite")
    return frozen(array)
