"""Starts from the purest channels and the purest rows.

Scaled to equal sums, the channels of a mixture lie in a simplex whose corners are the pure
concentration profiles, and so do the rows for the spectra. Corners are found by successive
projection: take the point furthest out, project it away, and repeat.
"""

from collections.abc import Sequence

import numpy as np

from polyad.constraints import Axis, Block
from polyad.engine import StandIn, State
from polyad.linalg import TINY, Array, norms, solve_rows, unit_rows
from polyad.models.conventions import distinctions
from polyad.models.multilinear.problem import Multilinear
from polyad.models.sampling import leverages, representatives
from polyad.operands import WHOLE, Compressed, Data, Dense, compress

OFFSET = 0.05
"""A share of the strongest signal, added to every sum so that noise does not pass for pure."""
RANDOM_EVERY = 5
LEAST_ROWS, ROWS_A_COMPONENT = 400, 25


def narrowed(operand: Data, rank: int) -> Compressed:
    """The rows on a few strong directions of the channels, whatever the seed."""
    return compress(operand, [WHOLE, rank], np.random.default_rng(0))


def purest_starts(
    narrow: Compressed, blocks: Sequence[Block], count: int, rng: np.random.Generator
) -> State:
    """Concentrations and spectra for each start. The first two do not depend on the seed."""
    rank = blocks[0].rank
    left, right = _low_rank(narrow, rank)
    signal = [
        left.T @ right[:, :: max(1, right.shape[1] // 200)],
        right.T @ left[:, :: max(1, left.shape[1] // 200)],
    ]
    sums = [abs(own).sum(axis=1) for own in signal]
    strength = norms(left)[:, None]
    starts = []
    for start in range(count):
        side, offset = 1 - start % 2, OFFSET if start < 2 else 10 ** rng.uniform(-2.5, -0.5)
        points = (right * strength if side else left) / (sums[side] + offset * sums[side].max())
        if start % RANDOM_EVERY == RANDOM_EVERY - 1:
            # Corners that noise or a poor rank hides are still reached from mixtures of rows.
            side, mix = 0, rng.dirichlet(np.full(left.shape[1], 10 / left.shape[1]), rank).T
            corners = left @ mix
        else:
            corners = (right if side else left)[:, _corners(points, rank, rng, start >= 2)]
        own, other = (left, right) if side else (right, left)
        pure = unit_rows(corners.T @ own)
        rest = solve_rows((pure @ pure.T)[None], (pure @ own.T @ other)[None])[0]
        starts.append((pure, rest) if side else (rest, pure))
    return arranged([np.array(own) for own in zip(*starts)], blocks, rng)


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

    return StandIn(problem, lift, faithful=False, first_wins=True), (
        starts[0][..., chosen],
        starts[1],
    )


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


def arranged(factors: Sequence[Array], blocks: Sequence[Block], rng: np.random.Generator) -> State:
    """The starts with each component in the place, and at the scale, that suits the constraints."""
    rank = blocks[0].rank
    if distinctions(blocks).any():
        from scipy.optimize import linear_sum_assignment

        slots, merit = np.arange(rank), np.zeros((len(factors[0]), rank, rank))
        for shift in range(rank):
            order = np.roll(slots, shift)
            for own, block in zip(scaled([f[:, order] for f in factors], blocks), blocks):
                merit[:, slots, order] += np.vecdot(
                    unit_rows(own), unit_rows(block.project(own)[0])
                )
        # A few known values say little about who is who, so later starts take other orders too.
        doubt = np.maximum(np.arange(len(merit)) - 1, 0) % 2 * merit.std(axis=(1, 2))
        merit += doubt[:, None, None] * rng.standard_normal(merit.shape)
        orders = np.array([linear_sum_assignment(own, maximize=True)[1] for own in merit])
        factors = [np.take_along_axis(own, orders[..., None], axis=1) for own in factors]
    return scaled(factors, blocks)


def scaled(factors: Sequence[Array], blocks: Sequence[Block]) -> State:
    """The same model, with scales at which it comes nearest to closure and to known values."""
    factors = list(factors)
    for mode, block in enumerate(blocks):
        if block.pinned.any():
            rows, own = block.rows, unit_rows(factors[mode])
            sums, bounds = rows.coefficients[: rows.equalities], rows.bounds[:, : rows.equalities].T
            stated = np.broadcast_to(abs(bounds) > 0, (len(sums), own.shape[2]))
            design = (sums[:, None] * own.mT[:, None])[:, stated]
            wanted = np.broadcast_to(bounds, stated.shape)[stated]
            lengths = abs(solve_rows(design.mT @ design, (design.mT @ wanted)[..., None]))[..., 0]
            usual = abs(wanted).mean() * own.shape[2] ** 0.5
            lengths = np.clip(lengths, 1e-3 * usual, 1e3 * usual)
            change = np.where(block.pinned, lengths / (norms(factors[mode]) + TINY**0.25), 1.0)
            factors[mode] = factors[mode] * change[..., None]
            factors[1 - mode] = factors[1 - mode] / change[..., None]
    return tuple(factors)
