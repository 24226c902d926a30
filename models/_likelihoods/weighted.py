"""Known weights on the training rows of another likelihood, for the table pipeline's sweeps."""

from typing import Any

import numpy as np
import numpyro.distributions as dist

from .._arrays import Array
from .base import Latent, Likelihood, NormalForm, Parameters, Predictive, RowTerms, Terms
from .normal_mixture import normal_log_density


class Weighted(Likelihood):
    """A weight multiplies a row's precision under normal noise, and otherwise its log density."""

    base: Likelihood
    weights: np.ndarray

    def _select(self, rows: np.ndarray) -> "Weighted":
        return Weighted(self.base, self.weights[rows])

    @property
    def _has_normal_form(self) -> bool:  # pyright: ignore
        return self.base._has_normal_form

    @property
    def _latents(self) -> tuple[int, ...]:
        return self.base._latents

    def _parameters(self) -> dict[str, Any]:
        return self.base._parameters()

    def _guess(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        return self.base._guess(y * np.minimum(self.weights, 1) ** self._has_normal_form, uniform)

    def _identified(self, f: np.ndarray) -> np.ndarray:
        return self.base._identified(f)

    def _log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        if self._has_normal_form:
            return normal_log_density(y - f, 1 / self._normal_form(y, parameters).precision)
        return self.weights * self.base._log_density(y, f, parameters)

    def _normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        form = self.base._normal_form(y, parameters)
        return form._replace(weights=self.weights * (1 if form.weights is None else form.weights))

    def _along(self, y: np.ndarray, f: np.ndarray, parameters: Parameters, index: int) -> RowTerms:
        terms = self.base._along(y, f, parameters, index)
        return lambda values: Terms(*(self.weights * part for part in terms(values)))

    def _predicted(self, f: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.base._predicted(f, variances)

    def _observe(
        self, f: Array, y: Array | None, weights: Array = None, num_rows: int | None = None
    ) -> None:
        self.base._observe(f, y, self.weights, num_rows)

    def _distribution(self, f: Array, parameters: Parameters) -> dist.Distribution:
        raise TypeError(_TRAINING_ONLY)

    def _simulate(self, f: np.ndarray, parameters: Parameters, rng: Any) -> np.ndarray:
        raise TypeError(_TRAINING_ONLY)

    def _predictive(self, latent: Latent) -> Predictive:
        raise TypeError(_TRAINING_ONLY)


_TRAINING_ONLY = "Weights belong to the training rows. Ask the base likelihood about new ones."
