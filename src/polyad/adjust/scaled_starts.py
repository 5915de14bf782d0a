"""Find a model with optimal scaling: fit first guesses at the transformations, then settle."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from polyad.adjust.offsetting import Offsetting, offsetting_of
from polyad.adjust.rescaling import Rescaling, ScaledWork
from polyad.adjust.scaling import Kind
from polyad.adjust.starts import FIRST_STEPS, GROWING, Searcher, Solution
from polyad.engine import Rule, Search, StopReason
from polyad.errors import InputError
from polyad.linalg import Array

ROUGH = Rule(tol=1e-4, max_iter=30)
"""Enough for a first guess at the transformations, which the joint sweeps will leave anyway."""
CANDIDATES = 2
"""The rough fits that are settled first. The others wait to see whether those converge."""
ALIKE = 2e-3
"""Rough fits whose losses differ by less than this share are taken to be the same."""
CONFIRMATIONS = 3
"""Random quantifications are tried until this many have led to the best solution."""

Starter = Callable[[Searcher, Offsetting], Iterator[tuple[Solution, bool]]]
"""The candidates for a model with offsets, and whether each is known to be the best."""


def require_scalable(rescaling: Rescaling) -> None:
    """Raise if the values leave the transformations nothing to go by."""
    if not rescaling.total:
        raise InputError("all values are equal within each set, so nothing is left for components")
    for own in rescaling.quantifiers:
        if own.kind == Kind.NOMINAL and 2 * len(own.sets.original) > len(own.sets.cells):
            raise InputError(
                f"the nominal sets have {len(own.sets.original)} distinct values in "
                f"{len(own.sets.cells)} cells, so any model would fit them; use the ordinal level"
            )


@dataclass(frozen=True)
class ScaledSearch:
    """The criterion of the scaling decides between all that the model's own search finds."""

    searcher: Searcher
    rescaling: Rescaling
    starter: Starter

    def from_start(self) -> Solution:
        """The solution to which a given start leads."""
        found = self._fitted(self.rescaling.start, 1)[0].found
        return self.searcher.settled(found, self.rescaling)

    def best(self, starts: int, seed: int) -> Solution:
        """The best solution that can be found."""
        nominal = any(own.kind == Kind.NOMINAL for own in self.rescaling.quantifiers)
        if nominal:
            first = [self._drawn(starts, np.random.default_rng(seed))]
        else:
            first = self._fitted(self.rescaling.start, CANDIDATES)
        best = self._settled(first)
        if not (nominal or best.final or self._on_course(best.found)):
            best = self._settled(self._fitted(self.rescaling.start, None)[len(first) :], best)
        if not best.final:
            # Other solutions may have come into view now that the data are on their proper scale.
            held = self.rescaling.misfit(self.searcher.plan, best.found.state, best.work)
            better = [s for s in self._fitted(_scaled(best), 1) if s.loss < held * (1 - ALIKE)]
            best = self._settled(better, best)
        return self.searcher.finished(best, self.rescaling)

    def _on_course(self, found: Search) -> bool:
        """Whether it has converged, or is merely slow, as multilinear models are at low noise."""
        slow = found.stop_reason == StopReason.MAX_ITER and found.growth.max() < GROWING
        return found.stop_reason == StopReason.CONVERGED or (slow and not self.searcher.fragile)

    @property
    def _rough(self) -> Searcher:
        rule = self.searcher.rule
        rule = Rule(max(rule.tol, ROUGH.tol), min(rule.max_iter, ROUGH.max_iter))
        return replace(self.searcher, rule=rule)

    def _fitted(self, values: Array, most: int | None) -> list[Solution]:
        """Distinct rough fits of some scaled values."""
        self.rescaling.latest[0], found = values, list[Solution]()
        candidates = self.starter(self._rough, offsetting_of(values, self.rescaling.joint))
        for solution, sure in islice(candidates, most):
            if solution.final:
                return [solution]
            if all(abs(solution.loss - other.loss) > ALIKE * other.loss for other in found):
                found.append(solution)
            if sure:
                break
        return found

    def _settled(self, starts: list[Solution], *known: Solution) -> Solution:
        solutions = list(known)
        for start in starts:
            if not any(solution.final for solution in solutions):
                solutions.append(self.searcher.settled(start.found, self.rescaling, FIRST_STEPS))
        return min(solutions, key=Solution.ranking)

    def _tried(self, values: Array) -> Solution:
        return self._rough.settled(self._fitted(values, 1)[0].found, self.rescaling)

    def _drawn(self, starts: int, rng: np.random.Generator) -> Solution:
        """Nominal categories have no order to start from, so they get random values."""
        tried: list[Solution] = []
        for _ in range(starts):
            tried.append(self._tried(self.rescaling.drawn(rng)))
            best = min(tried, key=Solution.ranking)
            if best.final or sum(s.loss <= best.loss * (1 + ALIKE) for s in tried) >= CONFIRMATIONS:
                break
        if best.final:
            return best
        # Where the model can turn a set over at no cost, all seeds should turn it the same way.
        upright = self._tried(self.rescaling.upright(_scaled(best)))
        return upright if upright.final or upright.loss <= best.loss * (1 + ALIKE) else best


def _scaled(solution: Solution) -> Array:
    assert isinstance(solution.work, ScaledWork)
    return solution.work.scaled
