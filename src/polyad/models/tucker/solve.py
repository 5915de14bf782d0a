"""The search: on a compression where that can be trusted, and on the data where it cannot."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from polyad.devices import HOST
from polyad.engine import Auto, Monitor, Search, StandIn, State, search
from polyad.linalg import TINY, Array
from polyad.models.multilinear.solve import EXACT_SEARCH_COST
from polyad.models.options import Options
from polyad.models.tucker.momentum import Momentum
from polyad.models.tucker.problem import CoreProblem, Structure
from polyad.models.tucker.products import slab_products, unfolded
from polyad.models.tucker.starts import Spectra, Start, given_start, half_random, random_starts
from polyad.models.tucker.view import View
from polyad.operands import Compressed, Data, compress

CLEAR_GAP = 1.5
"""Compression is trusted where the last wanted direction is this much stronger than a spare one."""
WIDE_GAP = 10.0
"""Beyond this ratio to the next direction, the starts of a free model all but coincide."""
NOISY_SEARCH_COST = 1e7
"""As ``EXACT_SEARCH_COST``, for constrained models of complete data: they take many more sweeps."""
MOST_DECOMPOSED = 500
"""Up to this short side, decomposing a matrix costs less than the sweeps that it saves."""

Starter = Callable[[CoreProblem, Spectra, int, np.random.Generator], State]
"""Gives a model's default starts on the compressed data."""


def solve(
    operand: Data,
    structure: Structure,
    options: Options,
    init: str | Start,
    starter: Starter,
    monitor: Monitor | None,
) -> Search:
    """The best of several starts, or the end of the way from a given one."""
    problem, rng = structure.problem(View(operand)), np.random.default_rng(options.seed)
    blocks, plain = structure.blocks, structure.free and not operand.weighted
    algorithm = Momentum() if plain else Auto()
    run = partial(search, problem, algorithm, rule=options.rule, monitor=monitor)
    if isinstance(init, Start):
        return run(given_start(problem, init, rng))
    bound = [mode for mode, block in blocks.items() if block.constraints]
    small = compress(operand, structure.core.layout.shape, rng).expanding(bound)
    rough, lift = structure.problem(View.of(small, bound)), _each_factor(small.lift, blocks)
    spectra, clear, wide = _spectra(small, structure)
    matrix = len(blocks) == 1 or len(operand.shape) == 2  # It has no local optima.
    if plain and init != "random" and (wide or matrix):
        leading = [directions[None, : blocks[m].rank] for m, (_, directions) in spectra.items()]
        state = lift((*leading, np.zeros((1, *structure.core.layout.shape))))
        state = state if wide else _decomposed(operand, state, blocks)
        return _shared(run(state), options.starts)
    if init == "random":
        state = random_starts(rough, options.starts, rng)
    else:
        state = starter(rough, spectra, options.starts, rng)
    # Filled-in cells, or directions that noise has chosen, can mislead the choice between starts.
    # Sketching a streamed array opens a gap even in noise.
    trusted = clear and not operand.weighted and not (plain and operand.streamed)
    rng = np.random.default_rng([options.seed, 1])  # Streaming has used up other numbers.
    if plain and not trusted and (short := _shortened(operand, blocks, rng)):
        state = _each_factor(short.lower, blocks)(lift(state))
        rough, lift = structure.problem(View.of(short, [])), _each_factor(short.lift, blocks)
        state, trusted = half_random(rough, state, rng), True
    affordable = EXACT_SEARCH_COST if operand.weighted or plain else NOISY_SEARCH_COST
    if not trusted and options.starts * problem.sweep_cost() <= affordable:
        return run(half_random(problem, lift(state), rng) if structure.free else lift(state))
    return run(state, stand_in=StandIn(rough, lift, faithful=not operand.weighted))


def _each_factor(
    change: Callable[[Array, int], Array], modes: Collection[int]
) -> Callable[[State], State]:
    return lambda state: (*map(change, state, modes), *state[len(modes) :])


def _spectra(small: Compressed, structure: Structure) -> tuple[Spectra, bool, bool]:
    """The spectra, and whether every mode has a ``CLEAR_GAP`` and a ``WIDE_GAP``."""
    values, spectra, clear, wide = small.core.values[None], {}, True, True
    for mode, block in structure.blocks.items():
        energy, directions = np.linalg.eigh(slab_products(values, values, mode)[0])
        energy = abs(energy[::-1]) / (energy[-1] + TINY)
        spectra[mode] = energy, directions.T[::-1]
        last, *spare = energy[min(block.rank, len(energy)) - 1 :]
        clear = clear and (small.bases[mode] is None or last > CLEAR_GAP * spare[-1])
        wide = wide and (not spare or last > WIDE_GAP * spare[0])
    return spectra, clear, wide


def _decomposed(operand: Data, state: State, modes: Collection[int]) -> State:
    """A matrix's start, with the exact singular vectors where those come cheap."""
    mode, rank = min(modes), state[0].shape[1]
    short = min(operand.shape[mode], prod(operand.shape) // operand.shape[mode])
    if short > MOST_DECOMPOSED or operand.streamed or operand.space is not HOST:
        return state
    rows = unfolded(operand.values[None], mode)[0]
    if len(rows) == short:
        left = np.linalg.eigh(rows @ rows.T)[1].T[-rank:]
    else:
        left = np.linalg.qr(rows @ np.linalg.eigh(rows.T @ rows)[1][:, -rank:])[0].T
    right = [np.linalg.qr((left @ rows).T)[0].T[None]] if len(modes) == 2 else []
    return (left[None], *right, state[-1])


def _shared(found: Search, starts: int) -> Search:
    """One run as the result of starts that coincide, as the loop reports those that merge."""
    rows = "loss", "iterations", "reasons", "agrees"
    return replace(found, **{name: getattr(found, name).repeat(starts) for name in rows})


def _shortened(
    operand: Data, modes: Collection[int], rng: np.random.Generator
) -> Compressed | None:
    """A compression that loses nothing, if a mode has far more levels than a slab has cells."""
    shape = list(operand.shape)
    mode = max(modes, key=shape.__getitem__)
    cells = prod(shape) // shape[mode]
    if cells > MOST_DECOMPOSED or shape[mode] < 4 * cells:
        return None
    shape[mode] = cells
    return compress(operand, shape, rng)
