"""From paths to tables: files, lists, folders, patterns and worksheets."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from polyad.errors import InputError
from polyad.files import PathLike, reading
from polyad.io.delimited import Table, read_table
from polyad.io.layout import Layout
from polyad.io.suffixes import TEXT, WORKBOOKS
from polyad.io.tabular.levels import natural_order
from polyad.io.workbook import sheet_tables

Paths = PathLike | Iterable[PathLike]

MAX_BYTES = 2**27
MAX_FILES = 100_000
SUFFIXES = (*TEXT, ".prn", *WORKBOOKS)


@dataclass(frozen=True)
class Source:
    """A text file, or one sheet of a workbook that has several."""

    path: Path
    sheet: str | None = None

    @property
    def name(self) -> str:
        """The name of the sample that it holds."""
        return self.path.stem if self.sheet is None else self.sheet

    def __str__(self) -> str:
        return str(self.path) + ("" if self.sheet is None else f", sheet {self.sheet!r}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Errors in the block name this source, and keep their kind."""
        try:
            yield
        except InputError as error:
            raise type(error)(f"{self}: {error}") from None


def files(paths: Paths) -> list[Path]:
    """The files that are meant, each once. Those of a folder or pattern are in natural order."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(given, Iterable):
        raise InputError(f"give a file, a folder, a pattern or a list of them, not {paths!r}")
    found: dict[str, Path] = {}
    for item in given:
        if not isinstance(item, str | os.PathLike):
            raise InputError(f"{item!r} is not a path")
        for path in _expanded(Path(item).expanduser()):
            found.setdefault(os.path.abspath(path), path)  # noqa: PTH100
    if not found:
        raise InputError("no file was given")
    return list(found.values())


def _expanded(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    matches = [path] if path.is_dir() else map(Path, glob.iglob(str(path), recursive=True))  # noqa: PTH207
    every = (file for own in matches for file in (_walk(own) if own.is_dir() else [own]))
    found = list(islice(every, MAX_FILES + 1))
    if len(found) > MAX_FILES:
        raise InputError(f"{path} holds more than {MAX_FILES:,} files, which is the limit")
    if not found:
        kinds = f"the folder holds no file that ends in {', '.join(SUFFIXES)}"
        raise InputError(f"{path}: {kinds if path.is_dir() else 'no such file or folder'}")
    return sorted(found, key=lambda file: list(map(natural_order, file.parts)))


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        for name in names:
            if name.lower().endswith(SUFFIXES) and not name.startswith((".", "~$")):
                yield Path(parent, name)


def tables(
    paths: Sequence[Path], decimal: str | None = None, encoding: str | None = None
) -> Iterator[tuple[Source, Table]]:
    """Each file's table, or each sheet's."""
    encoding = Layout.of({"encoding": encoding}).encoding
    for path in paths:
        with reading(path, "a table"):
            if path.suffix.lower() in WORKBOOKS:
                found = sheet_tables(path, Layout(decimal=decimal))
            else:
                found = {"": read_table(path, decimal=decimal, encoding=encoding, limit=MAX_BYTES)}
            if not found:
                raise InputError("the workbook holds no numbers")
        for sheet, table in found.items():
            yield Source(path, sheet if len(found) > 1 else None), table


def folders(sources: Sequence[Source]) -> list[str]:
    """The folder of each source, from the nearest one that holds them all."""
    parents = {own: own.resolve() for own in {source.path.parent for source in sources}}
    root = os.path.commonpath(list(parents.values()))
    relative = {own: full.relative_to(root).as_posix() for own, full in parents.items()}
    return [relative[source.path.parent] for source in sources]


def distinct_names(sources: Sequence[Source], names: Sequence[str]) -> list[str]:
    """The names, with the folder, and then the file, before those that would be the same."""
    places, result = folders(sources), list(names)
    for with_file in (False, True):
        counts = Counter(result)
        for i, source in enumerate(sources):
            if counts[result[i]] > 1:
                parts = [places[i], source.path.name if with_file else ".", names[i]]
                result[i] = "/".join(part for part in parts if part != ".")
    return result
