"""Figures of merit: what is left of an analyte's signal beside all else, against the noise."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from polyad.diagnostics.calibration.concentrations import Concentrations
from polyad.linalg import TINY, Array, khatri_rao, norms, unit_rows, without
from polyad.models import ParalindFit

DETECTION = 3.3
"""Standard errors between a blank and the limit of detection: 5% of each kind of false result."""


def figures_of_merit(
    fit: ParalindFit,
    mixes: Array,
    unexpected: Array,
    lines: Array,
    known: Concentrations,
    errors: Array,
) -> dict[str, Array]:
    """Each analyte's sensitivity, selectivity and detection limit. ``errors`` are its line's."""
    together, alone = _score_errors(fit, mixes, unexpected)
    sensitivity = 1 / (together * abs(lines[0]) + TINY)
    noise = np.sqrt(fit.loss / max(fit._spare_cells, 1))
    # The line itself is uncertain at zero concentration only if it has an intercept.
    amounts = np.where(np.isnan(errors), np.nan, known.values)
    count, free = (~np.isnan(amounts)).sum(axis=0), lines[1] != 0
    spread = count * np.where(free, np.nanvar(amounts, axis=0), np.inf)
    leverage = np.nanmean(amounts**2, axis=0) / spread
    scatter = np.nansum(errors**2, axis=0) / np.maximum(count - 2, 1)
    limit = DETECTION * np.sqrt((noise / sensitivity) ** 2 + leverage * scatter)
    selectivity = np.minimum(alone / together, 1.0)
    return {"sensitivity": sensitivity, "selectivity": selectivity, "detection_limit": limit}


def _score_errors(fit: ParalindFit, mixes: Array, unexpected: Array) -> tuple[Array, Array]:
    """The standard error of each mix of profiles under unit noise, and what it would be alone.

    Only the part of a signal that nothing else can imitate counts. An expected profile imitates
    its own signal. An ``unexpected`` one, whose loadings no standard has shown, imitates whatever
    a change in those loadings can.
    """
    from scipy import sparse

    sample = fit._sample
    factors = [np.nan_to_num(own) for own in without(fit._factors(), sample)]
    root = np.ones([factor.shape[1] for factor in factors])
    if (weights := fit.weights_of_any_sample()) is not None:
        root = root * np.sqrt(np.squeeze(weights, sample), dtype=float)
    matrix = fit.dependencies[sample].values
    signals = matrix[~unexpected] @ khatri_rao(factors) * root.ravel()
    lengths = norms(signals) + TINY
    units = signals / lengths[:, None]
    gram = units @ units.T
    free = np.flatnonzero(matrix[unexpected].any(axis=0))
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
