"""Every instrument's layout gives the same array, and anything else a message."""

from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pytest
from eem_files import EM, EX, LAYOUTS, cary, hitachi, instrument, landscape, plain, save, shimadzu
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from polyad import InputError, eem


def assert_holds(data, em, ex, x):
    assert data.dims == ("sample", "emission", "excitation")
    assert data.emission.units == data.excitation.units == "nm"
    for found, expected in (data.emission, em), (data.excitation, ex), (data[0], x):
        assert_allclose(found, expected, rtol=1e-13)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    seed=st.integers(0, 10**6),
    separator=st.sampled_from([",", ";", "\t", " ", "|"]),
    decimal=st.sampled_from(".,"),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    quoted=st.booleans(),
    title=st.sampled_from([[], [["Flüsse 2024"], []], [["Run", 3, "of", 250]]]),
)
def test_every_layout_however_saved(tmp_path_factory, layout, seed, title, **saving):
    rng = np.random.default_rng(seed)
    ex = rng.integers(220, 260) + rng.choice([3.0, 5.0, 2.5]) * np.arange(rng.integers(2, 9))
    em = np.round(rng.uniform(280, 310) + rng.uniform(1, 9) * np.arange(rng.integers(24, 30)), 2)
    x = np.round(rng.normal(0, 1, (len(em), len(ex))), 5) * rng.choice([1e-9, 1, 300, 1e7])
    rows = title + LAYOUTS[layout](em, ex, x)
    path = save(tmp_path_factory.getbasetemp() / "one.txt", rows, **saving)
    assert_holds(eem.read(path, excitation=ex if layout == "shimadzu" else None), em, ex, x)


@pytest.mark.parametrize("layout", ["plain", "cary", "aqualog", "shimadzu", "rf6000"])
def test_damaged_files_end_in_an_array_or_a_message(tmp_path, layout):
    rng = np.random.default_rng(0)
    clean = save(tmp_path / "a.csv", LAYOUTS[layout](EM, EX, landscape())).read_bytes()
    pieces = [b"", b",", b"\n", b'"', b";", b" ", b"e999", b"\xff", b"\0", b"300", b"-", b"nan"]
    for _ in range(120):
        text = bytearray(clean[: rng.choice([len(clean), rng.integers(1, len(clean))])])
        for at in (rng.random(rng.integers(1, 5)) ** 3 * len(text)).astype(int):
            text[at : at + rng.choice([0, 1, 9, 90])] = pieces[rng.integers(len(pieces))]
        (tmp_path / "a.csv").write_bytes(text)
        with suppress(InputError):
            data = eem.read(tmp_path / "a.csv", excitation=EX if layout == "shimadzu" else None)
            assert (np.diff(data.emission) > 0).all() and (np.diff(data.excitation) > 0).all()
            assert not np.isinf(data).any()
        for reader in (eem.read_absorbance, eem.read_dilutions, eem.read_openfluor):
            with suppress(InputError):
                reader(tmp_path / "a.csv")


@pytest.mark.parametrize("row", [1, 2, 7, len(EM)])
@pytest.mark.parametrize("column", [0, 3])
def test_a_damaged_row_is_named_and_never_dropped(tmp_path, row, column):
    rows = plain(EM, EX, landscape(), "nm")
    rows[row][column] = "oops"
    with pytest.raises(InputError, match=rf"a\.csv: line {row + 1}, cell {column + 1}: 'oops'"):
        eem.read(save(tmp_path / "a.csv", rows))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (shimadzu(EM, EX, landscape()), r"line 1: .* 8 scans.*excitation="),
        (plain(EM, EX, landscape())[1:], r"line 1: .* 8 scans.*excitation="),
        (plain(EM, EM, np.ones((14, 14))), r"line 1: cannot tell.*rows='emission'"),
        ([[a, 0.1] for a in EM], "line 1: this is a single spectrum, such as an absorbance"),
        (plain(EM, ["a_SYN_50.00", "a_SYN_55.00"], np.ones((14, 2))), "line 1: .*synchronous"),
        (plain(EM, ["lake", "river"], np.ones((14, 2)), "nm"), "line 2: .*table of spectra"),
        (plain(EM, EX, landscape()) * 2, "line 16, cell 1"),
        (plain(EM[[0, 1, 1]], EX, landscape()[:3]), "line 4, cell 1: .*twice"),
        ([*plain(EM, EX, landscape()), [402.0, 1.0]], "line 16: there are 2 cells"),
        ([["x", 1.0], *shimadzu(EM, EX, landscape())[1:]], "line 1, cell 1: 'x'"),
        ([], "empty"),
    ],
)
def test_what_is_no_eem_or_ambiguous_is_explained(tmp_path, rows, message):
    with pytest.raises(InputError, match=rf"a\.csv: .*{message}"):
        eem.read(save(tmp_path / "a.csv", rows))


def test_orientation_from_physics_or_from_the_option(tmp_path):
    em, ex = np.arange(240.0, 451, 5), np.arange(240.0, 451, 10)
    x = landscape(em, ex)
    for rows in plain(em, ex, x), plain(ex, em, x.T):
        assert_holds(eem.read(save(tmp_path / "a.csv", rows)), em, ex, x)
    noise = np.random.default_rng(0).random(x.shape)
    path = save(tmp_path / "a.csv", plain(ex, em, noise.T))
    assert_holds(eem.read(path, rows="excitation"), em, ex, noise)


def test_traps_of_single_instruments(tmp_path):
    x = landscape()
    x[0, 1] = EX[2]
    assert_holds(eem.read(save(tmp_path / "a.csv", cary(EM, EX, x))), EM, EX, x)
    x[3, 3] = 9999.9
    assert eem.read(save(tmp_path / "a.txt", hitachi(EM, EX, x)))[0, 3, 3].isnull()
    assert eem.read(save(tmp_path / "a.txt", plain(EM, EX, x)))[0, 3, 3] == 9999.9
    rows = [[a, own] for b, scan in zip(EX, x.T) for a, own in zip(EM, scan) if a > b]
    found = eem.read(save(tmp_path / "a.txt", rows), excitation=EX)
    assert_holds(found, EM, EX, np.where(EM[:, None] > EX, x, np.nan))


def test_a_workbook_with_a_sample_on_each_sheet(tmp_path):
    book = openpyxl.Workbook()
    for name, factor in ("lake", 1), ("river", 2):
        sheet = book.create_sheet(name)
        for row in [["A title"], [], *plain(EM, EX, factor * landscape(), None)]:
            sheet.append([None, *row])
    book.save(tmp_path / "a.xlsx")
    data = eem.read(tmp_path / "a.xlsx")
    assert data["sample"].values.tolist() == ["lake", "river"]
    assert_holds(data[1:], EM, EX, 2 * landscape())


def test_folders_patterns_and_lists(tmp_path):
    for name in ("a/s10.csv", "a/s2.CSV", "a/blank.csv", "b/blank.csv", "b/.hidden.csv"):
        save(tmp_path / name, plain(EM, EX, landscape()))
    data = eem.read(tmp_path)
    assert data["sample"].values.tolist() == ["a/blank", "s2", "s10", "b/blank"]
    assert data.folder.values.tolist() == ["a", "a", "a", "b"]
    assert len(eem.read(f"{tmp_path}/*/blank*")) == 2
    assert eem.read([tmp_path / "a/s10.csv", tmp_path / "a/s2.CSV"])["sample"][0] == "s10"
    save(tmp_path / "abs.csv", [[a, 0.1] for a in EM])
    with pytest.raises(InputError, match=r"abs\.csv.*skip_others"):
        eem.read(tmp_path)
    assert eem.read(tmp_path, skip_others=True).equals(data)


def test_jitter_is_one_grid_and_other_grids_are_never_cut_silently(tmp_path):
    ramp = EM[:, None] + 2 * EX
    save(tmp_path / "a.csv", plain(EM, EX, ramp))
    save(tmp_path / "b.csv", plain(EM + np.resize([0.03, -0.06], len(EM)), EX, ramp))
    assert_array_equal(eem.read(tmp_path), [ramp, ramp])
    save(tmp_path / "c.csv", plain(EM[2:] + 4, EX, ramp[2:] + 4))
    with pytest.raises(InputError, match=r"emission.*a\.csv and 1 more.*c\.csv.*grid='overlap'"):
        eem.read(tmp_path)
    shared = eem.read(tmp_path, grid="overlap")
    assert_allclose(shared, [ramp[3:]] * 3, atol=0.05)
    every = eem.read(tmp_path, grid="union")
    assert_array_equal(every[2].dropna("emission"), ramp[2:] + 4)
    assert every.sizes["emission"] == 2 * len(EM) - 2


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "a.csv").open("wb") as stream:
        stream.truncate(2**28)
    with pytest.raises(InputError, match="limit is 128 MiB"):
        eem.read(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("name", "options", "shape", "steps"),
    [
        ("aqualog/sample4.dat", {"sep": "\t", "skiprows": [1, 2]}, (250, 113), "blank, raman"),
        ("aqualog/B1S12022-09-29-09-10-M3BEM.dat", {"sep": "\t"}, (500, 106), "none"),
        ("fluoromax4/f1.dat", {"sep": "\t"}, (116, 43), "none"),
        ("hitachi_f7000/hitachi1.TXT", {"sep": "\t", "skiprows": 36}, (176, 51), "spectral"),
        ("jasco/JASCO_FP-8500.csv", {"skiprows": 17}, (48, 31), "none"),
        ("csv_study/EEMs/mq11my/dblank_mq11my.csv", {}, (104, 46), "none"),
        ("shimadzu/shimadzu_RF-6000.txt", {"skiprows": 40, "encoding": "cp932"}, (301, 61), "none"),
    ],
)
def test_real_matrices(name, options, shape, steps):
    table = pd.read_csv(instrument(name), index_col=0, **options)
    table = table.filter(regex=r"^\d").rename(columns=float)
    table = (table.T if "RF" in name else table).replace(9999.9, np.nan).sort_index(axis=1)
    data = eem.read(instrument(name))
    assert (table.shape, data.corrections.item()) == (shape, steps)
    assert_holds(data, table.index, table.columns, table)


def test_real_scans():
    path = instrument("cary_eclipse/nano.csv")
    pairs = np.loadtxt(path, delimiter=",", skiprows=2, max_rows=186, usecols=range(94))
    assert_holds(eem.read(path), pairs[:, 0], range(220, 451, 5), pairs[:, 1::2])
    path, ex = instrument("shimadzu/shimadzu.TXT"), range(230, 451, 5)
    stacked = np.loadtxt(path).reshape(45, -1, 2)
    assert_holds(eem.read(path, excitation=ex), stacked[0, :, 0], ex, stacked[:, :, 1].T)


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        ([], lambda a: [a, 0.5], ["s1"]),
        ([["Wavelength (nm)", "Abs"]], lambda a: [a, 0.5], ["s1"]),
        ([["nm", "lake", "A"]], lambda a: [a, 0.1, 0.5], ["lake", "A"]),
        ([["Wavelength", "I1", "Abs", "Percent T"]], lambda a: [a, 9, 0.5, 31.6], ["s1"]),
        ([["a", "", "b", ""], ["nm", "Abs"] * 2], lambda a: [a, 0.1, a, 0.5], ["a", "b"]),
    ],
)
def test_absorbance_layouts(tmp_path, header, row, names):
    found = eem.read_absorbance(save(tmp_path / "s1.csv", header + [row(a) for a in EM[::-1]]))
    assert found["sample"].values.tolist() == names
    assert_array_equal(found.wavelength, EM)
    assert (found[-1] == 0.5).all()


def test_dilution_tables(tmp_path):
    rows = [["Dilutions, May"], ["date", "Sample", "Dilution factor"], ["x", "007", 2.5]]
    assert eem.read_dilutions(save(tmp_path / "d.csv", rows, ";", ",")).to_dict() == {"007": 2.5}
    assert eem.read_dilutions(save(tmp_path / "d.csv", [["a", 2], ["b", 1]])).tolist() == [2, 1]
    for last, message in (["y", "b", "1:10"], "line 4, cell 3"), (["y", "007", 2], "two different"):
        with pytest.raises(InputError, match=message):
            eem.read_dilutions(save(tmp_path / "d.csv", [*rows, last]))


def test_a_named_encoding_gives_the_names_of_samples(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "nm,河川水,b\n250,.3,.2\n260,.2,.1\n270,.1,0\n", "cp932"
    )
    assert eem.read_absorbance(path, encoding="cp932")["sample"].values.tolist() == ["河川水", "b"]
    with pytest.raises(InputError, match="not a text file in utf-8"):
        eem.read(path, encoding="utf8")


@pytest.mark.parametrize("corner", [101, 2024])
def test_a_number_in_the_corner_is_no_wavelength(tmp_path, corner):
    em, ex = np.arange(300, 500, 10), np.arange(240, 300, 10)
    x = np.random.default_rng(0).random((len(em), len(ex))).round(4)
    pd.DataFrame(x, pd.Index(em, name=corner), ex).to_csv(tmp_path / "a.dat", sep="\t")
    assert_holds(eem.read(tmp_path / "a.dat"), em, ex, x)
