"""What a likelihood states. Samplers, predictions and storage ask it, and never test its class."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .._arrays import Array, Frozen, namespace
from .._priors import NORMAL
from .._tensor.blocks import LinearBlock
from . import quadrature
from .normal_mixture import normal_log_density, normal_log_tail

Parameters = Mapping[str, Array]
"""A likelihood's parameters by site name. Each has the batch axes of `f`, without the rows."""

OWN_WEIGHTS = "noise_weights"
"""The site of the standard normal weights that a likelihood may have for a function of its own."""
_STEP = 1e-3
"""Of central differences, in the standard deviations of a row's normal form."""


class Rows(NamedTuple):
    """The record of some training rows."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    exposure: np.ndarray | None = None
    """It multiplies the expected target."""
    censored: np.ndarray | None = None
    """1 where the truth is above `y`, -1 where it is below, and otherwise 0."""

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(None if values is None else values[rows] for values in self))  # pyright: ignore

    @property
    def rates(self) -> np.ndarray:
        """The targets for each unit of exposure."""
        return self.y if self.exposure is None else self.y / self.exposure


class Normals(NamedTuple):
    """An independent normal for each function at each row, `(functions, rows)`."""

    means: np.ndarray
    variances: np.ndarray

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.means[:, rows], self.variances[:, rows])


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

    def pooled(self) -> tuple[np.ndarray, np.ndarray, Parameters]:
        """The mixture's mean and variance, and each parameter's root mean square."""
        weights, means = self.weights[:, 0], self.means
        mean = np.tensordot(weights, means, 1)
        variance = np.tensordot(weights, (means - mean) ** 2 + self.variances, 1)
        return mean, variance, {n: np.sqrt(weights @ v**2) for n, v in self.parameters.items()}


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
    _has_classes: ClassVar[bool] = False
    """Whether its targets are labels, whose differences mean nothing."""
    _can_be_censored: ClassVar[bool] = False
    _bases: ClassVar[tuple[str, ...]] = ()
    """For each function, the parameter whose log is added to it, if there is one."""
    _is_log_concave: ClassVar[bool] = True
    """If it is not, `_tilted` gives the expected curvature, since the true one can be negative."""
    _description: ClassVar[str] = "normal noise of one size"
    _scale_name: ClassVar[str] = "{}"
    """What `_explained` gives, with `{}` for the target's name."""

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
        """What a step of HMC needs."""
        form = self._normal_form(y, parameters)
        if not self._has_normal_form:
            density, step = lambda f: self._log_density(y, f, parameters), form.precision**-0.5
            return Terms(*quadrature.differenced(density, f, _STEP * step))
        gradient = form.precision * (form.target - f)
        return Terms(-gradient * (form.target - f) / 2, gradient, form.precision + 0 * f)

    # What only some likelihoods have.

    def _check_targets(self, y: np.ndarray, name: str = "y") -> None:
        """Refuse the first row whose target this likelihood cannot have."""

    def _check_inputs(self, x: np.ndarray) -> None:
        """Warn of training rows that this likelihood was not set up for."""

    def _exposed(self, exposure: Array) -> tuple[Array, Array]:
        """What a positive exposure adds to `f`, and what it multiplies `y` by."""
        if self._is_discrete:
            raise ValueError(
                f"An exposure multiplies a count or an amount, so it does not go with "
                f"{self._description}."
            )
        return 0.0, exposure

    def _log_tail(self, y: Array, f: Array, parameters: Parameters, sides: Array) -> Array:
        """The log chance of a value above `y` where `sides` is 1, and below it where -1."""
        form = self._normal_form(y, parameters)
        return normal_log_tail(sides * (form.target - f) * form.precision**0.5)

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

    def _predicted(self, f: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a rerun is judged on and its noise's variance, from `f` and its normal form's."""
        return f, variances

    def _at(self, x: Array, fitted: Array = None) -> Self:
        """The likelihood of the rows `x`. A table's also reads the function's mean there."""
        return self

    def _select(self, rows: np.ndarray) -> Self:
        """For some of the training rows, if it holds something for each."""
        return self

    @property
    def _num_own_weights(self) -> int:
        """The size of the site `OWN_WEIGHTS`."""
        return 0

    def _own_function(
        self, y: np.ndarray, f: np.ndarray, parameters: Parameters, censored: Array = None
    ) -> tuple[LinearBlock, RowTerms]:
        """The map from `OWN_WEIGHTS` to its own function, and the terms in that function."""
        raise NotImplementedError

    # What expectation propagation needs.

    def _sites(self, rows: Rows, parameters: Parameters) -> Normals:
        """The normal form of weighted rows, as pseudo-observations with their variances."""
        shift, scale = (0.0, 1.0) if rows.exposure is None else self._exposed(rows.exposure)
        form = self._normal_form(rows.y / scale, parameters)
        targets = np.atleast_2d(form.target - shift)
        return Normals(targets, np.zeros(targets.shape) + 1 / (form.precision * rows.weights))

    def _powers(self, weights: np.ndarray) -> np.ndarray:
        """A weight multiplies the precision of a noise, and is otherwise a power of `_tilted`."""
        return np.ones(len(weights)) if self._has_normal_form else weights

    def _tilted(self, rows: Rows, cavity: Normals, parameters: Parameters) -> Terms:
        """The log of each row's likelihood, averaged over its cavity, as a function of the means.

        The value is `(rows,)`, and its derivatives are `(functions, rows)`.
        """
        means, variances = cavity
        if self._has_normal_form:
            targets, noise = self._sites(rows, parameters)
            residuals, total = targets - means, variances + noise
            value = normal_log_density(residuals, total).sum(0)
            return Terms(value, residuals / total, 1 / total)
        shift, scale = (0.0, 1.0) if rows.exposure is None else self._exposed(rows.exposure)
        y, rough = rows.y / scale, self._sites(rows._replace(weights=np.ones(1)), parameters)

        def terms(f: np.ndarray) -> Terms:
            return self._terms(y, f + shift, parameters)

        value, slope, curvature = quadrature.tilted(terms, cavity, rough)
        anywhere = rough.means[0]
        constant = self._log_density(y, anywhere + shift, parameters) - terms(anywhere).value
        return Terms(value + constant, slope, curvature)

    # What a table's fit needs.

    @property
    def _unit(self) -> float:
        """The size of one unit of `f` in the target, after any transform."""
        return 1.0

    def _weighted(self, weights: np.ndarray) -> Self:
        """At rows whose weights multiply the precision of its noise, if it has one."""
        return self

    def _widened(self, variances: Array, parameters: Parameters) -> Array:
        """The function's variances after any calibration."""
        return variances

    def _function(self, f: Array, parameters: Parameters, variances: Array = 0.0) -> Array:
        """What `sample` gives for `f`, averaged over a normal around it with these variances."""
        return f

    @property
    def _is_linear(self) -> bool:
        """Whether the expected target is `_explained`, whatever the function's variance."""
        return False

    def _expected(self, predictive: Any) -> np.ndarray:
        """The first of its predictive distribution's `moments`."""
        return predictive.moments()[0]

    @property
    def _contrasts(self) -> np.ndarray:
        """From the functions to those that an explanation is about, `(explained, functions)`."""
        return self._identified(np.eye(int(np.prod(self._latents))))

    def _explained(self, f: Array) -> Array:
        """Such a function on the scale that `_scale_name` names, which is linear in it."""
        return f

    @property
    def _explained_range(self) -> tuple[float, float]:
        """The values on that scale that a target can have."""
        return -np.inf, np.inf

    def _typical(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        """A typical target, or the classes' probabilities, for `(..., explained, rows)`."""
        return f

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

    def _with(self, values: Parameters) -> Self:
        """A copy with other values for some parameters. Its first fields hold them, in order."""
        fields = zip(self._parameters(), dataclasses.fields(self), strict=False)
        return dataclasses.replace(self, **{f.name: values[n] for n, f in fields if n in values})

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

    def _observe(self, f: Array, y: Array | None, num_rows: int | None = None) -> None:
        """Add the parameters' sites and `y` to the running NumPyro model.

        Args:
            num_rows: Of the whole table, if these rows are a subsample of it.
        """
        parameters = self._sample_parameters()
        y = None if y is None else jnp.asarray(y, int if self._is_discrete else float)
        sizes = (f.shape[-1],) if num_rows is None else (num_rows, f.shape[-1])
        with numpyro.plate("row", *sizes):
            self._sample_targets(f, y, parameters)

    def _sample_targets(self, f: Array, y: Array | None, parameters: Parameters) -> None:
        numpyro.sample("y", self._distribution(f, parameters), obs=y)


def per_row(parameter: Array) -> Array:
    """A parameter with an axis to broadcast against the rows."""
    return namespace(parameter).asarray(parameter)[..., None]


def refuse_targets(y: np.ndarray, bad: np.ndarray, name: str, rule: str) -> None:
    """Raise at the first row that is marked `bad`, if there is one."""
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(f"{name} holds {y[row]:.15g} at row {row} (counting from 0), but {rule}.")
