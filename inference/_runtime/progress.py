"""A progress bar on stderr."""

import contextlib
import datetime
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress, TextColumn

_LOG_SECONDS = 30
"""Where stderr is no terminal, a bar is drawn only at its end. A line stands for it so often."""
_SETTLING = 0.02
"""The first steps compile, so the pace is timed from this share of the work, over as much again."""


class Pace:
    """Estimates the time that is left, once that means something."""

    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None

    def seconds_left(self, share: float, now: float) -> float | None:
        if self._first is None:
            self._first = (share, now) if share >= _SETTLING else None
            return None
        first_share, then = self._first
        if share - first_share < _SETTLING:
            return None
        return (now - then) * (1 - share) / (share - first_share)


@contextlib.contextmanager
def progress_bar(label: str, total: int, show: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar."""
    if not show:
        yield lambda count: None
        return
    console = Console(stderr=True, force_jupyter=False)
    console.on_broken_pipe = lambda: setattr(console, "quiet", True)  # The work must go on.
    columns = (*Progress.get_default_columns()[:3], TextColumn("{task.fields[time]}"))
    with Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total, time="")
        pace = Pace()
        start = time.monotonic()
        due = start + _LOG_SECONDS

        def advance(count: int) -> None:
            nonlocal due
            bar.advance(task, count)
            share = min(bar.tasks[0].completed / total, 1)
            now = time.monotonic()
            left = pace.seconds_left(share, now)
            if left is not None:
                bar.update(task, time=f"{_clock(left)} left")
            if not console.is_terminal and now > due and 0 < share < 1:
                due = now + _LOG_SECONDS
                estimate = "" if left is None else f", about {left / 60:.1f} minutes left"
                console.print(f"{label}: {share:.0%} done{estimate}")

        yield advance
        bar.update(task, completed=total, time=_clock(time.monotonic() - start))


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
