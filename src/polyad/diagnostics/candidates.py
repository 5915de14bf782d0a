"""The models that ``choose_rank`` compares, and the evidence on each, gathered when asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.diagnostics.comparison import factors_of
from polyad.diagnostics.core_consistency import consistency
from polyad.diagnostics.cross_validation import FOLDS, SEARCH, deal_cells, predict_folds
from polyad.diagnostics.dependency_structure import free_parameters
from polyad.diagnostics.refitting import fit_quietly
from polyad.diagnostics.split_half import SplitHalf, compare_halves
from polyad.engine.tasks import run_all
from polyad.linalg import Array, parameter_count
from polyad.models import Fit, Model, ParalindFit
from polyad.models.options import Options
from polyad.models.tucker.core_fit import CoreFit

SCREENING_STEPS, THOROUGH_STEPS = 16, 1000
SLOW_SCREENING_STEPS = 100
"""For the models whose starts are not direct solutions."""
VALIDATION_STEPS = 200
COUNTED = ("loadings_", "delays")
"""The arrays that hold the parameters of a model that has no count of its own."""
ENOUGH_HELD_OUT = 10_000
# Losses below this share of the total differ by where their fits stopped, not by their models.
NEGLIGIBLE_LOSS = 1e-13


@dataclass(eq=False)
class Candidate:
    """A model with what is known about it so far."""

    model: Model[Any]
    fit: Fit
    parameters: int
    core_consistency: float
    """NaN unless the model is PARAFAC or PARALIND."""
    thorough: bool = False
    """Whether ``fit`` comes from a full search."""
    halves: SplitHalf | None = None
    errors: Array | None = None
    """w e² of the cells that cross-validation held out."""
    predicted: float = np.nan

    @property
    def loss(self) -> float:
        """The loss, or the least one that means anything."""
        return max(self.fit.loss, NEGLIGIBLE_LOSS * self.fit.record.total)

    @property
    def unexplained(self) -> float:
        """The loss as a share, which compares even where each fit rescales the data."""
        return self.loss / self.fit.record.total

    @property
    def rank(self) -> Any:
        """The number of components, or the numbers of a model with a core."""
        return self.fit.rank


@dataclass(frozen=True)
class Step:
    """What the parameters that one candidate has beyond another buy."""

    gain: float
    """The rise in the share explained for each parameter."""
    over_noise: float
    """That gain as a multiple of the most that fitting noise would give."""
    simpler: Candidate | None


class Examiner:
    """Fits and tests candidates on one array."""

    def __init__(self, cells: Cells, options: Options, workers: int) -> None:
        self.cells, self.options, self.workers = cells, options, workers
        self.observed = cells.count
        self.sizes = np.array(cells.sizes)
        tol = min(1e-4, 0.02 * self.sizes.sum() / max(self.observed, 1))
        starts = -(-options.starts * 2 // 5)
        self._quick = replace(options, starts=starts, tol=tol, max_iter=SCREENING_STEPS)
        self._dealt: Array | None = None

    def screen(self, models: Sequence[Model[Any]]) -> list[Candidate]:
        """A short search for each model: enough to tell its gain from that of noise."""
        # The last is the likeliest to be refused, so it goes first.
        found = run_all(lambda own: vars(self._screened(own)), models[::-1], self.workers)
        return [Candidate(**own) for own in found[::-1]]

    def _screened(self, model: Model[Any]) -> Candidate:
        direct = model.fit_type() is ParalindFit or (
            model.name == "tucker" and not model.constraints
        )
        steps = SCREENING_STEPS if direct else SLOW_SCREENING_STEPS
        return self._fitted(model, replace(self._quick, max_iter=steps))

    def extend(self, candidate: Candidate, model: Model[Any]) -> Candidate:
        """A short search for a model of one more component, from the candidate's loadings."""
        if not isinstance(candidate.fit, ParalindFit):
            return self._screened(model)
        rng, init = np.random.default_rng(self.options.seed), {}
        for mode, factor in enumerate(factors_of(candidate.fit, "choose_rank")):
            drawn = rng.random(factor.shape[1]) * np.nanmean(abs(factor))
            init[mode] = np.vstack([factor, drawn]).T
        return self._fitted(model, self._quick, init)

    def _fitted(self, model: Model[Any], options: Options, init: Any = None) -> Candidate:
        fit = fit_quietly(model, self.cells, options, init)
        multilinear = isinstance(fit, ParalindFit)
        core = consistency(fit, fit.working_cells(self.cells)) if multilinear else np.nan
        return Candidate(model, fit, self._parameters(fit), core)

    def _parameters(self, fit: Any) -> int:
        if isinstance(fit, CoreFit):
            return fit.parameters
        if not isinstance(fit, ParalindFit):
            own = [values for name, (_, values) in fit.arrays.items() if name.startswith(COUNTED)]
            return int(sum(np.isfinite(values).sum() for values in own)) - fit.rank * (len(own) - 1)
        model: Any = fit.model
        blocks = enumerate(model._blocks(self.cells))
        structure = {mode: block.pattern for mode, block in blocks if block.pattern is not None}
        if structure:
            return free_parameters(structure, self.sizes.tolist(), fit.rank)
        return parameter_count(self.sizes, [fit.rank] * len(self.sizes), fit.rank)

    def search(self, candidate: Candidate, steps: int = THOROUGH_STEPS) -> None:
        """Replace the screening fit with that of a full search."""
        options = replace(self.options, max_iter=steps)
        found = self._fitted(candidate.model, options)
        if found.loss > candidate.loss * (1 + 1e-3):
            found = self._fitted(candidate.model, options, candidate.fit)
        candidate.fit, candidate.core_consistency = found.fit, found.core_consistency
        candidate.thorough = True

    def freedom(self, candidate: Candidate) -> int:
        """The residual degrees of freedom. Centring and offsets use up some."""
        arrays = candidate.fit.arrays.items()
        means = [own for name, (_, own) in arrays if name.startswith("offset_") or "_mean_" in name]
        return self.observed - candidate.parameters - sum(int(np.isfinite(m).sum()) for m in means)

    def step(self, simpler: Candidate | None, richer: Candidate) -> Step:
        """The step between two candidates, or from no model at all."""
        before = 1.0 if simpler is None else simpler.unexplained
        extra = max(richer.parameters - (0 if simpler is None else simpler.parameters), 1)
        freedom = self.freedom(richer)
        variance = richer.unexplained / freedom if freedom > 0 else np.inf
        # A component fitted to unit noise explains at most about (Σ √size)², which is more than
        # its Σ size parameters: it picks the best of many directions.
        searched = extra * np.sqrt(self.sizes).sum() ** 2 / self.sizes.sum()
        chance = variance * max(searched, (np.sqrt(extra) + 3) ** 2)
        gain = before - richer.unexplained
        return Step(gain / extra, gain / chance, simpler)

    def split(self, candidate: Candidate) -> SplitHalf:
        """The split-half analysis."""
        if candidate.halves is None:
            options = replace(self.options, tol=1e-7, max_iter=VALIDATION_STEPS)
            candidate.halves = compare_halves(candidate.model, self.cells, options, self.workers)
        return candidate.halves

    def predict(self, candidate: Candidate) -> Array:
        """The errors on held-out cells. A large array needs only some of its folds for that."""
        if candidate.errors is None:
            if self._dealt is None:
                self._dealt = deal_cells(self.cells, FOLDS, self.options.seed)
            folds = range(min(FOLDS, -(-ENOUGH_HELD_OUT * FOLDS // self.observed)))
            options = replace(SEARCH, starts=self._quick.starts, seed=self.options.seed)
            result, candidate.errors = predict_folds(
                candidate.model, self.cells, self._dealt, folds, options, self.workers
            )
            candidate.predicted = result.explained
        return candidate.errors
