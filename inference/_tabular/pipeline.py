"""From a table to a posterior. docs/table-model.md states the model that is fitted."""

import dataclasses
import math
from concurrent.futures import Executor
from typing import Any, TypeVar

import jax
import numpy as np
import scipy.special

from ...data._table.columns import row_listing
from ...models._kernels.prior import ROWS_PER_SITE
from ...models._likelihoods.base import Normals
from ...models._likelihoods.recorded import Record
from .._gp.dense import DenseSolver
from .._gp.search import Outcome
from .._gp.sites import propagate
from .._gp.sparse import Blocks, SparseGP, unspanned_variance
from .._posterior.diagnostics import Diagnostics, judge_chains
from .._runtime.tasks import progress_bar, serial_blas
from .._samplers.runner import Execution
from . import stages
from .averaging import average_kernels
from .budget import Budget
from .finite import chain
from .finite.average import AveragedTablePosterior
from .finite.features import SiteFeatures
from .finite.folds import held_out, joined_start
from .finite.posterior import FENCE, ChainTablePosterior
from .finite.width import Choice, choose_width, given_width
from .fit import Fit
from .gp_posterior import GPTablePosterior, Kernels
from .outliers import find_outliers, handful
from .posterior import Table, TablePosterior
from .preparation.draft import Draft, Settings, draft
from .preparation.encoding import site_owners
from .pruning import without_idle_sites, without_slight_roughness, without_slight_warps
from .sharpening import sharpened

Kind = TypeVar("Kind", bound=TablePosterior)
_USUAL_DRAWS = 250
_TYPICAL_ROWS = 2000
"""These give a typical row's noise."""
_SAME_SPREAD = 0.01
"""If the rows that are set aside change the target's std by more, every choice is made again."""
_SITE_TOLERANCE = 0.2
"""On all rows, sites have converged once an update moves the function by this share of its std."""


def fit_table(
    x: Any,
    y: Any,
    settings: Settings,
    *,
    seed: int = 0,
    progress: bool = False,
    executor: Executor | None = None,
    target: str = "y",
    **record: Any,
) -> TablePosterior:
    """The `record` may have the rows' `weights`, `exposure` and `censored`."""
    execution, drafted = Execution(seed, progress, executor), checked(x, y, settings, **record)
    posterior, name = (
        fit_draft(drafted, execution, target),
        getattr(record.get("exposure"), "name", None),
    )
    return dataclasses.replace(
        posterior, _table=posterior._table._replace(exposure=name and str(name))
    )


def fit_draft(drafted: Draft, execution: Execution, target: str) -> TablePosterior:
    with jax.enable_x64(True), serial_blas():
        drafted, fit, gp, problems = tune(drafted, execution.progress)
        settings, choice = drafted.settings, Choice()
        if settings.is_finite:
            choice = given_width(drafted, fit, execution)
        elif settings.bond_dim != math.inf:
            choice = choose_width(drafted, fit, execution, gp.inducing)
        if choice.chain is None:
            posterior = _limit(drafted, fit, gp, problems, target, execution)
        else:
            posterior = _finite(drafted, choice, target, execution)
            if choice.limit:
                posterior = _averaged(posterior, drafted, fit, gp, problems)
    return completed(posterior, drafted, choice)


def completed(posterior: Kind, drafted: Draft, choice: Choice) -> Kind:
    """With the widths that were tried, and the rows' record."""
    table = posterior._table._replace(widths=choice.tried, num_sharded=drafted.num_rows)
    record = Record(*drafted.rows.select(drafted.places.argsort())[3:])
    return dataclasses.replace(posterior, _table=table, _record=record)


def checked(x: Any, y: Any, settings: Settings, **record: Any) -> Draft:
    """`draft`, which also refuses a finite chain that would not fit in memory."""
    drafted = draft(x, y, settings, **record)
    if settings.is_finite:  # No tuned network is smaller than this one.
        model = chain.network(drafted, untuned(drafted), least=2)[0]
        chain.plan_sweeps(
            model, drafted.rows.x, settings.num_chains, settings.lengths, drafted.budget.effort
        )
    return drafted


def untuned(drafted: Draft) -> Fit:
    return Fit.start(drafted.candidates()[0], drafted.prior, drafted.prior.starts()[0][0])


def tune(drafted: Draft, show: bool) -> tuple[Draft, Fit, SparseGP, tuple[str, ...]]:
    """The rows that are kept, the chosen model on them, its GP, and what did not converge."""
    most = 0 if drafted.settings.is_lean else handful(len(drafted.rows.y))
    aside, (fit, gp, budget, problems) = [], _tuned(drafted, show)
    while len(outliers := find_outliers(fit, most - len(aside))):
        aside += zip(drafted.places[outliers], drafted.labels[outliers].tolist(), strict=True)
        spread, kept = drafted.rows.rates.std(), np.delete(np.arange(len(fit.rows.y)), outliers)
        drafted = drafted.select(kept)
        if drafted.rows.rates.std() < (1 - _SAME_SPREAD) * spread:
            fit, gp, budget, problems = _tuned(drafted, show)
        else:
            fit, gp, _ = _on_all_rows(fit.select(kept), budget, False, show)
    note = (
        f"Set aside {row_listing([label for _, label in sorted(aside)])}, whose target "
        "lies far from its neighbours' and from what they predict. Check it."
    )
    drafted = drafted._replace(notes=drafted.notes + (note,) * bool(aside))
    return drafted, *sharpened(fit, gp), problems


def _tuned(drafted: Draft, show: bool) -> tuple[Fit, SparseGP, Budget, tuple[str, ...]]:
    rows, budget, problems = drafted.rows, drafted.budget, []
    with progress_bar("kernel", budget.search_evaluations, show) as done:
        start = stages.choose_start(drafted.candidates(), drafted.prior)
        start = start.on(rows.select(stages.search_rows(start, rows, budget)))
        plain = stages.with_plain_noise(start, budget, done)
        if drafted.settings.is_lean:
            searched = stages.finished(plain, done)
        else:
            searched = stages.with_best_noise(plain, drafted.settings.likelihood != "auto", done)
    is_sample = len(start.rows.y) < len(rows.y)
    fit = _pruned(searched, budget, is_sample or (drafted.num_rows or 0) > 2 * len(rows.y))
    budget = budget.for_detail() if _has_detail(fit, budget) else budget
    fit, gp, change = _on_all_rows(fit.on(rows) if is_sample else fit, budget, is_sample, show)
    if searched.outcome is not Outcome.SETTLED:
        problems.append(f"the kernel's search {searched.outcome.value}")
    if change > _SITE_TOLERANCE:
        problems.append(f"the rows' sites still moved by {change:.2f} standard deviations")
    return fit, gp, budget, tuple(problems)


def _pruned(searched: stages.Searched, budget: Budget, is_sample: bool) -> Fit:
    """A sample, or a few rows for each site, cannot show that a site does nothing."""
    fit, partition = searched.fit, searched.partition
    if is_sample:
        fit = without_slight_warps(fit, partition)
    elif not budget.chain_evaluations and len(fit.rows.y) >= ROWS_PER_SITE * fit.rows.x.shape[1]:
        fit = without_idle_sites(fit, partition)
    return without_slight_roughness(fit, partition) if budget.num_inducing else fit


def _has_detail(fit: Fit, budget: Budget) -> bool:
    """Whether the blocks could grow, and inducing rows would miss more than the noise hides."""
    if not budget.num_inducing or budget.for_detail() == budget:
        return False
    return unspanned_variance(fit.kernel, fit.rows.x, budget.num_inducing) > np.median(fit.noise)


def _on_all_rows(fit: Fit, budget: Budget, is_new: bool, show: bool) -> tuple[Fit, SparseGP, float]:
    """The fit with its final sites, its GP, and how far the sites are from converged."""
    kernel, x = fit.kernel, fit.rows.x
    if is_new and not (fit.observed.is_exact and fit.observed.likelihood._is_plain_noise(1)):
        # Small independent blocks give the fitted values and the first sites cheaply.
        small = fit.partition(budget.block_rows // 2)
        fit = fit.propagated(small)
        fit = fit._replace(observed=fit.observed._replace(fitted=fit.left_out.means[0]))
    partition, gps = fit.partition(budget.final_rows), []
    dense = None if len(partition.cuts) else DenseSolver(kernel.matrix(x))
    with progress_bar("all rows", budget.num_passes, show) as done:

        def solve(sites: Normals) -> Normals:
            if dense:  # One block's kernel matrix serves every pass.
                gp, left_out = SparseGP.local(kernel, x, *sites, partition), dense(sites)
            else:
                gp, left_out = SparseGP.solve(kernel, x, *sites, partition, budget.num_inducing)
            if not fit.observed.likelihood._is_log_concave:
                # An inducing row's marginal can be far off, and such a site would run away with it.
                for own, earlier in zip(left_out, fit.left_out, strict=True):
                    own[:, gp.inducing] = earlier[:, gp.inducing]
            gps[:] = [gp]
            done(1)
            return left_out

        found = propagate(fit.observed, fit.sites, solve, _SITE_TOLERANCE, budget.num_passes)
    return fit._replace(sites=found.sites, left_out=found.left_out), gps[0], found.change


def _limit(
    drafted: Draft, fit: Fit, gp: SparseGP, problems: tuple, target: str, execution: Execution
) -> GPTablePosterior:
    settings, order = drafted.settings, drafted.places.argsort()
    if (evaluations := drafted.budget.chain_evaluations) and not settings.is_lean:
        kept, fit, diagnostics = average_kernels(fit, settings, evaluations, execution)
    else:  # Nothing is sampled, so a rerun gives the same result.
        kept, diagnostics = [fit], Diagnostics(problems, monte_carlo_error=0.0)
    model, features = chain.network(drafted, fit)
    table = _described(drafted, fit, features, np.arange(model.num_sites), target)
    return GPTablePosterior(
        *(model, "gp", diagnostics, fit.rows.x[order], fit.rows.y[order], execution.seed, table),
        (settings.num_chains, settings.num_samples or _USUAL_DRAWS),
        Kernels.of(kept, order),
        _blocks(gp, order),
        drafted.prior,
    )


def _blocks(gp: SparseGP, order: np.ndarray) -> Blocks:
    """With the rows in this order."""
    partition = gp.partition._replace(blocks=gp.partition.blocks[order])
    return Blocks(partition, order.argsort()[gp.inducing], gp.coordinates, gp.roots)


def _averaged(
    own: ChainTablePosterior, drafted: Draft, fit: Fit, gp: SparseGP, problems: tuple
) -> AveragedTablePosterior:
    order, diagnostics = drafted.places.argsort(), own.diagnostics
    diagnostics = dataclasses.replace(diagnostics, problems=diagnostics.problems + problems)
    own = dataclasses.replace(own, diagnostics=diagnostics)
    return AveragedTablePosterior(
        **{field.name: getattr(own, field.name) for field in dataclasses.fields(own)},
        _kernels=Kernels.of([fit], order),
        _blocks=_blocks(gp, order),
        _shift=fit.observed.offset - chain.chain_offset(fit),
    )


def _finite(
    drafted: Draft, choice: Choice, target: str, execution: Execution
) -> ChainTablePosterior:
    """Each chain goes on from a fold, with all the rows. The folds' errors calibrate it."""
    assert choice.chain is not None
    settings, model, problem = drafted.settings, choice.chain.model, choice.chain.problem
    effort, start = drafted.budget.effort, joined_start(choice.folds, settings.num_chains)
    planner = chain.plan_batches if choice.folds[0].in_batches else chain.plan_sweeps
    plan = planner(model, problem.x, settings.num_chains, settings.lengths, effort)
    sampled = plan.run(problem, dataclasses.replace(execution, start=start))
    unseen = held_out(choice.chain, choice.folds, choice.limit)[0]
    return chain_posterior(drafted, choice.chain, unseen, sampled, target)


def chain_posterior(
    drafted: Draft, fitted: chain.Chain, unseen: Fit, sampled: Any, target: str
) -> ChainTablePosterior:
    """From the network's posterior, and the fit at rows that its like has not seen."""
    (fit, model, features, sites, *_), rows = fitted, drafted.places.argsort()
    table = _described(drafted, unseen, features, sites, target)
    table = table._replace(offset=chain.chain_offset(fit) + drafted.shifts)
    known = model, sampled.method, _verdict_on_function(sampled), fit.rows.x[rows], fit.rows.y[rows]
    return ChainTablePosterior(
        *known, sampled._seed, table, sampled._draws, features.lost, 1.0, sites, FENCE
    )


def _verdict_on_function(sampled: Any) -> Diagnostics:
    """A table's scales trade against each other and the cores, and no result depends on them."""
    draws = sampled._draws
    found = judge_chains(
        np.dstack([draws.f, *draws.parameters.values(), draws.log_likelihood]), None
    )
    figures = {name: getattr(found, name) for name in ("problems", "rhat", "ess", "tail_ess")}
    return dataclasses.replace(sampled.diagnostics, **figures)


def _described(
    drafted: Draft, fit: Fit, features: SiteFeatures, order: np.ndarray, target: str
) -> Table:
    """The table, with what was chosen and found. The features' sites come in this `order`."""
    chosen, sites, likelihood = {}, fit.kernel.hyperparameters, fit.calibrated()
    for site, column in reversed(list(enumerate(site_owners(drafted.columns)))):
        chosen[column.name] = dataclasses.replace(
            column,
            num_features=len(features.feature_map.values[order.argsort()[site]]),
            warp=None if column.categories else float(sites.warp[site]),
            lengthscale=math.exp(sites.lengthscale[site]),
            roughness=float(scipy.special.expit(sites.roughness[site])),
        )
    some = slice(None, None, 1 + len(fit.rows.y) // _TYPICAL_ROWS)
    latent = fit.latent(some)
    predictive = likelihood._at(fit.rows.x[some], latent.pooled()[0])._predictive(latent)
    _, variance, observed = predictive.moments()
    noise = drafted.settings.noise_std or np.median(np.sqrt(np.maximum(observed - variance, 0)))
    rows = drafted.rows
    is_cut_short = rows.censored is not None and (rows.censored > 0).any()
    return Table(
        columns=tuple(chosen.get(column.name, column) for column in drafted.columns),
        target=target,
        classes=drafted.classes,
        named=drafted.named,
        likelihood=likelihood,
        offset=fit.observed.offset + drafted.shifts,
        weights=drafted.rows.weights[drafted.places.argsort()],
        typical_noise=float(noise),
        notes=drafted.notes,
        follow_up=float(rows.rates.max()) if is_cut_short else None,
    )
