"""From the data to the best state: compress, start, search and polish."""

from collections.abc import Sequence

import numpy as np

from polyad.engine import Als, Auto, Monitor, Rule, Search, StandIn, State, StopReason, search
from polyad.engine.loop import EXACT_SHARE
from polyad.engine.problem import take
from polyad.linalg import TINY, Array
from polyad.models.multilinear.solve import EXACT_SEARCH_COST
from polyad.models.options import Options
from polyad.models.parafac2 import starts
from polyad.models.parafac2.coupled import OWN, Coupled
from polyad.models.parafac2.direct import Direct
from polyad.models.parafac2.relay import Relay
from polyad.models.parafac2.slabs import Held, mixed

AGREED = 1e-4
"""How closely the cross-products are promised to agree."""
ROUGH_GAP, FINAL_GAP = 3e-3, 2e-6
SLACK_RULE = Rule(tol=1e-3, max_iter=30)
ROUGH_SPELL = Rule(tol=1e-5, max_iter=8)
FINAL_SPELL = 30
SAME_SOLUTION = 1e-3
FIRM = 0.5
"""The first strength of the springs for a start that should not stray."""


def solve_direct(
    problem: Direct, options: Options, blind: bool, freedom: float, monitor: Monitor | None
) -> Search:
    """The best of several starts. ``freedom`` is that of the residuals."""
    rng, blocks = np.random.default_rng(options.seed), problem.blocks
    core = starts.compressed(problem.slabs, problem.rank, rng)
    small, positive = starts.triangular(core), bool(blocks[0].signed.all())
    free = starts.loosened(small, blocks, positive)
    relay = Relay(options.starts, options.max_iter // 2, monitor)
    state = starts.drawn(small, problem.rank, options.starts, rng, blind)
    relay.run(free, Auto(), state, starts.FIRST_RULE)
    if not positive:
        starts.settle_signs(relay, free, freedom)
    state = take(relay.point.state, relay.owners)
    if any(block.constraints for block in blocks):
        state = starts.arranged(state, blocks, rng)
    longer = Direct(core, blocks)

    def lift(state: State) -> State:
        return longer.sweep(state).state

    uniform, stand_in = problem.slabs.layout.uniform, None
    if uniform or options.starts * problem.sweep_cost() > EXACT_SEARCH_COST / 10:
        stand_in = StandIn(Direct(small, blocks), lift, faithful=uniform)
    else:  # Filled-in cells can mislead the choice between starts.
        state = lift(state)
    rule = Rule(options.tol, 1 if relay.interrupted else max(options.max_iter - relay.steps, 1))
    return relay.ended(
        search(problem, Auto(), state, rule, stand_in=stand_in, monitor=relay.progress)
    )


def solve_coupled(
    problem: Coupled, options: Options, blind: bool, freedom: float, monitor: Monitor | None
) -> Search:
    """The best of several starts, with a constraint on the varying mode."""
    rng, blocks = np.random.default_rng(options.seed), problem.blocks
    core = starts.compressed(problem.slabs, problem.rank, rng)
    small = starts.triangular(core)
    positive = bool(blocks[0].signed.all())
    free, first = starts.loosened(small, blocks, positive), Relay(options.starts, 10**9, monitor)
    raw = starts.drawn(small, problem.rank, options.starts, rng, blind)
    first.run(free, Auto(), raw, starts.FIRST_RULE)
    if not positive and not problem.varying.block.signed.all():
        starts.settle_signs(first, free, freedom)
    # The free optimum can be far from every feasible one, so half the starts stop short of it.
    early = first.attempt(free, Als(), raw, Rule(0.0, 3))[0].state
    state = take(first.point.state, first.owners)
    for settled, unsettled in zip(state, early):
        settled[1::2] = unsettled[1::2]
    rough = Coupled(core, blocks, problem.varying)
    state = starts.coupled_starts(rough, Direct(core, free.blocks).sweep(state).state, rng)
    relay = Relay(options.starts, options.max_iter, monitor)
    relay.interrupted = first.interrupted
    relay.run(rough, Als(), state, SLACK_RULE)
    relay.tighten(rough, ROUGH_SPELL, ROUGH_GAP)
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
    relay.run(problem, Als(), started, ROUGH_SPELL)
    return finish_coupled(relay, [problem], rule.tol)


def finish_coupled(relay: Relay, problems: Sequence[Coupled], tol: float) -> Search:
    """Take the best start of the relay to the optimum of each problem in turn."""
    owners, rough, steps = relay.owners, np.maximum(relay.point.loss, 0.0), relay.steps
    best = int(rough.argmin())
    relay.keep(np.array([best]), np.zeros(1, int))
    for problem in problems:
        before = relay.point.sizes[0]
        relay.run(problem, Als(), relay.point.state, Rule(tol, 1))
        closed = relay.tighten(problem, Rule(tol, FINAL_SPELL), FINAL_GAP, settle=True)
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
