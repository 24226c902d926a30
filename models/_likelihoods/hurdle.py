"""Amounts that are often exactly 0."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special

from .._arrays import Array, namespace
from .._checks import as_scale
from .averages import quadrature
from .averages.point_mixture import PointMixture, Points
from .base import Likelihood, refuse_targets
from .forms import Latent, NormalForm, Normals, Parameters, Rows, RowTerms, Terms, per_row

_REACH = 200.0
"""Logs are held within this, so that their exponentials can be multiplied."""
_NO_WEIGHT = 1e-6
"""A zero says nothing about the amount, but a normal form needs a positive weight."""


class Hurdle(Likelihood):
    """`y` is 0, or else a gamma amount. One function sets the chance, and the other the amount.

    Events come at the rate `n = base_rate * exp(f[0])`, and each has the mean size
    `w = base_amount * exp(f[1])`. So `y` is 0 with chance `exp(-n)`, and its mean is `n * w`. This
    is the Poisson-link hurdle of Thorson (2018). An exposure multiplies `n`.

    Args:
        concentration: The gamma's shape: a number, or a NumPyro prior to infer it;
            `LogNormal(0.5, 1.5)` by default.
        base_rate: Likewise, `n` where the first function is 0.
        base_amount: Likewise, `w` where the second is 0.
        ceiling: If given, a predicted mean for one unit of exposure counts as at most this. Where
            the functions are very uncertain, their exponentials' rare large values would rule it.
    """

    concentration: Any = eqx.field(default_factory=lambda: dist.LogNormal(0.5, 1.5))
    base_rate: Any = 1.0
    base_amount: Any = 1.0
    ceiling: float | None = eqx.field(static=True, default=None)

    base_names = ("base_rate", "base_amount")
    description = "0, or else a gamma amount (a hurdle)"
    scale_name = "log of the mean of {}"

    def distribution(
        self, f: Array, concentration: Array, base_rate: Array, base_amount: Array
    ) -> dist.Distribution:
        rate = base_rate * jnp.exp(f[0])
        amount = base_amount * jnp.exp(f[1]) * rate / -jnp.expm1(-rate)
        return _ZeroOrGamma(rate, concentration, concentration / amount)

    @property
    def is_discrete(self) -> bool:
        return False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.ceiling = None if self.ceiling is None else as_scale(self.ceiling, "ceiling")

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return (2,)

    @property
    def contrasts(self) -> np.ndarray:
        return np.ones((1, 2))

    def check_targets(self, y: np.ndarray, name: str = "y") -> None:
        refuse_targets(y, y < 0, name, "Hurdle takes no negative amount")

    def exposure_effects(self, exposure: Array) -> tuple[Array, Array]:
        return namespace(exposure).log(exposure) * np.array([[1.0], [0.0]]), 1.0

    def _logs(self, f: Array, parameters: Parameters) -> list[Array]:
        """Of `n` and of `w`."""
        xp = namespace(f)
        bases = (per_row(parameters[name]) for name in self.base_names)
        return [(f[..., i, :] + xp.log(b)).clip(-_REACH, _REACH) for i, b in enumerate(bases)]

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        rate, size = self._logs(f, parameters)
        shape = per_row(parameters["concentration"])
        return _chance(y, rate).value + _amount(y, size + _events(rate)[0], shape).value

    def terms_along(
        self, y: np.ndarray, f: np.ndarray, parameters: Parameters, index: int
    ) -> RowTerms:
        held = self._logs(f, parameters)
        shape = per_row(parameters["concentration"])
        base = np.log(per_row(parameters[self.base_names[index]]))
        events = _events(held[0])[0]

        def of_rate(values: np.ndarray) -> Terms:
            chance = _chance(y, values + base)
            more, slope = _events(values + base)
            amount = _amount(y, held[1] + more, shape)
            powers = (1, slope, slope**2)
            return Terms(*(a + p * b for a, p, b in zip(chance, powers, amount, strict=True)))

        return (lambda values: _amount(y, values + base + events, shape)) if index else of_rate

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        """The expansion about half an event more than each row shows."""
        rates = (y > 0) + 0.5
        amounts = np.where(y > 0, y, per_row(parameters["base_amount"]))
        pairs = zip((rates, amounts), self.base_names, strict=True)
        logs = np.broadcast_arrays(*(np.log(v / per_row(parameters[name])) for v, name in pairs))
        weights = np.stack([np.full(y.shape, 0.5), np.where(y > 0, 1.0, _NO_WEIGHT)])
        return NormalForm(np.stack(logs, -2), np.ones(()), weights)

    def tilted_terms(self, rows: Rows, cavity: Normals, parameters: Parameters) -> Terms:
        """First the chance, and then the amount, whose log mean is taken as linear in the rate."""
        y = rows.y
        shape = parameters["concentration"]
        v0, v1 = cavity.variances[:, None]
        shift = 0.0 if rows.exposure is None else self.exposure_effects(rows.exposure)[0]
        m0, m1 = np.array(self._logs(cavity.means + shift, parameters))[:, None]
        rough = np.log((y > 0) + 0.5), np.array(2.0)
        value, slope, curvature = quadrature.tilted(lambda f: _chance(y, f), (m0, v0), rough)
        narrowed = (1 - v0 * curvature).clip(1e-12, 1)
        events, link = _events(m0 + v0 * slope)
        centre = m1 + events
        variance = v1 + link**2 * v0 * narrowed
        rough = np.where(y > 0, np.log(np.where(y > 0, y, 1)), centre), 1 / np.asarray(shape)
        more = quadrature.tilted(lambda f: _amount(y, f, shape), (centre, variance), rough)
        _, pull, bend = (np.where(y > 0, part, 0) for part in more)
        return Terms(
            value + np.where(y > 0, more[0], 0),
            np.r_[slope + narrowed * link * pull, pull],
            np.r_[curvature + (narrowed * link) ** 2 * bend, bend],
        )

    def guess_parameters(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        rate, amount = self.bases_for(y)
        spread = 0.5 + uniform
        return {
            "concentration": 2 * spread,
            "base_rate": rate * spread,
            "base_amount": amount * spread,
        }

    @staticmethod
    def bases_for(y: np.ndarray) -> tuple[float, float]:
        """The `base_rate` and `base_amount` that give these targets' mean and share of zeros."""
        rate = -np.log((np.sum(y == 0) + 0.5) / (len(y) + 1))
        return float(rate), float(y.mean() / rate) or 1.0

    def response(self, f: Array, parameters: Parameters, variances: Array = 0.0) -> Array:
        return namespace(f).exp(
            sum(self._logs(self._cap(f + variances / 2, parameters), parameters))
        )

    def mean_target(self, f: np.ndarray, parameters: Parameters, variances: Array) -> np.ndarray:
        return self.response(f, parameters, variances)

    def _cap(self, f: Array, parameters: Parameters) -> Array:
        """With the amount lowered, where the mean would pass the ceiling."""
        excess = (sum(self._logs(f, parameters)) - np.log(self.ceiling or np.inf)).clip(0)
        return f - excess[..., None, :] * np.array([[0.0], [1.0]])

    def typical_target(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return np.exp(f) * parameters["base_rate"] * parameters["base_amount"]

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        zero, mean, shape = self.split_chance(f, parameters)
        return (rng.random(zero.shape) >= zero) * rng.gamma(shape, mean / shape)

    def predictive(self, latent: Latent) -> PointMixture:
        points = Points.of(latent)
        return _HurdleMixture(self, points._replace(f=self._cap(points.f, points.parameters)))

    def split_chance(self, f: np.ndarray, parameters: Parameters) -> tuple[np.ndarray, ...]:
        """The chance of 0, the mean of any other amount, and the gamma's shape."""
        rate, size = self._logs(f, parameters)
        shape = per_row(parameters["concentration"])
        return np.exp(-np.exp(rate)), np.exp(size + _events(rate)[0]), shape

    def moments(self, f: np.ndarray, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        zero, amount, shape = self.split_chance(f, parameters)
        mean = np.exp(sum(self._logs(f, parameters)))
        return mean, mean * amount * (zero + 1 / shape)

    def cdf(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        zero, mean, shape = self.split_chance(f, parameters)
        return (y >= 0) * (
            zero + (1 - zero) * scipy.special.gammainc(shape, y.clip(0) * shape / mean)
        )


def _events(log_rate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of the mean number of events, given that there is one, and its slope."""
    rate = np.exp(log_rate.clip(-_REACH, _REACH))
    mean = rate / -np.expm1(-rate)
    return np.log(mean), 1 - mean * np.exp(-rate)


def _chance(y: np.ndarray, log_rate: np.ndarray) -> Terms:
    """Of whether `y` is 0."""
    rate = np.exp(log_rate.clip(-_REACH, _REACH))
    some = -np.expm1(-rate)
    slope = rate * np.exp(-rate) / some
    positive = np.log(some), slope, slope * (rate / some - 1)
    return Terms(
        *(np.where(y > 0, a, b) for a, b in zip(positive, (-rate, -rate, rate), strict=True))
    )


def _amount(y: np.ndarray, log_mean: np.ndarray, shape: Array) -> Terms:
    """Of `y`, if it is not 0."""
    logs = np.log(np.where(y > 0, y, 1.0))
    ratio = (logs - log_mean).clip(-_REACH, _REACH)
    scaled = shape * np.exp(ratio)
    constant = shape * np.log(shape) - scipy.special.gammaln(shape)
    parts = constant - logs + shape * ratio - scaled, scaled - shape, scaled
    return Terms(*((y > 0) * part for part in parts))


class _ZeroOrGamma(dist.HurdleGamma):
    """It takes the log chance of 0 from the rate, since the chance itself rounds to 0 or 1."""

    pytree_data_fields = ("events",)

    def __init__(self, events: Array, concentration: Array, rate: Array) -> None:
        self.events = events
        super().__init__(jnp.exp(-events), concentration, rate, validate_args=False)

    def log_prob(self, value: Array) -> Array:
        amount = self.base_dist.log_prob(jnp.where(value > 0, value, 1.0))
        return jnp.where(value > 0, jnp.log(-jnp.expm1(-self.events)) + amount, -self.events)


class _HurdleMixture(PointMixture):
    def quantile(self, probability: float) -> np.ndarray:
        """Above the chance of 0, the root is sought in the amount's log."""
        from scipy.optimize import elementwise

        zero, mean, _ = self.likelihood.split_chance(self.points.f, self.points.parameters)
        found = np.zeros(zero.shape[-1])
        rows = np.flatnonzero(self.points.average(zero) < probability)

        def excess(logs: np.ndarray, rows: np.ndarray) -> np.ndarray:
            y = np.exp(logs.clip(-700, 3 * _REACH)).ravel()
            return self._smooth_cdf(y, rows.ravel().astype(int)).reshape(logs.shape) - probability

        if len(rows):
            guess = np.log(np.median(mean[:, rows], 0))
            ends = elementwise.bracket_root(excess, guess - 1, guess + 1, args=(rows,), maxiter=12)
            roots = elementwise.find_root(
                excess, ends.bracket, args=(rows,), tolerances={"xatol": 1e-7}
            )
            found[rows] = np.nan_to_num(np.exp(roots.x))
        return found
