"""The ``offsets`` of a model: how they are given, checked, kept in a fit and looked up."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from polyad.adjust.additive import Term, apportioned, independent_entries, widest
from polyad.cells import Cells
from polyad.errors import InputError
from polyad.labels import Labels, Mode, Stored, UnknownModeError, listed, spread
from polyad.linalg import Array
from polyad.preprocess.step import modes_setting, positions

PREFIX = "offset_"


def listed_terms(given: Any) -> tuple[tuple[Mode, ...], ...]:
    """The terms of an ``offsets`` argument. A lone mode is a term of its own."""
    items = given if isinstance(given, list | tuple) else [] if given is None else [given]
    terms = [modes_setting(item, "each term of offsets") for item in items]
    if None in terms:
        raise InputError("each term of offsets must name modes; () is one number for all cells")
    return tuple(term if isinstance(term, tuple) else (term,) for term in terms)  # type: ignore[misc]


def checked_terms(given: Sequence[tuple[Mode, ...]], labels: Labels) -> list[Term]:
    """The terms by position, from the fewest modes to the most."""
    terms = [tuple(sorted(positions(term, labels))) for term in given]
    for place, term in enumerate(terms):
        if all(size == 1 for mode, size in enumerate(labels.shape) if mode not in term):
            raise InputError(
                f"the offset term {given[place]} has a value for every cell, so nothing is left "
                "for the components; leave out a mode that has several levels"
            )
        if term in terms[:place]:
            raise InputError(f"offsets names the term {given[place]} twice")
    return sorted(terms, key=lambda term: (len(term), term))


def padded(values: Array, term: Term, cells: Cells, fill: float = np.nan) -> Array:
    """A term of the operand on all levels of the cells, with length one along the other modes."""
    used = [counts > 0 if mode in term else [True] for mode, counts in enumerate(cells.counts)]
    whole = np.full([len(own) for own in used], fill, values.dtype)
    whole[np.ix_(*used)] = values
    return whole


def offset_arrays(
    found: dict[Term, Array], terms: Sequence[Term], weights: Array | None, cells: Cells
) -> dict[str, Stored]:
    """What a fit keeps of the offsets that were found on the operand of the cells."""
    arrays: dict[str, Stored] = {}
    for place, part in enumerate(apportioned(found, terms, cells.sizes, weights)):
        term = terms[place]
        kept = padded(part, term, cells).reshape([cells.labels.shape[mode] for mode in term])
        arrays[f"{PREFIX}{place}"] = term, kept
    return arrays


def stored_terms(arrays: Mapping[str, Stored], modes: int) -> dict[Term, Array]:
    """The offsets among the arrays of a fit, each with length one along the other modes."""
    stored = [own for name, own in arrays.items() if name.startswith(PREFIX)]
    return {tuple(map(int, own[0])): spread(own, modes) for own in stored}


def additive_parameters(arrays: Mapping[str, Stored], labels: Labels) -> int:
    """How many numbers a fit has taken from the data as offsets, or as the means of centring."""
    terms = {
        tuple(map(int, axes)): values
        for name, (axes, values) in arrays.items()
        if name.startswith(PREFIX) or (name.startswith("step_") and "_mean_" in name)
    }
    unknown = sum(int(np.isnan(terms[term]).sum()) for term in widest(terms))
    return independent_entries(terms, labels.shape) - unknown


class Offsets(Mapping[tuple[str, ...], xr.DataArray]):
    """The additive terms, by the modes that index them. A key may give those by position too."""

    def __init__(self, labels: Labels, terms: Mapping[Term, Array]) -> None:
        self._labels, self._terms = labels, terms

    def __getitem__(self, modes: Any) -> xr.DataArray:
        labels = self._labels
        try:
            term = tuple(sorted(positions(modes_setting(modes, "a term"), labels)))
        except InputError as error:
            raise UnknownModeError(str(error)) from None
        if term not in self._terms:
            raise UnknownModeError(
                f"there is no offset term {modes!r}; there are {listed(list(self)) or 'none'}"
            )
        values = self._terms[term].reshape([labels.shape[mode] for mode in term])
        return labels.restore(values, *term, name="offset")

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return (tuple(self._labels.modes[mode] for mode in term) for term in self._terms)

    def __len__(self) -> int:
        return len(self._terms)

    def __repr__(self) -> str:
        return f"<offsets by term: {', '.join(map(str, self))}>"
