"""What the offsets and transformations of a finished fit do to data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import xarray as xr

from polyad.adjust.additive import Additive, added, apportioned
from polyad.adjust.held import Held, Modelling, Tabled
from polyad.adjust.offsets import Offsets, stored_terms
from polyad.adjust.offsetting import offsetting_of
from polyad.adjust.problem import Work
from polyad.adjust.rescaling import Rescaling
from polyad.adjust.scaling import OptimalScaling
from polyad.adjust.table import Table, Transformation
from polyad.adjust.transformations import Transformations
from polyad.cells import Cells
from polyad.errors import InputError
from polyad.labels import Labels, Stored, spread
from polyad.linalg import Array


@dataclass(frozen=True, eq=False)
class NewCells(Cells):
    """The working data of new samples, with the offsets of their own that were taken off."""

    offsets: Offsets = field(kw_only=True)


class Adjustments:
    """A view of the arrays of a fit. Without offsets or scaling, it changes nothing."""

    def __init__(
        self,
        labels: Labels,
        arrays: Mapping[str, Stored],
        offsets: Any,
        scaling: OptimalScaling | None,
    ) -> None:
        self.labels, self.arrays, self.scaling = labels, arrays, scaling
        self.terms = stored_terms(arrays, len(labels.modes)) if offsets else {}
        self.offsets = Offsets(labels, self.terms)
        self.table = Table(arrays, len(labels.modes)) if scaling else None

    def with_offsets(self, modelled: Array) -> Array:
        """The components plus the offsets."""
        return sum(self.terms.values(), modelled)

    def inverted(self, values: Array) -> Array:
        """Scaled values as the preprocessed data had them."""
        return values if self.table is None else self.table.mapped(Transformation.inverted, values)

    def working(self, cells: Cells, modelled: Callable[[], Array]) -> Cells:
        """Preprocessed cells of the fitted samples, as the components were fitted to them."""
        if self.table is not None:
            weights = self.arrays.get("weights")
            unseen = weights is not None and spread(weights, self.table.modes) == 0
            values = self.table.working(cells.values, lambda: self.with_offsets(modelled()), unseen)
            cells = cells.holding(values)
        return (
            cells.holding(cells.values - added(list(self.terms.values()))) if self.terms else cells
        )

    def transformed(self, cells: Cells, sample: int, modelling: Modelling) -> Array:
        """The scaled values of preprocessed new samples."""
        if self.table is None:
            return cells.values
        if sample in self.table.term:
            held = self._held(cells, sample, modelling)
            work, additive = self._settled(held, sample)
            own = [part for term, part in zip(additive.terms, work.offsets) if term in self.terms]
            return held.working(work.values + added(own)).values + held.offsets
        scaled = self.table.mapped(Transformation.applied, cells.values)
        unknown = np.isnan(scaled) & ~np.isnan(cells.values) & (self.table.of_sets("sizes") > 0)
        if (unknown := unknown if cells.observed is None else unknown & cells.observed).any():
            raise InputError(
                "the new samples hold nominal values that the fitted ones did not: "
                f"{cells.labels.name_cells(unknown)}; set them to NaN to leave them out"
            )
        return scaled

    def new(self, cells: Cells, sample: int, modelling: Modelling) -> Cells:
        """The working data of preprocessed new samples."""
        table, own = self.table, [term for term in self.terms if sample in term]
        if table is None and not self.terms:
            return cells
        if table is None or sample not in table.term:
            scaled = self.transformed(cells, sample, modelling)
            cells = cells.holding(np.where(np.isnan(scaled), np.nan, cells.values))
            if not own and (table is None or "upper" not in table):
                return self._held(cells, sample, modelling).working(scaled)
        held = self._held(cells, sample, modelling)
        work, additive = self._settled(held, sample)
        # Terms beyond the fit's are the means of a sample's own sets, which stay with those.
        found = dict(zip(additive.terms, work.offsets))
        parts = apportioned(found, own, additive.shape, additive.weights)
        cells = held.working(work.values)
        same = {one.name: getattr(cells, one.name) for one in fields(cells)}
        return NewCells(**same, offsets=Offsets(cells.labels, dict(zip(own, parts))))

    def _held(self, cells: Cells, sample: int, modelling: Modelling) -> Held:
        shared = added([part for term, part in self.terms.items() if sample not in term])
        cells = cells.holding(np.where(np.isnan(shared), np.nan, cells.values))
        return Held(cells, np.nan_to_num(shared), modelling)

    def _settled(self, held: Held, sample: int) -> tuple[Work, Additive]:
        cells, table = held.cells, self.table
        weights, values = cells.weights, np.nan_to_num(cells.values)
        if cells.observed is not None:
            weights = cells.observed * (1.0 if weights is None else weights)
        additive = Additive([term for term in self.terms if sample in term], values.shape, weights)
        if table is None or self.scaling is None:
            return held.settled(offsetting_of(values, additive), values), additive
        own: Tabled | Rescaling
        if sample in table.term:
            kinds = self.scaling.kinds(cells.labels, new=True)
            own = Rescaling(values, additive, table.term, kinds, self.scaling.knots)
        else:
            own = Tabled(cells.values, table, additive)
        return held.settled(own, own.start), own.additive

    def results(self) -> dict[tuple[str, str], xr.DataArray]:
        """The arrays to export."""
        results = {("offsets", " × ".join(term)): own for term, own in self.offsets.items()}
        if self.table is not None:
            results["transformations", ""] = Transformations(self.labels, self.table).to_array()
        return results
