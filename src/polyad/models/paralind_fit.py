"""The result of fitting PARAFAC or PARALIND."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from polyad.cells import Cells
from polyad.engine import StopReason
from polyad.labels import ByMode, counted, listed
from polyad.linalg import Array, parameter_count, product, sum_of_components
from polyad.models.algorithms import Dtld, Published
from polyad.models.fit import Fit
from polyad.models.identify.dimension import free_parameters
from polyad.models.identify.of_fit import (
    cell_noise,
    explanations,
    fitted_modes,
    headline,
    mean_weight,
    unlinked_modes,
)
from polyad.models.identify.verdict import Verdict, judge
from polyad.models.multilinear.conventions import profiles
from polyad.models.multilinear.health import degeneracy_warning
from polyad.models.multilinear.project import project
from polyad.models.projection import Projection
from polyad.models.record import Record, cell_arrays, finding_arrays

if TYPE_CHECKING:
    from polyad.models.base import Model

MOST_UNKNOWNS = 5000
SUMMARY_UNKNOWNS = 700
"""The largest Jacobian that a summary waits for."""
RUNS_WILD = 10.0


@dataclass(frozen=True, eq=False, repr=False)
class ParalindFit(Fit):
    """Loadings whose outer products add up to the model."""

    @staticmethod
    def assemble(
        model: "Model[Any]",
        cells: Cells,
        record: Record,
        loadings: Sequence[Array],
        dependencies: Mapping[int, Array],
        degenerate: Sequence[tuple[int, int]],
        redundant: Sequence[int],
        surplus: Sequence[int],
    ) -> "ParalindFit":
        """The fit with these (component, level) loadings and findings."""
        arrays = finding_arrays(len(loadings[0]), degenerate, redundant=redundant, surplus=surplus)
        for mode, own in enumerate(loadings):
            arrays[f"loadings_{mode}"] = (mode, "component"), own.T.copy()
        for mode, matrix in dependencies.items():
            arrays[f"dependency_{mode}"] = (f"profile_{mode}", "component"), matrix
            arrays[f"profiles_{mode}"] = (
                (mode, f"profile_{mode}"),
                profiles(loadings[mode], matrix).T.copy(),
            )
        arrays |= cell_arrays(cells, cells.labels.position(model.sample_mode))
        return ParalindFit(model, cells.labels, record, arrays)

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.arrays["loadings_0"][1].shape[1]

    @property
    def profiles(self) -> ByMode:
        """For each mode, a (level, profile) array. Without an H, these are the loadings."""

        def array(mode: int) -> xr.DataArray:
            _, values = self.arrays.get(f"profiles_{mode}", self.arrays[f"loadings_{mode}"])
            return self.labels.restore(values.view(), mode, "profile", name="profiles")

        return ByMode(self.modes, array)

    @property
    def dependencies(self) -> ByMode:
        """For each mode, its (profile, component) matrix H: the identity if it was given none."""

        def array(mode: int) -> xr.DataArray:
            values = self._dependencies().get(mode, np.eye(self.rank))
            return self.labels.restore(values.view(), "profile", "component", name="H")

        return ByMode(self.modes, array)

    @property
    def dependent_modes(self) -> list[str]:
        """The modes whose H is not the identity."""
        return [self.modes[mode] for mode in self._dependencies()]

    @property
    def degenerate(self) -> list[tuple[int, int]]:
        """The pairs of components that grow without bound and cancel each other."""
        return self._cancelling()

    @property
    def redundant(self) -> list[int]:
        """The components that can be dropped without raising the loss."""
        return self._marked("redundant")

    @property
    def surplus(self) -> list[int]:
        """The components that fit no more than noise would. Redundant ones are among them."""
        return self._marked("surplus")

    def results(self) -> dict[tuple[str, str], xr.DataArray]:
        results = super().results()
        for mode in self.dependent_modes:
            results["profiles", mode] = self.profiles[mode]
            results["dependency", mode] = self.dependencies[mode]
        return results

    def _factors(self) -> list[Array]:
        return [self.arrays[f"loadings_{mode}"][1].T for mode in range(len(self.modes))]

    def _dependencies(self) -> dict[int, Array]:
        names = {mode: f"dependency_{mode}" for mode in range(len(self.modes))}
        return {mode: self.arrays[name][1] for mode, name in names.items() if name in self.arrays}

    def _widths(self) -> list[int]:
        """How many profiles each mode has."""
        matrices = self._dependencies()
        return [len(matrices.get(mode, range(self.rank))) for mode in range(len(self.modes))]

    def _component_parameters(self) -> int:
        widths, given = self._widths(), getattr(self.model, "dependencies", {})
        patterns = self.labels.by_position(given, "dependencies")
        structure = {mode: patterns[mode].H for mode in self._dependencies()}
        if structure and sum(width**2 for width in widths) <= SUMMARY_UNKNOWNS:
            return free_parameters(structure, self._sizes, self.rank)
        estimated = sum(int(np.isnan(pattern).sum()) for pattern in structure.values())
        return parameter_count(self._sizes, widths, self.rank) + estimated

    def _modelled(self) -> Array:
        return sum_of_components(self._factors())

    def _project(self, cells: Cells) -> Projection:
        sample = self._sample
        matrix = self._dependencies().get(sample)
        factors = self._factors()
        scores, loss = project(cells, factors, sample, matrix, self._sample_constraints())
        shared = scores if matrix is None else profiles(scores, matrix)
        return Projection.of(
            cells.labels,
            sample,
            scores.T,
            loss,
            lambda: sum_of_components([*factors[:sample], scores, *factors[sample + 1 :]]),
            profiles=cells.labels.restore(shared.T, sample, "profile", name="profiles"),
        )

    def _title(self) -> str:
        return f"{self.model.name.upper()} with {counted(self.rank, 'component')}"

    def _own_facts(self) -> dict[str, str]:
        widths = [f"{self.modes[m]} {len(matrix)}" for m, matrix in self._dependencies().items()]
        algorithm = getattr(self.model, "algorithm", None)
        title = algorithm.title if isinstance(algorithm, Published) else ""
        return {"Profiles": ", ".join(widths), "Algorithm": title}

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        direct = isinstance(getattr(self.model, "algorithm", None), Dtld)
        if direct and self.stop_reason == StopReason.CONVERGED:
            facts["Stopped"] = "converged: solved directly"
        return {**facts, "Uniqueness": headline(self.summary_verdict)}

    def warnings(self) -> list[str]:
        if self.stop_reason != StopReason.DEGENERATE and not self.degenerate:
            return super().warnings()
        remedies = (
            "a 'nonneg' constraint, an 'orthogonal' constraint on one mode, or other centring and "
            "scaling"
        )
        return [degeneracy_warning(remedies, self._factors(), self.degenerate)]

    def notes(self) -> list[str]:
        notes = super().notes()
        if redundant := self.redundant:
            left = self.rank - len(redundant)
            notes.append(f"{_subject(redundant)} redundant: {left} would fit just as well.")
        if (surplus := self.surplus) != redundant:
            left = self.rank - len(surplus)
            notes.append(
                f"{_subject(surplus)} surplus, fitting no more than noise would. "
                + (f"Try {counted(left, 'component')}." if left else "No component is left.")
            )
        if "weights" not in self.arrays and (share := mean_weight(self)) < 1:
            whole = product([own @ own.T for own in map(np.nan_to_num, self._factors())]).sum()
            if whole * share > RUNS_WILD * self.record.total:
                notes.append(
                    "The model is far larger in the missing cells than in the observed ones, so "
                    "some loadings are hardly determined. Try fewer components, or fill in cells "
                    "that are known to be zero."
                )
        if unlinked := [self.modes[mode] for mode in unlinked_modes(self)]:
            notes.append(
                f"The observed cells form blocks that share no level of {listed(unlinked)}, so the "
                "scale of one block's loadings against another's is arbitrary. Measure some cells "
                "that link them."
            )
        notes += explanations(self.summary_verdict, self.modes)
        for mode, width in enumerate(self._widths()):
            notes += self._thin_slab_notes(mode, width)
        return notes

    def verdict(self, most_unknowns: int) -> Verdict | None:
        """Which components are unique, unless that needs a larger Jacobian. See ``uniqueness``."""
        modes, sample = fitted_modes(self), self._sample
        return judge(modes, sample, cell_noise(self), self.surplus, most_unknowns)

    @cached_property
    def summary_verdict(self) -> Verdict | None:
        """The verdict, if it is quick to reach."""
        return self.verdict(SUMMARY_UNKNOWNS)

    @cached_property
    def full_verdict(self) -> Verdict | None:
        """The verdict, if it is within the limit of ``uniqueness``."""
        return self.summary_verdict or self.verdict(MOST_UNKNOWNS)


def _subject(components: Sequence[int]) -> str:
    if len(components) == 1:
        return f"Component {components[0]} is"
    return f"Components {listed(components)} are"
