"""A fit's components in the units of the data."""

from typing import Any

import numpy as np
import xarray as xr

from polyad.eem.record import AXES
from polyad.errors import InputError
from polyad.linalg import without
from polyad.models import ParalindFit
from polyad.preprocess import ResponseFactor, Scale, undo_steps


def fmax(fit: ParalindFit) -> xr.DataArray:
    """The intensity of each component at its peak, as (sample, component).

    It is the score times the largest loading of each other mode, in the units of the data:
    scaling, such as ``Scale(within="sample")``, is undone.

    Examples
    --------
    >>> import polyad
    >>> fit = polyad.Parafac(2).fit(polyad.simulate.fluorescence(6, 2).data, starts=2)
    >>> fmax(fit).dims
    ('sample', 'component')
    """
    loadings = in_data_units(fit)
    result = loadings.pop(fit.sample_mode)
    for own in loadings.values():
        peak = np.nan_to_num(abs(own.values)).argmax(axis=0)
        result = result * own.values[peak, np.arange(len(peak))]
    units = {key: value for key, value in fit.labels.attrs.items() if key == "units"}
    return result.rename("Fmax").assign_attrs(units)


def spectra(fit: Any) -> dict[str, xr.DataArray]:
    """The emission and excitation loadings, ascending and without gaps, each with its peak at 1."""
    loadings, found = in_data_units(fit), {}
    for axis in AXES:
        if axis not in loadings or axis not in loadings[axis].coords:
            raise InputError(
                "the fit needs modes 'emission' and 'excitation' with wavelengths, and has "
                f"{fit.modes}"
            )
        own = loadings[axis].dropna(axis).sortby(axis)
        peak = own.values[abs(own.values).argmax(axis=0), np.arange(own.shape[1])]
        found[axis] = own / np.where(peak == 0, 1, peak)
    return found


def in_data_units(fit: Any) -> dict[str, xr.DataArray]:
    """Loadings whose outer products add up to the data, as they were before scaling."""
    if not isinstance(fit, ParalindFit):
        raise InputError(f"this needs a PARAFAC or PARALIND fit, not {type(fit).__name__}")
    loadings, steps = dict(fit.loadings), fit.model.preprocess
    refusal = InputError(
        "the components have no intensity in the units of the data, since the model changed them "
        "by more than a scale for each level of a mode; fit with at most Scale(within=mode)"
    )
    if getattr(fit.model, "scaling", None) or not all(
        isinstance(step, Scale | ResponseFactor) for step in steps
    ):
        raise refusal
    if not steps:
        return loadings
    left = undo_steps(steps, np.ones(fit.labels.shape), fit.arrays)
    pivot: Any = np.unravel_index(np.isfinite(left).argmax(), left.shape)
    for mode, name in enumerate(fit.modes):
        scale = left[(*pivot[:mode], slice(None), *pivot[mode + 1 :])]
        left = left / np.expand_dims(scale, without(range(left.ndim), mode))
        loadings[name] = loadings[name] * scale[:, None]
    if (abs(left - 1) > 1e-9).any():
        raise refusal
    return loadings
