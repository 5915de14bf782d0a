"""MATLAB files: each generation is parsed to the same values, which are then given labels."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from polyad.io.entry import Entry
from polyad.io.layout import Layout
from polyad.io.matlab.v5 import read_v4, read_v5
from polyad.io.matlab.v73 import read_v73
from polyad.io.matlab.workspace import entries


@contextmanager
def matlab_entries(file: Path, layout: Layout) -> Iterator[dict[str, Entry]]:
    """The arrays of a ``.mat`` file."""
    import h5py
    from scipy.io.matlab import matfile_version

    generation, _ = matfile_version(str(file), appendmat=False)
    with ExitStack() as stack:
        if generation == 2:
            variables = read_v73(stack.enter_context(h5py.File(file, "r")))
        else:
            variables = (read_v5 if generation else read_v4)(file)
        yield entries(variables, layout)
