"""Prior draws from an open chain: the Wishart chain against NumPyro drawing the weights."""

import timeit

import jax
import numpy as np
from numpyro.infer import Predictive

from tngp.inference import sample_prior
from tngp.models import PureMPS

DRAWS = 2000


def best_time(function, repeats):
    function()  # Compiles, if there is anything to compile.
    return min(timeit.repeat(function, number=1, repeat=repeats))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    x = np.random.default_rng(0).uniform(size=(16, 5))
    model, huge = PureMPS(5, 256, boundary="open"), PureMPS(5, 1_000_000, boundary="open")
    predictive = Predictive(model, num_samples=DRAWS, return_sites=["f"])
    weights = jax.jit(lambda key: predictive(key, x)["f"]).lower(jax.random.key(0)).compile()
    baseline = timeit.timeit(lambda: weights(jax.random.key(0)).block_until_ready(), number=1)
    ours = best_time(lambda: sample_prior(model, x, DRAWS), 10)
    widest = best_time(lambda: sample_prior(huge, x, DRAWS), 10)
    print(f"bond 256: {ours:.4f} s against {baseline:.1f} s, {baseline / ours:.0f}x (target 100x)")
    print(f"bond 1,000,000: {widest / ours:.2f} times as long as bond 256 (target 1.5)")
