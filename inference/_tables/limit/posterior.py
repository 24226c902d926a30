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

from ....models._kernels.axes import Axes
from ....models._kernels.definition import OFF, Hyperparameters, covariance
from ....models._kernels.prior import KernelPrior
from ....models._kernels.product import ProductKernel
from ....models._likelihoods.base import Latent, Normals
from ....models._likelihoods.point_mixture import NUM_POINTS
from ..._gp.sparse import Blocks, SparseGP
from ..._posterior.prediction import Prediction
from ..._posterior.schema import stored
from ..._runtime.memory import require_gp_size
from ..._runtime.tasks import serial_blas
from ..posterior import TablePosterior
from .fit import Fit

_NUM_IMPUTATIONS = 16
"""Of a missing value, in a column that never lacked one in training."""
_MARGINAL_FLOATS = 2**22
"""So many marginals are computed in one pass over the blocks: 64 MB with their variances."""


@stored("KernelDraws")
class Kernels(NamedTuple):
    """The kernels that a posterior averages over. Each array leads with an axis for them."""

    axes: Axes
    hyperparameters: Hyperparameters
    amplitudes: np.ndarray
    parameters: dict[str, np.ndarray]
    """The likelihood's."""
    sites: Normals

    @classmethod
    def of(cls, fits: Sequence[Fit], order: np.ndarray) -> Self:
        """With the rows in this order."""
        kernels, names = [fit.kernel for fit in fits], fits[0].observed.parameters
        return cls(
            kernels[0].axes,
            Hyperparameters(*np.swapaxes([kernel.hyperparameters for kernel in kernels], 0, 1)),
            np.array([kernel.amplitude for kernel in kernels]),
            {name: np.array([fit.observed.parameters[name] for fit in fits]) for name in names},
            Normals(*np.swapaxes([fit.sites.select(order) for fit in fits], 0, 1)),
        )


@stored("LimitTablePosterior")
@dataclasses.dataclass(frozen=True, eq=False)
class GPTablePosterior(TablePosterior):
    """The limit, where no finite chain beats it. Given a kernel, its draws are independent."""

    _shape: tuple[int, int] = dataclasses.field(repr=False)
    _kernels: Kernels = dataclasses.field(repr=False)
    _blocks: Blocks = dataclasses.field(repr=False)
    """With several kernels there is one block, and no inducing row."""
    _prior: KernelPrior | None = dataclasses.field(repr=False)
    """Files of format 2 have none."""

    @functools.cached_property
    def _gps(self) -> list[SparseGP]:
        axes, hyperparameters, amplitudes, _, sites = self._kernels
        each = zip(np.swapaxes(hyperparameters, 0, 1), amplitudes.tolist(), *sites, strict=True)
        return [
            SparseGP(
                ProductKernel(axes, Hyperparameters(*own), amplitude),
                self._x,
                means,
                noise,
                *self._blocks,
            )
            for own, amplitude, means, noise in each
        ]

    @property
    def _kernel_of_draws(self) -> np.ndarray:
        """`(chains, draws)`. Each kernel serves a stretch of its chain's draws."""
        places = np.arange(math.prod(self._shape)) * len(self._gps) // math.prod(self._shape)
        return places.reshape(self._shape)

    @property
    def _bond_dim(self) -> int:
        """The GP's mean is a chain with diagonal cores, which has an entry for each row."""
        return len(self._x)

    @property
    def _parameters(self) -> dict[str, np.ndarray]:
        return {n: values[self._kernel_of_draws] for n, values in self._kernels.parameters.items()}

    @property
    def _draws_shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def _floats_per_row(self) -> int:
        return NUM_POINTS * math.prod(self._table.likelihood._latents)

    def _weights(self) -> dict[str, np.ndarray]:
        raise ValueError("This fit is the limit GP, which has no cores. Give bond_dim to get them.")

    def _latent(self, x: np.ndarray) -> Latent:
        """Where a column lacks a value for the first time, the variance is over its own values."""
        latent, unknown = self._conditional(x), self._first_missing(x)
        if (rows := np.flatnonzero(unknown.any(1))).size:
            probes, rng = self._kernels.axes.probes[1:-1], np.random.default_rng(0)
            stride = len(probes) // _NUM_IMPUTATIONS
            imputations = rng.permuted(probes[stride // 2 :: stride], axis=0)
            filled = (self._conditional(np.where(unknown[rows], v, x[rows])) for v in imputations)
            squares = (f.variances + (f.means - latent.means[..., rows]) ** 2 for f in filled)
            latent.variances[..., rows] = sum(squares) / len(imputations)
        return latent

    def _latent_mean(self, x: np.ndarray) -> np.ndarray:
        return np.mean([gp.means(x)[0] for gp in self._gps], 0)

    def _first_missing(self, x: np.ndarray) -> np.ndarray:
        return np.isnan(x) & (self._kernels.hyperparameters.apartness[0] <= OFF)

    def _conditional(self, x: np.ndarray) -> Latent:
        with serial_blas():
            found = np.array([gp.predict(x) for gp in self._gps]).swapaxes(0, 1)
        means, variances = found.reshape(
            2, len(self._gps), *self._table.likelihood._latents, len(x)
        )
        weights = np.full((len(means), 1), 1 / len(means))
        return Latent(means, variances, weights, self._kernels.parameters)

    def _predict(self, x: np.ndarray) -> Prediction:
        return self._in_stretches(x, self._observing, self)

    def _in_stretches(self, x: np.ndarray, observing: Callable, of: TablePosterior) -> Prediction:
        """A block is factorised once for many rows, so the marginals come in long stretches."""
        length = max(1, _MARGINAL_FLOATS // self._kernels.sites.means[..., 0].size)
        marginals = _Marginals(self, x, length)
        return Prediction(
            lambda rows: observing(marginals.at(rows), x[rows]),
            np.arange(len(x)),
            of._floats_per_row,
            of._as_targets,
        )

    def _function_draws(self, x: np.ndarray) -> np.ndarray:
        rng, counts = (
            self._rng("new rows"),
            np.bincount(self._kernel_of_draws.ravel(), minlength=len(self._gps)),
        )
        f = np.concatenate(
            [gp.draw(x, count, rng) for gp, count in zip(self._gps, counts, strict=True) if count]
        )
        f = f.reshape(*self._shape, *self._table.likelihood._latents, len(x))
        if (rows := self._first_missing(x).any(1)).any():
            mean, variance, _ = self._conditional(x[rows]).pooled()
            f[..., rows] = mean + (f[..., rows] - mean) * np.sqrt(
                self._latent(x[rows]).pooled()[1] / variance
            )
        return f

    def _traced(self, x: Any) -> tuple[jax.Array, jax.Array]:
        means, variances = jnp.array([gp.traced(x) for gp in self._gps]).swapaxes(0, 1)
        shape = (*self._table.likelihood._latents, len(x))
        return means.mean(0).reshape(shape), (means.var(0) + variances.mean(0)).reshape(shape)

    def numpyro_model(self) -> Callable[..., None]:
        if self._prior is None:
            raise ValueError("A file of format 2 holds no prior. Fit again to get a NumPyro model.")
        return super().numpyro_model()

    def _prior_function(self, x: np.ndarray) -> jax.Array:
        """The GP at these rows, as a root of its kernel matrix times standard normal numbers."""
        assert self._prior is not None
        require_gp_size(len(x), "The NumPyro model forms the whole kernel matrix.")
        kernel = (self._prior.axes, *self._prior.sample())
        shape = (*self._table.likelihood._latents, len(x))
        white = numpyro.sample("white", dist.Normal().expand(shape).to_event())
        return _coloured(white, covariance(*kernel, x, x), covariance(*kernel, None, x))


@jax.jit
def _coloured(white: Any, between: jax.Array, variances: jax.Array) -> jax.Array:
    jitter = 10 * len(variances) * jnp.finfo(variances.dtype).eps
    matrix = jnp.where(jnp.eye(len(variances)), (1 + jitter) * variances, between)
    return white @ jnp.linalg.cholesky(matrix).T


class _Marginals:
    """Keeps the latest long stretches of marginals, for the short ones of a `Prediction`."""

    def __init__(self, posterior: GPTablePosterior, x: np.ndarray, length: int) -> None:
        self.posterior, self.x, self.length = posterior, x, length
        self._lock = threading.Lock()
        self._block = functools.lru_cache(2)(
            lambda start: posterior._latent(x[start : start + length])
        )

    def at(self, rows: np.ndarray) -> Latent:
        blocks, places = np.divmod(rows, self.length)
        with self._lock:
            latents = {b: self._block(b * self.length) for b in np.unique(blocks).tolist()}
        parts = [[v[..., places[blocks == b]] for v in own[:2]] for b, own in latents.items()]
        means, variances = np.concatenate(parts, -1)
        return latents[blocks[0]]._replace(means=means, variances=variances)
