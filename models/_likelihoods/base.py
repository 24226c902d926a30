"""What a likelihood states. Samplers, predictions and storage ask it, and never test its class."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .._arrays import Array, Frozen
from .._tensor.blocks import LinearBlock

Parameters = Mapping[str, Array]
"""A likelihood's parameters by site name. Each has the batch axes of `f`, without the rows."""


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

    def whiten(self, block: LinearBlock, rows: slice = slice(None)) -> tuple[LinearBlock, Array]:
        """The block of these rows and their target, scaled so that all have the one `variance`."""
        if self.weights is None:
            return block, self.target[..., rows]
        roots = self.weights[..., rows] ** 0.5
        return block.scaled(roots), self.target[..., rows] * roots


class Latent(NamedTuple):
    """The function at some rows, as a mixture of normals. Arrays broadcast to `(components, rows)`.

    A draw of the weights is a component without variance.
    """

    means: np.ndarray
    variances: np.ndarray
    weights: np.ndarray
    parameters: Parameters
    """The likelihood's, `(components,)`."""


class Predictive(Protocol):
    """The distribution of a new observation at some rows."""

    def moments(self) -> np.ndarray:
        """The expected response's mean and variance, and an observation's variance, `(3, rows)`."""
        ...

    def log_density(self, y: np.ndarray) -> np.ndarray: ...

    def cdf(self, y: np.ndarray) -> np.ndarray: ...

    def quantile(self, probability: float) -> np.ndarray: ...


class Likelihood(Frozen):
    """The distribution of `y` given the function `f`. Its parameters are positive numbers."""

    _num_latents: ClassVar[int] = 1
    """How many latent functions it reads."""
    _has_normal_form: ClassVar[bool] = False
    """Whether it offers `_normal_form`, which makes a linear block's draw exact."""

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
    def _guess(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        """Plausible values of the parameters, dispersed by each chain's `uniform` number."""

    def _normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        raise NotImplementedError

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
    def _fixed(self) -> dict[str, Any]:
        """The parameters that are not."""
        return {n: v for n, v in self._parameters().items() if n not in self._priors}

    def _sample_parameters(self) -> dict[str, Array]:
        """Add a site for each parameter to the running NumPyro model."""
        sampled = {name: numpyro.sample(name, prior) for name, prior in self._priors.items()}
        return sampled | {
            name: numpyro.deterministic(name, jnp.asarray(value, float))
            for name, value in self._fixed.items()
        }

    def _observe(self, f: Array, y: Array | None) -> None:
        """Add the parameters' sites and `y` to the running NumPyro model."""
        parameters = self._sample_parameters()
        with numpyro.plate("row", f.shape[-1]):
            numpyro.sample("y", self._distribution(f, parameters), obs=y)
