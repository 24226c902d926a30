"""A table's posterior as the limit GP's, for one kernel or for draws of kernels."""

import dataclasses
import functools
import math
import threading
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...models._likelihoods.base import Latent, Predictive
from ...models._likelihoods.point_mixture import NUM_POINTS
from .._posterior.prediction import Prediction
from .._posterior.schema import stored
from .._runtime.tasks import serial_blas
from .axes import Axes
from .boxed_gp import BoxedGP
from .evidence import Observations
from .partition import Partition
from .posterior import TablePosterior
from .product_kernel import ProductKernel

_MARGINAL_FLOATS = 2**22
"""So many marginals are computed in one pass over the boxes: 64 MB with their variances."""


@stored("Kernels")
class Kernels(NamedTuple):
    """The kernels that a posterior averages over. Their arrays lead with `(chains, kept)`."""

    axes: Axes
    hyperparameters: np.ndarray
    amplitudes: np.ndarray
    noise_stds: np.ndarray


@stored("Boxes")
class Boxes(NamedTuple):
    """The rest of a `BoxedGP`. With several kernels there is one box, and no anchor."""

    partition: Partition
    anchors: np.ndarray
    coordinates: np.ndarray
    roots: np.ndarray


@stored("GPTablePosterior")
@dataclasses.dataclass(frozen=True, eq=False)
class GPTablePosterior(TablePosterior):
    """What is fitted by default. Given a kernel, its draws are independent."""

    _shape: tuple[int, int] = dataclasses.field(repr=False)
    _kernels: Kernels = dataclasses.field(repr=False)
    _observations: Observations = dataclasses.field(repr=False)
    _boxes: Boxes = dataclasses.field(repr=False)

    @functools.cached_property
    def _gps(self) -> list[BoxedGP]:
        axes, *arrays = self._kernels
        gps = []
        for hyperparameters, amplitude, noise_std in zip(*map(np.concatenate, arrays), strict=True):
            kernel = ProductKernel(axes, hyperparameters, float(amplitude))
            noise = self._observations._replace(noise_std=noise_std).variances
            gps.append(BoxedGP(kernel, self._x, self._observations.targets, noise, *self._boxes))
        return gps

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
        if not self._observations.relative.any():
            return {}
        return {"noise_std": self._kernels.noise_stds.ravel()[self._kernel_of_draws]}

    @property
    def _draws_shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def _floats_per_row(self) -> int:
        return NUM_POINTS * len(self._observations.targets) // (4 if self._parameters else 1)

    def _weights(self) -> dict[str, np.ndarray]:
        raise ValueError("This fit is the limit GP, which has no cores. Give bond_dim to get them.")

    def _latent(self, x: np.ndarray) -> Latent:
        with serial_blas():
            found = np.array([gp.predict(x) for gp in self._gps]).swapaxes(0, 1)
        means, variances = found.reshape(2, len(self._gps), *self._table.response.latents, len(x))
        noise = {"noise_std": self._kernels.noise_stds.ravel()} if self._parameters else {}
        return Latent(means, variances, np.full((len(means), 1), 1 / len(means)), noise)

    def _predict(self, x: np.ndarray) -> Prediction:
        """A box is factorised once for many rows, so the marginals come in far longer blocks."""
        length = max(1, _MARGINAL_FLOATS // (len(self._gps) * len(self._observations.targets)))
        marginals = _Marginals(self, x, length)
        return Prediction(
            marginals.predictive, np.arange(len(x)), self._floats_per_row, self._as_targets
        )

    def _function_draws(self, x: np.ndarray) -> np.ndarray:
        rng, counts = (
            self._rng("new rows"),
            np.bincount(self._kernel_of_draws.ravel(), minlength=len(self._gps)),
        )
        f = np.concatenate(
            [gp.draw(x, count, rng) for gp, count in zip(self._gps, counts, strict=True) if count]
        )
        return f.reshape(*self._shape, *self._table.response.latents, len(x))

    def _mean(self, x: Any) -> jax.Array:
        partition, x, total = self._boxes.partition, jnp.asarray(x), 0.0
        for box, (lower, upper) in partition.limits(self._x.shape[1]).items():
            inside = ((x > lower) & (x <= upper)).all(1)
            for gp in self._gps:
                known, coefficients = gp.expansion(box)
                total += inside * (jnp.array(coefficients) @ gp.kernel.traced(known, x))
        return jnp.reshape(total / len(self._gps), (*self._table.response.latents, len(x)))


class _Marginals:
    """Keeps the latest long blocks of marginals, for the short blocks of a `Prediction`."""

    def __init__(self, posterior: GPTablePosterior, x: np.ndarray, length: int) -> None:
        self.response, self.x, self.length = posterior._table.response, x, length
        self._lock = threading.Lock()
        self._block = functools.lru_cache(2)(
            lambda start: posterior._latent(x[start : start + length])
        )

    def predictive(self, rows: np.ndarray) -> Predictive:
        blocks, places = np.divmod(rows, self.length)
        with self._lock:
            latents = {b: self._block(b * self.length) for b in np.unique(blocks).tolist()}
        parts = [[v[..., places[blocks == b]] for v in own[:2]] for b, own in latents.items()]
        means, variances = np.concatenate(parts, -1)
        latent = latents[blocks[0]]._replace(means=means, variances=variances)
        return self.response.predictive(latent, self.x[rows])
