"""The columns' kernels, fitted by the marginal likelihood of the limit GP on some of the rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize
from scipy.linalg.lapack import dpotri  # pyright: ignore

from ...models._features.tabulated import TabulatedFeatures
from .._runtime.cholesky import factor_in_place
from .._runtime.tasks import raise_if_cancelled, run_tasks
from .column_kernel import BOUNDS, Grid, Shape

MOST_ROWS = 1000
NOISE_RATE = 0.2
"""The noise, over the target's spread, has the prior InverseGamma(1, NOISE_RATE). A flexible kernel
can explain any noise as roughness, so tiny noise must be shown by the data."""
_STEP = 1e-4


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A product of the columns' kernels, for a target of unit variance."""

    grids: Sequence[Grid]
    shapes: np.ndarray
    """Each column's `Shape`, `(columns, 4)`."""
    centres: np.ndarray
    """The means of their weak normal priors."""
    bounds: np.ndarray
    """Their limits, `(columns, 4, 2)`. Equal limits fix a parameter."""
    amplitude: float = 1.0
    noise_std: float = 0.3

    @classmethod
    def initial(
        cls, grids: Sequence[Grid], lengthscales: Sequence[float | None], warp: bool
    ) -> "Kernel":
        # In this many dimensions, a typical pair of rows then has a correlation of 1 / e.
        usual = np.log(len(grids)) / 2
        centres = np.array([[usual, -4, 0, warp * g.straightening_warp / 2] for g in grids])
        bounds = np.tile(BOUNDS, (len(grids), 1, 1))
        bounds[:, 3] *= warp
        for limits, lengthscale in zip(bounds, lengthscales, strict=True):
            if lengthscale is not None:
                limits[0] = np.log(lengthscale)
        return cls(grids, np.clip(centres, bounds[..., 0], bounds[..., 1]), centres, bounds)

    @property
    def spreads(self) -> np.ndarray:
        """The priors' standard deviations. A column without skew is barely warped."""
        return np.array([[1.5, 3.0, 1.0, 0.5 + abs(warp)] for warp in self.centres[:, 3]])

    def log_prior(self, shapes: np.ndarray, column: int | slice = slice(None)) -> float:
        return -float((((shapes - self.centres[column]) / self.spreads[column]) ** 2).sum()) / 2

    def features(self, counts: Sequence[int]) -> TabulatedFeatures:
        """Each column's leading eigenfunctions."""
        parts = zip(self.grids, self.shapes, counts, strict=True)
        values = tuple(grid.features(Shape(*shape), count)[0] for grid, shape, count in parts)
        return TabulatedFeatures(tuple(grid.knots for grid in self.grids), values)

    @property
    def most_features(self) -> list[int]:
        """Each site's limit. The two ends have one bond each, so they can afford more."""
        last = len(self.grids) - 1
        return [64 if g.categorical or i in (0, last) else 24 for i, g in enumerate(self.grids)]

    def feature_counts(self, num_rows: int) -> list[int]:
        """Keep features until all the rows together could not tell the rest from noise."""
        counts, detectable = [], (2 * self.noise_std / self.amplitude) ** 2 / num_rows
        for grid, shape, most in zip(self.grids, self.shapes, self.most_features, strict=True):
            rest = grid.features(Shape(*shape), 1)[1][::-1].cumsum()
            counts.append(int(np.clip((rest > detectable).sum(), 2, most)))
        return counts


def fit_kernel(kernel: Kernel, x: np.ndarray, y: np.ndarray, noise_std: float | None) -> Kernel:
    """Maximise the marginal likelihood times the weak priors, by L-BFGS.

    Small wiggles can be noise or roughness, and each reading has its own optimum. So one search
    starts smooth, wavy and noisy, and the other rough and precise.
    """
    hats = [grid.hats(column) for grid, column in zip(kernel.grids, x.T, strict=True)]
    noise_limits = np.log([1e-3, 1.5] if noise_std is None else [max(noise_std, 1e-3)] * 2)
    bounds = np.r_[np.concatenate(kernel.bounds), [np.log([0.05, 30]), noise_limits]]
    centres = np.r_[kernel.centres.ravel(), 0, 0]
    precisions = np.r_[kernel.spreads.ravel() ** -2, 1, 0]
    # L-BFGS needs far fewer steps when every direction has a like curvature.
    units = np.r_[np.tile([0.5, 2, 1, 1], len(hats)), 0.5, 0.3]

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        raise_if_cancelled()
        point = scaled * units
        value, gradient = log_marginal_likelihood(kernel.grids, hats, y, point)
        offset, pull = point - centres, NOISE_RATE / np.exp(point[-1])
        value, gradient[-1] = value - pull - point[-1], gradient[-1] + pull - 1
        return precisions @ offset**2 / 2 - value, (precisions * offset - gradient) * units

    def search(rough: bool) -> Any:
        shapes = kernel.shapes + ([0, 2, -1, 0] if rough else [-2 / len(hats) ** 0.5, -3, 0, 0])
        start = np.r_[shapes.ravel(), 0, np.log(0.02 if rough else 0.3)]
        return scipy.optimize.minimize(
            loss,
            np.clip(start, *bounds.T) / units,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds / units[:, None],
            options={"maxfun": 60, "ftol": 1e-7, "gtol": 0.3, "maxcor": 60},
        )

    point = units * min(run_tasks(search, [False, True]), key=lambda result: result.fun).x
    amplitude, noise = np.exp(point[-2:]).tolist()
    shapes = point[:-2].reshape(len(hats), -1)
    return dataclasses.replace(kernel, shapes=shapes, amplitude=amplitude, noise_std=noise)


def log_marginal_likelihood(
    grids: Sequence[Grid], hats: Sequence, y: np.ndarray, point: np.ndarray
) -> tuple[float, np.ndarray]:
    """Eq. 4 and its gradient, at the columns' shapes, the log amplitude and the log noise."""
    shapes, (variance, noise) = point[:-2].reshape(len(grids), -1), np.exp(2 * point[-2:])
    tables = [grid.kernel(Shape(*shape)) for grid, shape in zip(grids, shapes, strict=True)]
    matrix = np.full((len(y), len(y)), variance)
    for hat, table in zip(hats, tables, strict=True):
        matrix *= hat @ (hat @ table).T
    factor = factor_in_place(matrix + noise * np.eye(len(y)))
    solution = scipy.linalg.cho_solve((factor, True), y, check_finite=False)
    value = -(y @ solution + len(y) * np.log(2 * np.pi)) / 2 - np.log(factor.diagonal()).sum()
    inverse = np.tril(dpotri(factor, lower=True, overwrite_c=True)[0])
    # The value changes by half of `sensitivity` times the change in the covariance.
    sensitivity = np.outer(solution, solution) - inverse - np.tril(inverse, -1).T
    matrix *= sensitivity
    gradient = []
    for grid, hat, table, shape in zip(grids, hats, tables, shapes, strict=True):
        at_knots = hat.T @ (hat.T @ (matrix / (hat @ (hat @ table).T))).T
        for step in _STEP * np.eye(len(shape)):
            change = grid.kernel(Shape(*shape + step)) - grid.kernel(Shape(*shape - step))
            gradient.append((at_knots * change).sum() / (4 * _STEP))
    return float(value), np.r_[gradient, matrix.sum(), noise * sensitivity.trace()]
