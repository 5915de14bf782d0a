"""Write files whole or not at all, and give read errors the name of their file."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from polyad.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary path that takes the place of ``path`` once the block has succeeded."""
    path = Path(path).expanduser().resolve()
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def reading(path: PathLike, kind: str, *, folder: bool = False) -> Iterator[Path]:
    """An existing file. Whatever goes wrong in the block is reported as a fault of that file."""
    path = Path(path).expanduser()
    if not (path.is_file() or (folder and path.is_dir())):
        raise InputError(
            f"{path}: {'this is a folder, not a file' if path.is_dir() else 'no such file'}"
        )
    try:
        yield path
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:
        # Each library has its own exceptions for a damaged file.
        reason = str(error).strip().splitlines() or [type(error).__name__]
        raise InputError(f"{path} cannot be read as {kind}: {reason[0]}") from error
