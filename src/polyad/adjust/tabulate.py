"""From the working data at the optimum to the table and the offsets that a fit keeps."""

from collections.abc import Sequence

import numpy as np

from polyad.adjust.additive import Term, apportioned
from polyad.adjust.offsets import padded
from polyad.adjust.rescaling import Part, Rescaling, ScaledWork
from polyad.adjust.scaling import Kind
from polyad.adjust.sets import Sets
from polyad.adjust.table import BOUNDED, LINEAR, PREFIX
from polyad.cells import Cells
from polyad.labels import Stored
from polyad.linalg import TINY, Array

RESOLUTION = 0.1
"""Scaled values that differ by less than this share of their set's deviation count as merged."""


def separate_means(
    rescaling: Rescaling, work: ScaledWork, terms: Sequence[Term]
) -> tuple[dict[Term, Array], Array]:
    """The offsets of the given terms, and what to add to each set's scaled values to suit them.

    A term that can hold the means of the sets takes them. Otherwise the sets keep them.
    """
    additive, term = rescaling.additive, rescaling.term
    offsets = dict(zip(additive.terms, work.offsets))
    means = set_means(rescaling, work)
    if holders := [own for own in offsets if set(term) <= set(own) and own in terms]:
        return offsets | {holders[0]: offsets[holders[0]] - means}, -means
    if term not in offsets:
        return offsets, 0 * means
    every = sorted([*terms, term], key=lambda own: (len(own), own))
    offsets[term] = offsets[term] - means
    parts = apportioned(offsets, every, additive.shape, additive.weights)
    offsets = dict(zip(every, map(np.nan_to_num, parts)))
    return offsets, -means - offsets.pop(term)


def set_means(rescaling: Rescaling, work: ScaledWork) -> Array:
    """The mean of each set that has a free one, with length one along the other modes."""
    means = np.zeros(rescaling.kinds.shape)
    for part in work.parts:
        if part.kind != Kind.RATIO:
            means.ravel()[part.sets.numbers] = part.sets.mean(work.scaled.take(part.sets.cells))
    return means


def table_arrays(
    rescaling: Rescaling, work: ScaledWork, moved: Array, cells: Cells
) -> dict[str, Stored]:
    """What a fit keeps of its transformations, after ``moved`` was added to each set."""
    term, count = rescaling.term, rescaling.kinds.size
    rows = np.concatenate([_rows(part, work.scaled, moved.ravel()) for part in work.parts], axis=1)
    numbers, original, scaled, upper = rows[:, rows[0].argsort(kind="stable")]
    by_set = {
        "sizes": np.bincount(numbers.astype(int), minlength=count),
        "kinds": rescaling.kinds.ravel(),
        "merged": np.zeros(count),
        "unbounded": np.zeros(count, bool),
    }
    arrays: dict[str, Stored] = {"original": (("category",), original)}
    arrays["scaled"] = ("category",), scaled
    for kind, sets, gain, _, latent in work.parts:
        values = work.scaled.take(sets.cells)
        if kind in BOUNDED:
            arrays["upper"] = ("category",), upper
        if kind not in (*LINEAR, Kind.PROBIT):
            by_set["merged"][sets.numbers] = merged_share(sets, values)
        if latent is not None:
            by_set["unbounded"][sets.numbers] = latent.unbounded & (sets.sizes > 1)
        if kind == Kind.UNTIED:
            by_set["gain"], by_set["shift"] = np.ones(count), np.zeros(count)
            by_set["gain"][sets.numbers] = gain
            by_set["shift"][sets.numbers] = (sets.mean(values) + moved.take(sets.numbers)) * (
                1 - by_set["gain"][sets.numbers]
            )
    for name, own in by_set.items():
        whole = padded(own.reshape(rescaling.kinds.shape), term, cells, 0)
        arrays[name] = term, whole.reshape([cells.labels.shape[mode] for mode in term])
    if work.likelihood is not None:
        arrays["likelihood"] = (), np.array(work.likelihood)
        gained = 2 * (work.likelihood - rescaling.null_likelihood) / rescaling.total
        arrays["unexplained"] = (), np.array(np.exp(-gained))
    return {PREFIX + name: own for name, own in arrays.items()}


def _rows(part: Part, scaled: Array, moved: Array) -> Array:
    """For each category: its set, and its original value, scaled value and upper bound."""
    sets, values = part.sets, scaled.take(part.sets.cells)
    if part.latent is None:
        upper = np.maximum.reduceat(values, sets.cuts[:-1])
    else:
        upper = part.upper + sets.each_category(part.latent.mean)
    numbers = sets.each_category(sets.numbers)
    rows = np.array([numbers, sets.original, sets.category_means(values), upper])
    rows[2:] += moved[numbers]
    rows[3, sets.ends[1:] - 1] = np.inf
    if part.kind in LINEAR:
        return rows[:, np.union1d(sets.ends[:-1], sets.ends[1:] - 1)]
    return rows


def merged_share(sets: Sets, values: Array) -> Array:
    """Of each set's pairs of cells that differ in the data, the share that hardly differ now."""
    places = sets.category_means(sets.standardised(values)[0])
    places = places + (np.ptp(places) + 1) * sets.each_category(np.arange(len(sets.sizes)))
    order = places.argsort()
    places, masses = places[order], sets.masses[order]
    reached = masses.cumsum()
    near = reached[places.searchsorted(places + RESOLUTION) - 1] - reached
    pairs = (sets.totals**2 - sets.summed(masses**2)) / 2
    return (sets.sizes > 1) * sets.summed(masses * near) / np.maximum(pairs, TINY)
