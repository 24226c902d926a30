"""What the figures share. They are built without pyplot, so they change no global state."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

LIMIT = "#3b3b3b"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")


def grid(rows: int, columns: int, size: tuple[float, float] = (3.4, 2.8), **kwargs: Any) -> Any:
    """A figure and its `(rows, columns)` axes, each of the given size in inches."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **kwargs)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def short(text: str, length: int = 32) -> str:
    """A user's text on one line, without control characters, and cut to this length."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= length else text[: length - 1] + "…"


def amount(value: float, digits: int = 3) -> str:
    """To so many significant digits, and with an exponent only where it is tiny or huge."""
    rounded = float(f"{value:.{digits}g}")
    if 10 ** (digits - 1) <= abs(rounded) < 1e12:
        return f"{rounded:,.0f}"
    return f"{rounded:.{digits}g}"


def width_axis(panel: Any, widths: Any) -> None:
    """A logarithmic horizontal axis with a tick at each width."""
    panel.set_xscale("log")
    ticks = sorted(set(widths))
    panel.set_xticks(ticks, [f"{width:,}" for width in ticks], rotation=45 * (len(ticks) > 7))
    panel.xaxis.set_minor_locator(NullLocator())
    panel.set_xlabel("width")
