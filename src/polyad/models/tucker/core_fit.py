"""What the fits of Tucker and PARATUCK2 share: loadings around a core."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from polyad.cells import Cells
from polyad.constraints import Block, Constraint
from polyad.engine import StopReason
from polyad.labels import Stored
from polyad.linalg import Array, khatri_rao
from polyad.models.fit import Fit
from polyad.models.identify.verdict import NOT_UNIQUE, UNTESTED
from polyad.models.multilinear.project import project
from polyad.models.projection import Projection
from polyad.models.tucker.equations import Layout
from polyad.models.tucker.products import expanded, triangle, unfolded


def loading_arrays(factors: Mapping[int, Array], blocks: Mapping[int, Block]) -> dict[str, Stored]:
    """One start's factors, as a fit stores them."""
    return {
        f"loadings_{mode}": ((mode, f"component_{mode}"), block.finished(factors[mode][0]).T.copy())
        for mode, block in blocks.items()
    }


def mixing_array(mixing: list[int] | None, modes: int) -> dict[str, Stored]:
    """Which modes' components can mix, as a fit stores it. Nothing, if that is not known."""
    return {} if mixing is None else {"mixing": (("mode",), np.isin(np.arange(modes), mixing))}


@dataclass(frozen=True, eq=False, repr=False)
class CoreFit(Fit):
    """Each reduced mode has components of its own."""

    @property
    def core(self) -> xr.DataArray:
        """The core. The axis of a reduced mode is called ``<mode>_component``."""
        axes, values = self.arrays["core"]
        named = [
            f"{self.modes[m]}_component" if isinstance(a, str) else a for m, a in enumerate(axes)
        ]
        return self.labels.restore(values.view(), *named, name="core")

    @abstractmethod
    def _whole_core(self) -> Array:
        """The core with every mode of the data."""

    def results(self) -> dict[tuple[str, str], xr.DataArray]:
        return {**super().results(), ("core", ""): self.core}

    def _factors(self) -> dict[int, Array]:
        stored = {mode: self.arrays.get(f"loadings_{mode}") for mode in range(len(self.modes))}
        return {mode: own[1].T[None] for mode, own in stored.items() if own}

    def _design(self, cells: Array) -> Array:
        """What each of these cells of a slab of the core adds to that slab of the model."""
        factors = self._factors().values()
        places = np.unravel_index(cells, [own.shape[1] for own in factors])
        return khatri_rao([own[0, at] for own, at in zip(factors, places)])

    def _modelled(self) -> Array:
        return expanded(self._whole_core()[None], self._factors())[0]

    def _project(self, cells: Cells) -> Projection:
        sample, factors = self._sample, self._factors()
        core = self._whole_core()[None]
        design = np.moveaxis(expanded(core, factors, sample)[0], sample, 0)
        scores, loss = regress(cells, design, sample, self._sample_constraints())
        return Projection.of(
            cells.labels,
            sample,
            scores.T,
            loss,
            lambda: expanded(core, {**factors, sample: scores[None]})[0],
        )

    def _mixing(self) -> list[str] | None:
        """The modes whose components can mix, if that is known."""
        if "mixing" not in self.arrays:
            return None
        return [mode for mode, mixes in zip(self.modes, self.arrays["mixing"][1]) if mixes]

    def _doubt(self, mode: int) -> str:
        if (mixing := self._mixing()) is None:
            return UNTESTED
        # The scores of a mode that is not reduced turn with the loadings of the others.
        turns = self.modes[mode] in mixing if mode in self._factors() else mixing
        return NOT_UNIQUE if turns else ""

    def warnings(self) -> list[str]:
        if self.stop_reason != StopReason.DEGENERATE:
            return super().warnings()
        return [
            "Parts of the model grow and cancel each other while the loss creeps down, so they "
            "mean nothing. Try lower ranks, other centring and scaling, or constraints that also "
            "hold the core."
        ]

    def notes(self) -> list[str]:
        notes, factors = super().notes(), self._factors()
        core = np.nan_to_num(self._whole_core()[None])
        triangles = {m: triangle(np.nan_to_num(f)) for m, f in factors.items()}
        for mode, factor in factors.items():
            name, rank = self.modes[mode], factor.shape[1]
            values = np.linalg.svd(unfolded(expanded(core, triangles), mode)[0], compute_uv=False)
            if (used := int((values > 1e-7 * values[0]).sum())) < len(values):
                notes.append(f"The model spans only {used} of the {rank} directions of {name}.")
            notes += self._thin_slab_notes(mode, rank)
        return notes


def regress(
    cells: Cells, design: Array, sample: int, constraints: list[Constraint]
) -> tuple[Array, Array]:
    """Each sample's (component, sample) scores on the slabs of ``design``, and its loss."""
    loadings = [np.ones((len(design), 1))] * len(cells.labels.shape)
    loadings[sample - 1] = design.reshape(len(design), -1)
    return project(cells, loadings, sample, None, constraints)


def by_slab(cells: Cells, reduced: list[int]) -> Cells:
    """The cells as a matrix, with a column for each combination of the reduced modes' levels."""
    shape = cells.labels.shape
    flat = Layout(shape, reduced).flat
    weights = (
        None if cells.weights is None else flat(np.broadcast_to(cells.weights, shape)[None])[0]
    )
    return Cells.of(flat(np.asarray(cells.values)[None])[0], weights)
