"""A network's limit GP on more rows than the exact one takes, by the solver that tables use."""

from typing import Any

import jax
import numpy as np

from ...models._likelihoods.forms import Normals, Rows
from .._gp.ep import Observed, propagate
from .._gp.kernel import NetworkKernel
from .._gp.partition import Partition
from .._gp.sparse import SparseGP
from .._posterior.diagnostics import Diagnostics
from .._posterior.findings import Failure, Finding
from .._posterior.gp import GPPosterior, one_component
from .._runtime.tasks import serial_blas
from .._samplers.exact_gp import ExactGP
from .._samplers.fit import make_plan
from .._samplers.runner import Execution, Problem, Schedule

_BLOCK_ROWS, _NUM_INDUCING = 1000, 600
_SAMPLE = 1000
"""So many rows give the likelihood's parameters, through their exact GP."""
_EP_TOLERANCE, _MOST_PASSES = 0.05, 20


def fit_approximate_gp(problem: Problem, schedule: Schedule, execution: Execution) -> GPPosterior:
    """By the PIC approximation and EP, at one value of the likelihood's parameters."""
    model, x, y = problem
    parameters, findings = _fit_parameters(problem, schedule, execution)
    observed = Observed(Rows(x, y, np.ones(len(y))), model.likelihood, parameters)
    solved = []
    with jax.enable_x64(True), serial_blas():
        kernel = NetworkKernel.of(model, x)
        first = observed.first_pseudo_observations()
        partition = Partition.of(kernel, x, first.variances.mean(0), _BLOCK_ROWS)

        def solve(pseudo: Normals) -> Normals:
            gp, left_out = SparseGP.solve(kernel, x, *pseudo, partition, _NUM_INDUCING)
            solved[:] = [gp]
            return left_out

        found = propagate(observed, first, solve, _EP_TOLERANCE, _MOST_PASSES)
    if found.change > _EP_TOLERANCE:
        findings += (Failure.EP_MOVING(change=found.change),)
    shape = (schedule.num_chains, schedule.num_samples)
    components = one_component(parameters, found.pseudo, solved[0].blocks)
    return GPPosterior(model, "gp", Diagnostics(findings), x, y, execution.seed, shape, components)


def _fit_parameters(
    problem: Problem, schedule: Schedule, execution: Execution
) -> tuple[dict[str, Any], tuple[Finding, ...]]:
    """The likelihood's, with any that are inferred at their mean, and what did not converge."""
    sample = problem.select(np.random.default_rng(0).permutation(len(problem.y))[:_SAMPLE])
    if not sample.likelihood.inferred_names:
        return sample.likelihood.fixed_parameters, ()
    exact = make_plan(ExactGP(), sample.model, sample.x, schedule).run(sample, execution)
    means = {name: values.mean((0, 1)) for name, values in exact.parameters.items()}
    return means, exact.diagnostics.findings
