"""Calibration, core consistency, the search for dependencies and the audit."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from polyad.diagnostics.core_consistency import consistency_core
from polyad.errors import InputError
from polyad.labels import listed, show
from polyad.plot.style import (
    LIMIT,
    as_text,
    marks,
    name_ticks,
    panel,
    require_result,
    with_legend,
    with_units,
)

MOST_CANDIDATES = 12


def calibration(result: Any, analyte: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the estimated concentrations against the known ones, for all analytes or for one.

    Examples
    --------
    >>> import polyad
    >>> from matplotlib.figure import Figure
    >>> study = polyad.simulate.fluorescence(8, 2)
    >>> result = polyad.calibrate(polyad.Parafac(2).fit(study.data), study.concentrations)
    >>> len(calibration(result, ax=Figure().subplots()).get_legend().get_texts())
    2
    """
    require_result(result, "Calibration", "calibrate")
    if analyte is not None and analyte not in result.analytes:
        known = listed(list(map(show, result.analytes)))
        raise InputError(f"there is no analyte {analyte!r}; there are {known}")
    units = result.known.attrs.get("units")
    ax = panel(ax, *(with_units(f"{own} concentration", units) for own in ("known", "estimated")))
    pairs = zip(result.known.values.T, result.fitted.values.T)
    for place, (name, r2, pair) in enumerate(zip(result.analytes, result.r2.values, pairs)):
        if analyte is None or name == analyte:
            label = f"{as_text(name)}, R² {r2:.4f}"
            ax.plot(*pair, linestyle="", label=label, **marks(place, len(pair[0])))
    ends = min(0, *ax.dataLim.min), max(0, *ax.dataLim.max)
    ax.plot(ends, ends, zorder=0, **LIMIT)
    ax.ticklabel_format(scilimits=(-2, 4))
    return with_legend(ax)


def core_consistency(fit: Any, data: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the cells of the least-squares core, which PARAFAC expects to be one or zero."""
    percent, core = consistency_core(fit, data)
    diagonal = np.zeros(core.shape, dtype=bool)
    diagonal[np.diag_indices(len(core), core.ndim)] = True
    others, count = core[~diagonal], len(core)
    ax = panel(ax, "cell of the core", "value", f"Core consistency {percent:.1f}%")
    ax.plot(core[diagonal], linestyle="", label="diagonal: should be 1", **marks(0))
    places, others = count + np.arange(others.size), others[np.argsort(-abs(others))]
    ax.plot(places, others, linestyle="", label="others: should be 0", **marks(1, others.size))
    ax.plot([-0.5, count - 0.5, count - 0.5, core.size - 0.5], [1, 1, 0, 0], zorder=0, **LIMIT)
    return with_legend(ax)


def find_dependencies(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the evidence against each of the best twelve structures."""
    require_result(result, "Candidates", "find_dependencies")
    table = result.table[:MOST_CANDIDATES]
    ax = panel(ax, "score above the best (lower is better)", "structure")
    for place, name in enumerate(("sound", "degenerate")):
        if len(own := table[table["degenerate"] == bool(place)]):
            ax.plot(own["score"], own.index, linestyle="", label=name, **marks(place))
    ax.hlines(table.index, 0, table["score"], color="0.8", linewidth=1, zorder=0)
    names = [as_text(name, 50) for name in table["structure"]]
    ax.set_yticks(table.index, names, parse_math=False, fontsize="small")
    ax.set_xscale("symlog", linthresh=10)
    ax.set_xlim(-1, 2 * max(table["score"].max(), 5))
    ax.set_ylim(len(table) - 0.5, -0.5)
    return with_legend(ax)


def audit(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how well each component comes back in each kind of refit, and name the findings."""
    require_result(result, "Audit", "audit")
    kinds = list(dict.fromkeys(finding.kind for finding in result.findings))
    ax = panel(ax, "component", "lowest congruence", f"Findings: {listed(kinds) or 'none'}")
    for place, (name, values) in enumerate(result.table.drop(columns="stays").items()):
        if values.notna().any():
            label = name if name == "recoded" else f"taken as {name}"
            ax.plot(values.to_numpy(), linestyle="", label=label, **marks(place))
    ax.axhline(result.threshold, label="threshold", **LIMIT)
    name_ticks(ax, result.table.index.to_numpy())
    ax.set_xlim(-0.5, len(result.table) - 0.5)
    return with_legend(ax)
