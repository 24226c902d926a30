"""A slip of letter case, and a first column that only counts the rows."""

import numpy as np
import pandas as pd
import pytest

from tngp.inference._tables.preparation.prepare import Settings, prepare
from tngp.inference.estimator import MPSClassifier


@pytest.mark.parametrize(
    ("counts", "kept"),
    [
        ({"East": 20, "east": 1, "West": 20}, ("East", "West")),
        ({"EAST": 4, "East": 1, "east": 90, "West": 20}, ("West", "east")),
        ({"a": 20, "A": 15, "b": 20}, ("A", "a", "b")),
        ({"AA": 90, "Aa": 5, "aa": 1}, ("AA", "Aa", "aa")),
    ],
)
@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_rare_spelling_is_the_common_one(counts, kept, dtype):
    cells = pd.Series(np.repeat(list(counts), list(counts.values())), dtype=dtype)
    y = np.random.default_rng(0).normal(size=len(cells))
    table = prepare(cells.to_frame("side"), y, Settings())
    assert table.columns[0].categories == kept
    assert table.rows.x.max() == len(kept) - 1
    assert sum("letter case" in note for note in table.notes) == len(counts) - len(kept)


def test_so_is_a_rare_spelling_of_a_class():
    x = np.random.default_rng(0).normal(size=(150, 1))
    y = np.where(x[:, 0] > 0, "Yes", "No").astype(object)
    y[x.argmax()] = "yes"
    model = MPSClassifier(np.inf).fit(x, y)
    assert model.classes_.tolist() == model.predict([[-1], [1]]).tolist() == ["No", "Yes"]
    assert "'yes' as 'Yes'" in model.notes_[0]


@pytest.mark.parametrize(
    ("name", "by", "target", "is_used"),
    [
        ("n", ["y"], "y", False),
        ("n", ["site", "y"], "y", False),
        ("n", ["kind"], "kind", False),
        ("n", ["a"], "y", False),
        ("n", [], "y", True),
        ("n", [], "trend", True),
        ("Day", ["y"], "y", True),
    ],
)
def test_the_counter_of_a_sorted_table_is_left_out(name, by, target, is_used):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.normal(size=90), "site": rng.choice(["p", "q"], 90)})
    rows = rows.assign(y=rows.a + rng.normal(size=90), kind=rng.choice(["u", "v", "w"], 90))
    rows = rows.sort_values(by, ascending=False).assign(**{name: np.arange(1, 91)})
    rows["trend"] = rows[name] + rng.normal(0, 0.1, 90)
    for own in (rows, rows.sample(70, random_state=0)):  # A trial fit must choose alike.
        table = prepare(own[[name, "a", "site"]], own[target], Settings())
        assert bool(table.columns[0].sites) == is_used
        assert any("Left out" in note for note in table.notes) != is_used
