"""The ordered probit: a latent cell is the model plus unit normal noise, cut at thresholds."""

from typing import NamedTuple

import numpy as np

from polyad.adjust.sets import Sets
from polyad.linalg import TINY, Array

SEPARATED = 1e-7
"""Expected errors of this share of a set's variance mean that the model reproduces its order."""
UNBOUNDED = 1e-3
LEAST_GAIN, MOST_GAIN = 0.5, 2.5
MOST_BOLDNESS = 2.5
ROUGH_SLACK, SLACK = 5e-3, 1e-11


class Latent(NamedTuple):
    """For each set, what a model implies at the thresholds that suit it best."""

    mean: Array
    variance: Array
    """The model's, as is the mean."""
    error: Array
    """The mean square of the expected errors."""
    likelihood: Array
    slope: Array
    bend: Array
    """Both are those of the log-likelihood in a factor on the model."""
    information: Array
    """The share of a latent cell's information that its category holds."""

    @property
    def separated(self) -> Array:
        """Whether the model reproduces the order, so that a larger one would always be likelier."""
        return self.error <= SEPARATED * self.variance

    @property
    def unbounded(self) -> Array:
        """Whether no cell is left near a wrong threshold, so that nothing limits the scale."""
        return (self.separated | (self.error < UNBOUNDED)) & (self.variance > 1)

    def boldness(self, totals: Array) -> float:
        """By what factor the expected errors fall short of a Newton step in the model."""
        return 1 / max(float(totals @ self.information / totals.sum()), 1 / MOST_BOLDNESS)

    def gains(self, totals: Array, boldness: float, pooled: bool) -> Array:
        """Factors on the latent cells that make the model take a Newton step in its scale.

        Expectations alone correct that scale only by the share of noise in each sweep.
        """
        terms = np.array([self.slope, self.bend, self.variance * totals]) * ~self.separated
        slope, bend, whole = terms.sum(1, keepdims=True) if pooled else terms
        gain = 1 + slope / np.maximum(bend, 1e-9 * whole + TINY) - boldness * slope / (whole + TINY)
        return np.clip(gain, LEAST_GAIN, MOST_GAIN)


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
        self._found = np.zeros((len(Latent._fields), len(sets.sizes)))

    def latent(self, modelled: Array, expected: Array, boldness: float, rough: bool) -> Latent:
        """Write the expectations of the sets' latent cells. Both arrays are flat."""
        from polyad.kernels.probit import latent

        sets, found, slack = self.sets, self._found, ROUGH_SLACK if rough else SLACK
        layout = sets.cells, sets.weights, sets.cuts, sets.ends
        latent(modelled, *layout, self.upper, boldness, slack, found, expected)
        return Latent(*found.copy())


def expected(lower: Array, upper: Array, modelled: Array) -> tuple[Array, Array]:
    """The expectation and the log-probability of latent cells that lie between given bounds."""
    from polyad.kernels.normal import expect

    errors, logs = np.empty((2, len(modelled)))
    expect(lower, upper, modelled, errors, logs)
    return modelled + errors, logs
