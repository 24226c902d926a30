"""Matplotlib figures of tngp's results. Each function returns a new `Figure`."""

from ._comparison import plot_elbo, plot_errors, plot_evidence, plot_gap
from ._limit import plot_distance, plot_kernels, plot_qq
from ._posteriors import plot_posteriors
from ._spectra import plot_spectra
from ._table.explanation import plot_effects, plot_importance, plot_interactions
from ._table.held_out import plot_calibration, plot_residuals, plot_survival
from ._table.widths import plot_widths

__all__ = [
    "plot_calibration",
    "plot_distance",
    "plot_effects",
    "plot_elbo",
    "plot_errors",
    "plot_evidence",
    "plot_gap",
    "plot_importance",
    "plot_interactions",
    "plot_kernels",
    "plot_posteriors",
    "plot_qq",
    "plot_residuals",
    "plot_spectra",
    "plot_survival",
    "plot_widths",
]
