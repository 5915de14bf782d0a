"""The range of feasible loadings."""

from collections.abc import Hashable

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from polyad.diagnostics.determined import Uniqueness
from polyad.errors import InputError, whole_number
from polyad.labels import Mode
from polyad.plot.components import columns, given_or_new, require_result


def bands(found: Uniqueness, mode: Mode, *, sample: int = 0, ax: Axes | None = None) -> Axes:
    """Draw one mode's loadings, with the band of each bounded component and every status.

    Of the concentrations in curve resolution it draws those of the run at position ``sample``.
    """
    require_result(found, "Uniqueness", "uniqueness")
    fitted, band, firm = found.fit.loadings[mode], found.bands[mode], found.unique[mode].values
    if fitted.ndim == 3:
        runs, varying, _ = fitted.dims
        fitted, band = (_one_run(own, runs, varying, sample) for own in (fitted, band))
    ax = columns(found.fit, fitted, given_or_new(ax))
    labels = band[band.dims[1]].values
    for component, line in enumerate(ax.lines[-1 - found.fit.rank : -1]):
        if not firm[component]:
            line.set_label(f"{line.get_label()} ({found.verdict.status[component]})")
            joined = line.get_linestyle() != "None"
            lower, upper = band.values[
                :, np.argsort(labels, kind="stable") if joined else slice(None), component
            ]
            draw = ax.fill_between if joined else ax.vlines
            draw(line.get_xdata(), lower, upper, color=line.get_color(), alpha=0.25)
    if (legend := ax.get_legend()) is not None:
        for text, label in zip(legend.get_texts(), ax.get_legend_handles_labels()[1]):
            text.set_text(label)
    return ax


def _one_run(array: xr.DataArray, runs: Hashable, varying: Hashable, sample: int) -> xr.DataArray:
    """One run, on its own axis if it has one."""
    if whole_number(sample, "sample", 0) >= array.sizes[runs]:
        raise InputError(f"sample must be a position below {array.sizes[runs]}, not {sample}")
    array = array.isel({runs: sample})
    own = array.coords.get(f"{varying}_labels")
    return array if own is None else array.assign_coords({varying: own.variable})
