"""The ``checkpoint`` argument: what makes two runs the same, and the journal between them."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.chunks import Where, chunk_shape, is_lazy, summed
from polyad.description import Described, plain
from polyad.devices import HOST, Large, on_host
from polyad.engine import Outcome, Point, StopReason
from polyad.engine.checkpoint import read_checkpoint, write_checkpoint
from polyad.engine.cluster import sending_once
from polyad.engine.journal import Journal, Store, keeping
from polyad.errors import InputError
from polyad.labels import Labels
from polyad.linalg import Array
from polyad.models.fit import Fit
from polyad.models.options import Options
from polyad.models.record import Record
from polyad.version import __version__

Checkpoint = str | os.PathLike[str] | None
RESULTS = (Fit, Record, Options, Described, Outcome, Point, StopReason)
"""What tasks may return, beside arrays and plain data."""


@contextmanager
def long_run(
    checkpoint: Checkpoint, function: str, model: Any, cells: Cells, options: Options, **more: Any
) -> Iterator[None]:
    """The work of one public function. ``more`` has the other arguments that its result needs."""
    if checkpoint is None:
        with sending_once():
            yield
        return
    if not isinstance(checkpoint, str | os.PathLike):
        raise InputError(f"checkpoint must be the path of a file, not {checkpoint!r}")
    path, run = (
        Path(checkpoint).expanduser().absolute(),
        _run(function, model, cells, options, more),
    )
    if resumed := path.exists():
        read_checkpoint(path, run)  # Most refusals need no pass over the data.
    run["other data: at least one cell differs"] = _fingerprint(cells.values)
    write = partial(write_checkpoint, path, run)
    if not resumed:
        write({})
    store = Store(read_checkpoint(path, run), write, RESULTS, {Labels: cells.labels})
    try:
        with closing(store), keeping(Journal(store)), sending_once():
            yield
    except InputError:
        # The file would refuse the corrected call.
        if not resumed and not store.holds_work:
            path.unlink()
        raise


def _run(
    function: str, model: Any, cells: Cells, options: Options, more: dict[str, Any]
) -> dict[str, str]:
    """What tells one run from another, under the words for a difference."""
    init = more.pop("init", None)
    return {
        "another version of Polyad": __version__,
        "another function": function,
        "another model": json.dumps(plain(model), sort_keys=True),
        "other options": json.dumps(plain(asdict(options) | more)),
        "another start (init)": _digest("auto" if init is None else init),
        "other data": str(cells.labels.shape),
        "data that were held in another way": _placement(cells),
        "other data: their labels differ": _digest(_levels(cells.labels)),
        "other weights": _digest(cells.weights),
    }


def _placement(cells: Cells) -> str:
    """It decides which way a fit takes, and how it rounds."""
    values = cells.values
    where = f"in chunks of {chunk_shape(values)}" if is_lazy(values) else "in memory"
    return where if cells.space is HOST else f"{where}, for a GPU"


def _levels(labels: Labels) -> list[Any]:
    return [labels.modes, *map(labels.levels, range(len(labels.modes)))]


def _digest(value: Any) -> str:
    """Of arrays, fits and plain data, however they are nested."""
    if isinstance(value, Fit):
        value = [value.model.to_dict(), _levels(value.labels), value.arrays]
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    if hasattr(value, "__array__"):
        value = np.ma.filled(value, np.nan) if np.ma.is_masked(value) else np.asarray(value)
        if value.dtype.kind in "biuf":
            return f"#{value.shape}{sha256(np.ascontiguousarray(value, float).data).hexdigest()}"
        value = repr(value.tolist())
    text = "".join(map(_digest, value)) if isinstance(value, list | tuple) else repr(value)
    return f"#{sha256(text.encode()).hexdigest()}"


def _fingerprint(values: Large) -> str:
    """Of every cell, from one pass in which the chunks stay where they are."""
    sums = summed(values, lambda where: partial(_chunk_digest, where), [(None,)])
    return f"#{sums[0].tobytes().hex()}"


def _chunk_digest(where: Where, chunk: Large) -> list[Array]:
    digest = sha256(repr(where).encode())
    digest.update(np.ascontiguousarray(on_host(chunk)).data)
    return [np.frombuffer(digest.digest(), np.uint64)]
