import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_same_loadings, outer, values
from scipy.optimize import nnls

import polyad


@pytest.fixture(scope="module")
def study():
    return polyad.simulate.fluorescence(10, 3)


@pytest.fixture(scope="module")
def fit(study):
    return polyad.Parafac(3, constraints="nonneg").fit(study.data)


def test_labels_go_in_and_come_out(study, fit):
    emission = fit.loadings["emission"]
    assert emission.dims == ("emission", "component")
    assert emission.emission.attrs == {"units": "nm"}
    xr.testing.assert_identical(emission, fit.loadings[1])
    xr.testing.assert_identical(emission, fit.loadings[-2])
    xr.testing.assert_identical(
        fit.reconstruct().coords.to_dataset(), study.data.coords.to_dataset()
    )
    assert list(fit.loadings) == ["sample", "emission", "excitation"]
    assert "time" not in fit.loadings
    with pytest.raises(KeyError, match="unknown mode 'time'.*'emission'"):
        fit.loadings["time"]


def test_residuals_complete_the_model_in_any_order_of_modes(study, fit):
    residuals = fit.residuals(study.data.transpose())
    xr.testing.assert_allclose(residuals, study.data - fit.reconstruct())
    assert float((residuals**2).sum()) == pytest.approx(fit.loss)


def test_a_fit_and_its_model_cannot_be_changed(fit):
    with pytest.raises(ValueError, match="read-only"):
        fit.loadings[0].values[0, 0] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.loss = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.model.rank = 2
    table = fit.starts
    table["loss"] = 0.0
    assert fit.starts.loss.min() == fit.loss


def test_a_model_keeps_its_own_copy_of_its_arguments():
    H, constraints = polyad.groups([2, 1]), {"time": ["nonneg"]}
    model = polyad.Paralind({0: H}, constraints=constraints)
    H[0, 0] = 5
    constraints["time"].append("unimodal")
    assert model == polyad.Paralind(
        {0: polyad.groups([2, 1])}, constraints={"time": polyad.NonNeg()}
    )
    with pytest.raises(TypeError):
        model.dependencies[1] = H


def test_the_callers_arrays_are_never_changed_or_kept(noisy):
    noisy[0, 0] = np.nan
    data = xr.DataArray(noisy, {"batch": ("a", np.arange(12))}, ("a", "b", "c"))
    weights = np.random.default_rng(0).random(noisy.shape)
    before = noisy.copy(), weights.copy()
    fit = polyad.Parafac(3).fit(data, weights=weights)
    np.testing.assert_array_equal((noisy, weights), before)
    weights[:], data.batch.values[:] = 0, 0
    np.testing.assert_array_equal(fit.weights, before[1])
    np.testing.assert_array_equal(fit.scores.batch, np.arange(12))


def test_fits_can_be_sent_to_other_processes(fit):
    assert_same_loadings(pickle.loads(pickle.dumps(fit)), fit, 0)


def test_labelled_weights_may_cover_some_modes_in_any_order(study):
    data, model = study.data, polyad.Parafac(3)
    weights = 1 / (data.excitation * data.sample)
    full = weights.broadcast_like(data).transpose(*data.dims).values
    assert_same_loadings(model.fit(data, weights=weights), model.fit(data, weights=full), 1e-9)


def test_projecting_the_fitted_samples_returns_their_scores(study, fit):
    projection = fit.project(study.data.transpose())
    xr.testing.assert_allclose(projection.scores, fit.scores, atol=1e-5 * float(fit.scores.max()))
    assert projection.loss == pytest.approx(fit.loss, rel=1e-7)
    one = fit.project(study.data.sel(sample=4))
    xr.testing.assert_allclose(one.scores, projection.scores.sel(sample=[4]))
    assert fit.project(study.data.rename(sample="standard")).scores.dims[0] == "standard"


def test_projection_is_weighted_and_constrained_like_the_fit(noisy):
    rng = np.random.default_rng(1)
    weights, new = rng.random((1, 15, 10)), rng.normal(size=(4, 15, 10))
    fit = polyad.Parafac(3, constraints="nonneg").fit(noisy, weights=weights)
    design = outer([np.eye(3), *values(fit)[1:]]).reshape(3, -1).T
    for given in None, rng.random(new.shape):
        root = np.sqrt(np.broadcast_to(weights if given is None else given, new.shape)).reshape(
            4, -1
        )
        expected = [nnls(design * r[:, None], x.ravel() * r) for r, x in zip(root, new)]
        projection = fit.project(new, weights=given)
        np.testing.assert_allclose(projection.scores, [own[0] for own in expected], atol=1e-9)
        np.testing.assert_allclose(projection.sample_loss, [own[1] ** 2 for own in expected])


def test_projection_keeps_the_dependencies_of_the_samples():
    study = polyad.simulate.flow_injection()
    fit = polyad.Paralind(study.dependencies, sample_mode="sample").fit(study.data.transpose())
    projection = fit.project(study.data[:3])
    np.testing.assert_allclose(projection.profiles, fit.profiles["sample"][:3], atol=1e-4)
    assert (projection.scores[:, 0] == projection.scores[:, 1]).all()


def test_a_new_sample_with_too_few_cells_gets_nan(study, fit):
    new = study.data[:3].copy()
    new[1:] = np.nan
    new[1, 60, 5] = 1.0
    assert fit.project(new).scores.isnull().all("component").values.tolist() == [False, True, True]


def test_the_summary_as_text_and_as_a_table(noisy):
    data = xr.DataArray(noisy, dims=("<b>", "y", "z"))
    fit = polyad.Parafac(3).fit(data)
    for text in str(fit), fit._repr_html_():
        assert f"{fit.explained:.4%}" in text
        assert "converged" in text
        assert "of 10 agreed" in text
    assert "<b>" not in fit._repr_html_()
    assert isinstance(fit.starts, pd.DataFrame)
    assert list(fit.starts) == ["loss", "iterations", "stop_reason", "agrees"]


def test_loadings_are_plotted_on_their_axes(fit):
    ax = polyad.plot.loadings(fit, "emission")
    for line, component in zip(ax.lines, fit.loadings["emission"].T):
        np.testing.assert_array_equal(line.get_xydata().T, [component.emission, component])
    assert len({line.get_linestyle() for line in ax.lines[:3]}) == 3


@pytest.mark.parametrize("how", ["gaps", "weights", "varying weights"])
def test_cells_that_no_fitted_sample_had_stay_out_of_a_projection(how):
    ridged = polyad.simulate.fluorescence(8, 2, scatter="present").data
    kept = polyad.simulate.fluorescence(8, 2).data.notnull()
    weights = {"gaps": None, "weights": kept.values, "varying weights": kept * kept.sample}[how]
    fit = polyad.Parafac(2).fit(ridged.where(kept) if weights is None else ridged, weights=weights)
    xr.testing.assert_allclose(
        fit.project(ridged).scores, fit.scores, atol=1e-4 * float(fit.scores.max())
    )


def test_a_list_of_labelled_samples_keeps_its_labels(study, fit):
    first, second = study.data[0], study.data[1]
    xr.testing.assert_allclose(
        fit.project([first, second]).scores, fit.project(study.data[:2]).scores
    )
    with pytest.raises(polyad.InputError, match="same labels"):
        fit.project([first[::-1], second])


def test_a_model_that_runs_wild_in_the_gaps_is_named():
    rng = np.random.default_rng(0)
    loadings = [rng.random((size, 1)) + 0.5 for size in (6, 8, 8)]
    loadings[1][0], loadings[2][0] = 100, 100
    data = outer(loadings)
    data[:, 0, 0] = np.nan
    assert "far larger in the missing cells" in str(polyad.Parafac(1).fit(data))
