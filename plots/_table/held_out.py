"""Figures of a fit on rows that it has not seen. A table's text is never read as mathematics."""

import numpy as np
import scipy.stats
from matplotlib.figure import Figure

from ...inference._tables.scores.scores import LEVELS, HeldOut
from .._style import COLOURS, LIMIT, grid, short


def plot_calibration(held: HeldOut) -> Figure:
    """What was promised against what happened, with the band that chance allows.

    For numbers that is each interval's coverage, and for classes a reliability diagram.

    Args:
        held: From `tngp.inference.evaluate`.
    """
    figure, axes = grid(1, 1, (4.2, 3.6))
    panel = axes[0, 0]
    levels = np.linspace(0.002, 0.998, 200)
    if held.classes:
        stated, observed, counts = held.reliability()
        count = int(counts.min())
        which = short(held.classes[1], 20) if len(held.classes) == 2 else "the likeliest class"
        labels = f"stated probability of {which}", "share of such rows in it"
    else:
        stated = LEVELS
        observed = [held.coverage(level) for level in LEVELS]
        count = held.means.num_effective
        labels = "the interval's level", "share of rows inside"
    band = np.array(scipy.stats.binom.interval(0.99, count, levels)) / count
    panel.fill_between(levels, *band, color=LIMIT, alpha=0.15, lw=0, label="range of chance")
    panel.plot([0, 1], [0, 1], "--", color=LIMIT, lw=1)
    panel.plot(stated, observed, "o-", color=COLOURS[0], label="observed")
    panel.set_xlabel(labels[0], parse_math=False)
    panel.set_ylabel(labels[1])
    panel.legend(frameon=False)
    return figure


def plot_residuals(held: HeldOut) -> Figure:
    """Observed against predicted, and each error as a normal score of its own distribution.

    Args:
        held: From `tngp.inference.evaluate`, for a numeric target.
    """
    if held.ranks is None:
        raise ValueError("Classes have no residuals. Use plot_calibration, or held.confusion().")
    if held.survival:
        raise ValueError("Censored rows have no residuals. Use plot_survival.")
    figure, ((first, second),) = grid(1, 2, (4.2, 3.4))
    scores = scipy.stats.norm.ppf(held.ranks.clip(1e-6, 1 - 1e-6))
    dots = {"s": 10, "color": COLOURS[0], "alpha": max(0.15, min(0.8, 100 / len(scores))), "lw": 0}
    first.scatter(held.mean, held.y, **dots)
    first.axline((held.y.mean(),) * 2, slope=1, color=LIMIT, ls="--", lw=1)
    first.set_ylabel(f"observed {short(held.target)}", parse_math=False)
    second.axhspan(-1.645, 1.645, color=LIMIT, alpha=0.12, lw=0, label="90% interval")
    second.scatter(held.mean, scores, **dots)
    second.set_ylabel("error, in standard deviations")
    second.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))
    for panel in (first, second):
        panel.set_xlabel(f"predicted {short(held.target)}", parse_math=False)
        panel.locator_params(axis="x", nbins=5)
    return figure


def plot_survival(held: HeldOut) -> Figure:
    """Predicted survival over Kaplan and Meier's estimate, for each third of the predictions.

    Args:
        held: From `tngp.inference.evaluate`, for rows of which some are censored.
    """
    if held.survival is None:
        raise ValueError("plot_survival needs censored rows. Give evaluate their censored.")
    figure, ((panel,),) = grid(1, 1, (6.4, 3.6))
    times, *curves = held.survival
    for third, colour, predicted, observed in zip(
        ("lowest", "middle", "highest"), COLOURS, *curves, strict=False
    ):
        panel.plot(times, predicted, color=colour, label=f"predicted, {third} third")
        panel.step(times, observed, where="post", color=colour, lw=1, ls=":")
    panel.plot([], [], color=LIMIT, lw=1, ls=":", label="Kaplan-Meier")
    panel.set_xlabel(short(held.target), parse_math=False)
    panel.set(ylabel="share above", ylim=(0, 1.02))
    figure.legend(frameon=False, loc="outside right upper", fontsize=9)
    return figure
