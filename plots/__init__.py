"""Matplotlib figures of tngp's results. Each function returns a new `Figure`."""

from ._comparison import plot_gap, plot_posteriors

__all__ = ["plot_gap", "plot_posteriors"]
