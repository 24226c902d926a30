"""How a table's width was chosen, in words and as a figure."""

import numpy as np
from matplotlib.figure import Figure

from ..inference._tabular.finite.average import AveragedTablePosterior
from ..inference._tabular.posterior import TablePosterior
from ._style import COLOURS, LIMIT, grid, width_axis


def plot_widths(posterior: TablePosterior) -> Figure:
    """Each tried width's errors over the limit's, on rows that neither saw.

    Bars are two standard errors. The best width was judged on more rows if it led at first.
    """
    if not getattr(posterior, "widths", ()):
        raise ValueError("plot_widths takes a table's posterior, for which widths were tried.")
    figure, ((panel,),) = grid(1, 1, (4.6, 3.2))
    for is_averaged, label in enumerate(("the chain", "its average with the limit")):
        if tried := [each[:3] for each in posterior.widths if each.is_averaged == is_averaged]:
            widths, gains, errors = np.transpose(tried)
            middle, ends = _ratio(gains), _ratio(gains + np.outer([-2, 2], errors))
            style = {"fmt": "o-", "color": COLOURS[is_averaged], "capsize": 3, "label": label}
            panel.errorbar(widths, middle, abs(ends - middle), **style)
    panel.axhline(1, color=LIMIT, ls="--", lw=1, label="the limit GP")
    width_axis(panel, np.unique([each.width for each in posterior.widths]))
    is_far = max(_ratio(each.gain) for each in posterior.widths) > 10
    panel.set(yscale="log" if is_far else "linear", ylabel="errors, over the limit's")
    panel.legend(frameon=False)
    return figure


def width_sentence(posterior: TablePosterior) -> str:
    """What was chosen and by what margin. It is empty if no width was tried."""
    if not posterior.widths:
        return ""
    if posterior._table.num_sharded:
        bonds = ", ".join(str(tried.width) for tried in posterior.widths)
        return (
            f"The limit GP is not served for rows in shards, so a sample chose among bonds {bonds}."
        )
    is_averaged = isinstance(posterior, AveragedTablePosterior)
    fitting = [
        t for t in posterior.widths if posterior.method == "gp" or t.is_averaged == is_averaged
    ]
    best = max(fitting, key=lambda tried: (tried.num_rows, tried.gain))
    name = f"bond {best.width}" + " averaged with the limit" * best.is_averaged
    ratio = _ratio(best.gain)
    margin = f"{ratio:.3g} ± {ratio * best.error / 2:.2g}"
    found = (
        f"on {best.num_rows:,} rows that neither saw, its errors were {margin} times the limit's"
    )
    if posterior.method != "gp":
        return f"{name.capitalize()} was chosen over the limit GP: {found}."
    tie = ", which counts as a tie" * bool(ratio < 1)
    return f"The limit GP was kept over the best other, {name}: {found}{tie}."


def _ratio(gain: np.ndarray | float) -> np.ndarray:
    """The score falls by twice the log of a factor on all errors."""
    return np.exp(np.clip(-gain / 2, -100, 100))
