"""The examples in docstrings and in the manual run, and print what they say."""

import doctest
import importlib
import pkgutil
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tngp.cli import app

ROOT = Path(__file__).parents[1]
TEXTS = {
    p.name: p.read_text("utf-8") for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
PAGES = [name for name, text in TEXTS.items() if "```python" in text]
COMMAND = re.compile(r"^(?:\$ )?tngp ([^>#\n]*)", re.MULTILINE)
SHORTER = {
    "fit": "--minutes 0.02 --chains 2 --warmup 4 --samples 8",
    "compare": "--widths 2 --chains 2 --warmup 5 --samples 30",
    "check": "--widths 4 --samples 200",
}
"""These are added, so that an example takes seconds."""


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
@pytest.mark.parametrize("page", PAGES)
def test_markdown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", TEXTS[page], re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {"__name__": "example"})


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The files that the manual names, as simulated rows."""
    monkeypatch.chdir(tmp_path)
    rng, count = np.random.default_rng(0), 60
    x = pd.DataFrame({"heat": rng.uniform(20, 90, count), "solvent": ["water", "dmso"] * 30})
    y, years = np.exp(x.heat / 30 + rng.normal(0, 0.3, count)), rng.uniform(0.5, 2, count)
    tables = {
        "houses": {"price": y},
        "yacht": {"residuary_resistance": y},
        "runs": {"yield": y, "cost": years},
        "titanic": {"survived": np.where(y > 6, "yes", "no")},
        "policies": {"claims": rng.poisson(years * y), "years": years},
        "patients": {"days": 300 * y.clip(upper=10), "died": 1 * (y < 10)},
        "survey": {"answer": pd.qcut(y, 3, ["low", "mid", "high"])},
        "trial": {"score": y, "clinic": np.arange(count) // 6, "arm": ["new", "usual"] * 30},
        "new": {},
        "rows": {},
    }
    for name, columns in tables.items():
        x.assign(**columns).to_csv(f"{name}.csv", index=False)
    Path("plan.toml").write_text('[goals]\nyield = "maximize"\n')
    for name in ("sales", "new"):
        Path(name).mkdir()
        x.assign(amount=y).to_parquet(f"{name}/0.parquet")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if COMMAND.search(text)])
def test_commands(page):
    for line in COMMAND.findall(TEXTS[page]):
        line = line.replace("tls://HEAD:8786", "local")  # test_cluster.py starts the manual's own.
        words = shlex.split(f"{line} {SHORTER.get(line.split()[0], '')}")
        result = CliRunner().invoke(app, words)
        assert result.exit_code == 0, (line, result.output)
