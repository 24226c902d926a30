"""A calibrated test that draws come from a given normal distribution, from running sums.

The draws are whitened by the limit kernel, so that under the GP they are standard normal in `rank`
dimensions. Three statistics then have known distributions, and Bonferroni's rule joins them:

- the squared norm of their mean;
- the likelihood ratio of their covariance against the identity, with Bartlett's correction;
- the spread of the normal scores of their squared norms. A finite network is a mixture of normals
  with a random covariance, which spreads the norms of whole draws, so this sees a gap long before
  any one point's kurtosis does.
"""

from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

_SMALLEST_EIGENVALUE = 1e-4
"""Whitening a weaker direction would magnify the kernel's own error, 1e-6 or so, into a finding."""
_MAX_DIRECTIONS = 32
"""The covariance test needs far more draws than directions, and may be given only 200."""
POWER = 0.8


class Sensitivity(NamedTuple):
    """The smallest departures that the test detects four times in five.

    Attributes:
        mean: A shift of the mean, in prior standard deviations along any tested direction.
        variance: A relative excess of variance along any one tested direction.
        kurtosis: The excess kurtosis of a draw whose overall scale is random.
    """

    mean: float
    variance: float
    kurtosis: float


def whitener(correlation: np.ndarray) -> np.ndarray:
    """`(rows, rank)`: the leading directions, which hold all but a sliver of the variance."""
    values, vectors = np.linalg.eigh(correlation)
    kept = np.flatnonzero(values > _SMALLEST_EIGENVALUE * values[-1])[-_MAX_DIRECTIONS:]
    return vectors[:, kept] / np.sqrt(values[kept])


def radial_scores(squared_norms: np.ndarray, rank: int) -> np.ndarray:
    """Map chi-squared values to standard normal ones, accurately in both tails."""
    below = scipy.special.chdtr(rank, squared_norms)
    tail = np.clip(np.minimum(below, scipy.special.chdtrc(rank, squared_norms)), 1e-300, None)
    return np.where(below < 0.5, 1, -1) * scipy.special.ndtri(tail)


def p_values(
    count: int, mean: np.ndarray, second: np.ndarray, spread: float
) -> tuple[float, float, float]:
    """For the whitened draws' mean, their second moment, and their scores' mean square."""
    rank = len(mean)
    ratio = count * (np.trace(second) - np.linalg.slogdet(second)[1] - rank)
    ratio *= 1 - (2 * rank + 1 - 2 / (rank + 1)) / (6 * count)
    above = scipy.special.chdtrc(count, count * spread)
    return (
        float(scipy.special.chdtrc(rank, count * mean @ mean)),
        float(scipy.special.chdtrc(rank * (rank + 1) / 2, ratio)),
        float(2 * min(above, scipy.special.chdtr(count, count * spread))),
    )


def sensitivity(count: int, rank: int, level: float) -> Sensitivity:
    """From each statistic's distribution under a small departure, at a third of the level."""

    def noncentrality(degrees: float) -> float:
        critical = scipy.special.chdtri(degrees, level / 3)
        return float(scipy.special.chndtrinc(critical, degrees, 1 - POWER))

    needed = noncentrality(rank * (rank + 1) / 2) / count
    variance = scipy.optimize.brentq(lambda v: v - np.log1p(v) - needed, 0, 1e6)
    # A random squared scale of variance k adds 3 k to the kurtosis, and k * slope to the spread.
    scores, weights = scipy.special.roots_hermitenorm(24)
    q = scipy.special.chdtri(rank, scipy.special.ndtr(-scores))
    score_function = (q * q - 2 * (rank + 2) * q + rank * (rank + 2)) / 8
    slope = weights @ (scores**2 * score_function) / weights.sum()
    errors = scipy.special.ndtri(1 - level / 6) + scipy.special.ndtri(POWER)
    kurtosis = 3 * errors * np.sqrt(2 / count) / slope
    return Sensitivity((noncentrality(rank) / count) ** 0.5, float(variance), float(kurtosis))  # pyright: ignore
