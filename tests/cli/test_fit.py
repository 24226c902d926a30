import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tngp.cli import app
from tngp.inference import load
from tngp.inference._tables import pipeline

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
    table.loc[[3, 8], "price"] = table.loc[5, "floor area"] = np.nan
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
    assert re.search(r"town +3 categories .*\nsame +constant", stdout)
    assert stdout.startswith("On 80 held-out rows, a prediction of price is typically off by")
    assert max(map(len, stdout.splitlines())) <= 80
    assert "Fitted 398 rows" in stdout
    scores = re.search(r"\nRMSE +([\d.]+).*\n90% intervals cover +([\d.]+)%", stdout, re.DOTALL)
    assert abs(float(scores[1]) / 5 - 1) < 4 / np.sqrt(2 * 80)
    assert abs(float(scores[2]) - 90) < 4 * 30 / np.sqrt(80)
    assert stdout.splitlines()[-1].startswith("Converged: ")


def test_the_report_has_its_figures_and_text_stays_text(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 6
    assert "<script>" not in page
    assert "&lt;script&gt;" in page


def test_predict_keeps_every_row_and_agrees_with_the_library(folder, tmp_path):
    table = houses(30, 1)[["price", "town", "floor area"]]
    table.loc[1, "floor area"], table.loc[2, "floor area"] = np.nan, 9000
    result = predict(folder, table.rename(columns=str.upper), tmp_path / "new.csv", "--level", 0.8)
    assert "A value is missing in 1 of 30 rows (row 3)" in result.stderr
    assert "(row 4), 'floor area' is far outside" in result.stderr
    output = pd.read_csv(io.StringIO(result.stdout))
    assert list(output) == ["PRICE", "TOWN", "FLOOR AREA", "mean", "std", "lower", "upper"]
    assert set(output["std"].nlargest(2).index) == {1, 2}
    assert "'=1+1" in set(output["TOWN"])
    exact = load(folder / "model.nc").predict(table)
    expected = [exact.mean, exact.observation_std, *exact.interval(0.8)]
    np.testing.assert_allclose(output.iloc[:, 3:].T, expected, rtol=1e-9)


def test_held_out_rows_reach_no_part_of_the_trial_fit(folder, tmp_path, monkeypatch):
    sizes, original = [], pipeline.fit_limit

    def spy(table, *others):
        sizes.append(len(table.rows.y))
        return original(table, *others)

    monkeypatch.setattr(pipeline, "fit_limit", spy)
    options = [
        "--features",
        "Floor_Area=4",
        "--bond-dim",
        3,
        "--holdout",
        0.5,
        "--samples",
        1,
        "--chains",
        1,
    ]
    result = run(
        "fit", folder / "train.csv", "--target", "price", "--out", tmp_path / "m", *options
    )
    assert sizes == [199, 398]
    assert re.search(r"floor area +numeric +4 .*bond dimension 3", result.stdout, re.DOTALL)
    assert "Not converged" in result.stdout
    assert "did not converge" in run("predict", tmp_path / "m", folder / "train.csv").stderr


@pytest.mark.slow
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

    monkeypatch.setattr(pipeline, "fit_limit", interrupt)
    (tmp_path / "m.nc").write_bytes(old := (folder / "model.nc").read_bytes())
    result = run("fit", folder / "train.csv", "--target", "price", "--out", tmp_path / "m.nc")
    assert result.exit_code == 130
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"floor area": [1, "#DIV/0!"]}, [], "Row 3, column 'floor area': '#DIV/0!'"),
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
        ("fit train.csv --target price --out x.nc --no-rows", "needs a finite chain"),
        ("fit train.csv --target price --out x.nc --lengthscale size=2", "no column 'size'"),
        ("fit train.csv --target price --out x.nc --noise-std 0", "--noise-std must be"),
        ("fit train.csv --target price --out x.nc --likelihood counts", "takes whole numbers"),
        ("fit train.csv --target same --out x.nc --likelihood classes", "one class only"),
        ("fit train.csv --target price --out x.nc --holdout-by size", "no column 'size'"),
        ("fit train.csv --target price --out x.nc --test absent.csv", "absent.csv"),
        ("explain train.csv", "not a netCDF file"),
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
    assert pd.read_csv(io.StringIO(result.stdout))["std"].idxmax() == 1


def fit(table, tmp_path, target, *options):
    table.to_csv(tmp_path / "t.csv", index=False)
    result = run(
        "fit", tmp_path / "t.csv", "--target", target, "--out", tmp_path / "model.nc", *options
    )
    assert result.exit_code == 0, result.stderr
    return " ".join(result.stdout.split()), result.stderr


def test_unusual_rows_get_a_warning_and_a_clashing_column_another_name(folder, tmp_path):
    table = houses(3, 3).assign(town=["east", "north", "north"], same=[1, 1, 900], Mean=7)
    result = predict(folder, table, tmp_path / "new.csv")
    assert "(row 2), 'town' has a category that the fit did not see: 'east'" in result.stderr
    assert "(row 4), 'same' differs from 1" in result.stderr
    output = pd.read_csv(io.StringIO(result.stdout))
    assert (output["input_Mean"].tolist(), output["std"].idxmax()) == ([7] * 3, 0)


def test_noise_free_predictions_describe_the_function(folder, tmp_path):
    table = houses(5, 1)
    output = pd.read_csv(
        io.StringIO(predict(folder, table, tmp_path / "n.csv", "--noise-free").stdout)
    )
    draws = np.concatenate(load(folder / "model.nc").sample(table))
    np.testing.assert_allclose(output["std"], draws.std(0), rtol=4 / np.sqrt(2 * len(draws)))
    np.testing.assert_allclose(output["upper"] - output["lower"], 3.29 * output["std"], rtol=0.01)


def test_explain_as_text_json_and_rows(folder, tmp_path):
    text = run("explain", folder / "model.nc").stdout
    assert text.startswith("By its share of the variation in price, what matters most is ")
    summary = json.loads(run("explain", folder / "model.nc", "--json").stdout)
    assert [row["column"] for row in summary["importance"]] == ["floor area", "town", "same"]
    (table := houses(5, 1)).to_csv(tmp_path / "n.csv", index=False)
    output = pd.read_csv(
        io.StringIO(run("explain", folder / "model.nc", tmp_path / "n.csv").stdout)
    )
    assert list(output)[4:] == ["baseline", "shapley_floor area", "shapley_town", "shapley_same"]
    np.testing.assert_allclose(
        output.iloc[:, 4:].sum(axis=1), load(folder / "model.nc").predict(table).mean
    )


@pytest.mark.parametrize("labels", [("No", "=Yes"), (0, 1), ("low", "middle", "high")])
def test_classes_and_probabilities(labels, tmp_path):
    table = houses(160, 0)
    table["price"] = np.array(labels)[pd.qcut(table["price"], len(labels), labels=False)]
    stdout, stderr = fit(table, tmp_path, "price", "--report", tmp_path / "r.html")
    assert "Likelihood: " + ("two classes" if len(labels) == 2 else "classes") in stderr
    assert ("AUC" in stdout, "the base rates log loss" in stdout) == (len(labels) == 2, True)
    assert "Which classes it confuses" in (tmp_path / "r.html").read_text(encoding="utf-8")
    output = pd.read_csv(io.StringIO(predict(tmp_path, table, tmp_path / "n.csv").stdout))
    if labels == (0, 1):
        assert list(output)[4:] == ["mean", "std", "lower", "upper"]
        assert np.mean(output["mean"].round() == table["price"]) > 0.9
    else:
        assert list(output)[4:] == ["prediction", *(f"p_{label}" for label in sorted(labels))]
        np.testing.assert_allclose(output.iloc[:, 5:].sum(axis=1), 1)
        assert np.mean(output["prediction"] == output["price"]) > 0.8
        assert "=Yes" not in set(output["prediction"])


@pytest.mark.slow
def test_a_count_that_is_nearly_all_0_and_1_can_be_held_out(tmp_path):
    table = pd.DataFrame({"a": np.arange(170) / 7, "y": np.r_[np.arange(169) // 20 % 2, 2]})
    assert "33 held-out rows" in fit(table, tmp_path, "y", "--holdout-by", "a")[0]


def test_a_test_files_targets_are_checked_before_the_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(pipeline, "fit_limit")
    for name, low in (("t.csv", 0), ("test.csv", -1)):
        pd.DataFrame({"a": [1, 2, 3], "y": [1, low, 1]}).to_csv(name, index=False)
    result = run("fit", "t.csv", "--target", "y", "--out", "m.nc", "--test", "test.csv")
    assert "Row 3 of --test has the class -1" in result.stderr


def test_one_held_out_row_has_no_standard_error(tmp_path):
    assert "nan" not in fit(houses(5, 0).drop(columns="town"), tmp_path, "price", *QUICK)[0]


def test_a_test_file_scores_the_final_model(tmp_path):
    (fresh := houses(50, 1)).to_csv(tmp_path / "test.csv", index=False)
    stdout, stderr = fit(houses(130, 0), tmp_path, "price", "--test", tmp_path / "test.csv")
    errors = load(tmp_path / "model.nc").predict(fresh).mean - fresh["price"]
    assert (stdout.startswith("On 50 test rows"), "trial" in stderr) == (True, False)
    ours, _, average = map(float, re.search(r"RMSE (\S+) ± \S+ (\S+) ± \S+ (\S+)", stdout).groups())
    assert ours == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert average == pytest.approx(
        np.sqrt(np.mean((fresh["price"] - houses(130, 0)["price"].mean()) ** 2)), rel=1e-3
    )


@pytest.mark.slow
@pytest.mark.exhaustive
def test_random_rows_flatter_a_forecast_and_groups(tmp_path):
    rng = np.random.default_rng(0)
    days, shops = pd.date_range("2024-01-01", periods=200), rng.integers(0, 20, 200)
    sales = rng.normal(0, 1, 200).cumsum() + rng.normal(0, 5, 20)[shops] - 90
    table = pd.DataFrame(
        {"day": days.strftime("%d.%m.%Y"), "shop": [f"s{s}" for s in shops], "sales": sales}
    )
    texts = [
        fit(table, tmp_path, "sales", *by)[0]
        for by in ([], ["--holdout-by", "DAY"], ["--holdout-by", "shop"])
    ]
    errors = [[*map(float, re.findall(r"typically off by (\S+) ±", text))] for text in texts]
    (_, random), (later,), (others,) = errors
    assert min(later, others) > 1.5 * random
    assert all("40 held-out rows with the latest 'day'" in text for text in texts[:2])
    assert "whole groups of 'shop'" in texts[2]


def test_a_fit_no_better_than_the_average_says_so_first(tmp_path):
    table = houses(170, 0).assign(price=np.random.default_rng(1).normal(size=170))
    assert fit(table, tmp_path, "price")[0].startswith(
        "This model is no better than the target's average"
    )


def test_intervals_that_fail_are_called_a_problem(tmp_path):
    fresh = houses(200, 1)
    fresh["price"] += np.random.default_rng(0).normal(0, 12, 200)
    fresh.to_csv(tmp_path / "test.csv", index=False)
    stdout = fit(houses(130, 0), tmp_path, "price", "--test", tmp_path / "test.csv")[0]
    assert re.search("calibration has a problem: .* too narrow", stdout)


def test_a_weight_column_is_no_input_and_an_infinite_bond_is_the_limit(tmp_path):
    table = pd.DataFrame(
        {"dept": list("aabb"), "N": [285, 15, 60, 240], "admit": ["no", "yes"] * 2}
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    options = ["--target", "admit", "--out", tmp_path / "m.nc", "--holdout", 0, "--weight", "n"]
    result = run("fit", tmp_path / "t.csv", *options, "--bond-dim", "inf", "--samples", 30)
    assert "count repeats: 600 rows" in result.stderr
    posterior = load(tmp_path / "m.nc")
    assert ([column.name for column in posterior.columns], posterior.method) == (["dept"], "gp")
    np.testing.assert_allclose(posterior.predict(table[["dept"]][::2]).mean, [0.05, 0.8], atol=0.02)
    table.assign(N=[1, -2, 3, 4]).to_csv(tmp_path / "t.csv", index=False)
    for more, message in (([], "Row 3, column 'N': a weight"), (["--bond-dim", 2.5], "--bond-dim")):
        result = run("fit", tmp_path / "t.csv", *options, *more)
        assert (result.exit_code, message in result.stderr) == (2, True)
