"""Cross-validation by cells, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polyad.cells import Cells
from polyad.diagnostics.cross_validation.folds import FOLDS, Folds
from polyad.diagnostics.cross_validation.rest import fit_rest
from polyad.diagnostics.cross_validation.scaled import scaled_errors
from polyad.diagnostics.refitting import (
    given_cells,
    require_model,
    require_validation_samples,
    run_fits,
    worker_count,
)
from polyad.diagnostics.tabled import Tabled
from polyad.errors import InputError, whole_number
from polyad.linalg import Array
from polyad.models import Model, in_parts
from polyad.models.options import Options
from polyad.models.resuming import Checkpoint, long_run

# Prediction errors settle long before the loadings do.
SEARCH = Options(tol=1e-6, max_iter=200)


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Tabled):
    """``table`` has a row for each fold. A fold's ``total`` is Σ w x² over its cells."""

    @property
    def press(self) -> float:
        """Σ w e² over all cells, each predicted by the fit that left it out.

        Each fold is preprocessed as its fit learnt from the other cells. Under an ordered probit,
        the errors are those of the cells' normal scores.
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

    The folds depend only on the seed and on the shape of the array, so models compare fairly.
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
    options, cells = replace(SEARCH, starts=starts, seed=seed), given_cells([model], data, weights)
    folds, threads = whole_number(folds, "folds", 2), worker_count(workers, cells)
    require_validation_samples(model, cells, "cross-validation")
    dealt = Folds(cells, folds, options.seed)
    with long_run(checkpoint, "cross_validate", model, cells, options, folds=folds):
        return predict_folds(model, cells, dealt, range(folds), options, threads)[0]


def predict_folds(
    model: Model[Any],
    cells: Cells,
    dealt: Folds,
    folds: Sequence[int],
    options: Options,
    workers: int,
) -> tuple[CrossValidation, Array]:
    """The result over some folds, and the count and Σ w e² of each group of their cells."""
    job = partial(_predict, model, cells, dealt, options)
    rows, squares = zip(*run_fits(job, folds, cells, workers))
    return CrossValidation(pd.DataFrame(rows, pd.Index(folds, name="fold"))), np.hstack(squares)


def _predict(
    model: Model[Any], cells: Cells, dealt: Folds, options: Options, fold: int
) -> tuple[dict[str, Any], Array]:
    try:
        fit, cells = fit_rest(model, cells, dealt.without(fold, cells), options)
    except InputError as error:
        raise InputError(f"the fit with a fold left out was refused: {error}") from None
    if model.scaling:
        values, errors = scaled_errors(fit, cells, dealt.dealt() == fold)
    else:
        values = fit.working_cells(cells).values
        errors = in_parts.errors(fit, values)
    # A level whose cells all fell in this fold has no loadings, and those cells do not count.
    squares, totals = (dealt.squares(fold, a, cells.weights) for a in (errors, values + 0 * errors))
    (count, press), total = squares.sum(axis=1), totals[1].sum()
    row = {"cells": int(count), "press": press, "total": total}
    shares = {"predicted": 1 - press / total if total else np.nan, "fitted": fit.explained}
    return {**row, **shares, "stop_reason": fit.stop_reason}, squares
