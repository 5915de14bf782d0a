"""Every model, constraint and diagnostic on shapes of all kinds, beside one pass over the data.

python -m benchmarks.corners [--limit SECONDS] [--shapes NAME,...] [commands | TASK ...]
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import tomlkit
import xarray as xr

import polyad
from polyad import Mcr, Parafac, Parafac2, Paralind, Paratuck2, Shifted, Tucker, Warped
from polyad.linalg import khatri_rao

SHAPES = {
    "usual": ((30, 50, 24), 3, 0.0),
    "ten times": ((300, 50, 24), 3, 0.0),
    "tall": ((2500, 16, 9), 3, 0.0),
    "flat": ((8, 300, 150), 3, 0.0),
    "five-way": ((12, 20, 8, 7, 6), 3, 0.0),
    "rank 30": ((60, 120, 50), 30, 0.0),
    "60% missing": ((30, 50, 24), 3, 0.6),
}
DRIFT = {"along": 1, "by": 0, "synchronized": True}
MODELS = {
    "Parafac": Parafac,
    "non-negative": lambda r: Parafac(r, constraints="nonneg"),
    "unimodal": lambda r: Parafac(r, constraints={1: ["nonneg", "unimodal"]}),
    "smooth": lambda r: Parafac(r, constraints={1: polyad.Smooth(knots=min(3 * r, 60))}),
    "closure": lambda r: Parafac(r, constraints={0: ["nonneg", "closure"]}),
    "orthogonal": lambda r: Parafac(r, constraints={2: "orthogonal"}),
    "autoscaled": lambda r: Parafac(r, preprocess="autoscale"),
    "offsets": lambda r: Parafac(r, offsets=[(1,)]),
    "ordinal": lambda r: Parafac(r, scaling=polyad.OptimalScaling("ordinal", within=2)),
    "Paralind": lambda r: Paralind({0: polyad.groups([2] + [1] * (r - 2))}),
    "Tucker": Tucker,
    "Paratuck2": lambda r: Paratuck2((r, r)),
    "Parafac2": Parafac2,
    "Mcr": Mcr,
    "Shifted": lambda r: Shifted(r, **DRIFT),
    "Warped": lambda r: Warped(r, **DRIFT),
}
OF_DATA = {
    "choose_rank": lambda m, x: polyad.choose_rank(m, x, range(m.rank - 1, m.rank + 2)),
    "split_half": polyad.split_half,
    "cross_validate": polyad.cross_validate,
    "jackknife": polyad.jackknife,
    "bootstrap": polyad.bootstrap,
    "find_dependencies": lambda m, x: polyad.find_dependencies(x, m.rank),
    "audit": polyad.audit,
}
OF_FIT = {
    "uniqueness": lambda fit, x, _: polyad.uniqueness(fit),
    "core_consistency": lambda fit, x, _: polyad.core_consistency(fit, x),
    "outliers": lambda fit, x, _: polyad.outliers(fit, x),
    "project": lambda fit, x, _: fit.project(x),
    "export": lambda fit, x, folder: polyad.export(fit, folder / "fit.xlsx"),
    "report": lambda fit, x, folder: polyad.report(fit, x, folder / "report.html"),
}


def array(shape, rank, missing, task):
    """Peaks along the second mode that suit the task's model, with 3% noise."""
    rng = np.random.default_rng(1)
    factors = [rng.random((rank, size)) ** 2 for size in shape]
    if task == "closure":
        factors[0] /= factors[0].sum(axis=0)
    if task == "orthogonal":
        factors[2] = np.linalg.qr(factors[2].T)[0].T
    if task == "Paralind":
        factors[0][1] = factors[0][0]
    width = shape[1] / (rank + 3)
    drifts = task in ("Parafac2", "Mcr", "Shifted", "Warped")
    delays = drifts * width * rng.uniform(-0.4, 0.4, (shape[0], 1, 1))
    distance = (np.arange(shape[1])[:, None] - delays) / width - np.arange(2, rank + 2)
    peaks = np.exp(-2 * distance**2) * factors[0].T[:, None]
    values = (peaks @ khatri_rao(factors[2:])).reshape(shape)
    values += 0.03 * values.std() * rng.standard_normal(shape)
    return xr.DataArray(np.where(rng.random(shape) < missing, np.nan, values), name="X")


def one_pass(data, rank):
    """The time of one product of the array with a matrix of the model's width."""
    matrix = np.nan_to_num(data.values).reshape(-1, data.shape[-1])
    other = np.ones((data.shape[-1], rank))
    return min(timed(lambda: matrix @ other, 1) for _ in range(9))


class TooSlowError(BaseException):
    """Passes the handlers that a fit has for Ctrl-C and for faults."""


def timed(call, limit):
    def stop(*_):
        raise TooSlowError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        began = time.perf_counter()
        call()
        return time.perf_counter() - began
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def call_of(task, data, rank, folder):
    if task in MODELS:
        return lambda: MODELS[task](rank).fit(data, progress=False)
    if task in OF_DATA:
        return lambda: OF_DATA[task](Parafac(rank), data)
    fit = Parafac(rank).fit(data, progress=False)
    return lambda: OF_FIT[task](replace(fit), data, folder)  # A copy remembers no verdict.


def cell(task, shape, limit, folder):
    sizes, rank, missing = SHAPES[shape]
    try:
        call = call_of(task, array(sizes, rank, missing, task), rank, folder)
        # The first shape also pays for imports and compiling.
        took = timed(call, 10 * limit if shape == "usual" else limit)
        return f"{min(took, timed(call, limit)) if took < 3 or shape == 'usual' else took:.3g}"
    except TooSlowError:
        return f"over {limit:g}"
    except polyad.InputError:
        return "refused"


def commands(folder):
    """`polyad fit`, with its report and tables, in a new process."""
    print("| Model | usual | ten times |\n|---|---|---|")
    for task in ("Parafac", "ordinal", "Paralind", "Tucker", "Parafac2", "Mcr", "Shifted"):
        times = []
        for sizes, rank, _ in list(SHAPES.values())[:2]:
            array(sizes, rank, 0.0, task).to_netcdf(folder / "data.nc", engine="h5netcdf")
            description = json.loads(json.dumps(MODELS[task](rank).to_dict()))
            (folder / "model.toml").write_text(tomlkit.dumps(description))
            line = [sys.executable, "-m", "polyad", "fit", "data.nc", "--model", "model.toml"]
            began = time.perf_counter()
            subprocess.run(line, cwd=folder, check=True, capture_output=True)
            times.append(f"{time.perf_counter() - began:.1f}")
        print(f"| {task} |", " | ".join(times), "|", flush=True)


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*MODELS, *OF_DATA, *OF_FIT])
    parser.add_argument("--limit", type=float, default=10.0)
    parser.add_argument("--shapes", type=lambda text: text.split(","), default=list(SHAPES))
    given = parser.parse_args()
    if given.tasks == ["commands"]:
        return commands(folder)
    warnings.simplefilter("ignore")
    print("| Seconds |", " | ".join(given.shapes), "|\n|---" + "|---" * len(given.shapes) + "|")
    passes = [one_pass(array(*SHAPES[name], ""), SHAPES[name][1]) for name in given.shapes]
    print("| one pass |", " | ".join(f"{own:.5f}" for own in passes), "|")
    for task in given.tasks:
        cells = [cell(task, shape, given.limit, folder) for shape in given.shapes]
        print(f"| {task} |", " | ".join(cells), "|", flush=True)
    return None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
