"""Rate laws in curve resolution."""

import numpy as np
import pytest
import xarray as xr
from helpers import real
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import polyad
from polyad import Fixed, InputError, Kinetics, Mcr

TIME = np.r_[0, np.geomspace(0.1, 30, 39)]
SPECTRA = np.exp(-0.5 * ((np.linspace(0, 1, 20)[:, None] - [0.2, 0.5, 0.8, 0.35]) / 0.12) ** 2)


def course(rates, initial, time=TIME):
    return solve_ivp(
        lambda _, c: rates(*c), (0, time[-1]), initial, t_eval=time, rtol=1e-10, atol=1e-13
    ).y.T


def chain(k1, k2, time=TIME):
    a, b = np.exp(-k1 * time), k1 / (k2 - k1) * (np.exp(-k1 * time) - np.exp(-k2 * time))
    return np.column_stack([a, b, 1 - a - b])


def measured(concentrations, time=TIME, noise=0.002, seed=0):
    clean = concentrations @ SPECTRA[:, : concentrations.shape[1]].T
    data = clean + np.random.default_rng(seed).normal(0, noise, clean.shape)
    return xr.DataArray(data, {"time": time}, ("time", "nm"))


def assert_near(fit, constants):
    assert (abs(fit.rate_constants - constants) < 4.5 * fit.rate_errors).all()
    assert (fit.rate_errors < 0.05 * fit.rate_constants).all()


def test_the_uvvis_reaction():
    data, kinetics = real("uvvis_kinetics"), Kinetics("A -> B -> C", initial={"A": 1})
    for constraints in {}, None:
        fit = Mcr(3, kinetics=kinetics, constraints=constraints).fit(data)
        assert fit.loss <= 4.097746 * (1 + 1e-6)
        np.testing.assert_allclose(fit.rate_constants, [0.005170, 0.000442], atol=5e-7)
        assert bool(fit.exchangeable) == ("exchanged" in repr(fit)) == (constraints == {})


def test_constants_and_errors_match_a_joint_regression():
    data = measured(chain(0.9, 0.2))
    weights = np.random.default_rng(1).uniform(0.2, 1, data.shape)
    data[5, 3:9] = np.nan
    fit = Mcr(3, kinetics="A -> B -> C", constraints={}).fit(data, weights=weights, starts=3)

    def residuals(x):
        errors = np.sqrt(weights) * (data.values - chain(*x[:2]) @ x[2:].reshape(3, -1))
        return errors[~np.isnan(errors)]

    best = least_squares(residuals, np.r_[0.9, 0.2, SPECTRA[:, :3].T.ravel()], ftol=1e-14)
    variance = 2 * best.cost / (len(best.fun) - len(best.x))
    errors = np.sqrt(variance * np.linalg.inv(best.jac.T @ best.jac).diagonal()[:2])
    assert fit.loss == pytest.approx(2 * best.cost, rel=1e-8)
    np.testing.assert_allclose(fit.rate_constants, best.x[:2], rtol=1e-6)
    np.testing.assert_allclose(fit.rate_constants.standard_error, errors, rtol=1e-4)


def test_an_exchange_is_reported_only_while_it_is_feasible():
    data = measured(chain(0.2, 0.9))
    for seed in range(3):
        free = Mcr(3, kinetics="A -> B -> C", constraints={}).fit(data, seed=seed, starts=2)
        assert free.exchangeable == [("A -> B", "B -> C")]
        assert_near(free, [0.9, 0.2])
    found = polyad.uniqueness(free)
    assert found.unique["nm"].values.tolist() == [True, False, True]
    # With the slow step first, the other order's spectrum is a blend, and so not negative.
    assert Mcr(3, kinetics="A -> B -> C").fit(data, starts=2).exchangeable
    known = Mcr(3, kinetics="A -> B -> C", constraints={"nm": Fixed(SPECTRA[:, 1], components=1)})
    fit = known.fit(data, starts=1)
    assert not fit.exchangeable and (polyad.uniqueness(fit).status == "unique").all()
    assert_near(fit, [0.2, 0.9])


@pytest.mark.parametrize(
    ("seconds", "molar", "signal"), [(1, 1, 1), (1e-9, 1e-6, 1e14), (1e7, 1e3, 1e-14)]
)
def test_second_order_runs_in_any_units(seconds, molar, signal):
    def rates(a, b, c):
        return np.array([-1, -1, 1]) * (0.8 * a * b - 0.1 * c)

    starts, times = ([1, 0.5, 0], [0.4, 1.5, 0]), (TIME, TIME[3:30] / 2)
    runs = [
        signal * measured(course(rates, own, time), time * seconds)
        for own, time in zip(starts, times)
    ]
    initial = [{"A": a * molar, "B": b * molar} for a, b, _ in starts]
    fit = Mcr(3, kinetics=Kinetics("A + B <-> C", initial)).fit(runs, starts=2)
    assert fit.rate_constants.reaction.values.tolist() == ["A + B -> C", "C -> A + B"]
    assert_near(fit, np.array([0.8 / molar, 0.1]) / seconds)
    np.testing.assert_allclose(fit.spectra * molar / signal, SPECTRA[:, :3], atol=0.01)


@pytest.mark.parametrize("fast", [3.0, 3e5], ids=["mild", "stiff"])
def test_the_course_is_that_of_the_closed_form(fast):
    time = np.r_[0, np.geomspace(0.1 / fast, 30, 39)]
    data = measured(chain(fast, 0.2, time), time)
    fit = Mcr(3, kinetics="A -> B -> C").fit(data, starts=1)
    assert_near(fit, [fast, 0.2])
    np.testing.assert_allclose(fit.species[0], chain(*fit.rate_constants.values, time), atol=1e-9)


def test_dimerisation_with_a_branch():
    def rates(a, b, c):
        return [-2 * 0.6 * a * a - 0.15 * a, 0.6 * a * a, 0.15 * a]

    fit = Mcr(3, kinetics=Kinetics("2 A -> B\nA -> C", {"A": 1})).fit(
        measured(course(rates, [1, 0, 0])), starts=2
    )
    assert_near(fit, [0.6, 0.15])


def test_rank_deficiency_and_silent_species():
    truth = course(lambda a, b, c: np.array([-1, -1, 1]) * 0.8 * a * b, [1, 0.6, 0])
    data = measured(truth * [1, 0, 1])
    fit = Mcr(3, kinetics=Kinetics("A + B -> C", {"A": 1, "B": 0.6})).fit(data, starts=2)
    assert_near(fit, [0.8])
    assert "rank deficiency" in " ".join(fit.notes())
    assert (polyad.uniqueness(fit).status == "not unique").all()
    fit = Mcr(2, kinetics=Kinetics("A + B -> C", {"A": 1, "B": 0.6}, silent="B")).fit(
        data, starts=2
    )
    np.testing.assert_allclose(fit.spectra, SPECTRA[:, [0, 2]], atol=0.01)
    np.testing.assert_allclose(fit.species.sel(species="B")[0], truth[:, 1], atol=0.01)
    assert "deficiency" not in repr(fit)


def test_constants_that_the_data_leave_open_are_named():
    fit = Mcr(2, kinetics="A <-> B", constraints={}).fit(
        measured(chain(0.5, 1e-9)[:, :2]), starts=2
    )
    assert np.isinf(fit.rate_errors).all() and "do not determine" in " ".join(fit.notes())
    assert float(fit.rate_constants.sum()) == pytest.approx(0.5, rel=0.01)


def test_a_free_component_beside_the_scheme():
    other = 0.5 * np.exp(-0.5 * ((np.arange(40) - 22) / 4) ** 2)
    data = measured(np.column_stack([chain(0.9, 0.2), other]))
    fit = Mcr(4, kinetics="A -> B -> C").fit(data, starts=2)
    assert_near(fit, [0.9, 0.2])
    assert np.corrcoef(fit.concentrations[0, :, 3], other)[0, 1] > 0.99


def test_the_start_of_the_reaction():
    late, truth = TIME[15:], course(lambda a, b: [-a * a, a * a / 2], [1, 0])
    for data, start in (
        (measured(truth[15:], late), None),
        (measured(truth[15:], late + 7), 7),
        (measured(truth, TIME + 1e6), None),
        (measured(truth, np.datetime64("2020") + (TIME * 1e9).astype("m8[ns]")), None),
    ):
        assert_near(
            Mcr(2, kinetics=Kinetics("2A -> B", {"A": 1}, start=start)).fit(data, starts=1), [0.5]
        )


def test_a_model_file_and_a_saved_fit(tmp_path):
    (tmp_path / "model.toml").write_text(
        'type = "mcr"\nrank = 3\n[kinetics]\nscheme = "A -> B -> C"\ninitial = {A = [2.0]}\n'
    )
    model, data = polyad.read_model(tmp_path / "model.toml").model, measured(chain(0.9, 0.2))
    assert model == Mcr(3, kinetics=Kinetics("A -> B -> C", {"A": [2]}))
    fit = model.fit(data, starts=2)
    fit.save(tmp_path / "fit.nc")
    loaded = polyad.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit) and loaded.rate_constants.equals(fit.rate_constants)
    assert model.fit(data, init=loaded).loss == pytest.approx(fit.loss)
    np.testing.assert_allclose(loaded.project(data).concentrations, fit.concentrations, atol=0.02)


@pytest.mark.parametrize(
    ("scheme", "column"),
    [
        ("A -> ", 6),
        ("A -> -> B", 6),
        ("A => B", 3),
        ("A -> B C", 8),
        ("A -> B; 3 B -> C", 9),
        ("A -> B\nB + -> C", 5),
        ("A -> A", 6),
        ("", 1),
        ("__import__('os').getcwd() -> B", 11),
    ],
)
def test_an_error_points_at_the_place(scheme, column):
    with pytest.raises(InputError, match=f"column {column}:") as error:
        Kinetics(scheme, {"A": 1})
    assert str(error.value).split("\n")[-2:] == [
        f"  {scheme.split(chr(10))[-1]}",
        " " * (column + 1) + "^",
    ]


@given(st.lists(st.sampled_from([*"AB2+;\n (-é", "->", "<->"]), max_size=10).map("".join))
def test_any_text_is_a_scheme_or_is_refused(text):
    try:
        kinetics = Kinetics(text, {"A": 1})
    except InputError:
        return
    assert Kinetics("; ".join(kinetics.reactions), {"A": 1}).steps == kinetics.steps


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: Mcr(2, kinetics="A -> B -> C"), "silent"),
        (lambda: Mcr(3, kinetics="A + B -> C"), "initial must give"),
        (lambda: Mcr(3, kinetics=Kinetics("A + B -> C", {"A": 1})), "never takes place"),
        (lambda: Mcr(2, kinetics=Kinetics("A -> B", {"X": 1})), "not in the scheme"),
        (lambda: Mcr(2, kinetics=Kinetics("A -> B", {"A": -1})), "zero or more"),
        (lambda: Mcr(2, kinetics=Kinetics("A -> B", {"A": [1, 2]})), "values for 2 runs"),
        (lambda: Mcr(2, kinetics="A -> B", constraints={1: "unimodal"}), "the scheme sets"),
    ],
)
def test_bad_kinetics_are_refused(model, message):
    with pytest.raises(InputError, match=message):
        model().fit(measured(chain(0.9, 0.2)))
