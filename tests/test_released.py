"""Programs written against a release keep working. released.json lists what they may use.

An argument marked * is keyword-only. Add to that file at each release, and never remove from it.
"""

import functools
import importlib
import inspect
import json
from pathlib import Path

import pytest
import typer.main

from tngp.cli import app

RELEASED = json.loads((Path(__file__).parent / "released.json").read_text())


@pytest.mark.parametrize(("path", "arguments"), RELEASED["names"].items(), ids=RELEASED["names"])
def test_a_released_name_keeps_its_arguments(path, arguments):
    package, name = path.split(":")
    module = importlib.import_module(f"tngp.{package}")
    assert name.split(".")[0] in module.__all__
    found = functools.reduce(getattr, name.split("."), module)
    if arguments is None:
        return
    now = {n: p for n, p in inspect.signature(found).parameters.items() if n != "self"}
    positional = [n for n, p in now.items() if p.kind != p.KEYWORD_ONLY]
    in_order = [n for n in arguments if n[0] != "*"]
    assert positional[: len(in_order)] == in_order
    before = {n.lstrip("*") for n in arguments}
    assert before <= set(now)
    added = [p for n, p in now.items() if n not in before and n[0] != "_"]
    assert all(p.default is not p.empty or "VAR" in p.kind.name for p in added)


@pytest.mark.parametrize(("command", "flags"), RELEASED["flags"].items())
def test_a_released_command_keeps_its_flags(command, flags):
    parameters = typer.main.get_command(app).commands[command].params
    assert set(flags) <= {flag for p in parameters for flag in p.opts + p.secondary_opts}
