"""Folders and workbooks with one matrix a sample."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import polyad
from polyad import InputError


def matrix(rows=(0, 1, 2), columns=(250, 260), seed=0):
    values = np.random.default_rng(seed).random((len(rows), len(columns)))
    return pd.DataFrame(values, pd.Index(rows, name="time"), columns)


def write(tables, folder, kind, **options):
    if kind == "folder":
        for name, table in tables.items():
            table.to_csv(folder / f"{name}.csv", **options)
        return folder
    with pd.ExcelWriter(folder / "study.xlsx") as book:
        for name, table in tables.items():
            table.to_excel(book, sheet_name=name, **options)
    return folder / "study.xlsx"


both = pytest.mark.parametrize("kind", ["folder", "workbook"])


@both
@settings(max_examples=8)
@given(lengths=st.lists(st.integers(2, 6), min_size=2, max_size=4), width=st.integers(2, 4))
def test_runs_of_any_length_come_back_padded(tmp_path_factory, kind, lengths, width):
    names = ["s2", "S9", "s10", "s100"]
    tables = {
        n: matrix(np.arange(k) / 2, range(250, 250 + width), k) for n, k in zip(names, lengths)
    }
    found = polyad.read(write(tables, tmp_path_factory.mktemp("runs"), kind))
    assert found.dims == ("sample", "time", "mode_2")
    assert found["sample"].values.tolist() == list(tables)
    np.testing.assert_array_equal(found.time, np.arange(max(lengths)) / 2)
    for own, table in zip(found.values, tables.values()):
        np.testing.assert_allclose(own[: len(table)], table, rtol=1e-12)
        assert np.isnan(own[len(table) :]).all()


@both
def test_different_grids_are_never_cut_to_their_overlap(tmp_path, kind):
    tables = {"a": matrix(), "b": matrix(rows=(1, 2, 3), seed=1)}
    path = write(tables, tmp_path, kind)
    with pytest.raises(InputError, match="'b.*'a.* rows: one has 1 where the other has 0.*align="):
        polyad.read(path)
    union = polyad.read(path, align="labels")
    np.testing.assert_allclose(union[1], tables["b"].reindex([0, 1, 2, 3]))
    own = polyad.read(path, align="position", names="run,minute,nm")
    np.testing.assert_allclose(own, list(tables.values()))
    assert own.minute_labels.values.tolist() == [[0, 1, 2], [1, 2, 3]]


@both
def test_columns_are_matched_by_name_and_must_all_be_there(tmp_path, kind):
    first = matrix(columns=["pH", "flow", "heat"])
    found = polyad.read(write({"001": first, "002": first.iloc[:, ::-1]}, tmp_path, kind))
    np.testing.assert_allclose(found, [first, first])
    assert found["sample"].values.tolist() == ["001", "002"]
    with pytest.raises(InputError, match="columns: one has 2 and the other 3"):
        polyad.read(write({"001": first, "002": first.iloc[:, :2]}, tmp_path, kind))


def test_one_short_matrix_without_labels_is_more_likely_a_fault_than_a_short_run(tmp_path):
    tables = {name: matrix(range(size), range(4), size) for name, size in zip("abc", (6, 6, 5))}
    write(tables, tmp_path, "folder", header=False, index=False)
    with pytest.raises(InputError, match="'c.csv'.*one has 5 and the other 6"):
        polyad.read(tmp_path)
    assert polyad.read(tmp_path, align="position").isnull().sum() == 4


@both
def test_what_is_no_sample_must_be_left_out(tmp_path, kind):
    known = pd.DataFrame({"urea": [1, 2], "salt": [3, 4]}, pd.Index(["a", "b"], name="sample"))
    path = write({"a": matrix(), "b": matrix(seed=1), "Known": known}, tmp_path, kind)
    (tmp_path / "README.txt").write_text("Two runs")
    (tmp_path / "._a.csv").write_bytes(b"\0\5")
    with pytest.raises(InputError, match="Known.*skip="):
        polyad.read(path)
    assert polyad.read(path, skip="known").shape == (2, 3, 2)
    if kind == "workbook":
        np.testing.assert_array_equal(polyad.read(path, "Known"), known)


@both
def test_a_fault_in_one_sample_is_not_passed_over(tmp_path, kind):
    faulty = matrix().astype(object)
    faulty.iloc[1, 1] = "over"
    with pytest.raises(InputError, match="(b.csv:|sheet 'b',) line 3, cell 3: 'over'"):
        polyad.read(write({"a": matrix(), "b": faulty, "c": matrix()}, tmp_path, kind))
