"""Rows that were entered more than once, told apart from rows that agree by chance."""

import numpy as np
import pandas as pd

_BY_CHANCE = 0.03
"""Rows agree by chance if chance would give at least this share of their number."""
_REPEATED_INPUTS = 0.05
"""If this share of the inputs comes with several targets, repeating an input is the table's way."""


def group_rows(*columns: np.ndarray) -> np.ndarray:
    """A number for each row, shared by those that agree in every column, NaN included."""
    groups = np.zeros(len(columns[0]), np.int64)
    for values in columns:
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        groups = pd.factorize(groups * len(distinct) + codes)[0]
    return groups


def find_copies(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's original, which is itself unless it is a copy, and whether it could be one."""
    inputs = group_rows(*x.T)
    groups, total = group_rows(inputs, y), weights.sum()

    def weight_of(codes: np.ndarray) -> np.ndarray:
        return np.bincount(codes, weights)[codes]

    if groups.max() - inputs.max() > _REPEATED_INPUTS * (inputs.max() + 1):
        alike = weight_of(inputs)
    else:
        alike = total * np.exp(sum(np.log(weight_of(group_rows(v)) / total) for v in x.T))
    distinctive = alike * weight_of(group_rows(y)) / total < _BY_CHANCE * weight_of(groups)
    firsts = np.unique(groups, return_index=True)[1][groups]
    return np.where(distinctive, firsts, np.arange(len(y))), distinctive


def merge_copies(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to keep, and their weights.

    Copies pass their weight to their original. A typical such row then gets weight 1, so entering
    a table twice changes nothing. Where rows can agree by chance, a weight counts as that many.
    """
    originals, distinctive = find_copies(x, y, weights)
    kept = np.flatnonzero(originals == np.arange(len(y)))
    weights, distinctive = np.bincount(originals, weights)[kept], distinctive[kept]
    return kept, weights / (np.median(weights[distinctive]) if distinctive.mean() > 0.5 else 1)
