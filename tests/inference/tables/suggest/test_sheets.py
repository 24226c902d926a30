"""`tngp suggest` on sheets as people keep them, round after round."""

import codecs
import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from tngp.cli import app

SHEET = Path("runs.csv")
LABELS = ["éther", "-OMe", "a, b; c", "=dmso"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words, command="suggest", status=0):
    result = CliRunner().invoke(app, [command, str(SHEET), *map(str, words)])
    assert result.exit_code == status, result.output
    return result


def picks_of(result):
    return pd.read_csv(io.StringIO(result.stdout))


def save(**columns):
    pd.DataFrame(columns).to_csv(SHEET, index=False)


@given(
    form=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", ".")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    has_last_end=st.booleans(),
    has_decimals=st.booleans(),
    has_title=st.booleans(),
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_a_sheet_goes_round_three_times_and_reads_back_whole(
    form, encoding, line_end, has_last_end, has_decimals, has_title
):
    separator, mark = form
    rows = [["Essai 4"]] if has_title else []
    rows += [["groupe", "température", "rendement"]]
    rows += [
        [own, f"{20 + 9 * k}{mark + '5' if has_decimals else ''}", 5]
        for k, own in enumerate(LABELS)
    ]
    stream = io.StringIO(newline="")
    csv.writer(stream, delimiter=separator, lineterminator=line_end).writerows(rows)
    text = stream.getvalue() if has_last_end else stream.getvalue().removesuffix(line_end)
    SHEET.write_bytes(text.encode(encoding))
    Path("runs.csv.space.toml").unlink(missing_ok=True)
    options = ["--target", "rendement", "--count", 2, "--encoding", encoding]
    if not has_decimals and separator != ",":
        options += ["--decimal", mark] if form not in [(";", ","), ("\t", ".")] else []

    for number in range(3):
        before = SHEET.read_bytes()
        run(*options, "--append", *(["--range", "température=20.0:50.0"] * (number == 0)))
        assert SHEET.read_bytes().startswith(before)
    text = SHEET.read_bytes().decode(encoding)
    assert "\ufeff" not in text
    assert text.count("\n") == text.count(line_end) == len(rows) + 6
    added = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))[len(rows) :]
    assert {row[0] for row in added} <= {"éther", "'-OMe", "a, b; c", "'=dmso"}
    assert all(20 <= float(row[1].replace(mark, ".")) <= 50 and row[2:] == [""] for row in added)
    assert not any({".", ","}.difference(mark) & {*row[1]} for row in added)
    plan = run(*options[:2], *options[4:], command="plan").stdout
    assert '"groupe"' not in plan
    assert 'groupe = ["-OMe", "=dmso", "a, b; c", "éther"]' in plan
    assert '"température" = { range = [20, 50] }' in plan


def test_the_shell_can_append_to_a_european_sheet():
    lines = ["groupe;température;rendement", "éther;23,3;53,1", "-OMe;35,4;53,1"]
    SHEET.write_bytes("\r\n".join(lines).encode("cp1252"))
    options = ["--target", "rendement", "--encoding", "cp1252"]
    with SHEET.open("ab") as sheet:
        command = [sys.executable, "-m", "tngp.cli", "suggest", SHEET, *options]
        subprocess.run(command, stdout=sheet, check=True)
    after = SHEET.read_bytes().decode("cp1252").split("\r\n")
    assert after[:3] == lines
    assert {line.split(";")[0] for line in after[3:-1]} == {"éther", "'-OMe"}
    assert "Under way, and allowed for: rows 4, 5, 6, 7, 8" in run(*options).stderr


def test_a_sheet_that_changed_meanwhile_is_not_replaced(monkeypatch):
    from tngp.inference._tables.suggest import suggest as module

    def edit_and_suggest(*arguments, suggestion=module.suggestion):
        SHEET.write_text("a,y\n1.5,7\n2.5,8\n")
        return suggestion(*arguments)

    save(a=[1.5, 2.5], y=[7, None])
    monkeypatch.setattr(module, "suggestion", edit_and_suggest)
    run("--target", "y", "--append", status=2)
    assert SHEET.read_text() == "a,y\n1.5,7\n2.5,8\n"


def test_a_campaign_starts_from_a_plan_alone_and_reports_its_trade_offs():
    plan = "[factors]\na = { range = [0, 1] }\nb = [1, 2]\n"
    plan += '[goals]\ngain = "maximize"\ncost = "minimize"\n'
    Path("plan.toml").write_bytes(codecs.BOM_UTF8 + plan.encode())
    run("--plan", "plan.toml", "--append", "--count", 8)
    sheet = pd.read_csv(SHEET)
    assert (list(sheet), len(sheet)) == (["a", "b", "gain", "cost"], 8)
    save(a=sheet.a, b=sheet.b, gain=sheet.a * sheet.b, cost=sheet.a + sheet.b)
    result = run("--plan", "plan.toml", "--append", "--report", "r.html")
    assert list(picks_of(result))[4:8] == ["gain_mean", "gain_std", "cost_mean", "cost_std"]
    assert pd.read_csv(SHEET).shape == (13, 4)
    assert "trade-offs" in result.stderr
    assert "trade-offs" in Path("r.html").read_text("utf-8")


def test_a_written_plan_gives_the_picks_of_no_plan():
    shares = [10, 35, 50, 20, 80, 65]
    save(
        Exp=range(1, 7),
        a=shares,
        b=100 - np.array(shares),
        dose=10.0 ** np.array([-3, 0, -5, -1, -4, -2]),
        y=[1, 4, 2, 3, 6, 5],
    )
    Path("plan.toml").write_text(run("--target", "y=minimize", command="plan").stdout)
    assert run("--plan", "plan.toml").stdout == run("--target", "y=minimize").stdout


def test_a_second_result_is_no_factor():
    heat = np.array([44.0, 97, 109, 75, 60, 52, 48, 66])
    done = np.where(np.arange(8) < 6, 1, np.nan)
    save(heat=heat + 0.5, y=heat * done, purity=(100 - heat / 7) * done)
    result = run("--target", "y")
    assert picks_of(result).purity.isna().all()
    assert "Left out 'purity'" in result.stderr
    picks = picks_of(run("--target", "y", "--target", "purity"))
    assert picks[["y_mean", "purity_mean"]].notna().all(axis=None)


def test_a_guard_and_letter_case_make_no_new_category():
    save(group=["-OMe", "'-OMe", "THF", "thf", "THF"], heat=[1.5, 2, 3, 4, 5], y=1)
    assert 'group = ["-OMe", "THF"]' in run("--target", "y", command="plan").stdout


def test_names_alone_do_not_drop_a_factor_and_bookkeeping_is_left_out():
    factors = {"mean": [0.5, 3, 2, 1], "std": [0.1, 0.4, 0.2, 0.3], "batch": [50, 250, 100, 75]}
    save(Exp=[1, 2, 3, 4], **factors, Comment=["ok", "ok", "cloudy", None], y=[1, 4, 2, 3])
    picks = picks_of(run("--target", "y"))
    assert picks[[*factors, "y_mean"]].notna().all(axis=None)
    assert picks[["Exp", "Comment"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("cells", "flag", "holds"),
    [
        ([1, 2], "--range=a=1.0:2.0", lambda a: (a % 1).any() and a.between(1, 2).all()),
        (["20%", "30%"], "--range=a=10%:50%", lambda a: a.str[:-1].astype(float).min() == 10),
        (["1,200.5", "900"], "--fix=a=1,000", lambda a: (a == 1000).all()),
        ([], "--range=a=200,400,800", lambda a: {*a} == {200, 400, 800}),
        ([1, 2], "--range=a=0:1e20", lambda a: a.between(0, 1e20).all() and a.max() == 1e20),
    ],
)
def test_flags_are_read_as_the_cells_are(cells, flag, holds):
    save(a=cells, b=np.arange(len(cells)) + 0.5, y=1)
    assert holds(picks_of(run("--target", "y", flag, "--range", "b=0:9")).a)


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--fix=a=1,000", "two ways"), ("--range=a=10%:50%", "written without %")],
)
def test_a_flag_that_the_cells_do_not_settle_is_refused(flag, message):
    SHEET.write_text("a;b;y\n900;1;1\n1200;2;1\n")
    assert message in run("--target", "y", flag, status=2).stderr


def test_the_space_does_not_shrink_between_rounds():
    SHEET.write_text("solvent,heat,y\n")
    flags = ["--range", "solvent=a,b,c,d,e", "--range", "heat=20:120"]
    run("--target", "y", "--append", "--count", 1, *flags)
    plan = run("--target", "y", command="plan").stdout
    assert 'solvent = ["a", "b", "c", "d", "e"]' in plan
    assert "heat = { range = [20, 120] }" in plan
