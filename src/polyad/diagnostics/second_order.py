"""Analytes beside interferents that no standard held, and the signal that is left to them."""

import warnings
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from polyad.constraints import Constraint, Fixed, NonNeg
from polyad.errors import ConvergenceWarning
from polyad.labels import spread
from polyad.linalg import TINY, Array, khatri_rao, norms, unit_rows, without
from polyad.models import Paralind, ParalindFit
from polyad.models.new_samples import preprocessed


def with_interferents(
    fit: ParalindFit, new: Any, weights: Any, interferents: int, seed: int
) -> ParalindFit:
    """A fit of new samples with the known components held, and some free ones after them."""
    from scipy.linalg import block_diag

    sample = fit._sample
    cells = preprocessed(fit, new, weights, lazily=not fit.model.cannot_stream())
    given = fit.dependencies[sample].values
    dependency = block_diag(given, np.eye(interferents))
    values, constraints = cells.values, {}
    for mode, own in enumerate(fit.model.constraints_by_mode(fit.labels)):
        # What holds for every known component, being physical, holds for the others too.
        held: list[Constraint] = [c for c in own if c == NonNeg()]
        if mode != sample:
            loadings = fit.loadings[mode].values
            if (unseen := np.isnan(loadings).any(axis=1)).any():
                values = np.where(spread(((mode,), unseen), values.ndim), np.nan, values)
            held.append(Fixed(loadings, components=list(range(fit.rank))))
        constraints[mode] = held
    model = Paralind({sample: dependency}, constraints=constraints, sample_mode=sample)
    with warnings.catch_warnings():
        # Interferents may be degenerate among themselves. What that costs shows in the selectivity.
        warnings.simplefilter("ignore", ConvergenceWarning)
        data = cells.labels.restore(values, *range(values.ndim))
        return model.fit(data, weights=cells.weights, seed=seed)


def profile_signals(fit: ParalindFit) -> Array:
    """The (profile, cell) data of a sample with one unit of each profile. Unfitted cells are 0."""
    sample = fit._sample
    return fit.dependencies[sample].values @ khatri_rao(_instrument_factors(fit))


def _instrument_factors(fit: ParalindFit) -> list[Array]:
    modes = without(range(len(fit.modes)), fit._sample)
    return [np.nan_to_num(fit.loadings[mode].values.T) for mode in modes]


def score_errors(fit: ParalindFit, mixes: Array, unexpected: Array) -> tuple[Array, Array]:
    """The standard error of each mix of profiles under unit noise, and what it would be alone.

    Only the part of a signal that nothing else can imitate counts. An expected profile imitates
    its own signal. An ``unexpected`` one, whose loadings no standard has shown, imitates whatever
    a change in those loadings can.
    """
    from scipy import sparse

    sample = fit._sample
    factors = _instrument_factors(fit)
    root = np.ones([factor.shape[1] for factor in factors])
    if (weights := fit.weights_of_any_sample()) is not None:
        root = root * np.sqrt(np.squeeze(weights, sample), dtype=float)
    signals = profile_signals(fit)[~unexpected] * root.ravel()
    lengths = norms(signals) + TINY
    units = signals / lengths[:, None]
    gram = units @ units.T
    free = np.flatnonzero(fit.dependencies[sample].values[unexpected].any(axis=0))
    if len(free):
        imitations = sparse.vstack([row for c in free for row in _changes([f[c] for f in factors])])
        imitations = imitations.multiply(root.ravel()).tocsr()
        overlap = imitations @ units.T
        own = np.linalg.pinv((imitations @ imitations.T).toarray(), 1e-10, hermitian=True)
        gram -= overlap.T @ own @ overlap
    values, vectors = np.linalg.eigh(gram)
    weighted = mixes[:, ~unexpected] / lengths
    return norms(weighted @ vectors / np.sqrt(np.maximum(values, 1e-14))), norms(weighted)


def _changes(vectors: Sequence[Array]) -> list[object]:
    """For each mode, the (level, cell) effect on an outer product of changing one loading."""
    from scipy import sparse

    rows = [sparse.csr_array(unit_rows(vector)[None]) for vector in vectors]
    return [
        reduce(sparse.kron, [*rows[:mode], sparse.eye_array(len(vector)), *rows[mode + 1 :]])
        for mode, vector in enumerate(vectors)
    ]
