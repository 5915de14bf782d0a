"""Tucker models, against general solvers, planted cores and invariances."""

import array_api_strict as xp
import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from helpers import H17, H19, real, unpack
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares

import polyad
from polyad import InputError, Pattern, Tucker, chunks
from polyad.models.tucker import core as cores
from polyad.models.tucker import problem, solve
from polyad.models.tucker.equations import loading_equations
from polyad.models.tucker.view import View
from polyad.operands import Weighted

NAN = np.nan


def expand(core, loadings):
    for mode, own in loadings.items():
        core = np.moveaxis(np.tensordot(own, core, (1, mode)), 0, mode)
    return core


def simulated(shape, ranks, noise=0.05, missing=0.0, seed=0, positive=False, pattern=None):
    rng = np.random.default_rng(seed)
    draw = rng.random if positive else rng.standard_normal
    loadings = {mode: draw((shape[mode], rank)) for mode, rank in ranks.items()}
    core = draw([ranks.get(mode, size) for mode, size in enumerate(shape)])
    clean = expand(
        core if pattern is None else np.where(np.isnan(pattern), core, pattern), loadings
    )
    data = clean + noise * clean.std() * rng.standard_normal(shape)
    return np.where(rng.random(shape) < missing, NAN, data), clean, loadings


def parts(fit):
    return fit.core.values, {fit.modes.index(m): own.values for m, own in fit.loadings.items()}


def polished(fit, data, weights=1.0, pattern=NAN, lowest=(-np.inf, -np.inf)):
    """The loss that SciPy reaches from the fit. ``lowest`` bounds the core and the loadings."""
    core, loadings = parts(fit)
    arrays = [core, *loadings.values()]

    def residuals(vector):
        own, *rest = unpack(vector, [array.shape for array in arrays])
        model = expand(np.where(np.isnan(pattern), own, pattern), dict(zip(loadings, rest)))
        return np.nan_to_num(np.sqrt(weights) * (data - model)).ravel()

    start = np.concatenate([array.ravel() for array in arrays])
    assert (residuals(start) ** 2).sum() == pytest.approx(fit.loss, rel=1e-8)
    bounds = np.where(np.arange(len(start)) < core.size, *lowest), np.inf
    return (
        2 * least_squares(residuals, np.maximum(start, bounds[0]), bounds=bounds, max_nfev=8).cost
    )


CASES = [
    ((7, 6, 5), {0: 3, 1: 2, 2: 2}),
    ((6, 7, 5), {1: 3, 2: 2}),
    ((9, 4, 5), {0: 2}),
    ((4, 8, 3), {1: 2}),
    ((9, 8), {0: 2, 1: 2}),
    ((5, 3, 6, 4), {0: 2, 2: 2, 3: 2}),
]


@pytest.mark.parametrize(("shape", "ranks"), CASES)
@pytest.mark.parametrize("spoilt", ["complete", "gaps", "level weights", "cell weights"])
def test_a_general_solver_finds_nothing_better(shape, ranks, spoilt):
    data, clean, _ = simulated(shape, ranks, missing=0.1 * (spoilt == "gaps"))
    sizes = {"level weights": (1, shape[1], *[1] * (len(shape) - 2)), "cell weights": shape}
    weights = np.random.default_rng(1).uniform(0.1, 3, sizes[spoilt]) if spoilt in sizes else None
    fit, weights = Tucker(ranks).fit(data, weights=weights), 1.0 if weights is None else weights
    assert fit.converged and fit.loss < np.nansum(weights * (data - clean) ** 2)
    assert fit.loss <= polished(fit, data, weights) * (1 + 1e-6)
    again = fit.project(data, weights=None if np.ndim(weights) == 0 else weights)
    assert again.loss == pytest.approx(fit.loss, rel=1e-6)
    np.testing.assert_allclose(again.scores, fit.scores, atol=1e-3 * float(abs(fit.scores).max()))


@settings(max_examples=12)
@given(st.sampled_from(CASES), st.integers(0, 999), st.sampled_from([1e-14, 1e14]), st.booleans())
def test_free_fits_have_one_form_in_any_units(case, seed, unit, gaps):
    (shape, ranks), model = case, Tucker(case[1])
    data = simulated(shape, ranks, 0.01, 0.03 * gaps, seed)[0]
    (core, loadings), other = parts(model.fit(data)), model.fit(data * unit, seed=seed)
    for mode, own in loadings.items():
        np.testing.assert_allclose(own.T @ own, np.eye(ranks[mode]), atol=1e-12)
        slabs = np.moveaxis(core, mode, 0).reshape(ranks[mode], -1)
        falling = np.diag(np.sort((slabs**2).sum(axis=1))[::-1])
        np.testing.assert_allclose(slabs @ slabs.T, falling, atol=1e-10 * falling.max())
        np.testing.assert_allclose(other.loadings[mode], own, atol=1e-3)
    np.testing.assert_allclose(other.core / unit, core, atol=1e-3 * abs(core).max())


@pytest.mark.parametrize("shape", [(30, 20, 25, 8), (4, 3, 5, 2)])
@pytest.mark.parametrize("constant", [None, 1])
def test_weighted_equations_follow_their_definition(shape, constant):
    rng, ranks = np.random.default_rng(0), (3, 2, 4, 1)
    weights = rng.random([1 if mode == constant else size for mode, size in enumerate(shape)])
    data, core = rng.standard_normal(shape), rng.standard_normal(ranks)
    factors = {m: rng.standard_normal((1, *own)) for m, own in enumerate(zip(ranks, shape))}
    for mode in factors:
        design = expand(core, {m: own[0].T for m, own in factors.items() if m != mode})
        w, x, design = (
            np.moveaxis(own, mode, 0).reshape(own.shape[mode], -1)
            for own in (np.broadcast_to(weights, shape), data, design)
        )
        gram, target = loading_equations(View(Weighted(data, weights)), factors, core[None], mode)
        expected = (w[:, None] * design) @ design.T
        np.testing.assert_allclose(np.broadcast_to(gram[0], expected.shape), expected)
        np.testing.assert_allclose(target[0], design @ (w * x).T)


@pytest.mark.parametrize("most_decomposed", [0, 500])
@pytest.mark.parametrize(
    ("shape", "ranks"), [((40, 6, 7), {0: 4}), ((4, 40, 5), {1: 4}), ((30, 12), {0: 4, 1: 4})]
)
def test_a_matrix_is_the_singular_value_decomposition(monkeypatch, shape, ranks, most_decomposed):
    monkeypatch.setattr(solve, "MOST_DECOMPOSED", most_decomposed)
    data, mode = np.random.default_rng(0).standard_normal(shape), min(ranks)
    values = np.linalg.svd(np.moveaxis(data, mode, 0).reshape(shape[mode], -1), compute_uv=False)
    assert Tucker(ranks).fit(data).loss == pytest.approx((values[4:] ** 2).sum(), rel=1e-7)


def orthogonal_iteration(data, loadings, sweeps):
    """The loss after each mode in turn has taken its exact singular vectors."""
    for mode in [*loadings] * sweeps:
        partial = expand(data, {m: own.T for m, own in loadings.items() if m != mode})
        slabs = np.moveaxis(partial, mode, 0).reshape(data.shape[mode], -1)
        left, values, _ = np.linalg.svd(slabs, full_matrices=False)
        loadings[mode] = left[:, : loadings[mode].shape[1]]
    return (data**2).sum() - (values[: loadings[mode].shape[1]] ** 2).sum()


@pytest.mark.parametrize(("true", "rank"), [(3, 3), (2, 4), (6, 3)])
@pytest.mark.parametrize(
    ("shape", "step_cost"), [((18, 17, 16), 1e7), ((18, 17, 16), 1.0), ((6, 150, 6), 1e7)]
)
def test_any_rank_ends_where_exact_sweeps_gain_nothing(monkeypatch, true, rank, shape, step_cost):
    monkeypatch.setattr(problem, "POWER_STEP_COST", step_cost)
    data = simulated(shape, dict.fromkeys(range(3), true), 0.3)[0]
    fit, slabs = Tucker(rank).fit(data), (np.moveaxis(data, m, 0) for m in range(3))
    leading = [np.linalg.svd(own.reshape(len(own), -1), False)[0][:, :rank] for own in slabs]
    assert fit.loss <= orthogonal_iteration(data, dict(enumerate(leading)), 10) * (1 + 1e-8)
    assert fit.loss == pytest.approx(orthogonal_iteration(data, parts(fit)[1], 30), rel=1e-7)
    assert len(fit.starts) == 10 and fit.starts["iterations"].sum() < 400
    assert fit.loss <= Tucker(rank).fit(data, starts=1).loss * (1 + 1e-8)
    assert fit.starts["agrees"].all() or true != rank


@pytest.mark.parametrize("model", [Tucker(2), Tucker({1: 3}), polyad.Paratuck2(2)], ids=repr)
def test_chunks_and_devices_give_the_loss_in_memory(model):
    data = simulated((9, 8, 7), {0: 2, 1: 2, 2: 2})[0]
    expected = model.fit(data, starts=2).loss
    for other in da.from_array(data, 7), xp.asarray(data, device=xp.Device("device1")):
        assert model.fit(other, starts=2).loss == pytest.approx(expected, rel=1e-6)


def test_surplus_ranks_beside_a_long_whole_mode_take_exact_steps():
    data = simulated((150, 12, 10), {1: 2, 2: 2}, 0.3)[0]
    fit = Tucker({1: 4, 2: 4}).fit(data)
    assert fit.loss == pytest.approx(orthogonal_iteration(data, parts(fit)[1], 10), rel=1e-8)
    assert fit.starts["iterations"].max() < 25


STREAMED = {
    "surplus": (Tucker(3), 0.0, 1),
    "surplus beside a whole mode": (Tucker({1: 3, 2: 3}), 0.0, 1),
    "whole slabs in a chunk": (Tucker({1: 3, 2: 3}), 0.0, 0),
    "gaps and constraints": (Tucker(3, constraints={1: "nonneg"}), 0.2, 1),
    "gaps in a core without a matrix": (Tucker({0: 3, 2: 3}), 0.1, 1),
    "paratuck2 with gaps": (polyad.Paratuck2((3, 2), constraints="nonneg"), 0.2, 2),
}


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
@pytest.mark.parametrize("case", STREAMED)
def test_chunks_take_the_steps_of_memory_and_only_small_matrices_travel(monkeypatch, case):
    (model, missing, split), sizes, pieces = STREAMED[case], [], chunks._pieces
    data = simulated((40, 40, 40), dict.fromkeys(range(3), 2), 0.3, missing, positive=True)[0]
    if "without a matrix" in case:
        monkeypatch.setattr(cores, "MOST_DIRECT_CELLS", 0)
        monkeypatch.setattr(cores, "GRADIENT_STEPS", 1)
    start = model.fit(data, starts=1, max_iter=2)
    expected = model.fit(data, init=start, max_iter=3).loss

    def measured(task, *rest):
        found = pieces(task, *rest)
        sizes.extend(len(cloudpickle.dumps(own)) for own in (task, found))
        return found

    monkeypatch.setattr(chunks, "_pieces", measured)
    lazy, along_one_mode = da.from_array(data, {split: 20}), 8 * 2 * 20 * 40
    with dask.config.set(scheduler="synchronous"):
        fit = model.fit(lazy, init=start, max_iter=3)
        assert fit.loss == pytest.approx(expected, rel=1e-9) and fit.loss < start.loss
        assert max(sizes) < along_one_mode
        if case == "surplus":
            model.fit(lazy, starts=2, max_iter=1)
            assert max(sizes) < 2 * along_one_mode


def test_a_large_non_negative_core_fits_better_than_the_truth():
    data, clean, _ = simulated((12, 11, 10), dict.fromkeys(range(3), 5), 0.001, positive=True)
    fit = Tucker(5, "nonneg", constraints="nonneg").fit(data, starts=1, tol=1e-6)
    assert fit.converged and (fit.core >= 0).all() and fit.loss < ((data - clean) ** 2).sum()


def test_ranks_are_chosen_under_optimal_scaling():
    data = simulated((10, 9, 8), {0: 2, 1: 2, 2: 1})[0]
    choice = polyad.choose_rank(Tucker(2, scaling="spline"), np.arctan(data / data.std()))
    assert list(choice.rank.values()) == [2, 2, 1]


def test_exact_data_and_surplus_directions():
    data = simulated((12, 11, 10), {0: 3, 1: 2, 2: 2}, noise=0)[0]
    hidden = np.where(np.random.default_rng(0).random(data.shape) < 0.3, NAN, data)
    np.testing.assert_allclose(Tucker([3, 2, 2]).fit(hidden).reconstruct(), data, atol=1e-8)
    fit = Tucker([4, 3, 2]).fit(data)
    assert fit.stop_reason == "exact" and "spans only 3 of the 4" in " ".join(fit.notes())


@pytest.mark.parametrize(
    ("core", "constraints", "missing"),
    [
        (None, None, 0.2),
        (Pattern(np.triu(np.full((3, 3, 2), NAN), -1)), None, 0.0),
        ("nonneg", "nonneg", 0.1),
    ],
)
def test_a_core_too_large_for_its_matrix_reaches_the_same_loss(
    monkeypatch, core, constraints, missing
):
    data = simulated((9, 8, 7), {0: 3, 1: 3, 2: 2}, 0.01, missing, positive=bool(constraints))[0]
    model = Tucker([3, 3, 2], core, constraints=constraints)
    direct = model.fit(data, starts=2)
    monkeypatch.setattr(cores, "MOST_DIRECT_CELLS", 0)
    assert model.fit(data, starts=2, tol=1e-7).loss == pytest.approx(direct.loss, rel=2e-3)


@pytest.mark.parametrize("ranks", [{0: 2, 1: 2, 2: 2}, {1: 2, 2: 2}])
@pytest.mark.parametrize("core", [None, "nonneg"])
def test_non_negativity(ranks, core):
    data = simulated((7, 6, 5), ranks, 0.3, 0.1, positive=True)[0] - 0.1
    fit = Tucker(ranks, core, constraints="nonneg").fit(data, starts=3)
    assert all((own >= 0).all() for own in fit.loadings.values())
    assert not core or (fit.core >= 0).all()
    assert fit.loss <= polished(fit, data, lowest=(0 if core else -np.inf, 0)) * (1 + 1e-5)
    assert fit.project(data).loss == pytest.approx(fit.loss, rel=1e-5)


@pytest.mark.parametrize("name", ["closure", "unimodal", "monotone", "smooth", "orthogonal"])
def test_constraints_that_the_truth_obeys_fit_as_well_as_it(name):
    rng, axis = np.random.default_rng(0), np.linspace(0, 1, 20)[:, None]
    curves = np.exp(-(((axis - [0.3, 0.7]) / 0.3) ** 2)) if name == "unimodal" else axis ** [1, 3]
    curves = np.hstack([axis, 1 - axis]) if name == "closure" else curves
    clean = expand(simulated((8, 2, 7), {0: 2, 2: 2}, 0)[0], {1: curves})
    noise = 0.01 * rng.standard_normal(clean.shape)
    fit = Tucker(2, constraints={1: name}).fit(clean + noise, starts=3)
    assert fit.loss < (noise**2).sum()
    assert fit.loss == pytest.approx(float((fit.residuals(clean + noise) ** 2).sum()))
    own = fit.loadings[1].values
    turns = (np.diff(np.sign(np.diff(own, axis=0)), axis=0) == 2).sum()
    obeyed = {
        "closure": np.allclose(own.sum(axis=1), 1),
        "unimodal": not turns,
        "monotone": not turns,
    }
    assert obeyed.get(name, np.allclose(own.T @ own, np.eye(2)))


@pytest.mark.parametrize("value", [1.0, NAN])
def test_a_diagonal_core_is_parafac(value):
    data = polyad.simulate.planted((10, 9, 8), 3, congruence=0.6, noise=0.05, missing=0.1).data
    core = np.zeros((3, 3, 3))
    core[np.diag_indices(3, 3)] = value
    fit, parafac = Tucker(3, core).fit(data * 1e14), polyad.Parafac(3).fit(data * 1e14)
    assert fit.loss == pytest.approx(parafac.loss, rel=1e-7) and "rotation" not in repr(fit)
    for mode in (1, 2) if np.isnan(value) else (0, 1, 2):
        true = parafac.loadings[mode].values
        np.testing.assert_allclose(fit.loadings[mode], true, atol=1e-3 * abs(true).max())


@pytest.mark.parametrize("by_slab", [False, True])
def test_a_pattern_beside_a_mode_that_is_not_reduced(by_slab):
    pattern = np.tile([[NAN, 0.5], [0, NAN]], (6, 1, 1))
    pattern[0, 0, 0] = 0 if by_slab else NAN
    data = simulated((6, 7, 5), {1: 2, 2: 2}, pattern=pattern)[0]
    fit = Tucker({1: 2, 2: 2}, pattern if by_slab else pattern[0]).fit(data)
    np.testing.assert_array_equal(np.where(np.isnan(pattern), NAN, fit.core), pattern)
    assert fit.loss <= polished(fit, data, pattern=pattern) * (1 + 1e-6)
    if not by_slab:
        np.testing.assert_allclose(fit.project(data[:2]).scores, fit.scores[:2], atol=1e-4)


@pytest.mark.parametrize(
    ("time", "constraints", "best"),
    [(np.eye(6), None, 0.3095048), (np.eye(6), "nonneg", 0.3183991), (H19, None, 0.3461729)],
)
def test_a_patterned_core_reproduces_paralind(fia, time, constraints, best):
    core = np.einsum("pr,qr,sr->pqs", H17, np.eye(6), time)
    fit = Tucker(core.shape, core, constraints=constraints).fit(fia)
    assert fit.loss == pytest.approx(best, rel=1e-6) and (fit.core == core).all()
    assert "loadings of wavelength and time are unique only up to rotation" in repr(fit)


def test_girls():
    model = Tucker([3, 3, 2], preprocess=[polyad.Center(), polyad.Scale()])
    assert model.fit(real("girls")).loss == pytest.approx(659.94520, rel=1e-6)


def test_rotation_finds_a_planted_simple_core(tmp_path):
    rng, core = np.random.default_rng(0), np.zeros((3, 2, 2))
    core[0, 0, 0], core[1, 1, 1], core[2, 0, 1] = 5, 4, 2
    loadings = {m: np.linalg.qr(rng.standard_normal((9, r)))[0] for m, r in enumerate(core.shape)}
    fit = Tucker(core.shape).fit(expand(core + 0.3 * rng.standard_normal(core.shape), loadings))
    rotated = fit.rotated()
    np.testing.assert_allclose(rotated.reconstruct(), fit.reconstruct(), atol=1e-12)
    turns = np.linalg.qr(rng.standard_normal((200, 3, 3)))[0]
    rivals = (np.einsum("sap,pqr->saqr", turns, rotated.core.values) ** 4).sum(axis=(1, 2, 3))
    assert (rotated.core**4).sum() > max(rivals.max(), float((fit.core**4).sum()))
    np.testing.assert_allclose(abs(rotated.core), core, atol=1)
    np.testing.assert_allclose(fit.rotated(seed=3).core, rotated.core, atol=1e-5)
    np.testing.assert_array_equal(fit.rotated(0).loadings[1], fit.loadings[1])
    assert (fit.rotated(loadings=50).loadings[0] ** 4).sum() > (rotated.loadings[0] ** 4).sum()
    rotated.save(tmp_path / "fit.nc")
    loaded = polyad.load(tmp_path / "fit.nc")
    assert loaded.core.identical(rotated.core) and "rotated to simple" in repr(loaded)
    with pytest.raises(InputError, match="leaves 'mode_1' and 'mode_2'"):
        Tucker(2, constraints={0: "nonneg"}).fit(fit.reconstruct(), starts=1, tol=0.1).rotated(0)


def test_labels_empty_slabs_files_and_restarts(tmp_path):
    values = simulated((6, 7, 5), {0: 2, 2: 2})[0]
    values[1], values[:, 3] = NAN, NAN
    data = xr.DataArray(values, {"who": list("abcdefg")}, ("x", "who", "t"))
    (tmp_path / "m.toml").write_text(
        'type = "tucker"\nsample_mode = "who"\nranks = { t = 2, x = 2 }\n'
        "core = [[nan, 0], [nan, nan]]"
    )
    model = polyad.read_model(tmp_path / "m.toml").model
    fit = model.fit(data)
    assert fit.core.dims == ("x_component", "who", "t_component") and list(fit.loadings) == [
        "x",
        "t",
    ]
    assert fit.core.sel(who="d").isnull().all() and fit.loadings["x"][1].isnull().all()
    assert fit.rank == {"x": 2, "t": 2} and fit.scores.shape == (7, 4)
    np.testing.assert_allclose(
        fit.project(data).scores[:, [0, 2]], fit.scores[:, [0, 2]], atol=1e-4
    )
    fit.save(tmp_path / "fit.nc")
    loaded = polyad.load(tmp_path / "fit.nc")
    assert loaded.model == model and repr(loaded) == repr(fit)
    assert model.fit(data, init=loaded, tol=1e-6).starts["iterations"].max() < 5
    assert polyad.cross_validate(model, data, starts=1).explained > 0.5


def test_interruption_keeps_the_best_so_far():
    def stop(step, *_):
        if step > 1:
            raise KeyboardInterrupt

    with pytest.raises(polyad.Interrupted) as caught:
        Tucker(3).fit(np.random.default_rng(0).random((8, 9, 10)), progress=stop)
    assert 0.7 < caught.value.fit.explained < 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ranks": [5, 2, 2]}, "exceeds the product"),
        ({"ranks": {2: 6}}, "5 levels with data, too few for rank 6"),
        ({"ranks": [2, 2]}, "lists 2 numbers"),
        ({"ranks": {}}, "at least one mode"),
        ({"ranks": 1.5}, "whole number"),
        ({"ranks": {"q": 2}}, "unknown mode"),
        ({"ranks": {0: 2}, "constraints": {1: "nonneg"}}, "not reduced"),
        ({"ranks": 2, "core": np.ones((2, 2))}, "ranks ask for"),
        ({"ranks": 2, "core": np.zeros((2, 2, 2))}, "would vanish"),
        ({"ranks": 2, "core": "sparse"}, "core must be"),
    ],
)
def test_bad_models(arguments, message):
    with pytest.raises(InputError, match=message):
        Tucker(**arguments).fit(np.ones((7, 6, 5)))
