"""The CP network and the tree, against their full tensors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tngp.inference import fit
from tngp.inference._posterior.draws import draw_weights
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.models import CPNetwork, Gaussian, PureMPS, TreeNetwork, minimum_width

X = np.random.default_rng(0).uniform(size=(6, 4))
PHI = np.stack([X, 1 - X], -1).swapaxes(0, 1)


def cp_tensor(weights):
    factors = [weights["first_factor"], *weights["factors"].swapaxes(0, 1)]
    return np.einsum("nra,nrb,nrc,nrd->nabcd", *factors) / np.sqrt(3)


def tree_tensor(weights):
    cores = weights["root"][:, 0], weights["node_0_1"], weights["node_2_3"]
    return np.einsum("nuv,nuab,nvcd->nabcd", *cores, optimize=True) / 3


def draw(kind, count):
    """Weights, and the function at X from the full tensor."""
    weights = draw_weights(kind(4, 3).weights(4), count, np.random.default_rng(0))
    tensor = (cp_tensor if kind is CPNetwork else tree_tensor)(weights)
    products = np.einsum("xa,xb,xc,xd->abcdx", *PHI)
    return weights, 2 * np.tensordot(tensor, products, 4)


@pytest.mark.parametrize("kind", [CPNetwork, TreeNetwork])
def test_the_function_is_the_full_tensors(kind, x64):
    weights, f = draw(kind, 3)
    np.testing.assert_allclose(kind(4, 3, amplitude=2.0).apply(weights, X), f)


@pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kind", "method"),
    [
        (CPNetwork, "gibbs"),
        (TreeNetwork, "gibbs"),
        pytest.param(TreeNetwork, "kernel", marks=pytest.mark.slow),
        pytest.param(CPNetwork, "nuts", marks=pytest.mark.slow),
    ],
)
def test_the_posterior_agrees_with_importance_sampling(kind, method):
    y, (_, f) = np.array([0.9, -0.6, 0.4]), draw(kind, 300_000)
    weights = np.exp(-(((f[:, :3] - y) / 0.3) ** 2).sum(1) / 2)
    weights /= weights.sum()
    mean = weights @ f
    model = kind(4, 3, amplitude=2.0, likelihood=Gaussian(0.3))
    draws = fit(model, X[:3], y, method, progress=False).sample(X)
    variance = weights**2 @ (f - mean) ** 2 + draws.var((0, 1)) / rhat_and_ess(draws)[1]
    assert (abs(draws.mean((0, 1)) - mean) < 4 * np.sqrt(variance)).all()


@given(st.integers(2, 12), st.floats(1e-3, 10))
def test_a_cp_network_needs_a_rank_that_is_exponential_in_the_sites(num_sites, tolerance):
    needed = (3**num_sites - 3) / tolerance
    assert abs(minimum_width(CPNetwork(num_sites, 1), [0.5], tolerance) - needed) <= 1


@given(st.integers(2, 40), st.floats(1e-3, 10))
def test_a_tree_needs_the_bond_of_an_open_chain_with_one_site_less(num_sites, tolerance):
    chain = PureMPS(num_sites - 1, 1, boundary="open")
    tree = TreeNetwork(num_sites, 1)
    assert minimum_width(tree, [0.5], tolerance) == minimum_width(chain, [0.5], tolerance)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: CPNetwork(3, 0), "rank"),
        (lambda: CPNetwork(1, 2), "num_sites"),
        (lambda: TreeNetwork(3, (2, 2)), "bond_dim"),
        (lambda: TreeNetwork(3, 2, amplitude=-1.0), "amplitude"),
        (lambda: fit(TreeNetwork(3, 2), X, X[:, 0]), "num_sites must be at least 4"),
        (lambda: fit(TreeNetwork(8, 10**4), X, X[:, 0], "gibbs"), "GB|TB|GiB|TiB"),
        (lambda: fit(CPNetwork(8, 10**10), X, X[:, 0]), "GB|TB|GiB|TiB"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
