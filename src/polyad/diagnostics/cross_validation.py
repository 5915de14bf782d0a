"""How well a model predicts cells that it was not fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polyad.cells import Cells, is_chunked
from polyad.diagnostics.lazy_folds import LazyFolds, fold_sums
from polyad.diagnostics.refitting import (
    fit_quietly,
    require_model,
    require_validation_samples,
    reweighted,
    worker_count,
)
from polyad.diagnostics.tabled import Tabled
from polyad.engine.tasks import run_all
from polyad.errors import InputError, whole_number
from polyad.linalg import Array
from polyad.models import Fit, Model
from polyad.models.options import Options
from polyad.models.resuming import Checkpoint, long_run

FOLDS = 5
# Prediction errors settle long before the loadings do.
SEARCH = Options(tol=1e-6, max_iter=200)


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Tabled):
    """``table`` has a row for each fold. A fold's ``total`` is Σ w x² over its cells."""

    @property
    def press(self) -> float:
        """Σ w e² over all cells, each predicted by the fit that left it out.

        Each fold is preprocessed as its fit learnt from the other cells.
        """
        return float(self.table["press"].sum())

    @property
    def rmse(self) -> float:
        """The root of ``press`` for each cell."""
        return float(np.sqrt(self.press / self.table["cells"].sum()))

    @property
    def explained(self) -> float:
        """The share of Σ w x² that is predicted."""
        return float(1 - self.press / self.table["total"].sum())

    def _summary(self) -> list[str]:
        return [
            f"Cross-validation by cells in {len(self.table)} folds: {self.explained:.4%} predicted "
            f"(RMSE {self.rmse:.5g}), against {self.table['fitted'].mean():.4%} fitted."
        ]


def cross_validate(
    model: Model[Any],
    data: Any,
    *,
    folds: int = FOLDS,
    weights: Any = None,
    starts: int = Options.starts,
    seed: int = Options.seed,
    workers: int | None = None,
    checkpoint: Checkpoint = None,
) -> CrossValidation:
    """Leave out each fold of cells in turn, fit the rest, and predict the fold.

    The folds depend only on the seed and on which cells are observed, so models compare fairly.
    A Dask array has other folds than the same cells in memory, whatever its chunks.
    ``weights``, ``starts``, ``seed`` and ``checkpoint`` are as for ``Model.fit``. ``workers`` is
    the number of threads, and does not change the result.

    Examples
    --------
    >>> import polyad
    >>> data = polyad.simulate.planted((12, 15, 10), rank=2, noise=0.1).data
    >>> right, over = (cross_validate(polyad.Parafac(rank), data) for rank in (2, 3))
    >>> right.press < over.press
    True
    """
    require_model(model, "cross_validate")
    options, lazy = replace(SEARCH, starts=starts, seed=seed), is_chunked(data)
    cells = model.placed_cells(data, weights) if lazy else model.cells(data, weights)
    folds, threads = whole_number(folds, "folds", 2), worker_count(workers, cells)
    require_validation_samples(model, cells, "cross-validation")
    with long_run(checkpoint, "cross_validate", model, cells, options, folds=folds):
        if lazy:
            return _predict_lazily(model, cells, folds, options)
        dealt = deal_cells(cells, folds, options.seed)
        return predict_folds(model, cells, dealt, range(folds), options, threads, by_cell=False)[0]


def deal_cells(cells: Cells, folds: int, seed: int) -> Array:
    """Each cell's fold, or −1 if it is missing. Every sample gives about equally to each."""
    size, shape = cells.values.size, cells.labels.shape
    observed = np.arange(size) if cells.observed is None else np.flatnonzero(cells.observed)
    if len(observed) < folds:
        raise InputError(f"{folds} folds need as many observed cells, not {len(observed)}")
    rounds = np.tile(np.arange(folds, dtype=np.int32), (-(-len(observed) // folds), 1))
    dealt = np.full(size, -1, dtype=np.int32)
    dealt[observed] = np.random.default_rng(seed).permuted(rounds, axis=1).ravel()[: len(observed)]
    return dealt.reshape(shape)


def predict_folds(
    model: Model[Any],
    cells: Cells,
    dealt: Array,
    folds: Sequence[int],
    options: Options,
    workers: int,
    by_cell: bool = True,
) -> tuple[CrossValidation, Array]:
    """The result over some folds and, if ``by_cell``, each cell's w e²; NaN if not predicted."""
    weights = np.broadcast_to(1.0 if cells.weights is None else cells.weights, dealt.shape)
    model = _for_gaps(model, cells)

    def predict(fold: int) -> tuple[dict[str, Any], Array]:
        held = dealt == fold
        fit = _fit_rest(model, reweighted(cells, ~held), options)
        values = fit.working_cells(cells).values[held]
        sums, squares = fold_sums(values, fit._modelled()[held], weights[held])
        return _row(fit, *sums), squares if by_cell else np.zeros(0)

    rows, squares = zip(*run_all(predict, folds, workers))
    table = pd.DataFrame(rows, pd.Index(folds, name="fold"))
    return CrossValidation(table), np.concatenate(squares)


def _predict_lazily(
    model: Model[Any], cells: Cells, count: int, options: Options
) -> CrossValidation:
    folds, rows = LazyFolds(cells.labels.shape, count, options.seed), []
    for fold in range(count):
        fit = _fit_rest(model, folds.without(fold, cells), options)
        rows.append(_row(fit, *folds.sums(fold, cells, fit)))
    return CrossValidation(pd.DataFrame(rows).rename_axis("fold"))


def _for_gaps(model: Model[Any], cells: Cells) -> Model[Any]:
    """The model with an offset for each mean that it subtracts from complete data.

    The means of the cells that a fold leaves are off, and the error would pass for a component.
    """
    if cells.observed is not None or not model.multilinear:
        return model
    labels, terms = cells.labels, {frozenset(map(cells.labels.position, t)) for t in model.offsets}
    modes = frozenset(range(len(labels.modes)))
    free = [modes - {mode} for mode, own in enumerate(model.constraints_by_mode(labels)) if not own]
    means = map(frozenset, model._centred_terms(labels))
    added = [sorted(term) for term in dict.fromkeys(means) if term in free and term not in terms]
    return replace(model, offsets=[*model.offsets, *added]) if added else model


def _fit_rest(model: Model[Any], rest: Cells, options: Options) -> Fit:
    try:
        # A start from the fit of all cells would remember the noise in those held out.
        return fit_quietly(model, rest, options)
    except InputError as error:
        raise InputError(f"the fit with a fold left out was refused: {error}") from None


def _row(fit: Fit, cells: int, press: float, total: float) -> dict[str, Any]:
    row = {"cells": cells, "press": press, "total": total}
    shares = {"predicted": 1 - press / total if total else np.nan, "fitted": fit.explained}
    return {**row, **shares, "stop_reason": fit.stop_reason}
