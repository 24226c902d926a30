"""Figures of a comparison against the width, and of SVI's progress."""

import itertools
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..inference import ComparedFit, Comparison, Posterior
from ..inference._limit.comparison import INDISTINGUISHABLE
from ._style import COLOURS, LIMIT, grid, width_axis


def plot_evidence(comparison: Comparison) -> Figure:
    """The log evidence against width, with the GP's at the end. Bars are two errors.

    The widths that the data support are filled. A collapse far below the others is cut off.
    """
    if comparison.evidence is None:
        raise ValueError("plot_evidence needs the evidence. Give compare evidence=True.")
    figure, ((panel,),) = grid(1, 1, size=(5.2, 3.4))
    values, errors = np.transpose(list(comparison.evidence.values()))
    places = np.arange(len(values))
    panel.plot(places[:-1], values[:-1], color=COLOURS[0])
    panel.plot(places[-2:], values[-2:], ":", color=LIMIT)
    for place, width in enumerate(comparison.evidence):
        colour = LIMIT if width == math.inf else COLOURS[0]
        face = colour if width in (comparison.supported_widths or ()) else "white"
        style = {"fmt": "o", "color": colour, "mfc": face, "capsize": 3}
        panel.errorbar(place, values[place], 2 * errors[place], **style)
    labels = ["GP" if width == math.inf else f"{width:,}" for width in comparison.evidence]
    panel.set(xticks=places, xticklabels=labels, xlabel="width", ylabel="log evidence")
    top = np.nanmax(values)
    reach = 2 * max(top - values[-1], top - np.nanmedian(values), 5)
    if np.nanmin(values) < top - reach:
        panel.set_ylim(top - reach, top + reach / 10)
    return figure


def plot_elbo(*posteriors: Posterior) -> Figure:
    """Each SVI fit's ELBO against the step. The axis leaves out the first steep climb."""
    traces = [p.diagnostics.elbo for p in posteriors if p.diagnostics.elbo is not None]
    if not traces or len(traces) < len(posteriors):
        raise ValueError('plot_elbo takes one or more posteriors of method="svi".')
    figure, axes = grid(1, len(traces))
    for panel, trace, posterior in zip(axes[0], traces, posteriors, strict=True):
        verdict = "settled" if posterior.diagnostics.elbo_has_settled else "not settled"
        panel.plot(trace, color=COLOURS[1], lw=0.5)
        panel.set(xlabel="step", ylabel="ELBO", title=f"{posterior.model.width_label}, {verdict}")
        lowest, highest = np.nanquantile(trace, [0.02, 1])
        if lowest < highest:
            panel.set_ylim(lowest, highest + (highest - lowest) / 10)
    return figure


def plot_errors(comparison: Comparison) -> Figure:
    """The held-out RMSE and negative log density against width, beside the GP's.

    Bars are two standard errors of the difference from the GP, over rows.
    """
    if comparison.y_test is None:
        raise ValueError("plot_errors needs the held-out rows' targets. Give compare a y_test.")
    figure, ((error, density),) = grid(1, 2, size=(5.2, 3.4))
    for fits, colour in zip(comparison.series(), itertools.cycle(COLOURS)):
        widths = [fit.width for fit in fits]
        label = " and ".join({f.method: 0 for f in fits})
        style = {"color": colour, "marker": "o", "ms": 4, "label": label}
        error.plot(widths, [fit.rmse for fit in fits], **style)
        bars = [2 * comparison.margin(fit).error for fit in fits]
        density.errorbar(widths, [fit.nll for fit in fits], bars, capsize=3, **style)
    for panel, name, label in ((error, "rmse", "RMSE"), (density, "nll", "negative log density")):
        panel.axhline(comparison.gp_figures[name], color=LIMIT, ls="--", lw=1, label="GP")
        width_axis(panel, [fit.width for fit in comparison.fits])
        panel.set_ylabel(label)
    error.set_ylim(bottom=0)
    error.legend(frameon=False, fontsize=8)
    return figure


def plot_gap(comparison: Comparison, *others: Comparison) -> Figure:
    """The gap to the GP, and the ratio of the bands, against width; for one or more networks.

    Bars are two Monte Carlo errors. A gap within Monte Carlo noise is a hollow triangle.
    """
    figure, ((gap, ratio),) = grid(1, 2, size=(5.2, 4.3))
    comparisons = (comparison, *others)
    colours = itertools.cycle(COLOURS)
    for each in comparisons:
        for fits in each.series():
            methods = " and ".join(dict.fromkeys(fit.method for fit in fits))
            label = type(each.gp.model).__name__ if others else methods
            colour = next(colours)
            if (slope := each.slope) and fits == each.main_series():
                label += f": slope {slope.value:.2f} ± {slope.error:.2f}"
            _draw_gaps(gap, fits, colour, label)
            ratios = [fit.std_ratio for fit in fits]
            ratio.plot(
                [f.width for f in fits], ratios, "o-", color=colour, label=label.split(":")[0]
            )
    for each in comparisons:
        _draw_theory(gap, each)
    gap.plot([], [], ":", color=LIMIT, lw=1, label="Monte Carlo floor")
    if not all(fit.distinguishable for each in comparisons for fit in each.fits):
        gap.plot([], [], "v", color=LIMIT, mfc="white", label=INDISTINGUISHABLE)
    gap.set(yscale="log", ylabel="|mean - GP mean| / GP std")
    ratio.axhline(1, color=LIMIT, ls="--", lw=1, label="GP")
    ratio.set(ylabel="std / GP std")
    for panel in (gap, ratio):
        width_axis(panel, [fit.width for each in comparisons for fit in each.fits])
        handles, labels = panel.get_legend_handles_labels()
        once = dict(zip(labels, handles, strict=True))
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.28), "ncols": 2}
        panel.legend(once.values(), once, frameon=False, fontsize=8, **place)
    return figure


def _draw_gaps(panel: Any, fits: list[ComparedFit], colour: str, label: str) -> None:
    figures = [(f.width, f.mean_gap, 2 * f.mean_gap_error, f.mean_gap_floor) for f in fits]
    widths, gaps, errors, floors = np.transpose(figures)
    clear = np.array([fit.distinguishable for fit in fits])
    style = {"color": colour, "marker": "o", "ms": 4, "capsize": 3, "label": label}
    panel.errorbar(widths, gaps, errors, **style)
    panel.plot(widths[~clear], gaps[~clear], "v", color=colour, mfc="white", ms=9, zorder=3)
    panel.plot(widths, floors, ":", color=colour, lw=1)


def _draw_theory(panel: Any, comparison: Comparison) -> None:
    """The predicted slope through the widest clear gap, and the first-order gaps."""
    if (fits := comparison.fits_on_slope()) and (power := comparison.predicted_slope):
        widths = np.array([fits[0].width, fits[-1].width])
        line = fits[-1].mean_gap * (widths / widths[-1]) ** float(power)
        panel.plot(widths, line, "--", color=LIMIT, lw=1, label=f"predicted slope {power:g}")
    if theory := {(f.width, f.first_order_gap) for f in comparison.fits if f.first_order_gap}:
        points = np.transpose(sorted(theory))
        panel.plot(*points, "x", color=LIMIT, zorder=3, label="first-order theory")
