"""Reading a large xlsx and Parquet file, beside pandas. Each read runs in a fresh process."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from processes import apart, peak_gigabytes

from tngp.data._table.reader import read_training


def write(path, count):
    """Eight numbers, a category, a date and the target."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(count, 9)).round(4), columns=[*"abcdefgh", "y"])
    frame["town"] = rng.choice(["north", "south", "east"], count)
    frame["day"] = np.datetime64("2020-01-01") + rng.integers(0, 999, count)
    (frame.to_excel if path.suffix == ".xlsx" else frame.to_parquet)(path, index=False)


def read(path, by):
    start = time.perf_counter()
    if by == "tngp":
        read_training(path, "y")
    else:
        (pd.read_excel if path.suffix == ".xlsx" else pd.read_parquet)(path)
    return time.perf_counter() - start, peak_gigabytes()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, count in (("t.xlsx", 200_000), ("t.parquet", 1_000_000)):
            apart(write, path := Path(folder) / name, count)
            ours, theirs = (apart(read, path, by) for by in ("tngp", "pandas"))
            print(
                f"{name}, {count:,} rows: {ours[0]:.2f} s and {ours[1]:.2f} GB, against pandas' "
                f"{theirs[0]:.2f} s and {theirs[1]:.2f} GB"
            )
