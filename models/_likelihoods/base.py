"""A likelihood is its parameters and its distribution. All that inference asks of it follows."""

import abc
import contextlib
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .._arrays import Array, Frozen, is_traced
from .._checks import as_targets
from .._priors import as_positive_parameter, independent, typical_value
from .._tensor.blocks import LinearBlock
from . import automatic
from .averages import quadrature
from .averages.point_mixture import Points, SimulatedMixture, normal_scores
from .forms import Latent, NormalForm, Normals, Parameters, Predictive, Rows, RowTerms, Terms

OWN_WEIGHTS = "noise_weights"
"""The sample site of the standard normal weights of a likelihood's own function, if it has one."""
_NUM_SCORES = 32
"""So many quantiles stand for a normal."""


class Likelihood(Frozen):
    """The distribution of `y` given the function `f`. A subclass writes `distribution`.

    Its fields are its parameters, which are positive: a number fixes one, and a NumPyro prior
    infers it, as a sample site of the field's name. Declare any other setting with
    `equinox.field(static=True)`.

    Example:
        >>> from typing import Any
        >>> import jax.numpy as jnp
        >>> import numpyro.distributions as dist
        >>> class Gamma(Likelihood):
        ...     shape: Any = dist.LogNormal(2.0, 1.0)
        ...
        ...     def distribution(self, f, shape):
        ...         return dist.Gamma(shape, shape / jnp.exp(f))
        >>> float(Gamma(5.0).distribution(0.0, 5.0).mean)
        1.0
    """

    site_prefix: ClassVar[str] = ""
    """What the names of its parameters' sample sites begin with."""
    has_normal_form: ClassVar[bool] = False
    """Whether `normal_form` is exact, which makes a linear block's draw exact."""
    has_classes: ClassVar[bool] = False
    """Whether its targets are labels, whose differences mean nothing."""
    has_independent_functions: ClassVar[bool] = False
    """Whether it reads several functions, and its log density is a sum of one term for each."""
    reads_inputs: ClassVar[bool] = False
    """Whether it has a function of the inputs of its own."""
    can_be_censored: ClassVar[bool] = False
    """Whether it has a `log_tail`."""
    base_names: ClassVar[tuple[str, ...]] = ()
    """For each function, the parameter whose log is added to it, if there is one."""
    is_log_concave: ClassVar[bool] = True
    """If not, `tilted_terms` gives the expected curvature, since the true one can be negative."""
    description: ClassVar[str] = "normal noise of one size"
    scale_name: ClassVar[str] = "{}"
    """What `to_explained_scale` gives, with `{}` for the target's name."""

    @abc.abstractmethod
    def distribution(self, f: Array, *args: Any, **parameters: Any) -> dist.Distribution:
        """The NumPyro distribution of `y`, given `f` and each parameter by its name.

        Write it in JAX, elementwise: `f` has an entry for each row, and the parameters broadcast
        against it.
        """

    def __post_init__(self) -> None:
        kind = type(self).__name__
        for field in dataclasses.fields(self):
            if hasattr(Likelihood, field.name):
                raise TypeError(f"Likelihood has a {field.name!r} already. Rename that of {kind}.")
        for name in self._parameter_fields().values():
            setattr(self, name, as_positive_parameter(getattr(self, name), f"{kind}'s", name))
        try:
            inspect.signature(self.distribution).bind(0.0, **self.parameters())
        except TypeError as error:
            raise TypeError(
                f"{kind}.distribution must take f and the parameters {list(self.parameters())}, "
                f"but: {error}. Declare a parameter as `name: Any = default`."
            ) from None

    # The parameters.

    def parameters(self) -> dict[str, Any]:
        """Each by its sample site's name: a number, or a NumPyro prior to infer it."""
        return {site: getattr(self, name) for site, name in self._parameter_fields().items()}

    def with_parameters(self, values: Parameters) -> Self:
        """A copy with other values for some of them."""
        names = self._parameter_fields()
        return dataclasses.replace(self, **{names[site]: value for site, value in values.items()})

    def _parameter_fields(self) -> dict[str, str]:
        fields = [f for f in dataclasses.fields(self) if f.init and not f.metadata.get("static")]
        return {self.site_prefix + field.name: field.name for field in fields}

    @property
    def priors(self) -> dict[str, dist.Distribution]:
        """The parameters that are inferred."""
        return {n: v for n, v in self.parameters().items() if isinstance(v, dist.Distribution)}

    @property
    def fixed_parameters(self) -> dict[str, Any]:
        """The parameters that are not inferred."""
        return {n: v for n, v in self.parameters().items() if n not in self.priors}

    @property
    def inferred_names(self) -> list[str]:
        """Of the sample sites: the parameters with a prior, and any weights of its own."""
        return [*self.priors, OWN_WEIGHTS] if self.num_own_weights else list(self.priors)

    def guess_parameters(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        """Plausible values, dispersed by each chain's `uniform` number."""
        return {n: typical_value(v) * (0.5 + uniform) for n, v in self.parameters().items()}

    # Its part of the NumPyro model.

    def observe(
        self, f: Array, y: Array | None, num_rows: int | None = None, power: Array = None
    ) -> None:
        """Add the parameters' sites and `y` to the running NumPyro model.

        Args:
            num_rows: Of the whole table, if these rows are a subsample of it.
            power: What the likelihood is raised to, if it is tempered.
        """
        parameters = self.sample_parameters()
        sizes = (f.shape[-1],) if num_rows is None else (num_rows, f.shape[-1])
        tempered = (
            contextlib.nullcontext() if power is None else numpyro.handlers.scale(None, power)
        )
        with numpyro.plate("row", *sizes), tempered:
            self.sample_targets(f, y, parameters)

    def sample_parameters(self) -> dict[str, Array]:
        """Add a site for each parameter to the running NumPyro model."""
        sampled = {name: numpyro.sample(name, prior) for name, prior in self.priors.items()}
        if count := self.num_own_weights:
            sampled[OWN_WEIGHTS] = numpyro.sample(OWN_WEIGHTS, independent(dist.Normal(), count))
        return sampled | {
            name: numpyro.deterministic(name, jnp.asarray(value, float))
            for name, value in self.fixed_parameters.items()
        }

    def sample_targets(self, f: Array, y: Array | None, parameters: Parameters) -> None:
        y = None if y is None else jnp.asarray(y, int if self.is_discrete else float)
        numpyro.sample("y", self.distribution(f, **parameters), obs=y)

    # What follows from the distribution. A built-in likelihood gives closed forms, which need no
    # compilation. `f` is `(..., *latent_shape, rows)`, and each parameter is `(...)`.

    @property
    def is_discrete(self) -> bool:
        return automatic.is_discrete(self)

    def read_targets(self, y: Any, num_rows: int, name: str = "y") -> Array:
        """A user's targets as an array, checked where their values can be seen."""
        y = as_targets(y, num_rows, name)
        if not is_traced(y):
            self.check_targets(y, name)
        return y

    def check_targets(self, y: np.ndarray, name: str = "y") -> None:
        """Refuse the first row whose target this likelihood cannot have."""
        support = automatic.support(self)
        rule = f"{type(self).__name__} takes only values in {support!r}"
        refuse_targets(y, ~np.asarray(support(y)), name, rule)

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        """`(..., rows)`."""
        return automatic.log_density(self, y, f, parameters)

    def terms(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> Terms:
        """That density with its slope and curvature in `f`, which a step of HMC needs."""
        if self.has_normal_form:
            return self.normal_form(y, parameters).terms(f)
        return Terms(*automatic.terms(self, y, f, parameters))

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        """The likelihood as a normal in `f`: exactly, or roughly enough for samplers to start."""
        lower, upper = automatic.likely_range(self, y, parameters)
        return NormalForm((lower + upper) / 2, np.ones(()), (2 / (upper - lower)) ** 2)

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws of `y`, `(..., rows)`."""
        return automatic.simulate(self, f, parameters, rng.integers(2**31))

    def moments(self, f: np.ndarray, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of `y`."""
        return automatic.moments(self, f, parameters)

    def cdf(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        """The chance of at most `y`. It raises `NotImplementedError` if the distribution does."""
        return automatic.cdf(self, y, f, parameters)

    def predictive(self, latent: Latent) -> Predictive:
        """The distribution, mixed over the posterior."""
        return SimulatedMixture(self, Points.of(latent))

    def log_likelihood_given(
        self, y: np.ndarray, f: np.ndarray
    ) -> Callable[[Parameters], np.ndarray]:
        """The log-likelihood of all rows, as a function of the parameters alone."""
        return lambda parameters: self.log_density(y, f, parameters).sum(-1)

    def is_plain_noise(self, num_rows: int) -> bool:
        """Whether the normal form has one variance for all rows, set by one parameter."""
        ones = dict.fromkeys(self.parameters(), np.ones(()))
        if not self.has_normal_form or len(ones) > 1:
            return False
        return self.normal_form(np.zeros(num_rows), ones).weights is None

    # What expectation propagation needs.

    def pseudo_observations(self, rows: Rows, parameters: Parameters) -> Normals:
        """The normal form of weighted rows, as pseudo-observations with their variances."""
        shift, scale = (0.0, 1.0) if rows.exposure is None else self.exposure_effects(rows.exposure)
        form = self.normal_form(rows.y / scale, parameters)
        targets = np.atleast_2d(form.target - shift)
        return Normals(targets, np.zeros(targets.shape) + 1 / (form.precision * rows.weights))

    def weight_powers(self, rows: Rows) -> np.ndarray:
        """A weight multiplies the precision of a noise, or else the row's log density."""
        return rows.cases if self.has_normal_form else rows.weights

    def tilted_terms(self, rows: Rows, cavity: Normals, parameters: Parameters) -> Terms:
        """The log of each row's likelihood, averaged over its cavity, as a function of the means.

        The value is `(rows,)`, and its derivatives are `(functions, rows)`.
        """
        if self.has_normal_form:
            return cavity.terms_of(self.pseudo_observations(rows, parameters))
        shift, scale = (0.0, 1.0) if rows.exposure is None else self.exposure_effects(rows.exposure)
        y = rows.y / scale
        rough = self.pseudo_observations(rows._replace(weights=np.ones(1)), parameters)

        def terms(f: np.ndarray) -> Terms:
            return self.terms(y, f + shift, parameters)

        value, slope, curvature = quadrature.tilted(terms, cavity, rough)
        anywhere = rough.means[0]
        constant = self.log_density(y, anywhere + shift, parameters) - terms(anywhere).value
        return Terms(value + constant, slope, curvature)

    # For a likelihood that reads several functions.

    @property
    def latent_shape(self) -> tuple[int, ...]:
        """`()` if it reads one function, and `(count,)` if it reads several."""
        return ()

    def terms_along(
        self, y: np.ndarray, f: np.ndarray, parameters: Parameters, index: int
    ) -> RowTerms:
        """The terms in one of the functions, with the others held at their values in `f`."""
        return lambda values: self.terms(y, values, parameters)

    def slopes(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        """Of each row's log density by each function, `(functions, rows)`, for one draw."""
        each = enumerate(np.atleast_2d(f))
        return np.array([self.terms_along(y, f, parameters, i)(own).gradient for i, own in each])

    def identified_part(self, f: np.ndarray) -> np.ndarray:
        """The linear part of `f` that the likelihood depends on."""
        return f

    def rerun_quantities(
        self, f: np.ndarray, variances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """What a rerun is judged on and its noise's variance, from `f` and its normal form's."""
        return f, variances

    # For one that depends on its rows' inputs or record. Whatever involves rows asks `at_rows(x)`.

    def at_rows(self, x: Array, fitted: Array = None) -> Self:
        """The likelihood of the rows `x`. A table's also reads the function's mean there."""
        return self

    def select_rows(self, rows: np.ndarray) -> Self:
        """For some of the training rows, if it holds something for each."""
        return self

    def check_inputs(self, x: np.ndarray) -> None:
        """Warn of training rows that this likelihood was not set up for."""

    @property
    def num_own_weights(self) -> int:
        """The size of the site `OWN_WEIGHTS`."""
        return 0

    def own_function(
        self, y: np.ndarray, f: np.ndarray, parameters: Parameters, censored: Array = None
    ) -> tuple[LinearBlock, RowTerms]:
        """The map from `OWN_WEIGHTS` to its own function, and the terms in that function."""
        raise NotImplementedError

    def exposure_effects(self, exposure: Array) -> tuple[Array, Array]:
        """What a positive exposure adds to `f`, and what it multiplies `y` by."""
        if self.is_discrete:
            raise ValueError(
                f"An exposure multiplies a count or an amount, so it does not go with "
                f"{type(self).__name__}."
            )
        return 0.0, exposure

    def log_tail(self, y: Array, f: Array, parameters: Parameters, sides: Array) -> Array:
        """The log chance of a value above `y` where `sides` is 1, and below it where -1."""
        raise NotImplementedError

    # How its function is shown to a user, in predictions and explanations.

    @property
    def target_unit(self) -> float:
        """The size of one unit of `f` in the target, after any transform."""
        return 1.0

    def with_weights(self, weights: np.ndarray) -> Self:
        """At rows whose weights multiply the precision of its noise, if it has one."""
        return self

    def widen(self, variances: Array, parameters: Parameters) -> Array:
        """The function's variances after any calibration."""
        return variances

    def response(self, f: Array, parameters: Parameters, variances: Array = 0.0) -> Array:
        """What `sample` gives for `f`, averaged over a normal around it with these variances."""
        return f

    @property
    def is_linear(self) -> bool:
        """Whether `to_explained_scale` gives the expected target, whatever the variance."""
        return False

    def expected_target(self, predictive: Any) -> np.ndarray:
        """The first of its predictive distribution's `moments`."""
        return predictive.moments()[0]

    @property
    def contrasts(self) -> np.ndarray:
        """From the functions to those that an explanation is about, `(explained, functions)`."""
        return self.identified_part(np.eye(int(np.prod(self.latent_shape))))

    def to_explained_scale(self, f: Array) -> Array:
        """Such a function on the scale that `scale_name` names, which is linear in it."""
        return f

    @property
    def explained_range(self) -> tuple[float, float]:
        """The values on that scale that a target can have."""
        return -np.inf, np.inf

    def typical_target(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        """A typical target, or the classes' probabilities, for `(..., explained, rows)`."""
        return f

    def mean_target(self, f: np.ndarray, parameters: Parameters, variances: Array) -> np.ndarray:
        """The expected target or the probabilities, where the function is normal around `f`."""
        scores = normal_scores(_NUM_SCORES if np.any(variances) else 2, self.latent_shape)
        each = (self.typical_target(f + own * np.sqrt(variances), parameters) for own in scores)
        return np.asarray(sum(each)) / len(scores)


def refuse_targets(y: np.ndarray, bad: np.ndarray, name: str, rule: str) -> None:
    """Raise at the first row that is marked `bad`, if there is one."""
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(f"{name} holds {y[row]:.15g} at row {row} (counting from 0), but {rule}.")
