"""What a report learns from the data, without refitting."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from polyad.cells import Cells
from polyad.diagnostics.core_consistency import consistency
from polyad.diagnostics.outliers import Outliers, outliers
from polyad.diagnostics.refitting import fitted_cells
from polyad.diagnostics.squares import squares_by_level
from polyad.models import Fit, ParalindFit
from polyad.models.in_parts import errors
from polyad.reports.leftover import Leftover, leftover

T = TypeVar("T")

EXACT = 1e-10
"""A loss below this share of the total is rounding, or the tolerance of the search."""
SAME_LOSS = 1e-3


def attempt(work: Callable[[], T]) -> T | str:
    """The result, or why there is none."""
    try:
        return work()
    except (ValueError, MemoryError) as error:
        return str(error) or "there is too little memory"


def _consistency(fit: Fit, cells: Cells) -> float | str:
    if not isinstance(fit, ParalindFit) or fit.dependent_modes:
        return "it judges only plain PARAFAC"
    if fit.rank == 1 or len(fit.modes) < 3:
        return "it needs three modes and two components"
    return attempt(lambda: consistency(fit, cells))


@dataclass(frozen=True)
class Evidence:
    """The diagnostics of a fit. One that could not be made is the reason, as text."""

    fit: Any
    data: Any
    sums: list[xr.DataArray]
    """For each mode, Σ w e² on each level."""
    leftover: Leftover
    outliers: Outliers | str
    consistency: float | str

    @staticmethod
    def of(fit: Fit, data: Any) -> "Evidence":
        """Check the data against the fit, and examine both."""
        cells = fitted_cells(fit, data, "report")
        left, modes = errors(fit, cells.values), range(len(fit.modes))
        squares = squares_by_level(left, cells.weights, modes)
        sums = [fit.labels.restore(squares[mode], mode) for mode in modes]
        pattern = leftover(fit, left, cells)
        del left
        core = _consistency(fit, cells)
        return Evidence(fit, data, sums, pattern, attempt(lambda: outliers(fit, data)), core)

    @property
    def loss(self) -> float:
        """The loss on these data."""
        return float(self.sums[0].sum())

    @property
    def exact(self) -> bool:
        """Whether the residuals are too small to mean anything."""
        return bool(self.loss <= EXACT * self.fit.record.total)

    @property
    def same_data(self) -> bool:
        """Whether these data give the loss that the fit recorded."""
        fit = self.fit
        return bool(abs(self.loss - fit.loss) <= SAME_LOSS * fit.loss + EXACT * fit.record.total)

    @property
    def worst_sample(self) -> int:
        """The position of the sample with the largest mean squared residual."""
        mode = self.fit._sample
        counts = self.fit._counts[mode]
        return int(
            np.where(counts > 0, self.sums[mode].values / np.maximum(counts, 1), -1).argmax()
        )
