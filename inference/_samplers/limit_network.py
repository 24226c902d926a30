"""A network's limit GP at its training rows, in the form of a network, for NUTS to sample."""

from collections.abc import Mapping
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from ...models._arrays import Array
from ...models._networks.base import Network, Weights
from ...models._networks.parts.random_kernel import JITTER
from ...models._priors import ScalePrior, Weight
from ...models._tensor.blocks import LinearBlock
from .runner import Problem

MAX_ROWS = 500
"""Each gradient factorises the kernel matrix, and a fit takes tens of thousands."""


class LimitNetwork(Network):
    """`f = L w`, where `L` is the Cholesky factor of the kernel matrix under the drawn scales."""

    network: Network
    num_rows: int = eqx.field(static=True)

    widths = ()
    linear = "white"

    def weights(self, num_columns: int) -> dict[str, Weight]:
        return {"white": Weight((self.num_rows,))} | self.network.scale_weights(num_columns)

    def linear_block(self, weights: Weights, x: Array) -> LinearBlock:
        matrix = self.covariance(x, x)
        jitter = JITTER * matrix.diagonal().mean() + 1e-300
        return LinearBlock((jnp.linalg.cholesky(matrix + jitter * np.eye(len(x))).T,))

    def covariance(self, x1: Array, x2: Array) -> Array:
        return self.network.kernel_matrix(x1, x2)

    @property
    def inferred_scales(self) -> dict[str, ScalePrior]:
        return self.network.inferred_scales

    def with_scales(self, values: Mapping[str, Array]) -> Self:
        return eqx.tree_at(lambda own: own.network, self, self.network.with_scales(values))

    @property
    def has_label_leg(self) -> bool:
        return self.network.has_label_leg

    @property
    def width_label(self) -> str:
        return "the limit"

    def floats_per_row(self, num_columns: int) -> int:
        return 4 * self.num_rows


def limit_problem(problem: Problem) -> Problem:
    model, x, y = problem
    limit = LimitNetwork(model, len(x), likelihood=model.likelihood, num_outputs=model.num_outputs)
    return Problem(limit, x, y)


def require_few_rows(num_rows: int, what: str) -> None:
    if num_rows > MAX_ROWS:
        raise ValueError(
            f"{what} takes at most {MAX_ROWS} rows, but got {num_rows:,}. Use fewer rows, or "
            "normal noise with a number for each scale, as `fit_hyperparameters` gives."
        )
