"""The table's kernel and its prior: the fast forms against the definition, and that by hand."""

import jax
import numpy as np
import numpyro
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from tngp.inference._tables.kernel import levels
from tngp.inference._tables.kernel.axes import MASS, Axes
from tngp.inference._tables.kernel.definition import OFF, Hyperparameters, covariance
from tngp.inference._tables.kernel.prior import KernelPrior
from tngp.inference._tables.kernel.product import ProductKernel


def test_the_kernel_is_its_formula():
    x = np.c_[np.r_[0:9, np.nan, np.nan], np.arange(11) % 3]
    axes = Axes.of(x, [False, True])
    setting = np.array(
        [[0.2, -1, 0.3, 1.5, -0.5, 0.8, np.log(0.5)], [0.5, -2, 0.1, 0, 0, 0, np.log(3)]]
    )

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
    sizes, differ = 2 * np.exp(0.8 * np.r_[np.array(ranks) - 0.5, 0, 0]), x[:, 1:] != x[:, 1]
    positions = np.r_[(warped - MASS @ probes) / std, 0, 0]
    trends = np.outer(positions, positions) / 4 + 9 * ~differ
    expected = 1 + trends + np.outer(sizes, sizes) * first * site(1.0 * differ, *setting[1])
    np.testing.assert_allclose(
        ProductKernel(axes, Hyperparameters(*setting.T), 2.0).matrix(x), expected, rtol=1e-7
    )


@given(seed=st.integers(0, 999))
def test_the_kernel_is_positive_and_equals_its_definition(random_kernel, seed):
    _, x, kernel = random_kernel(seed)
    matrix, new = kernel.matrix(x), x[::-1][:15] + np.array([0.5, 1, -3])
    assert np.linalg.eigvalsh(matrix)[0] > -1e-10
    known, located = kernel.locate(x, new)
    np.testing.assert_allclose(kernel.variances(known), matrix.diagonal())
    with jax.enable_x64(True):
        defined = (kernel.axes, kernel.hyperparameters, kernel.amplitude)
        np.testing.assert_allclose(
            covariance(*defined, x, new), kernel.between(known, located), atol=1e-9
        )
        np.testing.assert_allclose(covariance(*defined, None, new), kernel.variances(located))
        apart = ~np.eye(len(x), dtype=bool)
        np.testing.assert_allclose(
            np.array(covariance(*defined, x, x))[apart], matrix[apart], atol=1e-9
        )


@given(seed=st.integers(0, 999))
def test_repeated_values_take_a_shortcut_to_the_same_kernel(random_kernel, seed):
    _, x, kernel = random_kernel(seed, 400)
    x[:, 0] = x[:, 0].round(seed % 2)
    (rows,), new = kernel.locate(x), slice(50)
    assert {0, 1} == set(levels.Levels.of(rows.positions).sites)
    sizes = kernel.sizes(rows)
    expected = kernel.linear_part(rows, rows) + np.outer(sizes, sizes) * kernel.factors(
        rows, rows
    ).prod(0)
    np.testing.assert_allclose(kernel.between(rows, rows.select(new)), expected[:, new], atol=1e-10)
    np.fill_diagonal(expected, kernel.variances(rows))
    np.testing.assert_allclose(kernel.among(rows), expected, atol=1e-10)


def test_smooth_sites_take_a_shortcut_to_the_same_kernel():
    x = np.random.default_rng(0).normal(size=(40, 4))
    x[:, 3], x[::7, 2] = x[:, 3] > 0, np.nan
    prior = KernelPrior.of(Axes.of(x, np.arange(4) == 3), x, [None] * 4)
    rough = prior.kernel(prior.start)
    rough.hyperparameters.roughness[1:] = -30
    kernel = prior.kernel(prior.start)
    kernel.hyperparameters.roughness[1:] = OFF
    np.testing.assert_allclose(
        kernel.between(*kernel.locate(x[:9], x[9:])), rough.matrix(x)[:9, 9:]
    )


def test_the_fast_prior_is_the_numpyro_prior(random_kernel, x64):
    _, x, kernel = random_kernel(0)
    prior, gaps = KernelPrior.of(kernel.axes, x, [None, None, 0.7], scale=3.0), []
    for seed in range(3):
        sites = numpyro.handlers.trace(numpyro.handlers.seed(prior.sample, seed)).get_trace()
        values = np.array([sites[name]["value"] for name in Hyperparameters._fields])
        shifts = [site["value"] for name, site in sites.items() if name.endswith("_shift")]
        log_amplitude = np.log(sites["amplitude"]["value"])
        point = np.r_[values[np.array(prior.spreads) > 0], shifts, log_amplitude]
        np.testing.assert_allclose(prior.kernel(point).hyperparameters, values)
        defined = sum(s["fn"].log_prob(s["value"]) for s in sites.values() if s["type"] == "sample")
        gaps.append(defined + log_amplitude - prior.log_prior(point)[0])
    assert np.ptp(gaps) == pytest.approx(0, abs=1e-9)
