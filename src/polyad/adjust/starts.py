"""Find a model with offsets: search on data that the offsets cannot disturb, then settle."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod

import numpy as np

from polyad.adjust.additive import Additive, Term, added
from polyad.adjust.offsetting import Offsetting
from polyad.adjust.problem import Adjusted, Adjustment, Searching, Work, settle
from polyad.engine import Monitor, Rule, Search, State, StopReason
from polyad.engine.loop import EXACT_SHARE
from polyad.engine.search import AGREEMENT
from polyad.linalg import Array, without

MOST_CENTRINGS, MOST_NEW_SEARCHES = 2, 3
"""Each costs as much as a whole plain fit."""
SIGNIFICANT = 4.0
"""Standard errors by which a loss may exceed what noise would give."""
FIRST_STEPS = 150
"""The steps that a candidate gets before the others have their turn."""
GROWING = 1.1
"""Components that grew by this factor at the end of their way may be running away."""
AT_REST, STRICT_TOL = 0.01, 1e-14
"""They are not, if they change by less than this share on the way to that tolerance."""
MODEST = 4.0
"""The size of a component, against the variation in the data, up to which it may be at rest."""


@dataclass(frozen=True)
class Solution:
    """A search, with the state and the verdict of its winner once that has settled."""

    found: Search
    work: Work

    @property
    def loss(self) -> float:
        """The winner's criterion."""
        return float(self.found.loss[self.found.winner])

    @property
    def final(self) -> bool:
        """Whether nothing more should be tried."""
        return self.found.stop_reason in (StopReason.EXACT, StopReason.INTERRUPTED)

    def ranking(self) -> tuple[bool, float]:
        """Lower is better."""
        return not self.final, self.loss


Relaxed = Callable[[Term], tuple[Search, float]]
"""A start from the fit without constraints on some modes, and the loss of that fit."""


@dataclass(frozen=True)
class Searcher:
    """A model with its settings. ``free`` lists the modes that have no constraint.

    Data that are centred across one of the ``fragile`` modes no longer follow the model.
    """

    plan: Searching
    free: Sequence[int]
    rule: Rule
    monitor: Monitor | None
    fragile: Sequence[int]

    def settled(self, found: Search, adjustment: Adjustment, steps: int | None = None) -> Solution:
        """Take the winner of a search on to the joint problem."""
        interrupted = found.stop_reason == StopReason.INTERRUPTED
        steps = 1 if interrupted else min(steps or self.rule.max_iter, self.rule.max_iter)
        rule, monitor = Rule(self.rule.tol, steps), None if interrupted else self.monitor
        end, work = settle(self.plan, adjustment, found.state, rule, monitor)
        reason = StopReason.INTERRUPTED if interrupted else end.stop_reason
        # The other starts stay as far behind, in proportion, as they were in the search.
        behind = found.loss / max(found.loss[found.winner], EXACT_SHARE * adjustment.total)
        joined = replace(
            end,
            stop_reason=reason,
            winner=found.winner,
            loss=end.loss[0] * np.where(found.agrees, 1.0, behind),
            iterations=np.where(found.agrees, end.iterations[0], found.iterations),
            reasons=np.where(found.agrees, reason, StopReason.BEHIND),
            agrees=found.agrees,
        )
        return Solution(joined, work)

    def searched(self, adjustment: Adjustment, values: Array) -> Search:
        """The model's own search on some working data."""
        return self.plan.search(adjustment.operand(values), self.monitor)

    def finished(self, best: Solution, adjustment: Adjustment) -> Solution:
        """A solution that has only had its first steps, with all that it may have."""
        if best.found.stop_reason == StopReason.MAX_ITER:
            best = self._continued(best, adjustment, self.rule.max_iter)
        if best.found.stop_reason == StopReason.CONVERGED and best.found.growth.max() > GROWING:
            return self._at_rest(best, adjustment) or best
        return best

    def _at_rest(self, solution: Solution, adjustment: Adjustment) -> Solution | None:
        """Components grow on the way to a flat optimum too, but there they come to rest."""
        problem = Adjusted(self.plan, adjustment, len(solution.found.state))
        # Large components stop as well, but only because rounding hides what they would gain.
        if problem.sweep(solution.found.state).sizes.max() > MODEST:
            return None
        strict = replace(self, rule=Rule(min(self.rule.tol, STRICT_TOL), self.rule.max_iter))
        more = strict._continued(solution, adjustment, FIRST_STEPS)
        resting = abs(more.found.growth - 1).max() < AT_REST
        converged = more.found.stop_reason == StopReason.CONVERGED
        return more if more.final or (resting and converged) else None

    def _continued(self, solution: Solution, adjustment: Adjustment, most: int) -> Solution:
        found = solution.found
        taken = int(found.iterations[found.winner])
        if taken >= self.rule.max_iter:
            return solution
        more = self.settled(found, adjustment, min(most, self.rule.max_iter - taken))
        steps = more.found.iterations + taken * found.agrees
        return replace(more, found=replace(more.found, iterations=steps))

    def best(self, candidates: Iterable[tuple[Solution, bool]], offsetting: Offsetting) -> Solution:
        """The best solution of several. The first that is known to be that ends the search."""
        tried = []
        for solution, sure in candidates:
            if solution.final or (sure and solution.found.stop_reason == StopReason.CONVERGED):
                return solution
            tried.append(solution)
        best = self._confirmed(min(tried, key=Solution.ranking), offsetting)
        return self.finished(best, offsetting)

    def _confirmed(self, best: Solution, adjustment: Adjustment) -> Solution:
        """The solution, or a better one that the model's own search finds on its working data."""
        for _ in range(MOST_NEW_SEARCHES):
            if best.final:
                break
            found = self.searched(adjustment, best.work.values)
            held = adjustment.misfit(self.plan, best.found.state, best.work)
            if found.stop_reason == StopReason.INTERRUPTED:
                return self.settled(found, adjustment)
            if found.loss[found.winner] > held * (1 - 100 * AGREEMENT):
                break
            best = min(best, self.settled(found, adjustment, FIRST_STEPS), key=Solution.ranking)
        return best

    def candidates(
        self, offsetting: Offsetting, relaxed: Relaxed
    ) -> Iterator[tuple[Solution, bool]]:
        """Solutions from ever less promising data, and whether each is known to be the best."""
        additive = offsetting.additive
        shape = additive.shape
        options = sorted(centrings(additive), key=lambda own: len(set(own) - set(self.free)))
        for across in options[:MOST_CENTRINGS] if additive.terms else ():
            if set(across) <= set(self.free):
                solution, sure = self._centred(offsetting, across)
                yield solution, sure and not set(across) & set(self.fragile)
            elif across is options[0]:
                start, bound = relaxed(modes := tuple({mode for own in options for mode in own}))
                solution = self.settled(start, offsetting, FIRST_STEPS)
                # A constraint that is true costs no more than the noise that it keeps out.
                slack = SIGNIFICANT * sum(shape[mode] for mode in modes) / prod(shape)
                yield solution, solution.loss <= bound * (1 + slack)
        guesses = [offsetting.centred, *([above_floor(offsetting)] if additive.terms else [])]
        if len(self.free) < len(shape) and additive.terms:
            guesses.append(offsetting.centred + added(offsetting.means))
        for values in guesses:
            yield self.settled(self.searched(offsetting, values), offsetting, FIRST_STEPS), False

    def _centred(self, offsetting: Offsetting, across: Term) -> tuple[Solution, bool]:
        """Centring across modes removes the offsets and keeps a multilinear structure intact.

        Its loss bounds the joint one from below. If that is higher only by the noise which the
        centring took away as well, there is nothing better to find.
        """
        additive, wider = offsetting.additive, centring(offsetting, across)
        found = self.searched(wider, wider.centred)
        bound = float(found.loss[found.winner])
        if wider is offsetting:
            shared = offsetting.shared(self.plan, found.state)
            if additive.size(shared) <= self.rule.tol * bound + EXACT_SHARE * offsetting.total:
                return Solution(found, Work(offsetting.centred, offsetting.means)), True
        for mode in set(across) - set(offsetting.absorbed):
            found = replace(found, state=self._with_means(found.state, offsetting, mode))
        solution = self.settled(found, offsetting, FIRST_STEPS)
        extra = wider.additive.parameters - additive.parameters
        spare = max(additive.count - wider.additive.parameters, 1)
        usual = extra + SIGNIFICANT * np.sqrt(2 * extra * (1 + extra / spare))
        # With all cells, only a model that the centring has broken can do better than the bound.
        intact = additive.weights is not None or solution.loss >= bound * (1 - AGREEMENT)
        return solution, intact and solution.loss <= bound * (1 + usual / spare + AGREEMENT)

    def _with_means(self, state: State, offsetting: Offsetting, mode: int) -> State:
        """The state with the means that centring took from the loadings of a mode.

        One sweep on data that are centred across other modes shows them. Left to the joint
        problem, they would come back slowly, and often by way of a worse optimum.
        """
        plan = self.plan
        options = [own for own in centrings(offsetting.additive) if mode not in own]
        if not (options := [own for own in options if set(own) <= set(self.free)]):
            return state
        shown = plan.centred(state, options[0])
        wider = centring(offsetting, options[0])
        operand = wider.operand(wider.renewed(plan, shown).data)
        shown = plan.problem(operand).sweep(shown).state
        parts = zip(plan.centred(state, [mode]), shown, plan.centred(shown, [mode]))
        return tuple(own + (whole - centred) for own, whole, centred in parts)


def centring(offsetting: Offsetting, across: Term) -> Offsetting:
    """The same data, with an offset for each fibre along these modes."""
    modes = range(len(offsetting.additive.shape))
    return offsetting.widened([tuple(without(modes, mode)) for mode in across])


def centrings(additive: Additive) -> list[Term]:
    """The smallest sets of modes along one of which each term is constant; long modes first."""
    shape = additive.shape
    modes = [mode for mode, size in enumerate(shape) if size > 1]
    found: list[Term] = []
    for count in range(1, len(modes) + 1):
        for across in combinations(modes, count):
            removes = all(set(across) - set(term) for term in additive.terms)
            if removes and not any(set(smaller) <= set(across) for smaller in found):
                found.append(across)
    return sorted(found, key=lambda across: sum(1 / (shape[mode] - 1) for mode in across))


def above_floor(offsetting: Offsetting) -> Array:
    """The data less offsets that lie at their bottom, which suits non-negative components."""
    additive = offsetting.additive
    values = offsetting.centred + added(offsetting.means)
    seen = True if additive.weights is None else additive.weights > 0
    for term in additive.terms:
        across = tuple(without(range(values.ndim), *term))
        values = values - values.min(across, keepdims=True, where=seen, initial=values.max())
    return values
