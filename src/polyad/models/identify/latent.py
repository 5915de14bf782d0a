"""The loadings as they would be without what only noise or a small model error put there."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polyad.linalg import Array, linked_sets, norms, product, unit_rows, without
from polyad.models.identify.jacobian import NULL
from polyad.models.identify.modes import (
    FittedMode,
    column_space,
    error_covariance,
    sizes_of,
)

NEARLY_PROPORTIONAL = 0.998
"""From this cosine, a model error of a few percent is all that separates two columns."""
SCORES_COSINE, SCORES_CORRELATION = 0.995, 0.95
"""The same for scores, which interactions between analytes distort more than they do spectra."""
INTERACTION_COSINE, INTERACTION_SHARE = 0.98, 0.7
"""The same for scores whose difference mostly follows products of the concentrations."""
NOISE_COSINE, NOISE_MARGIN = 0.8, 3.0
"""A pair at least this alike is one profile if parting them gains under this many times chance."""
DIRECTION_MARGIN = 1.5
"""A direction is real if it holds this many times what noise could put there."""


def latent_modes(
    modes: Sequence[FittedMode],
    cosines: Array,
    sample: int,
    noise: float,
    surplus: Sequence[int],
    moving: Array,
) -> list[FittedMode]:
    """The modes with near dependencies made exact, or none if there are none that could matter."""
    thinner = [] if surplus or moving.any() else _without_noise_directions(modes, cosines, noise)
    closeness = _nearly_proportional(modes, cosines, sample, noise, surplus)
    if closeness.any() and (alike := _mixing_pairs(closeness, moving)).any():
        return [_merged(mode, pairs) for mode, pairs in zip(thinner or modes, alike)]
    return thinner


def _nearly_proportional(
    modes: Sequence[FittedMode], cosines: Array, sample: int, noise: float, surplus: Sequence[int]
) -> Array:
    """The cosines of the pairs that only noise or a small model error tells apart; else zero."""
    closeness = np.triu(abs(cosines), 1)
    closeness[:, list(surplus)] = closeness[:, :, list(surplus)] = 0.0
    alike = closeness > NEARLY_PROPORTIONAL
    sizes = sizes_of(modes)
    for mode, fitted in enumerate(modes):
        first, second = np.nonzero(closeness[mode] > NOISE_COSINE)
        if not len(first):
            continue
        # The least rise in the loss if the pair shared a profile, against what noise gains from
        # a second profile and a free rotation.
        pairs = np.column_stack([first, second])
        cells = pairs[:, :, None], pairs[:, None]
        gram = (cosines[mode] * sizes * sizes[:, None])[cells]
        ratios = np.linalg.eigvals(np.linalg.solve(error_covariance(cosines, mode)[cells], gram))
        chance = noise * (np.sqrt(fitted.loadings.shape[1] - 1) + np.sqrt(3)) ** 2
        close = ratios.real.min(axis=1) < NOISE_MARGIN * chance
        if mode == sample:
            centred = unit_rows(fitted.loadings - fitted.loadings.mean(axis=1, keepdims=True))
            correlated = abs(np.vecdot(centred[first], centred[second])) > SCORES_CORRELATION
            for place in np.flatnonzero(correlated & ~close):
                pair, cosine = pairs[place], closeness[mode, first[place], second[place]]
                close[place] = cosine > SCORES_COSINE or (
                    cosine > INTERACTION_COSINE and _interact(fitted.loadings, pair)
                )
        alike[mode, first, second] |= close
    return np.where(alike, closeness, 0.0)


def _interact(scores: Array, pair: Array) -> bool:
    """Whether what parts two scores could be an interaction, or there are too few to tell."""
    units = unit_rows(scores)
    common, difference = np.linalg.svd(units[pair], full_matrices=False)[2]
    others = np.vstack([common, np.delete(units, pair, axis=0)])
    terms = column_space(np.vstack([others, others * common]).T)
    spare = len(terms) - terms.shape[1]
    left = 1 - norms(difference @ terms) ** 2
    return bool(spare < 4 or left * len(terms) / spare < 1 - INTERACTION_SHARE)


def _without_noise_directions(
    modes: Sequence[FittedMode], cosines: Array, noise: float
) -> list[FittedMode]:
    """The modes less any direction that holds no more than noise, if two or more lose rank.

    Columns that are dependent in two modes can mix although no two of them are proportional.
    """
    sizes, rank = sizes_of(modes), cosines.shape[1]
    scaled = cosines * sizes * sizes[:, None]
    others = np.array([product(without(cosines, mode)) for mode in range(len(modes))])
    energy = np.sort(np.linalg.eigvals(scaled @ others).real)
    levels = np.array([mode.loadings.shape[1] for mode in modes])
    kept = (energy > DIRECTION_MARGIN * noise * (np.sqrt(levels)[:, None] + rank) ** 2).sum(axis=1)
    widths = [
        min(len(m.loadings if m.dependency is None else m.dependency), n)
        for m, n in zip(modes, levels)
    ]
    if (kept < rank).sum() < 2 or (kept >= widths).all() or not kept.all():
        return []
    thinner = list(modes)
    for mode in np.flatnonzero(kept < widths).tolist():
        own = unit_rows(modes[mode].loadings) * sizes[:, None]
        span = column_space(own.T)
        strong = (
            span @ np.linalg.eigh((own @ span).T @ others[mode] @ (own @ span))[1][:, -kept[mode] :]
        )
        loadings = modes[mode].loadings @ strong @ strong.T
        thinner[mode] = replace(modes[mode], loadings=loadings, dependency=None, estimated=None)
    return thinner


def _mixing_pairs(closeness: Array, loose: Array) -> Array:
    """Of the nearly proportional columns, those that let a pair mix: in all modes but two.

    The closest pairs go first. Columns that can mix are ``loose``: they point nowhere in
    particular, so their likeness to a further component means nothing.
    """
    needed, loose = len(closeness) - 2, loose.copy()
    chosen = np.zeros(closeness.shape, dtype=bool)
    strength = np.sort(closeness, axis=0)[-needed]
    for first, second in sorted(np.argwhere(strength).tolist(), key=lambda pair: -strength[*pair]):
        own = closeness[:, first, second] * ~loose[:, first] * ~loose[:, second]
        order = np.argsort(own)
        if 0 < own[order[-needed]] < 1 - NULL:
            chosen[order[-needed:], first, second] = True
            loose[order[:-needed, None], [first, second]] = True
    return chosen


def _merged(mode: FittedMode, pairs: Array) -> FittedMode:
    """The mode with each set of nearly proportional columns made exactly so."""
    if not pairs.any():
        return mode
    loadings = mode.loadings.copy()
    for members in linked_sets(pairs | np.eye(len(pairs), dtype=bool)):
        if len(members) > 1:
            own = loadings[members]
            shared = np.linalg.svd(unit_rows(own), full_matrices=False)[2][0]
            loadings[members] = np.copysign(norms(own), own @ shared)[:, None] * shared
    if mode.dependency is None:
        return replace(mode, loadings=loadings)
    # The merged columns may no longer obey H, so the mode counts as free.
    return replace(mode, loadings=loadings, dependency=None, estimated=None)
