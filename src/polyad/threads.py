"""How many threads there are, and how many of them BLAS may take."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

_limiting = Lock()


def cores() -> int:
    """The cores that this process may use."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return count or 1


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads(most: int) -> Iterator[None]:
    """Lower BLAS to so many threads. That binds the whole process, so the first caller decides."""
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=min([most, *(own["num_threads"] for own in _blas().info())])):
            yield
    finally:
        _limiting.release()
