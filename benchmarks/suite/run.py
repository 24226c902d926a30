"""The default fit of this checkout, over another installed release's or CatBoost's.

docs/benchmarks.md has the method.
"""

import argparse
import json
import os
import queue
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from cases import Case, check_cases, large_cases, main_cases, simulated_cases

PARTS = {
    "main": main_cases,
    "truths": lambda _: simulated_cases(),
    "large": large_cases,
    "check": check_cases,
}
RATIOS = ["RMSE", "interval score", "log loss", "error to the mean", "seconds", "peak bytes"]
MUCH_WORSE = 1.15


class Release:
    """An interpreter, and a file of the measures that it has given so far."""

    def __init__(self, python, path, folder, settings):
        self.command = [python, Path(__file__).with_name("measure.py"), folder]
        self.path, self.settings = path, settings
        lines = path.read_text().splitlines() if path.exists() else []
        self.found = {Case(*case): measures for case, measures in map(json.loads, lines)}

    def measure(self, cases, cores, apart):
        """Each core has a process. `apart` gives each case a new one, for its peak memory."""
        waiting = queue.SimpleQueue()
        for case in [*(c for c in cases if c not in self.found), *[None] * len(cores)]:
            waiting.put(case)
        with ThreadPoolExecutor(len(cores)) as pool:
            list(pool.map(lambda core: self._work(core, waiting, apart), cores))
        table = pd.DataFrame([self.found[case] for case in cases])
        return table.set_axis(pd.MultiIndex.from_tuples(cases, names=Case._fields))

    def _work(self, core, waiting, apart):
        case = waiting.get()
        while case:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            with subprocess.Popen(self.command, **pipes) as process:
                if hasattr(os, "sched_setaffinity"):
                    os.sched_setaffinity(process.pid, [core])
                while case:
                    self._ask(process, case)
                    case = waiting.get()
                    if apart:
                        break

    def _ask(self, process, case):
        print(json.dumps([case, self.settings]), file=process.stdin, flush=True)
        if not (answer := process.stdout.readline()):
            raise RuntimeError(f"{self.command[0]} failed on {case}.")
        self.found[case] = json.loads(answer)
        with self.path.open("a") as file:
            print(json.dumps([case, self.found[case]]), file=file)


def summary(logs):
    """Geometric means. A table's splits and sizes are not independent, so tables give the error."""
    found = {}
    for name, values in logs.items():
        if len(values := values.dropna()):
            totals = (values - values.mean()).groupby("table").sum()
            mean, error = np.exp(values.mean()), np.sqrt((totals**2).sum()) / len(values)
            found[name] = f"{mean:.3f} ± {mean * error:.3f}"
    return pd.Series(found)


def report(ours, theirs, apart):
    names = ours.columns.intersection(theirs.columns).intersection(RATIOS[: None if apart else -1])
    logs = np.log(ours[names] / theirs[names])
    sizes = {f"{rows:,} rows": summary(part) for rows, part in logs.groupby("rows")}
    print(pd.DataFrame(({} if apart else sizes) | {"all": summary(logs)}).fillna("").to_string())
    ratios = np.exp(logs.groupby(["table", "rows"]).mean())
    is_worse = (ratios.filter(RATIOS[:4]) > MUCH_WORSE).any(axis=1)
    shown = ratios if apart else ratios[is_worse]
    print(f"\n{'Each table' if apart else 'Much worse'}:\n{shown.round(3).to_string(na_rep='')}")


def describe(label, found):
    print(f"\n{label}: {found['seconds'].sum():,.0f} s, {found['converged'].mean():.0%} converged")
    if "band" in found:
        covers = found.dropna(subset="band")[["cover", "band"]]
        table = covers.groupby("rows").mean().T.assign(all=covers.mean())
        print(f"Of the simulated truths:\n{table.round(3).to_string()}")
    if "refusal" in found:
        print(found["refusal"].dropna().to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="It holds uci/, tables/ and the others.")
    parser.add_argument("--part", choices=PARTS, default="main")
    parser.add_argument("--only", default="", help="A pattern for TABLE:ROWS:SEED.")
    parser.add_argument("--settings", type=json.loads, default={}, help="The estimators', as JSON.")
    parser.add_argument("--out", type=Path, required=True, help="A run goes on from this file.")
    parser.add_argument("--against", nargs=2, metavar=("PYTHON", "OUT"), help='Or "catboost".')
    parser.add_argument("--cores", type=int, nargs="+", default=[0, 1])
    arguments = parser.parse_args()
    cases = PARTS[arguments.part](arguments.folder)
    cases = [case for case in cases if re.search(arguments.only, ":".join(map(str, case)))]
    apart, shared = arguments.part == "large", (arguments.folder, arguments.settings)
    ours = Release(sys.executable, arguments.out, *shared).measure(cases, arguments.cores, apart)
    describe("This checkout", ours)
    if arguments.against:
        other, path = arguments.against
        if other == "catboost":
            release = Release(sys.executable, Path(path), arguments.folder, other)
        else:
            release = Release(other, Path(path), *shared)
        theirs = release.measure(cases, arguments.cores, apart)
        if other != "catboost":
            describe("The other release", theirs)
        print()
        report(ours, theirs, apart)
