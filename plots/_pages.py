"""What the reports of `tngp compare` and `tngp check` say."""

from ..inference import Comparison, LimitCheck
from ..inference._limit.study import Units
from ..inference._posterior.diagnostics import HIGHEST_RHAT, LOWEST_ESS, MOST_DIVERGENT
from ._comparison import plot_elbo, plot_errors, plot_evidence, plot_gap
from ._limit import plot_distance, plot_kernels, plot_qq
from ._posteriors import posteriors_figure
from ._report import Section, render
from ._text import comparison_footnotes, comparison_table, limit_table


def comparison_page(comparison: Comparison, setting: str, units: Units) -> str:
    shown = "Lines" if comparison.x_test.shape[1] == 1 else "Points, at held-out rows,"
    sections = [
        Section("The problem", setting),
        Section(
            "Which width predicts best",
            "Each point is a fit's score on the held-out rows, where lower is better. Bars are two "
            "standard errors of its difference from the GP.",
            [plot_errors(comparison)],
        ),
        Section(
            "Each posterior over the GP's",
            f"{shown} are posterior means, with two standard deviations of the expected response "
            "on either side.",
            [posteriors_figure(comparison, units)],
        ),
        Section(
            "The gap against width",
            "Averages over the held-out rows. Bars are two Monte Carlo errors, and the noise floor "
            "is the gap that sampling noise alone would show. A hollow triangle marks a gap "
            "within that noise. SVI's gap also holds the error of "
            "its approximation, which widening does not remove. First-order theory applies "
            "only to an open pure MPS with normal cores and fixed noise, and is accurate only "
            "from a width of some twenty times its rows.",
            [plot_gap(comparison)],
        ),
        Section(
            "Figures and diagnostics",
            "RMSE and the negative log density (NLL) are on held-out rows, in the target's units. "
            "The rank is the largest of the bonds' effective ranks. "
            "R-hat and the effective sample size (ESS) are the worst over function values, the "
            f"noise and the log-likelihood. A sampler has converged if R-hat is at most "
            f"{HIGHEST_RHAT}, both ESS are at least {LOWEST_ESS} and at most {MOST_DIVERGENT:.0%} "
            "of its transitions diverge; SVI, if its ELBO has settled and its draws pass a check "
            "against the exact posterior. elpd_loo is the leave-one-out log density. "
            + " ".join(comparison_footnotes(comparison)),
            table=comparison_table(comparison),
        ),
    ]
    if comparison.evidence:
        text = (
            "The log probability of the training rows under each width's prior, where higher is "
            "better. Bars are two errors, and the widths that the data support are filled."
        )
        sections.insert(
            2, Section("Which widths the data support", text, [plot_evidence(comparison)])
        )
    if guided := [fit.posterior for fit in comparison.fits if not fit.is_exact]:
        text = "A level trace means that the optimiser is done, not that the guide is accurate."
        sections.append(Section("SVI's evidence lower bound", text, [plot_elbo(*guided)]))
    return render("Finite networks beside their Gaussian process", [comparison.verdict()], sections)


def limit_page(check: LimitCheck, setting: str) -> str:
    sections = [
        Section("The network", setting),
        Section(
            "Each width",
            "Errors are in units of the limit's standard deviations. The figure in brackets is the "
            "error that Monte Carlo noise alone would give. The joint excess measures how much "
            "more the norms of whole draws vary than a GP's. Where tails are very heavy, the "
            "sampled kurtosis falls short of the exact one.",
            table=limit_table(check),
        ),
        Section(
            "Distance against width",
            "Bars are two Monte Carlo errors. The dashed line has the slope that theory predicts "
            "for wide networks.",
            [plot_distance(check)],
        ),
        Section("Quantiles", "A GP's draws lie on the dashed line.", [plot_qq(check)]),
        Section("Covariance", "At the largest width.", [plot_kernels(check)]),
    ]
    return render("A network's prior beside its Gaussian process", [check.verdict()], sections)
