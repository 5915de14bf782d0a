"""Optimal scaling, against its criteria written plainly, planted loadings and invariances."""

import numpy as np
import pytest
import xarray as xr
from helpers import assert_same_loadings, outer, real, unpack, values
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression, minimize
from scipy.special import ndtr
from scipy.stats import norm, truncnorm

import polyad
from polyad import ConvergenceWarning, InputError, OptimalScaling, Parafac
from polyad.adjust.probit import expected

MODES = ("sample", "item", "time")
ORDINAL = OptimalScaling("ordinal", within="item")
SQUARES = OptimalScaling("ordinal", within="item", criterion="least-squares")


def planted(shape=(20, 6, 8), rank=2, noise=0.2, seed=0, draw="normal"):
    rng = np.random.default_rng(seed)
    loadings = [getattr(rng, draw)(size=(size, rank)) for size in shape]
    clean = outer(loadings)
    data = clean + noise * clean.std() * rng.standard_normal(shape)
    items = [f"q{number}" for number in range(shape[1])]
    return xr.DataArray(data, {"item": items}, MODES), loadings


def rated(data, shares=(0.1, 0.45, 0.7, 0.93)):
    return 1.0 + sum(
        data > data.quantile(q, ["sample", "time"]).drop_vars("quantile") for q in shares
    )


def recovery(loadings, fit):
    units = [[a / np.linalg.norm(a, axis=0) for a in own] for own in (loadings, values(fit))]
    cosines = [abs(true.T @ found) for true, found in zip(*units)]
    return (cosines[0] * cosines[2]).max(axis=1).min()


@given(st.floats(-30, 30), st.floats(-3, 2))
def test_normal_intervals_are_scipys(low, log_width):
    lower = np.array([low, low, -np.inf])
    upper = np.array([low + 10**log_width, np.inf, low])
    means, logs = expected(lower, upper, np.zeros(3))
    np.testing.assert_allclose(means, truncnorm.mean(lower, upper), atol=1e-6)
    np.testing.assert_allclose(
        logs, norm.logpdf(means) - truncnorm.logpdf(means, lower, upper), atol=1e-7
    )


@pytest.mark.parametrize(("offsets", "held"), [((), False), ([("time",)], False), ((), True)])
def test_a_general_solver_finds_no_higher_likelihood(offsets, held):
    # With the items' loadings held, the model cannot give each set the scale that suits it.
    constraints = {"item": polyad.Fixed([[1.0], [0.5], [2.0]])} if held else None
    data = rated(planted((12, 3, 6), 1, noise=0.6)[0], (0.3, 0.7))
    data[0, 0, 0] = np.nan
    weights = np.random.default_rng(0).uniform(0.5, 2, data.shape)
    model = Parafac(1, scaling=ORDINAL, offsets=offsets, constraints=constraints)
    fit = model.fit(data, weights=weights)
    cuts = np.array([own["threshold"][:2] for own in fit.transformations.values()])
    start = [*values(fit), cuts, fit.offsets["time"].values if offsets else np.zeros(6)]
    codes, items = np.nan_to_num(data.values, nan=1).astype(int), np.arange(3)[:, None]

    seen = data.notnull().values

    def deviance(vector):
        *loadings, cuts, times = unpack(vector, [own.shape for own in start])
        loadings[1] = start[1] if held else loadings[1]
        edges = np.pad(cuts, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        model = outer(loadings) + times * bool(offsets)
        chance = ndtr(edges[items, codes] - model) - ndtr(edges[items, codes - 1] - model)
        return -np.sum(weights * np.log(np.maximum(chance, 1e-300)), where=seen)

    vector = np.concatenate([own.ravel() for own in start])
    assert fit.likelihood == pytest.approx(-deviance(vector), rel=1e-7)
    assert fit.likelihood > -minimize(deviance, vector, method="BFGS").fun - 1e-5


@pytest.mark.parametrize(
    ("case", "floor"), [("continuous", 0.99), ("floor", 0.99), ("rated", 0.97)]
)
def test_planted_loadings_come_back(case, floor):
    data, loadings = planted((45, 9, 12), 3, noise=(2 / 98) ** 0.5, draw="laplace")
    if case == "floor":
        data = np.maximum(data, data.quantile(0.3, ["sample", "time"]).drop_vars("quantile"))
    data = rated(data) if case == "rated" else data / data.std()
    for item in range(9):
        data[:, item] = [np.exp, lambda x: x**3, np.arctan][item % 3](data[:, item])
    fit = Parafac(3, scaling=ORDINAL).fit(data)
    assert fit.converged
    assert recovery(loadings, fit) > floor


@pytest.mark.parametrize("within", [None, "item"])
def test_positive_data_with_little_noise_need_few_sweeps(within):
    data, loadings = planted((16, 20, 12), 3, noise=0.02, draw="exponential")
    fit = Parafac(3, scaling=OptimalScaling("ordinal", within)).fit(np.cbrt(data), max_iter=250)
    assert fit.converged
    assert recovery(loadings, fit) > 0.999


def test_the_climb_goes_on_where_scores_separate_two_categories():
    data = planted((30, 5, 8), noise=0.05, seed=8, draw="exponential")[0]
    with pytest.warns(ConvergenceWarning):
        fit = Parafac(2, scaling="ordinal").fit(
            1.0 * (data > np.quantile(data, 0.65)), max_iter=600
        )
    assert fit.likelihood > -11  # Mixing alone gets to -13.8.


def test_profiles_that_copy_a_channel_are_named_as_the_cause():
    data = planted((3, 12, 5), 1, noise=0.1, draw="exponential")[0].transpose(..., "item")
    with pytest.warns(ConvergenceWarning):
        fit = polyad.Mcr(1, scaling=ORDINAL, constraints={}).fit(data, max_iter=150)
    summary = " ".join(str(fit).split())
    assert "more steps will not help" in summary
    assert "offset term" not in summary


RECODINGS = {
    "nominal": lambda x: (3 * x + np.arange(6)[:, None]) % 5,
    "ordinal": lambda x: np.exp(x * np.arange(1, 7)[:, None]),
    "spline": lambda x: 1e-14 * np.arange(1, 7)[:, None] * (x - 7),
    "interval": lambda x: 1e14 * np.arange(1, 7)[:, None] * (x + 3),
    "ratio": lambda x: x * 10.0 ** np.arange(-90, 90, 30)[:, None],
}


@pytest.mark.parametrize("level", RECODINGS)
def test_permissible_recodings_and_seeds_give_one_result(level):
    data = rated(planted()[0]) - 3
    data[::3, 1, 2] = np.nan
    model = Parafac(2, scaling=OptimalScaling(level, "item"))
    fit, other = model.fit(data), model.fit(RECODINGS[level](data), seed=1)
    assert other.loss == pytest.approx(fit.loss, rel=1e-4)
    assert_same_loadings(fit, other, 1e-3)


def test_the_interval_level_is_standardising_with_free_means():
    data = planted()[0]
    fit = Parafac(2, scaling=OptimalScaling("interval", "item")).fit(data)
    same = Parafac(2, offsets=["item"]).fit(data / data.std(["sample", "time"]))
    assert (fit.loss, fit.explained) == pytest.approx((same.loss, same.explained))
    assert fit.likelihood is None
    np.testing.assert_allclose(
        fit.reconstruct() / data.std(["sample", "time"]), same.reconstruct(), atol=1e-4
    )


def test_least_squares_is_the_standardised_isotonic_regression():
    data = planted(noise=0.3)[0]
    fit = Parafac(2, scaling=SQUARES).fit(data)
    for item, own in fit.transformations.items():
        order = data.sel(item=item).values.argsort(axis=None)
        rising = isotonic_regression(fit.reconstruct("model").sel(item=item).values.flat[order]).x
        np.testing.assert_allclose(own, rising.mean() + (rising - rising.mean()) / rising.std())


def test_each_freer_level_fits_at_least_as_well():
    data = (planted(noise=0.4)[0] * 8).round()
    untied = OptimalScaling("ordinal", "item", criterion="least-squares", ties="break")
    levels = [OptimalScaling(level, "item", knots=1) for level in ("interval", "spline")]
    fits = [Parafac(2, scaling=own).fit(data) for own in [*levels, SQUARES, untied]]
    losses = [float((fit.residuals(data, "model") ** 2).sum()) for fit in fits]
    assert losses == pytest.approx([fit.loss for fit in fits])
    assert losses == sorted(losses, reverse=True)


SCALINGS = [
    "ordinal",
    OptimalScaling("ordinal", "sample"),
    OptimalScaling("ordinal", ("item", "time")),
    OptimalScaling({"q0": "nominal", "q1": "ratio", "q2": "spline"}, "item", default="ordinal"),
]


@pytest.mark.parametrize("scaling", SCALINGS, ids=range(len(SCALINGS)))
@pytest.mark.parametrize("offsets", [(), [("sample",), ("item", "time")]], ids=["bare", "offsets"])
def test_a_saved_fit_accounts_for_its_data(scaling, offsets, tmp_path):
    data = rated(planted((24, 6, 8), noise=0.8)[0], np.linspace(0.1, 0.9, 7))
    data[::4, 2, 3] = data[:, :, 5] = np.nan
    model = Parafac(2, scaling=scaling, offsets=offsets)
    model.fit(data).save(tmp_path / "fit.nc")
    fit = polyad.load(tmp_path / "fit.nc")
    assert fit.model == model
    assert fit.converged
    assert float((fit.residuals(data, "model") ** 2).sum()) == pytest.approx(fit.loss, rel=1e-4)
    assert fit.residuals(data).std() < 0.8 * data.std()
    assert len(fit.results()["transformations", ""]) == len(fit.transformations.to_frame())
    assert fit.transform(data[:3]).isnull().equals(data[:3].isnull())
    np.testing.assert_allclose(fit.project(data[:5]).scores, fit.scores[:5], atol=0.02)


def test_new_values_are_interpolated_or_refused():
    data = rated(planted()[0])
    fit = Parafac(2, scaling=OptimalScaling({"q0": "nominal"}, "item", default="ordinal")).fit(data)
    new = data[:1].copy()
    new[0, 1, :2] = [2.5, 9]
    own = fit.transformations["q1"]
    wanted = [own.sel(original=[2, 3]).mean(), own[-1]]
    np.testing.assert_allclose(fit.transform(new)[0, 1, :2], wanted)
    new[0, 0, 0] = 2.5
    with pytest.raises(InputError, match="nominal values .* item 'q0'"):
        fit.project(new)


def test_a_collapse_is_a_failed_fit():
    data = planted((30, 6, 8), noise=0.15, draw="exponential")[0]
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        fit = Parafac(2, scaling=SQUARES).fit(data, max_iter=300)
    assert (fit.converged, fit.stop_reason) == (False, "collapsed")


@pytest.mark.parametrize("categories", [False, True])
def test_data_without_noise_and_a_constant_slab(categories):
    data, loadings = planted(noise=0.0)
    data = rated(data) if categories else np.exp(data)
    data[:, 2] = 4.0
    fit = Parafac(2, scaling=ORDINAL).fit(data)
    assert fit.converged
    assert recovery(loadings, fit) > 0.99
    assert "reproduces the order of item 'q0'" in " ".join(fit.notes())
    assert "All values are equal in item 'q2'" in " ".join(fit.notes())


def test_a_model_file(tmp_path):
    (tmp_path / "model.toml").write_text(
        'type = "parafac"\nrank = 2\noffsets = [["sample"], []]\n'
        '[scaling]\nwithin = "item"\ndefault = "ordinal"\nlevel = {q0 = "ratio"}\n'
    )
    scaling = OptimalScaling({"q0": "ratio"}, "item", default="ordinal")
    model = Parafac(2, offsets=[("sample",), ()], scaling=scaling)
    assert polyad.read_model(tmp_path / "model.toml").model == model


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"level": "rank"}, "unknown measurement level"),
        ({"level": "interval", "criterion": "probit"}, "only at the ordinal level"),
        ({"level": {"q0": "ratio"}}, "need within="),
        ({"level": {"q0": "ratio"}, "within": "item"}, "nothing of item 'q1'"),
        ({"level": {"q9": "ratio"}, "within": "item", "default": "ratio"}, "'q9'"),
        ({"level": "ordinal", "within": MODES}, "one cell in each set"),
        ({"level": "nominal"}, "any model would fit"),
    ],
)
def test_settings_without_meaning_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Parafac(2, scaling=settings).fit(planted()[0])


def test_the_coffee_ratings():
    data = real("coffee")
    model = Parafac(2, scaling=OptimalScaling("ordinal", "emotion"), offsets=[("odor", "emotion")])
    fit = model.fit(data)
    assert all((own.diff("original") > 0).all() for own in fit.transformations.values())
    assert set(np.unique(fit.reconstruct())) <= {1, 2, 3, 4, 5}


def test_a_flat_optimum_is_not_called_degenerate():
    # The components grow by a quarter on the way, but random starts all end at this likelihood.
    fit = Parafac(2, scaling=OptimalScaling("ordinal", "subject")).fit(real("coffee"))
    assert fit.converged
    assert fit.likelihood == pytest.approx(-17765.84427, abs=1e-4)


def test_the_true_loadings_are_a_good_start():
    data, loadings = planted((25, 6, 10), rank=3, noise=0.05, draw="random")
    fit = Parafac(3, scaling=ORDINAL).fit(data, init=dict(enumerate(loadings)))
    assert fit.converged
    assert recovery(loadings, fit) > 0.99
