"""The result of fitting PARATUCK2."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from polyad.cells import Cells
from polyad.constraints import Axis, Block
from polyad.engine import Als, Point, Problem, Rule, State, settled
from polyad.labels import ByMode, Labels, listed
from polyad.linalg import Array, khatri_rao, per_level
from polyad.models.multilinear.problem import ROUNDING
from polyad.models.paratuck2.conventions import balanced_slabs
from polyad.models.paratuck2.core import Rescaled, slab_cores
from polyad.models.paratuck2.slabs import Slabs
from polyad.models.projection import Projection
from polyad.models.tucker.core_fit import CoreFit
from polyad.models.tucker.fit import by_slab
from polyad.models.tucker.products import expanded
from polyad.operands import Weighted

SLABS = 2
PROJECTION_STARTS = 8
PROJECTION_RULE = Rule(tol=1e-12, max_iter=500)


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
        core = Rescaled(*(Block(axis, rank, self._sample_constraints()) for rank in self.rank))
        problem = _NewSlabs(core, self._factors(), by_slab(cells, [0, 1]))
        parameters, loss = problem.solve(self._core_parts())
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


class _NewSlabs(Problem):
    """D and E of new slabs, with A, B and H held."""

    def __init__(self, core: Rescaled, factors: dict[int, Array], cells: Cells) -> None:
        places = np.unravel_index(core.live, core.layout.ranks)
        design = khatri_rao([own[0, at] for own, at in zip(factors.values(), places)])
        known = ~np.isnan(design).any(axis=0) & ~np.isnan(cells.values)
        self._weights = known * (1.0 if cells.weights is None else cells.weights)
        self._values, self._design = np.where(known, cells.values, 0.0), np.nan_to_num(design)
        operand = Weighted(self._values, self._weights)
        held = [np.zeros((1, len(design), len(known))), self._design[None]]
        self._system = per_level(operand.gram(held, 0)), operand.contract(held, 0)
        self.core, self.total = core, operand.total or 1.0

    def _gains(self, state: State) -> Array:
        return Slabs(self.core.sides, state[0], *self._system, 0.0).gains(*state[1:])

    def sweep(self, state: State) -> Point:
        state = self.core.with_weights(state, *self._system, 0.0)
        loss = self.total - self._gains(state).sum(axis=1)
        # Starts must not merge: each slab takes its own best.
        sizes = np.sqrt(abs(np.hstack(state[1:])).reshape(len(loss), -1))
        return Point(
            state, loss, np.full(len(loss), ROUNDING * self.total), sizes / (sizes.max() or 1.0)
        )

    def solve(self, fitted: State) -> tuple[State, Array]:
        """The parameters, from starts that are like fitted slabs, and each slab's loss."""
        shared, left, right = (np.nan_to_num(own) for own in fitted)
        rng, slabs = np.random.default_rng(0), len(self._values)
        like = rng.choice(np.flatnonzero(right[0].any(axis=0)), PROJECTION_STARTS)
        drawn = right[0].T[like] + right.std() * rng.standard_normal((len(like), right.shape[1]))
        state = (
            np.repeat(shared, len(like), 0),
            np.ones((len(like), left.shape[1], slabs)),
            np.repeat(drawn[..., None], slabs, 2),
        )
        ended = settled(self, Als(), state, PROJECTION_RULE)
        best = self._gains(ended.state).argmax(axis=0)
        found = [own[best, :, np.arange(slabs)].T for own in ended.state[1:]]
        found = balanced_slabs(found, self.core.sides, np.ones(left.shape[1]))
        cores = slab_cores((shared, found[0][None], found[1][None])).reshape(-1, slabs)
        loss = (self._weights * (self._values - cores.T @ self._design) ** 2).sum(axis=1)
        enough = np.count_nonzero(self._weights, axis=1) >= self.core.local_count - 1
        return (shared, *(np.where(enough, own, np.nan)[None] for own in found)), loss
