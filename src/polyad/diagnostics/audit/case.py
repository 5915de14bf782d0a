"""What the checks of an audit share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import fdtrc

from polyad.cells import Cells
from polyad.diagnostics.refitting import fit_quietly
from polyad.engine import StopReason
from polyad.engine.tasks import run_all
from polyad.errors import InputError
from polyad.models import Fit, Model
from polyad.models.options import Options

# Rounding, not noise, limits a loss below this share of the total.
RESOLUTION = 1e-14
FALSE_ALARMS = 1e-4
"""The level of each F test. It is strict because an audit makes many."""


@dataclass(frozen=True)
class Finding:
    """One reason to doubt that the cells are comparable."""

    kind: str
    """``"recoding"``, ``"level"``, ``"dominance"``, ``"baseline"``, ``"noise"`` or ``"drift"``."""
    evidence: str
    remedy: str
    model: Model[Any] | None = None
    """The audited model with the remedy applied, where the remedy is a change of model."""


@dataclass(frozen=True)
class Case:
    """The fit under audit, and its cells as they were given."""

    fit: Fit
    cells: Cells
    options: Options
    workers: int
    skipped: list[str] = field(default_factory=list)
    """The checks that could not be made, and why."""

    @property
    def model(self) -> Any:
        """The model under audit."""
        return self.fit.model

    @property
    def sample(self) -> int:
        """The position of the sample mode."""
        return self.fit._sample

    @cached_property
    def working(self) -> Cells:
        """The cells as the components were fitted to them."""
        return self.fit.working_cells(self.cells)

    @cached_property
    def residuals(self) -> Cells:
        """What the components leave of the working cells."""
        return self.working.holding(self.working.values - self.fit._modelled())

    @property
    def spare(self) -> int:
        """The degrees of freedom of the residuals, or one if there are none."""
        return max(self.fit._spare_cells, 1)

    def floored(self, loss: float) -> float:
        """A loss, or what rounding alone could make of it."""
        return max(loss, RESOLUTION * self.fit.record.total)

    def gain(self, before: float, after: float, parameters: int) -> float:
        """The share of the residual variance that more parameters remove; 0 if chance could."""
        before, after, left = self.floored(before), self.floored(after), self.spare - parameters
        if left < parameters or after >= before:
            return 0.0
        unlikely = fdtrc(parameters, left, (before / after - 1) * left / parameters) < FALSE_ALARMS
        return (1 - after / before * self.spare / left) * unlikely

    def merit(self, fit: Fit | None) -> float:
        """The Bayesian information criterion of a refit. Lower is better."""
        if fit is None:
            return np.inf
        return self.spare * np.log(self.floored(fit.loss)) + fit.parameters * np.log(self.spare)

    def refits(self, what: str, jobs: Sequence[tuple[Model[Any], Cells]]) -> list[Any]:
        """Each model's fit to its cells, or None if it was refused or failed."""

        def refit(job: tuple[Model[Any], Cells]) -> Fit | str:
            try:
                fit = fit_quietly(*job, self.options)
            except InputError as error:
                return f"A refit {what} was refused: {error}."
            return f"A refit {what} collapsed." if fit.stop_reason == StopReason.COLLAPSED else fit

        found = run_all(refit, jobs, self.workers)
        self.skipped.extend(dict.fromkeys(own for own in found if isinstance(own, str)))
        return [None if isinstance(own, str) else own for own in found]
