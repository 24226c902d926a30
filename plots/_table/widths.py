"""How a table's width was chosen, in words and as a figure."""

import numpy as np
from matplotlib.figure import Figure

from ...inference._tables.finite.stack import StackedTablePosterior
from ...inference._tables.posterior import TablePosterior, TriedWidth
from .._style import COLOURS, LIMIT, grid, width_axis

_APART = 1.06
"""The stack is drawn this far to the right of its chain, so that both bars show."""


def plot_widths(posterior: TablePosterior) -> Figure:
    """The errors of the chain, and of its stack with the limit, over the limit's.

    They are on rows that neither saw, and the bars are two standard errors.
    """
    if not getattr(posterior, "widths", ()):
        raise ValueError("plot_widths takes a table's posterior, for which widths were tried.")
    figure, ((panel,),) = grid(1, 1, (4.6, 3.2))
    for is_averaged, label in enumerate(("the chain", "its stack with the limit")):
        if tried := [each[:3] for each in posterior.widths if each.is_averaged == is_averaged]:
            widths, gains, errors = np.transpose(tried)
            middle = _ratio(gains)
            ends = _ratio(gains + np.outer([-2, 2], errors))
            style = {"fmt": "o-", "color": COLOURS[is_averaged], "capsize": 3, "label": label}
            panel.errorbar(widths * _APART**is_averaged, middle, abs(ends - middle), **style)
    panel.axhline(1, color=LIMIT, ls="--", lw=1, label="the limit GP")
    widths = np.unique([each.width for each in posterior.widths])
    width_axis(panel, widths)
    is_far = max(_ratio(each.gain) for each in posterior.widths) > 10
    panel.set(yscale="log" if is_far else "linear", ylabel="errors, over the limit's")
    panel.set_xlim(widths[0] / 1.5, widths[-1] * 1.5)
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
    return figure


def width_sentence(posterior: TablePosterior) -> str:
    """What was tried and what it gained. It is empty if no width was tried."""
    if not posterior.widths:
        return ""
    tried = _deciding(posterior)
    name = f"bond {tried.width}"
    ratio = _ratio(tried.gain)
    if tried.is_averaged:
        name += f" stacked with the limit, at a weight of {tried.weight or 0.5:g},"
    margin = f"{ratio:.3g} ± {ratio * tried.error / 2:.2g}"
    found = (
        f"on {tried.num_rows:,} rows that neither saw, its errors were {margin} times the limit's"
    )
    if posterior.table.num_sharded:
        return f"The limit GP is not served for rows in shards. A sample tried {name}: {found}."
    if posterior.method != "gp":
        return f"{name.capitalize()} was chosen over the limit GP: {found}."
    tie = ", which counts as a tie" if ratio < 1 else ""
    return f"The limit GP was kept over {name.rstrip(',')}: {found}{tie}."


def _deciding(posterior: TablePosterior) -> TriedWidth:
    """The figures of what was fitted, or else of the limit's nearest rival."""
    tried = posterior.widths
    if posterior.method != "gp":
        is_stack = isinstance(posterior, StackedTablePosterior)
        tried = [each for each in tried if each.is_averaged == is_stack]
    return max(tried, key=lambda each: (each.num_rows, each.gain))


def _ratio(gain: np.ndarray | float) -> np.ndarray:
    """The score falls by twice the log of a factor on all errors."""
    return np.exp(np.clip(-gain / 2, -100, 100))
