"""New samples on their way to a fit: their layout, weights and preprocessing."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from polyad.cells import Cells, is_chunked
from polyad.labels import spread
from polyad.large import cells_in_place
from polyad.linalg import Array
from polyad.preprocess import learn_steps

if TYPE_CHECKING:
    from polyad.models.fit import Fit


def preprocessed(fit: "Fit", new: Any, weights: Any, lazily: bool = False) -> Cells:
    """The cells in the layout of the fit, after its steps. ``lazily`` lets Dask's stay Dask's."""
    aligned = fit._aligned(new, "the new samples", free=fit._sample)
    if weights is None:
        weights = fit.weights_of_any_sample()
    elif not isinstance(weights, xr.DataArray):
        weights = _laid_out(weights, new, aligned, fit._sample)
    checked = cells_in_place if lazily and is_chunked(aligned) else Cells.of
    cells = checked(aligned, weights, "the new samples")
    return learn_steps(fit.model.preprocess, cells, fit._sample, fit.arrays)[0]


def _laid_out(weights: Any, given: Any, aligned: xr.DataArray, sample: int) -> Any:
    """Plain weights follow the layout in which the samples were given."""
    dims = list(given.dims if isinstance(given, xr.DataArray) else aligned.dims)
    if np.ndim(weights) == np.ndim(given) == aligned.ndim - 1:
        name = aligned.dims[sample]
        dims, weights = [name, *(dim for dim in dims if dim != name)], np.asarray(weights)[None]
    if np.ndim(weights) != len(dims):
        return weights
    return xr.DataArray(weights, dims=dims).transpose(*aligned.dims).values


def inherited_weights(fit: "Fit") -> Array | None:
    """The gaps and weights that all fitted samples had, with length one along the sample mode."""
    modes, arrays = len(fit.modes), fit.arrays
    weights = spread(arrays["covered"], modes) if "covered" in arrays else None
    if "weights" in arrays:
        own = spread(arrays["weights"], modes)
        # A weight of zero only hides a cell of that one sample.
        usual = own.max(axis=fit._sample, keepdims=True)
        if ((own == usual) | (own == 0)).all():
            weights = usual if weights is None else usual * weights
    return weights
