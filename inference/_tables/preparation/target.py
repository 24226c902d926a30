"""Reads a table's target, and lists the likelihoods that could describe it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from .... import models
from ....data._table.columns import listing
from ....data._table.labels import count_labels, distinct_labels, label, match_labels, match_loosely
from ....models._checks import as_targets
from ....models._likelihoods.base import refuse_targets
from ....models._likelihoods.categorical import MAX_CLASSES
from ....models._likelihoods.forms import Rows
from ..._gp.ep import Observed
from ..kernel.axes import Axes
from ..noise.likelihood import TableNoise
from ..noise.size import LogSize
from ..noise.transform import Transform
from .coarse import coarsen, outer_range
from .weights import as_log_odds

LIKELIHOODS = ("auto", "normal", "student-t", "counts", "classes", "hurdle", "ordinal")
_LARGEST_WHOLE = 1e9
"""Beyond this, a whole number's probability is lost in the rounding of a distribution function."""
_USUAL_COUNT = 1000
"""A whole target with a larger median is an amount, and is not tried as a count."""
_FIRST_NOISE, _FIRST_CONCENTRATION = 0.3, 5.0
"""Where the search starts."""
_MOST_LEVELS = 11
"""A whole target that spans no more, as a rating from 0 to 10 does, may be ordered classes."""
_COMMON_ZEROS, _LEAST_AMOUNT = 0.25, 10
"""A hurdle is tried from this share of zeros, unless the rest are counts with a smaller median."""
_STRAY_SHARE = 0.02
"""More negative targets than this share are no slips."""
_MISSED_ROWS = 5
"""A target is taken to stop at a bound if so many rows would otherwise have been seen beyond it."""


class Target(NamedTuple):
    """Numbers, or each row's place among the `classes`. NaN marks a missing target."""

    values: np.ndarray
    classes: tuple[str, ...] | None


def unmasked(y: Any) -> Any:
    """With None for each masked value. NumPy would turn a NaN in a list of labels into text."""
    if isinstance(y, list | tuple) and np.asarray(y).dtype.kind == "U":
        return np.array(y, object) if pd.isna(np.array(y, object)).any() else y
    return np.array(np.ma.asarray(y).tolist(), object) if np.ma.is_masked(y) else y


def read_target(y: Any, num_rows: int, likelihood: str) -> Target:
    array = np.asarray(unmasked(y))
    as_targets(np.zeros(array.shape), num_rows)
    cells = pd.Series(array.ravel()).infer_objects()
    missing = cells.isna().to_numpy()
    kind = pd.api.types.infer_dtype(cells)
    if missing.all():
        raise ValueError("The target is missing (NaN) in every row.")
    if likelihood == "classes" or (likelihood == "auto" and kind in ("string", "mixed")):
        codes, distinct = pd.factorize(cells)
        classes = count_labels(cells)[0]
        return Target(np.append(match_loosely(list(distinct), classes), np.nan)[codes], classes)
    values = as_targets(np.where(missing, 0, cells.to_numpy()), num_rows)
    return Target(np.where(missing, np.nan, values), None)


def refuse_negative_times(y: np.ndarray, censored: np.ndarray | None) -> None:
    """Targets that are censored above, at several values, and nearly all positive, are times."""
    if censored is None or censored.min() < 0 or len(np.unique(y[censored > 0])) < 2:
        return
    if np.mean(y < 0) <= max(_STRAY_SHARE, 1 / len(y)):
        rule = 'a survival time cannot be negative. If these are no times, give likelihood="normal"'
        refuse_targets(y, y < 0, "y", rule)


def in_order(target: Target, ordered: Any) -> Target:
    """With the classes in the order that the user gives."""
    if isinstance(ordered, str) or not np.iterable(ordered):
        raise ValueError(f"ordered must list the classes from lowest to highest, not {ordered!r}.")
    classes = tuple(map(label, ordered))
    if len(distinct_labels(classes)) < max(2, len(classes)):
        raise ValueError(f"ordered must name two or more classes, each once: {listing(classes)}.")
    found: Sequence[str] = target.classes or ()
    if ((places := match_labels(found, classes)) < 0).any():
        raise ValueError(
            f"The target has the class {found[places.argmin()]!r}, but ordered lists only "
            f"{listing(classes)}."
        )
    codes = np.nan_to_num(target.values, nan=-1).astype(int)
    return Target(np.append(places, np.nan)[codes], classes)


def as_codes(y: Any, num_rows: int, classes: tuple[str, ...]) -> np.ndarray:
    """The places of new rows' labels."""
    array = np.asarray(unmasked(y))
    as_targets(np.zeros(array.shape), num_rows)
    codes, distinct = pd.factorize(pd.Series(array.ravel()).infer_objects())
    places = np.append(match_loosely(list(distinct), classes), -1)[codes]
    if (places < 0).any():
        row = int(places.argmin())
        raise ValueError(
            f"y holds {np.ravel(y)[row : row + 1].tolist()[0]!r} at row {row} (counting from "
            f"0), but the classes are {listing(classes)}."
        )
    return places.astype(float)


def classes_of(
    rows: Rows, classes: tuple[str, ...] | None, settings: Any
) -> tuple[str, ...] | None:
    """The classes that are fitted. Left to the data, numbers that are all 0 or 1 are two."""
    is_plain = rows.exposure is None and rows.censored is None
    is_free = is_plain and settings.likelihood == "auto" and not settings.noise_std
    return classes or (("0", "1") if is_free and set(np.unique(rows.y)) == {0, 1} else None)


def candidates(
    rows: Rows, classes: tuple[str, ...] | None, axes: Axes, settings: Any
) -> list[Observed]:
    """The rows under each likelihood that could describe them. The one to beat comes first."""
    y = rows.rates
    likelihood = settings.likelihood
    if classes := classes_of(rows, classes, settings):
        found = _as_classes(rows, classes)
        return [found if settings.ordered is None else _as_ordinal(rows, len(classes), None)]
    if chosen := {"counts": _as_counts, "hurdle": _as_hurdle, "ordinal": _as_levels}.get(
        likelihood
    ):
        return [chosen(rows)]
    with np.errstate(all="ignore"):
        if np.ptp(y) > 0 and not 1e-100 < y.std() < 1e100:
            raise ValueError(
                f"The target's spread, {y.std():.3g}, is too extreme. Change its units."
            )
    plain = Transform().standardising(y)
    first = {"noise_std": _FIRST_NOISE}
    if settings.noise_std:
        std = settings.noise_std / plain.scale
        return [Observed(rows, TableNoise(plain, axes, "normal", std), {"noise_std": std})]
    if likelihood != "auto" or np.ptp(y) == 0:
        return [
            Observed(rows, TableNoise(plain, axes, likelihood if np.ptp(y) else "normal"), first)
        ]
    positive = bool(y.min() >= 0) and not (
        rows.censored is not None and (y[rows.censored < 0] == 0).any()
    )
    size = None if settings.is_lean else _first_size(rows, axes)
    # A chain keeps the transform of censored rows, also when it is saved without them.
    transforms = Transform.candidates(y if rows.censored is None else coarsen(y))
    noises = [
        TableNoise(t.standardising(y), axes, positive=positive, size=size) for t in transforms
    ]
    if rows.censored is not None:  # For times, the log is the classical scale.
        return [Observed(rows, noise, first) for noise in noises[:: -1 if positive else 1]]
    return _with_other_kinds(rows, noises)


def _first_size(rows: Rows, axes: Axes) -> LogSize:
    """Among many equal targets the noise could shrink to nothing, and the evidence would have no
    maximum. So there its size is constant until the calibration.
    """
    size = LogSize.flat(axes, rows.x)
    observed = rows.rates
    if rows.censored is not None:
        observed = observed[rows.censored == 0]
    is_piled = np.unique(observed, return_counts=True)[1].max() >= _COMMON_ZEROS * len(observed)
    return size.without_terms() if is_piled else size


def _with_other_kinds(rows: Rows, noises: list[TableNoise]) -> list[Observed]:
    """Noises, and whichever of counts, a hurdle and ordered classes the targets look like."""
    y = rows.y
    first = {"noise_std": _FIRST_NOISE}
    whole = not (y % 1).any() and bool(abs(y).max() < _LARGEST_WHOLE)
    is_count = whole and bool(y.min() >= 0)
    zeros = np.mean(y == 0)
    are_amounts = y.min() == 0 and (not whole or np.median(y[y > 0]) >= _LEAST_AMOUNT)
    hurdles = [_as_hurdle(rows)] if are_amounts and zeros >= _COMMON_ZEROS else []
    if rows.exposure is not None:  # A noise would describe the rates, whose zeros do not scale.
        found = [_as_counts(rows)] if is_count else []
        return hurdles + found or [Observed(rows, noise, first) for noise in noises]
    lower, upper = bounds = _bounds(y)
    noises = [dataclasses.replace(noise, whole=is_count, bounds=bounds) for noise in noises]
    found = [Observed(rows, noise, first) for noise in noises]
    has_levels = whole and 2 <= np.ptp(y) < _MOST_LEVELS
    if upper is not None:
        return [_as_levels(rows), *found] if has_levels else found
    if is_count and lower is None and np.median(y) < _USUAL_COUNT:
        found.append(_as_counts(rows))
    if has_levels and y.min() != 0:
        found.append(_as_levels(rows))
    return hurdles + found if zeros >= 1 / 2 else found + hurdles


def _bounds(y: np.ndarray) -> tuple[float | None, float | None]:
    """Each end at which the rows pile up."""
    values, counts = np.unique(y, return_counts=True)

    def piles(counts: np.ndarray) -> bool:
        """The next value would follow the last as that follows those before it."""
        return bool(counts[-1] ** 2 / counts[-4:-1].max() >= _MISSED_ROWS)

    lower = float(values[0]) if values[0] != 0 and piles(counts[::-1]) else None
    return lower, float(values[-1]) if piles(counts) else None


def _as_counts(rows: Rows) -> Observed:
    """A larger mean needs a larger concentration for the same excess over a Poisson."""
    models.NegativeBinomial().check_targets(rows.y, "The target")
    mean = rows.y.mean() + 0.5 / len(rows.y)
    more = float(np.log1p(mean)) / 2
    prior = dist.LogNormal(2.0 + more, float(np.hypot(1.5, more)), validate_args=False)
    parameters = {"concentration": _FIRST_CONCENTRATION, "base_rate": 1.0}
    level = float(np.log(mean / _mean_exposure(rows)))
    return Observed(rows, models.NegativeBinomial(prior), parameters, level)


def _as_hurdle(rows: Rows) -> Observed:
    hurdle = models.Hurdle(ceiling=outer_range(rows.rates)[1] or None)
    hurdle.check_targets(rows.y, "The target")
    levels = np.log(np.divide(hurdle.bases_for(rows.y), [_mean_exposure(rows), 1]))
    return Observed(rows, hurdle, {"concentration": 1.0} | hurdle.fixed_parameters, levels[:, None])


def _mean_exposure(rows: Rows) -> float:
    return 1.0 if rows.exposure is None else float(rows.exposure.mean())


def _as_levels(rows: Rows) -> Observed:
    y = rows.y
    refuse_targets(y, y % 1 != 0, "The target", "ordered classes are whole numbers, or labels")
    if not 0 < np.ptp(y) < MAX_CLASSES:
        raise ValueError(
            f"Ordered classes span 2 to {MAX_CLASSES} whole numbers, but the target runs from "
            f"{y.min():g} to {y.max():g}."
        )
    return _as_ordinal(rows, int(np.ptp(y)) + 1, int(y.min()))


def _as_ordinal(rows: Rows, count: int, lowest: int | None) -> Observed:
    ordinal = models.Ordinal(count, base_odds=1.0, lowest=lowest)
    shares = ordinal.guess_parameters(rows.y, np.array(0.5))
    return Observed(
        rows, ordinal, shares | ordinal.fixed_parameters, float(np.log(shares["base_odds"]))
    )


def _as_classes(rows: Rows, classes: tuple[str, ...]) -> Observed:
    counts = np.bincount(rows.y.astype(int), rows.weights, len(classes))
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
    likelihood = models.Bernoulli() if len(classes) == 2 else models.Categorical(len(classes))
    # Far from all rows, the classes then keep about their shares.
    return Observed(rows, likelihood, {}, as_log_odds(counts + 0.5))
