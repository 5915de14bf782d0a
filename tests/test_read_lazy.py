"""Zarr, and arrays that stay on disk."""

import json
import pickle
import sys

import numpy as np
import pytest
import xarray as xr

import polyad

dask = pytest.importorskip("dask")
zarr = pytest.importorskip("zarr")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr")


@pytest.fixture
def data():
    values = np.random.default_rng(0).random((12, 20, 30))
    values[1, 2, 3] = np.nan
    coords = {"sample": [f"{n:03}" for n in range(12)], "nm": np.arange(20) * 2.5}
    return xr.DataArray(values, coords, ("sample", "nm", "time"), "X")


@pytest.mark.parametrize("kind", ["h5netcdf", "scipy", 2, 3])
def test_lazy_and_loaded_arrays_agree_with_what_was_written(kind, data, tmp_path):
    path = tmp_path / ("a.zarr" if isinstance(kind, int) else "a.nc")
    if isinstance(kind, int):
        data.to_dataset().to_zarr(path, zarr_format=kind, encoding={"X": {"chunks": (5, 7, 30)}})
    else:
        stored = {"chunksizes": (5, 7, 30)} if kind == "h5netcdf" else {}
        data.to_netcdf(path, engine=kind, encoding={"X": stored})
    with dask.config.set({"array.chunk-size": 8 * 5 * 15 * 30}):
        lazy = polyad.read(path, lazy=True)
    assert lazy.data.chunksize == ((3, 20, 30) if kind == "scipy" else (5, 14, 30))
    xr.testing.assert_equal(pickle.loads(pickle.dumps(lazy)).compute(), data)
    xr.testing.assert_equal(polyad.read(path), data)


@pytest.mark.parametrize("order", "CF")
def test_a_lazy_npy_file_travels_without_its_cells(order, data, tmp_path):
    np.save(tmp_path / "a.npy", np.asarray(data.values, ">f8", order))
    with dask.config.set({"array.chunk-size": 8 * 1200}):
        lazy = polyad.read(tmp_path / "a.npy", lazy=True)
    assert lazy.data.chunksize == ((2, 20, 30) if order == "C" else (12, 20, 5))
    assert len(pickle.dumps(lazy)) < data.nbytes / 10
    np.testing.assert_array_equal(lazy, data)


def test_a_bare_zarr_array_larger_than_memory_opens_lazily(tmp_path):
    path = tmp_path / "a.zarr"
    array = zarr.create_array(path, shape=(10**4,) * 3, chunks=(10, 100, 100), dtype="f8")
    array[0, 0, :2] = 3, 4
    assert polyad.read(path, lazy=True)[0, 0, :3].values.tolist() == [3, 4, 0]
    with pytest.raises(polyad.InputError, match="too large for memory.*lazy=True"):
        polyad.read(path)


def test_unwritten_cells_are_missing_in_a_lazy_array(data, tmp_path):
    data.fillna(9.969209968386869e36).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    xr.testing.assert_equal(polyad.read(tmp_path / "a.nc", lazy=True).compute(), data)


def test_a_pickled_zarr_array_is_refused(data, tmp_path):
    data["sample"] = data["sample"].astype(object)
    data.to_dataset().to_zarr(tmp_path / "a.zarr", zarr_format=2)
    header = tmp_path / "a.zarr/sample/.zarray"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"compressor": {"id": "pickle"}}))
    with pytest.raises(polyad.InputError, match="'sample' is pickled"):
        polyad.read(tmp_path / "a.zarr")


@pytest.mark.parametrize("module", ["zarr", "dask.array"])
def test_a_missing_extra_is_named(module, data, tmp_path, monkeypatch):
    data.to_zarr(tmp_path / "a.zarr")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(polyad.InputError, match=r"polyad\[dask\]"):
        polyad.read(tmp_path / "a.zarr", lazy=True)
