"""Long and wide tables, in text and in Excel."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import polyad
from polyad import InputError

NAMES = ["001", "NA", "a b", "x,y", "7", "1e5", 'q"r', "Åre", "=1+1", "None"]
LONG = "sample,time,nm,value\n" + "".join(
    f"{sample},{time},{nm},{8 * i + 2 * j + k}.5\n"
    for i, sample in enumerate("ab")
    for j, time in enumerate((0, 1, 2, 3))
    for k, nm in enumerate((250, 260))
)
CELLS = np.arange(16).reshape(2, 4, 2) + 0.5


@pytest.fixture
def read(tmp_path):
    def read(text, *variable, **options):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return polyad.read(tmp_path / "table.csv", *variable, **options)

    return read


@st.composite
def studies(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape = draw(st.tuples(st.integers(2, 6), st.integers(2, 5), st.integers(2, 5)))
    values = rng.normal(size=shape) * 10.0 ** draw(st.sampled_from([-14, 0, 3, 14]))
    if draw(st.booleans()):
        values = rng.integers(1, 6, shape).astype(float)
    values.flat[rng.integers(values.size)] = np.nan
    coords = {
        "bottle": ["b", *rng.permutation(NAMES)[: shape[0] - 1]],
        "depth": np.sort(rng.choice(400, shape[1], replace=False)) / 4,
        "band": 250 + 5 * np.arange(shape[2]),
    }
    return xr.DataArray(values, coords, tuple(coords), "y")


def layouts(data):
    series = data.to_series()
    rows = pd.MultiIndex.from_product([data.bottle.values, data.depth.values], names=data.dims[:2])
    columns = pd.MultiIndex.from_product([data.depth.values, data.band.values], names=data.dims[1:])
    return {
        "long": series.to_frame(),
        "numbered": series.reset_index(),
        "wide": pd.DataFrame(data.values.reshape(len(rows), -1), rows, data.band.values),
        "unfolded": pd.DataFrame(
            data.values.reshape(len(data), -1), data.indexes["bottle"], columns
        ),
    }


def assert_same(found, data):
    np.testing.assert_allclose(found, data, rtol=1e-12)
    assert found.dims[:2] == data.dims[:2]
    for mine, theirs in zip(found.dims, data.dims):
        assert found[mine].values.tolist() == data[theirs].values.tolist()


@settings(max_examples=12)
@given(
    data=studies(),
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (";", ".")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Study 4, second run\r\n\r\n"]),
)
def test_text_tables_come_back(tmp_path_factory, data, dialect, encoding, title):
    path = tmp_path_factory.mktemp("text") / "table.csv"
    for table in layouts(data).values():
        text = table.to_csv(sep=dialect[0], decimal=dialect[1], lineterminator="\r\n")
        path.write_bytes((title + text).encode(encoding))
        assert_same(polyad.read(path), data)


@settings(max_examples=4)
@given(data=studies(), corner=st.integers(0, 2))
def test_excel_tables_come_back(tmp_path_factory, data, corner):
    path = tmp_path_factory.mktemp("excel") / "table.xlsx"
    for table in layouts(data).values():
        table = table.rename(index={"=1+1": "sum"}).replace("=1+1", "sum")
        table.to_excel(path, startrow=corner, startcol=corner)
        names = [name.replace("=1+1", "sum") for name in data.bottle.values]
        assert_same(polyad.read(path), data.assign_coords(bottle=names))


def test_rows_and_columns_may_come_in_any_order_and_rows_may_be_absent(tmp_path):
    data = polyad.simulate.fluorescence(3, 2).data[:, ::10, ::5]
    table = data.to_series().dropna().sample(frac=1, random_state=0).rename("y").reset_index()
    table[["y", *data.dims]].to_csv(tmp_path / "long.csv", index=False)
    np.testing.assert_allclose(polyad.read(tmp_path / "long.csv").reindex_like(data), data, 1e-9)


@pytest.mark.parametrize(
    "text",
    [
        LONG.upper(),
        LONG.replace(",", " "),
        LONG.replace(",", " , "),
        LONG.replace("\n", ",,\n"),
        LONG.replace("\n", "\n,,,\n"),
        LONG.replace("value\n", "value\n,s,nm,AU\n"),
        LONG.replace("value\n", "value\n,,-,-\n") + "Total,,,128\n",
        "\n".join(",".join(np.array(line.split(","))[[1, 3, 0, 2]]) for line in LONG.split()),
        LONG.replace("value", "signal strength"),
        LONG.partition("\n")[2],
        "Operator,Ann\nDate,2024-05-06\n" + LONG + "\nExported by the pump\n",
        "One, two, three, four\n" + LONG,
        LONG.replace("b,0,250", "# second bottle\nb,0,250"),
        LONG.replace("b,1,250", "b,1.0,250.0"),
        LONG.replace("sample", "group,sample").replace("\na,", "\nx,a,").replace("\nb,", "\ny,b,"),
    ],
)
def test_a_table_as_people_save_it(read, text):
    np.testing.assert_array_equal(read(text), CELLS)


@pytest.mark.parametrize("separator", [",", "; ", "  "])
def test_a_table_of_many_columns_keeps_its_labels_and_gaps(read, separator):
    values = np.random.default_rng(0).normal(size=(3, 2, 40)).round(3)
    values[1, 0, 7] = np.nan
    names, rows = [f"m{number}" for number in range(40)], []
    for sample, diet, own in zip(["007", "NA", "c"], ["lean", "rich", "lean"], values):
        rows += [[sample, day, diet, *line] for day, line in zip((1, 8), own)]
    rows.insert(0, ["sample", "day", "diet", *names])
    found = read("\n".join(separator.join(map(str, row)) for row in rows))
    np.testing.assert_array_equal(found, values)
    labels = [found[name].values.tolist() for name in ("sample", "day", "diet", "variable")]
    assert labels == [["007", "NA", "c"], [1, 8], ["lean", "rich", "lean"], names]


def test_labels_may_stand_right_of_the_values_and_spell_an_accent_either_way(read):
    text = "u,v,w,day,sample\n.1,.2,.3,1,é\n.4,.5,.6,8,e\u0301\n.7,.8,.9,1,b\n1,1.1,1.2,8,b\n"
    found = read(text)
    assert found.dims == ("sample", "day", "variable") and list(found["sample"]) == ["é", "b"]
    np.testing.assert_allclose(found.values.ravel(), np.arange(1, 13) / 10)


def test_a_header_of_numbers_may_end_in_the_samples(read):
    found = read("200,210,220,sample\n1.5,2,3.1,a\n1.2,2,3.3,b\n")
    assert [found[mode].values.tolist() for mode in found.dims] == [["a", "b"], [200, 210, 220]]


def test_a_tie_among_replicates_does_not_make_their_values_a_mode(read):
    rows = zip("aaabbb", (4.1, 4.4, 5.2, 5.2, 3.9, 4.8), range(6))
    text = "sample,urea,lactate\n" + "".join(f"{s},{u},{v}.5\n" for s, u, v in rows)
    with pytest.raises(InputError, match="line 3: a duplicate of line 2"):
        read(text)


def test_further_columns_describe_the_samples(read):
    text = "sample,diet,age,day,urea,lactate\n" + "".join(
        f"{s},{diet},{age},{day},{day + age}.1,{day}.2\n"
        for s, diet, age in [(1, "lean", 30), (2, "lean", 41), (3, "rich", 30)]
        for day in (1, 8)
    )
    found = read(text)
    assert dict(found.sizes) == {"sample": 3, "day": 2, "variable": 2}
    assert found.diet.values.tolist() == ["lean", "lean", "rich"]
    assert found.age.values.tolist() == [30, 41, 30]
    assert found.sel(sample=2, day=8).values.tolist() == [49.1, 8.2]
    assert read(text, "UREA").dims == ("sample", "day")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["001", "002", "010"], ["001", "002", "010"]),
        (["NA", "nan", "null"], ["NA", "nan", "null"]),
        (["1", "2", "NA"], ["1", "2", "NA"]),
        (["1.1", "1.10", "1e1"], ["1.1", "1.10", "1e1"]),
        (["3", "1", "2"], [3, 1, 2]),
        (["a", "b", "Total"], ["a", "b", "Total"]),
    ],
)
def test_names_of_samples_stay_as_they_are(read, labels, expected):
    found = read("sample,Na,K\n" + "".join(f"{label},NA,1\n" for label in labels))
    assert found["sample"].values.tolist() == expected
    assert found["variable"].values.tolist() == ["Na", "K"]
    np.testing.assert_array_equal(found, [[np.nan, 1]] * 3)


@pytest.mark.parametrize(
    ("text", "shape", "dims"),
    [
        ("1.5,7.1,2.2\n0.3,4.4,9.9\n5.5,0.1,3.3\n", (3, 3), ("mode_0", "mode_1")),
        (",250,260\n300,1,2\n310,3,4\n", (2, 2), ("mode_0", "mode_1")),
        ("A,B\n0.2,0.1\n0.0,0.3\n0.1,0.1\n", (3, 2), ("mode_0", "variable")),
        ('"A" "B"\n"s1" 1 2\n"s2" 3 4\n', (2, 2), ("mode_0", "variable")),
        ("sample,A,B,C\n1,0,0,1\n2,0,1,2\n3,1,0,3\n4,1,1,4\n", (4, 3), ("sample", "variable")),
        ("sample,concentration\na,1\nb,2\n", (2,), ("sample",)),
        ("land,use,2001,2002\nx,p,1,2\nx,q,3,4\n", (1, 2, 2), ("land", "use", "mode_2")),
        ("sample,A,B\na,1,2\n", (1, 2), ("sample", "variable")),
        ("sample,A,B\na,1,\nb,2,\nc,,\n", (3, 2), ("sample", "variable")),
    ],
)
def test_plain_matrices(read, text, shape, dims):
    found = read(text)
    assert (found.shape, found.dims) == (shape, dims)


@pytest.mark.parametrize(
    "days",
    [
        ("2024-02-01", "2024-02-13"),
        ("01/02/2024", "13/02/2024"),
        ("2/1/24", "2/13/24"),
        ("1 Feb 2024", "Feb 13, 2024"),
    ],
)
def test_dates_that_leave_no_doubt(read, days):
    found = read("sample,day,value\n" + "".join(f'{s},"{d}",1\n' for s in "ab" for d in days))
    assert found.day.dt.strftime("%F").values.tolist() == ["2024-02-01", "2024-02-13"]


@pytest.mark.parametrize(
    ("text", "message", "options", "check"),
    [
        (
            "sample;A;B\na;1;2\nb;1,234;3\n",
            "line 3, cell 2.*decimal=",
            {"decimal": ","},
            lambda a: a[1, 0] == 1.234,
        ),
        (
            "sample;A;B\na;1;2\nb;1,234;3\n",
            "line 3, cell 2.*decimal=",
            {"decimal": "."},
            lambda a: a[1, 0] == 1234,
        ),
        (
            "day,A,B\n01/02/2024,1,2\n02/02/2024,3,4\n",
            "line 2, cell 1.*dates=",
            {"dates": "day-first"},
            lambda a: a.day[0].dt.month == 2,
        ),
        (
            "sample,time,value,sd\na,1,5,.1\na,2,6,.2\nb,1,7,.3\nb,2,8,.4\n",
            "line 1.*'sd'.*value=",
            {"value": "value"},
            lambda a: a[1, 1] == 8,
        ),
        (
            "0,250,260,270\n300,1,2,3\n310,4,5,6\n320,7,8,9\n",
            "line 1.*header=1",
            {"header": 1},
            lambda a: a.shape == (3, 3),
        ),
        (
            "tube,A,B\n7,.1,.2\n3,.3,.4\n9,.5,.6\n",
            "line 1.*modes=",
            {"modes": "tube"},
            lambda a: a.tube[1] == 3,
        ),
        (
            "a,b,u,v\n1,1,.1,.2\n1,2,.3,.4\n2,1,.5,.6\n",
            "line 1.*modes=",
            {"modes": "a,b"},
            lambda a: a.shape == (2, 2, 2),
        ),
        ("300,.5\n310,.9\n320,.2\n", "line 1.*modes=0", {"modes": 0}, lambda a: a.shape == (3,)),
    ],
)
def test_doubt_is_reported_with_the_option_that_settles_it(read, text, message, options, check):
    with pytest.raises(InputError, match=f"table.csv: {message}"):
        read(text)
    assert check(read(text, **options))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG + "a,1,250,2.5\n", "line 18: a duplicate of line 4.*'a', time 1 and nm 250"),
        (LONG.replace("value", "y") + "a,1,250,7.25\n", "line 18: a duplicate of line 4"),
        (LONG + LONG.partition("\n")[2].replace(".5", ".7"), "line 18: a duplicate of line 2"),
        ("sample,A,B\na,1,2\nb,3,4\nc,5,6\na,7,8\n", "line 5: a duplicate of line 2"),
        ("sample,A,A\na,1,2\nb,3,4\n", "line 1: columns 2 and 3 are duplicates"),
        ("sample,1,1.0\na,1,2\nb,3,4\n", "line 1: columns 2 and 3 are duplicates"),
        (LONG.replace("3.5\n", "<LOD\n", 1), "line 5, cell 4: '<LOD' is not a number"),
        ("sample,A,B\na,1,n.d.\nb,2,n.d.\nc,3,4\n", "line 2, cell 3: 'n.d.' is not a number"),
        (LONG.replace("3.5\n", "inf\n", 1), "line 5, cell 4.*infinite"),
        (LONG.replace("3.5\n", "3,5\n", 1), "line 5: there are 5 cells, where 4"),
        (LONG[:-8], "line 17: there are 3 cells, where 4"),
        (LONG.replace("a,1,250", "a,,250"), "line 4, cell 2: the label is missing"),
        (",25O,260,270\n1,1,2,3\n2,4,5,6\n", "line 1: column 2, '25O', is not numbered"),
        ("", "empty"),
        ("sample,A,B\n", "no row of numbers"),
    ],
)
def test_faults_name_their_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("options", [{}, {"modes": "sample,time,nm"}])
def test_labels_that_span_a_vast_array_are_refused(read, options):
    text = "sample,time,nm,value\n" + "".join(f"s{n // 4},{n // 2},{n},1\n" for n in range(3000))
    with pytest.raises(InputError, match="too large"):
        read(text, **options)


def test_a_workbook_that_unpacks_to_far_more_than_itself_is_refused(tmp_path):
    openpyxl.Workbook().save(tmp_path / "a.xlsx")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2**25))
    with pytest.raises(InputError, match="too large.*32 MiB"):
        polyad.read(tmp_path / "a.xlsx")


def test_a_formula_without_a_result_is_not_taken_for_a_gap(tmp_path):
    pd.DataFrame({"sample": ["a", "b"], "A": [1, "=1+1"]}).to_excel(
        tmp_path / "a.xlsx", index=False
    )
    with pytest.raises(InputError, match="formula in cell B3"):
        polyad.read(tmp_path / "a.xlsx")


PIECES = [*',,,;\t "\n\n\n#-.', *"01x٣²", "2.5", "1,234", "1e999", "NA", "sample", "time"]
PIECES += ["value", "01/02/2024", "2024-13-45"]


@settings(max_examples=100)
@given(
    start=st.sampled_from(["", LONG, "sample,1,1,2,2\n,5,6,5,6\na,1,2,3,4\nb,5,6,7,8\n"]),
    edits=st.lists(st.tuples(st.integers(0, 60), st.sampled_from(PIECES)), max_size=25),
)
def test_any_text_ends_in_an_array_or_a_message_of_ours(tmp_path_factory, start, edits):
    for place, piece in edits:
        start = start[:place] + piece + start[place:]
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_text(start, encoding="utf-8")
    try:
        assert not np.isinf(polyad.read(path)).any()
    except InputError as error:
        assert error.__cause__ is None


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("ratings", [False, True])
def test_the_values_of_a_long_table_can_stand_in_any_column(tmp_path, place, ratings):
    rng = np.random.default_rng(0)
    values = rng.integers(1, 9, (4, 3, 5)) if ratings else rng.random((4, 3, 5)).round(4)
    table = xr.DataArray(values, dims=("i", "j", "k")).to_series().reset_index(name="y")
    table.insert(place, "y", table.pop("y"))
    table.to_csv(tmp_path / "a.csv", index=False)
    np.testing.assert_array_equal(polyad.read(tmp_path / "a.csv"), values)


def test_points_in_a_header_do_not_turn_decimal_commas_into_thousands(tmp_path):
    (path := tmp_path / "a.csv").write_text("sample;0.5;1.25;2.125\na;1,234;2,345;3,456\n")
    with pytest.raises(InputError, match="line 2.*decimal="):
        polyad.read(path)
    found = polyad.read(path, decimal=",")
    assert found.values.tolist() == [[1.234, 2.345, 3.456]]
    assert found[found.dims[1]].values.tolist() == [0.5, 1.25, 2.125]


@pytest.mark.parametrize("title", ["Study A, run 2, lab 3, 2024", "Größe,Jane,Run,7"])
def test_a_title_as_wide_as_the_table(tmp_path, title):
    (tmp_path / "a.csv").write_text(f"{title}\n{LONG}", encoding="utf-8")
    np.testing.assert_array_equal(polyad.read(tmp_path / "a.csv").values.ravel(), np.r_[:16] + 0.5)


@pytest.mark.parametrize(("separator", "decimal"), [",.", ";,", "\t,", " ."])
def test_a_table_of_many_numbered_columns(tmp_path, separator, decimal):
    values = np.random.default_rng(0).normal(size=(3, 4, 40)).round(5)
    values[1, 2, 3] = np.nan
    coords = {"run": [7, 8, 9], "time": [0.5, 1, 1.5, 2], "nm": np.arange(200, 240)}
    table = xr.DataArray(values, coords, tuple(coords)).to_series().unstack().reset_index()
    table.to_csv(tmp_path / "a.csv", sep=separator, decimal=decimal, na_rep="NA")
    text = (tmp_path / "a.csv").read_text()
    (tmp_path / "a.csv").write_text(f"row{text}")
    found = polyad.read(tmp_path / "a.csv")
    np.testing.assert_allclose(found, values, rtol=1e-15)
    assert found.run.dtype.kind == "i" and found.time.values.tolist() == coords["time"]


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ("a,1,4,1 b,2,4,2 Total,5,1,3", True),
        ("a,1.5,0,0,0,0 b,2.5,0,0,0,0 Total,9.1,0,0,0,0", True),
        ("a,1 b,2 Total,7", True),
        ("a,1,2,3 b,4,5,6 Total,5,7,9", False),
        ("a,104.25 b,230.51 Total,334.76", False),
        ("a,1.21,30.4 b,4.02,51.7 c,9.14,20.2 Mean,4.79,34.1", False),
        ("a,10,20 b,30,40 c,15,25 Total,55,85", False),
        ("a,8.23E+05,2.34E+05 b,3.21E+05,9.32E+05 Total,1.14E+06,1.17E+06", False),
        ("a,1 b,2 Total,3", None),
        ("a,1,4 b,2,4 Total,3,8", None),
        ("a,104.251,4 b,230.512,4 Total,334.763,1", None),
        ("a,104.25,51.13 b,230.51,80.02 Total,335.62,130.87", None),
        ("a,2,5 b,4,3 Mean,3,4", None),
    ],
)
def test_a_row_called_total_is_dropped_only_if_it_cannot_be_a_sample(read, rows, kept):
    rows = rows.split()
    text = "\n".join(["sample," + ",".join("uvwxy"[: rows[0].count(",")]), *rows])
    assert len(read(text, totals="keep")) == len(rows) == len(read(text, totals="drop")) + 1
    if kept is None:
        with pytest.raises(polyad.InputError, match=f"line {len(rows) + 1}: .* totals='keep'"):
            read(text)
    else:
        assert len(read(text)) == len(rows) - (not kept)


@pytest.mark.parametrize(
    ("encoding", "name"), [("Shift-JIS", "河川水"), ("cp932", "①表"), ("cp1251", "Проба")]
)
def test_a_named_encoding_gives_the_labels(tmp_path, encoding, name):
    (path := tmp_path / "a.csv").write_text(f"sample,u,v\n{name},1,2\nb,3,4\n", encoding)
    assert polyad.read(path, encoding=encoding)["sample"].values.tolist() == [name, "b"]
    for wrong, message in ("utf-8", "not a text file in utf-8"), ("rot13", "encoding must be"):
        with pytest.raises(polyad.InputError, match=message):
            polyad.read(path, encoding=wrong)
