"""PARAFAC2 with a constraint on the varying mode, by the method of multipliers.

The profiles obey their constraint at every step. A spring ties them to profiles with equal
cross-products, and between spells of sweeps its anchor moves until the two coincide.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polyad.constraints import Block
from polyad.engine import Point, State
from polyad.linalg import TINY, Array, identity, norms, product, unit_rows
from polyad.models.parafac2.direct import Profiled
from polyad.models.parafac2.slabs import (
    Held,
    Slabs,
    cross_products,
    flat,
    mixed,
    solve_profiles,
    with_scores,
)
from polyad.models.parafac2.varying import Varying

WEAK_SCORES, WEAK_COMPONENTS = 0.1, 1e-4
"""The least stiffness of a spring, as shares of its component's mean and of the mean of all."""


class Springs(NamedTuple):
    """The first arrays of the state. The other modes' factors follow."""

    profiles: Array
    mixing: Array
    anchors: Array
    """The multipliers over the stiffness, in the shape of profiles."""
    stiffness: Array
    """(start, component, sample)"""


OWN = len(Springs._fields)


class Coupled(Profiled):
    """The loss is the real one plus the energy of the springs."""

    def __init__(self, slabs: Slabs, blocks: Sequence[Block], varying: Varying) -> None:
        super().__init__(slabs, blocks)
        self.varying = varying

    @cached_property
    def _free_length(self) -> Array:
        """Where other modes can take the scale, profiles would shrink to slacken their springs."""
        return (
            self.varying.block.pinned | np.all([b.pinned for b in self.blocks], axis=0) | self.hold
        )[:, None]

    def _tied(self, springs: Springs) -> tuple[Array, Array]:
        """The mixing, and the nearest profiles with equal cross-products."""
        profiles, mixing, anchors, stiffness = springs
        pulled = (profiles + anchors) * stiffness[..., None]
        frames = self.nearest_frames(mixed(mixing.mT, pulled))
        if not self.hold:
            found = flat(pulled) @ flat(frames).mT / stiffness.sum(axis=2, keepdims=True)
            found = np.where(found.any(axis=2, keepdims=True), found, identity(self.rank))
            mixing = np.where(self._free_length, found, unit_rows(found))
        return mixing, mixed(mixing, frames)

    def _equations(self, factors: Sequence[Array], stiffness: Array) -> tuple[Array, Array]:
        """The normal equations of each row of the profiles, with springs that end at zero."""
        scores, *shared = factors
        gram = with_scores(self.slabs.grams(shared), scores)
        gram += stiffness.mT[:, :, None, :, None] * identity(self.rank)
        return gram, self.slabs.targets(shared) * scores[..., None]

    def sweep(self, state: State) -> Point:
        springs, factors = Springs(*state[:OWN]), state[OWN:]
        profiles, _, anchors, stiffness = springs
        mixing, tied = self._tied(springs)
        gram, target = self._equations(factors, stiffness)
        profiles = self.varying.update(
            gram, target + stiffness[..., None] * (tied - anchors), profiles
        )
        point = self.sweep_rest(Held(self.slabs, profiles), factors)
        energy = _energy(stiffness, profiles - tied + anchors)
        return Point(
            (profiles, mixing, anchors, stiffness, *point.state), point.loss + energy, *point[2:]
        )

    def influence(self, state: State) -> State:
        profiles, mixing, anchors, stiffness, *factors = state
        reach = self.reach([mixing, *factors])
        own = (reach[1] * abs(factors[0]) / (norms(mixing)[..., None] + TINY))[..., None]
        still = np.zeros(anchors.shape), np.zeros(stiffness.shape)
        return np.broadcast_to(own, profiles.shape), reach[0], *still, *reach[1:]

    def _stiffness(self, factors: Sequence[Array], lengths: Array, strength: float) -> Array:
        """Springs as stiff as ``strength`` times the pull of the data on each profile."""
        scores, *shared = factors
        weights = self.slabs.weights
        pull = product([np.vecdot(own * w, own) for own, w in zip(shared, weights[1:])])
        squares = np.where(lengths > 0, lengths, 1.0)[..., None] ** 2
        energy = scores**2 * weights[0] * pull[..., None] * squares
        floor = WEAK_SCORES * energy.mean(axis=2, keepdims=True)
        floor += WEAK_COMPONENTS * self.total / energy[0].size
        return strength * (energy + floor) / squares

    def started(
        self,
        profiles: Array,
        factors: Sequence[Array],
        strength: float,
        mixing: Array | None = None,
    ) -> State:
        """The state with these profiles, and multipliers of zero."""
        mixing = root(cross_products(profiles).mean(axis=1)) if mixing is None else mixing
        lengths = np.where(self._free_length, 1.0, norms(mixing)[..., None] + TINY**0.25)
        profiles, mixing, factors = profiles / lengths[..., None], mixing / lengths, list(factors)
        left = np.ones(self.rank, dtype=bool)
        for mode, block in enumerate(self.blocks):
            factors[mode] = factors[mode] * np.where((left & ~block.pinned)[:, None], lengths, 1.0)
            left &= block.pinned
        stiffness = self._stiffness(factors, norms(mixing), strength)
        return profiles, mixing, np.zeros(profiles.shape), stiffness, *factors

    def unbound(self, factors: Sequence[Array], lengths: Array) -> Array:
        """Nearly the best profiles for the other factors, under no condition at all."""
        return solve_profiles(*self._equations(factors, self._stiffness(factors, lengths, 1e-5)))

    def tightened(self, state: State, strength: float) -> State:
        """The state with the multipliers updated, and springs of this strength."""
        springs, factors = Springs(*state[:OWN]), state[OWN:]
        mixing, tied = self._tied(springs)
        stiffness = self._stiffness(factors, norms(mixing), strength)
        anchors = (springs.anchors + springs.profiles - tied) * (springs.stiffness / stiffness)[
            ..., None
        ]
        return springs.profiles, mixing, anchors, stiffness, *factors

    def real_loss(self, state: State) -> Array:
        """Each start's loss without the springs."""
        return Held(self.slabs, state[0]).residual(state[OWN:])

    def strain(self, state: State) -> Array:
        """The energy of each start's springs, were their anchors at rest."""
        springs = Springs(*state[:OWN])
        return _energy(springs.stiffness, springs.profiles - self._tied(springs)[1])

    def gap(self, state: State) -> Array:
        """How far each start's cross-products are from the common one."""
        return disagreement(state[0], state[1] @ state[1].mT if self.hold else None).max(axis=1)


def _energy(stiffness: Array, stretch: Array) -> Array:
    return (stiffness * np.vecdot(stretch, stretch)).sum(axis=(1, 2))


def lagrangian(point: Point) -> Array:
    """Each start's loss without the anchors' constant share. It nears the real loss from below."""
    springs = Springs(*point.state[:OWN])
    return point.loss - _energy(springs.stiffness, springs.anchors)


def root(cross: Array) -> Array:
    """A mixing with this cross-product."""
    lengths = np.sqrt(cross.diagonal(0, -2, -1))[..., None] + TINY**0.25
    values, vectors = np.linalg.eigh(cross / lengths / lengths.mT)
    return lengths * (vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :]) @ vectors.mT


def disagreement(profiles: Array, common: Array | None = None) -> Array:
    """For each start and sample, the largest difference from the common (or mean) cross-product.

    It is relative to the lengths of the two profiles, so a difference between cosines.
    """
    each = cross_products(profiles)
    common = each.mean(axis=1) if common is None else common
    lengths = np.sqrt(common.diagonal(0, 1, 2))[..., None] + TINY**0.25
    return (abs(each - common[:, None]) / (lengths * lengths.mT)[:, None]).max(axis=(2, 3))
