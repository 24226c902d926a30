"""`suggest` and `tngp suggest`, on functions whose best rows are known."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tngp.cli import app
from tngp.inference import suggest
from tngp.inference._tables.explain.fits import interpolate_draws
from tngp.inference._tables.plan.space import Space
from tngp.inference._tables.suggest import batch
from tngp.inference._tables.suggest.campaign import Campaign
from tngp.inference._tables.suggest.search import maxima
from tngp.inference._tables.suggest.surrogate import Inputs, Surrogate

FIGURES = ["mean", "std", "chance_to_improve"]
SOLVENTS = {"water": 0.0, "ethanol": 1.0, "dmso": 3.0}


def reactions(count, seed=0):
    """The best is dmso at 70 degrees for 4 hours, which gives 13."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {"solvent": np.resize([*SOLVENTS], count), "heat": rng.uniform(20, 100, count).round(1)}
    )
    x["hours"] = rng.integers(1, 5, count)
    return x, truth(x) + rng.normal(0, 0.1, count)


def truth(x):
    return (x.solvent.map(SOLVENTS) + 2.5 * x.hours - ((x.heat - 70) / 20) ** 2).to_numpy(float)


def space_of(x):
    return Space.of(Campaign.of(x, np.zeros(len(x))).completed.plan, x)


def fit_surrogate(space, x, y):
    known = space.read(x)
    return Surrogate.fit(Inputs.of(space, known, 0), known, y, 0)


@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_picks_are_near_the_best_and_their_figures_hold(goal, sign):
    x, y = reactions(24)
    picks = suggest(x, sign * y, goal=goal)
    assert list(picks) == [*x, *FIGURES]
    assert truth(picks).max() > 12.9
    assert picks.hours.dtype.kind == "i"
    assert picks.heat.between(x.heat.min(), x.heat.max()).all()
    assert not (picks[list(x)].assign(heat=picks.heat // 0.5)).duplicated().any()
    assert (abs(picks["mean"] - sign * truth(picks)) < 4 * picks["std"]).all()
    assert (picks.chance_to_improve[truth(picks) > truth(x).max() + 0.5] > 0.8).all()
    assert f"Best so far: {sign * y.max():.4g}, in row {y.argmax()}" in picks.attrs["notes"][0]


def test_candidates_keep_their_index_and_may_have_new_categories():
    (x, y), grid = reactions(12), itertools.product(["dmso", "new", "newer"], [30.0, 70.0], [1, 4])
    listed = pd.DataFrame([*grid], columns=list(x)).rename(index=lambda row: f"well {row}")
    picks = suggest(x, y, listed, 3, fixed={"heat": 70})
    pd.testing.assert_frame_equal(picks[list(x)], listed.loc[picks.index])
    assert {*picks.index} == {"well 3", "well 7", "well 11"}
    assert picks.loc["well 7", "std"] > picks.loc["well 3", "std"]


def test_no_row_is_repeated_unless_replicates_are_allowed():
    x, y = np.arange(8)[:, None], np.array([1, 2, 3, 9, np.nan, "failed", 2, 1], object)
    with pytest.raises(ValueError, match="Only 0 rows of the space are left"):
        suggest(x, y, count=1)
    assert {*suggest(x, y, count=2, ranges={0: (0, 9)}).x0} == {8, 9}
    assert {*suggest(x, y, count=6, replicates=True).x0} == {0, 1, 2, 3, 6, 7}


def test_a_run_under_way_turns_the_batch_elsewhere():
    x = np.r_[0:0.14:5j, 0.36:0.64:9j, 0.86:1:5j][:, None]
    y = np.sin(2 * np.pi * x[:, 0]) ** 2
    for goal in ("maximize", "explore"):
        (first,) = suggest(x, y, count=1, goal=goal).x0
        (second,) = suggest(np.r_[x, [[first]]], np.r_[y, np.nan], count=1, goal=goal).x0
        assert sorted([first, second]) == pytest.approx([0.27, 0.73], abs=0.1)


def test_one_result_far_above_the_rest_is_not_set_aside():
    x, y = reactions(60)
    y[7] += 100
    assert fit_surrogate(space_of(x), x, y).posterior.y.max() == y[7]


def test_a_target_of_0_and_1_gives_probabilities():
    x = np.random.default_rng(0).random((40, 2))
    picks = suggest(x, x[:, 0] > 0.6, count=3)
    assert (picks.x0 > 0.6).all()
    assert picks["mean"].between(0.5, 1).all()


def test_the_start_fills_the_space():
    empty = pd.DataFrame(columns=["a", "b", "c"])
    picks = suggest(empty, [], count=9, ranges={"a": (0, 9), "b": (-1, 1), "c": list("xyz")})
    assert "space-filling" in picks.attrs["notes"][-1]
    assert picks[FIGURES].isna().all(axis=None)
    assert picks.c.value_counts().between(2, 4).all()
    assert np.diff(np.sort(np.r_[0, picks.a, 9])).max() < 2.5  # Random rows leave 2.6 on average.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ranges": {"heat": (90, 30)}}, "upside down"),
        ({"ranges": {"heat": (0, np.inf)}}, "two finite numbers"),
        ({"ranges": {"solvent": (0, 1)}}, "holds categories"),
        ({"fixed": {"heat": "warm"}}, "holds numbers"),
        ({"fixed": {"colour": 1}}, "no column 'colour'"),
        ({"candidates": reactions(3)[0][:0]}, "space is empty"),
        ({"candidates": reactions(9, 1)[0], "fixed": {"heat": 5}}, "space is empty"),
        ({"candidates": reactions(9, 1)[0][["heat"]]}, "lack the column 'solvent'"),
        ({"candidates": reactions(3, 1)[0]}, "Only 3 rows"),
        ({"count": 10**9}, "at most 1,000"),
        ({"goal": "best"}, "goal must be one of"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        suggest(*reactions(8), **arguments)


@pytest.mark.usefixtures("x64")
def test_the_search_finds_the_maxima_that_listing_does():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 7, (80, 5)), rng.normal(size=(3, 5, 7))
    runs = pd.DataFrame(codes, columns=list("abcde")).astype("category")
    space = space_of(runs)
    posterior = fit_surrogate(space, runs, effects[:, range(5), codes].prod(-1).sum(0)).posterior
    anchors = np.r_[posterior.x, space.sample(200, rng)]
    network = interpolate_draws(
        posterior.gps[0], anchors, 100, posterior.used_columns, np.eye(1), rng
    )
    listed, found = (
        network.along(rows)(0, rows[:, 0])[:, 0]
        for rows in (space.rows, maxima(network, space.axes))
    )
    assert len(space.rows) == 7**5
    assert np.isclose(found.diagonal(), listed.max(1)).mean() >= 0.95


def test_exploring_picks_the_row_that_lowers_the_variance_most():
    rng = np.random.default_rng(0)
    f = rng.normal(size=(50, 8)) @ rng.normal(size=(8, 8))
    k = np.cov(f.T)

    def left(rows):
        return np.trace(
            k
            - k[:, rows] @ np.linalg.solve(k[np.ix_(rows, rows)] + 0.3 * np.eye(len(rows)), k[rows])
        )

    best = min(range(1, 8), key=lambda row: left([0, row]))
    assert batch.most_informative([f], [0.3], 1, 1, 7)[0] == [best - 1]


def run(*arguments):
    return CliRunner().invoke(app, ["suggest", *map(str, arguments), "--target", "yield"])


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_the_commands_rows_can_be_appended_as_they_are(separator, mark, tmp_path):
    (x, y), sheet = reactions(12), tmp_path / "runs.csv"
    x.insert(0, "run", range(1, 13))
    x.insert(2, "yield", y)
    x.to_csv(sheet, sep=separator, decimal=mark, index=False)
    sheet.write_text(
        before := sheet.read_text() + separator.join(["13", "dmso", "FAILED", "99", "1\n"])
    )
    first = run(
        sheet,
        "--count",
        2,
        "--range",
        "Heat=60:80",
        "--fix",
        "solvent==dmso",
        "--report",
        tmp_path / "r.html",
    )
    assert sheet.read_text() == before
    assert "counts as the worst result, and is not repeated: row 14" in first.stderr
    assert (tmp_path / "r.html").read_text().count("<img") == 2
    picks = pd.read_csv(io.StringIO(first.stdout), sep=separator, decimal=mark)
    assert list(picks) == [*x, *FIGURES]
    assert picks[["run", "yield"]].isna().all(axis=None)
    assert picks.heat.between(60, 80).all()
    assert {*picks.solvent} == {"'=dmso"}
    sheet.write_text(before + first.stdout)
    assert "Under way, and allowed for: rows 16, 17" in run(sheet).stderr


def test_the_command_starts_from_a_header_and_candidates(tmp_path):
    (tmp_path / "runs.csv").write_text("Solvent,heat,hours,yield\n")
    reactions(9)[0].to_csv(tmp_path / "all.csv", index=False)
    result = run(tmp_path / "runs.csv", "--candidates", tmp_path / "all.csv", "--count", 3)
    assert "space-filling" in result.stderr
    assert {*pd.read_csv(io.StringIO(result.stdout)).Solvent} == {*SOLVENTS}
    refused = run(tmp_path / "runs.csv", "--range", "heat=9:1")
    assert (refused.exit_code, refused.stdout, "upside down" in refused.stderr) == (2, "", True)


def test_a_small_batch_is_varied_and_a_large_one_spends_no_row_on_a_long_shot():
    """Each of five regions is the best in a fifth of the draws, and has two like rows."""
    pool = np.linspace(0, 1, 15)[:, None]
    space = space_of(pd.DataFrame(pool, columns=["x"]))
    regions = np.tile(np.eye(5), (20, 1))
    values = np.c_[regions.repeat(2, 1), 2 * np.eye(100, 5)]
    small, large = (batch.most_improving(space, pool, values, np.zeros(100), n)[0] for n in (5, 10))
    assert small == [0, 2, 4, 6, 8]
    assert sorted(large) == [*range(10)]


def test_a_factor_may_have_the_name_of_the_result():
    x = pd.DataFrame(np.random.default_rng(0).random((3, 2)), columns=["x", "y"])
    for y in (x.y**2, np.ones(3)):
        assert list(suggest(x, y)) == ["x", "y", *FIGURES]
