"""From the solutions without constraints to the best state of the real problem."""

from polyad.engine import Als, Auto, Rule, Search, StandIn, State, StopReason, search
from polyad.models.multilinear.solve import EXACT_SEARCH_COST
from polyad.models.options import Options
from polyad.models.parafac2 import starts
from polyad.models.parafac2.coupled import OWN, Coupled, lagrangian
from polyad.models.parafac2.direct import Direct
from polyad.models.parafac2.multipliers import Multipliers
from polyad.models.parafac2.opening import EARLY, ROUGH, Opening

FINALISTS, SAME_LOSS = 3, 1e-4
"""With many samples, so many solutions go on whose losses differ by more than this share."""


def solve_direct(problem: Direct, opening: Opening, options: Options) -> Search:
    """The best of several starts."""
    state, relay, blocks = opening.solutions(), opening.relay, problem.blocks
    uniform, many = problem.slabs.layout.uniform, opening.few is not opening.small
    # Guesses in the gaps can mislead the starts, so avoid them where time allows.
    cheap = options.starts * problem.sweep_cost() <= EXACT_SEARCH_COST / 10
    on_real = not uniform and (opening.sure or cheap)
    if on_real and not opening.sure:
        state = opening.varied(state)
    if not all(block.interchangeable for block in blocks):
        state = relay.parted(state)
    if any(block.constraints for block in blocks):
        state = starts.arranged(state, blocks, opening.rng)
    rough, stand_in = problem if on_real else Direct(opening.small.slabs, blocks), None
    if many and len(state[0]) > FINALISTS:
        relay.run(rough, Als(), state, EARLY)
        relay.keep_best(FINALISTS, relay.point.loss, SAME_LOSS)
        state = relay.point.state
    if on_real:
        state = opening.settle_on_real(problem, state)
    else:
        longer = Direct(opening.core.slabs, blocks)
        stand_in = StandIn(rough, lambda own: longer.sweep(own).state, faithful=uniform)
        if many:
            relay.settle(rough, state, ROUGH)
            starts.plainest(relay, rough, opening.noise.freedom)
            state = relay.point.state
    left = 1 if relay.interrupted else options.max_iter - min(relay.steps, relay.limit)
    rule = Rule(options.tol, left)
    found = search(problem, Auto(), state, rule, stand_in=stand_in, monitor=relay.progress)
    return relay.ended(found)


def solve_coupled(problem: Coupled, opening: Opening, options: Options) -> Search:
    """The best of several starts, with a constraint on the varying mode."""
    solutions, relay, rng = opening.solutions(), opening.relay, opening.rng
    variance, uniform = opening.noise.variance(relay.point.loss), problem.slabs.layout.uniform
    rough = Coupled(opening.core.slabs, problem.blocks, problem.varying)
    problems = [rough, problem] if uniform else [problem]

    def approached(on: Coupled, state: State) -> Multipliers:
        method = Multipliers(relay.starts, options.max_iter, relay.monitor)
        method.owners, method.interrupted = relay.owners, relay.interrupted
        method.approach(on, starts.coupled_starts(on, state, rng))
        return method

    first = None
    if opening.sure:
        free = (opening.core if uniform else opening.real).sweep(solutions)
        method = approached(problems[0], free.state)
        # A constraint that is true costs no more than the noise that it keeps out.
        entries = problem.slabs.layout.present.sum() * problem.rank
        if method.spent or lagrangian(method.point).min() - free.loss.min() <= entries * variance:
            first = method.finish(problems, options.tol)
            # A score of zero leaves the data no pull on its profile, so other starts may do better.
            if first.stop_reason != StopReason.CONVERGED or first.state[OWN].all():
                return first
    # The free optimum can be far from every feasible one.
    method = approached(rough, opening.varied(solutions))
    with method.interruptible():
        method.try_templates(rough, rng)
    found = method.finish(problems, options.tol)
    if first is None or method.interrupted:
        return found
    return min(found, first, key=lambda own: own.loss[own.winner])
