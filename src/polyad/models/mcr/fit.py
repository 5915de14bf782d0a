"""The result of curve resolution."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from polyad.cells import Cells
from polyad.engine import StopReason
from polyad.errors import InputError
from polyad.labels import counted, listed
from polyad.linalg import Array, norms, unit_rows
from polyad.models.identify.verdict import MAY_MIX
from polyad.models.mcr.given import as_runs
from polyad.models.mcr.project import project
from polyad.models.mcr.remarks import empty_notes, rate_facts, rate_notes
from polyad.models.mcr.runs import Runs
from polyad.models.multilinear.health import degeneracy_warning
from polyad.models.projection import Projection
from polyad.models.ragged import RaggedFit

if TYPE_CHECKING:
    from polyad.models.mcr.model import Mcr


@dataclass(frozen=True, eq=False)
class McrProjection(Projection):
    """New runs. ``concentrations`` is (sample, varying, component), and ``scores`` their areas."""

    concentrations: xr.DataArray = field(repr=False)

    @property
    def loadings(self) -> dict[str, xr.DataArray]:
        """The scores and the concentrations by mode, as on a fit."""
        sample, varying = map(str, self.concentrations.dims[:2])
        return {sample: self.scores, varying: self.concentrations}


@dataclass(frozen=True, eq=False, repr=False)
class McrFit(RaggedFit):
    """Each run's concentrations, and shared spectra. The scores are the concentrations' areas."""

    model: "Mcr"

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.model.rank

    @property
    def concentrations(self) -> xr.DataArray:
        """The (sample, varying, component) loadings of the varying mode."""
        return self.loadings[self.varying_mode]

    @property
    def spectra(self) -> xr.DataArray:
        """The (channel, component) loadings."""
        return self.loadings[self.runs().modes[2]]

    @property
    def rate_constants(self) -> xr.DataArray:
        """By reaction, in the units of the axis and of ``initial``, with a ``standard_error``."""
        errors = self.rate_errors
        return (
            errors.copy(data=self.arrays["rate_constants"][1])
            .rename("rate_constants")
            .assign_coords(standard_error=errors)
        )

    @property
    def rate_errors(self) -> xr.DataArray:
        """The standard errors of the rate constants; infinite where the data leave one open."""
        reactions = self._kinetics().reactions
        return xr.DataArray(
            self.arrays["rate_errors"][1], {"reaction": reactions}, name="rate_errors"
        )

    @property
    def exchangeable(self) -> list[tuple[str, str]]:
        """The pairs of reactions whose constants fit as well in each other's place."""
        names = self._kinetics().reactions
        return [(names[a], names[b]) for a, b in np.argwhere(self.arrays["exchangeable"][1])]

    @property
    def species(self) -> xr.DataArray:
        """The (sample, varying, species) concentrations under the scheme, silent species too."""
        names = self._kinetics().species
        return (
            self._labelled("course", "species").assign_coords(species=names).rename("concentration")
        )

    def _kinetics(self) -> Any:
        if self.model.kinetics is None:
            raise InputError("this fit has no kinetics; fit Mcr(rank, kinetics=Kinetics(...))")
        return self.model.kinetics

    def results(self) -> dict[tuple[str, str], xr.DataArray]:
        results = super().results()
        if self.model.kinetics is not None:
            results["rate_constants", ""] = self.rate_constants.drop_vars("standard_error")
            results["rate_errors", ""] = self.rate_errors
            results["species", self.varying_mode] = self.species
        return results

    def runs(self) -> Runs:
        """The rows that were fitted."""
        sample, varying = self.model.roles(self.labels)
        modes = sample, varying, 3 - sample - varying
        return Runs(self.labels, modes, self.observed_rows(), self.arrays["zero_rows"][1])

    def factors(self) -> list[Array]:
        """The concentrations and the spectra, without labels."""
        return [self.arrays[f"loadings_{mode}"][1] for mode in self.runs().modes[1:]]

    def _padded(self, data: Any, weights: Any, what: str) -> tuple[Any, Any]:
        return super()._padded(*as_runs(data, weights, self.sample_mode), what)

    def _component_parameters(self) -> int:
        runs, free = self.runs(), self.rank - self.model.governed
        rates = len(self.model.kinetics.reactions) if self.model.kinetics else 0
        rows, channels = int(runs.observed.sum()), self._sizes[runs.modes[2]]
        return self.rank * (channels - free) + free * rows + rates

    def _modelled(self) -> Array:
        return self.runs().product(*self.factors())

    def _project(self, cells: Cells) -> McrProjection:
        sample, varying = self.model.roles(self.labels)
        runs, spectra = Runs.of(cells, sample, varying), self.factors()[1]
        constraints = self.model.on_concentrations(self.labels)
        profiles, loss = project(cells, runs, spectra, constraints, self.model.kinetics)
        labelled = cells.labels.restore(profiles, sample, varying, "component", name="loadings")
        return McrProjection.of(
            cells.labels,
            sample,
            runs.areas(profiles),
            loss,
            lambda: runs.product(profiles, spectra),
            concentrations=labelled,
        )

    def _title(self) -> str:
        return f"MCR with {counted(self.rank, 'component')}"

    def _own_facts(self) -> dict[str, str]:
        absent = [f"{listed(own)} from {run}" for run, own in (self.model.absent or {}).items()]
        rates = {} if self.model.kinetics is None else rate_facts(self)
        return {"Absent": "; ".join(absent), **rates}

    def warnings(self) -> list[str]:
        if self.stop_reason != StopReason.DEGENERATE:
            return super().warnings()
        return [degeneracy_warning("or 'nonneg' on both modes")]

    def _doubt(self, mode: int) -> str:
        governed = self.model.governed == self.rank
        settled = governed and not self.exchangeable and np.isfinite(self.rate_errors).all()
        return "" if settled else MAY_MIX

    def notes(self) -> list[str]:
        notes = super().notes() + empty_notes(self)
        profiles, spectra = map(np.nan_to_num, self.factors())
        sizes = norms(profiles.reshape(-1, self.rank).T) * norms(spectra.T)
        if dead := np.flatnonzero(sizes <= 1e-9 * sizes.max()).tolist():
            notes.append(f"Nothing is left for component {listed(dead)} to fit. Try fewer.")
        if self.model.kinetics is not None:
            notes += rate_notes(self)
        elif not dead and (needed := min(map(_directions, (profiles, spectra)))) < self.rank:
            notes.append(f"The components are redundant: {needed} would fit just as well.")
        if self.rank > max(1, self.model.governed):
            notes.append(
                "Curve resolution is in general not unique (rotational ambiguity): components can "
                "mix at no cost in fit, as far as the constraints allow. "
                "polyad.uniqueness(fit).bands gives the range."
            )
        return notes


def _directions(loadings: Array) -> int:
    return int(np.linalg.matrix_rank(unit_rows(loadings.reshape(-1, loadings.shape[-1]).T), 1e-7))
