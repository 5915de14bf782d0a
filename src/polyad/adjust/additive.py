"""Least squares for a sum of terms that are each indexed by some of the modes."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, combinations
from math import prod

import numpy as np

from polyad.linalg import TINY, Array, without

Term = tuple[int, ...]
"""The positions of the modes that index a term, ascending. Its array has length one elsewhere."""

PRECISION = 1e-12
"""Of the terms that are solved for together. Their error enters a loss only as its square."""


def widest(terms: Iterable[Term]) -> list[Term]:
    """The terms that no other one contains. Together they can do all that the whole set can."""
    distinct = sorted(set(terms), key=lambda term: (len(term), term))
    return [a for a in distinct if not any(set(a) < set(b) for b in distinct)]


def absorbed(terms: Sequence[Term], modes: int) -> list[int]:
    """The modes on which an offset can take up the mean of the loadings."""
    return [mode for mode in range(modes) if tuple(without(range(modes), mode)) in terms]


def independent_entries(terms: Iterable[Term], shape: Sequence[int]) -> int:
    """How many numbers it takes to give the sum of the terms."""
    inside = {s for term in terms for n in range(len(term) + 1) for s in combinations(term, n)}
    return sum(prod(shape[mode] - 1 for mode in subset) for subset in inside)


def margin(term: Term, *factors: Array) -> Array:
    """The product of the arrays, summed over all modes but those of the term."""
    modes = list(range(factors[0].ndim))
    sums = np.einsum(*(part for factor in factors for part in (factor, modes)), list(term))
    return sums[tuple(slice(None) if mode in term else None for mode in modes)]


def added(parts: Sequence[Array]) -> Array:
    """The sum of the terms."""
    if len(parts) < 2:
        return parts[0] if parts else np.zeros(())
    total = np.empty(np.broadcast_shapes(*(part.shape for part in parts)))
    np.add(parts[0], parts[1], out=total)
    for part in parts[2:]:
        total += part
    return total


class Additive:
    """The terms on an array of some shape. ``weights`` is None if all cells count alike."""

    def __init__(self, terms: Iterable[Term], shape: Sequence[int], weights: Array | None) -> None:
        self.terms, self.shape = widest(terms), tuple(shape)
        self.weights = None
        if weights is not None:
            self.weights = np.ascontiguousarray(np.broadcast_to(weights, shape), dtype=float)
        self.masses = [self._mass(term) for term in self.terms]
        self._inverses = [np.divide(1, m, out=np.zeros(m.shape), where=m > 0) for m in self.masses]
        self._last: Array | None = None
        self._links: dict[tuple[int, int], Array] = {}
        if weights is not None:
            for (a, first), (b, second) in combinations(enumerate(self.terms), 2):
                both = self._mass(tuple(sorted({*first, *second})))
                self._links[a, b] = self._links[b, a] = both

    def _mass(self, term: Term) -> Array:
        if self.weights is not None:
            return margin(term, self.weights)
        shape = [size if mode in term else 1 for mode, size in enumerate(self.shape)]
        return np.full(shape, prod(self.shape) / prod(shape))

    def with_terms(self, terms: Iterable[Term]) -> "Additive":
        """Other terms on the same cells."""
        return Additive(terms, self.shape, self.weights)

    @property
    def count(self) -> int:
        """How many cells count."""
        return prod(self.shape) if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def parameters(self) -> int:
        """How many independent numbers the terms hold, if no cell is missing."""
        return independent_entries(self.terms, self.shape)

    def squares(self, values: Array) -> float:
        """Σ w x²."""
        return float(np.vdot(values, values if self.weights is None else values * self.weights))

    def size(self, parts: Sequence[Array]) -> float:
        """The terms' own Σ w x², which with equal weights is that of their fitted sum."""
        return float(sum(np.vdot(own, own * mass) for own, mass in zip(parts, self.masses)))

    def fitted(self, values: Array) -> list[Array]:
        """The terms whose sum is nearest to the values, which must all be finite.

        With equal weights, they may have length one along the modes on which they are constant.
        """
        if self.weights is not None:
            return self.from_sums([margin(term, values, self.weights) for term in self.terms])
        sums = [margin(term, values) for term in self.terms]
        return self.from_sums([s * (m * s.size / values.size) for s, m in zip(sums, self.masses)])

    def from_sums(self, sums: Sequence[Array]) -> list[Array]:
        """The same, given each term's ``margin`` of the weighted values."""
        if self._links:
            return self._solved(sums)
        # With equal weights, what the terms do not share is orthogonal, so one round is exact.
        parts: list[Array] = []
        for term, own, inverse in zip(self.terms, sums, self._inverses):
            across = tuple(without(range(len(self.shape)), *term))
            parts.append(own * inverse - added([p.mean(across, keepdims=True) for p in parts]))
        return parts

    def _solved(self, sums: Sequence[Array]) -> list[Array]:
        """The last term follows from the others, so conjugate gradients need only find those."""
        from scipy.sparse.linalg import LinearOperator, cg

        last, roots = len(sums) - 1, [np.sqrt(inverse) for inverse in self._inverses[:-1]]
        edges = [0, *accumulate(root.size for root in roots)]

        def linked(a: int, parts: Sequence[Array]) -> Array:
            others = without(range(len(parts)), a)
            return added([margin(self.terms[a], self._links[a, b], parts[b]) for b in others])

        def completed(vector: Array, given: Array | float) -> list[Array]:
            parts = [vector[a:b].reshape(r.shape) * r for a, b, r in zip(edges, edges[1:], roots)]
            return [*parts, (given - linked(last, parts)) * self._inverses[last]]

        def packed(parts: Iterable[Array]) -> Array:
            return np.concatenate([(part * root).ravel() for part, root in zip(parts, roots)])

        def normal(vector: Array) -> Array:
            parts = completed(vector, 0.0)
            return packed(parts[a] * self.masses[a] + linked(a, parts) for a in range(last))

        alone = sums[last] * self._inverses[last]
        left = packed(
            sums[a] - margin(self.terms[a], self._links[a, last], alone) for a in range(last)
        )
        system = LinearOperator((edges[-1], edges[-1]), normal, dtype=float)
        slack = PRECISION * np.sqrt(np.sum(packed(sums) ** 2) + np.vdot(alone, sums[last]))
        # From one sweep to the next the answer hardly changes.
        self._last = cg(system, left, self._last, rtol=0.0, atol=slack + TINY)[0]
        return completed(self._last, sums[last])


def apportioned(
    given: dict[Term, Array], terms: Sequence[Term], shape: Sequence[int], weights: Array | None
) -> list[Array]:
    """The same sum over the terms, of which the earlier ones take all that they can.

    So each term has mean zero wherever it overlaps an earlier one. An entry without any cell that
    counts is NaN.
    """
    known = {term: Additive([term], shape, weights).masses[0] > 0 for term in terms}
    parts = {term: np.where(known[term], given.get(term, 0.0), 0.0) for term in terms}
    for place, term in reversed(list(enumerate(terms))):
        takers = {tuple(m for m in term if m in other): other for other in terms[:place][::-1]}
        shared = Additive(takers, known[term].shape, None if known[term].all() else known[term])
        for overlap, part in zip(shared.terms, shared.fitted(parts[term])):
            parts[term] = parts[term] - part
            parts[takers[overlap]] = parts[takers[overlap]] + part
    return [np.where(known[term], parts[term], np.nan) for term in terms]
