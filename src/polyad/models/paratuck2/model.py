"""PARATUCK2 (Harshman and Lundy, 1996)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Block
from polyad.engine import Search, State
from polyad.errors import InputError, whole_number
from polyad.labels import Labels, Stored
from polyad.models.base import Model
from polyad.models.checks import require_enough_cells
from polyad.models.initial import given_loadings
from polyad.models.options import Options
from polyad.models.paratuck2.conventions import standardise
from polyad.models.paratuck2.core import Rescaled
from polyad.models.paratuck2.fit import SLABS, Paratuck2Fit, paratuck2_parameters
from polyad.models.paratuck2.starts import paratuck2_starts
from polyad.models.record import Record, cell_arrays
from polyad.models.tucker.core import MOST_DIRECT_CELLS
from polyad.models.tucker.core_fit import loading_arrays, mixing_array
from polyad.models.tucker.model import impossible
from polyad.models.tucker.newton import mixing_modes
from polyad.models.tucker.plan import CorePlan, require_room
from polyad.models.tucker.problem import Structure
from polyad.models.tucker.starts import Start
from polyad.operands import Data


@dataclass(frozen=True, eq=False, repr=False)
class Paratuck2(Model[Paratuck2Fit]):
    """X_k = A D_k H E_k Bᵀ for each slab k of the last of three modes, with D_k and E_k diagonal.

    Parameters
    ----------
    ranks
        The numbers of columns of A and of B, or one number for both. Their product is at most 300.
    constraints, preprocess, offsets, scaling, sample_mode
        As for ``Parafac``. Constraints on the last mode bind both D and E; H is always free.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> shapes = (12, 2), (20, 2), (2, 2), (20, 2), (10, 2)
    >>> data = np.einsum("ip,kp,pq,kq,jq->ijk", *map(rng.standard_normal, shapes))
    >>> fit = Paratuck2((2, 2)).fit(data)
    >>> fit.stop_reason, fit.slab_weights[0].shape
    ('exact', (20, 2))
    """

    name = "paratuck2"
    contracts_only = True

    ranks: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        given = np.array(self.ranks, dtype=object)
        if given.shape not in ((), (2,)):
            raise InputError(f"ranks must be two numbers, such as (3, 2), not {self.ranks!r}")
        ranks = tuple(whole_number(own, "each of ranks") for own in np.broadcast_to(given, 2))
        if ranks[0] * ranks[1] > MOST_DIRECT_CELLS:
            raise InputError(
                f"the product of the ranks must be at most {MOST_DIRECT_CELLS}, and {ranks[0]} × "
                f"{ranks[1]} is more; lower them, or fit Tucker({{0: {ranks[0]}, 1: {ranks[1]}}})"
            )
        self._set(ranks=ranks)

    @staticmethod
    def fit_type() -> type[Paratuck2Fit]:
        return Paratuck2Fit

    def ranks_by_mode(self, labels: Labels) -> dict[int, int]:
        """The rank of each of the first two modes."""
        if len(labels.shape) != 3:
            raise InputError(f"Paratuck2 needs three modes, and the data have shape {labels.shape}")
        return dict(enumerate(self.ranks))

    def _plan(self, cells: Cells, options: Options, init: Any) -> "Paratuck2Plan":
        labels, ranks = cells.labels, self.ranks_by_mode(cells.labels)
        if reason := impossible(ranks, cells.sizes, labels.modes):
            raise InputError(reason)
        require_room(cells, ranks, options.starts * sum(self.ranks))
        require_enough_cells(cells, paratuck2_parameters(self.ranks, cells.sizes))
        bound = self.constraints_by_mode(labels)
        blocks = {mode: Block(cells.axis(mode), rank, bound[mode]) for mode, rank in ranks.items()}
        core = Rescaled(*(Block(cells.axis(SLABS), rank, bound[SLABS]) for rank in self.ranks))
        start = given_loadings(init, cells, ranks)
        begin = start if isinstance(start, str) else Start(start, _parameters_of(init, cells))
        return Paratuck2Plan(self, cells, Structure(blocks, core), options, begin, paratuck2_starts)


def _parameters_of(init: Any, cells: Cells) -> State | None:
    """H, D and E of an earlier fit of as many slabs."""
    if not isinstance(init, Paratuck2Fit) or init.labels.shape != cells.labels.shape:
        return None
    shared, *sides = init._core_parts()
    used = cells.counts[SLABS] > 0
    return (shared, *(np.nan_to_num(own[..., used], nan=np.nanmean(abs(own))) for own in sides))


@dataclass(frozen=True)
class Paratuck2Plan(CorePlan[Paratuck2Fit]):
    """The core's parameters are H, D and E."""

    def fit(self, operand: Data, found: Search, record: Record) -> Paratuck2Fit:
        cells, blocks, core = self.cells, self.structure.blocks, self.structure.core
        assert isinstance(core, Rescaled)
        sample = cells.labels.position(self.model.sample_mode)
        factors, parameters = self.structure.split(found.state)
        factors, (shared, *weights) = standardise(factors, parameters, blocks, core.sides, sample)
        arrays: dict[str, Stored] = {"core": (("component_0", "component_1"), shared[0])}
        for side, (block, own) in enumerate(zip(core.sides, weights)):
            finished = block.finished(own[0]).T.copy()
            arrays[f"slab_weights_{side}"] = (SLABS, f"component_{side}"), finished
        arrays |= loading_arrays(factors, blocks) | mixing_array(mixing_modes(core), 3)
        return Paratuck2Fit(self.model, cells.labels, record, arrays | cell_arrays(cells, sample))
