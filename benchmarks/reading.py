"""Every reader beside its peer on the same file: ``python -m benchmarks.reading [FORMAT ...]``."""

import sys
import tempfile
import timeit
from functools import partial
from math import prod
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import xarray as xr
from scipy.io import savemat

import polyad

USUAL = (20, 100, 50)
SHAPES = {
    "folder of CSV": (20, 250, 125),
    "Excel, wide": (2, 100, 50),
    "Excel, sheets": (2, 100, 50),
}
TABLE_LIMIT = 2.0
"""The most time that ``polyad.read`` may take for a large table, as a multiple of pandas'."""
GROWTH_LIMIT = 13.0
"""Ten times the cells no longer fit in the processor's caches, which slows the peers as well."""


def study(shape):
    """Random values of six digits, with labels."""
    values = np.random.default_rng(0).random(shape).round(6)
    coords = {
        "sample": [f"S{number:04}" for number in range(shape[0])],
        "emission": 300 + np.arange(shape[1]) / 2,
        "excitation": 240 + 5 * np.arange(shape[2]),
    }
    return xr.DataArray(values, coords, tuple(coords), "value")


def wide(data):
    return data.to_series().unstack()


def write_v73(data, path):
    with h5py.File(path, "w", userblock_size=512) as file:
        stored = file.create_dataset("X", data=data.values.T, compression="gzip")
        stored.attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_zarr(data, path):
    data = data.assign_coords(sample=data["sample"].astype(object))
    data.to_zarr(path, consolidated=False)


def write_folder(data, path):
    path.mkdir()
    for own in data:
        own.to_pandas().to_csv(path / f"{own['sample'].item()}.csv")


def write_sheets(data, path):
    with pd.ExcelWriter(path) as book:
        for own in data:
            own.to_pandas().to_excel(book, sheet_name=own["sample"].item())


# The file's name, its writer, the peer, and the peer's program, which reads ``path``.
FORMATS = {
    "netCDF": (
        "x.nc",
        lambda data, path: data.to_netcdf(path, engine="h5netcdf"),
        "xarray",
        "import xarray; xarray.load_dataarray(path, engine='h5netcdf')",
    ),
    "Zarr": (
        "x.zarr",
        write_zarr,
        "xarray",
        "import xarray; xarray.load_dataarray(path, engine='zarr', consolidated=False)",
    ),
    "npy": (
        "x.npy",
        lambda data, path: np.save(path, data),
        "NumPy",
        "import numpy; numpy.load(path)",
    ),
    "MATLAB v5": (
        "v5.mat",
        lambda data, path: savemat(path, {"X": data.values}, do_compression=True),
        "SciPy",
        "import scipy.io; scipy.io.loadmat(path)",
    ),
    "MATLAB v7.3": ("v73.mat", write_v73, "h5py", "import h5py; h5py.File(path)['X'][...].T"),
    "long CSV": (
        "long.csv",
        lambda data, path: data.to_series().to_csv(path),
        "pandas",
        "import pandas; pandas.read_csv(path, index_col=[0, 1, 2])['value'].to_xarray()",
    ),
    "wide CSV": (
        "wide.csv",
        lambda data, path: wide(data).to_csv(path),
        "pandas",
        "import pandas; pandas.read_csv(path, index_col=[0, 1]).to_numpy()",
    ),
    "folder of CSV": (
        "samples",
        write_folder,
        "pandas",
        "import numpy, pandas, pathlib; "
        "numpy.stack([pandas.read_csv(f, index_col=0) for f in pathlib.Path(path).iterdir()])",
    ),
    "Excel, wide": (
        "wide.xlsx",
        lambda data, path: wide(data).to_excel(path),
        "pandas",
        "import pandas; pandas.read_excel(path, index_col=[0, 1]).to_numpy()",
    ),
    "Excel, sheets": (
        "sheets.xlsx",
        write_sheets,
        "pandas",
        "import numpy, pandas; "
        "numpy.stack(list(pandas.read_excel(path, None, index_col=0).values()))",
    ),
}


def seconds(name, shape, timer):
    """The best of three times of Polyad and of the peer. Polyad must give the array back."""
    file, write, _, program = FORMATS[name]
    with tempfile.TemporaryDirectory() as folder:
        write(data := study(shape), path := Path(folder, file))
        np.testing.assert_allclose(polyad.read(path), data, rtol=1e-14)
        runs = partial(polyad.read, path), partial(exec, program, {"path": str(path)})
        rounds = [[timeit.timeit(run, timer=timer, number=1) for run in runs] for _ in range(3)]
    return np.min(rounds, axis=0)


def report(names, timer=timeit.default_timer) -> bool:
    """Print the table, and say whether every limit was kept."""
    kept = True
    print("| Format | Cells | Polyad, s | × peer | Ten times, s | × peer | Growth | Peer |")
    print("|---" * 8 + "|")
    for name in names:
        (samples, *matrix), peer = SHAPES.get(name, USUAL), FORMATS[name][2]
        usual, large = (seconds(name, (n, *matrix), timer) for n in (samples, 10 * samples))
        growth = large[0] / usual[0]
        times = " | ".join(f"{ours:.2g} | {ours / theirs:.1f}" for ours, theirs in (usual, large))
        print(
            f"| {name} | {samples * prod(matrix):,} | {times} | {growth:.1f} | {peer} |", flush=True
        )
        kept &= growth <= GROWTH_LIMIT and (peer != "pandas" or large[0] <= TABLE_LIMIT * large[1])
    return kept


if __name__ == "__main__":
    sys.exit(not report(sys.argv[1:] or FORMATS))
