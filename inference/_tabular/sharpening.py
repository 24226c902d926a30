"""Scales the log odds of many classes, so that the left-out rows are as sure as they are right.

Expectation propagation gives each class a site of its own, so each takes the others' doubt for
noise. The log odds then come out too small, and more so with more classes. One factor mends that,
as temperature scaling does for a neural network (Guo and others, 2017).
"""

import dataclasses

import numpy as np
import scipy.optimize

from ...models._likelihoods.base import Normals
from .._gp.sparse import SparseGP
from .fit import Fit

_SPREAD = 0.3
"""The normal prior on the factor's log."""
_MOST_VALUES = 50_000
"""Of classes times rows. They give the factor to a few percent."""


def sharpened(fit: Fit, gp: SparseGP) -> tuple[Fit, SparseGP]:
    """With the means of the log odds scaled. A GP's mean is linear in its sites' means."""
    likelihood = fit.observed.likelihood
    if not (likelihood._has_classes and likelihood._latents):
        return fit, gp
    some = np.random.default_rng(0).permutation(np.delete(range(len(fit.rows.y)), gp.inducing))
    held = fit.select(some[: _MOST_VALUES // len(fit.sites.means)])
    means, variances = held.observed.cavities(held.sites, held.left_out)

    def loss(log: float) -> float:
        logs = held.observed.log_normalisers(Normals(np.exp(log) * means, variances))
        return (log / _SPREAD) ** 2 / 2 - logs.sum()

    found: dict = scipy.optimize.minimize_scalar(loss, bounds=(-1, 2), options={"xatol": 0.02})  # pyright: ignore
    factor = np.exp(found["x"])
    sites, left_out = (own._replace(means=factor * own.means) for own in (fit.sites, fit.left_out))
    gp = dataclasses.replace(gp, targets=sites.means, coordinates=factor * gp.coordinates)
    return fit._replace(sites=sites, left_out=left_out), gp
