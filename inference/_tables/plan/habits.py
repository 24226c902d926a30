"""The rules that every run so far obeys, beyond what chance would give."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .plan import Sum, Together

_MOST_PARTS = 14
"""Every set of so many columns is tried. Of more, only neighbouring columns are."""
_WHOLES = (1.0, 100.0)
_LEAST_FOR_WHOLE, _LEAST_FOR_ANY = 3, 5
"""The distinct rows that show a sum to be constant: one of the `_WHOLES`, or any other."""
_ROUNDING, _SLIGHT = 0.011, 0.1
"""A sum of rounded parts may be off by this share of itself, and this share of a part's range."""
_BY_CHANCE = 0.1
"""Chance would tie some pair of a sheet's columns at most so often."""


def find_sums(numbers: pd.DataFrame) -> list[Sum]:
    """The smallest sets of columns with a constant sum. An empty cell counts as 0."""
    rows = numbers.dropna(how="all").fillna(0.0).drop_duplicates()
    names = [name for name, own in rows.items() if own.min() >= 0 and own.nunique() > 1]
    columns = {name: rows[name].to_numpy(float) for name in names}
    found: list[Sum] = []
    for parts in _sets(names) if len(rows) >= _LEAST_FOR_WHOLE else ():
        if any(name in rule.weights for rule in found for name in parts):
            continue
        if (total := _constant_sum(np.array([columns[name] for name in parts]))) is not None:
            found.append(Sum(dict.fromkeys(parts, 1.0), total, total))
    return found


def _sets(names: Sequence) -> Iterator[Sequence]:
    for size in range(2, len(names) + 1):
        if len(names) <= _MOST_PARTS:
            yield from itertools.combinations(names, size)
        else:
            yield from (names[start : start + size] for start in range(len(names) - size + 1))


def _constant_sum(parts: np.ndarray) -> float | None:
    totals = parts.sum(0)
    if np.ptp(totals) > 2 * _ROUNDING * totals.max():
        return None
    median = float(f"{np.sort(totals)[len(totals) // 2]:.12g}")
    total = next((whole for whole in _WHOLES if abs(median / whole - 1) <= _ROUNDING), median)
    digits = next((d for d in range(12) if np.allclose(parts.round(d), parts, 1e-12, 0)), 12)
    tolerance = min(len(parts) * 10.0**-digits / 2, _SLIGHT * np.ptp(parts, axis=1).min())
    is_constant = abs(totals - total).max() <= tolerance + 1e-9 * total
    count = len(np.unique(parts, axis=1).T)
    is_shown = count >= (_LEAST_FOR_WHOLE if total in _WHOLES else _LEAST_FOR_ANY)
    return total if is_constant and is_shown else None


def find_ties(runs: pd.DataFrame, among: Sequence[str]) -> list[Together]:
    """Sets of columns in which one settles another. The one with most values comes first."""
    rows: Any = runs.drop_duplicates()
    repeating = [name for name in among if 1 < rows[name].nunique() < rows[name].count()]
    pairs = list(itertools.combinations(repeating, 2))
    sets = {name: {name} for name in repeating}
    for pair in pairs:
        both = rows[list(pair)].dropna()
        chance = min(_chance_to_settle(both[a], both[b]) for a, b in (pair, pair[::-1]))  # pyright: ignore
        if chance < _BY_CHANCE / len(pairs):
            joined = sets[pair[0]] | sets[pair[1]]
            sets |= dict.fromkeys(joined, joined)
    found = []
    for own in {id(own): own for own in sets.values() if len(own) > 1}.values():
        names = sorted((n for n in repeating if n in own), key=lambda n: -rows[n].nunique())
        table = rows[names].dropna().drop_duplicates().astype(object)
        found.append(Together(tuple(map(str, names)), tuple(table.itertuples(False, None))))
    return found


def _chance_to_settle(first: pd.Series, second: pd.Series) -> float:
    """If each value of the first goes with one of the second, the chance of that. Otherwise 1."""
    if np.any(second.groupby(first, observed=True).nunique() > 1):
        return 1.0
    shares = second.value_counts(normalize=True).to_numpy()
    sizes = first.value_counts().to_numpy()
    return float(np.prod([(shares**size).sum() for size in sizes[sizes > 0]]))
