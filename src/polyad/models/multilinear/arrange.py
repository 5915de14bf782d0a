"""Order and scale freely found components so that they suit a model's H and constraints."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from polyad.constraints import Block
from polyad.linalg import TINY, Array, component_sizes, identity, norms, product, unit_rows, without
from polyad.models.multilinear.ties import circuits, obeying_scale, ties

LARGEST_ORDERED_RANK = 62  # A set of components is held in the bits of one integer.


def arrange(
    factors: Sequence[Array], blocks: Sequence[Block], rng: np.random.Generator
) -> list[Array]:
    """Nearly the same model, with the components where the blocks expect them.

    Factors must be on the real levels of every constrained mode.
    """
    sizes = component_sizes(factors)
    units = [unit_rows(factor) for factor in factors]
    order = _best_order(units, blocks, rng)
    units = [np.take_along_axis(unit, order[..., None], axis=1) for unit in units]
    scales = [_preferred_scale(unit, block) for unit, block in zip(units, blocks)]
    # Each component's size, and the sign that is left over, go where they do the least harm.
    rigidity = [4 * b.pinned + 2 * (b.pattern is not None) + b.signed for b in blocks]
    carriers = len(blocks) - 1 - np.argmin(rigidity[::-1], axis=0)
    rest = np.take_along_axis(sizes, order, axis=1) / np.prod(scales, axis=0)
    if np.min(rigidity, axis=0).any():
        shares = _share_out(rest, blocks)
        scales, rest = list(scales * shares), rest / shares.prod(axis=0)
    for mode, block in enumerate(blocks):
        carried = np.where(block.signed, abs(rest), rest)
        scales[mode] = scales[mode] * np.where(carriers == mode, carried, 1.0)
    return [unit * scale[..., None] for unit, scale in zip(units, scales)]


def _share_out(rest: Array, blocks: Sequence[Block]) -> Array:
    """(mode, start, component) multipliers that keep every H, with a product near ``rest``."""
    owners, sets = [], []
    for mode, block in enumerate(blocks):
        tied = np.eye(block.rank, dtype=bool)
        for members, _ in ties(block):
            tied[members[:, None], members] = True
        loose = [row for row in np.unique(tied, axis=0) if not block.pinned[row].any()]
        owners += [mode] * len(loose)
        sets += loose
    members = np.array(sets, dtype=float).reshape(len(sets), rest.shape[1])
    logs = np.log(abs(rest) + TINY) @ np.linalg.pinv(members)
    flips, wrong = np.zeros(logs.shape), rest < 0
    # Signs are a linear system modulo two, solved by elimination.
    rows = [
        (own > 0, np.arange(len(sets)) == place)
        for place, own in enumerate(members)
        if not blocks[owners[place]].signed[own > 0].any()
    ]
    while rows:
        (own, recipe), *rows = rows
        if own.any():
            pivot = own.argmax()
            rows = [(a ^ own, b ^ recipe) if a[pivot] else (a, b) for a, b in rows]
            flips += wrong[:, [pivot]] & recipe
            wrong = wrong ^ (wrong[:, [pivot]] & own)
    by_mode = np.arange(len(blocks))[:, None, None] == np.array(owners)
    return np.exp((by_mode * logs) @ members) * (-1.0) ** ((by_mode * flips) @ members)


def _best_order(units: Sequence[Array], blocks: Sequence[Block], rng: np.random.Generator) -> Array:
    """For each start, the order of components that best obeys the blocks."""
    starts, rank, _ = units[0].shape
    dependent = [
        (*_oriented_cosines(units, blocks, mode), *circuit)
        for mode, block in enumerate(blocks)
        for circuit in circuits(block)
    ]
    picky = [(u, b) for u, b in zip(units, blocks) if _tells_apart(b)]
    if not (dependent or picky) or not 1 < rank <= LARGEST_ORDERED_RANK:
        return np.tile(np.arange(rank), (starts, 1))
    misfit = sum((_misfits(u, b) for u, b in picky), np.zeros((starts, rank, rank)))
    misfit = np.log(np.maximum(misfit, 0) + 1e-4)

    def cost(start: int, orders: Array) -> Array:
        total = misfit[start, orders, np.arange(rank)].sum(axis=-1)
        for cosines, signed, members, signs in dependent:
            total += _unlike(cosines[start], orders[..., members], signs if signed else None)
        return total

    return np.array([_exchange_pairs(partial(cost, start), rank, rng) for start in range(starts)])


def _oriented_cosines(
    units: Sequence[Array], blocks: Sequence[Block], mode: int
) -> tuple[Array, bool]:
    """The cosines within a mode, and whether constraints settle the signs that they were given."""
    others = without(range(len(blocks)), mode)
    unit, signed = units[mode], bool(blocks[mode].signed.any())
    if signed:
        unit = unit * _lean(unit)[..., None]
    elif signed := all(blocks[other].signed.any() for other in others):
        unit = unit * product([_lean(units[other]) for other in others])[..., None]
    return unit @ unit.mT, signed


def _lean(unit: Array) -> Array:
    """The sign that makes each component mainly positive."""
    return np.where(np.vecdot(unit, abs(unit)) < 0, -1.0, 1.0)


def _unlike(cosines: Array, sets: Array, signs: Array | None) -> Array:
    """For sets of components, a score that is low if they obey one relation, with these signs."""
    flat = sets.reshape(-1, sets.shape[-1])
    _, first, place = np.unique((1 << flat).sum(axis=1), return_index=True, return_inverse=True)
    values, vectors = np.linalg.eigh(cosines[flat[first, :, None], flat[first, None]])
    values = np.maximum(values, 0) + 1e-8
    score = np.log(values[:, 0] / values[:, 1])[place]
    if signs is not None:
        relations = np.zeros((len(first), len(cosines)))
        np.put_along_axis(relations, flat[first], vectors[..., 0], axis=1)
        own = relations[place[:, None], flat]
        score += 4 * (1 - abs(own @ signs) / abs(own).sum(axis=1))
    return score.reshape(sets.shape[:-1])


def _exchange_pairs(cost: Callable[[Array], Array], rank: int, rng: np.random.Generator) -> Array:
    """A permutation of low cost: the best of several descents by exchanging two places."""
    swaps = np.tile(np.arange(rank), (1 + rank * (rank - 1) // 2, 1))
    for swap, (a, b) in zip(swaps[1:], combinations(range(rank), 2)):
        swap[[a, b]] = b, a
    descents = max(2, min(2 * rank, 2000 // len(swaps)))
    orders = rng.permuted(np.tile(np.arange(rank), (descents, 1)), axis=1)
    while True:
        tried = orders[:, swaps]
        costs = cost(tried)
        costs[:, 0] -= 1e-9
        best = costs.argmin(axis=1)
        if not best.any():
            return orders[costs[:, 0].round(6).argmin()]
        orders = tried[np.arange(descents), best]


def _tells_apart(block: Block) -> bool:
    return block.pattern is None and any(
        np.ptp(c.distinctions(block.rank)) for c in block.constraints
    )


def _misfits(unit: Array, block: Block) -> Array:
    """(start, component, place): how far each component is from what each place demands."""
    starts, rank, _ = unit.shape
    misfit = np.empty((starts, rank, rank))
    places = np.arange(rank)
    for shift in range(rank):
        moved = np.roll(unit, shift, axis=1)
        moved = moved * _preferred_scale(moved, block)[..., None]
        cosine = np.vecdot(unit_rows(block.project(moved)[0]), unit_rows(moved))
        misfit[:, (places - shift) % rank, places] = 1 - cosine
    return misfit


def _preferred_scale(unit: Array, block: Block) -> Array:
    """The multiplier of each unit column that brings it nearest to obeying the block."""
    scale = _lean(unit)
    if block.constraints and block.signed.any() and not block.linear and block.pattern is None:
        # A peak may sit below zero, and a rising column may be negative: try both signs.
        both = [norms(block.project(sign * unit)[0]) for sign in (1, -1)]
        scale = np.where(abs(both[0] - both[1]) > 1e-9, np.sign(both[0] - both[1]), scale)
    for tied, relations in ties(block):
        found = obeying_scale(unit[:, tied], relations)[0]
        found *= np.where(np.vecdot(found, scale[:, tied]) < 0, -1.0, 1.0)[:, None]
        scale[:, tied] = np.copysign(np.maximum(abs(found), 1e-2), found)
    if block.pinned.any():
        scale = np.where(block.pinned, _pinned_scale(unit, block, scale), scale)
    return scale


def _pinned_scale(unit: Array, block: Block, sign: Array) -> Array:
    """The multipliers that best meet the equalities, kept within reach of their typical size."""
    count = block.rows.equalities
    coefficients = block.rows.coefficients[:count]
    bounds = np.broadcast_to(block.rows.bounds[:, :count], (unit.shape[2], count))
    stated, values = ~np.isnan(bounds), np.nan_to_num(bounds)
    used = np.einsum("ik,kr,kt->irt", stated, coefficients, coefficients)
    normal = np.einsum("sri,sti,irt->srt", unit, unit, used)
    target = np.vecdot(unit, (values @ coefficients).T)
    energy = (values**2 @ abs(coefficients)).sum(0) / (stated @ abs(coefficients) + TINY).sum(0)
    typical = np.sqrt(energy * unit.shape[2]) / np.maximum(abs(coefficients).sum(1).max(), 1)
    pull = 1e-6 * identity(block.rank)
    found = np.linalg.solve(normal + pull, (target + 1e-6 * sign * typical)[..., None])[..., 0]
    return np.copysign(np.maximum(abs(found), 1e-3 * typical + TINY), found)
