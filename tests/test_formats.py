"""Files written by released versions. They are never regenerated, and must keep opening whole."""

import numpy as np
import pytest
from helpers import H17, H19, ROOT

import polyad

FORMATS = ROOT / "tests" / "formats"


@pytest.mark.parametrize("name", ["fit-1.nc", "calibration-1.nc"])
def test_fit_format_1(name):
    saved = polyad.load(FORMATS / name)
    fit = getattr(saved, "fit", saved)
    assert fit.model == polyad.Paralind(
        {"sample": polyad.Pattern([[1, 0, 1], [0, 1, np.nan]], nonneg=True)},
        constraints={"time": polyad.Fixed([0.25] + [np.nan] * 6, components=0)},
        algorithm="gauss-newton",
    )
    assert (fit.loss, fit.stop_reason, len(fit.starts)) == (0.001003761791661617, "converged", 4)
    model = fit.reconstruct()
    assert model.sel(sample="µ", time=3.0)[4] == pytest.approx(-0.33772763029472397)
    assert (model.time.units, str(model.day.values[1])[:10]) == ("s", "2020-01-02")
    np.testing.assert_array_equal(fit.weights, 1 + model.time)
    np.testing.assert_allclose(fit.profiles[0].values @ fit.dependencies[0].values, fit.scores)
    model[:, 0, 0] = 1e9  # No fitted sample had this cell.
    np.testing.assert_allclose(fit.project(model).scores, fit.scores, atol=1e-9)
    assert "every component is unique" in str(fit)


def test_calibration_format_1():
    calibration = polyad.load(FORMATS / "calibration-1.nc")
    assert (calibration.analytes, calibration.fitted.units) == (["x", "y"], "mM")
    np.testing.assert_allclose([calibration.slope, calibration.intercept], [[2, 3], [1, 1]])


def test_model_file_format_1():
    described = polyad.read_model(FORMATS / "model-1.toml")
    assert described.model == polyad.Paralind({"sample": H17, "time": H19}, constraints="nonneg")
    assert described.select(polyad.simulate.flow_injection().data).shape == (12, 25, 23)


@pytest.mark.parametrize(
    ("name", "squares", "results"),
    [
        ("tucker", 40.08184913250553, 4),
        ("paratuck2", 40.10294802568275, 5),
        ("parafac2", 40.201784002459746, 4),
        ("kinetics", 20.413722550806366, 6),
        ("shifted", 40.19113088065118, 6),
        ("warped", 40.19194265148124, 6),
        ("scaled", 2588.0, 4),
    ],
)
def test_other_models_in_format_1(name, squares, results):
    fit = polyad.load(FORMATS / f"{name}-1.nc")
    model = fit.reconstruct()
    assert float((model**2).sum()) == pytest.approx(squares, rel=1e-9)
    assert len(fit.results()) >= results
    assert "Explained" in str(fit)
    np.testing.assert_allclose(
        fit.project(model).scores, fit.scores, atol=0.2 * abs(fit.scores).max()
    )
