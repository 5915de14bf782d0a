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
            polyad.split_half(model, data[:6])
        held, victims = data.persist(), [next(iter(client.run(os.getpid).values()))]

        def kill(*_):
            if victims:
                os.kill(victims.pop(), signal.SIGKILL)

        disturbed = model.fit(held, progress=kill)
    assert not victims
    assert disturbed.loss == calm.loss
    np.testing.assert_array_equal(disturbed.scores, calm.scores)
    assert calm.loss == pytest.approx(model.fit(data.compute()).loss, rel=1e-6)


def test_the_command_line_takes_a_scheduler(cluster, store, tmp_path):
    before = cluster.scheduler.n_tasks
    arguments = ["fit", str(store), "-r", "2", "-o", str(tmp_path)]
    result = CliRunner().invoke(app, [*arguments, "--scheduler", cluster.scheduler_address])
    assert result.exit_code == 0, result.output
    assert cluster.scheduler.n_tasks > before
    assert polyad.load(tmp_path / "fit.nc").explained == pytest.approx(0.95, abs=1e-3)
