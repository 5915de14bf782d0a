import numpy as np
import pytest
from helpers import (
    H10,
    H13,
    H14,
    H17,
    H19,
    assert_same_loadings,
    loss_of,
    outer,
    scipy_optimum,
    values,
)

import polyad
from polyad.simulate import congruence, flow_injection, planted

NAN = np.nan


def assert_consistent(fit):
    for mode in fit.modes:
        product = fit.profiles[mode].dot(fit.dependencies[mode], dim="profile")
        scale = float(abs(fit.loadings[mode]).max())
        np.testing.assert_allclose(product, fit.loadings[mode], atol=1e-10 * scale)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("dependencies", "unique"),
    [({0: H10}, [0]), ({0: H13}, None), ({0: H14}, None), ({0: H17}, [0]), ({0: H17, 2: H19}, [0])],
    ids=["10", "13", "14", "17", "19"],
)
def test_the_structures_of_the_paper_come_back(dependencies, unique, seed):
    truth = planted((14, 20, 18), dependencies=dependencies, congruence=0.4, noise=0.01, seed=seed)
    model = polyad.Paralind(dependencies)
    fit = model.fit(truth.data)
    assert fit.converged
    assert fit.loss <= model.fit(truth.data, init=truth.loadings).loss * (1 + 1e-7)
    assert fit.loss == pytest.approx(loss_of(truth.data, values(fit)), rel=1e-10)
    assert congruence(truth, fit, unique).min() > 0.99
    assert_consistent(fit)
    for mode, H in dependencies.items():
        assert (fit.dependencies[mode].values == H).all()


def test_equation_10_leaves_the_first_two_components_unique():
    truth = planted((14, 20, 18), dependencies={0: H10}, congruence=0.3, noise=0.001)
    fit = polyad.Paralind({0: H10}).fit(truth.data)
    assert congruence(truth, fit)[:2].min() > 0.999
    assert (fit.scores[:, 2] == fit.scores[:, 3]).all()
    assert "Components 2 and 3 can mix in mode_1 and mode_2" in str(fit)


@pytest.mark.parametrize("missing", [0.0, 0.2])
@pytest.mark.parametrize(
    ("shape", "dependencies"),
    [
        ((5, 6, 7), {1: H13}),
        ((5, 6, 7), {0: H13, 1: H13[:, ::-1], 2: H10[:, [2, 0, 1, 3]]}),
        ((4, 5, 4, 3), {0: polyad.groups([2, 2]), -1: polyad.groups([2, 2])[:, [0, 2, 1, 3]]}),
    ],
    ids=["one mode", "every mode", "four-way"],
)
def test_the_optimum_is_that_of_a_general_solver(shape, dependencies, missing):
    truth = planted(shape, dependencies=dependencies, noise=0.003, missing=missing)
    # With an H on every mode, no mode can absorb a wrong sign, and few starts find the optimum.
    fit = polyad.Paralind(dependencies).fit(truth.data, starts=40 if len(dependencies) == 3 else 10)
    matrices = [truth.dependencies.get(mode, np.eye(4)) for mode in truth.data.dims]
    start = [own @ np.linalg.pinv(H) for own, H in zip(values(truth), matrices)]
    assert fit.loss == pytest.approx(scipy_optimum(truth.data, start, matrices), rel=1e-6)
    assert_consistent(fit)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("nonneg", [False, True])
def test_a_wholly_estimated_h_shows_the_planted_zeros(nonneg, seed):
    truth = planted((20, 25, 15), dependencies={0: H13}, congruence=0.3, noise=0.01, seed=seed)
    fit = polyad.Paralind({0: polyad.Pattern(np.full((3, 4), NAN), nonneg=nonneg)}).fit(truth.data)
    H = fit.dependencies[0].values
    assert congruence(truth, fit).min() > 0.99
    assert sorted((abs(H) > 0.03).sum(axis=0)) == [1, 1, 1, 2]
    assert sorted((abs(H) > 0.03).sum(axis=1)) == [1, 2, 2]
    assert H.min() >= 0 if nonneg else (H == 0).sum() == 6
    assert fit.loss <= polyad.Paralind({0: H13}).fit(truth.data).loss * (1 + 1e-9)
    assert_consistent(fit)


@pytest.mark.parametrize("missing", [0.0, 0.25])
def test_a_partly_estimated_h_keeps_its_fixed_entries(missing):
    planted_h = np.array([[1, 0, 0, 0.7], [0, 2, 0, 0.4], [0, 0, 1, 0]])
    pattern = np.where(planted_h % 1 > 0, NAN, planted_h)
    truth = planted((15, 16, 14), dependencies={0: planted_h}, noise=0.005, missing=missing)
    fit = polyad.Paralind({0: pattern}).fit(truth.data)
    fixed = ~np.isnan(pattern)
    assert (fit.dependencies[0].values[fixed] == pattern[fixed]).all()
    assert congruence(truth, fit).min() > 0.99
    assert fit.loss == pytest.approx(polyad.Paralind({0: H13}).fit(truth.data).loss, rel=1e-7)
    assert_consistent(fit)


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
def test_non_negative_estimates_of_h_bind():
    # The profiles are known, so the sign of the planted entry cannot move anywhere else.
    truth = planted((10, 12, 9), dependencies={0: [[1, 0, 1], [0, 1, -0.5]]}, noise=0.001)
    pattern = [[1, 0, 1], [0, 1, NAN]]
    known = {0: polyad.Fixed(truth.loadings[0].values[:, :2], components=[0, 1])}
    free = polyad.Paralind({0: pattern}, constraints=known).fit(truth.data)
    held = polyad.Paralind({0: polyad.Pattern(pattern, nonneg=True)}, constraints=known)
    assert free.dependencies[0][1, 2] == pytest.approx(-0.5, abs=0.02)
    bound = held.fit(truth.data)
    assert bound.dependencies[0].min() >= 0
    assert bound.loss > 2 * free.loss


@pytest.mark.parametrize("seed", range(3))
def test_non_negativity_holds_for_profiles_times_h(seed):
    truth = flow_injection(noise=1e-3, seed=seed)
    model = polyad.Paralind(truth.dependencies, constraints="nonneg")
    fit = model.fit(truth.data)
    assert min(own.min() for own in values(fit)) == 0
    assert fit.loss <= model.fit(truth.data, init=truth.loadings).loss * (1 + 1e-6)
    assert polyad.calibrate(fit, truth.concentrations).r2.min() > 0.99
    assert_consistent(fit)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("H", [H13, H14], ids=["13", "14"])
def test_non_negative_sums_are_not_taken_for_differences(H, seed):
    rng = np.random.default_rng(seed)
    truth = [rng.random((15, len(H))) @ H, *(rng.random((n, H.shape[1])) for n in (20, 18))]
    data = outer(truth) + rng.normal(0, 0.02, (15, 20, 18))
    model = polyad.Paralind({0: H}, constraints="nonneg")
    assert model.fit(data).loss <= model.fit(data, init=truth).loss * (1 + 1e-6)


def test_an_estimated_h_with_non_negative_loadings():
    truth = flow_injection(analytes=2, noise=1e-4)
    fit = polyad.Paralind({"sample": np.full((2, 4), NAN)}, constraints="nonneg").fit(truth.data)
    fixed = polyad.Paralind({"sample": polyad.groups([2, 2])}, constraints="nonneg")
    assert min(own.min() for own in values(fit)) >= 0
    assert fit.loss <= fixed.fit(truth.data).loss * (1 + 1e-6)
    assert_consistent(fit)


def test_the_identity_gives_parafac(noisy):
    assert_same_loadings(
        polyad.Paralind({1: np.eye(3)}).fit(noisy), polyad.Parafac(3).fit(noisy), 0
    )


@pytest.mark.parametrize("H", [H13, H14, np.full((3, 4), NAN)], ids=["13", "14", "estimated"])
def test_seeds_agree_on_order_sign_and_scale(H):
    planted_h = H13 if np.isnan(H).any() else H
    data = planted((12, 14, 13), dependencies={0: planted_h}, congruence=0.2, noise=0.02).data
    fits = [polyad.Paralind({0: H}).fit(data, seed=seed) for seed in range(5)]
    for fit in fits:
        assert_same_loadings(fit, fits[0], 1e-3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("H", [H13, H14], ids=["13", "14"])
def test_the_profiles_are_the_planted_ones_not_their_sums(H, seed):
    truth = planted((15, 14, 13), dependencies={0: H}, congruence=0.3, noise=0.002, seed=seed)
    found = polyad.Paralind({0: H}).fit(truth.data).profiles[0].values
    cosines = truth.loadings[0].values[:, : len(H)].T @ found / np.linalg.norm(found, axis=0)
    assert abs(cosines).max(axis=1).min() > 0.999


def test_shared_profiles_come_in_one_order():
    data = flow_injection().data
    fits = [polyad.Paralind({0: H17}).fit(data, seed=seed) for seed in range(3)]
    shapes = [fit.profiles[0].values / np.linalg.norm(fit.profiles[0], axis=0) for fit in fits]
    for own in shapes:
        np.testing.assert_allclose(abs(own), abs(shapes[0]), atol=1e-3)
