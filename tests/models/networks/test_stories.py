"""Each architecture's generative story is tied to the fast forms that the samplers use."""

import dataclasses
import inspect

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers

from tngp import models

X = np.random.default_rng(0).uniform(size=(4, 3))
SCALES = {"amplitude": dist.LogNormal(), "scale_prior": dist.HalfNormal()}
NETWORKS = {
    "pure": models.PureMPS(3, (2, 3), boundary="open", core_prior=dist.Laplace(0, 2)),
    "long ring": models.PureMPS(12, 2, residual=True, **SCALES),
    "label leg": models.PureMPS(12, 2, boundary="open", share_cores=True, **SCALES),
    "neural kernel": models.NeuralKernelMPS(11, 2, 3, amplitude=dist.LogNormal(), weight_std=2.0),
    "hidden": models.MPSHiddenNetwork(3, 2, 5, output_std=2.0, output_bias_std=0.3, **SCALES),
    "shared hidden": models.MPSHiddenNetwork(3, 2, 5, share_cores=True),
    "shallow": models.ShallowNetwork(5, bias_std=0.5, output_std=2.0),
    "every scale": models.ShallowNetwork(
        5, **dict.fromkeys(models.ShallowNetwork.scales, dist.LogNormal())
    ),
    "cp": models.CPNetwork(4, 3, amplitude=dist.LogNormal()),
    "tree": models.TreeNetwork(5, 3, amplitude=2.0, share_cores=True),
}


@pytest.mark.parametrize("likelihood", [models.Gaussian(0.1), models.Categorical(3)])
@pytest.mark.parametrize("name", NETWORKS)
def test_the_story_draws_what_the_samplers_evaluate(name, likelihood, x64):
    model = dataclasses.replace(NETWORKS[name], likelihood=likelihood)
    expected = model.sample_sites(3)

    @jax.jit
    def tell(key):
        trace = handlers.trace(handlers.seed(model.latent, key)).get_trace(X)
        weights = {site: trace[site]["value"] for site in trace.keys() - {"f"}}
        priors = [(trace[n]["fn"], expected[n].distribution, v) for n, v in weights.items()]
        return trace["f"]["value"], weights, [[p.log_prob(v) for p in both] for *both, v in priors]

    f, weights, log_priors = jax.tree.map(np.array, tell(jax.random.key(0)))
    assert {n: v.shape for n, v in weights.items()} == {n: w.shape for n, w in expected.items()}
    assert not any(site.startswith("_") for site in weights)
    np.testing.assert_allclose(*np.transpose(log_priors))
    np.testing.assert_allclose(f.T, model.forward(weights, model.encode(X)), rtol=1e-9)


@pytest.mark.parametrize("kind", dict.fromkeys(map(type, NETWORKS.values())))
def test_a_network_opens_with_its_story(kind):
    first = next(value for value in vars(kind).values() if inspect.isfunction(value))
    assert first.__name__ == "sample_function"
    assert "numpyro.sample(" in inspect.getsource(first)


@pytest.mark.parametrize("features", [models.PaperFeatures(), [models.PolynomialFeatures()] * 5])
def test_the_kernel_as_written_is_the_one_that_is_kept_in_range(features):
    model = models.PureMPS(5, 2, amplitude=1.5, feature_map=features)
    np.testing.assert_allclose(model.covariance(X, X[:2]), model.kernel_matrix(X, X[:2]))
