"""What every fit tells its reader: why it has not converged, and what else to know."""

from typing import TYPE_CHECKING

import numpy as np

from polyad.adjust import summary
from polyad.engine import StopReason

if TYPE_CHECKING:
    from polyad.models.fit import Fit


def common_warnings(fit: "Fit") -> list[str]:
    """Why the fit has not converged, and what to try."""
    record = fit.record
    if fit.stop_reason != StopReason.MAX_ITER:
        return summary.warnings(fit._adjustments, fit.stop_reason)
    if not record.starts[record.winner][1]:
        return ["The given loadings are not at an optimum. To go on, fit with them as init."]
    return [
        f"The fit did not converge within max_iter={record.options.max_iter} steps. "
        "Raise max_iter, or try fewer components or constraints such as 'nonneg'."
    ]


def common_notes(fit: "Fit") -> list[str]:
    """The notes on its starts, on levels without data, and on offsets and scaling."""
    notes, rows = [], fit.record.starts
    if fit.converged and len(rows) > 1 and sum(row[3] for row in rows) == 1:
        notes.append("Only one start found this solution. More starts may find a better one.")
    for mode, name in enumerate(fit.modes):
        if len(empty := np.flatnonzero(fit._counts[mode] == 0)):
            levels = fit.labels.name_levels(mode, empty)
            notes.append(f"No cell is observed for {name} {levels}, so the loadings there are NaN.")
    bound = fit.model.constraints_by_mode(fit.labels)
    return notes + summary.notes(fit._adjustments, fit._sample, bound, fit.stop_reason)


def thin_slab_notes(fit: "Fit", mode: int, unknowns: int) -> list[str]:
    """The note on any levels that have fewer cells than each has unknowns."""
    counts = fit._counts[mode]
    if not len(thin := np.flatnonzero((counts > 0) & (counts < unknowns))):
        return []
    return [
        f"Fewer than {unknowns} cells are observed for {fit.modes[mode]} "
        f"{fit.labels.name_levels(mode, thin)}, so the data do not determine the loadings there."
    ]
