"""`method="kernel"`: NUTS on a finite network's random kernel, at any width."""

import dataclasses
import functools
from typing import Self

import jax
import numpy as np
import numpyro

from ...models._checks import NoFormula
from ...models._likelihoods.forms import Parameters
from ...models._networks.base import Network
from ...models._networks.parts.random_kernel import JITTER, Gram, Wishart
from ...models._networks.parts.sites import sample_weights
from ...models._priors import Weight
from .._posterior import bartlett
from .._posterior.diagnostics import Diagnostics, diagnose_chains
from .._posterior.findings import Failure, Finding
from .._posterior.kernel import Conditional, KernelPosterior, kernel_floats
from .._runtime.streams import Streams
from .conditional import log_fit_from_gram
from .method import SampledMethod, add_monte_carlo_error
from .nuts import NUTSChain
from .runner import Execution, Problem, Schedule, State, run_chains
from .target import TREE_VECTORS, Target

MAX_KERNEL_ROWS = 128
"""Each bond has about half their square in coordinates, and a gradient costs their cube."""
_MAX_BLUR = 0.02
"""The jitter's share of the least posterior variance. It then widens a band by at most 1%."""
_SHARPEN = 'Rescale the inputs or lower the amplitude, or use method="gibbs".'


@dataclasses.dataclass(frozen=True)
class RandomKernel(SampledMethod):
    name = "kernel"

    def resolve(self, model: Network, x: np.ndarray) -> Self:
        model.randomness(x.shape[1])
        if not model.likelihood.is_plain_noise(len(x)):
            raise NoFormula(
                'method="kernel" integrates the function out, so it needs normal noise of one '
                'size, with one output and no exposure or censoring. Use "gibbs" or "nuts" for '
                'the network, or "gp" for its limit.'
            )
        if len(x) > MAX_KERNEL_ROWS:
            raise NoFormula(
                f'method="kernel" takes at most {MAX_KERNEL_ROWS} rows, but got {len(x):,}. Use '
                '"gibbs" for the network, or "gp" for its limit.'
            )
        if not model.likelihood.priors and (
            blur := _blur(model, x, model.likelihood.fixed_parameters)
        ):
            raise NoFormula(f'method="kernel" cannot fit this: {blur.words}. {_SHARPEN}')
        return self

    @classmethod
    def applies(cls, model: Network, x: np.ndarray) -> bool:
        try:
            cls().resolve(model, x)
        except NoFormula:
            return False
        return True

    def draw_floats(self, model: Network, x: np.ndarray) -> int:
        sources = model.randomness(x.shape[1]).values()
        return sum(bartlett.site(source, len(x)).size for source in sources)

    def working_floats(self, model: Network, x: np.ndarray) -> int:
        tape = 8 * kernel_floats(model, x.shape[1], len(x), len(x))
        return tape + TREE_VECTORS * self.draw_floats(model, x)

    def narrower(self, model: Network, x: np.ndarray) -> list[str]:
        sources = model.randomness(x.shape[1]).values()
        has_neurons = not all(isinstance(source, Wishart) for source in sources)
        neurons = "a smaller width for the neurons (the bond costs nothing)"
        return [*([neurons] if has_neurons else []), "fewer rows"]

    def advice(self, problem: Problem, schedule: Schedule, diagnostics: Diagnostics) -> str:
        if diagnostics.failed(Failure.JITTER):
            return _SHARPEN
        return super().advice(problem, schedule, diagnostics)

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> KernelPosterior:
        model, x, y = problem
        factory = functools.partial(NUTSChain, build=kernel_target, num_warmup=schedule.num_warmup)
        draws = run_chains(factory, problem, schedule, execution, label=self.label(model))
        # Given a kernel, f is drawn afresh and would look well mixed. So its mean is judged too.
        means = draws.stats.pop("mean")
        diagnostics = diagnose_chains(np.dstack([draws.judged(model), means]), draws.divergences)
        typical = {name: np.median(values) for name, values in draws.parameters.items()}
        if blur := _blur(model, x, typical):
            diagnostics = diagnostics.with_findings(blur)
        diagnostics = add_monte_carlo_error(diagnostics, problem, schedule, draws._replace(f=means))
        return KernelPosterior(model, self.name, diagnostics, x, y, execution.seed, draws)


def _blur(model: Network, x: np.ndarray, parameters: Parameters) -> Finding | None:
    """The problem, if the factors' jitter would show beside what the rows leave uncertain."""
    with jax.enable_x64(True):
        prior = model.kernel_matrix(x, None).max()
    noise = model.likelihood.normal_form(np.zeros(len(x)), parameters).variance
    num_factors = 1 + len(model.randomness(x.shape[1]))
    if num_factors * JITTER * prior <= _MAX_BLUR * noise / len(x):
        return None
    return Failure.JITTER(noise=float(noise**0.5), prior=float(prior**0.5))


class KernelTarget(Target):
    """The random kernel's sites, under `y ~ N(0, kernel + noise)`."""

    def numpyro_model(self) -> None:
        sites = sample_weights(self.network_sites())
        count = len(self.y)
        for name, source in self.sources.items():
            numpyro.factor(f"{name}_shape", bartlett.log_correction(source, sites[name], count))
        likelihood = self.likelihood
        parameters = likelihood.sample_parameters()
        power = 1.0 if self.power is None else self.power
        form = likelihood.normal_form(self.y, parameters).tempered(power)
        perfect_fit = power * likelihood.log_density(self.y, form.target, parameters).sum()
        misfit = log_fit_from_gram(self._kernel(sites).matrix, form.target, form.variance)
        numpyro.factor("y", perfect_fit + misfit)

    def network_sites(self) -> dict[str, Weight]:
        sites = {name: bartlett.site(source, len(self.y)) for name, source in self.sources.items()}
        return sites or {"spare": Weight((1,))}  # One site has a fixed kernel, and NUTS must move.

    def complete(self, z: np.ndarray, streams: Streams, stats: dict[str, np.ndarray]) -> State:
        sites, parameters = self.unpack(z)
        form = self.likelihood.normal_form(self.y, parameters)
        conditional = Conditional.given(self._kernel(sites), form)
        f = conditional.draw(slice(None), streams.normal(len(self.y)))
        return State(sites, parameters, f, stats | {"mean": conditional.mean()})

    @property
    def stays_near_prior(self) -> bool:
        return not self.model.inferred_scales

    @property
    def acceptance(self) -> float:
        """Far wider than its rows, the posterior is nearly normal, where 0.65 is the most efficient
        (Beskos and others, 2013).
        """
        return 0.65 if self.model.smallest_width >= 10 * len(self.y) else super().acceptance

    @property
    def floats_per_draw(self) -> int:
        num_columns = self.model.num_columns(self.inputs)
        count = len(self.y)
        return self.size + kernel_floats(self.model, num_columns, count, count)

    @property
    def sources(self) -> dict:
        return self.model.randomness(self.model.num_columns(self.inputs))

    def _kernel(self, sites: dict) -> Gram:
        random = bartlett.assemble(self.sources, sites, len(self.y))
        return self.model.random_kernel(random, self.inputs, len(self.y))


def kernel_target(problem: Problem) -> KernelTarget:
    model, x, y = problem
    return KernelTarget(model, model.encode(x), problem.likelihood, y)
