"""The noise of format 2's tables, which predicts as it did when they were saved.

It is a Student-t on a transformed scale. A fit no longer makes one.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import equinox as eqx
import numpy as np
import numpyro.distributions as dist
import scipy.special

from ...models._arrays import Array, namespace
from ...models._likelihoods.forms import Latent, NormalForm, Parameters, per_row
from ...models._likelihoods.noise import Noise
from .._posterior.schema import stored
from .._tables.noise.likelihood import TableNoise
from .rank_size import RankSize

_NORMAL = 1e9
"""The degrees of freedom that stand for normal noise."""
_NUM_NODES = 48
"""Quantiles that give the mean and the variance on the target's scale."""


@stored("StudentNoise", "noise", "varies", "df", "size", "calibration", "doubts")
class StudentNoise(Noise):
    """`T(y) = f + noise`.

    Args:
        noise: It gives the transform, and whether the target is positive or whole.
        varies: Whether the noise's size was fitted as a function of the row.
        size: Each row's log noise, over `noise_std`.
        calibration: The log of a factor on a row's whole error.
        doubts: For each categorical site, a factor on the function's variance in each category.
    """

    noise: TableNoise
    varies: bool
    df: float
    size: RankSize | None
    calibration: RankSize | None
    doubts: tuple[np.ndarray, ...]
    _factors: Array = eqx.field(kw_only=True, default=(1.0, 1.0, 1.0), repr=False)
    """At some rows, on the variances of the noise, of the whole error and of the function."""

    has_normal_form = False

    def __post_init__(self) -> None:
        """Its fields are no parameters."""

    @property
    def is_discrete(self) -> bool:
        return self.noise.whole

    @property
    def description(self) -> str:  # pyright: ignore
        kind = (
            "normal noise"
            if self.df > 30
            else f"Student-t noise with {self.df:.0f} degrees of freedom,"
        )
        name = self.noise.transform.name
        scale = f", on the target's {name}" if name else ""
        return f"{kind} {'whose size may vary' if self.varies else 'of one size'}{scale}"

    @property
    def scale_name(self) -> str:  # pyright: ignore
        return self.noise.scale_name

    @property
    def target_unit(self) -> float:
        return self.noise.target_unit

    def parameters(self) -> dict[str, Any]:
        return self.noise.parameters()

    def at_rows(self, x: Array, fitted: Array = None) -> Self:
        xp = namespace(x, fitted)
        doubt = 1.0
        codes = xp.nan_to_num(x[:, self.noise.axes.categorical] + 1).astype(int).T
        for own, values in zip(self.doubts, codes, strict=False):
            doubt = xp.maximum(doubt, xp.take(own, values, mode="clip"))
        sizes = (xp.exp(2 * s(fitted, x)) if s else 1.0 for s in (self.size, self.calibration))
        return dataclasses.replace(self, _factors=(*sizes, doubt))

    def with_weights(self, weights: np.ndarray) -> Self:
        return dataclasses.replace(self, _factors=(self._factors[0] / weights, *self._factors[1:]))

    def _scales(self, parameters: Parameters) -> np.ndarray:
        return per_row(parameters["noise_std"]) * np.sqrt(self._factors[0])

    def widen(self, variances: Array, parameters: Parameters) -> Array:
        return self._factors[1] * self._factors[2] * variances

    def predictive(self, latent: Latent) -> "Transformed":
        mean, variance, parameters = latent.pooled()
        variance = self.widen(variance, parameters)
        noise = self._factors[1] * self._scales(parameters) ** 2
        return Transformed(self, mean, np.sqrt(variance), np.sqrt(variance + noise))

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        return Transformed(self, f, 0 * f, self._scales(parameters)).log_density(y)

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return self.noise.observed(f + self._scales(parameters) * rng.standard_t(self.df, f.shape))

    def response(self, f: Array, parameters: Parameters, variances: Array = 0.0) -> Array:
        return self.noise.transform.undo(f)

    def transformed(self, y: Array) -> Array:
        return self.noise.transformed(y)

    def typical_target(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return self.noise.transform.undo(f)

    def to_explained_scale(self, f: Array) -> Array:
        return self.noise.to_explained_scale(f)

    def distribution(self, f: Array, **parameters: Array) -> dist.Distribution:
        raise ValueError(_PREDICTS_ONLY)

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        raise ValueError(_PREDICTS_ONLY)


_PREDICTS_ONLY = "The noise of a file of format 2 only predicts. Fit again to get a NumPyro model."


class Transformed(NamedTuple):
    """A Student-t on the transformed scale, as a distribution of the target."""

    likelihood: StudentNoise
    centre: np.ndarray
    function_std: np.ndarray
    scale: np.ndarray

    def moments(self) -> np.ndarray:
        likelihood = self.likelihood
        noise = self.likelihood.noise
        if noise.transform.power == 1 and not noise.positive:
            inflation = likelihood.df / (likelihood.df - 2)
            unit = noise.transform.scale
            variances = unit**2 * self.function_std**2, unit**2 * self.scale**2 * inflation
            return np.stack([noise.transform.undo(self.centre), *variances])
        new = noise.observed(self.centre + self.scale * _nodes(likelihood.df), rounded=False)
        f = noise.transform.undo(self.centre + self.function_std * _nodes(_NORMAL))
        variance = new.var(0) + noise.whole / 12
        return np.stack([new.mean(0), f.var(0), np.maximum(variance, f.var(0))])

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """For a whole target, the log probability of the number that `y` rounds to."""
        likelihood = self.likelihood
        noise = self.likelihood.noise
        scores = self._scores(y)
        density = _student_log_density(scores, likelihood.df)
        density += np.log(noise.transform.slope(y) / self.scale)
        if not noise.whole:
            return density
        lower = np.where(y < 0.5, -np.inf, self._scores(y - 0.5))
        upper = self._scores(y + 0.5)
        # The upper tail is mirrored, since a distribution function is precise only near 0.
        lower, upper = np.where(lower > 0, [-upper, -lower], [lower, upper])
        mass = scipy.special.stdtr(likelihood.df, upper) - scipy.special.stdtr(likelihood.df, lower)
        return np.where(mass > 0, np.log(np.maximum(mass, 1e-300)), density)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        below = scipy.special.stdtr(
            self.likelihood.df,
            self._scores(np.floor(y) + 0.5 if self.likelihood.noise.whole else y),
        )
        return below * (y >= 0) if self.likelihood.noise.positive else below

    def quantile(self, probability: float) -> np.ndarray:
        score = scipy.special.stdtrit(self.likelihood.df, probability)
        return self.likelihood.noise.observed(self.centre + self.scale * score)

    def function_quantile(self, probability: float) -> np.ndarray:
        f = self.centre + self.function_std * scipy.special.ndtri(probability)
        noise = np.sqrt(np.maximum(self.scale**2 - self.function_std**2, 0))
        return self.likelihood.noise.observed(
            f + noise * _nodes(self.likelihood.df), rounded=False
        ).mean(0)

    def _scores(self, y: np.ndarray) -> np.ndarray:
        return (self.likelihood.noise.transform.apply(y) - self.centre) / self.scale


@functools.lru_cache(16)
def _nodes(df: float) -> np.ndarray:
    """Equally likely values with the distribution's variance, `(nodes, 1)`."""
    nodes = scipy.special.stdtrit(df, (np.arange(_NUM_NODES) + 0.5) / _NUM_NODES)
    return (nodes * np.sqrt(df / (df - 2)) / nodes.std())[:, None]


def _student_log_density(scores: np.ndarray, df: float) -> np.ndarray:
    return (
        -(df + 1) / 2 * np.log1p(scores**2 / df)
        - np.log(df) / 2
        - scipy.special.betaln(df / 2, 0.5)
    )
