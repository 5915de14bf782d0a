"""Curve resolution of one run or several, and its feasible bands."""

import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.optimize import nnls

import polyad
from polyad import Fixed, InputError, Mcr
from polyad.constraints import Axis
from polyad.models.identify.mixings import Mixings
from polyad.models.identify.modes import FittedMode

SHAPED = {1: ["nonneg", "unimodal"], 2: "nonneg"}
CLOSED = {1: ["nonneg", "closure"], 2: "nonneg"}


def peaks(size, centres, width):
    return np.exp(-0.5 * ((np.linspace(0, 1, size)[:, None] - centres) / width) ** 2)


SPECTRA = peaks(25, [0.2, 0.5, 0.8], 0.13)
LONG, SHORT = peaks(40, [0.3, 0.5, 0.7], 0.08) * [3, 2, 1], peaks(30, [0.35, 0.5, 0.6], 0.07)
FRACTIONS = LONG / LONG.sum(axis=1, keepdims=True)


def measured(concentrations, noise=0.003, seed=0):
    clean = concentrations @ SPECTRA.T
    return clean + np.random.default_rng(seed).normal(0, noise, clean.shape)


def cosines(found, truth):
    found = np.nan_to_num(np.asarray(found))
    return (truth / np.linalg.norm(truth, axis=0)).T @ (found / np.linalg.norm(found, axis=0))


def is_unimodal(column):
    column = column[~np.isnan(column)]
    peak = column.argmax()
    return (np.diff(column[: peak + 1]) >= 0).all() and (np.diff(column[peak:]) <= 0).all()


def test_shapes_do_not_stall_a_fit_with_little_noise():
    rng = np.random.default_rng(0)
    centres = np.array([0.35, 0.45, 0.6]) + rng.normal(0, 0.02, (4, 1, 3))
    runs = np.exp(-(abs((np.linspace(0, 1, 50)[:, None] - centres) / 0.09) ** 1.5))
    clean = runs * rng.gamma(2, size=(4, 1, 3)) @ rng.normal(size=(3, 30)).cumsum(axis=1) ** 2
    noise = rng.normal(0, 1e-3 * clean.std(), clean.shape)
    fit = Mcr(3, constraints=SHAPED).fit(clean + noise, starts=2, max_iter=400)
    assert fit.converged
    assert fit.loss < (noise**2).sum()


@settings(max_examples=4)
@given(seed=st.integers(0, 1000), weighted=st.booleans())
def test_each_factor_is_the_non_negative_regression_on_the_other(seed, weighted):
    rng = np.random.default_rng(seed)
    data = measured(SHORT, 0.02, seed)
    weights = rng.uniform(0.2, 1, data.shape) * (rng.random(data.shape) > 0.1) if weighted else None
    fit = Mcr(3).fit(data, weights=weights, starts=2)
    roots = np.sqrt(weights) if weighted else np.ones(data.shape)
    factors = fit.concentrations.values[0], fit.spectra.values
    assert fit.loss == pytest.approx(((roots * (data - factors[0] @ factors[1].T)) ** 2).sum())
    for design, rows, scales in (factors[1], data, roots), (factors[0], data.T, roots.T):
        best = sum(nnls(design * w[:, None], row * w)[1] ** 2 for row, w in zip(rows, scales))
        assert fit.loss == pytest.approx(best, rel=1e-6)


def test_runs_of_different_lengths_share_spectra_and_are_each_unimodal(tmp_path):
    runs = [
        xr.DataArray(measured(own), {"time": np.arange(len(own)) * step}, ("time", "nm"))
        for own, step in ((LONG, 0.5), (SHORT, 2.0))
    ]
    fit = Mcr(3, constraints=SHAPED).fit(runs)
    found = fit.loadings["time"]
    assert found.dims == ("sample", "time", "component") and found[1, 30:].isnull().all()
    assert all(is_unimodal(column) for run in found.values for column in run.T)
    assert cosines(fit.loadings["nm"], SPECTRA).diagonal().min() > 0.9995
    areas = np.array([LONG.sum(0) * 0.5, SHORT.sum(0) * 2]) * np.linalg.norm(SPECTRA, axis=0)
    np.testing.assert_allclose(fit.scores, areas, rtol=0.03)
    assert float((fit.residuals(runs) ** 2).sum()) == pytest.approx(fit.loss)
    fit.save(tmp_path / "fit.nc")
    loaded = polyad.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit) and "not unique" in repr(fit)
    again = loaded.project(runs)
    np.testing.assert_allclose(again.concentrations, found, atol=1e-4)
    assert again.loss == pytest.approx(fit.loss, rel=1e-6)
    assert fit.model.fit(runs, init=fit).loss <= fit.loss * (1 + 1e-9)


@pytest.mark.parametrize("order", [(1, 2, 0), (2, 0, 1), (1, 0, 2)])
def test_modes_may_stand_anywhere(order):
    data = xr.DataArray(np.stack([measured(LONG), measured(LONG[::-1])]), dims=("run", "t", "nm"))
    data[0, 3, 4] = data[1, 7] = np.nan
    model = Mcr(3, sample_mode="run", varying="t")
    fit, turned = (
        model.fit(own, starts=1) for own in (data, data.transpose(*np.take(data.dims, order)))
    )
    np.testing.assert_allclose(turned.concentrations, fit.concentrations, atol=1e-5)
    xr.testing.assert_allclose(turned.reconstruct().transpose(*data.dims), fit.reconstruct())
    assert "t 7 of run 1" in repr(fit)


def test_a_single_matrix_may_come_in_any_form():
    data = measured(LONG)
    loss = Mcr(3).fit(data, starts=1).loss
    for form in data.tolist(), pd.DataFrame(data), xr.DataArray(data, dims=("sample", "nm")):
        fit = Mcr(3).fit(form, starts=1, weights=np.full(data.shape, 2.0))
        assert fit.loss == pytest.approx(2 * loss) and fit.loadings[1].shape == (1, 40, 3)
        assert fit.project(form).loss == pytest.approx(2 * loss, rel=1e-5)


@pytest.mark.parametrize("constraints", [None, {}, CLOSED], ids=["default", "free", "closed"])
def test_neither_units_nor_the_seed_change_the_answer(constraints):
    data, model = measured(FRACTIONS), Mcr(3, constraints=constraints)
    reference = model.fit(data)
    assert reference.spectra.min() < 0 or constraints != {}
    np.testing.assert_array_equal(model.fit(data).spectra, reference.spectra)
    for unit, seed in (1e-14, 1), (1e14, 2):
        fit = model.fit(data * unit, seed=seed)
        assert fit.loss == pytest.approx(reference.loss * unit**2, rel=1e-6)
        assert cosines(fit.spectra, reference.spectra.values).diagonal().min() > 1 - 1e-5


@pytest.mark.parametrize("empty", [0.0, np.nan])
@pytest.mark.parametrize("shape", [[], ["unimodal"]])
def test_empty_channels_and_samples_under_closure(empty, shape):
    data = np.stack([measured(FRACTIONS, seed=seed) for seed in range(3)])
    data[:, :, [0, 11]] = 0.0
    data[1] = data[2, 5] = empty
    data = xr.DataArray(data, {"sample": ["a", "blank", "c"]}, ("sample", "time", "nm"))
    model = Mcr(3, constraints={"time": ["nonneg", "closure", *shape], "nm": "nonneg"})
    fit = model.fit(data, starts=2)
    assert np.isfinite(fit.spectra).all() and (fit.spectra[[0, 11]] == 0).all()
    assert "'blank'" in repr(fit) and "time 5 of sample 'c'" in " ".join(fit.notes())
    np.testing.assert_array_equal(fit.concentrations[1], np.full((40, 3), empty))
    np.testing.assert_allclose(fit.concentrations[0].sum("component"), 1, atol=1e-12)
    assert fit.loss < 1.05 * 0.003**2 * 79 * 23
    np.testing.assert_allclose(fit.project(data).scores, fit.scores, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
@pytest.mark.parametrize("others", [[], ["closure"], ["closure", "unimodal"]])
def test_a_known_concentration_is_kept_exactly_and_the_loss_never_rises(others):
    known = np.full(FRACTIONS.shape, np.nan)
    known[18, 1] = FRACTIONS[18, 1]
    model, shares = Mcr(3, constraints={1: ["nonneg", Fixed(known), *others], 2: "nonneg"}), []
    fit = model.fit(measured(FRACTIONS), starts=1, progress=lambda *step: shares.append(step[2]))
    found = fit.concentrations.values[0]
    assert found[18, 1] == known[18, 1] and found.min() >= 0
    assert all(after >= before - 1e-14 for before, after in pairwise(shares)) and len(shares) > 3
    if "unimodal" in others:
        assert all(map(is_unimodal, found.T)) and abs(found.sum(axis=1) - 1).max() < 1e-12
        np.testing.assert_allclose(found[:, 1], FRACTIONS[:, 1], atol=0.02)


def test_absent_species_and_known_spectra_say_who_is_who():
    runs = [measured(LONG), measured(SHORT * [0, 1, 1]), measured(SHORT * [1, 1, 0])]
    zeros = [np.full((len(run), 3), np.nan) for run in runs]
    zeros[1][:, 2] = zeros[2][:, 0] = 0.0
    for model in (
        Mcr(3, absent={1: [2], -1: 0}, constraints=SHAPED),
        Mcr(3, constraints={1: ["nonneg", Fixed(zeros)], 2: "nonneg"}),
    ):
        fit = polyad.models.model_from_dict(model.to_dict()).fit(runs, starts=2)
        assert fit.scores[1, 2] == fit.scores[2, 0] == 0
        assert cosines(fit.spectra, SPECTRA[:, ::-1]).diagonal().min() > 0.999
    known = {1: "nonneg", 2: ["nonneg", Fixed(SPECTRA[:, 1], components=2)]}
    fit = Mcr(3, constraints=known).fit(runs, starts=1)
    np.testing.assert_array_equal(fit.spectra[:, 2], SPECTRA[:, 1])
    np.testing.assert_allclose(fit.concentrations[0, :, 2], LONG[:, 1], atol=0.05)


DAYS = np.datetime64("2024-01-01") + np.arange(3)


@pytest.mark.parametrize(
    ("labels", "key", "lacking"),
    [
        (["a", "b", "c"], "b", [1]),
        (["a", "b", "c"], -1, [2]),
        (["a", "b", "a"], "a", [0, 2]),
        (["2", "1", "0"], "0", [2]),
        ([2, 1, 0], 0, [2]),
        ([0.1, 0.2, 0.3], 0.2, [1]),
        (np.float32([0.1, 0.2, 0.3]), 0.2, [1]),
        (DAYS, DAYS[1], [1]),
        (DAYS.astype("M8[ns]"), "2024-01-02", [1]),
        ([10, 20, 30], 1, []),
        (["a", "b", "c"], 3, []),
    ],
)
def test_absent_takes_a_label_before_a_position(labels, key, lacking):
    data = xr.DataArray(np.ones((3, 4, 5)), {"run": labels}, ("run", "t", "nm"))
    model = Mcr(1, absent={key: 0})
    from_file = polyad.models.model_from_dict(json.loads(json.dumps(model.to_dict())))
    for own in model, from_file:
        if lacking:
            assert np.flatnonzero(own.fit(data, starts=1).scores == 0).tolist() == lacking
        else:
            with pytest.raises(InputError, match="which is no run"):
                own.fit(data)


@pytest.mark.parametrize(
    ("noise", "gap"), [(1e-2, 0.0), (1e-2, np.nan), (1e-6, 0.0), (1e-6, np.nan)]
)
def test_a_run_that_lacks_everything_is_spared_by_closure_and_counts_in_the_loss(noise, gap):
    data = np.stack([measured(FRACTIONS, noise), measured(0 * FRACTIONS, noise, 1)])
    data[0, 3, 4] += gap
    fit = Mcr(3, absent={1: [0, 1, 2]}, constraints=CLOSED).fit(data, init={2: SPECTRA})
    assert (fit.concentrations[1] == 0).all()
    assert fit.loss == pytest.approx(float((fit.residuals(data) ** 2).sum()), rel=1e-6)


def test_new_runs_of_any_length_get_their_own_profiles():
    fit = Mcr(3).fit(measured(LONG))
    new = measured(peaks(55, [0.7, 0.2, 0.4], 0.1))
    new[4, 2:] = new[9, :5] = np.nan
    found = fit.project([new]).concentrations.values[0]
    np.testing.assert_allclose(found[9], nnls(fit.spectra.values[5:], new[9, 5:])[0], atol=1e-9)
    assert np.isnan(found[4]).all() and np.isfinite(np.delete(found, 4, axis=0)).all()


def test_a_cell_without_weight_does_not_fill_an_empty_row():
    data, weights = measured(FRACTIONS), np.ones((40, 25))
    data[7], data[7, 3], weights[7, 3] = 0.0, 5.0, 0.0
    fit = Mcr(3, constraints=CLOSED).fit(data, weights=weights, starts=2)
    assert (fit.concentrations[0, 7] == 0).all() and "those rows are empty" in fit.notes()[0]


def test_a_redundant_component_is_reported():
    fit = Mcr(2).fit(np.ones((4, 5)))
    assert fit.stop_reason == "exact" and "1 would fit just as well" in repr(fit)


def test_cross_validation_finds_the_rank():
    data = np.stack([measured(LONG, 0.02), measured(LONG[::-1], 0.02, 1)])
    two, three = (polyad.cross_validate(Mcr(rank), data, starts=1, folds=3) for rank in (2, 3))
    assert three.press < 1.6 * 0.02**2 * data.size < two.press


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: Mcr(26), "too few observed cells"),
        (lambda: Mcr(2, constraints=["nonneg", "closure"]), "cannot bind both"),
        (lambda: Mcr(2, constraints={0: "nonneg", 1: "nonneg"}), "position 1"),
        (lambda: Mcr(2, absent={"x": [0]}), "no run"),
        (lambda: Mcr(2, absent={0: [2]}), "component 2"),
        (lambda: Mcr(2, absent={0: [1]}), "every run"),
        (lambda: Mcr(2, absent=[1]), "absent must map"),
        (lambda: Mcr(2, constraints={1: Fixed(np.zeros((2, 40, 2)))}), "needs values of shape"),
    ],
)
def test_bad_settings_are_refused(model, message):
    with pytest.raises(InputError, match=message):
        model().fit(measured(LONG))


def within(band, truth, fitted, slack):
    truth = truth * np.linalg.norm(fitted, axis=0) / np.linalg.norm(truth, axis=0)
    return (
        (band[0] - slack * truth.max(0) <= truth) & (truth <= band[1] + slack * truth.max(0))
    ).all()


@pytest.mark.parametrize("seed", range(3))
def test_two_component_bands_are_those_of_the_closed_form(seed):
    rng = np.random.default_rng(seed)
    factors = peaks(40, [0.4, 0.6], 0.2) + 0.05, rng.uniform(0.1, 1, (25, 2))
    fit = Mcr(2).fit(factors[0] @ factors[1].T)
    found, fitted = polyad.uniqueness(fit), (fit.concentrations.values[0], fit.spectra.values)
    assert found.status.values.tolist() == ["bounded"] * 2 and found.groups == [[0, 1]]
    for mode, own, other in (1, *fitted), (2, *fitted[::-1]):
        for a, b in (0, 1), (1, 0):
            # Column a may lose b until it touches zero, and gain b until b's partner does.
            with np.errstate(divide="ignore"):
                ends = -(own[:, a] / own[:, b]).min(), (other[:, b] / other[:, a]).min()
            mixes = np.linspace(*ends, 400)
            curves = own[:, a] + mixes[:, None] * own[:, b]
            curves *= np.linalg.norm(own[:, a]) / np.linalg.norm(curves, axis=1, keepdims=True)
            band = found.bands[mode].values[..., a].reshape(2, -1)
            exact = [curves.min(axis=0), curves.max(axis=0)]
            np.testing.assert_allclose(band, exact, atol=0.01 * own[:, a].max())


def test_bands_hold_the_truth_and_narrow_with_selectivity():
    broad = peaks(40, [0.3, 0.5, 0.7], 0.14) * [3, 2, 1]
    fit = Mcr(3).fit(measured(broad, 1e-3))
    found, order = polyad.uniqueness(fit), cosines(fit.spectra, SPECTRA).argmax(axis=0)
    assert within(found.bands[2].values, SPECTRA[:, order], fit.spectra.values, 0.01)
    assert within(found.bands[1].values[:, 0], broad[:, order], fit.concentrations[0].values, 0.01)
    assert not found.unique[2].all() and "bounded" in repr(found)
    for mode in range(3):
        assert polyad.plot.bands(found, mode, ax=Figure().subplots()).collections
    runs = [measured(broad * (np.arange(3) != lacking), 1e-3) for lacking in range(3)]
    narrow = polyad.uniqueness(Mcr(3, absent={0: 0, 1: 1, 2: 2}).fit(runs))
    assert narrow.status.values.tolist() == ["unique"] * 3 and narrow.groups == []
    free = polyad.uniqueness(Mcr(3, constraints={}).fit(runs))
    assert free.status.values.tolist() == ["not unique"] * 3 and free.bands[2].isnull().all()


def feasible_mixtures(profiles, spectra, rng, count=3000):
    """A random walk: a column gains another as far as signs allow, and their partners make up."""
    factors = [profiles.copy(), spectra.copy()]
    for _ in range(count):
        (a, b), (own, other) = rng.permutation(spectra.shape[1])[:2], factors
        ends = -(own[:, a] / own[:, b]).min(), (other[:, b] / other[:, a]).min()
        share = ends[0] + (ends[1] - ends[0]) * np.clip(rng.beta(0.3, 0.3), 1e-3, 1 - 1e-3)
        own[:, a] += share * own[:, b]
        other[:, b] -= share * other[:, a]
        yield factors


@pytest.mark.parametrize(("rank", "unit"), [(3, 1e-14), (4, 1e14)])
def test_bands_hold_every_solution_of_a_random_walk(rank, unit):
    rng = np.random.default_rng(rank)
    truth = unit * rng.uniform(0.2, 1, (20, rank)), rng.uniform(0.2, 1, (15, rank))
    fit = Mcr(rank).fit(truth[0] @ truth[1].T, init={2: truth[1]})
    bands, fitted = polyad.uniqueness(fit).bands, (fit.concentrations[0].values, fit.spectra.values)
    lengths = [np.linalg.norm(own, axis=0) for own in fitted]
    seen = [
        [own * length / np.linalg.norm(own, axis=0) for own, length in zip(factors, lengths)]
        for factors in feasible_mixtures(*fitted, rng)
    ]
    for band, own, peak in zip((bands[1].values[:, 0], bands[2].values), zip(*seen), fitted):
        low, high, margin = np.min(own, axis=0), np.max(own, axis=0), 0.02 * peak.max(axis=0)
        assert (band[0] <= low + margin).all() and (band[1] >= high - margin).all()
        if rank == 3:  # With more, the random walk does not reach the corners.
            assert (band[1] - band[0]).sum() < 1.1 * (high - low).sum()


@settings(max_examples=3)
@given(seed=st.integers(0, 1000), rank=st.integers(2, 4))
def test_bands_rest_only_on_feasible_solutions_of_the_same_model(seed, rank):
    rng = np.random.default_rng(seed)
    factors = [rng.uniform(0.1, 1, (rank, size)) for size in (7, 6)]
    modes = [FittedMode(own, Axis.plain(own.shape[1]), [polyad.NonNeg()]) for own in factors]
    walks = Mixings(modes, [np.arange(rank)], 0.0, np.zeros(rank, dtype=bool))
    mixings = np.concatenate(list(walks.visited()))
    for mode, own in enumerate(factors):
        assert (mixings[:, mode] @ own > -1e-3 * np.linalg.norm(own, axis=1)[:, None]).all()
    # Each column keeps its length, so the pairs may differ from inverses only by their scales.
    pairs = mixings[:, 1] @ mixings[:, 0].mT
    assert abs(pairs / pairs.diagonal(0, 1, 2)[..., None] - np.eye(rank)).max() < 1e-8


def test_orthogonal_spectra_leave_only_turns():
    spectra = np.linalg.qr(SPECTRA[:, :2])[0]
    model = Mcr(2, constraints={1: "nonneg", 2: "orthogonal"})
    fit = model.fit((LONG[:, :2] + [0.2, 0.2]) @ spectra.T, init={2: spectra})
    found = polyad.uniqueness(fit)
    # The rows span less than a right angle, and the spectra can turn by what is left of it.
    slack = np.pi / 2 - np.ptp(np.arctan2(*fit.concentrations[0].values.T))
    widest = np.diff(found.bands[2].values, axis=0).max()
    assert 0 < widest <= 1.02 * slack * np.linalg.norm(spectra, axis=1).max()


def test_uniqueness_says_which_models_it_does_not_cover():
    fit = polyad.Parafac2(2).fit([measured(LONG), measured(SHORT)], starts=1, tol=1e-3)
    with pytest.raises(InputError, match="does not cover Parafac2"):
        polyad.uniqueness(fit)


def test_noise_in_the_tails_does_not_cut_the_bands_short():
    truth = peaks(80, [0.3, 0.7], 0.05)
    spectra = SPECTRA[:, :2] + [0, 3] * SPECTRA[:, :1]
    data = np.random.default_rng(0).normal(truth @ spectra.T, 3e-3)
    fit = Mcr(2).fit(data)
    order = cosines(fit.spectra, spectra).argmax(axis=1).argsort()
    band = polyad.uniqueness(fit).bands[1].values[:, 0]
    assert within(band, truth[:, order], fit.concentrations[0].values, 0.02)
