"""The one rule for the rows' weights, and the classes' weights.

Only the ratios of weights matter, so they are scaled to a mean of 1. Among classes that is done in
each class, and its mean weight shifts its log odds. The exception is whole weights on classes,
counts or censored rows, which say how often a row was seen.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ....data._table.columns import listing
from ....data._table.labels import match_labels
from ....models._checks import as_scale, as_targets


def as_weights(weights: Any, num_rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(num_rows)
    weights = as_targets(
        np.full(num_rows, weights) if np.isscalar(weights) else weights, num_rows, "sample_weight"
    )
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError(
            "sample_weight must have no negative weight, and at least one that is not zero."
        )
    # Weights that are all alike say nothing, whatever they are.
    return 1.0 * (weights > 0) if np.ptp(weights[weights > 0]) == 0 else weights


def fitted_weights(
    y: np.ndarray,
    weights: np.ndarray,
    classes: tuple[str, ...] | None,
    repeats: bool,
    settings: Any,
) -> tuple[np.ndarray, np.ndarray | float]:
    """The weights that are fitted, and the shift of the log odds that is left to apply."""
    factors = _class_factors(y, weights, classes, settings.class_weight)
    if settings.ordered is not None:  # One function cannot shift a class.
        if factors is None:
            return _scaled(y, weights, 0, repeats)
        return _scaled(y, weights * factors[y.astype(int)], 0, repeats=False)
    weights, shifts = _scaled(y, weights, len(classes or ()), repeats)
    return weights, shifts if factors is None else as_log_odds(factors) + shifts


def _scaled(
    y: np.ndarray, weights: np.ndarray, num_classes: int, repeats: bool
) -> tuple[np.ndarray, np.ndarray | float]:
    if repeats:
        return weights, 0.0
    weights = weights / weights.max()
    if not num_classes:
        return weights / weights.mean(), 0.0
    codes = y.astype(int)
    counts = np.bincount(codes, minlength=num_classes)
    largest = np.zeros(num_classes)
    np.maximum.at(largest, codes, weights)
    relative = weights / largest[codes]  # Exactly 1 where a class's weights are alike.
    means = np.bincount(codes, relative, num_classes) / np.maximum(counts, 1)
    return relative / means[codes], as_log_odds(np.where(counts, means * largest, weights.mean()))


def _class_factors(
    y: np.ndarray, weights: np.ndarray, classes: tuple[str, ...] | None, class_weight: Any
) -> np.ndarray | None:
    """Each class's `class_weight`."""
    if class_weight is None or not classes:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(y.astype(int), weights, len(classes))
        return 1 / np.where(totals > 0, totals, totals.max())
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f'class_weight must be None, "balanced" or a dict by label, but got {class_weight!r}.'
        )
    factors = np.ones(len(classes))
    labels = np.array(list(class_weight), object)
    for label, place in zip(labels, match_labels(labels, classes), strict=True):
        if place < 0:
            raise ValueError(
                f"class_weight names {label!r}, but the classes are {listing(classes)}."
            )
        factors[place] = as_scale(class_weight[label], f"The class_weight of {label!r}")
    return factors


def as_log_odds(amounts: np.ndarray) -> np.ndarray | float:
    """The second class's against the first's, or with more classes each one's, `(classes, 1)`."""
    logs = np.log(amounts)
    return float(logs[1] - logs[0]) if len(logs) == 2 else (logs - logs.mean())[:, None]
