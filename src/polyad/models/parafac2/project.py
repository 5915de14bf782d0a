"""The scores and profiles of new samples, with the shared loadings and the cross-product held."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Block, Constraint
from polyad.engine import Rule, StopReason
from polyad.labels import spread
from polyad.linalg import Array, component_sizes
from polyad.models.conventions import leans
from polyad.models.parafac2.coupled import OWN, Coupled, root
from polyad.models.parafac2.direct import Direct, Kept
from polyad.models.parafac2.layout import Layout
from polyad.models.parafac2.multipliers import from_direct
from polyad.models.parafac2.relay import Relay
from polyad.models.parafac2.signs import CLEAR_GAIN, against_the_rest, sample_signs
from polyad.models.parafac2.slabs import Slabs, mixed
from polyad.models.parafac2.starts import from_shared
from polyad.models.parafac2.varying import Varying
from polyad.models.projection import require_covered

RULE = Rule(tol=1e-12, max_iter=2000)
OFTEN = 0.2


def project(
    cells: Cells,
    loadings: Sequence[Array],
    roles: tuple[int, int],
    constraints: Sequence[Sequence[Constraint]],
    cross: Array,
    variance: float,
) -> tuple[Array, Array]:
    """(sample, component) scores and (sample, level, component) profiles, NaN without data.

    ``loadings`` are the fit's, with the components last, and ``variance`` is that of its noise.
    """
    (sample, varying), rank = roles, len(cross)
    cells = _covered(cells, loadings, roles)
    layout = Layout.of(cells, sample, varying, rank)
    slabs, axis = Slabs(cells.operand(), layout), cells.axis(sample)
    own = Block(axis, rank, [c for c in constraints[sample] if c.by_level])
    blocks = [own, *(Kept(cells.axis(mode), rank) for mode in layout.others[1:])]
    shared = [loadings[mode][cells.counts[mode] > 0].T[None].copy() for mode in layout.others[1:]]
    profiles = Varying(cells, layout, rank, constraints[varying])
    fitted = np.isfinite(loadings[sample]).all(axis=1)
    known = np.moveaxis(np.nan_to_num(loadings[varying][fitted]), 2, 0), loadings[sample][fitted].T
    scores, found = (
        np.zeros((rank, len(layout.present))),
        np.full((rank, *layout.present.shape), np.nan),
    )
    if slabs.total > 0:
        problem, mixing = Direct(slabs, blocks), root(cross)[None]
        # Where the fit's own scores often change sign, a new sample's may do so for any gain.
        often = against_the_rest(known[1]).mean(axis=1).max() > OFTEN
        least = 0.0 if often else CLEAR_GAIN * variance
        frames, amounts = _free(problem, mixing, shared, leans(known[1]), least)
        if not own.constraints:
            sizes, used = component_sizes([mixing, *shared])[0], cells.axis(varying).used
            signs = _signs(known, mixed(mixing, frames)[0], amounts[0], sizes, used)
            frames, amounts = frames * signs[:, None], amounts * signs
        found, scores = mixed(mixing, frames)[0], amounts[0]
        if profiles.constraints:
            state = frames, mixing, amounts, *shared
            ended = from_direct(Coupled(slabs, blocks, profiles), state, RULE, None)
            if ended.stop_reason == StopReason.INTERRUPTED:
                raise KeyboardInterrupt
            found, scores = ended.state[0][0], ended.state[OWN][0]
    result = np.full((len(axis.used), cells.labels.shape[varying], rank), np.nan)
    result[axis.used] = profiles.finished(found)
    return own.finished(scores).T, result


def _covered(cells: Cells, loadings: Sequence[Array], roles: tuple[int, int]) -> Cells:
    """The cells without the levels for which the fit has no loadings."""
    weights = cells.weights
    for mode, own in enumerate(loadings):
        if mode not in roles and (unknown := np.isnan(own).any(axis=1)).any():
            kept = spread(((mode,), np.where(unknown, 0.0, 1.0)), len(loadings))
            weights = kept if weights is None else weights * kept
    cells = replace(cells, weights=weights)
    require_covered(cells.counts[0])
    return cells


def _free(
    problem: Direct, mixing: Array, shared: Sequence[Array], usual: Array, least: float
) -> tuple[Array, Array]:
    """The frames and scores. These leave the ``usual`` signs only to gain more than ``least``."""
    state = from_shared(problem, mixing, shared, usual[None], np.array([least]))
    relay = Relay(1, RULE.max_iter, None)
    frames, _, scores, *_ = relay.settle(problem, state, RULE, least)
    if relay.interrupted:
        raise KeyboardInterrupt
    return frames, scores


def _signs(
    known: tuple[Array, Array], profiles: Array, scores: Array, sizes: Array, used: Array
) -> Array:
    """The signs that make new samples resemble the fitted ones."""
    rank, count, length = known[0].shape
    both = np.zeros((rank, count + profiles.shape[1], max(length, len(used))))
    both[:, :count, :length], both[:, count:, np.flatnonzero(used)] = known[0], profiles
    return sample_signs(both, np.hstack([known[1], scores]), sizes, count)[count:]
