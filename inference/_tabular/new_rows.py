"""What `tngp predict` needs of a stored model."""

import os
from typing import Any, NamedTuple

import numpy as np

from .._posterior.base import Posterior
from .encoding import ColumnChoice, encode_by_name
from .posterior import TablePosterior

_FAR = 0.25
"""A value this share of the training range beyond it counts as far outside."""


class RowPredictions(NamedTuple):
    summary: np.ndarray
    """A new observation's mean, standard deviation, lower and upper bound, `(4, rows)`."""
    far_outside: dict[ColumnChoice, np.ndarray]
    """For each column, a mask of the rows that lie far outside its training range."""


def needed_columns(posterior: Posterior, path: os.PathLike[str]) -> dict[str, Any]:
    """The categories of each column that the model reads, or None for a numeric one."""
    if not isinstance(posterior, TablePosterior):
        raise ValueError(
            f"{os.fspath(path)!r} does not know a table's columns. Use a file from `tngp fit` or "
            "MPSRegressor, or open this one with tngp.inference.load."
        )
    return {column.name: column.categories for column in posterior._used}


def predict_rows(posterior: Any, frame: Any, level: float) -> RowPredictions:
    """Predict complete rows, whose columns are matched by name."""
    x, far = encode_by_name(frame, posterior.columns), {}
    for column, values in zip(posterior._used, x.T, strict=True):
        margin = _FAR * (column.upper - column.lower)
        far[column] = (values < column.lower - margin) | (values > column.upper + margin)
    return RowPredictions(posterior._predict(x)._summary(level), far)
