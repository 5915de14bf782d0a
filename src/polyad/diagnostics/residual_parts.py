"""Small views of a fit's residuals, for which a Dask array need not be loaded."""

from typing import Any

import xarray as xr

from polyad.cells import as_floats
from polyad.diagnostics.refitting import fitted_cells
from polyad.diagnostics.squares import squares_by_level
from polyad.labels import ByMode
from polyad.models import Fit
from polyad.models.in_parts import errors, within


def residual_sums(fit: Fit, data: Any) -> ByMode:
    """For each mode, Σ w e² on each of its levels. Each mode's add up to the loss."""
    cells = fitted_cells(fit, data, "residual_sums")
    sums = squares_by_level(errors(fit, cells.values), cells.weights, range(len(fit.modes)))
    return ByMode(fit.modes, lambda mode: fit.labels.restore(sums[mode], mode, name="loss"))


def sample_slabs(fit: Fit, data: Any, position: int) -> tuple[xr.DataArray, xr.DataArray]:
    """The data and the model of the sample at a position, both in the units of the data."""
    sample, shape = fit._sample, fit.labels.shape
    position = range(shape[sample])[position]
    where = [slice(0, size) for size in shape]
    where[sample] = slice(position, position + 1)
    if fit.model.cannot_stream():
        model = fit.reconstruct().values[*where]
    else:
        model = within(fit, tuple(where)).reconstruct().values
    slab = fit._aligned(data, "the data").isel({fit.sample_mode: position})
    return slab.copy(data=as_floats(slab)), slab.copy(data=model.squeeze(sample))
