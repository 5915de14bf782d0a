"""One scale, sign and order for solutions that are the same model, so that two runs compare."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from polyad.constraints import Block
from polyad.constraints.block import profiles_of
from polyad.linalg import Array, averaging, norms, product
from polyad.models.conventions import leans
from polyad.models.multilinear.basis import restate
from polyad.models.multilinear.roles import natural_roles

MOST_ORDERS_TRIED = 20_000


@dataclass(frozen=True)
class Solution:
    """(component, level) loadings and (profile, component) matrices H, by mode."""

    loadings: list[Array]
    dependencies: dict[int, Array]
    order: Array
    """Where each component stood before."""


def standardise(
    loadings: Sequence[Array], estimated: dict[int, Array], blocks: Sequence[Block], sample: int
) -> Solution:
    """Scale, sign and sort the components as far as H and the constraints leave that open."""
    loadings, before = natural_roles(loadings, blocks)
    scales = _scales(loadings, blocks, sample)
    loadings = [own * scale[:, None] for own, scale in zip(loadings, scales)]
    order = _order(loadings, blocks)
    loadings = [own[order] for own in loadings]
    dependencies = {}
    for mode, block in enumerate(blocks):
        if block.pattern is None:
            continue
        if not block.estimated:
            dependencies[mode] = block.pattern
            continue
        matrix = _rescaled(estimated[mode], block, scales[mode])
        matrix = matrix[_row_order(block.pattern, order)][:, order]
        if np.isnan(block.pattern).all():
            unsigned = [m for m, b in enumerate(blocks) if b.pattern is None and not b.signed.any()]
            may_flip = bool(unsigned) and not block.signed.any()
            matrix, signs = restate(matrix, loadings[mode], block.nonneg_pattern, may_flip)
            for flipped in (mode, unsigned[-1]) if may_flip else ():
                loadings[flipped] = loadings[flipped] * signs[:, None]
        dependencies[mode] = np.where(np.isnan(block.pattern), matrix, block.pattern)
    return Solution(loadings, dependencies, before[order])


def profiles(loadings: Array, dependency: Array) -> Array:
    """The profiles. One that a component repeats is copied from it, so they match exactly."""
    result = profiles_of(np.nan_to_num(loadings)[None], dependency)[0]
    result += profiles_of(np.nan_to_num(loadings - dependency.T @ result)[None], dependency)[0]
    result[:, np.isnan(loadings).any(axis=0)] = np.nan
    for component in np.flatnonzero((dependency != 0).sum(axis=0) == 1)[::-1]:
        profile = np.flatnonzero(dependency[:, component])[0]
        result[profile] = loadings[component] / dependency[profile, component]
    return result


def _links(block: Block, signs: bool) -> Array:
    """For each profile, the components that can change scale (or sign) only together with it."""
    if block.pattern is None:
        return np.zeros((0, block.rank), dtype=bool)
    if signs and block.nonneg_pattern:
        return block.pattern != 0
    return np.nan_to_num(block.pattern) != 0


def _scales(loadings: Sequence[Array], blocks: Sequence[Block], sample: int) -> list[Array]:
    """Multipliers that give the other modes unit length and a mainly positive sign.

    What they take off goes to the sample mode. Where that is tied or pinned, the freest other
    mode takes the rest.
    """
    lengths = [norms(own) for own in loadings]
    leaning = [leans(own) for own in loadings]
    scales = [np.ones(len(own)) for own in loadings]
    others = sorted(
        (m for m in range(len(blocks)) if m != sample), key=lambda m: blocks[m].pattern is None
    )
    moves = [(a, b) for place, a in enumerate(others) for b in others[place + 1 :]]
    if blocks[sample].pattern is None and not blocks[sample].pinned.any():
        passes = [(False, []), (True, moves if blocks[sample].signed.any() else [])]
    else:
        passes = [(False, moves), (True, moves)]
    for signs, early in passes:
        for giver, taker in [*early, *((mode, sample) for mode in others)]:
            pair = blocks[giver], blocks[taker]
            held = pair[0].signed | pair[1].signed if signs else pair[0].pinned | pair[1].pinned
            together = averaging(np.vstack([_links(block, signs) for block in pair]))
            if signs:
                amount = np.where(
                    together @ (leaning[giver] * np.sign(scales[giver])) < 0, -1.0, 1.0
                )
            else:
                amount = np.sqrt(together @ (lengths[giver] * scales[giver]) ** 2)
            amount = np.where(together @ held > 0, 1.0, amount)
            scales[giver] = scales[giver] / np.where(amount == 0, 1.0, amount)
            scales[taker] = scales[taker] * amount
    return scales


def _rescaled(matrix: Array, block: Block, scale: Array) -> Array:
    """An estimated H after its components were scaled, with its fixed entries as they were."""
    matrix = matrix * np.where(scale == 0, 1.0, scale)
    assert block.pattern is not None
    for row, stated in zip(matrix, np.nan_to_num(block.pattern)):
        if stated.any():
            row *= stated[abs(stated).argmax()] / row[abs(stated).argmax()]
        elif row.any():
            row /= row[abs(row).argmax()]
    return matrix


def _marks(pattern: Array) -> Array:
    return np.nan_to_num(pattern, nan=np.inf)


def _row_order(pattern: Array, order: Array) -> Array:
    """The order of H's rows that restores its pattern once the columns are in ``order``."""
    marks = _marks(pattern)
    rows = np.empty(len(marks), dtype=int)
    rows[np.lexsort(marks.T)] = np.lexsort(marks[:, order].T)
    return rows


def _order(loadings: Sequence[Array], blocks: Sequence[Block]) -> Array:
    """Largest first, among the orders that leave the model's description as it is."""
    rank = blocks[0].rank
    gram = product([own @ own.T for own in loadings])
    patterns = [
        _marks(b.pattern) for b in blocks if b.pattern is not None and not np.isnan(b.pattern).all()
    ]
    # Components that share a profile can mix, so only the size of their sum is reproducible.
    sharing = np.eye(rank, dtype=bool)
    for pattern in patterns:
        sharing |= (pattern[:, :, None] == pattern[:, None]).all(axis=0) & np.isfinite(pattern).all(
            axis=0
        )
    by_size = np.lexsort([-gram.diagonal(), -np.vecdot(sharing @ gram, sharing)])
    marks = [c.distinctions(rank) for block in blocks for c in block.constraints]
    kinds = [tuple(mark[component] for mark in marks) for component in range(rank)]
    if not patterns and len(set(kinds)) == 1:
        return by_size
    return np.array(first_allowed(by_size.tolist(), kinds, patterns))


def first_allowed(
    wanted: list[int], kinds: Sequence[object], patterns: Sequence[Array]
) -> list[int]:
    """A depth-first search over orders, trying components as listed in ``wanted``."""
    # An order is allowed if it only permutes each pattern's rows. So after any number of columns,
    # as many rows must begin in each way as before. Each way to begin gets a number.
    rows = [(place, row) for place, pattern in enumerate(patterns) for row in pattern.tolist()]
    numbers: dict[object, int] = {}

    def numbered(ways: Iterable[object]) -> list[int]:
        return [numbers.setdefault(way, len(numbers)) for way in ways]

    def extended(begun: list[int], column: int) -> list[int]:
        return numbered((so_far, row[column]) for so_far, (_, row) in zip(begun, rows))

    empty = numbered((place, tuple(sorted(row))) for place, row in rows)
    targets = [sorted(own) for own in accumulate(range(len(wanted)), extended, initial=empty)]
    pending: list[tuple[list[int], list[int]]] = [([], empty)]
    for _ in range(MOST_ORDERS_TRIED):
        order, begun = pending.pop()
        if order and sorted(begun := extended(begun, order[-1])) != targets[len(order)]:
            continue
        if len(order) == len(wanted):
            return order
        fitting = [c for c in wanted if c not in order and kinds[c] == kinds[len(order)]]
        pending.extend(([*order, component], begun) for component in reversed(fitting))
    return sorted(wanted)
