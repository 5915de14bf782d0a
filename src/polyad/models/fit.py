"""What every fit holds and can do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.adjust.fitted import Adjustments, NewCells
from polyad.adjust.offsets import Offsets
from polyad.adjust.transformations import Transformations
from polyad.cells import Cells, aligned, is_chunked
from polyad.constraints import Constraint
from polyad.description import FrozenMap
from polyad.engine import StopReason
from polyad.errors import InputError
from polyad.labels import ByMode, Labels, Stored
from polyad.linalg import Array, frozen
from polyad.models.freedom import further_parameters
from polyad.models.identify.verdict import UNTESTED
from polyad.models.in_parts import lazy_model, lazy_residuals, projected
from polyad.models.new_samples import inherited_weights, preprocessed
from polyad.models.projection import Projection
from polyad.models.record import Record
from polyad.models.remarks import common_notes, common_warnings, thin_slab_notes
from polyad.models.summary import as_html, as_text, common_facts
from polyad.preprocess import apply_steps, undo_steps

if TYPE_CHECKING:
    from polyad.models.base import Model


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    """The immutable, labelled result of fitting a model. Print it for a summary."""

    model: "Model[Any]"
    labels: Labels
    record: Record
    arrays: Mapping[str, Stored]
    """Every array by name, with its axes: positions of modes, or names. This is what is saved."""

    def __post_init__(self) -> None:
        arrays = {name: (axes, frozen(values)) for name, (axes, values) in self.arrays.items()}
        object.__setattr__(self, "arrays", FrozenMap(arrays))

    def _labelled(self, name: str, title: str) -> xr.DataArray:
        axes, values = self.arrays[name]
        return self.labels.restore(values.view(), *axes, name=title)

    @property
    def modes(self) -> tuple[str, ...]:
        """The names of the modes."""
        return self.labels.modes

    @property
    def sample_mode(self) -> str:
        """The name of the mode that holds the samples."""
        return self.modes[self._sample]

    @property
    def _sample(self) -> int:
        return self.labels.position(self.model.sample_mode)

    @property
    def _counts(self) -> list[Array]:
        """For each mode, how many cells were observed on each level."""
        return [self.arrays[f"observed_{mode}"][1] for mode in range(len(self.modes))]

    @property
    def _sizes(self) -> list[int]:
        """For each mode, how many levels hold data."""
        return [int(np.count_nonzero(counts)) for counts in self._counts]

    @property
    @abstractmethod
    def rank(self) -> Any:
        """The number of components, or the numbers of a model with a core."""

    @property
    def loadings(self) -> ByMode:
        """For each mode that has them, a (level, component) array."""

        def array(mode: int) -> xr.DataArray:
            axes, values = self.arrays[f"loadings_{mode}"]
            return self.labels.restore(values.view(), *axes[:-1], "component", name="loadings")

        present = [mode for mode in range(len(self.modes)) if f"loadings_{mode}" in self.arrays]
        return ByMode(self.modes, array, present)

    @property
    def scores(self) -> xr.DataArray:
        """The loadings of the sample mode."""
        return self.loadings[self.sample_mode]

    @property
    def _adjustments(self) -> Adjustments:
        return Adjustments(self.labels, self.arrays, self.model.offsets, self.model.scaling)

    @property
    def offsets(self) -> Offsets:
        """Each additive term, by the modes that index it. They are added to the components."""
        return self._adjustments.offsets

    @cached_property
    def transformations(self) -> Transformations:
        """Under optimal scaling, each set's scaled values along its original ones."""
        return Transformations(self.labels, self._adjustments.table)

    @property
    def likelihood(self) -> float | None:
        """The log-likelihood, where an ordered probit was the criterion."""
        table = self._adjustments.table
        return float(table["likelihood"]) if table and "likelihood" in table else None

    def results(self) -> dict[tuple[str, str], xr.DataArray]:
        """Every array that is worth exporting, by its kind and by its mode ("" if it has none)."""
        loadings = {("loadings", mode): own for mode, own in self.loadings.items()}
        return loadings | self._adjustments.results()

    @property
    def loss(self) -> float:
        """Σ w e² over the observed cells, after preprocessing."""
        return self.record.loss

    @property
    def explained(self) -> float:
        """The share of Σ w x² that the model explains, with x less what offsets alone would fit."""
        return 1 - self.record.loss / self.record.total

    @cached_property
    def parameters(self) -> int:
        """How many free numbers were estimated, with those of centring, offsets and scaling.

        Nothing is taken off for constraints, or for loadings whose mean an offset takes up.
        """
        return self._component_parameters() + sum(further_parameters(self))

    @cached_property
    def _spare_cells(self) -> int:
        """The degrees of freedom of the residuals."""
        used = self._component_parameters() + further_parameters(self)[0]
        return int(self._counts[0].sum()) - used

    @property
    def _noise_variance(self) -> float:
        """That of a cell of weight one, or zero if no residual is left to tell it."""
        return self.loss / self._spare_cells if self._spare_cells > 0 else 0.0

    @property
    def stop_reason(self) -> str:
        """One of converged, exact, degenerate, collapsed, max_iter and interrupted."""
        return self.record.stop_reason

    @property
    def converged(self) -> bool:
        """Whether the fit stands at an optimum."""
        return self.stop_reason in (StopReason.CONVERGED, StopReason.EXACT)

    @property
    def starts(self) -> pd.DataFrame:
        """Each start's loss, iterations and stop reason, and whether it agrees with the best."""
        columns = ["loss", "iterations", "stop_reason", "agrees"]
        return pd.DataFrame(list(self.record.starts), columns=columns).rename_axis("start")

    @property
    def weights(self) -> xr.DataArray | None:
        """The weights that were given, over the modes in which they vary."""
        return self._labelled("weights", "weights") if "weights" in self.arrays else None

    @abstractmethod
    def _component_parameters(self) -> int:
        """The numbers in the components, less the scales and rotations that change nothing."""

    @abstractmethod
    def _modelled(self) -> Array:
        """The value of the components for every cell, without offsets."""

    @abstractmethod
    def _project(self, cells: Cells) -> Projection:
        """Solve for new samples whose other modes match the fit's."""

    def _sample_constraints(self) -> list[Constraint]:
        """Those of the sample mode that hold for new samples too."""
        bound = self.model.constraints_by_mode(self.labels)[self._sample]
        return [constraint for constraint in bound if constraint.by_level]

    def _aligned(self, data: Any, what: str, free: int | None = None) -> xr.DataArray:
        """Data in the layout of the fit. The mode at ``free`` may have other levels."""
        return aligned(data, self.labels, what, free)

    def reconstruct(self, space: str = "data") -> xr.DataArray:
        """The model's value for every cell, missing ones too.

        In ``space="data"`` optimal scaling and preprocessing are undone; ``"model"`` leaves them
        applied. The fit of a Dask array gives a Dask array.
        """
        undone = _in_data_space(space)
        if "chunk_lengths" in self.arrays:
            return self._like_data(lazy_model(self, space))
        values = self._adjustments.with_offsets(self._modelled())
        if undone:
            values = self._adjustments.inverted(values)
            values = undo_steps(self.model.preprocess, values, self.arrays)
        return self._like_data(values)

    def residuals(self, data: Any, space: str = "data") -> xr.DataArray:
        """The data less the model, in either space of ``reconstruct``. Gaps stay missing."""
        data, undone = self._aligned(data, "the data"), _in_data_space(space)
        if is_chunked(data) and not self.model.cannot_stream():
            return self._like_data(lazy_residuals(self, data.data, space))
        cells = Cells.of(data)
        if undone:
            return self._like_data(cells.values - self.reconstruct().values)
        return self._like_data(self.working_cells(cells).values - self._modelled())

    def working_cells(self, cells: Cells) -> Cells:
        """The cells of the fitted samples, as the components were fitted to them."""
        cells = apply_steps(self.model.preprocess, cells, self.arrays)
        return self._adjustments.working(cells, self._modelled)

    def _like_data(self, values: Array) -> xr.DataArray:
        array = self.labels.restore(values, *range(values.ndim), name=self.labels.name)
        return array.assign_attrs(self.labels.attrs)

    def project(self, new: Any, *, weights: Any = None) -> Projection:
        """The scores of new samples, with the loadings of all other modes held.

        The other modes must have the fit's labels. Without ``weights``, the fit's own apply if
        they are the same for all samples, and cells that no fitted sample had are left out.
        Preprocessing that was learnt across samples is reused; what belongs to one sample, such as
        its scale or its offset, is computed for each new one.
        """
        in_parts = self.model.streams and not self.model.needs_memory()
        if is_chunked(new) and in_parts and not isinstance(weights, list):
            return projected(self, new, weights)
        cells = self.new_cells(new, weights)
        found = self._project(cells)
        return replace(found, offsets=cells.offsets) if isinstance(cells, NewCells) else found

    def new_cells(self, new: Any, weights: Any = None) -> Cells:
        """New samples in the layout of the fit, weighted and changed as ``project`` says."""
        cells = preprocessed(self, new, weights)
        return self._adjustments.new(cells, self._sample, self._best_components)

    def _best_components(self, cells: Cells) -> Array:
        return self._project(cells)._modelled()

    def transform(self, new: Any, *, weights: Any = None) -> xr.DataArray:
        """New samples after the fit's preprocessing and transformations. No offset is taken off.

        If each sample has transformations of its own, they are estimated as in ``project``.
        """
        bare = replace(self, model=replace(self.model, offsets=(), scaling=None))
        cells = bare.new_cells(new, weights)
        values = self._adjustments.transformed(cells, self._sample, self._best_components)
        return cells.labels.restore(np.array(values), *range(values.ndim), name=self.labels.name)

    def weights_of_any_sample(self) -> Array | None:
        """The weights that a new sample inherits, with length one along the sample mode."""
        return inherited_weights(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to a netCDF file, which ``polyad.load`` reads."""
        from polyad.io.saved import save

        save(self, path)

    def warnings(self) -> list[str]:
        """Why the fit has not converged, and what to try."""
        return common_warnings(self)

    def notes(self) -> list[str]:
        """Everything that a reader of the loadings should know."""
        return self.warnings() + common_notes(self)

    def _doubt(self, mode: int) -> str:
        """The status of a mode's loadings, by theory alone. Empty if they should be unique."""
        return UNTESTED

    def _marked(self, name: str) -> list[int]:
        return np.flatnonzero(self.arrays[name][1]).tolist() if name in self.arrays else []

    def _needless(self) -> list[int]:
        """The components that the model's own tests, if it has any, find surplus or redundant."""
        return self._marked("surplus") or self._marked("redundant")

    def _cancelling(self) -> list[tuple[int, int]]:
        """The pairs that it finds degenerate."""
        return [divmod(place, self.rank) for place in self._marked("degenerate")]

    def _thin_slab_notes(self, mode: int, unknowns: int) -> list[str]:
        """The note on any levels that have fewer cells than each has unknowns."""
        return thin_slab_notes(self, mode, unknowns)

    def _facts(self) -> dict[str, str]:
        return common_facts(self)

    def _own_facts(self) -> dict[str, str]:
        """Lines of the summary that describe this kind of model. Empty ones are left out."""
        return {}

    @abstractmethod
    def _title(self) -> str:
        """The model in a few words."""

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def _in_data_space(space: str) -> bool:
    if space not in ("data", "model"):
        raise InputError(f"space must be 'data' or 'model', not {space!r}")
    return space == "data"
