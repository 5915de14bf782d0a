"""What makes a command's process start and end quickly."""

import atexit
import gc
import sys


def prepare() -> None:
    """Set up a new process for one command. A program that calls ``main`` is left as it is."""
    if "xarray" in sys.modules:
        return
    # The libraries leave very many objects that stay. Full collections, and those at exit, would
    # go through them all.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
