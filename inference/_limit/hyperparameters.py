"""A network's hyperparameters, by its limit GP's evidence (Eq. 4)."""

import dataclasses
import warnings
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from ...models import RBFFeatures
from ...models._checks import as_choice
from ...models._likelihoods.base import OWN_WEIGHTS
from ...models._likelihoods.forms import Normals, Rows
from ...models._networks.base import Network
from .._gp.dense import DenseSolver
from .._gp.ep import Observed, propagate
from .._gp.evidence import Evidence, Parameter
from .._gp.search import Maximum, Outcome, maximise
from .._posterior.diagnostics import ConvergenceWarning
from .._runtime.memory import require_gp_size
from .._samplers.fit import check_data

Model = TypeVar("Model", bound=Network)

_REACH = np.log(300.0)
"""How far each log scale may move from its start."""
_TOLERANCE, _MOST_EVALUATIONS = 1e-4, 400
"""In nats, and of the evidence in one search."""
_ROUND_TOLERANCE, _MOST_ROUNDS = 0.01, 40
"""Likewise where the evidence is approximate, or the likelihood is fitted in rounds."""


def fit_hyperparameters(model: Model, x: Any, y: Any, *, fixed: Collection[str] = ()) -> Model:
    """Return a copy of `model` whose limit GP gives `y` the highest marginal likelihood.

    It fits the model's non-zero scales (`amplitude`, `weight_std` and so on), each column's
    `lengthscale` if it has `RBFFeatures`, and the likelihood's parameters, such as `noise_std`. A
    parameter that is a number is refitted unless `fixed` names it. A prior is kept, with a warning
    if a noise's is far off the data's scale. L-BFGS runs from the given values, rescaled to the
    size of `y`, and again from shorter lengthscales if there are any. Under any likelihood but
    normal noise, the marginal likelihood is that of expectation propagation.

    Args:
        fixed: The names of hyperparameters to leave as they are.
    """
    x, y = check_data(model, x, y)
    model.require_fixed_scales()
    require_gp_size(len(x), "Fit the hyperparameters on a subsample.")
    likelihood = model.likelihood.at_rows(x)
    fixed = [fixed] if isinstance(fixed, str) else fixed
    parameters = likelihood.guess_parameters(y, np.full((), 1 / 3)) | likelihood.fixed_parameters
    if likelihood.num_own_weights:
        parameters[OWN_WEIGHTS] = np.zeros(likelihood.num_own_weights)
    observed = Observed(Rows(x, y, np.ones(len(y))), model.likelihood, parameters, bound=likelihood)
    with jax.enable_x64(True):
        size = float(np.sqrt(np.mean(observed.first_pseudo_observations().means ** 2))) or 1.0
        start, bounds = _start(model, x, y, size)
        for name in fixed:
            del start[as_choice(name, "Each name in fixed", start)]
        if not start:
            return model
        own = {name: start.pop(name)[0] for name in parameters if name in start}
        free = [Parameter(name, tuple(bounds[name][0])) for name in own]
        observed = observed._replace(parameters=parameters | own)
        family = _Scales(model, x, {name: bounds[name] for name in start})
        starts = [
            start,
            *[start | {"lengthscale": v / 4} for n, v in start.items() if n == "lengthscale"],
        ]
        found = [
            _search(family, observed, free, np.log(np.concatenate([[], *s.values()])))
            for s in starts
        ]
        _, outcome, point, parameters = max(found, key=lambda result: result[0])
        model = _replace(model, {name: np.array(v) for name, v in family.unpack(point).items()})
    if outcome is not Outcome.SETTLED:
        message = f"The hyperparameters did not converge: their search {outcome.value}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    for name in likelihood.priors.keys() & {"noise_std", "noise_scale"}:
        _warn_if_off_scale(likelihood.priors[name], parameters[name] if name in own else None, size)
    numbers = {name: float(parameters[name]) for name in own if name not in likelihood.priors}
    return dataclasses.replace(model, likelihood=model.likelihood.with_parameters(numbers))


class _Scales:
    """A network's limit kernels at some rows, as a family over the logs of its scales."""

    def __init__(self, model: Network, x: np.ndarray, bounds: dict[str, np.ndarray]) -> None:
        self._sizes = {name: len(ends) for name, ends in bounds.items()}
        self.bounds = np.log(np.concatenate([np.ones((0, 2)), *bounds.values()]))
        self.steps = np.full(len(self.bounds), 0.5)

        def matrix(logs: Any) -> Any:
            return _replace(model, self.unpack(logs)).limit_kernel()(jnp.array(x), jnp.array(x))

        self._forward = jax.jit(matrix)
        self._backward = jax.jit(lambda logs, by_matrix: jax.vjp(matrix, logs)[1](by_matrix)[0])

    def unpack(self, logs: Any) -> dict[str, Any]:
        parts = jnp.split(jnp.exp(logs), np.cumsum(list(self._sizes.values()), dtype=int))
        return dict(zip(self._sizes, parts, strict=False))

    def log_prior(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        return 0.0, 0 * point

    def inputs(self, x: np.ndarray) -> None:
        """The rows are compiled in."""

    def covariance(
        self, point: np.ndarray, inputs: None, noise: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        return np.array(self._forward(point)), lambda by: np.array(self._backward(point, by))


def _search(
    family: _Scales, observed: Observed, free: list[Parameter], point: np.ndarray
) -> tuple[float, Outcome, np.ndarray, dict[str, Any]]:
    """The log evidence, how the search ended, the kernel's point and the likelihood's parameters.

    What the evidence cannot fit with the kernel is fitted to the left-out rows, in turn with it.
    """
    blocks = [np.arange(len(observed.rows.y))]
    pseudo = observed.first_pseudo_observations()

    def search(observed: Observed, free: list[Parameter]) -> tuple[Maximum, np.ndarray, dict]:
        evidence = Evidence(family, observed, free, blocks)
        tolerance = _TOLERANCE if observed.likelihood.has_normal_form else _ROUND_TOLERANCE
        found = maximise(evidence, evidence.point(point), pseudo, _MOST_EVALUATIONS, tolerance)
        return found, *evidence.split(found.best.point)[:2]

    if observed.likelihood.is_log_concave and not observed.at_rows.num_own_weights:
        found, point, parameters = search(observed, free)
        return found.best.value, found.outcome, point, parameters
    value = -np.inf
    outcome = Outcome.UNFINISHED
    for _ in range(_MOST_ROUNDS):
        solver = DenseSolver(family.covariance(point, None, pseudo.variances)[0])
        pseudo = propagate(observed, pseudo, solver, _ROUND_TOLERANCE, _MOST_ROUNDS).pseudo
        found, point, _ = search(observed.held(pseudo), [])
        observed, latest = _refit(observed, free, found.best.left_out)
        gain = abs(latest - value) + found.gain
        value = latest
        if gain < _ROUND_TOLERANCE:
            outcome = Outcome.SETTLED
            break
    return value, outcome, point, dict(observed.parameters)


def _refit(observed: Observed, free: list[Parameter], left_out: Normals) -> tuple[Observed, float]:
    """With the parameters and any weights of its own that give the left-out rows most density."""
    weights = observed.parameters.get(OWN_WEIGHTS, np.zeros(0))

    def moved(point: np.ndarray) -> Observed:
        values = dict(zip((p.name for p in free), np.exp(point[: len(free)]), strict=True))
        own = {OWN_WEIGHTS: point[len(free) :]} if len(weights) else {}
        return observed._replace(parameters={**observed.parameters, **values, **own})

    def loss(point: np.ndarray) -> float:
        return (point[len(free) :] ** 2).sum() / 2 - moved(point).log_normalisers(left_out).sum()

    start = np.r_[[np.log(observed.parameters[p.name]) for p in free], weights]
    bounds = [*(np.log(p.bounds) for p in free), *[(None, None)] * len(weights)]
    best = scipy.optimize.minimize(loss, start, bounds=bounds).x if len(start) else start
    return moved(best), -loss(best)


def _warn_if_off_scale(prior: Any, fitted: float | None, size: float) -> None:
    """A prior that rules out the noise in the data, or any noise below the targets' own size."""
    with jax.enable_x64(True):
        draws = np.array(prior.sample(jax.random.key(0), (4000,)))
    lowest, median, highest = np.quantile(draws, [0.005, 0.5, 0.995])
    if lowest > size or (fitted is not None and fitted > 2 * highest):
        found = "" if fitted is None else f" and suggest a noise of {fitted:.3g}"
        warnings.warn(
            f"The noise's prior, with median {median:.3g}, is far off the data's scale: the "
            f"targets have size {size:.3g}{found}. It is kept, so rescale y or the prior.",
            stacklevel=3,
        )


def _start(model: Network, x: np.ndarray, y: np.ndarray, size: float) -> tuple[dict, dict]:
    """Each hyperparameter's starting values `(count,)` and bounds `(count, 2)`."""
    stretch = size / (np.sqrt(model.kernel_matrix(x, None).mean()) or 1.0)
    start = {
        name: np.array([getattr(model, name) * (stretch if name in model.output_scales else 1)])
        for name in model.scales
        if getattr(model, name) > 0
    }
    # The size of a noise's variation has no best value beside the weights that it multiplies.
    guesses = model.likelihood.guess_parameters(y, np.full((), 1 / 3))
    start |= {name: np.ravel(value) for name, value in guesses.items() if name != "noise_variation"}
    bounds = {name: value[:, None] * np.exp([-_REACH, _REACH]) for name, value in start.items()}
    bounds["noise_std"] = size * np.array([[1e-4, 2]])
    bounds["noise_df"] = np.array([[1.0, 100.0]])
    features = getattr(model, "feature_map", None)
    if isinstance(features, RBFFeatures):
        start["lengthscale"] = np.broadcast_to(features.lengthscale, x.shape[1])
        bounds["lengthscale"] = features.lengthscale_range(x.shape[1])
    return start, bounds


def _replace(model: Any, values: dict[str, Any]) -> Any:
    changes = {name: value[0] for name, value in values.items() if name in model.scales}
    if "lengthscale" in values:
        lengthscale = tuple(values["lengthscale"])
        changes["feature_map"] = dataclasses.replace(model.feature_map, lengthscale=lengthscale)
    return dataclasses.replace(model, **changes)
