"""Shifts and warps."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from polyad.errors import InputError
from polyad.plot.components import checked_component
from polyad.plot.style import (
    LEGEND_ROWS,
    Levels,
    as_text,
    combinations,
    dashes,
    panel,
    require_result,
    with_legend,
    with_units,
    zero_line,
)

ERRORS = 2
MOST_WARPS = 100


def shifts(fit: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each shift, with bars of two standard errors. Of a warp, draw its mean move.

    Examples
    --------
    >>> import polyad
    >>> from matplotlib.figure import Figure
    >>> data = polyad.simulate.chromatograms(8, 40, 12, peaks=2, shift=1).data
    >>> fit = polyad.Shifted(2, along="time", by="sample").fit(data, starts=1)
    >>> shifts(fit, ax=Figure().subplots()).get_xlabel()
    'sample'
    """
    require_result(fit, "DriftFit", "Shifted or Warped")
    found, errors = _by_group(fit, fit.shifts), getattr(fit, "shift_errors", None)
    up = with_units("shift", fit.shifts.attrs.get("units"))
    ax = panel(ax, "", up if errors is None else f"{up} ± {ERRORS} standard errors")
    levels = Levels.of(found, found.dims[0], discrete=True)
    reach = None if errors is None else ERRORS * _by_group(fit, errors).values.T
    for place, values in enumerate(found.values.T):
        name = "all components" if fit.model.synchronized else f"component {place}"
        levels.draw(ax, values, place, label=name)
        if reach is not None:
            levels.shade(ax, values - reach[place], values + reach[place], place)
    levels.mark(ax)
    zero_line(ax)
    return with_legend(ax)


def warps(fit: Any, component: int = 0, *, ax: Axes | None = None) -> Axes:
    """Draw how far each sample's warp moves each time, for up to 100 samples.

    ``component`` matters only if the components have warps of their own.
    """
    require_result(fit, "DriftFit", "Warped")
    if not hasattr(fit, "warps"):
        raise InputError("a shifted fit has no warps; see plot.shifts")
    number, units = checked_component(component, fit.rank), fit.warps.attrs.get("units")
    found = _by_group(fit, fit.warps)[..., 0 if fit.model.synchronized else number]
    up = "move" if fit.model.synchronized else f"move of component {number}"
    along = fit.modes[fit.model.roles(fit.labels)[0]]
    ax = panel(ax, with_units(along, units), with_units(up, units))
    nodes, every = found["node"].values, -(-len(found) // MOST_WARPS)
    for place, (label, moved) in enumerate(zip(found[found.dims[0]].values, found.values[::every])):
        style: dict[str, Any] = {"color": "C0", "alpha": 0.5, "linewidth": 0.8}
        if len(found) <= LEGEND_ROWS:
            style = dashes(place) | {"label": f"{found.dims[0]} {as_text(label)}"}
        ax.plot(nodes, moved - nodes, marker=".", **style)
    if every > 1:
        ax.set_title(f"{len(found[::every])} of {len(found)} warps", fontsize="medium")
    zero_line(ax)
    return with_legend(ax)


def _by_group(fit: Any, array: xr.DataArray) -> xr.DataArray:
    """The array with its ``by`` modes as one, and with components even if they move together."""
    by = [fit.modes[mode] for mode in fit.model.roles(fit.labels)[1]]
    array = array.expand_dims("component", -1) if fit.model.synchronized else array
    return combinations(array, by, ", ".join(by))


def synchrony(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how much the delays differ, beyond noise, in each way that was tested."""
    require_result(result, "Synchrony", "synchrony")
    table = result.table.dropna(subset="p_value")
    ax = panel(ax, "", with_units("spread of the delays", result.fit.shifts.attrs.get("units")))
    significant = table["p_value"] * len(table) < result.level
    fills = np.where(significant, "C0", "white").tolist()
    bars = ax.bar(np.arange(len(table)), table["spread"], 0.5, color=fills, edgecolor="C0")
    ax.bar_label(bars, [f"p = {value:.2g}" for value in table["p_value"]], padding=3)
    ax.set_xticks(np.arange(len(table)), list(map(as_text, table.index)), parse_math=False)
    ax.set(xlabel="delays differ by (filled if significant)", xlim=(-0.7, len(table) - 0.3))
    ax.margins(y=0.15)
    ax.set_ylim(bottom=0)
    return ax
