"""Confidence intervals for loadings, from refits to resamples of the samples."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from polyad.cells import Cells
from polyad.diagnostics.comparison import mixing_members
from polyad.diagnostics.refitting import (
    fit_quietly,
    given_cells,
    require_model,
    require_samples,
    worker_count,
)
from polyad.diagnostics.replicates import Replicates, replicate
from polyad.diagnostics.tabled import Tabled
from polyad.errors import InputError, whole_number
from polyad.labels import Mode, listed
from polyad.linalg import Array
from polyad.models import Fit, Model, ParalindFit
from polyad.models.identify.of_fit import headline
from polyad.models.identify.verdict import SURFACE
from polyad.models.options import Options
from polyad.models.resuming import Checkpoint, long_run

FEWEST_FOR_JACKKNIFE, FEWEST_FOR_BOOTSTRAP = 4, 8
"""With fewer samples, too few resamples differ to give a spread."""


class _ByLoadingMode(dict[Mode, xr.DataArray]):
    """Arrays for every mode but the sample mode, by name or by position."""

    def __init__(self, fit: Fit, arrays: dict[int, Array], *leading: str) -> None:
        restore, self._labels = fit.labels.restore, fit.labels
        super().__init__(
            {fit.modes[m]: restore(a.mT, *leading, m, "component") for m, a in arrays.items()}
        )

    def __missing__(self, mode: Any) -> xr.DataArray:
        name = self._labels.modes[self._labels.position(mode)]
        if name not in self:
            raise InputError(f"mode {name!r} was resampled or not reduced, so it has no intervals")
        return self[name]


@dataclass(frozen=True, eq=False, repr=False)
class Intervals(Tabled):
    """``table`` has a row for each loading. The arrays by mode are (level, component)."""

    fit: Fit
    """The fit of all samples, whose loadings the intervals surround."""
    method: str
    level: float
    _found: Replicates
    _errors: dict[int, Array]
    _reach: float

    @property
    def standard_error(self) -> dict[Mode, xr.DataArray]:
        """The standard error of each loading."""
        return _ByLoadingMode(self.fit, self._errors)

    @property
    def lower(self) -> dict[Mode, xr.DataArray]:
        """The lower end of each interval."""
        return self._ends(-self._reach)

    @property
    def upper(self) -> dict[Mode, xr.DataArray]:
        """The upper end of each interval."""
        return self._ends(self._reach)

    @property
    def replicates(self) -> dict[Mode, xr.DataArray]:
        """The (resample, level, component) loadings, matched to those of ``fit``."""
        name = "resample" + "_" * ("resample" in self.fit.modes)
        return _ByLoadingMode(self.fit, self._found.loadings, name)

    def _ends(self, reach: float) -> dict[Mode, xr.DataArray]:
        ends = {m: self._found.reference[m] + reach * error for m, error in self._errors.items()}
        return _ByLoadingMode(self.fit, ends)

    def _summary(self) -> list[str]:
        count = len(self._found.converged)
        lines = [
            f"{100 * self.level:g}% {self.method} intervals from {count} resamples. The rows below "
            "give each component's standard errors, as a share of the length of its loadings.",
            *self.fit.warnings(),
        ]
        if unsettled := count - self._found.converged.sum():
            lines.append(f"{unsettled} of the refits did not converge.")
        lines.extend(
            f"Components {listed(members)} can mix. In the modes where they differ, the intervals "
            "show only how their span varies."
            for members in mixing_members(self.fit)
        )
        verdict = self.fit.summary_verdict if isinstance(self.fit, ParalindFit) else None
        if verdict is not None and SURFACE in verdict.status:
            lines.append(
                f"Uniqueness: {headline(verdict)}. The intervals of surface components are too "
                "narrow, since every refit starts from this solution."
            )
        return lines

    def _shown(self) -> pd.DataFrame:
        squares = self.table[["standard_error", "loading"]] ** 2
        sums = squares.groupby(["component", "mode"], sort=False).sum()
        return ((sums["standard_error"] / sums["loading"]) ** 0.5).unstack(sort=False)


def jackknife(
    model: Model[Any],
    data: Any,
    *,
    level: float = 0.95,
    groups: int = 200,
    weights: Any = None,
    starts: int = Options.starts,
    seed: int = Options.seed,
    workers: int | None = None,
    checkpoint: Checkpoint = None,
) -> Intervals:
    """Intervals for the loadings, from refits that each leave out one sample.

    With more samples than ``groups``, they are dealt at random into that many groups, and each
    refit leaves out one group. ``weights``, ``starts``, ``seed`` and ``checkpoint`` are as for
    ``Model.fit``. ``workers`` is the number of threads, and does not change the result.

    Examples
    --------
    >>> import polyad
    >>> data = polyad.simulate.planted((20, 15, 10), rank=2, noise=0.05).data
    >>> jackknife(polyad.Parafac(2), data).standard_error["mode_1"].shape
    (15, 2)
    """
    groups = whole_number(groups, "groups", FEWEST_FOR_JACKKNIFE)
    job = _Job.of("jack-knife", model, data, weights, Options(starts, seed), level, workers)
    present = job.samples(FEWEST_FOR_JACKKNIFE)
    count, dealt = min(groups, len(present)), np.arange(len(present))
    if count < len(present):
        dealt = np.random.default_rng(seed).permutation(dealt) % count
    counts = (dealt != np.arange(count)[:, None]).astype(float)
    with long_run(
        checkpoint, "jackknife", model, job.cells, job.options, groups=groups, level=job.level
    ):
        return job.run(present, counts, inflation=count - 1, freedom=count - 1)


def bootstrap(
    model: Model[Any],
    data: Any,
    *,
    level: float = 0.95,
    resamples: int = 200,
    weights: Any = None,
    starts: int = Options.starts,
    seed: int = Options.seed,
    workers: int | None = None,
    checkpoint: Checkpoint = None,
) -> Intervals:
    """Intervals for the loadings, from refits to samples that are drawn with replacement.

    The other arguments are as for ``jackknife``.

    Examples
    --------
    >>> import polyad
    >>> data = polyad.simulate.planted((20, 15, 10), rank=2, noise=0.05).data
    >>> bootstrap(polyad.Parafac(2), data, resamples=50).replicates["mode_2"].shape
    (50, 10, 2)
    """
    resamples = whole_number(resamples, "resamples", 10)
    job = _Job.of("bootstrap", model, data, weights, Options(starts, seed), level, workers)
    present = job.samples(FEWEST_FOR_BOOTSTRAP)
    size = len(present)
    counts = np.random.default_rng(seed).multinomial(size, np.full(size, 1 / size), resamples)
    # Both the samples and the resamples vary about their own mean, which costs each a degree.
    inflation = size / (size - 1) * resamples / (resamples - 1)
    freedom = min(size, resamples) - 1
    with long_run(
        checkpoint, "bootstrap", model, job.cells, job.options, resamples=resamples, level=job.level
    ):
        return job.run(present, counts.astype(float), inflation, freedom)


@dataclass(frozen=True)
class _Job:
    """The checked arguments that the two methods have in common."""

    method: str
    model: Model[Any]
    cells: Cells
    options: Options
    level: float
    workers: int

    @staticmethod
    def of(
        method: str, model: Any, data: Any, weights: Any, options: Options, level: Any, workers: Any
    ) -> "_Job":
        require_model(model, f"the {method}")
        if not isinstance(level, Real) or not 0 < float(level) < 1:
            raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
        cells = given_cells([model], data, weights)
        return _Job(method, model, cells, options, float(level), worker_count(workers, cells))

    def samples(self, needed: int) -> Array:
        sample = self.cells.labels.position(self.model.sample_mode)
        return require_samples(self.cells, sample, needed, f"the {self.method}")

    def run(self, present: Array, counts: Array, inflation: float, freedom: int) -> Intervals:
        fit = fit_quietly(self.model, self.cells, self.options)
        found = replicate(fit, self.cells, present, counts, self.workers)
        errors = {mode: np.sqrt(inflation * _variance(own)) for mode, own in found.loadings.items()}
        reach = float(stdtrit(freedom, (1 + self.level) / 2))
        table = _table(fit, found.reference, errors, reach)
        return Intervals(table, fit, self.method, self.level, found, errors, reach)


def _variance(replicates: Array) -> Array:
    """The variance over the resamples that saw each level; NaN if none did."""
    seen = ~np.isnan(replicates)
    count = np.where(seen.any(axis=0), seen.sum(axis=0), np.nan)
    mean = replicates.sum(axis=0, where=seen) / count
    return ((replicates - mean) ** 2).sum(axis=0, where=seen) / count


def _table(
    fit: Fit, loadings: dict[int, Array], errors: dict[int, Array], reach: float
) -> pd.DataFrame:
    modes, components, levels = [], [], []
    for mode, own in errors.items():
        named, (rank, size) = fit.labels.levels(mode), own.shape
        modes += [fit.modes[mode]] * own.size
        components += np.arange(rank).repeat(size).tolist()
        levels += (list(range(size)) if named is None else pd.Index(named).tolist()) * rank
    value = np.concatenate([loadings[mode].ravel() for mode in errors])
    error = np.concatenate([own.ravel() for own in errors.values()])
    ends = {"lower": value - reach * error, "upper": value + reach * error}
    names = ["mode", "component", "level"]
    index = pd.MultiIndex.from_arrays([modes, components, levels], names=names)
    return pd.DataFrame({"loading": value, "standard_error": error, **ends}, index)
