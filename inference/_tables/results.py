"""From what the steps have found to a posterior, whose rows are in the table's own order."""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy.special

from ...models._likelihoods.forms import Rows
from ...models._likelihoods.recorded import Record
from .._gp.sparse import Blocks
from .._posterior.diagnostics import Diagnostics, diagnose_chains
from .calibration import Calibrated, LeftOut
from .finite.posterior import ChainTablePosterior
from .finite.stack import StackedTablePosterior
from .finite.width import ChainTrial
from .limit.averaging import Average
from .limit.fit import Fit
from .limit.posterior import NO_NETWORK, GPTablePosterior, Kernels
from .limit.steps import Limit
from .noise.likelihood import TableNoise
from .posterior import Table, TriedWidth
from .preparation.coarse import outer_range
from .preparation.encoding import ColumnChoice, site_owners
from .preparation.notes import RowNote
from .preparation.prepare import Prepared

_USUAL_DRAWS = 250
_TYPICAL_ROWS = 2000
"""These give a typical row's noise."""


def of_limit(
    limit: Limit, average: Average, calibrated: Calibrated, tried: tuple[TriedWidth, ...], seed: int
) -> GPTablePosterior:
    table = limit.table
    fit = limit.fit
    settings = table.settings
    fits, errors, diagnostics = average
    columns = _columns(table, fit, [0] * fit.rows.x.shape[1])
    return GPTablePosterior(
        model=NO_NETWORK,
        method="gp",
        diagnostics=diagnostics,
        seed=seed,
        table=_describe(table, columns, errors, calibrated)._replace(widths=tried),
        shape=(settings.num_chains, settings.num_samples or _USUAL_DRAWS),
        kernels=_kernels(limit, fits, calibrated),
        blocks=_blocks(limit, calibrated),
        kernel_prior=table.prior,
        **_rows(table),
    )


def of_chain(
    table: Prepared, trial: ChainTrial, sampled: Any, calibrated: Calibrated
) -> ChainTablePosterior:
    """From the network's posterior, and the calibration on its folds."""
    own = trial.chain
    counts = [len(own.features.feature_map.values[site]) for site in own.order.argsort()]
    columns = _columns(table, own.fit, counts)
    described = _describe(table, columns, trial.errors, calibrated)
    # Sweeps approximate nothing, so a factor from a few held rows would only add its own error.
    sharpness = calibrated.sharpness if trial.folds[0].in_batches else 1.0
    return ChainTablePosterior(
        model=own.model,
        method=sampled.method,
        diagnostics=_of_function(sampled),
        seed=sampled.seed,
        table=described._replace(widths=trial.tried, sharpness=sharpness),
        draws=sampled.draws,
        lost_shares=own.features.lost,
        site_order=own.order,
        **_rows(table),
    )


def of_stack(alone: ChainTablePosterior, limit: Limit, weight: float) -> StackedTablePosterior:
    """The limit has no Monte Carlo error, so the chain's counts by its weight."""
    diagnostics = dataclasses.replace(
        alone.diagnostics.with_findings(*limit.findings),
        monte_carlo_error=weight * (alone.diagnostics.monte_carlo_error or 0.0),
    )
    fields = {field.name: getattr(alone, field.name) for field in dataclasses.fields(alone)}
    fields["diagnostics"] = diagnostics
    return StackedTablePosterior(
        **fields,
        chain_weight=weight,
        limit_table=_describe(limit.table, alone.columns, limit.errors, limit.calibrated),
        kernels=_kernels(limit, [limit.fit], limit.calibrated),
        blocks=_blocks(limit, limit.calibrated),
    )


def _rows(table: Prepared) -> dict[str, Any]:
    rows = table.rows.select(table.places.argsort())
    return {"x": rows.x, "y": rows.y, "record": Record(rows.exposure, rows.censored, rows.entry)}


def _kernels(limit: Limit, fits: list[Fit], calibrated: Calibrated) -> Kernels:
    """A GP's mean is linear in its pseudo-observations, so they take the calibration's factor."""
    kernels = Kernels.of(fits, limit.table.places.argsort())
    means = calibrated.sharpness * kernels.pseudo.means
    return kernels._replace(pseudo=kernels.pseudo._replace(means=means))


def _blocks(limit: Limit, calibrated: Calibrated) -> Blocks:
    gp = limit.gp
    order = limit.table.places.argsort()
    partition = gp.partition._replace(blocks=gp.partition.blocks[order])
    coordinates = calibrated.sharpness * gp.coordinates
    return Blocks(partition, order.argsort()[gp.inducing], coordinates, gp.roots)


def _of_function(sampled: Any) -> Diagnostics:
    """A table's scales trade against each other and the cores, and no result depends on them."""
    draws = sampled.draws
    values = np.dstack([draws.f, *draws.parameters.values(), draws.log_likelihood])
    found = diagnose_chains(values, None)
    figures = {name: getattr(found, name) for name in ("findings", "rhat", "ess", "tail_ess")}
    return dataclasses.replace(sampled.diagnostics, **figures)


def _columns(table: Prepared, fit: Fit, num_features: list[int]) -> tuple[ColumnChoice, ...]:
    """Each with what was fitted for its first site."""
    chosen = {}
    sites = fit.kernel.hyperparameters
    for site, column in reversed(list(enumerate(site_owners(table.columns)))):
        chosen[column.name] = dataclasses.replace(
            column,
            num_features=num_features[site],
            warp=None if column.categories else float(sites.warp[site]),
            lengthscale=math.exp(sites.lengthscale[site]),
            roughness=float(scipy.special.expit(sites.roughness[site])),
        )
    return tuple(chosen.get(column.name, column) for column in table.columns)


def _describe(
    table: Prepared, columns: tuple[ColumnChoice, ...], errors: LeftOut, calibrated: Calibrated
) -> Table:
    rows = table.rows
    likelihood = calibrated.likelihood
    start, end = _follow_up(rows)
    if isinstance(likelihood, TableNoise):
        likelihood = dataclasses.replace(likelihood, follow_up=(start, end))
    findings = list(table.findings)
    if start:
        findings.append(RowNote.LATE_START(start=start))
    if end is not None:
        findings.append(RowNote.RESTRICTED_MEAN(end=end))
    return Table(
        columns=columns,
        target=table.target,
        classes=table.classes,
        named=table.named,
        likelihood=likelihood,
        offset=errors.observed.offset + table.shifts,
        weights=rows.weights[table.places.argsort()],
        typical_noise=float(table.settings.noise_std or _typical_noise(calibrated.apply(errors))),
        notes=tuple(finding.words for finding in findings),
        row_notes=table.row_notes,
        follow_up=end,
        num_sharded=table.num_rows,
    )


def _follow_up(rows: Rows) -> tuple[float | None, float | None]:
    """Neither end is a row's own value, since a model may be saved without its rows."""
    start = None if rows.entry is None else max(outer_range(rows.entry)[0], 0.0)
    is_cut_short = rows.censored is not None and (rows.censored > 0).any()
    return start, outer_range(rows.rates)[1] if is_cut_short else None


def _typical_noise(errors: LeftOut) -> float:
    """The median over the rows, in the target's units."""
    some = errors.thin(_TYPICAL_ROWS)
    likelihood = some.observed.likelihood.at_rows(some.observed.rows.x, some.latent.pooled()[0])
    _, of_function, of_target = likelihood.predictive(some.latent).moments()
    return float(np.median(np.sqrt(np.maximum(of_target - of_function, 0))))
