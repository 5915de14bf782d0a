"""PARAFAC2 against planted factors, SciPy's general solvers, and reference losses."""

import warnings

import numpy as np
import pytest
import xarray as xr
from helpers import real, unpack
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import polar as scipy_polar
from scipy.optimize import least_squares, linear_sum_assignment, minimize

import polyad
from polyad import ConvergenceWarning, InputError, Parafac2
from polyad.kernels.polar import polar
from polyad.models.parafac2.noise import Noise


def planted(seed=0, lengths=(12,) * 8, shared=(7,), rank=3, noise=0.0, mixed=False):
    """Slabs, scores, each sample's profiles, and the shared loadings."""
    rng = np.random.default_rng(seed)
    shape = len(lengths), rank
    scores = rng.standard_normal(shape) if mixed else rng.uniform(0.2, 1, shape)
    mixing = np.eye(rank) + 0.6 * rng.random((rank, rank))
    profiles = [np.linalg.qr(rng.standard_normal((n, rank)))[0] @ mixing for n in lengths]
    loadings = [rng.random((size, rank)) for size in shared]
    slabs = [slab_of(a, own, loadings) for a, own in zip(scores, profiles)]
    return [s + noise * rng.standard_normal(s.shape) for s in slabs], scores, profiles, loadings


def slab_of(scores, profiles, loadings):
    operands = [part for mode, own in enumerate(loadings) for part in (own, [mode + 2, 0])]
    return np.einsum(profiles * scores, [1, 0], *operands, [1, *range(2, 2 + len(loadings))])


def peaks(samples=8, **settings):
    settings = {"peaks": 3, "synchronized": True, "shift": 3.0, **settings}
    return polyad.simulate.chromatograms(samples, 40, 16, **settings)


def congruence(found, true):
    found, true = (np.asarray(a).reshape(-1, np.shape(a)[-1]) for a in (found, true))
    cosines = (found / np.linalg.norm(found, axis=0)).T @ (true / np.linalg.norm(true, axis=0))
    return cosines[linear_sum_assignment(-cosines)].min()


def spread_of_cross_products(profiles):
    own = np.nan_to_num(np.asarray(profiles))
    each = own.mT @ own
    return np.ptp(each, axis=0).max() / each.max()


def assert_same_fit(first, second, tolerance=1e-4):
    for a, b in zip(first.loadings.values(), second.loadings.values()):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.nanmax(abs(b)))


@given(st.integers(1, 5), st.integers(0, 4), st.integers(0, 5), st.integers(0, 99))
def test_polar_factors_are_orthonormal_and_nearest(rank, spare, lost, seed):
    rng, rows = np.random.default_rng(seed), rank + spare
    matrices = rng.standard_normal((2, rank, 3, rows + 1)) * 10.0 ** rng.integers(-30, 30)
    matrices[:, :lost] = matrices[:, -1:] * (lost % 2)
    present = np.ones((3, rows + 1))
    present[:, seed % rows] = 0
    found = polar(matrices, present).swapaxes(1, 2).reshape(-1, rank, rows + 1)
    assert not found[..., seed % rows].any()
    for own, matrix in zip(found, (matrices * present).swapaxes(1, 2).reshape(found.shape)):
        np.testing.assert_allclose(own @ own.T, np.eye(rank), atol=1e-13)
        assert np.vdot(own, matrix) == pytest.approx(np.trace(scipy_polar(matrix)[1]), rel=1e-7)


@settings(max_examples=5)
@given(st.lists(st.integers(3, 14), min_size=8, max_size=10), st.booleans(), st.integers(0, 99))
def test_exact_ragged_slabs_give_back_their_factors(lengths, four_way, seed):
    slabs, scores, profiles, loadings = planted(seed, lengths, (5, 6) if four_way else (7,))
    fit = Parafac2(3).fit(slabs)
    assert fit.converged and fit.explained > 1 - 1e-14
    assert congruence(fit.scores, scores) > 1 - 1e-6
    assert congruence(fit.loadings[-1], loadings[-1]) > 1 - 1e-6
    found = fit.loadings[1].values
    assert (~np.isnan(found[..., 0])).sum(axis=1).tolist() == lengths
    assert congruence(found[~np.isnan(found[..., 0])], np.vstack(profiles)) > 1 - 1e-6
    assert spread_of_cross_products(found) < 1e-13


@pytest.mark.parametrize("shared", [(5,), (3, 4)])
@pytest.mark.parametrize("case", ["complete", "gaps", "weights", "row weights"])
def test_scipy_cannot_lower_the_loss(case, shared):
    slabs = planted(1, (5, 7, 6, 7, 6), shared, rank=2, noise=0.03)[0]
    rng, weights = np.random.default_rng(0), None
    if case == "gaps":
        slabs = [np.where(rng.random(s.shape) < 0.12, np.nan, s) for s in slabs]
    elif case != "complete":
        shapes = [s.shape if case == "weights" else (len(s), *[1] * len(shared)) for s in slabs]
        weights = [np.exp(rng.standard_normal(shape)) for shape in shapes]
    fit = Parafac2(2).fit(slabs, weights=weights)
    scores, profiles, *loadings = (own.values for own in fit.loadings.values())
    mixing = np.linalg.cholesky(fit.cross_product.values).T
    frames = [own[: len(s)] @ np.linalg.inv(mixing) for own, s in zip(profiles, slabs)]
    start = [scores, mixing, *loadings, *frames]

    def residuals(vector):
        scores, mixing, *rest = unpack(vector, [own.shape for own in start])
        parts = zip(scores, rest[len(shared) :], slabs, weights or [1] * 5)
        errors = [
            np.sqrt(w) * (slab - slab_of(a, scipy_polar(p)[0] @ mixing, rest[: len(shared)]))
            for a, p, slab, w in parts
        ]
        return np.nan_to_num(np.concatenate([own.ravel() for own in errors]))

    vector = np.concatenate([own.ravel() for own in start])
    assert fit.loss == pytest.approx((residuals(vector) ** 2).sum(), rel=1e-9)
    assert fit.loss <= 2 * least_squares(residuals, vector, max_nfev=6).cost * (1 + 1e-6)


def test_scipy_cannot_lower_the_loss_of_non_negative_profiles():
    data = polyad.simulate.chromatograms(4, 9, 5, peaks=2, width=1, spacing=2, shift=1, noise=0.05)
    fit = Parafac2(2, constraints="nonneg").fit(values := data.data.values)
    start = [own.values for own in fit.loadings.values()]
    shapes = [own.shape for own in start]

    def loss(vector):
        return ((values - np.einsum("kr,kir,jr->kij", *unpack(vector, shapes))) ** 2).sum()

    def differences(vector):
        profiles = unpack(vector, shapes)[1]
        return np.diff(profiles.mT @ profiles, axis=0)[:, [0, 0, 1], [0, 1, 1]].ravel()

    vector = np.concatenate([own.ravel() for own in start])
    assert (start[1] == 0).any() and fit.loss == pytest.approx(loss(vector))
    equal = {"type": "eq", "fun": differences}
    found = minimize(loss, vector, bounds=[(0, None)] * len(vector), constraints=equal, tol=1e-10)
    assert found.success and fit.loss <= found.fun * (1 + 1e-4)


def test_hidden_cells_come_back_however_they_are_hidden():
    data = np.stack(planted(2)[0])
    hidden = np.random.default_rng(0).random(data.shape) < 0.15
    model = Parafac2(3)
    masked = model.fit(np.ma.masked_array(data, hidden), starts=4)
    weighted = model.fit(np.where(hidden, 99.0, data), weights=1.0 - hidden, starts=4)
    for fit in masked, weighted:
        np.testing.assert_allclose(fit.reconstruct(), data, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_scores_of_mixed_signs_are_found(seed):
    slabs, scores, _, (loadings,) = planted(seed, (10,) * 14, noise=1e-4, mixed=True)
    fit = Parafac2(3).fit(slabs)
    assert congruence(fit.loadings[2], loadings) > 0.9999
    assert congruence(abs(fit.scores), abs(scores)) > 0.9999
    assert "change sign" in " ".join(fit.notes())


def test_wrong_signs_that_suit_each_other_are_shaken_loose():
    slabs, _, _, (loadings,) = planted(2, (8,) * 8, (8,), rank=5, noise=1e-3, mixed=True)
    assert congruence(Parafac2(5).fit(slabs).loadings[2], loadings) > 0.9999


def test_many_components_come_back():
    slabs, scores, _, (loadings,) = planted(0, (16,) * 30, (30,), rank=12, noise=1e-4)
    fit = Parafac2(12).fit(slabs)
    assert min(congruence(fit.scores, scores), congruence(fit.loadings[2], loadings)) > 0.9999


@pytest.mark.parametrize(
    ("rank", "unequal", "sure"), [(3, 0, True), (2, 0, False), (4, 0, False), (3, 0.03, False)]
)
def test_further_starts_are_spared_only_where_noise_alone_is_left(rank, unequal, sure, monkeypatch):
    _, scores, profiles, loadings = planted(0, (20,) * 12, (12,))
    rng, verdicts, explains = np.random.default_rng(0), [], Noise.explains
    profiles += unequal * rng.standard_normal(np.shape(profiles))
    data = np.stack([slab_of(a, own, loadings) for a, own in zip(scores, profiles)])

    def stop(*arguments):
        verdicts.append(explains(*arguments))
        raise StopIteration

    monkeypatch.setattr(Noise, "explains", stop)
    with pytest.raises(StopIteration):
        Parafac2(rank).fit(data + 1e-3 * rng.standard_normal(data.shape))
    assert verdicts == [sure]


@pytest.mark.parametrize("spacing", [6, 25])
def test_every_sample_has_upright_peaks(spacing):
    runs = polyad.simulate.chromatograms(10, 90, 12, peaks=3, spacing=spacing, synchronized=True)
    amounts = xr.DataArray(np.r_[-1.0, np.ones(9)], dims="sample")
    fit = Parafac2(3).fit(runs.data * amounts)
    assert congruence(fit.loadings["time"], runs.elution) > 0.98
    assert (np.sign(fit.scores) == amounts).all() and not fit.notes()


@pytest.mark.parametrize("constraints", [None, "nonneg"])
def test_seeds_units_and_the_order_of_modes_change_nothing(constraints):
    data = peaks().data
    fit = Parafac2(3, constraints=constraints).fit(data)
    assert_same_fit(Parafac2(3, constraints=constraints).fit(data), fit, 0)
    model = Parafac2(3, constraints=constraints, sample_mode=2, varying="time")
    for seed, unit in (1, 1e-14), (2, 1e14):
        other = model.fit(unit * data.transpose("time", "channel", "sample"), seed=seed)
        assert other.loss / unit**2 == pytest.approx(fit.loss, rel=1e-6)
        np.testing.assert_allclose(other.scores / unit, fit.scores, rtol=1e-3)
        np.testing.assert_allclose(other.loadings["time"], fit.loadings["time"], atol=1e-3)


def obeys(name, column):
    steps = np.diff(column)
    peak = column.argmax()
    return {
        "nonneg": (column >= 0).all(),
        "unimodal": (steps[:peak] >= 0).all() and (steps[peak:] <= 0).all(),
        "smooth": np.linalg.norm(np.diff(column, 4)) < 0.1,
    }[name]


@pytest.mark.parametrize("names", [["nonneg"], ["unimodal"], ["nonneg", "unimodal"], ["smooth"]])
def test_a_constraint_on_the_varying_mode_holds_and_cross_products_agree(names):
    runs = peaks(6, noise=0.03)
    slabs = [run[: 40 - place % 3] for place, run in enumerate(runs.data.copy())]
    slabs[0][20, :3] = np.nan
    fit = Parafac2(3, constraints={"time": names}).fit(slabs, starts=4)
    assert fit.converged and congruence(fit.loadings["channel"], runs.loadings["channel"]) > 0.98
    profiles = fit.loadings["time"].values
    for slab, own in zip(slabs, profiles):
        assert np.isnan(own[len(slab) :]).all()
        assert all(obeys(name, column) for name in names for column in own[: len(slab)].T)
    assert fit.cross_product_gap / 2 <= spread_of_cross_products(profiles) < 1e-4
    assert f"agree to {fit.cross_product_gap:.1e}" in repr(fit)
    assert fit.loss == pytest.approx(float((fit.residuals(slabs) ** 2).sum()))


def test_constraints_on_the_other_modes_hold_exactly():
    slabs, _, _, (loadings,) = planted(3, noise=1e-3)
    known = polyad.Fixed(loadings[:, 1], components=2)
    fit = Parafac2(3, constraints={0: "nonneg", 2: ["nonneg", known]}).fit(slabs)
    assert (fit.loadings[2][:, 2] == loadings[:, 1]).all() and (fit.scores >= 0).all()
    assert congruence(fit.loadings[2], loadings) > 0.999 and fit.cross_product_gap < 1e-13


@pytest.mark.parametrize("constraints", [{0: "nonneg", 2: "nonneg"}, "nonneg"])
def test_a_component_that_dies_is_restarted(constraints):
    runs = peaks()
    model = Parafac2(3, constraints=constraints)
    best = model.fit(runs.data)
    # Against a spectrum that is negative throughout, the first update zeroes the component.
    start = {mode: own.values.copy() for mode, own in best.loadings.items()}
    start["channel"][:, 2] = -1.0
    assert model.fit(runs.data, init=start).loss == pytest.approx(best.loss, rel=1e-5)


@pytest.mark.parametrize("constraints", [None, "nonneg"])
def test_new_samples_of_any_length_get_scores_and_profiles(constraints, tmp_path):
    runs = peaks(11, noise=1e-4)
    model = Parafac2(3, constraints=constraints, preprocess=[polyad.Scale(within="channel")])
    model.fit(runs.data[:8]).save(tmp_path / "fit.nc")
    fit = polyad.load(tmp_path / "fit.nc")
    assert fit.model == model
    again = fit.project(runs.data[:8])
    np.testing.assert_allclose(again.scores, fit.scores, rtol=1e-3)
    assert again.loss == pytest.approx(fit.loss, rel=1e-3)
    new = [runs.data.values[8, 1:], np.pad(runs.data.values[9], [(7, 0), (0, 0)])]
    new += [runs.data.values[10].copy(), np.full((5, 16), np.nan)]
    new[2][15:25, ::3] = np.nan
    found = fit.project(new)
    scores = np.vstack([fit.scores, found.scores[:3]])
    assert congruence(scores, runs.loadings["sample"]) > 0.9999
    assert found.profiles.shape == (4, 47, 3) and found.scores[3].isnull().all()
    assert congruence(found.profiles[1, 7:], runs.elution[9]) > 0.999
    own = found.profiles.fillna(0).values[:3]
    np.testing.assert_allclose(own.mT @ own, [fit.cross_product] * 3, atol=1e-4)
    assert not constraints or own.min() >= 0


def test_new_samples_with_scores_of_any_sign_fit_exactly():
    slabs = planted(0, (10,) * 20, mixed=True)[0]
    assert Parafac2(3).fit(slabs[:14]).project(slabs[14:]).loss < 1e-12


def test_a_list_keeps_each_sample_s_labels_and_means_the_padded_array(tmp_path):
    slabs = planted(4, (9, 12, 10, 11, 12, 8), noise=0.01)[0]
    runs = [
        xr.DataArray(slab, {"t": k + np.arange(len(slab)) / 2, "run": f"r{k}"}, ("t", "w"))
        for k, slab in enumerate(slabs)
    ]
    runs[2] = runs[2].T
    Parafac2(3, sample_mode="run", varying="t").fit(runs).save(tmp_path / "fit.nc")
    fit = polyad.load(tmp_path / "fit.nc")
    own = fit.loadings["t"].sel(run="r2").dropna("t")
    assert own["t_labels"].values.tolist() == runs[2]["t"].values.tolist()
    assert float((fit.residuals(runs) ** 2).sum()) == pytest.approx(fit.loss)
    padded = [np.pad(s, [(0, 12 - len(s)), (0, 0)], constant_values=np.nan) for s in slabs]
    assert_same_fit(Parafac2(3).fit(np.stack(padded)), fit, 1e-9)


def test_means_learnt_by_time_serve_shorter_samples_and_refuse_longer_ones():
    data = np.stack(planted(5, noise=0.01)[0])
    fit = Parafac2(1, preprocess=[polyad.Center()]).fit(data)
    short = data[:2].copy()
    short[:, 9:] = np.nan
    np.testing.assert_allclose(fit.project(list(short[:, :9])).scores, fit.project(short).scores)
    with pytest.raises(InputError, match=r"13 levels.*cover only 12"):
        fit.project(np.ones((1, 13, 7)))


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (np.ones((5, 2, 6)), {}, "at least 3 observed levels of 'mode_1'.*mode_0 0, 1.*at most 2"),
        ([np.ones((4, 6)), np.ones((2, 6))], {}, "mode_0 1 has only 2"),
        (np.ones((5, 6, 2)), {}, "at least 3 observed levels of 'mode_2'.*at most 2"),
        ([np.ones((4, 6)), np.ones((4, 5))], {}, "item 1 .* 5 levels instead of 6"),
        ([np.ones((4, 6)), np.ones((4, 6, 2))], {}, "item 1 .* must have the 2 modes"),
        (np.ones((5, 6)), {}, "three or more modes"),
        (np.ones((5, 6, 7)), {"varying": 0}, "cannot both hold the samples and vary"),
        ([np.ones((9, 6)), np.ones((3, 6))], {"constraints": {1: "smooth"}}, "in mode_0 1, Smooth"),
    ],
)
def test_bad_input_is_refused_by_name(data, settings, message):
    with pytest.raises(InputError, match=message):
        Parafac2(3, **settings).fit(data)


def test_the_summary_says_what_cannot_be_trusted():
    few = repr(Parafac2(2).fit(planted(0, (9, 9), rank=2, noise=0.01)[0]))
    assert "doubtful" in few and "does not test PARAFAC2" in few
    assert len(Parafac2(2).fit(np.ones((5, 4, 3))).redundant) == 1
    assert "linearly dependent" in repr(Parafac2(3).fit(planted(rank=2)[0]))
    # Peaks that shift against each other break the model, which two cancelling ones then mimic.
    with pytest.warns(ConvergenceWarning, match="degenerate"):
        fit = Parafac2(3, constraints={0: "nonneg"}).fit(
            peaks(synchronized=False, shift=4.0, seed=4).data
        )
    first, second = fit.degenerate[0]
    cosines = [congruence(own[..., [first]], own[..., [second]]) for own in fit.loadings.values()]
    assert np.prod(cosines) < -0.9


def test_peaks_that_turn_over_with_their_scores_are_explained():
    runs = peaks(12, synchronized=False, seed=1)
    fit = Parafac2(3).fit(runs.data)
    assert (fit.scores < 0).any() and "abs(scores)" in repr(fit)
    assert congruence(abs(fit.scores), runs.loadings[0]) > 0.95


def test_a_row_without_data_inside_a_slab_is_named():
    slabs = planted(noise=0.01)[0]
    slabs[2][5] = np.nan
    note = "No cell is observed at mode_1 5 of mode_0 2"
    fit = Parafac2(3).fit(slabs, starts=2)
    assert any(own.startswith(note) for own in fit.notes())
    assert np.isnan(fit.reconstruct()).sum() == slabs[2].shape[1]


@pytest.mark.parametrize(("names", "steps"), [(["nonneg", "closure"], 60), (["unimodal"], 3)])
def test_cross_products_agree_even_where_the_steps_run_out(names, steps):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit = Parafac2(3, constraints={1: names}).fit(
            data := peaks().data, starts=2, max_iter=steps
        )
    assert spread_of_cross_products(fit.loadings[1]) < 1e-4
    assert fit.starts["iterations"].max() <= steps
    assert fit.loss == pytest.approx(float((fit.residuals(data) ** 2).sum()))


def test_closure_is_refused_where_cross_products_could_not_agree():
    with pytest.raises(InputError, match="from 9 to 12 observed rows"):
        Parafac2(3, constraints={1: "closure"}).fit(planted(0, (12, 9, 10, 12))[0])


@pytest.mark.parametrize("constraints", [None, "nonneg"])
def test_a_fit_that_is_cut_short_says_so(constraints):
    model, data = Parafac2(3, constraints=constraints), peaks().data
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert model.fit(data, max_iter=3).stop_reason == "max_iter"

    def interrupt(step, running, explained):
        if step > 5:
            raise KeyboardInterrupt

    with pytest.raises(polyad.Interrupted) as caught:
        model.fit(data, progress=interrupt)
    fit = caught.value.fit
    assert fit.loss == pytest.approx(float((fit.residuals(data) ** 2).sum()))


def test_cross_validation_prefers_the_planted_rank():
    data = peaks(6, noise=0.02).data
    low, right = (polyad.cross_validate(Parafac2(r), list(data), folds=3, starts=2) for r in (2, 3))
    assert right.press < low.press / 2


@pytest.mark.parametrize("gaps", [False, True])
def test_a_dask_array_gives_the_same_fit(gaps):
    pytest.importorskip("dask")
    data = peaks(6).data
    data = data.where((np.random.default_rng(0).random(data.shape) > 0.05) | (not gaps))
    lazy = Parafac2(3).fit(data.chunk(sample=3), starts=2)
    assert_same_fit(lazy, Parafac2(3).fit(data, starts=2))


@pytest.mark.parametrize("seed", range(4))
def test_hplc_tea_reaches_the_reference_loss(seed):
    fit = Parafac2(3, varying="time").fit(real("hplc_tea"), seed=seed)
    assert fit.converged and 114544.0 < fit.loss <= 114544.045


def test_seeds_agree_where_a_unimodal_profile_must_choose_a_hump():
    model = Parafac2(3, constraints={0: "nonneg", 1: ["nonneg", "unimodal"], 2: "nonneg"})
    first, second = (model.fit(real("hplc_tea"), seed=seed).loss for seed in range(2))
    assert first == pytest.approx(second, rel=2e-3)


@pytest.mark.parametrize(("rank", "tensorly_loss"), [(2, 195495.3), (3, 167911.1)])
def test_etch_is_fitted_with_its_batch_of_three_rows(rank, tensorly_loss):
    data = real("etch")
    steps = [polyad.Center(across=("sample", "time"), jointly=True), polyad.Scale("variable")]
    with warnings.catch_warnings(action="error"):
        fit = Parafac2(rank, preprocess=steps).fit(data)
    assert fit.loss <= tensorly_loss and fit.cross_product_gap < 1e-13
    assert (fit.loadings["time"][..., 0].isnull() == data.isnull().all("variable")).all()
    with pytest.raises(InputError, match=r"sample '.*txm' has only 3"):
        Parafac2(4).fit(data)
