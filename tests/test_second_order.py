import numpy as np
import pytest
import xarray as xr
from helpers import H17, H19, outer, real, values

import polyad


def mixtures(amounts, noise, seed=0):
    """Overlapping peaks, with noise of a known size."""
    x = np.arange(20.0)[:, None]
    spectra = [np.exp(-0.5 * ((x - centres) / 2.5) ** 2) for centres in ([7, 10, 12], [11, 8, 13])]
    clean = outer([np.asarray(amounts, float), *spectra])
    return clean + np.random.default_rng(seed).normal(0, noise, clean.shape)


@pytest.fixture(scope="module")
def calibration():
    amounts = np.random.default_rng(0).random((12, 3)) * [1, 1, 0]
    return polyad.calibrate(polyad.Parafac(2).fit(mixtures(amounts, 0.005)), amounts[:, :2])


def test_an_unseen_interferent_is_fitted_beside_the_analytes(calibration):
    truth = np.array([[0.3, 0.6, 1.0], [0.8, 0.1, 0.5]])
    new = mixtures(truth, 0.005, 1)
    assert abs(calibration.predict(new).values - truth[:, :2]).max() > 0.05
    np.testing.assert_allclose(calibration.predict(new, interferents=1), truth[:, :2], atol=0.01)
    np.testing.assert_allclose(
        calibration.predict(new[0], interferents=1), truth[:1, :2], atol=0.01
    )


def test_sensitivity_gives_the_scatter_of_repeated_predictions(calibration):
    repeats = [mixtures([[0.5, 0.5, 1]], 0.005, seed) for seed in range(60)]
    predicted = [calibration.predict(new, interferents=1) for new in repeats]
    scatter = np.std([own.values[0] for own in predicted], axis=0)
    np.testing.assert_allclose(scatter, 0.005 / predicted[0].sensitivity, rtol=0.25)
    np.testing.assert_allclose(predicted[0].detection_limit, 3.3 * scatter, rtol=0.3)
    assert (predicted[0].selectivity.values < calibration.selectivity.values).all()


def test_sensitivity_is_the_signal_outside_that_of_the_others(calibration):
    signals = outer([np.eye(2), *values(calibration.fit)[1:]]).reshape(2, -1)
    for name, (own,) in calibration.components.items():
        signal, other = signals[own] / calibration.slope[name].item(), signals[1 - own]
        net = np.linalg.norm(signal - other * (signal @ other) / (other @ other))
        assert calibration.sensitivity[name] == pytest.approx(net)
        assert calibration.selectivity[name] == pytest.approx(net / np.linalg.norm(signal))


def test_unknown_samples_may_be_in_the_fit_itself():
    amounts = np.array([[1, 0, 0], [0.5, 0, 0], [0.4, 0.9, 0.2], [0.7, 0.2, 0.8], [0, 0.5, 0.6]])
    y = np.r_[amounts[:2, 0], [np.nan] * 3]
    joint = polyad.calibrate(polyad.Parafac(3).fit(mixtures(amounts, 0.002)), y)
    np.testing.assert_allclose(joint.fitted[:, 0], amounts[:, 0], atol=0.01)
    alone = polyad.calibrate(polyad.Parafac(1).fit(mixtures(amounts[:2], 0.002)), y[:2])
    apart = alone.predict(mixtures(amounts[2:], 0.002), interferents=2)
    assert joint.sensitivity.item() == pytest.approx(apart.sensitivity.item(), rel=0.05)


@pytest.mark.filterwarnings("ignore::polyad.UniquenessWarning")
@pytest.mark.parametrize("analyte", range(3))
def test_one_fia_standard_measures_its_analyte_among_the_other_two(fia, analyte):
    standard = real("fia", "X_standards")[[analyte], ::2, ::2].rename(standard="sample")
    known, truth = (
        real("fia", "Y_standards").values[analyte, analyte],
        real("fia", "Y").values[:, analyte],
    )

    def error(predicted):
        return np.sqrt(np.mean((predicted.values[-12:, 0] - truth) ** 2)) / truth.max()

    model = polyad.Paralind({0: polyad.groups([2])}, constraints="nonneg")
    alone = polyad.calibrate(model.fit(standard), [known])
    assert error(alone.predict(fia, interferents=4)) < 0.1 < 0.3 < error(alone.predict(fia))
    together = xr.concat([standard, fia.drop_vars("sample")], "sample")
    joint = polyad.Paralind({0: H17, 2: H19}, constraints="nonneg").fit(together)
    assert error(polyad.calibrate(joint, [known, *[np.nan] * 12]).fitted) < 0.1


def test_dorrit_tryptophan_from_pure_standards():
    data, truth = real("dorrit_raw"), real("dorrit_raw", "Y").sel(analyte="tryptophan")
    data = data.sel(emission=slice(250, 450, 3), excitation=slice(230, None))
    emission, excitation = data.emission, data.excitation
    data = data.where((emission > excitation + 10) & (abs(emission - 2 * excitation) > 10))
    standards = ["RAB", "RAA", "QAD"]
    unknown = [name for name in data.sample.values if name.startswith("SA")]
    fit = polyad.Parafac(1, constraints="nonneg").fit(data.sel(sample=standards))
    calibration = polyad.calibrate(fit, truth.sel(sample=standards))
    naive, second = (calibration.predict(data.sel(sample=unknown), interferents=n) for n in (0, 3))
    errors = [float(np.sqrt(((own[:, 0] - truth) ** 2).mean())) for own in (naive, second)]
    assert errors[1] < min(0.15 * 8, errors[0] / 3)
    assert 0 < second.detection_limit.item() < 1
