"""The columns' kernels, fitted by the marginal likelihood of the limit GP on some of the rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.optimize

from ...models._features.tabulated import TabulatedFeatures
from .._runtime.linalg import log_marginal_likelihood
from .._runtime.tasks import raise_if_cancelled, run_tasks
from .column_kernel import BOUNDS, Hyperparameters, InducingPoints

TUNING_ROWS = 1000
"""Each step of the search costs their cube, and more are left to `pilot.refine_kernel`."""
NOISE_RATE = 0.2
"""The noise, over the target's spread, has the prior InverseGamma(1, NOISE_RATE). A flexible kernel
can explain any noise as roughness, so tiny noise must be shown by the data."""
_STEP = 1e-4
"""Of the central differences at the knots, whose error is then about 1e-8."""
_INNER_FEATURES, _OUTER_FEATURES = 24, 64
"""The most at a site. An inner core of the usual bond then has 1,536 entries to factorise."""


@dataclasses.dataclass(frozen=True)
class ProductKernel:
    """A product of the columns' kernels, for a target of unit variance."""

    columns: Sequence[InducingPoints]
    hyperparameters: np.ndarray
    """Each column's `Hyperparameters`, `(columns, 4)`."""
    centres: np.ndarray
    """The means of their weak normal priors."""
    bounds: np.ndarray
    """Their limits, `(columns, 4, 2)`. Equal limits fix a parameter."""
    amplitude: float = 1.0
    noise_std: float = 0.3

    @classmethod
    def initial(
        cls, columns: Sequence[InducingPoints], lengthscales: Sequence[float | None], warp: bool
    ) -> "ProductKernel":
        # In this many dimensions, a typical pair of rows then has a correlation of 1 / e.
        usual = np.log(len(columns)) / 2
        centres = np.array([[usual, -4, 0, warp * g.straightening_warp / 2] for g in columns])
        bounds = np.tile(BOUNDS, (len(columns), 1, 1))
        bounds[:, 3] *= warp
        for limits, lengthscale in zip(bounds, lengthscales, strict=True):
            if lengthscale is not None:
                limits[0] = np.log(lengthscale)
        return cls(columns, np.clip(centres, bounds[..., 0], bounds[..., 1]), centres, bounds)

    @property
    def spreads(self) -> np.ndarray:
        """The priors' standard deviations. A column without skew is barely warped."""
        return np.array([[1.5, 3.0, 1.0, 0.5 + abs(warp)] for warp in self.centres[:, 3]])

    def log_prior(self, hyperparameters: np.ndarray, site: int | slice = slice(None)) -> float:
        scores = (hyperparameters - self.centres[site]) / self.spreads[site]
        return -float((scores**2).sum()) / 2

    def features(self, counts: Sequence[int]) -> TabulatedFeatures:
        """Each column's leading eigenfunctions."""
        parts = zip(self.columns, self.hyperparameters, counts, strict=True)
        values = tuple(
            column.features(Hyperparameters(*setting), count)[0] for column, setting, count in parts
        )
        return TabulatedFeatures(tuple(column.knots for column in self.columns), values)

    @property
    def most_features(self) -> list[int]:
        """Each site's limit. The two ends have one bond each, so they can afford more."""
        last = len(self.columns) - 1
        roomy = [column.categorical or i in (0, last) for i, column in enumerate(self.columns)]
        return [_OUTER_FEATURES if more else _INNER_FEATURES for more in roomy]

    def feature_counts(self, num_rows: int) -> list[int]:
        """Keep features until all the rows together could not tell the rest from noise."""
        counts, detectable = [], (2 * self.noise_std / self.amplitude) ** 2 / num_rows
        for column, setting, most in zip(
            self.columns, self.hyperparameters, self.most_features, strict=True
        ):
            rest = column.features(Hyperparameters(*setting), 1)[1][::-1].cumsum()
            counts.append(int(np.clip((rest > detectable).sum(), 2, most)))
        return counts


def fit_kernel(
    kernel: ProductKernel, x: np.ndarray, y: np.ndarray, noise_std: float | None
) -> ProductKernel:
    """Maximise the marginal likelihood times the weak priors, by L-BFGS.

    Small wiggles can be noise or roughness, and each reading has its own optimum. So one search
    starts smooth, wavy and noisy, and the other rough and precise.
    """
    hats = [column.hats(values) for column, values in zip(kernel.columns, x.T, strict=True)]
    noise_limits = np.log([1e-3, 1.5] if noise_std is None else [max(noise_std, 1e-3)] * 2)
    bounds = np.r_[np.concatenate(kernel.bounds), [np.log([0.05, 30]), noise_limits]]
    centres = np.r_[kernel.centres.ravel(), 0, 0]
    precisions = np.r_[kernel.spreads.ravel() ** -2, 1, 0]
    # L-BFGS needs far fewer steps when every direction has a like curvature.
    units = np.r_[np.tile([0.5, 2, 1, 1], len(hats)), 0.5, 0.3]

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        raise_if_cancelled()
        point = scaled * units
        value, gradient = evidence_and_gradient(kernel.columns, hats, y, point)
        pull = NOISE_RATE / np.exp(point[-1])  # The noise's prior, as a density of its log.
        value -= pull + point[-1]
        gradient[-1] += pull - 1
        offset = point - centres
        return precisions @ offset**2 / 2 - value, (precisions * offset - gradient) * units

    def search(rough: bool) -> Any:
        hyperparameters = kernel.hyperparameters + (
            [0, 2, -1, 0] if rough else [-2 / len(hats) ** 0.5, -3, 0, 0]
        )
        start = np.r_[hyperparameters.ravel(), 0, np.log(0.02 if rough else 0.3)]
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
    hyperparameters = point[:-2].reshape(len(hats), -1)
    return dataclasses.replace(
        kernel, hyperparameters=hyperparameters, amplitude=amplitude, noise_std=noise
    )


def evidence_and_gradient(
    columns: Sequence[InducingPoints], hats: Sequence, y: np.ndarray, point: np.ndarray
) -> tuple[float, np.ndarray]:
    """At a point of the columns' hyperparameters, the log amplitude and the log noise."""
    settings, (variance, noise) = point[:-2].reshape(len(columns), -1), np.exp(2 * point[-2:])

    def table(site: int, change: np.ndarray | float = 0.0) -> np.ndarray:
        return columns[site].kernel(Hyperparameters(*settings[site] + change))

    def at_rows(site: int) -> np.ndarray:
        return hats[site] @ (hats[site] @ table(site)).T

    matrix = np.full((len(y), len(y)), variance)
    for site in range(len(columns)):
        matrix *= at_rows(site)
    value, by_covariance = log_marginal_likelihood(matrix + noise * np.eye(len(y)), y)
    matrix *= by_covariance  # Now the gradient by the log of each entry of the kernel.
    gradient = []
    for site, hat in enumerate(hats):
        by_table = hat.T @ (hat.T @ (matrix / at_rows(site))).T
        for step in _STEP * np.eye(settings.shape[1]):
            slope = (table(site, step) - table(site, -step)) / (2 * _STEP)
            gradient.append((by_table * slope).sum())
    return value, np.r_[gradient, 2 * matrix.sum(), 2 * noise * by_covariance.trace()]
