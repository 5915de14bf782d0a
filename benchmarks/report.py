"""The time and size of the report on a large study, and what it adds to a small fit."""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import xarray as xr

import polyad

SAMPLES, SHAPE, RANK = 500, (250, 125), 5


def study(samples: int, shape: tuple[int, int] = SHAPE) -> tuple[polyad.Fit, xr.DataArray]:
    """Noisy EEMs with their scatter cut out, and their fit."""
    rng = np.random.default_rng(0)
    emission, excitation = np.linspace(280, 580, shape[0]), np.linspace(240, 450, shape[1])
    spectra = [
        np.exp(-0.5 * ((axis[:, None] - np.linspace(*peaks, RANK)) / 25) ** 2)
        for axis, peaks in ((emission, (340, 500)), (excitation, (260, 390)))
    ]
    values = np.einsum("ir,jr,kr->ijk", rng.random((samples, RANK)), *spectra, optimize=True)
    values += rng.normal(0, 0.005, values.shape)
    values[:, emission[:, None] < excitation + 15] = np.nan
    names = [f"river{number}" for number in range(samples)]
    data = xr.DataArray(values, {"sample": names, "emission": emission, "excitation": excitation})
    return polyad.Parafac(RANK, constraints="nonneg").fit(data, starts=2, progress=False), data


def cost(fit: polyad.Fit, data: xr.DataArray) -> np.ndarray:
    """The seconds of the best of two reports, and the megabytes of the page and of peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        page, seconds = Path(folder, "report.html"), []
        for _ in range(2):
            began = time.perf_counter()
            polyad.report(fit, data, page)
            seconds.append(time.perf_counter() - began)
        tracemalloc.start()
        polyad.report(fit, data, page)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([min(seconds), page.stat().st_size / 1e6, peak / 1e6])


def report() -> bool:
    """Print the table, and say whether every limit was kept."""
    small, tenth, large = (cost(*study(*n)) for n in ((12, (50, 25)), (SAMPLES // 10,), (SAMPLES,)))
    growth = large / tenth
    rows = {
        "Seconds": (large[0], 10),
        "Megabytes of the page": (large[1], 10),
        "Megabytes of memory beside the data": (large[2], None),
        "Time for ten times the samples": (growth[0], 10),
        "Page for ten times the samples": (growth[1], 10),
        "Memory for ten times the samples": (growth[2], 10),
        "Seconds for 12 EEMs of 50 × 25": (small[0], None),
    }
    print(f"| The report on {SAMPLES} EEMs of {SHAPE[0]} × {SHAPE[1]} | Measured | Limit |")
    print("|---|---|---|")
    for name, (measured, limit) in rows.items():
        print(f"| {name} | {measured:.2f} | {limit or ''} |")
    return all(limit is None or measured <= limit for measured, limit in rows.values())


if __name__ == "__main__":
    sys.exit(not report())
