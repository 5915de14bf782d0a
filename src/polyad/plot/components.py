"""Loadings and scores on their real axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyad.diagnostics.doubts import doubts
from polyad.errors import InputError, whole_number
from polyad.labels import Mode
from polyad.plot.style import (
    LEGEND_ROWS,
    Levels,
    as_text,
    given_or_new,
    marks,
    panel,
    position_of,
    require_result,
    with_legend,
    zero_line,
)

MOST_PROFILES = 12
MOST_COLUMNS = 40
MOST_NAMED = 30


def loadings(fit: Any, mode: Mode, *, sample: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the loadings of one mode: curves on a numeric axis, and points for samples or names.

    Components that are not unique in the mode are pale and thick, and the legend says why.
    Where each sample has its own profiles, ``sample`` picks one by position or by name; by default
    those of up to twelve samples are overlaid.

    Examples
    --------
    >>> import polyad
    >>> from matplotlib.figure import Figure
    >>> fit = polyad.Parafac(2).fit(polyad.simulate.fluorescence(8, 2).data)
    >>> loadings(fit, "emission", ax=Figure().subplots()).get_xlabel()
    'emission (nm)'
    """
    require_result(fit, "Fit", "model.fit")
    position = fit.labels.position(mode)
    array = fit.scores if fit.modes[position] == fit.sample_mode else fit.loadings[position]
    if sample is not None:
        if array.ndim == 2:
            raise InputError(f"all samples share the loadings of mode {array.dims[0]!r}")
        array = array[position_of(array, fit.sample_mode, sample)]
    return columns(fit, array, given_or_new(ax), doubts(fit, position))


def columns(fit: Any, array: xr.DataArray, ax: Axes, why: Sequence[str] = ()) -> Axes:
    """Draw (level, component) or (sample, level, component) values, and the doubts about each."""
    mode, parts = array.dims[-2], [array]
    if array.ndim == 3:
        present = np.flatnonzero(array.notnull().any(array.dims[1:]))
        parts = [array[at] for at in present[:: -(-len(present) // MOST_PROFILES)]]
    thin = {"linewidth": 0.9} if len(parts) > 1 else {}
    for part in parts:
        levels = Levels.of(part, mode, discrete=mode == fit.sample_mode)
        for place, values in enumerate(part.values.T[:MOST_COLUMNS]):
            doubt = why[place] if why else ""
            style: dict[str, Any] = {"linewidth": 2.2} if thin and doubt else {**thin}
            if part is parts[0]:
                style["label"] = column_name(fit, mode, place) + f" ({doubt})" * bool(doubt)
            levels.draw(ax, values, place, bool(doubt), **style)
    levels.mark(ax)
    up = "score" if mode == fit.sample_mode else "loading"
    if 1 < len(parts) < len(array):
        up += f", in {len(parts)} of {len(array)} samples"
    if array.shape[-1] > MOST_COLUMNS:
        up += f", the first {MOST_COLUMNS} of {array.shape[-1]}"
    ax.set_ylabel(up)
    zero_line(ax)
    return with_legend(ax)


def column_name(fit: Any, mode: Any, place: int) -> str:
    """What a column of loadings or scores is called."""
    if mode in fit.loadings:
        return f"component {place}"
    if hasattr(fit, "slab_weights"):
        return f"D {place}" if place < fit.rank[0] else f"E {place - fit.rank[0]}"
    return f"core cell {place}"


def scores(fit: Any, components: Sequence[int] | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw each sample's scores, or the scores of two ``components`` against each other.

    Examples
    --------
    >>> import polyad
    >>> from matplotlib.figure import Figure
    >>> fit = polyad.Parafac(2).fit(polyad.simulate.fluorescence(8, 2).data)
    >>> scores(fit, (0, 1), ax=Figure().subplots()).get_ylabel()
    'score of component 1'
    """
    require_result(fit, "Fit", "model.fit")
    if components is None:
        return loadings(fit, fit.sample_mode, ax=ax)
    array, why = fit.scores, doubts(fit, fit._sample)
    if np.shape(components) != (2,):
        raise InputError(f"components must be a pair such as (0, 1), not {components!r}")
    pair = [checked_component(own, array.shape[1]) for own in components]
    across, up = (
        f"score of {column_name(fit, fit.sample_mode, own)}" + f" ({why[own]})" * bool(why[own])
        for own in pair
    )
    ax, points = panel(ax, across, up), array.values[:, pair]
    ax.plot(*points.T, linestyle="", **marks(0, len(points)))
    if len(points) <= MOST_NAMED:
        for label, point in zip(array[fit.sample_mode].values, points):
            name_point(ax, as_text(label), point)
    ax.margins(0.1)
    return ax


def name_point(ax: Axes, text: str, point: Any) -> None:
    """Write a name beside a point."""
    ax.annotate(text, point, (5, 3), textcoords="offset points", size="small", parse_math=False)


def checked_component(given: Any, count: int) -> int:
    """The number of a component."""
    if whole_number(given, "a component", 0) >= count:
        raise InputError(f"there is no component {given}; they are numbered 0 to {count - 1}")
    return int(given)


def drawn_modes(fit: Any) -> list[str]:
    """The modes that have loadings or scores."""
    return [mode for mode in fit.modes if mode in fit.loadings or mode == fit.sample_mode]


def overview(fit: Any) -> Figure:
    """A figure with the loadings of every mode that has them, one below the other."""
    require_result(fit, "Fit", "model.fit")
    modes = drawn_modes(fit)
    widest = min(max(own.shape[-1] for own in (fit.scores, *fit.loadings.values())), MOST_COLUMNS)
    size = 8 + 2.4 * ((widest - 1) // LEGEND_ROWS), 0.4 + 2.8 * len(modes)
    figure = Figure(size, layout="constrained")
    for mode, ax in zip(modes, figure.subplots(len(modes), squeeze=False).flat):
        loadings(fit, mode, ax=ax)
    verdict = "" if fit.converged else f" (not converged: {fit.stop_reason})"
    figure.suptitle(f"{fit.model.name.upper()}, {fit.explained:.3%} explained{verdict}")
    return figure
