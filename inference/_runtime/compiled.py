"""A bound on the compiled code that a process keeps."""

import sys
import threading

import numpy as np

MAX_SHAPES = 8
"""JAX keeps some 25 MB for each shape of rows that a sampler has seen, and never lets it go."""
_seen: set[tuple[int, ...]] = set()
_lock = threading.Lock()


def make_room(x: np.ndarray) -> None:
    """Call this before code is compiled for these rows."""
    with _lock:
        if x.shape not in _seen and len(_seen) >= MAX_SHAPES:
            _clear_ours()
            _seen.clear()
        _seen.add(x.shape)


def _clear_ours() -> None:
    """Only the package's own compiled functions forget their code. The user's keep theirs."""
    package = __name__.partition(".")[0]
    for name, module in list(sys.modules.items()):
        for value in list(vars(module).values()) if name.startswith(f"{package}.") else ():
            if hasattr(type(value), "clear_cache") and value.__module__ == name:
                value.clear_cache()
