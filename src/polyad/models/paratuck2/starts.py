"""PARATUCK2's default starts: the best of many random ones, on few directions and few slabs."""

import numpy as np

from polyad.constraints import Axis, Block
from polyad.engine import State
from polyad.engine.problem import joined
from polyad.linalg import Array, unit_rows
from polyad.models.paratuck2.core import Rescaled
from polyad.models.paratuck2.slabs import Slabs, slabs_are_free
from polyad.models.sampling import leverages, representatives
from polyad.models.tucker.equations import CoreEquations
from polyad.models.tucker.problem import CoreProblem, Structure
from polyad.models.tucker.products import transformed
from polyad.models.tucker.starts import Spectra, random_starts, screened
from polyad.models.tucker.view import View
from polyad.operands import Dense

LEVELLED = (True, False, True, False)
"""For each generation, whether its data have their directions made equally strong.

That keeps starts from settling before the weak directions have had a say, but it also gives noise
more of one.
"""
DRAWS, STEPS = 8, 12
"""Each start is the best of so many draws, after so many steps."""
SCREENED_SLABS = 30
"""Several times as many as determine A, B and H."""
WIDENING_ROUNDS = 4
"""Each gives every other slab one try at its own best D and E."""


def paratuck2_starts(
    rough: CoreProblem, spectra: Spectra, starts: int, rng: np.random.Generator
) -> State:
    """The best of each of a few generations, whose draws inherit A or B from an earlier start.

    A local minimum often has one of the two nearly right, and that makes the other easy to find.
    """
    found: list[State] = []
    for levelled, places in zip(LEVELLED[:starts], np.array_split(range(starts), len(LEVELLED))):
        small, back = _within_leading(rough, spectra, levelled)
        few = _few_slabs(small)
        state = random_starts(few, DRAWS * len(places), rng)
        for mode, parents in enumerate(joined(*found[::-1])[:2]):
            heirs = state[mode][mode::2]
            own = parents @ np.linalg.pinv(back[mode]) if mode in back else parents
            heirs[:] = unit_rows(own)[np.arange(len(heirs)) % len(own)]
        state = screened(few, state, len(places), STEPS)
        state = state if few is small else _widened(small, state, rng)
        found.append(tuple(own @ back[at] if at in back else own for at, own in enumerate(state)))
    return joined(*found)


def _within_leading(
    rough: CoreProblem, spectra: Spectra, levelled: bool
) -> tuple[CoreProblem, dict[int, Array]]:
    """The problem on each free mode's leading directions, and the ways back."""
    down, back = {}, {}
    for mode, block in rough.blocks.items():
        if not block.constraints:
            energy, directions = (own[: block.rank] for own in spectra[mode])
            strengths = np.sqrt(energy[:, None] + 1e-12) if levelled else 1.0
            down[mode], back[mode] = (directions / strengths)[None], directions * strengths
    data = Dense(transformed(rough.view.operand.values[None], down)[0])
    return CoreProblem(View(data, data.total, rough.view.bases), rough.structure), back


def _few_slabs(problem: CoreProblem) -> CoreProblem:
    """The problem on slabs that stand for all, if there are many and no constraint links them."""
    values, core = problem.view.operand.values, problem.core
    assert isinstance(core, Rescaled)
    rows = values.reshape(-1, values.shape[2]).T
    chosen = representatives(leverages(rows, len(core.live)), SCREENED_SLABS)
    if chosen is None or not slabs_are_free(core.sides):
        return problem
    places, scales = chosen
    data, axis = Dense(values.take(places, 2) * scales), Axis.plain(len(places))
    fewer = Rescaled(*(Block(axis, side.rank, side.constraints) for side in core.sides))
    return CoreProblem(View(data, data.total, problem.view.bases), Structure(problem.blocks, fewer))


def _widened(problem: CoreProblem, state: State, rng: np.random.Generator) -> State:
    """A, B and H of the state, with the D and E that suit each slab of the problem."""
    (factors, (shared, left, right)), core = problem.structure.split(state), problem.core
    assert isinstance(core, Rescaled)
    system = core.system(CoreEquations(problem.view, factors, core.layout))
    slabs = Slabs(core.sides, shared, *system)
    like = rng.integers(right.shape[2], size=core.layout.slabs)
    left, right = left[..., like], right[..., like]
    for _ in range(WIDENING_ROUNDS):
        left, right = slabs.improved(left, right, rng)
    return (*factors.values(), shared, left, right)
