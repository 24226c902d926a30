"""Matplotlib figures of tngp's results. Each function returns a new `Figure`."""

from ._comparison import plot_elbo, plot_gap, plot_posteriors
from ._limit import plot_distance, plot_kernels, plot_qq
from ._spectra import plot_spectra

__all__ = [
    "plot_distance",
    "plot_elbo",
    "plot_gap",
    "plot_kernels",
    "plot_posteriors",
    "plot_qq",
    "plot_spectra",
]
