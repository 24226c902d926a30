"""What the likelihoods of counts share."""

import numpy as np

from .._arrays import Array, namespace
from .averages.point_mixture import PointMixture, Points
from .base import Likelihood, refuse_targets
from .forms import Latent, NormalForm, Parameters, per_row

_MAX_LOG_RATE = 40.0
"""A larger count is not a whole number in float64, and NumPy would refuse to draw it."""


class Counts(Likelihood):
    """`y` is a count with mean `base_rate * exp(f)`."""

    base_names = ("base_rate",)
    scale_name = "log of the mean of {}"

    @property
    def is_discrete(self) -> bool:
        return True

    def check_targets(self, y: np.ndarray, name: str = "y") -> None:
        rule = f"{type(self).__name__} takes whole numbers from 0"
        refuse_targets(y, (y < 0) | (y != np.round(y)), name, rule)

    def exposure_effects(self, exposure: Array) -> tuple[Array, Array]:
        return namespace(exposure).log(exposure), 1.0

    def typical_target(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return np.exp(log_mean(f, parameters))

    def predictive(self, latent: Latent) -> PointMixture:
        return PointMixture(self, Points.of(latent))


def log_mean(f: np.ndarray, parameters: Parameters) -> np.ndarray:
    return np.clip(f + np.log(per_row(parameters["base_rate"])), -700, _MAX_LOG_RATE)


def count_form(y: np.ndarray, parameters: Parameters, precision: np.ndarray) -> NormalForm:
    """The expansion about each count's own log. Half a count keeps that finite at 0."""
    return NormalForm(np.log((y + 0.5) / per_row(parameters["base_rate"])), np.ones(()), precision)
