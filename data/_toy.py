"""Seeded toy problems, with inputs in the unit cube."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Training rows, held-out rows, and the latent function at the held-out rows.

    For classes and counts, `noise_std` is 0.
    """

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    f_test: np.ndarray
    noise_std: float


def curve(num_rows: int = 12, *, noise_std: float = 0.1, seed: int = 0) -> Dataset:
    """One period of a sine on a slope. The held-out rows are an even grid."""
    _check(num_rows, noise_std)
    rng = np.random.default_rng(seed)
    return _build(rng.uniform(size=(num_rows, 1)), _GRID, _wave, noise_std, rng)


def curve_with_gap(num_rows: int = 16, *, noise_std: float = 0.1, seed: int = 0) -> Dataset:
    """The same curve, with no training rows between 0.3 and 0.7."""
    _check(num_rows, noise_std)
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 0.6, size=(num_rows, 1))
    return _build(x + 0.4 * (x > 0.3), _GRID, _wave, noise_std, rng)


def surface(num_rows: int = 40, *, noise_std: float = 0.1, seed: int = 0) -> Dataset:
    """`sin(pi x_1) cos(pi x_2)`, in two columns."""
    return _uniform(
        lambda x, _: np.sin(np.pi * x[:, 0]) * np.cos(np.pi * x[:, 1]), num_rows, 2, noise_std, seed
    )


def friedman(
    num_rows: int = 100, num_columns: int = 5, *, noise_std: float = 1.0, seed: int = 0
) -> Dataset:
    """Friedman's first function (1991). Columns after the fifth have no effect."""
    if num_columns < 5:
        raise ValueError(f"Friedman's function needs at least 5 columns, but got {num_columns}.")

    def function(x: np.ndarray, _: object) -> np.ndarray:
        a, b, c, d, e = x.T[:5]
        return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e

    return _uniform(function, num_rows, num_columns, noise_std, seed)


def low_rank(
    num_sites: int = 8, rank: int = 2, num_rows: int = 200, *, noise_std: float = 0.1, seed: int = 0
) -> Dataset:
    """A random open chain of bond `rank`, which is linear in each column and has unit variance.

    Site `k`'s matrix is a rotation plus `2 x_k - 1` times a normal matrix. There are 500 held-out
    rows. A rank of `2**(num_sites // 2)` is full.
    """
    if num_sites < 1 or rank < 1:
        raise ValueError(
            f"Expected num_sites and rank of at least 1, but got {num_sites} and {rank}."
        )

    def function(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        state = np.tile(np.eye(rank)[0], (len(x), 1))
        for column in x.T:
            rotation, slope = rng.normal(size=(2, rank, rank))
            turned = state @ np.linalg.qr(rotation)[0]
            state = turned + (2 * column[:, None] - 1) * state @ slope / np.sqrt(rank)
        return state[:, 0] / state[:, 0].std()

    return _uniform(function, num_rows, num_sites, noise_std, seed, 10 * _NUM_HELD_OUT)


def gp_draw(
    kernel: Callable[[Any, Any], Any],
    num_rows: int = 32,
    num_columns: int = 1,
    *,
    noise_std: float = 0.1,
    seed: int = 0,
) -> Dataset:
    """One function from the GP with this kernel, such as `model.limit_kernel()`."""
    if num_rows > 5000:
        raise ValueError(f"gp_draw takes at most 5,000 rows, but got {num_rows:,}.")

    def function(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        matrix = np.array(kernel(x, x))
        values, vectors = np.linalg.eigh(matrix.astype(float))
        values[values < 10 * np.finfo(matrix.dtype).eps * values[-1]] = 0
        # The symmetric root does not depend on the eigenvectors' arbitrary signs.
        return vectors @ (np.sqrt(values) * (rng.normal(size=len(x)) @ vectors))

    return _uniform(function, num_rows, num_columns, noise_std, seed)


def classes(num_rows: int = 40, num_classes: int = 2, *, seed: int = 0) -> Dataset:
    """Classes that take turns around the middle of the unit square, with overlapping edges.

    `f_test` holds the second class's log odds, or with more classes each one's logit.
    """
    _check(num_rows, 0)
    if num_classes < 2:
        raise ValueError(f"Expected at least 2 classes, but got {num_classes}.")
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(_NUM_HELD_OUT + num_rows, 2))
    angles = 2 * np.pi * np.arange(num_classes) / num_classes + 4 * np.hypot(*(x - 0.5).T)[:, None]
    logits = 12 * ((x[:, :1] - 0.5) * np.cos(angles) + (x[:, 1:] - 0.5) * np.sin(angles))
    f = logits[:, 1] - logits[:, 0] if num_classes == 2 else logits
    return _split(x, rng.gumbel(logits).argmax(1), f, _NUM_HELD_OUT)


def counts(num_rows: int = 24, *, seed: int = 0) -> Dataset:
    """Poisson counts whose log mean is a sine on a slope. The held-out rows are an even grid."""
    _check(num_rows, 0)
    rng = np.random.default_rng(seed)
    x = np.concatenate([_GRID, rng.uniform(size=(num_rows, 1))])
    f = 1 + 2 * _wave(x, rng)
    return _split(x, rng.poisson(np.exp(f)), f, len(_GRID))


def _split(x: np.ndarray, y: np.ndarray, f: np.ndarray, count: int) -> Dataset:
    return Dataset(
        x=x[count:],
        y=y[count:],
        x_test=x[:count],
        y_test=y[:count],
        f_test=f[:count],
        noise_std=0.0,
    )


_GRID = np.linspace(0, 1, 41)[:, None]
_NUM_HELD_OUT = 50
_Function = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _wave(x: np.ndarray, _: object) -> np.ndarray:
    return 0.6 * np.sin(2 * np.pi * x[:, 0]) + 0.5 * x[:, 0]


def _check(num_rows: int, noise_std: float) -> None:
    if num_rows < 1 or not noise_std >= 0:
        raise ValueError(
            f"Expected num_rows >= 1 and noise_std >= 0, but got {num_rows} and {noise_std}."
        )


def _uniform(
    function: _Function,
    num_rows: int,
    num_columns: int,
    noise_std: float,
    seed: int,
    num_held_out: int = _NUM_HELD_OUT,
) -> Dataset:
    _check(num_rows, noise_std)
    rng = np.random.default_rng(seed)
    x_test = rng.uniform(size=(num_held_out, num_columns))
    x = rng.uniform(size=(num_rows, num_columns))
    return _build(x, x_test, function, noise_std, rng)


def _build(
    x: np.ndarray,
    x_test: np.ndarray,
    function: _Function,
    noise_std: float,
    rng: np.random.Generator,
) -> Dataset:
    f = function(np.concatenate([x, x_test]), rng)
    y = f + noise_std * rng.normal(size=len(f))
    return Dataset(
        x=x,
        y=y[: len(x)],
        x_test=x_test.copy(),
        y_test=y[len(x) :],
        f_test=f[len(x) :],
        noise_std=noise_std,
    )
