"""Several goals, limits, and the advice to stop."""

import itertools

import numpy as np
import pandas as pd
import pytest

from tngp.inference import suggest
from tngp.inference._tables.plan.plan import Goal
from tngp.inference._tables.suggest.campaign import Campaign
from tngp.inference._tables.suggest.results import Results
from tngp.inference._tables.suggest.suggest import suggestion
from tngp.inference._tables.suggest.utility import Utility

UNIT = {"a": (0.0, 1.0), "b": (0.0, 1.0)}


def runs(count, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).random((count, 2)), columns=list(UNIT))


def results(x):
    """The best trade-offs are those with b = 0.3."""
    return pd.DataFrame({"gain": x.a - 2 * (x.b - 0.3) ** 2, "cost": x.a**2, "ph": 4 + 6 * x.b})


def hypervolume(points):
    """By inclusion and exclusion."""
    sizes = range(1, len(points) + 1)
    sets = (own for size in sizes for own in itertools.combinations(points, size))
    return sum((-1) ** (len(own) + 1) * np.min(own, 0).prod() for own in sets)


@pytest.mark.parametrize("num_goals", [1, 2, 3, 4])
def test_the_expected_best_utility_is_the_hypervolume(num_goals):
    rng = np.random.default_rng(num_goals)
    points = rng.uniform(0.2, 2, (6, num_goals))
    utility = Utility([Goal("maximize")] * num_goals, np.zeros(num_goals), np.ones(num_goals))
    best = utility.volume(utility.reach(points.T[:, None], utility.directions(4000, rng))).max(1)
    error = best.std() / len(best) ** 0.5
    assert best.mean() == pytest.approx(hypervolume(points), abs=3 * error + 1e-12)


def test_a_draw_that_breaks_a_limit_is_worth_nothing():
    utility = Utility([Goal("maximize"), Goal(below=0.5)], np.zeros(2), np.ones(2))
    values = np.array([[[3.0, 9.0]], [[0.4, 0.6]]])
    assert utility.volume(utility.reach(values, np.ones((1, 1, 1))))[0] == pytest.approx([3, 0])


def test_the_front_is_the_runs_that_no_other_beats():
    y = np.random.default_rng(0).random((40, 3))
    goals = {"p": Goal("maximize"), "q": Goal("minimize"), "r": Goal(below=0.7)}
    kept = np.flatnonzero(y[:, 2] <= 0.7)
    beaten = [((y[kept, 0] > y[row, 0]) & (y[kept, 1] < y[row, 1])).any() for row in kept]
    front = Results.of(pd.DataFrame(y, columns=list(goals)), goals).front()
    assert sorted(front) == list(kept[~np.array(beaten)])


def test_picks_spread_along_the_trade_offs_though_some_results_are_lacking():
    x = runs(20)
    y = results(x)[["gain", "cost"]]
    y.loc[:3, "cost"] = np.nan
    y.loc[4:6, "gain"] = np.nan
    picks = suggest(x, y, goal={"gain": "maximize", "cost": "minimize"}, ranges=UNIT)
    assert list(picks)[2:-1] == ["gain_mean", "gain_std", "cost_mean", "cost_std"]
    assert abs(picks.b - 0.3).max() < 0.12
    assert np.ptp(picks.a) > 0.4
    for name in y:
        errors = abs(picks[f"{name}_mean"] - results(picks)[name])
        assert (errors < 4 * picks[f"{name}_std"]).all()
    assert any("best trade-offs" in note for note in picks.attrs["notes"])


@pytest.mark.parametrize(
    ("goal", "column", "best"),
    [
        ({"ph": {"near": 7.6}}, "b", 0.6),
        ({"gain": "maximize", "cost": {"below": 0.25}}, "a", 0.5),
        ({"cost": "minimize", "gain": {"above": 0.6}}, "a", 0.6),
    ],
)
def test_a_value_and_a_limit_are_found(goal, column, best):
    x = runs(20)
    picks = suggest(x, results(x), count=1, goal=goal, ranges=UNIT)
    assert picks[column].item() == pytest.approx(best, abs=0.04)


@pytest.mark.parametrize("code", [1e9, -999])
@pytest.mark.parametrize("goal", ["maximize", "minimize"])
def test_a_number_that_stands_for_a_failure_counts_as_one(code, goal):
    x = runs(12)
    y = results(x).gain.astype(object)
    coded, said = (suggest(x, y.mask(x.index == 3, own), goal=goal) for own in (code, "failed"))
    pd.testing.assert_frame_equal(coded, said)


@pytest.mark.parametrize(("count", "is_done"), [(8, False), (40, True)])
def test_the_advice_to_stop_needs_many_runs_that_have_gained_little_of_late(count, is_done):
    x = runs(count)
    x.loc[0] = [1.0, 0.3]
    outlook = suggestion(Campaign.of(x, results(x).gain, ranges=UNIT), 2, 0, False).outlook
    assert outlook.is_done == is_done


def test_a_space_with_better_rows_is_never_called_done():
    x = runs(40) * [0.5, 1]
    outlook = suggestion(Campaign.of(x, results(x).gain, ranges=UNIT), 2, 0, False).outlook
    assert outlook.is_hopeful


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"gian": "maximize"}, "no result 'gian'. Did you mean 'gain'"),
        ({"cost": {"below": 1}}, "only limits"),
        ({"gain": "explore", "cost": "minimize"}, "no other goal"),
        ({"ph": {"near": "seven"}}, "near takes a finite number"),
    ],
)
def test_goals_that_make_no_sense_are_refused(goal, message):
    with pytest.raises(ValueError, match=message):
        suggest(runs(8), results(runs(8)), goal=goal)
