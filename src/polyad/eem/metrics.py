"""The usual peaks and indices of dissolved organic matter."""

import numpy as np
import pandas as pd
import xarray as xr

from polyad.eem import grids
from polyad.eem.record import as_eems, axes
from polyad.linalg import Array

PEAKS = {
    "B": (275, 310, 310),
    "T": (275, 340, 340),
    "A": (260, 380, 460),
    "M": (312, 380, 420),
    "C": (350, 420, 480),
}
"""The excitation of each, and the emission range whose maximum it is."""
REACH = 2.0


def peaks(data: xr.DataArray) -> pd.DataFrame:
    """Coble's peaks B, T, A, M and C of each sample, in the units of the data.

    Values between wavelengths are interpolated linearly. A peak that needs cells that are missing
    or not measured is NaN. B lies on the Raman line, so take it before cutting scatter.

    Examples
    --------
    >>> from polyad import simulate
    >>> list(peaks(simulate.fluorescence(3).data))
    ['B', 'T', 'A', 'M', 'C']
    """
    data = as_eems(data)
    found = {name: _scan(data, *place).max(axis=1) for name, place in PEAKS.items()}
    return pd.DataFrame(found, data.get_index(data.dims[0]))


def indices(data: xr.DataArray) -> pd.DataFrame:
    """The fluorescence, humification and biological indices of each sample.

    ``FI`` is emission 470 over 520 nm at excitation 370, and ``FI_McKnight`` 450 over 500.
    ``HIX`` is the sum over 435 to 480 nm against that over 300 to 345 nm at excitation 254, and
    ``HIX_Ohno`` the first against both. ``BIX`` is 380 over 430 nm at excitation 310. Gaps and
    wavelengths between those measured are treated as in ``peaks``.
    """
    data = as_eems(data)

    def total(excitation: int, low: int, high: int | None = None) -> Array:
        return _scan(data, excitation, low, high or low).sum(axis=1)

    red, blue = total(254, 435, 480), total(254, 300, 345)
    parts = {
        "FI": (total(370, 470), total(370, 520)),
        "FI_McKnight": (total(370, 450), total(370, 500)),
        "HIX": (red, blue),
        "HIX_Ohno": (red, red + blue),
        "BIX": (total(310, 380), total(310, 430)),
    }
    ratios = {name: top / np.where(own > 0, own, np.nan) for name, (top, own) in parts.items()}
    return pd.DataFrame(ratios, data.get_index(data.dims[0]))


def _scan(data: xr.DataArray, excitation: float, low: float, high: float) -> Array:
    """Each sample's emission at every whole nanometre of a range."""
    emission, measured = axes(data)
    spectra = grids.resample(data.values, measured, np.array([excitation], float), 2, REACH)
    return grids.resample(spectra[:, :, 0], emission, np.arange(low, high + 1.0), 1, REACH)
