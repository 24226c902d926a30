"""What a likelihood states. Samplers, predictions and storage ask it, and never test its class."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .._arrays import Array, Frozen, namespace
from .._priors import NORMAL
from .._tensor.blocks import LinearBlock

Parameters = Mapping[str, Array]
"""A likelihood's parameters by site name. Each has the batch axes of `f`, without the rows."""

OWN_WEIGHTS = "noise_weights"
"""The site of the standard normal weights that a likelihood may have for a function of its own."""


class NormalForm(NamedTuple):
    """A likelihood that, as a function of `f`, goes as `N(target; f, variance / weight)`.

    Each row's precision is thus `weight / variance`. Without weights, all rows share one, and
    nothing else depends on the likelihood's parameters.
    """

    target: Array
    """`(..., rows)`."""
    variance: Array
    """`(...)`."""
    weights: Array | None = None
    """`(..., rows)`."""

    @property
    def precision(self) -> Array:
        """Each row's, `(..., rows)` or `(..., 1)`."""
        return (1.0 if self.weights is None else self.weights) / per_row(self.variance)

    def whiten(self, block: LinearBlock, rows: slice = slice(None)) -> tuple[LinearBlock, Array]:
        """The block of these rows and their target, scaled so that all have the one `variance`."""
        if self.weights is None:
            return block, self.target[..., rows]
        roots = self.weights[..., rows] ** 0.5
        return block.scaled(roots), self.target[..., rows] * roots


class Terms(NamedTuple):
    """Each row's log-likelihood as a function of one latent value, `(..., rows)`."""

    value: np.ndarray
    """Up to a constant."""
    gradient: np.ndarray
    curvature: np.ndarray
    """Minus the second derivative, or its expectation where that could be negative."""


RowTerms = Callable[[np.ndarray], Terms]


class Latent(NamedTuple):
    """The function at some rows, as a mixture of normals.

    Arrays broadcast to `(components, *latents, rows)`. A draw of the weights is a component without
    variance.
    """

    means: np.ndarray
    variances: np.ndarray
    weights: np.ndarray
    """`(components, 1)`."""
    parameters: Parameters
    """The likelihood's, `(components,)`."""


class Predictive(Protocol):
    """The distribution of a new observation at some rows."""

    def moments(self) -> np.ndarray:
        """The expected response's mean and variance, and an observation's variance.

        The shape is `(3, *latents, rows)`.
        """
        ...

    def log_density(self, y: np.ndarray) -> np.ndarray: ...

    def cdf(self, y: np.ndarray) -> np.ndarray: ...

    def quantile(self, probability: float) -> np.ndarray: ...

    def function_quantile(self, probability: float) -> np.ndarray:
        """Of the expected response."""
        ...


class Likelihood(Frozen):
    """The distribution of `y` given the function `f`, `(..., *latents, rows)`.

    Its parameters are positive numbers. Whatever involves rows is asked of `_at(x)`.
    """

    _has_normal_form: ClassVar[bool] = False
    """Whether `_normal_form` is exact, which makes a linear block's draw exact."""
    _is_discrete: ClassVar[bool] = False

    @abc.abstractmethod
    def _parameters(self) -> dict[str, Any]:
        """Each parameter by its site's name: a number, or a NumPyro prior to infer it."""

    @abc.abstractmethod
    def _distribution(self, f: Array, parameters: Parameters) -> dist.Distribution:
        """The distribution of `y` for one draw, which defines the likelihood."""

    @abc.abstractmethod
    def _log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        """That distribution's log density, `(..., rows)`, from NumPy or JAX arrays."""

    @abc.abstractmethod
    def _simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws from that distribution, `(..., rows)`."""

    @abc.abstractmethod
    def _predictive(self, latent: Latent) -> Predictive:
        """That distribution, mixed over the posterior."""

    @abc.abstractmethod
    def _normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        """The likelihood as a normal in `f`: exactly, or roughly enough for samplers to start."""

    def _guess(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        """Plausible values of the parameters, dispersed by each chain's `uniform` number."""
        return {}

    def _terms(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> Terms:
        """What a step of HMC needs. This version serves an exact normal form."""
        form = self._normal_form(y, parameters)
        gradient = form.precision * (form.target - f)
        return Terms(-gradient * (form.target - f) / 2, gradient, form.precision + 0 * f)

    # What only some likelihoods have.

    def _check_targets(self, y: np.ndarray, name: str = "y") -> None:
        """Refuse the first row whose target this likelihood cannot have."""

    def _check_inputs(self, x: np.ndarray) -> None:
        """Warn of training rows that this likelihood was not set up for."""

    @property
    def _latents(self) -> tuple[int, ...]:
        """`()` if it reads one function, and `(count,)` if it reads several."""
        return ()

    def _along(self, y: np.ndarray, f: np.ndarray, parameters: Parameters, index: int) -> RowTerms:
        """The terms in one of the functions, with the others held at their values in `f`."""
        return lambda values: self._terms(y, values, parameters)

    def _identified(self, f: np.ndarray) -> np.ndarray:
        """The linear part of `f` that the likelihood depends on."""
        return f

    def _at(self, x: Array) -> Self:
        """The likelihood of the rows `x`."""
        return self

    @property
    def _num_own_weights(self) -> int:
        """The size of the site `OWN_WEIGHTS`."""
        return 0

    def _own_function(
        self, y: np.ndarray, f: np.ndarray, parameters: Parameters
    ) -> tuple[LinearBlock, RowTerms]:
        """The map from `OWN_WEIGHTS` to its own function, and the terms in that function."""
        raise NotImplementedError

    # What follows from all that.

    def _given(self, y: np.ndarray, f: np.ndarray) -> Callable[[Parameters], np.ndarray]:
        """The log-likelihood of all rows, as a function of the parameters alone."""
        return lambda parameters: self._log_density(y, f, parameters).sum(-1)

    def _is_plain_noise(self, num_rows: int) -> bool:
        """Whether the normal form has one variance for all rows, set by one parameter."""
        ones = dict.fromkeys(self._parameters(), np.ones(()))
        if not self._has_normal_form or len(ones) > 1:
            return False
        return self._normal_form(np.zeros(num_rows), ones).weights is None

    @property
    def _priors(self) -> dict[str, dist.Distribution]:
        """The parameters that are inferred."""
        return {n: v for n, v in self._parameters().items() if isinstance(v, dist.Distribution)}

    @property
    def _inferred(self) -> list[str]:
        """Their names, and that of any weights of its own."""
        return [*self._priors, *[OWN_WEIGHTS] * bool(self._num_own_weights)]

    @property
    def _fixed(self) -> dict[str, Any]:
        """The parameters that are not inferred."""
        return {n: v for n, v in self._parameters().items() if n not in self._priors}

    def _sample_parameters(self) -> dict[str, Array]:
        """Add a site for each parameter to the running NumPyro model."""
        sampled = {name: numpyro.sample(name, prior) for name, prior in self._priors.items()}
        if count := self._num_own_weights:
            prior = NORMAL.distribution.expand((count,)).to_event(1)
            sampled[OWN_WEIGHTS] = numpyro.sample(OWN_WEIGHTS, prior)
        return sampled | {
            name: numpyro.deterministic(name, jnp.asarray(value, float))
            for name, value in self._fixed.items()
        }

    def _observe(self, f: Array, y: Array | None) -> None:
        """Add the parameters' sites and `y` to the running NumPyro model."""
        parameters = self._sample_parameters()
        y = None if y is None else jnp.asarray(y, int if self._is_discrete else float)
        with numpyro.plate("row", f.shape[-1]):
            numpyro.sample("y", self._distribution(f, parameters), obs=y)


def per_row(parameter: Array) -> Array:
    """A parameter with an axis to broadcast against the rows."""
    return namespace(parameter).asarray(parameter)[..., None]


def refuse_targets(y: np.ndarray, bad: np.ndarray, name: str, rule: str) -> None:
    """Raise at the first row that is marked `bad`, if there is one."""
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(f"{name} holds {y[row]:.15g} at row {row} (counting from 0), but {rule}.")
