"""The range of feasible loadings."""

import numpy as np
from matplotlib.axes import Axes

from polyad.diagnostics.uniqueness import Uniqueness
from polyad.labels import Mode
from polyad.plot.components import loadings, require_result


def bands(found: Uniqueness, mode: Mode, *, ax: Axes | None = None) -> Axes:
    """Draw one mode's loadings, with the band of each bounded component and every status."""
    require_result(found, "Uniqueness", "uniqueness")
    ax = loadings(found.fit, mode, ax=ax)
    band, firm = found.bands[mode], found.unique[mode].values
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
