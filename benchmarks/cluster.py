"""`tngp fit` on Parquet shards of Friedman's first function, with a worker for each core.

docs/benchmarks.md has the method. Ten million rows need 0.8 GB of disk.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn.datasets import make_friedman1

from tngp.inference import load

SHARD_ROWS = 250_000


def frame(count, seed, noise=1.0):
    x, y = make_friedman1(count, 8, noise=noise, random_state=seed)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def fit(python, folder):
    """The seconds, the peak memory of the client and of all the processes, and the error."""
    command = [python, "-m", "tngp.cli", "fit", "rows", "--target", "y", "--out", "m.nc"]
    start, peaks = time.perf_counter(), np.zeros(2)
    client = psutil.Popen(command, cwd=folder, stdout=sys.stderr)
    while client.poll() is None:
        with contextlib.suppress(psutil.Error):
            sizes = [own.memory_info().rss for own in (client, *client.children(recursive=True))]
            peaks = np.maximum(peaks, [sizes[0], sum(sizes)])
            client.wait(0.25)
    seconds = time.perf_counter() - start
    posterior, test = load(folder / "m.nc"), frame(20_000, 0, 0.0)
    (folder / "m.nc").unlink()
    error = np.sqrt(np.mean((posterior.predict(test).mean - test.y) ** 2))
    print(
        f"{python}: {seconds:.0f} s, client {peaks[0] / 1e9:.2f} GB, in all {peaks[1] / 1e9:.2f} "
        f"GB, bond {posterior.model.bond_dim}, RMSE {error:.4f}",
        flush=True,
    )
    return np.r_[seconds, peaks, error]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000_000], help="Over 5,000,000.")
    parser.add_argument("--against", metavar="PYTHON", help="That of another release.")
    arguments = parser.parse_args()
    for count in arguments.rows:
        print(f"{count:,} rows", flush=True)
        with tempfile.TemporaryDirectory() as name:
            (shards := Path(name, "rows")).mkdir()
            for number in range(count // SHARD_ROWS):
                frame(SHARD_ROWS, 1 + number).to_parquet(shards / f"{number:04}.parquet")
            ours = fit(sys.executable, Path(name))
            if arguments.against:
                ratios = ours / fit(arguments.against, Path(name))
                print(
                    "Ratios: time {:.2f}, client {:.2f}, in all {:.2f}, RMSE {:.2f}".format(*ratios)
                )
