"""Groups and contrasts, beside the classical figures of balanced designs."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.special

from tngp.inference import evaluate, explain, load
from tngp.inference._tables.explain.contrast import contrasts, find_column, read_values
from tngp.inference._tables.kernel.population import AVERAGE, PopulationKernel
from tngp.inference._tables.preparation.prepare import Settings, prepare
from tngp.inference.estimator import MPSClassifier, MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
BRIEF = {"num_chains": 2, "num_samples": 128}


def contrast(model, name, *values):
    column = find_column(model.posterior_.columns, name)
    return contrasts(model.posterior_, column, read_values(column, values), 0.05)[0]


def assert_like(found, estimate, error):
    assert found.mean == pytest.approx(estimate, abs=error / 2)
    assert 0.7 < found.std / error < 1.4


@pytest.fixture(scope="module")
def slopes():
    """Each of 14 subjects has a level and a slope of its own."""
    rng = np.random.default_rng(0)
    subject, day = np.divmod(np.arange(14 * 6), 6)
    y = rng.normal(0, 4, 14)[subject] + rng.normal(2, 1.5, 14)[subject] * day
    x = pd.DataFrame({"Subject": 101 + subject, "day": day})
    y = rng.normal(y)
    return x, y, MPSRegressor(**BRIEF).fit(x, y)


def test_numbered_blocks_are_groups_and_leave_the_effect_whole():
    rng = np.random.default_rng(0)
    block, place = np.divmod(np.arange(32), 4)
    x = pd.DataFrame({"block": 1 + block, "water": place % 2, "shade": place // 2})
    y = rng.normal(rng.normal(55, 6, 8)[block] + 3 * x.water - x.shade)
    model = MPSRegressor(**BRIEF).fit(x, y)
    assert "taken for 8 groups" in model.notes_[0]
    (effect, *_), (squares,), rank, _ = np.linalg.lstsq(
        np.c_[x.water, x.shade, np.eye(8)[block]], y
    )
    assert_like(contrast(model, "water", 1, 0), effect, np.sqrt(squares / (32 - rank) / 8))


def test_a_treatment_of_whole_groups_is_as_uncertain_as_their_means():
    rng = np.random.default_rng(0)
    clinic = np.arange(16 * 6) // 6
    x = pd.DataFrame({"clinic": clinic, "arm": np.where(clinic % 2, "new", "usual")})
    y = rng.normal(rng.normal(0, 2, 16)[clinic] + 3 * (clinic % 2))
    model = MPSRegressor(group_columns=["clinic"], **BRIEF).fit(x, y)
    means = y.reshape(8, 2, 6).mean(2)
    error = np.sqrt(means.var(0, ddof=1).sum() / 8)
    assert_like(contrast(model, "arm", "new", "usual"), np.diff(means.mean(0)).item(), error)


def test_a_contrast_and_an_effect_allow_for_each_subjects_own_slope(slopes):
    _, y, model = slopes
    explanation = explain(model.posterior_)
    found = explanation.contrast("day", 5, 0)
    rises = 5 * np.polyfit(np.arange(6), y.reshape(14, 6).T, 1)[0]
    assert_like(found, rises.mean(), rises.std(ddof=1) / 14**0.5)
    assert found.lower < found.mean < found.upper
    assert found.chance_positive > 0.99
    effect = explanation.effects["day"]
    error = y[5::6].std(ddof=1) / 14**0.5
    assert 0.7 < (effect.upper - effect.lower)[-1] / (2 * 1.645 * error) < 1.5


def test_a_row_that_names_no_known_group_is_of_a_new_one(slopes):
    _, y, model = slopes
    rows = pd.DataFrame({"Subject": [101, 999, None, 999, 998], "day": 5})
    mean, std = model.predict(rows, return_std=True)
    assert mean[0] == pytest.approx(y[5], abs=3)
    assert mean[1:] == pytest.approx(model.predict(rows[["day"]])[1:])
    assert std[1] == pytest.approx(y[5::6].std(ddof=1), rel=0.4)
    assert std[0] < std[1] / 3
    correlations = np.corrcoef(np.concatenate(model.posterior_.sample(rows)).T)[1]
    assert correlations[3] > 0.99
    assert correlations[[2, 4]].max() < 0.35


@pytest.mark.arviz
def test_groups_are_saved_and_scores_say_which_they_measure(slopes, tmp_path):
    x, y, model = slopes
    model.save(tmp_path / "m.nc")
    posterior = load(tmp_path / "m.nc")
    assert [column.is_group for column in posterior.columns] == [True, False]
    known, new = (evaluate(posterior, x.assign(Subject=x.Subject + k), y) for k in (0, 100))
    assert (known.new_groups, new.new_groups) == ({"Subject": 0}, {"Subject": 1})
    assert (known.means.num_effective, new.means.num_effective) == (84, 14)


def test_the_populations_kernel_is_that_of_a_mean_over_many_new_groups(random_kernel):
    _, x, kernel = random_kernel(0, 12)
    sites = kernel.hyperparameters._replace(growth=np.zeros(3))
    kernel = dataclasses.replace(kernel, hyperparameters=sites)
    x = np.nan_to_num(x)[:4]
    rows = np.tile(x, (200, 1))
    rows[:, 1] = 10 + np.arange(200).repeat(4)
    brute = kernel.matrix(rows).reshape(200, 4, 200, 4).mean((0, 2))
    population = PopulationKernel(kernel.axes, sites, kernel.amplitude)
    x[:, 1] = AVERAGE
    assert population.matrix(x) == pytest.approx(brute, abs=kernel.variance / 100)
    alone = kernel.matrix(rows[:4]).diagonal() - population.matrix(x).diagonal()
    assert population.own_variances(x) == pytest.approx(alone)


def test_a_contrast_of_classes_is_a_difference_of_chances_over_all_groups():
    rng = np.random.default_rng(0)
    patient, place = np.divmod(np.arange(200 * 4), 4)
    x = pd.DataFrame({"patient": patient, "drug": place % 2})
    y = rng.logistic(rng.normal(0, 3, 200)[patient] + 2 * x.drug - 1) > 0
    found = contrast(MPSClassifier().fit(x, y), "drug", 1, 0)
    levels = rng.normal(0, 3, 10**5)
    truth = np.mean(scipy.special.expit(levels + 1) - scipy.special.expit(levels - 1))
    assert found.mean == pytest.approx(truth, abs=3 * found.std)
    assert found.std < 0.04  # A typical patient's difference is twice as large.


@pytest.mark.parametrize("kind", ["counts", "classes", "chain"])
def test_a_contrast_is_the_mean_difference_of_the_predictions(kind):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"arm": rng.choice(["a", "b"], 130), "age": rng.normal(size=130)})
    x["block"] = rng.integers(0, 6, 130)
    f = 0.8 * (x.arm == "b") + x.age / 2 + rng.normal(0, 0.3, 6)[x.block]
    if kind == "classes":
        model = MPSClassifier(**BRIEF).fit(x, np.digitize(rng.logistic(2 * f), [0, 2]))
    elif kind == "counts":
        model = MPSRegressor(likelihood="counts", **BRIEF).fit(x, rng.poisson(np.exp(f)))
    else:
        model = MPSRegressor(3, **BRIEF).fit(x, rng.normal(f, 0.5))
    predict = getattr(model, "predict_proba", model.predict)
    first, second = (predict(x[["age"]].assign(arm=arm)).mean(0) for arm in "ba")
    found = contrast(model, "arm", "b", "a")
    assert (abs(found.mean - (first - second)) < found.std / 3).all()


@pytest.mark.parametrize(
    ("name", "values", "is_group"),
    [
        *((name, [1, 2, 3], True) for name in ("patient_id", "Block", "subj", "ID", "storeId")),
        ("participant", ["p", "q", "r"], True),
        ("patient", [0, 1], False),
        ("block", [0.5, 1.5, 2.5], False),
        *((name, [1, 2, 3], False) for name in ("acid", "block_size", "valid")),
    ],
)
def test_which_columns_are_groups_by_default(name, values, is_group):
    x = pd.DataFrame({name: np.resize(values, 12), "z": np.arange(12.0) ** 2 % 7})
    y = np.sin(np.arange(12))
    assert prepare(x, y, Settings()).columns[0].is_group == is_group
    assert not prepare(x, y, Settings(group_columns=[])).columns[0].is_group
    assert prepare(x, y, Settings(group_columns=[1])).columns[1].is_group


def test_an_unknown_column_or_value_is_refused(slopes):
    x, y, model = slopes
    with pytest.raises(ValueError, match="group_columns names 'site'"):
        MPSRegressor(group_columns=["site"]).fit(x, y)
    with pytest.raises(ValueError, match="'dose' is not among"):
        contrast(model, "dose", 1, 0)
    for name, value in (("day", "late"), ("Subject", 7)):
        with pytest.raises(ValueError, match="takes two of its values"):
            contrast(model, name, value, 101)
