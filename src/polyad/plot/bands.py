"""The range of feasible loadings."""

from typing import Any

from matplotlib.axes import Axes

from polyad.diagnostics.determined import Uniqueness
from polyad.labels import Mode
from polyad.plot.components import columns
from polyad.plot.style import Levels, given_or_new, position_of, require_result, with_legend


def bands(
    found: Uniqueness, mode: Mode | None = None, *, sample: Any = 0, ax: Axes | None = None
) -> Axes:
    """Draw one mode's loadings, with the band of each bounded component and every status.

    By default it is the mode with the fewest unique components. Of the concentrations in curve
    resolution it draws those of the run ``sample``, a position or a name.
    """
    require_result(found, "Uniqueness", "uniqueness")
    fit = found.fit
    if mode is None:
        mode = min(
            fit.modes, key=lambda own: (int(found.unique[own].sum()), own == fit.sample_mode)
        )
    fitted, band, firm = fit.loadings[mode], found.bands[mode], found.unique[mode].values
    if fitted.ndim == 3:
        run = position_of(fitted, fit.sample_mode, sample)
        fitted, band = fitted[run], band[:, run]
    why = ["" if own else status for own, status in zip(firm, found.verdict.status)]
    ax = columns(fit, fitted, given_or_new(ax), why)
    levels = Levels.of(fitted, fitted.dims[0], discrete=fitted.dims[0] == fit.sample_mode)
    for component, line in enumerate(ax.lines[-1 - fit.rank : -1]):
        if why[component] and band[..., component].notnull().any():
            # The band shows the doubt, and a thick line would hide a narrow one.
            line.set(linewidth=1.5, alpha=1)
            lower, upper = band.values[..., component]
            levels.shade(ax, lower, upper, component)
    return with_legend(ax)
