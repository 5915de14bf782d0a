"""One panel for each diagnostic of rank and validation, under that diagnostic's name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from polyad.labels import Mode
from polyad.plot.components import loadings, name_point
from polyad.plot.style import (
    LIMIT,
    Levels,
    as_text,
    marks,
    name_ticks,
    panel,
    require_result,
    with_legend,
)

if TYPE_CHECKING:
    from polyad.diagnostics.cross_validation import CrossValidation
    from polyad.diagnostics.intervals import Intervals
    from polyad.diagnostics.outliers import Outliers
    from polyad.diagnostics.rank import RankChoice
    from polyad.diagnostics.split_half import SplitHalf

MOST_NAMED = 12


def choose_rank(result: RankChoice, *, ax: Axes | None = None) -> Axes:
    """Draw each criterion against the candidates. A core consistency below zero is drawn at it.

    For Tucker and PARATUCK2, draw the share explained against the parameters, and its convex hull.
    """
    require_result(result, "RankChoice", "choose_rank")
    table = result.table
    if "on_hull" in table:
        return _convex_hull(table, panel(ax, "free parameters", "percent explained"))
    ax = panel(ax, str(table.index.name), "percent")
    curves = {
        "explained": 100 * table["explained"],
        "core consistency": table["core_consistency"].clip(lower=0),
        "starts that agree": 100 * table["starts_agree"],
        "split-half congruence": 100 * table["split_half"],
        "predicted": 100 * table["predicted"].clip(lower=0),
    }
    for place, (name, values) in enumerate(curves.items()):
        if values.notna().any():
            line = ("-", "--", "")[min(place, 2)]
            ax.plot(table.index, values, linestyle=line, label=name, **marks(place))
    chosen = table.index[table["chosen"]][0]
    ax.axvline(chosen, color="0.88", linewidth=10, solid_capstyle="butt", zorder=0, label="chosen")
    ax.set_xticks(table.index[:: 1 + len(table) // 20])
    ax.set_ylim(-5, 105)
    return with_legend(ax)


def _convex_hull(table: Any, ax: Axes) -> Axes:
    points = table.assign(explained=100 * table["explained"]).sort_values("parameters")
    hull, chosen = points[points["on_hull"]], points[points["chosen"]]
    for own, label, style in (
        (points, "candidates", {"linestyle": "", "marker": ".", "color": "0.6"}),
        (hull, "convex hull", marks(0)),
        (chosen, "chosen", {"linestyle": "", "markersize": 13, **marks(1)}),
    ):
        ax.plot(own["parameters"], own["explained"], label=label, **style)
    for name, row in hull[(hull["gain"] > 1) | hull["chosen"]][:MOST_NAMED].iterrows():
        text, point = "×".join(map(str, np.atleast_1d(name))), (row["parameters"], row["explained"])
        ax.annotate(text, point, (-6, 7), textcoords="offset points", ha="right", size="small")
    ax.margins(0.1)
    return with_legend(ax)


def split_half(result: SplitHalf, *, ax: Axes | None = None) -> Axes:
    """Draw the congruence of each component in each mode, and the threshold."""
    require_result(result, "SplitHalf", "split_half")
    table = result.table
    ax = panel(ax, "split and component", "congruence")
    for place, mode in enumerate(table.columns):
        ax.plot(table[mode].to_numpy(), linestyle="", label=mode, **marks(place))
    ax.axhline(result.threshold, label="threshold", **LIMIT)
    name_ticks(ax, np.array([f"{split} {component}" for split, component in table.index]))
    return with_legend(ax)


def cross_validate(result: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """Draw the share that each fold's fit explains of the cells it saw, and of those it did not."""
    require_result(result, "CrossValidation", "cross_validate")
    ax = panel(ax, "fold", "percent explained")
    for place, name in enumerate(("fitted", "predicted")):
        ax.plot(100 * result.table[name].to_numpy(), linestyle="", label=name, **marks(place))
    name_ticks(ax, result.table.index.to_numpy())
    ax.ticklabel_format(axis="y", useOffset=False)
    return with_legend(ax)


def jackknife(result: Intervals, mode: Mode | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw one mode's loadings with their intervals; by default the first that has any."""
    require_result(result, "Intervals", "jackknife")
    mode = next(iter(result.lower)) if mode is None else mode
    lower, upper = result.lower[mode], result.upper[mode]
    ax, levels = loadings(result.fit, mode, ax=ax), Levels.of(lower, lower.dims[0])
    for component, ends in enumerate(zip(lower.values.T, upper.values.T)):
        levels.shade(ax, *ends, component)
    ax.set_ylabel(f"loading, with {100 * result.level:g}% interval")
    return ax


bootstrap = jackknife


def outliers(result: Outliers, *, ax: Axes | None = None) -> Axes:
    """Draw each sample's residual against its leverage, and name those past a limit."""
    require_result(result, "Outliers", "outliers")
    table = result.table
    ax = panel(ax, "leverage", "mean squared residual")
    flagged = table[table["outlier"]]
    for place, (name, own) in enumerate(
        (("ordinary", table[~table["outlier"]]), ("outlier", flagged))
    ):
        if len(own):
            style = marks(place, len(own))
            ax.plot(own["leverage"], own["residual"], linestyle="", label=name, **style)
    for label, row in flagged.nlargest(MOST_NAMED, "residual").iterrows():
        name_point(ax, as_text(label), (row["leverage"], row["residual"]))
    ax.axvline(result.leverage_limit, label="limits", **LIMIT)
    ax.axhline(result.residual_limit, **LIMIT)
    ax.margins(0.1)
    ax.set_xlim(left=0)
    ax.set_ylim(0, 1.12 * max(table["residual"].max(), result.residual_limit))
    return with_legend(ax)
