"""Array plumbing: one body of mathematics runs on NumPy and on JAX.

NumPy serves whatever needs no gradient, since it needs no compilation. Inside the package, rows
run along the *last* axis, so that elementwise work has long inner loops, and any leading axes
(chains, draws) broadcast.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

Array = Any
"""A NumPy array, a JAX array or a tracer."""


class Frozen(eqx.Module):
    """An immutable pytree whose methods are plain ones.

    Equinox wraps each method on every access, which costs more than a small contraction.
    """

    __getattribute__ = object.__getattribute__


def namespace(*arrays: object) -> Any:
    """Return `jax.numpy` if any argument is a JAX array, and `numpy` otherwise."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


@contextlib.contextmanager
def exact_products() -> Iterator[None]:
    """Matrix products keep all of float32's digits. By default, a GPU rounds them to three."""
    is_cpu = jax.default_backend() == "cpu"  # There the setting would only cause compilations.
    with contextlib.nullcontext() if is_cpu else jax.default_matmul_precision("highest"):
        yield


def is_traced(*trees: object) -> bool:
    """Say whether any leaf is a tracer, whose value cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))  # pyright: ignore


def call_jax(function: Callable[[Array], Array], argument: Array) -> Array:
    """Call a user's JAX function, and answer in the argument's own kind of array."""
    if isinstance(argument, jax.Array):
        return function(argument)
    with jax.ensure_compile_time_eval():
        return np.array(function(jnp.asarray(np.array(argument))), dtype=float)


def pad_axis(array: Array, axis: int, size: int) -> Array:
    """Append zeros along `axis` until it has `size` entries."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return namespace(array).pad(array, widths) if size > array.shape[axis] else array


def row_products(first: Array, second: Array) -> Array:
    """Each row's Kronecker product: `(..., p, rows), (..., q, rows) -> (..., p * q, rows)`."""
    product = first[..., :, None, :] * second[..., None, :, :]
    return product.reshape(*product.shape[:-3], -1, product.shape[-1])


def inner(first: Array, second: Array | None) -> Array:
    """Inner products between all pairs of rows, or of each row with itself if `second` is None."""
    return (first * first).sum(-2) if second is None else first.mT @ second


def pairings(matrix: np.ndarray) -> np.ndarray:
    """The three products of a covariance over the pairings of four points, `(..., 3)`."""
    return matrix[..., 0, [1, 2, 3]] * matrix[..., [2, 1, 1], [3, 3, 2]]
