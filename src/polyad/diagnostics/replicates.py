"""The loadings of a fit as each resample of its samples would have them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Block
from polyad.diagnostics.comparison import Group, factors_of, groups_of, match
from polyad.diagnostics.refitting import fit_quietly, level_squares, resampled, run_all
from polyad.linalg import Array, norms, solve_rows, unit_rows, without
from polyad.models import ParalindFit
from polyad.models.multilinear.resamples import may_rescale_levels, refit_resamples
from polyad.operands.resampled import Resampled

LARGEST_BATCH = 50
BATCH_NUMBERS = 2e7
PRECISION = 1e-3
"""A refit stops when a step gains less than this share of what resampling is expected to gain."""
MOST_STEPS = 500


@dataclass(frozen=True)
class Replicates:
    """Factors of the whole data, and by mode the (resample, component, level) ones that match."""

    reference: list[Array]
    loadings: dict[int, Array]
    converged: Array


def replicate(
    fit: ParalindFit, cells: Cells, present: Array, counts: Array, workers: int
) -> Replicates:
    """Refit from ``fit`` to each row of ``counts``: how often each present sample is drawn."""
    reference = factors_of(fit, "resampling")
    refitter = _Refitter(fit, cells, reference, present, counts)
    # The batches are the same for any number of workers, and so is the result.
    each = fit.rank * (cells.values.size / max(cells.labels.shape) + 30 * sum(cells.labels.shape))
    size = int(np.clip(BATCH_NUMBERS / (each * fit.rank), 1, LARGEST_BATCH))
    batches = run_all(refitter, np.array_split(counts, -(-len(counts) // size)), workers)
    *found, converged = (np.concatenate(parts) for parts in zip(*batches))
    modes, groups = without(range(len(found)), refitter.sample), groups_of(fit)
    partners, _ = match(reference, found, groups, modes)
    order = np.empty((len(counts), fit.rank), dtype=int)
    for row, own in zip(order, partners):
        for group, partner in zip(groups, own):
            row[group.members] = groups[partner].members
    loadings = {}
    for mode in modes:
        ordered = np.take_along_axis(found[mode], order[..., None], axis=1)
        mixing = [group for group in groups if group.widths[mode] > 1]
        loadings[mode] = _aligned(ordered, reference[mode], mixing, refitter.blocks[mode])
    return Replicates(reference, loadings, converged)


class _Refitter:
    """Gives the factors of a batch of resamples, and whether each converged."""

    def __init__(
        self, fit: Any, cells: Cells, reference: Sequence[Array], present: Array, counts: Array
    ) -> None:
        self.fit, self.cells, self.present = fit, cells, present
        self.sample = fit.modes.index(fit.sample_mode)
        self.blocks = fit.model._blocks(cells)
        self.rescalable = may_rescale_levels(self.blocks[self.sample])
        self.used = [own > 0 for own in cells.counts]
        self.start = [factor[:, used] for factor, used in zip(reference, self.used)]
        self.dependencies = fit._dependencies()
        self.squares = level_squares(cells.values, cells.weights, self.sample)[present]
        # A refit gains about a noise variance for each loading, times the variance of the counts.
        moved = sum(factor.size for factor in without(self.start, self.sample))
        expected = counts.var() * moved / cells.counts[0].sum()
        self.options = replace(
            fit.record.options, tol=min(PRECISION * expected, 1e-6), max_iter=MOST_STEPS
        )

    def __call__(self, counts: Array) -> list[Array]:
        if self.rescalable and self._keeps_every_level(counts):
            operand = Resampled(self.cells.operand(), self.sample, counts, counts @ self.squares)
            found = refit_resamples(
                operand, self.blocks, self.start, self.dependencies, self.options.tol
            )
            if found is not None:
                full = [np.full((len(counts), self.fit.rank, len(u)), np.nan) for u in self.used]
                for whole, factor, used in zip(full, found, self.used):
                    whole[..., used] = factor
                return [*full, np.ones(len(counts), dtype=bool)]
        return [np.array(parts) for parts in zip(*map(self._alone, counts))]

    def _keeps_every_level(self, counts: Array) -> bool:
        observed = self.cells.observed
        if observed is None:
            return True
        axes = range(observed.ndim)
        for mode in without(axes, self.sample):
            seen = np.asarray(observed.any(axis=tuple(without(axes, self.sample, mode))))
            seen = seen if self.sample < mode else seen.T
            if not (counts @ seen[self.present])[:, self.used[mode]].all():
                return False
        return True

    def _alone(self, counts: Array) -> list[Any]:
        every: Array = np.zeros(len(self.used[self.sample]))
        every[self.present] = counts
        cells, init = self.cells, self.fit
        if self.rescalable:
            # Unlike a weight, this counts a repeated sample again when scores are orthogonal.
            others = without(range(cells.values.ndim), self.sample)
            values = cells.values * np.expand_dims(np.sqrt(every), others)
            cells = replace(cells, values=values, squares=float(np.vdot(values, values)))
            every, init = every > 0, {mode: init.loadings[mode].values for mode in others}
        refit = fit_quietly(
            self.fit.model, resampled(cells, self.sample, every), self.options, init
        )
        return [*factors_of(refit, "resampling"), refit.converged]


def _aligned(factors: Array, reference: Array, mixing: Sequence[Group], block: Block) -> Array:
    """The factors without the differences that mean nothing: rotation, sign and length."""
    unknown = np.isnan(factors + reference)
    found, target = np.where(unknown, 0.0, factors), np.where(unknown, 0.0, reference)
    turned = found.copy()
    for group in mixing:
        own = found[:, group.members]
        turned[:, group.members] = target[:, group.members] @ own.mT @ solve_rows(own @ own.mT, own)
    lengths = np.copysign(norms(target), np.vecdot(turned, target))
    scaled = np.where(block.pinned[:, None], found, unit_rows(turned) * lengths[..., None])
    return np.where(unknown, np.nan, scaled)
