"""Reading and correcting EEMs, against what pandas.read_csv needs for the EEM files alone."""

import contextlib
import io
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from polyad import eem
from polyad.cli import app

SAMPLES, SHAPE = 500, (250, 125)


def with_pandas(study: Path) -> None:
    """Parse the EEM files, and nothing more."""
    for path in (study / "eems").rglob("*.csv"):
        pd.read_csv(path)


def with_library(study: Path) -> None:
    """Read every file of the study, and apply every correction."""
    samples, blanks = eem.split_blanks(eem.read(study / "eems"))
    eem.correct(
        samples,
        blanks=blanks,
        absorbance=eem.read_absorbance(study / "absorbance"),
        emission_correction=eem.read_correction(study / "corrections" / "emission.csv"),
        excitation_correction=eem.read_correction(study / "corrections" / "excitation.csv"),
        dilutions=eem.read_dilutions(study / "dilutions.csv"),
    )


def with_command(study: Path) -> None:
    """The same through the command, which also computes the indices and writes its files."""
    with contextlib.redirect_stdout(io.StringIO()):
        app(["eem", str(study), "-o", str(study / "study.nc")], standalone_mode=False)


def seconds(jobs: list[tuple[Callable[[Path], None], Path]]) -> list[float]:
    """The best of three runs of each job, taken in turn."""
    best = [float("inf")] * len(jobs)
    for _ in range(3):
        for i, (job, study) in enumerate(jobs):
            began = time.perf_counter()
            job(study)
            best[i] = min(best[i], time.perf_counter() - began)
    return best


def peak_bytes(study: Path) -> int:
    """The most memory that the library holds at once."""
    tracemalloc.start()
    with_library(study)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def report() -> bool:
    """Print the table, and say whether every limit was kept."""
    with tempfile.TemporaryDirectory() as folder:
        large, small = (
            eem.write_example(Path(folder, str(n)), n, shape=SHAPE)
            for n in (SAMPLES, SAMPLES // 10)
        )
        jobs = [(job, large) for job in (with_pandas, with_library, with_command)]
        peer, library, command, tenth = seconds([*jobs, (with_library, small)])
        memory = peak_bytes(large) / peak_bytes(small)
    rows = {
        "`pandas.read_csv`, seconds": (peer, None),
        "`eem.read` and `eem.correct`, seconds": (library, None),
        "The same, against pandas": (library / peer, 2),
        "`polyad eem`, with indices and writing, against pandas": (command / peer, None),
        "Time for ten times the samples": (library / tenth, 10),
        "Memory for ten times the samples": (memory, 10),
    }
    print(f"| {SAMPLES} EEMs of {SHAPE[0]} × {SHAPE[1]} | Measured | Limit |\n|---|---|---|")
    for name, (measured, limit) in rows.items():
        print(f"| {name} | {measured:.2f} | {limit or ''} |")
    return all(limit is None or measured <= limit for measured, limit in rows.values())


if __name__ == "__main__":
    sys.exit(not report())
