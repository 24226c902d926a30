"""`method="gp"`: the limit GP, which needs no sampling."""

import dataclasses
from typing import Self

import numpy as np

from ...models._networks.base import Network
from .._posterior.diagnostics import Diagnostics
from .._posterior.gp import GPPosterior
from .._runtime.memory import require_gp_size
from .method import Method
from .runner import Execution, Problem, Schedule


@dataclasses.dataclass(frozen=True)
class ExactGP(Method):
    name = "gp"

    def resolve(self, model: Network, x: np.ndarray) -> Self:
        require_gp_size(len(x), 'Fit the finite network instead, with method="auto".')
        if not model.likelihood._is_plain_noise(len(x)):
            raise ValueError("The exact GP needs normal noise of one size.")
        return self

    def budget(self, model: Network, x: np.ndarray, schedule: Schedule) -> Schedule:
        return schedule

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> GPPosterior:
        model, x, y = problem
        shape = (schedule.num_chains, schedule.num_samples)
        return GPPosterior(model, self.name, Diagnostics(), x, y, execution.seed, shape)
