"""The figures of `tngp fit`'s report. A table's text is never read as mathematics."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.stats
from matplotlib.figure import Figure

from ..inference._tabular.validation import Effect, HeldOut
from ._style import COLOURS, LIMIT, grid


def plot_calibration(held: HeldOut) -> Figure:
    """Observed against nominal coverage, with the band that chance allows."""
    figure, axes = grid(1, 1, (4.2, 3.6))
    panel, count, levels = axes[0, 0], len(held.y), np.linspace(0.01, 0.995, 100)
    band = np.array(scipy.stats.binom.interval(0.95, count, levels)) / count
    panel.fill_between(levels, *band, color=LIMIT, alpha=0.15, lw=0, label="range of chance")
    panel.plot([0, 1], [0, 1], "--", color=LIMIT, lw=1)
    panel.plot(
        held.coverage.keys(), held.coverage.values(), "o-", color=COLOURS[0], label="observed"
    )
    panel.set(xlabel="the interval's level", ylabel="share of held-out rows inside")
    panel.legend(frameon=False)
    return figure


def plot_residuals(held: HeldOut, target: str) -> Figure:
    """Observed against predicted, the standardised residuals, and their quantiles."""
    figure, axes = grid(1, 3)
    first, second, third = axes[0]
    z = (held.y - held.mean) / held.std
    dots = {"s": 10, "color": COLOURS[0], "alpha": max(0.15, min(0.8, 100 / len(z))), "lw": 0}
    first.scatter(held.mean, held.y, **dots)
    first.axline((held.y.mean(),) * 2, slope=1, color=LIMIT, ls="--", lw=1)
    first.set_ylabel(_label(target), parse_math=False)
    second.scatter(held.mean, z, **dots)
    second.axhline(0, color=LIMIT, ls="--", lw=1)
    second.set_ylabel("residual / std")
    third.scatter(scipy.stats.norm.ppf((np.arange(len(z)) + 0.5) / len(z)), np.sort(z), **dots)
    third.axline((0, 0), slope=1, color=LIMIT, ls="--", lw=1)
    third.set(xlabel="normal quantile", ylabel="residual / std")
    for panel in (first, second):
        panel.set_xlabel("predicted")
    return figure


def plot_effects(effects: Sequence[Effect], target: str) -> Figure:
    """Each column's partial dependence with its 90% band, on one vertical scale."""
    columns = min(len(effects), 3)
    figure, axes = grid(math.ceil(len(effects) / columns), columns, sharey=True)
    for panel, (column, values, draws) in zip(axes.flat, effects, strict=False):
        lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
        if column.categories:
            panel.vlines(values, lower, upper, color=COLOURS[0], alpha=0.4, lw=5)
            panel.plot(values, draws.mean(0), "o", color=COLOURS[0], ms=4)
            labels = [_label(label, 14) for label in column.categories]
            crowded = len(labels) * max(map(len, labels)) > 32
            size = min(10, 180 / len(labels))
            panel.set_xticks(values, labels, parse_math=False, rotation=90 * crowded, size=size)
            panel.set_xlim(-0.5, len(labels) - 0.5)
        else:
            panel.fill_between(values, lower, upper, color=COLOURS[0], alpha=0.25, lw=0)
            panel.plot(values, draws.mean(0), color=COLOURS[0])
        panel.set_xlabel(_label(column.name), parse_math=False)
    for panel in axes[:, 0]:
        panel.set_ylabel(_label(target), parse_math=False)
    for panel in axes.flat[len(effects) :]:
        panel.set_visible(False)
    return figure


def _label(text: str, length: int = 32) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
