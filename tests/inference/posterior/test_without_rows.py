"""A model that is saved without its rows holds none of their values or names."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tngp.inference import load
from tngp.inference._posterior import netcdf
from tngp.inference._tables.preparation.coarse import coarsen, outer_range
from tngp.inference.estimator import MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "kind", ["numbers", *(pytest.param(k, marks=pytest.mark.slow) for k in ("censored", "hurdle"))]
)
def test_the_file_has_no_training_value_or_label(kind, tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.lognormal(size=(41, 2)), [f"patient {i}" for i in range(41)], ["a", "b"])
    y = np.exp(np.log(x.a) + rng.normal(0, 0.1, 41)).to_numpy(copy=True)
    censored = rng.random(41) < 0.2 if kind == "censored" else None
    y[:15] *= kind != "hurdle"
    y[20] = np.nan
    likelihood = "hurdle" if kind == "hurdle" else "auto"
    model = MPSRegressor(2, num_chains=2, num_samples=8, likelihood=likelihood)
    model.fit(x, y, censored=censored).save(tmp_path / "m.nc", rows=False)
    assert "patient 20" in model.notes_[-1]

    description, arrays = netcdf.read(tmp_path / "m.nc")
    text = json.dumps(description)
    written = [float(number) for number in re.findall(r"\d+\.\d+(?:e[-+]?\d+)?", text)]
    numbers = np.concatenate([written, *(own.ravel() for own in arrays.values())])
    training = np.r_[x.to_numpy().ravel(), y[y > 0]]
    assert not np.isclose(numbers[:, None], training, rtol=1e-10, atol=0).any()
    assert "patient" not in text
    found, expected = (own.predict(x) for own in (load(tmp_path / "m.nc"), model.posterior_))
    np.testing.assert_array_equal(found.interval(0.9), expected.interval(0.9))


def test_an_earlier_releases_chain_is_not_passed_off_as_without_rows(tmp_path):
    files = Path(__file__).parents[2] / "format-3"
    load(files / "table-no-rows.nc").save(tmp_path / "m.nc", rows=False)
    with pytest.raises(ValueError, match="fit it again"):
        load(files / "table-chain.nc").save(tmp_path / "m.nc", rows=False)


@given(count=st.integers(2, 40), shared=st.sampled_from([0, 3, 9]), seed=st.integers(0, 99))
def test_coarse_values_are_nobodys_own_and_their_range_holds_all(count, shared, seed):
    own = np.random.default_rng(seed).lognormal(size=count)
    values = np.r_[own, [1.0] * shared, np.nan]
    (lower, upper), coarse = outer_range(values), coarsen(values)
    assert not np.isclose(np.r_[coarse, lower, upper][:, None], own, rtol=1e-12).any()
    assert lower <= np.nanmin(values) <= np.nanmax(values) <= upper
    np.testing.assert_array_equal(coarse[count:], values[count:])
