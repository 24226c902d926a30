"""The evidence: its error, whether it finds a rank, and its cost beside the fits."""

import argparse
import dataclasses
import time
import warnings

import numpy as np
import scipy.special
import scipy.stats

from tngp import data, models
from tngp.inference import ConvergenceWarning, fit, log_evidence, sample_prior

NOISE = {"likelihood": models.Gaussian(0.1)}
SMALL = {
    "pure": models.PureMPS(3, 2, amplitude=1.5, **NOISE),
    "neural kernel": models.NeuralKernelMPS(3, 2, weight_std=3.0, bias_std=1.5, **NOISE),
    "hidden": models.MPSHiddenNetwork(3, 2, amplitude=3.0, output_bias_std=0.5, **NOISE),
    "cp": models.CPNetwork(3, 2, amplitude=1.5, **NOISE),
    "tree": models.TreeNetwork(3, 2, amplitude=1.5, **NOISE),
}
WIDTHS = (1, 2, 3, 4, 6)


def run_errors(num_seeds):
    """On four rows, against the likelihood's average over 8,000,000 prior draws."""
    rows = data.curve(4)
    for name, model in SMALL.items():
        draws = (sample_prior(model, rows.x, 10**6, seed=seed) for seed in range(8))
        logs = [scipy.stats.norm(f, 0.1).logpdf(rows.y).sum(1) for f in draws]
        parts = np.exp(scipy.special.logsumexp(logs, 1)) / 10**6
        truth, own_error = np.log(parts.mean()), scipy.stats.sem(parts) / parts.mean()
        runs = [
            log_evidence(model, rows.x, rows.y, seed=s, progress=False) for s in range(num_seeds)
        ]
        values, errors = np.transpose(runs)
        misses = abs(values - truth)
        covered = misses < 2 * np.hypot(errors, own_error)
        print(
            f"{name}: brute force {truth:.2f} ± {own_error:.2f}; "
            f"off by at most {misses.max():.2f}; stated error {errors.mean():.2f}; "
            f"within two errors in {covered.sum()} of {num_seeds}",
            flush=True,
        )


def chain_for(rows):
    """An open chain whose prior has the target's variance, which is 1."""
    model = models.PureMPS(rows.x.shape[1], 1, boundary="open", **NOISE)
    variance = float(np.mean(model.limit_kernel()(rows.x)))
    return dataclasses.replace(model, amplitude=variance**-0.5)


def curve(rows):
    model = chain_for(rows)
    return [log_evidence(model.with_width(w), rows.x, rows.y, progress=False) for w in WIDTHS]


def run_ranks(num_seeds):
    for rank in (2, 3):
        picks = []
        for seed in range(num_seeds):
            found = curve(data.low_rank(8, rank, seed=seed))
            picks.append(WIDTHS[np.argmax([each.value for each in found])])
            print(
                f"  seed {seed}:", *(f"{v:.1f} ± {e:.1f}" for v, e in found), sep="  ", flush=True
            )
        print(
            f"rank {rank}: picked in {picks.count(rank)} of {num_seeds}; picks {picks}", flush=True
        )


def run_cost(_):
    rows = data.low_rank(8, 2, 100)
    start = time.perf_counter()
    for width in WIDTHS:
        fit(chain_for(rows).with_width(width), rows.x, rows.y, progress=False)
    middle = time.perf_counter()
    curve(rows)
    fits, evidence = middle - start, time.perf_counter() - middle
    print(f"Five widths: fits {fits:.0f} s, evidence {evidence:.0f} s, {evidence / fits:.1f} times")


if __name__ == "__main__":
    parts = {"errors": run_errors, "ranks": run_ranks, "cost": run_cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # The errors are printed.
    for part in arguments.only or parts:
        parts[part](arguments.seeds)
