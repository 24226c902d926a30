"""The gradient of a function of a table's kernel matrix, by the sites' hyperparameters."""

import numpy as np
import scipy.special

from .axes import MASS
from .definition import Hyperparameters
from .levels import Levels
from .product import Located, ProductKernel, smooth_and_rough, strips

_STEP = 1e-5
"""Of the central difference in the warp. Its error is about 1e-10."""


def kernel_gradient(
    kernel: ProductKernel,
    units: np.ndarray,
    located: Located,
    matrix: np.ndarray,
    by_matrix: np.ndarray,
    dtype: type,
) -> tuple[Hyperparameters, float]:
    """The gradient by the sites' hyperparameters, and by the log of the amplitude.

    Args:
        units: The rows, from `kernel.units`.
        located: The same rows, from `kernel.place`.
        matrix: Their kernel matrix, which is overwritten.
        by_matrix: The function's gradient by that matrix. It is symmetric.
        dtype: The precision of the terms that are summed.
    """
    by_log = matrix  # It becomes the gradient by the log of each pair's product over sites.
    by_log -= kernel.linear_part(located, located)
    by_log *= by_matrix
    by_log_sizes = 2 * by_log.sum(0)
    features = kernel.linear_features(located)
    linear = features(located.positions)
    count = len(located.positions)
    by_linear = (
        2 * np.exp(2 * kernel.hyperparameters.trend[features.sites, None]) * linear @ by_matrix
    )
    np.fill_diagonal(by_log, 0)
    probes, rows = np.split(_points(kernel, units[0]), [len(MASS)], -1)
    trends_by_warp = np.bincount(
        features.sites, np.vecdot(by_linear, rows[1, features.sites]), count
    )
    probes = probes.astype(dtype)
    rows = rows.astype(dtype)
    sums = _sums_of_present(kernel, rows, by_log.astype(dtype))
    by_apartness = np.zeros(count)
    for site in np.flatnonzero(rows[2].any(1)).tolist():
        missing = rows[2, site] > 0
        weights = by_log[missing].sum(0) * (2 - missing)
        sums[:, [site]] += _sums_of_missing(
            kernel.select([site]), probes[:, [site]], rows[:, [site]], weights
        )
        apartness = scipy.special.expit(kernel.hyperparameters.apartness[site])
        by_apartness[site] = -apartness * weights[~missing].sum()
    _, smooth_rate, rough_rate, share = (v.ravel() for v in kernel.constants)
    by_smooth = 2 * smooth_rate * (1 - share)
    by_rough = rough_rate * share
    gradient = Hyperparameters(
        lengthscale=-by_smooth * sums[2],
        roughness=share * (1 - share) * (sums[1] - sums[0]),
        rough_lengthscale=-by_rough * sums[4],
        warp=by_smooth * sums[3] + by_rough * sums[5] + trends_by_warp,
        apartness=by_apartness,
        growth=units[1, :, len(MASS) :] @ by_log_sizes,
        trend=np.bincount(features.sites, np.vecdot(by_linear, linear), count),
    )
    return gradient, float(by_log_sizes.sum())


def _points(kernel: ProductKernel, unit: np.ndarray) -> np.ndarray:
    """Each value's position, its slope by the warp, and 1 if it is missing, `(3, sites, rows)`."""
    warps = kernel.hyperparameters.warp
    tripled = kernel.axes.select(np.tile(np.arange(len(warps)), 3).tolist())
    moved = tripled.positions(np.tile(unit, (3, 1)), np.r_[warps - _STEP, warps, warps + _STEP])
    below, positions, above = moved.reshape(3, len(warps), -1)
    return np.nan_to_num([positions, (above - below) / (2 * _STEP), np.isnan(positions)])


def _sums_of_present(kernel: ProductKernel, rows: np.ndarray, by_log: np.ndarray) -> np.ndarray:
    """Over the pairs of rows. Rows that share a value pool their weights first."""
    sums = np.zeros((6, rows.shape[1]))
    sites = list(range(rows.shape[1]))
    if levels := Levels.of(np.where(rows[2], np.nan, rows[0])):
        own = kernel.select(levels.sites)
        first = rows[:, levels.sites, levels.rows, None]
        pooling = levels.indicators.T
        found = 0.0
        for tile in levels.tiles(len(by_log)):
            pooled = pooling @ by_log[:, tile]
            found += _sums(own, first, rows[..., tile].take(levels.sites, 1), pooled[:, None])
        np.add.at(sums.T, levels.sites, np.transpose(found))
        sites = np.setdiff1d(sites, levels.sites).tolist()
    own = kernel.select(sites)
    rows = rows[:, sites]
    for strip, rest in strips(*rows.shape[1:]):
        weights = 2 * by_log[strip, rest]
        weights[:, : len(weights)] /= 2
        sums[:, sites] += _sums(own, rows[..., strip], rows[..., rest], weights)
    return sums


def _sums_of_missing(
    kernel: ProductKernel, probes: np.ndarray, rows: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For one site. A missing value's kernel is an average over the probes, each of which takes
    its share of that average from the weight of a row's pairs with missing values.
    """
    missing = rows[2, 0] > 0
    others = np.concatenate([probes, rows[..., ~missing]], -1)
    shares = MASS[:, None] * kernel.present(probes[0], others[0])[0]
    with_probes, with_rows = np.split(shares, [len(MASS)], 1)
    with_probes *= MASS * weights[missing].sum() / (with_probes @ MASS).sum()
    with_rows *= weights[~missing] / with_rows.sum(0)
    return _sums(kernel, probes, others, shares.astype(rows.dtype))


def _sums(
    kernel: ProductKernel, first: np.ndarray, second: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Weighted sums over the pairs of `_points` that are present, `(6, sites)`.

    They are of the smooth and the rough part over the site's kernel; then of `distance * smooth`
    and of `rough`, each times the distance and times its slope by the warp.
    """
    caps, smooth_rates, rough_rates, shares = (v.astype(first.dtype) for v in kernel.constants)
    offsets, stretch = first[:2, :, :, None] - second[:2, :, None]
    stretch *= np.sign(offsets)
    distance = np.minimum(abs(offsets), caps)
    smooth, rough = smooth_and_rough(distance, smooth_rates, rough_rates)
    ratio = weights / ((1 - shares) * smooth + shares * rough)
    ratio[np.nonzero(first[2] > 0)] = 0
    ratio.mT[np.nonzero(second[2] > 0)] = 0
    smooth *= ratio
    rough *= ratio
    smooth, rough, distance, stretch = (
        v.reshape(len(v), -1) for v in (smooth, rough, distance, stretch)
    )
    plain = [smooth.sum(1), rough.sum(1)]
    smooth *= distance
    moments = [np.vecdot(a, b) for a in (smooth, rough) for b in (distance, stretch)]
    return np.array(plain + moments, float)
