"""A small stand-in for the data, and starting points found on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.constraints import Block, NonNeg
from polyad.engine import Auto, Rule, State
from polyad.engine.problem import take
from polyad.linalg import Array, identity, norms, solve_rows, unit_rows
from polyad.models.multilinear.arrange import arrange
from polyad.models.parafac2.coupled import Coupled, root
from polyad.models.parafac2.direct import Direct
from polyad.models.parafac2.layout import Layout
from polyad.models.parafac2.relay import SLACK, Relay
from polyad.models.parafac2.signs import against_the_rest, sample_signs
from polyad.models.parafac2.slabs import Held, Slabs, cross_products, mixed
from polyad.operands import Dense, compress

WHOLE = 10**9
"""A rank at which ``compress`` leaves a mode as it is."""
FIRST_RULE = Rule(tol=1e-5, max_iter=15)
CHANCE_GAIN = 4.0
"""What a free sign may gain by chance, in noise variances."""


def compressed(slabs: Slabs, rank: int, rng: np.random.Generator) -> Slabs:
    """The slabs on a few directions of each shared mode, with a guess in any gaps."""
    layout, operand = slabs.layout, slabs.operand
    order = [layout.others[0], layout.varying, *layout.others[1:]]
    ranks = [WHOLE if mode in order[:2] else rank for mode in range(len(order))]
    small = compress(operand.scaled if layout.uniform else operand, ranks, rng)
    values = small.core.reduced([None] * len(order)).transpose(order)
    core = Dense(np.ascontiguousarray((values.T * layout.present.T).T))
    others = (0, *range(2, len(order)))
    plain = Layout(1, others, layout.present, True)
    total = small.total - small.core.total + core.total
    return Slabs(core, plain, [small.bases[mode] for mode in order[2:]], total)


def triangular(core: Slabs) -> Slabs:
    """Each compressed slab replaced by its QR triangle, which frames cannot tell from it."""
    values = core.operand.scaled.reduced([None] * len(core.operand.shape))
    triangles: Any = np.linalg.qr(values.reshape(*values.shape[:2], -1), mode="r")
    operand = Dense(triangles.reshape(*triangles.shape[:2], *values.shape[2:]))
    layout = replace(core.layout, present=np.ones(triangles.shape[:2]))
    return Slabs(operand, layout, core.bases, core.total)


def drawn(small: Slabs, rank: int, starts: int, rng: np.random.Generator, blind: bool) -> State:
    """Equal scores, and random mixtures of each shared mode's strongest directions (or of all)."""
    array = small.operand.scaled
    values, shared = array.reduced([None] * len(array.shape)), []
    for mode, basis in enumerate(small.bases, 2):
        directions = np.linalg.eigh(array.cross(values, mode))[1].T[::-1][: None if blind else rank]
        size = max(rank, len(directions))
        turn = np.linalg.qr(rng.standard_normal((starts, size, size)))[0]
        factor = turn[:, :rank, : len(directions)] @ directions
        shared.append(factor if basis is None else factor @ basis)
    samples, rows = array.shape[:2]
    scores = np.full((starts, rank, samples), (small.total / samples / rank) ** 0.5)
    mixing = np.tile(identity(rank), (starts, 1, 1))
    return np.zeros((starts, rank, samples, rows)), mixing, scores, *shared


def loosened(small: Slabs, blocks: Sequence[Block], positive: bool) -> Direct:
    """The problem without constraints, but for scores that are ``positive``."""
    free = [Block(block.axis, block.rank) for block in blocks]
    if positive:
        free[0] = Block(blocks[0].axis, blocks[0].rank, [NonNeg()])
    return Direct(small, free)


def settle_signs(relay: Relay, problem: Direct, freedom: float) -> None:
    """Give each sample's scores their best signs. ``freedom`` is that of the residuals.

    Where profiles hardly overlap, their signs would follow the noise. So scores of one sign are
    taken wherever mixed ones fit no better than chance explains.
    """
    relay.try_signs(problem, FIRST_RULE)
    point = relay.point
    frames, mixing, scores, *shared = point.state
    odd = against_the_rest(scores)
    if len(tried := np.flatnonzero(odd.any(axis=(1, 2)))) and not relay.spent:
        state = take((frames, mixing, np.where(odd, -scores, scores), *shared), tried)
        plain = relay.attempt(problem, Auto(), state, FIRST_RULE)[0]
        chance = CHANCE_GAIN * (1 + odd[tried].sum(axis=(1, 2))) / freedom
        taken = plain.loss <= point.loss[tried] * (1 + chance)
        for kept, new in zip([*point.state, *point[1:]], [*plain.state, *plain[1:]]):
            kept[tried[taken]] = new[taken]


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
    mixing = root(cross_products(profiles).mean(axis=1))
    return problem.nearest_frames(mixed(mixing.mT, profiles)), mixing, *factors
