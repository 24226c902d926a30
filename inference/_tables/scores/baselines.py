"""The simple models that a fit must beat: a generalised linear model, and one without columns."""

from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from .... import models
from ....models._likelihoods.base import Likelihood
from ....models._likelihoods.forms import Latent, Predictive
from ....models._likelihoods.recorded import Record
from ..._posterior.prediction import Prediction
from ..kernel.axes import Axes
from ..noise.likelihood import TableNoise
from ..noise.transform import Transform
from ..posterior import TablePosterior
from ..preparation.encoding import site_owners
from ..preparation.weights import as_log_odds

_MOST_ROWS, _MAX_LEVELS = 50_000, 32
"""More rows, or more indicators for a column, would barely change a linear model."""
_INTERCEPT = 10.0
"""Its feature, which makes its prior so many times as wide as a weight's."""
_PENALTIES = 10.0 ** np.arange(-6, 4.1, 0.5)
_STEP = 1e-5
"""Of the central differences in the logs of the likelihood's parameters."""


class Baseline(NamedTuple):
    """The classical model for a kind of target."""

    names: tuple[str, str]
    """With the columns, and without."""
    likelihood: Likelihood
    """Of `y`."""
    y: np.ndarray
    record: Record = Record()
    offset: Any = 0.0
    noise: TableNoise | None = None
    """If `y` is a transformed target, the likelihood that predicts in the target's units."""
    is_alike: bool = True
    """Whether it has the fit's kind of distribution, so that their densities compare fairly."""


def choose_baseline(posterior: TablePosterior, num_classes: int) -> Baseline:
    own = posterior.new_row_likelihood
    y = posterior.y
    record = posterior.record
    offset = posterior.table.offset
    if isinstance(own, models.Ordinal):
        return Baseline(("a proportional-odds model", "the base rates"), own, y, record, offset)
    if isinstance(own, models.Hurdle):
        return Baseline(("a linear hurdle model", "one chance and amount"), own, y, record, offset)
    if num_classes:
        return Baseline(("a linear model", "the base rates"), models.Categorical(num_classes), y)
    if record.exposure is not None and isinstance(own, models.NegativeBinomial):
        names = ("a Poisson regression", "one rate for all")
        return Baseline(names, models.Poisson(), y, record, offset)
    if not isinstance(own, TableNoise) or all(values is None for values in record):
        return Baseline(("a linear model", "the average"), models.Gaussian(), y, is_alike=False)
    rates = y if record.exposure is None else y / record.exposure
    transform = Transform()
    names = ("a linear model", "one rate for all")
    if record.censored is not None:
        transform = Transform.candidates(rates)[-1] if own.positive else transform
        kind = "a log-normal survival model" if transform.name == "log" else "a Tobit model"
        names = (kind, "one curve for all")
    transform = transform.standardising(rates)
    return Baseline(
        names,
        likelihood=models.Gaussian(),
        y=transform.apply(rates),
        record=Record(
            None, record.censored, None if record.entry is None else transform.apply(record.entry)
        ),
        noise=TableNoise(transform, own.axes, "normal", follow_up=own.follow_up),
    )


def predict_baseline(
    model: Baseline, posterior: TablePosterior, new: np.ndarray, exposure: np.ndarray | None
) -> list[Prediction]:
    """With the columns and without, fitted to the posterior's training rows."""
    rows = np.arange(0, len(model.y), -(-len(model.y) // _MOST_ROWS))
    categorical = np.array([c.categories is not None for c in site_owners(posterior.columns)])
    own, others = (
        np.c_[np.full(len(features), _INTERCEPT), features]
        for features in linear_features(posterior.x[rows], new, categorical)
    )
    likelihood = model.record.select(rows).on(model.likelihood)
    weights = _given_weights(posterior)[rows]
    predicting = model.noise or model.likelihood
    found = []
    for columns in (slice(None), slice(1)):
        if likelihood.is_plain_noise(len(rows)):
            slopes, parameters = _fit_ridge(model.y[rows], own[:, columns], weights)
        else:
            slopes, parameters = _fit_mode(
                likelihood, model.y[rows], own[:, columns], weights, model.offset
            )
        f = model.offset + slopes @ others[:, columns].T
        found.append(_at_function(predicting, f, parameters).with_exposure(predicting, exposure))
    return found


def _given_weights(posterior: TablePosterior) -> np.ndarray:
    """A fit keeps each class's mean weight in its offset, beside the log odds of the base rates."""
    weights = posterior.table.weights
    if not isinstance(posterior.new_row_likelihood, models.Bernoulli | models.Categorical):
        return weights
    codes = posterior.y.astype(int)
    shifts = np.ravel(posterior.table.offset - as_log_odds(np.bincount(codes, weights) + 0.5))
    given = weights * np.exp(shifts if len(shifts) > 1 else np.r_[0, shifts])[codes]
    return given * weights.sum() / given.sum()


def linear_features(
    x: np.ndarray, new: np.ndarray, categorical: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Standardised numbers, and indicators of the commonest categories and of missing values."""
    unit = Axes.of(x, categorical).unit(np.r_[x, new])
    columns = []
    for values, is_category in zip(unit, categorical, strict=True):
        own = values[: len(x)]
        known = own[~np.isnan(own)]
        if is_category:
            levels, counts = np.unique(known, return_counts=True)
            columns += list(values == levels[np.argsort(-counts, stable=True)[:_MAX_LEVELS], None])
        elif len(known):
            columns.append(np.nan_to_num((values - known.mean()) / (known.std() or 1)))
        if len(known) < len(own):
            columns.append(np.isnan(values))
    features = np.array(columns, float).T
    return tuple(np.split(features - features[: len(x)].mean(0), [len(x)]))


def _fit_ridge(y: np.ndarray, features: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, dict]:
    """Under normal noise, the least leave-one-out error gives the penalty and the noise."""
    shares = counts / counts.sum()
    roots = np.sqrt(shares * len(y))
    centres = shares @ features[:, 1:]
    centred = (y - shares @ y) * roots
    left, values, right = np.linalg.svd(
        (features[:, 1:] - centres) * roots[:, None], full_matrices=False
    )
    projections = centred @ left
    kept = values**2 / (values**2 + _PENALTIES[:, None])
    slack = np.maximum(1 - shares - kept @ (left**2).T, 1e-12)
    errors = (((centred - (kept * projections) @ left.T) / slack) ** 2).mean(1)
    weights = (values * projections / (values**2 + _PENALTIES[errors.argmin()])) @ right
    level = shares @ y - centres @ weights
    return np.r_[level / _INTERCEPT, weights], {"noise_std": np.sqrt(errors.min() + 1e-300)}


def _fit_mode(
    likelihood: Likelihood, y: np.ndarray, features: np.ndarray, counts: np.ndarray, offset: Any
) -> tuple[np.ndarray, dict]:
    """The weights, under standard normal priors, and the likelihood's likeliest parameters."""
    names = list(likelihood.priors)
    shape = (*likelihood.latent_shape, features.shape[1])
    steps = 1 / np.sqrt(np.mean(features**2, 0) + 1 / len(y))  # All weights then move alike.
    fixed = {name: np.array(value) for name, value in likelihood.fixed_parameters.items()}

    def unpack(point: np.ndarray) -> tuple[np.ndarray, dict]:
        logs, scaled = np.split(point, [len(names)])
        return scaled.reshape(shape) * steps, fixed | dict(zip(names, np.exp(logs), strict=True))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights, parameters = unpack(point)
        f = offset + weights @ features.T

        def total(name: str | None = None, step: float = 0.0) -> float:
            moved = {name: parameters[name] * np.exp(step)} if name else {}
            return likelihood.log_density(y, f, parameters | moved) @ counts

        by_weights = (weights - (counts * likelihood.slopes(y, f, parameters)) @ features) * steps
        by_logs = [(total(name, -_STEP) - total(name, _STEP)) / (2 * _STEP) for name in names]
        value = (weights**2).sum() / 2 - total()
        return value / len(y), np.r_[by_logs, by_weights.ravel()] / len(y)

    guess = likelihood.guess_parameters(y, np.array(0.5))
    start = np.r_[np.log([guess[name] for name in names]), np.zeros(np.prod(shape))]
    with np.errstate(all="ignore"):
        found = scipy.optimize.minimize(
            loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 300}
        )
    return unpack(found.x)


def _at_function(likelihood: Likelihood, f: np.ndarray, parameters: dict) -> Prediction:
    drawn = {name: np.reshape(value, 1) for name, value in parameters.items()}

    def predictive(rows: np.ndarray) -> Predictive:
        means = f[None, ..., rows]
        return likelihood.predictive(Latent(means, 0 * means, np.ones((1, 1)), drawn))

    return Prediction(predictive, np.arange(f.shape[-1]), 1)
