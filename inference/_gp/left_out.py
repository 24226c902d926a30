"""The one formula for a GP at a training row, given all the other rows."""

import numpy as np

from ...models._likelihoods.forms import Normals


def leave_out(observed: Normals, solution: np.ndarray, precision: np.ndarray) -> Normals:
    """The function at each row, without that row's observation (Rasmussen and Williams, Eq. 5.12).

    Args:
        observed: The targets `y`, and the variances of their noise.
        solution: `C^-1 y`, where `C` is the kernel matrix plus that noise.
        precision: The diagonal of `C^-1`.
    """
    means = observed.means - solution / precision
    return Normals(means, np.maximum(1 / precision - observed.variances, 0))
