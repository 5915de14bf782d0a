"""Models whose samples each have their own loadings, and length, along one mode."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from polyad.cells import Cells, aligned, as_array
from polyad.errors import InputError
from polyad.labels import Labels, Mode, listed
from polyad.linalg import Array, without
from polyad.models.base import Model
from polyad.models.fit import Fit
from polyad.models.padding import distinct_roles, padded
from polyad.models.plan import F


@dataclass(frozen=True, eq=False, repr=False)
class RaggedModel(Model[F]):
    """A model in which each sample has its own loadings on the mode ``varying``."""

    varying: Mode = field(default=1, kw_only=True)

    def _regular(self, data: Any, weights: Any) -> tuple[Any, Any]:
        return padded(data, weights, self.sample_mode, self.varying, "the data")

    def roles(self, labels: Labels) -> tuple[int, int]:
        """The positions of the sample mode and of the varying mode."""
        return distinct_roles(labels.modes, self.sample_mode, self.varying)


@dataclass(frozen=True, eq=False, repr=False)
class RaggedFit(Fit):
    """The fit of such a model. The cells that ``_project`` gets may have any length."""

    model: RaggedModel[Any]

    @property
    def varying_mode(self) -> str:
        """The name of the mode whose loadings differ by sample."""
        return self.modes[self.model.roles(self.labels)[1]]

    def observed_rows(self) -> Array:
        """Which (sample, level) of the varying mode have any observed cell."""
        varying = self.model.roles(self.labels)[1]
        return ~np.isnan(self.arrays[f"loadings_{varying}"][1][..., 0])

    def name_rows(self, rows: Array) -> str:
        """The marked (sample, level) rows, in words."""
        (sample, varying), name = self.model.roles(self.labels), self.labels.name_levels
        places = [
            f"{self.varying_mode} {name(varying, np.flatnonzero(rows[own]))}"
            + f" of {self.sample_mode} {name(sample, [own])}" * (len(rows) > 1)
            for own in np.flatnonzero(rows.any(axis=1)).tolist()
        ]
        return listed(places, 4)

    def notes(self) -> list[str]:
        notes, observed = super().notes(), self.observed_rows()
        inside = np.logical_or.accumulate(observed[:, ::-1], axis=1)[:, ::-1]
        if (rows := inside & ~observed & observed.any(axis=0)).any():
            notes.append(
                f"No cell is observed at {self.name_rows(rows)}. Those rows count as absent: their "
                "loadings and modelled values are NaN."
            )
        return notes

    def _padded(self, data: Any, weights: Any, what: str) -> tuple[Any, Any]:
        return padded(data, weights, self.sample_mode, self.varying_mode, what, self.modes)

    def _aligned(self, data: Any, what: str, free: int | None = None) -> xr.DataArray:
        data = as_array(self._padded(data, None, what)[0], what)
        sample, varying = self.model.roles(self.labels)
        name, shape = self.modes[varying], list(self.labels.shape)
        if isinstance(data, xr.DataArray):
            shape[varying] = data.sizes.get(name, 0)
        elif data.ndim in (len(shape), len(shape) - 1):
            shape[varying] = data.shape[varying - (data.ndim < len(shape) and sample < varying)]
        coords = self.labels.coords
        if free is not None and not self._learnt_by_level():
            coords = coords.drop_dims(name, errors="ignore")
            return aligned(data, Labels(self.modes, tuple(shape), coords), what, free)
        lacking = self.labels.shape[varying] - shape[varying]
        if lacking <= 0:
            if lacking and free is not None:
                raise InputError(
                    f"{what} have {shape[varying]} levels of mode {name!r}, but the fit's "
                    f"preprocessing or weights cover only {self.labels.shape[varying]}"
                )
            return aligned(data, self.labels, what, free)
        first = coords.isel({name: slice(shape[varying])}, missing_dims="ignore")
        data = aligned(data, Labels(self.modes, tuple(shape), first), what, free)
        data = data.pad({name: (0, lacking)})
        return data.assign_coords({name: coords[name].variable}) if name in coords else data

    def _learnt_by_level(self) -> bool:
        """Whether new samples inherit something that belongs to the levels of the varying mode."""
        sample, varying = self.model.roles(self.labels)
        weights = self.weights_of_any_sample()
        return (weights is not None and weights.shape[varying] > 1) or any(
            name.startswith(("step_", "offset_", "scaling_"))
            and varying in axes
            and sample not in axes
            for name, (axes, _) in self.arrays.items()
        )

    def new_cells(self, new: Any, weights: Any = None) -> Cells:
        return super().new_cells(*self._padded(new, weights, "the new samples"))

    def weights_of_any_sample(self) -> Array | None:
        weights = super().weights_of_any_sample()
        if weights is None:
            return None
        # A level that no fitted sample had is no obstacle, since each sample has its own profile.
        varying = self.model.roles(self.labels)[1]
        usual = weights.max(axis=varying, keepdims=True)
        unused = ~weights.any(axis=tuple(without(range(weights.ndim), varying)), keepdims=True)
        return usual if ((weights == usual) | unused).all() else np.where(unused, usual, weights)
