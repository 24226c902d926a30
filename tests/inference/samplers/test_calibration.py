"""Joint tests of the samplers: Geweke's for the sweeps, simulation-based calibration for the rest.

Both rest on one fact. If weights come from the prior and data from the weights, then an exact
sampler given those data returns weights that are still distributed as the prior.
"""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats

from tngp.inference import fit, sample_prior
from tngp.inference._posterior import bartlett
from tngp.inference._posterior.draws import draw_weights
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.inference._runtime.streams import Streams
from tngp.inference._samplers import slice_sampling as _slice
from tngp.inference._samplers import target as _target
from tngp.inference._samplers.conditional import prefers_weight_space
from tngp.inference._samplers.gibbs import gauge, moves
from tngp.inference._samplers.gibbs import rows as _rows
from tngp.inference._samplers.gibbs import sweeps as _gibbs
from tngp.inference._samplers.gibbs.method import sweeps_for
from tngp.inference._samplers.gibbs.tempering import ladder
from tngp.inference._samplers.runner import Problem, State
from tngp.models import (
    CPNetwork,
    Gaussian,
    MPSHiddenNetwork,
    NeuralKernelMPS,
    PureMPS,
    ShallowNetwork,
    TreeNetwork,
)

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
NOISE = {"likelihood": Gaussian(dist.Gamma(6.0, 8.0))}
SCALES = dict.fromkeys(["amplitude", "scale_prior"], dist.LogNormal(-0.16, 0.4))
"""Like a weight, such a scale has a mean square of 1."""
ROWS = {"data space": 3, "weight space": 20}
slow = pytest.mark.slow


def geweke(model, num_rows, num_steps=12_000, style=_gibbs.PLAIN):
    """Alternate a sweep with fresh data. Return each statistic's z-score against the prior."""
    rng = np.random.default_rng(0)
    x, values = rng.uniform(size=(num_rows, 3)), []
    start = State(
        draw_weights(model.sample_sites(3), 1, rng), {"noise_std": np.array([0.75])}, None, {}
    )
    f = model.forward(start.weights, model.encode(x))
    with jax.enable_x64(True):
        streams = Streams([np.random.SeedSequence(1)])
        sweeps = sweeps_for(model, 3)(Problem(model, x, f[0]), streams, start, style=style)
        state = sweeps.current
        for _ in range(num_steps):
            state.y = rng.normal(f[0], state.parameters["noise_std"])
            sweeps.step()
            f, noise = (
                model.forward(sweeps.weights(), model.encode(x)),
                state.parameters["noise_std"][0],
            )
            misfit = np.mean((state.y - f) ** 2) / noise**2
            cores = sweeps.cursor.cores if model.layout(3) else []
            squares = [np.mean(w**2) for w in (*cores, *sweeps.weights().values())]
            values.append([np.cos(3 * f[0, 0]), noise, noise**2, misfit, *squares])
    values = np.array(values)[None]
    expected = [np.cos(3 * sample_prior(model, x[:1], 400_000)).mean(), 0.75, 42 / 64]
    expected += [1] * (values.shape[-1] - 3)
    return (values.mean((0, 1)) - expected) / values.std((0, 1)) * np.sqrt(rhat_and_ess(values)[1])


def test_the_row_counts_reach_both_spaces():
    assert not prefers_weight_space(4, ROWS["data space"])
    assert prefers_weight_space(8, ROWS["weight space"])


def test_sweeps_pass_a_short_geweke_test():
    assert abs(geweke(PureMPS(3, 2, **NOISE), 3, 3000)).max() < 4


@slow
@pytest.mark.parametrize("space", ROWS)
@pytest.mark.parametrize(
    "boundary", [pytest.param("open", marks=pytest.mark.exhaustive), "periodic"]
)
@pytest.mark.parametrize(
    "network", [PureMPS, pytest.param(NeuralKernelMPS, marks=pytest.mark.exhaustive)]
)
def test_sweeps_pass_geweke(network, boundary, space):
    model = network(3, 2, boundary=boundary, **NOISE)
    assert abs(geweke(model, ROWS[space], 8000)).max() < 4


@slow
@pytest.mark.parametrize(("bonds", "boundary"), [((3, 2), "open"), ((2, 3, 1), "periodic")])
@pytest.mark.exhaustive
def test_unequal_bonds_pass_geweke(bonds, boundary):
    assert abs(geweke(PureMPS(3, bonds, boundary=boundary, **NOISE), 20, 8000)).max() < 4


@slow
@pytest.mark.parametrize("space", ROWS)
@pytest.mark.parametrize("boundary", ["open", "periodic"])
@pytest.mark.exhaustive
def test_over_relaxed_sweeps_pass_geweke(boundary, space):
    model = PureMPS(3, 2, boundary=boundary, **NOISE)
    assert abs(geweke(model, ROWS[space], 8000, _gibbs.OVER_RELAXED)).max() < 4


@slow
@pytest.mark.parametrize(
    "style",
    [pytest.param(_gibbs.PLAIN, marks=pytest.mark.exhaustive), _gibbs.OVER_RELAXED],
    ids=["plain", "relaxed"],
)
@pytest.mark.parametrize(
    ("boundary", "space"), [("open", "weight space"), ("periodic", "data space")]
)
def test_residual_sweeps_pass_geweke(boundary, space, style):
    model = PureMPS(4, 2, boundary=boundary, residual=True, **NOISE)
    assert abs(geweke(model, ROWS[space], 6000, style)).max() < 4


@slow
@pytest.mark.parametrize("residual", [pytest.param(False, marks=pytest.mark.exhaustive), True])
def test_inferred_scales_pass_geweke(residual):
    model = PureMPS(3, 2, boundary="open", residual=residual, **SCALES, **NOISE)
    assert abs(geweke(model, ROWS["data space"], 4000)).max() < 4


@slow
@pytest.mark.parametrize(
    ("model", "space", "style"),
    [
        (CPNetwork(3, 2, **NOISE), "weight space", _gibbs.OVER_RELAXED),
        (CPNetwork(3, 3, amplitude=SCALES["amplitude"], **NOISE), "data space", _gibbs.PLAIN),
        (TreeNetwork(5, 2, **NOISE), "weight space", _gibbs.OVER_RELAXED),
        (TreeNetwork(4, 2, amplitude=SCALES["amplitude"], **NOISE), "data space", _gibbs.PLAIN),
    ],
)
def test_cp_networks_and_trees_pass_geweke(model, space, style):
    assert abs(geweke(model, ROWS[space], 3000, style)).max() < 4


@slow
@pytest.mark.exhaustive
def test_priors_on_the_neurons_scales_pass_geweke():
    scales = dict.fromkeys(["weight_std", "bias_std"], SCALES["amplitude"])
    model = NeuralKernelMPS(2, 2, boundary="open", **scales, **NOISE)
    assert abs(geweke(model, ROWS["data space"], 2500)).max() < 4


@slow
def test_geweke_catches_a_residual_core_without_its_offset(monkeypatch):
    monkeypatch.setattr(moves.SweepState, "core_form", moves.SweepState.normal_form)
    assert abs(geweke(PureMPS(4, 2, boundary="open", residual=True, **NOISE), 20, 2000)).max() > 4


@slow
@pytest.mark.exhaustive
def test_streamed_rows_and_noise_from_residuals_pass_geweke(monkeypatch):
    monkeypatch.setattr(_gibbs, "_MAX_ROWS_FOR_COLLAPSED_NOISE", 0)
    monkeypatch.setattr(_rows, "MIN_BLOCK_ROWS", 8)
    monkeypatch.setattr(_rows, "BLOCK_FLOATS", 0)
    assert abs(geweke(PureMPS(3, 2, boundary="open", **NOISE), 20)).max() < 4


@slow
def test_geweke_catches_a_wrong_power_in_the_gauge_move(monkeypatch):
    draw = gauge._draw_scales
    monkeypatch.setattr(gauge, "_draw_scales", lambda a, b, power, s: draw(a, b, power + 1, s))
    assert abs(geweke(PureMPS(3, 2, boundary="open", **NOISE), 20, 4000)).max() > 4


@slow
@pytest.mark.exhaustive
def test_geweke_catches_a_lost_jacobian_in_the_noise(monkeypatch):
    log_prior = _slice._log_prior
    monkeypatch.setattr(_slice, "_log_prior", lambda p, std: log_prior(p, std) - np.log(std))
    assert abs(geweke(PureMPS(3, 2, boundary="open", **NOISE), 3, 4000)).max() > 4


def calibration(model, num_rows, method, num_fits=120, **options):
    """The smallest p-value that the true values' ranks among the draws are uniform."""
    rng = np.random.default_rng(0)
    x, ranks = rng.uniform(size=(num_rows + 1, 2)), []
    for seed, f in enumerate(sample_prior(model, x, num_fits)):
        noise = rng.gamma(6, 1 / 8) if model.likelihood.priors else model.likelihood.std
        y = rng.normal(f[1:], noise)
        lengths = {"num_chains": 1, "num_warmup": 50, "num_samples": 75, "progress": False}
        posterior = fit(model, x[1:], y, method, seed=seed, **lengths, **options)
        g = np.vstack([f, posterior.sample(x)[0]])
        stds = np.append(noise, np.broadcast_to(posterior.noise_std, (1, len(g) - 1)))
        values = np.array([g[:, 0], abs(g[:, 0]), ((g[:, 1:] - y) ** 2).sum(1) / stds**2, stds]).T
        below, tied = (values < values[0]).sum(0), (values == values[0]).sum(0)
        ranks.append((below + tied * rng.uniform(size=4)) / len(values))
    return min(scipy.stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks))


@slow
@pytest.mark.parametrize(
    "space", ["data space", pytest.param("weight space", marks=pytest.mark.exhaustive)]
)
@pytest.mark.parametrize(
    "boundary", ["open", pytest.param("periodic", marks=pytest.mark.exhaustive)]
)
@pytest.mark.parametrize(("network", "method"), [(PureMPS, "nuts"), (MPSHiddenNetwork, "gibbs")])
def test_gradient_samplers_are_calibrated(network, method, boundary, space):
    assert calibration(network(2, 2, boundary=boundary, **NOISE), ROWS[space], method) > 2e-4


@slow
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (ShallowNetwork(3, **NOISE), "gibbs"),
        (PureMPS(3, (2, 8), boundary="open", **NOISE), "kernel"),
        (MPSHiddenNetwork(2, 2, 3, boundary="open", **NOISE), "kernel"),
        (PureMPS(2, 2, core_prior=dist.Laplace(), **NOISE), "nuts"),
        (MPSHiddenNetwork(3, 2, 3, residual=True, **NOISE), "gibbs"),
    ],
)
@pytest.mark.exhaustive
def test_other_samplers_are_calibrated(model, method):
    assert calibration(model, 6, method) > 2e-4


@slow
def test_replica_exchange_is_calibrated():
    model = PureMPS(3, 2, boundary="open", likelihood=Gaussian(0.05))
    assert len(ladder(Problem(model, np.zeros((12, 2)), np.full(12, 0.5)))) > 3
    assert calibration(model, 12, "gibbs") > 2e-4


@slow
@pytest.mark.exhaustive
def test_calibration_catches_a_wrong_noise_in_the_redraw(monkeypatch):
    draw = _target.draw_block
    monkeypatch.setattr(
        _target,
        "draw_block",
        lambda b, form, s: draw(b, form._replace(variance=4 * form.variance), s),
    )
    assert calibration(ShallowNetwork(3, **NOISE), 6, "gibbs") < 2e-4


@slow
@pytest.mark.exhaustive
def test_calibration_catches_a_lost_degree_of_freedom_in_the_kernel(monkeypatch):
    degrees = bartlett._diagonal_degrees
    monkeypatch.setattr(bartlett, "_diagonal_degrees", lambda *a: np.maximum(degrees(*a) - 1, 0.1))
    jax.clear_caches()
    try:
        assert calibration(PureMPS(4, 1, boundary="open", **NOISE), 6, "kernel") < 2e-4
    finally:
        jax.clear_caches()
