"""Constraints that are linear in the loadings of each level. Any mix of them is solved exactly."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from polyad.constraints.base import Axis, Constraint, Rows
from polyad.description import numbers
from polyad.errors import InputError
from polyad.linalg import Array, identity


@dataclass(frozen=True, eq=False, repr=False)
class NonNeg(Constraint):
    """No loading is below zero.

    Examples
    --------
    >>> NonNeg(components=[0, 2])
    NonNeg(components=(0, 2))
    """

    name = "nonneg"
    by_level = True

    def rows(self, axis: Axis, rank: int) -> Rows:
        columns = self.columns(rank)
        return Rows(identity(rank)[columns], np.zeros((1, len(columns))))

    def margins(self, columns: Array, like: Array, axis: Axis) -> Array:
        return columns

    def fixes_sign(self) -> bool:
        return True

    def remove_rounding(self, loadings: Array, axis: Axis) -> None:
        columns = self.columns(len(loadings))
        loadings[columns] = np.maximum(loadings[columns], 0.0)


@dataclass(frozen=True, eq=False, repr=False)
class Closure(Constraint):
    """The loadings of each level sum to one."""

    name = "closure"
    by_level = True

    def rows(self, axis: Axis, rank: int) -> Rows:
        return Rows(identity(rank)[self.columns(rank)].sum(0)[None], np.ones((1, 1)), 1)


@dataclass(frozen=True, eq=False, repr=False)
class Fixed(Constraint):
    """Some loadings are known.

    Parameters
    ----------
    values
        A (level, component) matrix in which NaN is free. With ``components``, one column for each
        of them is enough, or a vector for a single one. The concentrations of ``Mcr`` also take
        one such matrix for each run, as a list or a three-way array.
    labels
        The levels that the rows stand for, checked against the data. A DataArray brings its own.

    Examples
    --------
    >>> Fixed([0.0, float("nan"), 1.0], components=1).values.shape
    (3, 1)
    """

    name = "fixed"

    values: Any
    labels: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        given, labels = self.values, self.labels
        if hasattr(given, "dims") and given.dims:
            columns = [dim for dim in given.dims if dim in ("component", "analyte")]
            given = given.transpose(..., *columns)
            labels = given[given.dims[0]].values if given.dims[0] in given.coords else labels
        elif isinstance(given, pd.Series | pd.DataFrame) and not isinstance(
            given.index, pd.RangeIndex
        ):
            labels = given.index.to_numpy()
        values = numbers(_equally_long(given), "the values of Fixed")
        if values.ndim not in (1, 2, 3) or np.isnan(values).all():
            raise InputError("Fixed needs a (level, component) matrix with at least one number")
        self._set(values=values[:, None] if values.ndim == 1 else values)
        self._set(labels=None if labels is None else tuple(_comparable(labels).tolist()))

    def known(self, axis: Axis, rank: int) -> Array:
        """The values as a (level, component) matrix over all components."""
        columns = self.columns(rank)
        levels, width = len(self.values), self.values.shape[-1]
        if self.values.ndim > 2 or levels != len(axis.used) or width not in (rank, len(columns)):
            raise InputError(
                f"Fixed on mode {axis.name!r} needs values of shape "
                f"{(len(axis.used), len(columns))} (level, component), not {self.values.shape}"
            )
        self.require_labels(axis)
        known = np.full((levels, rank), np.nan)
        known[:, columns] = self.values if width == len(columns) else self.values[:, columns]
        return known

    def require_labels(self, axis: Axis) -> None:
        """Raise if the values are labelled with other levels than those of the axis."""
        if self.labels is not None and axis.labels is not None:
            own, theirs = _comparable(self.labels), _comparable(axis.labels)
            if own.shape != theirs.shape or (own != theirs).any():
                raise InputError(f"the labels of Fixed do not match those of mode {axis.name!r}")

    def rows(self, axis: Axis, rank: int) -> Rows:
        known = self.known(axis, rank)[axis.used]
        bound = ~np.isnan(known).all(axis=0)
        return Rows(identity(rank)[bound], known[:, bound], int(bound.sum()))

    def distinctions(self, rank: int) -> Array:
        columns = self.columns(rank)
        values = self.values if self.values.shape[1] == len(columns) else self.values[:, columns]
        marks = np.zeros(rank, dtype=int)
        marks[columns] = np.where(np.isnan(values).all(axis=0), 0, columns + 1)
        return marks

    def remove_rounding(self, loadings: Array, axis: Axis) -> None:
        known = self.known(axis, len(loadings)).T
        np.copyto(loadings, known, where=~np.isnan(known))


def _equally_long(given: Any) -> Any:
    """A list of matrices of one width with NaN below the shorter ones. Anything else as it is."""
    if not isinstance(given, list | tuple) or {getattr(own, "ndim", 0) for own in given} != {2}:
        return given
    parts = [numbers(own, "the values of Fixed") for own in given]
    longest = max(map(len, parts))
    return [np.pad(own, ((0, longest - len(own)), (0, 0)), constant_values=np.nan) for own in parts]


def _comparable(labels: Any) -> Array:
    """Labels as text, which a model file can hold. Numbers are spelt as in their own precision."""
    labels = np.asarray(labels)
    if labels.dtype.kind in "iuf":
        return np.array([f"{float(str(label)):.12g}" for label in labels])
    if labels.dtype.kind in "mM":
        return np.array(pd.Index(labels).astype(str), dtype=str)
    return np.array([str(label) for label in labels])
