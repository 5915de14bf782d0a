"""What a user waits for, each in a new process, and the memory of a large fit."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.tasks import DATA, TASKS

POLYAD = str(Path(sys.executable).with_name("polyad"))
FIA_MODEL = str(Path(__file__).resolve().parents[1] / "examples" / "fia.toml")


def seconds(command: list[str], folder: str, cold: bool = False) -> float:
    """The time of one command. ``cold`` hides Numba's and Matplotlib's caches from it."""
    with tempfile.TemporaryDirectory() as empty:
        caches = {"NUMBA_CACHE_DIR": empty, "MPLCONFIGDIR": empty} if cold else {}
        began = time.perf_counter()
        subprocess.run(
            command, check=True, capture_output=True, cwd=folder, env=os.environ | caches
        )
        return time.perf_counter() - began


def report() -> bool:
    """Print the table, and say whether every limit was kept."""
    large = TASKS["large"].data()
    tracemalloc.start()
    TASKS["large"].model.fit(large)
    share = tracemalloc.get_traced_memory()[1] / large.nbytes
    tracemalloc.stop()
    commands = {
        "`polyad --help`": ([POLYAD, "--help"], False, 0.3),
        "`import polyad`": ([sys.executable, "-c", "import polyad"], False, 1),
        "`polyad demo`, first run after installing": ([POLYAD, "demo"], True, 10),
        "`polyad demo`, later runs": ([POLYAD, "demo"], False, None),
        "`polyad fit` of the large task": ([POLYAD, "fit", "large.npy", "-r", "10"], False, None),
    }
    if DATA.is_dir():
        fia = [POLYAD, "fit", str(DATA / "fia.nc"), "--model", FIA_MODEL]
        commands["`polyad fit` with `examples/fia.toml`"] = (fia, False, None)
    print("\n| What a user waits for | Measured | Limit |\n|---|---|---|")
    kept = share < 0.5
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder) / "large.npy", large.values)
        for name, (command, cold, limit) in commands.items():
            taken = median(seconds(command, folder, cold) for _ in range(3))
            kept &= limit is None or taken < limit
            print(f"| {name} | {taken:.2f} s | {f'{limit} s' if limit else ''} |", flush=True)
    print(f"| Extra memory on the large task | {share:.2f} of the array | 0.5 |")
    return kept
