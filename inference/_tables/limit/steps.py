"""The first three steps of a table's fit, which give its limit GP."""

import collections
import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from ..._gp.search import Outcome
from ..._gp.sparse import SparseGP
from ..._posterior.findings import Failure, Finding
from ..._runtime.progress import progress_bar
from ..calibration import Calibrated, LeftOut, calibrate
from ..preparation.prepare import Prepared
from . import solve
from .fit import Fit
from .outliers import find_outliers, handful
from .scale import choose_scale
from .search import choose_blocks, search_blocks, search_from_smooth
from .shape import fit_shape

_ROWS_FOR_SECOND_SEARCH = 100_000
"""With so many, a search is a small share of the fit, and the kernel limits the error."""


@dataclasses.dataclass(frozen=True, eq=False)
class Limit:
    table: Prepared
    """Without any rows that were set aside."""
    fit: Fit
    gp: SparseGP
    findings: tuple[Finding, ...]
    """What did not converge."""

    @functools.cached_property
    def errors(self) -> LeftOut:
        """An inducing row's marginal does not show how a new row would fare."""
        return self.fit.errors.select(np.delete(np.arange(len(self.fit.rows.y)), self.gp.inducing))

    @functools.cached_property
    def calibrated(self) -> Calibrated:
        return calibrate(self.errors)


def fit_limit(table: Prepared, show: bool) -> Limit:
    """The last of the rounds. The earlier ones are not held in memory."""
    return collections.deque(fit_rounds(table, show), maxlen=1).pop()


def fit_rounds(table: Prepared, show: bool) -> Iterator[Limit]:
    """If a fit shows gross errors, they are set aside and it begins again."""
    most = 0 if table.settings.is_lean else handful(len(table.rows.y))
    while True:
        yield (limit := _fit_once(table, show))
        outliers = find_outliers(limit.fit, most - len(table.aside))
        if not len(outliers):
            return
        table = table.without(outliers)


def _fit_once(table: Prepared, show: bool) -> Limit:
    with progress_bar("kernel", 3, show) as done:
        start = choose_scale(table).on(table.rows)  # Step 1
        done(1)
        places = choose_blocks(start, table.budget)
        searched = search_blocks(start, places, table.budget)  # Step 2
        if (table.num_rows or len(table.rows.y)) >= _ROWS_FOR_SECOND_SEARCH:
            searched = search_from_smooth(searched, table.budget)
        done(1)
        fit = searched.fit if table.settings.is_lean else fit_shape(searched)  # Step 3
    solution = solve.solve(fit.extend(table.rows, np.concatenate(places)), table.budget, show)
    findings = []
    if searched.outcome is not Outcome.SETTLED:
        findings.append(Failure.SEARCH(outcome=searched.outcome.value))
    if solution.change > solve.TOLERANCE:
        findings.append(Failure.EP_MOVING(change=solution.change))
    return Limit(table, solution.fit, solution.gp, tuple(findings))
