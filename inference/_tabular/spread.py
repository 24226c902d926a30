"""How the size of the errors varies from row to row, fitted to leave-one-out residuals."""

from typing import NamedTuple, Self

import numpy as np
import scipy.special

from .._posterior.schema import stored
from .axes import Axes

_DEGREES = np.array([3.0, 4.0, 5.0, 7.0, 10.0, 15.0, 30.0, 100.0])
"""The degrees of freedom that are tried. Fewer would leave the errors no variance."""
_MAX_ORDER, _MAX_COSINES = 8, 320
"""For each input, and for all together."""
_NUM_STEPS = 12
"""Of Fisher scoring, which then moves a size by under a percent."""
_LEVEL_STD, _FIRST_STD = 0.3, 0.2
"""The prior's on the overall log size, and the start for those that the evidence then sets."""


@stored("Spread")
class Spread(NamedTuple):
    """A log size that is additive in the ranks of the fitted value and of the sites."""

    fitted: Axes
    """Of the fitted value alone."""
    sites: Axes
    weights: np.ndarray
    """The level, then each input's cosines and its weight for a missing value."""

    def __call__(self, means: np.ndarray, x: np.ndarray) -> np.ndarray:
        logs = np.full(len(means), self.weights[0])
        if len(self.weights) > 1:
            for start in range(0, len(means), 2**14):  # The basis of a few rows stays small.
                rows = slice(start, start + 2**14)
                logs[rows] = self.weights @ self._basis(means[rows], x[rows])
        return logs

    def _basis(self, means: np.ndarray, x: np.ndarray) -> np.ndarray:
        """`(weights, rows)`."""
        ranks = np.r_[self.fitted.ranks(means[:, None]), self.sites.ranks(x)]
        orders = np.arange(1, np.clip(_MAX_COSINES // len(ranks), 1, _MAX_ORDER) + 1)[:, None]
        cosines = np.nan_to_num(np.cos(np.pi * orders * ranks[:, None]) / orders)
        inputs = np.concatenate([cosines, np.isnan(ranks)[:, None]], 1)
        return np.r_[np.ones((1, len(means))), np.concatenate(inputs)]


class Residuals(NamedTuple):
    """Student-t errors, whose squared scale is `rest + exp(2 log size) * scaled`."""

    values: np.ndarray
    rest: np.ndarray
    scaled: np.ndarray
    means: np.ndarray
    x: np.ndarray

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(*(values[rows] for values in self))

    def fit(self, sites: Axes, varies: bool) -> tuple[Spread, float, Self]:
        """The spread, the degrees of freedom, and these errors with each size fitted to the others.

        Fisher scoring finds them. The evidence sets how much the size may vary with the fitted
        value, and with the sites (MacKay, 1992), so a table that shows no variation gets none.
        """
        spread = Spread(Axes.of(self.means[:, None], np.zeros(1)), sites, np.zeros(0))
        basis = spread._basis(self.means, self.x) if varies else np.ones((1, len(self.x)))
        each = max(1, (len(basis) - 1) // (1 + len(sites.categorical)))
        groups = np.minimum(1 + (np.arange(len(basis)) - 1) // each, 2)
        variances = np.array([_LEVEL_STD, _FIRST_STD, _FIRST_STD]) ** 2
        weights, df = np.zeros(len(basis)), 10.0
        for _ in range(_NUM_STEPS):
            own = np.exp(2 * weights @ basis) * self.scaled
            squares, share = self.values**2 / (self.rest + own), own / (self.rest + own)
            df = _best_degrees(squares, df)
            slopes = share * ((df + 1) * squares / (df + squares) - 1)
            information = share**2 * 2 * df / (df + 3)
            covariance = np.linalg.inv(
                (basis * information) @ basis.T + np.diag(1 / variances[groups])
            )
            step = covariance @ (basis @ slopes - weights / variances[groups])
            weights = weights + step / max(1, abs(step @ basis).max())
            determined = np.bincount(groups, 1 - covariance.diagonal() / variances[groups], 3)
            variances[1:] = ((np.bincount(groups, weights**2, 3) + 1e-4) / (determined + 0.1))[1:]
        leverages = np.vecdot(basis.T, basis.T @ covariance)  # pyright: ignore
        logs = weights @ basis - leverages * slopes / (1 - leverages * information)  # pyright: ignore
        left_out = self._replace(scaled=self.scaled * np.exp(2 * logs))
        return spread._replace(weights=weights), float(df), left_out


def student_log_density(squares: np.ndarray, df: np.ndarray | float) -> np.ndarray:
    """At the squares of standard values."""
    normaliser = np.log(df) / 2 + scipy.special.betaln(df / 2, 0.5)
    return -(df + 1) / 2 * np.log1p(squares / df) - normaliser


def _best_degrees(squares: np.ndarray, now: float) -> float:
    """Each candidate's scale keeps the central 80%. The prior is Juarez and Steel's (2010)."""
    ratios = (scipy.special.stdtrit(now, 0.9) / scipy.special.stdtrit(_DEGREES, 0.9))[:, None]
    logs = (student_log_density(squares / ratios**2, _DEGREES[:, None]) - np.log(ratios)).sum(1)
    return _DEGREES[np.argmax(logs + 2 * np.log(_DEGREES) - 0.1 * np.minimum(_DEGREES, 30))]
