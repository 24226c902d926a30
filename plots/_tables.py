"""Results as rows of text, for the terminal and the reports alike."""

from typing import Any

from ..inference import Comparison, LimitCheck
from ..inference._limit.comparison import INDISTINGUISHABLE
from ..inference._posterior.diagnostics import HIGHEST_PARETO_K
from ..inference._tabular.posterior import TablePosterior
from ..inference._tabular.validation import HeldOut

Table = list[list[str]]


def number(value: float | None, form: str = ".3g") -> str:
    return "-" if value is None else format(value, form)


def comparison_table(comparison: Comparison) -> Table:
    summary = comparison.summary()
    gaps = ["method", "width", "mean gap", "first order", "std ratio"]
    mixing = ["R-hat", "ESS", "tail ESS", "divergences", "converged", "seconds"]
    rows = [
        [*gaps, "RMSE", "NLL", "elpd_loo", *mixing],
        ["gp", "limit", *"---", *_accuracy(summary["gp"] | summary["gp_loo"]), *"------"],
    ]
    for fit in comparison.fits:
        gap = f"{fit.mean_gap:.3f} ± {fit.mean_gap_error:.3f}{' †' * (not fit.distinguishable)}"
        rows.append(
            [
                *(fit.method, str(fit.width), gap),
                *(number(fit.first_order_gap, ".3f"), f"{fit.std_ratio:.2f}"),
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


def choices_table(posterior: TablePosterior) -> list[list[str]]:
    rows = [["column", "kind", "features", "warp", "lengthscale", "roughness"]]
    for column in posterior.columns:
        kind = f"{len(column.categories)} categories" if column.categories else "numeric"
        figures = ((column.warp, ".1f"), (column.lengthscale, ".3g"), (column.roughness, ".1g"))
        rows.append(
            [
                column.name,
                kind if column.num_features else "constant",
                str(column.num_features),
                *("-" if value is None else format(value, style) for value, style in figures),
            ]
        )
    return rows


def fit_summary(posterior: TablePosterior, held: HeldOut | None) -> list[str]:
    """A sentence each on the model, its held-out error and its convergence."""
    diagnostics, (chains, kept) = posterior.diagnostics, posterior.noise_std.shape
    noise = "inferred" if posterior.model.likelihood._priors else "fixed"
    setting = (
        f"Fitted {len(posterior._y):,} rows with bond dimension {posterior.model._width} and "
        f"{noise} noise of {posterior.noise_std.mean():.4g}. Chains: {chains}, each with "
        f"{kept * diagnostics.thinning:,} sweeps after warm-up."
    )
    scores = "No rows were held out, so the error is unknown."
    if held is not None:
        scores = (
            f"On {len(held.y):,} held-out rows: RMSE {held.rmse:.4g} (the target's standard "
            f"deviation is {posterior._y.std():.4g}), NLL {held.nll:.3f}, and 90% intervals "
            f"cover {held.coverage[0.9]:.1%}."
        )
    if diagnostics.converged:
        verdict = f"Converged: R-hat {diagnostics.rhat:.3f}, ESS {diagnostics.ess:,.0f}."
    else:
        verdict = (
            f"Not converged: {'; '.join(diagnostics.problems)}. Predictions pool the chains, but "
            "may miss part of the posterior, so judge them on held-out rows."
        )
    return [setting, scores, verdict]
