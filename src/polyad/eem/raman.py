"""Raman units: intensities relative to the Raman band of water."""

import numpy as np
import xarray as xr

from polyad.eem import grids
from polyad.eem.blanks import own_blanks
from polyad.eem.record import (
    STEPS,
    as_eems,
    axes,
    has,
    positive,
    ready_for,
    recorded,
    room_for,
    some,
)
from polyad.eem.scatter import raman_line
from polyad.errors import InputError
from polyad.linalg import Array

EXCITATION, BAND = 350.0, (371.0, 428.0)


def raman_area(
    blanks: xr.DataArray,
    *,
    excitation: float = EXCITATION,
    band: tuple[float, float] | None = None,
    baseline: bool = False,
) -> xr.DataArray:
    """The area of each blank's Raman band, by trapezoids.

    Parameters
    ----------
    excitation
        If it was not measured, the areas of its two neighbours are interpolated. Each is taken
        over the same Raman shifts.
    band
        The emission range: by default 371 to 428 nm at 350 nm, or the same shifts elsewhere.
    baseline
        Subtract the straight line between the ends of the band.
    """
    blanks, excitation = as_eems(blanks, "the blanks"), positive(excitation, "excitation")
    for step in ("blank", "raman", "scatter"):
        if (done := has(blanks, step)).any():
            raise InputError(
                f"the Raman area cannot be taken from {some(blanks, done)} after {STEPS[step]}"
            )
    emission, measured = axes(blanks)
    if band is not None and not (np.shape(band) == (2,) and excitation < band[0] < band[1]):
        raise InputError(f"band must be (from, to) in nm, above the excitation, not {band!r}")
    shifts = 1e7 / (EXCITATION if band is None else excitation) - 1e7 / np.array(band or BAND)
    shares = grids.resample(np.eye(len(measured)), measured, np.array([excitation]), 1)[:, 0]
    area = np.zeros(len(blanks))
    for column in np.flatnonzero(shares):
        ends = raman_line(measured[column], shifts)
        area += shares[column] * _area(blanks.values[:, :, column], emission, ends, baseline)
    if (unusable := ~(area > 0)).any():
        low, high = raman_line(excitation, shifts)
        raise InputError(
            f"{some(blanks, unusable)} has no Raman band, or one with gaps, at excitation "
            f"{excitation:g} nm and emission {low:.0f} to {high:.0f} nm. Choose another place with "
            "raman_area(excitation=), give the area (--raman-area), or leave it out (--skip raman)"
        )
    return blanks[:, 0, 0].drop_vars(["emission", "excitation"]).copy(data=area).rename("area")


def _area(spectra: Array, emission: Array, ends: Array, baseline: bool) -> Array:
    points = np.r_[ends[0], emission[(emission > ends[0]) & (emission < ends[1])], ends[1]]
    heights = grids.resample(spectra, emission, points, 1)
    under = np.ptp(ends) * (heights[:, 0] + heights[:, -1]) / 2 if baseline else 0.0
    return np.trapezoid(heights, points, axis=1) - under


def to_raman_units(
    data: xr.DataArray, reference: xr.DataArray | float, *, average: bool = False
) -> xr.DataArray:
    """Divide each sample by the Raman area of its blank.

    ``reference`` is the blanks, or the result of ``raman_area`` for them, or one number. Blanks
    are paired as in ``subtract_blank``, and need the spectral correction that the data have had.
    """
    data = ready_for("raman", data)
    if not isinstance(reference, xr.DataArray):
        areas = np.full(len(data), positive(reference, "the Raman area"))
        how = f"divided by {areas[0]:g}"
    else:
        if reference.ndim >= 2:
            blanks, own, _ = own_blanks(data, reference, average)
            areas = raman_area(blanks).values[own]
            how = "divided by the blank's area from 371 to 428 nm at excitation 350 nm"
        else:
            as_cells = reference.expand_dims(emission=[1], excitation=[1])
            blanks, own, _ = own_blanks(data, as_cells, average)
            areas = np.array([positive(area, "a Raman area") for area in blanks.values.flat])[own]
            how = "divided by the given areas"
        if (differ := has(data, "spectral") != has(blanks, "spectral")[own]).any():
            raise InputError(
                f"{some(data, differ)} and the blank must both have had spectral correction, or "
                "neither; apply it to the blanks too"
            )
    values = np.divide(data.values, areas[:, None, None], out=room_for(data))
    return recorded(data, values, "raman", how, raman_area=areas).assign_attrs(units="RU")
