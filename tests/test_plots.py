import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from plotted import CHANNEL, MODELS, ODD, SAMPLE, TIME, UNITS, fitted, mixing

import polyad
from polyad import InputError, plot
from polyad.reports import figures
from polyad.reports.evidence import Evidence


def drawn(function, *arguments, **options):
    ax = Figure().subplots()
    assert function(*arguments, ax=ax, **options) is ax
    return checked(ax)


def checked(ax):
    """The axes, which must be labelled and must typeset none of the user's dollars."""
    assert ax.get_xlabel() and ax.get_ylabel()
    parts = [*ax.texts, *(ax.get_legend().texts if ax.get_legend() else [])]
    for one in ax.figure.axes:
        parts.append(one.title)
        for axis in one.xaxis, one.yaxis:
            parts += [axis.label, *(tick.label1 for tick in axis.majorTicks)]
    for own in parts:
        assert not (own.get_parse_math() and "^{$" in own.get_text()), own
    return ax


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("name", MODELS)
def test_every_model_has_its_plots_with_plain_labels(name, monkeypatch):
    fit, data = fitted(name)
    panels = plot.overview(fit).axes
    assert len(panels) == 3 and f"{TIME} ({UNITS})" in [checked(ax).get_xlabel() for ax in panels]
    monkeypatch.setattr(figures, "_picture", drawn)
    pictures = [own for group in figures.sections(Evidence.of(fit, data)).values() for own in group]
    assert len(pictures) >= 9 and not [own for _, own in pictures if isinstance(own, str)]


def test_components_that_mix_look_different_only_where_they_mix():
    fit = mixing()[0]
    ax = drawn(plot.loadings, fit, 1)
    assert legend(ax) == ["component 0", "component 1 (not unique)", "component 2 (not unique)"]
    assert ax.lines[0].get_linewidth() < ax.lines[1].get_linewidth() / 2
    assert ax.lines[0].get_alpha() is None and ax.lines[1].get_alpha() < 0.5
    assert legend(drawn(plot.scores, fit))[2] == "component 2"
    for name in "tucker", "mcr":
        assert all("not unique" in own for own in legend(drawn(plot.loadings, fitted(name)[0], 2)))


def test_a_large_curve_resolution_is_marked_without_its_bands(monkeypatch):
    monkeypatch.setattr("polyad.diagnostics.doubts.uniqueness", None)
    fit = polyad.Mcr(4).fit(abs(polyad.simulate.planted((2, 12, 9), 4).data), tol=1e-2, starts=1)
    assert legend(drawn(plot.loadings, fit, 2))[3] == "component 3 (may mix)"


def test_ragged_samples_are_drawn_on_their_own_axes():
    data = fitted("parafac2")[1]
    runs = [
        own[: 30 - n].assign_coords({TIME: n + own[TIME][: 30 - n]}) for n, own in enumerate(data)
    ]
    fit = polyad.Parafac2(2, sample_mode=SAMPLE).fit(runs, starts=1, tol=1e-4)
    line = drawn(plot.loadings, fit, TIME, sample="_a").lines[1]
    np.testing.assert_array_equal(line.get_xdata(), runs[3][TIME])
    np.testing.assert_array_equal(line.get_ydata(), fit.loadings[TIME][3, :27, 1])
    assert len(drawn(plot.loadings, fit, TIME).lines) == 8 * 2 + 1
    mesh = drawn(plot.landscape, fit, runs, 3).collections[0]
    np.testing.assert_array_equal(mesh.get_array(), runs[3].T)


def test_landscapes_and_residuals_show_the_right_numbers():
    data = polyad.simulate.fluorescence(6, 2).data[:, ::-3, ::2]
    fit = polyad.Parafac(2).fit(data)
    left = fit.residuals(data)
    for name, array in {"data": data, "model": fit.reconstruct(), "residual": left}.items():
        shown = drawn(plot.landscape, fit, data.values, 2, name).collections[0].get_array()
        np.testing.assert_allclose(shown.filled(np.nan), array[2].sortby("emission").T, atol=1e-12)
    shown = drawn(plot.component, fit, 1).collections[0].get_array()
    expected = np.outer(fit.loadings[2][:, 1], fit.loadings[1][::-1, 1])
    np.testing.assert_allclose(shown, expected / abs(expected).max())
    line = drawn(plot.residuals, fit, data, "excitation").lines[0]
    np.testing.assert_allclose(line.get_ydata(), np.sqrt((left**2).mean(["sample", "emission"])))


def test_squares_have_the_areas_and_signs_of_the_core():
    fit = polyad.Tucker({0: 2, 1: 3, 2: 2}).fit(fitted("tucker")[1], starts=1)
    squares, core = drawn(plot.core, fit).collections[0], fit.core.values.ravel()
    areas = np.array([np.ptp(path.vertices, axis=0).prod() for path in squares.get_paths()])
    np.testing.assert_allclose(areas / areas.max(), abs(core) / abs(core).max(), atol=1e-12)
    np.testing.assert_array_equal(squares.get_facecolor()[:, 0] == 1, core < 0)


def test_shifts_have_their_errors_and_warps_their_moves():
    fit = fitted("shifted")[0]
    ax = drawn(plot.shifts, fit)
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), fit.shifts[:, 1])
    bars = np.array(ax.collections[1].get_segments())[..., 1]
    np.testing.assert_allclose(np.ptp(bars, axis=1), 4 * fit.shift_errors[:, 1])
    fit = fitted("warped")[0]
    ax = drawn(plot.warps, fit)
    np.testing.assert_allclose(ax.lines[2].get_ydata(), fit.warps[2] - fit.warps.node)
    assert UNITS in ax.get_ylabel() and legend(ax)[0] == f"{SAMPLE} <b>"


def test_transformations_and_calibration_name_their_sets():
    fit = fitted("scaling")[0]
    ax = drawn(plot.transformations, fit)
    assert legend(ax)[:4] == ODD[:4]
    np.testing.assert_array_equal(ax.lines[3].get_ydata(), fit.transformations["_a"])
    study = polyad.simulate.fluorescence(6, 2)
    known = xr.DataArray(study.concentrations.values, {"analyte": ODD[2:4]}, ("sample", "analyte"))
    result = polyad.calibrate(polyad.Parafac(2).fit(study.data), known.assign_attrs(units=UNITS))
    ax = drawn(plot.calibration, result, "_a")
    np.testing.assert_array_equal(ax.lines[0].get_xydata().T, [known[:, 1], result.fitted[:, 1]])
    assert legend(ax)[0].startswith("_a, R²") and UNITS in ax.get_xlabel()


def test_the_cells_of_the_core_give_the_core_consistency():
    data = polyad.simulate.planted((8, 9, 7), 3, noise=0.2, congruence=0.5).data
    fit = polyad.Parafac(3).fit(data)
    factors = [own.values for own in fit.loadings.values()]
    factors = [own / np.linalg.norm(own, axis=0) for own in factors]
    factors[2] = factors[2] * np.linalg.norm(fit.scores, axis=0)
    core = np.einsum("ijk,pi,qj,rk->pqr", data, *map(np.linalg.pinv, factors))
    diagonal, others = (
        own.get_ydata() for own in drawn(plot.core_consistency, fit, data).lines[:2]
    )
    np.testing.assert_allclose(np.sort([*diagonal, *others]), np.sort(core.ravel()), atol=1e-8)


def test_the_other_diagnostics_have_plots():
    fit, data = fitted("warped")
    result = polyad.synchrony(fit, data)
    bars = drawn(plot.synchrony, result).patches
    np.testing.assert_allclose([bar.get_height() for bar in bars], result.table["spread"])
    result = polyad.find_dependencies(data, 2, modes=SAMPLE, starts=1)
    assert drawn(plot.find_dependencies, result).lines[0].get_xydata()[0].tolist() == [0, 0]
    result = polyad.audit(polyad.Parafac(2), data, within=CHANNEL, starts=1)
    np.testing.assert_array_equal(
        drawn(plot.audit, result).lines[0].get_ydata(), result.table["recoded"]
    )
    assert drawn(plot.uniqueness, polyad.uniqueness(mixing()[0])).get_ylabel() == "loading"


def test_a_plot_that_does_not_apply_says_why():
    fit, data = fitted("parafac")
    for function, arguments, message in (
        (plot.core, [fit], "Tucker or Paratuck2"),
        (plot.shifts, [fit], "Shifted or Warped"),
        (plot.warps, [fitted("shifted")[0]], "has no warps"),
        (plot.offsets, [fit], "no offsets"),
        (plot.transformations, [fit], "no optimal scaling"),
        (plot.component, [fit, 2], "no component 2"),
        (plot.component, [fitted("tucker")[0], 0], "its own components"),
        (plot.landscape, [fit, data, 8], "position below 8"),
        (plot.landscape, [fit, data, "absent"], "position or a label"),
        (plot.landscape, [fit, data, 0, "fit"], "part must be"),
        (plot.scores, [fit, 1], "a pair"),
    ):
        with pytest.raises(InputError, match=message):
            function(*arguments, ax=Figure().subplots())
