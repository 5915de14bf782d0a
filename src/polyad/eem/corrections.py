"""Spectral correction, blanks, the inner-filter effect and dilution."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.eem import grids
from polyad.eem.blanks import own_blanks
from polyad.eem.pairing import pair
from polyad.eem.record import (
    AXES,
    axes,
    names,
    positive,
    ready_for,
    recorded,
    room_for,
    sample_steps,
    some,
)
from polyad.errors import InputError
from polyad.linalg import Array

REACH = 2.0
"""How many nanometres past its ends a spectrum of factors or of absorbance still holds."""
MOST_ABSORBANCE = 1.5


class AbsorbanceWarning(UserWarning):
    """Some cells absorb too much to be corrected, and have become missing."""


def correct_spectra(
    data: xr.DataArray, *, emission: Any = None, excitation: Any = None
) -> xr.DataArray:
    """Multiply by the instrument's correction factors, for either axis or both.

    Each is a DataArray or Series over wavelengths, as from ``read_correction``. It is interpolated
    linearly, and must cover its axis. Blanks need the same correction as samples.
    """
    data = ready_for("spectral", data)
    given = {name: own for name, own in zip(AXES, (emission, excitation)) if own is not None}
    if not given:
        raise InputError("give the factors of emission=, of excitation=, or both")
    factors = {name: np.ones(data.sizes[name]) for name in AXES}
    for name, own in given.items():
        wavelengths, values = _spectra(own, f"the {name} correction")
        wanted = data[name].values.astype(float)
        factors[name] = _at(wanted, wavelengths, values[0])
        if len(values) > 1 or not (factors[name] > 0).all():
            raise InputError(
                f"the {name} correction ({grids.span(wavelengths)}) must be one spectrum of "
                f"positive factors that covers the data's {grids.span(wanted)}; check that it "
                f"belongs to this axis, or cut the data (--{name}-range)"
            )
    values = np.multiply(data.values, np.outer(*factors.values()), out=room_for(data))
    return recorded(data, values, "spectral", f"multiplied by factors for {' and '.join(given)}")


def subtract_blank(
    data: xr.DataArray, blanks: xr.DataArray, *, average: bool = False
) -> xr.DataArray:
    """Subtract from each sample its blank.

    That is the blank that carries its name (``river_blank`` for ``river``), or else the one in
    its folder or the nearest folder above. A single (emission, excitation) matrix serves all.
    Several blanks for one sample are an error, unless ``average`` asks for their mean.

    A wavelength at which a sample is exactly zero throughout, and its blank is not, was not
    measured, and becomes missing.
    """
    data = ready_for("blank", data)
    blanks, own, titles = own_blanks(data, blanks, average)
    theirs = sample_steps(blanks)
    for name, steps, i in zip(names(data), sample_steps(data), own):
        if set(steps) != set(theirs[i]):
            raise InputError(
                f"{name!r} has had the corrections {list(steps)}, and its blank {list(theirs[i])}; "
                "they need the same before one is subtracted from the other"
            )
    matrices = blanks.values
    for along, (name, wanted, axis) in enumerate(zip(AXES, axes(data), axes(blanks)), 1):
        if (places := grids.locate(axis, wanted)).min() < 0:
            raise InputError(
                f"the blanks' {name} is {grids.span(axis)}, and the samples' {grids.span(wanted)}; "
                "read them together with grid='overlap'"
            )
        matrices = matrices if len(axis) == len(wanted) else matrices.take(places, along)
    values = room_for(data)
    for result, sample, i in zip(values, data.values, own):
        measured = sample != 0
        np.subtract(sample, matrices[i], out=result)
        if not measured.all():
            lit = abs(matrices[i]) > 0
            result[~measured.any(axis=1) & lit.any(axis=1)] = np.nan
            result[:, ~measured.any(axis=0) & lit.any(axis=0)] = np.nan
    return recorded(data, values, "blank", "each sample less its blank", blank=titles)


def correct_inner_filter(
    data: xr.DataArray,
    absorbance: xr.DataArray,
    *,
    path_length: float = 1.0,
    baseline: tuple[float, float] | None = None,
    limit: float = MOST_ABSORBANCE,
    beyond: str = "error",
) -> xr.DataArray:
    """Multiply by 10^((A(excitation) + A(emission)) / 2), for a 1 cm cell at right angles.

    Parameters
    ----------
    absorbance
        (sample, wavelength), as from ``read_absorbance``, of the solutions as they were measured.
        It is paired with the samples by name.
    path_length
        The length in cm of the cell in which the absorbance was measured.
    baseline
        A range such as (680, 700), whose mean absorbance is subtracted first.
    limit
        Cells whose A(excitation) + A(emission) per cm exceeds this become missing, with a warning,
        since the formula fails there. ``inf`` corrects them all.
    beyond
        Emission past the end of the absorbance is an ``"error"``, or becomes ``"missing"``, or is
        taken to have ``"zero"`` absorbance.
    """
    data = ready_for("inner_filter", data)
    path_length, limit = positive(path_length, "path_length"), positive(limit, "limit")
    of_emission, of_excitation = (
        own / path_length for own in _absorbances(data, absorbance, baseline, beyond)
    )
    values, lost = room_for(data), np.zeros(len(data))
    largest = np.fmax.reduce(of_emission, axis=1) + np.fmax.reduce(of_excitation, axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        for i, (em, ex) in enumerate(zip(of_emission, of_excitation)):
            np.multiply(data.values[i], np.outer(10 ** (em / 2), 10 ** (ex / 2)), out=values[i])
            if largest[i] > limit:
                values[i][dark := em[:, None] + ex > limit] = np.nan
                lost[i] = dark.mean()
    if (lost > 0.9).any():
        raise InputError(
            f"the absorbance of {some(data, lost > 0.9)} exceeds {limit:g} per cm nearly "
            "everywhere; check its units and path_length= (--path-length), or dilute the sample"
        )
    how = f"from absorbance over {path_length:g} cm"
    if baseline is not None:
        how += f", less its mean from {baseline[0]:g} to {baseline[1]:g} nm"
    if lost.any():
        how += f"; cells of {some(data, lost)} whose total exceeds {limit:g} are missing"
        warnings.warn(
            f"Up to {lost.max():.1%} of the cells of {some(data, lost)} are now missing: their "
            f"absorbance at excitation and emission adds up to more than {limit:g} per cm, where "
            "the inner-filter correction fails. Check the path length, dilute and measure again, "
            "or raise the limit.",
            AbsorbanceWarning,
            stacklevel=2,
        )
    return recorded(data, values, "inner_filter", how)


def _absorbances(
    data: xr.DataArray, absorbance: Any, baseline: Any, beyond: str
) -> tuple[Array, Array]:
    """Each sample's absorbance at its emission and at its excitation wavelengths."""
    if beyond not in ("error", "missing", "zero"):
        raise InputError(f"beyond must be 'error', 'missing' or 'zero', not {beyond!r}")
    wavelengths, spectra = _spectra(absorbance, "the absorbance")
    if absorbance.ndim == 2:
        labels = names(absorbance.transpose(..., "wavelength"))
        advice = "add it under the sample's name, or leave the sample out (--exclude)"
        spectra = spectra[pair(names(data), labels, "absorbance", advice)]
    elif len(data) > 1:
        raise InputError("each sample needs its own absorbance: give a (sample, wavelength) array")
    if baseline is not None:
        if np.shape(baseline) != (2,):
            raise InputError(f"baseline must be a range (from, to) in nm, not {baseline!r}")
        inside = spectra[:, (wavelengths >= min(baseline)) & (wavelengths <= max(baseline))]
        if (empty := np.isnan(inside).all(axis=1)).any():
            raise InputError(f"the absorbance of {some(data, empty)} has no value in {baseline}")
        spectra = spectra - np.nanmean(inside, axis=1, keepdims=True)
    emission, excitation = axes(data)
    # Below the shortest excitation there is no fluorescence to correct.
    wanted = np.r_[emission.clip(excitation[0]), excitation]
    found = np.array([_at(wanted, wavelengths, own) for own in spectra])
    lacking = np.isnan(found)
    ends = np.array([wavelengths[np.isfinite(own)].max(initial=0) for own in spectra])
    if beyond != "error":
        past = np.r_[emission, 0 * excitation] > ends[:, None]
        found[past & lacking] = 0.0 if beyond == "zero" else np.nan
        lacking &= ~past
    if lacking.any():
        short = wanted[lacking.any(axis=0)]
        raise InputError(
            f"the absorbance of {some(data, lacking.any(axis=1))} does not cover {short.min():g} "
            f"to {short.max():g} nm. Cut the data (--excitation-range, --emission-range), or say "
            "what holds for emission past its end: beyond='zero' or 'missing' (--beyond)"
        )
    return found[:, : len(emission)], found[:, len(emission) :]


def correct_dilution(data: xr.DataArray, factors: Any) -> xr.DataArray:
    """Multiply each sample by its dilution factor: 10 if it was diluted tenfold.

    ``factors`` is one number for all, or a dict, Series or DataArray by the samples' names.
    """
    data = ready_for("dilution", data)
    if isinstance(factors, xr.DataArray):
        factors = factors.to_series() if factors.ndim else factors.item()
    if isinstance(factors, Mapping | pd.Series):
        labels, given = [str(own) for own, _ in factors.items()], [v for _, v in factors.items()]
        advice = "give every sample one, and 1 if it was not diluted"
        chosen = [given[i] for i in pair(names(data), labels, "dilution", advice)]
    else:
        chosen = [factors] * len(data)
    own = np.array([positive(v, f"the dilution of {n!r}") for n, v in zip(names(data), chosen)])
    how = f"multiplied by {own.min():g}" + f" to {own.max():g}" * bool(np.ptp(own))
    values = np.multiply(data.values, own[:, None, None], out=room_for(data))
    return recorded(data, values, "dilution", how, dilution=own)


def _spectra(given: Any, what: str) -> tuple[Array, Array]:
    """Ascending wavelengths, and (spectrum, wavelength) values."""
    given = xr.DataArray(given) if isinstance(given, pd.Series) else given
    if isinstance(given, xr.DataArray) and given.ndim in (1, 2):
        along = given.dims[0] if given.ndim == 1 else "wavelength"
        if along in given.coords and given.size and given[along].dtype.kind in "iuf":
            given = given.transpose(..., along).sortby(along)
            return given[along].values.astype(float), np.atleast_2d(given.values).astype(float)
    raise InputError(
        f"{what} must be a DataArray with a mode 'wavelength' that is labelled in nm; see "
        "read_absorbance and read_correction"
    )


def _at(wanted: Array, wavelengths: Array, values: Array) -> Array:
    """A spectrum with gaps at other wavelengths, and NaN clearly past its ends."""
    if not (known := np.isfinite(values)).any():
        return np.full(len(wanted), np.nan)
    x = wavelengths[known]
    covered = (wanted >= x[0] - REACH) & (wanted <= x[-1] + REACH)
    return np.where(covered, np.interp(wanted, x, values[known]), np.nan)
