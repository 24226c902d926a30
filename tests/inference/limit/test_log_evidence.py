"""The evidence, against an average of the likelihood over prior draws."""

import math

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.special
import scipy.stats

from tngp import data, models
from tngp.inference import ConvergenceWarning, compare, log_evidence, sample_prior
from tngp.inference._limit.evidence import combine
from tngp.models import Gaussian, PureMPS
from tngp.plots import plot_evidence

X = np.array([[0.1, 0.9], [0.5, 0.2], [0.9, 0.7], [0.3, 0.4]])
Y = np.array([0.6, -0.4, 0.9, 0.1])
NOISE = {"likelihood": Gaussian(0.3)}
SHORT = {"num_temperatures": 300, "progress": False}
slow = pytest.mark.slow


def brute_force(source, log_density=lambda f: scipy.stats.norm(f, 0.3).logpdf(Y)):
    """Its own error is under 0.02."""
    logs = log_density(sample_prior(source, X, 400_000)).sum(1)
    return scipy.special.logsumexp(logs) - np.log(len(logs))


@pytest.mark.parametrize(
    "model",
    [
        PureMPS(3, 2, amplitude=1.5, **NOISE),
        models.CPNetwork(3, 2, amplitude=1.5, **NOISE),
        models.TreeNetwork(3, 2, amplitude=1.5, **NOISE),
        pytest.param(models.NeuralKernelMPS(2, 2, weight_std=3.0, **NOISE), marks=slow),
        pytest.param(models.MPSHiddenNetwork(2, 2, amplitude=3.0, **NOISE), marks=slow),
        pytest.param(models.ShallowNetwork(2, weight_std=3.0, **NOISE), marks=slow),
        pytest.param(PureMPS(2, 2, amplitude=dist.LogNormal(), **NOISE), marks=slow),
    ],
    ids=lambda model: type(model).__name__,
)
def test_each_architecture_agrees_with_brute_force(model):
    value, error = log_evidence(model, X, Y, **SHORT)
    assert abs(value - brute_force(model)) < min(0.2, 4 * np.hypot(error, 0.02))


@slow
@pytest.mark.parametrize("method", ["auto", "gp"])
def test_counts_agree_with_brute_force(method):
    model, y = PureMPS(2, 2, amplitude=2.0, likelihood=models.Poisson(2.0)), [0, 3, 7, 1]
    source = model.limit_kernel() if method == "gp" else model
    expected = brute_force(source, lambda f: scipy.stats.poisson(2 * np.exp(f)).logpmf(y))
    assert log_evidence(model, X, y, method, **SHORT).value == pytest.approx(expected, abs=0.2)


def test_the_gp_is_in_closed_form(x64):
    model = PureMPS(3, 2, amplitude=1.5, **NOISE)
    covariance = np.array(model.limit_kernel()(X, X)) + 0.3**2 * np.eye(4)
    expected = scipy.stats.multivariate_normal(cov=covariance).logpdf(Y)
    assert log_evidence(model, X, Y, "gp") == pytest.approx((expected, 0))


@pytest.mark.parametrize("spread", [0.3, 1.5])
def test_the_error_covers_where_the_truth_is_known(spread):
    """Crooks's relation ties each direction's mean to the spread. The true value is 0."""
    rng = np.random.default_rng(0)
    runs = rng.normal(0, spread, (300, 2, 12)) + np.array([[-0.5], [0.5]]) * spread**2
    values, errors = np.transpose([combine(*run).estimate for run in runs])
    assert np.mean(abs(values) < 2 * errors) > 0.95 - 4 * np.sqrt(0.95 * 0.05 / 300)
    assert errors.mean() < 2 * values.std()


def test_bounds_that_lie_far_apart_say_so():
    rows, model = data.low_rank(4, 2, 60), PureMPS(4, 3, boundary="open", likelihood=Gaussian(0.1))
    with pytest.warns(ConvergenceWarning, match="Cannot tell the evidence"):
        log_evidence(model, rows.x, rows.y, num_temperatures=3, progress=False)


@slow
@pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
def test_compare_finds_the_rank_and_ends_at_the_gp():
    rows = data.low_rank(4, 2, 60)
    model = PureMPS(4, 2, boundary="open", amplitude=2.3, likelihood=Gaussian(0.1))
    options = {"num_warmup": 100, "num_samples": 200, "progress": False}
    found = compare(model, rows.x, rows.y, (1, 2, 8), x_test=rows.x_test, evidence=True, **options)
    assert list(found.evidence) == [1, 2, 8, math.inf]
    assert max(found.evidence, key=found.evidence.get) == 2
    assert 1 not in found.supported_widths
    assert "The data support width 2" in found.verdict()
    assert found.summary()["evidence"][-1]["width"] == "inf"
    assert plot_evidence(found).axes[0].get_ylabel().startswith("log evidence")


@slow
def test_it_nears_the_gp_as_the_width_grows():
    model, y = PureMPS(3, 1, boundary="open", likelihood=Gaussian(0.1)), 3 * Y
    limit = log_evidence(model, X, y, "gp").value
    narrow, wide = (log_evidence(model.with_width(w), X, y, **SHORT) for w in (2, 100_000))
    assert abs(wide.value - limit) < 4 * wide.error + 0.01
    assert abs(narrow.value - limit) > 10 * narrow.error


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "svi"}, "method must be"),
        ({"num_particles": 2}, "num_particles must be"),
        ({"num_particles": 10**10}, "The evidence of width 2"),
        ({"y": Y[:3]}, "y"),
    ],
)
def test_bad_requests_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        log_evidence(**{"model": PureMPS(2, 2, **NOISE), "x": X, "y": Y} | changes)
