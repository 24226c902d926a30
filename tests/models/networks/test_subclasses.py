"""The manual's own network, built from public names, and subclasses that must be refused."""

import dataclasses
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from tngp import data
from tngp.inference import check_limit, compare, fit, fit_hyperparameters, sample_prior
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.models import Gaussian, LinearBlock, PolynomialFeatures, PureMPS, Weight

MANUAL = (Path(__file__).parents[3] / "docs" / "extending.md").read_text(encoding="utf-8")
(SOURCE,) = [b for b in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "(Network)" in b]
NAMES = {"jnp": jnp, "__name__": __name__}
exec(SOURCE, NAMES)
Machine = NAMES["FactorisationMachine"]
NET = Machine(2, amplitude=1.5, likelihood=Gaussian(0.3))
X = np.random.default_rng(0).uniform(size=(5, 3))


def test_it_uses_public_names_and_is_the_sum_that_it_describes(x64):
    assert not re.search(r"\b_\w", SOURCE)
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(size=w.shape) for name, w in NET.weights(3).items()}
    expected = sum(
        1.5 / np.sqrt(2) * (X @ a[:3] + a[3]) * (X @ b[:3] + b[3])
        for a, b in zip(*weights.values(), strict=True)
    )
    np.testing.assert_allclose(NET.apply(weights, X), expected)


def test_check_limit_tells_a_narrow_one_from_a_wide_one():
    narrow, wide = check_limit(NET, X, [2, 2048], num_samples=2000).widths
    assert (narrow.passed, wide.passed) == (False, True)


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_fit_matches_importance_sampling(method, cases):
    case, rng = cases["PureMPS-open"], np.random.default_rng(0)
    x = np.concatenate([case.x_train, case.x_test])
    factors = rng.normal(size=(400_000, 2, 2, 3)) @ np.c_[x, np.ones(len(x))].T
    f = 1.5 / np.sqrt(2) * factors.prod(2).sum(1)
    weights = np.exp(-(((f[:, :4] - case.y_train) / 0.3) ** 2).sum(1) / 2)
    weights /= weights.sum()
    mean = weights @ f[:, 4:]
    draws = fit(NET, case.x_train, case.y_train, method, progress=False).sample(case.x_test)
    variance = weights**2 @ (f[:, 4:] - mean) ** 2 + draws.var((0, 1)) / rhat_and_ess(draws)[1]
    assert (abs(draws.mean((0, 1)) - mean) < 4 * np.sqrt(variance)).all()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_compare_shows_it_approach_the_gp_of_a_polynomial_chain():
    curve = data.curve()
    rows = curve.x, curve.y + 4 * curve.x[:, 0] ** 2
    result = compare(NET, *rows, [1, 64], x_test=curve.x_test, num_samples=500, progress=False)
    assert "approaches its GP" in result.verdict()
    same = PureMPS(2, 2, amplitude=1.5, feature_map=PolynomialFeatures(1), likelihood=Gaussian(0.3))
    expected = fit(same, *rows, "gp").predict(curve.x_test).mean
    np.testing.assert_allclose(result.gp.predict(curve.x_test).mean, expected)
    tuned = [fit_hyperparameters(each, *rows, fixed="noise_std") for each in (NET, same)]
    assert tuned[0].amplitude == pytest.approx(tuned[1].amplitude, rel=1e-3)


def test_weights_of_any_prior_arrive_with_unit_variance():
    class Heavy(Machine):
        def weights(self, num_columns):
            shapes = super().weights(num_columns)
            return {name: Weight(w.shape, dist.Laplace(0, 3)) for name, w in shapes.items()}

    squares = sample_prior(Heavy(8), X[:, :2], 20_000) ** 2
    error = squares.std(0) / np.sqrt(len(squares))
    assert (abs(squares.mean(0) - np.array(Heavy(8).limit_kernel()(X[:, :2]))) < 4 * error).all()


def test_a_subclass_of_ones_own_network_is_followed():
    class Tripled(Machine):
        def linear_block(self, weights, x):
            return super().linear_block(weights, x).scaled(jnp.full(len(x), 3.0))

    tripled, scaled = Tripled(2, likelihood=Gaussian(0.3)), dataclasses.replace(NET, amplitude=3.0)
    np.testing.assert_allclose(sample_prior(tripled, X, 5), sample_prior(scaled, X, 5))


def test_mistakes_in_a_subclass_are_named():
    class Transposed(Machine):
        def linear_block(self, weights, x):
            return LinearBlock((super().linear_block(weights, x).design().T,))

    class Traced(Machine):
        rank: int

    with pytest.raises(ValueError, match=r"factors \(size, 5\) whose sizes multiply to 8"):
        sample_prior(Transposed(2), X)
    with pytest.raises(TypeError, match=r"'rank' with equinox.field\(static=True\)"):
        Traced(2)


@pytest.mark.parametrize(
    "name",
    ["encoded_block", "linear_block", "kernel_matrix", "encode", "sample_function", "__call__"],
)
@pytest.mark.parametrize("use", [lambda m: fit(m, X, X[:, 0]), lambda m: sample_prior(m, X)])
def test_a_redefined_built_in_network_is_refused(name, use):
    def method(self, *arguments):
        return jax.tree.map(lambda value: 3 * value, getattr(PureMPS, name)(self, *arguments))

    with pytest.raises(ValueError, match=f"overrides {name}.*subclass Network"):
        use(type("Tripled", (PureMPS,), {name: method})(3, 2))


def test_a_harmless_subclass_still_works():
    class Labelled(PureMPS):
        def label(self):
            return "mine"

        def with_width(self, width, *, fixed=()):
            return dataclasses.replace(self, bond_dim=width)

    class Extended(PureMPS):
        def __call__(self, x, y=None):
            numpyro.deterministic("extra", 1.0)
            super().__call__(x, y)

    np.testing.assert_array_equal(*(sample_prior(k(3, 2), X, 5) for k in (Labelled, PureMPS)))
    assert check_limit(Labelled(3, 2), X, [4], num_samples=200).widths[0].width == 4
    assert "extra" in numpyro.handlers.trace(numpyro.handlers.seed(Extended(3, 2), 0)).get_trace(X)


def test_sweeps_check_that_their_function_is_the_models(monkeypatch):
    block = PureMPS.encoded_block
    monkeypatch.setattr(PureMPS, "encoded_block", lambda *a: block(*a).scaled(np.full(1, 3.0)))
    with pytest.raises(ValueError, match="function values differ from PureMPS's own"):
        fit(PureMPS(3, 2), X, X[:, 0], "gibbs", progress=False)
