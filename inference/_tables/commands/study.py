"""`tngp compare FILE`: the model that `tngp fit` would build, at several widths beside its GP."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ....data._table.reader import TrainingTable
from ....models import Gaussian
from ....models._likelihoods.forms import Rows
from ..._limit.compare import MAX_TEST_ROWS
from ..._limit.study import Architecture, Study, Units, fit_scales, standardised_study
from ..._runtime.tasks import serial_blas
from ..._samplers.gibbs.method import Gibbs
from ..._samplers.runner import Execution
from .. import pipeline
from ..finite import chain
from ..limit.steps import fit_limit
from ..preparation.encoding import encode, site_owners
from ..preparation.prepare import Settings, prepare
from ..preparation.target import as_codes
from ..scores.splits import split_at_random

_HELD_OUT = 0.2


def table_study(
    table: TrainingTable, name: str, architecture: Architecture, seed: int, likelihood: str = "auto"
) -> Study:
    """Hold out the rows that `tngp fit` would, and let its pipeline choose the features.

    A numeric target is not transformed, so that the figures are in its units. A neural kernel makes
    its own features, so it reads standardised columns and indicators.
    """
    if len(table.y) < 5:
        raise ValueError(f"A comparison needs at least 5 complete rows, but got {len(table.y)}.")
    if len(set(table.y)) < 2 or np.all(table.x.nunique() < 2):
        raise ValueError("The target and at least one other column must vary, but are constant.")
    if likelihood == "hurdle":
        raise ValueError("compare has no report for a hurdle. Use `tngp fit --bond-dim N`.")
    if likelihood == "auto" and table.y.dtype.kind == "f" and not np.isin(table.y, (0, 1)).all():
        likelihood = "normal"
    share = min(_HELD_OUT, MAX_TEST_ROWS / len(table.y))
    held = split_at_random(table.x, table.y, share, seed, likelihood).held
    held &= held.cumsum() <= MAX_TEST_ROWS
    prepared = prepare(
        table.x[~held],
        table.y[~held],
        Settings(chain.USUAL_BOND, likelihood=likelihood, group_columns=()),
    )
    columns = prepared.columns
    classes = prepared.classes
    start = pipeline.untuned(prepared)
    y_test = as_codes(table.y[held], int(held.sum()), classes) if classes else table.y[held]
    start.observed.likelihood.check_targets(y_test)
    tested = start.on(Rows(encode(table.x.loc[held], columns), y_test, np.ones(len(y_test))))
    first = chain.network(prepared, start, least=2)[0]
    (_, x, y), (_, x_test, y_test) = (chain.chain_problem(f, first) for f in (start, tested))
    shift = float(np.mean(start.rows.y - y))
    units = Units(site_owners(columns)[0].name, target=table.target, target_shift=shift)
    is_normal = likelihood == "normal"
    is_pure = architecture.name == "pure"
    own = Gaussian(1.0) if is_normal and not is_pure else first.likelihood
    if architecture.name == "neural-kernel":
        x, x_test = np.split(
            _indicators(np.r_[start.rows.x, tested.rows.x], start.kernel.axes.categorical), [len(x)]
        )
        return standardised_study(name, architecture, units, own, x, y, x_test, y_test)

    def adapt(network: Any) -> Any:
        """The pipeline's chain, with the boundary that was asked for, or its features elsewhere."""
        if is_pure:
            return dataclasses.replace(
                network, boundary=architecture.boundary, residual=architecture.residual
            )
        if network.num_sites < architecture.build(1).num_sites:
            raise ValueError(f"--model {architecture.name} needs a table of two columns or more.")
        return architecture.build(
            network.num_sites, feature_map=network.feature_map, likelihood=own
        )

    problem = chain.chain_problem(start, adapt(first))

    def tuned(execution: Execution) -> Any:
        with jax.enable_x64(True), serial_blas():
            fit = fit_limit(prepared, execution.progress).fit
        model = adapt(chain.network(prepared, fit)[0])
        return model if is_pure else fit_scales(problem._replace(model=model))

    architecture.build(1)  # Refuses a fixed width that this network does not have.
    origin = "Its features are those that `tngp fit` chooses. Fitted by marginal likelihood"
    gibbs = Gibbs(chain.start_sweeps) if is_pure and not architecture.residual else Gibbs()
    return Study(name, problem, x_test, y_test, units, tuned, origin, gibbs)


def _indicators(x: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """Numbers, with their mean where they are missing, and an indicator for each later category."""
    columns = [
        values[:, None] == np.arange(1, np.nanmax(values) + 1)
        if is_category
        else np.nan_to_num(values, nan=np.nanmean(values))[:, None]
        for values, is_category in zip(x.T, categorical, strict=True)
    ]
    return np.hstack(columns).astype(float)
