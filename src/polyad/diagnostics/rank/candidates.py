"""The models that ``choose_rank`` compares, and the evidence on each, gathered when asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.diagnostics.core_consistency import consistency
from polyad.diagnostics.cross_validation.folds import FOLDS, Folds
from polyad.diagnostics.cross_validation.run import SEARCH, predict_folds
from polyad.diagnostics.refitting import fit_quietly, run_fits
from polyad.diagnostics.split_half import SplitHalf, compare_halves
from polyad.linalg import Array
from polyad.models import Fit, Model, ParalindFit
from polyad.models.options import Options

SCREENING_STEPS, THOROUGH_STEPS = 16, 1000
SLOW_SCREENING_STEPS = 100
"""For the models whose starts are not direct solutions."""
VALIDATION_STEPS = 200
"""Halves that need more have no stable solution to agree on."""
ENOUGH_HELD_OUT = 10_000
"""With so many cells predicted, further folds would hardly sharpen a comparison."""
# Losses below this share of the total differ by where their fits stopped, not by their models.
NEGLIGIBLE_LOSS = 1e-13


@dataclass(eq=False)
class Candidate:
    """A model with what is known about it so far."""

    model: Model[Any]
    fit: Fit
    parameters: int
    """Those of its components."""
    core_consistency: float
    """NaN unless the model is PARAFAC or PARALIND."""
    thorough: bool = False
    """Whether ``fit`` comes from a full search."""
    halves: SplitHalf | None = None
    errors: Array | None = None
    """The count and Σ w e² of each group of the cells that cross-validation held out."""
    predicted: float = np.nan

    @property
    def loss(self) -> float:
        """The loss, or the least one that means anything."""
        return max(self.fit.loss, NEGLIGIBLE_LOSS * self.fit.record.total)

    @property
    def unexplained(self) -> float:
        """The loss as a share, which compares even where each fit rescales the data.

        A probit's loss shrinks with its own errors, so there it is the share that the likelihood
        implies (Cox and Snell's). A step between two such shares is a likelihood-ratio test.
        """
        if (table := self.fit._adjustments.table) and "unexplained" in table:
            return max(float(table["unexplained"]), NEGLIGIBLE_LOSS)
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

    @cached_property
    def _dealt(self) -> Folds:
        return Folds(self.cells, FOLDS, self.options.seed)

    def screen(self, models: Sequence[Model[Any]]) -> list[Candidate]:
        """A short search for each model: enough to tell its gain from that of noise."""
        # The last is the likeliest to be refused, so it goes first.
        found = run_fits(lambda m: vars(self._screened(m)), models[::-1], self.cells, self.workers)
        return [Candidate(**own) for own in found[::-1]]

    def _screened(self, model: Model[Any]) -> Candidate:
        direct = model.fit_type() is ParalindFit or (model.multilinear and not model.constraints)
        steps = SCREENING_STEPS if direct else SLOW_SCREENING_STEPS
        return self._fitted(model, replace(self._quick, max_iter=steps))

    def extend(self, candidate: Candidate, model: Model[Any]) -> Candidate:
        """A short search for a model of one more component, from the candidate's loadings."""
        if not isinstance(candidate.fit, ParalindFit):
            return self._screened(model)
        rng, init = np.random.default_rng(self.options.seed), {}
        for mode, factor in enumerate(candidate.fit._factors()):
            drawn = rng.random(factor.shape[1]) * np.nanmean(abs(factor))
            init[mode] = np.vstack([factor, drawn]).T
        return self._fitted(model, self._quick, init)

    def _fitted(self, model: Model[Any], options: Options, init: Any = None) -> Candidate:
        fit = fit_quietly(model, self.cells, options, init)
        multilinear = isinstance(fit, ParalindFit)
        core = consistency(fit, fit.working_cells(self.cells)) if multilinear else np.nan
        return Candidate(model, fit, fit._component_parameters(), core)

    def search(self, candidate: Candidate, steps: int = THOROUGH_STEPS) -> None:
        """Replace the screening fit with that of a full search."""
        options = replace(self.options, max_iter=steps)
        found = self._fitted(candidate.model, options)
        if found.unexplained > candidate.unexplained * (1 + 1e-3):
            found = self._fitted(candidate.model, options, candidate.fit)
        candidate.fit, candidate.core_consistency = found.fit, found.core_consistency
        candidate.thorough = True

    def step(self, simpler: Candidate | None, richer: Candidate) -> Step:
        """The step between two candidates, or from no model at all."""
        before = 1.0 if simpler is None else simpler.unexplained
        extra = max(richer.parameters - (0 if simpler is None else simpler.parameters), 1)
        freedom = richer.fit._spare_cells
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
            folds = range(min(FOLDS, -(-ENOUGH_HELD_OUT * FOLDS // self.observed)))
            options = replace(SEARCH, starts=self._quick.starts, seed=self.options.seed)
            result, candidate.errors = predict_folds(
                candidate.model, self.cells, self._dealt, folds, options, self.workers
            )
            candidate.predicted = result.explained
        return candidate.errors
