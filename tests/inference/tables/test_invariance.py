"""A fit depends on what the table says, and not on how it is written."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tngp.inference.estimator import MPSClassifier, MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
NUM_NEW = 100
KINDS = {
    "few rows": (30, MPSRegressor),
    "limit": (150, functools.partial(MPSRegressor, np.inf)),
    "classes": (150, functools.partial(MPSClassifier, np.inf)),
    "default": (200, MPSRegressor),
}


def table(kind):
    """New rows come first."""
    count, rng = KINDS[kind][0] + NUM_NEW, np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.uniform(size=count), "b": rng.lognormal(size=count)})
    codes = rng.integers(0, 4, (2, count))
    x["g"], x["h"] = np.array(list("pqrs"))[codes]
    y = np.sin(4 * x["a"]) * (codes[0] - 1) + np.log(x["b"]) / 2 + rng.normal(codes[1] / 2, 0.3)
    return x, (y > 1).to_numpy() if kind == "classes" else y.to_numpy()


def fitted(kind, x, y):
    model = KINDS[kind][1]().fit(x[NUM_NEW:], y[NUM_NEW:])
    return model.posterior_.predict(x[:NUM_NEW]), model.diagnostics_.monte_carlo_error


@functools.cache
def as_written(kind):
    return fitted(kind, *table(kind))


def rename(x, y, rng):
    names = {name: dict(zip("pqrs", rng.permutation(list("wxyz")), strict=True)) for name in "gh"}
    return x.replace(names), y, 1


def reorder_rows(x, y, rng):
    order = np.r_[:NUM_NEW, NUM_NEW + rng.permutation(len(y) - NUM_NEW)]
    return x.iloc[order], y[order], 1


def reorder_columns(x, y, rng):
    return x[rng.permutation(x.columns)], y, 1


def change_units(x, y, rng):
    """The target has both signs before and after, so that the same transforms are tried."""
    factors = 10 ** rng.uniform(-6, 6, 3)
    x = x.assign(a=factors[0] * (x["a"] + rng.normal(0, 10)), b=factors[1] * x["b"])
    return (x, y, 1) if y.dtype == bool else (x, factors[2] * y, factors[2])


@pytest.mark.parametrize("change", [rename, reorder_rows, reorder_columns, change_units])
@pytest.mark.parametrize(
    "kind", [*list(KINDS)[:-1], pytest.param("default", marks=pytest.mark.slow)]
)
@settings(max_examples=1)
@given(seed=st.integers(1, 999))
def test_the_fit_is_the_same_within_its_monte_carlo_error(kind, change, seed):
    x, y, factor = change(*table(kind), np.random.default_rng(seed))
    (before, error), (after, other_error) = as_written(kind), fitted(kind, x, y)
    moves = (after.mean / factor - before.mean) / before.observation_std
    # The search stops within 0.05 of a standard deviation, even where nothing is sampled.
    assert np.sqrt(np.mean(moves**2)) < 0.05 + 2 * max(error, other_error)
    ratios = after.observation_std / factor / before.observation_std
    assert np.median(ratios) == pytest.approx(1, abs=0.02 + 2 * max(error, other_error))
