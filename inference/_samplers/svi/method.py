"""`method="svi"`: fit a guide, and draw from it."""

import dataclasses
import functools
from typing import Any, Self

import jax
import numpy as np
import numpyro.distributions as dist

from ....models._checks import as_choice, as_count
from ....models._networks.base import Network
from ..._posterior.base import Posterior
from ..._posterior.diagnostics import Diagnostics, judge_elbo, judge_guide
from ..._runtime.streams import Streams
from ..._runtime.tasks import progress_bar
from ..gibbs.method import Gibbs, runs_as_batch
from ..gibbs.sweeps import Sweeps
from ..method import WeightMethod, count_weights
from ..runner import Execution, Problem, Schedule, State, run_chains
from ..target import Target, WeightTarget, gradient_floats, resolve_collapse
from .checks import measure_drift, pareto_k
from .guide import GUIDES, PARTICLES, RANK, fit_guide


@dataclasses.dataclass(frozen=True)
class SVI(WeightMethod):
    collapse: bool | None = None
    guide: str = "mean-field"
    num_steps: int = 2000
    num_sweeps: int | None = None

    name = "svi"

    def resolve(self, model: Network, x: np.ndarray) -> Self:
        collapse = resolve_collapse(self.collapse, model, x)
        sweepable = Gibbs.applies(model, x.shape[1]) and bool(model._multilinear(x.shape[1]))
        if self.num_sweeps and not sweepable:
            raise ValueError("num_sweeps needs a pure or neural-kernel MPS with normal cores.")
        usual = int(sweepable and (collapse or not model.likelihood._has_normal_form))
        num_sweeps = usual if self.num_sweeps is None else self.num_sweeps
        return type(self)(
            collapse,
            as_choice(self.guide, "guide", GUIDES),
            as_count(self.num_steps, "num_steps"),
            as_count(num_sweeps, "num_sweeps", 0),
        )

    def working_floats(self, model: Network, x: np.ndarray) -> int:
        size = count_weights(model, x.shape[1])
        parameters = size * (2 + {"mean-field": 0, "low-rank": RANK, "full-rank": size}[self.guide])
        # Each comes with a gradient, Adam's two moments and an average, and all are copied.
        return PARTICLES * gradient_floats(model, x, bool(self.collapse)) + 10 * parameters

    def narrower(self, model: Network, x: np.ndarray) -> list[str]:
        return [
            *super().narrower(model, x),
            *["the mean-field guide"] * (self.guide != "mean-field"),
        ]

    def advice(self, problem: Problem, schedule: Schedule, diagnostics: Diagnostics) -> str:
        if diagnostics.elbo is not None and judge_elbo(diagnostics.elbo).problems:
            return "Raise num_steps."
        return 'A normal guide cannot hold this posterior. Use method="auto", which is exact.'

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> Posterior:
        target, label = WeightTarget.build(problem, bool(self.collapse)), self.label(problem.model)
        streams = Streams(execution.seeds(schedule.num_chains + 1)[-1:])
        with progress_bar(label, self.num_steps, execution.progress) as advance:
            guide, elbo = fit_guide(target, self.guide, self.num_steps, streams, advance)
        draws = run_chains(
            functools.partial(
                GuideSampler, target=target, guide=guide, num_sweeps=self.num_sweeps or 0
            ),
            problem,
            dataclasses.replace(schedule, num_warmup=0),
            dataclasses.replace(execution, progress=False),
            label=label,
            batched=runs_as_batch(problem.model, problem.x),
        )
        drift = measure_drift(problem, draws, streams) if self.num_sweeps else None
        diagnostics = judge_guide(elbo, pareto_k(target, guide, streams), drift)
        return self.posterior(problem, schedule, execution, draws, diagnostics)


@functools.partial(jax.jit, static_argnames="count")
def _draw(guide: dist.Distribution, key: Any, count: int) -> Any:
    return guide.sample(key, (count,))


class GuideSampler:
    """Independent draws from a fitted guide, in the form of chains.

    Each draw may then take exact Gibbs sweeps. They leave the posterior invariant, so they can only
    bring the draws closer to it, and they restore the coupling between cores that a normal guide
    cannot hold.
    """

    def __init__(
        self,
        problem: Problem,
        streams: Streams,
        target: Target,
        guide: dist.Distribution,
        num_sweeps: int,
    ) -> None:
        self.problem, self.streams, self.target = problem, streams, target
        self.guide, self.num_sweeps = guide, num_sweeps
        self.length, self.position = target.batch_length, 0

    def step(self) -> None:
        pass

    def state(self) -> State:
        if self.position == 0:
            self.states = self._draw_batch()
        chosen = slice(self.position, None, self.length)
        self.position = (self.position + 1) % self.length
        return jax.tree.map(lambda values: values[chosen], self.states)

    def _draw_batch(self) -> State:
        z = np.concatenate([_draw(self.guide, key, self.length) for key in self.streams.jax_keys()])
        streams = self.streams.repeated(self.length)
        states = self.target.complete(z, streams, {})
        if not self.num_sweeps:
            return states
        sweeps = Sweeps(self.problem, streams, states)
        for _ in range(self.num_sweeps):
            sweeps.step(sweeps.cursor.layout.num_sites)
        return sweeps.state()
