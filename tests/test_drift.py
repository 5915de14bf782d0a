"""Shifted and warped PARAFAC, against planted delays and a general-purpose solver."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from helpers import real
from scipy.interpolate import BSpline, CubicSpline
from scipy.optimize import least_squares

import polyad
from polyad import InputError, Shifted, Warped
from polyad.models import model_from_dict
from polyad.models.drift.jumps import recalled
from polyad.models.drift.problem import Drift
from polyad.models.drift.timeline import Timeline
from polyad.models.drift.traces import Traces
from polyad.simulate import chromatograms, congruence

ROLES = {"along": "time", "by": "sample"}
SMALL = {"samples": 12, "times": 40, "channels": 10, "peaks": 2, "width": 2.5}
EVEN = np.arange(40.0)
ZIGZAG = np.c_[EVEN % 2, np.full(40, np.nan)]


def peaks(time=EVEN, centres=(16, 23), by=(12, 1, 2), shift=3.0, noise=0.005, base=0.0, seed=0):
    """Data, clean values and (sample, channel, component) shifts of the shape ``by``."""
    rng = np.random.default_rng(seed)
    scores = rng.uniform(0.3, 1, (12, len(centres)))
    spectra = 0.3 + np.eye(len(centres))[np.arange(6) % len(centres)] * rng.uniform(1, 2, (6, 1))
    shifts = rng.uniform(-shift, shift, by)
    shifts -= shifts.mean(axis=(0, 1))
    profiles = base + np.exp(-0.5 * ((time[:, None] - shifts[:, :, None] - centres) / 2.5) ** 2)
    clean = (profiles * scores[:, None, None] * spectra[:, None]).sum(axis=3).swapaxes(1, 2)
    values = clean + rng.standard_normal(clean.shape) * np.sqrt(noise * (clean**2).mean())
    return xr.DataArray(values, {"time": time}, ("sample", "time", "channel")), clean, shifts


def errors(fit, shifts):
    """The estimated shifts less the true ones, with the components in the order of their peaks."""
    found = fit.shifts
    if "component" in found.dims:
        found = found.isel(component=np.argsort(fit.loadings["time"].idxmax("time").values))
    return found.values.reshape(shifts.shape) - shifts


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


@pytest.fixture(scope="module")
def truth():
    return chromatograms(**SMALL)


@pytest.fixture(scope="module")
def fit(truth):
    return Shifted(2, **ROLES).fit(truth.data, starts=3)


@pytest.fixture(scope="module")
def warped():
    truth = chromatograms(**SMALL, synchronized=True, warp=2.5, segments=2)
    return truth, Warped(2, **ROLES, segments=2, synchronized=True).fit(truth.data, starts=2)


@pytest.mark.parametrize("synchronized", [True, False])
def test_four_coeluting_peaks_come_back(synchronized):
    truth = chromatograms(synchronized=synchronized)
    fit = Shifted(4, **ROLES, synchronized=synchronized).fit(truth.data, starts=3)
    assert fit.converged
    assert fit.loss < 1.05 * ((truth.data - truth.clean) ** 2).sum()
    assert congruence(truth, fit).min() > 0.99
    assert rms(errors(fit, truth.shifts.values)) < 0.02


@pytest.mark.parametrize("seed", range(4))
def test_splines_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    line = Timeline.of(rng.permutation(np.cumsum(rng.exponential(1, 25))), None)
    coefficients = rng.standard_normal((1, 1, len(line.centres)))
    delays = rng.uniform(-line.reach, line.reach, (1, 1, 5, 1))
    expected = BSpline(line.padded_knots, coefficients[0, 0], 3)(line.times - delays[0, 0])
    assert np.allclose(line.curves(coefficients, delays)[0, 0], expected, atol=1e-9)


def test_a_general_solver_finds_no_better_scores_or_shifts(truth, fit):
    profiles = [CubicSpline(EVEN, own) for own in fit.loadings["time"].values.T]
    spectra, inside = fit.loadings["channel"].values, slice(6, -6)

    def residuals(own, sample):
        heights = np.stack([a * f(EVEN - s) for f, a, s in zip(profiles, own[:2], own[2:])], 1)
        return (heights @ spectra.T - truth.data.values[sample])[inside].ravel()

    for sample in range(3):
        mine = np.r_[fit.scores[sample], fit.shifts[sample]]
        assert np.allclose(least_squares(residuals, mine + 0.3, args=(sample,)).x, mine, atol=5e-3)


def test_the_loss_is_that_of_the_residuals_and_conventions_hold(truth, fit):
    assert fit.loss == pytest.approx(float((fit.residuals(truth.data) ** 2).sum()), rel=1e-9)
    assert abs(fit.shifts.mean("sample")).max() < 1e-9
    assert np.allclose((fit.loadings["time"] ** 2).sum("time"), 1)
    assert "uniqueness() does not test" in " ".join(repr(fit).split())


@pytest.mark.parametrize(
    "settings",
    [
        {"time": EVEN[::-1]},
        {"time": np.sort(np.random.default_rng(1).uniform(0, 40, 45))},
        {"centres": (1, 38), "base": 0.4},
        {"time": np.arange(90.0), "centres": (42, 49), "shift": 20},
    ],
    ids=["descending", "uneven", "cut off at the ends", "eight widths"],
)
def test_awkward_axes_and_shifts(settings):
    data, clean, shifts = peaks(**settings)
    fit = Shifted(2, **ROLES).fit(data, starts=3)
    assert fit.loss < ((data - clean) ** 2).sum()
    assert rms(errors(fit, shifts)) < 0.1


@pytest.mark.parametrize(
    ("by", "shape"), [("channel", (1, 6, 1)), (("sample", "channel"), (12, 6, 1))]
)
def test_shifts_by_variable_and_by_fibre(by, shape):
    data, _, shifts = peaks(by=shape, shift=2)
    fit = Shifted(2, along="time", by=by, synchronized=True).fit(data, starts=3)
    assert rms(errors(fit, shifts)) < 0.1
    assert np.allclose(fit.project(data[:3]).scores, fit.scores[:3], rtol=1e-3)


def test_a_weak_peak_in_a_fibre_comes_back_from_behind_its_neighbour():
    data, _, shifts = peaks(centres=(14, 20, 26), by=(12, 6, 3), shift=1.5, noise=1e-4)
    fit = Shifted(3, along="time", by=("sample", "channel")).fit(data, starts=2, tol=1e-5)
    assert rms(errors(fit, shifts)) < 0.15
    cells = fit.model.cells(data)
    layout = fit.layout(cells)
    parts = fit.parts(layout)
    astray = parts._replace(delays=parts.delays.copy())
    astray.delays[0, 0, 5] = 15.0
    traces = Drift(layout.merged(cells.operand()), layout).traces(parts)
    back = recalled(layout, traces, astray, np.array([fit.loss / data.size]))
    assert np.allclose(back.delays, parts.delays, atol=0.05)


def test_two_modes_in_any_order():
    data, _, shifts = peaks(centres=(12, 27), shift=2.5, noise=0.001)
    fit = Shifted(2, along=0, by=1, sample_mode=1).fit(data[:, :, 0].T, starts=3)
    assert rms(errors(fit, shifts)) < 0.2


def test_exact_data_stay_exact():
    data, _, shifts = peaks(noise=0)
    fit = Shifted(2, **ROLES).fit(data, starts=2)
    assert fit.explained > 1 - 1e-7
    assert rms(errors(fit, shifts)) < 1e-3


@pytest.mark.parametrize("unit", [1e-14, 1e14])
def test_units_and_seeds_do_not_matter(truth, fit, unit):
    data = (truth.data * unit).assign_coords(time=1e3 + truth.data["time"] / 60)
    other = fit.model.fit(data, starts=3, seed=5)
    assert np.allclose(other.shifts * 60, fit.shifts, atol=1e-3)
    assert np.allclose(other.shift_errors * 60, fit.shift_errors, rtol=1e-2)
    assert np.allclose(other.scores / unit, fit.scores, rtol=1e-3)


def test_gaps_equal_zero_weights_and_undetermined_shifts_are_nan(truth):
    scores, elution, spectra = truth.loadings[0].values, truth.elution, truth.loadings[2].values
    data = truth.data.copy()
    data[0] -= scores[0, 0] * np.outer(elution[0, :, 0], spectra[:, 0])
    seen = np.random.default_rng(0).random(data.shape) > 0.3
    seen[1] = seen[:, 5] = False
    fit = Shifted(2, **ROLES).fit(data.where(seen), starts=2)
    weighted = Shifted(2, **ROLES).fit(data.where(seen, 99), weights=4.0 * seen, starts=2)
    assert weighted.loss == pytest.approx(4 * fit.loss, rel=1e-6)
    assert fit.shifts.isnull().sum("component").values.tolist() == [1, 2] + [0] * 10
    assert abs(fit.shifts.mean("sample")).max() < 1e-9
    assert abs(fit.scores[0]).min() < 0.03 * fit.scores.max()


def test_a_flat_component_has_no_shift():
    data = peaks(centres=(20,), by=(12, 1, 1))[0]
    data += np.multiply.outer(np.linspace(0.2, 1, 12)[:, None], np.arange(6) / 6)
    assert sorted(Shifted(2, **ROLES).fit(data, starts=3).shifts.isnull().sum("sample")) == [0, 12]


def test_constraints_hold_exactly_and_max_shift_binds(truth):
    bound = {"time": ["nonneg", "unimodal"], "sample": "nonneg", "channel": "nonneg"}
    fit = Shifted(2, **ROLES, constraints=bound, max_shift=2).fit(truth.data, starts=2, tol=1e-6)
    assert all(own.min() >= 0 for own in fit.loadings.values())
    for profile in fit.loadings["time"].values.T:
        rises, peak = np.diff(profile), profile.argmax()
        assert (rises[:peak] >= 0).all() and (rises[peak:] <= 0).all()
    assert abs(fit.shifts).max() == pytest.approx(2)
    assert abs(fit.shifts.mean("sample")).max() < 1e-6
    assert any("max_shift" in note for note in fit.notes())


@pytest.mark.parametrize("unit", [1e-14, 1e14])
def test_a_fixed_profile_is_kept_and_delays_count_from_it(unit):
    data, clean, shifts = peaks()
    known = np.full((40, 2), np.nan)
    known[:, 0] = np.exp(-0.5 * ((EVEN - 15) / 2.5) ** 2)
    bound = {"time": [polyad.Fixed(known), "nonneg"]}
    fit = Shifted(2, **ROLES, constraints=bound).fit(data * unit, starts=2)
    assert (fit.loadings["time"][:, 0] == known[:, 0]).all() and fit.loadings["time"].min() >= 0
    assert fit.loss < unit**2 * ((data - clean) ** 2).sum()
    assert rms(fit.shifts - shifts[:, 0] - [1, 0]) < 0.1


def test_closed_profiles_start_late():
    rng = np.random.default_rng(0)
    shifts, spectra = np.linspace(-3, 3, 8), rng.uniform(0, 1e6, (2, 6))
    turned = 1 / (1 + np.exp((20 + shifts[:, None] - EVEN) / 3))
    data = np.stack([turned, 1 - turned], 2) @ spectra + 1e3 * rng.standard_normal((8, 40, 6))
    model = Shifted(2, along=1, by=0, synchronized=True, constraints={1: ["closure", "nonneg"]})
    fit = model.fit(data, starts=2, tol=1e-6)
    assert np.allclose(fit.loadings[1].sum("component"), 1, rtol=1e-12)
    assert rms(fit.residuals(data)) < 1e3
    assert rms(fit.shifts - shifts) < 0.02


@pytest.mark.parametrize("widths", [(2.5, 2.5, 2.5), (1.5, 4.0)], ids=["alike", "unlike"])
def test_peaks_change_places_only_where_their_shapes_say_so(widths):
    rng, rank = np.random.default_rng(101), len(widths)
    scores, shifts = rng.uniform(0.2, 1, (20, rank)), rng.uniform(-3, 3, (20, rank))
    shifts[0] += (rank == 2) * np.array([14, -14, 0])[:rank]
    times = np.arange(80.0)[:, None] - 25 - 14 * np.arange(rank) - shifts[:, None]
    data = np.vecdot(np.exp(-0.5 * (times / widths) ** 2), scores[:, None])
    data += 0.02 * rng.standard_normal(data.shape)
    fit = Shifted(rank, along=1, by=0).fit(data, tol=1e-6)
    order = np.argsort(fit.loadings[1].values.argmax(axis=0))
    assert rms(fit.shifts.values[:, order] - shifts + shifts.mean(axis=0)) < 0.2
    assert fit.loss == fit.starts["loss"].min()


def test_a_far_sample_is_found_and_pointed_out():
    data = peaks(np.arange(70.0), centres=(20,), by=(12, 1, 1), shift=1)[0]
    data[3] = data[3].shift(time=25, fill_value=0)
    fit = Shifted(1, **ROLES).fit(data, starts=2)
    assert fit.shifts[3] - fit.shifts.median() == pytest.approx(25, abs=1.5)
    assert "far beyond the usual" in " ".join(fit.notes())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("times", [EVEN[:12], EVEN[11::-1]], ids=["rising", "falling"])
def test_normal_equations_agree_with_a_dense_jacobian(seed, times):
    rng, nodes, movers = np.random.default_rng(seed), 1 + 2 * (seed > 3), 1 + seed % 2
    line = replace(Timeline.of(times, None), nodes=np.linspace(0, 11, nodes))
    root = rng.random((1, 36 if seed % 4 > 1 else 1, 2, 2))
    traces = Traces(line, root @ root.mT, rng.random((1, 2, 3, 12)))
    amplitudes, delays = rng.random((1, 2, 3)), rng.uniform(-1, 1, (1, movers, 3, nodes))
    splines = rng.random((1, 2, len(line.centres)))

    def heights(splines, delays):
        return (line.curves(splines, delays) * amplitudes[..., None]).reshape(2, -1).T

    def normal(columns):
        return np.einsum("icr,crq,jcq->ij", columns, traces.gram[0], columns)

    units = np.eye(splines.size).reshape(splines.size, 1, -1, 2).mT
    columns = np.array([heights(unit, delays) for unit in units])
    band = traces.spline_band(delays, amplitudes, 16)[0]
    pull = line.gathered(traces.target, delays, amplitudes)[0].T.ravel()
    assert np.allclose(pull, np.tensordot(columns, traces.target.reshape(2, -1).T))
    for distance in range(16):
        assert np.allclose(
            band[: len(band) - distance, distance], normal(columns).diagonal(distance)
        )
    nudges = 1e-6 * np.eye(movers * nodes).reshape(-1, movers, 1, nodes)
    columns = np.array(
        [heights(splines, delays + h) - heights(splines, delays - h) for h in nudges]
    )
    assert np.allclose(
        traces.delay_system(line.motion(splines, delays, amplitudes))[0].sum(1),
        normal(columns / 2e-6),
    )


@pytest.mark.parametrize("noise", [0.005, 0.5])
def test_standard_errors_cover(noise):
    scores = []
    for seed in range(5):
        data, _, shifts = peaks(seed=seed, noise=noise)
        fit = Shifted(2, **ROLES).fit(data, starts=2)
        order = np.argsort(fit.loadings["time"].idxmax("time").values)
        scores.append(errors(fit, shifts)[:, 0] / fit.shift_errors.values[:, order])
    assert 0.8 < rms(scores) < 1.25


def test_warps_come_back_and_beat_shifts(warped):
    truth, fit = warped
    assert fit.loss < 1.05 * ((truth.data - truth.clean) ** 2).sum()
    assert fit.loss < Shifted(2, **ROLES, synchronized=True).fit(truth.data, starts=2).loss / 2
    assert congruence(truth, fit).min() > 0.99
    assert (fit.warps.diff("node") > 0).all()
    assert rms(fit.warps - truth.warps) < 0.3


def test_warps_never_fit_worse_than_shifts(truth, fit):
    assert Warped(2, **ROLES, segments=2).fit(truth.data, starts=3).loss <= fit.loss


def test_new_samples_get_their_own_delays(truth, fit, warped):
    late = truth.data[:3].shift(time=9, fill_value=0)
    new = fit.project(late.where(late["time"] != 30))
    assert np.allclose(new.shifts, fit.shifts[:3] + 9, atol=0.1)
    assert np.allclose(new.scores, fit.scores[:3], atol=0.02 * fit.scores.values.max())
    again = warped[1].project(warped[0].data)
    assert np.allclose(again.warps, warped[1].warps, atol=0.1)
    assert again.loss == pytest.approx(warped[1].loss, rel=1e-3)


def test_the_peaks_of_a_new_sample_do_not_stand_in_for_each_other():
    truth = chromatograms(400, 60, 50)
    fit = Shifted(4, **ROLES).fit(truth.data[:50], starts=3, tol=1e-5)
    new = slice(370, 380)  # In one of these, the first peak is early and the others are late.
    assert fit.project(truth.data[new]).loss < 1.05 * ((truth.data - truth.clean)[new] ** 2).sum()


@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_a_component_in_two_samples_of_many_is_found(missing):
    truth = chromatograms(200, 24, 6, peaks=1, width=2, shift=2, synchronized=True)
    data, rare = truth.data.copy(), [57, 130]
    data[rare] += 0.5 * truth.elution[rare].shift(time=3, fill_value=0).values * np.eye(6)[0]
    seen = np.random.default_rng(0).random(data.shape) >= missing
    fit = Shifted(2, **ROLES, synchronized=True).fit(data.where(seen), starts=2, tol=1e-6)
    assert fit.loss < ((truth.data - truth.clean) ** 2).where(seen).sum()
    assert fit.loss == pytest.approx(float((fit.residuals(data.where(seen)) ** 2).sum()))
    assert rms(fit.shifts - truth.shifts) < 0.1


def test_saving_and_restarting(tmp_path, truth, fit, warped):
    for data, own in (truth.data, fit), (warped[0].data, warped[1]):
        own.save(tmp_path / "fit.nc")
        loaded = polyad.load(tmp_path / "fit.nc")
        assert repr(loaded) == repr(own)
        assert model_from_dict(own.model.to_dict()) == own.model
        xr.testing.assert_identical(loaded.project(data[:2]).shifts, own.project(data[:2]).shifts)
        assert own.model.fit(data, init=loaded).loss == pytest.approx(own.loss, rel=1e-4)


def test_offsets_and_validation(truth, fit):
    raised = truth.data + xr.DataArray(np.linspace(0, 1, 10), dims="channel")
    other = Shifted(2, **ROLES, offsets=[("channel",)]).fit(raised, starts=2)
    assert rms(errors(other, truth.shifts.values) - errors(fit, truth.shifts.values)) < 0.02
    assert polyad.cross_validate(fit.model, truth.data, folds=2, starts=1).explained > 0.99


def test_ctrl_c_hands_back_the_best_so_far(truth):
    def interrupt(step, running, explained):
        raise KeyboardInterrupt

    with pytest.raises(polyad.Interrupted) as caught:
        Warped(2, **ROLES).fit(truth.data, starts=1, progress=interrupt)
    assert caught.value.fit.stop_reason == "interrupted"
    assert caught.value.fit.explained > 0.9


@pytest.mark.parametrize(
    ("shape", "differs"), [((12, 1, 1), None), ((12, 1, 2), "component"), ((12, 6, 1), "channel")]
)
def test_synchrony_names_what_differs(shape, differs):
    found = polyad.synchrony(Shifted(2, **ROLES), peaks(by=shape, shift=0.5)[0], starts=2)
    assert found.enough == (differs is None)
    assert differs is None or f"most by {differs}" in repr(found)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"by": "time"}, "different modes"),
        ({"by": ()}, "one mode or several"),
        ({"along": "hour"}, "unknown mode"),
        ({"max_shift": 0}, "positive number"),
        ({"synchronized": "no"}, "True or False"),
        ({"segments": 30}, "at most 19"),
        ({"constraints": {"time": "orthogonal"}}, "cannot bind mode 'time'"),
        ({"constraints": {"time": ["closure", "unimodal"]}}, "cannot bind mode 'time'"),
        ({"constraints": {"time": [polyad.Fixed(ZIGZAG), polyad.Smooth(knots=3)]}}, "no spline"),
    ],
)
def test_bad_settings_are_refused(truth, settings, message):
    with pytest.raises(InputError, match=message):
        Warped(2, **ROLES | settings).fit(truth.data)


def test_a_dask_array_is_refused_unread(truth):
    unreadable = truth.data.chunk().data.map_blocks(pytest.fail, meta=np.empty((0, 0, 0)))
    with pytest.raises(InputError, match="Shifted cannot stream"):
        Shifted(2, along=1, by=0).fit(unreadable)


def test_real_chromatograms():
    traces = real("gc_traces")
    assert Warped(1, **ROLES, segments=10).fit(traces, starts=1, tol=1e-6).explained > 0.99
    tea = real("hplc_tea")
    shifted = Shifted(3, **ROLES, synchronized=True).fit(tea, starts=3, tol=1e-6)
    assert shifted.loss < polyad.Parafac(3).fit(tea).loss / 3
