"""Several outputs, each with its own likelihood and its own function."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .._arrays import Array, is_traced, namespace
from .._checks import as_outputs
from .base import Likelihood
from .forms import (
    Latent,
    NormalForm,
    Normals,
    Parameters,
    Predictive,
    Rows,
    RowTerms,
    Terms,
)

MAX_OUTPUTS = 100
"""Each has a function and parameters of its own, so time and memory grow in proportion."""
_MISSING_WEIGHT = 1e-14
"""A missing target says nothing, but a normal form needs a positive weight."""


def for_outputs(likelihood: Any, num_outputs: int) -> Likelihood:
    """A network's likelihood, from one for all its outputs or a list with one for each."""
    if num_outputs > MAX_OUTPUTS:
        raise ValueError(f"The limit is {MAX_OUTPUTS} outputs, but got {num_outputs:,}.")
    given = likelihood.each if isinstance(likelihood, Outputs) else likelihood
    each = tuple(given) if isinstance(given, list | tuple) else (given,) * num_outputs
    if not all(isinstance(own, Likelihood) for own in each):
        raise ValueError(
            "likelihood must be Gaussian(std), Bernoulli() or another Likelihood, but got "
            f"{likelihood!r}."
        )
    if len(each) != num_outputs:
        raise ValueError(
            f"likelihood must be one, or one for each of num_outputs={num_outputs}, but got "
            f"{len(each)}."
        )
    return each[0] if num_outputs == 1 else Outputs(each)


class Outputs(Likelihood):
    """`y` is `(rows, outputs)`, with NaN where a target is missing.

    Output `k`'s parameters have their usual names, followed by `_k`.
    """

    each: tuple[Likelihood, ...]

    has_independent_functions = True

    def __post_init__(self) -> None:
        for own in self.each:
            if own.latent_shape or own.reads_inputs:
                raise ValueError(
                    f"{type(own).__name__} has more than one function of its own, so it cannot "
                    "serve one of several outputs."
                )

    def distribution(self, f: Array, **parameters: Array) -> dist.Distribution:
        raise ValueError("Each output has a distribution of its own, in `each`.")

    def sample_targets(self, f: Array, y: Array | None, parameters: Parameters) -> None:
        """Output `k` is the sample site `y_k`, and `y` records them all."""
        drawn = []
        for k, own, values in self._parts(parameters):
            distribution: Any = own.distribution(f[k], **values)
            observed = None
            if y is not None:
                present = ~jnp.isnan(y[:, k])
                filled = jnp.where(present, y[:, k], distribution.support.feasible_like(f[k]))
                observed = filled.astype(int if own.is_discrete else float)
                distribution = distribution.mask(present)
            drawn.append(numpyro.sample(f"y_{k}", distribution, obs=observed))
        numpyro.deterministic("y", jnp.stack(drawn, -1) if y is None else y)

    def _parts(self, parameters: Parameters) -> Iterator[tuple[int, Likelihood, dict[str, Any]]]:
        """Each output's number, likelihood and parameters."""
        for k, own in enumerate(self.each):
            names = [name for name in own.parameters() if f"{name}_{k}" in parameters]
            yield k, own, {name: parameters[f"{name}_{k}"] for name in names}

    def parameters(self) -> dict[str, Any]:
        return _numbered(own.parameters() for own in self.each)

    def with_parameters(self, values: Parameters) -> Self:
        return type(self)(tuple(own.with_parameters(new) for _, own, new in self._parts(values)))

    def guess_parameters(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        if (is_empty := np.isnan(y).all(0)).any():
            raise ValueError(f"Output {is_empty.argmax()} of y is missing in every row.")
        pairs = zip(self.each, y.T, strict=True)
        return _numbered(own.guess_parameters(v[~np.isnan(v)], uniform) for own, v in pairs)

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return (len(self.each),)

    @property
    def has_normal_form(self) -> bool:  # pyright: ignore
        return all(own.has_normal_form for own in self.each)

    @property
    def is_log_concave(self) -> bool:  # pyright: ignore
        return all(own.is_log_concave for own in self.each)

    @property
    def is_discrete(self) -> bool:
        """The targets are held as floats, since some may be missing."""
        return False

    def is_plain_noise(self, num_rows: int) -> bool:
        return False

    def read_targets(self, y: Any, num_rows: int, name: str = "y") -> Array:
        y = as_outputs(y, num_rows, len(self.each), name)
        if not is_traced(y):
            self.check_targets(y, name)
        return y

    def check_targets(self, y: np.ndarray, name: str = "y") -> None:
        for k, own in enumerate(self.each):
            filled, present = _fill(y, k)
            if present.any():
                own.check_targets(filled, f"Output {k} of {name}")

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        total = 0.0
        for k, own, values in self._parts(parameters):
            filled, present = _fill(y, k)
            logs = own.log_density(filled, f[..., k, :], values)
            total += namespace(logs).where(present, logs, 0.0)
        return total

    def terms_along(
        self, y: np.ndarray, f: np.ndarray, parameters: Parameters, index: int
    ) -> RowTerms:
        _, own, values = list(self._parts(parameters))[index]
        filled, present = _fill(y, index)
        return lambda f: Terms(*(np.where(present, v, 0.0) for v in own.terms(filled, f, values)))

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        xp = namespace(y, *parameters.values())
        targets = []
        weights = []
        for k, own, values in self._parts(parameters):
            filled, present = _fill(y, k)
            form = own.normal_form(filled, values)
            targets.append(form.target)
            weights.append(form.precision * xp.where(present, 1.0, _MISSING_WEIGHT))
        targets, weights = (xp.stack(xp.broadcast_arrays(*v), -2) for v in (targets, weights))
        return NormalForm(targets, np.ones(()), weights)

    def tilted_terms(self, rows: Rows, cavity: Normals, parameters: Parameters) -> Terms:
        found = []
        for k, own, values in self._parts(parameters):
            filled, present = _fill(rows.y, k)
            one = Normals(cavity.means[k : k + 1], cavity.variances[k : k + 1])
            terms = own.tilted_terms(rows._replace(y=filled), one, values)
            found.append([present * np.ravel(part) for part in terms])
        value, slope, curvature = np.swapaxes(found, 0, 1)
        return Terms(value.sum(0), slope, curvature)

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        draws = [
            own.simulate(f[..., k, :], values, rng) for k, own, values in self._parts(parameters)
        ]
        return np.stack(draws, -1, dtype=float)

    def predictive(self, latent: Latent) -> Predictive:
        means, variances = np.broadcast_arrays(latent.means, latent.variances)
        return _EachOutput(
            [
                own.predictive(Latent(means[:, k], variances[:, k], latent.weights, values))
                for k, own, values in self._parts(latent.parameters)
            ]
        )


def _numbered(each: Any) -> dict[str, Any]:
    return {f"{name}_{k}": value for k, own in enumerate(each) for name, value in own.items()}


def _fill(y: Array, output: int) -> tuple[Array, Array]:
    """An output's targets with its first in place of any missing one, and the mask of the rest."""
    xp = namespace(y)
    own = y[..., output]
    present = ~xp.isnan(own)
    return xp.where(present, own, xp.nan_to_num(own[present.argmax()])), present


class _EachOutput(NamedTuple):
    """The outputs' own predictive distributions. Results have an axis for them before the rows."""

    each: list[Predictive]

    def _stack(self, figure: Callable[[int, Predictive], np.ndarray]) -> np.ndarray:
        return np.stack([figure(k, own) for k, own in enumerate(self.each)], -2)

    def moments(self) -> np.ndarray:
        return self._stack(lambda _, own: own.moments())

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """The sum of each present target's own."""
        logs = self._stack(lambda k, own: own.log_density(_fill(y, k)[0]))
        return np.where(np.isnan(y.T), 0.0, logs).sum(0)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._stack(lambda k, own: own.cdf(y if y.ndim == 1 else y[:, k]))

    def quantile(self, probability: float) -> np.ndarray:
        return self._stack(lambda _, own: own.quantile(probability))

    def function_quantile(self, probability: float) -> np.ndarray:
        return self._stack(lambda _, own: own.function_quantile(probability))
