"""Loadings on their real axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyad.errors import InputError
from polyad.labels import Mode

# Line styles and markers keep the components apart in greyscale.
DASHES: tuple[Any, ...] = (
    "-",
    "--",
    "-.",
    ":",
    (0, (6, 1.5, 1, 1.5, 1, 1.5)),
    (0, (8, 3)),
    (0, (1, 3)),
)
MARKERS = "os^vDPX<>"
MOST_TICKS = 24
LONGEST_TICK = 22


def loadings(fit: Any, mode: Mode, *, ax: Axes | None = None) -> Axes:
    """Draw the loadings of one mode: curves on a numeric axis, and points for samples or names.

    Examples
    --------
    >>> import polyad
    >>> from matplotlib.figure import Figure
    >>> fit = polyad.Parafac(2).fit(polyad.simulate.fluorescence(8, 2).data)
    >>> loadings(fit, "emission", ax=Figure().subplots()).get_xlabel()
    'emission (nm)'
    """
    return columns(fit, fit.loadings[mode], given_or_new(ax))


def columns(fit: Any, array: Any, ax: Axes) -> Axes:
    """Draw one of a fit's (level, component) arrays."""
    name = str(array.dims[0])
    axis = array[name]
    continuous = axis.dtype.kind in "iufM" and name != fit.sample_mode
    order = np.argsort(axis.values, kind="stable") if continuous else np.arange(len(axis))
    for component, values in enumerate(array.values[order].T):
        style: dict[str, Any] = {"color": f"C{component}", "label": f"component {component}"}
        if continuous:
            ax.plot(axis.values[order], values, linestyle=DASHES[component % len(DASHES)], **style)
        else:
            marker = MARKERS[component % len(MARKERS)]
            size = 6 if len(order) <= 100 else 2
            ax.plot(order, values, marker, markersize=size, fillstyle="none", **style)
    if not continuous:
        name_ticks(ax, axis.values)
    units = axis.attrs.get("units")
    ax.set_xlabel(f"{name} ({units})" if units else name, parse_math=False)
    ax.set_ylabel("score" if name == fit.sample_mode else "loading")
    ax.axhline(0, color="0.75", linewidth=0.6, zorder=0)
    ax.legend(
        fontsize="small",
        ncols=1 + (fit.rank - 1) // 10,
        handlelength=3,
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    return ax


def overview(fit: Any) -> Figure:
    """A figure with the loadings of every mode, one below the other."""
    width = 8 + 1.6 * ((fit.rank - 1) // 10)
    figure = Figure((width, 0.4 + 2.8 * len(fit.modes)), layout="constrained")
    for mode, ax in zip(fit.modes, figure.subplots(len(fit.modes))):
        loadings(fit, mode, ax=ax)
    verdict = "" if fit.converged else f" (not converged: {fit.stop_reason})"
    figure.suptitle(f"{fit.model.name.upper()}, {fit.explained:.3%} explained{verdict}")
    return figure


def given_or_new(ax: Axes | None) -> Axes:
    """The axes to draw in."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def require_result(given: object, kind: str, function: str) -> None:
    """Raise unless a plot was given a result of the class with this name."""
    if kind not in (own.__name__ for own in type(given).__mro__):
        raise InputError(f"this plot draws the result of {function}, not a {type(given).__name__}")


def name_ticks(ax: Axes, labels: Any) -> None:
    ticks = np.arange(0, len(labels), -(-len(labels) // MOST_TICKS))
    texts = [f"{label:g}" if isinstance(label, float) else str(label) for label in labels[ticks]]
    texts = [
        text if len(text) <= LONGEST_TICK else text[: LONGEST_TICK - 1] + "…" for text in texts
    ]
    slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if sum(map(len, texts)) > 50 else {}
    ax.set_xticks(ticks, texts, parse_math=False, fontsize="small", **slant)
