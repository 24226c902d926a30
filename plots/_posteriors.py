"""Finite posteriors drawn over their GP's."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..inference import Comparison, Posterior, Prediction, fit
from ..inference._limit.comparison import INDISTINGUISHABLE
from ..inference._limit.study import Units
from ._style import COLOURS, LIMIT, grid


class _Reference(NamedTuple):
    """The GP that a posterior is drawn over, and the rows at which."""

    gp: Posterior
    x_test: np.ndarray
    y_test: np.ndarray | None


def plot_posteriors(comparison: Comparison | Posterior) -> Figure:
    """Each posterior's band over the GP's; for several columns, predicted against observed.

    Args:
        comparison: From `compare`. Or one posterior from `fit`, whose GP is then fitted too.
    """
    if isinstance(comparison, Comparison):
        return posteriors_figure(comparison, Units())
    posterior = comparison
    if not isinstance(posterior, Posterior) or hasattr(posterior, "table"):
        raise ValueError("plot_posteriors takes the result of compare, or a posterior from fit.")
    figure, axes = grid(1, 1, size=(5.2, 3.4))
    gp = posterior
    if posterior.method != "gp":
        exposure, censored, _ = posterior.record
        gp = fit(
            posterior.model,
            posterior.x,
            posterior.y,
            "gp",
            progress=False,
            exposure=exposure,
            censored=censored,
        )
    reference = _Reference(gp, posterior.x, _rates(posterior))
    _draw_over_gp(
        axes[0, 0], reference, None if gp is posterior else posterior, Units(), COLOURS[0]
    )
    flag = "" if posterior.diagnostics.converged else " (not converged)"
    width = "" if gp is posterior else f", {posterior.model.width_label}"
    axes[0, 0].set_title(f"{posterior.method}{width}{flag}", fontsize=11)
    _label_axes(axes, reference, Units())
    return figure


def posteriors_figure(comparison: Comparison, units: Units) -> Figure:
    series = comparison.series()
    widths = sorted({own.width for own in comparison.fits})
    figure, axes = grid(len(series), len(widths), sharex=True, sharey=True)
    reference = _Reference(comparison.gp, comparison.x_test, comparison.y_test)
    for row, (fits, colour) in enumerate(zip(series, itertools.cycle(COLOURS))):
        for own in fits:
            panel = axes[row, widths.index(own.width)]
            _draw_over_gp(panel, reference, own.posterior, units, colour)
            flag = "" if own.converged else " (not converged)"
            flag += "" if own.distinguishable else f"\n{INDISTINGUISHABLE}"
            panel.set_title(f"{own.method}, width {own.width:,}{flag}", fontsize=11)
    _label_axes(axes, reference, units)
    return figure


def _is_curve(reference: _Reference) -> bool:
    return reference.x_test.shape[1] == 1 and len(reference.gp.model.likelihood.contrasts) == 1


def _rates(posterior: Posterior) -> np.ndarray:
    """The training rows' targets, for one unit of any exposure."""
    exposure = posterior.record.exposure
    return posterior.y if exposure is None else posterior.y / exposure


def _predict(posterior: Posterior, x: np.ndarray) -> Prediction:
    return posterior.predict(x, exposure=None if posterior.record.exposure is None else 1)


def _draw_over_gp(
    panel: Any, reference: _Reference, posterior: Posterior | None, units: Units, colour: str
) -> None:
    draw = _band if _is_curve(reference) else _against_observed
    draw(panel, reference, reference.gp, units, LIMIT, "GP ± 2 std")
    if posterior is not None:
        draw(panel, reference, posterior, units, colour, "network ± 2 std")
    if _is_curve(reference):
        x = units.column_shift + units.column_scale * reference.gp.x[:, 0]
        panel.plot(x, _rates(reference.gp) + units.target_shift, "k.", ms=5, label="training rows")


def _label_axes(axes: Any, reference: _Reference, units: Units) -> None:
    is_curve = _is_curve(reference)
    across = "GP mean of" if _against_gp(reference) else "observed"
    for panel in axes[-1]:
        panel.set_xlabel(units.column if is_curve else f"{across} {units.target}", parse_math=False)
    for panel in axes[:, 0]:
        panel.set_ylabel(units.target if is_curve else "predicted", parse_math=False)
        panel.legend(frameon=False, fontsize=8)


def _band(
    panel: Any, reference: _Reference, posterior: Posterior, units: Units, colour: str, label: str
) -> None:
    known = np.concatenate([reference.x_test, posterior.x])
    x = np.linspace(known.min(), known.max(), 120)
    prediction = _predict(posterior, x)
    mean = prediction.mean + units.target_shift
    std = prediction.std
    x = units.column_shift + units.column_scale * x
    panel.plot(x, mean, color=colour, ls="--" if colour == LIMIT else "-", label=label)
    panel.fill_between(x, mean - 2 * std, mean + 2 * std, color=colour, alpha=0.22, lw=0)


def _against_gp(reference: _Reference) -> bool:
    """A probability cannot be set against one observed class."""
    likelihood = reference.gp.model.likelihood
    return reference.y_test is None or (likelihood.is_discrete and not likelihood.parameters())


def _against_observed(
    panel: Any, reference: _Reference, posterior: Posterior, units: Units, colour: str, label: str
) -> None:
    y: Any = (
        _predict(reference.gp, reference.x_test).mean
        if _against_gp(reference)
        else reference.y_test
    )
    y = y.ravel() + units.target_shift
    prediction = _predict(posterior, reference.x_test)
    style = {"lw": 3, "alpha": 0.3, "ms": 5} if colour == LIMIT else {"lw": 0.8, "ms": 2.5}
    mean = prediction.mean.ravel() + units.target_shift
    panel.errorbar(y, mean, 2 * prediction.std.ravel(), fmt="o", color=colour, label=label, **style)
    panel.plot(*[[np.nanmin(y), np.nanmax(y)]] * 2, color="0.7", lw=0.8, zorder=0)
