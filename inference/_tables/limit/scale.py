"""Step 1: the transform or the likelihood, by the held-out score."""

import math

import numpy as np

from ..._gp.ep import Observed
from ..._runtime.tasks import run_tasks
from ..preparation.prepare import Prepared
from ..score import choose
from .fit import Fit
from .search import Search, search

_PILOT_ROWS, _PILOT_PAIRS = (200, 400), 3e6
"""Each candidate's kernel is fitted to so many rows: fewer as their pairs times sites grow."""
_PILOT_EVALUATIONS = 30
_SCORED_ROWS = 1000
"""These tell two transforms apart, and one block holds them cheaply."""
_LEAST_SIGNAL = 0.1
"""Of the noise's variance. A function that varies by less has found nothing."""
_DECISIVE = 10.0
"""In nats of evidence. Pure noise can favour a wavy function by a few."""
_MARGIN = 0.05
"""In the score. A smaller gain on a pilot's kernel does not outlast the full search."""


def _search_from(fit: Fit) -> Search:
    return search(fit, fit.one_block, _PILOT_EVALUATIONS)


def _is_all_noise(fit: Fit) -> bool:
    """From a smooth start, no slope leads to a function that only waves."""
    return fit.left_out.means.var(1).max() < _LEAST_SIGNAL * np.median(fit.noise)


def choose_scale(table: Prepared) -> Fit:
    """The best candidate, with a kernel that is fitted to a few rows."""
    rows = table.rows
    prior = table.prior
    order = np.random.default_rng(0).permutation(len(rows.y))
    count = int(np.clip(math.sqrt(_PILOT_PAIRS / rows.x.shape[1]), *_PILOT_ROWS))

    def pilot(candidate: Observed) -> Fit:
        some = candidate.select(order[:count])
        smooth = _search_from(Fit.start(some, prior, prior.start))
        if not _is_all_noise(smooth.fit):
            return smooth.fit
        wavy = _search_from(Fit.start(some, prior, prior.wavy_start))
        return wavy.fit if wavy.evidence > smooth.evidence + _DECISIVE else smooth.fit

    def on_more_rows(fit: Fit) -> Fit:
        fit = fit.on(rows.select(order[:_SCORED_ROWS]))
        return fit.propagate(fit.one_block)

    fits = run_tasks(pilot, table.candidates())
    if len(fits) == 1:
        return fits[0]
    if len(rows.y) > count:
        fits = run_tasks(on_more_rows, fits)
    return fits[choose([fit.errors for fit in fits], _MARGIN)]
