"""`tngp fit` on Parquet shards of Friedman's first function, with one-core workers of 2 GB.

docs/benchmarks.md has the method. Ten million rows need 0.8 GB of disk.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from distributed import Client
from sklearn.datasets import make_friedman1

from tngp.inference import load
from tngp.inference._runtime.cluster import local_cluster
from tngp.inference._runtime.shards import Shards
from tngp.inference._samplers.runner import State
from tngp.inference._samplers.shards import sweeps as sharded

SHARD_ROWS, MEMORY = 250_000, 2 * 10**9
ENVIRONMENT = dict(os.environ)
"""Starting a cluster adds the workers' settings to this process's."""


def frame(count, seed, noise=1.0):
    x, y = make_friedman1(count, 8, noise=noise, random_state=seed)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def fit(count, folder):
    """The command runs in a process of its own, whose peak memory is read."""
    (shards := folder / str(count)).mkdir()
    for number in range(count // SHARD_ROWS):
        frame(SHARD_ROWS, 1 + number).to_parquet(shards / f"{number:04}.parquet")
    with local_cluster(2, MEMORY) as local:
        command = [sys.executable, "-m", "tngp.cli", "fit", shards, "--target", "y"]
        command += ["--out", folder / "m.nc", "--scheduler", local.scheduler_address]
        start = time.perf_counter()
        client = subprocess.Popen(command, stdout=sys.stderr, env=ENVIRONMENT)
        _, status, usage = os.wait4(client.pid, 0)
        seconds = time.perf_counter() - start
    assert status == 0
    posterior, test = load(folder / "m.nc"), frame(20_000, 0, 0.0)
    error = np.sqrt(np.mean((posterior.predict(test).mean - test.y) ** 2))
    memory = usage.ru_maxrss / 1e6
    print(
        f"{count:,} rows: {seconds:.0f} s, client {memory:.2f} GB, "
        f"bond {posterior.model.bond_dim}, RMSE {error:.4f}",
        flush=True,
    )
    return np.array([seconds, memory])


def passes(posterior, workers, count=2_000_000):
    """The seconds of one pass for each core in turn, with one of the fit's draws for each chain."""
    model, state = (
        posterior.model,
        State(*jax.tree.map(lambda v: v[:, -1], posterior.draws[:2]), np.zeros(0), {}),
    )

    def blocks(number, _):
        rows = frame(SHARD_ROWS, 1 + number)
        x = posterior._on_knots(posterior.read_inputs(rows))
        return sharded.Block.all_of(x, rows.y.to_numpy(), model.likelihood)

    with local_cluster(workers, MEMORY) as local, Client(local) as client:
        shards = Shards.of(range(count // SHARD_ROWS), client.get_executor()).map(blocks).kept()
        requests = [sharded.Request(model, state, None, 0, site) for site in range(model.num_sites)]
        sharded.total(shards, sharded.block_sums, requests[0])
        start = time.perf_counter()
        sums = [sharded.total(shards, sharded.block_sums, request) for request in requests]
        seconds = (time.perf_counter() - start) / len(requests)
    each = seconds * workers / count / len(sums[0].log_likelihood)
    sizes = len(pickle.dumps(requests[0])), np.mean([len(pickle.dumps(own)) for own in sums])
    print(
        f"{workers} worker(s): {1e6 * each:.2f} µs for each row and chain in a pass; "
        f"{sizes[0]:,} bytes out, {sizes[1]:,.0f} back",
        flush=True,
    )
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    with tempfile.TemporaryDirectory() as name:
        found = [fit(count, Path(name)) for count in parser.parse_args().rows]
        print("last over first: time {:.1f}, client's memory {:.2f}".format(*found[-1] / found[0]))
        one, two = (passes(load(Path(name) / "m.nc"), workers) for workers in (1, 2))
        print(f"two workers are {one / two:.2f} times as fast as one")
