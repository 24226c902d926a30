"""What a table fit's diagnostics mean for its user."""

import warnings
from typing import NamedTuple

from .._posterior.base import Posterior
from .._posterior.diagnostics import STEADY, ConvergenceWarning
from .finite.langevin import Langevin


class Verdict(NamedTuple):
    heading: str
    reason: str
    advice: str = ""
    """What to do, if anything needs doing."""

    @property
    def needs_action(self) -> bool:
        return bool(self.advice)

    @property
    def sentence(self) -> str:
        return f"{self.heading}: {self.reason}. {self.advice}".rstrip()


def verdict(
    posterior: Posterior, minutes: str = "minutes", samples: str = "num_samples"
) -> Verdict:
    """`minutes` and `samples` are the names under which the user knows those two settings."""
    diagnostics = posterior.diagnostics
    error = diagnostics.monte_carlo_error
    problems = "; ".join(diagnostics.problems)
    rerun = f"a rerun would move a prediction by {error or 0:.2f} of its std"
    if error == 0:  # Nothing was sampled.
        if problems:
            return Verdict("Not converged", problems, f"Raise {minutes}.")
        return Verdict("Converged", "the kernel has settled, and a rerun gives the same result")
    if diagnostics.converged and diagnostics.rhat is None:
        return Verdict("Converged", f"the average over kernels is steady, and {rerun}")
    if diagnostics.converged:
        figures = f"R-hat {diagnostics.rhat:.3f}, ESS {diagnostics.ess:,.0f}"
        return Verdict("Converged", figures if error is None else f"{figures}, and {rerun}")
    if error is not None and error <= STEADY:
        return Verdict(
            "Predictions are steady",
            f"{rerun}. The chains did not converge: {problems}. The bands include the spread "
            "between them",
        )
    if error is not None and error > STEADY:
        problems += f", and {rerun}"
    if posterior.method == Langevin.name:
        return Verdict(
            "Not converged",
            f"{problems}. Each chain on minibatches stays in its own mode, so a longer run will "
            "not help",
            "For an exact result, ask for the limit, whose bond is inf.",
        )
    return Verdict("Not converged", problems, f"Raise {minutes}, or {samples} if it is given.")


def warn_if_needed(posterior: Posterior, what: str) -> None:
    """Point a `ConvergenceWarning` at the caller's caller, if they should act."""
    found = verdict(posterior)
    if found.needs_action:
        message = f"{what} did not converge: {found.reason}. {found.advice}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
