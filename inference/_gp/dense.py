"""The exact GP on one block of rows, given its kernel matrix and a normal observation of each."""

import numpy as np

from ...models._likelihoods.forms import Normals
from .._runtime.cholesky import square_factor
from .._runtime.linalg import ROUNDING, whitener
from .._runtime.tasks import raise_if_cancelled
from .left_out import leave_out


class DenseSolver:
    """A `solve` for `propagate`, which keeps its last factors."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix
        self._jitter = ROUNDING * len(matrix)
        self._factors: list[tuple[np.ndarray, np.ndarray]] = []

    def __call__(self, pseudo: Normals) -> Normals:
        """The function at each row, given the other rows' pseudo-observations."""
        raise_if_cancelled()
        nugget = self._jitter * self.matrix.diagonal()
        found = []
        self._factors = []
        for targets, variances in zip(*pseudo, strict=True):
            covariance = self.matrix.copy()
            covariance.flat[:: len(targets) + 1] += variances + nugget
            inverse = whitener(covariance)
            whitened = inverse @ targets
            precision = np.vecdot(inverse.T, inverse.T)
            own = leave_out(Normals(targets, variances), whitened @ inverse, precision)
            found.append((own.means, np.maximum(own.variances, nugget + 1e-300)))
            self._factors.append((inverse, whitened))
        return Normals(*np.swapaxes(found, 0, 1))

    def log_marginal_likelihood(self) -> float:
        """`log p` of the last pseudo-observations (Eq. 4)."""
        return sum(
            float(np.log(inverse.diagonal()).sum() - (whitened**2 + np.log(2 * np.pi)).sum() / 2)
            for inverse, whitened in self._factors
        )

    def gradient(self) -> np.ndarray:
        """Of that, by the kernel matrix. It uses the factors up."""
        solutions = np.array([whitened @ inverse for inverse, whitened in self._factors])
        gradient = solutions.T @ solutions
        while self._factors:
            gradient -= square_factor(self._factors.pop()[0])
        gradient /= 2
        gradient.flat[:: len(gradient) + 1] *= 1 + self._jitter
        return gradient
