"""The distribution of a target whose transform is a mixture of normals."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special

from ....models._arrays import Array, namespace
from ....models._likelihoods.averages.normal_mixture import (
    NormalMixture,
    normal_log_between,
    normal_log_density,
    normal_log_tail,
    normal_score_of_tail,
)
from ....models._likelihoods.averages.shape import Shape

_SCORES = np.linspace(-5.5, 5.5, 23)
_MASSES = scipy.special.softmax(-(_SCORES**2) / 2)
"""The trapezoidal rule for a normal. Unlike Gauss's, it loses little at the kink of a cut-off."""
_FEW = 500
"""Fewer values take all of that rule's points at once, and more take one at a time."""
_FEW_SCORES, _FEW_MASSES = np.polynomial.hermite_e.hermegauss(7)
"""Gauss's rule serves the expected target, which the noise has smoothed."""
_LEAST_CHANCE, _SURE = 1e-12, 1 - 1e-6
"""Chances are kept so far from 0 in float64, and from 1 in float32."""


class NoiseDistribution(dist.Distribution):
    """The target given `f`, for NumPyro. Rounding counts as one more normal error."""

    support = dist.constraints.real  # pyright: ignore
    pytree_data_fields = ("f", "stds")
    pytree_aux_fields = ("noise",)

    def __init__(self, noise: Any, f: Array, stds: Array) -> None:
        self.noise = noise
        self.f = f
        self.stds = stds
        super().__init__(jnp.shape(f))

    def _transformed(self, more_variance: Array) -> dist.Distribution:
        shares, means, stds = map(jnp.array, self.noise.shape)
        scales = jnp.broadcast_to(self.stds, self.batch_shape)[..., None]
        spreads = jnp.sqrt((scales * stds) ** 2 + jnp.asarray(more_variance)[..., None])
        components = dist.Normal(self.f[..., None] + scales * means, spreads)
        return dist.MixtureSameFamily(dist.CategoricalProbs(shares), components)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> Array:  # pyright: ignore
        return self.noise.observed(self._transformed(0.0).sample(key, sample_shape))

    def log_prob(self, value: Array) -> Array:  # pyright: ignore
        transform = self.noise.transform
        mixture = self._transformed(self.noise.rounding(value))
        return mixture.log_prob(transform.apply(value)) + jnp.log(transform.slope(value))


class NoisePredictive(NamedTuple):
    """`T(y) = N(centre, variances) + stds * shape`. The arrays broadcast to `(..., rows)`."""

    noise: Any
    shape: Shape
    centre: Array
    variances: Array
    stds: Array
    start: float | None = None
    """The target is known to exceed this."""
    end: float | None = None
    """The moments are those of the lesser of the target and this."""

    def expected(self, f: Array, variances: Array = 0.0) -> Array:
        """The mean target, where the function is normal around `f`. It serves JAX too."""
        return (
            self.noise.transform.undo(f) if self.noise.is_linear else self._powers(f, variances)[0]
        )

    def moments(self) -> np.ndarray:
        centre = self.centre
        variances = self.variances
        if self.noise.is_linear:
            unit = self.noise.transform.scale
            noise = (self.stds * self.shape.std) ** 2
            return np.stack(
                [self.expected(centre), *unit**2 * np.array([variances, variances + noise])]
            )
        mean, variance = self._powers(centre, variances)
        values = np.array([self.expected(centre + np.sqrt(variances) * s) for s in _FEW_SCORES])
        masses = _FEW_MASSES / _FEW_MASSES.sum()
        of_function = masses @ (values - masses @ values) ** 2
        return np.stack(
            [mean, of_function, np.maximum(variance + self.noise.whole / 12, of_function)]
        )

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """For a whole target, the log probability of the number that `y` rounds to."""
        transform = self.noise.transform
        means, variances = self._components
        logs = normal_log_density(transform.apply(y) - means, variances) + np.log(
            transform.slope(y)
        )
        if self.noise.whole:
            lower, upper = ((transform.apply(y + h) - means) / variances**0.5 for h in (-0.5, 0.5))
            least, most = self.noise.support
            lower = np.where(y <= least, -np.inf, lower)
            upper = np.where(y >= most, np.inf, upper)
            logs = np.where(upper - lower > 1e-6, normal_log_between(lower, upper), logs)
        return np.logaddexp.reduce((logs.T + np.log(self.shape.shares)).T) - np.log1p(-self._early)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        end = np.floor(y) + 0.5 if self.noise.whole else y
        below = self._mixture.cdf(self.noise.transform.apply(end))
        below = (below - self._early).clip(0) / (1 - self._early)
        least, most = self.noise.support
        return np.where(y >= most, 1.0, below * (y >= least))

    def quantile(self, probability: float) -> np.ndarray:
        early = self._early
        return self.noise.observed(self._mixture.quantile(early + probability * (1 - early)))

    def function_quantile(self, probability: float) -> np.ndarray:
        return self.expected(self.centre + self.variances**0.5 * scipy.special.ndtri(probability))

    @property
    def _early(self) -> Array:
        """The chance that the mixture has below the `start`."""
        if self.start is None:
            return 0.0
        first = self.noise.transform.apply(np.full(np.shape(self.centre), self.start))
        return self._mixture.cdf(first).clip(0, 1 - _LEAST_CHANCE)

    @property
    def _components(self) -> tuple[np.ndarray, np.ndarray]:
        """Their means and variances, `(components, ..., rows)`."""
        stds = self.stds + np.zeros(np.shape(self.centre))
        means, spreads = (np.multiply.outer(v, stds) for v in (self.shape.means, self.shape.stds))
        return self.centre + means, self.variances + spreads**2

    @property
    def _mixture(self) -> NormalMixture:
        return NormalMixture(*self._components, np.zeros((1, 1)), self.shape.shares[:, None])

    def _powers(self, f: Array, variances: Array) -> tuple[Array, Array]:
        """The mean and the variance of the target before any rounding."""
        xp = namespace(f, variances)

        def target(z: Array) -> Array:
            y = self.noise.observed(z, rounded=False)
            return y if self.end is None else xp.minimum(y, self.end)

        middle = target(f)
        total = first = second = 0.0
        parts = np.array_split(
            np.array([_SCORES, _MASSES]), 1 if np.size(f) < _FEW else len(_SCORES), 1
        )
        for share, mean, std in zip(*self.shape, strict=True):
            centre = (f + self.stds * mean)[..., None]
            spread = xp.asarray(xp.sqrt(variances + (self.stds * std) ** 2))[..., None]
            late = 1.0
            if self.start is not None:
                lowest = (self.noise.transform.apply(np.float64(self.start)) - centre) / spread
                late = xp.maximum(xp.exp(normal_log_tail(lowest)), _LEAST_CHANCE)
            for scores, masses in parts:
                if self.start is not None:  # The same quantiles, of the part above the start.
                    scores = normal_score_of_tail(late * scipy.special.ndtr(-scores).clip(0, _SURE))
                offsets = target(centre + spread * scores.copy()) - middle[..., None]
                weights = share * late * masses
                total = total + weights.sum(-1)
                first = first + (offsets * weights).sum(-1)
                second = second + (offsets**2 * weights).sum(-1)
        return middle + first / total, second / total - (first / total) ** 2
