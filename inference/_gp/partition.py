"""Cuts the rows into blocks of neighbours, across which the GP loses as little as it can."""

from typing import NamedTuple, Self

import numpy as np

from .._runtime.linalg import invert
from .kernel import Kernel

_SAMPLE = 400
"""The rows of a block that choose where to cut it."""


class Partition(NamedTuple):
    """A binary tree. Node 0 is the root, and a negative node `n` is the block `~n`."""

    cuts: np.ndarray
    """Each node's site, threshold, and children, `(nodes, 4)`. Missing values go to the first."""
    blocks: np.ndarray
    """The block of each training row."""

    @classmethod
    def of(cls, kernel: Kernel, x: np.ndarray, noise: np.ndarray, most_rows: int) -> Self:
        """Halve until no block has more than `most_rows`. `noise` is each row's variance."""
        cuts = []
        blocks = np.zeros(len(x), int)
        rng = np.random.default_rng(0)
        names = iter(range(len(x)))

        def grow(rows: np.ndarray) -> int:
            if len(rows) <= most_rows:
                blocks[rows] = name = next(names)
                return ~name
            sample = rng.choice(rows, min(_SAMPLE, most_rows // 2), replace=False)
            site, threshold = _best_cut(kernel, x[sample], noise[sample])
            above = x[rows, site] > threshold
            if not above.any():  # Rows that are nearly all alike are shared out.
                threshold = np.inf
                above = np.arange(len(rows)) % 2 == 1
            node = len(cuts)
            cuts.append(None)
            cuts[node] = (site, threshold, grow(rows[~above]), grow(rows[above]))
            return node

        grow(np.arange(len(x)))
        return cls(np.reshape(cuts, (-1, 4)).astype(float), blocks)

    def find(self, x: np.ndarray) -> np.ndarray:
        """The block of each new row."""
        nodes = np.full(len(x), 0 if len(self.cuts) else ~0)
        while (rows := np.flatnonzero(nodes >= 0)).size:
            site, threshold, below, above = self.cuts[nodes[rows]].T
            nodes[rows] = np.where(x[rows, site.astype(int)] > threshold, above, below)
        return ~nodes

    def limits(self, num_sites: int) -> dict[int, np.ndarray]:
        """Each block's `(lower, upper]` at each site, `(2, sites)`. A missing value is lowest."""
        found = {}
        waiting = [(0 if len(self.cuts) else ~0, np.repeat([[-np.inf], [np.inf]], num_sites, 1))]
        while waiting:
            node, limits = waiting.pop()
            if node < 0:
                found[~node] = limits
                continue
            site, threshold, *children = self.cuts[node]
            for end, child, tighter in zip((1, 0), children, (min, max), strict=True):
                own = limits.copy()
                own[end, int(site)] = tighter(own[end, int(site)], threshold)
                waiting.append((int(child), own))
        return found


def members(blocks: np.ndarray) -> dict[int, np.ndarray]:
    """The rows of each block that has any."""
    order = blocks.argsort(kind="stable")
    names, starts = np.unique(blocks[order], return_index=True)
    return dict(zip(names.tolist(), np.split(order, starts[1:]), strict=True))


def _best_cut(kernel: Kernel, x: np.ndarray, noise: np.ndarray) -> tuple[int, float]:
    """The median cut that severs the least partial correlation, for the pairs that it parts."""
    covariance = kernel.matrix(x) + np.diag(noise + 1e-8 * kernel.variance)
    precision = invert(covariance)[0]
    links = precision**2 / np.outer(precision.diagonal(), precision.diagonal())
    best = (np.inf, 0, np.inf)
    for site, values in enumerate(x.T):
        distinct = np.unique(values[~np.isnan(values)])
        thresholds = distinct[:-1] + np.diff(distinct) / 2
        if len(thresholds):
            shares = (values[:, None] > thresholds).mean(0)
            threshold = thresholds[abs(shares - 0.5).argmin()]
            above = values > threshold
            balance = above.mean() * (1 - above.mean())
            best = min(best, ((above @ links @ ~above + 1e-9) / balance**3, site, threshold))
    return best[1], float(best[2])
