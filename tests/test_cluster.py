"""Fits on a cluster of separate processes on the loopback address."""

import os
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import assert_identical
from typer.testing import CliRunner

import polyad
from polyad.cli import app
from polyad.engine.tasks import run_all
from polyad.simulate import planted


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, scheduler_port=0, **settings) as own:
        yield own


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("cluster") / "data.zarr"
    data = planted((80, 100, 100), 2, noise=0.05).data
    data.rename("X").chunk(mode_0=20).to_zarr(path, consolidated=False)
    return path


def fetched(dask_worker):
    return sum(entry["total"] for entry in dask_worker.transfer_incoming_log)


def test_chunks_stay_on_the_workers_and_losing_one_changes_nothing(cluster, store):
    data, model = da.from_zarr(store / "X"), polyad.Parafac(2)
    with Client(cluster) as client:
        calm = model.fit(data, progress=False)
        assert 0 < sum(client.run(fetched).values()) < data.nbytes / 16
        with pytest.raises(polyad.InputError, match="chunk by chunk"):
            polyad.audit(model, data[:6])
        held, victims = data.persist(), [next(iter(client.run(os.getpid).values()))]

        def kill(*_):
            if victims:
                os.kill(victims.pop(), signal.SIGKILL)

        disturbed = model.fit(held, progress=kill)
    assert not victims
    assert disturbed.loss == calm.loss
    np.testing.assert_array_equal(disturbed.scores, calm.scores)
    assert calm.loss == pytest.approx(model.fit(data.compute()).loss, rel=1e-6)


@pytest.mark.usefixtures("no_pages")
def test_the_command_line_takes_a_scheduler(cluster, store, tmp_path):
    before = cluster.scheduler.n_tasks
    arguments = ["fit", str(store), "-r", "2", "-o", str(tmp_path)]
    result = CliRunner().invoke(app, [*arguments, "--scheduler", cluster.scheduler_address])
    assert result.exit_code == 0, result.output
    assert cluster.scheduler.n_tasks > before
    assert polyad.load(tmp_path / "fit.nc").explained == pytest.approx(0.95, abs=1e-3)


SMALL = planted((16, 14, 12), 3, congruence=0.5, noise=0.1).data
THREE = polyad.Parafac(3)
SPREAD = {
    "starts": lambda: THREE.fit(SMALL, starts=60, init="random"),
    "choose_rank": lambda: polyad.choose_rank(THREE, SMALL, [2, 3, 4]),
    "split_half": lambda: polyad.split_half(THREE, SMALL),
    "cross_validate": lambda: polyad.cross_validate(THREE, SMALL, starts=2),
    "jackknife": lambda: polyad.jackknife(THREE, planted((60, 8, 8), 3, noise=0.1).data),
    "bootstrap": lambda: polyad.bootstrap(THREE, SMALL),
    "audit": lambda: polyad.audit(polyad.Parafac(2), SMALL, within=1, starts=1),
    "find_dependencies": lambda: polyad.find_dependencies(SMALL, 3, starts=2),
}


def executed(dask_worker):
    return dask_worker.state.executed_count


@pytest.mark.parametrize("name", SPREAD)
def test_work_on_data_in_memory_spreads_and_keeps_its_result(cluster, name):
    alone = SPREAD[name]()
    with Client(cluster) as client:
        before = sum(client.run(executed).values())
        assert_identical(SPREAD[name](), alone)
        assert sum(client.run(executed).values()) >= before + 2


def test_data_in_memory_travel_once_for_all_ranks_halves_and_folds(cluster, monkeypatch):
    data, sizes = planted((40, 40, 40), 2, noise=0.1).data, []
    with Client(cluster) as client:
        submit = client.submit

        def measured(function, *arguments, **more):
            sizes.append(
                sum(
                    len(own) if type(own) is bytes else getattr(own, "nbytes", 0)
                    for own in arguments
                )
            )
            return submit(function, *arguments, **more)

        monkeypatch.setattr(client, "submit", measured)
        polyad.choose_rank(THREE, data, range(1, 6))
    assert len(sizes) > 7
    assert data.nbytes < sum(sizes) < 2 * data.nbytes


def test_losing_a_worker_changes_no_start_and_a_checkpoint_needs_no_cluster(cluster, tmp_path):
    options, path = {"starts": 200, "init": "random"}, tmp_path / "run"
    with Client(cluster) as client:
        client.wait_for_workers(2)
        victims, calls = [next(iter(client.run(os.getpid).values()))], []

        def disturb(_, running, __):
            calls.append(running)
            if victims:
                os.kill(victims.pop(), signal.SIGKILL)
            if running == 25:
                raise KeyboardInterrupt

        with pytest.raises(polyad.Interrupted) as stop:
            THREE.fit(SMALL, progress=disturb, checkpoint=path, **options)
    assert calls == list(range(175, 0, -25))
    assert len(stop.value.fit.starts) == 200
    firsts = []
    resumed = THREE.fit(
        SMALL, progress=lambda *own: firsts.append(own[:2]), checkpoint=path, **options
    )
    assert firsts.count((1, 25)) == 1
    assert_identical(resumed, THREE.fit(SMALL, **options))


def test_nothing_waits_for_itself_and_errors_come_back(cluster, tmp_path):
    chunked = SMALL.chunk(mode_0=8)
    alone = THREE.fit(chunked, starts=50)
    with Client(cluster) as client:
        nested = [client.submit(polyad.split_half, THREE, SMALL, pure=False) for _ in range(2)]
        assert all(own.result(timeout=120).passed for own in nested)
        assert_identical(THREE.fit(chunked, starts=50, checkpoint=tmp_path / "run"), alone)
        with pytest.raises(polyad.InputError, match="too few"):
            polyad.choose_rank(THREE, SMALL[:3, :2, :2], [30, 40])


def test_arrays_reach_a_task_and_come_back_as_they_were(cluster):
    whole = np.arange(6000.0).reshape(10, 20, 30)
    views = [whole, whole.T, whole.swapaxes(1, 2) + 0, np.broadcast_to(whole[0, 0, 0], (40, 50))]
    with Client(cluster):
        found = run_all(
            lambda k: (views[k].flags.aligned, views[k].strides, views[k]), [0, 1, 2, 3] * 4
        )
    for view, (aligned, strides, back) in zip(views * 4, found):
        assert (aligned, back.flags.aligned, strides) == (True, True, view.strides)
        np.testing.assert_array_equal(back, view)


def test_polyad_rank_takes_a_scheduler(cluster, tmp_path):
    SMALL.rename("X").to_netcdf(tmp_path / "data.nc", engine="h5netcdf")
    arguments, before = ["rank", str(tmp_path / "data.nc"), "-r", "2-4"], cluster.scheduler.n_tasks
    result = CliRunner().invoke(app, [*arguments, "--scheduler", cluster.scheduler_address])
    assert cluster.scheduler.n_tasks > before
    assert (result.exit_code, result.stdout) == (0, CliRunner().invoke(app, arguments).stdout)
