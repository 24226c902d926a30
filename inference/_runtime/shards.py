"""Rows that lie in shards. Dask places them, keeps them, and makes again any that a worker lost."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, Self

from .cluster import Watch, client_of
from .tasks import run_remotely

_FAN_IN = 8
"""So many results are combined in one task. The tree is fixed, and so is the rounding of a sum."""


@dataclasses.dataclass(frozen=True)
class Shards:
    """Delayed values, and the client that computes them. Without one, this machine's threads do."""

    parts: Sequence[Any]
    watch: Watch

    @classmethod
    def of(cls, items: Sequence[Any], executor: Executor | None) -> Self:
        """On the executor's cluster, or else on Dask's current one."""
        import dask.base

        client = client_of(executor) or getattr(dask.base.get_scheduler(), "__self__", None)
        return cls(items, Watch(client if hasattr(client, "nthreads") else None))

    def map(self, function: Callable[[int, Any], Any]) -> Self:
        """The function takes a shard's number and the shard. Nothing is computed yet."""
        from dask.delayed import delayed

        shared = delayed(_Call(function), traverse=False)
        parts = [delayed(_apply)(shared, number, part) for number, part in enumerate(self.parts)]
        return dataclasses.replace(self, parts=parts)

    def kept(self) -> Self:
        """Computed now, and held where they were made."""
        from dask.base import persist

        scheduler = self.watch.client or "threads"
        return dataclasses.replace(self, parts=persist(*self.parts, scheduler=scheduler))

    def reduce(self, combine: Callable[[list], Any]) -> Any:
        """The workers combine the shards, so only the result reaches the client."""
        from dask.delayed import delayed

        parts = list(self.parts)
        merge = functools.partial(_combine, combine)
        while len(parts) > 1:
            starts = range(0, len(parts), _FAN_IN)
            parts = [delayed(merge)(*parts[start : start + _FAN_IN]) for start in starts]
        if self.watch.client is None:
            return parts[0].compute(scheduler="threads")
        return self.watch.result(self.watch.client.compute(parts[0]))


class _Call:
    """Hides a function's arguments from Dask, which would search them for tasks."""

    def __init__(self, function: Callable[[int, Any], Any]) -> None:
        self.function = function


def _apply(call: _Call, number: int, part: Any) -> Any:
    return run_remotely(functools.partial(call.function, number), part)


def _combine(combine: Callable[[list], Any], *parts: Any) -> Any:
    return combine(list(parts))
