"""The `tngp` command. Each subcommand imports the library late, so that `--help` is instant."""

import io
import os
import sys

import typer

from ._check import check
from ._compare import compare
from ._explain import explain
from ._fit import fit
from ._predict import predict
from ._suggest import plan, suggest

__all__ = ["app", "main"]

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(fit)
app.command()(predict)
app.command()(explain)
app.command()(suggest)
app.command()(plan)
app.command()(compare)
app.command()(check)


@app.callback()
def _about() -> None:
    """Bayesian tensor networks and their Gaussian-process limits."""


def main() -> None:
    """Run the command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Others may share a GPU.
    app(prog_name="tngp")
