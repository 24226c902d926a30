"""Conversion of users' arguments, with errors that name the cause.

Every array is copied: JAX crashes on a NumPy array that it has seen at both precisions.
"""

import math
import numbers
from collections.abc import Collection
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ._arrays import Array, is_traced


class NoFormula(ValueError):
    """A piece of theory does not apply to this network."""


def as_inputs(x: Any, name: str = "x", num_columns: int | None = None) -> Array:
    """Return `x` as a finite float64 `(rows, columns)` array. A vector is one column."""
    x = _as_floats(x, name)
    if x.ndim == 1:
        x = x[:, None]
    if x.ndim != 2:
        raise ValueError(f"{name} must have shape (rows, columns) or (rows,), but got {x.shape}.")
    if 0 in x.shape:
        raise ValueError(f"{name} has no {'columns' if len(x) else 'rows'}: shape {x.shape}.")
    if num_columns is not None and x.shape[1] != num_columns:
        raise ValueError(f"Expected {num_columns} columns in {name}, but got {x.shape[1]}.")
    _require_finite(x, name)
    return x


def frame_names(x: Any) -> tuple[str, ...] | None:
    """The names of a data frame's columns, from any library."""
    if not nw.dependencies.is_into_dataframe(x):
        return None
    names = tuple(map(str, x.column_names if hasattr(type(x), "column_names") else x.columns))
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"x has more than one column called {twice!r}. Rename one of them.")
    return names


def by_names(x: Any, names: tuple[str, ...] | None) -> Any:
    """A frame's columns in the order of `names`. One that has none of them is taken as it is."""
    given = frame_names(x)
    if not names or not given or given == names or not {*names} & {*given}:
        return x
    if absent := [name for name in names if name not in given]:
        raise ValueError(f"x lacks the column {absent[0]!r}. The fit had {', '.join(names)}.")
    return nw.from_native(x, eager_only=True)[:, [given.index(n) for n in names]].to_numpy()


def as_targets(y: Any, num_rows: int, name: str = "y") -> Array:
    """Return `y` as a finite float64 `(rows,)` array. A single column is flattened."""
    y = _as_floats(y, name)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1:
        raise ValueError(
            f"{name} must have shape (rows,) or (rows, 1), but got {y.shape}. For several "
            " targets, give the network num_outputs."
        )
    if len(y) != num_rows:
        raise ValueError(f"x has {num_rows} rows but {name} has {len(y)}; they must be equal.")
    _require_finite(y, name)
    return y


def as_outputs(y: Any, num_rows: int, num_outputs: int, name: str = "y") -> Array:
    """Return `y` as a float64 `(rows, outputs)` array, in which NaN is a missing target."""
    y = _as_floats(y, name)
    if y.shape != (num_rows, num_outputs):
        raise ValueError(
            f"With {num_rows} rows and num_outputs={num_outputs}, {name} must have shape "
            f"{(num_rows, num_outputs)}, but got {y.shape}."
        )
    if not is_traced(y):
        _require_finite(np.where(np.isnan(y), 0, y), name)
    return y


def as_count(value: Any, name: str, minimum: int = 1) -> int:
    """Return a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, but got {value!r}.")
    return int(value)


def as_scale(value: Any, name: str, allow_zero: bool = False) -> Any:
    """Return a finite, positive float. A tracer passes, so that a scale can have a hyperprior."""
    if is_traced(value):
        return value
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not (math.isfinite(number) and (number > 0 or (allow_zero and number == 0))):
        wanted = "non-negative" if allow_zero else "positive"
        raise ValueError(f"{name} must be a finite, {wanted} number, but got {value!r}.")
    return number


def as_fraction(value: Any, name: str) -> float:
    """Return a float strictly between 0 and 1."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, but got {value!r}.")
    return float(value)


def as_flag(value: Any, name: str) -> bool:
    """Return True or False. Any text would otherwise count as True."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, but got {value!r}.")
    return bool(value)


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """Return one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, but got {value!r}.")
    return value


def require_in_range(log_magnitude: np.ndarray, dtype: Any, what: str) -> None:
    """Refuse values, one a row, that `dtype` would turn into 0 or infinity. True zeros pass."""
    limits = np.finfo(dtype)
    fits = (log_magnitude > np.log(limits.tiny)) & (log_magnitude < np.log(limits.max))
    outside = ~(fits | np.isneginf(log_magnitude))
    if outside.any():
        row = int(outside.argmax())
        wider = "" if limits.bits == 64 else "Work inside jax.enable_x64(True). "
        raise ValueError(
            f"{what} at row {row} is about 10^{log_magnitude[row] / np.log(10):.0f}, outside the "
            f"range of {limits.dtype}. {wider}Features of unit norm (CosineSineFeatures), "
            "rescaled inputs or fewer sites keep long products in range."
        )


def _as_floats(values: Any, name: str) -> Array:
    if is_traced(values):
        return values.astype(float)
    try:
        array = np.asarray(values)
        if np.ma.is_masked(values):
            array = np.where(np.ma.getmaskarray(values), np.nan, array)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return np.array(array, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None


def _require_finite(array: Array, name: str) -> None:
    if is_traced(array) or np.isfinite(array).all():
        return
    place = np.argwhere(~np.isfinite(array))[0]
    value = array[tuple(place)]
    column = f", column {place[1]}" if array.ndim == 2 else ""
    raise ValueError(
        f"{name} holds {'NaN' if np.isnan(value) else 'infinity'} at row {place[0]}{column} "
        "(counting from 0). Remove or fill in that row."
    )
