"""The standard sequence of corrections."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import xarray as xr

from polyad.eem.corrections import (
    correct_dilution,
    correct_inner_filter,
    correct_spectra,
    subtract_blank,
)
from polyad.eem.raman import to_raman_units
from polyad.eem.record import as_eems, reusable
from polyad.eem.scatter import remove_scatter
from polyad.errors import InputError


def correct(
    data: xr.DataArray,
    *,
    blanks: xr.DataArray | None = None,
    absorbance: xr.DataArray | None = None,
    emission_correction: Any = None,
    excitation_correction: Any = None,
    dilutions: Any = None,
    raman: bool | float | xr.DataArray = True,
    scatter: bool | Mapping[str, Any] = True,
    inner_filter: Mapping[str, Any] | None = None,
    average: bool = False,
) -> xr.DataArray:
    """Apply, in the standard order, every correction whose input is given.

    The order is spectral correction, blank, inner filter, Raman units, dilution and scatter.

    Parameters
    ----------
    data, blanks
        Samples and blanks as they were read. The blanks get the spectral correction too.
    raman
        True takes the area from ``blanks``, if there are any. Otherwise it is the area itself, or
        blanks that serve for nothing else, as when the instrument has subtracted them already.
    scatter, inner_filter
        Options for ``remove_scatter`` and ``correct_inner_filter``. ``scatter=False`` leaves it.
    average
        Take the mean where a sample has several blanks.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from polyad import eem
    >>> with TemporaryDirectory() as folder:
    ...     samples, blanks = eem.split_blanks(eem.read(eem.write_example(folder, 2) / "eems"))
    >>> correct(samples, blanks=blanks).corrections.values.tolist()
    ['blank, raman, scatter', 'blank, raman, scatter']
    """
    data = as_eems(data)
    if inner_filter and absorbance is None:
        raise InputError("inner_filter= needs absorbance=")
    steps: list[Callable[[xr.DataArray], xr.DataArray]] = []
    if emission_correction is not None or excitation_correction is not None:
        spectral = partial(
            correct_spectra, emission=emission_correction, excitation=excitation_correction
        )
        steps.append(spectral)
        blanks, raman = _likewise(spectral, blanks), _likewise(spectral, raman)
    if blanks is not None:
        steps.append(partial(subtract_blank, blanks=blanks, average=average))
    if absorbance is not None:
        steps.append(partial(correct_inner_filter, absorbance=absorbance, **(inner_filter or {})))
    reference = blanks if raman is True else raman
    if reference is not None and reference is not False:
        steps.append(partial(to_raman_units, reference=reference, average=average))
    if dilutions is not None:
        steps.append(partial(correct_dilution, factors=dilutions))
    if scatter is not False:
        steps.append(partial(remove_scatter, **({} if scatter is True else scatter)))
    for place, step in enumerate(steps):
        data = step(reusable(data) if place else data)
    return data


def _likewise(step: Callable[[xr.DataArray], xr.DataArray], blanks: Any) -> Any:
    """Blanks after the step, in the form that they were given in. Areas stay as they are."""
    if not isinstance(blanks, xr.DataArray) or blanks.ndim < 2:
        return blanks
    return step(blanks)[0] if blanks.ndim == 2 else step(blanks)
