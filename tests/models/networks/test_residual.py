"""Residual chains, inferred scales and the label leg, against their definitions written out."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import Predictive

from tngp.inference import check_limit, fit, mean_correction, sample_prior
from tngp.inference._posterior.draws import draw_weights
from tngp.models import (
    Categorical,
    CosineSineFeatures,
    Gaussian,
    MPSHiddenNetwork,
    PaperFeatures,
    PolynomialFeatures,
    PureMPS,
    four_point,
    kurtosis,
    minimum_width,
)

LINEAR = {"feature_map": PolynomialFeatures(1), "residual": True}
SCALES = {"amplitude": dist.LogNormal(0.5, 0.3), "scale_prior": dist.HalfNormal(1.0)}


def within_error(samples, expected):
    return (abs(samples.mean(0) - expected) < 4 * samples.std(0) / np.sqrt(len(samples))).all()


def written_out(model, weights, row):
    """The trace of the product of the sites' matrices, for features `[1, t, t**2, ...]`."""
    layout, product = model.layout(len(row)), None
    whole = {layout.centre} if layout.is_ring else {0, layout.centre, model.num_sites - 1}
    for site, core in enumerate(layout.cores(weights)):
        slices = list(core / np.sqrt(core.shape[1]))
        slices = [np.eye(model.bond_dim)] * (model.residual and site not in whole) + slices
        scale = weights["site_scale"][site] if "site_scale" in weights else 1
        t = row[site % len(row)]
        matrix = slices[0] + scale * sum(t**j * slices[j] for j in range(1, len(slices)))
        product = matrix if product is None else product @ matrix
    return np.trace(product) * weights.get("amplitude", model.amplitude)


@given(
    st.integers(1, 12),
    st.integers(1, 3),
    st.sampled_from(["open", "periodic"]),
    st.booleans(),
    st.sampled_from([{"amplitude": 1.7}, SCALES]),
)
def test_contraction_matches_the_product_of_matrices(sites, bond, boundary, residual, scales):
    rng = np.random.default_rng(sites)
    x, maps = (
        rng.uniform(size=(3, min(sites, 3))),
        [PolynomialFeatures(1 + k % 2) for k in range(sites)],
    )
    model = PureMPS(sites, bond, boundary=boundary, feature_map=maps, residual=residual, **scales)
    weights = {n: rng.uniform(0.1, 1, w.shape) for n, w in model.weights(x.shape[1]).items()}
    expected = [written_out(model, weights, row) for row in x]
    np.testing.assert_allclose(model.forward(weights, model.encode(x)), expected, rtol=1e-9)


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_the_scanned_contraction_does_too(boundary, x64):
    model, x = PureMPS(14, 3, boundary=boundary, **LINEAR, **SCALES), np.array([[0.2, -0.6]])
    drawn = draw_weights(model.weights(2), 1, np.random.default_rng(0))
    weights = {name: values[0] for name, values in drawn.items()}
    np.testing.assert_allclose(model.apply(weights, x), written_out(model, weights, x[0]))


@pytest.mark.parametrize("boundary", ["open", "periodic"])
@pytest.mark.parametrize(
    ("sites", "draws"),
    [
        (5, 200_000),
        (50, 30_000),
        pytest.param(784, 8000, marks=[pytest.mark.slow, pytest.mark.exhaustive]),
    ],
)
def test_covariance_and_kurtosis_match_simulation_at_any_length(sites, draws, boundary, x64):
    model, x = PureMPS(sites, 3, boundary=boundary, **LINEAR), np.array([-0.5, 0.1, 0.3, 0.5])
    x = x / np.sqrt(sites)
    f, kernel = sample_prior(model, x, draws), (1 + np.outer(x, x)) ** sites
    np.testing.assert_allclose(model.limit_kernel()(x, x), kernel)
    assert within_error(f[:, :, None] * f[:, None], kernel)
    assert within_error(f.prod(1), four_point(model, x))
    assert within_error(f**4 / kernel.diagonal() ** 2, kurtosis(model, x))
    assert boundary == "periodic" or not within_error(f**4 / kernel.diagonal() ** 2, 3)


@pytest.mark.parametrize(
    ("inner", "bond", "expected"), [(5, 8, 5.42), (200, 8, 6.16), (50, 32, 3.6)]
)
def test_the_kurtosis_does_not_grow_with_the_sites(inner, bond, expected):
    model = PureMPS(inner + 2, bond, boundary="open", **LINEAR)
    assert kurtosis(model, [inner**-0.5])[0] == pytest.approx(expected, abs=0.01)


def test_the_width_that_is_enough_does_not_either():
    def enough(sites, **options):
        return minimum_width(PureMPS(sites, 2, boundary="open", **options), [sites**-0.5])

    # 3 (1 + 2/D) exp(4/D) falls to 3.1 at D = 183.
    assert enough(50, **LINEAR) < enough(5000, **LINEAR) == 183
    assert enough(5000, feature_map=PolynomialFeatures(1)) > 100_000


@pytest.mark.parametrize("kind", [PureMPS, MPSHiddenNetwork])
def test_a_long_residual_chain_nears_its_gp_as_it_widens(kind):
    model, x = kind(30, 2, boundary="open", **LINEAR), np.linspace(-0.2, 0.2, 4)
    narrow, wide = check_limit(model, x, [2, 12], num_samples=3000).widths
    errors = np.hypot(narrow.joint_excess.error, wide.joint_excess.error)
    assert not narrow.passed
    assert wide.joint_excess.value < narrow.joint_excess.value - 4 * errors


@pytest.mark.parametrize("residual", [False, True])
def test_classes_that_share_cores_have_the_limit_of_independent_ones(residual):
    options = {"boundary": "open", "share_cores": True, "likelihood": Categorical(3)}
    model, x = PureMPS(5, 3, residual=residual, **options), np.array([0.2, 0.9])
    sites = Predictive(model, num_samples=20_000, parallel=True)(jax.random.key(0), x)
    assert sites["centre_core"].shape == (20_000, 3, 2, 3, 3)
    assert [v.shape[1] for n, v in sites.items() if n.startswith("cores_")].count(3) == 0
    f = np.array(sites["f"]).reshape(20_000, 6)
    assert within_error(f[:, :, None] * f[:, None], np.kron(model.limit_kernel()(x, x), np.eye(3)))


def test_each_site_may_have_its_own_features(x64):
    maps = [PaperFeatures(), CosineSineFeatures(), lambda t: jnp.array([1, t, t**3])]
    a, b = np.array([[0.2, 0.7], [0.4, 0.1]])
    expected = (a[0] * b[0] + (1 - a[0]) * (1 - b[0])) * np.cos(np.pi / 2 * (a[1] - b[1]))
    expected *= 1 + a[0] * b[0] + (a[0] * b[0]) ** 3
    kernel = PureMPS(3, 2, feature_map=maps).limit_kernel()
    np.testing.assert_allclose(kernel([a], [b]), [[expected]])


def test_gaussian_needs_no_argument():
    assert Gaussian().priors["noise_std"].scale == 1


ROWS = ([0.1, 0.9], [0.0, 1.0])
OPEN = {"boundary": "open", "likelihood": Gaussian(0.1)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PureMPS(3, (2, 3, 2), residual=True), "all bonds must be equal"),
        (lambda: PureMPS(3, 2, residual="no"), "residual must be True or False"),
        (lambda: PureMPS(3, 2, scale_prior=0.5), "must be a NumPyro distribution"),
        (lambda: PureMPS(3, 2, amplitude=dist.Normal()), "on positive numbers"),
        (lambda: PureMPS(3, 2, feature_map=[PaperFeatures()]), "each of the 3 sites"),
        (lambda: PureMPS(3, 2, residual=True, feature_map=jnp.atleast_1d)([0.5]), "two features"),
        (lambda: PureMPS(3, 2, **SCALES).limit_kernel(), "a mixture of GPs"),
        (lambda: kurtosis(PureMPS(3, 2, **SCALES), [0.5]), "a mixture of GPs"),
        (lambda: fit(PureMPS(3, 2, residual=True, **OPEN), *ROWS, "kernel"), "non-central"),
        (lambda: mean_correction(PureMPS(3, 9, residual=True, **OPEN), *ROWS, [0.5]), "residual"),
    ],
)
def test_what_does_not_extend_is_refused_with_the_reason(call, message):
    with pytest.raises(ValueError, match=message):
        call()
