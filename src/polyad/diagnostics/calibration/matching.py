"""Which score belongs to which analyte, and the line between them."""

from typing import Any

import numpy as np

from polyad.errors import InputError
from polyad.labels import listed, show
from polyad.linalg import TINY, Array, best_partners, linked_sets, norms, unit_rows

SAME_MIX = 1 - 1e-9
"""The cosine from which two mixes of profiles differ only by rounding."""
PROPORTIONAL = 0.9999
"""The cosine from which two analytes count as proportional. It allows for rounded numbers."""
ABSENT = 0.2
"""A score this small in the standards, against the other samples, may be an interferent's."""


def candidate_mixes(dependency: Array) -> Array:
    """Each profile alone, and each distinct sum of profiles that a component has."""
    mixes = np.vstack([np.eye(len(dependency)), dependency.T])
    units = unit_rows(mixes)
    return mixes[~np.tril(abs(units @ units.T) > SAME_MIX, -1).any(axis=1)]


def absent_from_standards(scores: Array, standards: Array) -> Array:
    """The (sample, score) columns that are present only in samples other than the standards."""
    squares = np.nan_to_num(scores) ** 2
    return squares[standards].max(axis=0) < ABSENT**2 * squares[~standards].max(axis=0, initial=0.0)


def match(
    scores: Array, signals: Array, known: Array, names: Array, intercept: bool
) -> tuple[Array, Array]:
    """Each analyte's score, and the (slope or intercept, analyte) lines.

    ``signals`` is the norm of the data that one unit of each score stands for.
    """
    known = np.where(np.isnan(scores).any(axis=1, keepdims=True), np.nan, known)
    lines = np.array([_lines(scores, own, intercept, name) for own, name in zip(known.T, names)])
    costs = lines[:, 2]
    for cost, amounts in zip(costs, known.T):
        # Few standards lie on a line with any score. The analyte is then what they hold most of.
        held = signals * norms(scores[np.nan_to_num(amounts) != 0].T)
        held /= held.max() + TINY
        cost += (absent_from_standards(scores, ~np.isnan(amounts)) & (held < 0.05)) - 1e-4 * held
    sets = linked_sets(_proportional(known))
    if len(sets) > scores.shape[1]:
        raise InputError(
            f"the fit has {scores.shape[1]} distinct scores, too few for the analytes "
            f"{listed([show(name) for name in names])}; fit more components, or calibrate fewer"
        )
    chosen = np.empty(len(names), dtype=int)
    merit = -np.array([costs[own].mean(axis=0) for own in sets])
    for own, score in zip(sets, best_partners(merit)):
        chosen[own] = score
    for name, amounts in zip(names, known.T):
        seen = ~np.isnan(amounts)
        if seen.sum() == 1 and np.count_nonzero(np.nan_to_num(known[seen])) > 1:
            raise InputError(
                f"analyte {show(name)} is known in 1 sample, which holds other analytes too; "
                "a single standard must be pure"
            )
    return chosen, lines[np.arange(len(names)), :2, chosen].T


def _lines(scores: Array, amounts: Array, intercept: bool, name: Any) -> Array:
    """For every score, the slope, the intercept and the share of the analyte left unexplained."""
    known = ~np.isnan(amounts)
    if known.sum() < 1 + 2 * intercept:
        raise InputError(
            f"analyte {show(name)} is known in {known.sum()} of the fitted samples, and "
            f"needs at least {1 + 2 * intercept}"
        )
    scores, amounts = scores[known], amounts[known]
    centre, level = scores.mean(axis=0) * intercept, amounts.mean() * intercept
    if not (np.ptp(amounts) if intercept else amounts.any()):
        raise InputError(
            f"analyte {show(name)} is {amounts[0]:g} in every sample, so it has no line"
        )
    scores, amounts = scores - centre, amounts - level
    slope = amounts @ scores / ((scores**2).sum(axis=0) + TINY)
    left = ((amounts[:, None] - scores * slope) ** 2).sum(axis=0) / (amounts @ amounts)
    return np.array([slope, level - slope * centre, left])


def _proportional(known: Array) -> Array:
    """Which analytes are proportional, on the samples (two or more) in which both are known."""
    seen, values = (~np.isnan(known)).astype(float), unit_rows(np.nan_to_num(known).T).T
    squares = (values**2).T @ seen
    cosine = abs(values.T @ values) / (np.sqrt(squares * squares.T) + TINY)
    return (cosine > PROPORTIONAL) & (seen.T @ seen > 1)
