"""Small batched linear algebra.

A *factor* is (start, component, level): a transposed loading matrix for each start. A *Gram
matrix* is (start, component, component) when all levels of a mode share it, and
(start, level, component, component) when weights give each level its own.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from operator import mul
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Relative to each diagonal element, so it has no units. It keeps singular systems solvable.
RIDGE = 1e-13
TINY = 1e-290


@cache
def identity(size: int) -> Array:
    """A shared, read-only identity matrix."""
    return frozen(np.eye(size))


@cache
def _ridge(size: int) -> tuple[Array, Array]:
    return 1 + RIDGE * identity(size), TINY * identity(size)


def frozen(array: Array) -> Array:
    """The same array, made read-only."""
    array.flags.writeable = False
    return array


class Remembered:
    """What was last derived from each mode's factor, for as long as it is the same object."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Array, Array]] = {}

    def of(self, mode: int, factor: Array, derive: Callable[[Array, int], Array]) -> Array:
        """``derive(factor, mode)``, computed only if the factor is a new one."""
        known = self._known.get(mode)
        if known is None or known[0] is not factor:
            known = self._known[mode] = factor, derive(factor, mode)
        return known[1]


def product(arrays: Sequence[Array]) -> Array:
    """The cell-wise product."""
    return reduce(mul, arrays)


def without(items: Iterable[Any], *positions: int) -> list[Any]:
    """The items at all other positions."""
    return [item for position, item in enumerate(items) if position not in positions]


def norms(factor: Array) -> Array:
    """The length of each component."""
    return np.sqrt(np.vecdot(factor, factor))


def component_sizes(factors: Iterable[Array]) -> Array:
    """The norm of each component's outer product."""
    return product([norms(factor) for factor in factors])


def unit_rows(factor: Array) -> Array:
    """The factor with components of length one. Zero components stay zero."""
    return factor / (norms(factor)[..., None] + TINY)


def khatri_rao(factors: Sequence[Array], reshape: Any = np.ndarray.reshape) -> Array:
    """Each component's outer product over the factors, flattened in C order."""
    result = factors[0]
    for factor in factors[1:]:
        result = reshape(result[..., :, None] * factor[..., None, :], (*factor.shape[:-1], -1))
    return result


def sum_of_components(factors: Sequence[Array]) -> Array:
    """The array that (component, level) loadings stand for."""
    shape = [factor.shape[1] for factor in factors]
    if not len(factors[0]):
        return np.zeros(shape)
    return (khatri_rao(factors[:-1]).T @ factors[-1]).reshape(shape)


def parameter_count(levels: Iterable[int], profiles: Iterable[int], rank: int) -> int:
    """The entries of every mode's profiles, less the scales that the modes can exchange."""
    return rank + sum(int(width * (size - 1)) for size, width in zip(levels, profiles))


def solve_rows(gram: Array, target: Array) -> Array:
    """The factor that solves every level's normal equations."""
    stretch, floor = _ridge(gram.shape[-1])
    gram = gram * stretch + floor
    if gram.ndim == 3:
        return np.linalg.solve(gram, target)
    return np.ascontiguousarray(np.linalg.solve(gram, target.mT[..., None])[..., 0].mT)


def times_rows(matrix: Array, factor: Array) -> Array:
    """Each level of a factor multiplied by its own matrix, or by a shared one."""
    if matrix.ndim == 3:
        return matrix @ factor
    return np.einsum("sirt,sti->sri", matrix, factor)


def congruent(outer: Array, gram: Array) -> Array:
    """``outer @ gram @ outer.T``, for either kind of Gram matrix."""
    if outer.ndim == 3 and gram.ndim == 4:
        outer = outer[:, None]
    return outer @ gram @ outer.mT


def per_level(gram: Array) -> Array:
    """A Gram matrix with a level axis, of length one if it is shared."""
    return gram if gram.ndim == 4 else gram[:, None]


def best_partners(merit: Array) -> Array:
    """For each row a column of its own, with the largest sum. There are no fewer columns."""
    favourites = merit.argmax(axis=1)
    # Most often they differ, which spares loading SciPy's optimisers.
    if len(set(favourites.tolist())) == len(merit):
        return favourites
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(merit, maximize=True)[1]


def linked_sets(links: Array) -> list[Array]:
    """The sets of columns that the rows of a boolean matrix join, directly or in a chain."""
    label = np.arange(links.shape[1])
    for row in links[links.sum(axis=1) > 1]:
        label[np.isin(label, label[row])] = label[row].min()
    return [np.flatnonzero(label == value) for value in sorted(set(label.tolist()))]


def averaging(links: Array) -> Array:
    """The matrix that averages over each of the ``linked_sets``."""
    mean = np.eye(links.shape[1])
    if len(links):
        for members in linked_sets(links):
            mean[members[:, None], members] = 1 / len(members)
    return mean
