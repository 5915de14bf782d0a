"""What every fit holds and can do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from html import escape
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.cells import Cells, aligned
from polyad.description import FrozenMap
from polyad.engine import Search, StopReason
from polyad.errors import InputError
from polyad.labels import Labels
from polyad.linalg import Array, frozen, without
from polyad.models.options import Options

if TYPE_CHECKING:
    from polyad.models.base import Model


@dataclass(frozen=True)
class Record:
    """How the search went."""

    loss: float
    total: float
    stop_reason: str
    options: Options
    starts: tuple[tuple[float, int, str, bool], ...]
    """Each start's loss, iterations and stop reason, and whether it agrees with the best."""
    winner: int

    @staticmethod
    def of(found: Search, total: float, options: Options) -> "Record":
        """The record of a search."""
        loss = np.maximum(found.loss, 0.0).tolist()
        rows = zip(loss, found.iterations.tolist(), map(str, found.reasons), found.agrees.tolist())
        return Record(
            loss[found.winner], total, str(found.stop_reason), options, tuple(rows), found.winner
        )

    def stopped_as(self, reason: StopReason) -> "Record":
        """The record with another verdict on the best solution."""
        starts = tuple((*row[:2], str(reason), True) if row[3] else row for row in self.starts)
        return replace(self, stop_reason=str(reason), starts=starts)


def cell_arrays(cells: Cells, sample: int) -> dict[str, tuple[tuple[int | str, ...], Array]]:
    """What a fit keeps of its cells: their weights, and what matters of their gaps."""
    arrays: dict[str, tuple[tuple[int | str, ...], Array]] = {}
    if cells.weights is not None:
        varying = tuple(mode for mode, size in enumerate(cells.weights.shape) if size > 1)
        arrays["weights"] = varying, cells.weights.squeeze()
    if cells.observed is not None and not np.all(covered := cells.observed.any(axis=sample)):
        arrays["covered"] = tuple(without(range(cells.values.ndim), sample)), np.array(covered)
    if cells.observed is not None and (unlinked := cells.unlinked()).any():
        arrays["unlinked"] = ("mode", "other_mode"), unlinked
    return arrays


@dataclass(frozen=True, eq=False)
class Projection:
    """New samples, described by the loadings of a fit.

    ``scores`` is (sample, component) and ``profiles`` (sample, profile); they differ only if the
    sample mode is dependent. A sample whose cells do not determine them has NaN there.
    """

    scores: xr.DataArray
    profiles: xr.DataArray
    sample_loss: xr.DataArray

    @property
    def loss(self) -> float:
        """Σ w e² over the observed cells of all new samples."""
        return float(self.sample_loss.sum())


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    """The immutable, labelled result of fitting a model. Print it for a summary."""

    model: "Model[Any]"
    labels: Labels
    record: Record
    arrays: Mapping[str, tuple[tuple[int | str, ...], Array]]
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
        return self.modes[self.labels.position(self.model.sample_mode)]

    @property
    def loss(self) -> float:
        """Σ w e² over the observed cells."""
        return self.record.loss

    @property
    def explained(self) -> float:
        """The share of Σ w x² that the model explains."""
        return 1 - self.record.loss / self.record.total

    @property
    def stop_reason(self) -> str:
        """``"converged"``, ``"exact"``, ``"degenerate"``, ``"max_iter"`` or ``"interrupted"``."""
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
    def _modelled(self) -> Array:
        """The model's value for every cell."""

    @abstractmethod
    def _project(self, cells: Cells) -> Projection:
        """Solve for new samples whose other modes match the fit's."""

    def reconstruct(self, space: str = "data") -> xr.DataArray:
        """The model's value for every cell, missing ones too.

        ``space`` is ``"data"`` or ``"model"``; without preprocessing the two are the same.
        """
        if space not in ("data", "model"):
            raise InputError(f"space must be 'data' or 'model', not {space!r}")
        return self._like_data(self._modelled())

    def residuals(self, data: Any) -> xr.DataArray:
        """The data less the model. Missing cells stay missing."""
        values = Cells.of(aligned(data, self.labels, "the data")).values
        return self._like_data(values - self._modelled())

    def _like_data(self, values: Array) -> xr.DataArray:
        array = self.labels.restore(values, *range(values.ndim), name=self.labels.name)
        return array.assign_attrs(self.labels.attrs)

    def project(self, new: Any, *, weights: Any = None) -> Projection:
        """The scores of new samples, with the loadings of all other modes held.

        The other modes must have the fit's labels. Without ``weights``, the fit's own apply if
        they are the same for all samples, and cells that no fitted sample had are left out.
        """
        return self._project(self.new_cells(new, weights))

    def new_cells(self, new: Any, weights: Any = None) -> Cells:
        """New samples in the layout of the fit, checked and weighted as ``project`` says."""
        sample, given = self.labels.position(self.sample_mode), new
        new = aligned(new, self.labels, "the new samples", free=sample)
        if weights is None:
            weights = self.weights_of_any_sample()
        elif not isinstance(weights, xr.DataArray):
            # Plain weights follow the layout in which the samples were given.
            dims = list(given.dims if isinstance(given, xr.DataArray) else new.dims)
            if np.ndim(weights) == np.ndim(given) == new.ndim - 1:
                dims = [new.dims[sample], *(dim for dim in dims if dim != new.dims[sample])]
                weights = np.asarray(weights)[None]
            if np.ndim(weights) == len(dims):
                weights = xr.DataArray(weights, dims=dims).transpose(*new.dims).values
        return Cells.of(new, weights, "the new samples")

    def weights_of_any_sample(self) -> Array | None:
        """The weights that a new sample inherits, with length one along the sample mode."""

        def spread(name: str) -> Array:
            axes, values = self.arrays[name]
            return np.expand_dims(values, [m for m in range(len(self.modes)) if m not in axes])

        weights = spread("covered") if "covered" in self.arrays else None
        if "weights" in self.arrays:
            own = spread("weights")
            # A weight of zero only hides a cell of that one sample.
            usual = own.max(axis=self.labels.position(self.sample_mode), keepdims=True)
            if ((own == usual) | (own == 0)).all():
                weights = usual if weights is None else usual * weights
        return weights

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to a netCDF file, which ``polyad.load`` reads."""
        from polyad.io.saved import save

        save(self, path)

    def warnings(self) -> list[str]:
        """Why the fit has not converged, and what to try."""
        if self.stop_reason == StopReason.MAX_ITER:
            return [
                f"The fit did not converge within max_iter={self.record.options.max_iter} steps. "
                "Raise max_iter, or try fewer components or constraints such as 'nonneg'."
            ]
        return []

    def notes(self) -> list[str]:
        """Everything that a reader of the loadings should know."""
        notes = self.warnings()
        rows = self.record.starts
        if self.converged and len(rows) > 1 and sum(row[3] for row in rows) == 1:
            notes.append("Only one start found this solution. More starts may find a better one.")
        return notes

    def _facts(self) -> dict[str, str]:
        record = self.record
        steps, tol = record.starts[record.winner][1], record.options.tol
        reasons: dict[str, str] = {
            StopReason.CONVERGED: f"converged: the relative change fell below {tol:g}",
            StopReason.EXACT: "exact: the model reproduces the data",
            StopReason.DEGENERATE: "degenerate: components grow and cancel, so there is no optimum",
            StopReason.MAX_ITER: "max_iter: not converged at the limit on steps",
            StopReason.INTERRUPTED: "interrupted: not converged",
        }
        shape = " × ".join(f"{size} {mode}" for mode, size in zip(self.modes, self.labels.shape))
        agreed = sum(row[3] for row in record.starts)
        return {
            "Data": shape + (", weighted" if "weights" in self.arrays else ""),
            "Explained": f"{self.explained:.4%} (loss {self.loss:.7g})",
            "Stopped": f"{reasons[self.stop_reason]} ({steps} step{'s' * (steps != 1)})",
            "Starts": f"{agreed} of {len(record.starts)} agreed on this solution",
        }

    @abstractmethod
    def _title(self) -> str:
        """The model in a few words."""

    def __repr__(self) -> str:
        facts = [f"  {name + ':':13}{value}" for name, value in self._facts().items()]
        notes = [
            fill(note, 96, initial_indent="  - ", subsequent_indent="    ") for note in self.notes()
        ]
        return "\n".join([self._title(), *facts, *notes])

    def _repr_html_(self) -> str:
        rows = [*self._facts().items(), *(("Note", note) for note in self.notes())]
        left = 'style="text-align:left"'
        body = "".join(
            f"<tr><th {left}>{escape(a)}</th><td {left}>{escape(b)}</td></tr>" for a, b in rows
        )
        ignore_math = 'class="tex2jax_ignore mathjax_ignore"'
        return f"<table {ignore_math}><caption>{escape(self._title())}</caption>{body}</table>"
