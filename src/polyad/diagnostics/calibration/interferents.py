"""New samples that hold components which the fit has not seen."""

import warnings
from typing import Any

import numpy as np

from polyad.constraints import Constraint, Fixed, NonNeg
from polyad.errors import ConvergenceWarning
from polyad.labels import spread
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
