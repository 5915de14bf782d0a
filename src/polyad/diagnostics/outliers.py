"""Samples that pull the model towards themselves, or that it does not describe."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv, stdtrit

from polyad.diagnostics.comparison import shared_loadings
from polyad.diagnostics.refitting import fitted_cells, require_samples
from polyad.diagnostics.squares import squares_by_level
from polyad.diagnostics.tabled import Tabled
from polyad.labels import Mode, listed, show
from polyad.linalg import TINY, Array
from polyad.models import Fit
from polyad.models.identify.modes import span
from polyad.models.in_parts import errors

FALSE_ALARMS = 0.01
"""The chance that a limit flags any sample of a normal set."""
MAD_TO_SD = 1.4826
"""The standard deviation of a normal distribution over its median absolute deviation."""
# A fit resolves residuals only down to about this share of the data's mean square.
RESOLUTION = 1e-16


@dataclass(frozen=True, eq=False, repr=False)
class Outliers(Tabled):
    """``table`` has each sample's leverage, its mean w e², and whether each is past its limit."""

    leverage_limit: float
    residual_limit: float

    @property
    def flagged(self) -> list[Any]:
        """The labels of the samples that are past either limit."""
        return self.table.index[self.table["outlier"]].tolist()

    def _summary(self) -> list[str]:
        who = listed([show(label) for label in self.flagged]) or "none"
        return [
            f"Outliers in mode {self.table.index.name!r}: {who}. The limits are a leverage of "
            f"{self.leverage_limit:.3g} and a mean squared residual of {self.residual_limit:.3g}."
        ]

    def _shown(self) -> pd.DataFrame:
        return self.table.sort_values("outlier", ascending=False, kind="stable")


def outliers(fit: Fit, data: Any, *, mode: Mode | None = None) -> Outliers:
    """Flag samples by their leverage and by their residuals, under the fit's weights.

    ``mode`` examines the levels of another mode instead.

    Examples
    --------
    >>> import polyad
    >>> data = polyad.simulate.planted((20, 15, 10), rank=2, noise=0.05).data
    >>> data[7, :5] += 0.03
    >>> outliers(polyad.Parafac(2).fit(data), data).flagged
    [7]
    """
    cells = fitted_cells(fit, data, "outliers")
    along = fit.labels.position(fit.sample_mode if mode is None else mode)
    # Where a mode has no loadings of its own, only the residuals can tell.
    scores = shared_loadings(fit).get(along, np.zeros((1, fit.labels.shape[along])))
    basis = span(np.nan_to_num(scores) * (cells.counts[along] > 0))
    width = max(len(basis), 1)
    present = require_samples(cells, along, width + 2, "an outlier test of this model")
    leverage, residual = np.full((2, scores.shape[1]), np.nan)
    leverage[present] = (basis**2).sum(axis=0)[present]
    # The leverage of normal scores has a beta distribution.
    chance = 1 - FALSE_ALARMS / len(present)
    leverage_limit = float(betaincinv(width / 2, (len(present) - width) / 2, chance))
    freedom = np.maximum(cells.counts[along][present] - width, 1)
    squares = squares_by_level(errors(fit, cells.values), cells.weights, [along])[0]
    residual[present] = squares[present] / freedom
    floor = RESOLUTION * fit.record.total / freedom.sum() + TINY
    residual_limit = _residual_limit(np.maximum(residual[present], floor), freedom, chance)
    high = {"high_leverage": leverage > leverage_limit, "high_residual": residual > residual_limit}
    columns = {"leverage": leverage, "residual": residual, **high}
    index = fit.labels.restore(leverage, along).get_index(fit.modes[along])
    table = pd.DataFrame({**columns, "outlier": np.logical_or(*high.values())}, index)
    return Outliers(table, leverage_limit, residual_limit)


def _residual_limit(squares: Array, freedom: Array, chance: float) -> float:
    """A limit from the median and spread of the logarithms, which outliers cannot drag along."""
    logs = np.log(squares)
    centre = np.median(logs)
    # Samples differ at least by the chance variation of a mean square.
    spread = max(MAD_TO_SD * np.median(abs(logs - centre)), np.sqrt(2 / np.median(freedom)))
    reach = stdtrit(len(logs) - 1, chance)
    return float(np.exp(centre + reach * spread))
