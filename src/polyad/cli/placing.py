"""Whether a command streams its data, and on which cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from math import prod
from pathlib import Path

from polyad.errors import InputError
from polyad.io.entry import Entry, optional
from polyad.memory import ALWAYS_AVAILABLE, could_hold

CONNECT_SECONDS = 10


def worth_streaming(path: Path, entry: Entry) -> bool:
    """Whether the array is large, and either stored in chunks or too large to fit in comfort."""
    size = 8 * prod(entry.sizes.values())
    if size <= ALWAYS_AVAILABLE or entry.defer is None or not find_spec("dask"):
        return False
    return (
        path.is_dir() or not could_hold(4 * size) or bool(entry.defer().encoding.get("chunksizes"))
    )


@contextmanager
def connected(scheduler: str | None) -> Iterator[None]:
    """Compute on the cluster at this address while the block lasts, if one is given."""
    if scheduler is None:
        yield
        return
    distributed = optional("distributed", "--scheduler")
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler!r}: {error}") from None
    with client:
        yield
