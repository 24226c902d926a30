"""The shape of a noise, as a mixture of normals, which stays one when a normal is added to it."""

import functools
from typing import NamedTuple, Self

import jax
import numpy as np
import scipy.special

from ..._arrays import Array, namespace
from ..forms import Terms
from .normal_mixture import normal_log_density, normal_log_tail

_NUM_SCALES = 16
"""So many normals stand for Student's distribution."""
_LOG_RATIOS = np.linspace(-12, 6, 19)
"""Of a cavity's variance to the noise's. Fisher's information is interpolated between them."""


class Components(NamedTuple):
    """What some residuals say of a mixture. All but the first are `(components, rows)`."""

    log_density: np.ndarray
    responsibilities: np.ndarray
    offsets: np.ndarray
    """The distance from the component's mean, or its expectation if the row is censored."""
    squares: np.ndarray
    """Likewise its square."""
    totals: np.ndarray
    """The component's variance."""


class Shape(NamedTuple):
    """Each component's share, mean and standard deviation, `(components,)`."""

    shares: np.ndarray
    means: np.ndarray
    stds: np.ndarray

    @classmethod
    def normal(cls) -> Self:
        return cls(np.ones(1), np.zeros(1), np.ones(1))

    @classmethod
    def student(cls, df: float) -> Self:
        """Of scale 1: a normal whose precision is gamma, by the trapezoidal rule in its log."""
        ends = scipy.special.gammaincinv(df / 2, [1e-7, 1 - 1e-4]) * 2 / df
        precisions = np.geomspace(ends[0], ends[1], _NUM_SCALES)
        shares = scipy.special.softmax(df / 2 * (np.log(precisions) - precisions))
        return cls(shares, np.zeros(_NUM_SCALES), precisions**-0.5)

    @property
    def std(self) -> float:
        offsets = self.means - self.shares @ self.means
        return float(np.sqrt(self.shares @ (offsets**2 + self.stds**2)))

    def standardised(self) -> Self:
        """With mean 0 and variance 1."""
        offsets = self.means - self.shares @ self.means
        return type(self)(self.shares, offsets / self.std, self.stds / self.std)

    def log_tail(self, scores: Array, sides: Array) -> Array:
        """The log chance of a value above `scores` where `sides` is 1, and below them where -1."""
        xp = namespace(scores)
        each = zip(self.means.tolist(), self.stds.tolist(), strict=True)
        tails = [normal_log_tail(sides * (scores - mean) / std) for mean, std in each]
        logs = xp.stack(tails, -1) + np.log(self.shares)
        return np.logaddexp.reduce(logs, -1) if xp is np else jax.nn.logsumexp(logs, -1)

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(self.shares), size, p=self.shares)
        return rng.normal(self.means[chosen], self.stds[chosen], size)

    def components(
        self,
        residuals: np.ndarray,
        variances: np.ndarray,
        scales: np.ndarray | float,
        censored: np.ndarray | None = None,
    ) -> Components:
        """For residuals that are a normal with these variances, plus `scales` times this noise."""
        offsets = residuals - scales * self.means[:, None]
        totals = variances + (scales * self.stds[:, None]) ** 2
        logs = normal_log_density(offsets, totals)
        squares = offsets**2
        if censored is not None:
            tails = normal_log_tail(scores := censored * offsets / np.sqrt(totals))
            hazards = np.exp(normal_log_density(scores, np.ones(())) - tails)
            beyond = tails, censored * np.sqrt(totals) * hazards, totals * (1 + scores * hazards)
            logs, offsets, squares = np.where(censored, beyond, (logs, offsets, squares))
        logs = logs + np.log(self.shares)[:, None]
        largest = logs.max(0)
        parts = np.exp(logs - largest)
        total = parts.sum(0)
        return Components(largest + np.log(total), parts / total, offsets, squares, totals)

    def tilted(
        self,
        residuals: np.ndarray,
        variances: np.ndarray,
        scales: np.ndarray | float,
        censored: np.ndarray | None = None,
    ) -> Terms:
        """The terms of those residuals.

        Their curvature is Fisher's information, less the share of it that censoring hides.
        """
        value, shares, offsets, squares, totals = self.components(
            residuals, variances, scales, censored
        )
        slope = (shares * offsets / totals).sum(0, keepdims=True)
        noise = scales**2 * self.equivalent_variance(variances / scales**2)
        seen = 1 - (shares * (squares - offsets**2) / totals).sum(0, keepdims=True)
        return Terms(value, slope, seen / (variances + noise))

    def equivalent_variance(self, ratios: np.ndarray) -> np.ndarray:
        """Of the normal noise that says as much about the mean, in a cavity of these variances."""
        table = _equivalent_variances(*map(tuple, self))
        return np.exp(np.interp(np.log(ratios + 1e-300), _LOG_RATIOS, np.log(table)))


@functools.lru_cache(64)
def _equivalent_variances(*fields: tuple[float, ...]) -> np.ndarray:
    shape = Shape(*map(np.array, fields))
    found = []
    for ratio in np.exp(_LOG_RATIOS):
        scores = np.linspace(-6, 6, 49)[:, None]
        grid = np.sort(shape.means + np.sqrt(ratio + shape.stds**2) * scores, axis=None)
        value, responsibilities, offsets, _, totals = shape.components(grid, np.array(ratio), 1.0)
        slopes = (responsibilities * offsets / totals).sum(0)
        mass = np.exp(value) * np.gradient(grid)
        # The mean's efficiency is the squared correlation of the residual with the slope. In this
        # form the quadrature's errors cancel where the cavity is much wider than the noise.
        centred = grid - shape.shares @ shape.means
        efficiency = (mass @ (slopes * centred)) ** 2 / (mass @ slopes**2) / (mass @ centred**2)
        found.append(efficiency * (ratio + shape.std**2) - ratio)
    return np.clip(found, shape.stds.min() ** 2, shape.std**2)
