"""Waiting for a task, and noticing when the Dask cluster that should run it has gone."""

import time
from concurrent.futures import CancelledError, Executor
from typing import Any

from .container import free_bytes, num_cores

PATIENCE = 30.0
"""In seconds. Dask restarts a worker that died well within this time."""
_SILENCE = 60
"""A scheduler answers nobody while it imports what a task needs."""
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**28, "MALLOC_MMAP_THRESHOLD_": 2**25}
"""By default Dask makes glibc return each freed array at once. A pass over the rows then spends
half its time on page faults."""


def count_workers(client: Any) -> int:
    """Raises a `ConnectionError` if the scheduler does not answer."""
    lost = ConnectionError(
        f"The Dask scheduler has gone, or was silent for {_SILENCE} s. Restart it, and run again."
    )
    if client.status != "running":
        raise lost
    try:
        return len(client.nthreads(callback_timeout=_SILENCE))
    except OSError:
        raise lost from None


def local_cluster(num_workers: int | None = None, memory: int | None = None) -> Any:
    """A worker for each core, on loopback. What does not fit in its memory, Dask keeps on disk."""
    import dask.config
    from distributed import LocalCluster

    count = num_workers or num_cores()
    key = "distributed.nanny.pre-spawn-environ"
    with dask.config.set({key: dask.config.get(key) | _ALLOCATOR}):
        return LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            memory_limit=memory or free_bytes() // count,
            host="127.0.0.1",
            dashboard_address=None,  # pyright: ignore[reportArgumentType]
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        )


def client_of(executor: Executor | None) -> Any:
    """The Dask client behind an executor, or None."""
    client = getattr(executor, "_client", None)
    return client if hasattr(client, "nthreads") else None


class Watch:
    """Waits for the tasks of one piece of work.

    Dask would wait for ever for a new worker, and calls a lost scheduler a cancellation. A cluster
    that has no worker when the work begins may be in a queue, or scaled to 0, and is waited for.
    """

    def __init__(self, client: Any) -> None:
        self.client = client
        self.was_staffed = bool(client and count_workers(client))

    def result(self, future: Any) -> Any:
        last_seen = time.monotonic()
        while self.client:
            try:
                return future.result(timeout=1)
            except CancelledError:
                count_workers(self.client)
                raise
            except TimeoutError:
                if future.done():
                    break
            count = count_workers(self.client)
            self.was_staffed |= bool(count)
            if count or not self.was_staffed:
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > PATIENCE:
                raise ConnectionError(
                    f"The Dask cluster lost its last worker, and none joined within {PATIENCE:g} "
                    "s. Start workers, with enough memory, and run again."
                )
        return future.result()
