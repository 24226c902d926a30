"""The values that rows share. A site with few of them needs its kernel only at those."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

TILE = 2**16
"""A few arrays of this many numbers stay in the processor's second-level cache."""
_LEAST_ROWS, _ROWS_PER_LEVEL = 150, 5
"""With fewer rows, in all or for each value, looking a kernel up is no faster than computing it."""
_LEAST_WIDTH = 32
"""Narrower products with a sparse matrix are mostly overhead."""


class Levels(NamedTuple):
    """The distinct values of some sites, one site's after another's. Missing is one value."""

    sites: np.ndarray
    """Each level's site."""
    rows: np.ndarray
    """A row that has it."""
    indicators: scipy.sparse.csr_array
    """Which row has which, `(rows, levels)`."""

    @classmethod
    def of(cls, values: np.ndarray, eligible: np.ndarray | bool = True) -> Self | None:
        """For the eligible sites of `values`, `(sites, rows)`, that have few. None if none has."""
        num_rows = values.shape[1]
        if num_rows < _LEAST_ROWS:
            return None
        values = np.where(np.isnan(values), np.inf, values)
        order = values.argsort(1)
        ordered = np.take_along_axis(values, order, 1)
        is_new = np.c_[np.ones(len(values), bool), ordered[:, 1:] != ordered[:, :-1]]
        chosen = np.flatnonzero(eligible & (is_new.sum(1) * _ROWS_PER_LEVEL <= num_rows))
        if not len(chosen):
            return None
        order = order[chosen].ravel()
        starts = np.flatnonzero(is_new[chosen])
        members = (np.ones(len(order), values.dtype), order, np.r_[starts, len(order)])
        indicators = scipy.sparse.csc_array(members, shape=(num_rows, len(starts))).tocsr()
        return cls(chosen[starts // num_rows], order[starts], indicators)

    def tiles(self, num_rows: int) -> Iterator[slice]:
        """Stretches of other rows, each of which is paired with all the levels at once."""
        width = max(_LEAST_WIDTH, TILE // len(self.sites))
        return (slice(start, start + width) for start in range(0, num_rows, width))
