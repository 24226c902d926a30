"""Sweeps against hand-written NUTS on a Bernoulli chain: 5 sites, bond 8 and 2,000 rows.

Each side makes a fixed number of draws. Its rate is the smallest bulk ESS of 16 test values, over
its wall time with compilation and warm-up.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import plain_nuts
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model

from tngp.inference import fit, sample_prior
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.inference._runtime.container import num_cores
from tngp.models import Bernoulli, PureMPS

AMPLITUDE, BOND, CHAINS, DRAWS = 6.0, 8, 4, 500
MODEL = PureMPS(5, BOND, amplitude=AMPLITUDE, boundary="open", likelihood=Bernoulli())


def network(x):
    return AMPLITUDE * plain_nuts.pure_open(x, BOND)


def baseline(x, y, x_test):
    """Default NUTS, compiled once and run from a thread pool."""

    def model():
        numpyro.sample("y", dist.Bernoulli(logits=network(x)), obs=y)

    def chain(key):
        info = initialize_model(key, model)
        initialise, transition = hmc(info.potential_fn, algo="NUTS")

        def step(state, _):
            state = transition(state)
            return state, numpyro.handlers.substitute(network, state.z)(x_test)

        state = initialise(info.param_info, 300, trajectory_length=None, rng_key=key)
        return jax.lax.scan(step, state, length=300 + DRAWS)[1][300:]

    def run(key):
        with jax.enable_x64(True):
            return np.array(compiled(key))

    keys = list(jax.random.split(jax.random.key(0), CHAINS))
    compiled = jax.jit(chain).lower(keys[0]).compile()
    with ThreadPoolExecutor(num_cores()) as pool:
        return np.array(list(pool.map(run, keys)))


def sweeps(x, y, x_test):
    options = {"num_chains": CHAINS, "num_warmup": 100, "num_samples": DRAWS, "progress": False}
    return fit(MODEL, x, y, "gibbs", **options).sample(x_test)


def rate(method, *data):
    start = time.perf_counter()
    with jax.enable_x64(True):
        draws = method(*data)
    seconds, (rhat, ess) = time.perf_counter() - start, rhat_and_ess(draws)
    print(f"{method.__name__}: {seconds:.1f} s, ESS {ess.min():.0f}, R-hat {rhat.max():.3f}")
    return ess.min() / seconds, draws


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, x_test = rng.uniform(size=(2000, 5)), rng.uniform(size=(16, 5))
    y = (rng.logistic(size=2000) < sample_prior(MODEL, x, num_samples=1)[0]).astype(float)
    (ours, f), (theirs, g) = (rate(method, x, y, x_test) for method in (sweeps, baseline))
    apart = abs(f.mean((0, 1)) - g.mean((0, 1))) / g.std((0, 1))
    print(
        f"ratio {ours / theirs:.1f} (target 5); the means differ by {apart.max():.2f} stds at most"
    )
