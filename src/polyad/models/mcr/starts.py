"""Starts from the purest channels and the purest rows.

Scaled to equal sums, the channels of a mixture lie in a simplex whose corners are the pure
concentration profiles, and so do the rows for the spectra. Corners are found by successive
projection: take the point furthest out, project it away, and repeat.
"""

from collections.abc import Sequence

import numpy as np

from polyad.constraints import Axis, Block
from polyad.engine import StandIn, State
from polyad.linalg import Array, norms, solve_rows, unit_rows
from polyad.models.multilinear.arrange import arrange
from polyad.models.multilinear.problem import Multilinear
from polyad.models.sampling import leverages, representatives
from polyad.operands import WHOLE, Compressed, Data, Dense, compress

OFFSET = 0.05
"""A share of the strongest signal, added to every sum so that noise does not pass for pure."""
RANDOM_EVERY = 5
"""Corners that noise or a poor rank hides are still reached from random mixtures of rows."""
LEAST_ROWS, ROWS_A_COMPONENT = 400, 25
"""How many rows rank the starts as all would."""
SUMMED_OVER = 200
"""So many levels of the other mode give a sum well enough."""


def narrowed(operand: Data, rank: int) -> Compressed:
    """The rows on a few strong directions of the channels, whatever the seed."""
    return compress(operand, [WHOLE, rank], np.random.default_rng(0))


def purest_starts(
    narrow: Compressed, blocks: Sequence[Block], count: int, rng: np.random.Generator
) -> State:
    """Concentrations and spectra for each start. The first two do not depend on the seed."""
    rank = blocks[0].rank
    left, right = _low_rank(narrow, rank)
    sums = [
        abs(own.T @ other[:, :: max(1, other.shape[1] // SUMMED_OVER)]).sum(axis=1)
        for own, other in ((left, right), (right, left))
    ]
    strength = norms(left)[:, None]
    starts = []
    for start in range(count):
        side, offset = 1 - start % 2, OFFSET if start < 2 else 10 ** rng.uniform(-2.5, -0.5)
        points = (right * strength if side else left) / (sums[side] + offset * sums[side].max())
        if start % RANDOM_EVERY == RANDOM_EVERY - 1:
            side, mix = 0, rng.dirichlet(np.full(left.shape[1], 10 / left.shape[1]), rank).T
            corners = left @ mix
        else:
            corners = (right if side else left)[:, _corners(points, rank, rng, start >= 2)]
        own, other = (left, right) if side else (right, left)
        pure = unit_rows(corners.T @ own)
        rest = solve_rows((pure @ pure.T)[None], (pure @ own.T @ other)[None])[0]
        starts.append((pure, rest) if side else (rest, pure))
    return tuple(arrange([np.array(own) for own in zip(*starts)], blocks, rng))


def _low_rank(narrow: Compressed, rank: int) -> tuple[Array, Array]:
    """The leading singular vectors of the rows, times their values, and those of the channels."""
    rows, basis = narrow.core.values.T, narrow.bases[1]
    turn = np.linalg.svd(rows, full_matrices=False)[0].T[:rank]
    return turn @ rows, turn if basis is None else turn @ basis


def on_few_rows(
    narrow: Compressed, blocks: Sequence[Block], starts: State
) -> tuple[StandIn, State] | None:
    """A stand-in and its starts, if the rows are many and all bound alike."""
    block, rank = blocks[0], blocks[0].rank
    if not block.linear or len(block.rows.bounds) > 1:
        return None
    rows, basis = narrow.core.values.T, narrow.bases[1]
    found = representatives(leverages(rows.T, rank), max(LEAST_ROWS, ROWS_A_COMPONENT * rank))
    if found is None:
        return None
    chosen, factors = found
    core = Dense((rows[:, chosen] * (1.0 if block.pinned.any() else factors)).T.copy())
    total = core.total * narrow.total / narrow.core.total
    few = Block(Axis.plain(len(chosen)), rank, block.constraints)
    problem = Multilinear(Compressed(core, [None, basis], total, [1]), [few, blocks[1]])

    def lift(state: State) -> State:
        # A sweep finds the concentrations from the spectra alone.
        return np.zeros((*state[0].shape[:2], narrow.shape[0])), state[1]

    stand_in = StandIn(problem, lift, faithful=False, first_wins=True)
    return stand_in, (starts[0][..., chosen], starts[1])


def _corners(points: Array, count: int, rng: np.random.Generator, vary: bool) -> list[int]:
    """The places of the outermost columns, in any direction or in random ones."""
    chosen = []
    for _ in range(count):
        reach = abs(rng.standard_normal(len(points)) @ points) if vary else norms(points.T)
        # Of equals take the first, whatever the rounding in the data's units.
        chosen.append(int((reach >= (1 - 1e-9) * reach.max()).argmax()))
        unit = unit_rows(points[:, chosen[-1]])
        points = points - np.outer(unit, unit @ points)
    return chosen
