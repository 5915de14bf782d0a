"""Offsets, against centring, planted loadings and SciPy's general solver."""

import numpy as np
import pytest
import xarray as xr
from helpers import assert_same_loadings, outer, unpack, values
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

import polyad
from polyad import Center, InputError, Parafac
from polyad.adjust.additive import Additive, added, apportioned
from polyad.adjust.offsetting import offsetting_of
from polyad.models.identify.of_fit import cell_noise
from polyad.models.options import Options
from polyad.operands import Dense

MODES = ("sample", "metabolite", "time")
TERMS = [(), (0,), (1,), (2,), (0, 1), (0, 2), (1, 2)]


def term_shape(term, shape):
    return [size if mode in term else 1 for mode, size in enumerate(shape)]


def planted(terms, shape=(12, 9, 7), rank=2, missing=0.0, seed=0):
    """Positive loadings, which offsets mimic well. Also the offsets and the noise's squares."""
    rng = np.random.default_rng(seed)
    loadings = [rng.random((size, rank)) for size in shape]
    offsets = [rng.standard_normal(term_shape(term, shape)) for term in terms]
    noise = 0.005 * rng.standard_normal(shape)
    noise[rng.random(shape) < missing] = np.nan
    data = xr.DataArray(outer(loadings) + sum(offsets) + noise, dims=MODES)
    return data, loadings, offsets, np.nansum(noise**2)


def test_the_loss_is_that_of_centring():
    data = planted([(1, 2)])[0]
    fit = Parafac(2, offsets=[("metabolite", "time")]).fit(data)
    centred = Parafac(2, preprocess=Center(across="sample")).fit(data)
    assert fit.loss == pytest.approx(centred.loss, rel=1e-8)
    assert fit.explained == pytest.approx(centred.explained)
    assert_same_loadings(fit, centred)
    np.testing.assert_allclose(fit.offsets["metabolite", "time"], data.mean("sample"), atol=1e-9)


def test_with_gaps_offsets_reach_the_noise_and_centring_does_not():
    data, loadings, _, noise = planted([(1, 2)], (20, 15, 10), 3, missing=0.2)
    fit = Parafac(3, offsets=[(1, 2)]).fit(data)
    assert fit.loss < noise < Parafac(3, preprocess=Center()).fit(data).loss / 3
    loadings[0] = loadings[0] - loadings[0].mean(axis=0)
    for true, found in zip(loadings, values(fit)):
        cosines = (true / np.linalg.norm(true, axis=0)).T @ (found / np.linalg.norm(found, axis=0))
        assert abs(cosines).max(axis=1).min() > 0.99
    np.testing.assert_allclose(fit.scores.mean("sample"), 0, atol=1e-12)


@pytest.mark.parametrize("terms", [[()], [(0,)], [(0,), (1, 2)], [(0,), (1,), (2,)]], ids=str)
@pytest.mark.parametrize(("constraints", "weighted"), [(None, False), ("nonneg", True)])
def test_a_general_solver_finds_nothing_better(terms, constraints, weighted):
    data, loadings, offsets, _ = planted(terms, (8, 7, 6), missing=0.15 * weighted, seed=1)
    weights = np.random.default_rng(0).uniform(0.5, 2, data.shape) if weighted else None
    fit = Parafac(2, offsets=terms, constraints=constraints).fit(data, weights=weights)
    shapes, roots = [own.shape for own in loadings + offsets], np.sqrt(weights if weighted else 1)

    def residuals(vector):
        parts = unpack(vector, shapes)
        return np.nan_to_num(roots * (data.values - outer(parts[:3]) - sum(parts[3:]))).ravel()

    start = np.concatenate([own.ravel() for own in loadings + offsets])
    bound = np.arange(len(start)) < (42 if constraints else 0)
    best = least_squares(residuals, start, bounds=(np.where(bound, 0, -np.inf), np.inf), ftol=1e-12)
    assert fit.converged
    assert fit.loss <= 2 * best.cost * (1 + 1e-6)
    assert float(((roots * fit.residuals(data)) ** 2).sum()) == pytest.approx(fit.loss)
    assert not constraints or min(own.min() for own in values(fit)) >= 0


@given(st.sets(st.sampled_from(TERMS), min_size=1), st.integers(0, 99), st.booleans())
def test_terms_are_the_regression_on_their_indicators(terms, seed, weighted):
    rng, shape = np.random.default_rng(seed), (5, 4, 3)
    terms, data = sorted(terms, key=TERMS.index), rng.standard_normal(shape)
    weights = rng.random(shape) * (rng.random(shape) > 0.15) if weighted else None
    roots = np.sqrt(weights.ravel()) if weighted else np.ones(60)
    columns = []
    for own in (term_shape(term, shape) for term in terms):
        columns += [np.broadcast_to(u.reshape(own), shape).ravel() for u in np.eye(np.prod(own))]
    design = roots[:, None] * np.transpose(columns)
    expected = design @ np.linalg.lstsq(design, roots * data.ravel())[0]
    additive = Additive(terms, shape, weights)
    found = dict(zip(additive.terms, additive.fitted(data)))
    parts = apportioned(found, terms, shape, weights)
    total = np.broadcast_to(np.nan_to_num(added(parts)), shape)
    np.testing.assert_allclose(roots * total.ravel(), expected, atol=1e-8)
    if terms[0] == ():
        np.testing.assert_allclose([np.nanmean(part) for part in parts[1:]], 0, atol=1e-9)


@pytest.mark.parametrize("unit", [1e-14, 1e14])
def test_units_seeds_and_the_order_of_terms_do_not_matter(unit):
    data = planted([(0,), (1, 2)], missing=0.1)[0]
    fit = Parafac(2, offsets=[(0,), (1, 2)]).fit(data)
    other = Parafac(2, offsets=[("time", "metabolite"), "sample"]).fit(unit * data, seed=3)
    np.testing.assert_allclose(other.scores / unit, fit.scores, atol=1e-5)
    np.testing.assert_allclose(other.offsets[0] / unit, fit.offsets["sample"], atol=1e-5)


def test_exact_data_and_an_empty_slab():
    _, loadings, offsets, _ = planted([(0,), (1, 2)])
    data = outer(loadings) + sum(offsets)
    data[:, 3] = np.nan
    fit = Parafac(2, offsets=[(0,), (1, 2)]).fit(data)
    assert fit.stop_reason == "exact"
    np.testing.assert_allclose(fit.reconstruct(), data, atol=1e-8)
    assert np.isnan(fit.offsets[1, 2][3]).all()


def test_new_samples_get_offsets_of_their_own(tmp_path):
    data = planted([(0,), (1, 2)], missing=0.1)[0]
    Parafac(2, offsets=[("sample",), ("metabolite", "time")]).fit(data).save(tmp_path / "fit.nc")
    fit = polyad.load(tmp_path / "fit.nc")
    assert fit.model.offsets == (("sample",), ("metabolite", "time"))
    assert "sample, metabolite × time" in repr(fit)
    assert fit.results()["offsets", "metabolite × time"].dims == MODES[1:]
    new = fit.project(data[:4] + 5.0)
    np.testing.assert_allclose(new.scores, fit.scores[:4], atol=1e-5)
    np.testing.assert_allclose(new.offsets["sample"], fit.offsets["sample"][:4] + 5, atol=1e-5)
    assert new.loss == pytest.approx(float((fit.residuals(data)[:4] ** 2).sum()))


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([MODES], "a value for every cell"),
        ([("dose",)], "unknown mode 'dose'"),
        ([("time", 2)], "named twice"),
        ([("time",), (2,)], "twice"),
        ([1.5], "must name a mode"),
    ],
)
def test_terms_without_meaning_are_refused(offsets, message):
    with pytest.raises(InputError, match=message):
        Parafac(2, offsets=offsets).fit(planted([()])[0])


def test_data_that_are_all_offset_are_refused():
    with pytest.raises(InputError, match="offsets alone"):
        Parafac(1, offsets=[0]).fit(np.random.default_rng(0).random((4, 1, 1)) + np.ones((4, 5, 6)))


@given(st.lists(st.sampled_from(TERMS), min_size=1, max_size=3), st.integers(0, 99))
def test_a_sweep_without_the_written_array_sees_the_same_data(terms, seed):
    rng, shape = np.random.default_rng(seed), (4, 3, 5)
    data, state = rng.standard_normal(shape), tuple(rng.random((1, 2, size)) for size in shape)
    plan = Parafac(2)._plan(Parafac(2).cells(data), Options(), None)
    given = offsetting_of(data, Additive(terms, shape, None))
    for offsetting in given, given.widened([*terms, (0, 1)]), given.widened([*terms, (1, 2)]):
        weighted = offsetting_of(data, Additive(offsetting.additive.terms, shape, np.ones(shape)))
        operand, written = offsetting.renewed(plan, state).data, weighted.renewed(plan, state).data
        np.testing.assert_allclose(operand.values, written, atol=1e-10)
        assert operand.total == pytest.approx(np.sum(written**2))
        for mode in range(3):
            wanted = Dense(written).contract(state, mode)
            np.testing.assert_allclose(operand.contract(state, mode), wanted, atol=1e-10)


def test_a_baseline_under_each_stretched_profile():
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 30)[:, None]
    peaks = np.exp(-(((time * rng.uniform(0.85, 1.15, (8, 1, 1)) - [0.3, 0.6]) / 0.1) ** 2))
    data = np.einsum("ir,ijr,kr->ijk", rng.uniform(0.3, 1, (8, 2)), peaks, rng.random((6, 2)))
    data += 0.002 * rng.standard_normal(data.shape)
    fit = polyad.Parafac2(2, offsets=[(0, 2)]).fit(data + rng.random((8, 1, 6)), starts=3)
    assert fit.loss < polyad.Parafac2(2).fit(data, starts=3).loss


@pytest.mark.parametrize("settings", [{"offsets": [(1, 2)]}, {"preprocess": "center"}], ids=str)
def test_the_noise_level_allows_for_the_means(settings):
    fit = Parafac(2, **settings).fit(planted([(1, 2)], (4, 30, 25))[0])
    assert cell_noise(fit) == pytest.approx(0.005**2, rel=0.1)
