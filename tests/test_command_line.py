import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import EXAMPLES, assert_same_loadings, real, real_path

import polyad
from polyad.cli import app, main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, request):
    """Run a command in an empty folder. Gives its output, or its message if it fails."""
    monkeypatch.chdir(tmp_path)
    if request.node.name not in ("test_demo", "test_labels_stay_text"):
        request.getfixturevalue("no_pages")

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["polyad", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        assert bool(end.value.code) == fails, end.value.code
        return str(end.value.code) if fails else capsys.readouterr().out

    return run


@pytest.fixture
def study(tmp_path):
    study = polyad.simulate.fluorescence(8, 2)
    weights = 1 / study.data.emission.drop_attrs()
    xr.Dataset({"X": study.data, "Y": study.concentrations, "W": weights}).to_netcdf(
        tmp_path / "study.nc"
    )
    return study


def table(path):
    return pd.read_csv(path, index_col=0)


def test_demo(run):
    assert "agreed" in run("demo")
    fit = polyad.load("polyad-demo/fit.nc")
    np.testing.assert_allclose(
        table("polyad-demo/loadings_time.csv"), fit.loadings["time"], atol=1e-15
    )
    assert Path("polyad-demo/loadings.png").read_bytes().startswith(b"\x89PNG")
    assert polyad.load("polyad-demo/calibration.nc").r2.min() > 0.999
    assert "12 sample × 50 wavelength × 45 time" in run("info", "polyad-demo/data.nc")
    assert "rmsec" in run("info", "polyad-demo/calibration.nc")


def test_the_fia_example_from_data_to_predictions(run):
    data = real_path("fia")
    run("fit", data, "--model", EXAMPLES / "fia.toml", "-o", "out")
    assert polyad.load("out/fit.nc").loss <= 0.3538995 * (1 + 1e-6)
    assert "2-HBA" in run("calibrate", "out/fit.nc", data, "--variable", "Y")
    assert (1000 * polyad.load("out/calibration.nc").rmsec).round(1).values.tolist() == [
        1.9,
        7.6,
        0.8,
    ]
    run("predict", "out/calibration.nc", data, "-v", "X_standards", "-o", "standards.csv")
    np.testing.assert_allclose(table("standards.csv"), real("fia", "Y_standards"), atol=0.02)


def test_options_give_the_fit_that_python_gives(run, study):
    run(
        "fit",
        "study.nc",
        "-r",
        2,
        "-c",
        "nonneg",
        "-c",
        "emission=unimodal",
        "--weights",
        "W",
        "--seed",
        4,
    )
    constraints = {"sample": "nonneg", "emission": ["nonneg", "unimodal"], "excitation": "nonneg"}
    model = polyad.Parafac(2, constraints=constraints)
    expected = model.fit(study.data, weights=1 / study.data.emission, seed=4)
    assert polyad.load("out/fit.nc").model == model
    assert_same_loadings(polyad.load("out/fit.nc"), expected, 1e-12)
    run("predict", "out/fit.nc", "study.nc", "-o", "scores.csv")
    np.testing.assert_allclose(table("scores.csv"), expected.scores, atol=1e-3)


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_numpy_files_with_selected_cells(run, study, suffix):
    x, y = study.data.values, study.concentrations.values
    if suffix == "npy":
        np.save("x.npy", x), np.save("y.npy", y)
    else:
        np.savez("x.npz", X=x, Y=y), np.savez("y.npz", X=x, Y=y)
    cells = "[data.cells]\n0 = {drop = [3]}\n1 = {step = 2}"
    Path("model.toml").write_text(f"type = 'parafac'\nrank = 2\n{cells}")
    run("fit", f"x.{suffix}", "-m", "model.toml")
    run("calibrate", "out/fit.nc", f"y.{suffix}", "--intercept", "-o", "line.nc")
    run("predict", "line.nc", f"x.{suffix}", "-o", "predicted.csv")
    assert polyad.load("out/fit.nc").labels.shape == (7, 61, 31)
    np.testing.assert_allclose(table("predicted.csv"), y, atol=0.005)
    assert "missing" in run("info", f"x.{suffix}")


def test_labels_stay_text(run, noisy):
    names = ["=1+1", "@x", "$x^{$", "<b>", "-2+3", *"abcdefg"]
    data = xr.DataArray(noisy, {"=$\\x$": names}, ("=$\\x$", "..", "A:b"), "X")
    data.to_netcdf("odd.nc")
    run("fit", "odd.nc", "--rank", 3)
    tables = sorted(path.name for path in Path("out").glob("loadings_*"))
    assert tables == ["loadings_A_b.csv", "loadings__.csv", "loadings__x_.csv"]
    scores = table("out/loadings__x_.csv")
    assert [scores.index.name, *scores.index[:5]] == [
        "'=$\\x$",
        "'=1+1",
        "'@x",
        "$x^{$",
        "<b>",
        "'-2+3",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.nc -r 2", "absent.nc: no such file"),
        ("fit study.nc", "either --rank"),
        ("fit study.nc -r 0", "rank must be"),
        ("fit study.nc -r 2 -v Y", "three or more modes"),
        ("fit study.nc -r 2 -c time=nonneg", "unknown mode 'time'"),
        ("fit study.nc -r 2 --weights Y", "mode 'analyte'"),
        ("fit study.nc -r 2 -o study.nc/out", "not a folder"),
        ("fit study.nc -m study.nc", "cannot be read as a TOML"),
        ("calibrate study.nc study.nc", "no saved fit"),
        ("calibrate fit.nc study.nc -o study.nc", "would be overwritten"),
        ("predict fit.nc study.nc -o study.nc", "must end in .csv"),
        ("predict fit.nc study.nc -v Y", "do not match"),
    ],
)
def test_faults_end_in_one_message_and_write_nothing(run, study, arguments, message):
    polyad.Parafac(2).fit(study.data).save("fit.nc")
    assert message in run(*arguments.split(), fails=True)
    assert sorted(path.name for path in Path().iterdir()) == ["fit.nc", "study.nc"]


def test_a_fault_in_a_real_process_has_no_traceback(tmp_path):
    np.save(tmp_path / "x.npy", np.full((3, 3, 3), np.inf))
    command = [sys.executable, "-m", "polyad", "fit", "x.npy", "-r", "1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "infinite" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_ctrl_c_keeps_the_work_done(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(30, 30, 30)))
    arguments = "-m polyad fit x.npy -r 28 --starts 100 --tol 0 --max-iter 1000000"
    with subprocess.Popen(
        [sys.executable, *arguments.split()],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "Fitting" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert polyad.load(tmp_path / "out" / "interrupted.nc").stop_reason == "interrupted"


def test_help_and_import_load_nothing_heavy():
    check = "import sys, polyad.cli; print({'numpy', 'numba', 'xarray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_every_public_name_exists():
    assert all(hasattr(polyad, name) for name in polyad.__all__)


def test_only_results_are_replaced(run, study):
    Path("mine").mkdir()
    Path("mine/data.nc").write_bytes(Path("study.nc").read_bytes())
    assert "not a result of Polyad" in run("demo", "-o", "mine", fails=True)
    run("demo", "-o", "out")
    Path("out/loadings_mine.csv").write_text("kept")
    run("fit", "study.nc", "-r", 2)
    tables = {path.stem for path in Path("out").glob("*_*.csv")}
    assert tables == {f"loadings_{name}" for name in (*study.data.dims, "mine")}
    assert "not a result" in run(
        "calibrate", "out/fit.nc", "study.nc", "-o", "mine/data.nc", fails=True
    )


def test_named_modes_without_labels_and_weights_by_slab(run, study):
    bare = study.data.drop_vars(study.data.dims)
    y = study.concentrations.drop_vars("sample")
    xr.Dataset({"X": bare, "Y": y, "W": 1 + 0 * bare[0].fillna(0)}).to_netcdf("bare.nc")
    cells = "[data.cells]\nsample = {drop = [4]}\nemission = {step = 2}"
    Path("model.toml").write_text(f"type = 'parafac'\nrank = 2\n{cells}")
    run("fit", "bare.nc", "-m", "model.toml")
    run("calibrate", "out/fit.nc", "bare.nc")
    run("predict", "out/calibration.nc", "bare.nc", "--weights", "W", "-o", "y.csv")
    np.testing.assert_allclose(table("y.csv"), y, atol=0.005)
    weights = np.linspace(1, 2, 121)[None, :, None]
    np.savez("x.npz", X=bare.values, W=weights)
    run("fit", "x.npz", "-r", 2, "--weights", "W", "-v", "X")
    expected = polyad.Parafac(2).fit(bare.values, weights=weights).loss
    assert polyad.load("out/fit.nc").loss == pytest.approx(expected)


def test_prediction_beside_an_interferent(run):
    amounts = np.array([[1, 0], [0.5, 0], [0.2, 0], [0.6, 1.0]])
    study = polyad.simulate.fluorescence(concentrations=amounts)
    xr.Dataset({"X": study.data[:3], "Y": study.concentrations[:3, :1]}).to_netcdf("standards.nc")
    study.data[3:].to_netcdf("new.nc")
    run("fit", "standards.nc", "-r", 1)
    run("calibrate", "out/fit.nc", "standards.nc")
    assert "detection_limit" in run(
        "predict", "out/calibration.nc", "new.nc", "--interferents", 1, "-o", "y.csv"
    )
    assert table("y.csv").iloc[0, 0] == pytest.approx(0.6, abs=0.005)


def test_every_command_has_an_example_and_gives_json(run, study):
    polyad.eem.write_example("eems", 4, shape=(40, 12))
    calls = {
        "demo": [],
        "info": ["study.nc"],
        "fit": ["study.nc", "--rank", 2],
        "rank": ["study.nc", "--ranks", "1-2"],
        "audit": ["study.nc", "--rank", 2, "--starts", 2],
        "calibrate": ["out/fit.nc", "study.nc", "-v", "Y"],
        "predict": ["out/calibration.nc", "study.nc"],
        "report": ["out/fit.nc", "study.nc"],
        "eem": ["eems", "-o", "eems.nc"],
    }
    assert set(calls) == {own.name or own.callback.__name__ for own in app.registered_commands}
    found = {}
    for name, arguments in calls.items():
        assert f"Example: polyad {name}" in run(name, "--help")
        found[name] = json.loads(run(name, *arguments, "--json"), parse_constant=pytest.fail)
        assert all(Path(path).is_file() for path in found[name]["files"])
    assert found["fit"]["loss"] == found["report"]["loss"] == polyad.load("out/fit.nc").loss
    assert found["info"]["arrays"]["X"]["shape"] == dict(study.data.sizes)
    assert (found["rank"]["rank"], found["audit"]["stable"]) == (2, [0, 1])
    predicted = pd.DataFrame(found["predict"]["table"]).set_index("sample")
    np.testing.assert_allclose(
        predicted, study.concentrations, atol=0.02 * predicted.max(axis=None)
    )
    assert len(found["eem"]["samples"]) == 4
