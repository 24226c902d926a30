"""The evidence, its sites and its search, against dense formulas and importance sampling."""

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.special
import scipy.stats

from tngp import models
from tngp.inference._gp import evidence as _evidence
from tngp.inference._gp.dense import DenseSolver
from tngp.inference._gp.ep import Observed, propagate
from tngp.inference._gp.evidence import Evidence, Parameter
from tngp.inference._gp.search import Outcome, maximise
from tngp.inference._tables.kernel import levels
from tngp.inference._tables.kernel.axes import Axes
from tngp.inference._tables.kernel.prior import KernelPrior
from tngp.inference._tables.kernel.product import ProductKernel
from tngp.models._likelihoods.forms import Rows

pytestmark = pytest.mark.usefixtures("x64")
NOISE = Parameter("noise_std", (1e-6, 10), dist.HalfNormal(1.0))


def normal_evidence(random_kernel, count, noise_std, blocks, rounded=False):
    rng, x, kernel = random_kernel(0, count)
    x[:, 0] = x[:, 0].round() if rounded else x[:, 0]
    rows = Rows(x, rng.normal(size=count), rng.uniform(0.5, 2, count))
    observed = Observed(rows, models.Gaussian(1.0), {"noise_std": noise_std})
    prior = KernelPrior.of(kernel.axes, x, [None] * 3)
    evidence = Evidence(prior, observed, [NOISE], blocks)
    return evidence, evidence.point(prior.point(kernel)), observed.first_pseudo_observations()


def slopes(function, point, step=1e-5):
    return [
        (function(point + s) - function(point - s)) / (2 * step) for s in step * np.eye(len(point))
    ]


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("noise_std", [0.002, 0.3])
def test_the_evidence_and_its_gradient(random_kernel, noise_std, pooled, monkeypatch):
    blocks = [np.arange(25), np.arange(25, 40)]
    evidence, point, sites = normal_evidence(random_kernel, 40, noise_std, blocks, pooled)
    (x, y, weights, *_), prior = evidence.observed.rows, evidence.family
    if pooled:
        for name, value in (("_LEAST_ROWS", 0), ("_ROWS_PER_LEVEL", 2), ("TILE", 1)):
            monkeypatch.setattr(levels, name, value)
        monkeypatch.setattr(levels, "_LEAST_WIDTH", 7)
        assert {0, 1} == set(levels.Levels.of(x[:25].T).sites)

    def by_hand(point):
        std = np.exp(point[-1])
        total = prior.log_prior(point[:-1])[0] + scipy.stats.halfnorm.logpdf(std) + point[-1]
        matrix = prior.kernel(point[:-1]).matrix(x) + np.diag(std**2 / weights)
        for rows in blocks:
            total += scipy.stats.multivariate_normal(cov=matrix[np.ix_(rows, rows)]).logpdf(y[rows])
        return total

    _, value, gradient, *_ = evidence(point, sites)
    assert value == pytest.approx(by_hand(point), rel=1e-5)
    np.testing.assert_allclose(gradient, slopes(by_hand, point), atol=1e-4 * abs(gradient).max())


@pytest.mark.parametrize(
    ("likelihood", "y", "weights"),
    [
        (models.Bernoulli(), [0, 0, 1, 0, 1, 1], 1),
        (models.Bernoulli(), [0, 0, 1, 0, 1, 1], [3, 1, 1, 2, 1, 4]),
        (models.Categorical(3), [0, 0, 1, 2, 1, 1], 1),
        (models.Poisson(), [0, 1, 0, 3, 6, 2], 1),
        (models.NegativeBinomial(3.0), [0, 1, 0, 3, 6, 2], [1, 2, 1, 1, 1, 1]),
        (models.Ordinal(4, [1.0, 2.0], 1.5), [0, 1, 0, 3, 2, 3], 1),
    ],
)
def test_expectation_propagation_is_near_importance_sampling(likelihood, y, weights, monkeypatch):
    """The bounds are on the approximation's error: 3% or 0.02, and 0.1 nats a function."""
    monkeypatch.setattr(_evidence, "_EP_TOLERANCE", 1e-7)
    monkeypatch.setattr(_evidence, "_MOST_PASSES", 100)
    x, rng = np.linspace(0, 1, 6)[:, None], np.random.default_rng(0)
    rows, fixed = Rows(x, np.array(y, float), np.ones(6) * weights), likelihood.fixed_parameters
    prior, observed = (
        KernelPrior.of(Axes.of(x, [False]), x, [None]),
        Observed(rows, likelihood, likelihood.fixed_parameters),
    )
    evidence = Evidence(
        prior,
        observed,
        [Parameter(n, (1e-3, 1e3)) for n in likelihood.fixed_parameters],
        [np.arange(6)],
    )
    own = prior.point(ProductKernel(prior.axes, prior.centres, 1.5))
    found = evidence(evidence.point(own), observed.first_pseudo_observations())

    f = rng.multivariate_normal(
        np.zeros(6), prior.kernel(own).matrix(x), (400_000, *likelihood.latent_shape)
    )
    logs = likelihood.log_density(rows.y, f, likelihood.fixed_parameters) @ rows.weights
    exact = scipy.special.logsumexp(logs) - np.log(len(logs))
    assert found.value - prior.log_prior(own)[0] == pytest.approx(
        exact, abs=0.1 * len(found.pseudo.means)
    )
    expected = np.tensordot(
        scipy.special.softmax(logs), likelihood.typical_target(f.reshape(len(f), -1, 6), fixed), 1
    )
    precisions = 1 / found.left_out.variances + 1 / found.pseudo.variances
    means = (
        sum(normals.means / normals.variances for normals in (found.left_out, found.pseudo))
        / precisions
    )
    draws = means + rng.normal(size=(200_000, *means.shape)) / np.sqrt(precisions)
    np.testing.assert_allclose(
        likelihood.typical_target(draws, fixed).mean(0), expected, atol=0.02, rtol=0.03
    )

    # The gradient is that of the evidence itself, whose sites move with the kernel.
    expected = slopes(lambda point: evidence(point, found.pseudo).value, found.point, 1e-3)
    np.testing.assert_allclose(found.gradient, expected, atol=5e-3)


def test_a_steep_search_starts_with_a_short_step_and_reports_its_own_density(
    random_kernel, monkeypatch
):
    """A first step to the bounds can end the search where it began."""
    evidence, start, sites = normal_evidence(random_kernel, 200, 0.05, [np.arange(200)])
    before, points, evaluate = evidence(start, sites), [], Evidence.__call__
    monkeypatch.setattr(Evidence, "__call__", lambda s, p, o: points.append(p) or evaluate(s, p, o))
    best, outcome, gain, _ = maximise(evidence, start, sites, 8, 0.1)
    assert np.linalg.norm(points[1] - points[0]) <= 2 < 100 < np.linalg.norm(before.gradient)
    assert best.value == pytest.approx(evidence(best.point, sites).value)
    assert gain == pytest.approx(best.value - before.value)
    assert outcome is Outcome.UNFINISHED


def test_a_stalled_search_is_not_a_settled_one(random_kernel, monkeypatch):
    evidence, start, sites = normal_evidence(random_kernel, 60, 0.05, [np.arange(60)])
    assert maximise(evidence, start, sites, 300, 0.1).outcome is Outcome.SETTLED
    evaluate = Evidence.__call__

    def walled(self, point, sites):
        """Every step loses, as it does where rounding swamps the evidence."""
        found = evaluate(self, point, sites)
        return (
            found if np.allclose(point, start, 1e-12) else found._replace(value=found.value - 1e6)
        )

    monkeypatch.setattr(Evidence, "__call__", walled)
    assert maximise(evidence, start, sites, 300, 0.1).outcome is Outcome.STALLED


def passes_and_level(likelihood, y, matrix, offset, tolerance):
    rows = Rows(np.zeros((len(y), 1)), y, np.ones(len(y)))
    observed = Observed(rows, likelihood, likelihood.fixed_parameters, offset)
    solver, calls = DenseSolver(matrix), []

    def solve(sites):
        calls.append(sites)
        return solver(sites)

    found = propagate(observed, observed.first_pseudo_observations(), solve, tolerance, 200)
    return len(calls), found.left_out.means.mean()


def test_weak_sites_go_on_until_the_level_has_settled():
    y = 1.0 * (np.arange(800) < 16)
    level = passes_and_level(models.Poisson(), y, np.ones((800, 800)), -4.0, 0.2)[1]
    f = np.linspace(-3, 3, 2001)
    weights = scipy.special.softmax(16 * f - 800 * np.exp(f - 4) - f**2 / 2)
    mean = weights @ f
    assert abs(level - mean) < 0.3 * np.sqrt(weights @ (f - mean) ** 2)


def test_separate_classes_do_not_wait_for_their_levels_to_stop_swinging():
    y = np.arange(150) % 3
    x = 4 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(150, 3))
    assert passes_and_level(models.Categorical(3), 1.0 * y, 1 + 9 * x @ x.T, 0.0, 0.01)[0] <= 15
