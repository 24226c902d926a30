"""The examples in docstrings and in the manual run, and print what they say."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in p.read_text(encoding="utf-8")
]


def test_docstrings():
    attempted = 0
    for folder in ("models", "data", "inference", "plots"):
        package = importlib.import_module(f"tngp.{folder}")
        for module in pkgutil.walk_packages(package.__path__, f"tngp.{folder}."):
            result = doctest.testmod(importlib.import_module(module.name))
            assert result.failed == 0
            attempted += result.attempted
    assert attempted > 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_markdown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {"__name__": "example"})
