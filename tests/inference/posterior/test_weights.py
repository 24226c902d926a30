"""What a posterior shows of the network: its weights, cores, spectra and mean function."""

import functools

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.special
from numpyro.infer import Predictive

from tngp import data
from tngp.inference import fit
from tngp.inference.estimator import MPSRegressor
from tngp.models import MPSHiddenNetwork, NeuralKernelMPS, PureMPS, RBFFeatures, ShallowNetwork
from tngp.plots import plot_spectra

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
ROWS = data.surface(10)
X = ROWS.x_test[:4]
SHORT = {"num_chains": 2, "num_warmup": 5, "num_samples": 6, "progress": False}
MODELS = {
    "open": PureMPS(4, (2, 8, 3), boundary="open", amplitude=2.0),
    "ring": PureMPS(3, (2, 3, 4), feature_map=RBFFeatures([0.5, 2.0], (0, 1))),
    "laplace": PureMPS(2, 2, core_prior=dist.Laplace(0, 3)),
    "neural": NeuralKernelMPS(2, 2, 3, boundary="open"),
    "hidden": MPSHiddenNetwork(3, 2, 3, boundary="open"),
    "shallow": ShallowNetwork(3),
}


@functools.cache
def fitted(name, method="auto"):
    return fit(MODELS[name], ROWS.x, ROWS.y, method, **SHORT)


def contract(cores, features):
    """Each site's features are `(rows, features)`, and may be padded."""
    matrices = [
        np.einsum("...lsr,ns->...nlr", core, phi[:, : core.shape[-2]])
        for core, phi in zip(cores, features, strict=True)
    ]
    return np.trace(functools.reduce(np.matmul, matrices), axis1=-2, axis2=-1)


@pytest.mark.parametrize("name", ["open", "ring", "laplace"])
def test_contracting_the_cores_by_hand_gives_sample(name):
    posterior, phi = fitted(name), MODELS[name].feature_map(X)
    cores = posterior.cores()
    by_hand = contract(cores, [phi[:, k % 2] for k in range(len(cores))])
    np.testing.assert_allclose(by_hand, posterior.sample(X), atol=1e-12)


def test_the_hidden_networks_middle_core_has_an_axis_for_its_units():
    posterior, phi = fitted("hidden"), MODELS["hidden"].feature_map(X)
    first, middle, last = posterior.cores()
    psi = contract([first[:, :, None], middle, last[:, :, None]], phi.swapaxes(0, 1)[[0, 1, 0]])
    readout = posterior.weights()["readout"][..., None]
    by_hand = (readout[:, :, :3] * scipy.special.erf(psi)).sum(2) / np.sqrt(3) + readout[:, :, 3]
    np.testing.assert_allclose(by_hand, posterior.sample(X), atol=1e-12)
    assert [spectrum.shape for spectrum in posterior.bond_spectra()] == [(2, 6, 2)] * 2


@pytest.mark.parametrize("name", MODELS)
def test_predictive_and_apply_give_sample(name, x64):
    posterior, model = fitted(name), MODELS[name]
    weights = posterior.weights()
    again = Predictive(model, weights, batch_ndims=2)(jax.random.key(0), X)
    assert set(again) == {"f", "y"}  # No site was left to its prior.
    np.testing.assert_allclose(again["f"], posterior.sample(X), atol=1e-7)
    np.testing.assert_allclose(model.apply(weights, X), posterior.sample(X), atol=1e-7)
    with pytest.raises(ValueError, match="read-only"):
        weights["noise_std"][...] = 0


@pytest.mark.arviz
def test_arviz_has_the_weights_under_their_own_names():
    posterior = fitted("neural")
    exported = posterior.to_arviz(weights=True)["posterior"]
    assert set(exported.data_vars) == {"f", *posterior.weights()}
    for name, values in posterior.weights().items():
        np.testing.assert_array_equal(exported[name], values)


def test_spectra_are_the_singular_values_of_the_full_tensor():
    posterior = fitted("open")
    full = np.einsum("xyaib,xybjc,xyckd,xydle->xyijkl", *posterior.cores())
    spectra = posterior.bond_spectra()
    assert [spectrum.shape[-1] for spectrum in spectra] == [2, 8, 3]
    for cut, spectrum in enumerate(spectra, 1):
        expected = np.linalg.svd(full.reshape(2, 6, 2**cut, -1), compute_uv=False)
        np.testing.assert_allclose(spectrum[..., : expected.shape[-1]], expected, atol=1e-12)
        np.testing.assert_allclose(spectrum[..., expected.shape[-1] :], 0, atol=1e-12)
    drawn = plot_spectra(posterior).axes[1].lines[0].get_ydata()
    np.testing.assert_allclose(drawn, np.median(spectra[1] / spectra[1][..., :1], (0, 1))[:4])


@pytest.mark.parametrize(
    ("arguments", "what", "message"),
    [
        (("open", "gp"), "weights", 'method="gp" has no weights'),
        (("shallow",), "cores", "no chain of cores"),
        (("ring",), "bond_spectra", 'boundary="open"'),
    ],
)
def test_what_a_posterior_lacks_is_named(arguments, what, message):
    with pytest.raises(ValueError, match=message):
        getattr(fitted(*arguments), what)()


def assert_mean_and_gradient(posterior, x, expected):
    mean = posterior.mean_function()
    np.testing.assert_allclose(mean(x), expected(x), rtol=1e-3, atol=1e-4)  # In float32.
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(mean)(x.copy()), expected(x), atol=1e-7)
        gradient = jax.grad(lambda x: mean(x).sum())(x.copy())
    steps = 1e-5 * np.eye(x.shape[1])
    differences = [(expected(x + step) - expected(x - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(gradient, np.transpose(differences), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["ring", "neural", "hidden"])
@pytest.mark.parametrize("method", ["auto", "gp"])
def test_the_mean_functions_gradient_matches_finite_differences(name, method):
    posterior = fitted(name, method)
    assert_mean_and_gradient(posterior, X, lambda x: posterior.predict(x).mean)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*differs from 1")
@pytest.mark.exhaustive
def test_a_tables_mean_function_reads_its_columns_and_answers_in_its_units():
    frame = pd.DataFrame({"a": ROWS.x[:, 0], "same": 1.0, "b": 50 * ROWS.x[:, 1]})
    posterior = MPSRegressor(num_warmup=5, num_samples=5).fit(frame, 100 + ROWS.y).posterior_
    x = np.c_[X[:, 0], np.ones(4), 50 * X[:, 1]]
    assert_mean_and_gradient(posterior, x, lambda x: posterior.predict(x).mean)
