"""What `tngp compare` and `tngp check` study: a network by name, and rows to fit it to."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from ... import data
from ...data._scaling import Scaling
from ...models import (
    Bernoulli,
    CPNetwork,
    Gaussian,
    MPSHiddenNetwork,
    NeuralKernelMPS,
    Poisson,
    PureMPS,
    RBFFeatures,
    StudentT,
    TreeNetwork,
)
from .._runtime.memory import MAX_POINTWISE
from .._samplers.gibbs.method import Gibbs
from .._samplers.method import count_functions
from .._samplers.runner import Execution, Problem
from .compare import FINITE_METHODS, Job, Sweep, plan_jobs, run_jobs
from .comparison import Comparison
from .hyperparameters import fit_hyperparameters

_NETWORKS = {
    "pure": PureMPS,
    "neural-kernel": NeuralKernelMPS,
    "hidden": MPSHiddenNetwork,
    "cp": CPNetwork,
    "tree": TreeNetwork,
}
_TOY_SCALES: dict[str, dict[str, Any]] = {
    **{name: {"amplitude": 1.5} for name in ("pure", "cp", "tree")},
    "neural-kernel": {"weight_std": 3.0, "bias_std": 1.5},
    "hidden": {"amplitude": 3.0, "output_bias_std": 0.5},
}
"""With these, each prior can bend about as much as the toy curves do. docs/models.md has them."""
_TOY_SITES = 3
_TUNING_ROWS = 1000
"""Each step of `fit_hyperparameters` costs their cube."""


class Architecture(NamedTuple):
    """A network as the command line names it."""

    name: str
    boundary: str | None
    """None for a network that has no chain."""
    fixed: Mapping[str, int] = {}
    """The widths that a sweep leaves at these sizes."""
    residual: bool = False

    def build(self, num_sites: int, **arguments: Any) -> Any:
        """The network, with every other width 2."""
        kind = _NETWORKS[self.name]
        for width in self.fixed.keys() - set(kind.widths):
            raise ValueError(f"--{width.replace('_', '-')} does not apply to --model {self.name}.")
        fields = {field.name for field in dataclasses.fields(kind)}
        for name, value in (("boundary", self.boundary), ("residual", self.residual)):
            if value and name not in fields:
                raise ValueError(f"--{name} does not apply to --model {self.name}.")
            if value:
                arguments[name] = value
        model = kind(max(num_sites, kind.fewest_sites), 2, **self.fixed, **arguments)
        return model.with_width(2, fixed=self.fixed)


class Units(NamedTuple):
    """How to show fitted values in the user's terms: the first column's and the target's."""

    column: str = "x"
    column_shift: float = 0.0
    column_scale: float = 1.0
    target: str = "y"
    target_shift: float = 0.0


@dataclasses.dataclass(frozen=True)
class Study:
    """Training rows, held-out rows, and a model that may still need tuning.

    Attributes:
        tune: Gives the final model. `problem` has an untuned one, to check a request with.
        origin: Where the model's scales come from, in words.
        gibbs: The sweeps, if a width is fitted by them.
    """

    name: str
    problem: Problem
    x_test: np.ndarray
    y_test: np.ndarray
    units: Units = Units()  # noqa: RUF009
    tune: Callable[[Execution], Any] | None = None
    origin: str = "Fixed"
    gibbs: Gibbs = Gibbs()  # noqa: RUF009

    def check(self, sweep: Sweep) -> None:
        """Refuse what could not be fitted, before any work."""
        self._jobs(self.problem.model, sweep)

    def is_exportable(self, sweep: Sweep) -> bool:
        """An export holds every draw at every training row."""
        draws = sweep.schedule.num_chains * sweep.schedule.num_samples
        return draws * count_functions(self.problem.model) * len(self.problem.x) <= MAX_POINTWISE

    def run(self, sweep: Sweep, execution: Execution) -> Comparison:
        model = self.tune(execution) if self.tune else self.problem.model
        problem = self.problem._replace(model=model)
        jobs = self._jobs(model, sweep)
        return run_jobs(problem, (self.x_test, self.y_test), sweep, jobs, execution)

    def describe(self, comparison: Comparison) -> str:
        """The rows and the final model, in words."""
        model: Any = comparison.gp.model
        scales = [f"{name} {getattr(model, name):.3g}" for name in model.scales]
        if lengthscales := getattr(getattr(model, "feature_map", None), "lengthscale", None):
            listed = ", ".join(f"{value:.3g}" for value in lengthscales)
            scales.append(f"RBF lengthscales {listed} (in each column's standard deviations)")
        noise = f"The likelihood is {type(model.likelihood).__name__}."
        if not model.likelihood.is_discrete:
            kind = "inferred" if model.likelihood.priors else "fixed"
            noise += f" The noise is {kind}, {comparison.gp.noise_std.mean():.3g}."
        return (
            f"{self.name}: {len(self.problem.x):,} training and {len(self.x_test):,} held-out "
            f"rows. {describe_network(model)}. {self.origin}: {', '.join(scales)}. {noise}"
        )

    def export_names(self, sweep: Sweep) -> list[str]:
        """Those that `exports` could give."""
        return ["gp", *(f"{method}-{width}" for method in FINITE_METHODS for width in sweep.widths)]

    def exports(self, comparison: Comparison) -> Any:
        """Yield each posterior's name and its ArviZ groups, in the target's units."""
        named = {f"{fit.method}-{fit.width}": fit.posterior for fit in comparison.fits}
        for name, posterior in ({"gp": comparison.gp} | named).items():
            yield name, posterior.arviz_groups(shift=self.units.target_shift)

    def _jobs(self, model: Any, sweep: Sweep) -> list[Job]:
        return [
            job._replace(plan=job.plan._replace(method=self.gibbs))
            if job.plan.method.name == self.gibbs.name
            else job
            for job in plan_jobs(model, self.problem.x, sweep)
        ]


def describe_network(model: Any) -> str:
    words = f"{type(model).__name__} with {model.num_sites} sites"
    if hasattr(model, "boundary"):
        words += f", {model.boundary} boundary"
    if getattr(model, "residual", False):
        words += " and residual cores"
    return words


def toy_study(toy: str | None, architecture: Architecture, likelihood: str = "auto") -> Study:
    """One of the toy sets, by default the likelihood's own.

    A single column feeds three sites of the paper's features.
    """
    discrete = {"classes": Bernoulli(), "counts": Poisson(3.0)}
    toy = toy or (likelihood if likelihood in discrete else "curve")
    if likelihood not in (("auto", toy) if toy in discrete else ("auto", "normal", "student-t")):
        raise ValueError(f"The toy set '{toy}' does not go with --likelihood {likelihood}.")

    def build(own: Any, num_sites: int = _TOY_SITES, **changes: Any) -> Any:
        return architecture.build(
            num_sites, likelihood=own, **_TOY_SCALES[architecture.name] | changes
        )

    makers = {
        "curve": data.curve,
        "gap": data.curve_with_gap,
        "surface": data.surface,
        "friedman": data.friedman,
        "gp": lambda: data.gp_draw(build(Gaussian(0.1)).limit_kernel(), 16),
        "low-rank": data.low_rank,
        "classes": data.classes,
        "counts": data.counts,
    }
    rows = makers[toy]()
    name = f"The toy set '{toy}'"
    arrays = (rows.x, rows.y.astype(float), rows.x_test, rows.y_test.astype(float))
    own = discrete.get(toy) or (
        StudentT(4.0, rows.noise_std) if likelihood == "student-t" else Gaussian(rows.noise_std)
    )
    if toy == "low-rank":
        model = _with_std(build(own, rows.x.shape[1]), rows.x, 1.0)
        return Study(name, Problem(model, *arrays[:2]), *arrays[2:])
    if rows.x.shape[1] > 1 and toy not in discrete:
        return standardised_study(name, architecture, Units(), own, *arrays)
    model = build(own, 2 * rows.x.shape[1] if toy == "classes" else _TOY_SITES)
    return Study(
        name,
        Problem(_with_std(model, rows.x, 4.0) if toy == "classes" else model, *arrays[:2]),
        *arrays[2:],
    )


def _with_std(model: Any, x: np.ndarray, std: float) -> Any:
    """The model whose prior has this standard deviation on average over the rows."""
    with jax.enable_x64(True):
        factor = std / np.sqrt(model.kernel_matrix(x, None).mean())
    return dataclasses.replace(
        model, **{name: factor * getattr(model, name) for name in model.output_scales}
    )


def standardised_study(
    name: str, architecture: Architecture, units: Units, likelihood: Any, *arrays: np.ndarray
) -> Study:
    """Standardise the columns. A numeric target is only centred, so results keep its units."""
    x, y, x_test, y_test = arrays
    scaling = Scaling.standardising(x)
    shift = 0.0 if likelihood.is_discrete else float(y.mean())
    x = scaling.apply(x)
    x_test = scaling.apply(x_test)
    if architecture.name == "neural-kernel":
        model = architecture.build(_TOY_SITES, likelihood=likelihood)
    else:
        both = np.concatenate([x, x_test])
        bounds = both.min(0) - 0.01, both.max(0) + 0.01
        features = RBFFeatures((bounds[1] - bounds[0]) / 2, bounds)
        model = architecture.build(x.shape[1], feature_map=features, likelihood=likelihood)
    units = units._replace(
        column_shift=scaling.shift[0],
        column_scale=scaling.scale[0],
        target_shift=units.target_shift + shift,
    )
    problem = Problem(model, x, y - shift)
    origin = "Fitted by marginal likelihood"
    return Study(
        name, problem, x_test, y_test - shift, units, lambda _: fit_scales(problem), origin
    )


def fit_scales(problem: Problem) -> Any:
    """`fit_hyperparameters`, on as many rows as it handles quickly."""
    model, x, y = problem
    rows = np.random.default_rng(0).permutation(len(x))[:_TUNING_ROWS]
    return fit_hyperparameters(model, x[rows], y[rows])
