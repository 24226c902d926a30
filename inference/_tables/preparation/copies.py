"""Rows that were entered more than once, told apart from rows that agree by chance.

Two rows are copies if they are far nearer to each other, in inputs and target, than chance allows.
Rows that agree exactly, or in all inputs but one, are found by hashing, and others by distance.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import scipy.sparse.csgraph
import scipy.spatial
import scipy.special
from pandas.util import hash_array

_BY_CHANCE = 0.03
"""Rows agree by chance if chance would give at least this share of their number."""
_REPEATED_INPUTS = 0.05
"""If this share of the inputs comes with several targets, repeating an input is the table's way."""
_MANY_VALUES = 20
"""A column with so many values may be a measurement, which seldom comes out twice."""
_REACH, _DESIGN_REACH = 0.06, 1e-5
"""In each column's standard deviations, the most that a copy differs by. Where no input has many
values, rows with the same inputs are planned, and a precise target differs little between them."""
_GAP, _SIGNIFICANCE = 2.5, 1e-4
"""Other pairs lie at least so many times as far apart as copies do. On a grid, the next pairs are
only twice as far. And chance would give such a gap at most so often."""
_NEIGHBOURS, _SAMPLE = 5, 5000
"""A row with so many near neighbours lies in a crowd. So many rows show if there is a gap."""


def find_copies(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's original, which is itself unless it is a copy, and whether it could be one."""
    cells = np.c_[x, y].T
    total = weights.sum()
    hashes = _hashed(cells)
    inputs = _grouped(hashes[:-1].sum(0))
    groups = _grouped(hashes.sum(0))
    if groups.max() - inputs.max() > _REPEATED_INPUTS * (inputs.max() + 1):
        alike = _weight_of(inputs, weights)
    else:
        alike = total * _chance(hashes[:-1], weights) * _fineness(x, weights)
    distinctive = alike * _chance(hashes[-1:], weights) < _BY_CHANCE * _weight_of(groups, weights)
    rows = np.arange(len(y))
    firsts = np.where(distinctive, _firsts(groups), rows)
    own = rows[(firsts == rows) & distinctive]
    pairs = [
        np.array([rows, firsts]),
        *(own[p] for p in _but_for_one_input(hashes[:, own])),
        own[_near_pairs(cells.T[own])],
    ]
    ends = np.concatenate(pairs, 1)
    graph = scipy.sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(y), len(y)))
    groups = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    # The original has the fewest empty cells. A hash decides between equals, and not their order.
    order = np.lexsort((hashes.sum(0), np.isnan(x).sum(1)))
    return order[_firsts(groups[order])][order.argsort()], distinctive


def merge_copies(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The rows to keep, their weights with their copies', and whether these count repeats.

    Whole weights do, unless a repeat of most of these rows could only be a copy.
    """
    are_whole = not (weights % 1).any()
    originals, distinctive = find_copies(x, y, weights if are_whole else np.ones(len(y)))
    kept = np.flatnonzero(originals == np.arange(len(y)))
    repeats = are_whole and bool(distinctive[kept].mean() <= 0.5)
    return kept, np.bincount(originals, weights)[kept], repeats


def _but_for_one_input(hashes: np.ndarray) -> Iterator[np.ndarray]:
    """Pairs of rows, `(2, pairs)`."""
    whole = hashes.sum(0)
    for column in range(len(hashes) - 1 if len(hashes) > 2 else 0):
        if pd.Index(whole - hashes[column]).has_duplicates:
            yield _beyond_chance(np.delete(hashes, column, 0))


def _near_pairs(cells: np.ndarray) -> np.ndarray:
    """The pairs of these distinct rows, `(2, pairs)`, that a gap parts from all other pairs."""
    none = np.zeros((2, 0), int)
    if len(cells) <= _NEIGHBOURS:
        return none
    is_measured = any(len(pd.unique(values)) >= _MANY_VALUES for values in cells.T[:-1])
    reach = _REACH if is_measured else _DESIGN_REACH
    tree = scipy.spatial.KDTree(_standardise(cells), balanced_tree=False)
    sample = np.arange(0, len(cells), 1 + len(cells) // _SAMPLE)
    radius = _before_gap(_pairs_within(tree, sample, 2 * _GAP * reach), reach)
    if not radius:
        return none
    pairs, distances, _ = _pairs_within(tree, np.arange(len(cells)), _GAP * radius)
    is_crowded = np.bincount(pairs.ravel(), minlength=len(cells)) >= _NEIGHBOURS
    return pairs[:, (distances <= radius) & ~is_crowded[pairs].any(0)]


def _standardise(cells: np.ndarray) -> np.ndarray:
    """A missing value lies apart from all others."""
    points = np.zeros(cells.shape)
    for column, values in enumerate(cells.T):
        known = values[~np.isnan(values)]
        if len(known):
            largest = abs(known).max() or 1.0  # The squares of huge values would overflow.
            spread = (known / largest).std() or 1.0
            offsets = values / largest - known.min() / largest
            points[:, column] = np.nan_to_num(offsets / spread, nan=-1.0)
    return points


class _Pairs(NamedTuple):
    rows: np.ndarray
    """`(2, pairs)`."""
    distances: np.ndarray
    """The largest difference between their cells."""
    horizon: float
    """A typical row has all its pairs up to this distance."""


def _pairs_within(tree: scipy.spatial.KDTree, rows: np.ndarray, reach: float) -> _Pairs:
    """These rows with their nearest others, each pair once."""
    found = tree.query(tree.data[rows], _NEIGHBOURS + 1, p=np.inf, distance_upper_bound=reach)
    distances, others = map(np.asarray, found)
    own, ranks = np.nonzero(np.isfinite(distances) & (others != rows[:, None]))
    pairs = np.sort([rows[own], others[own, ranks]], 0)
    firsts = np.unique(pairs[0] * tree.n + pairs[1], return_index=True)[1]
    horizon = float(np.median(np.minimum(distances[:, -1], reach)))
    return _Pairs(pairs[:, firsts], distances[own, ranks][firsts], horizon)


def _before_gap(pairs: _Pairs, reach: float) -> float:
    """The last distance before the most significant gap, or 0 if there is none.

    By chance, the number of pairs grows at least in proportion to their distance. The ratio of two
    sorted distances is then no smaller than a beta variable.
    """
    distances = np.sort(pairs.distances[pairs.distances <= pairs.horizon])
    counts = 1 + np.arange(np.count_nonzero(distances <= reach))
    more = 1 + counts // 2
    further = np.append(distances, pairs.horizon)[np.minimum(counts + more - 1, len(distances))]
    ratios = distances[counts - 1] / np.maximum(further, 1e-300)
    is_gap = (_GAP * ratios <= 1) & (scipy.special.betainc(counts, more, ratios) < _SIGNIFICANCE)
    if not is_gap.any():
        return 0.0
    logs = np.where(is_gap, counts * np.log(2 * ratios + 1e-300), np.inf)
    return float(distances[logs.argmin()])


def _beyond_chance(hashes: np.ndarray) -> np.ndarray:
    """The pairs that agree in these inputs and the target, where not one would by chance.

    There are none if agreeing inputs mostly come with different targets, as in a factorial design.
    """
    inputs = _grouped(hashes[:-1].sum(0))
    groups = _grouped(hashes.sum(0))
    count = hashes.shape[1]
    num_copies = count - 1 - groups.max(initial=-1)
    rows = np.arange(count)
    if num_copies <= groups.max(initial=-1) - inputs.max(initial=-1):
        return np.zeros((2, 0), int)
    rare = count * _chance(hashes, np.ones(count)) < _BY_CHANCE * max(1, num_copies) / count
    return np.array([rows, _firsts(groups)])[:, rare]


def _fineness(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How much less likely a tie is than its share says, in each row's most finely read column."""
    found = np.ones(len(x))
    for values in x.T:
        distinct, codes = np.unique(values, return_inverse=True)
        gaps = np.diff(distinct[~np.isnan(distinct)])
        totals = np.bincount(codes, weights)
        if len(gaps) >= _MANY_VALUES:
            is_usual = totals[codes] <= 3 * np.median(totals)  # A cap or a 0 is no coincidence.
            found[is_usual] = np.minimum(found[is_usual], gaps.min() / np.median(gaps))
    return found


def _hashed(cells: np.ndarray) -> np.ndarray:
    """A hash of each value with its column. The sum over some columns is a hash of the row."""
    hashes = np.empty(cells.shape, np.uint64)
    for column, values in enumerate(cells):
        plain = hash_array(np.where(np.isnan(values), np.inf, values + 0.0))  # pyright: ignore
        hashes[column] = hash_array(plain + np.uint64(column))  # pyright: ignore
    return hashes


def _grouped(hashes: np.ndarray) -> np.ndarray:
    return pd.factorize(hashes)[0]


def _firsts(groups: np.ndarray) -> np.ndarray:
    """The first row of each row's group."""
    return np.unique(groups, return_index=True)[1][groups]


def _weight_of(groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.bincount(groups, weights)[groups]


def _chance(hashes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """That another row has each row's values, if the columns are independent."""
    return np.exp(sum(np.log(_weight_of(_grouped(own), weights) / weights.sum()) for own in hashes))
