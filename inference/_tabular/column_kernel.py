"""One column's kernel in the regression pipeline, and the features that stand for it.

The kernel is `(1 - w) exp(-d**2 / (2 l**2)) + w exp(-d / m)`: a smooth part with lengthscale `l`,
and a rough share `w`. The distance `d` is taken after a logarithmic warp, and is 1 between any two
categories. Everything is tabulated at the column's knots.
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.special

from ...models._features.tabulated import locate

_NUM_QUANTILES = 49
"""Knots where the rows are. With the even ones, twice a site's most features, to resolve them."""
_NUM_EVEN = 33
"""Knots at even spacing, so that sparse stretches have some too."""
_BEYOND = 2.0 ** np.arange(-5, 2)
"""Knots outside the training range, in its own length. The features vanish at the last."""


class Hyperparameters(NamedTuple):
    """A kernel's parameters, on the unbounded scale that they are fitted on."""

    log_lengthscale: float
    logit_roughness: float
    log_rough_lengthscale: float
    warp: float
    """The log of how much more the low end of the range is stretched than the high end."""


BOUNDS = np.array([[-4, 8], [-18, 3], [-3, 4], [-12, 12]], float)
"""Past these limits a hyperparameter no longer changes the kernel at the knots."""


class InducingPoints:
    """The knots at which a column's kernel is tabulated, and the share of the rows at each."""

    def __init__(self, values: np.ndarray, categorical: bool) -> None:
        self.categorical = categorical
        self.knots = inner = np.unique(values)
        self.lower, self.upper = inner[0], inner[-1]
        positions = self.knots
        if not categorical:
            low, high = np.quantile(values, [0.02, 0.98])
            reach = 1.5 * (high - low) or np.inf
            fences = max(self.lower, low - reach), min(self.upper, high + reach)
            if len(inner) > _NUM_QUANTILES:
                inner = np.quantile(values, np.linspace(0, 1, _NUM_QUANTILES), method="nearest")
            beyond = _BEYOND * (self.upper - self.lower)
            even = np.linspace(*fences, _NUM_EVEN)
            self.knots = np.unique(np.r_[self.lower - beyond, inner, even, self.upper + beyond])
            # Past the fences distance grows slowly, so a few outliers cannot squash the other rows.
            fenced, span = np.clip(self.knots, *fences), fences[1] - fences[0]
            positions = fenced + span * np.arcsinh((self.knots - fenced) / span)
        self.mass = np.asarray(self.hats(values).mean(0))
        first, last = positions[self.mass > 0][[0, -1]]
        self._unit = (positions - first) / (last - first)

    def hats(self, values: np.ndarray) -> scipy.sparse.csr_array:
        """The weights that interpolate between knots, `(rows, knots)`."""
        interval, position = locate(self.knots, values)
        entries = np.c_[1 - position, position].ravel(), np.c_[interval, interval + 1].ravel()
        starts = np.arange(0, 2 * len(values) + 1, 2)
        return scipy.sparse.csr_array((*entries, starts), (len(values), len(self.knots)))

    @functools.cached_property
    def straightening_warp(self) -> float:
        """The warp that leaves the column least skewed."""
        if self.categorical or np.count_nonzero(self.mass) < 4:
            return 0.0
        warps = np.linspace(-10, 10, 41)
        return float(warps[np.argmin([abs(self.mass @ self._warped(w) ** 3) for w in warps])])

    def kernel(self, setting: Hyperparameters) -> np.ndarray:
        """The kernel between all the knots."""
        if self.categorical:
            distance = 1 - np.eye(len(self.knots))
        else:
            positions = self._warped(setting.warp)
            distance = abs(positions[:, None] - positions)
        smooth = np.exp(-(np.minimum(distance / np.exp(setting.log_lengthscale), 12) ** 2) / 2)
        rough = np.exp(-np.minimum(distance / np.exp(setting.log_rough_lengthscale), 72))
        return smooth + scipy.special.expit(setting.logit_roughness) * (rough - smooth)

    def features(self, setting: Hyperparameters, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The kernel's leading eigenfunctions over the rows, `(count, knots)`, and all eigenvalues.

        The Nystrom formula extends them to knots without rows. Fewer are returned if the column
        has fewer distinct values.
        """
        seen = self.mass > 0
        roots = np.sqrt(self.mass[seen])
        across = roots[:, None] * self.kernel(setting)[seen]
        values, vectors = np.linalg.eigh(across[:, seen] * roots)
        values, vectors = np.maximum(values[::-1], 1e-14), vectors[:, ::-1][:, :count]
        vectors = vectors * np.where(roots @ vectors < 0, -1, 1)
        features = (vectors / np.sqrt(values[:count])).T @ across
        if not self.categorical:
            features[:, [0, -1]] = 0
        return features, values

    def lost_variance(self, features: np.ndarray) -> np.ndarray:
        """The share of the prior variance that the features lack at each knot, beyond what they
        lack at the training rows. That much has already been counted as noise.
        """
        kept = (features**2).sum(0)
        usual = max(kept[self.mass > 0].min(), 0.9 * self.mass @ kept)  # Outliers may keep none.
        return np.clip(1 - kept / usual, 0, 1)

    def _warped(self, warp: float) -> np.ndarray:
        """The knots' standardised positions. The warp goes on straight outside the range."""
        unit = self._unit if warp >= 0 else 1 - self._unit
        inside, bend = np.clip(unit, 0, 1), np.expm1(abs(warp)) + 1e-9
        positions = np.log1p(bend * inside) + (unit - inside) * bend / (1 + bend * inside)
        positions -= self.mass @ positions
        return positions / np.sqrt(self.mass @ positions**2)
