"""The one interface of a fitted model."""

import abc
import dataclasses
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.special

from ...models._arrays import exact_products
from ...models._checks import as_inputs, by_names
from ...models._likelihoods.base import Likelihood
from ...models._likelihoods.forms import Latent, Predictive
from ...models._likelihoods.recorded import Record, as_exposure
from ...models._networks.base import Network
from ...models._tensor.spectra import bond_spectra
from .._gp.mixture import Generators
from .._runtime.memory import require_pointwise
from .._runtime.tasks import serial_blas
from .diagnostics import Diagnostics
from .prediction import Prediction
from .prior import PriorDraws
from .prior_predictive import prior_groups

_NO_RECORD = Record()


@dataclasses.dataclass(frozen=True, eq=False)
class Posterior(abc.ABC):
    """A fitted model, as `fit` returns it.

    Attributes:
        model: The network. A table's limit GP has none.
        method: `"gp"`, `"nuts"`, `"svi"`, `"gibbs"` or `"kernel"`; never `"auto"`. A table's chain
            that was fitted on minibatches has `"sgld"`.
        diagnostics: The convergence verdict and its figures.
    """

    model: Network
    method: str
    diagnostics: Diagnostics
    x: np.ndarray = dataclasses.field(repr=False)
    y: np.ndarray = dataclasses.field(repr=False)
    seed: int = dataclasses.field(repr=False)
    column_names: tuple[str, ...] | None = dataclasses.field(default=None, repr=False, kw_only=True)
    """Of the columns, if `fit` was given a data frame."""
    record: Record = dataclasses.field(default=_NO_RECORD, repr=False, kw_only=True)
    """The training rows' exposure and censoring."""

    @property
    def noise_std(self) -> Any:
        """Draws of the noise's standard deviation, `(chains, draws)`, or a number if it is fixed.

        For `Heteroscedastic` that is its typical size, and for `StudentT` its scale. Several
        outputs give a last axis.
        """
        likelihood = self.model.likelihood
        known = self.parameters | jax.tree.map(np.float64, likelihood.fixed_parameters)
        count = self.model.num_outputs
        found = []
        for ending in [f"_{k}" for k in range(count)] if count > 1 else [""]:
            names = known.keys() & {f"noise_std{ending}", f"noise_scale{ending}"}
            if not names:
                raise AttributeError(f"{type(likelihood).__name__} has no noise to add to f.")
            found.append(known[names.pop()])
        return np.stack(np.broadcast_arrays(*found), -1) if count > 1 else found[0]

    def predict(self, x: Any, *, exposure: Any = None) -> Prediction:
        """The predictive distribution at new rows. Memory is bounded for any number of them.

        After a fit with censoring, it describes the uncensored value. A table's mean and
        standard deviations then count only up to the end of follow-up.

        Args:
            exposure: Each row's, or one for all. A fit that had an exposure needs it.
        """
        return self.predict_with_exposure(self.read_inputs(x), exposure)

    def sample(self, x: Any) -> np.ndarray:
        """Joint draws of the latent function, `(chains, draws, rows)`.

        Under `Categorical` and `Hurdle`, or with several outputs, a last axis holds each function.
        """
        return self.model.rows_first(self._checked_sample(self.read_inputs(x)))

    def mean_function(self) -> Callable[[Any], jax.Array]:
        """The latent function's posterior mean, in JAX, from `(rows, columns)` to `(rows,)`.

        It serves `jax.grad`, `jit` and `vmap`, and works at the caller's precision.
        """
        return exact_products()(lambda x: self._mean(self.read_inputs(x)).T)

    def weights(self) -> dict[str, np.ndarray]:
        """Draws of the model's sample sites by name, each `(chains, draws, ...)`.

        The likelihood's are among them. They serve `model.apply(weights, x)` and
        `Predictive(model, weights, batch_ndims=2)`. The arrays are read-only.
        """
        draws = dict(self._weights())
        draws |= {name: self.parameters[name] for name in self._likelihood_at(1).inferred_names}
        return {name: np.broadcast_to(values, values.shape) for name, values in draws.items()}

    def cores(self) -> list[np.ndarray]:
        """Each site's core with its scale absorbed, `(chains, draws, left, features, right)`.

        Contracted with the sites' features, they give the chain's output. The hidden network's
        middle core has an axis for the hidden units before `left`. Under `Categorical`, an axis for
        the classes follows the draws, here and in `weights` and `bond_spectra`. With `share_cores`,
        only the weights that carry the label have that axis, and no spectrum has.
        """
        model: Any = self.model
        weights = self._weights()
        layout = self.model.layout(self.x.shape[1])
        if layout is None:
            raise ValueError(f"{type(model).__name__} has no chain of cores. Use weights().")
        return [
            core.swapaxes(-3, -2) for core in layout.whole_cores(weights, model.typical_amplitude)
        ]

    def features(self, x: Any) -> np.ndarray:
        """What each draw's cores are contracted with, `(chains, draws, rows, sites, features)`.

        A neural kernel's are its neurons' outputs, which differ from draw to draw. Any axis for
        classes follows the draws, as in `cores`.
        """
        x = self.read_inputs(x)
        weights = self._weights()
        num_columns = x.shape[1]
        require_pointwise(
            math.prod(self.draws_shape), len(x) * self.model.floats_per_row(num_columns)
        )
        with jax.enable_x64(True):
            found = np.moveaxis(self.model.site_features(weights, self.model.encode(x)), -1, -3)
        return np.broadcast_to(found, (found.shape[:-3] or self.draws_shape) + found.shape[-3:])

    def bond_spectra(self) -> list[np.ndarray]:
        """For each inner bond of an open chain, its singular values, `(chains, draws, bond)`.

        They are those of the whole tensor, cut at that bond, largest first. Unlike the cores they
        are identified. Values near 0 mean that the bond is wider than the function needs.
        """
        cores = self.cores()
        layout = self.model.layout(self.x.shape[1])
        if layout is None or layout.is_ring:
            raise ValueError('One bond does not cut a ring in two. Fit with boundary="open".')
        # The index of a hidden unit or of a label counts among the middle core's features.
        batch = 2 + (0 if self.model.has_label_leg else len(self.model.likelihood.latent_shape))
        cores = [np.moveaxis(core, -3, batch) for core in cores]
        return bond_spectra([c.reshape(*c.shape[: batch + 1], -1, c.shape[-1]) for c in cores])

    def to_arviz(self, *, weights: bool = False) -> Any:
        """Export to ArviZ: an `InferenceData` for ArviZ 0.x, and an `xarray.DataTree` for 1.x.

        A network's fit also has the groups `prior` and `prior_predictive`.

        Args:
            weights: Also export the weights, under their sites' names. They are not identified, so
                their R-hat means nothing.
        """
        from .arviz_export import wrap  # xarray is slow to import.

        return wrap(self.arviz_groups(weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, atomically, that `load` reads back. It holds the training rows."""
        from .netcdf import write  # xarray is slow to import.

        write(self, path)

    # What each kind of posterior provides.

    @property
    @abc.abstractmethod
    def parameters(self) -> dict[str, np.ndarray]:
        """Draws of the likelihood's parameters, each `(chains, draws)`."""

    @property
    @abc.abstractmethod
    def draws_shape(self) -> tuple[int, int]:
        """`(chains, draws)`."""

    @property
    @abc.abstractmethod
    def floats_per_row(self) -> int:
        """About how many numbers `marginals` takes for each row."""

    @abc.abstractmethod
    def marginals(self, x: np.ndarray) -> Latent:
        """The function's distribution at a block of checked rows."""

    @abc.abstractmethod
    def _sample(self, x: np.ndarray) -> np.ndarray:
        """`sample`, for checked rows."""

    @abc.abstractmethod
    def _mean(self, x: Any) -> jax.Array:
        """`mean_function`, for checked or traced rows."""

    @property
    def is_drawn(self) -> bool:
        """Whether the components of its `marginals` are draws, which have a Monte Carlo error."""
        return False

    def _weights(self) -> dict[str, np.ndarray]:
        raise ValueError(
            f'A posterior of method="{self.method}" has no weights. Fit with "gibbs" or "nuts".'
        )

    def sample_stats(self) -> dict[str, np.ndarray]:
        """ArviZ's sample statistics."""
        return {}

    def _pointwise_log_likelihood(self) -> np.ndarray:
        """Each training row's, `(draws, rows)`. Its harmonic mean is the row's left-out density."""
        f = self._checked_sample(self.x)
        values = self._likelihood_at().log_density(self.y, f, self.parameters)
        return values.reshape(-1, len(self.y))

    def left_out_densities(self) -> tuple[np.ndarray, float | None]:
        """Each training row's log density given the others, and the worst Pareto k behind them."""
        from .arviz_export import smoothed_weights

        with jax.enable_x64(True):
            pointwise = self._pointwise_log_likelihood().T
        log_weights, pareto_k = smoothed_weights(-pointwise)
        return np.asarray(scipy.special.logsumexp(log_weights + pointwise, -1)), float(
            pareto_k.max()
        )

    # What they share.

    def _likelihood_at(self, num_rows: int | None = None) -> Likelihood:
        """The likelihood of the training rows, or of the first few."""
        return self.record.select(slice(num_rows)).on(
            self.model.likelihood.at_rows(self.x[:num_rows])
        )

    @property
    def new_row_likelihood(self) -> Likelihood:
        """That of a new row."""
        return self.model.likelihood

    def predict_with_exposure(self, x: np.ndarray, exposure: Any) -> Prediction:
        if exposure is None and self.record.exposure is not None:
            raise ValueError(
                "This model was fitted with an exposure, so it needs one to predict. Give "
                "exposure=1 for the rate of one unit."
            )
        if exposure is not None and self.record.exposure is None:
            raise ValueError("This model was fitted without an exposure, so it takes none.")
        exposure = None if exposure is None else as_exposure(exposure, len(x))
        return self.predict_encoded(x).with_exposure(self.new_row_likelihood, exposure)

    def read_inputs(self, x: Any) -> np.ndarray:
        return as_inputs(by_names(x, self.column_names), num_columns=self.x.shape[1])

    def predict_encoded(self, x: np.ndarray) -> Prediction:
        return Prediction(self._predictive, x, self.floats_per_row, self.read_targets)

    def read_targets(self, y: Any, num_rows: int) -> np.ndarray:
        return self.model.likelihood.read_targets(y, num_rows)

    def _predictive(self, x: np.ndarray) -> Predictive:
        return self.model.likelihood.at_rows(x).predictive(self.marginals(x))

    def _checked_sample(self, x: np.ndarray) -> np.ndarray:
        num_draws = math.prod(self.draws_shape + self.new_row_likelihood.latent_shape)
        require_pointwise(num_draws, len(x))
        with jax.enable_x64(True):
            return self._sample(x)

    def arviz_groups(self, weights: bool = False, shift: float = 0.0) -> dict[str, Any]:
        """At the training rows, for targets `shift + y`."""
        from .arviz_export import data_groups, draw_groups, fit_groups

        y, f, log_likelihood, replicated = self._observed(shift)
        drawn, constants = self._exported_parameters()
        if weights:
            drawn |= self._weights_to_export()
        constants |= {n: ("row", v) for n, v in self.record._asdict().items() if v is not None}
        groups = draw_groups("posterior", f, drawn, replicated)
        groups |= fit_groups(log_likelihood, self.sample_stats())
        groups |= data_groups(self.x, y.astype(replicated.dtype), constants)
        rng = self._rng("prior")
        with jax.enable_x64(True), serial_blas():
            if prior := self._prior_draws(rng):
                groups |= prior_groups(prior, self._likelihood_at(), rng, shift)
        return {name: group.assign_attrs(method=self.method) for name, group in groups.items()}

    def _prior_draws(self, rng: np.random.Generator) -> PriorDraws | None:
        """At the training rows. None if the prior was tuned to them, or is too large to draw."""
        return None

    def _observed(self, shift: float) -> tuple[np.ndarray, ...]:
        """The targets, and for each draw the function, their log densities and replicates."""
        likelihood = self._likelihood_at()
        parameters = self.parameters
        f = shift + self._checked_sample(self.x)
        y = shift + self.y
        replicated = likelihood.simulate(f, parameters, self._rng("replicates"))
        return y, f, likelihood.log_density(y, f, parameters), replicated

    def _exported_parameters(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Those that are drawn, and those that are fixed."""
        likelihood = self._likelihood_at(1)
        return {
            name: self.parameters[name] for name in likelihood.inferred_names
        }, likelihood.fixed_parameters

    def _weights_to_export(self) -> dict[str, np.ndarray]:
        return {}

    def _generators(self) -> Generators:
        return Generators(self._rng("coordinates"), self._rng("new rows"))

    def _rng(self, purpose: str) -> np.random.Generator:
        """A generator set by the fit's seed alone, so that asking again changes nothing."""
        return np.random.default_rng([self.seed, _PURPOSES.index(purpose)])


_PURPOSES = ("parameters", "coordinates", "new rows", "replicates", "lost variance", "prior")
"""Append only: a stored posterior's draws depend on these places."""
