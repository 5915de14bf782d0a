"""Cut out Rayleigh and Raman scatter, and fill the gaps."""

from typing import Any

import numpy as np
import xarray as xr

from polyad.eem.record import axes, positive, ready_for, recorded, room_for
from polyad.errors import InputError
from polyad.linalg import Array

WATER_SHIFT = 3400.0
"""The Raman shift of water, in 1/cm."""
DARK_BELOW = 30.0
ROUNDING = 1e-9

Width = float | tuple[float, float] | None


def raman_line(excitation: Any, shift: Any = WATER_SHIFT) -> Array:
    """The emission wavelength of light that has lost this many wavenumbers."""
    return 1 / (1 / excitation - shift * 1e-7)


def remove_scatter(
    data: xr.DataArray,
    *,
    rayleigh: Width = (DARK_BELOW, 15),
    raman: Width = 15,
    rayleigh2: Width = 15,
    raman2: Width = 15,
    zero_below: float | None = DARK_BELOW,
    shift: float = WATER_SHIFT,
) -> xr.DataArray:
    """Make the cells along the scatter lines missing.

    Parameters
    ----------
    rayleigh, raman, rayleigh2, raman2
        How many nanometres of emission to cut on each side of a line of first or second order,
        ends included: one number, a pair (below, above), or None to leave the line.
    zero_below
        Cells further than this below the Rayleigh line, and not cut, become zero, since nothing
        fluoresces there. None leaves them.
    shift
        The Raman shift of the solvent, in 1/cm.

    Examples
    --------
    >>> from polyad import simulate
    >>> raw = simulate.fluorescence(3, scatter="present").data
    >>> cut = remove_scatter(raw, rayleigh=(20, 5), raman=None)
    >>> cut[0].sel(excitation=320, emission=[298, 300, 324, 326]).isnull().values.tolist()
    [False, True, True, False]
    """
    data = ready_for("scatter", data)
    emission, excitation = axes(data)
    em, stokes = emission[:, None], raman_line(excitation, positive(shift, "shift"))
    lines = {
        "rayleigh": (excitation, rayleigh),
        "raman": (stokes, raman),
        "rayleigh2": (2 * excitation, rayleigh2),
        "raman2": (2 * stokes, raman2),
    }
    keep, how = np.ones(data.shape[1:]), []
    if zero_below is not None:
        keep[em < excitation - positive(zero_below, "zero_below") - ROUNDING] = 0
    for name, (line, width) in lines.items():
        if width is not None:
            below, above = _sides(width, name)
            keep[(em >= line - below - ROUNDING) & (em <= line + above + ROUNDING)] = np.nan
            how.append(f"{name} -{below:g}/+{above:g} nm")
    how.append(f"Raman shift {shift:g}/cm")
    if zero_below is not None:
        how.append(f"zeros from {zero_below:g} nm below the Rayleigh line")
    values = np.multiply(data.values, keep, out=room_for(data))
    return recorded(data, values, "scatter", ", ".join(how))


def _sides(width: Any, name: str) -> tuple[float, float]:
    sides = np.asarray(width)
    if sides.shape not in ((), (2,)) or sides.dtype.kind not in "iuf" or not (sides >= 0).all():
        raise InputError(
            f"{name} must be a width in nm, a pair (below, above) or None, not {width!r}"
        )
    below, above = np.broadcast_to(sides, 2).tolist()
    return below, above


def interpolate(data: xr.DataArray) -> xr.DataArray:
    """Fill the gaps of each emission spectrum with a shape-preserving cubic.

    A spectrum is taken to be zero 30 nm below its excitation. Nothing is extrapolated, so a gap
    at the long end stays. Fits need no interpolation: they leave missing cells out exactly.
    """
    data = ready_for("interpolation", data)
    emission, excitation = axes(data)
    values = data.values.copy()
    for column, wavelength in enumerate(excitation):
        spectra = values[:, :, column]
        gaps = np.isnan(spectra)
        alike: dict[bytes, list[int]] = {}
        for sample, own in enumerate(gaps):
            alike.setdefault(own.tobytes(), []).append(sample)
        for samples in alike.values():
            gap = gaps[samples[0]]
            if gap.any() and not gap.all():
                filled = _bridged(emission, spectra[samples], gap, wavelength)
                spectra[np.array(samples)[:, None], gap] = filled
    return recorded(data, values, "interpolation", "shape-preserving cubic along emission")


def _bridged(emission: Array, spectra: Array, gap: Array, excitation: float) -> Array:
    from scipy.interpolate import PchipInterpolator

    # The curve across a gap depends only on the two points on each side.
    known = np.flatnonzero(~gap)
    beside = np.convolve(gap, np.ones(5))[2:-2][known] > 0
    x, y = emission[known[beside]], spectra[:, known[beside]]
    if excitation - DARK_BELOW < emission[known[0]] and gap[0]:
        x, y = np.r_[excitation - DARK_BELOW, x], np.pad(y, [(0, 0), (1, 0)])
    if len(x) < 2:
        return spectra[:, gap]
    return PchipInterpolator(x, y, axis=1, extrapolate=False)(emission[gap])
