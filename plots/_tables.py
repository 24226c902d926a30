"""Results as rows of text, for the terminal and the reports alike."""

from ..inference import Comparison

Table = list[list[str]]


def number(value: float | None, form: str = ".3g") -> str:
    return "-" if value is None else format(value, form)


def comparison_table(comparison: Comparison) -> Table:
    gp = comparison.summary()["gp"]
    header = ["method", "width", "mean gap", "std ratio", "RMSE", "NLL", "R-hat", "ESS"]
    rows = [
        [*header, "divergences", "converged", "seconds"],
        ["gp", "limit", "-", "-", number(gp["rmse"], "#.4g"), number(gp["nll"], ".3f"), *"-----"],
    ]
    for fit in comparison.fits:
        gap = f"{fit.mean_gap:.3f} ± {fit.mean_gap_error:.3f}"
        accuracy = [f"{fit.std_ratio:.2f}", number(fit.rmse, "#.4g"), number(fit.nll, ".3f")]
        mixing = [number(fit.rhat, ".3f"), number(fit.ess, ".0f"), number(fit.divergences, "d")]
        ending = ["yes" if fit.converged else "NO", f"{fit.seconds:.1f}"]
        rows.append([fit.method, str(fit.width), gap, *accuracy, *mixing, *ending])
    return rows
