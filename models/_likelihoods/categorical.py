"""Any number of classes."""

import equinox as eqx
import jax
import numpy as np
import numpyro.distributions as dist
import scipy.special

from .._arrays import Array, namespace
from .._checks import as_count
from .averages.point_mixture import ClassMixture, Points
from .averages.softmax import tilted
from .base import Likelihood, refuse_targets
from .bernoulli import logistic_form, logistic_terms
from .forms import Latent, NormalForm, Normals, Parameters, Rows, RowTerms, Terms

MAX_CLASSES = 100
"""Each has a function of its own, so time and memory grow in proportion."""


class Categorical(Likelihood):
    """`y` is `k` with probability `softmax(f)[k]`. Each class has an independent network.

    Args:
        num_classes: From 2 to 100. The targets are 0 to `num_classes - 1`.
    """

    num_classes: int = eqx.field(static=True)

    has_classes = True
    description = "classes (softmax)"
    scale_name = "log odds of each class of {}, against the average class"

    def distribution(self, f: Array) -> dist.Distribution:
        return dist.CategoricalLogits(f.mT)

    @property
    def is_discrete(self) -> bool:
        return True

    def __post_init__(self) -> None:
        self.num_classes = as_count(self.num_classes, "num_classes", 2)
        if self.num_classes > MAX_CLASSES:
            raise ValueError(f"The limit is {MAX_CLASSES} classes, but got {self.num_classes:,}.")

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return (self.num_classes,)

    def check_targets(self, y: np.ndarray, name: str = "y") -> None:
        rule = f"Categorical({self.num_classes}) takes whole numbers from 0 to "
        bad = ~np.isin(y, np.arange(self.num_classes))
        refuse_targets(y, bad, name, f"{rule}{self.num_classes - 1}")

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        softmax = scipy.special.log_softmax if namespace(f) is np else jax.nn.log_softmax
        return (softmax(f, -2) * self._indicators(y)).sum(-2)

    def terms_along(
        self, y: np.ndarray, f: np.ndarray, parameters: Parameters, index: int
    ) -> RowTerms:
        """One class against the rest is a Bernoulli."""
        rest = np.logaddexp.reduce(np.delete(f, index, -2), -2)
        chosen = y == index
        return lambda values: logistic_terms(chosen, values - rest)

    def slopes(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return self._indicators(y) - scipy.special.softmax(f, -2)

    def identified_part(self, f: np.ndarray) -> np.ndarray:
        return f - f.mean(-2, keepdims=True)

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        form = logistic_form(self._indicators(y))
        return form._replace(target=self.identified_part(form.target))

    def tilted_terms(self, rows: Rows, cavity: Normals, parameters: Parameters) -> Terms:
        return Terms(*tilted(*cavity, rows.y))

    def typical_target(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return scipy.special.softmax(f, -2)

    def rerun_quantities(
        self, f: np.ndarray, variances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        chances = self.typical_target(f, {})
        return chances, (chances * (1 - chances)).mean((0, 1))

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.gumbel(f).argmax(-2)

    def predictive(self, latent: Latent) -> ClassMixture:
        points = Points.of(latent)
        return ClassMixture(self, points, scipy.special.log_softmax(points.f, -2))

    def _indicators(self, y: Array) -> Array:
        return 1.0 * (y[..., None, :] == np.arange(self.num_classes)[:, None])
