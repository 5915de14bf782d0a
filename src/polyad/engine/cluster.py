"""Run tasks on the workers of an active ``dask.distributed`` client."""

import io
import pickle
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from polyad.chunks import has_cluster
from polyad.linalg import Array

SENT_APART_FROM = 2**13
"""An array of so many bytes goes to each worker once, and not with each task."""

Sent = dict[int, tuple[weakref.ref[Array], Any]]
_sent: ContextVar[Sent | None] = ContextVar("sent", default=None)


def active_client() -> Any:
    """The client to spread work with, or None. Dask is never imported for the question."""
    if (distributed := sys.modules.get("distributed")) is None or not has_cluster():
        return None
    with suppress(ValueError):
        # A task that waited for other tasks could hold the last free worker for ever.
        distributed.get_worker()
        return None
    client = distributed.get_client()
    return None if client.asynchronous else client


@contextmanager
def sending_once() -> Iterator[Sent]:
    """Within the block, workers keep each array that they were sent for as long as it exists."""
    if (sent := _sent.get()) is not None:
        yield sent
        return
    token = _sent.set(sent := {})
    try:
        yield sent
    finally:
        _sent.reset(token)
        sent.clear()


class Workers(Executor):
    """A pool whose threads are those of a cluster."""

    def __init__(self, client: Any, sent: Sent) -> None:
        self._client, self._sent, self._pool = client, sent, client.get_executor(pure=False)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        import cloudpickle

        arrays: list[Any] = []
        pickler = cloudpickle.Pickler(file := io.BytesIO())
        pickler.persistent_id = partial(self._reference, arrays)
        pickler.dump(partial(fn, *args, **kwargs))
        result: Future[Any] = Future()
        task = self._pool.submit(polyad_task, file.getvalue(), *arrays)
        task.add_done_callback(partial(_deliver, result))
        return result

    def _reference(self, arrays: list[Any], value: Any) -> tuple[Any, ...] | None:
        """How a worker finds a large array among those that it was sent."""
        if type(value) is not np.ndarray or value.nbytes < SENT_APART_FROM or value.dtype == object:
            return None
        whole, view = value.base, tuple[Any, ...]()
        if isinstance(whole, np.ndarray) and whole.flags.c_contiguous and whole.size <= value.size:
            # Reshaped, transposed and broadcast views share one copy.
            view = (value.shape, value.dtype, value.ctypes.data - whole.ctypes.data, value.strides)
        elif _transposed(value):
            whole, view = value, (value.shape, value.dtype, 0, value.strides)
        arrays.append(self._send(whole if view else value))
        return len(arrays) - 1, view

    def _send(self, array: Any) -> Any:
        sent, place = self._sent, id(array)
        if place not in sent:
            # As the result of a task, unlike scattered data, it outlives any worker.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                cells = array.ravel("K") if _transposed(array) else array
                future = self._client.submit(np.asarray, cells, key=f"polyad_data-{uuid4().hex}")
            sent[place] = weakref.ref(array, lambda _: sent.pop(place, None)), future
        return sent[place][1]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.shutdown(wait)


def _transposed(array: Array) -> bool:
    """Whether Dask would change its order in memory, and with that the rounding."""
    return array.flags.owndata and not array.flags.forc


def _deliver(result: Future[Any], task: Future[bytes]) -> None:
    try:
        result.set_result(pickle.loads(task.result()))
    except BaseException as error:
        result.set_exception(error)


def polyad_task(pickled: bytes, *arrays: Array) -> bytes:
    """Run on a worker what ``Workers.submit`` sent. The dashboard shows this name.

    Dask delivers arrays at any address, and NumPy rounds differently on unaligned ones. So they are
    aligned here, and the result goes back as a pickle, whose arrays get memory of their own.
    """
    import cloudpickle

    arrays = tuple(np.require(own, requirements="A") for own in arrays)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: Any) -> Array:
            number, view = reference
            if not view:
                return arrays[number]
            shape, dtype, offset, strides = view
            return np.ndarray(shape, dtype, arrays[number], offset, strides)

    return cloudpickle.dumps(Unpickler(io.BytesIO(pickled)).load()())
