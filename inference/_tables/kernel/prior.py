"""The prior on a table's kernel, as NumPyro sites and as a fast density on one vector."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.special

from ....models._arrays import Array
from ..._posterior.schema import stored
from .axes import Axes
from .definition import OFF, Hyperparameters
from .gradient import kernel_gradient
from .product import ProductKernel

_DEGREES = 3.0
"""The prior's tails are Student's, so that a few sites can be far from the rest."""
_SHARED_SPREADS = np.array(Hyperparameters(1.5, 3.0, 0.0, 0.0, 0.0, 0.0, 2.0))
"""The prior on a shift of all the sites together."""
_AMPLITUDE_SPREAD = 2.0
"""The prior on the amplitude's log."""
_USUAL_SPAN = 5.0
"""A column whose range has more standard deviations gets a longer lengthscale in the prior."""
_GROUP_SIZE, _FIXED_SIZE = 0.5, 2.0
"""In the target's standard deviations or in log odds: the prior's centre for the groups' levels,
and the size of all fixed effects together, which is held so that a treatment is not shrunk away."""
_FEW_LEVELS = 12
"""More categories than this show their own spread."""
ROWS_PER_SITE = 10
"""With fewer rows for each site, the prior holds the sites closer together."""
_BOUNDS = Hyperparameters((-6, 9), (-24, 3), (-5, 5), (-12, 12), (-12, 4), (-8, 8), (-16, 5))
"""Past these limits a hyperparameter no longer changes the kernel."""
_STEPS = Hyperparameters(0.5, 2.0, 1.0, 1.0, 2.0, 0.5, 2.0)
"""The sizes of a like change in each kind, which L-BFGS needs to take few steps."""
_SINGLE_PRECISION = (1e-3, 1e-5)
"""With more noise variance than these shares of the kernel's, float32 serves the kernel's factors,
and the gradient's sums."""


@stored("KernelPrior", "axes", "centres", "spreads", "log_scale")
@dataclasses.dataclass(frozen=True, eq=False)
class KernelPrior:
    """Each hyperparameter is `centre + its kind's shared shift + spread * t`.

    One whose spread is 0 is held at its centre. A point lists the others, then the shifts, then the
    log of the amplitude.
    """

    axes: Axes
    centres: Hyperparameters
    spreads: Hyperparameters
    log_scale: float = 0.0
    """The centre for the log of the amplitude."""

    @classmethod
    def of(
        cls,
        axes: Axes,
        x: np.ndarray,
        lengthscales: Sequence[float | None],
        *,
        warp: bool = True,
        trends: np.ndarray | bool = True,
        num_informative: float | None = None,
        scale: float = 1.0,
        groups: np.ndarray | bool = False,
    ) -> Self:
        """The default prior for the rows `x`.

        Args:
            lengthscales: Each site's, where it is to be held fixed.
            trends: Which sites may have a linear trend.
            num_informative: The rows that say something about the function, if not all do.
            scale: The function's usual size.
            groups: Which sites read groups. With any, this is a mixed model: the other sites'
                trends, and the levels of those with few categories, are its fixed effects.
        """
        count = x.shape[1]
        ones = np.ones(x.shape[1])
        warps = axes.straightening_warps(len(x)) / 2 * warp
        # A sparse column's rare values lie many standard deviations out, but need not say more.
        ends = axes.positions(axes.unit(axes.probes), warps)[:, [0, -1]]
        spans = np.where(axes.categorical, 0, np.ptp(ends, axis=1))
        # In this many dimensions, a typical pair of rows then has a correlation of 1 / e.
        usual = np.log(count) / 2 + np.log(np.maximum(spans / _USUAL_SPAN, 1))
        given = np.log([np.nan if value is None else value for value in lengthscales])
        # Where all distances are alike, the lengthscale says everything.
        varied = ~axes.categorical & [len(np.unique(v[~np.isnan(v)])) > 2 for v in x.T]
        lacking = np.isnan(x).any(0)
        trends = trends & np.isnan(given)
        has_many = axes.categorical & [len(np.unique(v)) > _FEW_LEVELS for v in x.T]
        is_fixed = np.any(groups) & ~(groups | has_many)
        trend = np.where(groups, np.log(_GROUP_SIZE), np.log(scale) - 2 - np.log(count) / 2)
        trend = np.where(is_fixed, np.log(_FIXED_SIZE / count**0.5), trend)
        centres = Hyperparameters(
            lengthscale=np.where(np.isnan(given), usual, given),
            roughness=np.where(varied, -4.0, OFF),
            rough_lengthscale=0 * ones,
            warp=warps,
            apartness=np.where(lacking, -4.0, OFF),
            growth=0 * ones,
            trend=np.where(trends, trend, OFF),
        )
        share = min(1, (num_informative or len(x)) / (ROWS_PER_SITE * count))
        spreads = Hyperparameters(
            lengthscale=1.5 * np.isnan(given) * share,
            roughness=2.0 * varied * share**2,
            rough_lengthscale=0.8 * varied * share**2,
            warp=(0.4 + abs(warps)) * varied * warp * share**2,
            apartness=1.6 * lacking * share**2,
            growth=0 * ones,
            trend=1.0 * trends * ~is_fixed * share**2,
        )
        return cls(axes, centres, spreads, float(np.log(scale)))

    @property
    def start(self) -> np.ndarray:
        """The point that a search begins at: a large, smooth function around its trends.

        From a small or wavy one, the search more often settles for calling everything noise.
        """
        sites = self.centres._replace(
            lengthscale=self.centres.lengthscale + 2 / len(self.axes.categorical) ** 0.5,
            trend=self.centres.trend + 1,
        )
        return self.point(ProductKernel(self.axes, sites, 2 * np.exp(self.log_scale)))

    @property
    def wavy_start(self) -> np.ndarray:
        """For a function without any broad shape, which no slope leads to from the `start`."""
        shorter = self.centres.lengthscale - 2 / len(self.axes.categorical) ** 0.5
        sites = self.centres._replace(lengthscale=shorter)
        return self.point(ProductKernel(self.axes, sites, np.exp(self.log_scale)))

    def to_normal(self, point: np.ndarray) -> np.ndarray:
        """The point in coordinates in which the prior is a standard normal."""
        scores = self._scores(point)
        normals = -np.sign(scores) * scipy.special.ndtri(
            scipy.special.stdtr(_DEGREES, -abs(scores))
        )
        others = np.r_[point[len(scores) : -1], point[-1] - self.log_scale]
        return np.r_[normals, others / self._other_spreads]

    def from_normal(self, normals: np.ndarray) -> np.ndarray:
        own, others = np.split(normals, [self._free.sum()])
        scores = -np.sign(own) * scipy.special.stdtrit(_DEGREES, scipy.special.ndtr(-abs(own)))
        others = others * self._other_spreads
        shifts = np.zeros(len(self._free))
        shifts[self._shared] = others[:-1]
        centres, spreads = (np.array(each)[self._free] for each in (self.centres, self.spreads))
        values = centres + shifts[self._kinds] + spreads * scores
        return np.r_[values, others[:-1], others[-1] + self.log_scale]

    def sample(self) -> tuple[Hyperparameters, Array]:
        """Add the sites to the running NumPyro model. Returns them, with the amplitude."""
        values = []
        for name, centres, spreads, shared in zip(
            Hyperparameters._fields, self.centres, self.spreads, _SHARED_SPREADS, strict=True
        ):
            own = centres.copy()
            free = np.flatnonzero(spreads)
            if len(free):
                standard = dist.StudentT(_DEGREES).expand([len(free)]).to_event(1)
                offsets = spreads[free] * numpyro.sample(f"{name}_t", standard)
                if shared:
                    offsets += numpyro.sample(f"{name}_shift", dist.Normal(0.0, float(shared)))
                own = own + offsets @ np.eye(len(own))[free]
            values.append(numpyro.deterministic(name, own))
        amplitude = numpyro.sample("amplitude", dist.LogNormal(self.log_scale, _AMPLITUDE_SPREAD))
        return Hyperparameters(*values), amplitude

    # The kernels as a family of points, which is what the search and the walk work on.

    def kernel(self, point: np.ndarray) -> ProductKernel:
        values = np.array(self.centres, float)
        values[self._free] = point[: self._free.sum()]
        return ProductKernel(self.axes, Hyperparameters(*values), float(np.exp(point[-1])))

    def point(self, kernel: ProductKernel) -> np.ndarray:
        """That of a kernel. Each shift is put at its kind's median."""
        values = np.array(kernel.hyperparameters)
        offsets = (values - self.centres)[self._shared]
        shifts = [np.median(v[f]) for v, f in zip(offsets, self._free[self._shared], strict=True)]
        return np.r_[values[self._free], shifts, np.log(kernel.amplitude)]

    @property
    def bounds(self) -> np.ndarray:
        own = np.array(_BOUNDS, float)[self._kinds]
        return np.r_[own, np.tile([-30.0, 30.0], (self._shared.sum(), 1)), np.log([[1e-3, 1e3]])]

    @property
    def steps(self) -> np.ndarray:
        steps = np.array(_STEPS)
        own = np.minimum(steps[self._kinds], np.array(self.spreads)[self._free])
        shifts = np.bincount(self._kinds, own**-2.0, len(steps))[self._shared] ** -0.5
        return np.r_[own, shifts, 0.5]

    def log_prior(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Up to a constant, with its gradient."""
        scores = self._scores(point)
        stds = self._other_spreads
        pulls = (
            (_DEGREES + 1) * scores / (_DEGREES + scores**2) / np.array(self.spreads)[self._free]
        )
        others = np.r_[point[len(scores) : -1], point[-1] - self.log_scale] / stds
        value = -(_DEGREES + 1) / 2 * np.log1p(scores**2 / _DEGREES).sum() - others @ others / 2
        on_shifts = np.bincount(self._kinds, pulls, len(self._free))[self._shared]
        return float(value), np.r_[-pulls, np.r_[on_shifts, 0] - others / stds]

    def num_fitted(self, point: np.ndarray) -> float:
        """The effective number of hyperparameters that the rows have set (MacKay, 1992)."""
        return float(np.minimum(self._scores(point) ** 2, 1).sum()) + 1 + self._shared.sum()

    def inputs(self, x: np.ndarray) -> np.ndarray:
        return ProductKernel(self.axes, self.centres, 1.0).units(x)

    def covariance(
        self, point: np.ndarray, inputs: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The kernel matrix, and the map from a gradient by it to a gradient by the point."""
        kernel = self.kernel(point)
        located = kernel.place(inputs)
        share = (noise / kernel.variances(located)).min()
        dtypes = [np.float32 if share > least else np.float64 for least in _SINGLE_PRECISION]
        matrix = kernel.among(located, dtypes[0])

        def pull_back(by_matrix: np.ndarray) -> np.ndarray:
            sites, amplitude = kernel_gradient(
                kernel, inputs, located, matrix, by_matrix, dtypes[1]
            )
            return np.r_[np.array(sites)[self._free], np.zeros(self._shared.sum()), amplitude]

        return matrix, pull_back

    def _scores(self, point: np.ndarray) -> np.ndarray:
        """Each free hyperparameter's `t`."""
        count = self._free.sum()
        shifts = np.zeros(len(self._free))
        shifts[self._shared] = point[count:-1]
        offsets = point[:count] - np.array(self.centres)[self._free] - shifts[self._kinds]
        return offsets / np.array(self.spreads)[self._free]

    @functools.cached_property
    def _other_spreads(self) -> np.ndarray:
        """Of the shifts and of the amplitude's log."""
        return np.r_[_SHARED_SPREADS[self._shared], _AMPLITUDE_SPREAD]

    @functools.cached_property
    def _free(self) -> np.ndarray:
        return np.array(self.spreads) > 0

    @functools.cached_property
    def _kinds(self) -> np.ndarray:
        return np.nonzero(self._free)[0]

    @functools.cached_property
    def _shared(self) -> np.ndarray:
        return (_SHARED_SPREADS > 0) & self._free.any(1)
