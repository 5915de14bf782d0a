"""Whether the residuals hold a pattern that noise would not make."""

from dataclasses import dataclass

import numpy as np

from polyad.cells import Cells
from polyad.chunks import computed
from polyad.devices import Large, on_host
from polyad.linalg import Array
from polyad.models import Fit, ParalindFit

MOST_CELLS = 400_000
FLIPS = 3
BEYOND_CHANCE = 1.6
"""How many times the odds of noise a pattern must have, against all else in the residuals."""


@dataclass(frozen=True)
class Leftover:
    """The strongest single pattern along any mode, as a share of the residuals' squares."""

    share: float
    by_chance: float
    """The same share once the signs are random, which keeps every gap and each cell's size."""
    real: bool


def leftover(fit: Fit, errors: Large, cells: Cells) -> Leftover:
    """Examine an evenly spread part of the weighted errors, whose size is bounded."""
    picks = [np.flatnonzero(counts) for counts in cells.counts]
    while np.prod([len(own) for own in picks], dtype=float) > MOST_CELLS:
        longest = int(np.argmax([len(own) for own in picks]))
        picks[longest] = picks[longest][::2]
    part = errors
    for mode, own in enumerate(picks):
        part = part[*[slice(None)] * mode, own]
    values = np.nan_to_num(on_host(computed(errors, part)[0]))
    if cells.weights is not None:
        values = values * np.sqrt(np.broadcast_to(cells.weights, errors.shape)[np.ix_(*picks)])
    if not values.any():
        return Leftover(0.0, 1.0, False)
    values, rng = values / np.linalg.norm(values), np.random.default_rng(0)
    flipped = [_shares(values * rng.choice([-1, 1], values.shape)) for _ in range(FLIPS)]
    found, by_chance = _shares(values), np.max(flipped, axis=0)
    fair = found / _crowding(fit)
    odds = fair * (1 - by_chance) / (by_chance * (1 - fair) + 1e-12)
    mode = int(np.argmax(odds))
    return Leftover(float(found[mode]), float(by_chance[mode]), bool(odds[mode] > BEYOND_CHANCE))


def _crowding(fit: Fit) -> float:
    """A model that takes whole directions out of a mode crowds the noise into the others."""
    shapes = [own.shape[-2:] for own in fit.loadings.values()]
    if isinstance(fit, ParalindFit) and len(fit.modes) > 2:
        # Centring and offsets can take one, but the components take none.
        centred = fit.model.preprocess or fit.model.offsets or fit.model.scaling
        shapes = [(size, 1) for size, _ in shapes if centred]
    return float(max((size / (size - rank) for size, rank in shapes if size > rank), default=1))


def _shares(values: Array) -> Array:
    """The largest squared singular value of each unfolding."""
    shares = []
    for mode, size in enumerate(values.shape):
        rows = np.moveaxis(values, mode, 0).reshape(size, -1)
        gram = rows @ rows.T if size <= rows.shape[1] else rows.T @ rows
        shares.append(np.linalg.eigvalsh(gram)[-1])
    return np.array(shares)
