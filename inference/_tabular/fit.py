"""One candidate model on some rows, and the steps that improve it."""

from typing import NamedTuple, Self

import numpy as np
import numpyro.distributions as dist

from ...models._kernels.prior import KernelPrior
from ...models._kernels.product import ProductKernel
from ...models._likelihoods.base import Latent, Likelihood, Normals, Rows
from .._gp.dense import DenseSolver
from .._gp.evidence import Evidence, Parameter
from .._gp.partition import Partition, members
from .._gp.search import Maximum, maximise
from .._gp.sites import Observed, propagate
from .._runtime.tasks import run_tasks

SITE_TOLERANCE = 0.03
"""Sites have converged once an update moves the function by this share of its std."""
_MOST_PASSES = 12
_BOUNDS = (1e-7, 1e9)
"""Of a likelihood's parameter: the noise of a standardised target, or a count's concentration."""
_NOISE_FACTOR = Parameter("noise_std", (1e-2, 1e2), dist.LogNormal(0.0, 1.0, validate_args=False))
"""The prior on a factor by which held sites' noise may change with the kernel."""


class Fit(NamedTuple):
    """A likelihood, a point of the kernel's prior, and the sites that go with them."""

    observed: Observed
    prior: KernelPrior
    point: np.ndarray
    sites: Normals
    left_out: Normals
    """The function at each row, given the others. It is the prior's until a GP is solved."""
    num_fitted: float | None = None
    """The effective number of hyperparameters, if it was measured. The prior has an estimate."""

    @classmethod
    def start(cls, observed: Observed, prior: KernelPrior, point: np.ndarray) -> Self:
        observed = observed._replace(fitted=np.zeros(len(observed.rows.y)))
        sites = observed.first_sites()
        variances = np.full(sites.means.shape, prior.kernel(point).variance)
        return cls(observed, prior, point, sites, Normals(0 * variances, variances))

    @property
    def rows(self) -> Rows:
        return self.observed.rows

    @property
    def kernel(self) -> ProductKernel:
        return self.prior.kernel(self.point)

    @property
    def noise(self) -> np.ndarray:
        """Each row's, as a variance. A function that the row says nothing about does not count."""
        return 1 / (1 / self.sites.variances).mean(0)

    def on(self, rows: Rows) -> Self:
        """A fresh start on other rows, from this kernel."""
        return self.start(self.observed._replace(rows=rows), self.prior, self.point)

    def select(self, rows: np.ndarray) -> Self:
        parts = {n: getattr(self, n).select(rows) for n in ("observed", "sites", "left_out")}
        return self._replace(**parts)

    def partition(self, most_rows: int) -> Partition:
        return Partition.of(self.kernel, self.rows.x, self.noise, most_rows)

    def propagated(self, partition: Partition) -> Self:
        """With the sites converged in each block, and the left-out marginals that they give."""

        def on_block(rows: np.ndarray) -> np.ndarray:
            solver, start = DenseSolver(kernel.matrix(self.rows.x[rows])), self.sites.select(rows)
            observed = self.observed.select(rows)
            return np.concatenate(
                propagate(observed, start, solver, SITE_TOLERANCE, _MOST_PASSES)[:2]
            )

        kernel, blocks = self.kernel, list(members(partition.blocks).values())
        found = np.empty((4, *self.sites.means.shape))
        found[..., np.concatenate(blocks)] = np.concatenate(run_tasks(on_block, blocks), -1)
        return self._replace(sites=Normals(*found[:2]), left_out=Normals(*found[2:]))

    def evidence(self, partition: Partition) -> Evidence:
        """A noise that is not log-concave has no evidence of its own, so its sites are held."""
        likelihood, blocks = self.observed.likelihood, list(members(partition.blocks).values())
        if not likelihood._is_log_concave:
            return Evidence(self.prior, self.observed.held(self.sites), [_NOISE_FACTOR], blocks)
        free = [Parameter(name, _BOUNDS, prior) for name, prior in likelihood._priors.items()]
        return Evidence(self.prior, self.observed, free, blocks)

    def at(self, evidence: Evidence, point: np.ndarray, sites: Normals, left_out: Normals) -> Self:
        """The fit at an evaluation of its evidence."""
        own, parameters = evidence.split(point)
        if not self.observed.likelihood._is_log_concave:
            parameters = {n: v * parameters[n] for n, v in self.observed.parameters.items()}
        observed = self.observed._replace(parameters=parameters)
        return type(self)(observed, self.prior, own, sites, left_out)

    def maximised(
        self, partition: Partition, most_evaluations: int, tolerance: float
    ) -> tuple[Self, Maximum]:
        evidence = self.evidence(partition)
        found = maximise(
            evidence, evidence.point(self.point), self.sites, most_evaluations, tolerance
        )
        return self.at(evidence, found.best.point, found.best.sites, found.best.left_out), found

    def with_noise_refitted(self, left_out: Normals) -> Self:
        """With the noise's size and shape fitted to these marginals, if the likelihood has them."""
        rows, likelihood, parameters, offset, *_ = self.observed
        if (found := likelihood._refitted(rows, left_out, parameters)) is None:
            return self
        return self._replace(observed=Observed(rows, *found, offset, left_out.means[0]))

    def calibrated(self) -> Likelihood:
        """The likelihood as it predicts new rows."""
        rows, likelihood, parameters, *_ = self.observed
        return likelihood._calibrated(
            rows, self.left_out, parameters, self.num_fitted or self.prior.num_fitted(self.point)
        )

    def latent(self, rows: np.ndarray | slice = slice(None)) -> Latent:
        """The function at these rows, each given the others and its own repeats."""
        return self.as_latent(self.observed.cavities(self.sites, self.left_out).select(rows))

    def as_latent(self, marginals: Normals) -> Latent:
        """As the likelihood reads the function."""
        shape, (means, variances) = (1, *self.observed.likelihood._latents, -1), marginals
        parameters = {name: np.array([value]) for name, value in self.observed.parameters.items()}
        means = (means + self.observed.offset).reshape(shape)
        return Latent(means, variances.reshape(shape), np.ones((1, 1)), parameters)
