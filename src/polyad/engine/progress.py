"""One line of progress on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from polyad.engine.loop import Monitor
from polyad.errors import InputError

QUIET_SECONDS = 2.0


@contextmanager
def progress_monitor(progress: bool | Monitor | None) -> Iterator[Monitor | None]:
    """The monitor for a ``progress`` argument. None shows progress once a fit takes long."""
    if callable(progress):
        yield progress
        return
    if progress not in (True, False, None):
        raise InputError(f"progress must be True, False, None or a function, not {progress!r}")
    if progress is False or sys.stderr is None:
        yield None
        return
    # A log file cannot redraw a line, so it gets a new one now and then.
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    began = time.monotonic()
    due, width = began + (0.0 if progress else QUIET_SECONDS), 0

    def show(step: int, running: int, explained: float) -> None:
        nonlocal due, width
        now = time.monotonic()
        if now >= due:
            due = now + (0.2 if live else 10.0)
            line = (
                f"Fitting: {now - began:.0f} s, step {step}, starts running {running}, "
                f"explained {explained:.5%}"
            )
            print(
                f"\r{line:{width}}" if live else line,
                end="" if live else "\n",
                file=sys.stderr,
                flush=True,
            )
            width = max(width, len(line))

    try:
        yield show
    finally:
        if live and width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)
