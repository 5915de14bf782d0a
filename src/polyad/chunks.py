"""One pass over an array, a chunk at a time, wherever its chunks are.

A *job* is called with the slices of each chunk. It returns that chunk's task, which holds only the
parts of small matrices that the chunk needs, since it may travel to a worker.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import accumulate, pairwise, product
from math import prod
from typing import Any
from uuid import uuid4

import numpy as np

from polyad.devices import Large, space_of
from polyad.linalg import Array
from polyad.threads import blas_threads, cores

Where = tuple[slice, ...]
Job = Callable[[Where], Callable[..., Any]]
Axes = Sequence[int | None]
"""For each axis of a result, the mode whose levels it runs along, if any."""
Pieces = dict[tuple[int, tuple[int, ...]], Array]
"""Partial sums, by the number of their result and the position of their first cell."""

LARGEST_CHUNK = 2**24
CELLS_AT_ONCE = 2**25
"""What the threads of one process may hold together."""
FAN_IN = 4


def is_lazy(array: Any) -> bool:
    """Whether this is a Dask array."""
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(array, module.Array)


def chunk_shape(array: Large) -> tuple[int, ...]:
    """The most levels of each mode that are in memory together."""
    return tuple(array.chunksize if is_lazy(array) else array.shape)


def has_cluster() -> bool:
    """Whether a client of ``dask.distributed`` is active."""
    import dask

    return dask.config.get("scheduler", None) == "dask.distributed"


def cut(array: Array, where: Where) -> Array:
    """A chunk's part of an array that has length one along the modes in which it is constant."""
    return array[tuple(own if size > 1 else slice(1) for own, size in zip(where, array.shape))]


def levels(matrices: Sequence[Any], where: Where) -> list[Any]:
    """A chunk's part of one matrix for each mode, with the levels on the last axis."""
    return [
        # One object is sent once, however many tasks hold it.
        matrix if matrix is None or own.stop - own.start == matrix.shape[-1] else matrix[..., own]
        for matrix, own in zip(matrices, where)
    ]


def summed(array: Large, job: Job, axes: Sequence[Axes]) -> list[Array]:
    """The sums of what each chunk's task returns: one NumPy array for each of ``axes``.

    The order of summation is fixed, so neither timing nor the loss of a worker changes a digit.
    """
    pieces: Pieces = {}
    if is_lazy(array):
        pieces = _summed_lazily(array, job, axes)
    else:
        height = max(1, space_of(array).block_cells // prod(array.shape[1:]))
        heights = [min(height, array.shape[0] - top) for top in range(0, array.shape[0], height)]
        for _, where in _places([heights, *([size] for size in array.shape[1:])]):
            pieces = _added(pieces, _pieces(job(where), where, axes, array[where]))
    results: dict[int, Array] = {}
    for (number, corner), piece in pieces.items():
        if number not in results:
            shape = [n if m is None else array.shape[m] for m, n in zip(axes[number], piece.shape)]
            results[number] = np.zeros(shape, piece.dtype)
        results[number][tuple(slice(at, at + n) for at, n in zip(corner, piece.shape))] = piece
    return [results[number] for number in range(len(axes))]


def _pieces(task: Callable[..., Any], where: Where, axes: Sequence[Axes], chunk: Large) -> Pieces:
    corners = [tuple(0 if mode is None else where[mode].start for mode in own) for own in axes]
    return {key: np.asarray(piece) for key, piece in zip(enumerate(corners), task(chunk))}


def _added(*parts: Pieces) -> Pieces:
    total = dict(parts[0])
    for part in parts[1:]:
        for key, piece in part.items():
            total[key] = total[key] + piece if key in total else piece
    return total


def _places(chunks: Sequence[Sequence[int]]) -> Iterator[tuple[tuple[int, ...], Where]]:
    spans = [[slice(*ends) for ends in pairwise(accumulate(own, initial=0))] for own in chunks]
    return zip(product(*(range(len(own)) for own in chunks)), product(*spans))


def _summed_lazily(array: Large, job: Job, axes: Sequence[Axes]) -> Pieces:
    name = f"contract-{uuid4().hex}"
    tasks: dict[Any, Any] = {
        (f"chunk-{name}", *index): (partial(_pieces, job(where), where, axes), (array.name, *index))
        for index, where in _places(array.chunks)
        if all(own.stop > own.start for own in where)
    }
    keys = list(tasks)
    while len(keys) > FAN_IN:
        groups = [keys[first : first + FAN_IN] for first in range(0, len(keys), FAN_IN)]
        keys = [(f"add-{name}", len(tasks) + number) for number in range(len(groups))]
        tasks |= {key: (_added, *group) for key, group in zip(keys, groups)}
    tasks[(name,)] = (_added, *keys)
    return computed(array, _collection(name, tasks, (), object, [array]))[0]


def mapped(array: Large, job: Job, chunks: Any = None) -> Large:
    """The Dask array of each chunk's task applied to it. ``chunks`` gives their new lengths."""
    name = f"map-{uuid4().hex}"
    tasks = {(name, *at): (job(where), (array.name, *at)) for at, where in _places(array.chunks)}
    return _collection(name, tasks, chunks or array.chunks, float, [array])


def generated(chunks: Sequence[Sequence[int]], job: Job) -> Large:
    """The Dask array whose chunks are the results of tasks without arguments."""
    name = f"model-{uuid4().hex}"
    tasks = {(name, *index): (job(where),) for index, where in _places(chunks)}
    return _collection(name, tasks, tuple(chunks), float, [])


def _collection(name: str, tasks: Any, chunks: Any, dtype: type, needs: Sequence[Large]) -> Large:
    # As an array, a task is fused with those that read its chunk, so that no chunk travels.
    from dask.array import Array as DaskArray
    from dask.highlevelgraph import HighLevelGraph

    graph = HighLevelGraph.from_collections(name, tasks, needs)
    return DaskArray(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def computed(source: Large, *results: Any) -> tuple[Any, ...]:
    """Lazy results of one pass over ``source``, with few of its chunks in memory at a time."""
    if not is_lazy(source):
        return results
    import dask

    threads = _threads(source)
    with blas_threads(max(1, cores() // threads)):
        return dask.compute(*results, num_workers=threads)


def sparing(source: Large) -> AbstractContextManager[Any]:
    """A block in which whatever Dask computes by itself holds as few chunks as ``computed``."""
    if not is_lazy(source):
        return nullcontext()
    import dask

    return dask.config.set(num_workers=_threads(source))


def _threads(source: Large) -> int:
    import dask

    most = dask.config.get("num_workers", None) or cores()
    return max(1, min(most, CELLS_AT_ONCE // prod(source.chunksize), source.npartitions))


def bounded(array: Large) -> Large:
    """A Dask array with its largest chunks split, so that their float64 copies stay small."""
    chunks = list(array.chunks)
    while prod(longest := [max(own) for own in chunks]) > LARGEST_CHUNK:
        mode = int(np.argmax(longest))
        halves = ((n // 2, n - n // 2) if 2 * n > longest[mode] else (n,) for n in chunks[mode])
        chunks[mode] = tuple(size for pair in halves for size in pair)
    return array.rechunk(tuple(chunks))
