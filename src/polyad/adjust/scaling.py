"""The description of optimal scaling."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from polyad.adjust.additive import Term
from polyad.description import Described, FrozenMap, build, kind_name
from polyad.errors import InputError, whole_number
from polyad.labels import Labels, as_key, listed, show
from polyad.linalg import Array, without
from polyad.preprocess.step import modes_setting, positions

LEVELS = ("nominal", "ordinal", "spline", "interval", "ratio")
MOST_KNOTS = 50
"""Time and memory grow with the knots, and the ordinal level is the limit of having more."""


class Kind(IntEnum):
    """How a set is transformed. The numbers are saved."""

    NOMINAL = 0
    ORDINAL = 1
    SPLINE = 2
    INTERVAL = 3
    RATIO = 4
    UNTIED = 5
    PROBIT = 6


@dataclass(frozen=True, eq=False, repr=False)
class OptimalScaling(Described):
    """Estimate, with the model, the transformation of the data that it fits best.

    Parameters
    ----------
    level
        What the values say: ``"nominal"`` (only which are equal), ``"ordinal"`` (their order),
        ``"spline"`` (their order, on a smooth scale), ``"interval"`` or ``"ratio"``. For levels
        that differ by slab, a mapping from labels of the first mode of ``within``, or a list.
    within
        Where values can be compared. None is the whole array, a mode gives each of its slabs a
        transformation of its own, and several modes give one to each combination of their levels.
    ties
        Whether equal ordinal values stay equal (``"keep"``) or may part (``"break"``) under least
        squares. In the probit they always share a category and have latent values of their own.
    criterion
        For ordinal sets: ``"probit"``, the default, or ``"least-squares"``, which often collapses.
    knots
        The number of interior knots of a cubic spline, at quantiles of each set's values.
    default
        The level of the slabs that a mapping leaves out.

    Examples
    --------
    >>> import numpy as np, polyad
    >>> planted = polyad.simulate.planted((30, 8, 10), rank=2, noise=0.02)
    >>> recoded = np.exp(planted.data / planted.data.std())
    >>> fit = polyad.Parafac(2, scaling=OptimalScaling("ordinal", within=1)).fit(recoded)
    >>> bool(polyad.simulate.congruence(planted, fit).min() > 0.99)
    True
    """

    name = "optimal-scaling"

    level: Any
    within: Any = None
    ties: str = field(default="keep", kw_only=True)
    criterion: str | None = field(default=None, kw_only=True)
    knots: int = field(default=5, kw_only=True)
    default: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._set(
            within=modes_setting(self.within, "within"),
            level=_levels(self.level),
            ties=kind_name(self.ties, ("keep", "break"), "ties"),
            knots=whole_number(self.knots, "knots", 0),
        )
        if self.default is not None:
            self._set(default=_level(self.default))
        if self.criterion is not None:
            self._set(criterion=kind_name(self.criterion, ("probit", "least-squares"), "criterion"))
        if self.knots > MOST_KNOTS:
            raise InputError(f"knots must be at most {MOST_KNOTS}, not {self.knots}")
        if not isinstance(self.level, str) and self.within in (None, ()):
            raise InputError("levels that differ by slab need within=, the mode of those slabs")
        stated = self.level.values() if isinstance(self.level, Mapping) else np.ravel(self.level)
        for setting, value in ("criterion", "probit"), ("ties", "break"):
            if getattr(self, setting) == value and "ordinal" not in [*stated, self.default]:
                raise InputError(f"{setting}={value!r} has a meaning only at the ordinal level")

    def term(self, labels: Labels) -> Term:
        """The positions of the modes that tell the sets apart."""
        return tuple(sorted(positions(self.within, labels)))

    def kinds(self, labels: Labels, new: bool = False) -> Array:
        """How each set is transformed, with length one along the modes that the sets span."""
        term, modes = self.term(labels), range(len(labels.modes))
        if all(size == 1 for size in without(labels.shape, *term)):
            raise InputError(
                f"within={self.within!r} leaves one cell in each set, which could take any value; "
                "leave out a mode that has several levels"
            )
        shape = [size if mode in term else 1 for mode, size in enumerate(labels.shape)]
        if isinstance(self.level, str):
            return np.full(shape, self._kind(self.level), np.int8)
        mode = positions(self.within, labels)[0]
        each = np.array(list(map(self._kind, self._by_slab(labels, mode, new))), np.int8)
        return np.broadcast_to(np.expand_dims(each, without(modes, mode)), shape)

    def _kind(self, level: str) -> Kind:
        if level == "ordinal" and self.criterion != "least-squares":
            return Kind.PROBIT
        return Kind.UNTIED if (level, self.ties) == ("ordinal", "break") else Kind[level.upper()]

    def _by_slab(self, labels: Labels, mode: int, new: bool) -> list[str]:
        name, size, own = labels.modes[mode], labels.shape[mode], labels.levels(mode)
        if not isinstance(self.level, Mapping):
            if len(self.level) != size:
                raise InputError(f"level lists {len(self.level)} slabs, but {name!r} has {size}")
            return list(self.level)
        texts = [as_key(label) for label in (range(size) if own is None else own)]
        given = {as_key(label): level for label, level in self.level.items()}
        if (unknown := [key for key in self.level if as_key(key) not in texts]) and not new:
            raise InputError(
                f"level names {listed(list(map(show, unknown)))}, which {name!r} lacks"
            )
        if self.default is None and (left := [n for n, t in enumerate(texts) if t not in given]):
            raise InputError(
                f"level says nothing of {name} {labels.name_levels(mode, left)}; name every slab, "
                "or give default="
            )
        return [given.get(text) or str(self.default) for text in texts]


def _level(given: Any) -> str:
    return kind_name(given, LEVELS, "measurement level")


def _levels(given: Any) -> Any:
    if isinstance(given, Mapping):
        return FrozenMap({label: _level(level) for label, level in given.items()})
    return tuple(map(_level, given)) if isinstance(given, list | tuple) else _level(given)


def built_scaling(given: Any) -> OptimalScaling | None:
    """The object for a ``scaling`` argument: itself, a level, or a mapping of its settings."""
    if given is None or isinstance(given, OptimalScaling):
        return given
    settings = given if isinstance(given, Mapping) else {"level": given}
    kinds = {OptimalScaling.name: OptimalScaling}
    return build({"type": OptimalScaling.name, **settings}, kinds, "scaling")
