"""What the commands share: options, printing and the handling of a user's mistakes."""

import contextlib
import enum
import importlib.util
import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Executor
from pathlib import Path
from typing import Annotated, Any

import typer

LOCAL = "local"
"""As a scheduler's address, it starts a worker for each core of this machine."""


class Architecture(enum.StrEnum):
    PURE = "pure"
    NEURAL_KERNEL = "neural-kernel"
    HIDDEN = "hidden"
    CP = "cp"
    TREE = "tree"

    def choose_boundary(self, given: "Boundary | None", usual: "Boundary") -> str | None:
        """Only a chain has one."""
        has_chain = self not in (self.CP, self.TREE)
        return str(given or usual) if given or has_chain else None


class Boundary(enum.StrEnum):
    PERIODIC = "periodic"
    OPEN = "open"


class Likelihood(enum.StrEnum):
    AUTO = "auto"
    NORMAL = "normal"
    STUDENT_T = "student-t"
    COUNTS = "counts"
    CLASSES = "classes"
    HURDLE = "hurdle"
    ORDINAL = "ordinal"


class Order(enum.StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


Model = Annotated[Path, typer.Argument(help="A file from `tngp fit`.")]
LikelihoodOption = Annotated[
    Likelihood, typer.Option("--likelihood", help="The target's distribution.")
]
DateOrder = Annotated[Order | None, typer.Option(help="How to read a date such as 03/04/2024.")]
Seed = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")
]
Chains = Annotated[int, typer.Option(min=1, help="The number of chains.")]
Decimal = Annotated[str | None, typer.Option(help="The table's decimal mark, '.' or ','.")]
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Of a text table, such as cp1252. UTF-8 by default."),
]
Categorical = Annotated[list[str] | None, typer.Option(help="Read this column as categories.")]
Contrasts = Annotated[
    list[str] | None,
    typer.Option(
        "--contrast",
        metavar="COLUMN=FIRST,SECOND",
        help="The difference that one value makes against another. Repeatable.",
    ),
]
Ignore = Annotated[list[str] | None, typer.Option(help="Leave this column out.")]
PhysDim = Annotated[
    int | None, typer.Option(min=1, help="Hold a neural kernel's neurons at this number.")
]
NumHidden = Annotated[
    int | None, typer.Option(min=1, help="Hold the hidden network's units at this number.")
]
Residual = Annotated[
    bool, typer.Option("--residual", help="Make each inner core's first slice the identity.")
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run the tasks on this Dask scheduler, or 'local'."),
]


def note(text: str) -> None:
    """Tell the user something that is not a result."""
    with contextlib.suppress(BrokenPipeError):  # Work is not lost because nobody is listening.
        print(text, file=sys.stderr)


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Show warnings as single lines, and a user's mistake as one message and exit status 2."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
        try:
            yield
        except BrokenPipeError:
            raise  # Typer ends quietly when the reader of stdout has gone.
        except (ValueError, OSError, MemoryError) as error:
            note(f"Error: {error}")
            raise typer.Exit(2) from None


def read_table(path: Path, target: str, reading: Any, **choices: Any) -> Any:
    """Read a training table, and pass its notes on."""
    from ..data._table.reader import read_training

    table = read_training(
        path, target, reading, **{name: value for name, value in choices.items() if value}
    )
    for line in table.notes:
        note(line)
    return table


def load_model(path: Path) -> Any:
    """Open a table's posterior, and say if its fit needs attention."""
    from ..inference import load
    from ..inference._tables.commands.new_rows import as_table_posterior
    from ..inference._tables.verdict import verdict

    posterior = as_table_posterior(load(path), path)
    if verdict(posterior).needs_action:
        problems = "; ".join(posterior.diagnostics.problems)
        note(f"Warning: this model's fit did not converge: {problems}.")
    return posterior


def read_rows(
    path: Path, posterior: Any, reading: Any, exposure: str | None = None
) -> Iterator[Any]:
    """Read new rows, in batches if `reading` says so, and say how they differ from the fitted."""
    from ..data._table.reader import input_batches
    from ..inference._tables.commands.new_rows import wanted_columns, warnings_for

    said = set()
    for table in input_batches(path, wanted_columns(posterior.columns, exposure), reading):
        for line in table.notes + warnings_for(posterior, table):
            if line not in said:
                said.add(line)
                note(line)
        yield table


def write_rows(table: Any, added: dict[str, Any], is_first: bool = True) -> None:
    from ..data._table.output import renamed_columns, write_predictions

    for old, new in renamed_columns(table.names, added).items() if is_first else ():
        note(f"The input column {old!r} is written as {new!r}, since an added column has its name.")
    write_predictions(sys.stdout, table, added, is_first)


@contextlib.contextmanager
def cluster(address: str | None) -> Iterator[Executor | None]:
    """An executor on the Dask scheduler at `address`, if there is one."""
    if address is None:
        yield None
        return
    from ..inference._runtime.cluster import list_workers, local_cluster

    if not all(map(importlib.util.find_spec, ("distributed", "cryptography"))):
        raise ValueError('A cluster needs Dask: pip install ".[dask]".')
    from distributed import Client, KilledWorker

    with contextlib.ExitStack() as stack:
        scheduler = stack.enter_context(local_cluster()) if address == LOCAL else address
        try:
            client = stack.enter_context(Client(scheduler, timeout=10, set_as_default=False))
        except (OSError, ValueError, TypeError) as error:  # The last is for missing credentials.
            raise ValueError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
        if not list_workers(client):
            note(f"Waiting for a worker to join the scheduler at {address!r}.")
        try:
            yield client.get_executor(pure=False)
        except KilledWorker:
            raise ValueError(
                f"The workers at {address!r} kept dying on one task. They may need more memory."
            ) from None
        except (CancelledError, ImportError, RuntimeError) as error:
            list_workers(client)  # It says so if the scheduler has gone.
            raise ValueError(
                f"The cluster at {address!r} failed: {error!r}. Its workers need the same version "
                "of tngp."
            ) from None


def parse_widths(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise ValueError(f"--widths must be positive whole numbers such as 2,8,32, not {text!r}.")
    return sorted(set(map(int, parts)))


def fixed_widths(**sizes: int | None) -> dict[str, int]:
    """The widths that were given."""
    return {name: size for name, size in sizes.items() if size is not None}


def print_table(rows: Sequence[Sequence[str]]) -> None:
    from ..plots._report import aligned

    print(aligned(rows))
