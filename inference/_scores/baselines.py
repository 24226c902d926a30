"""The simple models that a fit must beat: the target's average, and a linear model."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from ...models._kernels.axes import Axes

MAX_ROWS, _MAX_LEVELS = 20_000, 32
"""More rows, or more indicators for a column, would barely change a linear model."""
_PENALTIES = 10.0 ** np.arange(-6, 4.1, 0.5)


class Normal(NamedTuple):
    mean: np.ndarray
    std: float


def linear_features(
    x: np.ndarray, new: np.ndarray, categorical: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Standardised numbers, and indicators of the commonest categories and of missing values."""
    unit, columns = Axes.of(x, categorical).unit(np.r_[x, new]), []
    for values, is_category in zip(unit, categorical, strict=True):
        own = values[: len(x)]
        known = own[~np.isnan(own)]
        if is_category:
            levels, counts = np.unique(known, return_counts=True)
            columns += list(values == levels[np.argsort(-counts, stable=True)[:_MAX_LEVELS], None])
        elif len(known):
            columns.append(np.nan_to_num((values - known.mean()) / (known.std() or 1)))
        columns += [np.isnan(values)] * (len(known) < len(own))
    features = np.array(columns, float).T
    return tuple(np.split(features - features[: len(x)].mean(0), [len(x)]))


def for_numbers(
    x: np.ndarray, y: np.ndarray, new: np.ndarray, categorical: np.ndarray
) -> list[Normal]:
    """The average, and ridge regression with the penalty of least leave-one-out error."""
    rows = slice(None, None, -(-len(y) // MAX_ROWS))
    (features, new_features), centred = (
        linear_features(x[rows], new, categorical),
        y[rows] - y[rows].mean(),
    )
    left, values, right = np.linalg.svd(features, full_matrices=False)
    projections, kept = centred @ left, values**2 / (values**2 + _PENALTIES[:, None])
    slack = np.maximum(1 - 1 / len(left) - kept @ (left**2).T, 1e-12)
    errors = (((centred - (kept * projections) @ left.T) / slack) ** 2).mean(1)
    weights = (values * projections / (values**2 + _PENALTIES[errors.argmin()])) @ right
    linear = Normal(y[rows].mean() + new_features @ weights, float(errors.min() ** 0.5))
    return [Normal(np.full(len(new), y.mean()), float(y.std())), linear]


def for_classes(
    x: np.ndarray, y: np.ndarray, new: np.ndarray, categorical: np.ndarray, count: int
) -> list[np.ndarray]:
    """The probabilities `(rows, classes)` of the base rates, and of logistic regression."""
    rows, rates = (
        slice(None, None, -(-len(y) // MAX_ROWS)),
        np.bincount(y.astype(int), minlength=count) + 0.5,
    )
    features, new_features = (
        np.c_[f, np.full(len(f), 10.0)] for f in linear_features(x[rows], new, categorical)
    )
    observed = y[rows, None] == np.arange(count)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        """With a standard normal prior on each weight, and a weak one on the intercept."""
        logs = scipy.special.log_softmax(features @ flat.reshape(-1, count), 1)
        return flat @ flat / 2 - logs[observed].sum(), flat + (
            features.T @ (np.exp(logs) - observed)
        ).ravel()

    start = np.zeros(features.shape[1] * count)
    weights = scipy.optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 300}
    ).x
    linear = scipy.special.softmax(new_features @ weights.reshape(-1, count), 1)
    return [np.tile(rates / rates.sum(), (len(new), 1)), linear]
