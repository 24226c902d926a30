"""Who can reach a cluster, and what happens when it can make no progress."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Client
from distributed.security import Security

from tngp.inference._runtime import cluster
from tngp.inference._runtime.tasks import run_tasks

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def assert_closed(client, processes):
    """Every port is on loopback, and gives a stranger neither a page nor a connection."""
    listening = [c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {address.ip for address in listening} == {"127.0.0.1"}
    workers = cluster.list_workers(client)
    addresses = [client.scheduler.address, *client.nthreads(), *(w["nanny"] for w in workers)]
    assert all(address.startswith("tls://") for address in addresses)
    services = [client.scheduler_info(), *workers]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for port in (own["services"]["dashboard"] for own in services):
        with pytest.raises(urllib.error.HTTPError, match="404"):
            opener.open(f"http://127.0.0.1:{port}/health", timeout=10)
    with pytest.raises(OSError, match=r"Timed out|TLS|SSL"):
        Client(addresses[0], security=Security.temporary(), timeout=1, set_as_default=False)


def test_the_local_cluster_is_closed_and_says_when_it_is_stuck(monkeypatch):
    before = set(psutil.Process().children(recursive=True))
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    monkeypatch.setattr(cluster, "PATIENCE", 1)
    with (
        dask.config.set({"distributed.worker.memory.pause": 0.001}),
        cluster.local_cluster(1, 10**9) as local,
        Client(local, set_as_default=False) as client,
    ):
        assert_closed(client, set(psutil.Process().children(recursive=True)) - before)
        assert [*client.run(os.getenv, "XLA_PYTHON_CLIENT_PREALLOCATE").values()] == ["false"]
        with pytest.raises(ConnectionError, match=r"paused for lack of memory.*more memory"):
            run_tasks(abs, [-1, -2], client.get_executor())


@pytest.mark.slow
def test_the_manuals_cluster_is_closed(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "cluster.md").read_text()
    _, key, variables, commands = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    with socket.create_server(("127.0.0.1", 0)) as free:
        head = f"127.0.0.1:{free.getsockname()[1]}"
    commands = commands.replace("HEAD:8786", head).replace("NODE", "127.0.0.1")
    commands = commands.replace("--nworkers 8", "--nworkers 1")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = {"env": os.environ | {"HOME": str(tmp_path), "PATH": path}, "text": True}
    printed = subprocess.check_output(["bash", "-c", f"{key}{variables}env"], **shell)
    assert (tmp_path / "tngp.pem").stat().st_mode & 0o077 == 0
    settings = dict(line.split("=", 1) for line in printed.splitlines() if line.startswith("DASK"))
    with contextlib.ExitStack() as stack:
        processes = []
        for line in commands.splitlines()[:2]:
            command = ["bash", "-c", f"{variables}exec {line}"]
            process = subprocess.Popen(command, start_new_session=True, **shell)
            stack.enter_context(process)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
            processes.append(psutil.Process(process.pid))
        tls = dask.config.collect_env(settings)["distributed"]["comm"]["tls"]
        names = {"ca-file": tls["ca_file"], "client.cert": tls["client"]["cert"]}
        stack.enter_context(
            dask.config.set({f"distributed.comm.tls.{k}": v for k, v in names.items()})
        )
        client = stack.enter_context(Client(f"tls://{head}", timeout=60, set_as_default=False))
        client.wait_for_workers(1, timeout=60)
        assert client.submit(abs, -1).result() == 1
        assert_closed(client, [*processes, *processes[1].children(recursive=True)])
