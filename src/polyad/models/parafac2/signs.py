"""The signs of each sample's scores and profiles.

A sample's scores and profiles can all change sign together, which leaves the model as it is. To
change the signs of only some components gives another local optimum, which sweeps cannot reach.
"""

from collections.abc import Iterator
from itertools import product as combinations_of

import numpy as np

from polyad.engine import State
from polyad.linalg import TINY, Array, identity, solve_rows, unit_rows
from polyad.models.conventions import leans
from polyad.models.parafac2.direct import Direct
from polyad.models.parafac2.slabs import Held, cross_products, mixed, times_grams

EVERY_PATTERN_UP_TO, MOST_DOUBTED = 5, 2
COHERENT = 0.75
"""Samples that agree this well in some respect need no further evidence on their signs."""
CLEAR_GAIN = 25.0
"""A gain, in noise variances, that shows a change of sign to be no matter of chance."""


def _changes(problem: Direct, state: State, grams: Array, targets: Array) -> Iterator[Array]:
    """Signs to multiply the scores by. Each takes a polar factor to judge, so they must be few."""
    rank = problem.rank
    if rank <= EVERY_PATTERN_UP_TO:
        every = np.array(list(combinations_of((1.0, -1.0), repeat=rank)))
        yield from every[1 : len(every) // 2, :, None]
        return
    support = _support(state, grams, targets)
    yield _grown(support).mT
    for doubted in np.moveaxis(np.argsort(support.sum(axis=3))[..., :MOST_DOUBTED], 2, 0):
        yield 1 - 2 * identity(rank)[doubted].mT


def _support(state: State, grams: Array, targets: Array) -> Array:
    """For each start, sample and two components: roughly the loss if their overlap changed sign.

    It compares the model's cross-product with that of profiles under no condition.
    """
    mixing, scores = state[1:3]
    rank, each = len(mixing[0]), scores.mT[..., None]
    spread = solve_rows(grams.reshape(-1, rank, rank), identity(rank)).reshape(grams[:, :, 0].shape)
    seen = spread @ cross_products(targets) @ spread
    modelled = (mixing @ mixing.mT)[:, None] * each * each.mT
    noise = modelled.diagonal(0, 2, 3)[..., None] * spread.diagonal(0, 2, 3)[..., None, :]
    return seen * modelled / (noise + noise.mT + TINY) * (1 - identity(rank))


def _grown(support: Array) -> Array:
    """Signs chosen one at a time, each time the one that those before it decide most clearly."""
    links = support.reshape(-1, *support.shape[2:])
    every, signs = np.arange(len(links)), np.zeros_like(links[..., 0])
    pull = abs(links).sum(axis=2) * TINY**0.5
    for _ in range(support.shape[2]):
        chosen = np.where(signs == 0, abs(pull), -1.0).argmax(axis=1)
        signs[every, chosen] = sign = np.where(pull[every, chosen] < 0, -1.0, 1.0)
        pull += links[every, chosen] * sign[:, None]
    return signs.reshape(support.shape[:3])


def best_signs(problem: Direct, state: State, least: Array) -> State | None:
    """The state with the signs of scores that fit best, if any sample gains more than ``least``."""
    frames, mixing, scores, *shared = state
    grams, targets = problem.slabs.grams(shared), problem.slabs.targets(shared)
    mean = problem.slabs.mean_grams(shared)
    filled = targets + times_grams(mean - grams, mixed(mixing, frames) * scores[..., None])
    best, found, found_frames = None, scores, frames
    for change in 1.0, *_changes(problem, state, mean, filled):
        turned = problem.nearest_frames(mixed(mixing.mT, filled * (scores * change)[..., None]))
        # With its old sizes, a weak component would seem to fit worse than it does.
        held = Held(problem.slabs, mixed(mixing, turned), mixing @ mixing.mT)
        target = held.contract(state[2:], 0)
        tried = solve_rows(held.gram(state[2:], 0), target)
        loss = -(tried * target).sum(axis=1)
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
