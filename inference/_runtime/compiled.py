"""A bound on the compiled code that a process keeps."""

import threading

import jax
import numpy as np

MAX_SHAPES = 8
"""JAX keeps some 25 MB for each shape of rows that a sampler has seen, and never lets it go."""
_seen: set[tuple[int, ...]] = set()
_lock = threading.Lock()


def make_room(x: np.ndarray) -> None:
    """Call this before code is compiled for these rows."""
    with _lock:
        if x.shape not in _seen and len(_seen) >= MAX_SHAPES:
            jax.clear_caches()
            _seen.clear()
        _seen.add(x.shape)
