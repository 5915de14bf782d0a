"""Exports, and the commands on other people's files."""

from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from helpers import outer
from test_command_line import run  # noqa: F401

import polyad
from polyad.io.tables import frame, write_csv
from polyad.io.xlsx import write_workbook

ODD = ["=1+1", "<b>", "$x^{$", "../a", "#N/A", "a\x07b", "_x0041_", "001", "two\nlines"]
MODES = ("../=" + "long" * 20, "../=" + "LONG" * 20, "tid [µs]")


@pytest.fixture(scope="module")
def fit():
    values = polyad.simulate.planted((9, 4, 5), 2, noise=0.01).data.values
    return polyad.Parafac(2).fit(xr.DataArray(values, {MODES[0]: ODD}, MODES), starts=2)


def test_csv_files_stay_in_their_folder(fit, tmp_path):
    paths = polyad.export(fit, tmp_path / "out")
    assert sorted(paths) == sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert {path.parent.name for path in paths} == {"out"}
    table = pd.read_csv(paths[0], index_col=0, keep_default_na=False)
    assert table.index.tolist() == ["'=1+1", *ODD[1:]]
    np.testing.assert_allclose(table, fit.scores, rtol=1e-12)


def test_a_workbook_holds_no_formula(fit, tmp_path):
    (path,) = polyad.export(fit, tmp_path / "fit.XLSX")
    book = openpyxl.load_workbook(path)
    assert len({name.lower()[:31] for name in book.sheetnames}) == 5
    assert {cell.data_type for sheet in book for row in sheet for cell in row} <= set("snb")
    _, *rows = book.worksheets[0].values
    assert [openpyxl.utils.escape.unescape(row[0]) for row in rows] == ODD
    np.testing.assert_allclose([row[1:] for row in rows], fit.scores, rtol=1e-14)


def test_every_kind_of_cell_comes_back_from_a_workbook(tmp_path, monkeypatch):
    monkeypatch.setattr("polyad.io.xlsx._SHEET_ROWS", 2)
    numbers = np.random.default_rng(0).normal(size=(3, 30)) * 10.0 ** np.arange(-150, 150, 10)
    table = pd.DataFrame(numbers, pd.Index([" a & b ", "試料", "]]>"], name="name")).assign(
        gaps=[np.nan, -np.inf, 1.5],
        flag=[True, False, True],
        whole=[-3, 0, 10**15],
        day=pd.to_datetime(["2024-02-29 13:14:15", None, "1899-01-02 00:00:00"]),
    )
    write_workbook({"long": table}, tmp_path / "a.xlsx")
    book = openpyxl.load_workbook(tmp_path / "a.xlsx")
    assert [(own.title, own.freeze_panes) for own in book] == [("long", "A2"), ("long_2", "A2")]
    header, first, second, again, third = (row for sheet in book for row in sheet.values)
    assert header == again == ("name", *table.columns)
    assert [row[0] for row in (first, second, third)] == list(table.index)
    np.testing.assert_allclose([row[1:31] for row in (first, second, third)], numbers, rtol=1e-15)
    assert first[31:] == (None, True, -3, datetime(2024, 2, 29, 13, 14, 15))
    assert second[31:] == ("-inf", False, 0, None) and first[32] is True
    assert third[31:] == (1.5, True, "1000000000000000", "1899-01-02 00:00:00")


def test_matlab_gets_the_factors_and_their_labels(fit, tmp_path):
    (path,) = polyad.export(fit, tmp_path / "fit.mat")
    found = scipy.io.loadmat(path, simplify_cells=True)
    np.testing.assert_allclose(outer(list(found["Factors"])), fit.reconstruct())
    assert (list(found["labels"][0]), tuple(found["modes"])) == (ODD, MODES)
    names = list(found["dimensions"])
    assert all(name.isidentifier() and name.isascii() and len(name) < 64 for name in names)
    np.testing.assert_array_equal(found[names[2]], fit.loadings[2])


def test_another_suffix_is_refused(fit, tmp_path):
    with pytest.raises(polyad.InputError, match="a folder for the CSV"):
        polyad.export(fit, tmp_path / "fit.csv")


@pytest.mark.parametrize("shape", [(), (3,), (3, 2), (2, 3, 4), (2, 3, 2, 2), (2, 2001)])
def test_a_table_holds_every_cell_under_its_labels(shape):
    array = xr.DataArray(np.arange(np.prod(shape)).reshape(shape), dims=list("abcd"[: len(shape)]))
    table = frame(array)
    assert table.to_numpy().ravel().tolist() == list(range(array.size))
    if len(shape) > 2:
        np.testing.assert_array_equal(
            table.loc[(1, 2, 1)[: len(shape) - 1]], array[(1, 2, 1)[: len(shape) - 1]]
        )


@pytest.fixture
def folder(tmp_path):
    study = polyad.simulate.fluorescence(6, 2)
    names = ["001", "002", "003", "010", "011", "NA"]
    (tmp_path / "eems").mkdir()
    for name, own in zip(names, study.data[:, ::6, ::4]):
        own.to_pandas().to_csv(tmp_path / "eems" / f"{name}.csv", sep=";", decimal=",")
    return pd.DataFrame(study.concentrations.values, pd.Index(names, name="Sample ID"), ["A", "B"])


@pytest.mark.usefixtures("no_pages")
def test_from_a_folder_and_a_table_to_predictions(run, folder):  # noqa: F811
    run("fit", "eems", "-r", 2, "--read", "names=sample,em,ex", "--starts", 2)
    assert pd.read_excel("out/fit.xlsx", "loadings_ex").shape == (8, 3)
    folder.iloc[:0:-1].to_csv("known.csv")
    assert "has '001'; y needs NaN" in run("calibrate", "out/fit.nc", "known.csv", fails=True)
    folder.iloc[1:].reindex(folder.index[::-1]).to_csv("known.csv")
    run("calibrate", "out/fit.nc", "known.csv")
    run("predict", "out/calibration.nc", "eems", "--read", "names=sample,EM,ex", "-o", "y.xlsx")
    found = polyad.read("y.xlsx")
    np.testing.assert_allclose(found, folder, atol=0.02)
    assert found["sample"].values.tolist() == folder.index.tolist()
    folder.rename({"010": "10"}).to_csv("known.csv")
    assert "has '010'" in run("calibrate", "out/fit.nc", "known.csv", fails=True)
    assert "read as a sample" in run("fit", "eems", "-r", 2, "-o", "eems", fails=True)


@pytest.mark.parametrize(
    ("model", "name"),
    [("'tucker'\nranks = 2", "core"), ("'parafac2'\nrank = 2", "loadings_mode_1")],
)
@pytest.mark.usefixtures("no_pages")
def test_fit_writes_the_three_way_results_of_other_models(run, noisy, model, name):  # noqa: F811
    np.save("x.npy", noisy)
    Path("m.toml").write_text(f"type = {model}")
    run("fit", "x.npy", "-m", "m.toml", "--starts", 1, "--max-iter", 5)
    expected = polyad.load("out/fit.nc").arrays[name.replace("mode_", "")][1]
    for table in pd.read_csv(f"out/{name}.csv"), pd.read_excel("out/fit.xlsx", name):
        np.testing.assert_allclose(table.iloc[:, 2:], expected.reshape(-1, 2), atol=1e-12)


@pytest.mark.usefixtures("no_pages")
def test_options_come_from_the_command_line_or_the_model_file(run):  # noqa: F811
    rows = [f"{s};{t};{w};{s * t * w},000\n" for s in (1, 2) for t in (1, 2, 3) for w in (1, 2)]
    Path("x.csv").write_text("sample;time;nm;y\n" + "".join(rows))
    assert "--read decimal=" in run("info", "x.csv", fails=True)
    assert "values: 1000 to 12000" in run("info", "x.csv", "--read", "decimal=.")
    Path("m.toml").write_text("type = 'parafac'\nrank = 1\n[data]\ndecimal = ','")
    run("fit", "x.csv", "-m", "m.toml")
    assert polyad.load("out/fit.nc").reconstruct().max() == pytest.approx(12)
    assert "is an input" in run("predict", "out/fit.nc", "x.csv", "-o", "x.csv", fails=True)
    assert "no option 'decimals'" in run("info", "x.csv", "--read", "decimals=.", fails=True)


def test_transformations_are_exported_with_their_sets_and_original_values(tmp_path):
    values = np.random.default_rng(0).integers(1, 4, (6, 5, 2)).astype(float)
    data = xr.DataArray(values, {"2nd item": ["a", "b"]}, ("person", "day", "2nd item"))
    scaling = polyad.OptimalScaling("nominal", within="2nd item")
    fit = polyad.Parafac(1, scaling=scaling).fit(data, starts=1, tol=1e-2)
    for path in tmp_path, tmp_path / "a.xlsx", tmp_path / "a.mat":
        polyad.export(fit, path)
    saved = scipy.io.loadmat(tmp_path / "a.mat", simplify_cells=True)
    for table in (
        pd.read_csv(tmp_path / "transformations.csv", index_col=0),
        pd.read_excel(tmp_path / "a.xlsx", "transformations", index_col=0),
        pd.DataFrame(saved["transformations_labels"]).assign(scaled=saved["transformations"]),
    ):
        assert table.iloc[:, :2].values.tolist() == [[s, v] for s in "ab" for v in (1, 2, 3)]
        np.testing.assert_allclose(table["scaled"][3:], fit.transformations["b"])


def test_a_carriage_return_in_a_label_starts_no_row(tmp_path):
    write_csv(pd.DataFrame({"x": [1]}, pd.Index(["a\r=1+1"], name="s")), tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv").shape == (1, 2)


@pytest.mark.parametrize("names", [[1, 2, 3, 4, 5, 6], list("123456")])
def test_a_table_as_it_was_read_calibrates_in_python(tmp_path, names):
    study = polyad.simulate.fluorescence(6, 2)
    fit = polyad.Parafac(2).fit(study.data[:, ::6, ::4].assign_coords(sample=names), starts=2)
    known = pd.DataFrame(study.concentrations.values, pd.Index(range(1, 7), name="Sample ID"))
    known.set_axis(["A", "B"], axis=1)[::-1].to_csv(tmp_path / "y.csv")
    expected = polyad.calibrate(fit, study.concentrations.values).rmsec
    for y in polyad.read(tmp_path / "y.csv"), known[::-1], known.rename(str):
        np.testing.assert_allclose(polyad.calibrate(fit, y).rmsec, expected)


def test_the_rows_of_unlabelled_concentrations_are_the_samples_of_any_mode(run):  # noqa: F811
    study = polyad.simulate.fluorescence(6, 2)
    values = study.data.values[:, ::6, ::4].swapaxes(0, 1)
    polyad.Parafac(2, sample_mode=1).fit(values, starts=2).save("fit.nc")
    np.save("y.npy", study.concentrations.values)
    run("calibrate", "fit.nc", "y.npy")
    assert polyad.load("calibration.nc").r2.min() > 0.999


def test_a_command_leaves_large_tables_to_csv(run, no_pages, monkeypatch):  # noqa: F811
    monkeypatch.setattr("polyad.cli.outputs.MOST_SHEET_CELLS", 70)
    polyad.simulate.planted({"a": 5, "b": 30, "c": 6}, 2).data.rename("X").to_netcdf("data.nc")
    run("fit", "data.nc", "-r", 2)
    book = openpyxl.load_workbook("out/fit.xlsx")
    assert book.sheetnames == ["loadings_a", "loadings_c", "starts", "summary"]
    assert "loadings_b.csv" in list(book["summary"].values)[-1][0]
    assert len(pd.read_csv("out/loadings_b.csv")) == 30
