import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import EXAMPLES, H17, H19

import polyad
from polyad import InputError


def assert_identical_fits(loaded, fit):
    assert (loaded.model, loaded.record, str(loaded)) == (fit.model, fit.record, str(fit))
    for name in "loadings", "profiles", "dependencies":
        for mode in fit.modes:
            xr.testing.assert_identical(getattr(loaded, name)[mode], getattr(fit, name)[mode])
    xr.testing.assert_identical(loaded.reconstruct(), fit.reconstruct())
    assert loaded.weights is fit.weights or loaded.weights.identical(fit.weights)


def test_a_saved_fit_and_calibration_come_back_whole(tmp_path):
    study = polyad.simulate.flow_injection(analytes=2)
    data = study.data.where(study.data.wavelength != 270).assign_attrs(units="AU")
    pattern = polyad.Pattern([[1, 1, 0, np.nan], [0, 0, 1, 1]], nonneg=True)
    model = polyad.Paralind({0: pattern}, constraints={"time": "nonneg", 1: "nonneg"})
    fit = model.fit(data, weights=1 / data.time, seed=3)
    calibration = polyad.calibrate(
        fit, study.concentrations.assign_attrs(units="mM"), intercept=True
    )
    fit.save(tmp_path / "fit.nc")
    calibration.save(tmp_path / "calibration.nc")
    loaded, again = polyad.load(tmp_path / "fit.nc"), polyad.load(tmp_path / "calibration.nc")
    assert_identical_fits(loaded, fit)
    assert_identical_fits(again.fit, fit)
    xr.testing.assert_allclose(loaded.project(data).scores, fit.project(data).scores, rtol=1e-12)
    xr.testing.assert_allclose(again.predict(data), calibration.predict(data), rtol=1e-12)
    assert again.table.equals(calibration.table)
    assert again.fitted.attrs == {"units": "mM"}


@pytest.mark.parametrize(
    "labels",
    [
        ["<b>", "=1+1", "$x^{$", "../a", "", "µ\n"],
        ["a", "a", "b", "b", "c", "c"],
        np.array(["a", 1, 2.5, None, "e", "f"], dtype=object),
        pd.date_range("2020-01-01", periods=6, freq="1500ms"),
        pd.to_timedelta(np.arange(6), "min"),
        np.linspace(0, 1, 6, dtype=np.float32),
        pd.MultiIndex.from_product([["x", "y"], [1, 2, 3]], names=["site", "visit"]),
    ],
    ids=["text", "repeats", "mixed", "dates", "spans", "float32", "stacked"],
)
def test_any_labels_survive(labels, tmp_path):
    dims = ("a/b", "start", "mode_0")
    data = xr.DataArray(polyad.simulate.planted((6, 5, 4), 2, noise=0.01).data.values, dims=dims)
    if isinstance(labels, pd.MultiIndex):
        data = data.assign_coords(xr.Coordinates.from_pandas_multiindex(labels, dims[0]))
    else:
        data = data.assign_coords({dims[0]: labels})
    data = data.assign_coords(
        flag=(dims[0], np.arange(6) > 2), day=3, gap=(dims[1:], np.ones((5, 4)))
    )
    fit = polyad.Parafac(2).fit(data, weights=np.full((1, 1, 1), 2.0))
    fit.save(tmp_path / "fit.nc")
    loaded = polyad.load(tmp_path / "fit.nc")
    assert_identical_fits(loaded, fit)
    assert loaded.project(data).loss == pytest.approx(fit.loss)
    assert float((loaded.residuals(data) ** 2).sum()) == pytest.approx(fit.loss / 2)


def test_a_failed_save_leaves_the_old_file(noisy, tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    polyad.Parafac(1).fit(noisy).save(path)

    def fail(_, target, **__):
        target.write_bytes(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(xr.Dataset, "to_netcdf", fail)
    with pytest.raises(OSError, match="disk full"):
        polyad.Parafac(2).fit(noisy).save(path)
    assert polyad.load(path).rank == 1
    assert list(tmp_path.iterdir()) == [path]


def test_files_that_are_no_fit(noisy, tmp_path):
    path = tmp_path / "fit.nc"
    polyad.Parafac(1).fit(noisy).save(path)
    whole, dataset = path.read_bytes(), xr.load_dataset(path)
    dataset.assign_attrs(polyad_format=99).to_netcdf(path)
    with pytest.raises(InputError, match="format 99.*upgrade"):
        polyad.load(path)
    dataset.drop_attrs().to_netcdf(path)
    with pytest.raises(InputError, match="no saved fit"):
        polyad.load(path)
    path.write_bytes(whole[:2000])
    with pytest.raises(InputError, match=r"fit\.nc cannot be read"):
        polyad.load(path)


def test_every_format_gives_the_same_array(noisy, tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(noisy))
    np.savez_compressed(tmp_path / "x.npz", X=noisy, names=np.array(["a", "b"]))
    for name, engine in ("x.nc", "h5netcdf"), ("classic.NC", "scipy"):
        xr.DataArray(noisy, name="X").to_netcdf(tmp_path / name, engine=engine)
    for name, variable in ("x.npy", None), ("x.npz", "X"), ("x.nc", None), ("classic.NC", "X"):
        np.testing.assert_array_equal(polyad.read(tmp_path / name, variable), noisy)
    with pytest.raises(InputError, match=r"say which variable.*'X' \(12 mode_0.*'names'"):
        polyad.read(tmp_path / "x.npz")
    with pytest.raises(InputError, match="no variable 'Z'"):
        polyad.read(tmp_path / "x.nc", "Z")


def test_unreadable_files_are_named(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    with (tmp_path / "huge.npy").open("wb") as stream:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**5,) * 3}
        np.lib.format.write_array_header_1_0(stream, header)
    for name in "junk.nc", "junk.npy", "junk.npz", "junk.doc":
        (tmp_path / name).write_text("not an array")
    for name, message in {
        "objects.npy": "not real numbers",
        "huge.npy": "too large for memory",
        "absent.nc": "no such file",
        "junk.doc": "unknown file type",
        **dict.fromkeys(["junk.nc", "junk.npy", "junk.npz"], "cannot be read"),
    }.items():
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            polyad.read(tmp_path / name)


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_the_example_model_file(tmp_path, mark, newline):
    text = mark + (EXAMPLES / "fia.toml").read_text().replace("\n", newline)
    (tmp_path / "model.toml").write_bytes(text.encode())
    described = polyad.read_model(tmp_path / "model.toml")
    assert described.model == polyad.Paralind({"sample": H17, "time": H19}, constraints="nonneg")
    assert described.variable == "X"


def test_a_model_file_with_every_kind_of_setting(tmp_path):
    (tmp_path / "model.toml").write_text("""
        type = "PARALIND"
        algorithm = { type = "als", accelerate = false }
        [dependencies]
        0 = { H = [[1, 0, nan], [0, 1, nan]], nonneg = true }
        [constraints]
        time = ["NonNeg", { type = "unimodal", components = [0, 2] }]
        wavelength = { type = "smooth", knots = 8 }
        [fit]
        starts = 3
        [data.cells]
        sample = { drop = [2, 5] }
        wavelength = { from = 258, to = 274, step = 2 }
        2 = { keep = [3, 7] }
    """)
    described = polyad.read_model(tmp_path / "model.toml")
    assert described.model == polyad.Paralind(
        {0: polyad.Pattern([[1, 0, np.nan], [0, 1, np.nan]], nonneg=True)},
        constraints={
            "time": ["nonneg", polyad.Unimodal(components=[0, 2])],
            "wavelength": polyad.Smooth(8),
        },
        algorithm=polyad.Als(accelerate=False),
    )
    data = polyad.simulate.flow_injection(6).data
    expected = data.sel(sample=[1, 3, 4, 6], wavelength=[258, 266, 274], time=[3, 7])
    xr.testing.assert_identical(described.select(data), expected)
    assert described.options == {"starts": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rank = 3", "must name the model"),
        ("type = 'parafac'", "needs the setting 'rank'"),
        ("type = 'parafac'\nrank = 3\nrnak = 2", "no setting 'rnak'"),
        ("type = 'parafac'\nrank = ", "line 2|end of document"),
        ("type = 'parafac'\nrank = 3\n[data]\nrank = 2", r"\[data\] has no setting 'rank'"),
        ("type = 'parafac'\nrank = 3\n[fit]\nstarts = 0", "starts must be"),
        ("type = 'parafac'\nrank = 3\n[data.cells]\ntime = 2", "must be a table"),
        ("type = 'parafac'\nrank = 3\n[data.cells]\nday = {step = 2}", "unknown mode 'day'"),
        ("type = 'parafac'\nrank = 3\n[data.cells]\ntime = {drop = [2]}", "2, which is no label"),
        ("type = 'parafac'\nrank = 3\n[data.cells]\ntime = {from = 500}", "leaves no level"),
    ],
)
def test_bad_model_files(tmp_path, text, message):
    (tmp_path / "model.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        polyad.read_model(tmp_path / "model.toml").select(polyad.simulate.flow_injection().data)


def test_netcdf_as_other_programs_write_it(noisy, tmp_path):
    coords = {
        "sample": np.array([f"s{n}" for n in range(12)], dtype="S"),
        "time": ("time", np.arange(15.0), {"units": "minutes since injection"}),
        "day": ("day", np.arange(10), {"units": "days since 2020-01-01"}),
    }
    noisy[1, 2, 3] = 9.969209968386869e36
    data = xr.DataArray(noisy, coords, tuple(coords), "X")
    data.to_netcdf(tmp_path / "x.nc", engine="scipy", encoding={"X": {"_FillValue": None}})
    (tmp_path / "model.toml").write_text(
        "type = 'parafac'\nrank = 3\n[data.cells]\n"
        "sample = {drop = ['s3']}\nday = {from = 2020-01-02, drop = [2020-01-05]}"
    )
    found = polyad.read(tmp_path / "x.nc")
    assert np.argwhere(found.isnull().values).tolist() == [[1, 2, 3]]
    assert found.time.attrs["units"] == "minutes since injection"
    assert polyad.read_model(tmp_path / "model.toml").select(found).shape == (11, 15, 8)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([b"a", b"\xb5", b"c", b"d"]),
        np.array(["a", np.nan, "c", "d"], dtype=object),
        np.arange(4, dtype=">f8"),
        pd.date_range("2020-01-01", periods=4).date,
        pd.date_range("2020-01-01", periods=4, tz="Europe/Copenhagen"),
        pd.period_range("2020-01", periods=4, freq="M"),
        pd.interval_range(0, 4),
    ],
    ids=["bytes", "blank", "big-endian", "date", "zone", "period", "interval"],
)
def test_a_loaded_fit_accepts_its_own_data(labels, noisy, tmp_path):
    data = xr.DataArray(noisy[:, :4], {"b": labels}, ("a", "b", "c"), attrs={"note": pd.NA})
    fit = polyad.Parafac(2).fit(data)
    fit.save(tmp_path / "fit.nc")
    assert polyad.load(tmp_path / "fit.nc").project(data).loss == pytest.approx(fit.loss)
