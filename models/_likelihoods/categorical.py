"""Any number of classes."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
import numpyro.distributions as dist
import scipy.special

from .._arrays import Array, namespace
from .._checks import as_count
from .base import (
    Latent,
    Likelihood,
    NormalForm,
    Normals,
    Parameters,
    Rows,
    RowTerms,
    Terms,
    refuse_targets,
)
from .bernoulli import logistic_form, logistic_terms
from .point_mixture import ClassMixture, Points
from .softmax import tilted

MAX_CLASSES = 100
"""Each has a function of its own, so time and memory grow in proportion."""


class Categorical(Likelihood):
    """`y` is `k` with probability `softmax(f)[k]`. Each class has an independent network.

    Args:
        num_classes: From 2 to 100. The targets are 0 to `num_classes - 1`.
    """

    num_classes: int = eqx.field(static=True)

    _is_discrete = _has_classes = True
    _description = "classes (softmax)"
    _scale_name = "log odds of each class of {}, against the average class"

    def __post_init__(self) -> None:
        self.num_classes = as_count(self.num_classes, "num_classes", 2)
        if self.num_classes > MAX_CLASSES:
            raise ValueError(f"The limit is {MAX_CLASSES} classes, but got {self.num_classes:,}.")

    def _parameters(self) -> dict[str, Any]:
        return {}

    @property
    def _latents(self) -> tuple[int, ...]:
        return (self.num_classes,)

    def _check_targets(self, y: np.ndarray, name: str = "y") -> None:
        rule = f"Categorical({self.num_classes}) takes whole numbers from 0 to "
        bad = ~np.isin(y, np.arange(self.num_classes))
        refuse_targets(y, bad, name, f"{rule}{self.num_classes - 1}")

    def _distribution(self, f: Array, parameters: Parameters) -> dist.Distribution:
        return dist.CategoricalLogits(f.mT)

    def _log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        softmax = scipy.special.log_softmax if namespace(f) is np else jax.nn.log_softmax
        return (softmax(f, -2) * self._indicators(y)).sum(-2)

    def _along(self, y: np.ndarray, f: np.ndarray, parameters: Parameters, index: int) -> RowTerms:
        """One class against the rest is a Bernoulli."""
        rest, chosen = np.logaddexp.reduce(np.delete(f, index, -2), -2), y == index
        return lambda values: logistic_terms(chosen, values - rest)

    def _identified(self, f: np.ndarray) -> np.ndarray:
        return f - f.mean(-2, keepdims=True)

    def _normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        form = logistic_form(self._indicators(y))
        return form._replace(target=self._identified(form.target))

    def _tilted(self, rows: Rows, cavity: Normals, parameters: Parameters) -> Terms:
        return Terms(*tilted(*cavity, rows.y))

    def _typical(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return scipy.special.softmax(f, -2)

    def _predicted(self, f: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = self._typical(f, {})
        return chances, (chances * (1 - chances)).mean((0, 1))

    def _simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.gumbel(f).argmax(-2)

    def _predictive(self, latent: Latent) -> ClassMixture:
        points = Points.of(latent)
        return ClassMixture(self, points, scipy.special.log_softmax(points.f, -2))

    def _indicators(self, y: Array) -> Array:
        return 1.0 * (y[..., None, :] == np.arange(self.num_classes)[:, None])
