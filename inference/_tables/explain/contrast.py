"""The difference that one value of a column makes against another."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from ....data._table.columns import listing, name_key
from ..._runtime.tasks import serial_blas
from ..posterior import TablePosterior
from ..preparation.encoding import ColumnChoice, encode_column, site_owners, to_sites, used_columns
from ..preparation.groups import group_sites

_JOINT_ROWS = 2000
"""Over all the values that are compared. More training rows are sampled."""


class Contrast(NamedTuple):
    """The expected target at one value less that at another, averaged over the training rows.

    With groups, it is averaged over new groups too. For two classes it is a difference in the
    second's probability, and with more each figure has an entry for each class.

    Attributes:
        lower: With `upper`, the central interval of the explanation's level.
        chance_positive: That the difference is above 0.
    """

    mean: Any
    std: Any
    lower: Any
    upper: Any
    chance_positive: Any


def find_column(columns: Sequence[ColumnChoice], name: Any) -> ColumnChoice:
    used = used_columns(columns)
    names = {name_key(own.name): own for own in used} | {own.name: own for own in used}
    spellings = (str(name), name_key(str(name)), f"x{name}")
    if not (found := [names[own] for own in spellings if own in names]):
        raise ValueError(
            f"A contrast needs a column that the model reads, and {name!r} is not among "
            f"{listing([own.name for own in used])}."
        )
    return found[0]


def read_values(column: ColumnChoice, values: Sequence[Any]) -> np.ndarray:
    """As the column's numbers."""
    try:
        numbers = encode_column(pd.Series(values, dtype=object).infer_objects(), column)
    except ValueError:
        numbers = np.full(len(values), np.nan)
    if not (numbers < len(column.categories) if column.categories else np.isfinite(numbers)).all():
        has = listing(column.categories) if column.categories else f"{column.kind}s"
        raise ValueError(
            f"A contrast of {column.name!r} takes two of its values, which are {has}, but got "
            f"{listing(list(map(str, values)))}."
        )
    return numbers


def contrasts(
    posterior: TablePosterior, column: ColumnChoice, values: np.ndarray, tail: float
) -> list[Contrast]:
    """Of each of these numbers of the column against the last."""
    owners = site_owners(posterior.columns)
    is_own = np.array([owner.name == column.name for owner in owners])
    x = np.where(
        group_sites(posterior.columns), [len(c.categories or ()) for c in owners], posterior.x
    )
    x[:, is_own] = 0
    weights = posterior.table.weights if len(posterior.y) else np.ones(len(x))
    rng = np.random.default_rng(0)
    x, shares, is_sample = _distinct_rows(x, weights, _JOINT_ROWS // len(values), rng)
    rows = np.tile(x, (len(values), 1))
    rows[:, is_own] = to_sites([values.repeat(len(x))], [column])
    if column.kind == "number":
        for unusual in posterior.find_unusual({column.name: pd.Series(values)}):
            warnings.warn(f"In a contrast, {column.name!r} {unusual.problem}", stacklevel=4)
    with jax.enable_x64(True), serial_blas():
        expected = _expected_targets(posterior, rows)
    *others, last = np.split(expected, len(values), -1)
    found = []
    for own in others:
        draws = (own - last) @ shares
        if is_sample:  # These rows stand for more, which leaves some doubt in their average.
            spread = (own - last).mean(0).std(-1) * np.sqrt(shares @ shares)
            draws = draws + spread * rng.standard_normal(draws.shape)
        figures = (
            draws.mean(0),
            draws.std(0),
            *np.quantile(draws, [tail, 1 - tail], 0),
            np.mean(draws > 0, 0),
        )
        found.append(Contrast(*(figure if figure.ndim else float(figure) for figure in figures)))
    return found


def _distinct_rows(
    x: np.ndarray, weights: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The rows, their shares, and whether they are a sample."""
    keys = pd.util.hash_pandas_object(pd.DataFrame(x), index=False)  # pyright: ignore
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    shares = np.bincount(places, weights) / weights.sum()
    if len(firsts) <= most:
        return x[firsts], shares, False
    chosen, counts = np.unique(rng.choice(firsts, most, p=shares), return_counts=True)
    return x[chosen], counts / most, True


def _expected_targets(posterior: TablePosterior, x: np.ndarray) -> np.ndarray:
    """Joint draws, `(draws, *classes, rows)`."""
    f, variances = posterior.population_draws(x)
    f, likelihood, parameters, widening = posterior.calibrate_draws(posterior.table.offset + f, x)
    values = likelihood.mean_target(f, parameters, widening**2 * variances)
    return values.reshape(-1, *values.shape[2:])
