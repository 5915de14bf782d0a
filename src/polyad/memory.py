"""Refuse work that would not fit in memory, before any of it starts."""

from polyad.errors import InputError

# Asking the system takes longer than a small fit, and no machine lacks this much.
ALWAYS_AVAILABLE = 2**27


def could_hold(size: float) -> bool:
    """Whether this machine's memory, used or not, is as large as this many bytes."""
    if size <= ALWAYS_AVAILABLE:
        return True
    import psutil

    return size <= psutil.virtual_memory().total


def require_memory(needed: float, task: str, advice: str) -> None:
    """Raise if ``task`` needs more bytes than are available."""
    if needed > ALWAYS_AVAILABLE:
        import psutil

        available = psutil.virtual_memory().available
        if needed > available:
            raise InputError(
                f"{task} is too large for memory: it needs about {needed / 2**30:,.1f} GiB, and "
                f"{available / 2**30:,.1f} GiB is available; {advice}"
            )
