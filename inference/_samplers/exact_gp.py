"""`method="gp"`: the limit GP, in closed form under plain normal noise and otherwise sampled."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from ...models._likelihoods.forms import Normals
from ...models._networks.base import Network
from ...models._networks.parts.random_kernel import JITTER
from ...models._tensor.blocks import LinearBlock
from .._gp.eigen import Eigenbasis
from .._posterior.diagnostics import Diagnostics, diagnose_chains
from .._posterior.draws import pooled
from .._posterior.gp import Components, GPPosterior, drawn_components
from .._runtime.memory import require_gp_size
from .._runtime.streams import Streams
from .limit_network import limit_problem, require_few_rows
from .linear_block import Approximation, BlockStep, one_function
from .method import MORE_DRAWS, Method, SampledMethod, add_monte_carlo_error, count_functions
from .nuts import NUTS
from .parameters import move_own_weights, slice_each
from .runner import Execution, Problem, Schedule, State, initial_parameters, run_chains

_KEPT_KERNELS = 125
"""About so many of each chain's, since predicting takes a decomposition for each."""
_VALUES = "values"
"""In place of weights, a state holds the function at the training rows."""
_CHEAP_ROWS = 200
"""Up to here a factorisation costs no more than the rest of a step, and chains share one batch."""


@dataclasses.dataclass(frozen=True)
class ExactGP(Method):
    name = "gp"

    def resolve(self, model: Network, x: np.ndarray) -> Method:  # pyright: ignore
        if model.inferred_scales:
            require_few_rows(len(x), "The GP with a prior on a scale")
            return ScaledGP()
        require_gp_size(len(x), 'Fit the finite network instead, with method="auto".')
        return self if model.likelihood.is_plain_noise(len(x)) else LatentGP()

    def budget(self, model: Network, x: np.ndarray, schedule: Schedule) -> Schedule:
        return schedule

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> GPPosterior:
        model, x, y = problem
        shape = (schedule.num_chains, schedule.num_samples)
        exact = Diagnostics(monte_carlo_error=0.0)
        return GPPosterior(model, self.name, exact, x, y, execution.seed, shape)


@dataclasses.dataclass(frozen=True)
class LatentGP(SampledMethod):
    """Samples the GP at the training rows, as one linear block whose Gram matrix is the kernel."""

    name = "gp"

    def resolve(self, model: Network, x: np.ndarray) -> "LatentGP":
        return self

    def draw_floats(self, model: Network, x: np.ndarray) -> int:
        return len(x) * count_functions(model)

    def working_floats(self, model: Network, x: np.ndarray) -> int:
        return len(x) ** 2 * (3 + 2 * count_functions(model))

    def narrower(self, model: Network, x: np.ndarray) -> list[str]:
        return ["fewer rows"]

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> GPPosterior:
        model, x, y = problem
        _, _, values, vectors = Eigenbasis.of(model, x)
        kept = (values > 0) | (np.arange(len(x)) == len(x) - 1)
        root = LinearBlock((np.ascontiguousarray((vectors * np.sqrt(values))[:, kept].T),))
        factory = functools.partial(LatentChains, root=root, num_warmup=schedule.num_warmup)
        batched = len(x) <= _CHEAP_ROWS
        draws = run_chains(factory, problem, schedule, execution, label="gp", batched=batched)
        diagnostics = add_monte_carlo_error(
            diagnose_chains(draws.judged(model), None), problem, schedule, draws
        )
        components = drawn_components(draws.weights[_VALUES], draws.parameters)
        return GPPosterior(
            model, self.name, diagnostics, x, y, execution.seed, draws.shape, components
        )


@dataclasses.dataclass(frozen=True)
class ScaledGP(SampledMethod):
    """A mixture of GPs, over NUTS's draws of the scales. Normal noise integrates `f` out."""

    name = "gp"

    def resolve(self, model: Network, x: np.ndarray) -> "ScaledGP":
        return self

    def draw_floats(self, model: Network, x: np.ndarray) -> int:
        return len(x) ** 2 * (1 if model.has_label_leg else count_functions(model))

    def working_floats(self, model: Network, x: np.ndarray) -> int:
        return 30 * self.draw_floats(model, x)

    def narrower(self, model: Network, x: np.ndarray) -> list[str]:
        return ["fewer rows"]

    def thinning(self, model: Network, x: np.ndarray, schedule: Schedule) -> int:
        return max(super().thinning(model, x, schedule), schedule.num_samples // _KEPT_KERNELS)

    def advice(self, problem: Problem, schedule: Schedule, diagnostics: Diagnostics) -> str:
        return MORE_DRAWS

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> GPPosterior:
        model, x, y = problem
        sampled = sample_limit(problem, schedule, execution)
        weights = pooled(sampled.draws.weights)
        parameters = pooled(sampled.draws.parameters)
        if problem.likelihood.is_plain_noise(len(y)):
            noise = problem.likelihood.normal_form(y, parameters).variance
            observed = Normals(y[None, None], noise[:, None, None])
        else:
            f = np.stack([sampled.model.forward(w, x.T) for w in _each(weights)])
            f = f.reshape(len(f), -1, len(y))
            observed = Normals(f, JITTER * (f**2).mean((1, 2), keepdims=True))
        scales = {name: weights[name] for name in model.inferred_scales}
        components = Components(parameters, observed, scales=scales)
        return GPPosterior(
            model,
            self.name,
            sampled.diagnostics,
            x,
            y,
            execution.seed,
            sampled.draws_shape,
            components,
        )


def sample_limit(problem: Problem, schedule: Schedule, execution: Execution) -> Any:
    """The posterior of the `LimitNetwork`."""
    limit = limit_problem(problem)
    method = NUTS(problem.likelihood.has_normal_form).resolve(limit.model, limit.x)
    return method.run(limit, schedule, execution)


def _each(arrays: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    return [dict(zip(arrays, values, strict=True)) for values in zip(*arrays.values(), strict=True)]


class LatentChains:
    """A batch of chains of the GP's whitened coordinates, `(chains, functions, rank)`."""

    def __init__(
        self, problem: Problem, streams: Streams, root: LinearBlock, num_warmup: int
    ) -> None:
        self.likelihood = problem.likelihood
        self.y = problem.y
        self.root = root
        self.streams = streams
        self.num_warmup = num_warmup
        self.count = 0
        self.parameters = initial_parameters(self.likelihood, self.y, streams)
        self.steps = [BlockStep() for _ in range(math.prod(self.likelihood.latent_shape))]
        self.own_step = BlockStep()
        self._factorise()
        means = [a.solve(a.form.precision * a.form.target) for a in self.approximations]
        self.coordinates = np.stack(means, 1)
        self.f = root.apply(self.coordinates)

    def step(self) -> None:
        likelihood = self.likelihood
        streams = self.streams
        adapting = self.count < self.num_warmup
        for index, (step, approximation) in enumerate(
            zip(self.steps, self.approximations, strict=True)
        ):
            terms = likelihood.terms_along(self.y, self._values(), self.parameters, index)
            moved = step.move(self.coordinates[:, index], approximation, terms, streams, adapting)
            self.coordinates[:, index], self.f[:, index] = moved, self.root.apply(moved)
        if likelihood.latent_shape:  # What the likelihood cannot see follows the prior.
            fresh = streams.normal(*self.coordinates.shape[1:])
            self.coordinates = fresh + likelihood.identified_part(self.coordinates - fresh)
            self.f = self.root.apply(self.coordinates)
        f = self._values()
        self.parameters = slice_each(
            likelihood, self.parameters, likelihood.log_likelihood_given(self.y, f), streams
        )
        if likelihood.num_own_weights:
            self.parameters = move_own_weights(
                likelihood, self.y, f, self.parameters, self.own_step, streams, adapting
            )
        self.count += 1
        if len(self.y) <= _CHEAP_ROWS:
            stale = adapting or bool(likelihood.inferred_names)
        else:  # Many rows pin the parameters, so the last form of warm-up stays good.
            stale = adapting and (self.count.bit_count() == 1 or self.count == self.num_warmup)
        if stale:
            self._factorise()

    def state(self) -> State:
        f = self._values().copy()
        return State({_VALUES: f}, self.parameters, f, {})

    def _values(self) -> np.ndarray:
        return self.f if self.likelihood.latent_shape else self.f[:, 0]

    def _factorise(self) -> None:
        likelihood = self.likelihood
        self.approximations = []
        rough = likelihood.normal_form(self.y, self.parameters)
        for index, step in enumerate(self.steps):
            form = one_function(
                rough, index if likelihood.latent_shape else None, len(self.streams)
            )
            form = form if likelihood.has_normal_form else step.form(form)
            self.approximations.append(Approximation.of(self.root, form))
