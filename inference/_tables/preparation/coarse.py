"""Values that stand for a column's own, in whatever a model keeps when it is saved without rows.

This is microaggregation (Defays and Nanopoulos, 1993). It follows any change of units.
"""

import numpy as np

_SHARED = 3
"""A value that so many rows have is nobody's own."""
_STEPS = 8
"""A range's ends are given to one in so many of its standard deviation."""


def coarsen(values: np.ndarray) -> np.ndarray:
    """Each value that few rows share becomes the mean of it and its like neighbours."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    rare = np.flatnonzero((counts[places] < _SHARED) & ~np.isnan(values))
    rare = rare[values[rare].argsort()]
    coarse = values.astype(float)
    if len(rare) >= _SHARED:
        groups = np.minimum(np.arange(len(rare)) // _SHARED, len(rare) // _SHARED - 1)
        coarse[rare] = (np.bincount(groups, values[rare]) / np.bincount(groups))[groups]
    elif len(rare):
        coarse[rare] = np.nanmean(values)
    return coarse


def coarsen_columns(x: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """A model needs its categories, so they stay."""
    pairs = zip(x.T, categorical, strict=True)
    return np.column_stack([values if is_kept else coarsen(values) for values, is_kept in pairs])


def outer_range(values: np.ndarray) -> tuple[float, float]:
    """Ends that hold all the values, and are none that few rows share."""
    values = values[~np.isnan(values)]
    coarse = coarsen(values)
    step = (values.std() or 1.0) / _STEPS
    gaps = np.array([coarse.min() - values.min(), values.max() - coarse.max()])
    margins = step * np.where(gaps > 0, np.round(gaps / step) + 1, 0)
    lower = coarse.min() - margins[0]
    upper = coarse.max() + margins[1]
    return float(lower), float(upper)
