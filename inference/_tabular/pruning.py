"""Takes out of a fitted kernel what the rows give no reason for."""

import dataclasses

import numpy as np

from ...models._kernels.definition import Hyperparameters
from ...models._kernels.product import ProductKernel
from .._gp.dense import DenseSolver
from .._gp.partition import Partition, members
from .._runtime.tasks import run_tasks
from .fit import Fit

_PRIOR_COST = 3.0
"""In nats: a part of the kernel stays if the marginal likelihood loses more without it. A column
that does nothing gains so much from its few hyperparameters about one time in twenty."""
_IDLE_SHARE = 0.02
"""Idle sites carry less of the product's variation than this. Where the signal is weak, or many
sites each add a little, the evidence alone would remove sites that matter, and narrow the band."""
_ROUGH_SHARES = (1e-1, 1e-2, 1e-3)
"""The rough parts below each of these shares of the noise's variance are tried together."""
_WARPS = (0.3, 0.1, 0.03)
"""Likewise the warps below each of these."""


def without_idle_sites(fit: Fit, partition: Partition) -> Fit:
    """Sites leave the product, the flattest first, until one earns its place. Trends stay."""
    kernel, idle = fit.kernel, np.zeros(fit.rows.x.shape[1], bool)
    value = _log_likelihood(fit, kernel, partition)
    variations = kernel.variations()
    for site in np.argsort(variations)[:-1]:
        if fit.prior.spreads.lengthscale[site] == 0:  # The user has chosen it.
            continue
        if variations[site] + variations[idle].sum() > _IDLE_SHARE * variations.sum():
            break
        without = _log_likelihood(fit, kernel.without(site), partition)
        if without < value - _PRIOR_COST:
            break
        kernel, value, idle[site] = kernel.without(site), without, True
    return _holding(fit, Hyperparameters(idle, idle, idle, False, False, idle, False), kernel)


def without_slight_roughness(fit: Fit, partition: Partition) -> Fit:
    """Smooth sites share one exponential, which is far faster on many rows."""
    least = _log_likelihood(fit, fit.kernel, partition) - _PRIOR_COST
    for share in _ROUGH_SHARES:
        kernel = fit.kernel.smoothed(share * float(np.median(fit.noise)))
        if _log_likelihood(fit, kernel, partition) > least:
            smoothed = kernel.hyperparameters.roughness != fit.kernel.hyperparameters.roughness
            held = Hyperparameters(False, smoothed, smoothed, False, False, False, False)
            return _holding(fit, held, kernel)
    return fit


def without_slight_warps(fit: Fit, partition: Partition) -> Fit:
    """A warp that a sample cannot tell from none bends a straight line, and all rows show that."""
    least = _log_likelihood(fit, fit.kernel, partition) - _PRIOR_COST
    own = fit.kernel.hyperparameters
    for most in _WARPS:
        slight = abs(own.warp) < most
        straight = own._replace(warp=np.where(slight, 0, own.warp))
        kernel = dataclasses.replace(fit.kernel, hyperparameters=straight)
        if _log_likelihood(fit, kernel, partition) > least:
            held = Hyperparameters(False, False, False, slight, False, False, False)
            return _holding(fit, held, kernel)
    return fit


def _holding(fit: Fit, held: Hyperparameters, kernel: ProductKernel) -> Fit:
    prior = fit.prior.holding(held, kernel)
    return fit._replace(prior=prior, point=prior.point(kernel))


def _log_likelihood(fit: Fit, kernel: ProductKernel, partition: Partition) -> float:
    def on_block(rows: np.ndarray) -> float:
        solver = DenseSolver(kernel.matrix(fit.rows.x[rows]))
        solver(fit.sites.select(rows))
        return solver.log_marginal_likelihood()

    return sum(run_tasks(on_block, list(members(partition.blocks).values())))
