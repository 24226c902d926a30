"""Float32 gives the same function on any device."""

import re

import jax
import numpy as np
import numpyro
import pytest

from tngp import models

X = np.random.default_rng(0).uniform(size=(256, 4))
NETWORKS = [
    models.PureMPS(4, 32, boundary="open", feature_map=models.RBFFeatures(0.3, (0, 1))),
    models.NeuralKernelMPS(4, 16, 16),
    models.MPSHiddenNetwork(4, 16, 16),
]


def draw(model, x):
    return numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(x)


def test_float32_agrees_with_float64():
    """A GPU's usual products would be off by a thousandth."""
    model = NETWORKS[0]
    sites = draw(model, X.copy())
    weights = {name: np.array(site["value"]) for name, site in sites.items()}
    single = jax.jit(model.apply)(weights, X.copy())
    with jax.enable_x64(True):
        double = np.array(model.apply(jax.tree.map(np.float64, weights), X.copy()))
    for found in (single, sites["f"]["value"]):
        np.testing.assert_allclose(found, double, atol=2e-5 * abs(double).max())


@pytest.mark.parametrize("model", NETWORKS)
def test_every_product_asks_a_gpu_for_all_its_digits(model, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    program = str(jax.make_jaxpr(jax.grad(lambda x: draw(model, x)["f"]["value"].sum()))(X.copy()))
    assert 0 < program.count("dot_general") == len(re.findall(r"precision=\(?\S*HIGHEST", program))
