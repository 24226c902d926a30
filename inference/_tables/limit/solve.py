"""The GP on all the rows, under a kernel and a noise that are already fitted."""

from typing import NamedTuple

import numpy as np

from ....models._likelihoods.forms import Normals
from ..._gp.dense import DenseSolver
from ..._gp.ep import propagate
from ..._gp.partition import members
from ..._gp.sparse import SparseGP, unspanned_variance
from ..._runtime.progress import progress_bar
from ..budget import Budget
from .fit import Fit

TOLERANCE = 0.2
"""EP has converged once an update moves the function by this share of its std."""


class Solution(NamedTuple):
    fit: Fit
    gp: SparseGP
    change: float
    """How far EP is from converged."""


def solve(fit: Fit, budget: Budget, show: bool) -> Solution:
    if _has_detail(fit, budget):
        budget = budget.for_detail()
    is_mixture = not fit.observed.likelihood.is_log_concave
    if is_mixture and budget.num_inducing:
        return _solve_once(_in_blocks(fit, budget.block_rows), budget)
    if len(fit.rows.y) > budget.block_rows and not fit.observed.is_exact:
        # In shorter blocks than the search's, a mixture would take the larger errors for its tail.
        fit = _in_blocks(fit, budget.block_rows if is_mixture else budget.block_rows // 2)
    return _propagate(fit, budget, show)


def _in_blocks(fit: Fit, length: int) -> Fit:
    """Independent blocks of neighbours give pseudo-observations cheaply."""
    return fit.propagate(list(members(fit.partition(length).blocks).values()))


def _solve_once(fit: Fit, budget: Budget) -> Solution:
    """An inducing row's marginal can be far off, and a mixture's EP would run away with it."""
    _, change, *_ = fit.observed.update(fit.pseudo, fit.left_out)
    partition = fit.partition(budget.final_rows)
    gp, left_out = SparseGP.solve(
        fit.kernel, fit.rows.x, *fit.pseudo, partition, budget.num_inducing
    )
    for own, earlier in zip(left_out, fit.left_out, strict=True):
        own[:, gp.inducing] = earlier[:, gp.inducing]
    return Solution(fit._replace(left_out=left_out), gp, change)


def _propagate(fit: Fit, budget: Budget, show: bool) -> Solution:
    kernel = fit.kernel
    x = fit.rows.x
    partition = fit.partition(budget.final_rows)
    gps = []
    dense = None if len(partition.cuts) else DenseSolver(kernel.matrix(x))
    with progress_bar("all rows", budget.num_passes, show) as done:

        def one_pass(pseudo: Normals) -> Normals:
            if dense:  # One block's kernel matrix serves every pass.
                gp = SparseGP.local(kernel, x, *pseudo, partition)
                left_out = dense(pseudo)
            else:
                gp, left_out = SparseGP.solve(kernel, x, *pseudo, partition, budget.num_inducing)
            gps[:] = [gp]
            done(1)
            return left_out

        found = propagate(fit.observed, fit.pseudo, one_pass, TOLERANCE, budget.num_passes)
    return Solution(
        fit._replace(pseudo=found.pseudo, left_out=found.left_out), gps[0], found.change
    )


def _has_detail(fit: Fit, budget: Budget) -> bool:
    """Whether the blocks could grow, and inducing rows would miss more than the noise hides."""
    if not budget.num_inducing or budget.for_detail() == budget:
        return False
    return unspanned_variance(fit.kernel, fit.rows.x, budget.num_inducing) > np.median(fit.noise)
