"""The time of `explain` at 20 columns, and exact Shapley values against permutation sampling.

The sampler evaluates the same model's mean alone, in large batches. It stops when its error, as a
root mean square over columns, is 1% of the exact values'.
"""

import time

import numpy as np
from sklearn.datasets import make_friedman1

from tngp.inference import explain
from tngp.inference.estimator import MPSRegressor

BATCH = 200


def sampled(mean, row, marginals, rng):
    """Each permutation's estimate, from one row of independent columns."""
    others = np.array([rng.choice(m.values, BATCH, p=m.weights) for m in marginals]).T
    places = rng.permuted(np.tile(np.arange(len(row)), (BATCH, 1)), axis=1)
    known = places[:, None] < np.arange(len(row) + 1)[:, None]
    path = mean(np.where(known, row, others[:, None]).reshape(-1, len(row))).reshape(BATCH, -1)
    return np.take_along_axis(np.diff(path), places, 1)


if __name__ == "__main__":
    x, y = make_friedman1(1000, 20, noise=1.0, random_state=0)
    posterior = MPSRegressor().fit(x, y).posterior_
    start, result = time.perf_counter(), explain(posterior)
    print(f"explain: {time.perf_counter() - start:.1f} s (target 20)")
    start, exact = time.perf_counter(), result.shapley(x[:100])
    ours = (time.perf_counter() - start) / 100

    gp, rng = posterior.gps[0], np.random.default_rng(0)
    rows, (coefficients,) = gp.expansion(0)

    def mean(new):
        f = coefficients @ gp.kernel.between(*gp.kernel.locate(rows, new))
        return posterior.table.likelihood.to_explained_scale(f)

    start, counts = time.perf_counter(), []
    for row, values in zip(x[:3], exact[:3], strict=True):
        found = sampled(mean, row, result._marginals, rng)
        while np.linalg.norm(found.mean(0) - values) > 0.01 * np.linalg.norm(values):
            found = np.r_[found, sampled(mean, row, result._marginals, rng)]
        counts.append(len(found))
    theirs = (time.perf_counter() - start) / 3 / 2  # As if it had used both cores.
    print(
        f"a row's Shapley values: {ours * 1e3:.2f} ms, against {theirs:.1f} s for {counts} "
        f"permutations: {theirs / ours:,.0f} times (target 50)"
    )
