"""Count the passes, memory and traffic of fits to a chunked array on disk.

``python -m benchmarks.streaming`` fits 8 GB. ``--size 300`` is a quicker one of 0.2 GB, and
``--workers 2`` runs on a cluster of processes and counts the bytes that travel.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np

import polyad

MOST_PASSES, MOST_GIGABYTES = 12, 1.5
CHUNK_CELLS, RANK, NOISE = 2**23, 10, 0.1
CASES = {
    "complete": (polyad.Parafac(RANK), None),
    "non-negative": (polyad.Parafac(RANK, constraints="nonneg"), None),
    "autoscaled": (polyad.Parafac(RANK, preprocess="autoscale"), None),
    "shared-gaps": (polyad.Parafac(RANK), "shared"),
    "random-gaps": (polyad.Parafac(RANK), "random"),
}


class Slabs:
    """A cube in a raw file, with 20% missing if there are ``gaps``. Every read is logged."""

    dtype, ndim = np.dtype(float), 3

    def __init__(self, folder: Path, size: int, gaps: str | None) -> None:
        self.folder, self.shape, self.gaps = folder, (size,) * 3, gaps

    def __getitem__(self, where: tuple[slice, ...]) -> np.ndarray:
        size, (top, end, _) = self.shape[0], where[0].indices(self.shape[0])
        slabs = np.fromfile(
            self.folder / "cube", float, (end - top) * size**2, "", 8 * top * size**2
        )
        slabs = slabs.reshape(-1, size, size)
        if self.gaps == "shared":
            slabs[:, abs(np.arange(size)[:, None] - np.arange(size)) < 0.106 * size] = np.nan
        elif self.gaps:
            slabs[np.random.default_rng(top).integers(5, size=slabs.shape, dtype="u1") == 0] = (
                np.nan
            )
        with (self.folder / "reads").open("a") as log:
            log.write(f"{end - top}\n")
        return slabs


def write(folder: Path, size: int) -> None:
    """Non-negative loadings with a congruence of about 0.6, and normal noise."""
    rng = np.random.default_rng(0)
    a, b, c = abs(rng.standard_normal((3, size, RANK)))
    power = ((a.T @ a) * (b.T @ b) * (c.T @ c)).sum() / size**3
    spread = np.sqrt(NOISE / (1 - NOISE) * power)
    with (folder / "cube").open("wb") as file:
        for scores in a:
            file.write(((b * scores) @ c.T + spread * rng.standard_normal((size, size))).tobytes())


def measure(folder: Path, size: int, case: str, workers: int) -> tuple[float, ...]:
    """The passes, seconds, peak gigabytes and loss of one fit, and its bytes on the network."""
    model, gaps = CASES[case]
    chunks = (max(1, CHUNK_CELLS // size**2), -1, -1)
    data = da.from_array(Slabs(folder, size, gaps), chunks, name=False, meta=np.empty((0, 0, 0)))
    if workers:
        from distributed import Client

        client = Client(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
    (folder / "reads").write_text("")
    began, before = time.perf_counter(), loopback_bytes()
    fit = model.fit(data, progress=False)
    took, sent = time.perf_counter() - began, loopback_bytes() - before
    if workers:
        client.close()
    passes = sum(map(int, (folder / "reads").read_text().split())) / size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return passes, took, peak, fit.loss, sent


def loopback_bytes() -> int:
    import psutil

    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def in_memory(folder: Path, size: int, case: str) -> float:
    model, gaps = CASES[case]
    slabs, height = Slabs(folder, size, gaps), max(1, CHUNK_CELLS // size**2)
    data = np.concatenate([slabs[slice(top, top + height),] for top in range(0, size, height)])
    return model.fit(data, progress=False).loss


def apart(function, *arguments):
    """The result from a fresh process, whose peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["complete"], help=", ".join(CASES))
    parser.add_argument("--size", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--compare", action="store_true", help="also fit the array in memory")
    given, passed = parser.parse_args(), True
    print(f"{given.size}³, {8 * given.size**3 / 1e9:.2g} GB, rank {RANK}, ten starts")
    print("| Case | Passes | Seconds | Peak GB | Network MB a pass | Loss / in memory − 1 |")
    with TemporaryDirectory() as name:
        write(folder := Path(name), given.size)
        for case in given.cases:
            passes, took, peak, loss, sent = apart(measure, folder, given.size, case, given.workers)
            excess = loss / apart(in_memory, folder, given.size, case) - 1 if given.compare else 0
            traffic = f"{sent / passes / 1e6:.1f}" if given.workers else ""
            compared = f"{excess:.0e}" if given.compare else ""
            print(
                f"| {case} | {passes:g} | {took:.1f} | {peak:.2f} | {traffic} | {compared} |",
                flush=True,
            )
            passed &= abs(excess) <= 1e-6
            passed &= case != "complete" or (passes <= MOST_PASSES and peak <= MOST_GIGABYTES)
    print(f"The limits for a complete array: {MOST_PASSES} passes and {MOST_GIGABYTES} GB")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
