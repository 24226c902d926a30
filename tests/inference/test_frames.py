"""Data frames and masked arrays mean the same, whichever library made them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from tngp.inference import compare, fit, load
from tngp.inference.estimator import MPSRegressor
from tngp.models import Gaussian, PureMPS

RNG = np.random.default_rng(0)
COLUMNS = {"a": RNG.uniform(size=130), "b": RNG.uniform(size=130)}
Y = np.sin(4 * COLUMNS["a"]) + RNG.normal(0, 0.1, 130)
MODEL = PureMPS(2, 2, likelihood=Gaussian(0.1))
LIBRARIES = [pd.DataFrame, pl.DataFrame]


@pytest.mark.parametrize("first", LIBRARIES)
@pytest.mark.parametrize("second", LIBRARIES)
@pytest.mark.parametrize(
    "how", [lambda x: fit(MODEL, x, Y, "gp"), lambda x: MPSRegressor().fit(x, Y).posterior_]
)
def test_columns_are_matched_by_name_also_after_saving(first, second, how, tmp_path):
    how(first(COLUMNS)).save(tmp_path / "m.nc")
    posterior = load(tmp_path / "m.nc")
    swapped = second({"other": Y, "b": COLUMNS["b"], "a": COLUMNS["a"]})
    expected = posterior.predict(np.c_[COLUMNS["a"], COLUMNS["b"]]).mean
    np.testing.assert_array_equal(posterior.predict(swapped).mean, expected)
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        posterior.predict(second({"a": Y, "c": Y}))


@pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
def test_a_comparison_matches_its_test_rows_by_name():
    x, options = pd.DataFrame(COLUMNS)[:9], {"num_warmup": 2, "num_samples": 8, "progress": False}
    found = compare(MODEL, x, Y[:9], widths=[2], x_test=x[["b", "a"]], **options)
    np.testing.assert_array_equal(found.x_test, x)
    posterior = found.fits[0].posterior
    np.testing.assert_array_equal(posterior.sample(x[["b", "a"]]), posterior.sample(x))


def test_one_rule_matches_categories():
    x = pd.DataFrame({"flag": COLUMNS["a"] > 0.5, "kind": (3 * COLUMNS["b"]).astype(int)})
    x["kind"] = pd.Categorical(x["kind"], [0, 1, 2, 9])
    model = MPSRegressor().fit(x, Y + x["kind"].cat.codes)
    rows = pd.DataFrame({"flag": [True, "TRUE", 1, 1.0], "kind": [2, 2.0, "2", "2.0"]})
    mean, std = model.predict(rows, return_std=True)
    np.testing.assert_allclose(mean, mean[0], rtol=1e-12)
    with pytest.warns(UserWarning, match="did not see: '9'"):
        assert model.predict(rows.assign(kind=9), return_std=True)[1].min() > std[0]


def test_pandas_types_with_their_own_missing_values():
    days = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(np.arange(130) * 30, "D")
    plain = pd.DataFrame({"a": np.r_[np.nan, COLUMNS["a"][1:]], "day": days, "flag": Y.round() % 2})
    other = plain.assign(
        a=pd.Series([pd.NA, *COLUMNS["a"][1:]], dtype=object),
        day=plain["day"].dt.date.astype("date32[pyarrow]"),
    )
    expected = MPSRegressor().fit(plain, Y).predict(plain)
    words = other.assign(flag=np.where(plain["flag"], "TRUE", "False"))
    np.testing.assert_array_equal(MPSRegressor().fit(other, Y).predict(words), expected)


def test_masked_means_missing():
    x = np.ma.masked_greater(np.c_[COLUMNS["a"], COLUMNS["b"]], 0.99)
    y = np.ma.masked_greater(Y, 1.1)
    masked, filled = (
        MPSRegressor().fit(x, y),
        MPSRegressor().fit(x.filled(np.nan), y.filled(np.nan)),
    )
    np.testing.assert_array_equal(masked.predict(x), filled.predict(x.filled(np.nan)))
    with pytest.raises(ValueError, match="y holds NaN"):
        fit(MODEL, x.data, y)


def test_a_clone_keeps_its_routing_and_a_failed_fit_leaves_no_model():
    with sklearn.config_context(enable_metadata_routing=True):
        model = clone(MPSRegressor().set_fit_request(sample_weight=True))
        assert model.get_metadata_routing().fit.requests["sample_weight"] is True
    x = pd.DataFrame(COLUMNS)
    with pytest.raises(ValueError, match="must vary"):
        model.fit(x * 0, Y)
    with pytest.raises(NotFittedError):
        model.predict(x)
