import io
import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tngp.cli import app
from tngp.inference import load
from tngp.inference._tabular import pipeline

QUICK = ["--warmup", "20", "--samples", "30", "--chains", "2"]
TOWNS = {"north": 0.0, "=1+1": 30.0, "<script>$\\x$": -20.0}


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def houses(count, seed):
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(20, 200, count).round(2), rng.choice(list(TOWNS), count)
    price = 500 + 40 * np.log(area) + [TOWNS[name] for name in town] + rng.normal(0, 5, count)
    return pd.DataFrame({"floor area": area, "town": town, "same": 1, "price": price.round(2)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("fit"), houses(400, 0)
    table.loc[[3, 8], "floor area"] = np.nan
    table.to_csv(folder / "train.csv", index=False)
    files = ["--out", folder / "model.nc", "--report", folder / "report.html"]
    result = run("fit", folder / "train.csv", "--target", "price", *files)
    assert result.exit_code == 0
    (folder / "stdout").write_text(result.stdout)
    (folder / "stderr").write_text(result.stderr)
    return folder


def predict(folder, table, path, *options):
    table.to_csv(path, index=False)
    return run("predict", folder / "model.nc", path, *options)


def test_fit_reports_its_choices_skipped_rows_error_coverage_and_verdict(folder):
    stdout, stderr = ((folder / name).read_text() for name in ("stdout", "stderr"))
    assert "Skipped 2 of 400 rows" in stderr
    assert re.search(r"town +3 categories +3.*\nsame +constant", stdout)
    assert "Fitted 398 rows" in stdout
    scores = re.search(r"On 80 held-out rows: RMSE ([\d.]+).* cover ([\d.]+)%", stdout)
    assert abs(float(scores[1]) / 5 - 1) < 4 / np.sqrt(2 * 80)
    assert abs(float(scores[2]) - 90) < 4 * 30 / np.sqrt(80)
    assert stdout.splitlines()[-1].startswith("Converged: R-hat")


def test_the_report_has_its_figures_and_text_stays_text(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 3
    assert "<script>" not in page
    assert "&lt;script&gt;" in page


def test_predict_keeps_every_row_and_agrees_with_the_library(folder, tmp_path):
    table = houses(30, 1)[["price", "town", "floor area"]]
    table.loc[1, "floor area"], table.loc[2, "floor area"] = np.nan, 9000
    result = predict(folder, table.rename(columns=str.upper), tmp_path / "new.csv", "--level", 0.8)
    assert "No prediction for 1 of 30 rows (row 3)" in result.stderr
    assert "(row 4), 'floor area' is far outside" in result.stderr
    output = pd.read_csv(io.StringIO(result.stdout))
    assert list(output) == ["PRICE", "TOWN", "FLOOR AREA", "mean", "std", "lower", "upper"]
    assert output.iloc[1, 3:].isna().all()
    assert output["std"].idxmax() == 2
    assert "'=1+1" in set(output["TOWN"])
    exact = load(folder / "model.nc").predict(table.dropna())
    expected = [exact.mean, exact.observation_std, *exact.interval(0.8)]
    np.testing.assert_allclose(output.dropna().iloc[:, 3:].T, expected, rtol=1e-9)


def test_held_out_rows_reach_no_part_of_the_trial_fit(folder, tmp_path, monkeypatch):
    sizes, original = [], pipeline.tuning.fit_kernel

    def spy(kernel, x, y, noise_std):
        sizes.append(len(y))
        return original(kernel, x, y, noise_std)

    monkeypatch.setattr(pipeline.tuning, "fit_kernel", spy)
    options = ["--features", "Floor_Area=4", "--bond-dim", 3, "--holdout", 0.5, *QUICK]
    result = run(
        "fit", folder / "train.csv", "--target", "price", "--out", tmp_path / "m", *options
    )
    assert sizes == [199, 398]
    assert re.search(r"floor area +numeric +4 .*bond dimension 3", result.stdout, re.DOTALL)
    assert "Not converged" in result.stdout
    assert "did not converge" in run("predict", tmp_path / "m", folder / "train.csv").stderr


def test_every_form_of_a_table_gives_the_same_model(tmp_path):
    table = houses(60, 2).replace({"=1+1": "south"})
    table.to_csv(tmp_path / "clean.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet")
    table.to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    text = table.rename(columns=str.title).to_csv(sep=";", decimal=",", index=False)
    text = "\ufeffHouse prices\n\n" + text + ";;;\n"
    (tmp_path / "export.csv").write_bytes(text.replace("\n", "\r\n").encode())
    outputs = set()
    for name in ("clean.csv", "t.parquet", "t.xlsx", "export.csv"):
        options = ["--target", "price", "--out", tmp_path / "m.nc", "--holdout", 0, *QUICK]
        assert run("fit", tmp_path / name, *options).exit_code == 0
        outputs.add(run("predict", tmp_path / "m.nc", tmp_path / "clean.csv").stdout)
    assert len(outputs) == 1
    assert outputs.pop().count("\n") == 61


def test_an_interrupted_fit_leaves_the_old_model(folder, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline.pilot, "start_sweeps", interrupt)
    (tmp_path / "m.nc").write_bytes(b"old")
    result = run("fit", folder / "train.csv", "--target", "price", "--out", tmp_path / "m.nc")
    assert result.exit_code == 130
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"town": ["east", "north"]}, [], "Row 2, column 'town': 'east'"),
        ({"floor area": [1, "#DIV/0!"]}, [], "Row 3, column 'floor area': '#DIV/0!'"),
        ({"Mean": 1}, [], "'Mean' would clash"),
        ({}, ["--level", 90], "--level must lie strictly between 0 and 1"),
    ],
)
def test_a_mistake_in_predict(folder, tmp_path, change, options, message):
    result = predict(folder, houses(2, 3).assign(**change), tmp_path / "new.csv", *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit train.csv --target cost --out x.nc", "no column 'cost'"),
        ("fit train.csv --target price --out train.csv", "must be different files"),
        ("fit train.csv --target price --out .", "is a folder"),
        ("fit train.csv --target price --out train.csv/x.nc", "Cannot write to the folder"),
        ("fit train.csv --target price --out x.nc --features many", "takes a whole number"),
        ("fit train.csv --target price --out x.nc --lengthscale size=2", "no column 'size'"),
        ("fit train.csv --target price --out x.nc --noise-std 0", "noise_std must be"),
        ("predict train.csv train.csv", "not a netCDF file"),
        ("predict absent.nc train.csv", "absent.nc"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(folder, monkeypatch, arguments, message):
    monkeypatch.chdir(folder)
    result = run(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr.splitlines()[-1]
    assert not (folder / "x.nc").exists()


def test_one_column_keeps_its_missing_rows(tmp_path):
    houses(60, 2)[["floor area", "price"]].to_csv(tmp_path / "t.csv", index=False)
    options = ["--target", "price", "--out", tmp_path / "model.nc", "--holdout", 0, *QUICK]
    run("fit", tmp_path / "t.csv", *options)
    result = predict(tmp_path, pd.DataFrame({"floor area": [50, None, 70]}), tmp_path / "new.csv")
    assert pd.read_csv(io.StringIO(result.stdout))["mean"].isna().tolist() == [False, True, False]
