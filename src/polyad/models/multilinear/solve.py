"""From plain arrays to the best factors: compress, start, search and polish."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from polyad.constraints import Block
from polyad.engine import Algorithm, Monitor, Search, StandIn, State, StopReason, search
from polyad.linalg import Array
from polyad.models.algorithms import Published
from polyad.models.multilinear.frugal import Frugal, Sparing
from polyad.models.multilinear.health import spanned_rank
from polyad.models.multilinear.newton import MOST_DIRECT_UNKNOWNS
from polyad.models.multilinear.problem import Multilinear
from polyad.models.multilinear.starts import given_start, informed_starts, random_starts
from polyad.models.options import Options
from polyad.operands import Dense, Weighted, compress
from polyad.operands.thinned import thinned

THINNING_COST = 2e7
"""Below this cost of one sweep of all starts, the interpreter is the limit and not the data."""
SPARING_COST = 2e7
"""From this cost of one sweep on, a pass saved outweighs a step that gains a little less."""
EXACT_SEARCH_COST = 5e8
"""With weights, all starts run on the real data while one sweep of them costs less than this."""


def solve(
    operand: Dense | Weighted,
    blocks: Sequence[Block],
    algorithm: Algorithm,
    options: Options,
    init: str | Mapping[int, Array],
    monitor: Monitor | None = None,
) -> Search:
    """The best of several starts, or the end of the way from the given loadings."""
    if isinstance(algorithm, Published):
        return algorithm.solve(operand, blocks, options, init, monitor)
    found = _search(operand, blocks, algorithm, options, init, monitor)
    interchangeable = all(block.interchangeable for block in blocks)
    if found.stop_reason != StopReason.EXACT or not interchangeable or not isinstance(init, str):
        return found
    # Data of a lower rank have endless exact solutions, mostly of meaningless components.
    rank, needed = blocks[0].rank, spanned_rank([factor[0] for factor in found.state])
    if needed == rank or needed == max(operand.shape):
        return found
    fewer = [Block(block.axis, needed, block.constraints) for block in blocks]
    lean = _search(operand, fewer, algorithm, options, init, monitor)
    if lean.stop_reason == StopReason.INTERRUPTED:
        return replace(found, stop_reason=StopReason.INTERRUPTED)
    if lean.stop_reason != StopReason.EXACT:
        return found
    padded = tuple(np.pad(factor, [(0, 0), (0, rank - needed), (0, 0)]) for factor in lean.state)
    return replace(lean, state=padded, growth=np.ones(rank))


def _search(
    operand: Dense | Weighted,
    blocks: Sequence[Block],
    algorithm: Algorithm,
    options: Options,
    init: str | Mapping[int, Array],
    monitor: Monitor | None,
) -> Search:
    problem, rng = Multilinear(operand, blocks), np.random.default_rng(options.seed)
    if isinstance(operand, Dense) and operand.streamed:
        problem = Frugal(operand, blocks, algorithm, options.tol)
    if not isinstance(init, str):
        return search(
            problem, algorithm, given_start(problem, init, rng), options.rule, monitor=monitor
        )
    core = compress(operand, [block.width for block in blocks], rng)
    rough = core.expanding([mode for mode, block in enumerate(blocks) if block.constraints])
    if init == "random":
        state = random_starts(rough, blocks, options.starts, rng)
    else:
        state = informed_starts(rough, blocks, options.starts, rng, varied=operand.weighted)

    def lift(state: State) -> State:
        lifted = [rough.lift(factor, mode) for mode, factor in enumerate(state[: len(blocks)])]
        return (*lifted, *state[len(blocks) :])

    if isinstance(operand, Weighted) and options.starts * problem.sweep_cost() > THINNING_COST:
        thin = thinned(operand, [block.width for block in blocks], rng)
        if thin is not None:
            stand_in = StandIn(Multilinear(thin, blocks), lambda same: same, faithful=True)
            return search(
                problem, algorithm, lift(state), options.rule, stand_in=stand_in, monitor=monitor
            )
    if operand.weighted:
        # Filled-in cells can mislead the choice between starts, so avoid them where time allows.
        direct = options.starts * problem.sweep_cost() <= EXACT_SEARCH_COST
    else:
        direct = core.shape == operand.shape
    if direct:
        return search(problem, algorithm, lift(state), options.rule, monitor=monitor)
    if type(operand) is Dense and all(block.free for block in blocks):
        problem = Sparing(operand, blocks) if problem.sweep_cost() > SPARING_COST else problem
    stand_in = StandIn(Multilinear(rough, blocks), lift, faithful=not operand.weighted)
    return search(problem, algorithm, state, options.rule, stand_in=stand_in, monitor=monitor)


def working_bytes(
    shape: Sequence[int], rank: int, starts: int, weighted: bool, compressed: bool = True
) -> float:
    """A generous estimate of the memory that ``solve`` needs beside the data."""

    def partial(sizes: Sequence[int]) -> int:
        return min(prod(sizes[:n]) + prod(sizes[n:]) for n in range(1, len(sizes)))

    core = [min(size, rank + 3) if compressed else size for size in shape]
    unknowns = min(len(shape) * rank**2, MOST_DIRECT_UNKNOWNS)
    each_start = 3 * len(shape) * rank * partial(core) + 3 * unknowns**2 + 30 * rank**2
    each_start += 20 * rank * sum(shape)
    polish = 3 * rank * partial(shape) * ((rank + 3) / 2 if weighted else 1)
    return 8.0 * (starts * each_start + polish + 2 * prod(core))
