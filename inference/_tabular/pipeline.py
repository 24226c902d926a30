"""From a table to a posterior: the choices that an applied user should not have to make."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special

from ...data._table.columns import row_listing
from ...data._table.reader import MAX_COLUMNS
from ...models._checks import as_choice, as_count, as_scale, as_targets
from .._posterior.diagnostics import Diagnostics, rerun_error
from .._runtime.memory import MAX_FIT_ROWS, require_memory
from .._runtime.tasks import progress_bar, serial_blas
from .._samplers.runner import Execution
from . import chain, search
from .axes import Axes
from .boxed_gp import Marginals
from .budget import Budget
from .chain_posterior import ChainTablePosterior
from .copies import merge_copies
from .encoding import ColumnChoice, describe_columns, encode, site_owners, used_columns
from .evidence import Prior
from .features import SiteFeatures
from .frames import as_frame
from .gp_posterior import Boxes, GPTablePosterior, Kernels
from .integration import integrate
from .posterior import Table, TablePosterior
from .product_kernel import LENGTHSCALE, ROUGHNESS, WARP
from .response import Response, Rows
from .search import Fit
from .target import LIKELIHOODS, Target, candidate_responses, read_target

_USUAL_BOND = 8
_USUAL_DRAWS = 250


@dataclasses.dataclass(frozen=True)
class Settings:
    """The overrides of the estimators. None leaves a choice to the data."""

    bond_dim: int | None = None
    num_features: Any = None
    lengthscale: Any = None
    noise_std: float | None = None
    warp: bool = True
    num_chains: int = 4
    num_warmup: int | None = None
    num_samples: int | None = None
    likelihood: str = "auto"
    minutes: float | None = None

    def check(self) -> None:
        for name, minimum in (("bond_dim", 1), ("num_warmup", 0), ("num_samples", 1)):
            if getattr(self, name) is not None:
                as_count(getattr(self, name), name, minimum)
        as_count(self.num_chains, "num_chains")
        for name in ("noise_std", "minutes"):
            if getattr(self, name) is not None:
                as_scale(getattr(self, name), name)
        if not isinstance(self.warp, bool | np.bool_):
            raise ValueError(f"warp must be True or False, but got {self.warp!r}.")
        as_choice(self.likelihood, "likelihood", LIKELIHOODS)
        if self.noise_std and self.likelihood not in ("auto", "normal"):
            raise ValueError(f"A given noise is normal, so it does not go with {self.likelihood}.")

    @property
    def is_finite(self) -> bool:
        """Whether a finite chain is asked for, in place of its limit."""
        return self.bond_dim is not None or self.num_features is not None

    @property
    def lengths(self) -> tuple[int | None, int | None]:
        return self.num_warmup, self.num_samples


def require_size(x: Any) -> None:
    """Refuse too large a table, before it is copied."""
    shape = getattr(x, "shape", None) or (len(x) if hasattr(x, "__len__") else 0,)
    limits = zip(shape, (MAX_FIT_ROWS, MAX_COLUMNS), ("rows", "columns"), strict=False)
    for count, limit, what in limits:
        if count > limit:
            raise ValueError(f"A fit takes at most {limit:,} {what}, but got {count:,}.")


class Draft(NamedTuple):
    """A checked table, before any tuning."""

    table: Table
    rows: Rows
    """In an order that depends on their values alone, so that shuffling a table changes nothing."""
    order: np.ndarray
    """From that order to the table's."""
    labels: np.ndarray
    """Each row's name, for the notes."""
    responses: list[Response]
    start: Fit
    budget: Budget


def fit_table(
    x: Any,
    y: Any,
    settings: Settings,
    *,
    weights: Any = None,
    seed: int = 0,
    progress: bool = False,
    executor: Executor | None = None,
    target: str = "y",
) -> TablePosterior:
    """Run the pipeline that docs/regression.md describes."""
    execution, drafted = Execution(seed, progress, executor), draft(x, y, settings, weights, target)
    with jax.enable_x64(True), serial_blas():
        fit, moved = tune(drafted, settings, execution)
        return (_finite if settings.is_finite else _limit)(drafted, fit, moved, settings, execution)


def draft(x: Any, y: Any, settings: Settings, weights: Any = None, name: str = "y") -> Draft:
    """Check and encode the table, and refuse what cannot be fitted before that work."""
    settings.check()
    require_size(x)
    frame, named = as_frame(x)
    y, classes = read_target(y, len(frame), settings.likelihood)
    weights = _as_weights(weights, len(frame))
    if classes and settings.noise_std:
        raise ValueError("A given noise needs a numeric target, but this one holds classes.")
    notes, usable = [], ~np.isnan(y) & (weights > 0)
    if np.isnan(y).any():
        notes.append(
            f"Skipped {row_listing(frame.index[np.isnan(y)].tolist())}, whose target is missing."
        )
    if usable.sum() < 2:
        raise ValueError(
            f"A fit needs at least 2 rows with a target and a weight, but got {usable.sum()} "
            "sample(s)."
        )
    if not usable.all():
        frame, y, weights = frame.loc[usable], y[usable], weights[usable]
    columns, column_notes = describe_columns(frame)
    if not used_columns(columns):
        raise ValueError(
            "At least one input column must vary, but all are constant or identifiers."
        )
    x = encode(frame, columns)
    kept, weights = merge_copies(x, y, weights)
    if len(kept) < len(y):
        notes.append(
            f"{len(y) - len(kept):,} rows repeat another row exactly. They add weight to it, but "
            "say nothing about the noise."
        )
    sorting = np.lexsort((weights, y[kept], *x[kept].T))
    rows, owners = Rows(x[kept[sorting]], y[kept[sorting]], weights[sorting]), site_owners(columns)
    axes = Axes.of(rows.x, np.array([column.categories is not None for column in owners]))
    fixed_noise = settings.noise_std is not None
    responses = candidate_responses(
        Target(rows.y, classes), rows.weights, axes, settings.likelihood, fixed_noise
    )
    observations = responses[0].first_observations(rows)
    lengthscales = _per_site(settings.lengthscale, "lengthscale", columns, as_scale)
    has_classes = not observations.relative.any() and settings.likelihood != "counts"
    prior = Prior.of(axes, rows.x, lengthscales, bool(settings.warp), has_classes)
    sizes = (len(rows.y), len(owners), len(observations.targets))
    budget = Budget.of(*sizes, settings.minutes)
    require_memory(
        budget.floats(*sizes), f"This fit of {sizes[0]:,} rows", "Use fewer rows or columns."
    )
    table = Table(
        columns, name, classes, named, responses[0], weights, 0.0, (*notes, *column_notes)
    )
    start = Fit(rows, responses[0], prior, prior.starts(axes)[0][0], observations)
    labels = frame.index.to_numpy()[kept[sorting]]
    drafted = Draft(table, rows, sorting.argsort(), labels, responses, start, budget)
    if settings.is_finite:  # No tuned network is smaller than this one.
        model = network(drafted, start, settings, least=2)[0]
        chain.plan_sweeps(model, rows.x, settings.num_chains, settings.lengths, budget.effort)
    return drafted


def tune(drafted: Draft, settings: Settings, execution: Execution) -> tuple[Fit, float]:
    """Fit the kernel and the response. Also returns how far the last round moved the fit."""
    rows, start, budget = drafted.rows, drafted.start, drafted.budget
    noise_std = settings.noise_std and settings.noise_std / chain.output_scale(start.response)
    with (
        jax.enable_x64(True),
        serial_blas(),
        progress_bar("kernel", 1 + budget.num_rounds, execution.progress) as done,
    ):
        fit = search.choose_start(
            rows, drafted.responses, start.kernel.axes, start.prior, noise_std
        )
        done(1)
        fit, moved = search.settle(fit, rows, budget, done)
    return (fit if len(fit.rows.y) == len(rows.y) else fit.on(rows)), moved


def network(
    drafted: Draft, fit: Fit, settings: Settings, least: int | None = None
) -> tuple[Any, SiteFeatures]:
    """The finite chain for a fit's kernel."""
    counts = _per_site(settings.num_features, "num_features", drafted.table.columns, as_count)
    variances = fit.observations.variances
    # Most rows of a class say next to nothing, so their median would hide those that do.
    typical = (
        np.median(variances) if fit.observations.relative.any() else 1 / np.mean(1 / variances)
    )
    noise = float(typical) / fit.kernel.amplitude**2
    features = SiteFeatures.of(
        fit.kernel, fit.rows.x, [c or least for c in counts], 4 * noise / len(fit.rows.y)
    )
    return chain.build_network(
        fit, features, settings.bond_dim or _USUAL_BOND, settings.noise_std
    ), features


def _on_all_rows(fit: Fit, budget: Budget, show: bool) -> tuple[Fit, Any]:
    """The fit with each row's final weight, and its GP."""
    num_refits = 1 if budget.num_anchors and fit.observations.relative.any() else 2
    num_refits += 3 * (fit.left_out is None and not fit.observations.relative.any())
    with progress_bar("all rows", num_refits + 1, show) as done:
        partition = fit.partition(budget.box_rows)
        for _ in range(num_refits):
            fit = fit.refitted(partition, budget.num_anchors, searching=False)
            done(1)
        gp = fit.solve(partition, budget.num_anchors)
        return fit._replace(left_out=gp.left_out()), gp


def _limit(
    drafted: Draft, fit: Fit, moved: float, settings: Settings, execution: Execution
) -> GPTablePosterior:
    budget, order = drafted.budget, drafted.order
    fit, gp = _on_all_rows(fit, budget, execution.progress)
    shape = (settings.num_chains, settings.num_samples or _USUAL_DRAWS)
    if budget.num_evaluations:
        kept, diagnostics = integrate(
            fit, settings.num_chains, settings.lengths, budget.num_evaluations, execution
        )
        fit, error = _averaged(fit, kept)
    else:  # The draws are independent, and no prediction depends on them.
        problem = (
            f"the kernel's last round moved the predictions by {moved:.2f} standard deviations, "
            f"above {search.SETTLED}"
        )
        count = float(math.prod(shape))
        diagnostics = Diagnostics(
            (problem,) * (moved >= search.SETTLED), 1.0, count, tail_ess=count
        )
        kept, fit, error = [[fit]], fit.calibrated(), 0.0
    parts = [
        [(f.kernel.hyperparameters, f.kernel.amplitude, f.observations.noise_std) for f in c]
        for c in kept
    ]
    kernels = Kernels(
        fit.kernel.axes, *(np.array([[p[i] for p in c] for c in parts]) for i in range(3))
    )
    model, features = network(drafted, fit, settings)
    partition = gp.partition._replace(boxes=gp.partition.boxes[order])
    return GPTablePosterior(
        model,
        "gp",
        dataclasses.replace(diagnostics, monte_carlo_error=error),
        fit.rows.x[order],
        fit.rows.y[order],
        execution.seed,
        _described(drafted, fit, features, settings),
        shape,
        kernels,
        fit.observations.select(order),
        Boxes(partition, order.argsort()[gp.anchors], gp.coordinates, gp.roots),
    )


def _averaged(fit: Fit, kept: list[list[Fit]]) -> tuple[Fit, float]:
    """The fit, calibrated on its kernels' mixture, and that mixture's Monte Carlo error."""
    means, variances = np.moveaxis(np.array([[f.left_out for f in own] for own in kept]), 2, 0)
    noise_std = np.sqrt(np.mean([[each.observations.noise_std**2 for each in own] for own in kept]))
    left_out = Marginals(means.mean((0, 1)), means.var((0, 1)) + variances.mean((0, 1)))
    fit = fit._replace(
        left_out=left_out, observations=fit.observations._replace(noise_std=noise_std)
    ).calibrated()
    responses = [
        [fit._replace(left_out=each.left_out).predictive().moments()[0] for each in own]
        for own in kept
    ]
    return fit, rerun_error(np.array(responses), fit.predictive().moments()[2])


def _finite(
    drafted: Draft, fit: Fit, moved: float, settings: Settings, execution: Execution
) -> ChainTablePosterior:
    fit, order = _on_all_rows(fit, drafted.budget, execution.progress)[0], drafted.order
    model, features = network(drafted, fit, settings)
    problem, effort = chain.weighted_problem(fit, model), drafted.budget.effort
    plan = chain.plan_sweeps(model, problem.x, settings.num_chains, settings.lengths, effort)
    sampled: Any = plan.run(problem, execution)
    table = _described(drafted, fit, features, settings)
    table = table._replace(response=chain.chain_response(fit.response, model))
    known = (model, sampled.method, sampled.diagnostics, fit.rows.x[order], fit.rows.y[order])
    return ChainTablePosterior(*known, execution.seed, table, sampled._draws, features.lost, 1.0)


def _described(drafted: Draft, fit: Fit, features: SiteFeatures, settings: Settings) -> Table:
    """The table, with what was chosen and found."""
    table, chosen = drafted.table, {}
    sites = zip(
        site_owners(table.columns),
        fit.kernel.hyperparameters,
        features.feature_map.values,
        strict=True,
    )
    for column, setting, values in reversed(list(sites)):
        chosen[column.name] = dataclasses.replace(
            column,
            num_features=len(values),
            warp=None if column.categories else float(setting[WARP]),
            lengthscale=math.exp(setting[LENGTHSCALE]),
            roughness=float(scipy.special.expit(setting[ROUGHNESS])),
        )
    _, variance, observed = fit.predictive(slice(None, None, 1 + len(fit.rows.y) // 2000)).moments()
    outliers = drafted.labels[drafted.order][fit.outliers()[drafted.order]].tolist()
    note = (
        f"Gave almost no weight to {row_listing(outliers)}, whose target lies far from what the "
        "other rows predict. Check it."
    )
    return table._replace(
        columns=tuple(chosen.get(column.name, column) for column in table.columns),
        response=fit.response,
        typical_noise=settings.noise_std
        or float(np.median(np.sqrt(np.maximum(observed - variance, 0)))),
        notes=table.notes + (note,) * bool(outliers),
    )


def _as_weights(weights: Any, num_rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(num_rows)
    weights = as_targets(
        np.full(num_rows, weights) if np.isscalar(weights) else weights, num_rows, "sample_weight"
    )
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError(
            "sample_weight must have no negative weight, and at least one that is not zero."
        )
    return weights


def _per_site(value: Any, name: str, columns: Sequence[ColumnChoice], convert: Callable) -> list:
    """Each site's entry, from one value, one for each column, or a mapping from names."""
    names = [column.name for column in columns]
    if isinstance(value, Mapping):
        value = {str(key): entry for key, entry in value.items()}
        if unknown := [key for key in value if key not in names]:
            raise ValueError(f"{name} names the column {unknown[0]!r}, which x does not have.")
        values = [value.get(column) for column in names]
    else:
        values = [value] * len(names) if np.ndim(value) == 0 else list(value)
    if len(values) != len(names):
        raise ValueError(f"{name} has {len(values)} entries, but x has {len(names)} columns.")
    values = [None if entry is None else convert(entry, name) for entry in values]
    return [values[names.index(column.name)] for column in site_owners(columns)]
