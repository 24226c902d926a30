"""What a table fit's diagnostics mean for its user."""

import warnings
from typing import NamedTuple

from .._posterior.base import Posterior
from .._posterior.diagnostics import STEADY, ConvergenceWarning
from .._samplers.langevin import Langevin


class Verdict(NamedTuple):
    sentence: str
    needs_action: bool


def verdict(
    posterior: Posterior, remedy: str = "minutes, or num_samples if it is given"
) -> Verdict:
    diagnostics = posterior.diagnostics
    error, problems = diagnostics.monte_carlo_error, "; ".join(diagnostics.problems)
    rerun = f"a rerun would move a prediction by {error or 0:.2f} of its std"
    if error == 0:  # Nothing was sampled.
        if problems:
            return Verdict(f"Not converged: {problems}. Raise {remedy.split(',')[0]}.", True)
        return Verdict(
            "Converged: the kernel has settled, and a rerun gives the same result.", False
        )
    if not problems and diagnostics.rhat is None:
        return Verdict(f"Converged: the average over kernels is steady, and {rerun}.", False)
    if not problems:
        figures = f"Converged: R-hat {diagnostics.rhat:.3f}, ESS {diagnostics.ess:,.0f}"
        return Verdict(f"{figures}{f', and {rerun}' * (error is not None)}.", False)
    if error is not None and error <= STEADY:
        return Verdict(
            f"Predictions are steady: {rerun}. The chains did not converge: {problems}. "
            "The bands include the spread between them.",
            False,
        )
    moves = f", and {rerun}" if error is not None and error > STEADY else ""
    advice = f"Raise {remedy}."
    if posterior.method == Langevin.name:
        advice = (
            "Each chain on minibatches stays in its own mode, so a longer run will not help. For "
            "an exact result, ask for the limit, whose bond is inf."
        )
    return Verdict(f"Not converged: {problems}{moves}. {advice}", True)


def warn_if_needed(posterior: Posterior, what: str) -> None:
    """Point a `ConvergenceWarning` at the caller's caller, if they should act."""
    sentence, needs_action = verdict(posterior)
    if needs_action:
        message = f"{what} did not converge: {sentence.removeprefix('Not converged: ')}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
