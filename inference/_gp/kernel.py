"""What the sparse solver needs of a kernel. A table's has it, and so has a network's."""

from typing import Any, NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np

from ...models._networks.base import Network

_TYPICAL_ROWS = 1000
Located = Any
"""Rows in the form that a kernel works on. They have a `num_rows`."""


class Kernel(Protocol):
    @property
    def variance(self) -> float:
        """That of a typical row."""
        ...

    def located(self, x: np.ndarray, sites: np.ndarray) -> Located:
        """Rows, for pairs in which only these sites can be missing."""

    def variances(self, rows: Located) -> np.ndarray: ...

    def between(self, first: Located, second: Located) -> np.ndarray:
        """The kernel between different rows."""
        ...

    def among(self, rows: Located) -> np.ndarray: ...

    def matrix(self, x: np.ndarray) -> np.ndarray:
        """`among`, for rows that are not yet located."""
        ...

    def traced(self, x1: Any, x2: Any) -> Any:
        """`between` in JAX, or the variances at `x2` if `x1` is None."""


class _Located(NamedTuple):
    x: np.ndarray

    @property
    def num_rows(self) -> int:
        return len(self.x)


class NetworkKernel(NamedTuple):
    """A network's limit kernel, as the sparse solver reads a kernel. No value is ever missing."""

    model: Network
    variance: float

    @classmethod
    def of(cls, model: Network, x: np.ndarray) -> Self:
        return cls(model, float(np.median(model.kernel_matrix(x[:_TYPICAL_ROWS], None))))

    def located(self, x: np.ndarray, sites: np.ndarray) -> _Located:
        return _Located(x)

    def traced(self, x1: Any, x2: Any) -> Any:
        first, second = (x2, None) if x1 is None else (x1, jnp.asarray(x2))
        return self.model.kernel_matrix(jnp.array(first), second)

    def variances(self, rows: _Located) -> np.ndarray:
        return self.model.kernel_matrix(rows.x, None)

    def between(self, first: _Located, second: _Located) -> np.ndarray:
        return self.model.kernel_matrix(first.x, second.x)

    def among(self, rows: _Located) -> np.ndarray:
        return self.between(rows, rows)

    def matrix(self, x: np.ndarray) -> np.ndarray:
        return self.among(_Located(x))
