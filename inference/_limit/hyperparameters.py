"""Hyperparameters by the limit GP's marginal likelihood (Eq. 4)."""

import dataclasses
import warnings
from collections.abc import Collection
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from ...models import Gaussian, RBFFeatures
from ...models._checks import as_choice
from ...models._networks.base import Network
from .._posterior.diagnostics import ConvergenceWarning
from .._runtime.linalg import log_marginal_likelihood
from .._runtime.memory import require_gp_size
from .._samplers.fit import check_data

Model = TypeVar("Model", bound=Network)

_REACH = np.log(300.0)
"""How far each log scale may move from its start."""
_JITTER = 1e-12
"""Over the kernel's trace: keeps a kernel of low rank factorable at the smallest noise."""
_FAILED = 1e10
"""The loss of a point that overflows. L-BFGS backs away from it, but would stop at infinity."""


def fit_hyperparameters(model: Model, x: Any, y: Any, *, fixed: Collection[str] = ()) -> Model:
    """Return a copy of `model` whose limit GP gives `y` the highest marginal likelihood.

    It fits the model's non-zero scales (`amplitude`, `weight_std` and so on), each column's
    `lengthscale` if it has `RBFFeatures`, and `noise_std`: a fixed noise is refitted too, unless
    `fixed` names it. A prior on the noise is kept, with a warning if it is far off the data's
    scale. L-BFGS runs from the given values, rescaled to the size of
    `y`, and again from shorter lengthscales if there are any.

    Args:
        fixed: The names of hyperparameters to leave as they are.
    """
    x, y = check_data(model, x, y)
    if not model.likelihood._is_plain_noise(len(x)):
        raise ValueError("The marginal likelihood needs normal noise of one size.")
    require_gp_size(len(x), "Fit the hyperparameters on a subsample.")
    with jax.enable_x64(True):
        start, bounds = _start(model, x, y)
        for name in [fixed] if isinstance(fixed, str) else fixed:
            del start[as_choice(name, "Each name in fixed", start)]
        if not start:
            return model
        ends = np.cumsum([len(values) for values in start.values()])[:-1]

        def unpack(logs: Any) -> dict[str, Any]:
            return dict(zip(start, jnp.split(jnp.exp(logs), ends), strict=True))

        def covariance(logs: Any) -> Any:
            candidate, inputs = _replace(model, unpack(logs)), jnp.array(x)
            likelihood = candidate.likelihood  # It keeps a prior only if "noise_std" is in `fixed`.
            parameters = likelihood._guess(y, np.zeros(())) | likelihood._fixed
            matrix = candidate.limit_kernel()(inputs, inputs)
            noise = likelihood._normal_form(y, parameters).variance + _JITTER * matrix.trace()
            return matrix + noise * jnp.eye(len(x))

        forward = jax.jit(covariance)
        backward = jax.jit(lambda logs, by_matrix: jax.vjp(covariance, logs)[1](by_matrix)[0])

        def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
            try:
                value, by_matrix = log_marginal_likelihood(np.array(forward(logs)), y)
            except ValueError:
                return _FAILED, 0 * logs
            gradient = np.array(backward(logs, by_matrix))
            finite = np.isfinite(value) and np.isfinite(gradient).all()
            return (-value / len(x), -gradient / len(x)) if finite else (_FAILED, 0 * logs)

        limits = np.log(np.concatenate([bounds[name] for name in start]))
        shorter = {"lengthscale": start["lengthscale"] / 4} if "lengthscale" in start else None
        results = [
            scipy.optimize.minimize(
                objective,
                np.clip(np.log(np.concatenate(list(values.values()))), *limits.T),
                jac=True,
                method="L-BFGS-B",
                bounds=limits,
                options={"maxiter": 300, "ftol": 1e-8},
            )
            for values in ([start, start | shorter] if shorter else [start])
        ]
        best = min(results, key=lambda result: result.fun)
        values = {name: np.array(value) for name, value in unpack(best.x).items()}
    if best.status == 1 or best.fun >= _FAILED:
        message = f"The hyperparameters did not converge: {best.message}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    for name, prior in model.likelihood._priors.items():
        _warn_if_off_scale(prior, values.pop(name, [None])[0], _size(y))
    return _replace(model, values)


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


def _size(y: np.ndarray) -> float:
    return float(np.sqrt(np.mean(y**2))) or 1.0


def _start(model: Network, x: np.ndarray, y: np.ndarray) -> tuple[dict, dict]:
    """Each hyperparameter's starting values `(count,)` and bounds `(count, 2)`."""
    stretch = _size(y) / (np.sqrt(model._kernel(x, None).mean()) or 1.0)
    start = {
        name: np.array([getattr(model, name) * (stretch if name in model._output_scales else 1)])
        for name in model.scales
        if getattr(model, name) > 0
    }
    bounds = {name: value[:, None] * np.exp([-_REACH, _REACH]) for name, value in start.items()}
    start["noise_std"] = np.array([0.2 * _size(y)])
    bounds["noise_std"] = _size(y) * np.array([[1e-4, 2]])
    features = getattr(model, "feature_map", None)
    if isinstance(features, RBFFeatures):
        start["lengthscale"] = np.broadcast_to(features.lengthscale, x.shape[1])
        bounds["lengthscale"] = features._lengthscale_range(x.shape[1])
    return start, bounds


def _replace(model: Any, values: dict[str, Any]) -> Any:
    changes = {name: value[0] for name, value in values.items() if name in model.scales}
    if "noise_std" in values:
        changes["likelihood"] = Gaussian(values["noise_std"][0])
    if "lengthscale" in values:
        lengthscale = tuple(values["lengthscale"])
        changes["feature_map"] = dataclasses.replace(model.feature_map, lengthscale=lengthscale)
    return dataclasses.replace(model, **changes)
