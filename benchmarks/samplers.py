"""Time to a usable posterior: tngp against hand-written NUTS, on the same cores in one run.

Each side's time is the wall time, compilation and warm-up included, until all 16 test values
have a bulk ESS of 2,000 and an R-hat of at most 1.01. docs/benchmarks.md has the method.
"""

import argparse
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro
import plain_nuts
from numpyro.infer import init_to_uniform
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model

from tngp.inference import ConvergenceWarning, fit
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.inference._runtime.container import num_cores
from tngp.models import CPNetwork, Gaussian, MPSHiddenNetwork, NeuralKernelMPS, PureMPS, TreeNetwork

NOISE, CHAINS, BLOCK = 0.03, 4, 50
WARMUP, BASELINE_WARMUP, MOST_DRAWS = 50, 500, 32_000
OPEN = {"boundary": "open", "likelihood": Gaussian(NOISE)}

# Each problem: tngp's model, the hand-written one, and each method's target ratio.
PROBLEMS = {
    "bond 8, open": (PureMPS(5, 8, **OPEN), plain_nuts.pure_open, {"gibbs": 60}),
    "bond 8, periodic": (
        PureMPS(5, 8, likelihood=Gaussian(NOISE)),
        plain_nuts.pure_periodic,
        {"gibbs": 60},
    ),
    "bond 32, open": (PureMPS(5, 32, **OPEN), plain_nuts.pure_open, {"gibbs": 150, "nuts": 10}),
    "bond 2, open": (PureMPS(5, 2, **OPEN), plain_nuts.pure_open, {"auto": 1}),
    "neural kernel": (NeuralKernelMPS(5, 16, 16, **OPEN), plain_nuts.neural_kernel, {"gibbs": 10}),
    "hidden": (MPSHiddenNetwork(5, 16, 16, **OPEN), plain_nuts.hidden, {"gibbs": 10}),
    "cp": (CPNetwork(5, 32, likelihood=Gaussian(NOISE)), plain_nuts.cp, {"gibbs": 30}),
    "tree": (TreeNetwork(5, 8, likelihood=Gaussian(NOISE)), plain_nuts.tree, {"gibbs": 30}),
}


def make_data(model, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(48, 5))
    covariance = np.array(model.limit_kernel()(x[:32], x[:32])) + NOISE**2 * np.eye(32)
    return x[:32], np.linalg.cholesky(covariance) @ rng.normal(size=32), x[32:]


def usable(values):
    rhat, ess = rhat_and_ess(values)
    return rhat.max() <= 1.01 and ess.min() >= 2000


class Stopwatch:
    """Wall time from a cold start, and the part of it that JAX spent tracing and compiling."""

    def __init__(self):
        jax.clear_caches()
        self.spans, self.excluded = [], 0.0
        jax.monitoring.register_event_time_span_listener(self.record)
        self.start = time.perf_counter()

    def record(self, event, start, end, **_):
        if "/compile/" in event:
            self.spans.append((start, end))

    def read(self):
        total, compiling, covered = time.perf_counter() - self.start - self.excluded, 0.0, 0.0
        for start, end in sorted(self.spans):  # Spans nest and overlap, so take their union.
            compiling += max(0.0, end - max(start, covered))
            covered = max(covered, end)
        return np.array([total, total - compiling])


def time_baseline(network, width, data, seed, patience):
    """Default NUTS, compiled once and run from a thread pool: the fastest way on two cores.

    Returns the times and whether it finished. It gives up after `patience` seconds.
    """
    x, y, x_test = data
    watch = Stopwatch()
    model = plain_nuts.regression(network, width, NOISE)
    initialise = transition = None

    @jax.jit
    def start(key):
        nonlocal initialise, transition
        info = initialize_model(key, model, model_args=(x, y), init_strategy=init_to_uniform)
        initialise, transition = hmc(info.potential_fn, algo="NUTS")
        return initialise(info.param_info, BASELINE_WARMUP, trajectory_length=None, rng_key=key)

    @jax.jit
    def advance(state):
        def step(state, _):
            state = transition(state)
            f = numpyro.handlers.substitute(network, state.z)(x_test, width)
            norms = [jax.numpy.linalg.norm(core)[None] for core in state.z.values()]
            return state, jax.numpy.concatenate([f, *norms] if width == 2 else [f])

        return jax.lax.scan(step, state, length=BLOCK)

    states = [start(key) for key in jax.random.split(jax.random.key(seed), CHAINS)]
    compiled, blocks = advance.lower(states[0]).compile(), []

    def run_block(state):
        with jax.enable_x64(True):
            return jax.block_until_ready(compiled(state))

    with ThreadPoolExecutor(num_cores()) as pool:
        while watch.read()[0] < patience:
            states, values = zip(*pool.map(run_block, states), strict=True)
            blocks.append(np.array(values))
            paused, kept = time.perf_counter(), blocks[BASELINE_WARMUP // BLOCK :]
            done = kept and usable(np.concatenate(kept, axis=1))
            watch.excluded += time.perf_counter() - paused
            if done:
                return watch.read(), True
    return watch.read(), False


def time_tngp(model, method, data, seed):
    """Find the shortest usable run, in the baseline's blocks, and then time it from cold."""
    x, y, x_test = data

    def draws(num_samples):
        options = {"num_warmup": WARMUP, "num_samples": num_samples, "progress": False}
        posterior = fit(model, x, y, method, seed=seed, num_chains=CHAINS, **options)
        f = posterior.sample(x_test)
        return (
            np.dstack([f, posterior.sample_stats()["core_norm"]])
            if model.smallest_width == 2
            else f
        )

    length = 1000
    while not usable(pilot := draws(length)):
        length *= 2
        if length > MOST_DRAWS:
            rhat, ess = rhat_and_ess(pilot)
            print(f"  gave up at R-hat {rhat.max():.3f} and ESS {ess.min():.0f}", flush=True)
            return np.full(2, np.inf)  # A ratio of 0.
    thinning = length // pilot.shape[1]
    counts = range(BLOCK, length + 1, BLOCK)
    length = next(count for count in counts if usable(pilot[:, : count // thinning]))
    while True:
        watch = Stopwatch()
        values = draws(length)
        seconds = watch.read()
        if usable(values):
            return seconds
        length += BLOCK


def run_problem(name, patience, num_seeds):
    model, network, targets = PROBLEMS[name]
    ratios, exact = {method: [] for method in targets}, []
    for seed in range(num_seeds):
        data = make_data(model, seed)
        ours = {method: time_tngp(model, method, data, seed) for method in targets}
        needed = [targets[method] * ours[method][0] for method in targets]
        limit = patience * max(filter(np.isfinite, needed), default=1)
        theirs, finished = time_baseline(network, model.smallest_width, data, seed, max(limit, 60))
        exact.append(finished)
        for method, seconds in ours.items():
            ratios[method].append(theirs / seconds)
            print(
                f"  {name}, {method}, seed {seed}: {seconds[0]:.2f} s against "
                f"{'' if finished else 'over '}{theirs[0]:.0f} s, {theirs[0] / seconds[0]:.0f}x",
                flush=True,
            )
    for method, values in ratios.items():
        (total, warm), bound = np.median(values, axis=0), "" if all(exact) else "at least "
        verdict = "met" if total >= targets[method] else "MISSED"
        print(
            f"{name}, {method}: {bound}{total:.0f}x, {bound}{warm:.0f}x without compilation; "
            f"target {targets[method]}x {verdict}",
            flush=True,
        )


def run_svi():
    """SVI's error against a long Gibbs run: each figure is the worst of three data seeds."""
    for bond in (8, 32):
        model, errors = PureMPS(5, bond, **OPEN), {}
        for seed in range(3):
            x, y, x_test = make_data(model, seed)
            truth = fit(model, x, y, "gibbs", num_samples=3000, progress=False).predict(x_test)
            for num_sweeps in (1, 0):
                ours = fit(model, x, y, "svi", num_sweeps=num_sweeps, progress=False).predict(
                    x_test
                )
                gap = np.mean(abs(ours.mean - truth.mean) / truth.std)
                errors.setdefault(num_sweeps, []).append((gap, np.mean(ours.std / truth.std)))
        for num_sweeps, values in errors.items():
            gaps, ratios = np.transpose(values)
            print(
                f"SVI, bond {bond}, num_sweeps={num_sweeps}: mean off by {gaps.max():.2f}, bands "
                f"{ratios.min():.2f} to {ratios.max():.2f}; targets 0.25, and 0.8 to 1.25",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=[*PROBLEMS, "svi"])
    parser.add_argument(
        "--patience",
        type=float,
        default=1.1,
        help="Stop the baseline at this multiple of the target ratio, and report a lower bound. "
        "With inf, it always runs to the end, which takes hours.",
    )
    parser.add_argument("--seeds", type=int, default=3, help="The number of data sets.")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", ConvergenceWarning)  # `usable` is the stricter test.
    for chosen in arguments.only or [*PROBLEMS, "svi"]:
        run_svi() if chosen == "svi" else run_problem(chosen, arguments.patience, arguments.seeds)
