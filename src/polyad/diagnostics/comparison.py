"""Compare solutions by what is determined: single components, or the spans of those that mix."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from polyad.errors import InputError
from polyad.linalg import Array, best_partners, linked_sets, unit_rows
from polyad.models import Fit, ParalindFit
from polyad.models.identify.modes import span
from polyad.models.tucker.fit import TuckerFit

THRESHOLD = 0.95
"""The congruence from which two loadings are usually taken to be the same."""
LAGS = 201
"""How many delays are tried, within a quarter of the axis either way."""


def shared_loadings(fit: Fit) -> dict[int, Array]:
    """The (component, level) loadings of the modes in which all samples have the same ones."""
    stored = {mode: fit.arrays.get(f"loadings_{mode}") for mode in range(len(fit.modes))}
    return {mode: own[1].T for mode, own in stored.items() if own and own[1].ndim == 2}


def leading(rows: Array, size: int) -> Array:
    """The strongest directions among some loadings, whatever their lengths."""
    return np.linalg.svd(unit_rows(rows), full_matrices=False)[2][..., :size, :]


@dataclass(frozen=True)
class Group:
    """Components that can mix at no cost in fit, or one that cannot."""

    members: Array
    widths: Mapping[int, int]
    """How many directions they span in each mode. With one, the loadings are determined."""


@dataclass(frozen=True)
class Family:
    """Modes whose components are the same ones. In Tucker models, each mode has its own."""

    modes: list[int]
    groups: list[Group]


def groups_of(fit: ParalindFit) -> list[Group]:
    """The components, with those together that the model's dependencies allow to mix."""
    verdict = fit.full_verdict if fit.dependent_modes else None
    links = np.zeros((fit.rank, fit.rank), dtype=bool)
    for members in [] if verdict is None else verdict.exact.groups:
        links[members[0], members] = True
    return [_group(members, shared_loadings(fit)) for members in linked_sets(links)]


def _group(members: Array, factors: Mapping[int, Array]) -> Group:
    def width(factor: Array) -> int:
        return max(1, len(span(np.nan_to_num(factor[members])))) if len(members) > 1 else 1

    return Group(members, {mode: width(factor) for mode, factor in factors.items()})


def families_of(fit: Fit, ignoring: Collection[int] | None = None) -> list[Family]:
    """What can be compared with another fit of the model, in all modes but some: the samples'."""
    factors = shared_loadings(fit)
    ignoring = [fit._sample] if ignoring is None else ignoring
    by_axis: dict[int | str, list[int]] = {}
    for mode in factors:
        if mode not in ignoring:
            by_axis.setdefault(fit.arrays[f"loadings_{mode}"][0][-1], []).append(mode)
    if not by_axis:
        raise InputError("the model has no loadings that the samples share, so none to compare")
    if isinstance(fit, ParalindFit):
        return [Family(modes, groups_of(fit)) for modes in by_axis.values()]
    families = []
    for modes in by_axis.values():
        own, every = {mode: factors[mode] for mode in modes}, np.arange(len(factors[modes[0]]))
        # A core can take up any mixing of a mode's components.
        sets = [every] if isinstance(fit, TuckerFit) else list(every[:, None])
        families.append(Family(modes, [_group(members, own) for members in sets]))
    return families


def mixing_members(fit: Fit) -> list[list[int]]:
    """The sets of components that are compared by their spans."""
    groups = [group for family in families_of(fit) for group in family.groups]
    sets = {tuple(group.members.tolist()) for group in groups if len(group.members) > 1}
    return [list(members) for members in sorted(sets)]


def congruences(fit: Fit, other: Fit, ignoring: Collection[int] | None = None) -> dict[int, Array]:
    """By mode, how well each component of a fit comes back in another, paired one to one."""
    mine, theirs, found = shared_loadings(fit), shared_loadings(other), {}
    if (along := getattr(fit.model, "along", None)) is not None:
        mode = fit.labels.position(along)
        theirs[mode] = _lagged(theirs, mine, mode, fit.labels.positions(mode))
    for family in families_of(fit, ignoring):
        batch = {mode: theirs[mode][None] for mode in family.modes}
        values = match(mine, batch, family.groups, family.modes)[1][0]
        for place, mode in enumerate(family.modes):
            found[mode] = np.empty(len(mine[mode]))
            for group, own in zip(family.groups, values):
                found[mode][group.members] = own[place]
    return dict(sorted(found.items()))


def _lagged(
    factors: Mapping[int, Array], like: Mapping[int, Array], mode: int, axis: Array
) -> Array:
    """Drifting profiles, moved to meet others. Each fit puts them at its own samples' mean time."""
    from scipy.optimize import linear_sum_assignment

    order, reach = np.argsort(axis), np.ptp(axis) / 4
    points = axis + np.linspace(-reach, reach, LAGS)[:, None]
    cosines = {
        m: abs(unit_rows(np.nan_to_num(factors[m])) @ unit_rows(np.nan_to_num(like[m])).T)
        for m in factors
    }
    del cosines[mode]
    # The scores of two halves share no sample, and then say nothing.
    merit = np.prod([own for own in cosines.values() if own.any()], axis=0)
    moved = []
    for profile in factors[mode]:
        known = order[~np.isnan(profile[order])]
        moved.append(unit_rows(np.interp(points, axis[known], profile[known])))
    fits = abs(np.array(moved) @ unit_rows(np.nan_to_num(like[mode])).T)
    rows, partners = linear_sum_assignment(merit * fits.max(axis=1), maximize=True)
    return np.array(moved)[rows, fits.argmax(axis=1)[rows, partners]]


def match(
    reference: Mapping[int, Array],
    others: Mapping[int, Array],
    groups: Sequence[Group],
    modes: Sequence[int],
) -> tuple[Array, Array]:
    """Pair each group of the reference, one to one, with a group of every other solution.

    ``others`` has the solutions on a leading axis. Returns the partners as (solution, group), and
    their congruence as (solution, group, mode): the cosine of the widest angle between the spans.
    """
    firsts = [group.members[0] for group in groups]
    alike = np.array([[a.widths == b.widths for b in groups] for a in groups])
    by_mode = []
    for mode in modes:
        known = ~np.isnan(reference[mode] + others[mode]).any(axis=1, keepdims=True)
        mine, theirs = (np.where(known, own[mode], 0.0) for own in (reference, others))
        cosines = abs(unit_rows(mine[:, firsts]) @ unit_rows(theirs[:, firsts]).mT)
        for a, b in np.argwhere(alike):
            if (width := groups[a].widths[mode]) > 1:
                left = leading(mine[:, groups[a].members], width)
                right = leading(theirs[:, groups[b].members], width)
                cosines[:, a, b] = np.linalg.svdvals(left @ right.mT)[:, -1]
        by_mode.append(np.minimum(cosines, 1.0))
    congruence = np.stack(by_mode, axis=-1)
    merit = np.where(alike, congruence.prod(axis=-1), -np.inf)
    partners = np.array([best_partners(own) for own in merit])
    return partners, np.take_along_axis(congruence, partners[..., None, None], axis=2)[:, :, 0]
