"""The table's model of the runs, and the rows of a space that it finds promising."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.special

from ....models._likelihoods.averages.normal_mixture import normal_log_density
from ..._samplers.runner import Execution
from .. import pipeline
from ..explain.fits import interpolate_draws
from ..limit.posterior import GPTablePosterior
from ..preparation.prepare import Domain, Settings, prepare
from .search import maxima
from .space import Space

_MINUTES = 1 / 3
"""The budget of one fit, which is that of a small table."""
_NUM_DRAWS = 2000
"""Joint draws, which give a chance to a hundredth."""
_DOMAIN_ROWS, _ANCHORS, _SEARCHED_DRAWS = 512, 250, 48
"""Random rows that give the columns' scales and that span a searched draw, and those draws."""
_RANDOM_ROWS = 2000
"""Of a searched space. Half of them lie near the draws' maxima."""


class Surrogate(NamedTuple):
    """The limit GP. `sign` times its function is to be maximised."""

    posterior: GPTablePosterior
    sign: float

    @classmethod
    def fit(cls, runs: pd.DataFrame, y: np.ndarray, space: Space, sign: float, seed: int) -> Self:
        """For speed, the kernel is the likeliest one. The calibration allows for that."""
        settings = Settings(math.inf, minutes=_MINUTES, is_lean=True)
        domain = Domain(space.columns, space.sample(_DOMAIN_ROWS, np.random.default_rng(seed)))
        table = prepare(runs, y, settings, domain=domain)
        posterior: Any = pipeline.fit_prepared(table, Execution(seed))
        return cls(dataclasses.replace(posterior, shape=(1, _NUM_DRAWS)), sign)

    @property
    def _contrast(self) -> np.ndarray:
        """From the likelihood's functions to one that rises with the goal, `(1, functions)`."""
        return self.sign * self.posterior.new_row_likelihood.contrasts

    def marginals(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That function's mean and standard deviation, before calibration."""
        mean, variance = np.atleast_2d(*self.posterior.mixture.marginals(rows).pooled()[:2])
        return self._contrast[0] @ mean, np.sqrt(variance.sum(0)) + 1e-300

    def draws(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Joint draws of that function, and of the signed typical target, `(draws, rows)`."""
        (f,), likelihood, parameters = self.posterior.calibrated_draws(rows)
        f = (likelihood.contrasts @ f.reshape(len(f), -1, len(rows)))[:, 0]
        return f, self.sign * likelihood.typical_target(f, parameters)

    @property
    def noise(self) -> float:
        """A run's variance, on the function's scale."""
        return float(np.median(self.posterior.kernels.pseudo.variances.min(1)))

    def promising(self, space: Space, rng: np.random.Generator) -> np.ndarray:
        """Some rows of a space that is not listed: its draws' maxima, and others near and far."""
        posterior = self.posterior
        known = self.posterior.x
        best = known[np.argsort(-self.marginals(known)[0])[: 2 * _ANCHORS]]
        anchors = np.r_[best, space.sample(_ANCHORS, rng)]
        network = interpolate_draws(
            posterior.gps[0], anchors, _SEARCHED_DRAWS, posterior.used_columns, self._contrast, rng
        )
        each = np.r_[network.coefficients, network.coefficients.mean(0, keepdims=True)]
        found = maxima(dataclasses.replace(network, coefficients=each), space.factors)
        far, near = np.split(space.sample(_RANDOM_ROWS, rng), 2)
        centres = rng.choice(found, len(near))
        pulls = rng.random((len(near), 1)) ** 3
        for column, factor in enumerate(space.factors):
            own = centres[:, column]
            other = near[:, column]
            pull = pulls[:, 0]
            if factor.levels is None:
                near[:, column] = factor.rounded(own + pull * (other - other.mean()))
            else:
                near[:, column] = np.where(rng.random(len(pull)) < pull, other, own)
        return np.r_[found, near, far]


def log_improvement(mean: np.ndarray, std: np.ndarray, best: float) -> np.ndarray:
    """The log of a normal's expected excess over `best`, which keeps far rows in order."""
    scores = ((mean - best) / std).clip(-1e4, 20)
    ratio = np.sqrt(np.pi / 2) * scipy.special.erfcx(-scores / np.sqrt(2))
    return np.log(std) + normal_log_density(scores, np.ones(())) + np.log1p(scores * ratio)
