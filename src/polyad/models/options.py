"""The arguments of ``Model.fit`` that steer the search."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from polyad.engine import Rule
from polyad.errors import InputError, whole_number

MOST_STARTS = 2000


@dataclass(frozen=True)
class Options:
    """Checked settings of one fit. They are saved with it."""

    starts: int = 10
    seed: int = 0
    tol: float = 1e-9
    max_iter: int = 5000

    def __post_init__(self) -> None:
        tol: Any = self.tol
        if isinstance(tol, bool) or not isinstance(tol, Real) or not 0 <= float(tol) < 1:
            raise InputError(f"tol must be a number from 0 up to 1, such as 1e-9, not {tol!r}")
        object.__setattr__(self, "tol", float(tol))
        for name, least in ("starts", 1), ("seed", 0), ("max_iter", 1):
            object.__setattr__(self, name, whole_number(getattr(self, name), name, least))
        if self.starts > MOST_STARTS:
            raise InputError(f"starts must be at most {MOST_STARTS}, not {self.starts}")

    @property
    def rule(self) -> Rule:
        """The stopping rule."""
        return Rule(self.tol, self.max_iter)
