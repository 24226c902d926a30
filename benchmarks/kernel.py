"""Time and peak memory of `method="kernel"` on the toy curve, each fit in a fresh process."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

from tngp import data
from tngp.inference import fit
from tngp.models import Gaussian, MPSHiddenNetwork, NeuralKernelMPS, PureMPS

OPEN = {"boundary": "open", "likelihood": Gaussian(0.1)}
MODELS = [
    PureMPS(3, 512, amplitude=1.5, **OPEN),
    PureMPS(3, 1_000_000, amplitude=1.5, **OPEN),
    NeuralKernelMPS(3, 2048, 2048, weight_std=3.0, bias_std=1.5, **OPEN),
    MPSHiddenNetwork(3, 2048, 2048, amplitude=3.0, output_bias_std=0.5, **OPEN),
]


def measure(model):
    rows, start = data.curve(), time.perf_counter()
    diagnostics = fit(model, rows.x, rows.y, "kernel", progress=False).diagnostics
    seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, diagnostics


if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        first = None
        for model, (seconds, memory, found) in zip(MODELS, pool.map(measure, MODELS), strict=True):
            first = first or seconds
            print(
                f"{type(model).__name__} at width {model.bond_dim:,}: {seconds:.1f} s, "
                f"{seconds / first:.2f} times the first; {memory:.2f} GB; R-hat {found.rhat:.3f}, "
                f"ESS {found.ess:.0f}, converged {found.converged}",
                flush=True,
            )
