"""Every density that a sampler uses, tied to NumPyro's `log_density` of the model itself."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density

from tngp.inference._runtime.streams import Streams
from tngp.inference._samplers import parameters
from tngp.inference._samplers.gibbs import moves
from tngp.inference._samplers.gibbs.sweeps import Sweeps
from tngp.inference._samplers.runner import Problem
from tngp.inference._samplers.start import prior_start
from tngp.inference._samplers.target import WeightTarget
from tngp.models import Gaussian, MPSHiddenNetwork, NeuralKernelMPS, PureMPS, ShallowNetwork

pytestmark = pytest.mark.usefixtures("x64")
MODELS = [
    PureMPS(3, (2, 3), boundary="open", amplitude=1.5),
    PureMPS(2, 2, likelihood=Gaussian(0.3)),
    NeuralKernelMPS(2, 2, 2),
    MPSHiddenNetwork(2, 2, 3),
    ShallowNetwork(3),
]
RESIDUAL = PureMPS(4, 2, residual=True, amplitude=dist.LogNormal(), scale_prior=dist.HalfNormal())
OTHER_PRIORS = PureMPS(3, 2, core_prior=[dist.Laplace(0, 3), None, dist.Uniform(-2, 2)])


def make_problem(model, num_rows):
    rng = np.random.default_rng(0)
    return Problem(model, rng.uniform(size=(num_rows, 2)), rng.normal(size=num_rows))


def streams():
    return Streams([np.random.SeedSequence(0)])


def joint(problem, values):
    model, x, y = problem
    return log_density(model, (x, y), {}, {n: jnp.array(v) for n, v in values.items()})[0]


def integrate(density, shape):
    """The log integral of a log density that is quadratic, its mean and its precision."""

    def flat(w):
        return density(w.reshape(shape))

    zero = jnp.zeros(np.prod(shape))
    at_zero, gradient = jax.jit(jax.value_and_grad(flat))(zero)
    precision = -np.array(jax.jit(jax.hessian(flat))(zero))
    mean = np.linalg.solve(precision, gradient)
    total = at_zero + (gradient @ mean - np.linalg.slogdet(precision / (2 * np.pi))[1]) / 2
    return float(total), mean, precision


@pytest.mark.parametrize("model", [*MODELS, OTHER_PRIORS, RESIDUAL])
@pytest.mark.parametrize(("collapse", "num_rows"), [(False, 3), (True, 3), (True, 20)])
def test_the_potential_of_nuts_hmc_and_svi(model, collapse, num_rows):
    problem = make_problem(model, num_rows)
    target = WeightTarget.build(problem, collapse)

    def values(z):
        weights, parameters = target.unpack(z[None])
        return {name: value[0] for name, value in (weights | parameters).items()}

    z, step = target.initial(streams())[0], 1e-5
    # Each coordinate moves one value, so the Jacobian's determinant is a product of slopes.
    ahead, behind = (np.hstack([v.ravel() for v in values(z + s).values()]) for s in (step, -step))
    log_jacobian = np.log((ahead - behind)[: target.size] / (2 * step)).sum()
    point = values(z)
    if collapse:
        shape = model.weights(2)[model.linear].shape
        expected = integrate(lambda w: joint(problem, point | {model.linear: w}), shape)[0]
    else:
        expected = joint(problem, point)
    found = -float(jax.jit(lambda z: target.potential(z))(z))
    assert found == pytest.approx(float(expected) + log_jacobian, abs=1e-6)


def start(model, num_rows):
    """One untempered chain at its central site, and the model's density in that site's core."""
    problem = make_problem(model, num_rows)
    sweeps = Sweeps(problem, streams(), prior_start(problem, streams()))
    while sweeps.cursor.site != sweeps.cursor.layout.centre:
        sweeps.cursor.advance()
    state = sweeps.current
    values = {
        name: value[0].copy() for name, value in (state.cursor.weights | state.parameters).items()
    }

    def collapsed(**changes):
        shape = state.cursor.core.shape[1:]
        return integrate(lambda w: joint(problem, values | changes | {"centre_core": w}), shape)

    return problem, state, values, collapsed


@pytest.mark.parametrize("model", MODELS[:3])
@pytest.mark.parametrize(("num_rows", "relaxation"), [(3, 0), (130, 0), (3, -0.8), (130, -0.8)])
def test_a_cores_conditional(model, num_rows, relaxation):
    _, state, _, collapsed = start(model, num_rows)
    _, mean, precision = collapsed()
    old = state.cursor.core.copy()
    mean = mean + relaxation * (old.ravel() - mean)

    def draw(place):
        """The draw when one of the normal numbers is 1 and the others are 0."""
        numbers = iter(np.arange(200) == place)
        normal = lambda size: np.fromiter(numbers, float, size)[None]  # noqa: E731
        state.cursor.core[...], state.streams = old, types.SimpleNamespace(normal=normal, copies=1)
        moves.draw_core(state, relaxation)
        return state.cursor.core.ravel().copy()

    np.testing.assert_allclose(draw(-1), mean, atol=1e-8)
    root = np.array([draw(place) - mean for place in range(len(mean) + 3)])
    np.testing.assert_allclose(
        root.T @ root, (1 - relaxation**2) * np.linalg.inv(precision), atol=1e-8
    )


def captured(move, module, sampler, state, monkeypatch):
    """The log-likelihood that a move hands to its slice sampler."""
    found = []
    monkeypatch.setattr(module, sampler, lambda value, *rest: found.append(rest[-2]) or value)
    move(state)
    return found[0]


@pytest.mark.parametrize("move", [moves.move_parameters, moves.move_noise_without_core])
def test_the_noises_density(move, monkeypatch):
    problem, state, values, collapsed = start(MODELS[0], 6)
    ours, differences = captured(move, parameters, "slice_positive", state, monkeypatch), []
    for std in (0.2, 0.9):
        whole = joint(problem, values | {"noise_std": std})
        whole = whole if move is moves.move_parameters else collapsed(noise_std=std)[0]
        differences.append(whole - dist.HalfNormal().log_prob(std) - ours(np.array([std]))[0])
    np.testing.assert_allclose(differences, differences[0], atol=1e-8)


@pytest.mark.parametrize("num_rows", [3, 20])
def test_the_neurons_density(num_rows, monkeypatch):
    _, state, values, collapsed = start(MODELS[2], num_rows)
    ours, differences = (
        captured(moves.move_neurons, moves, "elliptical_slice", state, monkeypatch),
        [],
    )
    for own in np.random.default_rng(0).normal(size=(2, 2, 3)):
        units = np.stack([values["neurons"][0], own])
        differences.append(collapsed(neurons=units)[0] + (own**2).sum() / 2 - ours(own[None])[0])
    np.testing.assert_allclose(differences, differences[0], atol=1e-8)


@pytest.mark.parametrize("model", MODELS[:3])
def test_the_log_likelihood_that_is_kept_and_exchanged(model):
    problem, state, values, _ = start(model, 3)
    prior = sum(dist.Normal().log_prob(values[name]).sum() for name in model.weights(2))
    prior += sum(p.log_prob(values[name]) for name, p in model.likelihood.priors.items())
    f, likelihood = state.cursor.values(), model.likelihood
    expected = pytest.approx(joint(problem, values) - prior)
    assert likelihood.log_likelihood_given(problem.y, f)(state.parameters)[0] == expected
    assert likelihood.log_density(problem.y, f, state.parameters).sum() == expected
