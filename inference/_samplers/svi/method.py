"""`method="svi"`: fit a guide, and draw from it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from ....models._checks import as_choice, as_count
from ....models._networks.base import Network
from ..._posterior.base import Posterior
from ..._posterior.diagnostics import (
    HIGHEST_PARETO_K,
    Diagnostics,
    diagnose_guide,
    diagnose_minibatches,
)
from ..._posterior.draws import Draws, probe_rows
from ..._posterior.findings import Failure
from ..._posterior.sampled import SampledPosterior
from ..._runtime.progress import progress_bar
from ..._runtime.streams import Streams
from ..._runtime.tasks import run_tasks
from ..gibbs.method import Gibbs, plain_sweeps, runs_as_batch
from ..method import WeightMethod, add_monte_carlo_error, count_weights
from ..runner import Execution, Problem, Schedule, State, run_chains
from ..target import Target, WeightTarget, gradient_floats, resolve_collapse
from .checks import can_sweep, measure_drift, pareto_k
from .guide import GUIDES, PARTICLES, RANK, fit_guide
from .kronecker import correlated_axes
from .minibatch import CHUNK, Batch, fit_guide_in_batches, usual_steps

_USUAL_STEPS = 2000


@dataclasses.dataclass(frozen=True)
class SVI(WeightMethod):
    collapse: bool | None = None
    guide: str | None = None
    num_steps: int | None = None
    num_sweeps: int | None = None
    batch_size: int | None = None

    name = "svi"

    def resolve(self, model: Network, x: np.ndarray) -> "SVI":
        sweepable = can_sweep(model, x.shape[1])
        if self.num_sweeps and not sweepable:
            raise ValueError(
                "num_sweeps needs a network that is linear in each core, with normal cores that no "
                "classes share."
            )
        if self.batch_size is None:
            collapse = resolve_collapse(self.collapse, model, x)
            size = None
            sweeps = int(sweepable and (collapse or not model.likelihood.has_normal_form))
            usual = ("mean-field", _USUAL_STEPS, sweeps)
        elif self.collapse:
            raise ValueError("Collapsing needs all the rows at once. Leave out it or batch_size.")
        else:
            collapse = False
            size = min(as_count(self.batch_size, "batch_size"), len(x))
            usual = ("kronecker", usual_steps(len(x), size), 0)
        given = (self.guide, self.num_steps, self.num_sweeps)
        guide, steps, sweeps = (u if g is None else g for g, u in zip(given, usual, strict=True))
        return (SVI if size is None else MinibatchSVI)(
            collapse,
            as_choice(guide, "guide", GUIDES),
            as_count(steps, "num_steps"),
            as_count(sweeps, "num_sweeps", 0),
            size,
        )

    def working_floats(self, model: Network, x: np.ndarray) -> int:
        return PARTICLES * gradient_floats(model, x, bool(self.collapse)) + self._guide_floats(
            model, x
        )

    def _guide_floats(self, model: Network, x: np.ndarray) -> int:
        size = count_weights(model, x.shape[1])
        axes = correlated_axes(
            tuple(weight.shape for weight in model.sample_sites(x.shape[1]).values())
        )
        factors = {"low-rank": RANK * size, "full-rank": size**2, "mean-field": 0}
        factors["kronecker"] = sum(length**2 for *_, length in axes)
        # Each comes with a gradient, Adam's two moments and an average, and all are copied.
        return 10 * (2 * size + factors[str(self.guide)])

    def narrower(self, model: Network, x: np.ndarray) -> list[str]:
        return [
            *super().narrower(model, x),
            *(["the mean-field guide"] if self.guide in ("low-rank", "full-rank") else []),
        ]

    def advice(self, problem: Problem, schedule: Schedule, diagnostics: Diagnostics) -> str:
        if not diagnostics.elbo_has_settled:
            return "Raise num_steps."
        return 'A normal guide cannot hold this posterior. Use method="auto", which is exact.'

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> Posterior:
        target = WeightTarget.build(problem, bool(self.collapse))
        label = self.label(problem.model)
        streams = Streams(execution.seeds(schedule.num_chains + 1)[-1:])
        start = execution.start_of(execution.seeds(1))
        steps = self.num_steps or 0
        with progress_bar(label, steps, execution.progress) as advance:
            guide, elbo = fit_guide(target, str(self.guide), steps, streams, start, advance)
        draws = self._draws(problem, target, guide, schedule, execution)
        tail = pareto_k(target, guide, streams)
        drift = None
        if self.num_sweeps or tail <= HIGHEST_PARETO_K:
            drift = measure_drift(problem, draws, streams, bool(self.collapse))
        diagnostics = diagnose_guide(elbo, tail, drift)
        return self.posterior(problem, schedule, execution, draws, diagnostics)

    def _draws(
        self, problem: Problem, target: Target, guide: Any, schedule: Schedule, execution: Execution
    ) -> Draws:
        """They are independent, so those that thinning would skip are not made."""
        return run_chains(
            functools.partial(
                GuideSampler, target=target, guide=guide, num_sweeps=self.num_sweeps or 0
            ),
            problem,
            Schedule(schedule.num_chains, 0, schedule.num_kept),
            dataclasses.replace(execution, progress=False, start=None),
            label=self.name,
            batched=runs_as_batch(problem.model, problem.x),
        )


@dataclasses.dataclass(frozen=True)
class MinibatchSVI(SVI):
    """Each chain fits a guide of its own, so that their spread shows what a rerun would give."""

    def working_floats(self, model: Network, x: np.ndarray) -> int:
        batch = x[: self.batch_size]
        chunks = 3 * CHUNK * len(batch) * model.encode(x[:1]).size
        sweeps = Gibbs().working_floats(model, x) if self.num_sweeps else 0
        return gradient_floats(model, batch, False) + chunks + sweeps + self._guide_floats(model, x)

    def advice(self, problem: Problem, schedule: Schedule, diagnostics: Diagnostics) -> str:
        if diagnostics.failed(Failure.DRIFT):
            return "Raise num_sweeps."
        if not diagnostics.elbo_has_settled:
            return "Raise num_steps."
        return "Raise num_chains, since each has a guide of its own, or num_steps."

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> Posterior:
        steps = self.num_steps or 0
        chains = range(schedule.num_chains)
        executor = execution.executor
        local = dataclasses.replace(execution, executor=None)
        label = self.label(problem.model)
        with progress_bar(label, steps * len(chains), execution.progress) as advance:
            task = functools.partial(
                self._one, problem, schedule, local, None if executor else advance
            )
            done = run_tasks(task, chains, executor, lambda: advance(steps * bool(executor)))
        draws = jax.tree.map(lambda *parts: np.concatenate(parts), *(own for own, _ in done))
        streams = Streams(execution.seeds(len(chains) + 1)[-1:])
        drift = measure_drift(problem, draws, streams, False) if self.num_sweeps else None
        error = add_monte_carlo_error(Diagnostics(), problem, schedule, draws).monte_carlo_error
        error = error if len(chains) > 1 else None
        elbo = np.mean([trace for _, trace in done], 0)
        diagnostics = diagnose_minibatches(elbo, len(problem.y), error, drift)
        diagnostics = dataclasses.replace(diagnostics, thinning=schedule.thinning)
        model, x, y = problem
        return SampledPosterior(model, self.name, diagnostics, x, y, execution.seed, draws)

    def _one(
        self,
        problem: Problem,
        schedule: Schedule,
        execution: Execution,
        advance: Callable[[int], None] | None,
        chain: int,
    ) -> tuple[Draws, np.ndarray]:
        """One guide's draws and its ELBO. Without sweeps, only the probes are evaluated."""
        seeds = execution.seeds(schedule.num_chains)[chain : chain + 1]
        size = self.batch_size or 0
        options = (str(self.guide), size, self.num_steps or 0)
        guide, elbo = fit_guide_in_batches(
            problem,
            *options,
            Streams(seeds),
            execution.start_of(seeds),
            advance or (lambda _: None),
        )
        count = len(problem.y)
        latents = problem.model.likelihood.latent_shape
        rows = np.arange(count) if self.num_sweeps else probe_rows(count, latents)
        target = Batch.of(problem, rows, size)
        alone = dataclasses.replace(schedule, num_chains=1)
        execution = dataclasses.replace(execution, salt=(*execution.salt, 1 + chain))
        draws = self._draws(problem.select(rows), target, guide, alone, execution)
        return draws._replace(log_likelihood=draws.log_likelihood * count / len(rows)), elbo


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
        self.problem = problem
        self.streams = streams
        self.target = target
        self.guide = guide
        self.num_sweeps = num_sweeps
        self.length = target.batch_length
        self.position = 0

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
        sweeps = plain_sweeps(self.problem, streams, states)
        for _ in range(self.num_sweeps):
            sweeps.full_pass()
        return sweeps.state()
