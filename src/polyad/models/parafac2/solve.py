"""From the data to the best state: compress, start, search and polish."""

from collections.abc import Sequence

import numpy as np

from polyad.engine import Als, Auto, Monitor, Rule, Search, StandIn, State, StopReason, search
from polyad.engine.loop import EXACT_SHARE
from polyad.engine.problem import choose
from polyad.linalg import TINY, Array
from polyad.models.multilinear.solve import EXACT_SEARCH_COST
from polyad.models.options import Options
from polyad.models.parafac2 import starts
from polyad.models.parafac2.coupled import OWN, Coupled, lagrangian
from polyad.models.parafac2.direct import Direct, Profiled
from polyad.models.parafac2.relay import Relay
from polyad.models.parafac2.signs import CLEAR_GAIN
from polyad.models.parafac2.slabs import Held, Slabs, mixed
from polyad.models.parafac2.small import compressed, triangular

AGREED = 1e-4
"""How closely the cross-products are promised to agree."""
ROUGH_GAP, FINAL_GAP = 3e-2, 2e-6
SLACK_RULE = Rule(tol=1e-3, max_iter=20)
SAME_SOLUTION = 1e-3
FIRM = 0.5
"""The first strength of the springs for a start that should not stray."""


def _free_starts(
    problem: Profiled,
    options: Options,
    blind: bool,
    freedom: float,
    relay: Relay,
    rng: np.random.Generator,
) -> tuple[Slabs, Direct, State, State]:
    """The compressed slabs, the free problem on their triangles, and its starts early and late."""
    core = compressed(problem.slabs, problem.rank, rng)
    free = starts.loosened(triangular(core), problem.blocks)
    drawn = starts.drawn(free.slabs, problem.rank, options.starts, rng, blind)
    # Gauss-Newton steps from random values would scatter the signs of the scores.
    early = relay.attempt(free, Als(), drawn, starts.FEW_SWEEPS)[0].state
    return core, free, early, starts.settled(relay, free, early, freedom, rng)


def _alternately(first: State, second: State) -> State:
    return tuple(choose(np.arange(len(a)) % 2 == 0, a, b) for a, b in zip(first, second))


def solve_direct(
    problem: Direct, options: Options, blind: bool, freedom: float, monitor: Monitor | None
) -> Search:
    """The best of several starts. ``freedom`` is that of the residuals."""
    rng, blocks = np.random.default_rng(options.seed), problem.blocks
    relay = Relay(options.starts, options.max_iter // 2, monitor)
    core, free, early, state = _free_starts(problem, options, blind, freedom, relay, rng)
    uniform, stand_in = problem.slabs.layout.uniform, None
    # Filled-in cells can mislead the starts, so avoid them where time allows.
    direct = not uniform and options.starts * problem.sweep_cost() <= EXACT_SEARCH_COST / 10
    state = _alternately(state, early) if direct else state
    if any(block.constraints for block in blocks):
        state = starts.arranged(state, blocks, rng)
    longer = Direct(core, blocks)

    def lift(state: State) -> State:
        return longer.sweep(state).state

    if direct:
        relay.owners = np.arange(options.starts)
        relay.run(problem, Auto(), lift(state), starts.FIRST_RULE)
        if blocks[0].free:
            relay.try_signs(
                problem, starts.FIRST_RULE, relay.point.loss.min() * CLEAR_GAIN / freedom
            )
        state = relay.point.take(relay.owners).state
    else:
        stand_in = StandIn(Direct(free.slabs, blocks), lift, faithful=uniform)
    rule = Rule(
        options.tol, 1 if relay.interrupted else options.max_iter - min(relay.steps, relay.limit)
    )
    return relay.ended(
        search(problem, Auto(), state, rule, stand_in=stand_in, monitor=relay.progress)
    )


def solve_coupled(
    problem: Coupled, options: Options, blind: bool, freedom: float, monitor: Monitor | None
) -> Search:
    """The best of several starts, with a constraint on the varying mode."""
    rng, blocks = np.random.default_rng(options.seed), problem.blocks
    first = Relay(options.starts, options.max_iter // 2, monitor)
    core, free, early, state = _free_starts(problem, options, blind, freedom, first, rng)
    # The free optimum can be far from every feasible one, so half the starts stop short of it.
    state = _alternately(state, early)
    rough = Coupled(core, blocks, problem.varying)
    state = starts.coupled_starts(rough, Direct(core, free.blocks).sweep(state).state, rng)
    relay = Relay(options.starts, options.max_iter, monitor)
    relay.interrupted = first.interrupted
    relay.run(rough, Als(), state, SLACK_RULE)
    relay.approach(rough, ROUGH_GAP)
    return finish_coupled(
        relay, [rough, problem] if problem.slabs.layout.uniform else [problem], options.tol
    )


def continue_coupled(
    problem: Coupled, state: State, rule: Rule, monitor: Monitor | None = None
) -> Search:
    """The optimum that one state of ``Direct`` leads to."""
    frames, mixing, *factors = state
    relay = Relay(1, rule.max_iter, monitor, FIRM)
    started = problem.started(mixed(mixing, frames), factors, FIRM, mixing)
    relay.run(problem, Als(), started, SLACK_RULE)
    return finish_coupled(relay, [problem], rule.tol)


def finish_coupled(relay: Relay, problems: Sequence[Coupled], tol: float) -> Search:
    """Take the best start of the relay to the optimum of each problem in turn."""
    owners, rough, steps = relay.owners, np.maximum(lagrangian(relay.point), 0.0), relay.steps
    best = int(rough.argmin())
    relay.follow(np.full(len(rough), best))
    for problem in problems:
        before = relay.point.sizes[0]
        relay.run(problem, Als(), relay.point.state, Rule(tol, 1))
        closed = relay.close(problem, tol, FINAL_GAP)
    state, total = relay.point.state, problem.total
    loss = real_loss(problem, state)[0]
    reason = StopReason.EXACT if loss <= EXACT_SHARE * total else StopReason.CONVERGED
    if relay.reasons[0] == StopReason.DEGENERATE:
        reason = StopReason.DEGENERATE
    elif not closed and (relay.spent or problem.gap(state)[0] > AGREED):
        reason = StopReason.INTERRUPTED if relay.interrupted else StopReason.MAX_ITER
    agrees = rough[owners] <= rough[best] * (1 + SAME_SOLUTION) + 1e-10 * total
    return Search(
        state=state,
        stop_reason=reason,
        growth=(relay.point.sizes[0] + TINY) / (before + TINY),
        winner=int(np.flatnonzero(owners == best)[0]),
        loss=np.where(agrees, loss, np.maximum(rough[owners], loss)),
        iterations=np.where(agrees, relay.steps, steps),
        reasons=np.array([reason if own else StopReason.BEHIND for own in agrees], dtype=object),
        agrees=agrees,
    )


def real_loss(problem: Coupled, state: State) -> Array:
    """The loss without the springs."""
    return Held(problem.slabs, state[0]).residual(state[OWN:])
