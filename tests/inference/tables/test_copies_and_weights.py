"""Rows that were entered twice, and the one rule for weights."""

import numpy as np
import pandas as pd
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score

from tngp.inference._tables.preparation.copies import merge_copies
from tngp.inference._tables.scores.splits import split_at_random
from tngp.inference.estimator import MPSClassifier, MPSRegressor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def wave(x):
    return np.sin(5 * x[:, 0]) + x[:, 1]


def rmse(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


@pytest.mark.parametrize("num_copied", [15, 150])
def test_copies_change_little_and_stay_on_one_side(rng, num_copied):
    x, fresh = rng.uniform(size=(150, 2)), rng.uniform(size=(200, 2))
    y, rows = wave(x) + rng.normal(0, 0.5, 150), np.r_[:150, :num_copied]
    plain, copied = MPSRegressor().fit(x, y), MPSRegressor().fit(x[rows], y[rows])
    assert copied.noise_std_ == pytest.approx(plain.noise_std_, rel=0.1)
    assert rmse(copied, fresh, plain.predict(fresh)) < 0.2 * plain.noise_std_
    assert copied.notes_[0].startswith(f"{num_copied} rows repeat")
    held = split_at_random(pd.DataFrame(x[rows]).rename(columns=str), y[rows], 0.2, 0).held
    np.testing.assert_array_equal(held[150:], held[:num_copied])


def emptied(table):
    return np.where(np.arange(len(table))[:, None] % 3 == np.arange(4), np.nan, table)


CHANGES = {
    "rounded": lambda table: table.round(3),
    "inputs rounded": lambda table: np.c_[table[:, :3].round(2), table[:, 3]],
    "target rounded": lambda table: np.c_[table[:, :3], table[:, 3].round(2)],
    "other units": lambda table: (table * 2.54 + 32).round(2) / 2.54 - 32 / 2.54,
    "float32": lambda table: table.astype(np.float32),
    "a cell emptied": emptied,
    "another export": lambda table: table * [1, 1, 0, 1] + [0, 0, 7, 0],
}


@given(seed=st.integers(0, 99), change=st.sampled_from(list(CHANGES)), count=st.integers(10, 200))
def test_near_copies_are_found_and_nothing_else(seed, change, count):
    """Fewer close pairs than ten could be chance."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(200, 3))
    table = np.c_[x, wave(x) + rng.normal(0, 0.5, 200)]
    table = np.r_[table, CHANGES[change](table[:count])]
    kept, weights, _ = merge_copies(table[:, :3], table[:, 3], np.ones(len(table)))
    assert sorted(kept % 200) == list(range(200))
    np.testing.assert_array_equal(weights, 1 + (kept % 200 < count))
    assert not np.isnan(table[kept]).any()


def test_a_table_exported_twice_is_fitted_as_if_once(rng):
    x, fresh = (pd.DataFrame(rng.uniform(size=(n, 2)), columns=["a", "b"]) for n in (200, 500))
    y = wave(x.to_numpy()) + rng.normal(0, 0.5, 200)
    twice = pd.concat([x.assign(export="jan"), x.assign(export="feb")])
    plain, model = MPSRegressor().fit(x, y), MPSRegressor().fit(twice, np.r_[y, y])
    assert model.notes_[0].startswith("200 rows repeat")
    assert model.noise_std_ == pytest.approx(plain.noise_std_, rel=0.1)
    assert rmse(model, fresh.assign(export="jan"), plain.predict(fresh)) < 0.2 * plain.noise_std_


def test_repeated_rows_of_a_one_column_classifier_are_copies(rng):
    x = rng.uniform(-2, 2, (200, 1))
    y = rng.random(200) < scipy.special.expit(x[:, 0])
    plain, model = MPSClassifier().fit(x, y), MPSClassifier().fit(np.r_[x, x], np.r_[y, y])
    assert model.notes_[0].startswith("200 rows repeat")
    np.testing.assert_allclose(model.predict_proba(x), plain.predict_proba(x), atol=0.01)


@given(seed=st.integers(0, 99), levels=st.integers(2, 5), noisy=st.booleans())
def test_discrete_rows_that_agree_by_chance_all_count(seed, levels, noisy):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, levels, (300, 2)).astype(float)
    kept, weights, _ = merge_copies(x, x.sum(1) + noisy * rng.poisson(1, 300), np.ones(300))
    assert weights.sum() == 300
    assert len(kept) > 280


@given(seed=st.integers(0, 99), columns=st.integers(1, 3), places=st.integers(2, 4))
def test_close_neighbours_on_a_smooth_function_are_not_near_copies(seed, columns, places):
    x = np.unique(np.random.default_rng(seed).uniform(size=(500, columns)).round(places), axis=0)
    assert len(merge_copies(x, x.sum(1).round(places), np.ones(len(x)))[0]) >= 0.98 * len(x)


@pytest.mark.slow
def test_weights_that_balance_the_classes_shift_the_odds_alone(rng):
    x, fresh = rng.normal(size=(500, 3)), rng.normal(size=(5000, 3))
    y, truth = (rng.random(len(v)) < scipy.special.expit(1.5 * v[:, 0] - 3.7) for v in (x, fresh))
    weights = np.where(y, 0.5 / y.mean(), 0.5 / (1 - y.mean()))
    plain, model = (MPSClassifier(np.inf).fit(x, y, sample_weight=w) for w in (None, weights))
    linear = LogisticRegression().fit(x, y, sample_weight=weights)
    recalls = [recall_score(truth, each.predict(fresh)) for each in (model, linear)]
    assert recalls[0] > recalls[1] - 0.08 > 0.6
    chances = [each.predict_proba(fresh) for each in (plain, model)]
    assert roc_auc_score(truth, chances[1][:, 1]) == pytest.approx(
        roc_auc_score(truth, chances[0][:, 1]), abs=0.005
    )
    shift = model.posterior_.sample(x[:3]) - plain.posterior_.sample(x[:3])
    np.testing.assert_allclose(shift, np.log((1 - y.mean()) / y.mean()))
    balanced = MPSClassifier(np.inf, class_weight="balanced").fit(x, y)
    np.testing.assert_allclose(balanced.predict_proba(fresh), chances[1], atol=0.01)


@pytest.mark.parametrize("options", [{}, {"bond_dim": 2, "num_warmup": 10, "num_samples": 10}])
@pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
def test_a_class_weight_multiplies_that_class_odds(rng, options):
    x, y = rng.normal(size=(130, 1)), rng.choice(list("abc"), 130)
    draws = [
        MPSClassifier(class_weight=weights, **options).fit(x, y).posterior_.sample(x[:2])
        for weights in (None, {"b": 4})
    ]
    np.testing.assert_allclose(
        np.diff(draws[1] - draws[0]) / np.log(4), np.ones((*draws[0].shape[:3], 1)) * [1, -1]
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [({"z": 2}, "names 'z'"), ({"a": 0}, "class_weight of 'a'"), ("even", '"balanced" or a dict')],
)
def test_a_bad_class_weight_is_named(value, message):
    with pytest.raises(ValueError, match=message):
        MPSClassifier(class_weight=value).fit([[0.0], [1.0], [2.0]], ["a", "b", "a"])


@pytest.mark.parametrize("estimator", [MPSClassifier, MPSRegressor])
@pytest.mark.parametrize("discrete", [True, False])
@pytest.mark.slow
def test_only_the_ratios_of_weights_matter(rng, estimator, discrete):
    x = rng.integers(0, 3, (150, 2)) + (not discrete) * rng.normal(0, 0.1, (150, 2))
    y = (
        rng.random(150) < scipy.special.expit(3 * x[:, 0] - 3)
        if estimator is MPSClassifier
        else rng.poisson(2 + x[:, 0])
    )
    weights = rng.uniform(0.5, 2, 150)
    fits = [estimator(np.inf).fit(x, y, sample_weight=k * weights) for k in (1, 1 / 300, 10)]
    means = [each.posterior_.predict(x).mean for each in fits]
    np.testing.assert_allclose(means[1:], means[:1] * 2, atol=0.01)
    assert len({each.likelihood_ for each in fits}) == 1


def test_whole_weights_count_repeats_and_say_so():
    x, y = np.repeat([[0.0], [1.0]], 2, 0), np.array([0, 1, 0, 1])
    model = MPSClassifier().fit(x, y, sample_weight=[285, 15, 60, 240])
    np.testing.assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.05, 0.8], atol=0.015)
    assert "count repeats: 600 rows" in model.notes_[0]
    np.testing.assert_allclose(model.posterior_.predict([[1]]).std, np.sqrt(0.16 / 300), rtol=0.2)
