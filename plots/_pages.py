"""What each command's report says."""

from ..inference import Comparison
from ..inference._diagnostics import HIGHEST_RHAT, LOWEST_ESS, MOST_DIVERGENT
from ._comparison import Units, plot_gap, posteriors_figure
from ._report import Section, render
from ._tables import comparison_table


def comparison_page(comparison: Comparison, setting: str, units: Units) -> str:
    shown = "Lines" if comparison.x_test.shape[1] == 1 else "Points, at held-out rows,"
    sections = [
        Section("The problem", setting),
        Section(
            "Each posterior over the GP's",
            f"{shown} are posterior means, with two standard deviations of the noise-free function "
            "on either side.",
            posteriors_figure(comparison, units),
        ),
        Section(
            "The gap against width",
            "Averages over the held-out rows. Bars are two Monte Carlo errors, and the noise floor "
            "is the gap that sampling noise alone would show. SVI's gap also holds the error of "
            "its approximation, which widening does not remove.",
            plot_gap(comparison),
        ),
        Section(
            "Figures and diagnostics",
            "RMSE and the negative log density (NLL) are on held-out rows, in the target's units. "
            "R-hat and the effective sample size (ESS) are the worst over function values, the "
            f"noise and the log-likelihood. A sampler has converged if R-hat is at most "
            f"{HIGHEST_RHAT}, ESS is at least {LOWEST_ESS} and at most {MOST_DIVERGENT:.0%} of its "
            "transitions diverge; SVI, if its ELBO has settled.",
            table=comparison_table(comparison),
        ),
    ]
    return render("Finite networks beside their Gaussian process", comparison.verdict(), sections)
