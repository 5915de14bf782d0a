"""Held-out cells under optimal scaling, on a scale that lets models compare."""

import numpy as np
from scipy.special import ndtri

from polyad.adjust.scaling import Kind
from polyad.adjust.sets import by_set
from polyad.cells import Cells
from polyad.linalg import Array
from polyad.models import Fit

NOISE_QUANTILES = 32
"""How many equally likely values stand for the noise of a latent cell."""


def scaled_errors(fit: Fit, cells: Cells, held: Array) -> tuple[Array, Array]:
    """The scaled values of the held cells less any offsets, and their errors. Others are NaN.

    A probit's latent scale stretches as its fit improves. So there a cell's value is its normal
    score within its set, which no model changes, and the prediction is the score to be expected.
    """
    adjustments = fit._adjustments
    assert adjustments.table is not None
    components = fit._modelled()
    modelled = adjustments.with_offsets(components)
    observed = np.where(True if cells.observed is None else cells.observed, cells.values, np.nan)
    places = by_set(np.arange(held.size).reshape(held.shape), adjustments.table.term)
    noise = ndtri((np.arange(NOISE_QUANTILES) + 0.5) / NOISE_QUANTILES)
    values, errors = np.full((2, held.size), np.nan)
    for number, transformation in adjustments.table.transformations().items():
        own = places[number][held.take(places[number])]
        given, predicted = observed.take(own), modelled.take(own)
        if transformation.kind == Kind.PROBIT:
            scale = _normal_scores(observed.take(places[number]))
            values[own] = np.interp(given, *scale)
            outcomes = (np.interp(transformation.inverted(predicted + z), *scale) for z in noise)
            errors[own] = values[own] - sum(outcomes) / len(noise)
        else:
            errors[own] = transformation.applied(given) - predicted
            values[own] = errors[own] + components.take(own)
    return values.reshape(held.shape), errors.reshape(held.shape)


def _normal_scores(values: Array) -> tuple[Array, Array]:
    """The distinct values, and the normal quantile at the middle of each one's share."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return distinct, ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
