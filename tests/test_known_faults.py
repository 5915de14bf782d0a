"""Cases in which other multi-way tools are reported to go wrong."""

import warnings

import numpy as np
import pytest
from helpers import H13, assert_same_loadings, outer, values

import polyad


def test_nan_masks_and_zero_weights_agree_and_restore_hidden_cells(base):
    hidden = np.random.default_rng(2).random(base.shape) < 0.3
    junk = np.where(hidden, 1e6, base)
    model = polyad.Parafac(3)
    fits = [
        model.fit(np.where(hidden, np.nan, base)),
        model.fit(np.ma.array(junk, mask=hidden)),
        model.fit(junk, weights=~hidden),
    ]
    for fit in fits:
        np.testing.assert_allclose(fit.reconstruct(), base, atol=1e-5)
        assert_same_loadings(fit, fits[0], 1e-8)


@pytest.mark.parametrize("init", [None, "random", {1: np.eye(15, 4) + 0.1}])
@pytest.mark.parametrize(
    "model",
    [
        polyad.Parafac(4, algorithm="als"),
        polyad.Parafac(4, constraints="nonneg"),
        polyad.Paralind({0: H13}, algorithm="gauss-newton"),
    ],
)
def test_one_seed_gives_one_result_and_leaves_the_global_state(model, init):
    data = polyad.simulate.planted((12, 15, 10), dependencies={0: H13}, noise=0.01).data ** 2
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", polyad.ConvergenceWarning)
        first, second = (model.fit(data, seed=7, init=init, max_iter=100) for _ in range(2))
    assert_same_loadings(first, second, 0)
    assert first.starts.equals(second.starts)
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_ten_seeds_give_one_order_sign_and_scale(base):
    fits = [polyad.Parafac(3).fit(base, seed=seed) for seed in range(10)]
    for fit in fits:
        assert_same_loadings(fit, fits[0], 1e-7)
        assert f"{fit.starts.agrees.sum()} of 10 agreed" in str(fit)
        assert fit.starts.agrees.sum() >= 8


@pytest.mark.parametrize("constraints", [None, "nonneg"])
def test_all_ones_is_exact_and_names_the_redundant_component(constraints):
    fit = polyad.Parafac(2, constraints=constraints).fit(np.ones((2, 3, 4)))
    np.testing.assert_allclose(fit.reconstruct(), 1, atol=1e-10)
    assert all(np.isfinite(own).all() for own in values(fit))
    assert (fit.converged, fit.redundant) == (True, [1])
    assert "Component 1 is redundant" in str(fit)


@pytest.mark.parametrize("constraints", [None, "nonneg"])
@pytest.mark.parametrize("rank", [4, 5])
def test_exact_data_of_lower_rank_keep_their_components(base, rank, constraints):
    fit = polyad.Parafac(rank, constraints=constraints).fit(base)
    assert fit.redundant == list(range(3, rank))
    for own, true in zip(values(fit), values(polyad.Parafac(3).fit(base))):
        np.testing.assert_allclose(own[:, :3], true, atol=1e-6)


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32])
def test_the_type_of_the_numbers_does_not_matter(dtype, rank):
    data = np.arange(24, dtype=dtype).reshape(3, 4, 2)
    model = polyad.Parafac(rank)
    assert_same_loadings(model.fit(data), model.fit(data.astype(float)), 0)
    assert data.dtype == dtype
    assert (data.ravel() == np.arange(24)).all()


def test_non_negative_fit_of_overlapping_components_is_exact(base_loadings):
    data = outer([own + 0.2 for own in base_loadings])
    fit = polyad.Parafac(3, constraints="nonneg").fit(data)
    assert np.linalg.norm(fit.residuals(data)) < 1e-6 * np.linalg.norm(data)


@pytest.mark.parametrize("seed", range(5))
def test_a_swamp_converges_under_default_settings(seed):
    truth = polyad.simulate.planted((20, 20, 20), 3, congruence=0.9, noise=0.01, seed=seed)
    fit = polyad.Parafac(3).fit(truth.data)
    assert fit.converged
    assert fit.loss <= polyad.Parafac(3).fit(truth.data, init=truth.loadings).loss * (1 + 1e-8)
    assert polyad.simulate.congruence(truth, fit).min() > 0.95


def test_projection_gives_the_scores_of_new_samples(base, base_loadings):
    fit = polyad.Parafac(3).fit(base[:8])
    before = [own.copy() for own in values(fit)]
    new = base[8:].copy()
    new[1, 3:9, 2:6] = np.nan
    projection = fit.project(new)
    mixing = np.linalg.lstsq(base_loadings[0][:8], fit.scores.values)[0]
    np.testing.assert_allclose(projection.scores, base_loadings[0][8:] @ mixing, atol=1e-7)
    assert projection.loss < 1e-15
    for own, old in zip(values(fit), before):
        assert (own == old).all()
