"""A likelihood with what is recorded beside each target: a weight, an exposure, censoring."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .._arrays import Array, namespace
from .._checks import as_targets
from .._tensor.blocks import LinearBlock
from .averages import quadrature
from .averages.normal_mixture import normal_log_density, normal_log_tail
from .base import Likelihood, refuse_targets
from .forms import Latent, NormalForm, Parameters, Predictive, RowTerms, Terms

_STEP = 1e-3
"""Of central differences, in the standard deviations of a row's normal form."""


class Record(NamedTuple):
    """Each row's exposure, censoring and entry, as `Rows` describes them."""

    exposure: np.ndarray | None = None
    censored: np.ndarray | None = None
    entry: np.ndarray | None = None

    @classmethod
    def checked(cls, y: np.ndarray, exposure: Any, censored: Any, entry: Any = None) -> Self:
        """From a user's arguments."""
        if exposure is not None:
            exposure = as_exposure(exposure, len(y))
            refuse_targets(y, (exposure == 0) & (abs(y) > 0), "y", "its exposure is 0")
        censored = np.zeros(len(y)) if censored is None else as_censored(censored, len(y))
        if entry is None:
            return cls(exposure, censored if censored.any() else None)
        if exposure is not None:
            raise ValueError("An entry belongs to a survival time, which takes no exposure.")
        entry = as_targets(entry, len(y), "entry")
        refuse_targets(entry, entry < 0, "entry", "a time cannot be negative")
        refuse_targets(y, y < entry, "y", "that is before its entry")
        refuse_targets(censored, censored < 0, "censored", "a row with an entry was seen from then")
        return cls(None, censored, entry)

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(None if values is None else values[rows] for values in self))

    def informative(self, num_rows: int) -> np.ndarray:
        """The mask of the rows that say anything. One without exposure does not."""
        return np.ones(num_rows, bool) if self.exposure is None else self.exposure > 0

    def require_fitting(self, likelihood: Likelihood) -> None:
        if likelihood.has_independent_functions and any(values is not None for values in self):
            raise ValueError("Several outputs take no exposure and no censoring.")
        if self.exposure is not None:
            likelihood.exposure_effects(np.ones(1))
        if self.censored is not None and not likelihood.can_be_censored:
            raise ValueError(
                "Censoring needs a continuous target with normal noise, or with Student-t noise "
                f"of a fixed df. It does not go with {type(likelihood).__name__}."
            )

    def on(self, likelihood: Likelihood, weights: Array = None, cases: Array = None) -> Any:
        """The likelihood of these rows."""
        is_plain = all(values is None for values in (weights, *self))
        cases = None if self.censored is None else cases
        return likelihood if is_plain else Recorded(likelihood, weights, *self, cases)


def as_exposure(exposure: Any, num_rows: int) -> np.ndarray:
    """One number for each row, from that or from one for all."""
    exposure = np.full(num_rows, exposure) if np.ndim(exposure) == 0 else exposure
    exposure = as_targets(exposure, num_rows, "exposure")
    refuse_targets(exposure, exposure < 0, "exposure", "an exposure cannot be negative")
    return exposure


def as_censored(censored: Any, num_rows: int) -> np.ndarray:
    censored = as_targets(censored, num_rows, "censored")
    rule = "it takes 1 or True for a truth above y, -1 for one below, and 0 or False"
    refuse_targets(censored, ~np.isin(censored, (-1, 0, 1)), "censored", rule)
    return censored


class Recorded(Likelihood):
    """The `base` likelihood at some rows.

    A weight multiplies a row's precision under normal noise, and otherwise its log density.
    """

    base: Likelihood
    weights: Array = None
    exposure: Array = None
    censored: Array = None
    entry: Array = None
    cases: Array = None
    """The power of each row's likelihood, if rows are censored."""

    def __post_init__(self) -> None:
        """Its fields are no parameters, and were checked as a `Record`."""

    def check_targets(self, y: np.ndarray, name: str = "y") -> None:
        self.base.check_targets(y, name)

    def select_rows(self, rows: np.ndarray) -> "Recorded":
        own = (self.weights, self.exposure, self.censored, self.entry, self.cases)
        return Recorded(self.base, *(None if values is None else values[rows] for values in own))

    def at_rows(self, x: Array, fitted: Array = None) -> "Recorded":
        return dataclasses.replace(self, base=self.base.at_rows(x, fitted))

    @property
    def has_normal_form(self) -> bool:  # pyright: ignore
        return self.base.has_normal_form and self.censored is None

    @property
    def is_discrete(self) -> bool:
        return self.base.is_discrete

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return self.base.latent_shape

    @property
    def num_own_weights(self) -> int:
        return self.base.num_own_weights

    def is_plain_noise(self, num_rows: int) -> bool:
        return False

    def parameters(self) -> dict[str, Any]:
        return self.base.parameters()

    def identified_part(self, f: np.ndarray) -> np.ndarray:
        return self.base.identified_part(f)

    def rerun_quantities(
        self, f: np.ndarray, variances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.base.rerun_quantities(f, variances)

    @property
    def _effects(self) -> tuple[Array, Array]:
        """What the exposure adds to `f`, and what it multiplies `y` by."""
        return (0.0, 1.0) if self.exposure is None else self.base.exposure_effects(self.exposure)

    @property
    def _row_powers(self) -> Array:
        if self.cases is not None:
            return self.cases
        return 1.0 if self.weights is None or self.base.has_normal_form else self.weights

    def guess_parameters(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        y = y if self.exposure is None else y / self.exposure.mean()
        if self.weights is not None and self.base.has_normal_form:
            y = y * np.minimum(self.weights, 1)
        return self.base.guess_parameters(y, uniform)

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        shift, scale = self._effects
        target, variance, weights = self.base.normal_form(y / scale, parameters)
        if self.weights is not None:
            weights = self.weights * (1 if weights is None else weights)
        return NormalForm(target - shift, variance, weights)

    def log_tail(self, y: Array, f: Array, parameters: Parameters, sides: Array) -> Array:
        if self.weights is not None and self.base.has_normal_form:
            form = self.normal_form(y, parameters)
            return normal_log_tail(sides * (form.target - f) * form.precision**0.5)
        return self.base.log_tail(y / self._effects[1], f, parameters, sides)

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        xp = namespace(y, f)
        shift, scale = self._effects
        if self.weights is not None and self.base.has_normal_form:
            form = self.normal_form(y, parameters)
            logs = normal_log_density(form.target - f, 1 / form.precision)
        else:
            logs = self.base.log_density(y / scale, f + shift, parameters)
        logs = logs - xp.log(scale)
        if self.censored is not None:
            logs = xp.where(self.censored, self.log_tail(y, f, parameters, self.censored), logs)
        if self.entry is not None:
            logs = logs - self.log_tail(self.entry, f, parameters, 1.0)
        return self._row_powers * logs

    def terms(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> Terms:
        if self.has_normal_form:
            return self.normal_form(y, parameters).terms(f)
        if self.censored is not None:
            step = _STEP * self.normal_form(y, parameters).precision ** -0.5
            density = functools.partial(self.log_density, y, parameters=parameters)
            return Terms(*quadrature.differenced(density, f, step))
        shift, scale = self._effects
        return self._weigh(self.base.terms(y / scale, f + shift, parameters))

    def terms_along(
        self, y: np.ndarray, f: np.ndarray, parameters: Parameters, index: int
    ) -> RowTerms:
        if not self.latent_shape:
            return super().terms_along(y, f, parameters, index)
        shifts = np.broadcast_to(self._effects[0], f.shape[-2:])
        terms = self.base.terms_along(y, f + shifts, parameters, index)
        return lambda values: self._weigh(terms(values + shifts[index]))

    def _weigh(self, terms: Terms) -> Terms:
        return Terms(*(self._row_powers * part for part in terms))

    def own_function(
        self, y: np.ndarray, f: np.ndarray, parameters: Parameters, censored: Array = None
    ) -> tuple[LinearBlock, RowTerms]:
        return self.base.own_function(y / self._effects[1], f, parameters, self.censored)

    def distribution(self, f: Array, **parameters: Array) -> dist.Distribution:
        """Of the value before any censoring."""
        shift, scale = self._effects
        own = self.base.distribution(f + shift, **parameters)
        if np.ndim(scale):
            return dist.TransformedDistribution(own, dist.transforms.AffineTransform(0.0, scale))
        return own

    def sample_targets(self, f: Array, y: Array | None, parameters: Parameters) -> None:
        y = None if y is None else jnp.asarray(y, int if self.is_discrete else float)
        own = self.distribution(f, **parameters)
        with numpyro.handlers.scale(scale=self._row_powers):
            if self.censored is not None and y is not None:
                tails = self.log_tail(y, f, parameters, self.censored)
                numpyro.factor("y_censored", namespace(tails).where(self.censored, tails, 0.0))
                own = own.mask(self.censored == 0)
            if self.entry is not None and y is not None:
                numpyro.factor("y_entered", -self.log_tail(self.entry, f, parameters, 1.0))
            numpyro.sample("y", own, obs=y)

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        shift, scale = self._effects
        draws = self.base.simulate(f + shift, parameters, rng)
        return draws * scale if np.ndim(scale) else draws

    def predictive(self, latent: Latent) -> Predictive:
        own = self.base.predictive(latent)
        return own if self.exposure is None else exposed(own, self.base, self.exposure)


def exposed(predictive: Any, likelihood: Likelihood, exposure: np.ndarray) -> Predictive:
    """A likelihood's predictive distribution for one unit, at other exposures."""
    shift, scale = likelihood.exposure_effects(np.where(exposure > 0, exposure, 1.0))
    if np.ndim(shift):
        points = predictive.points
        predictive = predictive._replace(points=points._replace(f=points.f + shift))
    return _Scaled(predictive, scale * (exposure > 0))


def censored_log_density(
    predictive: Predictive, y: np.ndarray, censored: Array, entry: Array = None
) -> np.ndarray:
    """The log density, or for a censored row the log chance beyond `y`, given any entry."""
    logs = predictive.log_density(y)
    if censored is not None:
        below = predictive.cdf(y)
        tails = np.log(np.where(censored > 0, 1 - below, below).clip(1e-17))
        logs = np.where(censored, tails, logs)
    return logs if entry is None else logs - np.log((1 - predictive.cdf(entry)).clip(1e-17))


class _Scaled(NamedTuple):
    """A distribution times a factor for each row, which may be 0."""

    inner: Predictive
    factors: np.ndarray

    @property
    def _divisors(self) -> np.ndarray:
        return np.where(self.factors > 0, self.factors, 1.0)

    def moments(self) -> np.ndarray:
        moments = self.inner.moments() * self._divisors ** np.array([[1], [2], [2]])
        return np.where(self.factors > 0, moments, 0.0)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        logs = self.inner.log_density(y / self._divisors) - np.log(self._divisors)
        return np.where(self.factors > 0, logs, np.where(y == 0, 0.0, -np.inf))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.where(self.factors > 0, self.inner.cdf(y / self._divisors), y >= 0)

    def quantile(self, probability: float) -> np.ndarray:
        return self.factors * self.inner.quantile(probability) + 0.0

    def function_quantile(self, probability: float) -> np.ndarray:
        return self.factors * self.inner.function_quantile(probability) + 0.0
