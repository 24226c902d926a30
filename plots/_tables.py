"""Results as rows of text, for the terminal and the reports alike."""

from ..inference import Comparison, LimitCheck

Table = list[list[str]]


def number(value: float | None, form: str = ".3g") -> str:
    return "-" if value is None else format(value, form)


def comparison_table(comparison: Comparison) -> Table:
    gp = comparison.summary()["gp"]
    header = [
        "method",
        "width",
        "mean gap",
        "first order",
        "std ratio",
        "RMSE",
        "NLL",
        "R-hat",
        "ESS",
    ]
    rows = [
        [*header, "divergences", "converged", "seconds"],
        ["gp", "limit", *"---", number(gp["rmse"], "#.4g"), number(gp["nll"], ".3f"), *"-----"],
    ]
    for fit in comparison.fits:
        gap = f"{fit.mean_gap:.3f} ± {fit.mean_gap_error:.3f}"
        accuracy = [f"{fit.std_ratio:.2f}", number(fit.rmse, "#.4g"), number(fit.nll, ".3f")]
        mixing = [number(fit.rhat, ".3f"), number(fit.ess, ".0f"), number(fit.divergences, "d")]
        ending = ["yes" if fit.converged else "NO", f"{fit.seconds:.1f}"]
        theory = number(fit.first_order_gap, ".3f")
        rows.append([fit.method, str(fit.width), gap, theory, *accuracy, *mixing, *ending])
    return rows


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
