"""An interrupted run goes on from its checkpoint, to the result that it would have had."""

import subprocess
import sys
import zipfile
from contextlib import suppress

import dask.array as da
import numpy as np
import pytest
from helpers import assert_identical
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from threadpoolctl import threadpool_info, threadpool_limits
from typer.testing import CliRunner

import polyad
from polyad import InputError, OptimalScaling, Parafac
from polyad.cli import app
from polyad.engine import Point, journal, loop, tasks
from polyad.engine.packing import pack, unpack
from polyad.models import resuming
from polyad.simulate import chromatograms, planted

DATA = planted((12, 11, 10), 3, congruence=0.6, noise=0.1).data
GAPS = DATA.where(np.random.default_rng(0).random(DATA.shape) > 0.1)
RATINGS = DATA.copy(data=np.digitize(DATA, np.quantile(DATA, [0.25, 0.5, 0.75])))
PEAKS = chromatograms(4, peaks=2).data[:, ::2, :8]
TIMES = np.linspace(0, 5, 20)[:, None]
REACTION = np.hstack([np.exp(-TIMES), 1 - np.exp(-TIMES)]) @ abs(DATA.values[0, :2])
REACTION += 1e-3 * np.random.default_rng(0).standard_normal(REACTION.shape)
SHORT = {"starts": 3, "max_iter": 30}
CASES = {
    "parafac": (Parafac(3), DATA, {}),
    "gaps": (Parafac(4, preprocess=[polyad.Center(across=0)]), GAPS, {"starts": 3}),
    "revived": (Parafac(5, constraints="nonneg"), DATA, {**SHORT, "init": "random"}),
    "many starts": (Parafac(3), DATA, {"starts": 50, "init": "random"}),
    "int2": (Parafac(3, algorithm="int2"), DATA, SHORT),
    "paralind": (polyad.Paralind({0: polyad.groups([2, 1])}), DATA, SHORT),
    "tucker": (polyad.Tucker({0: 2, 1: 3, 2: 4}), GAPS, SHORT),
    "tucker nonneg": (polyad.Tucker({0: 2, 1: 3}, constraints="nonneg"), DATA, SHORT),
    "paratuck2": (polyad.Paratuck2((2, 2)), DATA, SHORT),
    "parafac2": (polyad.Parafac2(2), PEAKS, SHORT),
    "parafac2 nonneg": (polyad.Parafac2(2, constraints="nonneg"), PEAKS, SHORT),
    "mcr": (polyad.Mcr(2), [run[k:] for k, run in enumerate(PEAKS.values)], SHORT),
    "kinetics": (
        polyad.Mcr(2, kinetics=polyad.Kinetics("A -> B", initial={"A": 1})),
        REACTION,
        SHORT,
    ),
    "shifted": (polyad.Shifted(2, along=1, by=0), PEAKS, {"starts": 1, "max_iter": 8}),
    "offsets": (Parafac(2, offsets=[(1,)]), DATA, SHORT),
    "offsets and gaps": (Parafac(2, offsets=[(0,), (1, 2)]), GAPS, SHORT),
    "ordinal": (
        Parafac(2, offsets=[(2,)], scaling=OptimalScaling("ordinal", within=1)),
        RATINGS,
        SHORT,
    ),
    "streamed": (Parafac(3), DATA.chunk(mode_0=6), {}),
    "streamed tucker": (polyad.Tucker({0: 2, 1: 3, 2: 3}), DATA.chunk(mode_0=6), SHORT),
    "streamed parafac2": (polyad.Parafac2(2), PEAKS.chunk(), {"starts": 1, "max_iter": 8}),
    "streamed gaps": (Parafac(2), GAPS.chunk(mode_0=6), {"starts": 2, "max_iter": 5}),
}


class Stop(Exception):
    pass


class Steps:
    """A progress function that counts its calls, and fails at one of them."""

    def __init__(self, fatal=None, error=Stop):
        self.count, self.fatal, self.error = 0, fatal, error

    def __call__(self, *_):
        if self.count == self.fatal:
            raise self.error
        self.count += 1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


@pytest.fixture
def steps(monkeypatch):
    """Counts the steps of every loop, and can fail in the middle of one."""
    counter, step = Steps(), loop._Run._step
    monkeypatch.setattr(loop._Run, "_step", lambda run: (step(run), counter()))
    return counter


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
@pytest.mark.parametrize("case", CASES)
def test_a_fit_resumes_to_the_same_digits_and_repeats_no_step(case, path):
    model, data, options = CASES[case]
    whole, taken = Steps(), 0
    expected = model.fit(data, progress=whole, **options)
    for error in Stop, KeyboardInterrupt, Stop:
        part = Steps(max(whole.count // 4, 1), error)
        with pytest.raises(error) if taken < whole.count - 1 else suppress(error):
            model.fit(data, progress=part, checkpoint=path, **options)
        taken += part.count
    assert_identical(
        model.fit(data, progress=(rest := Steps()), checkpoint=path, **options), expected
    )
    assert 0 < taken + rest.count == whole.count
    assert_identical(model.fit(data, progress=Steps(0), checkpoint=path, **options), expected)


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
@pytest.mark.parametrize("case", ["parafac", "many starts", "parafac2", "ordinal"])
def test_ctrl_c_within_a_step_loses_only_the_time_since_the_last_snapshot(
    case, path, steps, monkeypatch
):
    model, data, options = CASES[case]
    expected, whole = model.fit(data, **options), steps.count
    monkeypatch.setattr(journal.Part, "due", property(lambda _: steps.count % 3 == 0))
    steps.count, steps.fatal, steps.error = 0, 2 * whole // 3, KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        model.fit(data, checkpoint=path, **options)
    steps.fatal = None
    assert_identical(model.fit(data, checkpoint=path, **options), expected)
    assert whole <= steps.count <= whole + 2


def test_a_killed_process_leaves_a_checkpoint_and_dask_was_never_imported(path):
    script = """if 1:
        import os, sys, time, numpy, polyad
        def progress(step, *_):
            time.sleep(0.6 * (step == 1))
            if step == 3:
                os._exit(3 + bool({"dask", "distributed"} & sys.modules.keys()))
        polyad.Parafac(3).fit(numpy.load(sys.argv[1]), progress=progress, checkpoint=sys.argv[2])
    """
    np.save(file := path.with_suffix(".npy"), DATA)
    assert subprocess.run([sys.executable, "-c", script, file, path]).returncode == 3
    seen = []
    fit = Parafac(3).fit(DATA.values, progress=lambda step, *_: seen.append(step), checkpoint=path)
    assert seen[0] >= 2
    assert_identical(fit, Parafac(3).fit(DATA.values))


def test_a_streamed_fit_pays_one_pass_for_the_fingerprint_and_none_for_finished_work(path):
    reads = []
    data = da.from_array(DATA.values, (12, 11, 10)).map_blocks(
        lambda chunk: (reads.append(1), chunk)[1], meta=DATA.values
    )

    def passes(**more):
        reads.clear()
        Parafac(3).fit(data, **more)
        return len(reads)

    plain = passes()
    assert passes(checkpoint=path) == plain + 1
    assert passes(checkpoint=path) <= 3 < plain


RUNS = {
    "choose_rank": lambda **more: polyad.choose_rank(Parafac(1), DATA, [2, 3, 4], **more),
    "hull": lambda **more: polyad.choose_rank(polyad.Tucker({0: 2, 1: 2, 2: 2}), DATA, **more),
    "split_half": lambda **more: polyad.split_half(Parafac(3), DATA, method="s4c6t3", **more),
    "cross_validate": lambda **more: polyad.cross_validate(Parafac(2), GAPS, starts=2, **more),
    "jackknife": lambda **more: polyad.jackknife(
        Parafac(3, preprocess=[polyad.Center(across=0)]), GAPS, starts=2, **more
    ),
    "bootstrap": lambda **more: polyad.bootstrap(Parafac(3), DATA, **more),
}


@pytest.mark.parametrize("name", RUNS)
def test_resampling_resumes_with_any_number_of_workers(name, path, steps):
    expected, whole = RUNS[name](), steps.count
    steps.count, steps.fatal = 0, 4 * whole // 5
    with pytest.raises(Stop):
        RUNS[name](checkpoint=path)
    steps.count, steps.fatal = 0, None
    assert_identical(RUNS[name](checkpoint=path, workers=2), expected)
    assert 0 < steps.count < whole / 2
    steps.count = 0
    assert_identical(RUNS[name](checkpoint=path), expected)
    assert steps.count == 0


def changed_cell(data):
    values = data.values.copy()
    values[7, 3, 2] = np.nextafter(values[7, 3, 2], 9)
    return data.copy(data=values)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"data": changed_cell(DATA)}, "other data: at least one cell"),
        ({"data": DATA[::-1].assign_coords(DATA.coords)}, "other data"),
        ({"data": DATA[1:]}, "other data"),
        ({"data": DATA.assign_coords(mode_1=np.arange(11.0) ** 2)}, "labels differ"),
        ({"data": DATA.chunk(mode_0=6)}, "held in another way"),
        ({"weights": np.arange(1.0, 13)[:, None, None]}, "other weights"),
        ({"model": Parafac(2)}, "another model"),
        ({"model": Parafac(3, constraints="nonneg")}, "another model"),
        ({"seed": 1}, "other options"),
        ({"init": "random"}, "another start"),
        ({"init": {0: np.ones((12, 3))}}, "another start"),
    ],
)
def test_a_checkpoint_of_another_fit_is_refused_untouched(other, message, path, steps):
    Parafac(3).fit(DATA, checkpoint=path)
    before, other, steps.fatal = path.read_bytes(), {"data": DATA, **other}, steps.count
    with pytest.raises(InputError, match=message):
        other.pop("model", Parafac(3)).fit(**other, checkpoint=path)
    assert path.read_bytes() == before


def test_other_chunked_data_functions_and_versions_are_refused(path, monkeypatch):
    Parafac(3).fit(DATA.chunk(mode_0=6), checkpoint=path)
    with pytest.raises(InputError, match="at least one cell"):
        Parafac(3).fit(changed_cell(DATA).chunk(mode_0=6), checkpoint=path)
    with pytest.raises(InputError, match=r"another function \(fit, not bootstrap\)"):
        polyad.bootstrap(Parafac(3), DATA, checkpoint=path)
    monkeypatch.setattr(resuming, "__version__", "99")
    with pytest.raises(InputError, match="another version"):
        Parafac(3).fit(DATA.chunk(mode_0=6), checkpoint=path)


def test_what_is_no_checkpoint_is_refused_untouched(path):
    Parafac(3).fit(DATA, checkpoint=path)
    whole = path.read_bytes()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "mine")
    at = whole.index(b"dataclass")
    for content in (
        b"",
        b"my notes",
        path.read_bytes(),
        whole[:-99],
        whole[:at] + b"D" + whole[at + 1 :],
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match="checkpoint"):
            Parafac(3).fit(DATA, checkpoint=path, progress=Steps(0))
        assert path.read_bytes() == content
    for bad, message in (path.parent, "folder"), (True, "path of a file"):
        with pytest.raises(InputError, match=message):
            Parafac(3).fit(DATA, checkpoint=bad)


def test_a_refused_call_leaves_no_file_to_refuse_its_correction(path):
    with pytest.raises(InputError, match="init must be"):
        Parafac(3).fit(DATA, init="rnadom", checkpoint=path)
    assert not path.exists()


def test_a_failed_write_leaves_the_last_checkpoint(path, monkeypatch):
    with pytest.raises(Stop):
        Parafac(3).fit(DATA, checkpoint=path, progress=Steps(2))
    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", Steps(0, OSError))
    with pytest.raises(OSError):
        Parafac(3).fit(DATA, checkpoint=path)
    assert [(own, own.read_bytes()) for own in path.parent.iterdir()] == [(path, before)]


@pytest.mark.parametrize("command", [["fit", "-r", "3"], ["rank", "-r", "2-3"]])
@pytest.mark.usefixtures("no_pages")
def test_the_commands_take_a_checkpoint(command, path, steps):
    DATA.to_dataset(name="X").to_netcdf(file := path.with_suffix(".nc"), engine="h5netcdf")
    arguments = [*command, str(file), "--checkpoint", str(path)]
    arguments += ["-o", str(path.parent)] * (command[0] == "fit")
    first = CliRunner().invoke(app, arguments)
    steps.fatal = steps.count
    again = CliRunner().invoke(app, arguments)
    assert (first.exit_code, again.exit_code, again.stdout) == (0, 0, first.stdout)


@given(
    arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=2)), st.data()
)
def test_packing_keeps_every_bit_and_the_order_in_memory(array, data):
    array = array.transpose(data.draw(st.permutations(range(array.ndim))))
    back = unpack(pack({1: [array]}), [], {})[1][0]
    assert (back.dtype, back.strides, back.tobytes()) == (
        array.dtype,
        array.strides,
        array.tobytes(),
    )


def test_unpacking_makes_only_the_expected_classes():
    packed = pack(Point((), 1.0, 2.0, 3.0))
    assert unpack(packed, [Point], {}).sizes == 3.0
    with pytest.raises(KeyError):
        unpack(packed, [], {})


def test_blas_has_the_same_share_of_the_cores_for_any_number_of_workers(monkeypatch):
    def threads(_):
        return min(own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas")

    monkeypatch.setattr(tasks, "cores", lambda: 2)
    with threadpool_limits(2):
        assert [tasks.run_all(threads, "ab", workers) for workers in (1, 2)] == [[1, 1]] * 2
        assert tasks.run_all(threads, "a", 2) == [threads(None)]
