"""The cores and the memory that this process may use, within any limits of its container."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MEMORY_FILES = (
    ("memory.max", "memory.current"),
    ("memory.high", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)
"""A limit and the use, in each version of control groups."""
_RECLAIMABLE = ("active_file", "inactive_file", "slab_reclaimable")
"""The parts of the use that are caches. The first version has them as totals."""


@functools.cache
def num_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    counts = [cores or 1]
    for group in _groups("cpu"):
        match _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdecimal():
                counts.append(math.ceil(int(quota) / int(period)))
    return min(counts)


def free_bytes() -> int:
    free = [psutil.virtual_memory().available]
    for group in _groups("memory"):
        for limit_file, usage_file in _MEMORY_FILES:
            match _words(group, limit_file, usage_file):
                case [limit, usage] if limit.isdecimal():
                    words = _words(group, "memory.stat")
                    sizes = dict(zip(words[::2], map(int, words[1::2]), strict=True))
                    idle = sum(sizes.get(f"total_{key}", sizes.get(key, 0)) for key in _RECLAIMABLE)
                    free.append(max(0, int(limit) - int(usage) + idle))
    return min(free)


def _groups(controller: str) -> Iterator[Path]:
    """This process's control groups and their parents, since the limits of all of them hold."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = _GROUPS / controller if controllers else _GROUPS
            own = Path(name.lstrip("/"))
            yield from (root / part for part in (own, *own.parents))


def _words(group: Path, *names: str) -> list[str]:
    """Of those files that are there."""
    paths = (group / name for name in names if os.access(group / name, os.R_OK))
    return [word for path in paths for word in path.read_text().split()]
