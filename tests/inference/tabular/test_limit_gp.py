"""The table's kernel, evidence and GP, against formulas written out by hand and brute force."""

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from tngp import models
from tngp.inference._runtime.linalg import log_marginal_likelihood
from tngp.inference._samplers.runner import Execution
from tngp.inference._tabular import boxed_gp, levels
from tngp.inference._tabular.axes import MASS, Axes
from tngp.inference._tabular.boxed_gp import BoxedGP
from tngp.inference._tabular.evidence import Evidence, Observations, Prior
from tngp.inference._tabular.integration import integrate
from tngp.inference._tabular.noisy_response import NoisyResponse
from tngp.inference._tabular.partition import Partition
from tngp.inference._tabular.product_kernel import ProductKernel
from tngp.inference._tabular.response import LinkResponse, Rows
from tngp.inference._tabular.search import Fit
from tngp.inference._tabular.transform import Transform


def problem(seed, count=40, missing=0.15):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.lognormal(size=count), rng.integers(0, 4, count), rng.normal(size=count)]
    x[rng.uniform(size=x.shape) < missing] = np.nan
    return rng, x, ProductKernel(Axes.of(x, [False, True, False]), rng.normal(0, 0.7, (3, 6)), 1.3)


def test_the_kernel_is_its_formula():
    x = np.c_[np.r_[0:9, np.nan, np.nan], np.arange(11) % 3]
    axes = Axes.of(x, [False, True])
    setting = np.array([[0.2, -1, 0.3, 1.5, -0.5, 0.8], [0.5, -2, 0.1, 0, 0, 0]])

    def site(distance, length, logit, rough, *_):
        w = scipy.special.expit(logit)
        return (1 - w) * np.exp(-((distance / np.exp(length)) ** 2) / 2) + w * np.exp(
            -distance / np.exp(rough)
        )

    warped, probes = (np.log1p(np.expm1(1.5) * v / 8) for v in (x[:9, 0], axes.probes[:, 0]))
    std = np.sqrt(np.cov(probes, aweights=MASS, ddof=0))
    known, averages, among = (
        site(abs(a[:, None] - b) / std, *setting[0])
        for a, b in ((warped, warped), (warped, probes), (probes, probes))
    )
    edge = np.tile(averages @ MASS * scipy.special.expit(0.5), (2, 1))
    first = np.block([[known, edge.T], [edge, np.where(np.eye(2), 1, MASS @ among @ MASS)]])
    ranks = [MASS @ ((axes.probes[:, 0] < v) + (axes.probes[:, 0] == v) / 2) for v in range(9)]
    sizes = 2 * np.exp(0.8 * np.r_[np.array(ranks) - 0.5, 0, 0])
    expected = 1 + np.outer(sizes, sizes) * first * site(1.0 * (x[:, 1:] != x[:, 1]), *setting[1])
    kernel = ProductKernel(axes, setting, 2.0)
    np.testing.assert_allclose(kernel.among(*kernel.locate(x)), expected, rtol=1e-7)


@given(seed=st.integers(0, 999))
def test_the_kernel_is_positive_and_agrees_with_its_other_forms(seed):
    _, x, kernel = problem(seed)
    matrix, complete = kernel.among(*kernel.locate(x)), ~np.isnan(x).any(1)
    assert np.linalg.eigvalsh(matrix)[0] > -1e-10
    across = kernel.between(*kernel.locate(x, x[complete]))
    np.testing.assert_allclose(across, matrix[:, complete])
    if seed % 8 == 0:
        with jax.enable_x64(True):
            np.testing.assert_allclose(
                kernel.traced(x, jax.numpy.array(x[complete])), across, atol=1e-10
            )


@given(seed=st.integers(0, 999))
def test_repeated_values_take_a_shortcut_to_the_same_kernel(seed):
    _, x, kernel = problem(seed, 400)
    x[:, 0] = x[:, 0].round(seed % 2)
    (rows,), new = kernel.locate(x), slice(50)
    assert {0, 1} == set(levels.Levels.of(rows.positions).sites)
    sizes = kernel.sizes(rows)
    expected = 1 + np.outer(sizes, sizes) * kernel.factors(rows, rows).prod(0)
    np.testing.assert_allclose(kernel.between(rows, rows.select(new)), expected[:, new], rtol=1e-10)
    np.fill_diagonal(expected, 1 + sizes**2)
    np.testing.assert_allclose(kernel.among(rows), expected, rtol=1e-10)


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("noise_std", [0.002, 0.3])
def test_the_evidence_and_its_gradient(noise_std, pooled, monkeypatch):
    rng, x, kernel = problem(0)
    if pooled:
        x[:, 0] = x[:, 0].round()
        for name, value in (("_LEAST_ROWS", 0), ("_ROWS_PER_LEVEL", 2), ("TILE", 1)):
            monkeypatch.setattr(levels, name, value)
        monkeypatch.setattr(levels, "_LEAST_WIDTH", 7)
        assert {0, 1} == set(levels.Levels.of(x[:25].T).sites)
    relative, blocks = rng.uniform(0.5, 2, (2, 40)), [np.arange(25), np.arange(25, 40)]
    observations = Observations(rng.normal(size=(2, 40)), noise_std, relative, 1e-6 * relative)
    prior = Prior.of(kernel.axes, x, [None] * 3, True)
    evidence = Evidence(kernel, x, observations, blocks, prior)

    def by_hand(point):
        own, std = evidence.unpack(point)
        matrix, total = own.among(*own.locate(x)), prior.log_density(evidence._filled(point))[0]
        for y, noise in zip(observations.targets, (std**2 + 1e-6) * relative, strict=True):
            for rows in blocks:
                covariance = (matrix + np.diag(noise))[np.ix_(rows, rows)]
                total += scipy.stats.multivariate_normal(cov=covariance).logpdf(y[rows])
        return total

    value, gradient = evidence(evidence.point)
    assert value == pytest.approx(by_hand(evidence.point), rel=1e-5)
    steps = 1e-5 * np.eye(len(gradient))
    expected = [(by_hand(evidence.point + s) - by_hand(evidence.point - s)) / 2e-5 for s in steps]
    np.testing.assert_allclose(gradient, expected, atol=1e-4 * abs(gradient).max())


def test_a_steep_search_starts_with_a_short_step_and_reports_its_own_density(monkeypatch):
    """A first step to the bounds can end the search where it began."""
    rng, x, kernel = problem(0, 200, missing=0)
    ones, points, evaluate = np.ones((1, 200)), [], Evidence.__call__
    observations = Observations(rng.normal(size=(1, 200)), 0.05, ones, 0 * ones)
    prior = Prior.of(kernel.axes, x, [None] * 3, True)
    evidence = Evidence(kernel, x, observations, [np.arange(200)], prior)
    before, gradient = evidence(evidence.point)
    monkeypatch.setattr(Evidence, "__call__", lambda s, p: points.append(p) or evaluate(s, p))
    found, noise_std, after = evidence.maximise(20)
    assert np.linalg.norm(points[1] - points[0]) <= 2 < 100 < np.linalg.norm(gradient)
    moved = Evidence(found, x, observations._replace(noise_std=noise_std), evidence.blocks, prior)
    assert after == pytest.approx(moved(moved.point)[0])
    assert after > before


def test_a_large_marginal_likelihood_takes_the_unlocked_routines():
    rng = np.random.default_rng(0)
    root, y = rng.normal(size=(100, 200)), rng.normal(size=100)
    value, gradient = log_marginal_likelihood(root @ root.T, y)
    inverse = np.linalg.inv(root @ root.T)
    assert value == pytest.approx(scipy.stats.multivariate_normal(cov=root @ root.T).logpdf(y))
    np.testing.assert_allclose(
        gradient, (np.outer(inverse @ y, inverse @ y) - inverse) / 2, atol=1e-12
    )


@pytest.mark.parametrize(("box_rows", "num_anchors"), [(40, 0), (12, 6)])
@pytest.mark.parametrize("joint_rows", [2000, 4])
def test_the_boxed_gp_is_the_gp_of_its_dense_covariance(
    box_rows, num_anchors, joint_rows, monkeypatch
):
    monkeypatch.setattr(boxed_gp, "_JOINT_ROWS", joint_rows)
    rng, both, kernel = problem(1, 50)
    (x, new), y, noise = (
        np.split(both, [40]),
        rng.normal(size=(2, 40)),
        rng.uniform(0.05, 0.3, (2, 40)),
    )
    partition = Partition.of(kernel, x, noise[0], box_rows)
    assert np.bincount(partition.boxes).max() <= box_rows
    np.testing.assert_array_equal(partition.find(x), partition.boxes)
    gp = BoxedGP.solve(kernel, x, y, noise, partition, num_anchors)
    full, boxes, z = kernel.among(*kernel.locate(both)), partition.find(both), gp.anchors
    shared = full[:, z] @ np.linalg.solve(full[np.ix_(z, z)], full[z])
    prior = np.where(boxes[:, None] == boxes, full, shared)
    predicted, left_out, draws = gp.predict(new), gp.left_out(), gp.draw(new, 20_000, rng)

    def conditional(index, rows, at):
        gain = np.linalg.solve(
            prior[np.ix_(rows, rows)] + np.diag(noise[index, rows]), prior[np.ix_(rows, at)]
        )
        return y[index, rows] @ gain, prior[np.ix_(at, at)] - prior[np.ix_(at, rows)] @ gain

    for index in range(2):
        mean, covariance = conditional(index, np.arange(40), np.arange(40, 50))
        np.testing.assert_allclose(
            np.array(predicted)[:, index], [mean, covariance.diagonal()], atol=1e-8
        )
        std = np.sqrt(covariance.diagonal())
        assert (abs(draws[:, index].mean(0) - mean) < 4 * std / 20_000**0.5).all()
        error = (np.cov(draws[:, index].T) - covariance) / np.outer(std, std)
        assert abs(error if joint_rows > 10 else error.diagonal()).max() < 4 * (2 / 20_000) ** 0.5
        for row in (0, 17):
            mean, covariance = conditional(index, np.delete(np.arange(40), row), [row])
            np.testing.assert_allclose(
                np.array(left_out)[:, index, row], [mean[0], covariance[0, 0]], atol=1e-8
            )


def test_rows_that_are_all_alike_are_still_cut_into_boxes():
    x = np.r_[np.zeros(90), np.arange(10)][:, None]
    kernel = ProductKernel(Axes.of(x, [False]), np.zeros((1, 6)), 1.0)
    assert np.bincount(Partition.of(kernel, x, np.ones(100), 20).boxes).max() <= 20


def start(x, y, response, amplitude):
    axes, rows = Axes.of(x, [False]), Rows(x, y, np.ones(len(y)))
    kernel = ProductKernel(axes, np.array([[0, -24.0, 0, 0, -4, 0]]), amplitude)
    return Fit(
        rows, response, Prior.of(axes, x, [None], False), kernel, response.first_observations(rows)
    )


@pytest.mark.parametrize(
    ("likelihood", "y"),
    [
        (models.Bernoulli(), [0, 0, 1, 0, 1, 1]),
        (models.Categorical(3), [0, 0, 1, 2, 1, 1]),
        (models.Poisson(), [0, 1, 0, 3, 6, 2]),
    ],
)
def test_expectation_propagation_is_near_importance_sampling(likelihood, y):
    """It is an approximation, so the bound is on its error: 3% of the response's spread or 0.02."""
    x, y, rng = np.linspace(0, 1, 6)[:, None], np.array(y, float), np.random.default_rng(0)
    fit = start(x, y, LinkResponse(likelihood), 1.5)
    whole = fit.partition(6)
    for _ in range(10):
        fit = fit.refitted(whole)
    shape = (400_000, *likelihood._latents)
    f = rng.multivariate_normal(np.zeros(6), fit.kernel.among(*fit.kernel.locate(x)), shape)
    weights = scipy.special.softmax(likelihood._log_density(y, f, likelihood._fixed).sum(-1))
    expected = np.tensordot(weights, fit.response.typical(f.reshape(len(f), -1, 6)), 1)
    mean = fit._replace(left_out=fit.solve(whole).predict(x)).predictive().moments()[0]
    np.testing.assert_allclose(np.atleast_2d(mean), expected, atol=0.02, rtol=0.03)


def test_smooth_sites_take_a_shortcut_to_the_same_kernel():
    x = np.random.default_rng(0).normal(size=(40, 4))
    x[:, 3], x[::7, 2] = x[:, 3] > 0, np.nan
    axes = Axes.of(x, np.arange(4) == 3)
    rough = Prior.of(axes, x, [None] * 4, True).starts(axes)[1][0]
    rough.hyperparameters[1:, 1] = -30
    kernel = rough.smoothed(1e-9)
    assert (kernel.hyperparameters[:, 1] != rough.hyperparameters[:, 1]).tolist() == [0, 1, 1, 1]
    np.testing.assert_allclose(
        kernel.between(*kernel.locate(x[:9], x[9:])), rough.matrix(x)[:9, 9:]
    )


@pytest.mark.slow
def test_the_chains_over_kernels_match_importance_sampling():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(size=(8, 1)), rng.normal(size=8)
    fit = start(x, y, NoisyResponse(Transform(), Axes.of(x, [False])), 1.0)
    fit = fit._replace(prior=fit.prior.only(np.isin(range(6), [0, 5]), fit.kernel)).maximised(
        fit.partition(8)
    )
    kept, diagnostics = integrate(fit, 24, (15, 32), 10**6, Execution())
    found = np.array(
        [
            [np.log(f.observations.noise_std), np.log(f.kernel.amplitude)]
            for own in kept
            for f in own
        ]
    )
    evidence, proposal = (
        fit.evidence(fit.partition(8)),
        scipy.stats.multivariate_t([0, 0, -0.5, -0.3], np.diag([3, 3, 1.5, 0.5]), df=4, seed=1),
    )
    points = proposal.rvs(3000).clip(-12, 6)
    weights = scipy.special.softmax([evidence(p)[0] for p in points] - proposal.logpdf(points))
    values = points[:, [3, 2]]
    error = np.hypot(
        np.sqrt(weights**2 @ (values - weights @ values) ** 2),
        scipy.stats.sem(found.reshape(24, -1, 2).mean(1)),
    )
    assert (abs(found.mean(0) - weights @ values) < 4 * error).all()
    assert diagnostics.thinning == 2
