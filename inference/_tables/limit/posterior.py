"""A table's posterior as the limit GP's, for one kernel or for draws of kernels."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ....models._likelihoods.averages.point_mixture import NUM_POINTS
from ....models._likelihoods.forms import Latent, Normals
from ..._gp.mixture import Mixture
from ..._gp.sparse import Blocks, SparseGP
from ..._posterior.prediction import Prediction
from ..._posterior.schema import POSTERIOR_FIELDS, stored
from ..._runtime.memory import require_gp_size
from ..kernel.axes import Axes
from ..kernel.definition import OFF, Hyperparameters, covariance
from ..kernel.population import AVERAGE, PopulationKernel
from ..kernel.prior import KernelPrior
from ..kernel.product import ProductKernel
from ..posterior import TablePosterior
from ..preparation.groups import are_new
from .fit import Fit

NO_NETWORK: Any = None
"""The `model` of a table's limit."""
_NUM_IMPUTATIONS = 16
"""Of a missing value, in a column that never lacked one in training."""
_MARGINAL_FLOATS = 2**22
"""So many marginals are computed in one pass over the blocks: 64 MB with their variances."""


@stored("KernelDraws", "axes", "hyperparameters", "amplitudes", "parameters", "sites")
class Kernels(NamedTuple):
    """The kernels that a posterior averages over. Each array leads with an axis for them."""

    axes: Axes
    hyperparameters: Hyperparameters
    amplitudes: np.ndarray
    parameters: dict[str, np.ndarray]
    """The likelihood's."""
    pseudo: Normals
    """EP's pseudo-observations."""

    @classmethod
    def of(cls, fits: Sequence[Fit], order: np.ndarray) -> Self:
        """With the rows in this order."""
        kernels = [fit.kernel for fit in fits]
        names = fits[0].observed.parameters
        return cls(
            kernels[0].axes,
            Hyperparameters(*np.swapaxes([kernel.hyperparameters for kernel in kernels], 0, 1)),
            np.array([kernel.amplitude for kernel in kernels]),
            {name: np.array([fit.observed.parameters[name] for fit in fits]) for name in names},
            Normals(*np.swapaxes([fit.pseudo.select(order) for fit in fits], 0, 1)),
        )


@stored(
    "LimitTablePosterior", *POSTERIOR_FIELDS, "_table", "_shape", "_kernels", "_blocks", "_prior"
)
@dataclasses.dataclass(frozen=True, eq=False)
class GPTablePosterior(TablePosterior):
    """The limit, where no finite chain beats it. Given a kernel, its draws are independent."""

    shape: tuple[int, int] = dataclasses.field(repr=False)
    kernels: Kernels = dataclasses.field(repr=False)
    blocks: Blocks = dataclasses.field(repr=False)
    """With several kernels there is one block, and no inducing row."""
    kernel_prior: KernelPrior | None = dataclasses.field(repr=False)
    """Files of format 2 have none."""

    @functools.cached_property
    def gps(self) -> list[SparseGP]:
        axes, hyperparameters, amplitudes, _, pseudo = self.kernels
        each = zip(np.swapaxes(hyperparameters, 0, 1), amplitudes.tolist(), *pseudo, strict=True)
        return [
            SparseGP(
                ProductKernel(axes, Hyperparameters(*own), amplitude),
                self.x,
                means,
                noise,
                *self.blocks,
            )
            for own, amplitude, means, noise in each
        ]

    @functools.cached_property
    def mixture(self) -> Mixture:
        """The function, before any allowance for a value that is missing for the first time."""
        weights = np.full(len(self.gps), 1 / len(self.gps))
        return Mixture(self.gps, weights, self.table.likelihood, self.kernels.parameters)

    @property
    def _kernel_of_draws(self) -> np.ndarray:
        """`(chains, draws)`. Each kernel serves a stretch of its chain's draws."""
        places = np.arange(math.prod(self.shape)) * len(self.gps) // math.prod(self.shape)
        return places.reshape(self.shape)

    @property
    def bond_dim(self) -> float:
        return math.inf

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        return {n: values[self._kernel_of_draws] for n, values in self.kernels.parameters.items()}

    @property
    def draws_shape(self) -> tuple[int, int]:
        return self.shape

    @property
    def floats_per_row(self) -> int:
        return NUM_POINTS * math.prod(self.table.likelihood.latent_shape)

    def _weights(self) -> dict[str, np.ndarray]:
        raise ValueError("This fit is the limit GP, which has no cores. Give bond_dim to get them.")

    def marginals(self, x: np.ndarray) -> Latent:
        """Where a column lacks a value for the first time, the variance is over its own values."""
        latent = self.mixture.marginals(x)
        unknown = self._first_missing(x)
        if (rows := np.flatnonzero(unknown.any(1))).size:
            probes = self.kernels.axes.probes[1:-1]
            rng = np.random.default_rng(0)
            stride = len(probes) // _NUM_IMPUTATIONS
            imputations = rng.permuted(probes[stride // 2 :: stride], axis=0)
            filled = (
                self.mixture.marginals(np.where(unknown[rows], v, x[rows])) for v in imputations
            )
            squares = (f.variances + (f.means - latent.means[..., rows]) ** 2 for f in filled)
            latent.variances[..., rows] = sum(squares) / len(imputations)
        return latent

    def latent_mean(self, x: np.ndarray) -> np.ndarray:
        return np.mean([gp.means(x)[0] for gp in self.gps], 0)

    def _first_missing(self, x: np.ndarray) -> np.ndarray:
        return np.isnan(x) & (self.kernels.hyperparameters.apartness[0] <= OFF)

    def predict_encoded(self, x: np.ndarray) -> Prediction:
        return self.predict_in_stretches(x, self._observing, self)

    def predict_in_stretches(
        self, x: np.ndarray, observing: Callable, of: TablePosterior
    ) -> Prediction:
        """A block is factorised once for many rows, so the marginals come in long stretches."""
        length = max(1, _MARGINAL_FLOATS // self.kernels.pseudo.means[..., 0].size)
        marginals = _Marginals(self, x, length)
        return Prediction(
            lambda rows: observing(marginals.at(rows), x[rows]),
            np.arange(len(x)),
            of.floats_per_row,
            of.read_targets,
        )

    def function_draws(self, x: np.ndarray) -> np.ndarray:
        f = self.mixture.draw(x, self._kernel_of_draws, self._generators())
        if (rows := self._first_missing(x).any(1)).any():
            mean, variance, _ = self.mixture.marginals(x[rows]).pooled()
            f[..., rows] = mean + (f[..., rows] - mean) * np.sqrt(
                self.marginals(x[rows]).pooled()[1] / variance
            )
        return f

    def population_draws(self, x: np.ndarray) -> Normals:
        is_new = are_new(x, self.columns)
        if not is_new.any():
            return super().population_draws(x)
        x = np.where(is_new, AVERAGE, x)
        gps = []
        variances = []
        for gp in self.gps:
            own: Any = gp.kernel
            kernel = PopulationKernel(own.axes, own.hyperparameters, own.amplitude)
            gps.append(dataclasses.replace(gp, kernel=kernel))
            variances.append(kernel.own_variances(x))
        mixture = dataclasses.replace(self.mixture, solvers=gps)
        f = mixture.draw(x, self._kernel_of_draws, self._generators())
        shape = (*self.shape, *[1] * len(self.table.likelihood.latent_shape), len(x))
        return Normals(f, np.array(variances)[self._kernel_of_draws].reshape(shape))

    def traced(self, x: Any) -> tuple[jax.Array, jax.Array]:
        means, variances = jnp.array([gp.traced(x) for gp in self.gps]).swapaxes(0, 1)
        shape = (*self.table.likelihood.latent_shape, len(x))
        return means.mean(0).reshape(shape), (means.var(0) + variances.mean(0)).reshape(shape)

    def numpyro_model(self) -> Callable[..., None]:
        if self.kernel_prior is None:
            raise ValueError("A file of format 2 holds no prior. Fit again to get a NumPyro model.")
        return super().numpyro_model()

    def _prior_function(self, x: np.ndarray) -> jax.Array:
        """The GP at these rows, as a root of its kernel matrix times standard normal numbers."""
        assert self.kernel_prior is not None
        require_gp_size(len(x), "The NumPyro model forms the whole kernel matrix.")
        kernel = (self.kernel_prior.axes, *self.kernel_prior.sample())
        shape = (*self.table.likelihood.latent_shape, len(x))
        white = numpyro.sample("white", dist.Normal().expand(shape).to_event())
        return _colour(white, covariance(*kernel, x, x), covariance(*kernel, None, x))


@jax.jit
def _colour(white: Any, between: jax.Array, variances: jax.Array) -> jax.Array:
    jitter = 10 * len(variances) * jnp.finfo(variances.dtype).eps
    matrix = jnp.where(jnp.eye(len(variances)), (1 + jitter) * variances, between)
    return white @ jnp.linalg.cholesky(matrix).T


class _Marginals:
    """Keeps the latest long stretches of marginals, for the short ones of a `Prediction`."""

    def __init__(self, posterior: GPTablePosterior, x: np.ndarray, length: int) -> None:
        self.posterior = posterior
        self.x = x
        self.length = length
        self._lock = threading.Lock()
        self._block = functools.lru_cache(2)(
            lambda start: posterior.marginals(x[start : start + length])
        )

    def at(self, rows: np.ndarray) -> Latent:
        blocks, places = np.divmod(rows, self.length)
        with self._lock:
            latents = {b: self._block(b * self.length) for b in np.unique(blocks).tolist()}
        parts = [[v[..., places[blocks == b]] for v in own[:2]] for b, own in latents.items()]
        means, variances = np.concatenate(parts, -1)
        return latents[blocks[0]]._replace(means=means, variances=variances)
