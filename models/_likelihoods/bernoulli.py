"""Two classes."""

from typing import Any

import numpy as np
import numpyro.distributions as dist
import scipy.special

from .._arrays import Array, namespace
from .base import Latent, Likelihood, NormalForm, Parameters, Terms, refuse_targets
from .point_mixture import ClassMixture, Points


class Bernoulli(Likelihood):
    """`y` is 1 with probability `1 / (1 + exp(-f))`, and otherwise 0."""

    _is_discrete = True

    def _parameters(self) -> dict[str, Any]:
        return {}

    def _check_targets(self, y: np.ndarray, name: str = "y") -> None:
        refuse_targets(y, (y != 0) & (y != 1), name, "Bernoulli takes only 0 and 1")

    def _distribution(self, f: Array, parameters: Parameters) -> dist.Distribution:
        return dist.BernoulliLogits(f)

    def _log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        return -namespace(y, f).logaddexp(0, (1 - 2 * y) * f)

    def _terms(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> Terms:
        return logistic_terms(y, f)

    def _normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        return logistic_form(y)

    def _simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.binomial(1, scipy.special.expit(f))

    def _predictive(self, latent: Latent) -> ClassMixture:
        points = Points.of(latent)
        logs = scipy.special.log_expit(np.stack([-points.f, points.f], 1))
        return ClassMixture(self, points, logs)


def logistic_terms(y: np.ndarray, logits: np.ndarray) -> Terms:
    small = np.exp(-abs(logits))
    larger = 1 / (1 + small)  # The likelier class's probability.
    value = y * logits - np.maximum(logits, 0) + np.log(larger)
    return Terms(value, y - 0.5 - np.copysign(larger - 0.5, logits), small * larger * larger)


def logistic_form(y: Array) -> NormalForm:
    """The expansion about even odds."""
    return NormalForm(4 * y - 2, np.array(4.0))
