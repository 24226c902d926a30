"""Noise with heavy tails, for data with outliers."""

from typing import Any

import equinox as eqx
import jax.scipy.special
import numpy as np
import numpyro.distributions as dist
import scipy.special

from .._arrays import Array, namespace
from .averages.point_mixture import PointMixture, Points
from .averages.shape import Shape
from .forms import Latent, NormalForm, Parameters, Terms, per_row
from .noise import Noise

_MOST_DEVIATIONS = 10.0
"""A chain starts from targets within so many median deviations, so that no outlier captures it."""


class StudentT(Noise):
    """`y = f + scale * t`, where `t` has Student's distribution.

    Args:
        df: The degrees of freedom: a number, or a NumPyro prior to infer them.
        scale: Likewise; `HalfNormal(1)` by default.
    """

    df: Any = 4.0
    scale: Any = eqx.field(default_factory=lambda: dist.HalfNormal(1.0))

    has_normal_form = False
    is_log_concave = False

    def distribution(self, f: Array, noise_df: Array, noise_scale: Array) -> dist.Distribution:
        return dist.StudentT(noise_df, f, noise_scale)

    def stds(self, parameters: Parameters) -> Array:
        return per_row(parameters["noise_scale"])

    def error_shape(self, parameters: Parameters) -> Shape:
        return Shape.student(float(parameters["noise_df"]))

    @property
    def can_be_censored(self) -> bool:  # pyright: ignore
        """JAX has no derivative of a tail by the degrees of freedom."""
        return "noise_df" not in self.priors

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        df, scale = _unpack(parameters)
        normaliser = np.log(scale * np.sqrt(df)) + scipy.special.betaln(df / 2, 0.5)
        return self.terms(y, f, parameters).value - normaliser

    def terms(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> Terms:
        df, scale = _unpack(parameters)
        residual = y - f
        ratio = residual**2 / (df * scale**2)
        weight = (df + 1) / (df * scale**2 * (1 + ratio))
        # Over the noise, this curvature averages to Fisher's information.
        curvature = weight * (df + 1) / (df + 3)
        return Terms(-(df + 1) / 2 * np.log1p(ratio), weight * residual, curvature)

    def log_tail(self, y: Array, f: Array, parameters: Parameters, sides: Array) -> Array:
        xp = namespace(y, f)
        scores = sides * (y - f) / per_row(parameters["noise_scale"])
        betainc = (scipy if xp is np else jax.scipy).special.betainc
        outer = betainc(self.df / 2, 0.5, self.df / (self.df + scores**2 + 1e-12)) / 2
        return xp.log(xp.where(scores > 0, outer, 1 - outer))

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        centre = np.median(y)
        reach = _MOST_DEVIATIONS * np.median(abs(y - centre)) or np.inf
        return NormalForm(
            y.clip(centre - reach, centre + reach), np.square(parameters["noise_scale"])
        )

    def guess_parameters(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        size = np.median(abs(y)) or 1.0
        return {"noise_df": 3 + 5 * uniform, "noise_scale": size * (0.15 + 0.4 * uniform)}

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        df, scale = _unpack(parameters)
        return f + scale * rng.standard_t(df, f.shape)

    def predictive(self, latent: Latent) -> PointMixture:
        return PointMixture(self, Points.of(latent))

    def moments(self, f: np.ndarray, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """The variance is infinite up to two degrees of freedom."""
        df, scale = _unpack(parameters)
        with np.errstate(divide="ignore"):
            return f, scale**2 * df / np.maximum(df - 2, 0) + 0 * f

    def cdf(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        df, scale = _unpack(parameters)
        return scipy.special.stdtr(df, (y - f) / scale)


def _unpack(parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    return per_row(parameters["noise_df"]), per_row(parameters["noise_scale"])
