"""Every command in a new process, beside a script that does the same with the fastest peer.

python -m benchmarks.commands [--shapes NAME,...] [--limit SECONDS] [TASK ...]

A peer makes one default call and writes nothing; Polyad runs ten starts and writes its report and
tables. Where there is no peer, the script only loads the data. Workbooks get a tenth of the
samples.
"""

import argparse
import compileall
import json
import subprocess
import sys
import tempfile
import time
import warnings
from math import prod
from pathlib import Path

import tomlkit
import xarray as xr

import polyad
from benchmarks.corners import MODELS, SHAPES, array
from benchmarks.reading import FORMATS, study

LOAD = "import h5py, numpy as np; X = h5py.File(path)['X'][...]\n"
TENSORLY = (
    f"{LOAD}import tensorly.decomposition as tl\n"
    "mask = ~np.isnan(X) if np.isnan(X).any() else None; X = np.nan_to_num(X)\n"
)
NO_PEER = "loading alone", LOAD
PEERS = {
    "Parafac": ("TensorLy", TENSORLY + "tl.parafac(X, rank, mask=mask)"),
    "non-negative": ("TensorLy", TENSORLY + "tl.non_negative_parafac(X.clip(0), rank, mask=mask)"),
    "unimodal": ("TensorLy", TENSORLY + "tl.constrained_parafac(X, rank, unimodality={1: True})"),
    "smooth": ("TensorLy", TENSORLY + "tl.constrained_parafac(X, rank, smoothness={1: 0.1})"),
    "closure": ("TensorLy", TENSORLY + "tl.constrained_parafac(X, rank, simplex={0: 1})"),
    "Tucker": ("TensorLy", TENSORLY + "tl.tucker(X, [rank] * X.ndim, mask=mask)"),
    "Parafac2": ("TensorLy", TENSORLY + "tl.parafac2(X, rank)"),
    "Mcr": (
        "pyMCR",
        LOAD + "from pymcr.mcr import McrAR; X = X.reshape(-1, X.shape[-1])\n"
        "McrAR().fit(X, ST=np.random.default_rng(0).random((rank, X.shape[1])))",
    ),
    "Shifted": (
        "tensortools",
        LOAD + "from tensortools.cpwarp import fit_shifted_cp\n"
        "fit_shifted_cp(X.swapaxes(1, 2).copy(), rank, max_shift_axis0=0.15)",
    ),
    "rank": ("TensorLy", TENSORLY + "for r in (-1, 0, 1): tl.parafac(X, rank + r, mask=mask)"),
    "info": ("xarray", FORMATS["netCDF"][3]),
    "eem": (
        "pandas, parsing alone",
        "import pandas, pathlib; [pandas.read_csv(f) for f in pathlib.Path(path).rglob('*.csv')]",
    ),
}
PEERS["fit --no-report"] = PEERS["Parafac"]
ON_A_FIT = {
    "fit --no-report": "fit {data} --rank {rank} --no-report",
    "rank": "rank {data} --ranks {fewer}-{more}",
    "audit": "audit {data} --rank {rank}",
    "calibrate": "calibrate fit.nc y.nc",
    "predict": "predict fit.nc {data}",
    "report": "report fit.nc {data}",
    "info": "info {data}",
}
TASKS = {
    **{name: f"fit, {name}" for name in MODELS},
    **{name: name for name in (*ON_A_FIT, "eem")},
    **{name: f"info, {name}" for name in FORMATS if name != "netCDF"},
}


def prepared(task, shape, folder):
    """Write what a task reads. Returns the command's arguments, and the peer's file."""
    sizes, rank, missing = SHAPES[shape]
    if task in FORMATS:
        file, write, *_ = FORMATS[task]
        samples = -(-sizes[0] // 10) if "Excel" in task else sizes[0]
        write(study((samples, sizes[1], prod(sizes[2:]))), folder / file)
        return f"info {file}", file
    if task == "eem":
        polyad.eem.write_example(folder / "study", sizes[0])
        return "eem study", "study"
    data = array(sizes, rank, missing, task)
    data.to_netcdf(folder / "data.nc", engine="h5netcdf")
    if task in MODELS:
        description = json.loads(json.dumps(MODELS[task](rank).to_dict()))
        (folder / "model.toml").write_text(tomlkit.dumps(description))
        return "fit data.nc --model model.toml", "data.nc"
    fit = polyad.Parafac(rank).fit(data, progress=False)
    fit.save(folder / "fit.nc")
    known = xr.DataArray(fit.scores.values, dims=(data.dims[0], "analyte"), name="Y")
    known.to_netcdf(folder / "y.nc", engine="h5netcdf")
    line = ON_A_FIT[task].format(data="data.nc", rank=rank, fewer=rank - 1, more=rank + 1)
    return line, "data.nc"


def seconds(arguments, folder, limit):
    """The time of a new Python process, or why there is none."""
    began = time.perf_counter()
    try:
        done = subprocess.run(
            [sys.executable, *arguments], cwd=folder, capture_output=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        return f"over {limit:g}"
    if done.returncode:
        return "refused" if done.stderr.startswith(b"Error: ") else "failed"
    return f"{time.perf_counter() - began:.2f}"


def peer_of(task):
    return FORMATS[task][2:] if task in FORMATS else PEERS.get(task, NO_PEER)


def cells(task, shape, limit, known):
    """Polyad's time and the peer's. ``known`` keeps those of the peers that several tasks share."""
    program = peer_of(task)[1]
    with tempfile.TemporaryDirectory() as folder:
        line, file = prepared(task, shape, Path(folder))
        ours = seconds(["-m", "polyad", *line.split()], folder, limit)
        if (program, shape) not in known:
            script = f"path, rank = {file!r}, {SHAPES[shape][1]}\n{program}"
            known[program, shape] = seconds(["-c", script], folder, limit)
    return ours, known[program, shape]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--limit", type=float, default=10.0)
    parser.add_argument("--shapes", type=lambda text: text.split(","), default=list(SHAPES)[:2])
    given, known = parser.parse_args(), {}
    if unknown := {*given.tasks} - {*TASKS} | {*given.shapes} - {*SHAPES}:
        parser.error(f"there is no task or shape {min(unknown)!r}")
    # As after installing and a first run: the bytecode and Numba's kernels are cached.
    compileall.compile_dir(Path(polyad.__file__).parent, quiet=1)
    for task in MODELS.keys() & given.tasks:
        with warnings.catch_warnings(action="ignore"):
            MODELS[task](3).fit(array(*SHAPES["usual"], task), max_iter=20, progress=False)
    print("| Seconds |", " | ".join(f"{shape} | peer" for shape in given.shapes), "| Peer |")
    print("|---" * (2 + 2 * len(given.shapes)) + "|")
    for task in given.tasks:
        times = [own for shape in given.shapes for own in cells(task, shape, given.limit, known)]
        print(f"| {TASKS[task]} |", " | ".join(times), f"| {peer_of(task)[0]} |", flush=True)


if __name__ == "__main__":
    main()
