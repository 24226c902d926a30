"""The gradient of a function of a table's kernel matrix, by the sites' hyperparameters."""

import numpy as np
import scipy.special

from .axes import MASS
from .levels import Levels
from .product_kernel import (
    APARTNESS,
    GROWTH,
    LENGTHSCALE,
    ROUGH_LENGTHSCALE,
    ROUGHNESS,
    WARP,
    ProductKernel,
    smooth_and_rough,
    strips,
)

_STEP = 1e-5
"""Of the central difference in the warp. Its error is about 1e-10."""


def kernel_gradient(
    kernel: ProductKernel, units: np.ndarray, by_log: np.ndarray, dtype: type
) -> np.ndarray:
    """`(sites, 6)`, from the function's gradient by the log of each pair's product over sites.

    Args:
        units: The rows, from `kernel.units`.
        by_log: Symmetric, `(rows, rows)`. Its diagonal is cleared.
        dtype: The precision of the terms that are summed.
    """
    gradient = np.zeros(kernel.hyperparameters.shape)
    gradient[:, GROWTH] = 2 * units[1, :, len(MASS) :] @ by_log.sum(0)
    np.fill_diagonal(by_log, 0)
    probes, rows = np.split(_points(kernel, units[0]).astype(dtype), [len(MASS)], -1)
    sums = _sums_of_present(kernel, rows, by_log.astype(dtype))
    for site in np.flatnonzero(rows[2].any(1)).tolist():
        missing = rows[2, site] > 0
        weights = by_log[missing].sum(0) * (2 - missing)
        sums[:, [site]] += _sums_of_missing(
            kernel.select([site]), probes[:, [site]], rows[:, [site]], weights
        )
        apartness = scipy.special.expit(kernel.hyperparameters[site, APARTNESS])
        gradient[site, APARTNESS] = -apartness * weights[~missing].sum()
    _, smooth_rate, rough_rate, share = (v.ravel() for v in kernel.constants)
    by_smooth, by_rough = 2 * smooth_rate * (1 - share), rough_rate * share
    gradient[:, LENGTHSCALE] = -by_smooth * sums[2]
    gradient[:, ROUGH_LENGTHSCALE] = -by_rough * sums[4]
    gradient[:, ROUGHNESS] = share * (1 - share) * (sums[1] - sums[0])
    gradient[:, WARP] = by_smooth * sums[3] + by_rough * sums[5]
    return gradient


def _points(kernel: ProductKernel, unit: np.ndarray) -> np.ndarray:
    """Each value's position, its slope by the warp, and 1 if it is missing, `(3, sites, rows)`."""
    warps = kernel.hyperparameters[:, WARP]
    tripled = kernel.axes.select(np.tile(np.arange(len(warps)), 3).tolist())
    moved = tripled.positions(np.tile(unit, (3, 1)), np.r_[warps - _STEP, warps, warps + _STEP])
    below, positions, above = moved.reshape(3, len(warps), -1)
    return np.nan_to_num([positions, (above - below) / (2 * _STEP), np.isnan(positions)])


def _sums_of_present(kernel: ProductKernel, rows: np.ndarray, by_log: np.ndarray) -> np.ndarray:
    """Over the pairs of rows. Rows that share a value pool their weights first."""
    sums = np.zeros((6, rows.shape[1]))
    sites = list(range(rows.shape[1]))
    if levels := Levels.of(np.where(rows[2], np.nan, rows[0])):
        own, first = kernel.select(levels.sites), rows[:, levels.sites, levels.rows, None]
        pooling, found = levels.indicators.T, 0.0
        for tile in levels.tiles(len(by_log)):
            pooled = pooling @ by_log[:, tile]
            found += _sums(own, first, rows[..., tile].take(levels.sites, 1), pooled[:, None])
        np.add.at(sums.T, levels.sites, np.transpose(found))
        sites = np.setdiff1d(sites, levels.sites).tolist()
    own, rows = kernel.select(sites), rows[:, sites]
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
