"""Each component's status, from the Jacobian's null space, the noise and the constraints."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polyad.linalg import Array, linked_sets, norms, product, unit_rows, without
from polyad.models.identify.jacobian import NULL, Jacobian
from polyad.models.identify.modes import FittedMode, cosines_of, error_covariance, sizes_of

UNIQUE, NOT_UNIQUE, BOUNDED, SURFACE = "unique", "not unique", "bounded", "surface"

NEARLY_PROPORTIONAL = 0.998
"""From this cosine, a model error of a few percent is all that separates two columns."""
SCORES_COSINE, SCORES_CORRELATION = 0.98, 0.95
"""The same for scores, which interactions between analytes distort more than they do spectra."""
NOISE_COSINE, NOISE_MARGIN = 0.8, 3.0


@dataclass(frozen=True)
class Freedom:
    """What can move without changing the model."""

    moving: Array
    """(mode, component)."""
    groups: list[Array]
    directions: int


@dataclass(frozen=True)
class Verdict:
    """The freedom as fitted, and once nearly proportional columns count as proportional."""

    exact: Freedom
    latent: Freedom
    status: list[str]


def judge(
    modes: Sequence[FittedMode], sample: int, noise: float, surplus: Sequence[int], most: int
) -> Verdict | None:
    """The verdict, or None if it needs a Jacobian with more than ``most`` unknowns.

    ``noise`` is the variance of one cell, and ``surplus`` the components that fit nothing else.
    """
    cosines = cosines_of(modes)
    exact = latent = freedom(modes, cosines, most)
    if exact is None:
        return None
    closeness = _nearly_proportional(modes, cosines, sample, noise, surplus)
    if closeness.any() and (alike := _mixing_pairs(closeness, exact.moving)).any():
        merged = [_merged(mode, pairs) for mode, pairs in zip(modes, alike)]
        latent = freedom(merged, cosines_of(merged), most)
    if latent is None:
        return None
    moving = exact.moving | latent.moving
    moving[:, list(surplus)] = True
    status = np.where(moving.any(axis=0), SURFACE, UNIQUE).astype(object)
    for group in exact.groups:
        held = any((own & mode.bounded())[group].any() for own, mode in zip(exact.moving, modes))
        status[group] = BOUNDED if held and len(group) > 1 else NOT_UNIQUE
    links = [np.isin(np.arange(len(status)), group) for group in [*exact.groups, *latent.groups]]
    groups = linked_sets(np.array(links).reshape(len(links), len(status)))
    groups = [group for group in groups if moving[:, group].any()]
    return Verdict(exact, Freedom(moving, groups, latent.directions), status.tolist())


def freedom(modes: Sequence[FittedMode], cosines: Array, most: int) -> Freedom | None:
    """The moves that leave the model as it is, other than scalings."""
    rank = cosines.shape[1]
    moving = np.zeros((len(modes), rank), dtype=bool)
    # A component that is zero in one mode can be anything in the others.
    absent = cosines.diagonal(0, 1, 2).min(axis=0) < 0.5
    moving[:, absent] = True
    groups = [np.array([component]) for component in np.flatnonzero(absent)]
    chosen = _suspects(cosines, np.flatnonzero(~absent))
    if not len(chosen):
        return Freedom(moving, groups, 0)
    if len(chosen) * sum(min(len(chosen), mode.loadings.shape[1]) for mode in modes) > most:
        return None
    jacobian = Jacobian(modes, chosen)
    turns = jacobian.turns()
    parts = [jacobian.by_mode(turns, mode) for mode in range(len(modes))]
    links = []
    for mode, part in enumerate(parts):
        links.append(jacobian.escapes(mode))
        moving[mode, chosen] = ((part**2).sum(axis=(0, 2)) > 1e-10) | links[-1]
    # Two components are in one group when some turn of one needs a turn of the other.
    shares = np.concatenate(parts, axis=2)
    reach = np.einsum("kri,lri->rkl", shares, shares).reshape(len(chosen), len(turns) ** 2)
    together = linked_sets(np.vstack([reach @ reach.T > 1e-12, *links]))
    groups += [chosen[own] for own in together if moving[:, chosen[own]].any()]
    return Freedom(moving, sorted(groups, key=min), len(turns))


def _suspects(cosines: Array, present: Array) -> Array:
    """The components that may be able to move.

    Where two modes have independent columns, only components that are proportional in all the
    other modes can (Harshman's theorem), which spares most fits the Jacobian.
    """
    if len(present) < 2:
        return present[:0]
    own = cosines[:, present[:, None], present]
    independence = np.linalg.eigvalsh(own)[:, 0]
    best = np.argsort(independence)[-2:]
    if independence[best].min() < 1e3 * NULL:
        return present
    proportional = abs(product(without(own, *best))) > 1 - NULL
    return present[proportional.sum(axis=1) > 1]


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
            close |= correlated & (closeness[mode, first, second] > SCORES_COSINE)
        alike[mode, first, second] |= close
    return np.where(alike, closeness, 0.0)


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
