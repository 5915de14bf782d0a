"""Starting points, found on small stand-ins for the data."""

from collections.abc import Mapping, Sequence

import numpy as np

from polyad.constraints import Axis, Block, NonNeg
from polyad.engine import Als, Auto, Rule, State
from polyad.linalg import TINY, Array, identity, linked_sets, norms, solve_rows, unit_rows
from polyad.models.multilinear.arrange import arrange
from polyad.models.parafac2.coupled import Coupled, root
from polyad.models.parafac2.direct import Direct
from polyad.models.parafac2.multipliers import SLACK
from polyad.models.parafac2.noise import ROUNDED
from polyad.models.parafac2.relay import Relay
from polyad.models.parafac2.signs import against_the_rest, best_signs, sample_signs
from polyad.models.parafac2.slabs import Held, Slabs, cross_products, mixed, solve_profiles
from polyad.models.parafac2.small import directions

PLAIN_RULE = Rule(tol=1e-5, max_iter=6)
FEW_SWEEPS = Rule(tol=0.0, max_iter=3)
OVERLAP = 0.2
"""Above this cosine between two profiles, the data tie their signs together."""
CHANCE_GAIN = 4.0
"""What a free sign may gain by chance, in noise variances."""


def rotations(starts: int, size: int, rng: np.random.Generator) -> Array:
    """A random orthogonal matrix for each start."""
    return np.linalg.qr(rng.standard_normal((starts, size, size)))[0]


def drawn(free: Direct, starts: int, rng: np.random.Generator, blind: bool = False) -> State:
    """Equal scores, and random mixtures of each shared mode's strongest directions (or of all)."""
    small, rank, shared = free.slabs, free.rank, []
    for mode in small.layout.others[1:]:
        axes = directions(small.operand.scaled, mode)[1][: None if blind else rank]
        shared.append(rotations(starts, max(rank, len(axes)), rng)[:, :rank, : len(axes)] @ axes)
    samples, rows = small.layout.present.shape
    scores = np.full((starts, rank, samples), (small.total / samples / rank) ** 0.5)
    mixing = np.tile(identity(rank), (starts, 1, 1))
    return np.zeros((starts, rank, samples, rows)), mixing, scores, *small.lifted(shared)


def loosened(small: Slabs, blocks: Sequence[Block]) -> Direct:
    """The problem without constraints, but for the sign of the scores if all have one."""
    signs = [NonNeg()] if blocks[0].signed.all() else []
    scores = Block(Axis.plain(len(small.layout.present)), blocks[0].rank, signs)
    return Direct(small, [scores, *(Block(block.axis, block.rank) for block in blocks[1:])])


def from_shared(
    problem: Direct, mixing: Array, shared: Sequence[Array], usual: Array, least: Array
) -> State:
    """States whose scores leave the ``usual`` signs only to gain more than ``least``."""
    slabs = problem.slabs
    # The lengths of the profiles that obey no condition give the size of the scores.
    free = solve_profiles(slabs.mean_grams(shared), slabs.targets(shared))
    signs = np.where(usual < 0, -1.0, 1.0)
    scores = norms(free) * (signs / (norms(mixing) + TINY))[..., None]
    frames = problem.nearest_frames(mixed(mixing.mT, free * scores[..., None]))
    state: State = frames, mixing, scores, *shared
    return (best_signs(problem, state, least) if problem.blocks[0].free else None) or state


def on_all_samples(free: Direct, state: State) -> State:
    """The states of a few samples, with scores and frames for all."""
    _, mixing, scores, *shared = state
    usual = np.sign(_agreeing(scores)).sum(axis=2)
    usual *= np.where(usual.sum(axis=1, keepdims=True) < 0, -1.0, 1.0)
    return from_shared(free, mixing, shared, usual, np.zeros(len(mixing)))


def plainest(relay: Relay, free: Direct, freedom: float) -> None:
    """Give the relay's states scores of one sign, wherever mixed ones gain only by chance.

    Where profiles hardly overlap, their signs would follow the noise.
    """
    point = relay.point
    frames, mixing, scores, *shared = point.state
    if not (free.blocks[0].free and (odd := against_the_rest(scores)).any()):
        return
    state = frames, mixing, np.where(odd, -scores, scores), *shared
    plain = relay.attempt(free, Auto(), state, PLAIN_RULE).point
    chance = CHANCE_GAIN * (1 + odd.sum(axis=(1, 2))) / freedom
    cosines = abs((units := unit_rows(plain.state[1])) @ units.mT)
    apart = np.array([len(linked_sets(own > OVERLAP)) > 1 for own in cosines])
    as_good = plain.loss <= point.loss * (1 + chance) + ROUNDED * free.total
    relay.point = plain.where(apart & as_good, point)


def with_signs(relay: Relay, problem: Direct, state: State, rounds: int) -> State:
    """A few sweeps and the best signs in turn, before anything has settled on the wrong ones."""
    for _ in range(rounds):
        state = relay.attempt(problem, Als(), state, FEW_SWEEPS, shown=False).point.state
        if problem.blocks[0].free and not relay.spent:
            state = best_signs(problem, state, np.zeros(len(state[0]))) or state
    return state


def arranged(state: State, blocks: Sequence[Block], rng: np.random.Generator) -> State:
    """A free state of ``Direct``, with its components where the constraints expect them."""
    frames, mixing, scores, *shared = state
    free = Block(blocks[0].axis, blocks[0].rank)
    *factors, mixing = arrange([_agreeing(scores), *shared, mixing], [*blocks, free], rng)
    return frames, mixing, *factors


def _agreeing(scores: Array) -> Array:
    """The scores with whole samples turned, so that they resemble each other."""
    unit = unit_rows(scores)
    direction = np.linalg.eigh(unit @ unit.mT)[1][..., -1:]
    return scores * np.where(direction.mT @ unit < 0, -1.0, 1.0)


def coupled_starts(problem: Coupled, state: State, rng: np.random.Generator) -> State:
    """Starts that suit the varying mode's constraints, from free states on the same slabs."""
    frames, mixing, scores, *shared = state
    profiles, blocks, varying = mixed(mixing, frames), problem.blocks, problem.varying
    signs = np.array([sample_signs(b, a, norms(h)) for b, a, h in zip(profiles, scores, mixing)])
    profiles, scores = profiles * signs[:, None, :, None], scores * signs[:, None]
    # One sample stands for all in deciding which component goes where.
    samples, rows, block = varying.groups[0]
    example = profiles[:, :, samples][:, :, 0, rows]
    *factors, example = arrange([scores, *shared, example], [*blocks, block], rng)
    profiles = problem.unbound(factors, norms(example))
    if block.signed.any():
        apart = [norms(varying.project(own) - own) for own in (profiles, -profiles)]
        signs = np.where(apart[1] < apart[0], -1.0, 1.0)
        profiles = profiles * signs[..., None]
        factors[0] = np.where(blocks[0].signed[:, None], abs(factors[0]), factors[0] * signs)
    return problem.started(profiles, factors, SLACK)


def given_start(problem: Direct, given: Mapping[int, Array], rng: np.random.Generator) -> State:
    """One start from the loadings of some modes, on the levels that are fitted."""
    slabs, rank = problem.slabs, problem.rank
    layout, factors = slabs.layout, []
    for mode in layout.others:
        drawn = rng.uniform(0.5, 1.5, (rank, slabs.operand.shape[mode]))
        own = given.get(mode, drawn)
        # A column of zeros would stay one.
        factors.append(
            np.where(own.any(axis=1, keepdims=True), own, drawn * (abs(own).max() or 1))[None]
        )
    if layout.varying not in given:
        state = np.zeros((1, rank, *layout.present.shape)), identity(rank)[None], *factors
        return problem.sweep(state).state
    profiles = given[layout.varying].reshape(1, rank, -1, layout.present.shape[1]) * layout.present
    held = Held(slabs, profiles)
    for place, mode in reversed(list(enumerate(layout.others))):
        if mode not in given:
            factors[place] = solve_rows(held.gram(factors, place), held.contract(factors, place))
    # Loadings that suit neither the data nor the constraints would spoil good profiles at once.
    for _ in range(FEW_SWEEPS.max_iter):
        factors = list(problem.sweep_rest(held, factors).state)
    mixing = root(cross_products(profiles).mean(axis=1))
    return problem.nearest_frames(mixed(mixing.mT, profiles)), mixing, *factors
