"""Core consistency, split-half, cross-validation, intervals and outliers."""

import warnings

import numpy as np
import pytest
from helpers import H10, H13, real, values
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.stats import norm, rankdata

import polyad
from polyad import Fixed, InputError, Parafac, Paralind
from polyad.diagnostics.cross_validation import deal_cells
from polyad.operands import Dense
from polyad.operands.nearby import Pieced, nearby_pieces
from polyad.simulate import planted


def small(samples=12, rank=2, **settings):
    return planted((samples, 9, 8), rank, **{"congruence": 0.3, "noise": 0.02, **settings}).data


def slow_consistency(fit, data, weights):
    loadings = values(fit)
    lengths = [np.linalg.norm(own, axis=0) for own in loadings]
    loadings = [own / length for own, length in zip(loadings, lengths)]
    design = loadings[0]
    for own in [*loadings[1:-1], loadings[-1] * np.prod(lengths, axis=0)]:
        design = np.kron(design, own)
    seen, roots = ~np.isnan(data.ravel()), np.sqrt(weights.ravel())
    core = np.linalg.lstsq((design * roots[:, None])[seen], (data.ravel() * roots)[seen])[0]
    core = core.reshape([fit.rank] * data.ndim)
    core[(np.arange(fit.rank),) * data.ndim] -= 1
    return 100 * (1 - (core**2).sum() / fit.rank)


@settings(max_examples=10)
@given(st.integers(0, 999), st.booleans(), st.booleans(), st.sampled_from([3, 4]))
def test_core_consistency_is_that_of_the_least_squares_core(seed, gaps, weighted, modes):
    shape = (7, 6, 8, 5)[:modes]
    data = planted(shape, 2, congruence=0.5, noise=0.1, missing=0.25 * gaps, seed=seed).data.values
    weights = np.random.default_rng(seed).uniform(0.2, 3, shape) if weighted else np.ones(shape)
    fit = Parafac(2).fit(data, weights=weights if weighted else None)
    lack = 100 - polyad.core_consistency(fit, data)
    assert lack == pytest.approx(100 - slow_consistency(fit, data, weights), rel=1e-5)


def test_core_consistency_of_amino():
    data = real("amino")
    assert polyad.core_consistency(Parafac(3).fit(data), data) == pytest.approx(99.89, abs=0.005)


def test_core_consistency_ignores_units_and_how_shared_components_mix():
    data = planted((10, 12, 11), dependencies={0: H10}, congruence=0.3, noise=0.05).data
    found = [
        polyad.core_consistency(Paralind({0: H10}).fit(data * unit, seed=seed), data * unit)
        for seed, unit in enumerate([1, 1e-9, 1e12])
    ]
    assert 95 < found[0] < 100
    assert found == pytest.approx([found[0]] * 3, abs=1e-3)


def test_s4c6t3_agrees_with_fits_of_the_subsets():
    data = small(16)
    result = polyad.split_half(Parafac(2), data, method="S4C6T3")
    part = np.arange(16) % 4
    for split, chosen in ("AB:CD", [0, 1]), ("AC:BD", [0, 2]), ("AD:BC", [0, 3]):
        halves = [Parafac(2).fit(data[np.isin(part, chosen) == side]) for side in (True, False)]
        for mode in "mode_1", "mode_2":
            expected = polyad.simulate.congruence(*halves, modes=[mode])
            np.testing.assert_allclose(result.table.loc[split, mode], expected, atol=1e-5)
    assert result.passed and len(result.fits) == 6


def test_split_half_matches_one_to_one():
    # Two components of the first half both resemble one of the second.
    rng = np.random.default_rng(0)
    b, c = (np.linalg.qr(rng.standard_normal((9, 3)))[0].T for _ in range(2))
    data = np.empty((12, 9, 9))
    for half, turn in enumerate([0.2, 9.0]):
        pairs = [np.array([own[0], own[0] + turn * own[1]]) for own in (b, c)]
        data[half::2] = np.einsum("ir,rj,rk->ijk", rng.standard_normal((6, 2)), *pairs)
    result = polyad.split_half(Parafac(2), data)
    assert sorted(result.table["mode_1"] > 0.95) == [False, True]


def test_split_half_shows_an_arbitrary_rotation_and_paralind_compares_spans():
    for seed in range(3):
        data = planted((16, 12, 11), dependencies={0: H10}, noise=1e-3, seed=seed).data
        assert not polyad.split_half(Parafac(4), data, seed=seed).passed
        result = polyad.split_half(Paralind({0: H10}), data, seed=seed)
        assert result.passed and result.mixing == [[2, 3]]
    other = planted((16, 12, 11), dependencies={0: H10}, seed=9).data
    data[::2] = other[::2]
    assert not polyad.split_half(Paralind({0: H10}), data).passed


def test_cross_validation_agrees_with_fits_of_masked_copies():
    data = small(missing=0.1).values
    weights = np.random.default_rng(0).uniform(0.5, 2, data.shape)
    result = polyad.cross_validate(Parafac(2), data, folds=3, weights=weights, seed=4)
    dealt = deal_cells(polyad.cells.Cells.of(data), 3, 4)
    assert ((dealt < 0) == np.isnan(data)).all()
    assert result.table["cells"].tolist() == np.bincount(dealt[dealt >= 0]).tolist()
    press = 0
    for fold in range(3):
        fit = Parafac(2).fit(np.where(dealt == fold, np.nan, data), weights=weights)
        press += (weights * (data - fit.reconstruct().values) ** 2)[dealt == fold].sum()
    assert result.press == pytest.approx(press, rel=1e-3)


def test_folds_of_a_complete_array_are_equal_and_predict_each_cell_once():
    data = small()
    table = polyad.cross_validate(Parafac(2), data, folds=3, starts=2).table
    assert table["cells"].tolist() == [data.size // 3] * 3
    assert table["total"].sum() == pytest.approx(float((data**2).sum()))


@pytest.mark.parametrize(("across", "cut"), [(0, False), (0, True), ((0, 1), False)])
def test_the_means_of_a_fold_do_not_pass_for_a_component(across, cut):
    rng = np.random.default_rng(3)
    data = np.einsum("ir,jr,kr->ijk", *(rng.standard_normal((n, 2)) for n in (12, 10, 9)))
    data += 0.05 * rng.standard_normal(data.shape) + 30 * rng.standard_normal((10, 9))
    if across:
        data += 30 * rng.standard_normal((12, 1, 9))
    data[:, np.eye(10, 9, dtype=bool) & cut] = np.nan
    right, over = (
        polyad.cross_validate(Parafac(rank, preprocess=polyad.Center(across)), data, starts=2)
        for rank in (2, 3)
    )
    # No prediction that is blind to the cell can beat the noise.
    assert 0.05 < right.rmse < min(0.065, over.rmse)


def test_probit_models_are_judged_on_one_scale():
    latent = planted((14, 6, 8), 2, congruence=0.2, noise=0.2).data.values
    data = np.digitize(latent, np.quantile(latent, [0.2, 0.4, 0.6, 0.8])).astype(float)

    def found(rank, codes):
        model = Parafac(rank, scaling=polyad.OptimalScaling("ordinal", within=()))
        return polyad.cross_validate(model, codes, folds=2, starts=1)

    under, right, recoded = found(1, data), found(2, data), found(2, np.exp(data))
    scores = norm.ppf((rankdata(data) - 0.5) / data.size)
    for result in under, right:
        assert result.table["total"].sum() == pytest.approx((scores**2).sum())
    assert right.press < 0.7 * under.press
    assert recoded.press == pytest.approx(right.press, rel=1e-3)


def known_scores(samples):
    known = np.full((samples, 2), np.nan)
    known[[1, 4, 6], 0] = 0.0
    return known


def positive(shape=(10, 9, 8)):
    rng = np.random.default_rng(2)
    clean = np.einsum("ir,jr,kr->ijk", *(rng.random((size, 2)) ** 2 for size in shape))
    return clean + 0.01 * rng.standard_normal(shape)


@pytest.fixture
def stand_ins(monkeypatch):
    """Arrays that are quick to refit count as large enough to compress."""
    monkeypatch.setattr("polyad.operands.nearby.COMPRESS_FROM_COST", 1e5)


CASES = {
    "plain": (Parafac(2), small(10).values),
    "gaps": (Parafac(2), small(10, missing=0.2).values),
    "four modes": (Parafac(2, sample_mode=2), planted((5, 6, 9, 4), 2, noise=0.02).data.values),
    "compressed": (Parafac(3), planted((10, 150, 130), 3, congruence=0.6, noise=0.2).data.values),
    "strong": (Parafac(2), planted((8, 90, 80), 2, noise=0.01).data.values),
    "autoscaled": (Parafac(2, preprocess="autoscale"), positive()),
    "log, centred": (Parafac(2, preprocess=["log", "center"]), np.exp(positive((8, 90, 80)))),
    "scaled": (Parafac(2, preprocess=polyad.Scale(0), sample_mode=2), positive()),
    "scaled twice": (Parafac(2, preprocess=polyad.Scale((1, 2))), positive()),
    "nonneg": (Parafac(2, constraints="nonneg"), positive()),
    "orthogonal": (Parafac(2, constraints={0: "orthogonal"}), small(10, congruence=0).values),
    "sums": (
        Paralind({1: H13}),
        planted((10, 9, 8), dependencies={1: H13}, noise=0.005).data.values,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_jackknife_agrees_with_fits_that_drop_each_sample(case, stand_ins):
    model, data = CASES[case]
    sample = model.sample_mode
    result, count = polyad.jackknife(model, data), data.shape[sample]
    refits = [model.fit(np.delete(data, left, sample), tol=1e-12) for left in range(count)]
    for mode, found in result.standard_error.items():
        whole = result.fit.loadings[mode].values
        units, matched = whole / np.linalg.norm(whole, axis=0), []
        for refit in refits:
            own = refit.loadings[mode].values / np.linalg.norm(refit.loadings[mode], axis=0)
            own = own[:, abs(units.T @ own).argmax(axis=1)]
            matched.append(own * np.sign((own * units).sum(axis=0)) * np.linalg.norm(whole, axis=0))
        expected = np.sqrt((count - 1) * np.var(matched, axis=0))
        np.testing.assert_allclose(found, expected, atol=0.03 * expected.max())


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("constraints", [None, {0: "orthogonal"}])
def test_bootstrap_replicates_are_fits_of_drawn_samples(constraints, batched, monkeypatch):
    if not batched:
        monkeypatch.setattr("polyad.models.multilinear.resamples.MOST_STEPS", 1)
    model, data = Parafac(2, constraints=constraints), small(10, congruence=0).values
    result = polyad.bootstrap(model, data, resamples=10, seed=3)
    draws = np.random.default_rng(3).multinomial(10, np.full(10, 0.1), 10)
    for counts, found in zip(draws, result.replicates[1].values):
        refit = model.fit(data.repeat(counts, axis=0)).loadings[1].values
        np.testing.assert_allclose(abs(found.T @ refit).max(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("method", ["jackknife", "bootstrap"])
def test_intervals_cover(method):
    inside = []
    for seed in range(12):
        truth = planted((25, 12, 10), 2, congruence=0.4, noise=0.1, seed=seed)
        result = getattr(polyad, method)(Parafac(2), truth.data, seed=seed)
        for mode in 1, 2:
            true = truth.loadings[mode].values
            cosines = true.T @ result.fit.loadings[mode].values
            best = abs(cosines).argmax(axis=0)
            true = true[:, best] * np.sign(cosines[best, [0, 1]])
            within = (result.lower[mode].values <= true) & (true <= result.upper[mode].values)
            inside.extend(within.ravel())
    assert 0.90 <= np.mean(inside) <= 0.98


@pytest.mark.parametrize("shape", [(6, 90, 110), (30, 12, 2, 14, 10)])
def test_pieces_give_the_slopes_of_the_data_at_their_loadings(shape, stand_ins):
    rng = np.random.default_rng(0)
    data, factors = Dense(rng.standard_normal(shape)), [rng.random((1, 2, n)) for n in shape]
    pieces = nearby_pieces(data, [own[0] for own in factors], 0)
    assert len(pieces) > 1
    for mode in range(len(shape)):
        found = Pieced(pieces, data.total).contract(factors, mode)
        np.testing.assert_allclose(found, data.contract(factors, mode), atol=1e-9)
    assert Pieced(pieces, data.total).residual(factors) == pytest.approx(data.residual(factors))


def test_a_stand_in_is_not_trusted_with_components_near_the_noise(monkeypatch, stand_ins):
    data = planted((8, 90, 80), 2, noise=0.8).data
    found = polyad.jackknife(Parafac(2), data).table["standard_error"]
    monkeypatch.setattr("polyad.operands.nearby.COMPRESS_FROM_COST", np.inf)
    monkeypatch.setattr("polyad.diagnostics.replicates.PRECISION", 1e-8)
    expected = polyad.jackknife(Parafac(2), data).table["standard_error"]
    # A refit may stop a thousandth short in loss, which is the root of that in the loadings.
    assert np.std(found - expected) < 1e-3**0.5 * expected.mean()


def test_errors_include_what_overlapping_components_trade():
    rng = np.random.default_rng(2)
    peaks = [np.exp(-((np.linspace(0, 7, n)[:, None] - [2.8, 3.5, 4.4]) ** 2)) for n in (150, 120)]
    data = np.einsum("ir,jr,kr->ijk", rng.lognormal(size=(12, 3)) * [1, 0.05, 1], *peaks)
    data += 0.1 * rng.standard_normal(data.shape)
    result = polyad.jackknife(Parafac(3), data, starts=2)
    start = {mode: result.fit.loadings[mode].values for mode in (1, 2)}
    refits = [Parafac(3).fit(np.delete(data, n, 0), init=start, tol=1e-13) for n in range(12)]
    expected = np.sqrt(11 * np.var([own.loadings[1] for own in refits], axis=0))
    np.testing.assert_allclose(result.standard_error[1], expected, atol=0.02 * expected.max())


def test_grouped_jackknife_estimates_the_same_errors():
    data = small(120)
    each, grouped = (polyad.jackknife(Parafac(2), data, groups=n) for n in (120, 30))
    assert len(grouped.replicates[1]) == 30
    errors = [result.table["standard_error"].mean() for result in (each, grouped)]
    assert errors[1] == pytest.approx(errors[0], rel=0.1)


def test_autoscaled_resamples_are_fitted_together_as_they_would_be_apart(monkeypatch, stand_ins):
    model, data = Parafac(2, preprocess="autoscale"), positive((12, 70, 65))
    with monkeypatch.context() as patch:
        patch.setattr("polyad.diagnostics.replicates.fit_quietly", None)
        together = polyad.bootstrap(model, data, resamples=10).replicates[1]
    monkeypatch.setattr("polyad.models.multilinear.resamples.MOST_STEPS", 1)
    apart = polyad.bootstrap(model, data, resamples=10).replicates[1]
    np.testing.assert_allclose(together, apart, atol=0.05 * apart.std("resample").mean().item())


def test_intervals_of_mixing_components_show_only_their_span():
    data = planted((14, 12, 11), dependencies={0: H10}, noise=1e-3).data
    result = polyad.bootstrap(Paralind({0: H10}), data, resamples=20)
    assert 0 < result._shown().to_numpy().max() < 0.05
    assert "can mix" in repr(result)
    with pytest.raises(InputError, match="was resampled"):
        result.lower[0]


def test_a_level_seen_in_one_sample_and_empty_slabs():
    data = small(10)
    data[1:, 3], data[5], data[:, :, 2] = np.nan, np.nan, np.nan
    result = polyad.jackknife(Parafac(2), data)
    assert np.isnan(result.replicates[1][0, 3]).all() and len(result.replicates[1]) == 9
    assert np.isnan(result.standard_error[2].values).any(axis=1).tolist() == [
        level == 2 for level in range(8)
    ]
    assert np.isnan(polyad.outliers(result.fit, data).table["leverage"][5])


@pytest.mark.parametrize(
    "constraint", [Fixed(known_scores(12)), "closure", "unimodal", "orthogonal"]
)
def test_constraints_on_the_samples_survive_resampling(constraint):
    rng, place = np.random.default_rng(0), np.linspace(0, 1, 12)
    scores = np.column_stack([place, 1 - place])
    if constraint == "orthogonal":
        scores = np.linalg.qr(scores)[0]
    elif isinstance(constraint, Fixed):
        scores[[1, 4, 6], 0] = 0
    data = np.einsum("ir,jr,kr->ijk", scores, *rng.standard_normal((2, 8, 2)))
    data += 0.01 * rng.standard_normal(data.shape)
    model = Parafac(2, constraints={0: constraint})
    assert polyad.split_half(model, data).passed
    assert polyad.cross_validate(model, data, folds=3).explained > 0.99
    if constraint != "orthogonal":  # Drawn samples correlate by chance; that case is tested above.
        assert 0 < polyad.bootstrap(model, data, resamples=10)._shown().to_numpy().max() < 0.05


FITTING = ["split_half", "cross_validate", "jackknife", "bootstrap"]


@pytest.mark.parametrize("name", FITTING)
def test_workers_units_and_layout_change_nothing(name):
    data, call = small(60), getattr(polyad, name)
    before = data.copy()
    first = call(Parafac(2), data, workers=1)
    assert first.table.equals(call(Parafac(2), data, workers=3).table) and data.equals(before)
    column = {"split_half": "mode_1", "cross_validate": "predicted"}.get(name, "standard_error")
    scaled = call(Parafac(2), data * 1e-20, weights=np.full((1, 1, 1), 7.0))
    np.testing.assert_allclose(scaled.table[column], first.table[column], rtol=0.02)
    moved = call(Parafac(2, sample_mode="mode_0"), data.transpose("mode_1", "mode_0", "mode_2"))
    np.testing.assert_allclose(moved.table[column], first.table[column], rtol=0.02)


@pytest.mark.parametrize(
    ("name", "options", "needed"),
    [
        ("split_half", {}, 6),
        ("split_half", {"method": "s4c6t3"}, 8),
        ("jackknife", {}, 4),
        ("bootstrap", {}, 8),
        ("cross_validate", {}, 2),
    ],
)
def test_too_few_samples(name, options, needed):
    call = getattr(polyad, name)
    assert len(call(Parafac(1), small(needed, 1), **options).table)
    with pytest.raises(InputError, match=f"too few samples.*at least {needed}.*has {needed - 1}"):
        call(Parafac(1), small(needed - 1, 1), **options)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("split_half", {"method": "thirds"}, "method must be"),
        ("split_half", {"threshold": 95}, "threshold"),
        ("cross_validate", {"folds": 1}, "folds"),
        ("cross_validate", {"folds": 10**6}, "observed cells"),
        ("jackknife", {"level": 95}, "level"),
        ("jackknife", {"workers": 0}, "workers"),
        ("bootstrap", {"resamples": 1}, "resamples"),
        ("bootstrap", {"seed": -1}, "seed"),
    ],
)
def test_bad_settings(name, options, message):
    with pytest.raises(InputError, match=message):
        getattr(polyad, name)(Parafac(2), small(), **options)


def test_a_fit_and_a_model_are_not_confused():
    data = small()
    with pytest.raises(InputError, match="takes a model"):
        polyad.split_half(Parafac(2).fit(data), data)
    with pytest.raises(InputError, match="needs a fit"):
        polyad.core_consistency(Parafac(2), data)


def test_outliers_by_leverage_and_by_residual():
    truth = planted((30, 12, 10), 2, noise=0.02, missing=0.1)
    data = truth.data.assign_coords(mode_0=[f"s{n}" for n in range(30)])
    data[3] += 5 * np.outer(truth.loadings[1][:, 0], truth.loadings[2][:, 0])
    data[9] += 0.01 * np.random.default_rng(0).standard_normal((12, 10))
    fit = Parafac(2).fit(data)
    result, scores = polyad.outliers(fit, data), fit.scores.values
    assert result.flagged == ["s3", "s9"]
    assert result.table.loc[["s3", "s9"], "high_leverage"].tolist() == [True, False]
    np.testing.assert_allclose(result.table["leverage"], np.diag(scores @ np.linalg.pinv(scores)))
    squares = (fit.residuals(data) ** 2).sum(["mode_1", "mode_2"])
    np.testing.assert_allclose(result.table["residual"], squares / (data.count(axis=(1, 2)) - 2))
    assert polyad.outliers(fit, data, mode=2).table["leverage"].sum() == pytest.approx(2)
    with pytest.raises(InputError, match="at least 4"):
        polyad.outliers(Parafac(2).fit(data[:3]), data[:3])


def test_clean_samples_are_rarely_flagged():
    arrays = [small(20, seed=seed) for seed in range(40)] + [small(20, noise=0)]
    flagged = [bool(polyad.outliers(Parafac(2).fit(data), data).flagged) for data in arrays]
    assert sum(flagged) <= 3 and not flagged[-1]


def test_plots_label_their_axes_and_keep_text_plain():
    odd = r"_$\nope$"
    data = small().rename(mode_1=odd).assign_coords(mode_0=[f"<b>${n}^^$" for n in range(12)])
    data[4] += 0.03 * np.random.default_rng(0).standard_normal((9, 8))
    results = {name: getattr(polyad, name)(Parafac(2), data) for name in FITTING}
    results["outliers"] = polyad.outliers(Parafac(2).fit(data), data)
    results["choose_rank"] = polyad.choose_rank(Parafac(1), data, range(1, 4))
    for name, result in results.items():
        ax = Figure().subplots()
        assert getattr(polyad.plot, name)(result, ax=ax) is ax
        with warnings.catch_warnings(action="error"):
            ax.figure.draw_without_rendering()
        assert ax.get_xlabel() and ax.get_ylabel() and "<b>" not in result._repr_html_()
        if name == "split_half":
            assert odd in [text.get_text() for text in ax.get_legend().get_texts()]
        if name == "outliers":
            assert [text.get_text() for text in ax.texts] == ["<b>$4^^$"]
