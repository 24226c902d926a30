"""The posterior density of a table's kernel and noise, and its maximum."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy.optimize

from .._posterior.schema import stored
from .._runtime.linalg import ROUNDING, log_marginal_likelihood
from .._runtime.tasks import raise_if_cancelled, run_tasks
from .axes import Axes
from .kernel_gradient import kernel_gradient
from .product_kernel import (
    APARTNESS,
    CONSTANT,
    GROWTH,
    LENGTHSCALE,
    ROUGHNESS,
    WARP,
    ProductKernel,
)

_BOUNDS = np.array([[-6, 9], [-24, 3], [-5, 5], [-12, 12], [-12, 4], [-8, 8]], float)
"""Past these limits a site's hyperparameter no longer changes its kernel."""
_SCALE_BOUNDS = np.log([[1e-3, 1e3], [1e-7, 30]])
"""Of the amplitude and the noise."""
_SHARED_SPREADS = np.array([1.0, 3.0, 0.0, 0.0, 0.0, 0.0])
"""All the sites may be smoother or rougher together, at the prior cost of one."""
_USUAL_SPAN = 5.0
"""Of a column's range, in its standard deviations."""
_CLASS_AMPLITUDE = 3.0
"""The prior's centre for log odds, which must span several units to tell classes apart."""
_CLASS_WORTH = 0.1
"""A row's class says about this much of what a number would say about the kernel."""
_ROWS_PER_SITE = 10
_SHRINKING = np.array([0.75, 2, 2, 2, 2, 2])
"""With fewer rows for each site, the spreads shrink as these powers: least for the lengthscale."""
_STEPS = np.array([0.5, 2, 1, 1, 2, 0.5])
"""L-BFGS needs far fewer steps when every direction has a like curvature."""
_SINGLE_PRECISION = (1e-3, 1e-5)
"""With more noise variance than these shares of the kernel's, float32 serves the kernel's factors,
and the gradient's sums."""


@stored("Observations")
class Observations(NamedTuple):
    """A normal stand-in for each row's likelihood. The arrays are `(functions, rows)`."""

    targets: np.ndarray
    noise_std: float
    relative: np.ndarray
    """Each row's variance is `noise_std**2 * relative + fixed`."""
    fixed: np.ndarray

    @property
    def variances(self) -> np.ndarray:
        return self.noise_std**2 * self.relative + self.fixed

    def select(self, rows: np.ndarray) -> "Observations":
        targets, noise_std, relative, fixed = self
        return Observations(targets[:, rows], noise_std, relative[:, rows], fixed[:, rows])


class Prior(NamedTuple):
    """Weak normal priors on the sites' hyperparameters, each `(sites, 6)`. No spread fixes one."""

    centres: np.ndarray
    spreads: np.ndarray
    log_amplitude: float = 0.0
    """The centre for the amplitude."""
    infers_noise: bool = True

    @classmethod
    def of(
        cls,
        axes: Axes,
        x: np.ndarray,
        lengthscales: Sequence[float | None],
        warp: bool,
        classes: bool = False,
    ) -> Self:
        count = x.shape[1]
        # In this many dimensions, a typical pair of rows then has a correlation of 1 / e.
        centres = np.tile([np.log(count) / 2, -4, 0, 0, -4, 0], (count, 1))
        spreads = np.tile([1.5, 3.0, 1.0, 0.0, 2.0, 2 / count**0.5], (count, 1))
        if warp:  # A column without skew is barely warped.
            centres[:, WARP] = axes.straightening_warps(len(x)) / 2
            spreads[:, WARP] = 0.5 + abs(centres[:, WARP])
        # A sparse column's rare values lie many standard deviations out, but need not say more.
        ends = axes.positions(axes.unit(axes.probes), centres[:, WARP])[:, [0, -1]]
        spans = np.where(axes.categorical, 0, np.ptp(ends, axis=1))
        centres[:, LENGTHSCALE] += np.log(np.maximum(spans / _USUAL_SPAN, 1))
        # Where all distances are alike, the lengthscale says everything.
        alike = axes.categorical | [len(np.unique(v[~np.isnan(v)])) < 3 for v in x.T]
        centres[alike, ROUGHNESS], spreads[alike, ROUGHNESS:APARTNESS] = _BOUNDS[ROUGHNESS, 0], 0
        spreads[axes.categorical & (axes.probes[-1] > 1), GROWTH] = 0  # These have no order.
        spreads[~np.isnan(x).any(0), APARTNESS] = 0
        # Few rows for each site cannot tell the sites apart, which are then held together.
        worth = len(x) * (_CLASS_WORTH if classes else 1)
        spreads *= min(1, worth / (_ROWS_PER_SITE * count)) ** _SHRINKING
        for site, lengthscale in enumerate(lengthscales):
            if lengthscale is not None:
                centres[site, LENGTHSCALE], spreads[site, LENGTHSCALE] = np.log(lengthscale), 0
        return cls(centres, spreads, np.log(_CLASS_AMPLITUDE) if classes else 0.0)

    def starts(self, axes: Axes) -> list[tuple[ProductKernel, float]]:
        """Kernels and noises to search from, since each reading of the rows has its own optimum.

        One is smooth, wavy and noisy; one is rough and precise; and one is all but linear.
        """
        count, found = len(self.centres), []
        for change, amplitude, noise in (
            ([-2 / count**0.5, -3, 0], 1, 0.3),
            ([0, 2, -1], 1, 0.02),
            ([2.5, -10, 0], 12, 0.3),
        ):
            hyperparameters = self.centres + (self.spreads > 0) * [*change, 0, 0, 0]
            found.append(
                (
                    ProductKernel(axes, hyperparameters, amplitude * np.exp(self.log_amplitude)),
                    noise,
                )
            )
        return found

    def only(self, free: np.ndarray, kernel: ProductKernel) -> Self:
        """With the hyperparameters outside this mask fixed at the kernel's."""
        return self._replace(
            centres=np.where(free, self.centres, kernel.hyperparameters),
            spreads=self.spreads * free,
        )

    def log_density(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """With its gradient. The amplitude is log-normal, and the noise half-normal."""
        free = self.spreads > 0
        precisions = free / np.where(free, self.spreads, 1) ** 2
        offsets, shared = point[:-2].reshape(free.shape) - self.centres, _SHARED_SPREADS**2
        common = shared * (precisions * offsets).sum(0) / (1 + shared * precisions.sum(0))
        pulls = precisions * (offsets - common)
        score, noise = (point[-2] - self.log_amplitude) / 1.5, np.exp(2 * point[-1])
        value = point[-1] - ((pulls * offsets).sum() + score**2 + noise) / 2
        return float(value), np.r_[-pulls.ravel(), -score / 1.5, 1 - noise]


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """The GP's marginal likelihood, summed over blocks of rows, times the prior.

    A point holds the free ones among the hyperparameters, the log amplitude and the log noise.
    """

    kernel: ProductKernel
    x: np.ndarray
    observations: Observations
    blocks: Sequence[np.ndarray]
    prior: Prior

    @functools.cached_property
    def _free(self) -> np.ndarray:
        return np.r_[self.prior.spreads.ravel() > 0, True, self.prior.infers_noise]

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        scales = [self.kernel.amplitude, self.observations.noise_std]
        return np.r_[self.kernel.hyperparameters.ravel(), np.log(scales)]

    @functools.cached_property
    def _parts(self) -> list[tuple[np.ndarray, Observations]]:
        return [(self.kernel.units(self.x[b]), self.observations.select(b)) for b in self.blocks]

    @property
    def point(self) -> np.ndarray:
        return self._whole[self._free]

    @property
    def bounds(self) -> np.ndarray:
        return np.r_[np.tile(_BOUNDS, (self.x.shape[1], 1)), _SCALE_BOUNDS][self._free]

    @property
    def spreads(self) -> np.ndarray:
        """About the prior's standard deviations."""
        return np.r_[self.prior.spreads.ravel(), 1.5, 1.5][self._free]

    def unpack(self, point: np.ndarray) -> tuple[ProductKernel, float]:
        """The kernel and the noise."""
        whole = self._filled(point)
        amplitude, noise = np.exp(whole[-2:]).tolist()
        kernel = ProductKernel(self.kernel.axes, whole[:-2].reshape(-1, 6), amplitude)
        return kernel, noise if self.prior.infers_noise else self.observations.noise_std

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density, and its gradient."""
        raise_if_cancelled()
        value, gradient = self.prior.log_density(self._filled(point))
        task = functools.partial(_block_evidence, *self.unpack(point))
        for more, slopes in (
            run_tasks(task, self._parts) if self._parts[1:] else map(task, self._parts)
        ):
            value, gradient = value + more, gradient + slopes
        return value, gradient[self._free]

    def maximise(self, most_steps: int) -> tuple[ProductKernel, float, float]:
        """The kernel, the noise and their log density, after some steps of L-BFGS."""
        units = np.r_[np.tile(_STEPS, self.x.shape[1]), 0.5, 0.3][self._free]
        start = np.clip(self.point, *self.bounds.T) / units
        first = self(start * units)
        # Within bounds, the first step is the whole gradient. From a corner where the loss is
        # vast, the line search would come back with a step that is lost in rounding, and give up.
        size = max(1.0, float(np.linalg.norm(first[1] * units)))

        def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = first if np.array_equal(scaled, start) else self(scaled * units)
            return -value / size, -gradient * units / size

        result = scipy.optimize.minimize(
            loss,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=self.bounds / units[:, None],
            options={"maxfun": most_steps, "ftol": 1e-7, "gtol": 0.2 / size, "maxcor": 60},
        )
        return *self.unpack(result.x * units), -float(result.fun) * size

    def _filled(self, point: np.ndarray) -> np.ndarray:
        whole = self._whole.copy()
        whole[self._free] = point
        return whole


def _block_evidence(
    kernel: ProductKernel, noise_std: float, part: tuple[np.ndarray, Observations]
) -> tuple[float, np.ndarray]:
    units, observations = part
    observations = observations._replace(noise_std=noise_std)
    located = kernel.place(units)
    share = (observations.variances / kernel.variances(located)).min()
    dtypes = [np.float32 if share > least else np.float64 for least in _SINGLE_PRECISION]
    matrix = kernel.among(located, dtypes[0])
    value, by_matrix, by_noise = 0.0, np.zeros(matrix.shape), 0.0
    nugget = ROUNDING * len(matrix)
    rows = zip(observations.targets, observations.variances, observations.relative, strict=True)
    for targets, variances, relative in rows:
        covariance = matrix.copy()
        covariance.flat[:: len(matrix) + 1] += variances + nugget * matrix.diagonal()
        more, slopes = log_marginal_likelihood(covariance, targets)
        value, by_noise = value + more, by_noise + 2 * noise_std**2 * slopes.diagonal() @ relative
        by_matrix += slopes
    by_matrix.flat[:: len(matrix) + 1] *= 1 + nugget
    matrix -= CONSTANT
    matrix *= by_matrix
    by_amplitude = 2 * matrix.sum()
    by_sites = kernel_gradient(kernel, units, matrix, dtypes[1])
    return value, np.r_[by_sites.ravel(), by_amplitude, by_noise]
