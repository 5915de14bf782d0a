"""Compare solutions by what is determined: single components, or the spans of those that mix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from polyad.errors import InputError
from polyad.linalg import Array, linked_sets, unit_rows
from polyad.models import ParalindFit

SAME_DIRECTION = 1e-7


def factors_of(fit: Any, what: str) -> list[Array]:
    """The (component, level) loadings of each mode, NaN on levels without data."""
    if not isinstance(fit, ParalindFit):
        raise InputError(f"{what} needs a fit of PARAFAC or PARALIND, not {type(fit).__name__}")
    return fit._factors()


def span(rows: Array, size: int | None = None) -> Array:
    """Orthonormal rows with the same span, or its ``size`` leading directions."""
    _, values, directions = np.linalg.svd(unit_rows(rows), full_matrices=False)
    if size is None:
        size = int((values > SAME_DIRECTION * values[0]).sum())
    return directions[..., :size, :]


@dataclass(frozen=True)
class Group:
    """Components that can mix at no cost in fit, or one that cannot."""

    members: Array
    widths: tuple[int, ...]
    """How many directions they span in each mode. With one, the loadings are determined."""


def groups_of(fit: ParalindFit) -> list[Group]:
    """The components, with those together that the model's dependencies allow to mix."""
    verdict = fit.full_verdict if fit.dependent_modes else None
    links = np.zeros((fit.rank, fit.rank), dtype=bool)
    for members in [] if verdict is None else verdict.exact.groups:
        links[members[0], members] = True
    factors = [np.nan_to_num(factor) for factor in factors_of(fit, "a comparison")]
    return [
        Group(
            members,
            tuple(max(1, len(span(own[members]))) if len(members) > 1 else 1 for own in factors),
        )
        for members in linked_sets(links)
    ]


def match(
    reference: Sequence[Array],
    others: Sequence[Array],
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
                left = span(mine[:, groups[a].members], width)
                right = span(theirs[:, groups[b].members], width)
                cosines[:, a, b] = np.linalg.svdvals(left @ right.mT)[:, -1]
        by_mode.append(np.minimum(cosines, 1.0))
    congruence = np.stack(by_mode, axis=-1)
    merit = np.where(alike, congruence.prod(axis=-1), -np.inf)
    partners = np.array([linear_sum_assignment(own, maximize=True)[1] for own in merit])
    return partners, np.take_along_axis(congruence, partners[..., None, None], axis=2)[:, :, 0]
