"""A likelihood and a kernel on some rows."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import numpyro.distributions as dist

from ....models._likelihoods.forms import Normals, Rows
from ..._gp.dense import DenseSolver
from ..._gp.ep import Observed, propagate
from ..._gp.evidence import Evaluation, Evidence, Parameter
from ..._gp.partition import Partition
from ..._runtime.tasks import run_tasks
from ..calibration import LeftOut
from ..kernel.prior import KernelPrior
from ..kernel.product import ProductKernel
from ..noise.likelihood import TableNoise
from ..noise.size import LogSize

Blocks = Sequence[np.ndarray]
"""The rows of each block. Blocks are taken to be independent."""

_EP_TOLERANCE, _MOST_PASSES = 0.03, 12
"""EP has converged once an update moves the function by this share of its std."""
_BOUNDS = (1e-7, 1e9)
"""Of a likelihood's parameter: the noise of a standardised target, or a count's concentration."""
_NOISE_FACTOR = Parameter("noise_std", (1e-2, 1e2), dist.LogNormal(0.0, 1.0, validate_args=False))
"""The prior on a factor by which held pseudo-observations' noise may change with the kernel."""


class Fit(NamedTuple):
    """A likelihood, a point of the kernel's prior, and their pseudo-observations."""

    observed: Observed
    prior: KernelPrior
    point: np.ndarray
    pseudo: Normals
    """EP's pseudo-observations."""
    left_out: Normals
    """The function at each row, given the others. It is the prior's until a GP is solved."""

    @classmethod
    def start(cls, observed: Observed, prior: KernelPrior, point: np.ndarray) -> Self:
        pseudo = observed.first_pseudo_observations()
        variances = np.full(pseudo.means.shape, prior.kernel(point).variance)
        return cls(observed, prior, point, pseudo, Normals(0 * variances, variances))

    @property
    def rows(self) -> Rows:
        return self.observed.rows

    @property
    def kernel(self) -> ProductKernel:
        return self.prior.kernel(self.point)

    @property
    def noise(self) -> np.ndarray:
        """Each row's, as a variance. A function that the row says nothing about does not count."""
        return 1 / (1 / self.pseudo.variances).mean(0)

    @property
    def size(self) -> LogSize | None:
        """The noise's, if it may vary."""
        likelihood = self.observed.likelihood
        return likelihood.size if isinstance(likelihood, TableNoise) else None

    @property
    def one_block(self) -> Blocks:
        return [np.arange(len(self.rows.y))]

    @property
    def errors(self) -> LeftOut:
        """Each row, beside what the others and its own repeats predict for it."""
        num_fitted = self.prior.num_fitted(self.point) + (self.size.num_fitted if self.size else 0)
        cavities = self.observed.cavities(self.pseudo, self.left_out)
        return LeftOut(self.observed, cavities, optimism=num_fitted / self.rows.cases.sum())

    def on(self, rows: Rows) -> Self:
        """A fresh start on other rows, from this kernel."""
        return self.start(self.observed._replace(rows=rows), self.prior, self.point)

    def extend(self, rows: Rows, places: np.ndarray) -> Self:
        """On more rows, of which its own are at these places and keep their pseudo-observations.

        Where classes separate, each pass of EP enlarges the log odds only a little, so a fresh
        start would seem converged long before it is.
        """
        extended = self.on(rows)
        pseudo = np.array(extended.pseudo)
        pseudo[..., places] = self.pseudo
        return extended._replace(pseudo=Normals(*pseudo))

    def select(self, rows: np.ndarray) -> Self:
        parts = {n: getattr(self, n).select(rows) for n in ("observed", "pseudo", "left_out")}
        return self._replace(**parts)

    def partition(self, most_rows: int) -> Partition:
        """Into blocks of neighbours."""
        return Partition.of(self.kernel, self.rows.x, self.noise, most_rows)

    def propagate(self, blocks: Blocks) -> Self:
        """With EP converged in each block, and the left-out marginals that it gives."""
        kernel = self.kernel

        def on_block(rows: np.ndarray) -> tuple[np.ndarray, ...]:
            solver = DenseSolver(kernel.matrix(self.rows.x[rows]))
            observed = self.observed.select(rows)
            observed = observed._replace(bound=observed.at_rows)
            start = self.pseudo.select(rows)
            found = propagate(observed, start, solver, _EP_TOLERANCE, _MOST_PASSES)
            return (*found.pseudo, *found.left_out)

        normals = np.empty((4, *self.pseudo.means.shape))
        normals[..., np.concatenate(blocks)] = np.concatenate(run_tasks(on_block, blocks), -1)
        return self._replace(pseudo=Normals(*normals[:2]), left_out=Normals(*normals[2:]))

    def evidence(self, blocks: Blocks, with_size: bool = True) -> Evidence:
        """A mixture of normals has no evidence of its own, so its pseudo-observations are held."""
        observed = self.observed
        if not observed.likelihood.is_log_concave:
            return Evidence(self.prior, observed.held(self.pseudo), [_NOISE_FACTOR], blocks)
        priors = observed.likelihood.priors
        free = [Parameter(name, _BOUNDS, prior) for name, prior in priors.items()]
        if self.size is None or not with_size:
            return Evidence(self.prior, observed, free, blocks)
        of_one_size = dataclasses.replace(observed.likelihood, size=None)
        observed = observed._replace(likelihood=of_one_size)
        return Evidence(self.prior, observed, free, blocks, self.size)

    def at(self, evidence: Evidence, evaluation: Evaluation) -> Self:
        """The fit at an evaluation of its evidence."""
        point, parameters, weights = evidence.split(evaluation.point)
        likelihood = self.observed.likelihood
        if not likelihood.is_log_concave:
            parameters = {n: v * parameters[n] for n, v in self.observed.parameters.items()}
        if self.size and evidence.size:
            likelihood = dataclasses.replace(likelihood, size=self.size._replace(weights=weights))
        observed = self.observed._replace(likelihood=likelihood, parameters=parameters)
        return type(self)(observed, self.prior, point, evaluation.pseudo, evaluation.left_out)
