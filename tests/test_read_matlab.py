"""MATLAB files of each generation, against SciPy's reader and against netCDF copies."""

import struct
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from helpers import DATA, real
from hypothesis import given, settings
from hypothesis import strategies as st

import polyad
from polyad import InputError
from polyad.io.matlab.v5 import read_v5
from polyad.io.matlab.values import Numbers

X = np.arange(60.0).reshape(3, 4, 5)
generations = pytest.mark.parametrize("generation", ["6", "7", "7.3"])


def cells(rows):
    array = np.empty((len(rows), len(rows[0])), dtype=object)
    for place in np.ndindex(array.shape):
        array[place] = rows[place[0]][place[1]]
    return array


def save(path, variables, generation="7"):
    if generation != "7.3":
        scipy.io.savemat(path, variables, do_compression=generation == "7")
        return path
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_group("#refs#")
        for name, value in variables.items():
            store(file, name, value)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def store(group, name, value):
    """One value as MATLAB lays it out in HDF5."""
    if isinstance(value, dict):
        node, kind = group.create_group(name), "struct"
        for field, own in value.items():
            store(node, field, own)
    elif (value := np.asarray(value)).size == 0 or (value.ndim == 0 and value == ""):
        node, kind = group.create_dataset(name, data=np.zeros(2, "u8")), "double"
        node.attrs["MATLAB_empty"] = np.uint8(1)
    elif value.dtype == object:
        refs = group.file["#refs#"]
        links = [store(refs, str(len(refs)), item).ref for item in value.T.flat]
        node, kind = group.create_dataset(name, value.T.shape, h5py.ref_dtype), "cell"
        node[...] = np.reshape(links, value.T.shape)
    elif value.dtype.kind == "U":
        codes = [[ord(c) for c in row.ljust(value.itemsize // 4)] for row in value.ravel()]
        node, kind = group.create_dataset(name, data=np.array(codes, "u2").T), "char"
    else:
        node, kind = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def shared(name):
    if not (path := DATA / "matlab" / name).exists():
        pytest.skip(f"{name} is not in ../shared/data/matlab")
    return path


@pytest.mark.parametrize(
    ("file", "variable", "copy"),
    [
        ("fia", "X", ("fia", "X")),
        ("fia", "Xs", ("fia", "X_standards")),
        ("claus", "X", ("amino", "X")),
    ],
)
def test_real_files_equal_their_netcdf_copies(file, variable, copy):
    found, expected = polyad.read(shared(f"{file}.mat"), variable), real(*copy)
    np.testing.assert_array_equal(found, expected)
    for mode in expected.dims[1:]:
        np.testing.assert_array_equal(found[mode], expected[mode])
    with pytest.raises(InputError, match="say which variable.*'X' .*'y' "):
        polyad.read(shared(f"{file}.mat"))


def test_a_real_dataset_object():
    whole = real("dorrit_raw")
    part = whole.isel({mode: whole[f"include_{mode}"].values for mode in whole.dims})
    for expected, options in (part, {}), (whole, {"excluded": "keep"}):
        found = polyad.read(shared("dorrit.mat"), "EEM", **options)
        assert found.reset_coords(drop=True).equals(expected.reset_coords(drop=True))
    np.testing.assert_array_equal(found.include_emission, whole.include_emission)


def test_files_from_many_versions_of_matlab_read_as_in_scipy():
    folder = Path(scipy.io.matlab.__file__).parent / "tests" / "data"
    if not (paths := sorted(folder.glob("test*_[567].[1-5]*_*.mat"))):
        pytest.skip("this SciPy has no sample files")

    def compare(mine, theirs):
        if isinstance(mine, Numbers):
            np.testing.assert_array_equal(mine.load(), theirs)
        elif isinstance(mine, list):
            assert "".join(mine) == "".join(row.rstrip() for row in theirs.ravel())
        elif isinstance(mine, dict):
            return sum(
                compare(own, np.ravel(theirs[name])[0] if theirs.ndim else theirs[name])
                for name, own in mine.items()
            )
        elif isinstance(mine, np.ndarray):
            return sum(compare(a, b) for a, b in zip(mine.flat, theirs.flat))
        return 1

    paths = [path for path in paths if "hdf5" not in path.name and "_4." not in path.name]
    compared = [
        compare(own, scipy.io.loadmat(p)[name]) for p in paths for name, own in read_v5(p).items()
    ]
    assert sum(compared) > 100


@generations
@settings(max_examples=6)
@given(shape=st.lists(st.integers(2, 7), min_size=3, max_size=4, unique=True), unfold=st.booleans())
def test_plain_and_unfolded_arrays_come_back(tmp_path_factory, generation, shape, unfold):
    values = np.random.default_rng(0).normal(size=shape)
    names = [f"run {'é' * n}{n}" for n in range(shape[0])]
    variables = {"X": values, "TimeAxis": np.arange(shape[1], dtype="u1"), "files": cells([names])}
    if unfold:
        variables |= {"X": values.reshape(shape[0], -1, order="F"), "DimX": shape}
    found = polyad.read(save(tmp_path_factory.mktemp("mat") / "a.mat", variables, generation))
    np.testing.assert_array_equal(found, values)
    assert found["sample"].values.tolist() == names
    assert (found.time - 1).values.tolist() == list(range(-1, shape[1] - 1))


def test_version_4(tmp_path):
    scipy.io.savemat(
        tmp_path / "a.mat", {"X": X.reshape(3, -1, order="F"), "DimX": X.shape}, format="4"
    )
    np.testing.assert_array_equal(polyad.read(tmp_path / "a.mat"), X)


def test_axes_in_doubt_are_left_out_until_they_are_named(tmp_path):
    variables = {"X": np.ones((3, 4, 4)), "Em": np.arange(4) + 9, "Ex": range(4), "y": [1, 2, 3]}
    path = save(tmp_path / "a.mat", {"study": variables})
    assert not polyad.read(path).coords
    found = polyad.read(path, "study.X", names=["sample", "Ex", "Em"])
    assert (found.dims, found.Em[0]) == (("sample", "Ex", "Em"), 9)


@generations
@pytest.mark.parametrize("include", ["includ", "include"])
def test_a_dataset_object(tmp_path, generation, include):
    dataset = {
        "data": X,
        "label": cells([[np.array(["a  ", "001", "NA "]), "code"], ["", ""], ["", ""]]),
        "axisscale": cells([[[], ""], [np.array([200, 210, 220, 250], "u1"), "nm"], [[], ""]]),
        "title": cells([["Samples", ""], ["Emission", ""], ["pH", ""]]),
        include: cells([[[2, 3]], [[]], [np.array([1, 5], "u1")]]),
    }
    path = save(tmp_path / "a.mat", {"D": dataset}, generation)
    found = polyad.read(path)
    np.testing.assert_array_equal(found, X[1:, :, [0, 4]])
    assert {mode: found[mode].values.tolist() for mode in found.dims} == {
        "sample": ["001", "NA"],
        "emission": [200, 210, 220, 250],
        "pH": [0, 4],
    }
    np.testing.assert_array_equal(polyad.read(path, excluded="keep"), X)


@generations
def test_a_cell_of_runs_is_padded(tmp_path, generation):
    found = polyad.read(save(tmp_path / "a.mat", {"X": cells([[X[0], X[1, :2]]])}, generation))
    np.testing.assert_array_equal(found, [X[0], [*X[1, :2], *np.full((2, 5), np.nan)]])


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"X": X[0], "DimX": [4, 2, 2]}, "no unfolding of DimX"),
        ({"X": X * 1j}, "complex"),
        ({"X": {"data": X, "axisscale": [], "include": cells([[[0, 1]]])}}, "not from 1 to 3"),
        ({"X": "text"}, "holds no array"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, variables, message):
    with pytest.raises(InputError, match=message):
        polyad.read(save(tmp_path / "a.mat", variables))


def test_files_past_the_limit_are_refused_before_they_are_unpacked(tmp_path):
    def packed(content):
        return struct.pack("<II", 15, len(body := zlib.compress(content))) + body

    start = save(tmp_path / "a.mat", {}).read_bytes()
    for body, message in [
        (packed(struct.pack("<II", 14, 2**32 - 9)) * 2, "too large.*8.0 GiB"),
        (packed(struct.pack("<II", 14, 64) + bytes(10**6)), "damaged"),
    ]:
        (tmp_path / "a.mat").write_bytes(start + body)
        with pytest.raises(InputError, match=message):
            polyad.read(tmp_path / "a.mat")
    with h5py.File(save(tmp_path / "b.mat", {}, "7.3"), "a") as file:
        file.create_dataset("X", (1000, 1000, 600), "u1", compression="gzip")
    with pytest.raises(InputError, match="too large"):
        polyad.read(tmp_path / "b.mat")
    with h5py.File(tmp_path / "b.mat", "a") as file:
        loop = file.create_dataset("loop", (1, 1), h5py.ref_dtype)
        loop[0, 0] = loop.ref
    with pytest.raises(InputError, match="nested"):
        polyad.read(tmp_path / "b.mat")


@settings(max_examples=100)
@given(
    edits=st.lists(st.tuples(st.integers(124, 1100), st.integers(0, 255)), min_size=1, max_size=4)
)
def test_a_damaged_file_ends_in_an_array_or_a_message(tmp_path_factory, edits):
    dataset = {"data": X[:, :2, :2], "axisscale": cells([[[1, 2, 3]]]), "label": cells([["abc"]])}
    path = save(tmp_path_factory.getbasetemp() / "damaged.mat", {"D": dataset, "X": X}, "6")
    content = bytearray(path.read_bytes())
    for place, byte in edits:
        content[place] = byte
    path.write_bytes(content)
    try:
        assert polyad.read(path, "D").size == 12
    except InputError as error:
        assert str(path) in str(error)


def test_an_element_of_an_unknown_type_is_named(tmp_path):
    content = (path := save(tmp_path / "a.mat", {"X": X}, "6")).read_bytes()
    path.write_bytes(content.replace(struct.pack("<II", 9, 480), struct.pack("<II", 0x4B09, 480)))
    with pytest.raises(InputError, match="a.mat.*unknown type"):
        polyad.read(path)
