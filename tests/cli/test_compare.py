import json
import re
from pathlib import Path

import equinox as eqx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

from tngp import data
from tngp.cli import app
from tngp.data._table.reader import read_training
from tngp.inference._limit.study import Architecture
from tngp.inference._samplers.runner import Execution
from tngp.inference._tables.commands.study import table_study
from tngp.inference._tables.pipeline import Settings, fit_table
from tngp.inference._tables.scores.splits import split_at_random

QUICK = ["--warmup", "50", "--samples", "100"]


def run(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def table(tmp_path):
    rows = data.surface(60)
    columns = {"<b>a$": 100 * rows.x[:, 0], "b": rows.x[:, 1], "$\\x$<script>": 5000 + 200 * rows.y}
    pd.DataFrame(columns).assign(same=1).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


@pytest.mark.arviz
def test_a_table_is_reported_in_the_targets_units_and_its_text_stays_text(table, tmp_path):
    result = run(table, "--target", "$\\x$<script>", "--widths", "2,8", "--out", tmp_path, *QUICK)
    assert result.exit_code == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [(fit["width"], fit["method"]) for fit in summary["fits"]] == [
        (2, "gibbs"),
        (8, "gibbs"),
    ]
    for scores in (summary["gp"], summary["fits"][1]):  # The noise is 20, over 12 held-out rows.
        assert abs(np.log(scores["rmse"] / 20)) < 4 / np.sqrt(24)
    assert f"{summary['fits'][1]['mean_gap']:.3f}" in result.stdout
    assert "<script>" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    with xr.open_datatree(tmp_path / "gibbs-8.nc", engine="h5netcdf") as tree:
        assert abs(tree["posterior"]["f"].mean() - 5000) < 100


def test_a_table_is_studied_with_the_model_that_fit_would_build(table):
    rows = read_training(table, "$\\x$<script>")
    study = table_study(rows, "t.csv", Architecture("pure", "open"), seed=0)
    studied = study.tune(Execution(seed=0))
    kept = ~split_at_random(rows.x, rows.y, 0.2, seed=0).held
    fitted = fit_table(rows.x[kept], rows.y[kept], Settings(2, num_samples=2, likelihood="normal"))
    in_order = [fitted.model.feature_map.values[site] for site in fitted.site_order.argsort()]
    assert eqx.tree_equal(list(studied.feature_map.values), in_order)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "flag"), [("neural-kernel", "phys_dim"), ("hidden", "num_hidden")]
)
@pytest.mark.exhaustive
def test_other_architectures_on_a_table_with_one_width_held(model, flag, table, tmp_path):
    options = ["--model", model, f"--{flag.replace('_', '-')}", 3, "--widths", "2,4", *QUICK]
    result = run(table, "--target", "$\\x$<script>", "--out", tmp_path, *options)
    assert f"bond_dim 4, {flag} 3" in result.stderr
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [fit["width"] for fit in summary["fits"]] == [2, 4]
    assert abs(np.log(summary["gp"]["rmse"] / 20)) < 4 / np.sqrt(24)


@pytest.mark.parametrize("model", ["neural-kernel", "hidden"])
def test_other_architectures_on_a_toy_set(model, tmp_path):
    result = run(
        "--model",
        model,
        "--widths",
        "3",
        "--method",
        "auto",
        "--toy",
        "gp",
        "--out",
        tmp_path,
        *QUICK,
    )
    assert result.exit_code == 0
    assert json.loads((tmp_path / "summary.json").read_text())["fits"][0]["mean_gap"] < 1
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("data:image/png") == 3


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["classes", "counts", "student-t"])
@pytest.mark.exhaustive
def test_other_likelihoods_approach_their_gp(likelihood, tmp_path):
    options = [
        "--method",
        "gibbs",
        "--boundary",
        "open",
        "--widths",
        "8,256" if likelihood == "student-t" else "1,8",
        "--warmup",
        50,
        "--samples",
        400,
    ]
    assert run("--likelihood", likelihood, "--out", tmp_path, *options).exit_code == 0
    narrow, wide = json.loads((tmp_path / "summary.json").read_text())["fits"]
    assert wide["mean_gap"] < narrow["mean_gap"] - 3 * np.hypot(
        narrow["mean_gap_error"], wide["mean_gap_error"]
    )


@pytest.mark.parametrize("model", ["pure", "neural-kernel"])
def test_a_table_of_classes_with_missing_inputs(model, tmp_path):
    rows = data.classes(80, 3)
    table = pd.DataFrame(
        {"a": rows.x[:, 0], "b": rows.x[:, 1], "kind": np.array(list("pqr"))[rows.y]}
    )
    table.assign(a=table["a"].mask(table.index < 3)).to_csv(tmp_path / "t.csv", index=False)
    options = ["--model", model, "--widths", 3, "--out", tmp_path, "--warmup", 20, "--samples", 20]
    assert run(tmp_path / "t.csv", "--target", "kind", *options).exit_code == 0
    assert json.loads((tmp_path / "summary.json").read_text())["gp"]["nll"] < np.log(3)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_default_converges_and_approaches_the_gp(tmp_path):
    assert run("--out", tmp_path).exit_code == 0
    fits = json.loads((tmp_path / "summary.json").read_text())["fits"]
    narrow, *_, wide = nuts = [fit for fit in fits if fit["method"] == "nuts"]
    assert max(fit["rhat"] for fit in nuts) <= 1.05
    error = np.hypot(narrow["mean_gap_error"], wide["mean_gap_error"])
    assert wide["mean_gap"] < narrow["mean_gap"] - 3 * error
    assert [fit["rhat"] for fit in fits if fit["method"] == "svi"] == [None] * 3


@pytest.mark.slow
def test_the_demo_shows_the_theorys_slope_and_a_narrow_chain_that_wins(tmp_path, monkeypatch):
    makefile = (Path(__file__).parents[2] / "Makefile").read_text()
    monkeypatch.chdir(tmp_path)
    summaries = []
    for line in re.findall(r"tngp compare (.*)", makefile):
        result = run(*line.split())
        assert "Every fit passed" in result.stdout
        summaries.append(json.loads(Path(line.split()[-1], "summary.json").read_text()))
    limit, narrow = summaries
    assert limit["slope"] == pytest.approx(limit["predicted_slope"], abs=0.25)
    assert narrow["best_width"] in (2, 4)


def test_a_residual_chain_by_name(tmp_path):
    assert (
        run("--residual", "--method", "gibbs", "--widths", 2, "--out", tmp_path, *QUICK).exit_code
        == 0
    )
    assert "residual cores" in (tmp_path / "report.html").read_text(encoding="utf-8")
    options = ["check", "--boundary", "open", "--sites", "200", "--features", "linear"]
    checked = CliRunner().invoke(app, [*options, "--residual", "--widths", "2", "--samples", "200"])
    assert "at most 0.1 from width 181" in checked.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv", "--target", "y"], "absent.csv"),
        (["TABLE"], "--target"),
        (["TABLE", "--target", "price"], "price"),
        (["--target", "y"], "need a table"),
        (["--widths", "2,x"], "--widths must be"),
        (["--widths", "2,999999"], "GiB of memory"),
        (["--model", "deep"], "deep"),
        (["--model", "neural-kernel", "--residual"], "--residual does not apply"),
        (["--phys-dim", "4"], "--phys-dim does not apply to --model pure"),
        (["--toy", "curve", "--likelihood", "counts"], "does not go with"),
        (["--likelihood", "classes", "--method", "kernel"], "integrates the function out"),
        (["--out", "TABLE"], "Cannot write to the folder"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(arguments, message, table):
    result = run(*[table if argument == "TABLE" else argument for argument in arguments])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert result.stderr.count("Error") == 1
