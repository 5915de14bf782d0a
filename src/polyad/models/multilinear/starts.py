"""Starting points, found on the compressed data."""

from collections.abc import Mapping, Sequence

import numpy as np

from polyad.constraints import Axis, Block
from polyad.constraints.block import generic
from polyad.engine import Als, Auto, Rule, State, settled
from polyad.engine.problem import joined, take
from polyad.linalg import TINY, Array, component_sizes, norms, product, solve_rows, unit_rows
from polyad.models.conventions import distinctions
from polyad.models.multilinear.arrange import arrange
from polyad.models.multilinear.atld import Atld, Swatld, separating_modes
from polyad.models.multilinear.pencil import pencil_factors
from polyad.models.multilinear.problem import Multilinear, evaluate
from polyad.operands import Compressed

ATLD_STEPS = 3
RANKS_PER_STEP = 13
"""The more eigenvalues, the closer they lie, so ATLD gets a step more for so many components."""
SWATLD_RULE = Rule(tol=1e-4, max_iter=20)
FREE_RULE = Rule(tol=1e-4, max_iter=12)
SAME_COMPONENT = 0.98
SAME_SIZE, HARMLESS = 0.05, 1.05
"""Free solutions agree within the first share. Constraints may raise their loss by the second."""


def informed_starts(
    rough: Compressed, blocks: Sequence[Block], starts: int, rng: np.random.Generator, varied: bool
) -> State:
    """The default starts: free solutions, arranged to suit the model.

    Direct methods find them. Those know nothing of H, constraints or weights, so with any of
    these (``varied``), half come from random values instead, unless the constraints hardly bind.
    """
    core, rank = rough.expanding([]), blocks[0].rank
    plain = all(block.free for block in blocks)
    separating = separating_modes(core.shape, [block.width for block in blocks], rank)
    informed = 0 if len(separating) < 2 else starts if plain and not varied else (starts + 1) // 2
    if plain and informed == starts:
        return _direct(core, separating, rank, starts, rng)
    alike = all(block.pattern is None for block in blocks) and not distinctions(blocks).any()
    if informed and alike and not varied:
        direct = _direct(core, separating, rank, starts, rng)
        if feasible := _made_feasible(direct, rough, blocks, rng):
            return feasible
        batches = [take(direct, np.arange(informed))]
    else:
        batches = [_direct(core, separating, rank, informed, rng)] if informed else []
    free = Multilinear(core, [Block(Axis.plain(size), rank) for size in core.shape])
    if informed < starts:
        batches.append(free.anneal(draw(core.shape, starts - informed, rank, rng)))
    found = joined(*batches)
    if plain:
        return found
    if any(block.pattern is not None for block in blocks):
        # Which components depend on which shows only near the free optimum.
        found = settled(free, Auto(), found, FREE_RULE).state
    factors = [core.lift(f, m) if blocks[m].constraints else f for m, f in enumerate(found)]
    # A few starts owe nothing to the free solution, which can be far from every feasible one.
    blind = slice(starts - starts // 5, starts)
    for factor, block in zip(factors, blocks):
        if not block.free:
            shape = factor[blind].shape
            drawn = rng.random(shape) if block.constraints else rng.standard_normal(shape)
            factor[blind] = unit_rows(drawn) * norms(factor[blind])[..., None]
    state = with_dependencies(arrange(factors, blocks, rng), blocks)
    annealed = Multilinear(rough, blocks).anneal(state)
    # The penalty blurs components that are very alike, so the first start is spared.
    return tuple(np.concatenate([raw[:1], rest[1:]]) for raw, rest in zip(state, annealed))


def _made_feasible(
    free: State, rough: Compressed, blocks: Sequence[Block], rng: np.random.Generator
) -> State | None:
    """The free solutions under the constraints, if they are all one and those cost it little.

    No constrained solution can beat the free optimum, so there is then no better one elsewhere.
    """
    core, sizes = rough.expanding([]), np.sort(component_sizes(free), axis=1)
    if len(sizes) < 2 or (np.ptp(sizes, axis=0) > SAME_SIZE * sizes[0]).any():
        return None
    last = len(free) - 1
    least = evaluate(core, free, core.gram(free, last), core.contract(free, last)).loss.min()
    factors = [core.lift(f, m) if blocks[m].constraints else f for m, f in enumerate(free)]
    point = Multilinear(rough, blocks).sweep(tuple(arrange(factors, blocks, rng)))
    kept = abs(np.sort(point.sizes, axis=1) * core.total**0.5 - sizes) <= SAME_SIZE * sizes
    return point.state if kept.all() and point.loss.max() <= HARMLESS * least else None


def random_starts(
    rough: Compressed, blocks: Sequence[Block], starts: int, rng: np.random.Generator
) -> State:
    """Starts drawn at random, at about the size of the data."""
    drawn = draw(rough.shape, starts, blocks[0].rank, rng)
    factors = [unit_rows(abs(f) if block.constraints else f) for f, block in zip(drawn, blocks)]
    factors[0] *= rough.total**0.5 / blocks[0].rank
    return with_dependencies(arrange(factors, blocks, rng), blocks)


def given_start(
    problem: Multilinear, given: Mapping[int, Array], rng: np.random.Generator
) -> State:
    """One start from the (component, level) loadings of some modes; the rest are solved for."""
    operand, blocks = problem.operand, problem.blocks
    factors = [abs(factor) for factor in draw(operand.shape, 1, problem.rank, rng)]
    for mode, loadings in given.items():
        # A column of zeros would stay one, so it keeps its random values.
        scale = (norms(loadings).max() or 1.0) / norms(factors[mode]).max()
        factors[mode] = np.where(
            loadings.any(axis=1, keepdims=True), loadings, scale * factors[mode]
        )
    for mode in range(len(factors)):
        if mode not in given:
            factors[mode] = solve_rows(operand.gram(factors, mode), operand.contract(factors, mode))
    return with_dependencies(factors, blocks)


def draw(shape: Sequence[int], starts: int, rank: int, rng: np.random.Generator) -> State:
    return tuple(rng.standard_normal((starts, rank, size)) for size in shape)


def _direct(
    core: Compressed, separating: Sequence[int], rank: int, starts: int, rng: np.random.Generator
) -> State:
    """Eigenvalue solutions, refined by ATLD and, if they then still differ, by SWATLD."""
    shape, plain = core.shape, Als(accelerate=False)
    first, second = sorted(separating, key=lambda mode: -shape[mode])[:2]
    drawn = pencil_factors(core.core.values / core.total**0.5, (first, second), rank, starts, rng)
    point = Atld(core, separating, ATLD_STEPS + rank // RANKS_PER_STEP).sweep(tuple(drawn))
    found = point.state
    if np.sort(point.loss)[starts // 2] > 1.02 * point.loss.min() + 1e-14 * core.total:
        # The data are not cleanly of this rank. SWATLD is slower, but bears that better.
        half = np.arange(0, starts, 2)
        refined = settled(Swatld(core, separating), plain, take(found, half), SWATLD_RULE)
        for factor, better in zip(found, refined.state):
            factor[half] = better
    # These methods can find one component twice, and least squares would blow such a pair up.
    units = [unit_rows(factor) for factor in found]
    alike = abs(product([unit @ unit.mT for unit in units])) > SAME_COMPONENT
    repeated = np.tril(alike, -1).any(axis=2, keepdims=True)
    if not repeated.any():
        return found
    return tuple(
        np.where(repeated, unit_rows(fresh) * norms(factor)[..., None], factor)
        for factor, fresh in zip(found, draw(shape, starts, rank, rng))
    )


def with_dependencies(factors: Sequence[Array], blocks: Sequence[Block]) -> State:
    """The state with these factors and a first guess at each estimated H."""
    guesses = [_first_dependency(f, block) for f, block in zip(factors, blocks) if block.estimated]
    return (*factors, *guesses)


def _first_dependency(factor: Array, block: Block) -> Array:
    assert block.pattern is not None
    if not np.isnan(block.pattern).all():
        guess = np.tile(generic(block.pattern), (len(factor), 1, 1))
        return block.project(factor, guess)[1]  # type: ignore[return-value]
    lengths = norms(factor)[..., None] + TINY
    unit = factor / lengths
    directions = np.linalg.eigh(unit @ unit.mT)[1][..., : -block.width - 1 : -1]
    guess = (directions * lengths / lengths.max(axis=1, keepdims=True)).mT
    return abs(guess) if block.nonneg_pattern else guess
