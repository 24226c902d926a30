"""Every pick keeps the plan, and what all the runs obey. The rules are checked here by hand."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tngp.inference import suggest
from tngp.inference._tables.plan.reading import read_plan
from tngp.inference._tables.plan.writing import plan_text

PARTS = ["resin", "filler", "fibre"]


@st.composite
def plans(draw):
    step = draw(st.sampled_from([{}, {"step": 1}, {"step": 2.5}]))
    factors = {
        "solvent": ["water", "dmso", "thf"],
        "heat": {"range": [20, 120]} | draw(st.sampled_from([{}, {"step": 5}, {"step": 30}])),
        "dose": {"range": [1e-5, 0.1], "log": draw(st.booleans())},
        "stirring": [200, 400, 800],
        "load": {"range": [1, 5], "only_if": {"solvent": ["dmso", "thf"]}},
    } | {name: {"range": [0, draw(st.sampled_from([50, 80]))]} | step for name in PARTS}
    kind = draw(st.sampled_from(["equals", "at_most", "at_least"]))
    rules = [
        {"sum": dict.fromkeys(PARTS, 1), kind: draw(st.sampled_from([40, 100]))},
        {"sum": {"resin": 1, "filler": -2}, "at_most": 0},
        {"never": {"solvent": "water", "heat": {"above": draw(st.integers(30, 100))}}},
        {"never": {"stirring": [200, 400], "fibre": {"above": 30}}},
        {"same_in_batch": draw(st.sampled_from([["heat"], ["solvent", "stirring"], ["resin"]]))},
    ]
    kept = [rule for rule in rules if draw(st.booleans())]
    return {"factors": factors, "goals": {"y": "maximize"}, "rules": kept}


def meets(picks, conditions):
    each = [
        picks[name] > own["above"] if isinstance(own, dict) else picks[name].isin(np.ravel(own))
        for name, own in conditions.items()
    ]
    return np.all(each, 0)


def assert_kept(plan, picks):
    for name, factor in plan["factors"].items():
        if isinstance(factor, list):
            assert picks[name].isin(factor).all()
            continue
        applies = meets(picks, factor["only_if"]) if "only_if" in factor else True
        assert (picks[name].notna() == applies).all()
        values = picks[name].dropna()
        assert values.between(*factor["range"]).all()
        if "step" in factor:
            assert not ((values - factor["range"][0]) % factor["step"]).any()
    for rule in plan["rules"]:
        if "sum" in rule:
            total = sum(weight * picks[name] for name, weight in rule["sum"].items())
            assert total.min() > rule.get("equals", rule.get("at_least", -np.inf)) - 1e-6
            assert total.max() < rule.get("equals", rule.get("at_most", np.inf)) + 1e-6
        elif "never" in rule:
            assert not meets(picks, rule["never"]).any()
        else:
            assert len(picks[rule["same_in_batch"]].drop_duplicates()) == 1


@given(plans(), st.integers(0, 99))
@settings(max_examples=12)
def test_the_first_design_keeps_any_plan(plan, seed):
    assert_kept(plan, suggest(None, None, count=6, seed=seed, plan=plan))


@given(plans(), st.sampled_from(["maximize", "explore"]))
@settings(max_examples=5)
def test_a_models_picks_keep_any_plan_though_the_best_rows_break_it(plan, goal):
    x = suggest(None, None, count=12, plan=plan | {"rules": []})[list(plan["factors"])]
    y = x.heat + x.resin + x.fibre + 30 * (x.solvent == "water") - x.stirring / 20
    picks = suggest(x, y, count=4, goal=goal, plan=plan)
    assert picks["mean"].notna().all()
    assert_kept(plan, picks)


@given(plans())
def test_a_written_plan_reads_back(plan):
    read = read_plan(plan)
    assert repr(read_plan(tomllib.loads(plan_text(read)))) == repr(read)


def test_the_manuals_plan_starts_a_campaign():
    page = (Path(__file__).parents[4] / "docs/plans.md").read_text("utf-8")
    plan = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    picks = suggest(None, None, plan=plan)
    assert_kept(plan, picks)
    assert list(picks)[-3:] == ["impurity_mean", "impurity_std", "chance_to_improve"]


def test_a_shared_setting_is_the_one_with_the_best_batch():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"oven": np.resize([100, 150, 200], 18), "time": rng.random(18)})
    y = x.time - (x.oven - 150) ** 2 / 2000
    plan = {
        "factors": {"oven": [100, 150, 200], "time": {"range": [0, 2]}},
        "rules": [{"same_in_batch": ["oven"]}],
    }
    assert list(suggest(x, y, count=3, plan=plan).oven) == [150] * 3


def test_candidates_that_break_a_rule_are_left_out():
    rows = pd.DataFrame(np.indices((5, 5)).reshape(2, -1).T, columns=["a", "b"])
    plan = {"rules": [{"sum": {"a": 1, "b": 1}, "at_most": 5}]}
    picks = suggest(rows[:8], (rows.a + rows.b)[:8], rows, 3, plan=plan)
    assert (picks.a + picks.b).max() == 5


RANGES = {name: {"range": [0, 30]} for name in PARTS} | {"solvent": ["water", "dmso"]}


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"rule": []}, "at its top: there is no key 'rule'. Did you mean 'rules'"),
        ({"factors": {"resin": {"rnage": [0, 1]}}}, "factors.resin: .* Did you mean 'range'"),
        ({"factors": {"resin": {"range": [0, 1], "log": True}}}, "factors.resin: .* above 0"),
        ({"factors": {"rezin": [1, 2]}}, "factors: the runs have no column 'rezin'. Did you"),
        ({"rules": [{"sum": {"resin": 1}}]}, "rule 1: a sum takes equals"),
        ({"rules": [{"sum": {"solvent": 1}, "equals": 1}]}, "rule 1: 'solvent' holds categories"),
        ({"rules": [{"never": {"solvent": "watr"}}]}, "rule 1: .* Did you mean 'water'"),
        ({"rules": [{"sum": dict.fromkeys(PARTS, 1), "equals": 100}]}, "rule 1: no row"),
        (
            {"rules": [{"never": {"solvent": own}} for own in ("water", "dmso")]},
            "rule 2: no row .* the rules before it",
        ),
    ],
)
def test_a_faulty_plan_is_refused_with_the_place_and_the_cause(plan, message):
    plan = plan | {"factors": RANGES | plan.get("factors", {})}
    with pytest.raises(ValueError, match=message):
        suggest(pd.DataFrame(columns=list(RANGES)), [], plan=plan)


@pytest.mark.parametrize(("total", "digits"), [(100, 0), (1, 3), (7.5, 2)])
def test_parts_keep_their_sum_without_a_plan(total, digits):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(total * rng.dirichlet(np.ones(3), 14), columns=PARTS).round(digits)
    x["fibre"] = (total - x.resin - x.filler).round(digits)
    x["heat"] = rng.uniform(20, 80, 14)
    picks = suggest(x, x.resin + x.filler / 2 + x.fibre / 3)
    assert picks[PARTS].sum(axis=1).to_numpy() == pytest.approx(total)
    assert f"sum to {total}" in picks.attrs["notes"][0]


def test_a_factor_that_spans_decades_is_searched_on_its_log():
    x = pd.DataFrame({"dose": np.resize(10.0 ** np.arange(-6, 1), 14), "heat": np.arange(14.0) / 7})
    picks = suggest(x, np.exp(-((np.log10(x.dose) + 3.6) ** 2) / 2), count=3)
    assert np.log10(picks.dose[0]) == pytest.approx(-3.6, abs=0.25)
    assert "log scale" in picks.attrs["notes"][0]
    assert not any("unlikely" in note for note in picks.attrs["notes"])


def test_a_ligand_keeps_its_own_angle():
    angles = {"L1": 118.0, "L2": 145.5, "L3": 170.2, "L4": 182.0, "L5": 194.7}
    x = pd.DataFrame({"ligand": np.resize([*angles], 15)})
    x["angle"] = x.ligand.map(angles)
    x["heat"] = np.random.default_rng(0).uniform(50, 110, 15)
    picks = suggest(x, x.heat / 3 - (x.angle - 160) ** 2 / 100)
    assert list(picks.angle) == list(picks.ligand.map(angles))
    assert "move as one" in picks.attrs["notes"][0]


def test_chance_seldom_passes_for_a_rule():
    plan = {"factors": {"a": list("xyz"), "b": list("pq"), "c": [1, 2, 5], "d": [10, 20, 30]}}
    rng = np.random.default_rng(0)
    count = 0
    for _ in range(40):
        x = pd.DataFrame({name: rng.choice(own, 6) for name, own in plan["factors"].items()})
        notes = suggest(x, np.full(6, np.nan), count=1).attrs["notes"]
        count += any("In every run" in note for note in notes)
    assert count <= 0.1 * 40 + 2 * (40 * 0.1 * 0.9) ** 0.5
