"""Each component's status, from the Jacobian's null space, the noise and the constraints."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyad.linalg import Array, linked_sets, product, without
from polyad.models.identify.jacobian import NULL, Jacobian
from polyad.models.identify.latent import latent_modes
from polyad.models.identify.modes import FittedMode, cosines_of

UNIQUE, NOT_UNIQUE, BOUNDED, SURFACE = "unique", "not unique", "bounded", "surface"
UNTESTED, MAY_MIX = "not tested", "may mix"
"""What is said of loadings that no test has judged."""


@dataclass(frozen=True)
class Freedom:
    """What can move without changing the model."""

    moving: Array
    """(mode, component)."""
    groups: list[Array]
    directions: int


@dataclass(frozen=True)
class Verdict:
    """The freedom as fitted, and once nearly proportional columns count as proportional."""

    exact: Freedom
    latent: Freedom
    status: list[str]


def judge(
    modes: Sequence[FittedMode], sample: int, noise: float, surplus: Sequence[int], most: int
) -> Verdict | None:
    """The verdict, or None if it needs a Jacobian with more than ``most`` unknowns.

    ``noise`` is the variance of one cell, and ``surplus`` the components that fit nothing else.
    """
    cosines = cosines_of(modes)
    if any(mode.unlinked for mode in modes):
        rank = cosines.shape[1]
        moving = np.repeat([[mode.unlinked] for mode in modes], rank, axis=1)
        split = Freedom(moving, [np.array([component]) for component in range(rank)], rank)
        return Verdict(split, split, [NOT_UNIQUE] * rank)
    exact = latent = freedom(modes, cosines, most)
    if exact is None:
        return None
    if underlying := latent_modes(modes, cosines, sample, noise, surplus, exact.moving):
        latent = freedom(underlying, cosines_of(underlying), most)
    if latent is None:
        return None
    moving = exact.moving | latent.moving
    moving[:, list(surplus)] = True
    status = np.where(moving.any(axis=0), SURFACE, UNIQUE).astype(object)
    for group in exact.groups:
        held = any((own & mode.bounded())[group].any() for own, mode in zip(exact.moving, modes))
        status[group] = BOUNDED if held and len(group) > 1 else NOT_UNIQUE
    links = [np.isin(np.arange(len(status)), group) for group in [*exact.groups, *latent.groups]]
    groups = linked_sets(np.array(links).reshape(len(links), len(status)))
    groups = [group for group in groups if moving[:, group].any()]
    return Verdict(exact, Freedom(moving, groups, latent.directions), status.tolist())


def freedom(modes: Sequence[FittedMode], cosines: Array, most: int) -> Freedom | None:
    """The moves that leave the model as it is, other than scalings."""
    rank = cosines.shape[1]
    moving = np.zeros((len(modes), rank), dtype=bool)
    # A component that is zero in one mode can be anything in the others.
    absent = cosines.diagonal(0, 1, 2).min(axis=0) < 0.5
    moving[:, absent] = True
    groups = [np.array([component]) for component in np.flatnonzero(absent)]
    chosen = _suspects(cosines, np.flatnonzero(~absent))
    if not len(chosen):
        return Freedom(moving, groups, 0)
    if len(chosen) * sum(min(len(chosen), mode.loadings.shape[1]) for mode in modes) > most:
        return None
    jacobian = Jacobian(modes, chosen)
    turns = jacobian.turns()
    parts = [jacobian.by_mode(turns, mode) for mode in range(len(modes))]
    links = []
    for mode, part in enumerate(parts):
        links.append(jacobian.escapes(mode))
        moving[mode, chosen] = ((part**2).sum(axis=(0, 2)) > 1e-10) | links[-1]
    # Two components are in one group when some turn of one needs a turn of the other.
    shares = np.concatenate(parts, axis=2)
    reach = np.einsum("kri,lri->rkl", shares, shares).reshape(len(chosen), len(turns) ** 2)
    together = linked_sets(np.vstack([reach @ reach.T > 1e-12, *links]))
    groups += [chosen[own] for own in together if moving[:, chosen[own]].any()]
    return Freedom(moving, sorted(groups, key=min), len(turns))


def _suspects(cosines: Array, present: Array) -> Array:
    """The components that may be able to move.

    Where two modes have independent columns, only components that are proportional in all the
    other modes can (Harshman's theorem), which spares most fits the Jacobian.
    """
    if len(present) < 2:
        return present[:0]
    own = cosines[:, present[:, None], present]
    independence = np.linalg.eigvalsh(own)[:, 0]
    best = np.argsort(independence)[-2:]
    if len(cosines) < 3 or independence[best].min() < 1e3 * NULL:
        return present
    proportional = abs(product(without(own, *best))) > 1 - NULL
    return present[proportional.sum(axis=1) > 1]
