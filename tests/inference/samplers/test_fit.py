import dataclasses
import pickle
import time
import tracemalloc

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import MCMC, NUTS

from tngp import data
from tngp.inference import ConvergenceWarning, fit
from tngp.inference._runtime import memory
from tngp.models import Gaussian, MPSHiddenNetwork, PureMPS, RBFFeatures
from tngp.models._likelihoods.averages.normal_mixture import NormalMixture

MODEL = PureMPS(2, 4, likelihood=Gaussian(0.3))
X = np.array([[0, 1], [1, 1], [1, 0], [2, 1], [0, 2]], float)
Y = np.array([1, 0, -1, 2, 1], float)
SHORT = {"num_warmup": 20, "num_samples": 20, "progress": False}
unconverged = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")


@pytest.fixture(scope="module")
def posterior():
    """Four chains on a well-fitted two-site model. A warning here would be an error."""
    return fit(MODEL, X, Y, progress=False)


@pytest.fixture
def compilations():
    names = []

    def record(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)


def test_unidentified_cores_do_not_fail_the_verdict(posterior):
    assert posterior.method == "gibbs"
    assert posterior.diagnostics.converged
    assert posterior.diagnostics.core_norm_rhat.shape == (2,)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("gibbs", SHORT, "effective sample size is"),
        ("gibbs", SHORT | {"num_samples": 3}, "too few to judge"),
        ("svi", SHORT | {"num_steps": 100, "collapse": False}, "ELBO has not settled"),
    ],
)
def test_a_fit_that_did_not_converge_says_so(method, options, message):
    model = dataclasses.replace(MODEL, likelihood=Gaussian(0.001))
    with pytest.warns(ConvergenceWarning, match=message):
        assert not fit(model, X, Y, method, **options).diagnostics.converged


@unconverged
@pytest.mark.parametrize("method", ["gp", "gibbs", "nuts", "svi"])
def test_seeds_and_pickling(method):
    first, again, other = (fit(MODEL, X, Y, method, seed=seed, **SHORT) for seed in (1, 1, 2))
    assert isinstance(first.sample(X), np.ndarray)
    assert first.sample(X).shape == (4, 20, 5)
    np.testing.assert_array_equal(first.sample(X), pickle.loads(pickle.dumps(again)).sample(X))
    assert (first.sample(X) != other.sample(X)).all()


@unconverged
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, Y[:, None]),
        (X.tolist(), Y.tolist()),
        (X.astype(int), Y.astype(int)),
        (X.astype("float32"), Y.astype("float32")),
        (pd.DataFrame(X, index=range(5, 0, -1)), pd.Series(Y)),
    ],
)
def test_other_forms_of_the_same_data(x, y):
    expected = fit(MODEL, X, Y, **SHORT).sample(X)
    np.testing.assert_array_equal(fit(MODEL, x, y, **SHORT).sample(x), expected)


def test_a_vector_is_one_column():
    vector, column = (fit(MODEL, x, Y, "gp").predict(x).mean for x in (X[:, 0], X[:, :1]))
    np.testing.assert_array_equal(vector, column)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.where(X == 2, np.nan, X)}, "x holds NaN at row 3, column 0"),
        ({"y": np.where(Y == 0, np.inf, Y)}, "y holds infinity at row 1"),
        ({"x": X[:0], "y": Y[:0]}, "x has no rows"),
        ({"y": Y[:3]}, "x has 5 rows but y has 3"),
        ({"y": X}, r"y must have shape \(rows,\)"),
        ({"x": X[None]}, "x must have shape"),
        ({"x": [["a", "b"]] * 5}, "real numbers"),
        ({"x": np.ones((5, 3))}, "num_sites must be at least 3"),
        ({"x": X * 1e200}, "outside the range of float64"),
        ({"method": "hmc"}, "method must be one of"),
        ({"num_chains": 0}, "num_chains must be"),
        ({"seed": -1}, "seed must be"),
        ({"guide": "low-rank"}, "guide applies to svi, not nuts"),
        ({"method": "svi", "guide": "flow"}, "guide must be one of"),
        ({"model": len}, "model must be a network"),
        ({"model": MODEL.with_width(200_000)}, "GiB of memory.*smaller width"),
        ({"method": "gp", "x": np.ones(5001), "y": np.ones(5001)}, "at most 5,000 rows"),
        (
            {"x": np.broadcast_to(0.0, 10**10), "y": np.broadcast_to(0.0, 10**10)},
            "at most 5,000,000",
        ),
    ],
)
def test_bad_input_is_named_before_anything_compiles(change, message, compilations):
    with pytest.raises(ValueError, match=message):
        fit(**({"model": MODEL, "x": X, "y": Y, "method": "nuts"} | change))
    assert compilations == []


def test_gibbs_refuses_other_core_priors():
    with pytest.raises(ValueError, match="need normal cores"):
        fit(PureMPS(2, 2, core_prior=dist.Laplace()), X, Y, "gibbs")


@pytest.mark.parametrize("count", [1, 3])
def test_predicting_on_other_columns_gives_both_counts(posterior, count):
    with pytest.raises(ValueError, match=f"Expected 2 columns in x, but got {count}"):
        posterior.predict(np.ones((4, count)))


def test_new_rows_are_not_stale_and_later_edits_do_not_reach_them(posterior):
    rows = X[::-1].copy()
    prediction = posterior.predict(rows)
    rows[:] = 0
    np.testing.assert_allclose(prediction.mean, posterior.predict(X).mean[::-1])


def test_prediction_is_the_mixture_over_draws(posterior):
    f, prediction = posterior.sample(X + 0.5).reshape(-1, 5), posterior.predict(X + 0.5)
    mixture = scipy.stats.norm(f, 0.3)
    np.testing.assert_allclose(prediction.mean, f.mean(0))
    np.testing.assert_allclose(prediction.std, f.std(0))
    np.testing.assert_allclose(prediction.observation_std, np.hypot(f.std(0), 0.3))
    np.testing.assert_allclose(prediction.log_density(Y), np.log(mixture.pdf(Y).mean(0)))
    for bound, probability in zip(prediction.interval(0.8), (0.1, 0.9), strict=True):
        np.testing.assert_allclose(mixture.cdf(bound).mean(0), probability, atol=1e-8)
    with pytest.raises(ValueError, match="between 0 and 1, but got 90"):
        prediction.interval(90)


@given(st.lists(st.floats(-50, 50), min_size=1, max_size=6), st.floats(0.001, 0.999))
def test_quantile_of_a_mixture_with_gaps(means, probability):
    means = np.array(means)[:, None]
    stds = np.linspace(0.01, 1, len(means))[:, None]
    mixture = NormalMixture(means, np.zeros((1, 1)), stds**2, 0 * stds + 1 / len(means))
    reached = scipy.stats.norm(means, stds).cdf(mixture.quantile(probability)).mean()
    assert reached == pytest.approx(probability, abs=1e-5)


def test_overflow_and_oversized_requests_are_refused(posterior):
    with pytest.raises(ValueError, match="outside the range of float64"):
        posterior.sample([[1e200, 1e200]])
    with pytest.raises(ValueError, match="exceed the limit"):
        posterior.sample(np.zeros((20_000, 2)))


@unconverged
@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_one_site_is_a_gp_also_where_its_core_is_integrated_out(boundary):
    rows, features = data.curve(), RBFFeatures(0.5, (0, 1), 14)
    model = PureMPS(1, 2, boundary=boundary, feature_map=features)
    ours, exact = (
        np.log(fit(model, rows.x, rows.y, method, num_samples=200, progress=False).noise_std)
        for method in ("gibbs", "gp")
    )
    assert abs(ours.mean() - exact.mean()) < 4 * exact.std() / np.sqrt(200)


@pytest.mark.slow
@unconverged
def test_float32_mcmc_and_fit_share_arrays_in_either_order():
    rows = data.curve()
    features = RBFFeatures(np.array([0.5]), (np.zeros(1), np.ones(1)))
    model = PureMPS(1, 2, feature_map=features, likelihood=Gaussian(dist.HalfNormal(np.array(1.0))))

    def raw():
        mcmc = MCMC(NUTS(model), num_warmup=100, num_samples=200, progress_bar=False)
        mcmc.run(jax.random.key(0), rows.x, rows.y)
        assert mcmc.get_samples()["f"].dtype == "float32"
        return np.array(mcmc.get_samples()["f"].mean(0))

    def ours():
        return fit(model, rows.x, rows.y, progress=False, num_samples=100).predict(rows.x)

    first, prediction, second = raw(), ours(), raw()
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(prediction.mean, ours().mean)
    assert (abs(first - prediction.mean) < 4 * prediction.std / np.sqrt(50)).all()


@unconverged
@pytest.mark.parametrize("method", ["nuts", "svi", "gibbs"])
def test_one_compilation_for_all_chains_and_none_for_a_second_fit(method, compilations):
    fit(MPSHiddenNetwork(2, 3, 2, likelihood=Gaussian(0.3)), X, Y, method, **SHORT)
    assert 0 < len(compilations) == len(set(compilations))
    compilations.clear()
    other = MPSHiddenNetwork(2, 3, 2, amplitude=2.0, likelihood=Gaussian(0.2))
    fit(other, X + 1, -Y, method, seed=5, **SHORT).predict(X).interval()
    assert compilations == []


@unconverged
def test_draws_are_thinned_to_the_memory_budget(monkeypatch):
    every = fit(MODEL, X, Y, num_samples=200, progress=False)
    monkeypatch.setattr(memory, "MAX_STORED_BYTES", 8 * (64 + 256) * 4 * 50)
    thinned = fit(MODEL, X, Y, num_samples=200, progress=False)
    assert thinned.diagnostics.thinning == 4
    np.testing.assert_allclose(thinned.sample(X), every.sample(X)[:, 3::4])


@unconverged
def test_progress_goes_to_stderr(capsys):
    fit(MODEL, X, Y, **(SHORT | {"progress": True}))
    captured = capsys.readouterr()
    assert captured.out == ""
    assert "gibbs, width 4" in captured.err


def test_a_failing_task_stops_the_others():
    from tngp.inference._runtime.tasks import raise_if_cancelled, run_tasks

    steps = []

    def task(fails):
        for _ in range(0 if fails else 5000):
            raise_if_cancelled()
            steps.append(time.sleep(0.002))
        raise KeyError

    with pytest.raises(KeyError):
        run_tasks(task, [True, False])
    assert len(steps) < 5000


def test_a_fit_too_large_for_memory_is_refused_with_the_estimate_and_remedy():
    with pytest.raises(ValueError, match=r"needs about [\d,.]+ GiB of memory.*smaller width"):
        fit(PureMPS(5, 100_000), [0.1, 0.2], [0.0, 1.0])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_4000_draws_at_40_000_rows_in_bounded_memory():
    model = PureMPS(2, 2, boundary="open", likelihood=Gaussian(0.3))
    posterior = fit(model, [0.0, 0.5, 1.0], [1.0, 0.0, 1.0], progress=False)
    x = np.linspace(0, 1, 40_000)
    tracemalloc.start()
    whole = posterior.predict(x)
    ours = np.array([whole.mean, whole.std, *whole.interval()])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000 * len(x) / 8
    for rows in (slice(0, 1), slice(250, 1300), slice(-7, None)):
        part = posterior.predict(x[rows])
        np.testing.assert_allclose(
            [part.mean, part.std, *part.interval()], ours[:, rows], 1e-9, 1e-9
        )
