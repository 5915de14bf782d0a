"""The fit of the cells that a fold leaves, with means that the fold's absence does not spoil."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.devices import Large
from polyad.diagnostics.refitting import fit_quietly
from polyad.labels import spread
from polyad.linalg import Array, without
from polyad.models import Fit, Model
from polyad.models.options import Options
from polyad.preprocess import apply_steps, learn_steps
from polyad.preprocess.moments import mean_of

MOST_FITS, MOST_ROUNDS = 20, 100
"""Each gains about a digit, so only exact data come near these limits."""
SETTLED = 0.1
"""Means have settled when their move is this share of what a component fitted to noise gains."""
BALANCED = 1e-4
"""Centring is complete when a round takes off this share of the mean square that is left."""
Modes = list[int]


def fit_rest(model: Model[Any], whole: Cells, rest: Cells, options: Options) -> tuple[Fit, Cells]:
    """The fit of ``rest`` after preprocessing, and ``whole`` as preprocessed for that fit.

    The means of the cells that a fold leaves are off, and the error would pass for a component. So
    the fit's own predictions correct them, and it is repeated until they stay.
    """
    labels, steps = whole.labels, model.preprocess
    centred = [without(range(len(labels.modes)), *term) for term in model._centred_terms(labels)]
    rest, learnt = learn_steps(steps, rest, labels.position(model.sample_mode))
    whole, model = apply_steps(steps, whole, learnt), replace(model, preprocess=())
    if len(centred) > 1:
        means = _means(rest.values, rest, centred)
        whole, rest = (own.holding(_less(own.values, means)) for own in (whole, rest))
    # A start from the fit of all cells would remember the noise in those held out.
    fit, before = fit_quietly(model, rest, options), np.inf
    for _ in range(MOST_FITS if centred else 0):
        modelled = np.nan_to_num(whole.values - fit.residuals(whole.values).data)
        # All cells would have the means of the model, plus those of the residuals.
        means = _means(modelled, whole, centred) + _means(rest.values - modelled, rest, centred)
        lowered = _less(rest.values, means)
        moved, noise = (_mean_square(lowered - own, rest) for own in (rest.values, modelled))
        if moved * rest.count <= SETTLED * noise * sum(rest.sizes) or moved >= before:
            break
        whole, rest = whole.holding(_less(whole.values, means)), rest.holding(lowered)
        # Errors larger than the noise may have displaced a weak component.
        fit, before = fit_quietly(model, rest, options, None if moved > noise else fit), moved
    return fit, whole


def _means(values: Large, cells: Cells, centred: Sequence[Modes]) -> list[Array]:
    """What centring across each set of modes takes off. With gaps, each spoils the others' work."""
    means = [np.zeros(()) for _ in centred]
    for _ in range(MOST_ROUNDS):
        moved = 0.0
        for place, across in enumerate(centred):
            move = np.nan_to_num(spread(mean_of(_less(values, means), cells, across), values.ndim))
            means[place], moved = means[place] + move, moved + float(np.mean(move**2))
        alone = len(centred) == 1 or cells.observed is None
        if alone or moved <= BALANCED * _mean_square(_less(values, means), cells):
            break
    return means


def _less(values: Large, means: Sequence[Array]) -> Large:
    for mean in means:
        values = values - mean
    return values


def _mean_square(values: Large, cells: Cells) -> float:
    return float(mean_of(values**2, cells, range(values.ndim))[1])
