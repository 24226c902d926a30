"""The rule that bounds stored draws, and the refusal of fits that cannot fit in memory."""

import math

import psutil

from ...models._networks.base import Network
from .._samplers.gibbs.rows import BLOCK_FLOATS, MOST_CACHED_FEATURES
from .._samplers.runner import MOST_PROBES

MOST_STORED_BYTES = 2**29
FEWEST_KEPT = 25
"""Thinning never leaves a chain fewer draws than this."""
MOST_ROWS = 5_000_000
MOST_POINTWISE = 50_000_000
"""The most draws times rows that are returned as one array: 400 MB."""


def choose_thinning(floats_per_draw: int, num_chains: int, num_samples: int) -> int:
    """Keep every t-th draw, for the smallest t that stores at most 512 MiB."""
    affordable = MOST_STORED_BYTES // (8 * (floats_per_draw + MOST_PROBES) * num_chains)
    return min(math.ceil(num_samples / max(affordable, 1)), max(1, num_samples // FEWEST_KEPT))


def sweep_floats(model: Network, num_rows: int, num_columns: int) -> int:
    """About how many numbers one chain of sweeps works with."""
    structure = model._multilinear(num_columns)
    assert structure is not None
    chain = structure.chain
    largest = max(math.prod(shape) for shape in chain.shapes)
    environments = (sum(chain.bonds) + 2 * max(chain.bonds)) * chain.bonds[0] * num_rows
    features = min(MOST_CACHED_FEATURES, num_rows * sum(shape[0] for shape in chain.shapes))
    design = largest * num_rows if structure.feature_map is None else BLOCK_FLOATS
    solve = 3 * min(largest, 2 * num_rows) ** 2
    return environments + features + 2 * design + solve + 4 * num_rows + 4 * largest


def gradient_floats(model: Network, num_rows: int, num_columns: int, collapse: bool) -> int:
    """About how many numbers one chain with gradients works with, the tape included."""
    shapes = model._weights(num_columns)
    linear = shapes[model._linear].size
    solve = 6 * min(linear, num_rows) * num_rows if collapse else 0
    tape = num_rows * model._floats_per_row(num_columns) * getattr(model, "num_sites", 1)
    return tape + solve + 50 * sum(weight.size for weight in shapes.values())


def require_memory(floats: int, what: str, remedy: str) -> None:
    """Refuse work whose estimate exceeds the memory that is free now."""
    needed, free = 8 * floats, psutil.virtual_memory().available
    if needed > free:
        raise ValueError(
            f"{what} needs about {needed / 2**30:,.1f} GiB of memory, but {free / 2**30:,.1f} GiB "
            f"are free. {remedy}"
        )


def require_pointwise(num_draws: int, num_rows: int) -> None:
    """Refuse to return too large an array of function values."""
    if num_draws * num_rows > MOST_POINTWISE:
        raise ValueError(
            f"{num_draws:,} draws at {num_rows:,} rows exceed the limit of {MOST_POINTWISE:,} "
            "values. Use fewer rows or draws. A posterior's predict(x) has no such limit."
        )
