"""Waiting for a task, and noticing when the Dask cluster that should run it has gone."""

import time
import weakref
from concurrent.futures import CancelledError, Executor, Future, wait
from typing import Any, TypeVar

Result = TypeVar("Result")

PATIENCE = 30.0
"""In seconds. Dask restarts a worker that died well within this time."""
_SILENCE = 60
"""A scheduler answers nobody while it imports what a task needs."""
_staffed: weakref.WeakSet = weakref.WeakSet()
"""The clients that have had a worker. Others may wait in a batch queue for as long as it takes."""


def count_workers(client: Any) -> int:
    """Raises a `ConnectionError` if the scheduler does not answer."""
    lost = ConnectionError(
        f"The Dask scheduler has gone, or was silent for {_SILENCE} s. Restart it, and run again."
    )
    if client.status != "running":
        raise lost
    try:
        count = len(client.nthreads(callback_timeout=_SILENCE))
    except OSError:
        raise lost from None
    if count:
        _staffed.add(client)
    return count


def result_of(future: Future[Result], executor: Executor) -> Result:
    """Dask would wait for ever for a new worker, and calls a lost scheduler a cancellation."""
    if (client := getattr(executor, "_client", None)) is None or not hasattr(client, "nthreads"):
        return future.result()
    last_seen = time.monotonic()
    while not future.done():
        if count_workers(client) or client not in _staffed:
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > PATIENCE:
            raise ConnectionError(
                f"The Dask cluster lost its last worker, and none joined within {PATIENCE:g} s. "
                "Start workers, with enough memory, and run again."
            )
        wait([future], timeout=1)
    try:
        return future.result()
    except CancelledError:
        count_workers(client)
        raise
