"""The damped Gauss-Newton step of PARAFAC2.

Sweeps crawl because a turn of each sample's frame can stand in for a change in the loadings. Here
each sample's turn and scores are eliminated, which leaves R² unknowns for the mixing and as many
for each shared mode: its step within its own span. Steps out of a span touch nothing else.
Weights enter the slopes exactly, and the curvature as an outer product.
"""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from polyad.constraints import Block
from polyad.engine import State
from polyad.linalg import Array, identity, norms, product, solve_rows, times_rows, without
from polyad.models.multilinear.newton import STEP_OVERHEAD
from polyad.models.parafac2.slabs import Held, Slabs, mixed, times_grams

FLOOR = 1e-14
"""Damping also reaches an unknown without any curvature."""
MOST_CELLS = 2e7
"""The size of the largest array of a step, above which sweeps must do."""
HOLDING = 1e20
"""A damping that keeps the common unknowns where they are."""


@cache
def _turns(rank: int) -> Array:
    """A basis of the skew-symmetric matrices."""
    turns = np.zeros((rank * (rank - 1) // 2, rank, rank))
    for turn, (p, q) in zip(turns, combinations(range(rank), 2)):
        turn[p, q], turn[q, p] = 1.0, -1.0
    return turns


def newton_cost(slabs: Slabs, rank: int, starts: int) -> float:
    """Roughly how many sweeps one step is worth."""
    samples, own = len(slabs.layout.present), rank * (rank + 1) / 2
    common = len(slabs.layout.others) * rank**2
    if starts * (samples * own + common) * common > MOST_CELLS:
        return np.inf
    sweep = STEP_OVERHEAD + starts * (2 * slabs.operand.cost(rank) + 150 * samples * rank**3)
    work = common**3 + samples * own * (common**2 + 30 * own**2 + 50 * common)
    return 2 + (2 * STEP_OVERHEAD + starts * work) / sweep


def newton_step(
    slabs: Slabs, blocks: Sequence[Block], state: State, damping: Array, hold: bool
) -> State:
    """The state of ``Direct`` after the step. On ``hold``, only each sample's own part moves."""
    frames, mixing, scores, *shared = state
    size, roots = slabs.total**0.5, [np.sqrt(own) for own in slabs.weights]
    # With unit loadings and data of unit size, the damping has no units.
    weighted = [mixing, *(own * root for own, root in zip(shared, roots[1:]))]
    lengths = [np.where(own > 0, own, 1.0)[..., None] for own in map(norms, weighted)]
    units = [own / length for own, length in zip(weighted, lengths)]
    reach = product(lengths) * roots[0] / size
    amounts = scores * reach

    profiles = mixed(mixing, frames)
    held = Held(slabs, profiles, mixing @ mixing.mT)
    error = slabs.targets(shared) - times_grams(slabs.grams(shared), profiles * scores[..., None])
    error *= (lengths[0] / (reach * slabs.total))[..., None]
    inside = error.swapaxes(1, 2) @ frames.transpose(0, 2, 3, 1)
    slopes = [
        _slope(held, [scores, *shared], mode, blocks[mode]) * lengths[mode] / (root * slabs.total)
        for mode, root in enumerate(roots)
        if mode
    ]
    spans = [np.linalg.qr(unit.mT)[0] for unit in units[1:]]
    small = [units[0], *(unit @ span for unit, span in zip(units[1:], spans))]
    free = (scores != 0) | (not blocks[0].constraints)
    spanned = [slope @ span for slope, span in zip(slopes, spans)]
    dampings = damping, damping + HOLDING * hold
    within, own_steps = _solve(small, amounts, inside, spanned, free, dampings)

    rank, cosines = len(mixing[0]), [own @ own.mT for own in small]
    stretch = 1 + dampings[1][:, None, None] * identity(rank)
    moved = [mixing + within[0] * lengths[0], scores + own_steps[..., :rank].mT / reach]
    for mode, (slope, span) in enumerate(zip(slopes, spans), 1):
        gram = product([amounts @ amounts.mT, *without(cosines, mode)]) * stretch
        step = solve_rows(gram, slope - slope @ span @ span.mT) + within[mode] @ span.mT
        moved.append(shared[mode - 1] + step * lengths[mode] / roots[mode])
    if slabs.mask is not None:  # Otherwise a sweep finds the frames anew.
        turns = np.tensordot(own_steps[..., rank:], _turns(rank), 1)
        frames = frames + (turns @ frames.swapaxes(1, 2)).swapaxes(1, 2)
    return frames, *moved


def _slope(held: Held, factors: Sequence[Array], mode: int, block: Block) -> Array:
    """The pull towards the mode's exact update, which vanishes at a constrained optimum too."""
    gram, target = held.gram(factors, mode), held.contract(factors, mode)
    if block.constraints:
        target = times_rows(gram, block.update(gram, target, factors[mode])[0])
    return target - times_rows(gram, factors[mode])


def _curvature(small: Sequence[Array]) -> Array:
    """JᵀJ over the entries of the small factors, for a sample whose scores are all one."""
    cosines, starts = [own @ own.mT for own in small], len(small[0])

    def block(m: int, n: int) -> Array:
        rest = product([np.ones_like(cosines[0]), *without(cosines, m, n)])[:, :, None, :, None]
        if m == n:
            own = rest * identity(small[m].shape[2])[:, None]
        else:
            own = rest * small[m].mT[:, None, :, :, None] * small[n][:, :, None, None]
        return own.reshape(starts, small[m][0].size, -1)

    modes = range(len(small))
    return np.concatenate([np.concatenate([block(m, n) for n in modes], 2) for m in modes], 1)


def _solve(
    small: Sequence[Array],
    amounts: Array,
    inside: Array,
    slopes: Sequence[Array],
    free: Array,
    dampings: tuple[Array, Array],
) -> tuple[list[Array], Array]:
    """The steps in the small factors, and each sample's in its scores and then its turns."""
    starts, rank, samples = amounts.shape
    square, curvature, each = rank**2, _curvature(small), amounts.mT
    spread = np.concatenate([each.repeat(own.shape[2], axis=2) for own in small], axis=2)
    # A sample's own unknowns, as changes of the mixing in that sample alone.
    scaling = (identity(rank)[:, :, None] * small[0][:, None]).reshape(starts, 1, rank, square)
    turning = (small[0][:, None] @ _turns(rank)).reshape(starts, 1, -1, square)
    moves = np.concatenate([scaling * free.mT[..., None], turning * spread[:, :, None, :square]], 2)
    linked = moves.reshape(starts, -1, square) @ curvature[:, :square]
    linked = linked.reshape(*moves.shape[:3], -1)
    own = _damped(linked[..., :square] @ moves.mT, dampings[0][:, None, None])
    linked *= spread[:, :, None]
    pulls = inside.reshape(starts, samples, square, 1)
    joined = np.concatenate([linked, moves @ pulls], axis=3)
    solved = np.linalg.inv(own) @ joined
    through = linked.reshape(starts, -1, spread.shape[2]).mT @ solved.reshape(
        starts, -1, joined.shape[3]
    )
    first = (pulls[..., 0] * spread[..., :square]).sum(axis=1)
    slope = np.concatenate([first, *(own.reshape(starts, -1) for own in slopes)], axis=1)
    whole = _damped(curvature * (spread.mT @ spread), dampings[1][:, None])
    step = np.linalg.solve(whole - through[..., :-1], slope[..., None] - through[..., -1:])
    parts = np.split(step, np.cumsum([own[0].size for own in small])[:-1], axis=1)
    within = [part.reshape(own.shape) for part, own in zip(parts, small)]
    return within, solved[..., -1] - (solved[..., :-1] @ step[:, None])[..., 0]


def _damped(matrices: Array, damping: Array) -> Array:
    diagonal = np.einsum("...ii->...i", matrices)
    diagonal += damping * (diagonal + FLOOR)
    return matrices
