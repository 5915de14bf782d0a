"""The ordered probit: a latent cell is the model plus unit normal noise, cut at thresholds."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from polyad.adjust.additive import Term, margin
from polyad.adjust.sets import Sets
from polyad.linalg import TINY, Array

SEPARATED = 1e-7
"""Expected errors of this share of a set's variance mean that the model reproduces its order."""
UNBOUNDED = 1e-3
"""Expected errors with a smaller mean square, in units of the noise, set no limit to the scale."""
MOST_GAIN = 2.5
"""The factor by which a set's model may be stretched or shrunk for one sweep."""
INFORMATIVE = 0.3
"""Smaller expected errors show that few cells are near a threshold. Stretched further, such a set
would hold the loadings in place with a weight that its cells do not have, so its gain fades out."""
LEAST_SLACK, SLACK_SHARE, MOST_SLACK = 1e-11, 1e-2, 5e-3
"""A cell's log-likelihood is found to a share of its last change, within these limits."""


class Latent(NamedTuple):
    """For each set, what a model implies at the thresholds that suit it best."""

    mean: Array
    variance: Array
    """The model's, as is the mean."""
    error: Array
    """The mean square of the expected errors."""
    gain: Array
    """The factor that was put on the model before all else was found."""
    likelihood: Array
    slope: Array
    bend: Array
    """Both are those of the log-likelihood in a further factor on the model."""

    @property
    def separated(self) -> Array:
        """Whether the model reproduces the order, so that a larger one would always be likelier."""
        return self.error <= SEPARATED * self.variance

    @property
    def unbounded(self) -> Array:
        """Whether no cell is left near a wrong threshold, so that nothing limits the scale."""
        return (self.separated | (self.error < UNBOUNDED)) & (self.variance > 1)


class Probit:
    """The thresholds of some sets. Each call starts from those of the last."""

    def __init__(self, sets: Sets) -> None:
        self.sets = sets
        self.start = sets.standardised(sets.expanded(sets.normal_scores(0.5)))[0]
        shares = sets.masses / sets.each_category(sets.totals)
        self.null_deviance = -2 * float(sets.masses @ np.log(shares))
        # Categories of next to no weight would otherwise have no width.
        self.upper = sets.normal_scores(1.0) + 1e-12 * np.arange(len(shares))
        """The threshold above each category, from the mean of its set."""
        self.upper[sets.ends[1:] - 1] = np.inf
        self._slack = MOST_SLACK
        self._found = np.zeros((len(Latent._fields), len(sets.sizes)))
        Latent(*self._found).error[:] = 1.0

    def latent(
        self, modelled: Array, expected: Array, *, exact: bool = False, stretch: bool = False
    ) -> Latent:
        """Write the expectations of the sets' latent cells. Both arrays are flat.

        With ``stretch``, each set's model first gets the gain that suits it best.
        """
        from polyad.kernels.probit import latent

        sets, last, found = self.sets, Latent(*self._found), self._found.copy()
        informed = np.minimum(last.error / INFORMATIVE, 1) ** 3
        limits = np.where(stretch & ~last.separated, MOST_GAIN**informed, 1.0)
        layout = sets.cells, sets.weights, sets.cuts, sets.ends
        slack = LEAST_SLACK if exact else self._slack
        latent(modelled, *layout, self.upper, limits, slack, found, expected)
        self._found, new = found, Latent(*found)
        change = abs(new.likelihood.sum() - last.likelihood.sum()) / sets.totals.sum()
        self._slack = min(max(SLACK_SHARE * change, LEAST_SLACK), MOST_SLACK)
        return new

    def shared_gains(self, modelled: Array, terms: Iterable[Term], shape: Sequence[int]) -> Array:
        """A Newton step in gains that are a product of terms. ``shape`` is that of the sets."""
        latent = self.latent(modelled, np.empty(len(modelled)))
        slope, bend, gains = np.zeros(shape), np.zeros(shape), np.ones(shape)
        slope.ravel()[self.sets.numbers] = latent.slope * ~latent.separated
        bend.ravel()[self.sets.numbers] = latent.bend * ~latent.separated
        for term in terms:
            step = margin(term, slope) / (margin(term, bend) + TINY)
            slope -= step * bend
            gains *= np.clip(1 + step, 1 / MOST_GAIN, MOST_GAIN)
        return gains


def expected(lower: Array, upper: Array, modelled: Array) -> tuple[Array, Array]:
    """The expectation and the log-probability of latent cells that lie between given bounds."""
    from polyad.kernels.normal import FAR, fill_intervals

    chance, exponent, below, above = found = np.empty((4, len(modelled)))
    fill_intervals(np.maximum(lower - modelled, -FAR), np.minimum(upper - modelled, FAR), found)
    return modelled + (below - above), np.log(chance) + exponent
