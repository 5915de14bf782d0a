"""The exceptions and warnings that Polyad raises."""

from numbers import Integral
from typing import Any


class InputError(ValueError):
    """Data, a model or a file that cannot be used. The message names the cause."""


class ConvergenceWarning(UserWarning):
    """A fit was returned that has not reached an optimum."""


class UniquenessWarning(UserWarning):
    """A result rests on components that the data hardly determine."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. ``fit`` holds the best solution found until then."""

    def __init__(self, fit: Any) -> None:
        super().__init__("the fit was interrupted; this exception's .fit is the best so far")
        self.fit = fit


def whole_number(value: object, name: str, minimum: int = 1) -> int:
    """Return ``value`` as an int, or say why argument ``name`` cannot take it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)
