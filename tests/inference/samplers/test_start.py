"""`init`, and the fits that go nowhere from their start."""

import dataclasses
import itertools
import warnings

import numpy as np
import numpyro.distributions as dist
import pytest
from sklearn.datasets import load_digits

from tngp import data, models
from tngp.inference import ConvergenceWarning, fit
from tngp.inference._posterior.draws import draw_weights, evaluate
from tngp.models import Bernoulli, Categorical, Gaussian, PolynomialFeatures, PureMPS
from tngp.models._networks.parts.widening import widen_weights

ROWS = data.low_rank(5, 2, 300)
CHAIN = PureMPS(5, 2, boundary="open", amplitude=3.0)
unconverged = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")


@pytest.fixture(scope="module")
def earlier():
    return fit(CHAIN, ROWS.x, ROWS.y, num_warmup=100, num_samples=200, progress=False)


@pytest.mark.parametrize(
    "narrow",
    [
        *(
            kind(4, 2, boundary=boundary, residual=residual)
            for kind, boundary, residual in itertools.product(
                [PureMPS, models.MPSHiddenNetwork], ["open", "periodic"], [False, True]
            )
        ),
        PureMPS(3, 2, amplitude=dist.LogNormal(), scale_prior=dist.HalfNormal()),
        PureMPS(3, 2, likelihood=Categorical(3)),
        PureMPS(3, 2, likelihood=Categorical(3), share_cores=True),
        models.NeuralKernelMPS(3, 2),
        models.ShallowNetwork(2),
        models.CPNetwork(4, 2),
        models.TreeNetwork(7, 2),
        models.TreeNetwork(5, 2, num_outputs=2),
    ],
)
def test_a_widened_network_computes_the_same_function(narrow):
    wide, rng = narrow.with_width(9), np.random.default_rng(0)
    weights, fresh = (draw_weights(each.sample_sites(2), 2, rng) for each in (narrow, wide))
    x = rng.uniform(size=(6, 2))
    found = evaluate(wide, widen_weights(wide, narrow, weights, fresh, 2), x)
    np.testing.assert_allclose(found, evaluate(narrow, weights, x), atol=1e-6)


@unconverged
@pytest.mark.parametrize(
    ("method", "width", "options"),
    [
        ("gibbs", 2, {}),
        ("gibbs", 5, {}),
        ("nuts", 2, {}),
        pytest.param("svi", 3, {"batch_size": 100, "num_steps": 150}, marks=pytest.mark.slow),
    ],
)
def test_a_run_starts_where_an_earlier_one_ended(earlier, method, width, options):
    def error(**init):
        lengths = {"num_warmup": 0, "num_samples": 2, "progress": False}
        posterior = fit(
            CHAIN.with_width(width), ROWS.x, ROWS.y, method, **lengths, **options, **init
        )
        return np.sqrt(np.mean((posterior.predict(ROWS.x_test).mean - ROWS.f_test) ** 2))

    assert error(init=earlier) < error() / 2


@unconverged
def test_a_wider_start_survives_steps_that_are_rejected():
    rows, options = data.classes(100), {"num_warmup": 0, "num_samples": 5, "progress": False}
    model = PureMPS(2, 2, amplitude=30.0, boundary="open", likelihood=Bernoulli())
    narrow = fit(model, rows.x, rows.y, **options)
    assert np.isfinite(
        fit(model.with_width(6), rows.x, rows.y, init=narrow, **options).sample(rows.x)
    ).all()


@unconverged
def test_a_continued_run_does_not_repeat_its_random_numbers(earlier):
    posterior, ends = earlier, []
    for _ in range(2):
        posterior = fit(
            CHAIN, ROWS.x, ROWS.y, init=posterior, num_warmup=0, num_samples=60, progress=False
        )
        ends.append(posterior.noise_std[:, 30:].ravel())
    assert abs(np.corrcoef(ends)[0, 1]) < 4 / np.sqrt(len(ends[0]))


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        (CHAIN.with_width(1), "auto", "bond_dim=2, which does not fit inside bond_dim=1"),
        (dataclasses.replace(CHAIN, residual=True), "auto", "the same kind of network"),
        (models.ShallowNetwork(2), "auto", "the same kind of network"),
        (CHAIN, "gp", "init applies to gibbs, nuts and svi, not gp"),
    ],
)
def test_an_init_that_does_not_fit_is_refused(earlier, model, method, message):
    with pytest.raises(ValueError, match=message):
        fit(model, ROWS.x, ROWS.y, method, init=earlier)


def test_an_init_needs_weights():
    with pytest.raises(ValueError, match=r"a posterior with weights.*'gp'"):
        fit(CHAIN, ROWS.x, ROWS.y, init=fit(CHAIN, ROWS.x, ROWS.y, "gp"))


def test_a_fit_that_explains_nothing_says_so():
    bits = np.random.default_rng(0).integers(0, 2, (300, 24))
    model = PureMPS(24, 2, boundary="open", likelihood=Gaussian())
    with pytest.warns(ConvergenceWarning, match="explains nothing.*wider bond, other features"):
        fit(model, bits, 2 * (bits.sum(1) % 2) - 1, num_warmup=20, num_samples=40, progress=False)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_advice_to_a_long_narrow_chain_helps():
    x, y = load_digits(return_X_y=True)
    x, y = x[np.isin(y, (3, 8))][::3] / 16, y[np.isin(y, (3, 8))][::3] == 8
    options = {"boundary": "open", "likelihood": Bernoulli()}
    lengths = {"num_chains": 2, "num_warmup": 50, "num_samples": 60, "progress": False}
    ordinary = PureMPS(64, 4, amplitude=10.0, feature_map=models.CosineSineFeatures(), **options)
    with pytest.warns(ConvergenceWarning, match="Use residual=True"):
        stuck = fit(ordinary, x, y, **lengths)
    x = x - x.mean(0)
    x /= np.sqrt((x**2).sum(1).mean())
    advised = PureMPS(
        64, 4, amplitude=5.0, residual=True, feature_map=PolynomialFeatures(1), **options
    )
    with warnings.catch_warnings(action="ignore"):  # So few draws fall short of the ESS.
        posterior = fit(advised, x, y, "nuts", **lengths)
    assert posterior.diagnostics.rhat < 1.2 < 1.5 < stuck.diagnostics.rhat
    assert np.mean((posterior.predict(x).mean > 0.5) == y) > 0.98
