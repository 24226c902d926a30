import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5netcdf
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr

from tngp import models
from tngp.inference import explain, fit, load
from tngp.inference._posterior import schema
from tngp.inference.estimator import MPSRegressor
from tngp.plots._table.text import setting

pytestmark = [
    pytest.mark.arviz,
    pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning"),
]
FORMAT_1 = Path(__file__).parents[1] / "format-1"
X = np.random.default_rng(0).uniform(size=(9, 2))
SHORT = {"num_chains": 2, "num_warmup": 10, "num_samples": 10, "progress": False}
RBF = models.RBFFeatures([0.5, 2.0], (0, 1))
RBF_1 = models.RBFFeatures(0.5, (0, 1), 3)
CASES = {
    "gibbs": (models.PureMPS(3, 2, boundary="open", feature_map=RBF), "gibbs"),
    "gp": (models.MPSHiddenNetwork(2, 2, 3, feature_map=models.PolynomialFeatures(3)), "gp"),
    "nuts": (models.PureMPS(2, 2, core_prior=[dist.StudentT(5.0), dist.Uniform(-2, 2)]), "nuts"),
    "svi": (models.ShallowNetwork(3, activation="relu", likelihood=models.Gaussian(0.3)), "svi"),
    "kernel": (models.MPSHiddenNetwork(2, 20, 3, boundary="open"), "kernel"),
    "bonds": (models.PureMPS(3, (2, 3), boundary="open"), "gibbs"),
    "residual": (
        models.PureMPS(
            3,
            2,
            residual=True,
            amplitude=dist.LogNormal(),
            scale_prior=dist.HalfNormal(),
            feature_map=[models.PaperFeatures(), RBF_1, models.PolynomialFeatures()],
        ),
        "gibbs",
    ),
    "label leg": (
        models.PureMPS(3, 2, share_cores=True, likelihood=models.Categorical(3)),
        "gibbs",
    ),
    "cp": (models.CPNetwork(3, 2, amplitude=dist.LogNormal()), "gibbs"),
    "tree": (models.TreeNetwork(5, 2, feature_map=RBF), "gibbs"),
    "outputs": (models.PureMPS(3, 2, num_outputs=2), "gibbs"),
    "gp with scales": (models.ShallowNetwork(2, weight_std=dist.LogNormal()), "gp"),
    "classes": (models.PureMPS(2, 2, likelihood=models.Categorical(3)), "gibbs"),
    "counts": (models.PureMPS(2, 2, likelihood=models.NegativeBinomial()), "gp"),
    "varying": (models.PureMPS(2, 2, likelihood=models.Heteroscedastic(bounds=([0, 0], 2))), "gp"),
    "truncated": (
        models.NeuralKernelMPS(2, 2, likelihood=models.Gaussian(dist.TruncatedNormal(low=0.1))),
        "gibbs",
    ),
}


def quick(model, method="gibbs"):
    y = X.sum(1).round() if model.likelihood.is_discrete else X.sum(1)
    return fit(model, X, X if model.num_outputs > 1 else y, method, **SHORT)


@pytest.fixture
def saved(tmp_path):
    return Path(shutil.copy(FORMAT_1 / "table.nc", tmp_path))


@pytest.mark.parametrize("name", CASES)
def test_a_posterior_comes_back_whole(name, tmp_path):
    posterior = quick(*CASES[name])
    posterior.save(tmp_path / "p.nc")
    again = load(tmp_path / "p.nc")
    assert (type(again), type(again.model)) == (type(posterior), type(posterior.model))
    np.testing.assert_equal(*(dataclasses.asdict(p.diagnostics) for p in (again, posterior)))
    np.testing.assert_array_equal(
        *(p.predict(X / 2).interval(noise_free=True) for p in (again, posterior))
    )
    for group in ("posterior", "sample_stats", "log_likelihood", "observed_data"):
        assert again.to_arviz()[group].equals(posterior.to_arviz()[group])


def test_a_new_process_predicts_the_same(tmp_path):
    posterior = quick(CASES["gibbs"][0])
    posterior.save(tmp_path / "p.nc")
    code = "from tngp.inference import load; print(load('p.nc').predict([[.2, .7]]).mean.item())"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert float(result.stdout) == posterior.predict([[0.2, 0.7]]).mean.item()


@pytest.mark.parametrize(
    ("path", "then"),
    [
        pytest.param(listing.parent / name, then, id=f"{listing.parent.name}/{name}")
        for listing in sorted(FORMAT_1.parent.glob("format-*/then.json"))
        for name, then in json.loads(listing.read_text()).items()
    ],
)
@pytest.mark.filterwarnings("ignore:.*a category that the fit did not see")
def test_files_of_each_format_predict_what_they_did_when_saved(path, then):
    posterior, x = load(path), np.array(then["x"], object)
    prediction = posterior.predict(x, exposure=then.get("exposure"))
    now = {
        "mean": lambda: prediction.mean,
        "std": lambda: prediction.observation_std,
        "function_std": lambda: prediction.std,
        "interval": lambda: prediction.interval(0.9),
    }
    for name in now.keys() & then.keys():
        np.testing.assert_allclose(now[name](), then[name], rtol=1e-7, err_msg=name)
    if "first_draw" in then:
        np.testing.assert_allclose(posterior.sample(x)[0, 0], then["first_draw"], rtol=1e-5)


@pytest.mark.parametrize(
    "path",
    sorted(p for p in FORMAT_1.parent.glob("format-*/*.nc") if not p.name.startswith("table")),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_a_network_of_any_format_is_saved_again_whole(path, tmp_path):
    posterior = load(path)
    posterior.save(tmp_path / "again.nc")
    again = load(tmp_path / "again.nc")
    np.testing.assert_array_equal(again.sample(again.x[:3]), posterior.sample(again.x[:3]))
    with h5netcdf.File(path) as old, h5netcdf.File(tmp_path / "again.nc") as new:
        kept = {new[name][...].tobytes() for name in new.variables}
        lost = {name for name in old.variables if old[name][...].tobytes() not in kept}
    # A sampled GP's values give these two again.
    assert lost <= ({"draws.f", "draws.log_likelihood"} if posterior.method == "gp" else set())
    if posterior.method in ("gibbs", "nuts", "svi"):
        f = posterior.model.apply(posterior.weights(), again.x[:3])
        np.testing.assert_allclose(f, posterior.sample(again.x[:3]), rtol=1e-3, atol=1e-4)


def test_the_first_releases_table_is_migrated_whole(saved):
    posterior, then = load(saved), json.loads((FORMAT_1 / "then.json").read_text())["table.nc"]
    posterior.save(saved)
    again, x = load(saved), np.array(then["x"], object)
    np.testing.assert_array_equal(again.predict(x).interval(), posterior.predict(x).interval())
    with h5netcdf.File(FORMAT_1 / "table.nc") as old:
        np.testing.assert_allclose(again.noise_std, old["draws.noise_std"][...])
        np.testing.assert_array_equal(
            again.weights()["centre_core"], old["draws.weights.centre"][...]
        )
        np.testing.assert_array_equal(again.to_arviz()["observed_data"]["y"], old["y"][...])
    x[:, 0] = None
    assert again.predict(x).observation_std[0] > then["std"][0]


@pytest.mark.parametrize(
    "path", sorted(FORMAT_1.parent.glob("format-2/table-*.nc")), ids=lambda p: p.name
)
def test_the_second_releases_tables_are_migrated_whole(path, tmp_path):
    posterior, then = load(path), json.loads(path.with_name("then.json").read_text())[path.name]
    posterior.save(tmp_path / "again.nc")
    again, x = load(tmp_path / "again.nc"), np.array(then["x"], object)
    np.testing.assert_allclose(again.predict(x).mean, then["mean"], rtol=1e-7)
    np.testing.assert_array_equal(again.sample(x), posterior.sample(x))
    assert again.diagnostics.monte_carlo_error or again.diagnostics.rhat is None
    assert np.isfinite(again.to_arviz()["log_likelihood"]["y"]).all()
    assert np.isfinite(explain(again).shapley(x)).all()


@pytest.mark.parametrize("name", ["average", "average-classes", "chain", "mixture", "pruned"])
@pytest.mark.filterwarnings("ignore:.*a category that the fit did not see")
def test_the_third_releases_tables_are_saved_again_whole(name, tmp_path):
    path = FORMAT_1.parent / "format-3" / f"table-{name}.nc"
    posterior, then = load(path), json.loads(path.with_name("then.json").read_text())[path.name]
    posterior.save(tmp_path / "again.nc")
    again, x = load(tmp_path / "again.nc"), np.array(then["x"], object)
    np.testing.assert_allclose(again.predict(x).mean, then["mean"], rtol=1e-7)
    np.testing.assert_array_equal(again.sample(x), posterior.sample(x))
    assert again.widths == posterior.widths
    assert "Fitted" in setting(again)


@pytest.mark.parametrize("options", [{}, {"bond_dim": 2, "num_warmup": 5, "num_samples": 5}])
def test_a_table_with_a_fitted_noise_comes_back_whole(options, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(200, 2))
    posterior = (
        MPSRegressor(**options).fit(x, x[:, 0] + x[:, 1] * rng.exponential(size=200)).posterior_
    )
    posterior.save(tmp_path / "m.nc")
    again = load(tmp_path / "m.nc")
    assert again.likelihood == posterior.likelihood != "normal noise of one size"
    np.testing.assert_array_equal(again.predict(X).interval(), posterior.predict(X).interval())
    np.testing.assert_array_equal(again.sample(X), posterior.sample(X))
    assert callable(again.numpyro_model())


def test_the_schema_lists_every_argument_of_the_classes_that_it_stores():
    for kind, fields in schema.VALUES.values():
        assert set(fields) == {field.name for field in dataclasses.fields(kind) if field.init}


@pytest.mark.parametrize(
    ("model", "place"),
    [
        (models.ShallowNetwork(2, activation=jnp.sin), "model.activation"),
        (models.PureMPS(2, 2, feature_map=lambda t: jnp.stack([t, t * t])), "model.feature_map"),
    ],
)
def test_a_callable_is_refused_and_the_old_file_stays(model, place, saved):
    before = saved.read_bytes()
    with pytest.raises(ValueError, match=f"Cannot save {place}"):
        quick(model, "gp").save(saved)
    assert saved.read_bytes() == before


def test_an_interrupted_save_leaves_the_old_file_and_no_other(saved, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        quick(CASES["gibbs"][0]).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_newer_and_foreign_files_are_told_apart(saved):
    with h5netcdf.File(saved, "r+") as file:
        file.attrs["tngp_format"] = 99
    with pytest.raises(ValueError, match=r"has format 99.*Upgrade tngp"):
        load(saved)
    xr.Dataset({"a": ("i", [1.0])}).to_netcdf(saved, engine="h5netcdf")
    with pytest.raises(ValueError, match="not a saved tngp model"):
        load(saved)


def test_damage_is_refused(saved):
    whole, y = saved.read_bytes(), load(saved).y.tobytes()
    one_value = whole.replace(y, y[:8] + y[:8] + y[16:])
    other_name = whole.replace(b'"north"', b'"n\xffrth"')
    for content in (
        b"",
        b"a,b\n1,2\n",
        whole[: len(whole) // 2],
        whole[:-9],
        one_value,
        other_name,
    ):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged"):
            load(saved)
