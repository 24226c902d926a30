"""Hyperparameters by the limit GP's marginal likelihood (Eq. 4)."""

import dataclasses
import warnings
from collections.abc import Collection
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import tinygp

from ...models import Gaussian, RBFFeatures
from ...models._checks import as_choice
from ...models._networks.base import Network
from .._posterior.diagnostics import ConvergenceWarning
from .._posterior.gp import require_gp_size
from .._samplers.fit import check_data

Model = TypeVar("Model", bound=Network)

_REACH = np.log(300.0)
"""How far each log scale may move from its start."""


def fit_hyperparameters(model: Model, x: Any, y: Any, *, fixed: Collection[str] = ()) -> Model:
    """Return a copy of `model` whose limit GP gives `y` the highest marginal likelihood.

    It fits the model's non-zero scales (`amplitude`, `weight_std` and so on), each column's
    `lengthscale` if it has `RBFFeatures`, and `noise_std`. A prior on the noise is kept: the noise
    is then only fitted along the way. L-BFGS runs from the given values, rescaled to the size of
    `y`, and again from shorter lengthscales if there are any.

    Args:
        fixed: The names of hyperparameters to leave as they are.
    """
    x, y = check_data(model, x, y)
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

        @jax.jit
        @jax.value_and_grad
        def loss(logs: Any) -> Any:
            candidate = _replace(model, unpack(logs))
            noise = candidate.likelihood.std if candidate.likelihood._prior is None else 0.1 * size
            kernel, inputs = candidate.limit_kernel(), jnp.array(x)
            matrix = kernel(inputs, inputs)
            diagonal = noise**2 + 1e-12 * matrix.trace()
            covariance = matrix + diagonal * jnp.eye(len(x))
            gp = tinygp.GaussianProcess(kernel, inputs, diag=diagonal, covariance_value=covariance)
            return -gp.log_probability(jnp.array(y)) / len(x)

        def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(logs)
            finite = np.isfinite(value) and np.isfinite(gradient).all()
            return (float(value), np.array(gradient)) if finite else (1e10, 0 * logs)

        size = _size(y)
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
    if best.status == 1 or best.fun >= 1e10:
        message = f"The hyperparameters did not converge: {best.message}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    if model.likelihood._prior is not None:
        values.pop("noise_std", None)
    return _replace(model, values)


def _size(y: np.ndarray) -> float:
    return float(np.sqrt(np.mean(y**2))) or 1.0


def _start(model: Network, x: np.ndarray, y: np.ndarray) -> tuple[dict, dict]:
    """Each hyperparameter's starting values `(count,)` and bounds `(count, 2)`."""
    stretch = _size(y) / (np.sqrt(model._kernel(x, None).mean()) or 1.0)
    start = {
        name: np.array([getattr(model, name) * (stretch if name in model._output_scales else 1)])
        for name in model._scales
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
    changes = {name: value[0] for name, value in values.items() if name in model._scales}
    if "noise_std" in values:
        changes["likelihood"] = Gaussian(values["noise_std"][0])
    if "lengthscale" in values:
        lengthscale = tuple(values["lengthscale"])
        changes["feature_map"] = dataclasses.replace(model.feature_map, lengthscale=lengthscale)
    return dataclasses.replace(model, **changes)
