"""The classical model for a target that has a record, or a likelihood of its own."""

from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from ... import models
from ...models._likelihoods.base import Latent, Likelihood, Predictive
from ...models._likelihoods.noise.likelihood import Noise
from ...models._likelihoods.noise.transform import Transform
from ...models._likelihoods.recorded import Record
from .._posterior.prediction import Prediction
from .._tables.posterior import TablePosterior
from .baselines import MAX_ROWS, linear_features

_STEP = 1e-5
"""Of the central differences in the logs of the likelihood's parameters."""


class Classical(NamedTuple):
    """A generalised linear model, and its name with and without the columns."""

    names: tuple[str, str]
    fitted: Likelihood
    """Of `y`."""
    y: np.ndarray
    record: Record
    offset: Any = 0.0
    noise: Noise | None = None
    """If `y` is a transformed target, the likelihood that predicts in the target's units."""


def classical_model(posterior: TablePosterior) -> Classical | None:
    """None where least squares or logistic regression is the model to beat."""
    own, y, record = posterior._likelihood, posterior._y, posterior._record
    known = y, record, posterior._table.offset
    if isinstance(own, models.Ordinal):
        return Classical(("a proportional-odds model", "the base rates"), own, *known)
    if isinstance(own, models.Hurdle):
        return Classical(("a linear hurdle model", "one chance and amount"), own, *known)
    if record.exposure is not None and isinstance(own, models.NegativeBinomial):
        return Classical(("a Poisson regression", "one rate for all"), models.Poisson(), *known)
    if not isinstance(own, Noise) or all(values is None for values in record):
        return None
    rates = y if record.exposure is None else y / record.exposure
    transform, names = Transform(), ("a linear model", "one rate for all")
    if record.censored is not None:
        transform = Transform.candidates(rates)[-1] if own.positive else transform
        kind = "a log-normal survival model" if transform.name == "log" else "a Tobit model"
        names = (kind, "one curve for all")
    noise = Noise((transform := transform.standardising(rates)), own.axes, "normal")
    plain = Record(None, record.censored)
    return Classical(names, models.Gaussian(), transform.apply(rates), plain, noise=noise)


def predictions(
    model: Classical, x: np.ndarray, new: np.ndarray, categorical: np.ndarray
) -> list[Prediction]:
    """With the columns and without, for one unit of exposure."""
    rows = np.arange(0, len(x), -(-len(x) // (5 * MAX_ROWS)))
    own, others = (
        np.c_[np.full(len(f), 10.0), f] for f in linear_features(x[rows], new, categorical)
    )
    likelihood, found = model.record.select(rows).on(model.fitted), []
    for columns in (slice(None), slice(1)):
        weights, parameters = _mode(likelihood, model.y[rows], own[:, columns], model.offset)
        f = model.offset + weights @ others[:, columns].T
        found.append(_at_function(model.noise or model.fitted, f, parameters))
    return found


def _mode(likelihood: Any, y: np.ndarray, features: np.ndarray, offset: Any) -> tuple:
    """The weights, under standard normal priors, and the likelihood's likeliest parameters."""
    names, shape = list(likelihood._priors), (*likelihood._latents, features.shape[1])

    def unpack(point: np.ndarray) -> tuple[np.ndarray, dict]:
        free = dict(zip(names, np.exp(point), strict=False))
        fixed = {name: np.array(value) for name, value in likelihood._fixed.items()}
        return (point[len(names) :].reshape(shape) * steps), fixed | free

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights, parameters = unpack(point)
        f = offset + weights @ features.T

        def total(name: str | None = None, step: float = 0.0) -> float:
            moved = {name: parameters[name] * np.exp(step)} if name else {}
            return likelihood._log_density(y, f, parameters | moved).sum()

        each = enumerate(np.atleast_2d(f))
        slopes = np.array([likelihood._along(y, f, parameters, i)(v).gradient for i, v in each])
        by_weights = (weights - slopes @ features) * steps
        by_logs = [(total(name, -_STEP) - total(name, _STEP)) / (2 * _STEP) for name in names]
        return ((weights**2).sum() / 2 - total()) / len(y), np.r_[
            by_logs, by_weights.ravel()
        ] / len(y)

    steps = 1 / np.sqrt(np.mean(features**2, 0) + 1 / len(y))  # All weights then move alike.
    guess = likelihood._guess(y, np.array(0.5))
    start = np.r_[np.log([guess[name] for name in names]), np.zeros(np.prod(shape))]
    with np.errstate(all="ignore"):
        found = scipy.optimize.minimize(
            loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}
        )
    return unpack(found.x)


def _at_function(likelihood: Likelihood, f: np.ndarray, parameters: dict) -> Prediction:
    drawn = {name: np.reshape(value, 1) for name, value in parameters.items()}

    def predictive(rows: np.ndarray) -> Predictive:
        means = f[None, ..., rows]
        return likelihood._predictive(Latent(means, 0 * means, np.ones((1, 1)), drawn))

    return Prediction(predictive, np.arange(f.shape[-1]), 1)
