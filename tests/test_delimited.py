"""Text files give the same cells however they were saved."""

import numpy as np
import pytest

from polyad.errors import InputError
from polyad.io.delimited import Table, read_table
from polyad.io.numerals import number


def table_of(folder, text, encoding="utf-8", **options):
    (folder / "t.csv").write_bytes(text.encode(encoding))
    return read_table(folder / "t.csv", **options)


@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", "|", "   "])
@pytest.mark.parametrize("mark", ".,")
def test_every_way_of_saving_gives_the_same_cells(tmp_path, separator, mark):
    rng = np.random.default_rng(0)
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252") * 3:
        values = np.round(rng.normal(0, 500, (rng.integers(3, 9), rng.integers(2, 6))), 2)
        quote = '"' * int(rng.random() < 0.3 or mark in separator)
        rows = [[f"{quote}{v}{quote}".replace(".", mark) for v in row] for row in values]
        end = separator * rng.integers(2)
        lines = ["Größe 1, a title", "", *(separator.join(row) + end for row in rows), end]
        table = table_of(tmp_path, rng.choice(["\n", "\r\n", "\r"]).join(lines), encoding)
        assert table.line_numbers[:2] == [1, 3]
        assert table.first_cell(0).startswith("Größe")
        np.testing.assert_allclose(table.numbers(1, len(table), values.shape[1]), values, 1e-15)


def test_labels_keep_their_spaces_quotes_and_line_breaks(tmp_path):
    table = table_of(tmp_path, 'name,x\n"a, ""b""\nc",1\nsite 1 2,2\nsite 3,NA\n')
    assert [row[0] for row in table] == ["name", 'a, "b"\nc', "site 1 2", "site 3"]
    assert table.line_numbers == [1, 2, 4, 5]
    np.testing.assert_array_equal(table.numbers(1, 4, 2, first=1), [[1], [2], [np.nan]])


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("utf-8", ["Пробы", "™ – x", "±", "°C", "試料名"]),
        ("cp1252", ["Müller", "µg/L", "Größe °C", "é"]),
        ("utf-16-le", ["a", "Müller"]),
    ],
)
def test_a_few_letters_among_numbers_are_kept(tmp_path, encoding, labels):
    for label in labels:
        for rows in (3, 300):
            table = table_of(tmp_path, f"{label},x\n" + "0.25,1.5\n" * rows, encoding)
            assert table.cells(0) == [label, "x"]


def test_a_declared_separator_and_a_worksheet(tmp_path):
    assert list(table_of(tmp_path, "sep=;\na,b;c\n")) == [["a,b", "c"]]
    table = Table.of_cells([[None, None], ["a\tb", 1.5, None]])
    assert (list(table), table.line_numbers) == ([["a\tb", "1.5"]], [2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n\n3,x\n5,6", "line 3, cell 2: 'x' is not a number"),
        ("1,2\n3\n5,6", "line 2: there are 1 cells"),
        ("1,2\n3,4,5\n5,6", "line 2: there are 3 cells"),
        ("1,True\n3,False\n5,True", "line 1, cell 2"),
        ("1,2\n3,1e999\n5,6", "line 2, cell 2"),
        ("1;1,234\n2;5,678\n3;4", "line 1, cell 2.*decimal="),
    ],
)
def test_errors_name_the_line_and_the_cell(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table_of(tmp_path, text).numbers(0, 3, 2)


def test_thousands_follow_the_decimal_mark():
    assert [number(cell, ",") for cell in ("1.234", "1,234", "1.234,5")] == [1234, 1.234, 1234.5]
    assert [number(cell, ".") for cell in ("1.234", "1,234", "1,234.5")] == [1.234, 1234, 1234.5]


def test_a_large_or_binary_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="limit"):
        table_of(tmp_path, "1,2\n" * 100, limit=100)
    with pytest.raises(InputError, match="not a text file"):
        table_of(tmp_path, "\x89PNG\0\0\0\r\x01\x02\x03", "latin-1")
