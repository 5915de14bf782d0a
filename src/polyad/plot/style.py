"""What all plots share. Users' labels are never typeset as mathematics, nor left out of legends."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import rc_context, rcParams
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from polyad.errors import InputError
from polyad.files import PathLike, replacing
from polyad.labels import same_labels
from polyad.linalg import Array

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
LIMIT: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 1}
MOST_TICKS = 20
LONGEST_TICK = 22
LEGEND_ROWS, LEGEND_CHARACTERS = 12, 64
EAST_ASIAN_FONTS = (
    *("Noto Sans CJK JP", "WenQuanYi Micro Hei"),  # Linux
    *("Yu Gothic", "Microsoft YaHei", "Malgun Gothic"),  # Windows
    *("Hiragino Sans", "Arial Unicode MS"),  # macOS
)


def given_or_new(ax: Axes | None) -> Axes:
    """The axes to draw in."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def panel(ax: Axes | None, across: str, up: str, title: str = "") -> Axes:
    """The axes to draw in, with their labels."""
    ax = given_or_new(ax)
    ax.set_xlabel(across, parse_math=False)
    ax.set_ylabel(up, parse_math=False)
    if title:
        ax.set_title(title, parse_math=False, fontsize="medium")
    return ax


def require_result(given: object, kind: str, function: str) -> None:
    """Raise unless a plot was given a result of the class with this name."""
    if kind not in (own.__name__ for own in type(given).__mro__):
        raise InputError(f"this plot draws the result of {function}, not a {type(given).__name__}")


@contextmanager
def without_font_warnings() -> Iterator[None]:
    """Draw without a warning for each character of a label that the font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def save_png(draw: Callable[[], Figure], path: PathLike) -> None:
    """Make a figure and write it, with this computer's fonts for Chinese, Japanese and Korean."""
    installed = {font.name for font in fontManager.ttflist}
    fonts = [*rcParams["font.family"], *(name for name in EAST_ASIAN_FONTS if name in installed)]
    with rc_context({"font.family": fonts}), without_font_warnings(), replacing(path) as temporary:
        figure = draw()
        figure.set_dpi(110)
        # Unlike savefig, the canvas draws only once.
        FigureCanvasAgg(figure).print_png(temporary)  # type: ignore[no-untyped-call]


def with_units(name: Hashable, units: Any) -> str:
    """The label of an axis."""
    return f"{name} ({units})" if units else str(name)


def as_text(label: Any, longest: int | None = LONGEST_TICK) -> str:
    """A label, cut short if it is long."""
    if isinstance(label, np.datetime64):
        label = np.datetime_as_string(label, unit="auto")
    text = f"{label:.7g}" if isinstance(label, float | np.floating) else str(label)
    return text if longest is None or len(text) <= longest else text[: longest - 1] + "…"


def name_ticks(ax: Axes, labels: Any, upright: bool = False) -> None:
    """Name the positions 0, 1, … along the x axis, or along the y axis."""
    ticks = np.arange(0, len(labels), -(-len(labels) // MOST_TICKS))
    texts = [as_text(labels[tick]) for tick in ticks]
    crowded = not upright and (max(map(len, texts)) + 1) * len(texts) > 48
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    (ax.set_yticks if upright else ax.set_xticks)(
        ticks, texts, parse_math=False, fontsize="small", **(slant if crowded else {})
    )


def marks(place: int, count: int = 0) -> dict[str, Any]:
    """The style of one of several sets of ``count`` points."""
    style = {"color": f"C{place}", "marker": MARKERS[place % len(MARKERS)], "fillstyle": "none"}
    return style | ({"markersize": 3} if count > 100 else {})


def dashes(place: int) -> dict[str, Any]:
    """The style of one of several curves."""
    return {"color": f"C{place}", "linestyle": DASHES[place % len(DASHES)]}


def zero_line(ax: Axes) -> None:
    """Mark zero, behind all else."""
    ax.axhline(0, color="0.75", linewidth=0.6, zorder=0)


def with_legend(ax: Axes, above: bool = False) -> Axes:
    """Name the labelled lines, beside the axes or above them."""
    lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    names = [str(line.get_label()) for line in lines]
    if not lines:
        return ax
    place: dict[str, Any] = {"loc": 2, "bbox_to_anchor": (1, 1)}
    place["ncols"] = 1 + (len(lines) - 1) // LEGEND_ROWS
    if above:
        across = max(1, LEGEND_CHARACTERS // (8 + max(map(len, names))))
        place = {"loc": 3, "bbox_to_anchor": (0, 1.07), "ncols": across, "borderaxespad": 0}
    # Left to itself, a legend drops names that begin with an underscore, and typesets dollars.
    legend = ax.legend(
        lines, ["-"] * len(lines), fontsize="small", frameon=False, handlelength=3, **place
    )
    for text, name in zip(legend.get_texts(), names):
        text.set(text=name, parse_math=False)
    return ax


def position_of(array: xr.DataArray, mode: Hashable, sample: Any) -> int:
    """The position of a sample that is given by its position, or by a label that is no integer."""
    size = array.sizes[mode]
    if isinstance(sample, Integral):
        if not 0 <= int(sample) < size:
            raise InputError(f"sample must be a position below {size}, not {sample}")
        return int(sample)
    found = np.flatnonzero(same_labels(array[mode].values, np.full(size, sample)))
    if not len(found):
        raise InputError(f"sample must be a position or a label of mode {mode!r}, not {sample!r}")
    return int(found[0])


@dataclass(frozen=True)
class Levels:
    """Where the levels of a mode are drawn: at their labels if those are numbers, else in turn."""

    title: str
    order: Array
    """The positions of the levels, from left to right."""
    places: Array
    names: Array | None
    """The labels, if they are not the places."""

    @staticmethod
    def of(array: xr.DataArray, mode: Hashable, discrete: bool = False) -> "Levels":
        """The levels of an array's mode. One sample of a ragged array has its own."""
        own = array.coords.get(f"{mode}_labels")
        axis = own if own is not None and own.dims == (mode,) else array[mode]
        labels, units = axis.values, axis.attrs.get("units")
        if labels.dtype.kind == "m":
            labels, units = labels / np.timedelta64(1, "s"), "s"
        title = with_units(mode, units)
        if discrete or labels.dtype.kind not in "iufM" or len(labels) < 2:
            return Levels(title, np.arange(len(labels)), np.arange(len(labels)), labels)
        order = np.argsort(labels, kind="stable")[: np.isfinite(labels).sum()]
        return Levels(title, order, labels[order], None)

    def mark(self, ax: Axes, upright: bool = False) -> None:
        """Label the x axis, or the y axis, with them."""
        (ax.set_ylabel if upright else ax.set_xlabel)(self.title, parse_math=False)
        if self.names is not None:
            name_ticks(ax, self.names, upright)
        elif self.places.dtype.kind == "M":
            from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

            concise: Any = ConciseDateFormatter
            ticks: Any = AutoDateLocator
            (ax.yaxis if upright else ax.xaxis).set_major_formatter(concise(ticks()))

    def draw(
        self, ax: Axes, values: Array, place: int, doubtful: bool = False, **more: Any
    ) -> None:
        """One series: a curve, or points. A doubtful one is pale and thick."""
        style: dict[str, Any]
        if self.names is None:
            style = dashes(place) | ({"linewidth": 4, "alpha": 0.4} if doubtful else {})
        else:
            style = marks(place, len(self.order)) | {"linestyle": ""}
            style |= {"fillstyle": "full", "markeredgewidth": 2.5, "alpha": 0.4} if doubtful else {}
        ax.plot(self.places, values[self.order], **(style | more))

    def shade(self, ax: Axes, lower: Array, upper: Array, place: int) -> None:
        """The range of one series: an area, or bars."""
        ends = self.places, lower[self.order], upper[self.order]
        if self.names is None:
            ax.fill_between(*ends, color=f"C{place}", alpha=0.25, linewidth=0)
        else:
            ax.vlines(*ends, color=f"C{place}", linewidth=1)


def combinations(array: xr.DataArray, modes: Sequence[Hashable], name: str) -> xr.DataArray:
    """The array with some modes merged into a first one, whose labels join theirs."""
    array = array.transpose(*modes, ...)
    if len(modes) == 1:
        return array
    texts = [[as_text(label) for label in array[mode].values] for mode in modes]
    places = np.ndindex(*array.shape[: len(modes)])
    labels = [", ".join(own[at] for own, at in zip(texts, place)) for place in places]
    rest = array.dims[len(modes) :]
    values = array.values.reshape(len(labels), *array.shape[len(modes) :])
    coords = {name: labels} | {dim: array[dim].variable for dim in rest}
    return xr.DataArray(values, coords, (name, *rest), attrs=array.attrs)
