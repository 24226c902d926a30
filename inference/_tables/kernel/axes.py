"""Where a value lies along its site: in the unit interval, by rank, and after a warp."""

from typing import NamedTuple, Self

import numpy as np

from ....models._arrays import Array, namespace
from ..._posterior.schema import stored

_NUM_PROBES = 64
"""Quantiles that stand for a column's distribution."""
_LEVELS = np.r_[0, (np.arange(_NUM_PROBES) + 0.5) / _NUM_PROBES, 1]
_BY_CHANCE = 2.5
"""A skew within so many standard errors of 0 is left alone."""
MASS = np.r_[0.25, np.ones(_NUM_PROBES), 0.25] / (_NUM_PROBES + 0.5)
"""Of each probe. The extremes have a little, so that a sparse column still has a spread."""
_BELOW = np.r_[0, MASS.cumsum()]


@stored("Axes", "categorical", "probes")
class Axes(NamedTuple):
    """The fixed geometry of the sites. Values come as `(rows, sites)`, with NaN for missing."""

    categorical: np.ndarray
    probes: np.ndarray
    """Each site's least value, evenly spaced quantiles and greatest value, `(probes, sites)`."""

    @classmethod
    def of(cls, x: np.ndarray, categorical: np.ndarray) -> Self:
        known = [np.nan_to_num(v[~np.isnan(v)] if (v == v).any() else v) for v in x.T]
        probes = [np.quantile(values, _LEVELS, method="inverted_cdf") for values in known]
        return cls(np.asarray(categorical, bool), np.transpose(probes))

    def select(self, sites: list[int] | np.ndarray) -> Self:
        return type(self)(self.categorical[sites], self.probes[:, sites])

    @property
    def whiskers(self) -> tuple[np.ndarray, np.ndarray]:
        """Past these, distance grows slowly, so that a few far values cannot squash the rest."""
        lower, _, low, *_, high, _, upper = self.probes
        reach = np.where(high > low, 1.5 * (high - low), np.inf)
        return np.maximum(lower, low - reach), np.minimum(upper, high + reach)

    def unit(self, x: Array) -> Array:
        """`(sites, rows)`, in which the training range is 0 to 1. Categories keep their numbers."""
        lower, upper = self.whiskers
        span = np.where(upper > lower, upper - lower, np.inf)

        def compress(values: Array) -> Array:
            xp = namespace(values)
            held = xp.where(values < lower, lower, xp.where(values > upper, upper, values))
            with np.errstate(over="ignore"):
                beyond = xp.clip((values - held) / span, -1e30, 1e30)
            return (held - lower) / span + xp.arcsinh(beyond)

        first, last = compress(self.probes[[0, -1]])
        unit = (compress(x) - first) / np.where(last > first, last - first, 1)
        return namespace(x).where(self.categorical, x, unit).T.copy()

    def ranks(self, x: Array) -> Array:
        """Each value's share of the training rows below it, with ties halved, `(sites, rows)`."""
        xp = namespace(x)
        ranks = []
        for values, probes in zip(x.T, self.probes.T, strict=True):
            levels = (
                _BELOW[probes.searchsorted(probes)] + _BELOW[probes.searchsorted(probes, "right")]
            )
            ranks.append(xp.interp(values, probes.copy(), levels / 2))
        return xp.where(xp.isnan(x.T), np.nan, xp.stack(ranks))

    def positions(self, unit: Array, warps: Array) -> Array:
        """Warped `unit` values in standard deviations. They must begin with the probes'.

        A warp is the log of how much more the low end is stretched than the high end. Outside
        the range it goes on straight, and no steeper than on average.
        """
        xp = namespace(unit, warps)
        warps = warps[:, None]
        flipped = xp.where(warps >= 0, unit, 1 - unit)
        bend = xp.expm1(abs(warps)) + 1e-9
        inside = xp.clip(flipped, 0, 1)
        total = xp.log1p(bend)
        slope = xp.minimum(bend / (1 + bend * inside), total)
        warped = xp.where(warps >= 0, 1, -1) * (
            xp.log1p(bend * inside) + (flipped - inside) * slope
        )
        warped -= (warped[:, : len(MASS)] @ MASS.copy())[:, None]
        variance = (warped[:, : len(MASS)] ** 2 @ MASS.copy())[:, None]
        return xp.where(self.categorical[:, None], unit, warped / xp.sqrt(variance + 1e-36))

    def straightening_warps(self, num_rows: int) -> np.ndarray:
        """The warp that leaves each site least skewed, if its skew is more than chance."""
        unit = self.unit(self.probes)
        warps = np.linspace(-10, 10, 41)
        skews = [abs(self.positions(unit, np.full(len(unit), w)) ** 3 @ MASS) for w in warps]
        gaps = np.diff(unit)
        few = (gaps > 0).sum(1) < 3
        most = -np.log(np.where(gaps > 0, gaps, 1).min(1))  # For a count, this is log(1 + x).
        skewed = skews[len(warps) // 2] > _BY_CHANCE * (6 / num_rows) ** 0.5
        best = warps[np.argmin(skews, 0)].clip(-most, most)
        return np.where(skewed & ~self.categorical & ~few, best, 0.0)
