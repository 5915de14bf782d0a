"""PARALIND, and PARAFAC as its case without dependencies."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.chunks import chunk_shape
from polyad.constraints import Block
from polyad.description import FrozenMap, build
from polyad.engine import ALGORITHMS, Auto
from polyad.errors import InputError
from polyad.labels import Mode
from polyad.models.algorithms import PUBLISHED, Dtld, Published
from polyad.models.base import Model
from polyad.models.checks import (
    checked_rank,
    require_enough_cells,
    require_search_memory,
    require_three_modes,
)
from polyad.models.dependencies import Pattern, dependency_pattern
from polyad.models.initial import given_loadings
from polyad.models.multilinear.solve import working_bytes
from polyad.models.options import Options
from polyad.models.paralind_fit import ParalindFit
from polyad.models.paralind_plan import MultilinearPlan, parameters


@dataclass(frozen=True, eq=False, repr=False)
class _Multilinear(Model[ParalindFit]):
    """A sum of outer products of one loading vector from each mode."""

    contracts_only = multilinear = True

    algorithm: Any = field(default=Auto(), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(algorithm=build(self.algorithm, ALGORITHMS | PUBLISHED, "algorithm"))

    def needs_memory(self) -> str:
        return "algorithm 'dtld'" if isinstance(self.algorithm, Dtld) else super().needs_memory()

    @abstractmethod
    def _structure(self) -> tuple[int, Mapping[Mode, Pattern]]:
        """The number of components, and the H of each dependent mode."""

    @staticmethod
    def fit_type() -> type[ParalindFit]:
        return ParalindFit

    def _blocks(self, cells: Cells) -> list[Block]:
        labels = cells.labels
        rank, given = self._structure()
        patterns = labels.by_position(given, "dependencies")
        blocks = []
        for mode, constraints in enumerate(self.constraints_by_mode(labels)):
            pattern = patterns.get(mode)
            if pattern is None or np.array_equal(pattern.H, np.eye(rank)):
                blocks.append(Block(cells.axis(mode), rank, constraints))
            else:
                blocks.append(Block(cells.axis(mode), rank, constraints, pattern.H, pattern.nonneg))
        return blocks

    def _plan(self, cells: Cells, options: Options, init: Any) -> MultilinearPlan:
        require_three_modes(cells, type(self).__name__)
        rank, blocks = self._structure()[0], self._blocks(cells)
        require_enough_cells(cells, parameters(blocks))
        _require_useful_rank(rank, cells.sizes)
        start = given_loadings(init, cells, rank)
        weighted = cells.weights is not None or cells.observed is not None
        compressed = not isinstance(self.algorithm, Published)
        size = working_bytes(chunk_shape(cells.values), rank, options.starts, weighted, compressed)
        require_search_memory(size, rank, options.starts)
        return MultilinearPlan(self, self.algorithm, cells, blocks, options, start)


@dataclass(frozen=True, eq=False, repr=False)
class Parafac(_Multilinear):
    """Parallel factor analysis of an array of three or more modes.

    Parameters
    ----------
    rank
        The number of components.
    constraints
        One constraint or a list for all modes, or a mapping from modes to those. A string names a
        constraint with its default settings.
    algorithm
        ``"auto"``, ``"als"`` or ``"gauss-newton"``, which minimise the same loss. For complete
        three-way arrays without constraints, also ``"atld"``, ``"swatld"``, ``"int"``, ``"int2"``
        or ``"dtld"``. An object such as ``Int2(switch=1e-3)`` gives other settings.
    preprocess
        Steps such as ``[Center(), Scale()]``, applied in that order.
    offsets
        Additive terms that are estimated with the components, each as the modes that index it.
    scaling
        An ``OptimalScaling``, or its level: a transformation of the data that is estimated too.
    sample_mode
        The mode that holds the samples, and carries the scale.

    Examples
    --------
    >>> import polyad
    >>> planted = polyad.simulate.planted((10, 20, 15), rank=3, noise=0.01)
    >>> fit = polyad.Parafac(3).fit(planted.data)
    >>> fit.converged, round(fit.explained, 2)
    (True, 0.99)
    """

    name = "parafac"

    rank: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(rank=checked_rank(self.rank))

    def _structure(self) -> tuple[int, Mapping[Mode, Pattern]]:
        return self.rank, {}


@dataclass(frozen=True, eq=False, repr=False)
class Paralind(_Multilinear):
    """Parallel profiles with linear dependencies (Bro, Harshman, Sidiropoulos and Lundy, 2009).

    Parameters
    ----------
    dependencies
        For each dependent mode, a (profiles × components) matrix H, so that its loadings are
        profiles × H. A number in H is fixed and a NaN is estimated. See ``groups`` and ``Pattern``.
    algorithm, constraints, preprocess, offsets, scaling, sample_mode
        As for ``Parafac``, with its first three algorithms. On a dependent mode, constraints hold
        for profiles × H.

    Examples
    --------
    >>> import polyad
    >>> H = polyad.groups([1, 1, 2])
    >>> planted = polyad.simulate.planted((10, 20, 15), dependencies={0: H}, noise=0.01)
    >>> polyad.Paralind({0: H}).fit(planted.data).profiles[0].shape
    (10, 3)
    """

    name = "paralind"

    dependencies: Mapping[Any, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.algorithm, Published):
            raise self.algorithm.refusal("cannot honour dependencies")
        if not isinstance(self.dependencies, Mapping) or not self.dependencies:
            raise InputError(
                "dependencies must map at least one mode to its H, as in "
                "{'sample': groups([2, 2])}; without any, use Parafac"
            )
        patterns = {mode: dependency_pattern(H, mode) for mode, H in self.dependencies.items()}
        if len({pattern.H.shape[1] for pattern in patterns.values()}) > 1:
            shapes = ", ".join(f"{mode!r} {p.H.shape}" for mode, p in patterns.items())
            raise InputError(
                f"every H needs one column for each component, but their shapes differ: {shapes}"
            )
        self._set(dependencies=FrozenMap(patterns))

    @property
    def rank(self) -> int:
        """The number of components."""
        return next(iter(self.dependencies.values())).H.shape[1]

    def _structure(self) -> tuple[int, Mapping[Mode, Pattern]]:
        return self.rank, self.dependencies


def _require_useful_rank(rank: int, sizes: Sequence[int]) -> None:
    if rank > prod(sizes) // max(sizes):
        raise InputError(
            f"too few observed cells for rank {rank}: {prod(sizes) // max(sizes)} components "
            f"already reproduce any array of {' × '.join(map(str, sizes))}"
        )
