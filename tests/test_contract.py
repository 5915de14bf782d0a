"""What every model promises, whatever its own numerics. See also test_adjusted_models.py."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import xarray as xr

import polyad
from polyad import (
    Mcr,
    Parafac,
    Parafac2,
    Paralind,
    Paratuck2,
    Scale,
    Shifted,
    Tucker,
    Warped,
)

NOISE = 0.002
MODELS = {
    "parafac": Parafac(2),
    "paralind": Paralind({"sample": np.array([[1.0, 0], [1, 1]])}),
    "tucker": Tucker({"sample": 2, "time": 2, "channel": 2}),
    "paratuck2": Paratuck2((2, 2)),
    "parafac2": Parafac2(2),
    "mcr": Mcr(2),
    "shifted": Shifted(2, along="time", by="sample", synchronized=True),
    "warped": Warped(2, along="time", by="sample", segments=2, synchronized=True),
}
QUICK = {"starts": 3}
each_model = pytest.mark.parametrize("name", MODELS)


@cache
def signal():
    """Two peaks that do not drift, which every model can describe."""
    rng, time = np.random.default_rng(0), np.arange(20.0)
    profiles = np.exp(-0.5 * ((time[:, None] - [7, 12]) / 2.5) ** 2)
    spectra = rng.uniform(0.3, 1, (8, 2)) * (1 - np.eye(8, 2))
    values = np.einsum("ir,jr,kr->ijk", rng.uniform(0.2, 1, (12, 2)), profiles, spectra)
    labels = {"sample": list("abcdefghijkl"), "time": time / 2}
    return xr.DataArray(values, labels, ("sample", "time", "channel"))


def data():
    return signal() + NOISE * np.random.default_rng(1).standard_normal(signal().shape)


def observed():
    return signal().copy(data=np.random.default_rng(2).random(signal().shape) > 0.1)


@cache
def fitted(name):
    return MODELS[name].fit(data(), **QUICK)


def assert_near(found, truth, share=1.0):
    assert float(np.sqrt(((found - truth) ** 2).mean(skipna=False))) < share * NOISE


@each_model
def test_the_loss_is_that_of_the_residuals(name):
    fit = fitted(name)
    assert fit.converged
    assert float((fit.residuals(data()) ** 2).sum()) == pytest.approx(fit.loss, rel=1e-6)
    assert_near(fit.reconstruct(), signal())


@each_model
def test_saving_changes_nothing(name, tmp_path):
    fit = fitted(name)
    fit.save(tmp_path / "fit.nc")
    loaded = polyad.load(tmp_path / "fit.nc")
    assert (loaded.model, repr(loaded)) == (fit.model, repr(fit))
    for key, array in fit.results().items():
        assert loaded.results()[key].identical(array)
    assert loaded.project(data()[:3]).scores.identical(fit.project(data()[:3]).scores)


@each_model
def test_fitted_samples_project_to_the_fit(name):
    assert fitted(name).project(data()).loss == pytest.approx(fitted(name).loss, rel=1e-3)


@each_model
def test_units_and_repeats(name):
    given = 1e-9 * data()
    first, again = (MODELS[name].fit(given, **QUICK) for _ in range(2))
    assert first.reconstruct().identical(again.reconstruct())
    assert first.loss == pytest.approx(1e-18 * fitted(name).loss, rel=1e-3)
    assert given.identical(1e-9 * data())


@each_model
def test_gaps_are_cells_without_weight(name):
    gappy = MODELS[name].fit(data().where(observed()), **QUICK)
    hidden = MODELS[name].fit(data().where(observed(), 99.0), weights=observed(), **QUICK)
    assert hidden.loss == pytest.approx(gappy.loss, rel=1e-9)
    assert_near(gappy.reconstruct(), signal())


@each_model
def test_preprocessing_is_undone(name):
    units = xr.DataArray(10.0 ** np.arange(8), dims="channel")
    model = replace(MODELS[name], preprocess=Scale("channel"))
    assert_near(model.fit(data() * units, **QUICK).reconstruct() / units, signal())


@each_model
def test_validation(name):
    model, shared = MODELS[name], "time" if name == "paratuck2" else "channel"
    assert polyad.split_half(model, data(), **QUICK).congruence > (
        0.9 if name != "paratuck2" else 0
    )
    assert polyad.cross_validate(model, data(), folds=3, starts=2).rmse < 5 * NOISE
    assert polyad.jackknife(model, data(), groups=4, **QUICK).standard_error[shared].max() < 0.5
    spoilt = data()
    spoilt[5] += 10 * NOISE * np.random.default_rng(3).standard_normal((20, 8))
    assert "f" in polyad.outliers(model.fit(spoilt, **QUICK), spoilt).flagged
