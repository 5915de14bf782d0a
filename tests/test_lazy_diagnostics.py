"""Diagnostics that refit a model give for a Dask array what they give in memory."""

import json
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import polyad
from polyad import Parafac
from polyad.cli import app
from polyad.simulate import planted

QUICK = {"starts": 2}


@pytest.fixture(autouse=True)
def never_loaded(monkeypatch):
    """No array counts as small enough to load."""
    monkeypatch.setattr("polyad.cells.ALWAYS_AVAILABLE", 0)
    with dask.config.set(scheduler="synchronous"):
        yield


def study(**settings):
    return planted((10, 9, 8), 2, **{"congruence": 0.3, "noise": 0.05, **settings}).data


def both(call, data):
    return call(data.chunk(mode_1=5)), call(data)


def test_cross_validation_has_the_same_folds_and_corrects_their_means():
    data = study() + np.random.default_rng(0).standard_normal((9, 8))
    model = Parafac(2, preprocess="center")
    lazy, loaded = both(lambda own: polyad.cross_validate(model, own, folds=3, **QUICK), data)
    assert lazy.table["cells"].tolist() == loaded.table["cells"].tolist()
    np.testing.assert_allclose(lazy.table["press"], loaded.table["press"], rtol=1e-2)
    joint = polyad.cross_validate(Parafac(2, offsets=[(1, 2)]), data, folds=3, **QUICK)
    assert lazy.press == pytest.approx(joint.press, rel=0.03)


def test_choose_rank_and_its_halves():
    lazy, loaded = both(lambda own: polyad.choose_rank(Parafac(1), own, [2, 3], **QUICK), study())
    assert lazy.rank == 2 and not lazy.skipped and lazy.fit.reconstruct().chunks
    pd.testing.assert_series_equal(lazy.table.loc[2], loaded.table.loc[2], rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "missing"), [(Parafac(2), 0), (Parafac(2), 0.1), (Parafac(2, preprocess="center"), 0)]
)
def test_intervals(model, missing):
    def call(data):
        if model.preprocess:
            return polyad.jackknife(model, data, groups=4, **QUICK)
        return polyad.bootstrap(model, data, resamples=10, **QUICK)

    lazy, loaded = (own.table["standard_error"] for own in both(call, study(missing=missing)))
    np.testing.assert_allclose(lazy, loaded, atol=0.02 * loaded.max())


def test_find_dependencies():
    data = study(dependencies={0: polyad.groups([2])}, noise=0.01)
    settings = {"modes": 0, "weights": np.linspace(1, 2, 8)[None, None], "progress": False}
    lazy, loaded = both(lambda own: polyad.find_dependencies(own, 2, **settings, **QUICK), data)
    assert lazy[0].structure == "mode_0 2"
    assert lazy[0].loss == pytest.approx(loaded[0].loss, rel=1e-6)


@pytest.mark.parametrize("interferents", [0, 1])
def test_prediction(interferents):
    truth = planted((10, 9, 8), 2, congruence=0.3, noise=0.001)
    calibration = polyad.calibrate(Parafac(2).fit(truth.data), truth.loadings[0].values)
    new = truth.data + interferents * planted((10, 9, 8), 1, seed=5).data
    lazy, loaded = both(lambda own: calibration.predict(own, interferents=interferents), new)
    xr.testing.assert_allclose(lazy, loaded, atol=1e-4)


def test_weighted_centring_makes_no_array_of_the_whole_size():
    data = da.random.default_rng(0).random((400, 50, 50), chunks=(20, 50, 50))
    cells = Parafac(1).placed_cells(data, np.linspace(1, 2, 400)[:, None, None])
    tracemalloc.start()
    polyad.Center().learn(cells, 0, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 2


@pytest.mark.parametrize("command", ["rank", "predict", "info"])
def test_commands_stream_large_files(command, tmp_path, monkeypatch):
    data, path, saved = study().rename("X"), tmp_path / "data.zarr", tmp_path / "fit.nc"
    data.chunk(mode_1=5).to_zarr(path, consolidated=False)
    Parafac(2).fit(data, **QUICK).save(saved)
    given = {"rank": [path, "-r", "1", "--starts", "1"], "predict": [saved, path], "info": [path]}

    def table():
        result = CliRunner().invoke(app, [command, *map(str, given[command]), "--json"])
        return pd.DataFrame(json.loads(result.stdout)["arrays" if command == "info" else "table"])

    loaded = table()
    monkeypatch.setattr("polyad.cli.placing.ALWAYS_AVAILABLE", 0)
    monkeypatch.setattr("polyad.io.netcdf._loaded", lambda _: pytest.fail("the array was loaded"))
    pd.testing.assert_frame_equal(table(), loaded, rtol=1e-3)
