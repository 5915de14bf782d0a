"""Preprocessing, against its definitions written out by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_same_loadings, outer, real
from hypothesis import given
from hypothesis import strategies as st

import polyad
from polyad import (
    Autoscale,
    CalibrationCurve,
    Center,
    Difference,
    InputError,
    Log,
    LogRatio,
    NeutralPoint,
    Parafac,
    Power,
    ResponseFactor,
    Scale,
)
from polyad.cells import Cells
from polyad.preprocess import learn_steps, undo_steps

pytestmark = pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")

NAMES = list("abcde")
MODES = ("sample", "variable", "time")


def labelled(values):
    return xr.DataArray(values, {"variable": NAMES, "time": np.arange(6) / 10}, MODES)


def positive(seed=0, missing=0.0, samples=9):
    rng = np.random.default_rng(seed)
    values = outer([rng.random((size, 2)) + 0.3 for size in (samples, 5, 6)])
    values *= np.exp(0.02 * rng.standard_normal(values.shape))
    values[rng.random(values.shape) < missing] = np.nan
    return labelled(values)


def processed(data, *steps, weights=None):
    return learn_steps(steps, Cells.of(data, weights), 0)[0].values


def rms(x, modes):
    return np.sqrt((x**2).mean(modes))


def centred(x, mode):
    return x - x.mean(mode)


FACTORS = xr.DataArray([1.0, 2, 3, 4, 5], {"variable": NAMES})
POINTS = xr.DataArray(np.arange(30.0).reshape(6, 5), dims=("time", "variable"))
BY_HAND = [
    (Center(), lambda x: centred(x, "sample")),
    (Center(("time", 0)), lambda x: centred(centred(x, "time"), "sample")),
    (Center(("sample", "time"), jointly=True), lambda x: centred(x, ["sample", "time"])),
    (Scale(), lambda x: x / rms(x, ["sample", "time"])),
    (Scale("sample"), lambda x: x / rms(x, ["variable", "time"])),
    (Scale(()), lambda x: x / rms(x, MODES)),
    (Scale((2, 1), jointly=True), lambda x: x / rms(x, "sample")),
    (Autoscale(), lambda x: (c := centred(x, "sample")) / rms(c, ["sample", "time"])),
    (Autoscale((1, 2), jointly=True), lambda x: centred(x, "sample") / x.std("sample")),
    (Log(), np.log),
    (Log(FACTORS), lambda x: np.log(x + FACTORS)),
    (Log(only={"variable": ["b", "d"]}), lambda x: np.log(x).where(FACTORS % 2 == 0, x)),
    (Power(), np.sqrt),
    (Power([1, -1, 2, 1, 1], within=1), lambda x: x ** FACTORS.copy(data=[1, -1, 2, 1, 1])),
    (NeutralPoint(3), lambda x: x - 3),
    (NeutralPoint(POINTS), lambda x: x - POINTS),
    (ResponseFactor(FACTORS[::-1]), lambda x: x / FACTORS),
    (ResponseFactor(FACTORS.to_series()), lambda x: x / FACTORS),
    (ResponseFactor(dict(zip("zedcba", [9, 5, 4, 3, 2, 1])), within=1), lambda x: x / FACTORS),
    (
        CalibrationCurve([1.0, 0.0, 20.0], [2.0, 0.0, 21.0]),
        lambda x: x.copy(data=np.interp(x, [0, 1, 20], [0, 2, 21])),
    ),
    (
        CalibrationCurve(np.outer(FACTORS, [0.1, 0.2]), [3, 2], within="variable"),
        lambda x: 4 - 10 * x / FACTORS,
    ),
    (Difference("time"), lambda x: x - x.shift(time=1)),
]
STEPS = [step for step, _ in BY_HAND] + [LogRatio(), Scale(("sample", "variable"))]


@pytest.mark.parametrize("missing", [0.0, 0.15])
@pytest.mark.parametrize(("step", "by_hand"), BY_HAND)
def test_each_step_is_its_definition(step, by_hand, missing):
    data = positive(missing=missing)
    before = data.copy()
    np.testing.assert_allclose(processed(data, step), by_hand(data).transpose(*MODES), atol=1e-12)
    assert data.identical(before)


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3), st.integers(0, 99))
def test_any_chain_is_undone(steps, seed):
    data = positive(seed)
    try:
        cells, learnt = learn_steps(steps, Cells.of(data), 0)
    except InputError as error:
        assert "positive" in str(error) or "constant" in str(error)
        return
    np.testing.assert_allclose(undo_steps(steps, cells.values, learnt), data, rtol=1e-7)


@pytest.mark.parametrize("step", STEPS)
def test_fit_keeps_and_reuses_each_step(step, tmp_path):
    data = positive(missing=0.05)
    fit = Parafac(2, preprocess=step).fit(data, starts=2, max_iter=60)
    fit.save(tmp_path / "fit.nc")
    loaded = polyad.load(tmp_path / "fit.nc")
    assert loaded.model == fit.model
    assert repr(loaded) == repr(fit)
    assert float((loaded.residuals(data, "model") ** 2).sum()) == pytest.approx(fit.loss)
    assert float(abs(loaded.residuals(data)).median()) < 0.1
    # Three samples alone have other means and scales, which must not be used.
    few = loaded.project(data[:3])
    np.testing.assert_allclose(few.scores, fit.project(data).scores[:3], atol=1e-8)
    assert fit.project(data).loss == pytest.approx(fit.loss, rel=1e-2)


@pytest.mark.parametrize("step", STEPS)
def test_cells_without_weight_are_missing(step):
    gappy = positive(missing=0.1)
    model = Parafac(1, preprocess=step)
    hidden = model.fit(gappy.fillna(-1e6), weights=gappy.notnull(), starts=1)
    assert hidden.loss == pytest.approx(model.fit(gappy, starts=1).loss, rel=1e-7)


def test_scaling_within_a_mode_is_a_weighted_loss():
    data = positive() * FACTORS**3
    scaled = Parafac(2, preprocess=Scale("variable")).fit(data)
    weighted = Parafac(2).fit(data, weights=1 / rms(data, ["sample", "time"]) ** 2)
    assert scaled.loss == pytest.approx(weighted.loss, rel=1e-7)
    np.testing.assert_allclose(scaled.reconstruct(), weighted.reconstruct(), rtol=1e-4)


def test_several_modes_are_scaled_until_all_agree():
    scaled = labelled(processed(positive(missing=0.2) * FACTORS, Scale(MODES)))
    for mode in MODES:
        np.testing.assert_allclose(rms(scaled, [m for m in MODES if m != mode]), 1, rtol=1e-10)


def test_autoscaling_removes_units_and_baselines():
    model = Parafac(2, preprocess="autoscale")
    recoded = positive() * 10.0 ** (4 * FACTORS - 12)
    assert_same_loadings(model.fit(positive()), model.fit(recoded + recoded.mean("sample")), 1e-4)


def test_new_samples_get_the_fitted_means_and_their_own_scale(base):
    fit = Parafac(3, preprocess=Center()).fit(base[:8])
    new = base[8:].copy()
    new[0, :4] = np.nan
    scores = fit.project(new).scores.values
    rebuilt = outer([scores, fit.loadings[1].values, fit.loadings[2].values]) + base[:8].mean(0)
    np.testing.assert_allclose(rebuilt, base[8:], atol=1e-6)
    fit = Parafac(3, preprocess=Scale(0)).fit(base[:8])
    np.testing.assert_allclose(fit.project(50 * base[:2]).scores, fit.scores[:2], atol=1e-6)


def test_log_ratios_ignore_totals_and_bridge_gaps():
    data = positive()
    ratios = processed(data * np.arange(1, 10)[:, None, None], LogRatio())
    np.testing.assert_allclose(ratios, centred(np.log(data), "variable"), atol=1e-12)
    alike = (0 * data + FACTORS**3) * data.sum("variable")
    gappy = alike.where(positive(missing=0.2).notnull())
    error = processed(gappy, LogRatio()) - processed(alike, LogRatio())
    assert np.nanmax(abs(error)) < 1e-9


def test_numbers_by_sample_follow_the_labels_of_new_ones():
    days = pd.date_range("2020-01-01", periods=9)
    data, dilution = positive().assign_coords(sample=days), pd.Series(np.arange(1.0, 10), days)
    fit = Parafac(2, preprocess=ResponseFactor(dilution, within="sample")).fit(data)
    np.testing.assert_allclose(fit.project(data[::-1]).scores[::-1], fit.scores, atol=1e-4)
    fit = Parafac(2, preprocess=ResponseFactor(dilution.values, within="sample")).fit(data)
    with pytest.raises(InputError, match="by label"):
        fit.project(data[::-1])


def test_model_file(tmp_path):
    (tmp_path / "model.toml").write_text(
        'type = "parafac"\nrank = 2\npreprocess = ["log", {type = "neutral-point", within = "time",'
        ' values = {"0" = 1, "0.1" = 2, "0.2" = 3, "0.3" = 4, "0.4" = 5, "0.5" = 6}}]'
    )
    steps = polyad.read_model(tmp_path / "model.toml").model.preprocess
    np.testing.assert_allclose(processed(positive(), *steps), np.log(positive()) - np.arange(1, 7))


def changed(value, **where):
    data = positive()
    data.loc[where] = value
    return data


@pytest.mark.parametrize(
    ("steps", "data", "message"),
    [
        (lambda: Scale(), changed(0.0, variable="c"), "constant.*variable 'c'"),
        (lambda: [Center(), Scale()], changed(0.1, variable="c"), "constant.*variable 'c'"),
        (lambda: Autoscale((1, 2), jointly=True), changed(7.7, time=0.2), "'a', time 0.2"),
        (lambda: Log(), changed(0, sample=3, variable="b", time=0.1), "3, variable 'b', time 0.1"),
        (lambda: LogRatio(), changed(-1, variable="e"), "positive.*54, the first"),
        (lambda: Power(-1), changed(0, variable="e"), "positive.*variable 'e'"),
        (lambda: Power(900), changed(1e3, variable="e"), "infinite"),
        (lambda: Center("day"), positive(), "unknown mode 'day'"),
        (lambda: Center((0, "sample")), positive(), "twice"),
        (lambda: Center(), positive(samples=1), "only one level"),
        (lambda: Difference("sample"), positive(), "does not hold the samples"),
        (lambda: ResponseFactor(FACTORS[:4]), positive(), "no number for variable 'e'"),
        (lambda: ResponseFactor([1, 2], within=1), positive(), "2 numbers.*5 levels"),
        (lambda: ResponseFactor([1, 2]), positive(), "which modes"),
        (lambda: ResponseFactor(0), positive(), "zero"),
        (lambda: CalibrationCurve([1, 2, 3], [1, 3, 2]), positive(), "rise or fall"),
        (lambda: Log(only={1: ["z"]}), positive(), "'z' is no label"),
        (lambda: "normalise", positive(), "unknown preprocessing step.*center"),
    ],
)
def test_faults_are_named(steps, data, message):
    with pytest.raises(InputError, match=message):
        Parafac(1, preprocess=steps()).fit(data)


@pytest.mark.parametrize(("name", "loss"), [("bread", 826.94006), ("coffee", 17187.9596)])
def test_reference_losses(name, loss):
    assert Parafac(2, preprocess="center").fit(real(name)).loss == pytest.approx(loss, rel=1e-6)


def test_tv_with_orthogonal_programs():
    steps = [Center(("scale", "program")), Scale("student")]
    fit = Parafac(3, preprocess=steps, constraints={"program": "orthogonal"}).fit(real("tv"))
    assert fit.loss == pytest.approx(3584.3700, rel=1e-6)


def test_calibration_after_centring_has_an_intercept(base, base_loadings):
    calibration = polyad.calibrate(
        Parafac(3, preprocess="center").fit(base[:9]), base_loadings[0][:9]
    )
    np.testing.assert_allclose(calibration.predict(base[9:]), base_loadings[0][9:], atol=1e-6)
    with pytest.raises(InputError, match="scaled one by one"):
        polyad.calibrate(Parafac(3, preprocess=Scale(0)).fit(base), base_loadings[0])


def test_diagnostics_see_the_preprocessed_data():
    clean = polyad.simulate.planted((16, 5, 6), rank=2, noise=0.01).data.values
    data = labelled(clean) * 10.0 ** (3 * FACTORS) + 10.0 ** (3 * FACTORS + 2)
    model = Parafac(2, preprocess="autoscale")
    fit = model.fit(data)
    assert polyad.core_consistency(fit, data) > 99
    assert not polyad.outliers(fit, data).table["high_residual"].any()
    right, over = (polyad.cross_validate(replace(model, rank=r), data, starts=2) for r in (2, 3))
    assert fit.explained - 0.03 < right.explained < fit.explained
    assert right.press < over.press
    assert 0 < polyad.jackknife(model, data).standard_error["time"].max() < 0.1
