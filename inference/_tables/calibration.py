"""Step 5: the calibration, which makes predictions as sure as left-out rows show them to be."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
import scipy.optimize

from ...models._likelihoods.base import Likelihood
from ...models._likelihoods.forms import Latent, Normals
from .._gp.ep import Observed
from .kernel.axes import Axes
from .noise.fit import Residuals, fit_size_and_shape
from .noise.likelihood import Calibration, TableNoise
from .noise.size import LogSize
from .preparation.coarse import coarsen_columns

_MOST_ROWS, _MOST_VALUES = 10_000, 50_000
"""Of the rows, and of classes times rows. They give a factor to a few percent."""
_SHARPNESS_SPREAD = 0.3
"""The normal prior on the log of the factor on the classes' log odds."""
_MOST_OPTIMISM = 0.5
"""With more hyperparameters for each row than this, most are set by their prior."""


class LeftOut(NamedTuple):
    """Some rows, and the function at each as it was predicted without that row."""

    observed: Observed
    marginals: Normals
    optimism: float = 0.0
    """The effective number of hyperparameters that have seen these rows, over their number."""

    def select(self, rows: np.ndarray | slice) -> Self:
        observed = self.observed.select(rows)
        marginals = self.marginals.select(rows)
        return self._replace(observed=observed, marginals=marginals)

    def thin(self, most: int) -> Self:
        return self.select(slice(None, None, -(-len(self.observed.rows.y) // most)))

    @property
    def latent(self) -> Latent:
        """The function as the likelihood reads it."""
        observed = self.observed
        means, variances = self.marginals
        shape = (1, *observed.likelihood.latent_shape, -1)
        return Latent(
            means=(means + observed.offset).reshape(shape),
            variances=variances.reshape(shape),
            weights=np.ones((1, 1)),
            parameters={name: np.array([value]) for name, value in observed.parameters.items()},
        )


class Calibrated(NamedTuple):
    likelihood: Likelihood
    """As it predicts new rows."""
    sharpness: float = 1.0
    """The factor on the function's mean."""

    def apply(self, errors: LeftOut) -> LeftOut:
        marginals = errors.marginals._replace(means=self.sharpness * errors.marginals.means)
        observed = errors.observed._replace(likelihood=self.likelihood)
        return errors._replace(observed=observed, marginals=marginals)


def calibrate(errors: LeftOut) -> Calibrated:
    """A noise that the user has named stays as it is, and so do counts and a hurdle."""
    likelihood = errors.observed.likelihood
    if likelihood.has_classes:
        return Calibrated(likelihood, _sharpness(errors))
    if isinstance(likelihood, TableNoise) and likelihood.is_calibrated:
        calibration = _calibration(likelihood, errors)
        return Calibrated(dataclasses.replace(likelihood, calibration=calibration))
    return Calibrated(likelihood)


def _sharpness(errors: LeftOut) -> float:
    """Temperature scaling (Guo and others, 2017).

    EP gives each class a pseudo-observation of its own, which takes the others' doubt for noise.
    So the log odds of many classes come out too small.
    """
    observed, (means, variances), _ = errors.thin(_MOST_VALUES // len(errors.marginals.means))

    def loss(log: float) -> float:
        logs = observed.log_normalisers(Normals(np.exp(log) * means, variances))
        return (log / _SHARPNESS_SPREAD) ** 2 / 2 - logs.sum()

    found: dict = scipy.optimize.minimize_scalar(loss, bounds=(-1, 2), options={"xatol": 0.02})  # pyright: ignore
    return float(np.exp(found["x"]))


def _calibration(noise: TableNoise, errors: LeftOut) -> Calibration:
    count = errors.observed.rows.cases.sum()
    observed, marginals, optimism = errors.thin(_MOST_ROWS)
    (means,), (variances,) = marginals
    rows = observed.rows
    targets = noise.transform.apply(observed.rows.rates)
    stds = observed.at_rows.stds(observed.parameters)  # pyright: ignore
    residuals = Residuals.of(rows, noise, marginals, stds, is_scaled=True)
    # A left-out mean falls as its own target rises, so its rank among the means would give that
    # target away. Its place among the targets does not.
    with_targets = np.c_[rows.x, targets]
    categorical = np.r_[noise.axes.categorical, False]
    axes = Axes.of(coarsen_columns(with_targets, categorical), categorical)
    size = LogSize.flat(axes, with_targets)._replace(reads_prediction=True)
    size, shape = fit_size_and_shape(residuals, size, size.basis(np.c_[rows.x, means]))
    if rows.censored is None:  # A tail that no row shows must not move the rest.
        shape = shape._replace(means=shape.means - shape.shares @ shape.means)
    # Akaike's final prediction error: `p` fitted numbers raise a variance by (n + p) / (n - p).
    optimism += size.num_fitted / count
    size = size._replace(level=size.level + np.arctanh(min(optimism, _MOST_OPTIMISM)))
    inefficiency = 1 - np.mean(noise.shape.equivalent_variance(variances / residuals.stds**2))
    return Calibration(size, shape, excess=float(inefficiency * shape.std**2 / count))
