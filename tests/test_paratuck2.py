"""PARATUCK2, against planted loadings and a general solver."""

import numpy as np
import pytest
from helpers import unpack
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares

import polyad
from polyad import InputError, Paratuck2


def expand(A, D, H, E, B):
    return np.einsum("ip,kp,pq,kq,jq->ijk", A, D, H, E, B, optimize=True)


def planted(ranks, seed=0, noise=0.0, shape=(9, 8, 20), positive=False):
    rng, (first, second) = np.random.default_rng(seed), ranks
    draw = rng.random if positive else rng.standard_normal
    H = rng.uniform(0.5, 1.5, ranks) * rng.choice([-1, 1], ranks) + 2 * np.eye(*ranks)
    sizes = (shape[0], first), (shape[2], first), (shape[2], second), (shape[1], second)
    A, D, E, B = map(draw, sizes)
    clean = expand(A, D, H, E, B)
    return clean + noise * clean.std() * rng.standard_normal(shape), A, B


def parts(fit):
    (A, B), (D, E) = fit.loadings.values(), fit.slab_weights.values()
    return [own.values for own in (A, D, fit.core, E, B)]


@settings(max_examples=4)
@given(st.sampled_from([(2, 2), (3, 2), (2, 3), (3, 3)]), st.integers(0, 999), st.booleans())
def test_planted_loadings_come_back(ranks, seed, positive):
    data, *truth = planted(ranks, seed, positive=positive)
    fit = Paratuck2(ranks).fit(data)
    np.testing.assert_allclose(expand(*parts(fit)), data, atol=1e-7)
    for own, true in zip(fit.loadings.values(), truth):
        own, true = (a / np.linalg.norm(a, axis=0) for a in (own.values, true))
        assert abs(own.T @ true).max(axis=0).min() > 0.9999


@pytest.mark.parametrize("constraints", [None, "nonneg"])
def test_a_general_solver_finds_nothing_better_under_gaps_and_weights(constraints):
    data, rng = planted((2, 2), 1, 0.05, (6, 5, 12), True)[0], np.random.default_rng(0)
    data[rng.random(data.shape) < 0.1] = np.nan
    weights = rng.uniform(0.2, 2, data.shape)
    fit = Paratuck2(2, constraints=constraints).fit(data, weights=weights, starts=4)
    arrays = parts(fit)

    def residuals(vector):
        model = expand(*unpack(vector, [own.shape for own in arrays]))
        return np.nan_to_num(np.sqrt(weights) * (data - model)).ravel()

    start = np.concatenate([own.ravel() for own in arrays])
    free = [np.full(own.size, place == 2 or not constraints) for place, own in enumerate(arrays)]
    bounds = np.where(np.concatenate(free), -np.inf, 0), np.inf
    assert (residuals(start) ** 2).sum() == pytest.approx(fit.loss)
    assert fit.loss < 2.00001 * least_squares(residuals, start, bounds=bounds, max_nfev=10).cost


def test_seeds_units_and_files_change_nothing(tmp_path):
    data, model = planted((3, 2), noise=0.01)[0], Paratuck2([3, 2])
    data[..., 4] = np.nan
    fit = model.fit(data, starts=3)
    assert fit.slab_weights[1][4].isnull().all() and "not unique" not in " ".join(fit.notes())
    for seed, unit in (1, 1e-14), (2, 1e14):
        A, *rest = parts(model.fit(data * unit, seed=seed, starts=3))
        for own, first in zip([A / unit, *rest], parts(fit)):
            np.testing.assert_allclose(own, first, atol=1e-3 * np.nanmax(abs(first)))
    fit.save(tmp_path / "fit.nc")
    loaded = polyad.load(tmp_path / "fit.nc")
    assert loaded.model == model and loaded.slab_weights[0].identical(fit.slab_weights[0])
    assert model.fit(data, init=loaded).starts["iterations"].max() < 5


@pytest.mark.parametrize("sample", [0, 1, 2])
def test_new_samples(sample):
    data = planted((2, 2), 3)[0]
    old, new = np.split(data, [-2], axis=sample)
    fit, gappy = Paratuck2(2, sample_mode=sample).fit(old, starts=3), new.copy()
    gappy[0, 0, 0] = np.nan
    np.testing.assert_allclose(fit.project(gappy)._modelled(), new, atol=1e-5)
    np.testing.assert_allclose(fit.project(old).scores, fit.scores, atol=1e-5)


def test_starts_from_a_few_of_many_slabs_reach_the_truth():
    data, *truth = planted((3, 2), noise=0.01, shape=(9, 8, 200), positive=True)
    fit = Paratuck2((3, 2)).fit(data, starts=2)
    assert fit.loss < ((data - planted((3, 2), shape=data.shape, positive=True)[0]) ** 2).sum()
    for own, true in zip(fit.loadings.values(), truth):
        own, true = (a / np.linalg.norm(a, axis=0) for a in (own.values, true))
        assert abs(own.T @ true).max(axis=0).min() > 0.999


def test_too_few_slabs_are_called_not_unique():
    fit = Paratuck2(2).fit(planted((2, 2), shape=(6, 5, 3))[0], starts=1)
    assert "not unique" in " ".join(fit.notes())


@pytest.mark.parametrize(
    ("ranks", "shape", "message"),
    [
        ((2, 2, 2), (4, 4, 4), "two numbers"),
        ((18, 17), (4, 4, 4), "at most 300"),
        (2, (4, 4), "three modes"),
        ((5, 2), (4, 4, 4), "too few"),
    ],
)
def test_bad_models(ranks, shape, message):
    with pytest.raises(InputError, match=message):
        Paratuck2(ranks).fit(np.ones(shape))
