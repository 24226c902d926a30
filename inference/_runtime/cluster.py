"""A local Dask cluster, and waiting for a task on any cluster while it can still be run."""

import os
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
_CLOSED = {"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []}
"""Dask opens an HTTP port in each process, without TLS. With these, it serves nothing there."""


def share_gpu() -> None:
    """Let this process take a GPU's memory as it needs it, unless its user has chosen otherwise.

    By default JAX takes 75% when it first computes, which leaves other workers too little.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def list_workers(client: Any) -> list[dict[str, Any]]:
    """Raises a `ConnectionError` if the scheduler does not answer."""
    lost = ConnectionError(
        f"The Dask scheduler has gone, or was silent for {_SILENCE} s. Restart it, and run again."
    )
    if client.status != "running":
        raise lost
    try:
        found = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=_SILENCE)
    except OSError:
        raise lost from None
    return list(found["workers"].values())


def local_cluster(num_workers: int | None = None, memory: int | None = None) -> Any:
    """A worker for each core, on loopback. What does not fit in its memory, Dask keeps on disk.

    Its TLS credentials are made for it and kept in memory, so no other user can connect.
    """
    import dask.config
    from distributed import LocalCluster

    share_gpu()
    count = num_workers or num_cores()
    key = "distributed.nanny.pre-spawn-environ"
    with dask.config.set({key: dask.config.get(key) | _ALLOCATOR} | _CLOSED):
        return LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            memory_limit=memory or free_bytes() // count,
            host="127.0.0.1",
            protocol="tls://",
            security=True,
            dashboard_address=None,  # pyright: ignore[reportArgumentType]
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        )


def client_of(executor: Executor | None) -> Any:
    """The Dask client behind an executor, or None."""
    client = getattr(executor, "_client", None)
    return client if hasattr(client, "nthreads") else None


class Watch:
    """Waits for the tasks of one piece of work.

    Dask would wait for ever for a new worker or for memory, and calls a lost scheduler a
    cancellation. A cluster that has no worker when the work begins may be in a queue, or scaled to
    0, and is waited for.
    """

    def __init__(self, client: Any) -> None:
        self.client = client
        self.was_staffed = bool(client and list_workers(client))

    def result(self, future: Any) -> Any:
        last_moved = time.monotonic()
        while self.client:
            try:
                return future.result(timeout=1)
            except CancelledError:
                list_workers(self.client)
                raise
            except TimeoutError:
                if future.done():
                    break
            obstacle = self._find_obstacle()
            if obstacle is None:
                last_moved = time.monotonic()
            elif time.monotonic() - last_moved > PATIENCE:
                raise ConnectionError(obstacle)
        return future.result()

    def _find_obstacle(self) -> str | None:
        """What keeps all the work from going on, with the remedy."""
        workers = list_workers(self.client)
        self.was_staffed |= bool(workers)
        if self.was_staffed and not workers:
            return (
                f"The Dask cluster lost its last worker, and none joined within {PATIENCE:g} s. "
                "Start workers, with enough memory, and run again."
            )
        is_busy = any(own["metrics"].get("task_counts", {}).get("executing") for own in workers)
        if not is_busy and any(own["status"] == "paused" for own in workers):
            return (
                f"The Dask cluster ran no task for {PATIENCE:g} s, since workers have paused for "
                "lack of memory. Free some, or start a cluster with more memory for each worker."
            )
        return None
