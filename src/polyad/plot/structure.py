"""The parts of a model beside its loadings: H, the core, offsets and transformations."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from polyad.errors import InputError
from polyad.labels import Mode
from polyad.plot.landscapes import surface
from polyad.plot.style import (
    LEGEND_ROWS,
    Levels,
    as_text,
    combinations,
    dashes,
    given_or_new,
    marks,
    panel,
    require_result,
    with_legend,
    with_units,
)

MOST_SQUARES, MOST_NUMBERED = 40, 9
CORNERS = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
MOST_SETS, MOST_MARKED = 200, 15


def dependencies(fit: Any, mode: Mode | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the matrix H of a PARALIND mode, by default the first that has one, as ``core`` does.

    Examples
    --------
    >>> import polyad
    >>> from matplotlib.figure import Figure
    >>> study = polyad.simulate.flow_injection(analytes=2)
    >>> fit = polyad.Paralind(study.dependencies).fit(study.data, starts=2)
    >>> dependencies(fit, ax=Figure().subplots()).get_ylabel()
    'profile of sample'
    """
    require_result(fit, "ParalindFit", "Parafac or Paralind")
    mode = next(iter(fit.dependent_modes), 0) if mode is None else mode
    name = f"profile of {fit.modes[fit.labels.position(mode)]}"
    return _squares(fit.dependencies[mode].rename(profile=name), "H", given_or_new(ax))


def core(fit: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a core, unfolded: squares whose area is the size, filled if positive, else hollow.

    A core too large for squares is drawn as a map.

    Examples
    --------
    >>> import polyad
    >>> from matplotlib.figure import Figure
    >>> fit = polyad.Tucker(2).fit(polyad.simulate.fluorescence(8, 2).data)
    >>> core(fit, ax=Figure().subplots()).get_xlabel()
    'emission component, excitation component'
    """
    require_result(fit, "CoreFit", "Tucker or Paratuck2")
    array = fit.core
    array = array.rename(
        {d: f"{d.removesuffix('_component')} component" for d in array.dims if d not in fit.modes}
    )
    matrix = combinations(array, array.dims[1:], ", ".join(array.dims[1:])).T
    return _squares(matrix, "core", given_or_new(ax))


def _squares(matrix: xr.DataArray, label: str, ax: Axes) -> Axes:
    if max(matrix.shape) > MOST_SQUARES:
        return surface(matrix.T, label, ax, signed=True)
    values = np.nan_to_num(matrix.values)
    rows, places = np.nonzero(values)
    cells = values[rows, places]
    halves = 0.45 * np.sqrt(abs(cells) / (abs(values).max() or 1.0))
    outlines = np.c_[places, rows][:, None] + halves[:, None, None] * CORNERS
    fills = ["#8fb8d8" if cell > 0 else "white" for cell in cells]
    ax.add_collection(PolyCollection(list(outlines), facecolors=fills, edgecolors="0.3", lw=0.7))
    if max(matrix.shape) <= MOST_NUMBERED:
        for row, place, cell, half in zip(rows, places, cells, halves):
            if half > 0.045:
                text, below = f"{cell:.3g}".replace("-", "−"), (half + 0.13) * (half < 0.3)
                ax.text(float(place), row + below, text, ha="center", va="center", size="x-small")
    for mode, upright in zip(matrix.dims, (True, False)):
        Levels.of(matrix, mode, discrete=True).mark(ax, upright)
    ax.set(xlim=(-0.6, values.shape[1] - 0.4), ylim=(len(values) - 0.4, -0.6))
    return ax


def offsets(fit: Any, term: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw one term of the offsets, given by its modes; by default the one with the most."""
    require_result(fit, "Fit", "model.fit")
    if not fit.offsets:
        raise InputError("this fit has no offsets")
    array = fit.offsets[list(fit.offsets)[-1] if term is None else term]
    if array.ndim == 0:
        array = array.expand_dims(term=["constant"])
    elif array.dims == (fit.sample_mode,):
        array = array.assign_coords(
            {fit.sample_mode: list(map(as_text, array[array.dims[0]].values))}
        )
    elif array.ndim > 2:
        array = combinations(array, array.dims[:-1], ", ".join(array.dims[:-1]))
    changed = fit.model.preprocess or fit.model.scaling
    units = "as fitted" if changed else fit.labels.attrs.get("units")
    return surface(array, with_units("offset", units), given_or_new(ax))


def transformations(fit: Any, sets: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the scaled values of optimal scaling against the original ones.

    ``sets`` lists keys of ``fit.transformations``. By default up to 200 are drawn, and they are
    named if there are at most twelve.
    """
    require_result(fit, "Fit", "model.fit")
    if not (known := list(fit.transformations)):
        raise InputError("this fit has no optimal scaling")
    keys = known[:: -(-len(known) // MOST_SETS)] if sets is None else sets
    keys = keys if isinstance(keys, list) else [keys]
    units = "preprocessed" if fit.model.preprocess else fit.labels.attrs.get("units")
    ax = panel(ax, with_units("original value", units), "scaled value")
    for place, key in enumerate(keys):
        own = fit.transformations[key]
        style: dict[str, Any] = {"color": "C0", "alpha": 0.35, "linewidth": 0.8}
        if len(keys) <= LEGEND_ROWS:
            name = ", ".join(map(as_text, key if isinstance(key, tuple) else [key]))
            style = dashes(place) | {"label": name or "all cells"}
            style |= marks(place) if own.size <= MOST_MARKED else {}
        if own.attrs["level"] == "nominal":
            style = marks(place) | style | {"linestyle": ""}
        ax.plot(own["original"].values, own.values, **style)
    if len(keys) > LEGEND_ROWS:
        some = f"{len(keys)} of " * (len(keys) < len(known))
        ax.set_ylabel(f"scaled value, in {some}{len(known)} sets")
    return with_legend(ax)
