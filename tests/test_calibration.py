import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import H13

import polyad
from polyad.simulate import flow_injection, fluorescence, planted


@pytest.fixture(scope="module")
def study():
    return fluorescence(16, 3, noise=0.01)


@pytest.fixture(scope="module")
def fit(study):
    return polyad.Parafac(3, constraints="nonneg").fit(study.data[:12])


@pytest.fixture
def y(study):
    return study.concentrations[:12].copy()


@pytest.mark.parametrize("intercept", [False, True])
def test_each_line_is_the_least_squares_one(fit, y, intercept):
    y = y + 0.3 * intercept
    calibration = polyad.calibrate(fit, y, intercept=intercept)
    for amounts in y.T:
        name = amounts.analyte.item()
        best = np.argmax([np.corrcoef(amounts, score)[0, 1] for score in fit.scores.T])
        design = np.column_stack([fit.scores[:, best], np.ones(12)])[:, : 1 + intercept]
        errors = amounts.values - design @ np.linalg.lstsq(design, amounts.values)[0]
        assert calibration.components[name] == [best]
        assert calibration.rmsec.sel(analyte=name) == pytest.approx(np.sqrt(np.mean(errors**2)))
        assert calibration.r2.sel(analyte=name) == pytest.approx(
            1 - np.mean(errors**2) / y.sel(analyte=name).var().item()
        )


def test_new_samples_are_predicted(study, fit, y):
    predicted = polyad.calibrate(fit, y).predict(study.data[12:])
    xr.testing.assert_allclose(predicted, study.concentrations[12:], atol=0.01)


def test_results_are_in_the_order_and_units_of_y(fit, y):
    plain, units = polyad.calibrate(fit, y), np.array([1e-14, 1, 1e14])
    changed = polyad.calibrate(fit, (y * units)[::-1, ::-1].T)
    xr.testing.assert_allclose(changed.rmsec, (plain.rmsec * units)[::-1], atol=0)
    xr.testing.assert_allclose(changed.r2, plain.r2[::-1])


def test_y_may_be_a_table_an_array_or_a_vector(fit, y):
    expected = polyad.calibrate(fit, y).rmsec.values
    for given in y.to_pandas(), y.values, y.values.tolist(), y.to_pandas().reset_index(drop=True):
        np.testing.assert_allclose(polyad.calibrate(fit, given).rmsec, expected)
    for given in y[:, 1], y.values[:, 1], y.to_pandas()["analyte 2"]:
        np.testing.assert_allclose(polyad.calibrate(fit, given).rmsec, expected[1:2])
    assert polyad.calibrate(fit, y[:, 1]).analytes == ["analyte 2"]


def test_unknown_concentrations_are_estimated(study, fit, y):
    y[:4, 0] = np.nan
    fitted = polyad.calibrate(fit, y).fitted
    xr.testing.assert_allclose(fitted, study.concentrations[:12], atol=0.01)


def test_proportional_analytes_share_a_profile():
    amounts = np.random.default_rng(0).random((10, 2))[:, [0, 1, 0]] * [1, 1, 2.5]
    study = fluorescence(concentrations=amounts)
    fit = polyad.Paralind({0: polyad.groups([1, 2])}, constraints="nonneg").fit(study.data)
    calibration = polyad.calibrate(fit, study.concentrations)
    assert list(calibration.components.values()) == [[1, 2], [0], [1, 2]]
    assert calibration.r2.min() > 0.9999


def test_an_analyte_that_is_a_sum_of_profiles():
    truth = planted((15, 12, 10), dependencies={0: H13}, noise=0.001)
    calibration = polyad.calibrate(
        polyad.Paralind({0: H13}).fit(truth.data), truth.loadings[0].values
    )
    assert calibration.r2.min() > 0.999


def test_paralind_predicts_through_its_profiles():
    study = flow_injection(16)
    fit = polyad.Paralind(study.dependencies, constraints="nonneg").fit(study.data[:12])
    predicted = polyad.calibrate(fit, study.concentrations[:12]).predict(study.data[12:])
    xr.testing.assert_allclose(predicted, study.concentrations[12:], atol=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y[:11], "11 levels instead of 12"),
        (lambda y: y.assign_coords(sample=y.sample + 1), "labels of y"),
        (lambda y: y.rename(sample="run"), "sample mode 'sample'"),
        (lambda y: y.where(y.sample > 1, np.inf), "infinite"),
        (lambda y: y.where(y.sample == 2), "single standard must be pure"),
        (lambda y: y * np.nan, "known in 0"),
        (lambda y: 0 * y, "is 0 in every sample"),
        (lambda y: np.column_stack([y, np.arange(12)]), "3 distinct scores, too few"),
        (lambda y: y.to_pandas().assign(note="ok"), "column 'note'"),
    ],
)
def test_bad_concentrations(fit, y, change, message):
    with pytest.raises(polyad.InputError, match=message):
        polyad.calibrate(fit, change(y))


def test_rounded_concentrations_are_still_proportional():
    amounts = np.random.default_rng(1).random((10, 2))[:, [0, 0, 1]] * [1, 1 / 3, 1]
    study = fluorescence(concentrations=amounts)
    fit = polyad.Paralind({0: polyad.groups([2, 1])}).fit(study.data)
    assert polyad.calibrate(fit, amounts[:, :2].round(3)).r2.min() > 0.999


def test_a_table_is_aligned_by_its_index_even_if_that_counts_from_zero(study):
    labels = np.arange(16)[::-1]
    fit = polyad.Parafac(3).fit(study.data.assign_coords(sample=labels))
    table = pd.DataFrame(study.concentrations.values, labels).sort_index()
    assert polyad.calibrate(fit, table).r2.min() > 0.999
    with pytest.raises(polyad.InputError, match="default index"):
        polyad.calibrate(fit, table.reset_index(drop=True))


def test_the_data_may_have_labels_called_analyte(study):
    for data in (
        study.data.rename(sample="analyte"),
        study.data.assign_coords(analyte=study.data.sample),
    ):
        calibration = polyad.calibrate(polyad.Parafac(3).fit(data), study.concentrations.values)
        np.testing.assert_allclose(calibration.predict(data), study.concentrations, atol=0.02)


def test_a_poor_line_is_named(fit, y):
    y[:, 0] = np.cos(np.arange(12))
    assert "No score follows 'analyte 1' well" in str(polyad.calibrate(fit, y))


def test_a_sample_with_too_few_cells_stays_out_of_the_line(noisy, base_loadings):
    noisy[3, 1:], noisy[3, 0, 1:] = np.nan, np.nan
    calibration = polyad.calibrate(polyad.Parafac(3).fit(noisy), base_loadings[0])
    assert calibration.fitted.isnull().all("analyte").values.nonzero()[0].tolist() == [3]
    assert calibration.r2.min() > 0.99


@pytest.mark.parametrize("model", [polyad.Parafac2(2), polyad.Mcr(2)], ids=lambda own: own.name)
def test_models_with_a_profile_for_each_sample_predict_from_their_scores(model):
    truth = polyad.simulate.chromatograms(6, 30, 12, peaks=2, synchronized=True)
    fit = model.fit(truth.data, starts=2)
    calibration = polyad.calibrate(fit, fit.scores.values * [2.0, 5.0])
    expected = calibration.fitted.values
    np.testing.assert_allclose(
        calibration.predict(truth.data), expected, atol=0.01 * expected.max()
    )
