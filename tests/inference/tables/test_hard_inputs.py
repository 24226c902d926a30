"""Tables on which a plausible rule goes wrong without a word."""

import math

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest

from tngp.inference._tables.finite import chain, width
from tngp.inference.estimator import MPSClassifier, MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
SHORT = {"num_chains": 2, "num_warmup": 10, "num_samples": 16}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def cover(model, x, y, **options):
    lower, upper = model.posterior_.predict(x).interval(0.9, **options)
    return np.mean((lower <= y) & (y <= upper))


def rmse(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


def cover_error(num_fitted, num_new):
    """A fitted noise is off by 1 / sqrt(2 rows), which moves the cover by 0.34 times that."""
    return np.hypot(0.34 / np.sqrt(2 * num_fitted), 0.3 / np.sqrt(num_new))


@pytest.mark.parametrize("count", [60, 200, 1000])
def test_the_intervals_of_two_groups_cover(rng, count):
    def draw(count):
        is_treated = rng.random(count) < 0.5
        arms = pd.DataFrame({"arm": np.where(is_treated, "treated", "control")})
        return arms, rng.normal(10 + is_treated)

    model = MPSRegressor().fit(*draw(count))
    assert cover(model, *draw(4000)) == pytest.approx(0.9, abs=3 * cover_error(count, 4000))


@pytest.mark.parametrize("top", [1, 100])
def test_a_line_that_ends_near_a_round_number_goes_on(rng, top):
    x = rng.uniform(size=(200, 1))
    y = top * rng.normal(0.2 + 0.75 * x[:, 0], 0.01)
    assert 0.95 * top < y.max() < top
    assert MPSRegressor().fit(x, y).predict([[1.2]])[0] == pytest.approx(1.1 * top, rel=0.03)


def weak_columns(count, rng):
    x = rng.uniform(-1, 1, (count, 7))
    return x, 5 * np.sin(2 * x[:, 0]) + 0.15 * np.cos(3 * x[:, 1:]).sum(1)


def test_the_band_covers_weak_columns_beside_a_strong_one():
    def band(rng):
        (x, truth), new = weak_columns(300, rng), weak_columns(1000, rng)
        return cover(MPSRegressor(math.inf).fit(x, rng.normal(truth, 0.5)), *new, noise_free=True)

    assert np.mean([band(np.random.default_rng(seed)) for seed in range(4)]) > 0.8


def test_the_numpyro_model_holds_the_kernel_that_was_fitted(rng, x64):
    """An idle column too has a lengthscale that the model can give it."""
    x = rng.uniform(size=(200, 4))
    posterior = MPSRegressor(math.inf).fit(x, rng.normal(np.sin(5 * x[:, 0]), 0.1)).posterior_
    prior, kernel = posterior.kernel_prior, posterior.gps[0].kernel
    point = prior.point(kernel)
    np.testing.assert_allclose(prior.kernel(point).hyperparameters, kernel.hyperparameters)
    fitted = np.log([column.lengthscale for column in posterior.columns])
    offsets = (fitted - prior.centres.lengthscale) / prior.spreads.lengthscale
    given = {"lengthscale_t": offsets, "lengthscale_shift": 0.0}
    model = numpyro.handlers.condition(posterior.numpyro_model(), given)
    trace = numpyro.handlers.trace(numpyro.handlers.seed(model, jax.random.key(0))).get_trace(x[:5])
    np.testing.assert_allclose(trace["lengthscale"]["value"], fitted)
    assert (fitted[1:] > fitted[0] + 2).all()
    assert (abs(offsets) < 5).all()


def test_rows_that_came_back_through_other_units_are_copies(rng):
    def draw(count):
        x = rng.uniform([10, 150], [40, 200], (count, 2))
        return np.c_[x, rng.normal(np.sin(x[:, 0] / 5) + x[:, 1] / 25, 0.5)]

    rows, new = draw(200).round(2), draw(4000)
    factors, zeros = np.array([1.8, 1 / 2.54, 2.2046]), np.array([32, 0, 0])
    twice = np.r_[rows, ((rows * factors + zeros).round(1) - zeros) / factors]
    model = MPSRegressor(math.inf).fit(twice[:, :2], twice[:, 2])
    assert model.notes_[0].startswith("200 rows repeat")
    assert cover(model, new[:, :2], new[:, 2]) == pytest.approx(0.9, abs=3 * cover_error(200, 4000))


def shops(count, rng):
    levels = np.arange(count) % 300
    x = pd.DataFrame({"shop": [f"s{level}" for level in levels], "a": rng.uniform(size=count)})
    return x, np.random.default_rng(1).normal(0, 3, 300)[levels] + x["a"].to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize("in_shards", [False, True])
def test_each_of_300_levels_has_its_own_block(rng, in_shards):
    x, truth = shops(1800, rng)
    rows = x.assign(y=rng.normal(truth, 0.3))
    if in_shards:
        rows = pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=3)
    model = MPSRegressor(2, minutes=0.3, **SHORT).fit(rows[["shop", "a"]], rows["y"])
    # A level's mean over its six rows errs by 0.12.
    assert rmse(model, *shops(300, rng)) < 2 * 0.3 / np.sqrt(6)


def test_too_many_levels_for_a_chain_are_refused_by_name(rng, monkeypatch):
    monkeypatch.setattr(chain, "MAX_LEVELS", 200)
    with pytest.raises(ValueError, match=r"at most 200 categories.*'shop'"):
        MPSRegressor(2).fit(*shops(900, rng))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_screen_with_a_few_large_values_is_no_worse_than_the_limit(seed):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(0, 1.2, (4, 12))
    codes = rng.integers(0, 12, (2300, 4))
    truth = 3 / (1 + np.exp(4 - effects[np.arange(4), codes].sum(1)))
    x, y = pd.DataFrame(codes).astype("category"), truth * rng.lognormal(0, 0.1, 2300) + 0.003
    default, limit = (MPSRegressor(bond).fit(x[:300], y[:300]) for bond in (None, math.inf))
    ours, theirs = ((model.predict(x[300:]) - truth[300:]) ** 2 for model in (default, limit))
    assert np.mean(ours - theirs) <= 2 * np.std(ours - theirs) / np.sqrt(2000)


@pytest.mark.slow
@pytest.mark.parametrize("in_batches", [False, True], ids=["unsettled sweeps", "minibatches"])
def test_the_band_of_a_chain_that_did_not_converge_covers(in_batches, monkeypatch):
    def truth(x):
        return np.sin(4 * x[:, 0]) * x[:, 1] + x[:, 2]

    def band(rng):
        x, new = rng.uniform(size=(400, 3)), rng.uniform(size=(1000, 3))
        model = MPSRegressor(4, num_samples=8, num_warmup=0).fit(x, rng.normal(truth(x), 0.3))
        assert model.posterior_.method == ("sgld" if in_batches else "gibbs")
        assert not model.diagnostics_.converged
        return cover(model, new, truth(new), noise_free=True)

    stages = width._stages
    monkeypatch.setattr(width, "_stages", lambda bond, *_: stages(bond, in_batches))
    assert np.mean([band(np.random.default_rng(seed)) for seed in range(3)]) > 0.8


def test_a_ramp_between_two_plateaus_is_not_taken_for_noise(rng):
    """A noise that may vary would vanish on the plateaus, and swallow the ramp to pay for that."""

    def draw(count):
        x = rng.uniform(size=(count, 3))
        return x, 7.5 * (4 * (x[:, 0] + x[:, 1] * x[:, 2]) - 3).clip(0, 1)

    model, (new, truth) = MPSRegressor(math.inf).fit(*draw(400)), draw(2000)
    assert not len(model.posterior_.table.likelihood.size.weights)
    assert rmse(model, new, truth) < truth.std() / 10


def test_a_function_that_only_waves_is_not_taken_for_noise(rng):
    x, new = rng.uniform(size=(400, 2)), rng.uniform(size=(500, 2))
    model = MPSRegressor(math.inf).fit(x, rng.normal(np.sin(20 * x).prod(1), 0.05))
    assert rmse(model, new, np.sin(20 * new).prod(1)) < 0.1


def test_classes_that_only_wave_are_found_too(rng):
    x = rng.random((2000, 2))
    y = rng.logistic(8 * np.sin(20 * x).prod(1)) > 0
    assert MPSClassifier(math.inf).fit(x[:1000], y[:1000]).score(x[1000:], y[1000:]) > 0.75
