"""What a diagnostic needs to refit a model: its cells, subsets of them, and quiet fits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from polyad.cells import COPIES_WITH_WEIGHTS, SMALLER, Cells, is_chunked
from polyad.chunks import chunk_shape, is_lazy
from polyad.engine import Monitor, StopReason
from polyad.engine.tasks import Result, Task, run_all
from polyad.errors import InputError, whole_number
from polyad.large import cells_in_place
from polyad.linalg import Array, without
from polyad.memory import could_hold, require_memory
from polyad.models import Fit, Model
from polyad.models.options import Options
from polyad.threads import cores

# Below this the interpreter, which threads cannot share, takes most of a fit's time.
THREADS_FROM_CELLS = 150_000


def require_model(model: Any, what: str) -> None:
    """Raise unless ``model`` is one."""
    if not isinstance(model, Model):
        raise InputError(
            f"{what} takes a model, such as Parafac(3) or fit.model, not {type(model).__name__}"
        )


def given_cells(models: Sequence[Model[Any]], data: Any, weights: Any) -> Cells:
    """The checked data. A Dask array stays one, unless one of the models cannot stream."""
    streams = is_chunked(data) and not any(model.cannot_stream() for model in models)
    return models[0].placed_cells(data, weights) if streams else models[0].cells(data, weights)


def fitted_cells(fit: Any, data: Any, what: str) -> Cells:
    """The data of a fit under its weights, as its components were fitted to them."""
    if not isinstance(fit, Fit):
        raise InputError(f"{what} takes a fit, as model.fit(data) gives, not {type(fit).__name__}")
    checked = Cells.of if fit.model.cannot_stream() else cells_in_place
    return fit.working_cells(checked(fit._aligned(data, "the data"), fit.weights))


def require_samples(cells: Cells, mode: int, needed: int, what: str) -> Array:
    """The positions of the samples that have any observed cell, if they are enough."""
    present = np.flatnonzero(cells.counts[mode])
    if len(present) < needed:
        raise InputError(
            f"too few samples: {what} needs at least {needed}, and mode "
            f"{cells.labels.modes[mode]!r} has {len(present)} with observed cells"
        )
    return present


def require_validation_samples(model: Model[Any], cells: Cells, what: str) -> None:
    """Raise if there are fewer samples than any check of the model needs."""
    require_samples(cells, cells.labels.position(model.sample_mode), model.fewest_samples, what)


def fit_quietly(
    model: Model[Any],
    cells: Cells,
    options: Options,
    init: Any = None,
    monitor: Monitor | None = None,
) -> Any:
    """A fit that raises no warning. The diagnostic reports how its fits ended."""
    fit = model._fit(cells, options, init, monitor)
    if fit.stop_reason == StopReason.INTERRUPTED:
        raise KeyboardInterrupt
    return fit


def run_fits(
    job: Callable[[Task], Result], tasks: Sequence[Task], cells: Cells, workers: int | None = None
) -> list[Result]:
    """As ``run_all``. Fits of a Dask array go in turn, since each spreads its own chunks."""
    if is_lazy(cells.values):
        return [run_all(job, [task])[0] for task in tasks]
    return run_all(job, tasks, workers)


def require_room_for_gaps(cells: Cells) -> None:
    """Raise unless memory can hold a fit that leaves out some of the cells."""
    size = 8.0 * COPIES_WITH_WEIGHTS * prod(chunk_shape(cells.values))
    require_memory(size, "resampling", SMALLER)


def reweighted(cells: Cells, factor: Array) -> Cells:
    """The cells with their weights multiplied.

    Leaving samples out by weight keeps every level in place, so that constraints which know the
    levels, such as fixed values and shapes, still apply.
    """
    require_room_for_gaps(cells)
    return replace(cells, weights=factor * (1.0 if cells.weights is None else cells.weights))


def resampled(cells: Cells, mode: int, counts: Array) -> Cells:
    """The cells with each sample counted so many times."""
    return reweighted(cells, np.expand_dims(counts, without(range(cells.values.ndim), mode)))


def worker_count(workers: int | None, cells: Cells) -> int:
    """The threads to use. By default every core, if the array is large enough to gain."""
    if workers is not None:
        return whole_number(workers, "workers")
    if cells.values.size < THREADS_FROM_CELLS:
        return 1
    count = cores()
    while count > 1 and not could_hold(4.0 * count * COPIES_WITH_WEIGHTS * cells.values.nbytes):
        count //= 2
    return count
