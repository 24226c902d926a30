"""The parts of the regression pipeline, each against an independent computation."""

import dataclasses

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from tngp.inference._runtime.streams import Streams
from tngp.inference._samplers.conditional import log_fit_from_sums
from tngp.inference._samplers.gibbs import binned as _binned
from tngp.inference._samplers.runner import Problem
from tngp.inference._tabular import pilot, tuning, validation
from tngp.inference._tabular.column_kernel import Hyperparameters, InducingPoints
from tngp.inference._tabular.pipeline import Settings, fit_table


def initial_kernel(x):
    return tuning.ProductKernel.initial(
        [InducingPoints(c, False) for c in x.T], [None] * x.shape[1], True
    )


@given(
    seed=st.integers(0, 99), columns=st.integers(1, 4), bond=st.integers(1, 4), ties=st.booleans()
)
def test_binned_sums_equal_the_design_matrixs(seed, columns, bond, ties):
    rng = np.random.default_rng(seed)
    x, y = rng.lognormal(size=(3000, columns)), rng.normal(size=3000)
    x = x.round() if ties else x
    model = pilot.build_network(initial_kernel(x), rng.integers(1, 5, columns), bond, 0.5)
    streams = Streams(np.random.SeedSequence(seed).spawn(2))
    sampler = pilot.start_sweeps(Problem(model, x, y), streams)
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


def test_both_ways_of_summing_give_the_same_sweeps(monkeypatch):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(size=(400, 3)), rng.normal(size=400)
    model = pilot.build_network(initial_kernel(x), [3, 4, 2], 3, 0.5)

    def sweep(least_work):
        monkeypatch.setattr(_binned, "_LEAST_WORK", least_work)
        streams = Streams(np.random.SeedSequence(0).spawn(2))
        return pilot._advance(pilot.start_sweeps(Problem(model, x, y), streams), 3).f

    np.testing.assert_allclose(sweep(0), sweep(np.inf), atol=1e-8)


def test_evidence_from_sums_is_the_normal_density():
    rng = np.random.default_rng(0)
    design, y, variance = rng.normal(size=(5, 20)), rng.normal(size=20), 0.3
    whole = scipy.stats.multivariate_normal(cov=design.T @ design + variance * np.eye(20)).logpdf(y)
    rest = scipy.stats.norm(0, variance**0.5).logpdf(y).sum()
    ours = log_fit_from_sums(design @ design.T, design @ y, 0.0, np.array(variance))
    assert ours == pytest.approx(whole - rest)


@given(
    shape=st.builds(
        Hyperparameters, st.floats(-2, 3), st.floats(-9, 2), st.floats(-2, 2), st.floats(-9, 9)
    ),
    categorical=st.booleans(),
)
def test_all_the_features_reproduce_the_columns_kernel(shape, categorical):
    grid = InducingPoints(np.random.default_rng(0).integers(0, 12, 100).astype(float), categorical)
    features, seen = grid.features(shape, 99)[0], grid.mass > 0
    kernel = grid.kernel(shape)[seen][:, seen]
    np.testing.assert_allclose(features[:, seen].T @ features[:, seen], kernel, atol=1e-6)
    lost = grid.lost_variance(features)
    assert (lost[seen] == 0).all()
    assert categorical or lost[0] == lost[-1] == 1


def test_marginal_likelihood_and_its_gradient():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 9, (40, 2)).astype(float), rng.normal(size=40)
    grids = [InducingPoints(x[:, 0], False), InducingPoints(x[:, 1], True)]
    hats = [grid.hats(column) for grid, column in zip(grids, x.T, strict=True)]
    point = np.array([0.2, -1.0, 0.3, 1.5, 0.5, -2.0, 0.1, 0.0, 0.2, -1.0])

    def by_hand(point):
        warped = np.log1p(np.expm1(point[3]) * x[:, 0] / 8)
        distances = abs(warped - warped[:, None]) / warped.std(), x[:, 1] != x[:, 1:]
        matrix = np.exp(2 * point[8])
        for d, (length, logit, rough, _) in zip(distances, point[:8].reshape(2, 4), strict=True):
            w, d = 1 / (1 + np.exp(-logit)), d.astype(float)
            smooth = np.exp(-((d / np.exp(length)) ** 2) / 2)
            matrix = matrix * ((1 - w) * smooth + w * np.exp(-d / np.exp(rough)))
        matrix += np.exp(2 * point[9]) * np.eye(40)
        return scipy.stats.multivariate_normal(cov=matrix).logpdf(y)

    value, gradient = tuning.evidence_and_gradient(grids, hats, y, point)
    assert value == pytest.approx(by_hand(point))
    np.testing.assert_allclose(gradient, scipy.optimize.approx_fprime(point, by_hand), atol=1e-4)


def test_refining_on_all_rows_finds_detail_that_the_start_lacks(x64):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(4000, 2))
    y = np.sin(20 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.2, 4000)
    kernel, (wavy, straight) = pilot.refine_kernel(
        initial_kernel(x), x, y, np.random.SeedSequence(0)
    )
    assert abs(kernel.noise_std / 0.2 - 1) < 4 / np.sqrt(2 * 4000)
    assert wavy > 2 * straight


def test_the_bond_grows_only_while_it_helps(x64):
    rng = np.random.default_rng(0)
    x, noise = rng.integers(0, 8, (3000, 2)).astype(float), rng.normal(0, 0.1, 3000)
    kernel = tuning.ProductKernel.initial([InducingPoints(c, True) for c in x.T], [None] * 2, False)
    model = pilot.build_network(dataclasses.replace(kernel, noise_std=0.1), [8, 8], 2, None)
    for rank, allowed in ((1, {2, 4}), (8, {8})):
        cells = rng.normal(size=(8, rank)) @ rng.normal(size=(rank, 8))
        y = cells[*x.T.astype(int)] + noise
        assert pilot.choose_bond(model, x, y, (1, 2, 4, 8), seed=0) in allowed


def test_effects_are_the_partial_dependence_by_brute_force():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(60, 3))
    y = 50 + np.sin(4 * x[:, 0]) * x[:, 1] + x[:, 2] + rng.normal(0, 0.05, 60)
    posterior = fit_table(x, y, Settings(num_warmup=10, num_samples=10))
    for site, effect in enumerate(validation.effects(posterior)):
        for place in (0, -1):
            moved = x.copy()
            moved[:, site] = effect.values[place]
            expected = posterior.sample(moved).mean(-1).ravel()
            np.testing.assert_allclose(effect.draws[:, place], expected, rtol=1e-9)
