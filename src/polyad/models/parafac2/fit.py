"""The result of fitting PARAFAC2."""

import warnings
from dataclasses import dataclass
from functools import partial
from math import comb

import numpy as np
import xarray as xr

from polyad.cells import Cells
from polyad.engine import StopReason
from polyad.errors import ConvergenceWarning
from polyad.labels import counted, listed
from polyad.linalg import Array, without
from polyad.models.conventions import leans
from polyad.models.identify.verdict import NOT_UNIQUE
from polyad.models.multilinear.health import degeneracy_warning, triple_cosines
from polyad.models.parafac2.coupled import disagreement
from polyad.models.parafac2.multipliers import AGREED
from polyad.models.parafac2.project import project
from polyad.models.parafac2.signs import against_the_rest
from polyad.models.parafac2.slabs import cross_products, modelled
from polyad.models.projection import Projection, sample_losses
from polyad.models.ragged import RaggedFit

USUALLY_ENOUGH = 4
"""From so many samples on, the solution is unique in practice."""
CLEAR_SCORE, TOGETHER = 0.1, 0.5
DEPENDENT = 1e-9


@dataclass(frozen=True, eq=False)
class Parafac2Projection(Projection):
    """New samples with their own ``profiles``, which are (sample, varying, component).

    ``cross_product_gap`` says for each how far their cross-product is from the fit's.
    """

    cross_product_gap: xr.DataArray


@dataclass(frozen=True, eq=False, repr=False)
class Parafac2Fit(RaggedFit):
    """``loadings[varying]`` is (sample, varying, component), with NaN where a sample has no row."""

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.arrays["redundant"][1])

    @property
    def cross_product(self) -> xr.DataArray:
        """The cross-product that the samples' profiles have in common."""
        mean = cross_products(self._profiles()[None])[0].mean(axis=0)
        return self.labels.restore(mean, "component", "other_component", name="cross_product")

    @property
    def cross_product_gap(self) -> float:
        """The most by which any sample's cross-product differs from that, relative to its diagonal.

        Without a constraint on the varying mode it is mere rounding.
        """
        return float(disagreement(self._profiles()[None]).max())

    @property
    def degenerate(self) -> list[tuple[int, int]]:
        """The pairs of components that grow without bound and cancel each other."""
        return self._cancelling()

    @property
    def redundant(self) -> list[int]:
        """The components that can be dropped without raising the loss."""
        return self._marked("redundant")

    def results(self) -> dict[tuple[str, str], xr.DataArray]:
        return {**super().results(), ("cross_product", ""): self.cross_product}

    def _values(self) -> list[Array]:
        return [self.arrays[f"loadings_{mode}"][1] for mode in range(len(self.modes))]

    def _profiles(self) -> Array:
        """Those of the samples with data, as (component, sample, level) with zeros for padding."""
        own = self._values()[self.model.roles(self.labels)[1]]
        return np.moveaxis(np.nan_to_num(own[self.observed_rows().any(axis=1)]), 2, 0)

    def _model_of(self, scores: Array, profiles: Array) -> Array:
        sample, varying = self.model.roles(self.labels)
        shared, values = without(range(len(self.modes)), sample, varying), self._values()
        factors = [scores.T, *(values[mode].T for mode in shared)]
        return modelled(np.moveaxis(profiles, 2, 0), factors, varying, [sample, *shared])

    def _component_parameters(self) -> int:
        sample, varying = self.model.roles(self.labels)
        rows, sizes = int(self.observed_rows().sum()), self._sizes
        shared = without(sizes, sample, varying)
        return parafac2_parameters(self.rank, rows, [sizes[sample], *shared])

    def _modelled(self) -> Array:
        return self._model_of(*(self._values()[mode] for mode in self.model.roles(self.labels)))

    def _project(self, cells: Cells) -> Parafac2Projection:
        sample, varying = roles = self.model.roles(self.labels)
        cross, constraints = self.cross_product.values, self.model.constraints_by_mode(self.labels)
        variance = self.loss / self._counts[0].sum()
        scores, profiles = project(cells, self._values(), roles, constraints, cross, variance)
        gap = disagreement(np.moveaxis(np.nan_to_num(profiles), 2, 0)[None], cross[None])[0]
        gap[np.isnan(profiles).all(axis=(1, 2))] = np.nan
        if (wide := gap > max(AGREED, 2 * self.cross_product_gap)).any():
            warnings.warn(
                f"No profiles were found for {self.sample_mode} "
                f"{cells.labels.name_levels(sample, np.flatnonzero(wide))} that obey the "
                "constraints and have the fit's cross-product; see cross_product_gap.",
                ConvergenceWarning,
                stacklevel=3,
            )
        restore, model = cells.labels.restore, partial(self._model_of, scores, profiles)
        return Parafac2Projection.of(
            cells.labels,
            sample,
            scores,
            sample_losses(cells, model(), sample),
            model,
            profiles=restore(profiles, sample, varying, "component", name="profiles"),
            cross_product_gap=restore(gap, sample, name="cross_product_gap"),
        )

    def _title(self) -> str:
        return f"PARAFAC2 with {counted(self.rank, 'component')}"

    def _own_facts(self) -> dict[str, str]:
        bound = self.model.constraints_by_mode(self.labels)[self.model.roles(self.labels)[1]]
        agreement = f"agree to {self.cross_product_gap:.1e}" if bound else "are equal"
        return {"Varying": f"{self.varying_mode}; the samples' cross-products {agreement}"}

    def _facts(self) -> dict[str, str]:
        return {**super()._facts(), "Uniqueness": self._counting()}

    def _counting(self) -> str:
        """What the number of samples says about uniqueness."""
        samples, enough = self._profiles().shape[1], comb(self.rank + 3, 4)
        if self.rank == 1:
            verdict = "one component is unique"
        elif samples >= enough:
            verdict = f"{samples} samples are enough in general ({enough} suffice)"
        elif samples >= USUALLY_ENOUGH:
            verdict = f"{samples} samples are usually enough ({enough} would be a proof)"
        else:
            verdict = f"doubtful with fewer than {USUALLY_ENOUGH} samples"
        return f"{verdict}; uniqueness() does not test PARAFAC2"

    def warnings(self) -> list[str]:
        found = super().warnings()
        if self.stop_reason == StopReason.DEGENERATE or self.degenerate:
            flat = [own.reshape(-1, self.rank).T for own in self._values()]
            remedies = "a 'nonneg' constraint, or other centring and scaling"
            found.append(degeneracy_warning(remedies, flat, self.degenerate))
        if self.cross_product_gap > AGREED:
            found.append(
                f"The cross-products agree only to {self.cross_product_gap:.1e}, so this is not a "
                f"PARAFAC2 model. Raise max_iter, or loosen the constraints on {self.varying_mode}."
            )
        return found

    def _shared_are_dependent(self) -> bool:
        shared = without(self._values(), *self.model.roles(self.labels))
        cosines = triple_cosines([np.nan_to_num(own).T for own in shared])
        return bool(np.linalg.eigvalsh(cosines)[0] < DEPENDENT)

    def _doubt(self, mode: int) -> str:
        few = self._profiles().shape[1] < USUALLY_ENOUGH
        return NOT_UNIQUE if few or self._shared_are_dependent() else ""

    def notes(self) -> list[str]:
        notes = super().notes()
        if redundant := self.redundant:
            notes.append(
                f"Redundant: component {listed(redundant)}. A rank of "
                f"{self.rank - len(redundant)} would fit just as well."
            )
        elif not self.degenerate and self._shared_are_dependent():
            notes.append(
                "The shared loadings are linearly dependent, so the data do not determine the "
                "profiles. Try fewer components."
            )
        if self.rank > 1 and self._profiles().shape[1] < USUALLY_ENOUGH:
            notes.append(
                "With so few samples, other loadings may fit as well, unless constraints or a "
                "further mode pin them down. Compare the fits from several seeds."
            )
        return notes + self._sign_notes()

    def _sign_notes(self) -> list[str]:
        """Scores of mixed signs: negative amounts, or the price of equal cross-products."""
        scores = self.scores.values[self.observed_rows().any(axis=1)].T
        clear = abs(scores) > CLEAR_SCORE * abs(scores).max(axis=1, keepdims=True)
        if not (odd := np.flatnonzero((against_the_rest(scores) & clear).any(axis=1)).tolist()):
            return []
        opening = f"The scores of component {listed(odd)} change sign between samples"
        upright = (leans(self._profiles()) * scores)[odd].sum(axis=1)
        if (abs(upright) > TOGETHER * abs(scores[odd]).sum(axis=1)).all():
            return [
                f"{opening}, and the profiles turn over with them, so the amounts are "
                "abs(scores). The overlap between peaks differs by sample, which this model can "
                "only imitate. Try constraints='nonneg', or Shifted or Warped."
            ]
        return [
            f"{opening}. If amounts cannot be negative, the overlap between profiles differs by "
            "sample and these loadings mislead. Try constraints='nonneg', or Shifted or Warped."
        ]


def parafac2_parameters(rank: int, rows: int, sizes: list[int]) -> int:
    """The loadings less their scales and ties. ``sizes`` are the samples and the shared modes."""
    ties = (sizes[0] - 1) * rank * (rank + 1) // 2
    return rank * (rows + sum(size - 1 for size in sizes)) - ties
