"""`fit`: check the request, choose and run a method, and judge the result."""

import dataclasses
import functools
import warnings
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from ...models._checks import as_choice, as_count, as_inputs, as_targets
from ...models._networks.base import Network, require_network
from .._posterior.base import Posterior, SampledPosterior, core_norms
from .._posterior.diagnostics import (
    ConvergenceWarning,
    Diagnostics,
    judge_chains,
    judge_elbo,
    rhat_and_ess,
)
from .._posterior.gp import GPPosterior, require_gp_size
from .._runtime import memory as _memory
from .._runtime.streams import Streams
from .._runtime.tasks import num_cores, progress_bar, serial_blas
from . import svi as _svi
from .gibbs.sweeps import Sweeps
from .hmc import HMCWithinGibbs
from .nuts import NUTS
from .runner import Draws, Problem, SamplerFactory, run_chains
from .target import Target, can_collapse, collapsing_pays

METHODS = ("auto", "gp", "nuts", "svi", "gibbs")

_LARGEST_BATCHED_WORK = 400_000
"""Below this many multiplications for a core, Python's overhead dominates a sweep, and chains run
faster as one batch than in threads."""


def fit(
    model: Network,
    x: Any,
    y: Any,
    method: str = "auto",
    *,
    seed: int = 0,
    num_chains: int = 4,
    num_warmup: int = 300,
    num_samples: int = 1000,
    progress: bool = True,
    executor: Executor | None = None,
    collapse: bool | None = None,
    guide: str | None = None,
    num_steps: int | None = None,
    num_sweeps: int | None = None,
) -> Posterior:
    """Fit `model` as given: nothing is rescaled or tuned. Works in float64.

    Args:
        model: A network from `tngp.models`.
        x: Inputs, `(rows, columns)`, or `(rows,)` for one column.
        y: Targets, `(rows,)` or `(rows, 1)`.
        method: `"gibbs"`, `"nuts"` or `"svi"` for the finite network, or `"gp"` for its limit.
            `"auto"` takes Gibbs if all cores are normal, and NUTS otherwise.
        seed: The same seed gives the same draws, with any `executor`.
        num_chains: The number of chains. SVI and the GP arrange independent draws in as many.
        num_warmup: The steps that each chain of NUTS or Gibbs discards.
        num_samples: The draws of each chain. They are thinned if they would exceed 512 MiB.
        progress: Show a progress bar on stderr.
        executor: Runs each chain as a task. By default chains share this machine's cores.
        collapse: For NUTS and SVI: integrate out the block that the output is linear in, and
            redraw it exactly. By default it is done where it is valid and pays.
        guide: For SVI: `"mean-field"` (the default), `"low-rank"` or `"full-rank"`.
        num_steps: For SVI: the optimiser's steps, 2,000 by default.
        num_sweeps: For SVI: exact Gibbs sweeps applied to each draw from the guide. By default 1
            for a collapsed pure or neural-kernel MPS with normal cores, and otherwise 0.

    Returns:
        The posterior. If it did not converge, a `ConvergenceWarning` says why.

    Example:
        >>> from tngp.models import Gaussian, PureMPS
        >>> model = PureMPS(num_sites=2, bond_dim=4, likelihood=Gaussian(0.1))
        >>> posterior = fit(model, [0.0, 0.5, 1.0], [1.0, 0.0, 1.0], progress=False)
        >>> posterior.method, posterior.sample([0.2, 0.7]).shape
        ('gibbs', (4, 1000, 2))
    """
    x, y = check_data(model, x, y)
    request = Request(
        method, num_chains, num_warmup, num_samples, collapse, guide, num_steps, num_sweeps
    )
    posterior = request.resolve(model, x).run(model, x, y, seed, progress, executor)
    warn_unless_converged(posterior.diagnostics, f"The {posterior.method} fit")
    return posterior


def check_data(model: Network, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Convert the data, and refuse what the model cannot read."""
    require_network(model)
    if hasattr(x, "__len__") and np.ndim(y) and len(x) > _memory.MOST_ROWS:
        raise ValueError(f"A fit takes at most {_memory.MOST_ROWS:,} rows, but got {len(x):,}.")
    x = as_inputs(x)
    y = as_targets(y, len(x))
    with jax.enable_x64(True):
        model._check_kernel(x)
    return x, y


def warn_unless_converged(diagnostics: Diagnostics, what: str) -> None:
    """Issue the `ConvergenceWarning`, pointing at the caller's caller."""
    if diagnostics.problems:
        more = "num_samples and num_warmup" if diagnostics.elbo is None else "num_steps"
        message = f"{what} did not converge: {'; '.join(diagnostics.problems)}. Raise {more}."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


@dataclasses.dataclass(frozen=True)
class Request:
    """The options of `fit`. `resolve` checks them and fills in the defaults, without compiling."""

    method: str = "auto"
    num_chains: int = 4
    num_warmup: int = 300
    num_samples: int = 1000
    collapse: bool | None = None
    guide: str | None = None
    num_steps: int | None = None
    num_sweeps: int | None = None
    thinning: int = 1

    def resolve(self, model: Network, x: np.ndarray) -> "Request":
        as_count(self.num_chains, "num_chains")
        as_count(self.num_warmup, "num_warmup", 0)
        as_count(self.num_samples, "num_samples")
        shapes = model._weights(x.shape[1])
        normal = all(weight.prior.is_normal for weight in shapes.values())
        method = as_choice(self.method, "method", METHODS)
        if method == "auto":
            method = "gibbs" if normal else "nuts"
        for name in ("collapse", "guide", "num_steps", "num_sweeps"):
            users = ("nuts", "svi") if name == "collapse" else ("svi",)
            if getattr(self, name) is not None and method not in users:
                raise ValueError(f"{name} applies to {' and '.join(users)}, not {method}.")
        if method == "gp":
            require_gp_size(len(x), 'Fit the finite network instead, with method="auto".')
            return self
        if method == "gibbs" and not normal:
            raise ValueError('Gibbs sweeps need normal cores. Use method="nuts" or "auto".')
        if self.collapse and not can_collapse(model, x.shape[1]):
            raise ValueError("Collapsing needs a normal core. Leave collapse unset.")
        sweepable = normal and model._multilinear(x.shape[1]) is not None
        if self.num_sweeps and not sweepable:
            raise ValueError("num_sweeps needs a pure or neural-kernel MPS with normal cores.")
        collapse = collapsing_pays(model, *x.shape) if self.collapse is None else self.collapse
        num_sweeps = int(sweepable and collapse) if self.num_sweeps is None else self.num_sweeps
        size = sum(weight.size for weight in shapes.values())
        thinning = _memory.choose_thinning(size, self.num_chains, self.num_samples)
        resolved = dataclasses.replace(
            self,
            method=method,
            collapse=collapse,
            num_sweeps=as_count(num_sweeps, "num_sweeps", 0),
            guide=as_choice(self.guide or "mean-field", "guide", _svi.GUIDES),
            num_steps=as_count(2000 if self.num_steps is None else self.num_steps, "num_steps"),
            thinning=max(self.thinning, thinning),
        )
        resolved._require_memory(model, x, size)
        return resolved

    def _require_memory(self, model: Network, x: np.ndarray, size: int) -> None:
        remedy = "Use a smaller width, fewer chains or an open boundary."
        if self.method == "gibbs" and model._multilinear(x.shape[1]):
            working = _memory.sweep_floats(model, *x.shape)
        else:
            working = _memory.gradient_floats(model, len(x), x.shape[1], bool(self.collapse))
        if self.method == "svi":
            working += _svi.guide_floats(str(self.guide), size)
            remedy = "Use a smaller width or the mean-field guide."
        stored = size * self.num_chains * (self.num_samples // self.thinning)
        total = 2 * stored + min(self.num_chains, num_cores()) * working
        _memory.require_memory(total, f"This fit of {size:,} weights to {len(x):,} rows", remedy)

    def run(
        self,
        model: Network,
        x: np.ndarray,
        y: np.ndarray,
        seed: int,
        progress: bool,
        executor: Executor | None = None,
        factory: SamplerFactory | None = None,
    ) -> Posterior:
        """Carry out a resolved request. `factory` replaces the method's own sampler."""
        seed = as_count(seed, "seed", 0)
        if self.method == "gp":
            shape = (self.num_chains, self.num_samples)
            return GPPosterior(model, "gp", Diagnostics(), x, y, seed, shape)
        *seeds, spare = np.random.SeedSequence(seed).spawn(self.num_chains + 1)
        problem = Problem(model, x, y, self.num_warmup, self.num_samples, self.thinning)
        label = f"{self.method}, width {model._width}"
        elbo = None
        with jax.enable_x64(True), serial_blas:
            if self.method == "svi":
                target = Target.build(model, x, y, bool(self.collapse))
                with progress_bar(label, int(self.num_steps or 0), progress) as advance:
                    guide, elbo = _svi.fit_guide(
                        target, str(self.guide), int(self.num_steps or 0), Streams([spare]), advance
                    )
                factory = functools.partial(
                    _svi.GuideSampler, target=target, guide=guide, num_sweeps=self.num_sweeps or 0
                )
                problem, progress = dataclasses.replace(problem, num_warmup=0), False
                batched = _is_small(model, x)
            else:
                own, batched = self._sampler(model, x, y)
                factory = factory or own
            draws = run_chains(
                factory,
                problem,
                seeds,
                batched=batched,
                executor=executor,
                label=label,
                progress=progress,
            )
        diagnostics = _judge(model, draws, x.shape[1]) if elbo is None else judge_elbo(elbo)
        diagnostics = dataclasses.replace(diagnostics, thinning=self.thinning)
        return SampledPosterior(model, self.method, diagnostics, x, y, seed, draws)

    def _sampler(self, model: Network, x: np.ndarray, y: np.ndarray) -> tuple[SamplerFactory, bool]:
        """The Markov chain, and whether its chains run as one batch."""
        if self.method == "gibbs":
            sweeps = model._multilinear(x.shape[1]) is not None
            return (Sweeps, _is_small(model, x)) if sweeps else (HMCWithinGibbs, False)
        target = Target.build(model, x[:1], y[:1], bool(self.collapse))
        # NUTS needs something to move, and one site with fixed noise is all linear block.
        return functools.partial(NUTS, collapse=target.collapse and target.size > 0), False


def _is_small(model: Network, x: np.ndarray) -> bool:
    size = model._weights(x.shape[1])[model._linear].size
    return len(x) * (size + min(size, len(x)) ** 2) <= _LARGEST_BATCHED_WORK


def _judge(model: Network, draws: Draws, num_columns: int) -> Diagnostics:
    diverging = draws.stats.get("diverging")
    divergences = None if diverging is None else int(diverging.sum())
    diagnostics = judge_chains(draws.judged(), divergences)
    norms = core_norms(model, draws, num_columns)
    if norms is None or diagnostics.rhat is None:
        return diagnostics
    rhat, ess = rhat_and_ess(norms)
    return dataclasses.replace(diagnostics, core_norm_rhat=rhat, core_norm_ess=ess)
