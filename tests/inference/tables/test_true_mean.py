"""Simulated tables whose mean is known: regimes, noise of any shape, idle columns and trends."""

import importlib.util
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from tngp.inference import explain
from tngp.inference._tables.noise.transform import Transform
from tngp.inference.estimator import MPSRegressor

_spec = importlib.util.spec_from_file_location(
    "cases", Path(__file__).parents[3] / "benchmarks" / "suite" / "cases.py"
)
cases = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(cases)

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def g(x):
    return np.sin(4 * x[:, 0]) + x[:, 1]


def plain_gp(x, y):
    kernel = ConstantKernel() * RBF(np.full(x.shape[1], 0.5), (1e-2, 1e3)) + WhiteKernel(0.1)
    return GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y)


def error(model, x, truth):
    return np.sqrt(np.mean((model.predict(x) - truth) ** 2))


def cover(model, x, y, **options):
    lower, upper = model.posterior_.predict(x).interval(0.9, **options)
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.parametrize("num_rare", [15, 4])
def test_a_rare_category_that_adds_twenty_is_learned(rng, num_rare):
    x = rng.uniform(size=(400, 2))
    kinds = np.r_[["D"] * num_rare, rng.choice(list("ABC"), 400 - num_rare)]
    frame = pd.DataFrame(x, columns=["a", "b"]).assign(kind=kinds)
    model = MPSRegressor().fit(frame, g(x) + 20 * (kinds == "D") + rng.normal(0, 0.2, 400))
    assert model.notes_ == ()
    assert error(model, frame[100:].assign(kind="D"), g(x[100:]) + 20) < 1
    assert error(model, frame[100:], g(x[100:])) < 0.1
    assert explain(model.posterior_).importance.index[0] == "kind"


@pytest.mark.parametrize("share", [0.03, pytest.param(0.08, marks=slow)])
def test_a_step_in_a_columns_top_few_percent_is_learned(rng, share):
    x, fresh = rng.uniform(size=(400, 3)), rng.uniform(size=(300, 3))
    model = MPSRegressor().fit(x, g(x) + 20 * (x[:, 2] > 1 - share) + rng.normal(0, 0.2, 400))
    assert model.notes_ == ()
    top, rest = fresh * [1, 1, share / 2] + [0, 0, 1 - share / 2], fresh * [1, 1, 0.85]
    assert error(model, top, g(top) + 20) < 2
    assert error(model, rest, g(rest)) < 0.3


@slow
@pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
@pytest.mark.exhaustive
def test_the_few_variants_that_work_are_the_signal(rng):
    def screen(count):
        x = rng.integers(0, 12, (count, 4))
        fitness = 4.0 * (x[:, 0] < 2) * (x[:, 2] < 1) * (0.5 + x[:, 1] / 12)
        y = fitness * rng.lognormal(-0.02, 0.2, count) + rng.exponential(0.01, count)
        return pd.DataFrame(x).astype("category"), fitness, y

    (x, _, y), (fresh, fitness, _) = screen(1200), screen(3000)
    model = MPSRegressor().fit(x, y)
    assert not any("aside" in note for note in model.notes_)
    assert model.predict(fresh[fitness > 0]).mean() > 0.7 * fitness[fitness > 0].mean()
    assert error(model, fresh, fitness) < fitness.std() / 2


NOISES = {
    "skewed": lambda rng, count: rng.exponential(size=count) - 1,
    "shifted": lambda rng, count: rng.normal(0, 0.3, count) + 10 * (rng.random(count) < 0.08) - 0.8,
}


@pytest.mark.parametrize("noise", NOISES)
def test_the_mean_is_unbiased_under_lopsided_noise(rng, noise):
    x, fresh, errors = (
        rng.uniform(size=(600, 2)),
        rng.uniform(size=(2000, 2)),
        NOISES[noise](rng, 600),
    )
    model = MPSRegressor().fit(x, g(x) + errors)
    standard_error = errors.std() / np.sqrt(600)
    # No fit can know more of the noise's mean than its sample tells.
    assert abs(np.mean(model.predict(fresh) - g(fresh)) - errors.mean()) < standard_error
    assert cover(model, fresh, g(fresh) + errors.mean(), noise_free=True) > 0.8
    assert model.posterior_.predict(fresh).std.mean() > 0.8 * standard_error
    assert abs(cover(model, fresh, g(fresh) + NOISES[noise](rng, 2000)) - 0.9) < 4 * 0.3 / np.sqrt(
        600
    )
    assert model.notes_ == ()


def test_noise_that_grows_is_not_read_as_signal(rng):
    x, fresh = rng.uniform(size=(400, 3)), rng.uniform(size=(1000, 3))
    y = g(x) + rng.normal(0, 0.02 + x[:, 2])
    model = MPSRegressor().fit(x, y)
    assert error(model, fresh, g(fresh)) < error(plain_gp(x, y), fresh, g(fresh))
    assert model.noise_std_ == pytest.approx(0.52, rel=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_noise_that_grows_exponentially_is_not_read_as_a_rough_function(seed):
    """The kernel's growth has that form too, and as white noise it predicts as well."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(500, 4))
    truth, stds = 3 * x[:, 0] + x[:, 1], np.exp(2 * x[:, 0] + x[:, 2] - 2)
    model = MPSRegressor(np.inf).fit(x, rng.normal(truth, stds))
    assert model.noise_std_ == pytest.approx(np.median(stds), rel=0.25)
    assert np.median(model.posterior_.predict(x / 2 + 0.25).std) < np.median(stds) / 3


@slow
@pytest.mark.exhaustive
def test_a_search_in_blocks_still_sees_the_broad_shape():
    train, test = cases.split(cases.Case("regime+skewed", 3000, 10), None)
    model = MPSRegressor(np.inf, minutes=1).fit(train.x, train.y)
    # About 25 directions of the function are estimated, under a noise of 0.5.
    assert error(model, test.x, test.truth) < 0.5 * np.sqrt(25 / 3000)


@slow
@pytest.mark.exhaustive
def test_twenty_idle_columns_cost_little_more_than_in_a_plain_gp():
    (x, y), (fresh, truth) = (
        make_friedman1(600, 25, noise=1, random_state=0),
        make_friedman1(1000, 25, random_state=1),
    )
    ours, theirs = (error(m, fresh, truth) for m in (MPSRegressor().fit(x, y), plain_gp(x, y)))
    assert ours < 1.25 * theirs


@slow
@pytest.mark.parametrize("growth", ["linear", "compound"])
def test_a_growing_series_goes_on_growing(growth):
    months, found = pd.DataFrame({"month": pd.date_range("2015-01-01", periods=120, freq="MS")}), []
    t = np.arange(120)
    level = 100 + 1.5 * t if growth == "linear" else 100 * 1.008**t
    truth = level * (1 + 0.1 * np.sin(2 * np.pi * t / 12))
    for seed in range(3):
        y = truth * np.random.default_rng(seed).normal(1, 0.03, 120)
        model = MPSRegressor(num_chains=2, num_samples=100).fit(months[:96], y[:96])
        found.append(
            [model.predict(months[96:]).sum() / truth[96:].sum(), cover(model, months[96:], y[96:])]
        )
    ratio, covered = np.mean(found, 0)
    assert ratio == pytest.approx(1, abs=0.05)
    assert covered >= 0.75


@slow
@pytest.mark.parametrize(
    ("function", "noise"), [("steps", "two-humped"), ("peak", "varying"), ("regime", "heavy")]
)
@pytest.mark.exhaustive
def test_hard_cases_of_the_suite_are_near_their_mean_and_covered(function, noise):
    def measure(seed):
        train, test = cases.split(cases.Case(f"{function}+{noise}", 500, seed), None)
        model, plain = MPSRegressor().fit(train.x, train.y), plain_gp(train.x, train.y)
        errors = [error(each, test.x, test.truth) for each in (model, plain)]
        band = cover(model, test.x, test.truth, noise_free=True)
        return *errors, band, cover(model, test.x, test.y)

    ours, theirs, band, interval = np.mean([measure(seed) for seed in (10, 11)], 0)
    assert ours < 1.25 * theirs
    assert band > 0.8
    assert 0.85 < interval < 0.95


def test_a_signed_log_does_not_blow_up_an_uncertain_large_prediction(rng):
    y = rng.standard_t(2, 5000)
    transform = Transform.candidates(y)[1].standardising(y)
    doubt, large = rng.normal(0, 0.7, 10_000), np.quantile(y, 0.999)
    assert transform.undo(transform.apply(large) + doubt).mean() == pytest.approx(large, rel=0.03)


@slow
@pytest.mark.parametrize("seed", range(3))
def test_yields_that_pile_up_at_zero_keep_their_signal(seed):
    """A noise that follows the fitted value can shrink to nothing there, and must then lose."""
    effects, rng = np.random.default_rng(0).normal(size=(3, 8)), np.random.default_rng(seed)
    codes, heat = rng.integers(0, 8, (1350, 3)), rng.integers(0, 3, 1350)
    truth = (20 * effects[np.arange(3), codes].sum(1) + 5 * heat).clip(0)
    x = pd.DataFrame(np.array(list("abcdefgh"))[codes], columns=list("pqr")).assign(heat=heat)
    model = MPSRegressor(np.inf).fit(x[:350], (truth * rng.normal(1, 0.2, 1350))[:350])
    assert error(model, x[350:], truth[350:]) < truth.std() / 2
