"""PARAFAC2."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from polyad.cells import Cells
from polyad.constraints import Block, Closure
from polyad.description import numbers
from polyad.errors import InputError
from polyad.labels import Labels
from polyad.linalg import Array
from polyad.models.checks import (
    checked_rank,
    require_enough_cells,
    require_search_memory,
    require_three_modes,
)
from polyad.models.initial import given_by_mode, given_loadings
from polyad.models.options import Options
from polyad.models.parafac2.fit import Parafac2Fit
from polyad.models.parafac2.layout import Layout
from polyad.models.parafac2.plan import Parafac2Plan
from polyad.models.parafac2.varying import Varying
from polyad.models.ragged import RaggedModel


@dataclass(frozen=True, eq=False, repr=False)
class Parafac2(RaggedModel[Parafac2Fit]):
    """PARAFAC in which each sample has its own profiles, and all have the same cross-product.

    The data are an array of three or more modes, or a list with one slab a sample. Slabs may differ
    in length along the varying mode; padding them with NaN means the same.

    Parameters
    ----------
    rank
        The number of components. No slab may have fewer rows or columns.
    varying
        The mode whose loadings differ by sample.
    constraints, preprocess, offsets, scaling, sample_mode
        As for ``Parafac``. A constraint on the varying mode binds each sample's profiles.

    Examples
    --------
    >>> import polyad
    >>> runs = polyad.simulate.chromatograms(8, 40, 20, peaks=2, synchronized=True).data
    >>> fit = polyad.Parafac2(2, varying="time").fit(runs)
    >>> fit.loadings["time"].dims, round(fit.explained, 2)
    (('sample', 'time', 'component'), 1.0)
    """

    name = "parafac2"
    contracts_only = True

    rank: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(rank=checked_rank(self.rank))

    @staticmethod
    def fit_type() -> type[Parafac2Fit]:
        return Parafac2Fit

    def _spoilt_by_centring(self, labels: Labels) -> list[int]:
        # Profiles with equal cross-products have unequal ones once they are centred.
        return [self.roles(labels)[1]]

    def _plan(self, cells: Cells, options: Options, init: Any) -> Parafac2Plan:
        labels, rank = cells.labels, self.rank
        require_three_modes(cells, "Parafac2", " or a list of matrices,")
        layout = Layout.of(cells, *self.roles(labels), rank)
        constraints = self.constraints_by_mode(labels)
        rows = layout.present.sum(axis=1)
        if np.ptp(rows) and any(isinstance(own, Closure) for own in constraints[layout.varying]):
            raise InputError(
                f"Closure cannot bind mode {labels.modes[layout.varying]!r} while slabs have from "
                f"{rows.min():.0f} to {rows.max():.0f} observed rows: the entries of a closed "
                "slab's cross-product add up to its number of rows, so they could not agree. Use "
                "slabs of one length, or Mcr"
            )
        blocks = [Block(cells.axis(mode), rank, constraints[mode]) for mode in layout.others]
        varying = Varying(cells, layout, rank, constraints[layout.varying])
        plan = Parafac2Plan(
            self, cells, layout, blocks, varying, options, _start(init, cells, layout, rank)
        )
        if not layout.uniform:
            require_enough_cells(cells, plan.parameters)
        require_search_memory(plan.working_bytes, rank, options.starts)
        return plan


def _start(init: Any, cells: Cells, layout: Layout, rank: int) -> str | dict[int, Array]:
    """As ``given_loadings``, but the varying mode's may be (component, sample, level)."""
    labels, modes = cells.labels, (layout.others[0], layout.varying)
    if isinstance(given := given_by_mode(init, labels), str):
        return given
    if np.ndim(own := given.get(layout.varying, ())) != 3:
        return given_loadings(given, cells, rank)
    if isinstance(own, xr.DataArray) and {labels.modes[mode] for mode in modes} <= set(own.dims):
        own = own.transpose(*(labels.modes[mode] for mode in modes), ...)
        for place, mode in enumerate(modes):
            labels.require_match(Labels.of(own[..., 0]), mode, "init", place)
    values = np.nan_to_num(numbers(own, "the loadings of init"))
    if values.shape != (shape := (*(labels.shape[mode] for mode in modes), rank)):
        raise InputError(
            f"init for mode {labels.modes[layout.varying]!r} must have shape {shape} "
            f"(sample, level, component), not {values.shape}"
        )
    del given[layout.varying]
    rest: Any = given_loadings(given, cells, rank) if given else {}
    used = np.ix_(*(cells.counts[mode] > 0 for mode in modes))
    return {**rest, layout.varying: np.moveaxis(values[used], 2, 0)}
