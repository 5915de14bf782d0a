"""Which dependencies the loadings of a fit suggest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from polyad.cells import Cells
from polyad.diagnostics.squares import squares_by_level
from polyad.linalg import TINY, Array, norms, product, unit_rows, without
from polyad.models.paralind_fit import ParalindFit


def level_weights(cells: Cells) -> list[Array]:
    """For each mode, how much each level counts in the loss, up to a factor."""
    if cells.weights is None:
        return [counts / counts.max() for counts in cells.counts]
    sums = squares_by_level(0 * cells.values + 1, cells.weights, range(cells.values.ndim))
    return [own / own.max() for own in sums]


def plain_factors(fit: ParalindFit) -> list[Array]:
    """The (component, level) loadings, with zeros on the levels that hold no data."""
    return [np.nan_to_num(factor) for factor in fit._factors()]


@dataclass(frozen=True)
class Relation:
    """Coefficients that combine a mode's profiles to nearly nothing."""

    coefficients: Array
    cost: float
    """The rise in the loss from making that exact while the other modes are held."""


class ModeView:
    """One mode of a fit as a least-squares problem in its profiles, with the other modes held."""

    def __init__(
        self,
        fit: ParalindFit,
        mode: int,
        weights: Sequence[Array],
        factors: Sequence[Array] | None = None,
    ) -> None:
        self._fit, self._mode, self._weights = fit, mode, weights
        self.factors = factors = factors or plain_factors(fit)
        weighted = [factor * np.sqrt(own) for factor, own in zip(factors, weights)]
        self.matrix = fit._dependencies().get(mode, np.eye(fit.rank))
        unmix = np.linalg.pinv(self.matrix.T)
        self._profiles, own = unmix @ factors[mode], unmix @ weighted[mode]
        self._lengths = norms(own) + TINY
        self._cosines = unit_rows(own) @ unit_rows(own).T
        mixing = self._lengths[:, None] * self.matrix
        gram = mixing @ product([f @ f.T for f in without(weighted, mode)]) @ mixing.T
        # The weights are known only up to a factor, which the explained sum of squares supplies.
        gram *= max(fit.record.total - fit.loss, TINY) / ((gram * self._cosines).sum() + TINY)
        gram += (1e-13 * gram.trace() + TINY) * np.eye(len(gram))
        self._root, self._inverse = np.linalg.cholesky(gram), np.linalg.inv(gram)
        self.energies = np.linalg.svd(self._root.T @ unit_rows(own), compute_uv=False) ** 2
        """What each direction of the mode adds to the model's sum of squares, largest first."""

    def rotated(self, rotations: Sequence[tuple[Array, list[int]]]) -> "ModeView":
        """The same fit, turned so that its cheapest relation takes one member of each set.

        Components that can rotate come out as arbitrary mixtures, which hide a short relation.
        """
        [weakest] = self.relations(len(self.matrix), 1)
        by_component = (weakest.coefficients / self._lengths) @ self.matrix
        factors = [factor.copy() for factor in self.factors]
        for members, modes in rotations:
            if self._mode in modes:
                turn = np.linalg.qr(by_component[members, None], mode="complete")[0].T
                for mode in modes:
                    factors[mode][members] = turn @ factors[mode][members]
        return ModeView(self._fit, self._mode, self._weights, factors)

    def relations(self, members: int, most: int) -> list[Relation]:
        """The cheapest relations among so many profiles, out of all such sets."""
        sets = list(combinations(range(len(self.matrix)), members))
        return self._cheapest(np.array(sets), most) if sets else []

    def long_relations(self, least: int) -> Iterator[Relation]:
        """A relation of each length down to ``least``, by leaving out one profile at a time."""
        sets = np.arange(len(self.matrix))[None]
        while sets.shape[1] >= least:
            yield (best := self._cheapest(sets, 1)[0])
            kept = np.flatnonzero(best.coefficients).tolist()
            sets = np.array(list(combinations(kept, len(kept) - 1)))

    def _cheapest(self, sets: Array, most: int) -> list[Relation]:
        """For profiles A and Gram matrix G, a relation v costs |Aᵀv|² / vᵀG⁻¹v."""
        cells = sets[:, :, None], sets[:, None]
        spread, axes = np.linalg.eigh(self._inverse[cells])
        whiten = axes / np.sqrt(np.maximum(spread, 1e-15 * spread[:, -1:]))[:, None]
        costs, vectors = np.linalg.eigh(whiten.mT @ self._cosines[cells] @ whiten)
        found = []
        for place in np.argsort(costs[:, 0], kind="stable")[:most]:
            own, coefficients = whiten[place] @ vectors[place, :, 0], np.zeros(len(self.matrix))
            # A member that is not needed stays one, so that the relation keeps its length.
            coefficients[sets[place]] = np.copysign(
                np.maximum(abs(own / abs(own).max()), 1e-4), own
            )
            found.append(Relation(coefficients, float(costs[place, 0])))
        return found

    def imposed(self, relation: Relation) -> tuple[Array, Array]:
        """H with one profile fewer, and the nearest (component, level) loadings that obey it."""
        v = relation.coefficients
        # A profile whose sign stands alone is a sum of the others; any other is a difference.
        company = (np.sign(v)[:, None] == np.sign(v)).sum(axis=1)
        gone = int(np.argmax(abs(v) - 2 * np.where(v == 0, np.inf, company)))
        rewrite = np.eye(len(v))
        rewrite[:, gone] = -v / v[gone]
        mixing, unit = self._lengths[:, None] * self.matrix, self._profiles / self._lengths[:, None]
        pull = self._inverse @ v
        nearest = unit - np.outer(pull, v @ unit) / (v @ pull)
        return np.delete(rewrite, gone, axis=0) @ mixing, mixing.T @ nearest


def groupings(components: int, profiles: int, largest: int) -> Iterator[list[int]]:
    """The ways to split components into so many groups of at most ``largest``, evenest first."""
    if profiles == 0:
        yield []
        return
    for size in range(-(-components // profiles), min(largest, components - profiles + 1) + 1):
        for rest in groupings(components - size, profiles - 1, size):
            yield [size, *rest]
