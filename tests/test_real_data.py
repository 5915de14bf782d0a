"""The best known losses on public data sets."""

import numpy as np
import pytest
from helpers import H17, H19, loss_of, real, values

import polyad

SAMPLE, BOTH = {"sample": H17}, {"sample": H17, "time": H19}


def centred(name):
    data = real(name)
    return data - data.mean(data.dims[0])


def dorrit():
    data = real("dorrit")
    emission, excitation = data.emission, data.excitation
    return data.where((emission > excitation + 10) & (abs(emission - 2 * excitation) > 10))


def tv():
    data = real("tv")
    data = data - data.mean("scale")
    data = data - data.mean("program")
    return data / np.sqrt((data**2).mean(["scale", "program"]))


@pytest.mark.parametrize("unit", [1, 1e-14, 1e14])
@pytest.mark.parametrize(
    ("data", "model", "best"),
    [
        (lambda: real("amino"), polyad.Parafac(3), 1445109.78),
        (dorrit, polyad.Parafac(4, constraints="nonneg"), 121457451.3),
        (lambda: real("il2"), polyad.Parafac(3, constraints="nonneg"), 21.208916),
        (lambda: centred("bread"), polyad.Parafac(2), 826.94006),
        (lambda: centred("coffee"), polyad.Parafac(2), 17187.9596),
        (tv, polyad.Parafac(3, constraints={"program": "orthogonal"}), 3584.3700),
    ],
    ids=["amino", "dorrit", "il2", "bread", "coffee", "tv"],
)
def test_parafac_reaches_the_best_known_loss(data, model, best, unit):
    data = data() * unit
    fit = model.fit(data)
    assert fit.converged
    assert fit.loss == pytest.approx(loss_of(data, values(fit)), rel=1e-9, abs=0)
    assert fit.loss / unit**2 <= best * (1 + 1e-6)


@pytest.mark.parametrize(
    ("dependencies", "constraints", "best", "rmsec", "r2"),
    [
        (SAMPLE, None, 0.3095048, [14.7, 29.8, 3.2], [0.858, 0.488, 0.985]),
        (SAMPLE, "nonneg", 0.3183991, [2.3, 16.5, 0.9], [0.996, 0.844, 0.999]),
        (BOTH, None, 0.3461729, [18.5, 10.0, 2.4], [0.777, 0.942, 0.992]),
        (BOTH, "nonneg", 0.3538995, [1.9, 7.6, 0.8], [0.998, 0.967, 0.999]),
    ],
)
def test_paralind_reaches_the_fia_optimum_from_nine_seeds_in_ten(
    fia, dependencies, constraints, best, rmsec, r2
):
    model, reached = polyad.Paralind(dependencies, constraints=constraints), 0
    for seed, unit in enumerate([1] * 8 + [1e-14, 1e14]):
        fit = model.fit(fia * unit, seed=seed)
        if fit.loss / unit**2 <= best * (1 + 1e-6):
            reached += 1
            calibration = polyad.calibrate(fit, real("fia", "Y"))
            np.testing.assert_allclose(1000 * calibration.rmsec, rmsec, atol=0.06)
            np.testing.assert_allclose(calibration.r2, r2, atol=0.001)
            assert fit.converged
    assert reached >= 9


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
def test_six_component_parafac_of_fia(fia):
    assert polyad.Parafac(6).fit(fia, starts=40).loss <= 0.1790629 * (1 + 1e-6)


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
def test_a_negative_triple_cosine_at_a_true_optimum_is_no_degeneracy(fia):
    fits = (polyad.Parafac(6).fit(fia, seed=seed) for seed in range(30))
    fit = next(fit for fit in fits if fit.loss == pytest.approx(0.1790629, rel=1e-6))
    units = [own / np.linalg.norm(own, axis=0) for own in values(fit)]
    assert np.prod([unit.T @ unit for unit in units], axis=0).min() < -0.9
    assert fit.converged
    assert not fit.degenerate
    with pytest.warns(polyad.UniquenessWarning):
        calibration = polyad.calibrate(fit, real("fia", "Y"))
    np.testing.assert_allclose(1000 * calibration.rmsec, [7.5, 5.3, 2.1], atol=0.06)
    np.testing.assert_allclose(calibration.r2, [0.963, 0.984, 0.993], atol=0.001)


@pytest.mark.parametrize("algorithm", ["auto", "als", "gauss-newton"])
@pytest.mark.parametrize("unit", [1, 1e-14, 1e14])
def test_tv_is_degenerate(algorithm, unit):
    with pytest.warns(polyad.ConvergenceWarning, match="0 and 1.*degenerate.*orthogonal"):
        fit = polyad.Parafac(3, algorithm=algorithm).fit(tv() * unit)
    assert (fit.converged, fit.stop_reason, fit.degenerate) == (False, "degenerate", [(0, 1)])
    assert "Components 0 and 1" in str(fit)


def test_empty_slabs_of_dorrit_are_named():
    data = dorrit()
    data[:, :2] = np.nan
    fit = polyad.Parafac(4, constraints="nonneg").fit(data)
    assert fit.loadings["emission"].isnull().all("component").values.nonzero()[0].tolist() == [0, 1]
    assert "emission 251 and 253" in " ".join(fit.notes())
