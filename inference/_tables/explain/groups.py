"""Which columns move together."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse.csgraph

from ..kernel.axes import Axes
from ..preparation.encoding import ColumnChoice

_TOGETHER = 0.5
"""Two columns move together if one predicts this share of the variance of the other's ranks."""
_TWINS = 0.97
"""With this rank correlation, a column cannot move by one step alone and stay near the data."""
_NUM_BINS = 10
_LEAST_PAIRS = 20


def find_groups(x: np.ndarray, columns: Sequence[ColumnChoice]) -> list[list[int]]:
    """The sets of columns that move together, by the adjusted correlation ratio of their ranks."""
    axes = Axes.of(x, np.array([column.categories is not None for column in columns]))
    ranks = np.nan_to_num(axes.ranks(x), nan=-0.1)
    ranks -= ranks.mean(1, keepdims=True)
    totals = np.maximum(np.vecdot(ranks, ranks), 1e-12)
    linked = []
    for own in ranks:
        bins = np.unique(np.floor(own * min(_NUM_BINS, len(x) // 8)), return_inverse=True)[1]
        members = bins == np.arange(bins.max() + 1)[:, None]
        explained = ((members @ ranks.T) ** 2 / members.sum(1)[:, None]).sum(0) / totals
        by_chance = (len(members) + 3 * np.sqrt(2 * len(members))) / len(x)
        linked.append(explained - by_chance > _TOGETHER)
    # What is the same within each group, such as a treatment, is told apart by the other groups.
    is_input = np.array([not column.is_group for column in columns])
    linked = np.array(linked) & is_input & is_input[:, None]
    labels = scipy.sparse.csgraph.connected_components(linked, directed=False)[1]
    groups = (np.flatnonzero(labels == label).tolist() for label in np.unique(labels))
    return [group for group in groups if len(group) > 1]


def find_twins(x: np.ndarray, columns: Sequence[ColumnChoice]) -> np.ndarray:
    """Which pairs of numeric columns say nearly the same, `(columns, columns)`."""
    numeric = np.array([column.categories is None for column in columns])
    alike = abs(pd.DataFrame(x).corr("spearman", min_periods=_LEAST_PAIRS).to_numpy()) > _TWINS
    return alike & numeric & numeric[:, None]
