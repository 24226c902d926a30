"""Reads a table's target, and lists the responses that could describe it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ... import models
from ...data._table.columns import listing
from ...data._table.labels import distinct_labels, match_labels
from ...models._checks import as_targets
from ...models._likelihoods.categorical import MAX_CLASSES
from .axes import Axes
from .noisy_response import NoisyResponse
from .response import LinkResponse, Response
from .transform import Transform

LIKELIHOODS = ("auto", "normal", "student-t", "counts", "classes")
_LARGEST_WHOLE = 1e9
"""Beyond this, a whole number's probability is lost in the rounding of a distribution function."""
_USUAL_COUNT = 1000
"""A whole target with a larger median is an amount, and is not tried as a count."""
_FIRST_DEGREES, _FIRST_CONCENTRATION = 10.0, 5.0


class Target(NamedTuple):
    """Numbers, or each row's place among the `classes`. NaN marks a missing target."""

    values: np.ndarray
    classes: tuple[str, ...] | None


def unmasked(y: Any) -> Any:
    """With None for each masked value."""
    return np.array(y.tolist(), object) if np.ma.is_masked(y) else y


def read_target(y: Any, num_rows: int, likelihood: str) -> Target:
    array = np.asarray(unmasked(y))
    as_targets(np.zeros(array.shape), num_rows)
    cells = pd.Series(array.ravel()).infer_objects()
    missing, kind = cells.isna().to_numpy(), pd.api.types.infer_dtype(cells)
    if missing.all():
        raise ValueError("The target is missing (NaN) in every row.")
    if likelihood == "classes" or (likelihood == "auto" and kind in ("string", "mixed")):
        codes, distinct = pd.factorize(cells)
        classes = distinct_labels(distinct)
        return Target(np.append(match_labels(distinct, classes), np.nan)[codes], classes)
    values = as_targets(np.where(missing, 0, cells.to_numpy()), num_rows)
    return Target(np.where(missing, np.nan, values), None)


def as_codes(y: Any, num_rows: int, classes: tuple[str, ...]) -> np.ndarray:
    """The places of new rows' labels."""
    values, found = read_target(y, num_rows, "classes")
    places = np.append(match_labels(found or (), classes), -1)[
        np.nan_to_num(values, nan=-1).astype(int)
    ]
    if (places < 0).any():
        row = int(places.argmin())
        raise ValueError(
            f"y holds {np.ravel(y)[row : row + 1].tolist()[0]!r} at row {row} (counting from "
            f"0), but the classes are {listing(classes)}."
        )
    return places.astype(float)


def candidate_responses(
    target: Target, weights: np.ndarray, axes: Axes, likelihood: str, fixed_noise: bool
) -> list[Response]:
    """The plainest comes first."""
    y, classes = target
    if classes is not None:
        return [_class_response(y, classes, weights)]
    if likelihood == "counts":
        models.NegativeBinomial()._check_targets(y, "The target")
        return [_count_response(y)]
    with np.errstate(all="ignore"):
        if np.ptp(y) > 0 and not 1e-100 < y.std() < 1e100:
            raise ValueError(
                f"The target's spread, {y.std():.3g}, is too extreme. Change its units."
            )
    if likelihood == "normal" or fixed_noise or np.ptp(y) == 0:
        return [NoisyResponse(Transform().standardising(y, robust=False), axes)]
    if likelihood == "student-t":
        return [NoisyResponse(Transform().standardising(y, robust=True), axes, df=_FIRST_DEGREES)]
    if np.isin(y, (0, 1)).all():
        return [_class_response(y, ("0", "1"), weights)]
    positive = bool(y.min() >= 0)
    whole = positive and not (y % 1).any() and bool(y.max() < _LARGEST_WHOLE)
    responses: list[Response] = [
        NoisyResponse(
            transform.standardising(y, robust=True), axes, True, _FIRST_DEGREES, positive, whole
        )
        for transform in Transform.candidates(y)
    ]
    if whole and np.median(y) < _USUAL_COUNT:
        responses.append(_count_response(y))
    return responses


def _count_response(y: np.ndarray) -> LinkResponse:
    level = float(np.log(y.mean() + 0.5 / len(y)))
    return LinkResponse(models.NegativeBinomial(_FIRST_CONCENTRATION), level)


def _class_response(y: np.ndarray, classes: tuple[str, ...], weights: np.ndarray) -> LinkResponse:
    counts = np.bincount(y.astype(int), weights, len(classes))
    if np.count_nonzero(counts) < 2:
        raise ValueError(
            f"The target has one class only, {classes[counts.argmax()]!r}. Telling classes apart "
            "needs rows of at least two."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The target has {len(classes):,} classes ({listing(classes, 3)}), and the limit is "
            f"{MAX_CLASSES}. Merge some, or if they are amounts, write them as plain numbers."
        )
    logs = np.log(counts + 0.5)  # Far from all rows, the classes then keep about their shares.
    if len(classes) == 2:
        return LinkResponse(models.Bernoulli(), float(logs[1] - logs[0]))
    return LinkResponse(models.Categorical(len(classes)), (logs - logs.mean())[:, None])
