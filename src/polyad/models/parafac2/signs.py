"""The signs of each sample's scores and profiles.

A sample's scores and profiles can all change sign together, which leaves the model as it is. To
change the signs of only some components gives another local optimum, which sweeps cannot reach.
"""

from collections.abc import Iterator
from itertools import product as combinations_of

import numpy as np

from polyad.engine import State
from polyad.linalg import Array, unit_rows
from polyad.models.conventions import leans
from polyad.models.parafac2.direct import Direct
from polyad.models.parafac2.slabs import mixed, times_grams

EVERY_PATTERN_UP_TO = 5
COHERENT = 0.75
CLEAR_GAIN = 25.0
"""A gain, in noise variances, that shows a change of sign to be no matter of chance."""


def _patterns(rank: int) -> Array:
    """Changes of sign, the first of which is none. Above a small rank, of one component."""
    if rank <= EVERY_PATTERN_UP_TO:
        return np.array([(1.0, *rest) for rest in combinations_of((1.0, -1.0), repeat=rank - 1)])
    return np.vstack([np.ones(rank), 1 - 2 * np.eye(rank)])


def best_signs(problem: Direct, state: State, least: Array) -> State | None:
    """The state with the signs of scores that fit best, if any sample gains more than ``least``."""
    frames, mixing, scores, *shared = state
    grams, targets = problem.slabs.grams(shared), problem.slabs.targets(shared)
    mean = grams.sum(axis=2, keepdims=True)
    if grams.shape[2] > 1:
        mean /= problem.slabs.layout.present.sum(axis=1)[:, None, None, None]
    filled = targets + times_grams(mean - grams, mixed(mixing, frames) * scores[..., None])
    best, found, found_frames = None, scores, frames
    for pattern in _patterns(problem.rank):
        tried = scores * pattern[:, None]
        turned = problem.nearest_frames(mixed(mixing.mT, filled * tried[..., None]))
        scaled = mixed(mixing, turned) * tried[..., None]
        loss = np.einsum("srki,srki->sk", scaled, times_grams(grams, scaled) - 2 * targets)
        if best is None:
            best = loss - least[:, None]
        elif (better := loss < best).any():
            best, found = np.where(better, loss, best), np.where(better[:, None], tried, found)
            found_frames = np.where(better[:, None, :, None], turned, found_frames)
    return None if found is scores else (found_frames, mixing, found, *shared)


def against_the_rest(scores: Array) -> Array:
    """Which scores have the less usual sign, once whole samples have been turned to agree."""
    signs = np.sign(scores)
    usual = np.where(np.linalg.eigh(signs @ signs.mT)[1][..., -1:] < 0, -1.0, 1.0)
    signs *= usual
    return signs * np.where(signs.sum(axis=-2, keepdims=True) < 0, -1.0, 1.0) < 0


def _evidence(profiles: Array, scores: Array, sizes: Array) -> Iterator[Array]:
    """Rows of length up to one that change sign with their sample, the most telling first."""
    amounts = (scores * sizes[:, None]).T
    shares = abs(unit_rows(amounts)) ** 0.5
    shares = unit_rows(shares)
    yield leans(profiles).T * shares
    yield (unit_rows(profiles).swapaxes(0, 1) * shares[..., None]).reshape(len(shares), -1)
    yield unit_rows(np.sign(amounts) * shares)


def sample_signs(profiles: Array, scores: Array, sizes: Array, known: int | None = None) -> Array:
    """The sign for each sample that makes them most alike: (component, sample, …) arrays go in.

    Profiles decide if they lean to one side or resemble each other, and otherwise the scores. The
    first ``known`` samples, if given, are settled already and set the standard.
    """
    signs, best = np.ones(scores.shape[1]), -np.inf
    for evidence in _evidence(profiles, scores, sizes):
        standard = evidence[:known]
        if known is None:
            direction = np.linalg.svd(standard, full_matrices=False)[2][0]
            standard = standard * np.where(standard @ direction < 0, -1.0, 1.0)[:, None]
        total, count = standard.sum(axis=0), len(standard)
        # The mean product of two different samples, so that chance counts for little.
        coherence = (total @ total - np.vdot(standard, standard)) / max(count * (count - 1), 1)
        if coherence > best:
            signs, best = np.where(evidence @ total < 0, -1.0, 1.0), coherence
        if best >= COHERENT:
            break
    return signs
