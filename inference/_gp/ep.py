"""Expectation propagation (Minka, 2001): a normal pseudo-observation for each row.

Given those, the GP is the exact one for normal
noise, and the function at a row given all other rows' pseudo-observations is that row's cavity.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ...models._likelihoods.averages.normal_mixture import normal_log_density
from ...models._likelihoods.base import Likelihood
from ...models._likelihoods.forms import Normals, Parameters, Rows
from ...models._likelihoods.gaussian import Gaussian

_DAMPING = 0.7
"""The size of a step. All rows move at once, which overshoots at a full one."""
_LEAST_SHARE = 1e-7
"""Of its cavity's precision, a pseudo-observation has so much, which keeps its mean finite."""
_HARMLESS_DRIFT = 0.1
"""In the function's standard deviations. Where classes separate, their levels swing by less than
this for dozens of passes, and waiting for that would make a fit ten times as slow."""
_ROWS_AT_ONCE = 2**14


class Observed(NamedTuple):
    """Rows, and their likelihood as a function of `offset + f`."""

    rows: Rows
    likelihood: Likelihood
    parameters: Parameters
    offset: np.ndarray | float = 0.0
    """One number, or one for each function, `(functions, 1)`."""
    bound: Likelihood | None = None
    """`at_rows`, where it is kept because it is asked for often."""

    def select(self, rows: np.ndarray | slice) -> Self:
        return self._replace(rows=self.rows.select(rows), bound=None)

    @property
    def at_rows(self) -> Likelihood:
        return self.bound or self.likelihood.at_rows(self.rows.x)

    @property
    def is_exact(self) -> bool:
        """Whether the `first_pseudo_observations` are the likelihood."""
        return self.likelihood.has_normal_form and self.rows.censored is None

    def first_pseudo_observations(self) -> Normals:
        """The likelihood's normal form."""
        means, variances = self.at_rows.pseudo_observations(self.rows, self.parameters)
        return Normals(means - self.offset, variances)

    def held(self, pseudo: Normals) -> "Observed":
        """One function's pseudo-observations as rows, whose noise has size 1 to begin with."""
        rows = Rows(self.rows.x, pseudo.means[0], 1 / pseudo.variances[0])
        return Observed(rows, Gaussian(1.0), {"noise_std": 1.0})

    def cavities(self, pseudo: Normals, left_out: Normals) -> Normals:
        """A row whose likelihood has a power counts as so many rows, of which one is taken out."""
        staying = (1 - 1 / self.likelihood.weight_powers(self.rows)) / pseudo.variances
        staying = np.maximum(staying, -0.5 / left_out.variances)  # The cavity must stay proper.
        variances = 1 / (1 / left_out.variances + staying)
        return Normals(
            left_out.means + variances * staying * (pseudo.means - left_out.means), variances
        )

    def log_normalisers(self, cavities: Normals) -> np.ndarray:
        """Each row's log density in its cavity, times its power."""
        return self.likelihood.weight_powers(self.rows) * self.tilted_terms(cavities)[0]

    def update(self, pseudo: Normals, left_out: Normals) -> "Update":
        """Move each pseudo-observation toward the one that matches its row's tilted moments."""
        powers = self.likelihood.weight_powers(self.rows)
        means, variances = self.cavities(pseudo, left_out)
        value, slope, curvature = self.tilted_terms(Normals(means, variances))
        curvature = np.clip(curvature * variances, _LEAST_SHARE, 1 - 1e-12) / variances
        precisions = powers / (1 / curvature - variances)
        old = 1 / pseudo.variances
        new = precisions * (means + slope / curvature)
        shift = new - old * pseudo.means, precisions - old
        precisions = old + _DAMPING * shift[1]
        moved = Normals((old * pseudo.means + _DAMPING * shift[0]) / precisions, 1 / precisions)
        # How far a full step would move each row's marginal, against its spread given the others.
        total = 1 / left_out.variances + old
        mean = (left_out.means / left_out.variances + old * pseudo.means) / total
        forces = shift[0] - shift[1] * mean
        squares = (forces**2 + shift[1] ** 2 / total / 2) / total**2
        level = forces.sum(-1, keepdims=True) / (old.sum(-1, keepdims=True) + 1 / variances.max())
        change, drift = (float(np.sqrt(np.mean(each / variances))) for each in (squares, level**2))
        # The evidence is the pseudo-observations' own, with each normaliser exchanged for a row's.
        one = pseudo.variances * powers
        of_pseudo = powers * (normal_log_density(pseudo.means - means, variances + one))
        of_pseudo += (powers * np.log(2 * np.pi * one) - np.log(2 * np.pi * pseudo.variances)) / 2
        return Update(moved, change, drift, powers @ value - of_pseudo.sum())

    def tilted_terms(self, cavities: Normals) -> list[np.ndarray]:
        if len(self.rows.y) <= _ROWS_AT_ONCE:
            shifted = cavities._replace(means=cavities.means + self.offset)
            return list(self.at_rows.tilted_terms(self.rows, shifted, self.parameters))
        parts = (slice(i, i + _ROWS_AT_ONCE) for i in range(0, len(self.rows.y), _ROWS_AT_ONCE))
        found = [self.select(rows).tilted_terms(cavities.select(rows)) for rows in parts]
        return [np.concatenate(values, -1) for values in zip(*found, strict=True)]


class Update(NamedTuple):
    pseudo: Normals
    change: float
    """How far the old ones were from converged, in the function's standard deviations."""
    drift: float
    """The same for the function's level. Weak pseudo-observations barely move their own rows, but
    together they move that."""
    correction: float
    """The log evidence less the old pseudo-observations' log marginal likelihood."""


class Propagated(NamedTuple):
    pseudo: Normals
    left_out: Normals
    change: float = 0.0
    correction: float = 0.0


def propagate(
    observed: Observed,
    pseudo: Normals,
    solve: Callable[[Normals], Normals],
    tolerance: float,
    most_passes: int,
) -> Propagated:
    """Update the pseudo-observations until they converge. The last `solve` is for the result's.

    Args:
        solve: From pseudo-observations to the function at each row, given the other rows'.
    """
    if observed.is_exact:
        pseudo = observed.first_pseudo_observations()
        return Propagated(pseudo, solve(pseudo))
    while True:
        left_out = solve(pseudo)
        most_passes = most_passes - 1
        moved, change, drift, correction = observed.update(pseudo, left_out)
        if (change < tolerance and drift < max(tolerance, _HARMLESS_DRIFT)) or most_passes <= 0:
            return Propagated(pseudo, left_out, max(change, drift), correction)
        pseudo = moved
