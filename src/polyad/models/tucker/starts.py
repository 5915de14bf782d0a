"""Starting points for a core times loadings."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from polyad.engine import Auto, Rule, State, settled
from polyad.engine.problem import joined, take
from polyad.linalg import TINY, Array, unit_rows
from polyad.models.tucker.problem import CoreProblem, orthonormal

DRAWS_A_START = 4
"""Where the core has a pattern, a short run chooses each start among so many random ones."""
SCREENING_STEPS, SCREENING_TOL = 25, 1e-5

Spectra = Mapping[int, tuple[Array, Array]]
"""For each reduced mode, the energies of its directions, strongest first, and those as rows."""


@dataclass(frozen=True)
class Start:
    """Given (component, level) loadings of some modes, and perhaps the core's parameters."""

    loadings: Mapping[int, Array]
    parameters: State | None = None


def given_start(problem: CoreProblem, start: Start, rng: np.random.Generator) -> State:
    """The user's start, with random values for whatever it lacks."""
    factors, parameters = problem.structure.split(random_starts(problem, 1, rng))
    for mode, loadings in start.loadings.items():
        # A column of zeros would stay one, so it keeps its random values.
        factors[mode] = np.where(loadings.any(axis=1, keepdims=True), loadings, factors[mode])
    return (*factors.values(), *(start.parameters or parameters))


def random_starts(problem: CoreProblem, starts: int, rng: np.random.Generator) -> State:
    """Random starts at about the size of the data."""
    blocks, factors = problem.blocks, []
    for mode, block in blocks.items():
        drawn = rng.standard_normal((starts, block.rank, problem.view.shape[mode]))
        factors.append(unit_rows(abs(drawn) if block.constraints else drawn))
    positive = all(block.signed.all() for block in blocks.values())
    state = [*factors, *problem.core.drawn(starts, rng, positive)]
    # The core takes the scale if it can, or else a mode in which no constraint sets it.
    pinned = [block.pinned.any() for block in blocks.values()]
    state[len(blocks) if problem.core.scalable else np.argmin(pinned)] *= problem.total**0.5
    return tuple(state)


def half_random(problem: CoreProblem, state: State, rng: np.random.Generator) -> State:
    """The starts, with random ones in the place of the later half."""
    count = len(state[0])
    fresh = random_starts(problem, count // 2, rng)
    return joined(take(state, np.arange(count - count // 2)), fresh)


def informed_starts(
    rough: CoreProblem, spectra: Spectra, starts: int, rng: np.random.Generator
) -> State:
    """Tucker's default starts, on the compressed data."""
    if rough.structure.free:
        return _leaning(rough, spectra, starts, rng)
    if rough.core.unpatterned:
        return random_starts(rough, starts, rng)
    state = list(random_starts(rough, starts * DRAWS_A_START, rng))
    for place, (mode, block) in enumerate(rough.blocks.items()):
        if not block.constraints:
            leading = spectra[mode][1][: block.rank]
            state[place] = state[place] @ leading.T @ leading
    return screened(rough, tuple(state), starts, SCREENING_STEPS)


def screened(problem: CoreProblem, state: State, count: int, steps: int) -> State:
    """The most promising of the starts, after a short run."""
    found = settled(problem, Auto(), problem.anneal(state), Rule(SCREENING_TOL, steps))
    return take(found.state, np.argsort(found.loss, kind="stable")[:count])


def _leaning(rough: CoreProblem, spectra: Spectra, starts: int, rng: np.random.Generator) -> State:
    """The strongest directions, and random ones that lean towards them as far as they stand out."""
    factors = []
    for mode, (energy, directions) in spectra.items():
        rank = rough.blocks[mode].rank
        drawn = rng.standard_normal((starts, rank, len(energy)))
        drawn *= np.minimum(energy / (energy[rank - 1] + TINY), 1) ** 2 + 1e-12
        drawn[0] = np.eye(rank, len(energy))
        factors.append(orthonormal(drawn)[0] @ directions)
    return (*factors, np.zeros((starts, *rough.core.layout.shape)))
