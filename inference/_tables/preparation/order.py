"""An order of the rows that depends on what they say, and not on how the table is written."""

import numpy as np
from pandas.util import hash_array


def canonical_order(cells: np.ndarray, has_names: np.ndarray) -> np.ndarray:
    """Samples and folds are taken by place, so they are the same after rows or columns are
    shuffled, categories are renamed, or units are changed.

    Args:
        cells: `(rows, columns)`.
        has_names: Which columns hold categories. Such a cell counts by its frequency, and a number
            by its rank.
    """
    keys = np.zeros(len(cells), np.uint64)
    for values, is_category in zip(cells.T, has_names, strict=True):
        _, ranks, counts = np.unique(values, return_inverse=True, return_counts=True)
        keys += hash_array(-counts[ranks] if is_category else ranks)  # pyright: ignore
    return np.lexsort((*cells.T, keys))
