"""What the offsets and transformations of a finished fit do to data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields

import numpy as np
import xarray as xr

from polyad.adjust.additive import Additive, absorbed, added, apportioned
from polyad.adjust.held import Modelling, settled_samples
from polyad.adjust.offsets import Offsets, stored_terms, term_phrase
from polyad.adjust.problem import Offsetting
from polyad.cells import Cells
from polyad.constraints import Constraint
from polyad.labels import Labels, Stored
from polyad.linalg import Array


@dataclass(frozen=True, eq=False)
class NewCells(Cells):
    """The working data of new samples, with the offsets of their own that were taken off."""

    offsets: Offsets = field(kw_only=True)


class Adjustments:
    """A view of the arrays of a fit. Without offsets or scaling, it changes nothing."""

    def __init__(self, labels: Labels, arrays: Mapping[str, Stored]) -> None:
        self.labels, self.terms = labels, stored_terms(arrays, len(labels.modes))

    def with_offsets(self, modelled: Array) -> Array:
        """The components plus the offsets."""
        return sum(self.terms.values(), modelled)

    def working(self, cells: Cells, modelled: Callable[[], Array]) -> Cells:
        """Preprocessed cells of the fitted samples, as the components were fitted to them."""
        if not self.terms:
            return cells
        return cells.holding(cells.values - added(list(self.terms.values())))

    def new(self, cells: Cells, sample: int, modelling: Modelling) -> Cells:
        """The same for new samples. ``modelling`` gives the components that fit some cells best."""
        own = [term for term in self.terms if sample in term]
        if held := [part for term, part in self.terms.items() if term not in own]:
            cells = cells.holding(cells.values - added(held))
        if not own:
            return cells
        weights = cells.weights
        if cells.observed is not None:
            weights = cells.observed * (1.0 if weights is None else weights)
        additive = Additive(own, cells.labels.shape, weights)
        work, cells = settled_samples(
            Offsetting(np.nan_to_num(cells.values), additive), cells, modelling
        )
        found = apportioned(dict(zip(additive.terms, work.offsets)), own, additive.shape, weights)
        same = {one.name: getattr(cells, one.name) for one in fields(cells)}
        return NewCells(**same, offsets=Offsets(cells.labels, dict(zip(own, found))))

    def results(self) -> dict[tuple[str, str], xr.DataArray]:
        """The arrays to export."""
        offsets = Offsets(self.labels, self.terms)
        return {("offsets", " × ".join(term)): own for term, own in offsets.items()}

    def facts(self) -> dict[str, str]:
        """Lines of the summary."""
        return {"Offsets": ", ".join(map(term_phrase, Offsets(self.labels, self.terms)))}

    def notes(self, constraints: Sequence[Sequence[Constraint]]) -> list[str]:
        """What the offsets leave open about the loadings."""
        return [
            f"A constant added to the loadings on {self.labels.modes[mode]} fits just as well, "
            "since the offsets take it up. Read only the differences between their levels."
            for mode in absorbed(list(self.terms), len(self.labels.modes))
            if constraints[mode] and all(own.name in SHIFTABLE for own in constraints[mode])
        ]


SHIFTABLE = ("nonneg", "unimodal", "monotone", "smooth")
