"""Step 3: the noise's shape, as a mixture of normals that EP fits the function under."""

import dataclasses

import numpy as np

from ..noise.fit import Residuals, fit_size_and_shape, fit_student
from ..noise.likelihood import TableNoise
from ..score import choose
from .fit import Fit
from .search import Search, search

_ROUNDS = 2
"""The noise and the function are fitted in turn so many times."""
_EVALUATIONS = 15
"""Of the evidence, for the kernel to follow the new noise."""


def fit_shape(normal: Search) -> Fit:
    """The fit under the mixture, unless normal noise has the better held-out score."""
    fit = normal.fit
    blocks = normal.blocks
    noise = fit.observed.likelihood
    if not isinstance(noise, TableNoise) or noise.family == "normal":
        return fit
    for number in range(_ROUNDS):
        fit = _refit_noise(fit)
        if fit.observed.likelihood.has_normal_form:
            return normal.fit
        fit = fit.propagate(blocks)
        if number == 0:
            fit = search(fit, blocks, _EVALUATIONS).fit.propagate(blocks)
    if noise.family == "student-t":
        return fit
    return (fit, normal.fit)[choose([fit.errors, normal.fit.errors])]


def _refit_noise(fit: Fit) -> Fit:
    """With the noise that the left-out errors show."""
    observed = fit.observed
    rows = fit.rows
    noise = observed.likelihood
    std = observed.parameters["noise_std"]
    assert isinstance(noise, TableNoise)
    cavities = observed.cavities(fit.pseudo, fit.left_out)
    residuals = Residuals.of(rows, noise, cavities, std, is_scaled=False)
    if noise.size is None:
        shape, df = fit_student(residuals)
        noise = dataclasses.replace(noise, df=df)
    else:
        size, shape = fit_size_and_shape(residuals, noise.size, noise.size.basis(rows.x))
        std *= np.exp(size.level)
        noise = dataclasses.replace(noise, size=size._replace(level=0.0))
    noise = dataclasses.replace(noise, shape=shape.standardised())
    parameters = {"noise_std": std * shape.std}
    return fit._replace(observed=observed._replace(likelihood=noise, parameters=parameters))
