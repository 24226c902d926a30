"""What a method of `fit` is: one object that owns its options and its estimate of memory."""

import abc
import dataclasses
import math
from typing import ClassVar, Self

import numpy as np

from ...models._likelihoods.forms import NormalForm
from ...models._networks.base import Network
from .._posterior.base import Posterior
from .._posterior.diagnostics import Diagnostics, diagnose_chains, rerun_error
from .._posterior.draws import MAX_PROBES, Draws, core_norms, probe_rows
from .._posterior.findings import Failure
from .._posterior.mixing import rhat_and_ess
from .._posterior.sampled import SampledPosterior
from .._runtime import memory
from .._runtime.container import num_cores
from .runner import Execution, Problem, Schedule

MORE_DRAWS = "Raise num_samples and num_warmup."
_NEGLIGIBLE, _LEAST_ROWS = 0.01, 50
"""A share of the target's variance, and the rows that it takes to expect more of a fit."""
_APART = 1.2
"""Above this R-hat, the chains of a long and narrow network are in different modes."""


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
        return f"{self.name}, {model.width_label}"

    def advice(self, problem: Problem, schedule: Schedule, diagnostics: Diagnostics) -> str:
        """What could make a fit converge that did not."""
        return MORE_DRAWS


@dataclasses.dataclass(frozen=True)
class SampledMethod(Method):
    """A method that stores draws."""

    @abc.abstractmethod
    def draw_floats(self, model: Network, x: np.ndarray) -> int:
        """How many numbers one draw has."""

    @abc.abstractmethod
    def working_floats(self, model: Network, x: np.ndarray) -> int:
        """About how many numbers one running chain works with."""

    def narrower(self, model: Network, x: np.ndarray) -> list[str]:
        """The changes to the model or the options that would take less memory."""
        layout = model.layout(x.shape[1])
        return ["a smaller width", *(["an open boundary"] if layout and layout.is_ring else [])]

    def thinning(self, model: Network, x: np.ndarray, schedule: Schedule) -> int:
        """The least that keeps the stored draws within their limit."""
        floats = self.draw_floats(model, x) + min(count_functions(model), 8) * MAX_PROBES
        return memory.choose_thinning(floats, schedule.num_chains, schedule.num_samples)

    def thinned(self, model: Network, x: np.ndarray, schedule: Schedule) -> Schedule:
        thinning = max(schedule.thinning, self.thinning(model, x, schedule))
        return dataclasses.replace(schedule, thinning=thinning)

    def budget(self, model: Network, x: np.ndarray, schedule: Schedule) -> Schedule:
        size = self.draw_floats(model, x)
        num_chains = schedule.num_chains
        schedule = self.thinned(model, x, schedule)
        stored = 2 * size * num_chains * schedule.num_kept  # Joining the chains copies them.
        own = 3 * len(x) * model.likelihood.at_rows(x[:1]).num_own_weights
        working = min(num_chains, num_cores()) * (self.working_floats(model, x) + own)
        what = f"This fit of {size:,} numbers a draw to {len(x):,} rows"
        remedies = [*self.narrower(model, x), *(["fewer chains"] if num_chains > 1 else [])]
        memory.require_memory(stored + working, what, f"Use {' or '.join(remedies)}.")
        return schedule

    def advice(self, problem: Problem, schedule: Schedule, diagnostics: Diagnostics) -> str:
        model, x, _ = problem
        if all(finding.kind == Failure.DIVERGENCES.name for finding in diagnostics.findings):
            return "More draws do not cure divergences. Raise num_warmup, or try another method."
        if self.thinning(model, x, schedule) == 1:
            return MORE_DRAWS
        return (
            f"Memory caps each chain at {schedule.num_kept} draws, so use "
            f"{' or '.join(self.narrower(model, x))}."
        )


@dataclasses.dataclass(frozen=True)
class WeightMethod(SampledMethod):
    """A method whose draws are the network's weights."""

    def draw_floats(self, model: Network, x: np.ndarray) -> int:
        return count_weights(model, x.shape[1])

    def advice(self, problem: Problem, schedule: Schedule, diagnostics: Diagnostics) -> str:
        model, x, _ = problem
        layout = model.layout(x.shape[1])
        is_long = layout and not any(layout.residual) and layout.num_sites > 4 * max(layout.bonds)
        if is_long and hasattr(model, "residual") and (diagnostics.rhat or 0) > _APART:
            return (
                "A chain this long and narrow has modes that more draws seldom cross. Use "
                'residual=True with method="nuts", a constant first feature and small other ones: '
                "docs/long-chains.md shows how."
            )
        return super().advice(problem, schedule, diagnostics)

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
        diagnostics = diagnostics or _diagnose(model, draws, x.shape[1])
        diagnostics = add_monte_carlo_error(diagnostics, problem, schedule, draws)
        return SampledPosterior(model, self.name, diagnostics, x, y, execution.seed, draws)


def add_monte_carlo_error(
    diagnostics: Diagnostics, problem: Problem, schedule: Schedule, draws: Draws
) -> Diagnostics:
    """With the thinning, and the Monte Carlo error at the probes."""
    f, form = _at_probes(problem, draws)
    predicted, noise = problem.likelihood.rerun_quantities(f, 1 / form.precision)
    error = rerun_error(predicted, predicted.var((0, 1)) + noise)
    return dataclasses.replace(diagnostics, thinning=schedule.thinning, monte_carlo_error=error)


def explains_nothing(problem: Problem, draws: Draws) -> bool:
    """Whether the mean varies less than its own doubt, and by a negligible share of the target."""
    f, form = _at_probes(problem, draws)
    explained = f.mean((0, 1)).var(-1).mean()
    doubt = f.var((0, 1)).mean()
    is_flat = explained < min(doubt, _NEGLIGIBLE * form.target.var(-1).mean())
    return len(problem.y) >= _LEAST_ROWS and bool(is_flat)


def _at_probes(problem: Problem, draws: Draws) -> tuple[np.ndarray, NormalForm]:
    """The draws there, `(chains, draws, *latents, rows)`, and a typical normal form."""
    latents = problem.model.likelihood.latent_shape
    rows = probe_rows(len(problem.y), latents)
    typical = {name: values.mean((0, 1)) for name, values in draws.parameters.items()}
    target, variance, weights = problem.likelihood.normal_form(problem.y, typical)
    form = NormalForm(target[..., rows], variance, None if weights is None else weights[..., rows])
    return draws.f.reshape(*draws.shape, *latents, -1), form


def count_weights(model: Network, num_columns: int) -> int:
    return sum(weight.size for weight in model.sample_sites(num_columns).values())


def count_functions(model: Network) -> int:
    return math.prod(model.likelihood.latent_shape)


def has_normal_weights(model: Network, num_columns: int) -> bool:
    weights = model.weights(num_columns)
    return all(weights[name].prior.is_normal for name in weights.keys() - model.inferred_scales)


def _diagnose(model: Network, draws: Draws, num_columns: int) -> Diagnostics:
    diagnostics = diagnose_chains(draws.judged(model), draws.divergences)
    norms = core_norms(model, draws, num_columns)
    if norms is None or diagnostics.rhat is None:
        return diagnostics
    rhat, ess = rhat_and_ess(norms)
    return dataclasses.replace(diagnostics, core_norm_rhat=rhat, core_norm_ess=ess)
