"""Whether independent halves of the samples give the same components."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from polyad.cells import Cells
from polyad.diagnostics.comparison import THRESHOLD, congruences, mixing_members
from polyad.diagnostics.refitting import (
    fit_quietly,
    given_cells,
    require_model,
    require_samples,
    resampled,
    run_fits,
    worker_count,
)
from polyad.diagnostics.tabled import Tabled
from polyad.errors import InputError
from polyad.labels import listed
from polyad.linalg import Array
from polyad.models import Fit, Model
from polyad.models.options import Options
from polyad.models.resuming import Checkpoint, long_run

METHODS = {"alternate": ["A:B"], "random": ["A:B"], "s4c6t3": ["AB:CD", "AC:BD", "AD:BC"]}
SMALLEST_HALF = 3


@dataclass(frozen=True, eq=False, repr=False)
class SplitHalf(Tabled):
    """``table`` has a row for each split and component, and the congruence in each mode.

    Components are numbered as in the first half of their split. ``fits`` holds each half's fit.
    """

    threshold: float
    fits: dict[str, Fit]
    mixing: list[list[int]]
    """The sets of components that were compared by their spans."""

    @property
    def congruence(self) -> float:
        """The lowest congruence over all splits, components and modes."""
        return float(self.table.min().min())

    @property
    def passed(self) -> bool:
        """Whether every component comes back in every mode."""
        return self.congruence > self.threshold

    def _summary(self) -> list[str]:
        lines = [
            f"Split-half {'passed' if self.passed else 'failed'}: the lowest congruence is "
            f"{self.congruence:.4f}, and more than {self.threshold:g} is needed."
        ]
        for members in self.mixing:
            lines.append(f"Components {listed(members)} can mix, so their spans are compared.")
        for name, fit in self.fits.items():
            if not fit.converged:
                lines.append(f"The fit of half {name} did not converge ({fit.stop_reason}).")
        return lines


def split_half(
    model: Model[Any],
    data: Any,
    *,
    method: str = "alternate",
    threshold: float = THRESHOLD,
    weights: Any = None,
    starts: int = Options.starts,
    seed: int = Options.seed,
    workers: int | None = None,
    checkpoint: Checkpoint = None,
) -> SplitHalf:
    """Fit halves of the samples apart, and match their components one to one.

    Parameters
    ----------
    method
        ``"alternate"`` deals the samples in turn into two halves, and ``"random"`` shuffles them
        first. ``"s4c6t3"`` deals them into four parts, and tests the three ways to pair those.
    threshold
        The congruence that each component must exceed in every mode but the sample mode.
    weights, starts, seed, checkpoint
        As for ``Model.fit``.
    workers
        The number of threads. It does not change the result.

    Examples
    --------
    >>> import polyad
    >>> data = polyad.simulate.planted((20, 15, 10), rank=2, noise=0.05).data
    >>> [split_half(polyad.Parafac(rank), data).passed for rank in (2, 3)]
    [True, False]
    """
    require_model(model, "split_half")
    if str(method).lower() not in METHODS:
        raise InputError(f"method must be one of {listed([*map(repr, METHODS)])}, not {method!r}")
    if not isinstance(threshold, Real) or not 0 < threshold < 1:
        raise InputError(f"threshold must be a number between 0 and 1, not {threshold!r}")
    options, cells = Options(starts, seed), given_cells([model], data, weights)
    threads, method = worker_count(workers, cells), method.lower()
    with long_run(
        checkpoint, "split_half", model, cells, options, method=method, threshold=threshold
    ):
        return compare_halves(model, cells, options, threads, method, float(threshold))


def compare_halves(
    model: Model[Any],
    cells: Cells,
    options: Options,
    workers: int,
    method: str = "alternate",
    threshold: float = THRESHOLD,
) -> SplitHalf:
    """The split-half analysis of cells that are already checked."""
    labels, splits = cells.labels, METHODS[method]
    sample = labels.position(model.sample_mode)
    parts = _dealt(model, cells, sample, method, options.seed)
    names = [half for split in splits for half in split.split(":")]

    def fit_half(place: int) -> Fit:
        # No half sees the other's data, compression or starts: any of them could make an
        # arbitrary solution come back.
        half = resampled(cells, sample, np.isin(parts, list(names[place])))
        return fit_quietly(model, half, replace(options, seed=options.seed * len(names) + place))

    fits: list[Any] = run_fits(fit_half, range(len(names)), cells, workers)
    tables = [
        pd.DataFrame({labels.modes[m]: pd.Series(own) for m, own in congruences(*pair).items()})
        for pair in zip(fits[::2], fits[1::2])
    ]
    table = pd.concat(tables, keys=splits, names=["split", "component"])
    return SplitHalf(table, threshold, dict(zip(names, fits)), mixing_members(fits[0]))


def samples_needed(model: Any, cells: Cells) -> int:
    """Enough for each half to hold as many samples as the scores have profiles."""
    labels = cells.labels
    patterns = labels.by_position(getattr(model, "dependencies", {}), "dependencies")
    pattern = patterns.get(labels.position(model.sample_mode))
    return 2 * max(SMALLEST_HALF, getattr(model, "rank", 1) if pattern is None else len(pattern.H))


def _dealt(model: Model[Any], cells: Cells, sample: int, method: str, seed: int) -> Array:
    """The letter of each sample's part."""
    letters = sorted(set(METHODS[method][0]) - {":"})
    # With an odd part, two of four parts can fall one sample short of a half.
    needed = samples_needed(model, cells)
    needed = max(2 * len(letters), -(-needed // len(letters)) * len(letters))
    present = require_samples(cells, sample, needed, "a split-half analysis of this model")
    if method == "random":
        present = np.random.default_rng(seed).permutation(present)
    parts = np.full(cells.labels.shape[sample], "")
    parts[present] = np.resize(letters, len(present))
    return parts
