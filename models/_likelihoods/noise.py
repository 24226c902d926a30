"""The one family of noise: `y = f + stds * e`, where `e` is a normal or a mixture of them."""

import numpy as np

from .._arrays import Array
from .averages.normal_mixture import NormalMixture, normal_log_density
from .averages.shape import Shape
from .base import Likelihood
from .forms import Latent, Normals, Parameters, Predictive, Rows, Terms, per_row


class Noise(Likelihood):
    """Normal noise of one size, unless a subclass gives other `stds` or another `error_shape`.

    The function may also describe a `transformed` target, which may have been rounded.
    """

    site_prefix = "noise_"
    has_normal_form = True
    can_be_censored = True

    def stds(self, parameters: Parameters) -> Array:
        """Each row's, `(..., rows)` or `(..., 1)`."""
        return per_row(parameters["noise_std"])

    def error_shape(self, parameters: Parameters) -> Shape:
        """The distribution of `e`, as a mixture of normals."""
        return Shape.normal()

    def transformed(self, y: Array) -> Array:
        """The target on the function's scale."""
        return y

    def rounding(self, y: Array) -> Array:
        """The variance that being rounded adds to that."""
        return 0.0

    # These hold for any of them.

    @property
    def is_discrete(self) -> bool:
        return False

    def check_targets(self, y: np.ndarray, name: str = "y") -> None:
        """Any number can occur."""

    def guess_parameters(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        """Well below the targets' size, or a chain would start by reading them all as noise."""
        return {"noise_std": (np.sqrt(np.mean(y**2)) or 1.0) * (0.1 + 0.3 * uniform)}

    def exposure_effects(self, exposure: Array) -> tuple[Array, Array]:
        return 0.0, exposure

    def mean_target(self, f: np.ndarray, parameters: Parameters, variances: Array) -> np.ndarray:
        return self.response(f, parameters, variances)

    def weight_powers(self, rows: Rows) -> np.ndarray:
        return rows.cases

    def log_tail(self, y: Array, f: Array, parameters: Parameters, sides: Array) -> Array:
        scores = (self.transformed(y) - f) / self.stds(parameters)
        return self.error_shape(parameters).log_tail(scores, sides)

    def tilted_terms(self, rows: Rows, cavity: Normals, parameters: Parameters) -> Terms:
        if self.has_normal_form and rows.censored is None:
            return super().tilted_terms(rows, cavity, parameters)
        residuals = self.transformed(rows.rates) - cavity.means[0]
        variances = cavity.variances[0] + self.rounding(rows.y)
        stds = self.stds(parameters) / np.sqrt(rows.precisions)
        shape = self.error_shape(parameters)
        terms = shape.tilted(residuals, variances, stds, rows.censored)
        if rows.entry is None:
            return terms
        # The chance to outlive the entry is averaged apart, which is exact as the cavity narrows.
        entries = self.transformed(rows.entry) - cavity.means[0]
        entered = shape.tilted(entries, variances, stds, np.ones(len(entries)))
        return Terms(*(own - other for own, other in zip(terms, entered, strict=True)))

    # These hold for a normal `e` on the target's own scale.

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        return normal_log_density(y - f, self.stds(parameters) ** 2)

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.normal(f, self.stds(parameters))

    def predictive(self, latent: Latent) -> Predictive:
        noise = self.stds(latent.parameters) ** 2
        return NormalMixture(latent.means, latent.variances, noise, latent.weights)
