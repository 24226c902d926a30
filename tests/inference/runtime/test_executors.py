"""A real Dask cluster, in other processes on loopback, gives the draws of a local run."""

import contextlib
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from typer.testing import CliRunner

from tngp import data
from tngp.cli import app
from tngp.inference import fit, load
from tngp.inference._runtime import cluster
from tngp.models import Gaussian, MPSHiddenNetwork, PureMPS

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
SHORT = ["--warmup", "20", "--samples", "20", "--chains", "2"]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(n_workers=2, **options) as local, Client(local) as client:
        yield client


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (PureMPS(3, 2, likelihood=Gaussian(0.1)), "gibbs"),
        (PureMPS(3, 8, boundary="open"), "gibbs"),
        pytest.param(PureMPS(3, 2), "nuts", marks=pytest.mark.slow),
        (PureMPS(3, 2, boundary="open"), "gibbs"),
        pytest.param(PureMPS(3, 99, boundary="open"), "kernel", marks=pytest.mark.slow),
        pytest.param(PureMPS(3, 2), "svi", marks=pytest.mark.slow),
        pytest.param(MPSHiddenNetwork(3, 2, 3), "gibbs", marks=pytest.mark.slow),
    ],
)
def test_chains(model, method, client):
    rows, before = data.curve(), tasks_run(client)
    options = {"num_chains": 3, "num_warmup": 20, "num_samples": 20, "progress": False}
    local, remote = (
        fit(model, rows.x, rows.y, method, executor=executor, **options).sample(rows.x_test)
        for executor in (None, client.get_executor())
    )
    np.testing.assert_array_equal(remote, local)
    assert tasks_run(client) == before + 3


@pytest.mark.slow
def test_the_commands_with_a_scheduler(client, tmp_path):
    rows, before = data.surface(200), tasks_run(client)
    pd.DataFrame(rows.x, columns=["a", "b"]).assign(y=rows.y).to_csv(
        tmp_path / "t.csv", index=False
    )
    results = []
    for extra in ([], ["--scheduler", client.scheduler.address]):
        fitting = ["fit", tmp_path / "t.csv", "--target", "y", "--out", tmp_path / "m.nc"]
        comparing = ["compare", "--method", "gibbs", "--widths", "2,4", "--out", tmp_path]
        for command in ([*fitting, "--holdout", "0", "--bond-dim", "2"], comparing):
            arguments = [*map(str, command), *SHORT, *extra]
            assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
        gaps = [f["mean_gap"] for f in json.loads((tmp_path / "summary.json").read_text())["fits"]]
        results.append((load(tmp_path / "m.nc").sample(rows.x_test), gaps))
    np.testing.assert_equal(*results)
    assert tasks_run(client) == before + 8  # Four folds, two chains and two widths.


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("worker", "lost its last worker, and none joined within 2 s"),
        ("scheduler", "scheduler has gone"),
    ],
)
def test_a_cluster_that_goes_away_is_reported_as_that(loss, message, monkeypatch, tmp_path):
    def start(*arguments):
        shared = ["--scheduler-file", tmp_path / "address", "--host", "127.0.0.1"]
        shared += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *shared]
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(process.kill)
        return process

    def lose_it(watch, future, result=cluster.Watch.result):
        if watch.client:
            processes[loss].kill()
        return result(watch, future)

    monkeypatch.setattr(cluster, "PATIENCE", 2)
    monkeypatch.setattr(cluster.Watch, "result", lose_it)
    with contextlib.ExitStack() as stack:
        processes = {
            "scheduler": start("scheduler", "--port", "0"),
            "worker": start("worker", "--no-nanny"),
        }
        with Client(scheduler_file=tmp_path / "address", set_as_default=False) as own:
            own.wait_for_workers(1, timeout=60)
            address = own.scheduler.address
        arguments = ["compare", "--widths", "2", "--out", str(tmp_path), "--scheduler", address]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 2
    assert message in result.stderr.splitlines()[-1]
    assert "version" not in result.stderr


def test_a_cluster_that_scaled_to_nothing_between_two_fits_is_waited_for(monkeypatch):
    counts, waits = iter([1, 1, 0, 0, 0, 0]), iter([False, True, False, False, False, True])
    worker = {"status": "running", "metrics": {}}
    monkeypatch.setattr(cluster, "PATIENCE", 0)
    monkeypatch.setattr(cluster, "list_workers", lambda _: [worker] * next(counts))

    class Queued:
        def done(self):
            return False

        def result(self, timeout):
            if next(waits):
                return "ready"
            raise TimeoutError

    assert [cluster.Watch("client").result(Queued()) for _ in range(2)] == ["ready"] * 2
