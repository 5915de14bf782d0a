"""The plots of a report, as pictures inside the page."""

import io
import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from matplotlib import style
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure

from polyad import plot
from polyad.diagnostics.residual_parts import sample_slabs
from polyad.eem.record import AXES
from polyad.plot.components import drawn_modes
from polyad.plot.landscapes import PARTS, residual_levels, slab_part
from polyad.plot.style import as_text, with_legend, without_font_warnings
from polyad.reports.evidence import Evidence, attempt

WIDTH, HEIGHT = 4.0, 2.4
"""Of the axes, in inches. The picture is as much larger as their labels need."""
SHEET = 40
"""The inches to draw on. Marks beyond them, such as those of a long legend, would be left out."""
POINTS, PIXELS, DPI = 72, 96, 150
"""To the inch: the units of SVG, the pixels of a page, and those of the maps in a picture."""
MOST_POINTS = 15_000
"""Curves of more points, where a marker counts for ten, are smaller and quicker as pixels."""
MOST_LANDSCAPES = 8
# Text stays text, so that the browser's fonts draw what Matplotlib's lack. A fixed salt gives the
# same page each time, and a fixed place for titles spares measuring the ticks once more.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "polyad", "axes.titley": 1.0}
NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
NOT_IN_XML = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
Panel = tuple[str, Callable[..., Any]]
"""A caption, and the function that draws in ``ax``."""


@dataclass(frozen=True)
class Picture:
    """An SVG file in base 64, and its size on the page."""

    svg: str
    width: int
    height: int


def sections(evidence: Evidence) -> dict[str, list[tuple[str, Picture | str]]]:
    """Under each heading, each caption with its picture, or the reason why there is none."""
    groups = {
        "Components": _loadings(evidence.fit),
        "Other parts of the model": _parts(evidence.fit),
        "Residuals": _residuals(evidence),
    }
    # The page must look the same whatever style the caller's own plots have.
    with style.context(["default", STYLE]), without_font_warnings():
        return {
            heading: [(caption, attempt(partial(_picture, draw))) for caption, draw in panels]
            for heading, panels in groups.items()
        }


def _loadings(fit: Any) -> Iterator[Panel]:
    for mode in sorted(drawn_modes(fit), key=lambda mode: mode == fit.sample_mode):
        if mode != fit.sample_mode:
            yield (
                f"Loadings: the shape of each component in {mode}.",
                partial(plot.loadings, fit, mode),
            )
        elif len(fit.scores) > 1:
            yield "Scores: how much of each component each sample has.", partial(plot.scores, fit)
    if set(fit.modes) - {fit.sample_mode} == set(AXES) and isinstance(fit.rank, int):
        for number in range(min(fit.rank, MOST_LANDSCAPES)):
            yield f"The landscape of component {number}.", partial(plot.component, fit, number)


def _parts(fit: Any) -> Iterator[Panel]:
    squares = "Filled squares are positive, and hollow ones negative."
    for mode in getattr(fit, "dependent_modes", []):
        caption = f"H of {mode}: the profiles that make up each component. {squares}"
        yield caption, partial(plot.dependencies, fit, mode)
    if hasattr(fit, "core"):
        yield f"The core: how the components combine. {squares}", partial(plot.core, fit)
    if hasattr(fit, "warps"):
        for number in range(1 if fit.model.synchronized else min(fit.rank, MOST_LANDSCAPES)):
            yield (
                "Warps: how far each time moves; positive is later.",
                partial(plot.warps, fit, number),
            )
    elif hasattr(fit, "shifts"):
        yield "Shifts: positive is later.", partial(plot.shifts, fit)
    for term in fit.offsets:
        caption = f"Offsets by {' and '.join(term)}." if term else "The constant offset."
        yield caption, partial(plot.offsets, fit, term)
    if fit.transformations:
        yield "What optimal scaling made of each value.", partial(plot.transformations, fit)


def _residuals(evidence: Evidence) -> Iterator[Panel]:
    fit, worst = evidence.fit, evidence.worst_sample
    shown = None
    if not isinstance(evidence.outliers, str):
        shown = fit.sample_mode
        caption = "Samples above the line fit badly; those to its right have much influence."
        yield caption, partial(plot.outliers, evidence.outliers)
    for mode, sums in zip(fit.modes, evidence.sums):
        if sums.size > 1 and mode != shown:
            yield f"The size of the residuals by {mode}.", partial(residual_levels, fit, sums)
    slabs = cache(partial(sample_slabs, fit, evidence.data, worst))
    name = f"{fit.sample_mode} {as_text(fit.scores[fit.sample_mode].values[worst], None)}"
    captions = (
        f"The data of {name}" + (", which fits worst." if len(fit.scores) > 1 else "."),
        "The model of the same.",
        "Their difference. Noise looks like grain; peaks and ridges are what the model missed.",
    )
    for part, caption in zip(PARTS, captions):
        yield caption, lambda ax, part=part: slab_part(fit, worst, slabs(), part, ax)


def _picture(draw: Callable[..., Any]) -> Picture:
    """One drawing, whose view is then widened to the labels: ``savefig`` would draw it twice."""
    figure, file = Figure((WIDTH, HEIGHT), POINTS, frameon=False), io.StringIO()
    ax = figure.add_axes((0, 0, 1, 1))
    # Ticks are most of the cost.
    ax.locator_params(nbins=5)
    draw(ax=ax)
    with_legend(ax, above=True)
    points = [
        len(line.get_path()) * (1 if line.get_marker() == "None" else 10) for line in ax.lines
    ]
    if sum(points) > MOST_POINTS:
        for artist in (*ax.lines, *ax.collections):
            artist.set_rasterized(True)
    side = SHEET * POINTS
    vectors = RendererSVG(side, side, file, None, DPI, metadata=NO_METADATA)  # type: ignore[no-untyped-call]
    renderer: Any = MixedModeRenderer(figure, WIDTH, HEIGHT, DPI, vectors)  # type: ignore[no-untyped-call]
    figure.draw(renderer)
    renderer.finalize()
    box = figure.get_tightbbox(renderer).padded(0.05)
    width, height = round(box.width * PIXELS), round(box.height * PIXELS)
    view = " ".join(f"{own * POINTS:.1f}" for own in (box.x0, SHEET - box.y1, *box.size))
    size = f'width="{width}" height="{height}" viewBox="{view}"'
    svg = re.sub(r'width="[^>]*? viewBox="[^"]*"', size, file.getvalue(), count=1)
    return Picture(b64encode(NOT_IN_XML.sub("\ufffd", svg).encode()).decode(), width, height)
