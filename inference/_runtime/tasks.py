"""Running independent tasks on this machine's cores or on a user's executor."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

import jax
import scipy.linalg  # noqa: F401  # Its BLAS must be loaded before the controller looks.
import threadpoolctl

from .cluster import Watch, client_of, share_gpu
from .container import num_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

cancelled = threading.local()
"""In a local worker, `cancelled.event` is set once its caller has failed or been interrupted."""


class _SerialBlas:
    """Holds BLAS to one thread in a `with` block, which each worker and its caller enter.

    Tasks already fill the cores, and a fixed thread count keeps rounding, and so the draws, the
    same wherever a task runs. Some libraries have a limit for each thread. Others have one for the
    process, which a later thread finds already lowered, so the last to leave restores the first's.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    @functools.cached_property
    def _controller(self) -> threadpoolctl.ThreadpoolController:
        return threadpoolctl.ThreadpoolController()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            limit = self._controller.limit(limits=1, user_api="blas").__enter__()
            self._first = self._first if self._users else limit
            self._users = self._users + 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                limit.__exit__(None, None, None)
                if not self._users and limit is not self._first:
                    with self._first:
                        pass


serial_blas = _SerialBlas()


def run_task(
    function: Callable[[Item], Result], item: Item, event: threading.Event | None = None
) -> Result:
    cancelled.event = event
    with jax.enable_x64(True), serial_blas():  # A new thread does not inherit the precision.
        return function(item)


def run_remotely(function: Callable[[Item], Result], item: Item) -> Result:
    """`run_task` in a worker, which may be one of several on its machine."""
    share_gpu()
    return run_task(function, item)


def raise_if_cancelled() -> None:
    """End a long task early, so that Ctrl-C need not wait for it."""
    event = getattr(cancelled, "event", None)
    if event is not None and event.is_set():
        raise InterruptedError


def run_tasks(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    executor: Executor | None = None,
    on_done: Callable[[], None] = lambda: None,
) -> list[Result]:
    """Map in float64, in order, on `executor` or else on one thread for each core."""
    if executor is None and len(items) == 1:
        return [run_task(function, items[0], getattr(cancelled, "event", None))]
    with contextlib.ExitStack() as stack:
        event = None
        stack.enter_context(serial_blas())
        if executor is None:
            event = threading.Event()
            executor = stack.enter_context(ThreadPoolExecutor(num_cores()))
            stack.callback(event.set)
        watch = Watch(client_of(executor))
        run = functools.partial(run_task, event=event) if event else run_remotely
        futures = [executor.submit(run, function, item) for item in items]
        stack.callback(lambda: [future.cancel() for future in futures])
        results = []
        for future in futures:
            results.append(watch.result(future))
            on_done()
        return results
