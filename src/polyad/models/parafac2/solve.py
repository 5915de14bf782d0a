"""From the data to the best state: compress, start, search and polish."""

import numpy as np

from polyad.engine import Als, Auto, Monitor, Rule, Search, StandIn, State, search
from polyad.engine.problem import choose, take
from polyad.models.multilinear.solve import EXACT_SEARCH_COST
from polyad.models.options import Options
from polyad.models.parafac2 import starts
from polyad.models.parafac2.coupled import Coupled
from polyad.models.parafac2.direct import Direct, Profiled
from polyad.models.parafac2.multipliers import SLACK, Multipliers
from polyad.models.parafac2.relay import Relay, Shortlist
from polyad.models.parafac2.signs import CLEAR_GAIN
from polyad.models.parafac2.slabs import Slabs
from polyad.models.parafac2.small import compressed, few_samples, triangular


def _free_starts(
    problem: Profiled,
    options: Options,
    blind: bool,
    freedom: float,
    relay: Relay,
    rng: np.random.Generator,
    varied: bool,
) -> tuple[Slabs, Direct, State, bool]:
    """The compressed slabs, the free problem on their triangles, and its starts.

    With ``varied``, half of those stop early. The last value says that they were found on a few
    samples of many.
    """
    core = compressed(problem.slabs, problem.rank, rng)
    free = starts.loosened(triangular(core), problem.blocks)
    few = few_samples(free.slabs, problem.rank)
    first = free if few is None else starts.loosened(few, problem.blocks)
    freedom *= len(first.slabs.layout.present) / len(core.layout.present)
    drawn = starts.drawn(first.slabs, problem.rank, options.starts, rng, blind)
    # Gauss-Newton steps from random values would scatter the signs of the scores.
    early = relay.attempt(first, Als(), drawn, starts.EARLY_RULE)[0].state
    state = starts.settled(relay, first, early, freedom, rng)
    state = _alternately(state, early) if varied else state
    return core, free, state if few is None else starts.on_all_samples(free, state), few is not None


def _alternately(first: State, second: State) -> State:
    return tuple(choose(np.arange(len(a)) % 2 == 0, a, b) for a, b in zip(first, second))


def solve_direct(
    problem: Direct, options: Options, blind: bool, freedom: float, monitor: Monitor | None
) -> Search:
    """The best of several starts. ``freedom`` is that of the residuals."""
    rng, blocks = np.random.default_rng(options.seed), problem.blocks
    relay = Relay(options.starts, options.max_iter // 2, monitor)
    uniform, stand_in, shortlist = problem.slabs.layout.uniform, None, None
    # Filled-in cells can mislead the starts, so avoid them where time allows.
    direct = not uniform and options.starts * problem.sweep_cost() <= EXACT_SEARCH_COST / 10
    core, free, state, many = _free_starts(problem, options, blind, freedom, relay, rng, direct)
    if any(block.constraints for block in blocks):
        state = starts.arranged(state, blocks, rng)
    longer = Direct(core, blocks)

    def lift(state: State) -> State:
        return longer.sweep(state).state

    rough, state = (problem, lift(state)) if direct else (Direct(free.slabs, blocks), state)
    if many:
        point = relay.attempt(rough, Als(), state, starts.EARLY_RULE)[0]
        shortlist = Shortlist(point)
        state = take(point.state, shortlist.kept)
    if direct:
        point = problem.sweep(state)
        least = CLEAR_GAIN * point.loss.min() / freedom
        state = relay.settle(problem, point.state, starts.FIRST_RULE, least).state
    else:
        stand_in = StandIn(rough, lift, faithful=uniform)
        if many:
            point = relay.settle(rough, state, starts.FIRST_RULE)
            state = starts.plainest(relay, rough, point, freedom)
    rule = Rule(
        options.tol, 1 if relay.interrupted else options.max_iter - min(relay.steps, relay.limit)
    )
    found = search(problem, Auto(), state, rule, stand_in=stand_in, monitor=relay.progress)
    return relay.ended(found if shortlist is None else shortlist.of_all(found))


def solve_coupled(
    problem: Coupled, options: Options, blind: bool, freedom: float, monitor: Monitor | None
) -> Search:
    """The best of several starts, with a constraint on the varying mode."""
    rng, blocks = np.random.default_rng(options.seed), problem.blocks
    first = Relay(options.starts, options.max_iter // 2, monitor)
    # The free optimum can be far from every feasible one, so half the starts stop short of it.
    core, free, state, _ = _free_starts(problem, options, blind, freedom, first, rng, True)
    rough = Coupled(core, blocks, problem.varying)
    state = starts.coupled_starts(rough, Direct(core, free.blocks).sweep(state).state, rng)
    method = Multipliers(options.starts, options.max_iter, monitor, SLACK)
    method.interrupted = first.interrupted
    method.approach(rough, state)
    return method.finish(
        [rough, problem] if problem.slabs.layout.uniform else [problem], options.tol
    )
