"""A comparison and a check as rows of text, for the terminal and the reports alike."""

from typing import Any

from ..inference import Comparison, LimitCheck
from ..inference._limit.comparison import INDISTINGUISHABLE
from ..inference._posterior.diagnostics import HIGHEST_PARETO_K

Table = list[list[str]]


def number(value: float | None, form: str = ".3g") -> str:
    return "-" if value is None else format(value, form)


def comparison_table(comparison: Comparison) -> Table:
    summary = comparison.summary()
    gaps = ["method", "width", "mean gap", "first order", "std ratio", "rank"]
    mixing = ["R-hat", "ESS", "tail ESS", "divergences", "converged", "seconds"]
    rows = [
        [*gaps, "RMSE", "NLL", "elpd_loo", *mixing],
        ["gp", "limit", *"----", *_accuracy(summary["gp"] | summary["gp_loo"]), *"------"],
    ]
    for fit in comparison.fits:
        gap = f"{fit.mean_gap:.3f} ± {fit.mean_gap_error:.3f}"
        if not fit.distinguishable:
            gap += " †"
        rows.append(
            [
                *(fit.method, str(fit.width), gap),
                *(number(fit.first_order_gap, ".3f"), f"{fit.std_ratio:.2f}"),
                number(max(fit.effective_ranks) if fit.effective_ranks else None, ".1f"),
                *_accuracy(vars(fit)),
                *(number(fit.rhat, ".3f"), number(fit.ess, ".0f"), number(fit.tail_ess, ".0f")),
                number(fit.divergences, "d"),
                *("yes" if fit.converged else "NO", f"{fit.seconds:.1f}"),
            ]
        )
    return rows


def comparison_footnotes(comparison: Comparison) -> list[str]:
    """What the marks in `comparison_table` mean, for those that it has."""
    notes = []
    if not all(fit.distinguishable for fit in comparison.fits):
        notes.append(f"† Within Monte Carlo noise: {INDISTINGUISHABLE}.")
    if any(_unreliable(fit.elpd_loo_pareto_k) for fit in comparison.fits):
        notes.append(f"* A row's Pareto k exceeds {HIGHEST_PARETO_K}, so this may be too high.")
    return notes


def _accuracy(figures: dict[str, Any]) -> list[str]:
    loo = "-"
    if figures["elpd_loo"] is not None:
        mark = " *" * _unreliable(figures["elpd_loo_pareto_k"])
        loo = f"{figures['elpd_loo']:.1f} ± {figures['elpd_loo_error']:.1f}{mark}"
    return [number(figures["rmse"], "#.4g"), number(figures["nll"], ".3f"), loo]


def _unreliable(pareto_k: float | None) -> bool:
    return pareto_k is not None and pareto_k > HIGHEST_PARETO_K


def limit_table(check: LimitCheck) -> Table:
    errors = ["mean error (noise)", "covariance error (noise)"]
    rows = [["width", *errors, "kurtosis", "exact", "joint excess", "p", "verdict"]]
    for each in check.widths:
        rows.append(
            [
                number(each.width, ",d"),
                "{:.3f} ({:.3f})".format(*each.mean_error),
                "{:.3f} ({:.3f})".format(*each.covariance_error),
                "{:.2f} ± {:.2f}".format(*each.kurtosis),
                number(each.exact_kurtosis, "#.4g"),
                "{:.3f} ± {:.3f}".format(*each.joint_excess),
                f"{each.p_value:.2g}" if each.p_value > 1e-12 else "<1e-12",
                "passed" if each.passed else "rejected",
            ]
        )
    return rows
