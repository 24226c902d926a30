"""A table's finite chain: its network, and the sweeps or minibatches that fit it."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import numpy as np
import numpyro.distributions as dist

from .... import models
from ....models._checks import as_count
from ....models._features.tabulated import MAX_LEVELS
from ....models._likelihoods.averages.shape import Shape
from ....models._likelihoods.forms import Rows
from ....models._likelihoods.recorded import Record
from ....models._tensor.layout import RESIDUAL_CORES
from ..._runtime.streams import Streams
from ..._samplers.fit import Plan, make_plan
from ..._samplers.gibbs.method import Gibbs
from ..._samplers.gibbs.sweeps import Sweeps
from ..._samplers.runner import Problem, Schedule, State
from ..._samplers.start import prior_start
from ..limit.fit import Fit
from ..noise.likelihood import TableNoise
from ..noise.transform import Transform
from ..preparation.encoding import ColumnChoice, site_owners, used_columns
from ..preparation.prepare import Prepared
from .features import SiteFeatures, chain_amplitude, on_knots
from .langevin import Langevin
from .order import chain_order

USUAL_BOND = 8
_NOISE_RATE = 0.2
"""The noise, over the target's spread, has the prior InverseGamma(1, this)."""
_SCALE_SPREAD = 1.0
"""The normal prior on the log of the amplitude and of each site's scale, about the limit's."""
_WORK = 1e10
"""The multiplications, or their like in time, that one chain gets: some 2.5 s of one core."""
_MIN_SWEEPS, _MAX_SWEEPS = 30, 80
"""Fewer leave predictions unsteady, and more would only keep a small table waiting."""
MAX_KEPT = 64
"""Of each chain's draws. Predicting takes time in proportion."""
_MOST_SWEPT_VALUES = 20_000
"""Of classes times rows. With more, the classes get a label leg and minibatches."""
_LANGEVIN_DRAWS = 16
"""Of each chain. They lie close together, and the chains' modes differ far more."""


class Chain(NamedTuple):
    """A table as a chain sees it."""

    fit: Fit
    """The limit's, with the noise that the chain is fitted under."""
    model: Any
    features: SiteFeatures
    order: np.ndarray
    """The table's site at each of the chain's."""
    problem: Problem
    """Its likelihood has the rows' record."""
    lost: np.ndarray
    """The variance that the features lack at each row, as where a value is missing."""

    @classmethod
    def of(cls, table: Prepared, limit: Fit) -> Self:
        """Residual, and with learned scales. Many classes share all their cores but one."""
        sizes = [len(column.sites) for column in used_columns(table.columns)]
        order = chain_order(limit, np.repeat(np.arange(len(sizes)), sizes))
        fit = _on_own_scale(limit)
        model, features = network(table, fit, order=order)
        around = {"amplitude": math.log(model.amplitude), "scale_prior": 0.0}
        model = dataclasses.replace(
            model,
            residual=min(model.site_sizes(len(order))) > 1,
            share_cores=_has_many_classes(fit) and not table.num_rows,
            **{n: dist.LogNormal(v, _SCALE_SPREAD, validate_args=False) for n, v in around.items()},
        )
        return cls._of_rows(fit, model, features, order)

    def on(self, rows: Rows) -> Self:
        """The same chain on other rows."""
        return self._of_rows(self.fit.on(rows), self.model, self.features, self.order)

    @classmethod
    def _of_rows(cls, fit: Fit, model: Any, features: SiteFeatures, order: np.ndarray) -> Self:
        weights = fit.rows.weights
        _, x, y = chain_problem(fit, model, order)
        lost = (
            features.lost_share(x)
            * (model.typical_amplitude / fit.observed.likelihood.target_unit) ** 2
        )
        rows = fit.rows
        noise = fit.observed.likelihood
        record = Record(rows.exposure)
        if model.likelihood.has_normal_form:  # Under a noise, rows are pseudo-observations.
            variances = fit.pseudo.variances[0]
            record = Record()
            if isinstance(noise, TableNoise) and noise.has_normal_form:
                entry = (
                    None
                    if rows.entry is None
                    else noise.transformed(rows.entry) * noise.target_unit
                )
                record = Record(None, rows.censored, entry)
                variances = variances * rows.cases
            weights = fit.observed.parameters["noise_std"] ** 2 / (variances + lost)
        weights, cases = (None if np.allclose(own, 1) else own for own in (weights, rows.cases))
        own = record.on(model.likelihood, weights, cases)
        return cls(
            fit,
            model,
            features,
            order,
            Problem(dataclasses.replace(model, likelihood=own), x, y),
            lost,
        )

    def with_width(self, width: int) -> Self:
        problem = self.problem._replace(model=self.problem.model.with_width(width))
        return self._replace(model=self.model.with_width(width), problem=problem)


def crowded_column(table: Prepared) -> ColumnChoice | None:
    """The first that has too many categories for each to have a block."""
    counts = table.per_site("num_features", as_count)
    for column, count in zip(site_owners(table.columns), counts, strict=True):
        if len(column.categories or ()) > MAX_LEVELS and not count:
            return column
    return None


def require_levels(table: Prepared) -> None:
    if column := crowded_column(table):
        raise ValueError(
            f"A finite chain takes at most {MAX_LEVELS:,} categories in a column, and "
            f"{column.name!r} has more. Merge the rare ones, or leave the column out. The limit "
            "GP takes any number, for rows that fit in memory."
        )


def _has_many_classes(fit: Fit) -> bool:
    """Sweeps take time for each class. Minibatches do not, but must be compiled."""
    count = len(fit.pseudo.means)
    return count > 2 and count * len(fit.rows.y) > _MOST_SWEPT_VALUES


def _on_own_scale(limit: Fit) -> Fit:
    """Under normal noise of one size, and without a transform unless rows are censored.

    A transform undoes a sum of products, and on a log a chain can overshoot by far. The limit's
    noise describes what the limit missed, which a chain is to learn.
    """
    noise = limit.observed.likelihood
    rows = limit.rows
    if not isinstance(noise, TableNoise) or noise.family == "student-t":
        return limit
    noise = dataclasses.replace(noise, shape=Shape.normal(), size=None)
    if rows.censored is None:
        noise = dataclasses.replace(noise, transform=Transform().standardising(rows.rates))
    observed = limit.observed._replace(likelihood=noise)
    return limit._replace(observed=observed, pseudo=observed.first_pseudo_observations())


def network(
    table: Prepared,
    fit: Fit,
    least: int | None = None,
    order: np.ndarray | None = None,
) -> tuple[Any, SiteFeatures]:
    """The open chain whose limit is the fit's kernel, and its features."""
    settings = table.settings
    kernel = fit.kernel
    own = fit.observed.likelihood
    order = np.arange(fit.rows.x.shape[1]) if order is None else order
    counts = [table.per_site("num_features", as_count)[site] or least for site in order]
    # A narrow chain can find a use for a column that the limit had none for.
    trends = np.maximum(kernel.hyperparameters.trend, table.prior.centres.trend)
    opened = dataclasses.replace(
        kernel, hyperparameters=kernel.hyperparameters._replace(trend=trends)
    )
    kernel = dataclasses.replace(opened.select(order), amplitude=kernel.amplitude)
    noise = float(1 / np.mean(1 / fit.pseudo.variances)) / chain_amplitude(kernel) ** 2
    detectable = 4 * noise / (table.num_rows or len(fit.rows.y))
    missed = 4 * noise / min(table.budget.search_rows, len(fit.rows.y)) - detectable
    x = fit.rows.x[:, order]
    features = SiteFeatures.of(kernel, x, counts, detectable, max(missed, 0.0))
    scale = own.target_unit  # An untransformed target then keeps its units in the network.
    if isinstance(own, TableNoise):
        prior = dist.InverseGamma(1.0, scale * _NOISE_RATE, validate_args=False)
        own = models.Gaussian(settings.noise_std or prior)
    elif own.base_names:
        bases = np.exp(np.ravel(fit.observed.offset)).tolist()
        own = own.with_parameters(dict(zip(own.base_names, bases, strict=True)))
    bond = settings.bond_dim if settings.is_finite and settings.bond_dim else USUAL_BOND
    model = models.PureMPS(
        len(counts),
        int(bond) if len(counts) > 1 else 1,
        amplitude=scale * chain_amplitude(kernel),
        boundary="open",
        feature_map=features.feature_map,
        likelihood=own,
    )
    return model, features


def chain_problem(fit: Fit, model: Any, order: np.ndarray | slice = slice(None)) -> Problem:
    """The rows as the network reads them. Under a noise, they are their pseudo-observations."""
    likelihood = fit.observed.likelihood
    y = fit.rows.y
    if isinstance(likelihood, TableNoise):
        y = fit.pseudo.means[0] * likelihood.target_unit
    return Problem(model, on_knots(model.feature_map, fit.rows.x[:, order]), y)


def chain_offset(fit: Fit) -> Any:
    """What the likelihood adds to the network's output. Otherwise the chain learns the level."""
    return fit.observed.offset if fit.observed.likelihood.base_names else 0.0


def start_sweeps(
    problem: Problem, streams: Streams, num_warmup: int = 0, start: State | None = None
) -> Sweeps:
    """Sweeps from the `start`, or else from an independent one for each chain."""
    hot = 0 if start or problem.model.likelihood.has_normal_form else min(3, num_warmup)
    start = start or flat_start(problem, streams)
    return Sweeps(problem, streams, start, num_annealed=hot, num_warmup=num_warmup)


def flat_start(problem: Problem, streams: Streams) -> State:
    """Cores that vary little with their columns and pass every direction of the bond along.

    From the prior, a long chain starts as a wild function of low rank, and sweeps can stall there.
    """
    start = prior_start(problem, streams)
    layout = problem.model.layout(problem.x.shape[1])
    assert layout is not None
    for core, is_residual in zip(layout.cores(start.weights), layout.residual, strict=True):
        core[..., 1 - is_residual :, :, :] *= 0.3
        if core.shape[-1] == core.shape[-2] and not is_residual:
            core[..., 0, :, :] = np.linalg.qr(core[..., 0, :, :])[0] * np.sqrt(core.shape[-1])
    return start


def descent_start(problem: Problem, streams: Streams) -> State:
    """A flatter start, where gradients are smooth. Its scales are the limit's."""
    start = flat_start(problem, streams)
    for name, values in start.weights.items():
        values *= 1 / 3 if name.startswith(RESIDUAL_CORES) else 1
    for name, prior in problem.model.inferred_scales.items():
        start.weights[name][...] = prior.median
    return start


def plan_sweeps(model: Any, x: np.ndarray, table: Prepared) -> Plan:
    """As many sweeps as a fixed amount of work pays for, unless the settings give them."""
    settings = table.settings
    sweeps = np.clip(_WORK / sweep_work(model, len(x)), _MIN_SWEEPS, _MAX_SWEEPS)
    sweeps *= table.budget.effort
    warmup = math.ceil(sweeps / 5) if settings.num_warmup is None else settings.num_warmup
    samples = settings.num_samples or math.ceil(0.8 * sweeps)
    schedule = Schedule(settings.num_chains, warmup, samples, math.ceil(samples / MAX_KEPT))
    return make_plan(Gibbs(start_sweeps, _is_mostly_overhead(model, len(x))), model, x, schedule)


def plan_batches(model: Any, x: np.ndarray, table: Prepared) -> Plan:
    """For chains that start at a fold's mode, and so need no warm-up."""
    settings = table.settings
    samples = settings.num_samples or math.ceil(table.budget.effort * _LANGEVIN_DRAWS)
    thinning = math.ceil(samples / _LANGEVIN_DRAWS)
    schedule = Schedule(settings.num_chains, settings.num_warmup or 0, samples, thinning)
    return make_plan(Langevin(), model, x, schedule)


def _is_mostly_overhead(model: Any, num_rows: int) -> bool:
    """Python's part of a sweep holds its lock, and a batch of chains pays for it only once."""
    return sweep_work(model, num_rows) < 2 * sweep_work(model.with_width(1), 0)


def sweep_work(model: Any, num_rows: int) -> float:
    """A sweep's time, in multiplications. Memory traffic and Python count at their like in time."""
    features, left, right = np.array(model.layout(model.num_sites).shapes, float).T
    by_level = np.array(model.feature_map.has_levels) & model.likelihood.has_normal_form
    sizes = np.where(by_level, 1, features) * left * right
    count = np.where(by_level, features, 1)
    side = np.minimum(sizes, num_rows)
    overhead = 3e7
    factorising = count * side**3 / 3
    filling = count * 80 * side**2
    pairs = left * (left + 1) * right * (right + 1) / 4
    summing = num_rows * (2500 + 5 * pairs + 100 * features * left)
    cost_of_hmc = 1 if model.likelihood.has_normal_form else 3
    total = float((overhead + factorising + filling + summing).sum())
    return total * cost_of_hmc * math.prod(model.likelihood.latent_shape)
