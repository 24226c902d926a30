"""The features of the kernel's linear part: a number's position, or a category's indicators."""

from typing import NamedTuple, Self

import numpy as np

from .axes import MASS, Axes
from .definition import capped


class LinearFeatures(NamedTuple):
    """Each array has an entry for each feature."""

    sites: np.ndarray
    levels: np.ndarray
    """The category that it indicates, or NaN if it is a position."""
    means: np.ndarray
    """Over its column. A missing value gets this."""

    @classmethod
    def of(cls, axes: Axes, chosen: np.ndarray, positions: np.ndarray) -> Self:
        """Those of the `chosen` sites that are not 0 at all of these `positions`."""
        numeric = np.flatnonzero(chosen & ~axes.categorical)
        sites = np.flatnonzero(chosen & axes.categorical)
        probes = axes.probes.T[sites]
        count = len(chosen)
        codes = np.c_[probes, np.where(np.isnan(positions[sites]), probes[:, :1], positions[sites])]
        keys, places = np.unique(codes.astype(int) * count + sites[:, None], return_inverse=True)
        of_probes = places.reshape(codes.shape)[:, : len(MASS)].ravel()
        return cls(
            np.r_[numeric, keys % count],
            np.r_[np.full(len(numeric), np.nan), keys // count],
            np.r_[
                np.zeros(len(numeric)), np.bincount(of_probes, np.tile(MASS, len(sites)), len(keys))
            ],
        )

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """`(features, rows)`, from `(sites, rows)`."""
        own = positions[self.sites]
        levels = self.levels[:, None]
        known = np.where(np.isnan(levels), capped(own), own == levels)
        return np.where(np.isnan(own), self.means[:, None], known)


def squared_norms(axes: Axes, positions: np.ndarray) -> np.ndarray:
    """Of each site's features, `(sites, rows)`."""
    norms = np.where(axes.categorical[:, None], 1.0, np.nan_to_num(capped(positions)) ** 2)
    for site in np.flatnonzero(axes.categorical & np.isnan(positions).any(1)):
        masses = np.bincount(np.unique(axes.probes[:, site], return_inverse=True)[1], MASS)
        norms[site, np.isnan(positions[site])] = masses @ masses
    return norms
