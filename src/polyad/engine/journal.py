"""What a long run has finished, so that a second run of it can pass over that.

A run is a fixed series of costly *parts*: runs of the loop, compressions and sets of tasks. Each is
known by its place in the series and by a digest of its input. Where a second run meets another
input, it forgets that part and all later ones: a journal saves work, but changes no result.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import sha256
from threading import RLock
from time import monotonic
from typing import Any, TypeVar

import numpy as np

from polyad.engine.packing import pack, unpack

Result = TypeVar("Result")

LEAST_PAUSE = 0.5
"""Seconds between two writes."""
PAUSE_PER_SECOND_SPENT = 30.0

_active: ContextVar["Journal | None"] = ContextVar("journal", default=None)


class Store:
    """Packed values by name, which ``write`` puts somewhere safe now and then.

    ``kinds`` and ``held`` are those of ``unpack``, for what the caller's tasks return.
    """

    def __init__(
        self,
        entries: dict[str, bytes],
        write: Callable[[Mapping[str, bytes]], None],
        kinds: Iterable[type] = (),
        held: Mapping[type, Any] | None = None,
    ) -> None:
        self.entries, self.kinds, self.held = entries, tuple(kinds), dict(held or {})
        self.pause, self._written = LEAST_PAUSE, monotonic()
        self._write, self._lock, self._changed, self._open = write, RLock(), False, True

    @property
    def holds_work(self) -> bool:
        """Whether any part has got somewhere."""
        return not all(name.endswith("/input") for name in self.entries)

    def put(self, name: str, packed: bytes) -> None:
        """Add or replace an entry."""
        with self._lock:
            if self._open:
                self.entries[name], self._changed = packed, True

    def forget(self, stale: Callable[[str], bool]) -> None:
        """Remove the entries with some names."""
        with self._lock:
            if self._open:
                self.entries = {name: own for name, own in self.entries.items() if not stale(name)}

    def write_if_due(self, began: float | None = None) -> None:
        """Write, unless that would take a noticeable share of the time. Packing ``began`` then."""
        with self._lock:
            if self._changed and monotonic() - self._written >= self.pause:
                began = began or monotonic()
                self._write(self.entries)
                self._changed, self._written = False, monotonic()
                self.pause = max(LEAST_PAUSE, PAUSE_PER_SECOND_SPENT * (self._written - began))

    def close(self) -> None:
        """Write what is left, and take no more: what follows an interruption is no real work."""
        with self._lock:
            self._open = False
            if self._changed:
                self._write(self.entries)
                self._changed = False


class Part:
    """What is known of one part of a run, by name."""

    def __init__(self, store: Store | None, prefix: str = "") -> None:
        self.store, self._prefix, self._noted = store, prefix, monotonic()

    def get(
        self, name: str, kinds: Iterable[type] = (), held: Mapping[type, Any] | None = None
    ) -> Any:
        """The value of that name, or None."""
        if (store := self.store) is None or not (packed := store.entries.get(self._prefix + name)):
            return None
        return unpack(packed, [*store.kinds, *kinds], {**store.held, **(held or {})})

    def put(self, name: str, value: Any, held: Iterable[type] = ()) -> None:
        """Keep a value. It replaces the journal of that name."""
        if (store := self.store) is not None:
            began, name = monotonic(), self._prefix + name
            store.put(name, pack(value, [*store.held, *held]))
            store.forget(lambda own: own.startswith(f"{name}/"))
            store.write_if_due(began)
            self._noted = monotonic()

    @property
    def due(self) -> bool:
        """Whether it has been long since anything was kept."""
        return self.store is not None and monotonic() - self._noted >= self.store.pause

    def journal(self, name: str) -> "Journal | None":
        """A journal for the work that leads to the value of that name."""
        return None if self.store is None else Journal(self.store, f"{self._prefix}{name}/")


class Journal:
    """A series of parts."""

    def __init__(self, store: Store, prefix: str = "") -> None:
        self._store, self._prefix, self._place = store, prefix, 0

    def next_part(self, given: Any) -> Part:
        """The next part, which is known already only if it had the same input."""
        store, start, place = self._store, len(self._prefix), self._place
        name, digest = f"{self._prefix}{place}/", sha256(pack(given)).digest()
        self._place += 1
        if store.entries.get(f"{name}input", digest) != digest:
            store.forget(
                lambda own: own.startswith(self._prefix) and int(own[start:].split("/")[0]) >= place
            )
        if f"{name}input" not in store.entries:
            store.put(f"{name}input", digest)
        return Part(store, name)


@contextmanager
def keeping(journal: Journal | None) -> Iterator[None]:
    """Let the parts that this thread runs within the block go into a journal, or into none."""
    token = _active.set(journal)
    try:
        yield
    finally:
        _active.reset(token)


@contextmanager
def part_of_run(*given: Any) -> Iterator[Part]:
    """The next part of the active journal; without one, a part that keeps nothing.

    Parts within it are not kept by themselves.
    """
    if (journal := _active.get()) is None:
        yield Part(None)
        return
    part = journal.next_part(given)
    with keeping(None):
        yield part


def once(compute: Callable[[], Result], rng: np.random.Generator, *given: Any) -> Result:
    """What a costly function returns, leaving its generator as that function does."""
    with part_of_run(rng.bit_generator.state, *given) as part:
        if (known := part.get("result")) is None:
            part.put("result", known := (compute(), rng.bit_generator.state))
        rng.bit_generator.state = known[1]
        return known[0]
