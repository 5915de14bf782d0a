"""Starts on the compressed data, and the search from them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from polyad.engine import Auto, Monitor, Rule, Search, StandIn, State, search, settled
from polyad.engine.problem import take
from polyad.linalg import TINY, Array, unit_rows
from polyad.models.multilinear.solve import EXACT_SEARCH_COST
from polyad.models.options import Options
from polyad.models.tucker.momentum import Momentum
from polyad.models.tucker.problem import CoreProblem, Structure, orthonormal
from polyad.models.tucker.products import along, slab_products
from polyad.models.tucker.view import View
from polyad.operands import Compressed, Data, Dense, compress

CLEAR_GAP = 1.5
"""Compression is trusted where the last wanted direction is this much stronger than a spare one."""
WIDE_GAP = 10.0
"""Beyond this ratio to the next direction, the starts of a free model all but coincide."""
NOISY_SEARCH_COST = 1e7
MOST_SLAB_CELLS = 500
DRAWS_A_START = 4
SCREENING = Rule(tol=1e-5, max_iter=25)

Spectra = Mapping[int, tuple[Array, Array]]
"""For each reduced mode, the energies of its directions, strongest first, and those as rows."""


@dataclass(frozen=True)
class Start:
    """Given (component, level) loadings of some modes, and perhaps the core's parameters."""

    loadings: Mapping[int, Array]
    parameters: State | None = None


def solve(
    operand: Data,
    structure: Structure,
    options: Options,
    init: str | Start,
    monitor: Monitor | None,
) -> Search:
    """The best of several starts, or the end of the way from a given one."""
    problem, rng = structure.problem(View(operand)), np.random.default_rng(options.seed)
    blocks, plain = structure.blocks, structure.free and not operand.weighted
    first_order = structure.core.unpatterned and problem.newton_cost(1) == np.inf
    algorithm = Momentum(race=plain) if first_order else Auto()
    if isinstance(init, Start):
        return search(problem, algorithm, _given(problem, init, rng), options.rule, monitor=monitor)
    bound = [mode for mode, block in blocks.items() if block.constraints]
    small = compress(operand, structure.core.layout.shape, rng).expanding(bound)
    rough, lift = structure.problem(View.of(small, bound)), _each_factor(small.lift, blocks)
    spectra, clear = _spectra(small, structure)
    if plain and init != "random" and _wide_apart(spectra, structure):
        leading = [directions[None, : blocks[m].rank] for m, (_, directions) in spectra.items()]
        state = lift((*leading, np.zeros((1, *structure.core.layout.shape))))
        found = search(problem, algorithm, state, options.rule, monitor=monitor)
        return _shared(found, options.starts)
    if init == "random":
        state = _drawn(rough, options.starts, rng)
    elif structure.free:
        state = _sketched(rough, spectra, options.starts, rng)
    else:
        state = _screened(rough, spectra, options.starts, rng)
    # Filled-in cells, or directions that noise has chosen, can mislead the choice between starts.
    matrix = plain and (len(blocks) == 1 or len(operand.shape) == 2)  # It has no local optima.
    trusted = matrix or (clear and not operand.weighted)
    if plain and not trusted and (short := _shortened(operand, blocks, rng)):
        state = _each_factor(short.lower, blocks)(lift(state))
        rough, lift = structure.problem(View.of(short, [])), _each_factor(short.lift, blocks)
        state, trusted = _half_drawn(rough, state, rng), True
    affordable = EXACT_SEARCH_COST if operand.weighted or plain else NOISY_SEARCH_COST
    if not trusted and options.starts * problem.sweep_cost() <= affordable:
        state = _half_drawn(problem, lift(state), rng) if structure.free else lift(state)
        return search(problem, algorithm, state, options.rule, monitor=monitor)
    stand_in = StandIn(rough, lift, faithful=not operand.weighted)
    return search(problem, algorithm, state, options.rule, stand_in=stand_in, monitor=monitor)


def _each_factor(
    change: Callable[[Array, int], Array], modes: Collection[int]
) -> Callable[[State], State]:
    return lambda state: (*map(change, state, modes), *state[len(modes) :])


def _shortened(
    operand: Data, modes: Collection[int], rng: np.random.Generator
) -> Compressed | None:
    """A compression that loses nothing, if a mode has far more levels than a slab has cells."""
    shape = list(operand.shape)
    mode = max(modes, key=shape.__getitem__)
    cells = prod(shape) // shape[mode]
    if cells > MOST_SLAB_CELLS or shape[mode] < 4 * cells:
        return None
    shape[mode] = cells
    return compress(operand, shape, rng)


def _spectra(small: Compressed, structure: Structure) -> tuple[Spectra, bool]:
    """The spectra, and whether the wanted directions stand clear of those that were cut off."""
    values, spectra, clear = small.core.reduced([])[None], {}, True
    for mode, block in structure.blocks.items():
        energy, directions = np.linalg.eigh(slab_products(values, values, mode)[0])
        spectra[mode] = abs(energy[::-1]) / (energy[-1] + TINY), directions.T[::-1]
        if small.bases[mode] is not None:
            clear &= bool(energy[-block.rank] > CLEAR_GAP * energy[0])
    return spectra, clear


def _wide_apart(spectra: Spectra, structure: Structure) -> bool:
    """Whether each mode's wanted directions are far stronger than the next."""
    edges = (energy[structure.blocks[mode].rank - 1 :] for mode, (energy, _) in spectra.items())
    return all(len(edge) == 1 or edge[0] > WIDE_GAP * edge[1] for edge in edges)


def _shared(found: Search, starts: int) -> Search:
    """One run as the result of starts that coincide, as the loop reports those that merge."""
    rows = "loss", "iterations", "reasons", "agrees"
    return replace(found, **{name: getattr(found, name).repeat(starts) for name in rows})


def _sketched(rough: CoreProblem, spectra: Spectra, starts: int, rng: np.random.Generator) -> State:
    """The strongest directions, and random ones that lean towards them as far as they stand out."""
    factors = []
    for mode, (energy, directions) in spectra.items():
        rank = rough.blocks[mode].rank
        drawn = rng.standard_normal((starts, rank, len(energy)))
        drawn *= np.minimum(energy / (energy[rank - 1] + TINY), 1) ** 2 + 1e-12
        drawn[0] = np.eye(rank, len(energy))
        factors.append(orthonormal(drawn)[0] @ directions)
    return (*factors, np.zeros((starts, *rough.core.layout.shape)))


def _drawn(problem: CoreProblem, starts: int, rng: np.random.Generator) -> State:
    """Random starts at about the size of the data."""
    blocks, factors = problem.blocks, []
    for mode, block in blocks.items():
        drawn = rng.standard_normal((starts, block.rank, problem.view.shape[mode]))
        factors.append(unit_rows(abs(drawn) if block.constraints else drawn))
    positive = all(block.signed.all() for block in blocks.values())
    state = [*factors, *problem.core.drawn(starts, rng, positive)]
    state[_carrier(problem)] *= problem.total**0.5
    return tuple(state)


def _half_drawn(problem: CoreProblem, state: State, rng: np.random.Generator) -> State:
    """The starts, with random ones in the place of the later half."""
    count = len(state[0])
    fresh = _drawn(problem, count // 2, rng)
    return tuple(np.concatenate([own[: count - count // 2], new]) for own, new in zip(state, fresh))


def _carrier(problem: CoreProblem) -> int:
    """The place in a state of an array that can take the scale of the data."""
    if problem.core.scalable:
        return len(problem.blocks)
    return int(np.argmin([block.pinned.any() for block in problem.blocks.values()]))


def _screened(rough: CoreProblem, spectra: Spectra, starts: int, rng: np.random.Generator) -> State:
    """The most promising of several times as many random starts, after a short run."""
    if rough.core.free:
        return _drawn(rough, starts, rng)
    count, found = starts * DRAWS_A_START, []
    if share := -(-starts // 2) * rough.core.gains_from_levelling:
        level, back = _levelled(rough, spectra)
        factors, rest = level.structure.split(_best(level, _drawn(level, count, rng), share))
        found.append((*(f @ back[m] if m in back else f for m, f in factors.items()), *rest))
    if share < starts:
        state = list(_drawn(rough, count, rng))
        for place, (mode, block) in enumerate(rough.blocks.items()):
            if not block.constraints:
                leading = spectra[mode][1][: block.rank]
                state[place] = state[place] @ leading.T @ leading
        found.append(_best(rough, tuple(state), starts - share))
    return tuple(np.concatenate(parts) for parts in zip(*found))


def _best(problem: CoreProblem, state: State, count: int) -> State:
    found = settled(problem, Auto(), problem.anneal(state), SCREENING)
    return take(found.state, np.argsort(found.loss, kind="stable")[:count])


def _levelled(rough: CoreProblem, spectra: Spectra) -> tuple[CoreProblem, dict[int, Array]]:
    """The problem with each free mode's leading directions equally strong, and the ways back.

    Free loadings can take up that change. It keeps starts from settling before the weak
    directions have had a say.
    """
    values, back = rough.view.operand.scaled.reduced([])[None], {}
    for mode, block in rough.blocks.items():
        if not block.constraints:
            energy, directions = (own[: block.rank] for own in spectra[mode])
            strengths = np.sqrt(energy[:, None] + 1e-12)
            values, back[mode] = (
                along((directions / strengths)[None], values, mode),
                directions * strengths,
            )
    data = Dense(values[0])
    return CoreProblem(View(data, data.total, rough.view.bases), rough.structure), back


def _given(problem: CoreProblem, start: Start, rng: np.random.Generator) -> State:
    factors, parameters = problem.structure.split(_drawn(problem, 1, rng))
    for mode, loadings in start.loadings.items():
        # A column of zeros would stay one, so it keeps its random values.
        factors[mode] = np.where(loadings.any(axis=1, keepdims=True), loadings, factors[mode])
    return (*factors.values(), *(start.parameters or parameters))
