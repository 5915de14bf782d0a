from functools import reduce

import numpy as np
import pytest
from helpers import assert_same_loadings, loss_of, outer, scipy_optimum, values
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import khatri_rao

import polyad
from polyad.operands import Dense
from polyad.simulate import congruence, planted


@pytest.mark.parametrize("algorithm", ["auto", "als", "gauss-newton"])
@pytest.mark.parametrize("shape", [(7, 8, 6), (5, 4, 6, 3), (3, 4, 3, 4, 3)])
@pytest.mark.parametrize("kind", ["complete", "missing", "weighted", "by slab", "shared mask"])
def test_the_optimum_is_that_of_a_general_solver(kind, shape, algorithm):
    rng = np.random.default_rng(3)
    truth = planted(shape, 2, congruence=0.4, noise=0.03)
    data, weights = truth.data.values.copy(), None
    if kind in ("missing", "weighted"):
        data[rng.random(shape) < 0.2] = np.nan
    if kind == "shared mask":
        data[:, rng.random(shape[1:]) < 0.15] = np.nan
    if kind in ("weighted", "by slab"):
        size = shape if kind == "weighted" else (1, shape[1], *[1] * (len(shape) - 2))
        weights = np.exp(rng.normal(size=size))
    fit = polyad.Parafac(2, algorithm=algorithm).fit(data, weights=weights)
    weights = 1.0 if weights is None else weights
    assert fit.loss == pytest.approx(loss_of(data, values(fit), weights), rel=1e-10)
    assert fit.loss == pytest.approx(scipy_optimum(data, values(truth), None, weights), rel=1e-7)
    assert fit.explained == pytest.approx(1 - fit.loss / np.nansum(weights * data**2))


@given(
    shape=st.lists(st.integers(4, 9), min_size=3, max_size=4),
    rank=st.integers(1, 4),
    overlap=st.sampled_from([0.0, 0.5, 0.8]),
    seed=st.integers(0, 1000),
)
def test_exact_planted_components_come_back(shape, rank, overlap, seed):
    truth = planted(shape, rank, congruence=overlap, seed=seed)
    fit = polyad.Parafac(rank).fit(truth.data)
    assert fit.converged
    assert congruence(truth, fit).min() > 1 - 1e-9


@pytest.mark.parametrize(
    ("shape", "rank"),
    [((600, 6, 7), 3), ((4, 300, 120), 5), ((30, 30, 30), 16), ((40, 50, 2), 3), ((8, 8, 8), 10)],
)
def test_shapes_and_ranks_end_at_the_optimum_nearest_the_truth(shape, rank):
    truth = planted(shape, rank, congruence=0.3, noise=1e-4)
    model = polyad.Parafac(rank)
    assert model.fit(truth.data).loss <= model.fit(truth.data, init=truth.loadings).loss * (
        1 + 1e-7
    )


@pytest.mark.parametrize("shape", [(25, 30, 20), (100, 100, 100)])
@pytest.mark.parametrize("localised", [False, True])
def test_a_weak_component_survives_compression(shape, localised):
    rng = np.random.default_rng(4)
    loadings = [own.copy() for own in values(planted(shape, 4, congruence=0.2))]
    if localised:
        loadings[0][:, 3] = np.arange(shape[0]) == 5
    loadings[0][:, 3] *= 2e-3
    data = outer(loadings) + 2e-3 / (3 * np.sqrt(sum(shape))) * rng.standard_normal(shape)
    fit = polyad.Parafac(4).fit(data)
    assert fit.loss <= polyad.Parafac(4).fit(data, init=loadings).loss * (1 + 1e-7)


@pytest.mark.parametrize("missing", [0.5, 0.85])
def test_a_large_array_with_gaps_is_solved_exactly(missing):
    truth = planted((130, 120, 110), 6, congruence=0.5, noise=0.02, missing=missing)
    fit = polyad.Parafac(6).fit(truth.data)
    assert fit.loss <= polyad.Parafac(6).fit(truth.data, init=truth.loadings).loss * (1 + 1e-7)
    assert fit.starts.loss.min() == fit.loss


def test_non_negative_optimum_is_that_of_a_bounded_solver():
    rng = np.random.default_rng(5)
    loadings = [rng.random((n, 2)) * (rng.random((n, 2)) < 0.7) + 1e-3 for n in (6, 7, 8)]
    data = outer(loadings) + 0.03 * rng.standard_normal((6, 7, 8))
    fit = polyad.Parafac(2, constraints="nonneg").fit(data)
    assert sum((own == 0).sum() for own in values(fit)) > 0
    assert fit.loss == pytest.approx(scipy_optimum(data, loadings, lowest=0), rel=1e-7)


@pytest.mark.parametrize("unit", [1e-50, 1e-14, 1e14, 1e50])
@pytest.mark.parametrize("constraints", [None, "nonneg", {0: "closure"}, {1: "orthogonal"}])
def test_units_change_only_the_scale(noisy, unit, constraints):
    model = polyad.Parafac(2, constraints=constraints)
    noisy[0, :4] = np.nan
    plain, scaled = model.fit(noisy), model.fit(noisy * unit, weights=np.full(noisy.shape, 1e-6))
    assert scaled.loss / unit**2 == pytest.approx(plain.loss * 1e-6, rel=1e-7)
    np.testing.assert_allclose(scaled.reconstruct() / unit, plain.reconstruct(), atol=1e-4)


def test_the_order_of_the_modes_does_not_matter(noisy):
    first = polyad.Parafac(3).fit(noisy)
    second = polyad.Parafac(3, sample_mode=2).fit(noisy.transpose(1, 2, 0))
    for a, b in zip(values(first), np.roll(np.array(values(second), dtype=object), 1)):
        np.testing.assert_allclose(a, b, atol=1e-4)


def test_the_sample_mode_carries_the_scale_and_components_are_sorted(noisy):
    scores, *others = values(polyad.Parafac(3).fit(-noisy))
    for own in others:
        np.testing.assert_allclose(np.linalg.norm(own, axis=0), 1)
        assert (own.sum(axis=0) > 0).all()
    assert (np.diff(np.linalg.norm(scores, axis=0)) < 0).all()


def test_a_slab_without_cells_is_left_out(noisy):
    holed = noisy.copy()
    holed[:, 4] = np.nan
    fit, smaller = polyad.Parafac(3).fit(holed), polyad.Parafac(3).fit(np.delete(noisy, 4, axis=1))
    assert np.isnan(fit.loadings[1][4]).all()
    np.testing.assert_allclose(np.delete(fit.loadings[1].values, 4, 0), smaller.loadings[1])
    assert "No cell is observed for mode_1 4" in str(fit)


def test_a_slab_with_too_few_cells_is_named(noisy):
    noisy[3, 1:], noisy[3, 0, 2:] = np.nan, np.nan
    fit = polyad.Parafac(3).fit(noisy)
    assert "Fewer than 3 cells are observed for mode_0 3" in str(fit)
    assert np.isfinite(fit.scores).all()


def test_an_earlier_fit_is_a_start(noisy):
    first = polyad.Parafac(3).fit(noisy)
    second = polyad.Parafac(3).fit(noisy, init=first)
    assert len(second.starts) == 1
    assert second.starts.iterations[0] <= 3
    assert_same_loadings(first, second, 1e-4)


@pytest.mark.parametrize("kept", [[1, 1, 0], [0, 0, 0]])
def test_a_start_with_zero_components_still_finds_them(noisy, base_loadings, kept):
    fit = polyad.Parafac(3).fit(noisy, init=[own * kept for own in base_loadings])
    assert fit.loss == pytest.approx(polyad.Parafac(3).fit(noisy).loss, rel=1e-7)


@pytest.mark.parametrize("constraints", [None, "nonneg"])
def test_many_samples_with_one_mask_are_solved_exactly(constraints):
    study = polyad.simulate.fluorescence(120, 4, noise=0.01)
    model, weights = polyad.Parafac(4, constraints=constraints), 1 / study.data.excitation
    fit = model.fit(study.data, weights=weights)
    assert fit.loss <= model.fit(study.data, weights=weights, init=study.loadings).loss * (1 + 1e-7)
    assert fit.loss == pytest.approx(loss_of(study.data, values(fit), weights.values), rel=1e-9)


@pytest.mark.parametrize("shape", [(130, 120, 110), (36, 38, 40, 34)])
def test_a_large_array_is_finished_in_few_passes_with_no_gain_left_in_any_mode(shape, monkeypatch):
    data = planted(shape, 6, congruence=0.6, noise=0.1).data.values
    passes, joined = [], Dense._joined
    monkeypatch.setattr(
        Dense, "_joined", lambda own, factors: passes.append(own.shape) or joined(own, factors)
    )
    fit = polyad.Parafac(6).fit(data)
    assert 3 <= passes.count(shape) <= 5
    loadings = values(fit)
    for mode in range(len(shape)):
        others = reduce(khatri_rao, [own for at, own in enumerate(loadings) if at != mode])
        fibres = np.moveaxis(data, mode, -1).reshape(len(others), -1)
        assert np.linalg.lstsq(others, fibres)[1].sum() == pytest.approx(fit.loss, rel=1e-9)
