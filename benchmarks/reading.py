"""Reading tables, beside pandas on the same files: ``python -m benchmarks.reading``."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import polyad

TARGET = 2.0
"""The most time that ``polyad.read`` may take, as a multiple of pandas'."""


def study(samples, emission=100, excitation=50):
    values = np.random.default_rng(0).random((samples, emission, excitation)).round(6)
    coords = {
        "sample": [f"S{number:04}" for number in range(samples)],
        "emission": 300 + np.arange(emission) / 2,
        "excitation": 240 + 5 * np.arange(excitation),
    }
    return xr.DataArray(values, coords, tuple(coords), "value")


def long_table(folder, samples):
    study(samples).to_series().to_csv(path := folder / "long.csv")
    return path, lambda: pd.read_csv(path, index_col=[0, 1, 2])["value"].to_xarray()


def wide_table(folder, samples):
    study(samples).to_series().unstack().to_csv(path := folder / "wide.csv")
    return path, lambda: pd.read_csv(path, index_col=[0, 1]).to_numpy()


def one_file_a_sample(folder, samples):
    for own in study(samples, 250, 125):
        own.to_pandas().to_csv(folder / f"{own['sample'].item()}.csv")
    return folder, lambda: np.stack([pd.read_csv(f, index_col=0) for f in folder.iterdir()])


def workbook(folder, samples):
    study(samples // 10).to_series().unstack().to_excel(path := folder / "wide.xlsx")
    return path, lambda: pd.read_excel(path, index_col=[0, 1]).to_numpy()


LAYOUTS = (long_table, wide_table, one_file_a_sample, workbook)


def main():
    print(f"{'layout':20}{'cells':>10}{'Polyad':>9}{'pandas':>9}{'ratio':>7}  target {TARGET}")
    for layout in LAYOUTS:
        for samples in (20, 200):
            with tempfile.TemporaryDirectory() as folder:
                path, peer = layout(Path(folder), samples)
                cells = polyad.read(path).size
                runs = partial(polyad.read, path), peer
                ours, theirs = (min(timeit.repeat(run, number=1, repeat=3)) for run in runs)
            times = f"{ours:>8.3f}s{theirs:>8.3f}s{ours / theirs:>7.2f}"
            verdict = "met" if ours <= TARGET * theirs else "MISSED"
            print(f"{layout.__name__.replace('_', ' '):20}{cells:>10,}{times}  {verdict}")


if __name__ == "__main__":
    main()
