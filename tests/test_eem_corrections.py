"""Corrections against their formulas, and the record that keeps them in order."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import real
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import PchipInterpolator

import polyad
from polyad import InputError, eem

EM, EX = np.arange(250.0, 621.0, 2.0), np.arange(240.0, 401.0, 5.0)
WAVELENGTHS = np.arange(230.0, 701.0)


def eems(values, names=("s",), em=EM, ex=EX, **coords):
    values = np.broadcast_to(values, (len(names), len(em), len(ex))).astype(float)
    data = xr.DataArray(values, [("sample", list(names)), ("emission", em), ("excitation", ex)])
    return data.assign_coords({name: ("sample", own) for name, own in coords.items()})


def water(em=EM, ex=EX):
    line = 1e7 / (1e7 / ex - 3400)
    return np.exp(-0.5 * ((em[:, None] - line) / 5) ** 2) * (350 / ex) ** 4 + 0.01


def humic():
    return np.exp(-(((EM[:, None] - 440) / 60) ** 2) - ((EX - 320) / 70) ** 2)


def absorbance(values, names=("s",), wavelengths=WAVELENGTHS):
    values = np.broadcast_to(values, (len(names), len(wavelengths)))
    return xr.DataArray(values, [("sample", list(names)), ("wavelength", wavelengths)])


BLANK = eems(water(), ["blank"])
STEPS = {
    "spectral": lambda x: eem.correct_spectra(x, emission=pd.Series(2.0, [200, 700])),
    "blank": lambda x: eem.subtract_blank(x, BLANK),
    "inner_filter": lambda x: eem.correct_inner_filter(x, absorbance(0.1)),
    "raman": lambda x: eem.to_raman_units(x, BLANK),
    "scatter": eem.remove_scatter,
    "interpolation": eem.interpolate,
    "dilution": lambda x: eem.correct_dilution(x, 2),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_step_is_recorded_in_the_file_and_refused_a_second_time(tmp_path, step):
    raw = eems(humic())
    STEPS[step](raw).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    assert raw.identical(eems(humic()))
    done = polyad.read(tmp_path / "a.nc")
    assert done.corrections.item() == step
    for form in (done, done[0], 2 * done, done.transpose()):
        with pytest.raises(InputError, match="twice"):
            STEPS[step](form)


@pytest.mark.parametrize("first", STEPS)
def test_every_order_that_is_allowed_gives_the_standard_numbers(first):
    standard = list(STEPS)
    for second in standard[: standard.index(first)]:
        try:
            swapped = STEPS[second](STEPS[first](eems(humic())))
        except InputError:
            assert second == "blank" or (second, first) == ("spectral", "raman")
        else:
            if (second, first) not in [("scatter", "interpolation"), ("spectral", "blank")]:
                assert_allclose(swapped, STEPS[first](STEPS[second](eems(humic()))))


def test_blanks_need_the_corrections_of_their_samples():
    corrected = STEPS["spectral"](eems(humic()))
    for step in ("blank", "raman"):
        with pytest.raises(InputError, match="spectral"):
            STEPS[step](corrected)
    with pytest.raises(InputError, match="after scatter removal"):
        eem.raman_area(eem.remove_scatter(BLANK))


def test_the_workflow_recovers_the_simulated_amounts(tmp_path):
    study = eem.write_example(tmp_path, 8)
    samples, blanks = eem.split_blanks(eem.read(study / "eems"))
    before = samples.copy(), blanks.copy()
    data = eem.correct(
        samples,
        blanks=blanks,
        absorbance=eem.read_absorbance(study / "absorbance"),
        emission_correction=eem.read_correction(study / "corrections/emission.csv"),
        excitation_correction=eem.read_correction(study / "corrections/excitation.csv"),
        dilutions=eem.read_dilutions(study / "dilutions.csv"),
    )
    assert samples.identical(before[0]) and blanks.identical(before[1])
    kept = data.copy()
    eem.interpolate(data), eem.correct(samples, dilutions=3), eem.correct_dilution(samples, 2)
    assert data.identical(kept) and samples.identical(before[0])
    truth = pd.read_csv(study / "truth.csv", index_col=0)
    for steps in ([], [polyad.Scale(within="sample"), polyad.Scale(within="excitation")]):
        fit = polyad.Parafac(3, constraints="nonneg", preprocess=steps).fit(data, starts=2)
        found = eem.fmax(fit)
        order = np.argsort(np.argmax(np.corrcoef(found.T, truth.T)[:3, 3:], axis=1))
        assert_allclose(found[:, order], truth, rtol=0.02)
        assert found.units == "RU"


def test_each_sample_gets_its_own_blank_or_an_error():
    data = eems(5, ["a", "b", "c"], folder=["x", "x", "y/z"])
    blanks = eems(np.c_[[1, 2, 3]][..., None], ["mq", "b_blank", "nano"], folder=["x", "x", "y"])
    done = eem.subtract_blank(data, blanks)
    assert done[:, 0, 0].values.tolist() == [4, 3, 2]
    assert done.blank.values.tolist() == ["mq", "b_blank", "nano"]
    with pytest.raises(InputError, match="no blank for 'c'"):
        eem.subtract_blank(data, blanks[:1])
    assert (eem.subtract_blank(data, blanks[0]) == 4).all()
    with pytest.raises(InputError, match="any of 'mq' and 'b_blank'.*average"):
        eem.subtract_blank(data[:1], blanks)
    assert (eem.subtract_blank(data[:1], blanks, average=True) == 3.5).all()
    with pytest.raises(InputError, match="the blanks' emission"):
        eem.subtract_blank(data, blanks[:, 1:])


def test_rows_that_were_not_measured_do_not_become_a_negative_blank():
    data = eems(humic() * (EM[:, None] > 255))
    assert_array_equal(eem.subtract_blank(data, BLANK)[0].isnull().all("excitation"), EM < 255)


@pytest.mark.parametrize("name", ["nanotubes", "Blankenese", "MQ3", "nano_1", "blank_creek"])
def test_an_unlucky_name_does_not_make_a_blank(name):
    levels = np.c_[[0, 1, 4]][..., None]
    data = eems(water() + levels * humic(), ["MilliQ", name, "river"])
    samples, blanks = eem.split_blanks(data)
    assert (blanks["sample"].item(), len(samples)) == ("MilliQ", 2)
    assert eem.split_blanks(data, "riv*")[1]["sample"].item() == "river"


@given(st.floats(0.5, 10), st.floats(0, 0.1))
def test_inner_filter_follows_its_formula(path_length, offset):
    def per_cm(at):
        return np.interp(at, [230, 650], [0.6, 0])

    both = absorbance([0 * WAVELENGTHS, per_cm(WAVELENGTHS) * path_length + offset], ["t", "S.csv"])
    done = eem.correct_inner_filter(eems(1), both, path_length=path_length, baseline=(680, 700))
    assert_allclose(done[0], 10 ** ((per_cm(EM)[:, None] + per_cm(EX)) / 2))


def test_inner_filter_never_leaves_a_cell_or_a_sample_uncorrected():
    with pytest.raises(InputError, match="no absorbance for 's1'"):
        eem.correct_inner_filter(eems(1, ["s1", "s10"]), absorbance(0.1, ["s10"]))
    with pytest.raises(InputError, match="no dilution for 's1'"):
        eem.correct_dilution(eems(1, ["s1", "s10"]), {"s10": 2})
    short = absorbance(0.2, wavelengths=np.arange(240.0, 451.0))
    with pytest.raises(InputError, match="does not cover 454 to 620 nm.*beyond="):
        eem.correct_inner_filter(eems(1), short)
    assert_allclose(eem.correct_inner_filter(eems(1), short, beyond="zero")[0, -1], 10**0.1)
    assert eem.correct_inner_filter(eems(1), short, beyond="missing")[0, -1].isnull().all()
    with pytest.warns(eem.AbsorbanceWarning, match="cells of 's' are now missing"):
        dark = eem.correct_inner_filter(eems(1), absorbance(np.where(WAVELENGTHS < 248, 1.6, 0)))
    assert_array_equal(dark[0].isnull().all("emission"), EX < 248)


@pytest.mark.parametrize("baseline", [False, True])
def test_raman_area_without_a_column_at_350(baseline):
    exact = 5 * np.sqrt(2 * np.pi) + 0.01 * 57 * (not baseline)
    for step, ex in (0.1, np.array([350.0])), (2.33, np.arange(240.0, 601, 3)), (5, EX + 2):
        em = np.arange(245, 620, step)
        area = eem.raman_area(eems(water(em, ex), em=em, ex=ex), baseline=baseline)
        assert area.item() == pytest.approx(exact, rel=1e-3)
    with pytest.raises(InputError, match="no Raman band"):
        eem.raman_area(BLANK.sel(excitation=slice(300)))
    assert_allclose(eem.to_raman_units(eems(1), area), 1 / area.item())


def test_scatter_cut_20_below_and_5_above():
    others = dict.fromkeys(["raman", "rayleigh2", "raman2", "zero_below"])
    cut = eem.remove_scatter(eems(1), rayleigh=(20, 5), **others)[0]
    assert_array_equal(cut, [[np.nan if -20 <= a - b <= 5 else 1 for b in EX] for a in EM])


@given(st.lists(st.tuples(st.integers(0, 25), st.integers(0, 25)), min_size=4, max_size=4))
def test_each_scatter_line_has_its_own_widths(widths):
    def cell(em, ex):
        raman = 1e7 / (1e7 / ex - 3382)
        lines = zip([ex, raman, 2 * ex, 2 * raman], widths)
        return np.nan if any(-a <= em - at <= b for at, (a, b) in lines) else float(em >= ex - 60)

    options = dict(zip(["rayleigh", "raman", "rayleigh2", "raman2"], widths))
    cut = eem.remove_scatter(eems(1, ex=EX[::4]), zero_below=60, shift=3382, **options)
    assert_array_equal(cut[0], [[cell(a, b) for b in EX[::4]] for a in EM])


def test_interpolation_fills_gaps_and_changes_nothing_else():
    cut = eem.remove_scatter(eems([humic(), 2 * humic()], "ab"))
    cut[1, 90:93] = np.nan
    filled = eem.interpolate(cut)
    assert_array_equal(filled.where(cut.notnull()), cut)
    for own, result in zip(cut.sel(excitation=350), filled.sel(excitation=350)):
        known = own.dropna("emission")
        assert_allclose(result, PchipInterpolator(known.emission, known)(EM), atol=1e-12)
    assert filled.sel(emission=slice(520)).notnull().all()
    assert filled.sel(excitation=310, emission=620).isnull().all()


def test_peaks_and_indices_of_a_plane():
    def plane(em, ex):
        return em + 3.0 * ex

    em, ex = np.arange(245, 620, 2.33), np.arange(240.0, 400, 3)
    data = eems(plane(em[:, None], ex), em=em, ex=ex)
    places = [(310, 275), (340, 275), (460, 260), (420, 312), (480, 350)]
    assert_allclose(eem.peaks(data).loc["s"], [plane(*own) for own in places], rtol=3e-4)
    red, blue = plane(457.5, 254), plane(322.5, 254)
    expected = [1580 / 1630, 1560 / 1610, red / blue, red / (red + blue), 1310 / 1360]
    assert_allclose(eem.indices(data).loc["s"], expected, rtol=3e-4)
    assert eem.indices(data.sel(emission=slice(320, None))).HIX.isna().all()


def test_dorrit_from_raw_to_concentrations():
    raw = real("dorrit_raw")
    raw = raw[raw.include_sample.values.astype(bool)]
    raw = raw.sel(emission=slice(250, 450), excitation=slice(230, None))
    # The usual cut for these data: em > ex + 10 and |em - 2 ex| > 10.
    cut = eem.remove_scatter(raw, rayleigh=(np.inf, 10), rayleigh2=10, raman=None, raman2=None)
    fit = polyad.Parafac(4, constraints="nonneg").fit(cut, starts=4)
    known = real("dorrit_raw", "Y").sel(sample=raw["sample"])
    r = np.corrcoef(known.T, eem.fmax(fit).T)[:4, 4:].max(axis=1)
    assert fit.explained == pytest.approx(0.999, abs=5e-4)
    assert (r >= np.array([0.998, 0.998, 0.97, 0.99]) - [5e-4, 5e-4, 5e-3, 5e-3]).all()
