"""The loadings of a fit as each resample of its samples would have them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.chunks import chunk_shape
from polyad.constraints import Block
from polyad.diagnostics.comparison import Group, families_of, match, shared_loadings
from polyad.diagnostics.refitting import fit_quietly, resampled, run_fits
from polyad.diagnostics.squares import squares_by_level
from polyad.linalg import Array, norms, solve_rows, unit_rows, without
from polyad.models import Fit, ParalindFit
from polyad.models.multilinear.resamples import may_rescale_levels, refit_resamples
from polyad.operands import Dense
from polyad.operands.nearby import nearby_pieces
from polyad.operands.resampled import Resampled, Resamples
from polyad.preprocess.relearning import Relearning

LARGEST_BATCH = 50
"""Larger batches save no more of the interpreter's time, and leave other workers idle."""
BATCH_NUMBERS = 2e7
"""How many numbers the work on one batch may hold."""
PRECISION = 1e-3
"""A refit stops when a step gains less than this share of what resampling gains for one loading.

The least certain combination of loadings, which makes most of the error, gains no more than that.
"""
MOST_STEPS = 500
"""A refit starts near its optimum, so one that needs more is reported as not converged."""


@dataclass(frozen=True)
class Replicates:
    """Factors of the whole data, and by mode the (resample, component, level) ones that match."""

    reference: dict[int, Array]
    loadings: dict[int, Array]
    converged: Array


def replicate(fit: Fit, cells: Cells, present: Array, counts: Array, workers: int) -> Replicates:
    """Refit from ``fit`` to each row of ``counts``: how often each present sample is drawn."""
    reference, families = shared_loadings(fit), families_of(fit)
    refitter = _refitter(fit, cells, present, counts)
    # The batches are the same for any number of workers, and so is the result.
    tasks = np.array_split(counts, -(-len(counts) // _batch_size(fit, cells)))
    batches = run_fits(refitter, tasks, cells, workers)
    *parts, converged = (np.concatenate(parts) for parts in zip(*batches))
    found, loadings = dict(zip(reference, parts)), {}
    for family in families:
        groups = family.groups
        partners, _ = match(reference, found, groups, family.modes)
        order = np.empty((len(counts), len(reference[family.modes[0]])), dtype=int)
        for row, own in zip(order, partners):
            for group, partner in zip(groups, own):
                row[group.members] = groups[partner].members
        for mode in family.modes:
            ordered = np.take_along_axis(found[mode], order[..., None], axis=1)
            mixing = [group for group in groups if group.widths[mode] > 1]
            loadings[mode] = _aligned(ordered, reference[mode], mixing, refitter.pinned(mode))
    return Replicates(reference, dict(sorted(loadings.items())), converged)


def _refitter(fit: Fit, cells: Cells, present: Array, counts: Array) -> "_Refitter":
    model = fit.model
    steps = Relearning.of(model.preprocess, fit.labels, fit._sample)
    if isinstance(fit, ParalindFit) and steps and not (model.offsets or model.scaling):
        return _Batched(fit, cells, present, counts, steps)
    return _Refitter(fit, cells, present, counts)


def _batch_size(fit: Fit, cells: Cells) -> int:
    """How many resamples run together, within ``BATCH_NUMBERS``."""
    chunk, shape = chunk_shape(cells.values), cells.labels.shape
    rank = max(map(len, shared_loadings(fit).values()))
    # A contraction of one chunk, and the states that the engine remembers.
    each = rank * (prod(chunk) / max(chunk) + 30 * sum(shape))
    if cells.observed is not None or cells.weights is not None:
        each *= rank  # Every level has a Gram matrix of its own.
    if fit.model.preprocess:
        each += prod(shape) / shape[fit._sample]  # The mean sample.
    return int(np.clip(BATCH_NUMBERS / each, 1, LARGEST_BATCH))


class _Refitter:
    """Gives the shared loadings of a batch of resamples, and whether each converged."""

    def __init__(self, fit: Any, cells: Cells, present: Array, counts: Array) -> None:
        self.fit, self.cells, self.present = fit, cells, present
        self.sample, self.reference = fit._sample, shared_loadings(fit)
        # A refit gains about a noise variance for each loading, times the variance of the counts.
        tol = min(PRECISION * counts.var() / cells.count, 1e-6)
        self.options = replace(fit.record.options, tol=tol, max_iter=MOST_STEPS)

    def __call__(self, counts: Array) -> list[Array]:
        every = np.zeros((len(counts), self.cells.labels.shape[self.sample]))
        every[:, self.present] = counts
        refits = map(self._refit, every)
        results = [(*shared_loadings(refit).values(), refit.converged) for refit in refits]
        return [np.array(parts) for parts in zip(*results)]

    def _refit(self, counts: Array) -> Fit:
        cells = resampled(self.cells, self.sample, counts)
        return fit_quietly(self.fit.model, cells, self.options, self.fit)

    def pinned(self, mode: int) -> Array:
        """The components whose scale a constraint sets in a mode."""
        constraints = self.fit.model.constraints_by_mode(self.fit.labels)[mode]
        return Block(self.cells.axis(mode), len(self.reference[mode]), constraints).pinned


class _Batched(_Refitter):
    """For PARAFAC and PARALIND, resamples run as one batch of starts wherever they can."""

    def __init__(
        self, fit: Any, cells: Cells, present: Array, counts: Array, steps: Relearning
    ) -> None:
        super().__init__(fit, cells, present, counts)
        self.steps, self.working = steps, fit.working_cells(cells)
        working = self.working
        self.blocks = fit.model._blocks(working)
        self.rescalable = may_rescale_levels(self.blocks[self.sample])
        self.used = [own > 0 for own in working.counts]
        self.start = [factor[:, used] for factor, used in zip(self.reference.values(), self.used)]
        self.squares = squares_by_level(working.values, working.weights, [self.sample])[0]
        self.pieces = nearby_pieces(working.operand(), self.start, self.sample)

    def __call__(self, counts: Array) -> list[Array]:
        found = self._together(counts) if self.rescalable else None
        if found is None:
            return super().__call__(counts)
        full = [np.full((len(counts), self.fit.rank, len(used)), np.nan) for used in self.used]
        for whole, factor, used in zip(full, found, self.used):
            whole[..., used] = factor
        return [*full, np.ones(len(counts), dtype=bool)]

    def _together(self, counts: Array) -> list[Array] | None:
        if not self._keeps_every_level(counts):
            return None
        # An operand remembers its contractions, so each thread needs its own.
        data, drawn = self.working.operand(), counts[:, self.used[self.sample][self.present]]
        resamples: Resamples | None = None
        if not self.steps.needed:
            resamples = Resamples(self.sample, drawn, counts @ self.squares[self.present])
        elif isinstance(data, Dense):
            resamples = self.steps.resamples(data, drawn)
        if resamples is None:
            return None
        operand, matrices = Resampled(data, resamples), self.fit._dependencies()
        tol = self.options.tol
        return refit_resamples(operand, self.pieces, self.blocks, self.start, matrices, tol)

    def _keeps_every_level(self, counts: Array) -> bool:
        if self.working.observed is None:
            return True
        for mode in without(range(len(self.used)), self.sample):
            seen = self.working.seen(*sorted([self.sample, mode]))
            seen = seen if self.sample < mode else seen.T
            if not (counts @ seen[self.present])[:, self.used[mode]].all():
                return False
        return True

    def _refit(self, counts: Array) -> Fit:
        if not self.rescalable or self.fit.model.preprocess:
            return super()._refit(counts)
        # Unlike a weight, this counts a repeated sample again when scores are orthogonal.
        others = without(range(self.cells.values.ndim), self.sample)
        cells = self.cells.holding(self.cells.values * np.expand_dims(np.sqrt(counts), others))
        init = {mode: self.reference[mode].T for mode in others}
        cells = resampled(cells, self.sample, counts > 0)
        return fit_quietly(self.fit.model, cells, self.options, init)


def _aligned(factors: Array, reference: Array, mixing: Sequence[Group], pinned: Array) -> Array:
    """The factors without the differences that mean nothing: rotation, sign and length."""
    unknown = np.isnan(factors + reference)
    found, target = np.where(unknown, 0.0, factors), np.where(unknown, 0.0, reference)
    turned = found.copy()
    for group in mixing:
        own = found[:, group.members]
        turned[:, group.members] = target[:, group.members] @ own.mT @ solve_rows(own @ own.mT, own)
    lengths = np.copysign(norms(target), np.vecdot(turned, target))
    scaled = np.where(pinned[:, None], found, unit_rows(turned) * lengths[..., None])
    return np.where(unknown, np.nan, scaled)
