"""Figures of a comparison between finite posteriors and the GP's."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..inference import Comparison, Posterior
from ..inference._limit.study import Units
from ._style import COLOURS, LIMIT, grid, width_axis


def plot_posteriors(comparison: Comparison) -> Figure:
    """Each posterior's band over the GP's; for several columns, predicted against observed."""
    return posteriors_figure(comparison, Units())


def plot_elbo(*posteriors: Posterior) -> Figure:
    """Each SVI fit's ELBO against the step. The axis leaves out the first steep climb."""
    traces = [p.diagnostics.elbo for p in posteriors if p.diagnostics.elbo is not None]
    if not traces or len(traces) < len(posteriors):
        raise ValueError('plot_elbo takes one or more posteriors of method="svi".')
    figure, axes = grid(1, len(traces))
    for panel, trace, posterior in zip(axes[0], traces, posteriors, strict=True):
        verdict = "settled" if posterior.diagnostics.converged else "not settled"
        panel.plot(trace, color=COLOURS[1], lw=0.5)
        panel.set(xlabel="step", ylabel="ELBO", title=f"{posterior.model._width_label}, {verdict}")
        lowest, highest = np.nanquantile(trace, [0.02, 1])
        if lowest < highest:
            panel.set_ylim(lowest, highest + (highest - lowest) / 10)
    return figure


def posteriors_figure(comparison: Comparison, units: Units) -> Figure:
    methods = list(dict.fromkeys(fit.method for fit in comparison.fits))
    widths = sorted({fit.width for fit in comparison.fits})
    figure, axes = grid(len(methods), len(widths), sharex=True, sharey=True)
    is_curve = comparison.x_test.shape[1] == 1
    draw = _band if is_curve else _against_observed
    for fit in comparison.fits:
        row = methods.index(fit.method)
        panel = axes[row, widths.index(fit.width)]
        draw(panel, comparison, comparison.gp, units, LIMIT, "exact GP")
        draw(panel, comparison, fit.posterior, units, COLOURS[row], "network")
        flag = "" if fit.converged else " (not converged)"
        panel.set_title(f"{fit.method}, width {fit.width}{flag}", fontsize=11)
        if is_curve:
            x = units.column_shift + units.column_scale * comparison.gp._x[:, 0]
            panel.plot(x, comparison.gp._y + units.target_shift, "k.", ms=5)
    across = "GP mean of" if comparison.y_test is None else "observed"
    for panel in axes[-1]:
        panel.set_xlabel(units.column if is_curve else f"{across} {units.target}", parse_math=False)
    for panel in axes[:, 0]:
        panel.set_ylabel(units.target if is_curve else "predicted", parse_math=False)
        panel.legend(frameon=False, fontsize=9)
    return figure


def _band(
    panel: Any, comparison: Comparison, posterior: Posterior, units: Units, colour: str, label: str
) -> None:
    known = np.concatenate([comparison.x_test, posterior._x])
    x = np.linspace(known.min(), known.max(), 120)
    prediction = posterior.predict(x)
    mean, std = prediction.mean + units.target_shift, prediction.std
    x = units.column_shift + units.column_scale * x
    panel.plot(x, mean, color=colour, ls="--" if colour == LIMIT else "-", label=label)
    panel.fill_between(x, mean - 2 * std, mean + 2 * std, color=colour, alpha=0.22, lw=0)


def _against_observed(
    panel: Any, comparison: Comparison, posterior: Posterior, units: Units, colour: str, label: str
) -> None:
    y = comparison.y_test
    y = (comparison.gp.predict(comparison.x_test).mean if y is None else y) + units.target_shift
    prediction = posterior.predict(comparison.x_test)
    style = {"lw": 3, "alpha": 0.3, "ms": 5} if colour == LIMIT else {"lw": 0.8, "ms": 2.5}
    mean = prediction.mean + units.target_shift
    panel.errorbar(y, mean, 2 * prediction.std, fmt="o", color=colour, label=label, **style)
    panel.plot([y.min(), y.max()], [y.min(), y.max()], color="0.7", lw=0.8, zorder=0)


def plot_gap(comparison: Comparison) -> Figure:
    """The gap to the GP, and the ratio of the bands, against width."""
    figure, ((gap, ratio),) = grid(1, 2, size=(5.0, 3.3))
    for colour, method in zip(
        COLOURS, dict.fromkeys(f.method for f in comparison.fits), strict=False
    ):
        fits = sorted((f for f in comparison.fits if f.method == method), key=lambda f: f.width)
        widths, errors = [f.width for f in fits], [2 * f.mean_gap_error for f in fits]
        style = {"color": colour, "marker": "o", "label": method}
        gap.errorbar(widths, [f.mean_gap for f in fits], errors, capsize=3, **style)
        floors = [f.mean_gap_floor for f in fits]
        gap.plot(widths, floors, ":", color=colour, label=f"{method}: noise floor")
        ratio.plot(widths, [f.std_ratio for f in fits], **style)
    theory = sorted({(f.width, f.first_order_gap) for f in comparison.fits if f.first_order_gap})
    if theory:
        gap.plot(*np.transpose(theory), "x--", color=LIMIT, lw=1, label="first-order theory")
    gap.set(yscale="log", ylabel="|mean - GP mean| / GP std")
    ratio.axhline(1, color=LIMIT, ls="--", lw=1, label="exact GP")
    ratio.set(ylabel="std / GP std")
    for panel in (gap, ratio):
        width_axis(panel, [fit.width for fit in comparison.fits])
        panel.legend(frameon=False, fontsize=8)
    return figure
