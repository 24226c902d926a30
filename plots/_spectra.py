"""The figure of a fitted chain's bond spectra."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..inference import Posterior
from ._style import COLOURS, grid

_MAX_PANELS = 12
_ROUNDING = 1e-12


def plot_spectra(posterior: Posterior) -> Figure:
    """Each bond's singular values over its largest: the posterior median, with a 90% band.

    Values that are 0 by the chain's shape are left out. A long chain shows 12 evenly spread bonds.
    """
    spectra = posterior.bond_spectra()
    if not spectra:
        raise ValueError("A chain of one site has no bond to plot.")
    shown = np.linspace(0, len(spectra) - 1, min(len(spectra), _MAX_PANELS)).round().astype(int)
    columns = min(len(shown), 4)
    figure, axes = grid(math.ceil(len(shown) / columns), columns, sharey=True)
    for panel, bond in zip(axes.flat, shown, strict=False):
        relative = spectra[bond] / spectra[bond][..., :1]
        lower, median, upper = np.quantile(
            relative, [0.05, 0.5, 0.95], axis=(*range(relative.ndim - 1),)
        )
        rank = np.count_nonzero(median > _ROUNDING)
        index = np.arange(1, rank + 1)
        band = {"color": COLOURS[0], "alpha": 0.25, "lw": 0, "label": "90% band"}
        panel.fill_between(index, lower[:rank], upper[:rank], **band)
        panel.plot(index, median[:rank], "o-", color=COLOURS[0], ms=4, label="median")
        panel.set(yscale="log", xlabel="singular value", title=f"sites {bond} and {bond + 1}")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    for panel in axes[:, 0]:
        panel.set_ylabel("size, over the largest")
    for panel in axes.flat[len(shown) :]:
        panel.set_visible(False)
    axes[0, 0].legend(frameon=False, fontsize=9)
    return figure
