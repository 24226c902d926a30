"""The one interface of a fitted model."""

import abc
import dataclasses
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.special

from ...models._checks import as_inputs
from ...models._likelihoods.base import Latent, Predictive
from ...models._networks.base import Network
from ...models._tensor.spectra import bond_spectra
from .._runtime.memory import require_pointwise
from .diagnostics import Diagnostics
from .prediction import Prediction
from .schema import Record


@dataclasses.dataclass(frozen=True, eq=False)
class Posterior(abc.ABC):
    """A fitted model, as `fit` returns it.

    Attributes:
        model: The network.
        method: `"gp"`, `"nuts"`, `"svi"`, `"gibbs"` or `"kernel"`; never `"auto"`.
        diagnostics: The convergence verdict and its figures.
    """

    model: Network
    method: str
    diagnostics: Diagnostics
    _x: np.ndarray = dataclasses.field(repr=False)
    _y: np.ndarray = dataclasses.field(repr=False)
    _seed: int = dataclasses.field(repr=False)

    @property
    def noise_std(self) -> np.ndarray:
        """Draws of the noise's standard deviation, `(chains, draws)`."""
        return self._parameters["noise_std"]

    def predict(self, x: Any) -> Prediction:
        """The predictive distribution at new rows. Memory is bounded for any number of them."""
        return self._predict(self._as_inputs(x))

    def sample(self, x: Any) -> np.ndarray:
        """Joint draws of the noise-free function, `(chains, draws, rows)`."""
        return self._checked_sample(self._as_inputs(x))

    def mean_function(self) -> Callable[[Any], jax.Array]:
        """The function's posterior mean, as a JAX function from `(rows, columns)` to `(rows,)`.

        It serves `jax.grad`, `jit` and `vmap`, and works at the caller's precision.
        """
        return lambda x: self._mean(as_inputs(x, num_columns=self._x.shape[1]))

    def weights(self) -> dict[str, np.ndarray]:
        """Draws of the model's sample sites by name, each `(chains, draws, ...)`.

        An inferred noise is among them. They serve `model.apply(weights, x)` and
        `Predictive(model, weights, batch_ndims=2)`. The arrays are read-only.
        """
        inferred = {name: self._parameters[name] for name in self.model.likelihood._priors}
        draws = self._weights() | inferred
        return {name: np.broadcast_to(values, values.shape) for name, values in draws.items()}

    def cores(self) -> list[np.ndarray]:
        """Each site's core with its scale absorbed, `(chains, draws, left, features, right)`.

        Contracted with the sites' features, they give the chain's output. The hidden network's
        middle core has an axis for the hidden units before `left`.
        """
        model: Any = self.model
        weights, layout = self._weights(), self.model._layout(self._x.shape[1])
        if layout is None:
            raise ValueError(f"{type(model).__name__} has no chain of cores. Use weights().")
        parts = zip(layout.cores(weights), layout.scales(model.amplitude), strict=True)
        return [core.swapaxes(-3, -2) * scale for core, scale in parts]

    def bond_spectra(self) -> list[np.ndarray]:
        """For each inner bond of an open chain, its singular values, `(chains, draws, bond)`.

        They are those of the whole tensor, cut at that bond, largest first. Unlike the cores they
        are identified. Values near 0 mean that the bond is wider than the function needs.
        """
        cores, layout = self.cores(), self.model._layout(self._x.shape[1])
        if layout is None or layout.is_ring:
            raise ValueError('One bond does not cut a ring in two. Fit with boundary="open".')
        # The hidden units' index counts among the middle core's features.
        cores = [np.moveaxis(core, -3, 2) for core in cores]
        return bond_spectra([c.reshape(*c.shape[:3], -1, c.shape[-1]) for c in cores])

    def to_arviz(self, *, weights: bool = False) -> Any:
        """Export to ArviZ: an `InferenceData` for ArviZ 0.x, and an `xarray.DataTree` for 1.x.

        Args:
            weights: Also export the weights, under their sites' names. They are not identified, so
                their R-hat means nothing.
        """
        from .arviz_export import wrap  # xarray is slow to import.

        return wrap(self._groups(weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, atomically, that `load` reads back. It holds the training rows."""
        from .netcdf import write  # xarray is slow to import.

        write(self._record(), path)

    # What each kind of posterior provides.

    @property
    @abc.abstractmethod
    def _parameters(self) -> dict[str, np.ndarray]:
        """Draws of the likelihood's parameters, each `(chains, draws)`."""

    @property
    @abc.abstractmethod
    def _draws_shape(self) -> tuple[int, int]:
        """`(chains, draws)`."""

    @property
    @abc.abstractmethod
    def _floats_per_row(self) -> int:
        """About how many numbers `_latent` takes for each row."""

    @abc.abstractmethod
    def _latent(self, x: np.ndarray) -> Latent:
        """The function's distribution at a block of checked rows."""

    @abc.abstractmethod
    def _sample(self, x: np.ndarray) -> np.ndarray:
        """`sample`, for checked rows."""

    @abc.abstractmethod
    def _mean(self, x: Any) -> jax.Array:
        """`mean_function`, for checked or traced rows."""

    @abc.abstractmethod
    def _record(self) -> Record:
        """What is stored, in the schema's words."""

    def _weights(self) -> dict[str, np.ndarray]:
        raise ValueError(
            f'A posterior of method="{self.method}" has no weights. Fit with "gibbs" or "nuts".'
        )

    def _stats(self) -> dict[str, np.ndarray]:
        """ArviZ's sample statistics."""
        return {}

    def _pointwise_log_likelihood(self) -> np.ndarray:
        """Each training row's, `(draws, rows)`. Its harmonic mean is the row's left-out density."""
        f = self._checked_sample(self._x)
        values = self.model.likelihood._log_density(self._y, f, self._parameters)
        return values.reshape(-1, len(self._y))

    def _leave_one_out(self) -> tuple[np.ndarray, float | None]:
        """Each training row's log density given the others, and the worst Pareto k behind them."""
        from .arviz_export import smoothed_weights

        with jax.enable_x64(True):
            pointwise = self._pointwise_log_likelihood().T
        log_weights, pareto_k = smoothed_weights(-pointwise)
        return np.asarray(scipy.special.logsumexp(log_weights + pointwise, -1)), float(
            pareto_k.max()
        )

    # What they share.

    def _as_inputs(self, x: Any) -> np.ndarray:
        return as_inputs(x, num_columns=self._x.shape[1])

    def _predict(self, x: np.ndarray) -> Prediction:
        return Prediction(self._predictive, x, self._floats_per_row)

    def _predictive(self, x: np.ndarray) -> Predictive:
        return self.model.likelihood._predictive(self._latent(x))

    def _checked_sample(self, x: np.ndarray) -> np.ndarray:
        require_pointwise(int(np.prod(self._draws_shape)), len(x))
        with jax.enable_x64(True):
            return self._sample(x)

    def _common_fields(self) -> dict[str, Any]:
        """The part of the record that every posterior has."""
        return {
            "model": self.model,
            "method": self.method,
            "diagnostics": self.diagnostics,
            "_x": self._x,
            "_y": self._y,
            "_seed": self._seed,
        }

    def _groups(self, weights: bool = False, shift: float = 0.0) -> dict[str, Any]:
        """ArviZ's groups, at the training rows, for targets `shift + y`."""
        from .arviz_export import Export, groups

        likelihood, parameters = self.model.likelihood, self._parameters
        f, y = shift + self._checked_sample(self._x), shift + self._y
        inferred = {name: parameters[name] for name in likelihood._priors}
        return groups(
            Export(
                method=self.method,
                x=self._x,
                y=y,
                f=f,
                draws=inferred | (self._weights_to_export() if weights else {}),
                constants=likelihood._fixed,
                stats=self._stats(),
                log_likelihood=likelihood._log_density(y, f, parameters),
                replicated=likelihood._simulate(f, parameters, self._rng("replicates")),
            )
        )

    def _weights_to_export(self) -> dict[str, np.ndarray]:
        return {}

    def _rng(self, purpose: str) -> np.random.Generator:
        """A generator set by the fit's seed alone, so that asking again changes nothing."""
        return np.random.default_rng([self._seed, _PURPOSES.index(purpose)])


_PURPOSES = ("parameters", "coordinates", "new rows", "replicates", "lost variance")
"""Append only: a stored posterior's draws depend on these places."""
