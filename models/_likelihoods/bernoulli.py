"""Two classes."""

import numpy as np
import numpyro.distributions as dist
import scipy.special

from .._arrays import Array, namespace
from .averages.point_mixture import ClassMixture, Points
from .base import Likelihood, refuse_targets
from .forms import Latent, NormalForm, Normals, Parameters, Rows, Terms

STDS = np.geomspace(0.55, 8.0, 10)[:, None]
_ORDERS = np.arange(1, 40)
_SHARES = ((-1.0) ** _ORDERS * (_ORDERS * STDS) ** 2 * np.exp(-((_ORDERS * STDS) ** 2) / 2)).sum(1)
LOG_SHARES = np.log(_SHARES / _SHARES.sum())[:, None]
"""The logistic distribution is a normal whose std is twice a Kolmogorov variable (Andrews and
Mallows, 1974). This is the trapezoidal rule in that std's log."""


class Bernoulli(Likelihood):
    """`y` is 1 with probability `1 / (1 + exp(-f))`, and otherwise 0."""

    has_classes = True
    description = "two classes (Bernoulli)"
    scale_name = "log odds of {}"

    def distribution(self, f: Array) -> dist.Distribution:
        return dist.BernoulliLogits(f)

    @property
    def is_discrete(self) -> bool:
        return True

    def check_targets(self, y: np.ndarray, name: str = "y") -> None:
        refuse_targets(y, (y != 0) & (y != 1), name, "Bernoulli takes only 0 and 1")

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        return -namespace(y, f).logaddexp(0, (1 - 2 * y) * f)

    def terms(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> Terms:
        return logistic_terms(y, f)

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        return logistic_form(y)

    def tilted_terms(self, rows: Rows, cavity: Normals, parameters: Parameters) -> Terms:
        """As a mixture of probits, which stays accurate however wide the cavity is."""
        slopes = (2 * rows.y - 1) / np.sqrt(cavity.variances + STDS**2)
        scores = slopes * cavity.means
        value = np.logaddexp.reduce(LOG_SHARES + scipy.special.log_ndtr(scores))
        parts = slopes * np.exp(LOG_SHARES - scores**2 / 2 - value) / np.sqrt(2 * np.pi)
        slope = parts.sum(0, keepdims=True)
        return Terms(value, slope, slope**2 + (parts * slopes * scores).sum(0))

    def typical_target(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return scipy.special.expit(f)

    def rerun_quantities(
        self, f: np.ndarray, variances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        chances = self.typical_target(f, {})
        return chances, (chances * (1 - chances)).mean((0, 1))

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.binomial(1, scipy.special.expit(f))

    def predictive(self, latent: Latent) -> ClassMixture:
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
