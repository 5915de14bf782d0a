"""The result of fitting a Tucker model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from polyad.cells import Cells
from polyad.constraints import Fixed, NonNeg
from polyad.errors import InputError
from polyad.labels import Mode, listed
from polyad.linalg import Array
from polyad.models.options import Options
from polyad.models.projection import Projection
from polyad.models.tucker.conventions import Solution
from polyad.models.tucker.core_fit import CoreFit, by_slab, regress
from polyad.models.tucker.equations import Layout
from polyad.models.tucker.problem import binds_only_the_span
from polyad.models.tucker.products import expanded
from polyad.models.tucker.rotation import simplify

if TYPE_CHECKING:
    from polyad.models.tucker.model import Tucker


@dataclass(frozen=True, eq=False, repr=False)
class TuckerFit(CoreFit):
    """A core that the loadings of the reduced modes expand to the model."""

    model: "Tucker"

    @property
    def rank(self) -> dict[str, int]:
        """The number of components of each reduced mode."""
        return {self.modes[mode]: own.shape[1] for mode, own in self._factors().items()}

    def _component_parameters(self) -> int:
        return free_parameters(self.model.ranks_by_mode(self.labels), self._sizes, self._pattern())

    @property
    def scores(self) -> xr.DataArray:
        """The sample mode's loadings or, if it is not reduced, each sample's part of the core."""
        sample = self._sample
        if sample in self._factors():
            return super().scores
        return self.labels.restore(
            _rows(self._whole_core(), sample), sample, "component", name="scores"
        )

    def _whole_core(self) -> Array:
        return self.arrays["core"][1]

    def _pattern(self) -> Array:
        return self.model.pattern(self.labels)

    def _turnable(self) -> list[int]:
        bound = self.model.constraints_by_mode(self.labels)
        free = np.isnan(self._pattern()).all() and not self.model.nonneg_core
        return [mode for mode in self._factors() if free and binds_only_the_span(bound[mode])]

    def rotated(
        self,
        modes: Mode | Sequence[Mode] | None = None,
        *,
        loadings: float = 0.0,
        starts: int = Options.starts,
        seed: int = Options.seed,
    ) -> "TuckerFit":
        """The same model, rotated so that a few cells of the core are large and the rest small.

        Parameters
        ----------
        modes
            The modes to rotate: by default, all whose constraints allow it.
        loadings
            How much simple loadings count against a simple core. At 1, each mode counts about as
            much as the core.
        starts, seed
            How many rotations to start from, and their seed.

        Examples
        --------
        >>> import polyad
        >>> fit = polyad.Tucker(3).fit(polyad.simulate.planted((10, 12, 8), 3).data)
        >>> squares = fit.rotated().core ** 2
        >>> int((squares > 1e-9 * squares.sum()).sum())
        3
        """
        options, allowed = Options(starts, seed), self._turnable()
        if not isinstance(loadings, Real) or not 0 <= float(loadings) < np.inf:
            raise InputError(f"loadings must be a weight of zero or more, not {loadings!r}")
        named: Any = allowed if modes is None else [modes] if np.ndim(modes) == 0 else modes
        chosen = sorted({self.labels.position(mode) for mode in named})
        if not chosen or not set(chosen) <= set(allowed):
            left = listed([repr(self.modes[mode]) for mode in allowed]) or "none"
            raise InputError(
                "a rotation needs a free core, and reduced modes whose constraints it cannot "
                f"break; here that leaves {left}"
            )
        factors = {mode: np.nan_to_num(own) for mode, own in self._factors().items()}
        found = Solution(factors, np.nan_to_num(self._whole_core()[None]))
        simplify(found, chosen, float(loadings), options)
        turned = {f"loadings_{mode}": found.factors[mode][0].T for mode in chosen}
        arrays = dict(self.arrays)
        for name, values in {**turned, "core": found.core[0]}.items():
            axes, before = arrays[name]
            arrays[name] = axes, np.where(np.isnan(before), np.nan, values)
        earlier = arrays["rotated"][1] if "rotated" in arrays else False
        arrays["rotated"] = ("mode",), np.isin(np.arange(len(self.modes)), chosen) | earlier
        return replace(self, arrays=arrays)

    def _project(self, cells: Cells) -> Projection:
        sample, factors = self._sample, self._factors()
        if sample in factors:
            return super()._project(cells)
        core, loss = self._new_core(cells)
        scores, loss = _rows(core[0], sample), _rows(loss, sample).sum(axis=1)
        return Projection.of(cells.labels, sample, scores, loss, lambda: expanded(core, factors)[0])

    def _new_core(self, cells: Cells) -> tuple[Array, Array]:
        """The core of new samples, and the loss of each slab: one regression for each."""
        factors, shape = self._factors(), cells.labels.shape
        ranks = {mode: own.shape[1] for mode, own in factors.items()}
        layout = Layout([ranks.get(m, size) for m, size in enumerate(shape)], list(ranks))
        if any(self._pattern().shape[mode] > 1 for mode in layout.whole):
            raise InputError("the core's pattern differs between slabs, so new samples have none")
        pattern = self._pattern().ravel()
        live = np.flatnonzero(pattern != 0)
        open_ = np.flatnonzero(np.isnan(pattern[live]))
        bounds: list[Any] = [NonNeg(components=open_.tolist())] * (
            self.model.nonneg_core and len(open_) > 0
        )
        if len(open_) < len(live):
            bounds.append(Fixed(np.tile(pattern[live], (layout.slabs, 1))))
        found, loss = regress(by_slab(cells, list(ranks)), self._design(live), 0, bounds)
        flat = np.zeros((1, layout.slabs, len(pattern)))
        flat[0][:, live] = found.T
        return layout.folded(flat), loss.reshape(
            [1 if m in ranks else n for m, n in enumerate(shape)]
        )

    def _title(self) -> str:
        ranks = [f"{rank} {mode}" for mode, rank in self.rank.items()]
        return f"Tucker{len(ranks)} with {' × '.join(ranks)} components"

    def _own_facts(self) -> dict[str, str]:
        pattern, kinds = self._pattern(), ["non-negative"] * self.model.nonneg_core
        if not (open_ := np.isnan(pattern)).all():
            kinds.append(f"{open_.sum()} of {pattern.size} cells estimated")
        if "rotated" in self.arrays:
            modes = [mode for mode, own in zip(self.modes, self.arrays["rotated"][1]) if own]
            kinds.append(f"rotated to simple structure in {listed(modes)}")
        return {"Core": ", ".join(kinds) or "free"}

    def notes(self) -> list[str]:
        notes, mixing = super().notes(), self._mixing()
        bound = self.model.nonneg_core or any(self.model.constraints_by_mode(self.labels))
        if mixing:
            notes.append(
                f"The loadings of {listed(mixing)} are unique only up to rotation: other mixtures "
                "of the components fit equally well."
                + " Constraints narrow that freedom, but seldom remove it." * bound
                + " fit.rotated() finds a simple core."
                * (len(self._turnable()) > 0 and "rotated" not in self.arrays)
            )
        elif mixing is None:
            notes.append("It was not tested whether the pattern makes the loadings unique.")
        if np.isnan(self._whole_core()).any():
            notes.append("The core is NaN in slabs that have no observed cell.")
        return notes


def free_parameters(ranks: Mapping[int, int], sizes: Sequence[int], pattern: Array) -> int:
    """The estimated numbers, less the rotations of a free core or the scales of a patterned one."""
    cells = prod(ranks.get(mode, size) for mode, size in enumerate(sizes))
    estimated = round(cells * np.isnan(pattern).mean())
    if estimated == cells:
        return cells + sum(rank * (sizes[mode] - rank) for mode, rank in ranks.items())
    scales = sum(ranks.values()) - min(
        int(np.count_nonzero(np.nan_to_num(pattern))), max(ranks.values())
    )
    return int(estimated + sum(rank * sizes[mode] for mode, rank in ranks.items()) - scales)


def _rows(array: Array, mode: int) -> Array:
    return np.moveaxis(array, mode, 0).reshape(array.shape[mode], -1)
