"""The table's model of one result, at the rows of a space."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ..._posterior.prediction import Prediction
from ..._samplers.runner import Execution
from .. import pipeline
from ..explain.fits import interpolate_draws
from ..limit.posterior import GPTablePosterior
from ..plan.axis import Axis
from ..plan.space import Space
from ..preparation.encoding import ColumnChoice
from ..preparation.prepare import Domain, Settings, prepare
from .search import maxima

_MINUTES = 1 / 3
"""The budget of one fit, which is that of a small table."""
NUM_DRAWS = 2000
"""Joint draws, which give a chance to a hundredth."""
_DOMAIN_ROWS, _ANCHORS = 512, 250
"""Random rows that give the columns' scales, and those that span a searched draw."""


class Inputs(NamedTuple):
    """The factors that vary over the runs and the space, on their own scales."""

    places: list[int]
    axes: list[Axis]
    typical: np.ndarray
    """Rows of the space."""

    @classmethod
    def of(cls, space: Space, known: np.ndarray, seed: int) -> Self:
        typical = space.sample(_DOMAIN_ROWS, np.random.default_rng(seed))
        rows = np.r_[known, typical if space.rows is None else space.rows]
        places = [k for k, own in enumerate(rows.T) if len(pd.unique(own)) > 1]
        places = [k for k in places if not np.isnan(rows[:, k]).all()]
        return cls(places, [space.axes[k] for k in places], typical)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        pairs = zip(self.axes, self.places, strict=True)
        return np.transpose([axis.scaled(rows[:, place]) for axis, place in pairs])

    def table(self, known: np.ndarray) -> tuple[pd.DataFrame, Domain]:
        """These runs as a table's fit reads them."""
        cells = {}
        columns = []
        everywhere = self(np.r_[known, self.typical])
        for axis, values in zip(self.axes, everywhere.T, strict=True):
            own = values[: len(known)]
            cells[axis.name] = axis.write(own) if axis.labels else own
            kind = "category" if axis.labels else "number"
            ends = np.r_[values, axis.scaled(np.array([axis.lower, axis.upper]))]
            lower, upper = float(np.nanmin(ends)), float(np.nanmax(ends))
            columns.append(ColumnChoice(axis.name, axis.labels, lower, upper, kind=kind))
        return pd.DataFrame(cells), Domain(tuple(columns), everywhere[len(known) :])


class Surrogate(NamedTuple):
    """The limit GP. Its methods take rows of the space."""

    posterior: GPTablePosterior
    inputs: Inputs

    @classmethod
    def fit(cls, inputs: Inputs, known: np.ndarray, y: np.ndarray, seed: int) -> Self:
        """For speed, the kernel is the likeliest one. The calibration allows for that."""
        settings = Settings(math.inf, minutes=_MINUTES, is_lean=True)
        done = ~np.isnan(y)
        frame, domain = inputs.table(known[done])
        table = prepare(frame, y[done], settings, domain=domain)
        posterior: Any = pipeline.fit_prepared(table, Execution(seed))
        return cls(dataclasses.replace(posterior, shape=(1, NUM_DRAWS)), inputs)

    def predict(self, rows: np.ndarray) -> Prediction:
        return self.posterior.predict_encoded(self.inputs(rows))

    def marginals(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of a function that the result rises with."""
        posterior = self.posterior
        pooled = posterior.mixture.marginals(self.inputs(rows)).pooled()
        mean, variance = np.atleast_2d(*pooled[:2])
        contrast = posterior.new_row_likelihood.contrasts[0]
        return contrast @ (posterior.table.offset + mean), np.sqrt(variance.sum(0))

    def result_at(self, f: np.ndarray) -> np.ndarray:
        """The typical result, for values of that function, `(draws, rows)`."""
        posterior = self.posterior
        return posterior.new_row_likelihood.typical_target(f, posterior.typical_parameters)

    def draws(self, rows: np.ndarray) -> np.ndarray:
        """Joint draws of that function, after calibration, `(draws, rows)`."""
        (f,), likelihood, _ = self.posterior.calibrated_draws(self.inputs(rows))
        return (likelihood.contrasts @ f.reshape(len(f), -1, len(rows)))[:, 0]

    @property
    def noise(self) -> float:
        """A run's variance, on the function's scale."""
        return float(np.median(self.posterior.kernels.pseudo.variances.min(1)))

    def extremes(self, sign: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """The best rows of some draws and of their mean, within the factors but under no rule."""
        posterior = self.posterior
        inputs = self.inputs
        contrast = sign * posterior.new_row_likelihood.contrasts
        means = np.atleast_2d(posterior.mixture.marginals(posterior.x).pooled()[0])
        best = posterior.x[np.argsort(-contrast[0] @ means)[: 2 * _ANCHORS]]
        anchors = np.r_[best, inputs(rng.permutation(inputs.typical)[:_ANCHORS])]
        used = posterior.used_columns
        network = interpolate_draws(posterior.gps[0], anchors, count, used, contrast, rng)
        each = np.r_[network.coefficients, network.coefficients.mean(0, keepdims=True)]
        rows = np.tile(inputs.typical[0], (len(each), 1))
        rows[:, inputs.places] = maxima(
            dataclasses.replace(network, coefficients=each), inputs.axes
        )
        return rows
