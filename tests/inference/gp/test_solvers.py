"""The solvers, against the GP of their dense covariance."""

import jax
import numpy as np
import pytest
import scipy.stats

from tngp.inference._gp import sparse
from tngp.inference._gp.dense import DenseSolver
from tngp.inference._gp.partition import Partition
from tngp.inference._gp.sparse import SparseGP
from tngp.inference._tables.kernel.axes import Axes
from tngp.inference._tables.kernel.definition import Hyperparameters
from tngp.inference._tables.kernel.product import ProductKernel
from tngp.models._likelihoods.forms import Normals


def test_a_large_marginal_likelihood_and_its_gradient():
    rng = np.random.default_rng(0)
    root, y = rng.normal(size=(100, 200)), rng.normal(size=100)
    solver, covariance = DenseSolver(root @ root.T), root @ root.T + np.eye(100)
    solver(Normals(y[None], np.ones((1, 100))))
    expected, inverse = (
        scipy.stats.multivariate_normal(cov=covariance).logpdf(y),
        np.linalg.inv(covariance),
    )
    assert solver.log_marginal_likelihood() == pytest.approx(expected)
    np.testing.assert_allclose(
        solver.gradient(), (np.outer(inverse @ y, inverse @ y) - inverse) / 2, atol=1e-11
    )


@pytest.mark.parametrize(("block_rows", "num_inducing"), [(40, 0), (12, 6)])
@pytest.mark.parametrize("joint_rows", [2000, 4])
def test_the_sparse_gp_is_the_gp_of_its_dense_covariance(
    block_rows, num_inducing, joint_rows, monkeypatch, random_kernel
):
    monkeypatch.setattr(sparse, "_JOINT_ROWS", joint_rows)
    rng, both, kernel = random_kernel(1, 50)
    (x, new), y, noise = (
        np.split(both, [40]),
        rng.normal(size=(2, 40)),
        rng.uniform(0.05, 0.3, (2, 40)),
    )
    partition = Partition.of(kernel, x, noise[0], block_rows)
    assert np.bincount(partition.blocks).max() <= block_rows
    np.testing.assert_array_equal(partition.find(x), partition.blocks)
    gp, left_out = SparseGP.solve(kernel, x, y, noise, partition, num_inducing)
    full, blocks, z = kernel.among(*kernel.locate(both)), partition.find(both), gp.inducing
    shared = full[:, z] @ np.linalg.solve(full[np.ix_(z, z)], full[z])
    prior = np.where(blocks[:, None] == blocks, full, shared)
    np.testing.assert_allclose(gp.left_out(), left_out)
    predicted, draws = gp.predict(new), gp.draw(new, 20_000, rng)

    complete = new[~np.isnan(new).any(1)]
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            gp.traced(jax.numpy.array(complete)), gp.predict(complete), atol=1e-8
        )
    if not num_inducing:
        np.testing.assert_allclose(DenseSolver(kernel.matrix(x))(Normals(y, noise)), left_out)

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


def test_rows_that_are_all_alike_are_still_cut_into_blocks():
    x = np.r_[np.zeros(90), np.arange(10)][:, None]
    kernel = ProductKernel(Axes.of(x, [False]), Hyperparameters(*np.zeros((7, 1))), 1.0)
    assert np.bincount(Partition.of(kernel, x, np.ones(100), 20).blocks).max() <= 20
