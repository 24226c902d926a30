"""Figures of a prior's distance from its limit GP."""

import numpy as np
import scipy.special
from matplotlib import colormaps
from matplotlib.figure import Figure

from ..inference import LimitCheck
from ._style import COLOURS, LIMIT, grid, width_axis


def plot_qq(check: LimitCheck) -> Figure:
    """Q-Q plots at each width: of the middle row's value, and of the norms of whole draws."""
    figure, (panels,) = grid(1, 2, size=(5.0, 3.6))
    colours = colormaps["viridis"](np.linspace(0.85, 0, len(check.widths)))
    for column, (panel, title) in enumerate(
        zip(panels, ("one point", "all points jointly"), strict=True)
    ):
        for colour, each in zip(colours, check.widths, strict=True):
            values = np.sort(each.kept_draws[:, column])
            normal = scipy.special.ndtri((np.arange(len(values)) + 0.5) / len(values))
            label = "GP draws" if each.width is None else f"width {each.width:,}"
            panel.plot(normal, values, color=colour, label=label)
        panel.axline((0, 0), slope=1, color=LIMIT, ls="--", lw=1, label="GP")
        panel.set(title=title, xlabel="normal quantile", ylim=(-6, 6))
    panels[0].set_ylabel("f / prior std")
    panels[1].set_ylabel("normal score of the whitened norm")
    panels[0].legend(frameon=False, fontsize=8)
    return figure


def plot_kernels(check: LimitCheck) -> Figure:
    """The widest network's empirical covariance, the limit kernel, and their difference."""
    figure, (panels,) = grid(1, 3, size=(3.5, 2.9))
    empirical = check.widths[-1].covariance
    limit = check.kernel
    shared = {"vmin": min(empirical.min(), limit.min()), "vmax": max(empirical.max(), limit.max())}
    largest = np.abs(empirical - limit).max()
    images = (
        ("empirical", empirical, shared),
        ("limit kernel", limit, shared),
        ("difference", empirical - limit, {"vmin": -largest, "vmax": largest, "cmap": "RdBu_r"}),
    )
    for panel, (title, matrix, style) in zip(panels, images, strict=True):
        figure.colorbar(panel.imshow(matrix, **style), ax=panel, label="covariance")
        panel.set(title=title, xlabel="row", ylabel="row")
    return figure


def plot_distance(check: LimitCheck) -> Figure:
    """Distance from the GP against width, on log axes, with the slope that theory predicts.

    Bars are two Monte Carlo errors. An estimate within them of zero is drawn as an upper bound.
    """
    if check.widths[0].width is None:
        raise ValueError("plot_distance needs the check of a network, not of a kernel.")
    figure, (panels,) = grid(1, 2, size=(5.0, 3.6))
    widths = np.array([each.width for each in check.widths])
    kurtosis = np.array([each.kurtosis for each in check.widths]) - [3, 0]
    joint = np.array([each.joint_excess for each in check.widths])
    for panel, (values, errors) in zip(panels, (kurtosis.T, joint.T), strict=True):
        clear = values > 2 * errors
        style = {"color": COLOURS[0], "label": "sampled"}
        if clear.any():
            panel.errorbar(widths[clear], values[clear], 2 * errors[clear], fmt="o", **style)
        if clear.any() and check.convergence_order:
            line = values[clear][-1] * (widths / widths[clear][-1]) ** -float(
                check.convergence_order
            )
            panel.plot(
                widths, line, "--", color=LIMIT, lw=1, label=f"slope -{check.convergence_order}"
            )
        if not clear.all():
            bounds = (np.maximum(values, 0) + 2 * errors)[~clear]
            panel.plot(
                widths[~clear], bounds, "v", color=COLOURS[0], mfc="none", label="upper bound"
            )
        panel.set_yscale("log")
        width_axis(panel, widths)
    exact = np.array([each.exact_kurtosis for each in check.widths], float) - 3
    if (exact > 0).all():
        panels[0].plot(widths, exact, color=COLOURS[1], label="exact")
    for panel, label in zip(panels, ("excess kurtosis", "joint excess"), strict=True):
        panel.set_ylabel(label)
        panel.legend(frameon=False, fontsize=8)
    return figure
