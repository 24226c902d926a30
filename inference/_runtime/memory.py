"""The limits on size, and the refusal of work that cannot fit in memory."""

import math

from .container import free_bytes

MAX_FIT_ROWS = 5_000_000
"""At a few kilobytes a row, more would not fit in a workstation's memory."""
MAX_GP_ROWS = 5000
"""Of an exact GP, or of one joint draw from it. Time grows with their cube."""
MAX_POINTWISE = 50_000_000
"""The most draws times rows that are returned as one array: 400 MB."""
MAX_STORED_BYTES = 2**29
"""A posterior's draws must be cheap to keep, send between workers and save."""
MIN_KEPT = 25
"""Thinning never leaves a chain fewer draws: four chains can still reach an ESS of 100."""


def choose_thinning(floats_per_draw: int, num_chains: int, num_samples: int) -> int:
    """Keep every t-th draw, for the smallest t that stores at most `MAX_STORED_BYTES`."""
    affordable = MAX_STORED_BYTES // (8 * floats_per_draw * num_chains)
    return min(math.ceil(num_samples / max(affordable, 1)), max(1, num_samples // MIN_KEPT))


def require_memory(floats: int, what: str, remedy: str) -> None:
    """Refuse work whose estimate exceeds the memory that is free now."""
    needed = 8 * floats
    free = free_bytes()
    if needed > free:
        raise ValueError(
            f"{what} needs about {needed / 2**30:,.1f} GiB of memory, but {free / 2**30:,.1f} GiB "
            f"are free. {remedy}"
        )


def require_pointwise(num_draws: int, num_rows: int) -> None:
    """Refuse to return too large an array of function values."""
    if num_draws * num_rows > MAX_POINTWISE:
        raise ValueError(
            f"{num_draws:,} draws at {num_rows:,} rows exceed the limit of {MAX_POINTWISE:,} "
            "values. Use fewer rows or draws. A posterior's predict(x) has no such limit."
        )


def require_gp_size(num_rows: int, remedy: str) -> None:
    """Refuse a kernel matrix that is too large, before it is formed."""
    if num_rows > MAX_GP_ROWS:
        raise ValueError(
            f"The exact GP takes at most {MAX_GP_ROWS:,} rows, but got {num_rows:,}. {remedy}"
        )
