"""Which loadings of a fit the data determine."""

from dataclasses import dataclass
from functools import cached_property
from textwrap import fill
from typing import Any

import numpy as np
import xarray as xr

from polyad.diagnostics.determined import Uniqueness
from polyad.errors import InputError
from polyad.labels import ByMode
from polyad.linalg import Array
from polyad.models import Fit, ParalindFit
from polyad.models.identify.bands import feasible_bands
from polyad.models.identify.kruskal import k_rank
from polyad.models.identify.modes import FittedMode, span
from polyad.models.identify.of_fit import cell_noise, explanations, fitted_modes, headline
from polyad.models.identify.verdict import BOUNDED
from polyad.models.mcr.fit import McrFit
from polyad.models.paralind_fit import MOST_UNKNOWNS


@dataclass(frozen=True, eq=False, repr=False)
class ParalindUniqueness(Uniqueness):
    """The verdict on PARAFAC or PARALIND, with the evidence."""

    fit: ParalindFit

    @cached_property
    def _modes(self) -> list[FittedMode]:
        return fitted_modes(self.fit)

    @cached_property
    def k_ranks(self) -> dict[str, int]:
        """For each mode, the largest k for which every k columns are independent."""
        return {name: k_rank(own.loadings) for name, own in zip(self.fit.modes, self._modes)}

    @property
    def kruskal_bound(self) -> int:
        """The sum of k-ranks that guarantees uniqueness: 2 R + N − 1."""
        return 2 * self.fit.rank + len(self.fit.modes) - 1

    @property
    def kruskal(self) -> bool:
        """Whether the k-ranks reach Kruskal's bound. That is sufficient, but not necessary."""
        return sum(self.k_ranks.values()) >= self.kruskal_bound

    @property
    def subspaces(self) -> list[ByMode]:
        """For each of ``groups``, by mode, an orthonormal basis of the space it can turn in."""

        def bases(group: list[int]) -> ByMode:
            def array(mode: int) -> xr.DataArray:
                basis = span(self._modes[mode].loadings[group])
                if not self.verdict.latent.moving[mode, group].any():
                    basis = basis[:0]
                full = self._on_all_levels(basis, mode)
                return self.fit.labels.restore(full.T, mode, "direction")

            return ByMode(self.fit.modes, array)

        return [bases(group) for group in self.groups]

    @cached_property
    def bands(self) -> ByMode:
        """For each mode, the (bound, level, component) range of the feasible loadings.

        Each column keeps its fitted length. The range is NaN where nothing limits a component.
        """
        exact, status = self.verdict.exact, np.array(self.verdict.status)
        groups = [group for group in exact.groups if status[group[0]] == BOUNDED]
        found = feasible_bands(self._modes, groups, cell_noise(self.fit))

        def array(mode: int) -> xr.DataArray:
            band = self._on_all_levels(found[mode], mode)
            for constraint in self._modes[mode].constraints:
                if constraint.name == "nonneg":
                    for bound in band:
                        constraint.remove_rounding(bound, self._modes[mode].axis)
            limited = (status == BOUNDED) | ~self.verdict.latent.moving[mode]
            band[:, ~limited] = np.nan
            labelled = self.fit.labels.restore(band.mT, "bound", mode, "component", name="band")
            return labelled.assign_coords(bound=["lower", "upper"])

        return ByMode(self.fit.modes, array)

    def _on_all_levels(self, values: Array, mode: int) -> Array:
        used = self._modes[mode].axis.used
        full = np.full((*values.shape[:-1], len(used)), np.nan)
        full[..., used] = values
        return full

    def __repr__(self) -> str:
        ranks = " + ".join(map(str, self.k_ranks.values()))
        reached = "reaches" if self.kruskal else "is below"
        return "\n".join(
            [
                f"Uniqueness: {headline(self.verdict)}",
                self.table.to_string(),
                f"Free directions: {self.free_directions}. The sum of k-ranks, {ranks}, {reached} "
                f"Kruskal's bound of {self.kruskal_bound}.",
                *(fill(note, 96) for note in explanations(self.verdict, self.fit.modes)),
            ]
        )


def uniqueness(fit: Any) -> Any:
    """Settle, for each component in each mode, whether the data determine it.

    The test is the null space of the model's Jacobian, within H and the equality constraints. It
    is local, and takes the array as complete. It covers PARAFAC, PARALIND and curve resolution,
    and refuses other models.

    Examples
    --------
    >>> import polyad
    >>> H = polyad.groups([1, 2])
    >>> data = polyad.simulate.planted((8, 9, 10), dependencies={0: H}, noise=0.01).data
    >>> uniqueness(polyad.Paralind({0: H}).fit(data)).status.values.tolist()
    ['unique', 'not unique', 'not unique']
    """
    if not isinstance(fit, Fit):
        raise InputError(
            f"uniqueness needs a PARAFAC, PARALIND or MCR fit, not a {type(fit).__name__}"
        )
    if isinstance(fit, McrFit):
        from polyad.diagnostics.ambiguity import ambiguity

        return ambiguity(fit)
    if not isinstance(fit, ParalindFit):
        raise InputError(
            f"uniqueness does not cover {type(fit.model).__name__}, only Parafac, Paralind and "
            "Mcr. See the notes in the fit's summary, and split_half for what is reproducible"
        )
    verdict = fit.full_verdict
    if verdict is None:
        raise InputError(
            f"the Jacobian of these {fit.rank} components has more than {MOST_UNKNOWNS} unknowns, "
            "which is the limit of uniqueness"
        )
    return ParalindUniqueness(fit, verdict)
