"""Whether one shift a sample is enough, or components or variables need their own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polyad.cells import SMALLER, Cells
from polyad.diagnostics.refitting import fit_quietly
from polyad.diagnostics.tabled import Tabled
from polyad.errors import InputError
from polyad.labels import listed
from polyad.linalg import Array
from polyad.memory import require_memory
from polyad.models.drift.delays import inverse_among
from polyad.models.drift.fit import DriftFit
from polyad.models.drift.layout import Layout
from polyad.models.drift.model import DriftModel
from polyad.models.drift.precision import delay_equations
from polyad.models.drift.problem import Drift
from polyad.models.drift.review import determined
from polyad.models.drift.solve import working_bytes
from polyad.models.drift.timeline import by_group
from polyad.models.options import Options

FINEST = 1e-3
"""A spread below this many steps is the error of interpolation, which shows in exact data."""


@dataclass(frozen=True, eq=False, repr=False)
class Synchrony(Tabled):
    """``table`` has a row for each way in which delays could differ.

    ``spread`` is their root mean square difference beyond noise, in the units of the axis, and
    ``gain`` the share of the loss that freeing them would remove. Both are first-order estimates.
    """

    fit: DriftFit
    """The synchronised fit that was tested."""
    level: float

    @property
    def p_value(self) -> float:
        """The smallest p-value, multiplied by the number of tests."""
        tested = self.table["p_value"].dropna()
        return float(min(1.0, tested.min() * len(tested)))

    @property
    def enough(self) -> bool:
        """Whether the data give no reason for more delays."""
        return self.p_value >= self.level

    def _summary(self) -> list[str]:
        fit = self.fit
        by = [fit.modes[mode] for mode in fit.model.roles(fit.labels)[1]]
        one = f"One {'warp' if len(fit.line.nodes) > 1 else 'shift'} for each {listed(by)}"
        if self.enough:
            return [f"{one} is enough (p = {self.p_value:.2g}).", *fit.warnings()]
        worst = self.table["f_ratio"].where(self.table["p_value"] < self.level).idxmax()
        advice = "synchronized=False" if worst == "component" else f"by={(*by, worst)}"
        return [
            f"{one} is not enough (p = {self.p_value:.2g}): delays differ most by {worst}. "
            f"Try {advice}.",
            "Too few components, or noise that grows with the signal and has no weights, give the "
            "same verdict. The spread says whether the differences are large enough to matter.",
            *fit.warnings(),
        ]


def synchrony(
    model: DriftModel | DriftFit,
    data: Any,
    *,
    level: float = 0.05,
    weights: Any = None,
    starts: int = Options.starts,
    seed: int = Options.seed,
) -> Synchrony:
    """Test synchronised delays against delays that differ by component or over another mode.

    These are score tests, so only the synchronised model is fitted.

    Parameters
    ----------
    model
        A ``Shifted`` or ``Warped`` model, synchronised or not, or a fit of one to these data.
    level
        The accepted chance of a false alarm, over all tests together.
    weights, starts, seed
        As for ``Model.fit``. A fit's own weights are the default.

    Examples
    --------
    >>> import polyad
    >>> data = polyad.simulate.chromatograms(10, 40, 12, peaks=2, shift=1).data
    >>> synchrony(polyad.Shifted(2, along="time", by="sample"), data).enough
    False
    """
    if not isinstance(level, float) or not 0 < level < 1:
        raise InputError(f"level must be a chance between 0 and 1, such as 0.05, not {level!r}")
    options, fit = Options(starts, seed), None
    if isinstance(model, DriftFit):
        fit = model if model.model.synchronized and weights is None else None
        data, weights = (
            model._aligned(data, "the data"),
            model.weights if weights is None else weights,
        )
        model = model.model
    if not isinstance(model, DriftModel):
        raise InputError(
            f"synchrony takes a Shifted or Warped model or fit, not {type(model).__name__}"
        )
    cells = model.cells(data, weights)
    if model.rank == 1 and len(model.roles(cells.labels)[1]) == len(cells.labels.modes) - 1:
        raise InputError("there is nothing to test: one component with delays by every other mode")
    fit = fit or fit_quietly(replace(model, synchronized=True), cells, options)
    cells = fit.working_cells(cells)
    layout = fit.layout(cells)
    others = {fit.modes[mode]: replace(layout, by=(*layout.by, mode)) for mode in layout.rest}
    if fit.rank > 1:
        others = {"component": replace(layout, synchronized=False), **others}
    table = pd.DataFrame([_score_test(fit, cells, layout, own) for own in others.values()])
    if table["p_value"].isna().all():
        raise InputError("there is nothing to test: the data determine too few delays")
    return Synchrony(table.set_axis(pd.Index(list(others), name="differs by")), fit, level)


def _score_test(fit: DriftFit, cells: Cells, null: Layout, wider: Layout) -> dict[str, float]:
    """How much one Gauss-Newton step gains in the wider model, beyond a step in the null model."""
    from scipy.stats import f as fisher

    require_memory(working_bytes(wider, 1, cells.observed is not None), "the test", SMALLER)
    problem, parts = Drift(wider.merged(cells.operand()), wider), fit.parts(null)
    repeats, nodes = wider.groups // null.groups, len(null.line.nodes)
    delays, free = (np.repeat(own, repeats, axis=2) for own in (parts.delays, parts.free))
    parts = parts._replace(delays=delays, free=free, stiffness=np.zeros(1)).spread(wider)
    left = max(fit._spare_cells, 1)
    strong = determined(wider, problem.traces(parts), parts, np.array([fit.loss / left]), True)
    tested = by_group(strong & (parts.free > 0))[0]
    normal, pull = (own[0] for own in delay_equations(problem, parts))
    gain = _gain(normal, pull, tested)
    # The same for steps that all the tested delays of a group take together.
    tie = np.tile(np.eye(nodes), (len(wider.movers), 1)) * tested[..., None]
    tied = (tie.mT @ normal @ tie, np.vecdot(tie.mT, pull[:, None]), tie.sum(axis=1))
    tied_normal, tied_pull, members = (
        own.reshape(null.groups, repeats, *own.shape[1:]).sum(axis=1) for own in tied
    )
    gain -= _gain(tied_normal, tied_pull, members > 0)
    # A delay of one component in all groups is a move of its profile, which is free already.
    profiles = np.maximum(tested.any(axis=0).reshape(-1, nodes).sum(axis=0) - 1, 0).sum()
    degrees = int(tested.sum() - (members > 0).sum() - profiles)
    if degrees < 1 or degrees >= left:
        return {"degrees": 0, "p_value": np.nan}
    noise = max(fit.loss - gain, 1e-3 * fit.loss, 1e-20 * fit.record.total) / (left - degrees)
    spread = np.sqrt(max(gain - degrees * noise, 0.0) / normal.diagonal(0, 1, 2)[tested].sum())
    ratio = gain / degrees / noise
    only_interpolation = spread < FINEST and fit.loss < FINEST**2 * fit.record.total
    return {
        "degrees": degrees,
        "f_ratio": ratio,
        "p_value": 1.0 if only_interpolation else float(fisher.sf(ratio, degrees, left - degrees)),
        "gain": gain / fit.loss,
        "spread": spread * null.line.step,
    }


def _gain(normal: Array, pull: Array, free: Array) -> float:
    return float(np.vdot(pull, np.vecdot(inverse_among(normal, free), pull[:, None])))
