"""A numeric target: a transform of the function plus noise, whose size and tails fit the data."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.special

from ...models._arrays import Array
from ...models._likelihoods.base import Latent, Parameters
from .._posterior.schema import stored
from .axes import Axes
from .boxed_gp import Marginals
from .evidence import Observations
from .response import Response, Rows
from .spread import Residuals, Spread, student_log_density
from .transform import Transform, beyond_fences

NORMAL = 1e9
"""Degrees of freedom at which Student's distribution is the normal to nine digits."""
_FIRST_NOISE = 0.3
_TEMPER = 0.5
"""Rows are weighted by this power of their noise's precision. At 1, the noisiest rows, which
dominate the squared error, would be fitted poorly."""
_RARE = 3
"""A category with so few rows cannot outvote one of them."""
_DOUBT_DEGREES = 2.0
"""The prior that a category differs as much as the others do weighs as much as so many rows."""
_OUTLYING = 10.0
"""A row this many scales from what the others predict is named, and left out of the noise's fit."""
_LEAST_DEGREES, _LEAST_WHILE_SEARCHING = 6.0, 20.0
"""Heavier tails in the rows' weights would fit the mode of a skewed noise, and not its mean."""
_MAX_ROWS = 20_000
"""These give the noise's few hundred weights to a few percent."""
_NUM_NODES = 48
"""Quantiles that give the mean and the variance on the target's scale."""


@stored("NoisyResponse")
@dataclasses.dataclass(frozen=True, eq=False)
class NoisyResponse(Response):
    """`transform.apply(y) = f + noise`.

    Attributes:
        varies: Whether the noise's size is fitted as a function of the row.
        df: The noise's degrees of freedom. They are fitted, unless they start as `NORMAL`.
        positive: Whether the target is cut off at 0.
        whole: Whether it is rounded to a whole number.
        noise: Each row's log noise, over `noise_std`.
        calibration: The log of a factor on a row's whole error.
        doubts: For each categorical site, a factor on the function's variance in each category.
    """

    transform: Transform
    axes: Axes
    varies: bool = False
    df: float = NORMAL
    positive: bool = False
    whole: bool = False
    noise: Spread | None = None
    calibration: Spread | None = None
    doubts: tuple[np.ndarray, ...] = ()

    @property
    def description(self) -> str:
        tails = (
            "normal noise"
            if self.df > 30
            else f"Student-t noise with {self.df:.0f} degrees of freedom"
        )
        size = "whose size may vary" if self.varies else "of one size"
        scale = f", on the target's {self.transform.name}" * bool(self.transform.name)
        return f"{tails}{',' * (self.df <= 30)} {size}{scale}"

    @property
    def scale_name(self) -> str:
        return f"{self.transform.name} of {{}}" if self.transform.name else "{}"

    def latent(self, f: Array) -> Array:
        return self.transform.familiar(f)

    def first_observations(self, rows: Rows) -> Observations:
        z = self.transform.apply(rows.y)
        doubt = np.where(beyond_fences(z) & (self.df < NORMAL) & ~self._trusted(rows), z * z, 0)
        fixed = self._rounding(rows.y) + doubt
        return Observations(z[None], _FIRST_NOISE, 1 / rows.weights[None], fixed[None])

    def refit(
        self, rows: Rows, left_out: Marginals, observations: Observations, searching: bool
    ) -> tuple[Self, Observations]:
        if self.df == NORMAL:
            return self, observations
        residuals = self._residuals(rows, left_out, observations.noise_std)
        usual = residuals.select(self._usual(residuals))
        noise, df, _ = usual.fit(self.axes, self.varies and not searching)
        logs = noise(residuals.means, rows.x)
        # The evidence has set the noise's level for the fit, so only the variation is taken.
        relative = np.exp(2 * _TEMPER * (logs - noise.weights[0])) / rows.weights
        least = _LEAST_WHILE_SEARCHING if searching else _LEAST_DEGREES
        weights = _robust_weights(residuals, np.exp(2 * logs), max(df, least))
        weights[self._trusted(rows)] = 1
        rounding = self._rounding(rows.y)
        return dataclasses.replace(self, noise=noise, df=df), observations._replace(
            relative=(relative / weights)[None], fixed=(rounding / weights)[None]
        )

    def calibrated(
        self, rows: Rows, left_out: Marginals, noise_std: float, optimism: float
    ) -> Self:
        if not self.varies:
            return self
        residuals = self._residuals(rows, left_out, noise_std)
        usual, doubts = self._usual(residuals), self._doubts(residuals)
        noise, _, residuals = residuals.select(usual).fit(self.axes, True)
        rounding = self._rounding(rows.y[usual])
        whole = residuals._replace(
            rest=rounding, scaled=residuals.rest - rounding + residuals.scaled
        )
        calibration, _, whole = whole.fit(self.axes, True)
        level, df, _ = whole.fit(self.axes, False)
        df = max(3.0, 1 / (1 / df + 2 / len(usual)))  # Few rows leave the scale in doubt.
        calibration.weights[0] += level.weights[0] + optimism
        return dataclasses.replace(self, noise=noise, calibration=calibration, df=df, doubts=doubts)

    def widening(self, means: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.sqrt(_squared(self.calibration, means, x) * self._doubt(x))

    def surprises(self, rows: Rows, left_out: Marginals, noise_std: float) -> np.ndarray:
        return self._outlying(self._residuals(rows, left_out, noise_std))

    def outliers(self, rows: Rows, left_out: Marginals, noise_std: float) -> np.ndarray:
        return self.surprises(rows, left_out, noise_std) & ~self._trusted(rows)

    def predictive(self, latent: Latent, x: np.ndarray) -> "Transformed":
        """The mixture over draws is summed up by its mean and variance."""
        means, variances, weights, parameters = latent
        mean = (weights * means).sum(0)
        variance = (weights * ((means - mean) ** 2 + variances)).sum(0) * self._doubt(x)
        noise = weights[:, 0] @ parameters["noise_std"] ** 2 * _squared(self.noise, mean, x)
        factor = _squared(self.calibration, mean, x)
        return Transformed(
            self, mean, np.sqrt(factor * variance), np.sqrt(factor * (variance + noise))
        )

    def function(self, f: Array) -> Array:
        return self.transform.undo(f)

    def pointwise(
        self, rows: Rows, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        relative = _squared(self.noise, f.mean((0, 1)), rows.x) / rows.weights
        scale = parameters["noise_std"][..., None] * np.sqrt(relative)
        replicated = self.observed(f + scale * rng.standard_t(self.df, f.shape))
        return Transformed(self, f, 0 * f, scale).log_density(rows.y), replicated

    def observed(self, z: np.ndarray, rounded: bool = True) -> np.ndarray:
        """The target for values of the function plus noise."""
        y = self.transform.undo(z)
        y = np.maximum(y, 0) if self.positive else y
        return y.round() if self.whole and rounded else y

    def _codes(self, x: np.ndarray) -> np.ndarray:
        """Each categorical site's, with 0 for a missing value, `(sites, rows)`."""
        return np.nan_to_num(x[:, self.axes.categorical] + 1).astype(int).T

    def _doubts(self, residuals: Residuals) -> tuple[np.ndarray, ...]:
        """A rare category that surprised the fit may differ elsewhere too, as in a t-process."""
        squares, doubts = residuals.values**2 / self._squared_scales(residuals), []
        for codes in self._codes(residuals.x):
            counts = np.bincount(codes)
            factors = (_DOUBT_DEGREES + np.bincount(codes, squares)) / (_DOUBT_DEGREES + counts)
            doubts.append(np.append(np.where(counts <= _RARE, np.maximum(factors, 1), 1), 1))
        return tuple(doubts)

    def _doubt(self, x: np.ndarray) -> np.ndarray:
        pairs = zip(self.doubts, self._codes(x), strict=False)
        return np.max([np.ones(len(x)), *(own.take(codes, mode="clip") for own, codes in pairs)], 0)

    def _trusted(self, rows: Rows) -> np.ndarray:
        """Rows of rare categories, whose surprise is news. If many are rare, fences still hold."""
        rare = np.zeros(len(rows.y), bool)
        for codes in self._codes(rows.x):
            rare |= (np.bincount(codes)[codes] <= _RARE) & (codes > 0)
        return rare if rare.mean() < 0.02 else rare & ~beyond_fences(self.transform.apply(rows.y))

    def _rounding(self, y: np.ndarray) -> np.ndarray:
        if not self.whole:
            return np.zeros(len(y))
        ends = self.transform.apply(np.array([np.maximum(y - 0.5, 0), y + 0.5]))
        return (ends[1] - ends[0]) ** 2 / 12

    def _residuals(self, rows: Rows, left_out: Marginals, noise_std: float) -> Residuals:
        (means,), (variances,) = left_out
        rest, scaled = variances + self._rounding(rows.y), noise_std**2 / rows.weights
        return Residuals(self.transform.apply(rows.y) - means, rest, scaled, means, rows.x)

    def _squared_scales(self, residuals: Residuals) -> np.ndarray:
        return residuals.rest + residuals.scaled * _squared(
            self.noise, residuals.means, residuals.x
        )

    def _outlying(self, residuals: Residuals) -> np.ndarray:
        scores = abs(residuals.values) / np.sqrt(self._squared_scales(residuals))
        return (scores > _OUTLYING * max(1, np.median(scores) / 0.7)) & (self.df < NORMAL)

    def _usual(self, residuals: Residuals) -> np.ndarray:
        rows = np.flatnonzero(~self._outlying(residuals))
        return rows[:: -(-len(rows) // _MAX_ROWS)]


def _squared(spread: Spread | None, means: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.ones(len(x)) if spread is None else np.exp(2 * spread(means, x))


def _robust_weights(residuals: Residuals, relative: np.ndarray, df: float) -> np.ndarray:
    """A Student-t is a normal with a gamma weight. This is that weight's mean for each row."""
    noise, rest = relative * residuals.scaled, residuals.rest
    weights = (df + 1) / (df + residuals.values**2 / (rest + noise))
    for _ in range(3):
        share = noise / (noise + weights * rest)  # Of the residual, that is noise.
        weights = (df + 1) / (df + ((share * residuals.values) ** 2 + share * rest) / noise)
    return weights


class Transformed(NamedTuple):
    """A Student-t on the transformed scale, as a distribution of the target."""

    response: Any
    centre: np.ndarray
    function_std: np.ndarray
    scale: np.ndarray

    def moments(self) -> np.ndarray:
        response = self.response
        if response.transform.power == 1 and not response.positive:
            inflation, unit = response.df / (response.df - 2), response.transform.scale
            variances = unit**2 * self.function_std**2, unit**2 * self.scale**2 * inflation
            return np.stack([response.function(self.centre), *variances])
        new = response.observed(self.centre + self.scale * _nodes(response.df), rounded=False)
        f = response.function(self.centre + self.function_std * _nodes(NORMAL))
        variance = new.var(0) + response.whole / 12
        return np.stack([new.mean(0), f.var(0), np.maximum(variance, f.var(0))])

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """For a whole target, the log probability of the number that `y` rounds to."""
        response = self.response
        scores = self._scores(y)
        density = student_log_density(scores**2, response.df)
        density += np.log(response.transform.slope(y) / self.scale)
        if not response.whole:
            return density
        lower, upper = np.where(y < 0.5, -np.inf, self._scores(y - 0.5)), self._scores(y + 0.5)
        # The upper tail is mirrored, since a distribution function is precise only near 0.
        lower, upper = np.where(lower > 0, [-upper, -lower], [lower, upper])
        mass = scipy.special.stdtr(response.df, upper) - scipy.special.stdtr(response.df, lower)
        return np.where(mass > 0, np.log(np.maximum(mass, 1e-300)), density)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        below = scipy.special.stdtr(self.response.df, self._scores(y + self.response.whole / 2))
        return below * (y >= 0) if self.response.positive else below

    def quantile(self, probability: float) -> np.ndarray:
        score = scipy.special.stdtrit(self.response.df, probability)
        return self.response.observed(self.centre + self.scale * score)

    def function_quantile(self, probability: float) -> np.ndarray:
        f = self.centre + self.function_std * scipy.special.ndtri(probability)
        noise = np.sqrt(np.maximum(self.scale**2 - self.function_std**2, 0))
        return self.response.observed(f + noise * _nodes(self.response.df), rounded=False).mean(0)

    def _scores(self, y: np.ndarray) -> np.ndarray:
        return (self.response.transform.apply(y) - self.centre) / self.scale


@functools.lru_cache(16)
def _nodes(df: float) -> np.ndarray:
    """Equally likely values with the distribution's variance, `(nodes, 1)`."""
    nodes = scipy.special.stdtrit(df, (np.arange(_NUM_NODES) + 0.5) / _NUM_NODES)
    return (nodes * np.sqrt(df / (df - 2)) / nodes.std())[:, None]
