"""A table's finite chain: its features and its sums, each against an independent computation."""

import dataclasses

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from tngp.inference._runtime.streams import Streams
from tngp.inference._samplers.conditional import log_fit_from_sums
from tngp.inference._samplers.gibbs import binned as _binned
from tngp.inference._samplers.gibbs import levels
from tngp.inference._samplers.runner import Problem
from tngp.inference._tables.finite import chain
from tngp.inference._tables.finite.features import SiteFeatures
from tngp.inference._tables.kernel.axes import Axes
from tngp.inference._tables.kernel.definition import OFF, Hyperparameters
from tngp.inference._tables.kernel.product import ProductKernel
from tngp.models import Gaussian, PureMPS
from tngp.models._features.tabulated import TabulatedFeatures
from tngp.models._likelihoods.recorded import Recorded


@given(
    seed=st.integers(0, 99), columns=st.integers(1, 4), bond=st.integers(1, 4), ties=st.booleans()
)
def test_binned_sums_equal_the_design_matrixs(table_network, seed, columns, bond, ties):
    rng = np.random.default_rng(seed)
    x, y = rng.lognormal(size=(3000, columns)), rng.normal(size=3000)
    x = x.round() if ties else x
    model = table_network(x, rng.integers(1, 5, columns), bond, 0.5)
    streams = Streams(np.random.SeedSequence(seed).spawn(2))
    sampler = chain.start_sweeps(Problem(model, x, y), streams)
    cursor = sampler.cursor
    for site in range(columns):
        blocks = cursor.blocks()
        designs = np.concatenate([block.design() for block in blocks], axis=-1)
        values = model.feature_map.values[site] * cursor.rows.scales[site]
        all_moments = cursor.rows.moments(site, blocks, sampler.current.normal_form())
        for moments, design in zip(
            all_moments, np.broadcast_to(designs, (2, *designs.shape[-2:])), strict=True
        ):
            products, projection = moments.sums(values)
            np.testing.assert_allclose(products, design @ design.T, atol=1e-9 * products.max())
            np.testing.assert_allclose(projection, design @ y, atol=1e-9 * abs(projection).max())
        cursor.advance()


SCALES = {"amplitude": dist.LogNormal(), "scale_prior": dist.LogNormal()}


@pytest.mark.parametrize("options", [{}, {"residual": True, **SCALES}])
def test_both_ways_of_summing_give_the_same_sweeps(table_network, options, monkeypatch, x64):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(size=(400, 3)), rng.normal(size=400)
    model = dataclasses.replace(table_network(x, [3, 4, 2], 3, 0.5), **options)

    def sweep(least_work):
        monkeypatch.setattr(_binned, "_LEAST_WORK", least_work)
        streams = Streams(np.random.SeedSequence(0).spawn(2))
        sweeps = chain.start_sweeps(Problem(model, x, y), streams)
        for _ in range(3):
            sweeps.step()
        return sweeps.state().f

    np.testing.assert_allclose(sweep(0), sweep(np.inf), atol=1e-8)


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("site", [0, 1])
def test_a_draw_by_levels_is_the_dense_conditional(site, residual, x64):
    rng, count = np.random.default_rng(0), 4000
    x, y = rng.integers(0, 4, (60, 3)).astype(float), rng.normal(size=60)
    table = np.r_[np.full((1, 5), 0.7), 0.5 * np.eye(5)[[0, 1, 3]]]  # Level 2 has no feature.
    features = TabulatedFeatures((np.arange(5.0),) * 3, (table,) * 3)
    noise = Recorded(Gaussian(0.5), rng.uniform(0.5, 2, 60))
    model = PureMPS(
        3, 2, boundary="open", feature_map=features, residual=residual, likelihood=noise, **SCALES
    )
    problem, streams = Problem(model, x, y), Streams([np.random.SeedSequence(0)])
    start = jax.tree.map(
        lambda v: v.repeat(count, 0) if v.ndim else v, chain.flat_start(problem, streams)
    )
    state = chain.start_sweeps(problem, streams.repeated(count), start=start).current
    for _ in range(site):
        state.cursor.advance()
    assert levels.has_levels(state.cursor)
    form, design = state.core_form(), state.cursor.block().design()[0]
    weighted = design * form.precision[0]
    precision = weighted @ design.T + np.eye(len(design))
    mean = np.linalg.solve(precision, weighted @ np.atleast_2d(form.target)[0])
    draws = levels.draw_given(
        state.cursor, levels.core_sums(state.cursor, form), form.variance, state.streams
    ).reshape(count, -1)
    white = (draws - mean) @ np.linalg.cholesky(precision)
    assert abs(white.mean(0)).max() < 4 / np.sqrt(count)
    assert abs(white.T @ white / count - np.eye(len(mean))).max() < 4 * np.sqrt(2 / count)


def test_evidence_from_sums_is_the_normal_density():
    rng = np.random.default_rng(0)
    design, y, variance = rng.normal(size=(5, 20)), rng.normal(size=20), 0.3
    whole = scipy.stats.multivariate_normal(cov=design.T @ design + variance * np.eye(20)).logpdf(y)
    rest = scipy.stats.norm(0, variance**0.5).logpdf(y).sum()
    ours = log_fit_from_sums(design @ design.T, design @ y, 0.0, np.array(variance))
    assert ours == pytest.approx(whole - rest)


@given(
    setting=st.tuples(
        *(st.floats(*ends) for ends in ((-2, 3), (-9, 2), (-2, 2), (-9, 9), (-4, 0), (-1, 1)))
    ),
    categorical=st.booleans(),
)
def test_all_the_features_reproduce_the_sites_kernel(setting, categorical):
    x = np.random.default_rng(0).integers(0, 12, (100, 1)).astype(float)
    sites = Hyperparameters(*np.c_[[*setting[:-1], setting[-1] * (not categorical), OFF]])
    kernel = ProductKernel(Axes.of(x, [categorical]), sites, 1.0)
    feature_map, (lost,) = SiteFeatures.of(kernel, x, [None], 0.0)
    features = feature_map.encode_column(x[:, 0], 0)
    np.testing.assert_allclose(
        features.T @ features, kernel.among(*kernel.locate(x)) - 1, atol=1e-5
    )
    assert np.interp(x[:, 0], feature_map.knots[0], lost).max() < 1e-9
    assert categorical or lost[0] == lost[-2] == 1


def test_many_rows_find_a_bend_that_the_searched_sample_could_not_show():
    """Each of these rows stands for a thousand with a noise of 1, and the search saw 10,000."""
    x = np.linspace(0, 1, 1000)[:, None]
    u = scipy.stats.zscore(x[:, 0])
    straight = Hyperparameters(*np.c_[[6.0, OFF, 0, 0, OFF, 0, 0]])
    kernel, truth = ProductKernel(Axes.of(x, [False]), straight, 1.0), u + 0.01 * u**2

    def bias(missed):
        feature_map, _ = SiteFeatures.of(kernel, x, [None], 4e-6, missed)
        features = feature_map.encode_column(x[:, 0], 0)
        precision = features @ features.T + np.eye(len(features)) / 1000
        return np.std(np.linalg.solve(precision, features @ truth) @ features - truth)

    assert bias(0.0) == pytest.approx(np.std(0.01 * u**2), rel=0.01)
    assert bias(4e-4) < bias(0.0) / 3
