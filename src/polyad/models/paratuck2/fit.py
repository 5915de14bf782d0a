"""The result of fitting PARATUCK2."""

from dataclasses import dataclass
from math import prod

import numpy as np
import xarray as xr

from polyad.cells import Cells
from polyad.constraints import Axis, Block
from polyad.engine import State
from polyad.labels import ByMode, Labels, listed
from polyad.linalg import Array
from polyad.models.paratuck2.core import slab_cores
from polyad.models.paratuck2.project import new_slabs
from polyad.models.projection import Projection
from polyad.models.tucker.core_fit import CoreFit, by_slab
from polyad.models.tucker.products import expanded

SLABS = 2


@dataclass(frozen=True, eq=False)
class SlabProjection(Projection):
    """New slabs. Their ``scores`` are the columns of D, then those of E."""

    slab_weights: ByMode


@dataclass(frozen=True, eq=False, repr=False)
class Paratuck2Fit(CoreFit):
    """``loadings`` are A and B, ``core`` is H, and ``slab_weights`` are D and E."""

    @property
    def rank(self) -> tuple[int, ...]:
        """The numbers of components of the first two modes."""
        return tuple(self.arrays["core"][1].shape)

    def _component_parameters(self) -> int:
        return paratuck2_parameters(self.rank, self._sizes)

    @property
    def slab_weights(self) -> ByMode:
        """The (slab, component) diagonals: D under the first mode, and E under the second."""
        return _labelled_weights(self.labels, self._core_parts())

    @property
    def scores(self) -> xr.DataArray:
        """The sample mode's loadings or, if the samples are the slabs, D beside E."""
        if self.sample_mode != self.modes[SLABS]:
            return super().scores
        scores = _side_by_side(self._core_parts())
        return self.labels.restore(scores, SLABS, "component", name="scores")

    def results(self) -> dict[tuple[str, str], xr.DataArray]:
        weights = {("slab_weights", mode): own for mode, own in self.slab_weights.items()}
        return super().results() | weights

    def _core_parts(self) -> State:
        sides = (self.arrays[f"slab_weights_{side}"][1].T[None] for side in range(2))
        return (self.arrays["core"][1][None], *sides)

    def _whole_core(self) -> Array:
        return slab_cores(self._core_parts())[0]

    def _project(self, cells: Cells) -> Projection:
        if self.sample_mode != self.modes[SLABS]:
            return super()._project(cells)
        axis = Axis.plain(cells.labels.shape[SLABS])
        sides = [Block(axis, rank, self._sample_constraints()) for rank in self.rank]
        design = self._design(np.arange(prod(self.rank)))
        parameters, loss = new_slabs(by_slab(cells, [0, 1]), design, self._core_parts(), sides)
        return SlabProjection.of(
            cells.labels,
            SLABS,
            _side_by_side(parameters),
            loss,
            lambda: expanded(slab_cores(parameters), self._factors())[0],
            slab_weights=_labelled_weights(cells.labels, parameters),
        )

    def _title(self) -> str:
        ranks = " × ".join(f"{rank} {mode}" for rank, mode in zip(self.rank, self.modes))
        return f"PARATUCK2 with {ranks} components"

    def notes(self) -> list[str]:
        notes = super().notes()
        if mixing := self._mixing():
            notes.append(
                f"With these ranks and so few slabs, the loadings of {listed(mixing)} are not "
                "unique, unless constraints make them so: other mixtures fit equally well."
            )
        return [
            *notes,
            "Within a slab, D and E are determined only up to a factor that one gains and the "
            "other loses. Compare slabs by their products, or by ratios within D or within E.",
        ]


def paratuck2_parameters(ranks: tuple[int, ...], sizes: list[int]) -> int:
    """The entries of A, B, H, D and E, less the scales that they can exchange."""
    (first, second), slabs = ranks, sizes[SLABS]
    core = first * second + (slabs - 1) * (first + second - 1)
    turned = min(slabs * first * second, core + first * (first - 1) + second * (second - 1))
    return turned + sum(rank * (size - rank) for rank, size in zip(ranks, sizes))


def _labelled_weights(labels: Labels, parameters: State) -> ByMode:
    def array(side: int) -> xr.DataArray:
        return labels.restore(parameters[side + 1][0].T, SLABS, "component", name="slab_weights")

    return ByMode(labels.modes, array, range(2))


def _side_by_side(parameters: State) -> Array:
    return np.hstack(parameters[1:])[0].T
