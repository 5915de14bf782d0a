"""Two modes at a time: a sample, its model and its residual, or a component."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from polyad.diagnostics.doubts import doubts
from polyad.diagnostics.residual_parts import residual_sums, sample_slabs
from polyad.errors import InputError
from polyad.labels import Mode
from polyad.plot.components import checked_component
from polyad.plot.style import (
    Levels,
    as_text,
    given_or_new,
    panel,
    position_of,
    require_result,
    with_units,
    zero_line,
)

PARTS = ("data", "model", "residual")
SPIKES, ARROWS = 0.01, ("neither", "min", "max", "both")
MOST_LEVELS = 800
"""More levels than this are thinned: no picture has the pixels for them."""


def landscape(
    fit: Any, data: Any, sample: Any = 0, part: str = "data", *, ax: Axes | None = None
) -> Axes:
    """Draw the ``"data"``, ``"model"`` or ``"residual"`` of one sample, in the units of the data.

    ``sample`` is a position or a name. Data and model share one colour scale. A sample of more
    than two modes is cut where its model is largest.

    Examples
    --------
    >>> import polyad
    >>> from matplotlib.figure import Figure
    >>> data = polyad.simulate.fluorescence(8, 2).data
    >>> fit = polyad.Parafac(2).fit(data)
    >>> landscape(fit, data, 0, "residual", ax=Figure().subplots()).get_title()
    'Residual of sample 1'
    """
    require_result(fit, "Fit", "model.fit")
    if part not in PARTS:
        raise InputError(f"part must be 'data', 'model' or 'residual', not {part!r}")
    position = position_of(fit.scores, fit.sample_mode, sample)
    return slab_part(fit, position, sample_slabs(fit, data, position), part, ax)


def slab_part(
    fit: Any, position: int, slabs: tuple[xr.DataArray, xr.DataArray], part: str, ax: Axes | None
) -> Axes:
    """Draw a part of the sample at a position, from its data and its model."""
    # The fit's labels also serve data that came without any.
    whole = fit.labels.coords.isel({fit.sample_mode: position}, missing_dims="ignore")
    measured, model = (own.assign_coords(whole.coords) for own in slabs)
    where = [f"{fit.sample_mode} {as_text(fit.scores[fit.sample_mode].values[position])}"]
    for mode in model.dims[2:]:
        level = int((model**2).sum([dim for dim in model.dims if dim != mode]).values.argmax())
        where.append(f"{mode} {as_text(model[mode].values[level])}")
        measured, model = measured.isel({mode: level}), model.isel({mode: level})
    ax = panel(ax, "", "", f"{part.capitalize()} of {', '.join(where)}")
    label = with_units(part, fit.labels.attrs.get("units"))
    if part == "residual":
        return surface(measured.copy(data=measured.values - model.values), label, ax, signed=True)
    return surface(measured if part == "data" else model, label, ax, scale=measured.values)


def component(fit: Any, number: int, *, ax: Axes | None = None) -> Axes:
    """Draw one component over the first two modes beside the samples, with its peak at one.

    Where each sample has its own profile, that of the sample with the largest score is taken.

    Examples
    --------
    >>> import polyad
    >>> from matplotlib.figure import Figure
    >>> fit = polyad.Parafac(2).fit(polyad.simulate.fluorescence(8, 2).data)
    >>> component(fit, 1, ax=Figure().subplots()).get_ylabel()
    'excitation (nm)'
    """
    require_result(fit, "Fit", "model.fit")
    if not isinstance(fit.rank, int):
        raise InputError("each mode of this model has its own components; see plot.core")
    number = checked_component(number, fit.rank)
    modes = [mode for mode in fit.modes if mode != fit.sample_mode][:2]
    largest = {fit.sample_mode: int(np.nanargmax(abs(fit.scores.values[:, number])))}
    first, *others = (
        fit.loadings[mode][..., number].isel(largest, missing_dims="ignore") for mode in modes
    )
    values = first * others[0] if others else first
    doubt = next(filter(None, (doubts(fit, fit.modes.index(m))[number] for m in modes)), "")
    ax = panel(ax, "", "", f"Component {number}" + f" ({doubt})" * bool(doubt))
    return surface(values / (float(abs(values).max()) or 1.0), "share of the peak", ax)


def surface(
    array: xr.DataArray, label: str, ax: Axes, signed: bool = False, scale: Any = None
) -> Axes:
    """Draw a matrix as a map whose lightness rises with the value, or a vector as a curve."""
    if array.ndim == 1:
        levels = Levels.of(array, array.dims[0])
        levels.draw(ax, array.values, 0)
        levels.mark(ax)
        ax.set_ylabel(label, parse_math=False)
        return ax
    known = (array.values if scale is None else scale).astype(float)
    known = known[np.isfinite(known)] if np.isfinite(known).any() else np.zeros(1)
    # A few spikes must not flatten the rest. Arrows on the scale show where it is cut.
    low, high = np.quantile(known, SPIKES, method="lower"), known.max()
    if signed:
        high = np.quantile(abs(known), 1 - SPIKES, method="higher") or abs(known).max()
        low = -high
    beyond = int(known.min() < low - 0.05 * (high - low)) + 2 * int(known.max() > high)
    across, up = (Levels.of(array, mode) for mode in array.dims)
    x, y = (slice(None, None, -(-len(own.order) // MOST_LEVELS) or 1) for own in (across, up))
    mesh = ax.pcolormesh(
        across.places[x],
        up.places[y],
        array.values[np.ix_(across.order[x], up.order[y])].T,
        shading="nearest",
        cmap="cividis" if signed else "viridis",
        vmin=low,
        vmax=high,
        rasterized=True,
    )
    across.mark(ax)
    up.mark(ax, upright=True)
    bar = ax.figure.colorbar(mesh, ax=ax, pad=0.03, ticks=MaxNLocator(4), extend=ARROWS[beyond])
    bar.set_label(label, parse_math=False)
    return ax


def residuals(fit: Any, data: Any, mode: Mode | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the root mean squared residual on each level of a mode; by default of each sample.

    It is weighted and preprocessed as the loss is.
    """
    require_result(fit, "Fit", "model.fit")
    sums = residual_sums(fit, data)[fit.sample_mode if mode is None else mode]
    return residual_levels(fit, sums, given_or_new(ax))


def residual_levels(fit: Any, sums: xr.DataArray, ax: Axes) -> Axes:
    """Draw the same from each level's Σ w e²."""
    (mode,) = sums.dims
    counts = fit._counts[fit.modes.index(mode)]
    levels = Levels.of(sums, mode, discrete=mode == fit.sample_mode)
    levels.draw(ax, np.sqrt(sums.values / np.where(counts > 0, counts, np.nan)), 0)
    levels.mark(ax)
    changed = fit.model.preprocess or fit.model.scaling or "weights" in fit.arrays
    units = "as fitted" if changed else fit.labels.attrs.get("units")
    ax.set_ylabel(with_units("RMS residual", units), parse_math=False)
    zero_line(ax)
    return ax
