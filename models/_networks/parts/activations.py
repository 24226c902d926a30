"""Activations `a`, and `T_a = E[a(u) a(v)]` for normal `(u, v)`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.scipy.special
import numpy as np
import scipy.linalg
import scipy.special

from ..._arrays import Array, call_jax, namespace
from ..._checks import as_choice

Activation = str | Callable[[Array], Array]


def as_activation(activation: Any) -> Activation:
    """Return a known name or a callable."""
    return activation if callable(activation) else as_choice(activation, "activation", _FUNCTIONS)


def activate(activation: Activation, u: Array) -> Array:
    """Apply the activation elementwise."""
    return _FUNCTIONS[activation](u) if isinstance(activation, str) else call_jax(activation, u)


def expected_product(activation: Activation, p: Array, q: Array, c: Array) -> Array:
    """`E[a(u) a(v)]` where `u, v` have mean 0, variances `p, q` and covariance `c`."""
    if isinstance(activation, str):
        return _EXPECTATIONS[activation](p, q, c)
    return _by_quadrature(activation, p, q, c)


def lift(activation: Activation, kernel: Callable[..., Array], x1: Array, x2: Array) -> Array:
    """The kernel `T_a[kernel]`: a matrix, or its diagonal at `x1` if `x2` is None."""
    p = kernel(x1, None)
    if x2 is None:
        return expected_product(activation, p, p, p)
    return expected_product(activation, p[:, None], kernel(x2, None), kernel(x1, x2))


def even_moments(activation: Activation, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`E[a(u)**2]` and `E[a(u)**4]` at each variance, by quadrature on either side of zero."""
    nodes, weights = scipy.special.roots_sh_legendre(128)
    z = 10 * nodes**2
    weights = np.tile(20 * nodes * weights * np.exp(-z * z / 2) / np.sqrt(2 * np.pi), 2)
    squares = activate(activation, np.sqrt(variance)[:, None] * np.concatenate([z, -z])) ** 2
    return squares @ weights, squares**2 @ weights


def expected_four(activation: Activation, covariance: np.ndarray) -> float:
    """`E[a(u_1) ... a(u_4)]`, on a million Sobol points spread wide enough to weigh the tails."""
    from scipy.stats import qmc  # Slow to import, and seldom needed.

    values, vectors = np.linalg.eigh(covariance)
    z = 1.3 * scipy.special.ndtri(qmc.Sobol(4, rng=0).random_base2(20) + 2.0**-31)
    weights = 1.3**4 * np.exp((1.3**-2 - 1) * (z * z).sum(1) / 2)
    u = z @ (vectors * np.sqrt(np.maximum(values, 0))).T
    return float(np.mean(weights * activate(activation, u).prod(1)))


def _special(u: Array) -> Any:
    return jax.scipy.special if isinstance(u, jax.Array) else scipy.special


def _erf_values(u: Array) -> Array:
    """In float64, XLA vectorises `erfc` but not `erf`, which takes twice as long."""
    if namespace(u) is np or u.dtype != np.float64:
        return _special(u).erf(u)
    linear = abs(u) < 1e-5  # Here the difference would lose more than the next term adds.
    return namespace(u).where(linear, 2 / np.sqrt(np.pi) * u, 1 - _special(u).erfc(u))


def _erf(p: Array, q: Array, c: Array, scale_u: Array = 1.0, scale_v: Array = 1.0) -> Array:
    """`E[erf(u / scale_u) erf(v / scale_v)]`."""
    xp = namespace(c)
    ratio = 2 * c / (xp.sqrt(scale_u**2 + 2 * p) * xp.sqrt(scale_v**2 + 2 * q))
    return 2 / np.pi * xp.arcsin(xp.clip(ratio, -1, 1))


@functools.cache
def _tanh_mixture(num_nodes: int = 8) -> tuple[np.ndarray, np.ndarray]:
    """Scales and weights such that `tanh(u) = sum_i weight_i erf(u / scale_i)`, to 1e-7.

    The scale is `sqrt(2)` times a Kolmogorov variable. This is the Gauss rule for its logarithm,
    found by the Lanczos recurrence on a fine grid.
    """
    edges = np.linspace(-2, 2, 8001)
    grid = (edges[1:] + edges[:-1]) / 2
    vector = np.sqrt(np.abs(np.diff(scipy.special.kolmogorov(np.exp(edges)))))
    previous = 0 * vector
    diagonal = []
    beside = [0.0]
    for _ in range(num_nodes):
        diagonal.append(vector @ (grid * vector))
        following = (grid - diagonal[-1]) * vector - beside[-1] * previous
        beside.append(float(np.linalg.norm(following)))
        previous = vector
        vector = following / beside[-1]
    nodes, vectors = scipy.linalg.eigh_tridiagonal(diagonal, beside[1:-1])
    return np.sqrt(2) * np.exp(nodes), vectors[0] ** 2


def _tanh(p: Array, q: Array, c: Array) -> Array:
    scales, weights = _tanh_mixture()
    pairs = np.stack(np.broadcast_arrays(scales[:, None], scales, np.outer(weights, weights)), -1)
    return _sum_terms(lambda t: t[2] * _erf(p, q, c, t[0], t[1]), pairs.reshape(-1, 3), c)


def _polar(p: Array, q: Array, c: Array) -> tuple[Array, Array, Array, Array]:
    """Both standard deviations, the correlation and its angle, all with finite gradients."""
    xp = namespace(c)
    std_u, std_v = (xp.where(v > 0, xp.sqrt(xp.where(v > 0, v, 1)), 0) for v in (p, q))
    cosine = xp.clip(c / xp.where(std_u * std_v > 0, std_u * std_v, 1), -1, 1)
    inside = xp.abs(cosine) < 1 - 4 * xp.finfo(cosine.dtype).eps
    angle = xp.where(inside, xp.arccos(xp.where(inside, cosine, 0)), (cosine < 0) * np.pi)
    return std_u, std_v, cosine, angle


def _relu(p: Array, q: Array, c: Array) -> Array:
    std_u, std_v, _, angle = _polar(p, q, c)
    return (std_u * std_v * namespace(c).sin(angle) + (np.pi - angle) * c) / (2 * np.pi)


def _by_quadrature(activation: Activation, p: Array, q: Array, c: Array) -> Array:
    """Gauss-Legendre in polar coordinates, on the four arcs where neither input changes sign.

    Unlike Gauss-Hermite this stays accurate for a kink at zero and for large variances.
    """
    xp = namespace(c)
    std_u, std_v, _, angle = _polar(p, q, c)
    nodes, weights = scipy.special.roots_sh_legendre(32)
    radii = 8 * nodes**1.5
    radial_weights = 12 * nodes**0.5 * weights * radii * np.exp(-(radii**2) / 2) / (2 * np.pi)
    radii = np.concatenate([radii, -radii])  # The negative radii cover the two opposite arcs.

    def ray(term: Array) -> Array:
        total = 0
        for start, length in ((0, angle), (angle, np.pi - angle)):
            theta = start + length * term[0]
            u = std_u * xp.sin(theta)
            v = std_v * xp.sin(theta - angle)
            values = [activate(activation, w[..., None] * radii) for w in (u, v)]
            total += length * ((values[0] * values[1]) @ np.tile(radial_weights, 2))
        return term[1] * total

    return _sum_terms(ray, np.stack([nodes, weights], -1), c)


def _sum_terms(term: Callable[[Array], Array], table: np.ndarray, like: Array) -> Array:
    """Sum `term` over the table's rows, one at a time so that memory stays that of one term."""
    if not isinstance(like, jax.Array):
        return sum(term(row) for row in table)
    step = jax.checkpoint(lambda total, row: (total + term(row), None))  # pyright: ignore
    return jax.lax.scan(step, jax.numpy.zeros_like(like), table.astype(like.dtype))[0]


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "erf": _erf_values,
    "tanh": lambda u: namespace(u).tanh(u),
    "sigmoid": lambda u: _special(u).expit(u),
    "relu": lambda u: namespace(u).maximum(u, 0),
    "gaussian": lambda u: namespace(u).exp(-(u**2) / 2),
}
_EXPECTATIONS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "erf": _erf,
    "tanh": _tanh,
    "sigmoid": lambda p, q, c: (1 + _tanh(p / 4, q / 4, c / 4)) / 4,
    "relu": _relu,
    "gaussian": lambda p, q, c: (1 + p + q + namespace(c).maximum(p * q - c**2, 0)) ** -0.5,
}
