"""Each column's effect with its band, and its share of the variation on the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from ....models._likelihoods.forms import Rows
from ..preparation.encoding import ColumnChoice, used_columns
from . import curves
from .curves import Curve
from .fits import ExplainedFit
from .groups import find_twins
from .networks import Marginal
from .residuals import Residuals, partial_residuals

_LOCAL_ROWS = 600
"""Those that local effects average over."""


class Effect(NamedTuple):
    """One column's curve and band, on the explanation's scale. Classes have a last axis.

    Attributes:
        values: Numbers, categories or dates. A time without a date is in hours.
        method: `"average"` over the other columns, or accumulated `"local"` effects for a column
            that moves with others. A `"joint"` effect includes those that say nearly the same.
        typical: The mean, lower and upper in the target's units, or as probabilities.
        shares: The share of the training rows that is nearest to each value.
        num_apart: So many last values are no part of the curve: a far code such as 999, and then
            NaN or NaT for being missing.
        cycles: For a date, whose own curve is its trend, the effects of the `"season"` by day of
            the year, the `"weekday"` from 0 for Monday, and the `"hour"`, as far as it has them.
        residuals: Up to 600 training rows, each as the curve plus what the fit leaves of it.
    """

    values: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    method: str
    typical: np.ndarray
    shares: np.ndarray
    num_apart: int = 0
    cycles: dict[str, "Effect"] | None = None
    residuals: Residuals | None = None


def all_effects(
    fitted: ExplainedFit,
    marginals: Sequence[Marginal],
    x: np.ndarray,
    groups: list[list[int]],
    tail: float,
    num_rows: int | None,
    rows: Rows | None,
) -> tuple[list[Effect], np.ndarray]:
    """Each column's effect, and the mean and std of the columns' and the groups' shares of rows.

    If the marginals come from `num_rows` rows, a band also holds the doubt in their average.
    Another column's effect is that in a new group.
    """
    local = x[:_LOCAL_ROWS]
    rng = np.random.default_rng(0)
    used = used_columns(fitted.columns)
    along = [network.along(local) for network in fitted.draws]
    f = np.concatenate([function(0, local[:, 0]) for function in along])
    is_group = np.array([column.is_group for column in used])
    if is_group.any():
        new = np.array([len(column.categories or ()) for column in used], float)
        along = [network.along(np.where(is_group, new, local)) for network in fitted.draws]
        pairs = zip(marginals, is_group, new, strict=True)
        marginals = [
            Marginal(np.array([code]), np.ones(1)) if is_own else own for own, is_own, code in pairs
        ]
    levels = [curves.as_levels(values, column) for values, column in zip(x.T, used, strict=True)]
    found = []
    parts = []
    cycles = []
    for number, column in enumerate(used):
        own = levels[number][: len(local)]
        known = (fitted.draws, marginals, number, column, levels[number])
        is_grouped = any(number in group for group in groups)
        is_empty = np.isnan(own).all()
        cycles.append(curves.date_effects(*known) if column.sites[1:] and not is_empty else {})
        if is_grouped and not (column.categories or is_empty or cycles[-1]):
            curve = curves.local_effect(along, number, own)
        else:
            curve = cycles[-1].pop("value")[0] if cycles[-1] else curves.average_effect(*known)
        if groups:  # Independent columns give a poor level, so it passes through the rows' mean.
            level = f.mean(-1, keepdims=True) - curve.mean_over(levels[number])
            curve = curve._replace(draws=curve.draws + level)
            cycles[-1] = {
                n: (c._replace(draws=c.draws + level), v) for n, (c, v) in cycles[-1].items()
            }
        found.append(curve)
        parts.append(curve.at_rows(own))
        if cycles[-1]:
            whole = np.concatenate([n.averaged(marginals, number, own) for n in fitted.draws])
            parts[-1] = whole - whole.mean(-1, keepdims=True)
    effects = []
    scores = scipy.special.ndtri((np.arange(len(f)) + 0.5) / len(f))
    for number, twins in enumerate(find_twins(x, used)):
        column = used[number]
        curve = found[number]
        own = levels[number]
        if curve.method == "local" and twins.sum() > 1:
            rest = f - sum(parts[k] for k in np.flatnonzero(~twins))
            curve = curves.joint_effect(rest, local[:, number])
        unseen = fitted.unseen_variance(number, curves.as_read(curve.values, column))
        doubt = (f - parts[number]).var(-1, keepdims=True).mean(0) / (num_rows or np.inf)
        noise = rng.permutation(scores)[:, None, None] * np.sqrt(unseen + doubt)
        effect = _summed_up(fitted, curve._replace(draws=curve.draws + noise), own, tail)
        each = {name: _summed_up(fitted, c, at, tail) for name, (c, at) in cycles[number].items()}
        if rows is not None:
            shown = (
                own[: len(local)],
                rows.select(slice(len(local))),
                f.mean(0),
                bool(column.categories),
            )
            points = partial_residuals(fitted, curve, *shown)
            effect = effect._replace(
                residuals=points._replace(values=_shown(points.values, column))
            )
        effects.append(effect._replace(values=_shown(curve.values, column), cycles=each or None))
    parts += [sum(parts[k] for k in group) for group in groups]
    variances = np.array([part.var(-1).sum(1) for part in parts])
    # Effects can offset each other, and their variances then add up to more than the function's.
    summed = np.delete(variances, [k for group in groups for k in group], 0).sum(0)
    shares = variances / np.maximum(np.maximum(f.var(-1).sum(1), summed), 1e-300)
    return effects, np.array([shares.mean(1), shares.std(1)])


def _summed_up(fitted: ExplainedFit, curve: Curve, own: np.ndarray, tail: float) -> Effect:
    def banded(draws: np.ndarray) -> np.ndarray:
        three = np.array([draws.mean(0), *np.quantile(draws, [tail, 1 - tail], axis=0)])
        return three.mT if fitted.has_several else three[:, 0]

    likelihood = fitted.likelihood
    f = fitted.offset + curve.draws
    weights = curve.weights(own)
    shares = np.bincount(weights.argmax(0)[weights.any(0)], minlength=len(weights)) / len(own)
    mean, lower, upper = banded(likelihood.to_explained_scale(f)).clip(*likelihood.explained_range)
    typical = banded(likelihood.typical_target(f, fitted.parameters))
    return Effect(curve.values, mean, lower, upper, curve.method, typical, shares, curve.num_apart)


def _shown(values: np.ndarray, column: ColumnChoice) -> np.ndarray:
    if column.categories:
        return np.array([*column.categories, "(unseen)", "(missing)"], object)[values.astype(int)]
    if column.kind != "date":
        return values
    if 0 <= column.lower <= column.upper < 1:
        return 24 * values
    seconds = np.nan_to_num(values * 86_400).round().astype("datetime64[s]")
    return np.where(np.isnan(values), np.datetime64("NaT", "s"), seconds)
