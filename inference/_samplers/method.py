"""What a method of `fit` is: one object that owns its options and its estimate of memory."""

import abc
import dataclasses
from typing import ClassVar, Self

import numpy as np

from ...models._networks.base import Network
from .._posterior.base import Posterior
from .._posterior.diagnostics import Diagnostics, judge_chains, rhat_and_ess
from .._posterior.draws import MAX_PROBES, Draws, core_norms
from .._posterior.sampled import SampledPosterior
from .._runtime import memory
from .._runtime.tasks import num_cores
from .runner import Execution, Problem, Schedule


@dataclasses.dataclass(frozen=True)
class Method(abc.ABC):
    """A way to fit. Its fields are its options, where None leaves the choice to `resolve`."""

    name: ClassVar[str]

    @abc.abstractmethod
    def resolve(self, model: Network, x: np.ndarray) -> Self:
        """Refuse what this method cannot fit, and fill in the defaults, without compiling."""

    @abc.abstractmethod
    def budget(self, model: Network, x: np.ndarray, schedule: Schedule) -> Schedule:
        """Thin the schedule until its draws fit in memory, or refuse it."""

    @abc.abstractmethod
    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> Posterior:
        """Fit. The caller has switched to float64."""

    def label(self, model: Network) -> str:
        return f"{self.name}, {model._width_label}"


@dataclasses.dataclass(frozen=True)
class WeightMethod(Method):
    """A method whose draws are the network's weights."""

    remedy: ClassVar[str] = "Use a smaller width, fewer chains or an open boundary."

    @abc.abstractmethod
    def working_floats(self, model: Network, x: np.ndarray) -> int:
        """About how many numbers one running chain works with."""

    def budget(self, model: Network, x: np.ndarray, schedule: Schedule) -> Schedule:
        size, num_chains = count_weights(model, x.shape[1]), schedule.num_chains
        thinning = memory.choose_thinning(size + MAX_PROBES, num_chains, schedule.num_samples)
        schedule = dataclasses.replace(schedule, thinning=max(schedule.thinning, thinning))
        stored = 2 * size * num_chains * schedule.num_kept  # Joining the chains copies them.
        working = min(num_chains, num_cores()) * self.working_floats(model, x)
        what = f"This fit of {size:,} weights to {len(x):,} rows"
        memory.require_memory(stored + working, what, self.remedy)
        return schedule

    def posterior(
        self,
        problem: Problem,
        schedule: Schedule,
        execution: Execution,
        draws: Draws,
        diagnostics: Diagnostics | None = None,
    ) -> SampledPosterior:
        """The result, judged as Markov chains unless the method brings its own `diagnostics`."""
        model, x, y = problem
        diagnostics = diagnostics or _judge(model, draws, x.shape[1])
        diagnostics = dataclasses.replace(diagnostics, thinning=schedule.thinning)
        return SampledPosterior(model, self.name, diagnostics, x, y, execution.seed, draws)


def count_weights(model: Network, num_columns: int) -> int:
    return sum(weight.size for weight in model.weights(num_columns).values())


def has_normal_weights(model: Network, num_columns: int) -> bool:
    return all(weight.prior.is_normal for weight in model.weights(num_columns).values())


def _judge(model: Network, draws: Draws, num_columns: int) -> Diagnostics:
    diverging = draws.stats.get("diverging")
    divergences = None if diverging is None else int(diverging.sum())
    diagnostics = judge_chains(draws.judged(), divergences)
    norms = core_norms(model, draws, num_columns)
    if norms is None or diagnostics.rhat is None:
        return diagnostics
    rhat, ess = rhat_and_ess(norms)
    return dataclasses.replace(diagnostics, core_norm_rhat=rhat, core_norm_ess=ess)
