"""`method="kernel"`. test_reference.py and test_calibration.py hold it against brute force too."""

import dataclasses
import functools

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats

from tngp import data
from tngp.inference import ConvergenceWarning, compare, fit, load, mean_correction
from tngp.inference._posterior import bartlett
from tngp.inference._posterior.draws import Draws
from tngp.inference._posterior.kernel import KernelPosterior
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.inference._runtime import memory
from tngp.inference._samplers.fit import choose_method
from tngp.inference._samplers.runner import Schedule
from tngp.models import Gaussian, MPSHiddenNetwork, NeuralKernelMPS, PureMPS, ShallowNetwork
from tngp.models._networks.parts.random_kernel import Wishart

ROWS = data.curve()
OPEN = {"boundary": "open", "likelihood": Gaussian(0.1)}
CHAIN = PureMPS(3, 512, amplitude=1.5, **OPEN)


@functools.cache
def wide():
    return fit(CHAIN, ROWS.x, ROWS.y, progress=False)


def error(draws):
    return draws.std((0, 1)) / np.sqrt(rhat_and_ess(draws)[1])


def without_data(model, x, count):
    """Prior draws of the sites, under so much noise that the posterior is the prior."""
    rng, sites = np.random.default_rng(0), {}
    for name, source in model.randomness(x.shape[1]).items():
        sites[name] = rng.normal(size=(1, count, *bartlett.site(source, len(x)).shape))
        if isinstance(source, Wishart):
            degrees = source.degrees - np.arange(min(source.degrees, len(x)))
            squares = rng.chisquare(degrees, (count, len(degrees)))
            sites[name][..., -len(degrees) :] = np.log(squares / degrees) * np.sqrt(degrees / 2)
    draws = Draws(sites, {"noise_std": np.full((1, count), 1e6)}, None, np.zeros((1, count)), {})
    return KernelPosterior(model, "kernel", None, x, np.zeros(len(x)), 0, draws)


@pytest.mark.parametrize(
    "model",
    [
        PureMPS(4, (2, 4, 9), boundary="open", amplitude=2.0),
        NeuralKernelMPS(3, 4, 2, boundary="open", weight_std=2.0),
        MPSHiddenNetwork(4, (2, 5, 2), 3, boundary="open", amplitude=3.0),
        ShallowNetwork(2, activation="tanh"),
    ],
)
def test_the_random_kernel_draws_new_rows_like_the_weights(model, x64):
    """With 3 training and 3 new rows, the bonds lie below, between and above both counts."""
    x, count = np.random.default_rng(0).uniform(-1, 2, size=(6, 2)), 20_000
    posterior = without_data(model, x[:3], count)
    joint, latent = posterior.sample(x)[0], posterior.marginals(x[3:])
    single = np.random.default_rng(1).normal(latent.means, np.sqrt(latent.variances))
    rng = np.random.default_rng(2)
    weights = {n: rng.normal(size=(count, *w.shape)) for n, w in model.weights(2).items()}
    direct = model.forward(weights, model.encode(x))
    pairs = [(single[:, i], direct[:, 3 + i]) for i in range(3)]
    for statistic in (lambda f: f[:, 5], lambda f: f[:, 0] * f[:, 4], lambda f: f[:, 3] - f[:, 5]):
        pairs.append((statistic(joint), statistic(direct)))
    assert min(scipy.stats.ks_2samp(*pair).pvalue for pair in pairs) > 2e-4


@pytest.mark.parametrize("degrees", [1, 3, 10**6])
def test_the_diagonals_density_is_chi_squared(degrees):
    scores = np.array([[-1.5], [0.2], [2.0]])
    squares = (
        bartlett.assemble({"b": Wishart(degrees)}, {"b": scores}, 1)["b"].anchored.ravel() ** 2
    )
    ours = bartlett.log_correction(Wishart(degrees), scores, 1) - scores.ravel() ** 2 / 2
    difference = ours - scipy.stats.chi2(degrees).logpdf(squares) - np.log(squares)
    np.testing.assert_allclose(difference, difference[0], atol=1e-7)


@pytest.mark.slow
def test_bond_512_matches_first_order_theory_within_a_tenth():
    posterior = wide()
    assert (posterior.method, posterior.diagnostics.converged) == ("kernel", True)
    exact = fit(CHAIN, ROWS.x, ROWS.y, "gp").predict(ROWS.x_test)
    theory = mean_correction(CHAIN, ROWS.x, ROWS.y, ROWS.x_test) / exact.std
    found = (posterior.predict(ROWS.x_test).mean - exact.mean) / exact.std
    assert abs(found).mean() == pytest.approx(abs(theory).mean(), rel=0.1)
    assert abs(found - theory).mean() < 0.1 * abs(theory).mean()


@pytest.mark.parametrize(
    "model",
    [
        PureMPS(3, 16, boundary="open", amplitude=1.5),
        pytest.param(NeuralKernelMPS(3, 8, 8, boundary="open"), marks=pytest.mark.slow),
        pytest.param(
            MPSHiddenNetwork(3, 4, 8, amplitude=3.0, **OPEN),
            marks=[pytest.mark.slow, pytest.mark.exhaustive],
        ),
        pytest.param(ShallowNetwork(8, weight_std=3.0), marks=pytest.mark.slow),
    ],
)
def test_it_agrees_with_the_weights_sampler(model):
    x = np.array([-0.3, 0.2, 0.55, 1.4])
    both = [fit(model, ROWS.x, ROWS.y, method, progress=False) for method in ("kernel", "gibbs")]
    draws = [np.dstack([f := p.sample(x), f**2]) for p in both]
    if model.likelihood.priors:
        draws = [np.dstack([d, p.noise_std]) for d, p in zip(draws, both, strict=True)]
    difference = draws[0].mean((0, 1)) - draws[1].mean((0, 1))
    assert (abs(difference) < 4 * np.hypot(*map(error, draws))).all()
    predicted = both[0].predict(x)
    expected = np.r_[predicted.mean, predicted.mean**2 + predicted.std**2]
    assert (abs(draws[0].mean((0, 1))[:8] - expected) < 4 * error(draws[0])[:8]).all()


def test_a_row_has_the_same_prediction_in_any_batch():
    x = np.linspace(-1, 2, 600)
    whole = wide().predict(x)
    for rows in (slice(0, 1), slice(250, 300), slice(None, None, -97)):
        part = wide().predict(x[rows])
        np.testing.assert_allclose(part.mean, whole.mean[rows], rtol=1e-6, atol=1e-8)
        np.testing.assert_allclose(part.interval(), np.array(whole.interval())[:, rows], 1e-6, 1e-8)


def test_its_mean_function_has_the_predictions_gradient():
    x, mean = np.array([0.3, 0.75]), wide().mean_function()
    with jax.enable_x64(True):
        value, slope = jax.jvp(mean, (x.copy(),), (np.ones(2),))
    ahead, here, behind = (wide().predict(x + step).mean for step in (1e-3, 0, -1e-3))
    np.testing.assert_allclose(value, here, atol=1e-7)
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-3, rtol=1e-3)
    with pytest.raises(ValueError, match="enable_x64"):
        mean(x)


@pytest.mark.arviz
def test_it_exports_saves_and_leaves_one_out(tmp_path):
    posterior, exact = wide(), fit(CHAIN, ROWS.x, ROWS.y, "gp")
    exported = posterior.to_arviz()
    assert exported["posterior"]["f"].shape == (*exported["sample_stats"]["energy"].shape, 12)
    np.testing.assert_allclose(posterior.left_out_densities()[0], exact.leave_one_out(), atol=0.05)
    posterior.save(tmp_path / "p.nc")
    again = load(tmp_path / "p.nc")
    np.testing.assert_array_equal(again.sample([0.2, 0.9]), posterior.sample([0.2, 0.9]))
    np.testing.assert_array_equal(again.predict([0.4]).std, posterior.predict([0.4]).std)


def test_one_site_is_its_gp_also_where_the_features_vanish():
    model = PureMPS(1, 1, feature_map=lambda t: jax.numpy.stack([t, t * t]), **OPEN)
    x, y, new = [0.0, 0.5, 0.5, 1.0], [0.1, 0.4, 0.6, 1.0], [0.0, 0.7]
    ours, exact = (fit(model, x, y, method, progress=False) for method in ("kernel", "gp"))
    np.testing.assert_allclose(ours.predict(new).interval(), exact.predict(new).interval(), 1e-6)
    assert (ours.sample(new)[..., 0] == 0).all()


@pytest.mark.parametrize(
    ("model", "num_rows", "message"),
    [
        (PureMPS(3, 4), 5, "A ring has no random kernel"),
        (PureMPS(3, 4, core_prior=dist.Laplace(), **OPEN), 5, "needs normal cores"),
        (CHAIN, 129, "at most 128 rows, but got 129"),
        (MPSHiddenNetwork(3, 2, 10**10, **OPEN), 5, "GiB of memory.*the bond costs nothing"),
    ],
)
def test_what_it_cannot_do_is_refused_with_the_reason(model, num_rows, message):
    with pytest.raises(ValueError, match=message):
        fit(model, np.linspace(0, 1, num_rows), np.zeros(num_rows), "kernel")


def test_its_posterior_names_what_it_lacks():
    with pytest.raises(ValueError, match='method="kernel" has no weights'):
        wide().cores()
    with pytest.warns(UserWarning, match="no weights to export"):
        wide().arviz_groups(weights=True)
    rough = without_data(ShallowNetwork(2, activation="relu"), np.zeros((1, 9)), 2)
    with pytest.raises(ValueError, match="jointly at up to 500 rows"):
        rough.sample(np.random.default_rng(0).normal(size=(501, 9)))


def test_a_dense_grid_is_drawn_jointly_past_the_limit():
    x = np.linspace(-0.5, 1.5, 1001)
    dense, sparse = wide().sample(x)[..., ::125], wide().sample(x[::125])
    moments = [np.dstack([f, (f[..., 1:] - f[..., :-1]) ** 2]) for f in (dense, sparse)]
    difference = moments[0].mean((0, 1)) - moments[1].mean((0, 1))
    assert (abs(difference) < 4 * np.hypot(*map(error, moments))).all()


def test_a_prior_that_dwarfs_the_noise_is_not_blurred_silently():
    x = np.linspace(0, 5, 30)
    model, y = PureMPS(5, 64, **OPEN), np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 30)
    assert choose_method("auto", model, x[:, None], Schedule(4, 300, 1000), {}).name == "gibbs"
    with pytest.raises(ValueError, match="noise is too small against the prior"):
        fit(model, x, y, "kernel")
    inferred = PureMPS(2, 64, boundary="open", amplitude=1e4)
    with pytest.warns(ConvergenceWarning, match=r"noise is too small against the prior.*Rescale"):
        compare(inferred, x[::5], y[::5], [64], ["kernel"], num_samples=20, progress=False)


@pytest.mark.parametrize(
    ("model", "num_rows", "expected"),
    [
        (CHAIN.with_width(16), 12, "gibbs"),
        (CHAIN.with_width(128), 12, "kernel"),
        (CHAIN.with_width(10**6), 12, "kernel"),
        (MPSHiddenNetwork(3, 256, 256, **OPEN), 12, "kernel"),
        (CHAIN.with_width(128), 100, "gibbs"),
        (CHAIN, 100, "kernel"),
        (CHAIN, 129, "gibbs"),
        (PureMPS(3, 512), 12, "gibbs"),
    ],
)
@pytest.mark.parametrize("free", [2**20, 2**40])
def test_auto_takes_it_where_the_weights_would_be_thinned_whatever_memory_is_free(
    model, num_rows, expected, free, monkeypatch
):
    monkeypatch.setattr("tngp.inference._runtime.memory.free_bytes", lambda: free)
    method = choose_method("auto", model, np.zeros((num_rows, 1)), Schedule(4, 300, 1000), {})
    assert method.name == expected


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_advice_is_only_what_could_help(boundary, monkeypatch):
    model = dataclasses.replace(CHAIN, boundary=boundary)
    with pytest.raises(ValueError, match="GiB of memory") as refusal:
        fit(model.with_width(10**6), ROWS.x, ROWS.y, "gibbs", num_chains=1)
    monkeypatch.setattr(memory, "MAX_STORED_BYTES", 1)
    with pytest.warns(ConvergenceWarning, match="caps each chain at 25 draws") as warned:
        fit(
            model.with_width(16),
            ROWS.x,
            ROWS.y,
            "gibbs",
            num_chains=1,
            num_samples=50,
            progress=False,
        )
    for advice in (str(refusal.value), str(warned[0].message)):
        assert ("open boundary" in advice) == (boundary == "periodic")
        assert ('method="kernel"' in advice) == (boundary == "open")
        assert "num_samples" not in advice
        assert "fewer chains" not in advice
