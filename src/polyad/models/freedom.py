"""How many numbers a fit has taken from the data beside those of its components."""

from typing import TYPE_CHECKING

import numpy as np

from polyad.adjust.offsets import PREFIX, additive_parameters
from polyad.adjust.scaling import Kind
from polyad.adjust.table import LINEAR
from polyad.linalg import Array

if TYPE_CHECKING:
    from polyad.models.fit import Fit


def further_parameters(fit: "Fit") -> tuple[int, int]:
    """Those that take freedom from the residuals, and a probit's thresholds, which do not.

    The first are offsets, means of centring and of sets, and least-squares transformations.
    """
    arrays, table = dict(fit.arrays), fit._adjustments.table
    if table is None:
        return additive_parameters(arrays, fit.labels), 0
    has_mean = (table["sizes"] > 0) & (table["kinds"] != Kind.RATIO)
    arrays[f"{PREFIX}of_sets"] = table.term, np.where(has_mean, 0.0, np.nan)
    shapes = thresholds = 0
    for own in table.transformations().values():
        # A set's mean is counted above, and its scale is either set or the model's.
        if own.kind == Kind.PROBIT:
            thresholds += max(len(own.original) - 2, 0)
        elif own.kind not in LINEAR:
            most = fit.model.scaling.knots + 4 if own.kind == Kind.SPLINE else len(own.scaled)
            shapes += max(min(_distinct(own.scaled), most) - 2, 0)
    return additive_parameters(arrays, fit.labels) + shapes, thresholds


def _distinct(values: Array) -> int:
    """Categories that a monotone regression has merged share one parameter."""
    return 1 + int((np.diff(np.sort(values)) > 1e-9 * np.ptp(values)).sum())
