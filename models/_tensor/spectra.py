"""The singular values across each bond of an open chain, which no gauge changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def bond_spectra(cores: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The full tensor's singular values when it is cut at each inner bond, `(..., bond)`.

    Cores have shape `(..., left, features, right)`. The part to either side of a bond enters only
    through the triangular factor of its QR decomposition, so the tensor is never formed.
    """
    lefts = _triangles(cores[:-1])
    rights = _triangles([core.swapaxes(-3, -1) for core in cores[:0:-1]])[::-1]
    spectra = []
    for left, right in zip(lefts, rights, strict=True):
        values = np.linalg.svd(left @ right.mT, compute_uv=False)
        beyond_rank = np.zeros((*values.shape[:-1], left.shape[-1] - values.shape[-1]))
        spectra.append(np.concatenate([values, beyond_rank], axis=-1))
    return spectra


def _triangles(cores: Sequence[np.ndarray]) -> list[np.ndarray]:
    """`R` for the product of the first core, of the first two, and so on."""
    triangles: list[Any] = [np.ones((1, 1))]
    for core in cores:
        batch = core.shape[:-3]
        bond = core.shape[-1]
        joined = triangles[-1] @ core.reshape(*core.shape[:-2], -1)
        triangles.append(np.linalg.qr(joined.reshape(*batch, -1, bond), mode="r"))
    return triangles[1:]
