"""Rows in shards, on real clusters of other processes on loopback."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import dask
import dask.array as da
import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import pytest
import scipy.special
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from tngp import models
from tngp.cli import _shards, app
from tngp.data._table import columns
from tngp.data._table.reader import read_training
from tngp.inference import explain, fit, load
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.inference._runtime.cluster import local_cluster
from tngp.inference._runtime.shards import Shards
from tngp.inference._runtime.streams import Streams
from tngp.inference._samplers.runner import Problem
from tngp.inference._samplers.shards import sweeps as sharded
from tngp.inference._samplers.start import prior_start
from tngp.inference.estimator import MPSClassifier, MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
SHORT = {"bond_dim": 3, "num_chains": 2, "num_warmup": 3, "num_samples": 6}
FLAGS = ["--bond-dim", "3", "--chains", "2", "--warmup", "3", "--samples", "6"]
LEVELS = {"north": 0.0, "south": 1.0, "rare": 5.0}


@pytest.fixture(scope="module")
def client():
    """The commands find its credentials in Dask's configuration."""
    with local_cluster() as local, Client(local, set_as_default=False) as client:
        own = local.security
        names = {"ca-file": own.tls_ca_file, "client.cert": own.tls_client_cert}
        names["client.key"] = own.tls_client_key
        with dask.config.set({f"distributed.comm.tls.{key}": text for key, text in names.items()}):
            yield client


def truth(x):
    return np.sin(4 * x.a) * (1 + x.b) + x.site.map(LEVELS).astype(float)


def table(count, seed=0):
    """Sorted by the target, so that the rare category lies in the last shard alone."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(size=(count, 2)), columns=["a", "b"])
    x["site"] = np.resize(["north", "south"] * 49 + ["rare"] * 2, count)
    return x.assign(y=truth(x) + rng.normal(0, 0.2, count)).sort_values("y", ignore_index=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("shards"), table(600)
    for number, own in enumerate([slice(200), slice(0), slice(200, 450), slice(450, None)]):
        rows[own].to_parquet(folder / f"part-{number}.parquet", row_group_size=100)
    (folder / "_SUCCESS").touch()
    return folder


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def fitting(folder, out, client):
    return [
        "fit",
        folder,
        "--target",
        "y",
        "--out",
        out,
        "--scheduler",
        client.scheduler.address,
        *FLAGS,
    ]


@pytest.fixture(scope="module")
def fitted(folder, client, tmp_path_factory):
    out = tmp_path_factory.mktemp("model") / "m.nc"
    return out, run(*fitting(folder, out, client))


@pytest.mark.parametrize("is_tabulated", [False, True])
@settings(max_examples=8)
@given(cuts=st.lists(st.integers(0, 60), max_size=11), site=st.integers(0, 2))
def test_sums_are_those_of_the_design_however_the_rows_are_split(
    is_tabulated, cuts, site, table_network
):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(size=(60, 3)), rng.normal(size=60)
    model = (
        table_network(x, [3] * 3, 2, 0.5)
        if is_tabulated
        else models.PureMPS(3, 2, likelihood=models.Gaussian(0.5))
    )
    with jax.enable_x64(True):
        state = prior_start(Problem(model, x, y), Streams([np.random.SeedSequence(0)]))
    parts = [
        sharded.Block.all_of(Problem(model, x[own], y[own]))
        for own in np.split(np.arange(60), sorted(cuts))
    ]
    shards = Shards.of(range(len(parts)), None).map(lambda number, _: parts[number])
    sums = sharded.total(shards, sharded.block_sums, sharded.Request(model, state, None, 0, site))
    # The function is linear in a core, so its values for each unit core are the design.
    size = model.layout(3).core(state.weights, site).size
    units = jax.tree.map(lambda values: values.repeat(size, 0), state.weights)
    model.layout(3).core(units, site)[...] = np.eye(size).reshape(
        size, *model.layout(3).shapes[site]
    )
    design = model.forward(units, model.encode(x))
    np.testing.assert_allclose(sums.products[0], design @ design.T / 0.25, atol=1e-10)
    np.testing.assert_allclose(sums.projection[0], design @ y / 0.25, atol=1e-10)


@pytest.mark.parametrize("name", ["normal", pytest.param("counts", marks=pytest.mark.slow)])
def test_fit_on_dask_arrays_agrees_with_the_local_fit(name):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(3000, 2))
    f = x[:, 0] - 2 * x[:, 0] * x[:, 1]
    y, likelihood = {
        "normal": (rng.normal(f, 0.3), models.Gaussian()),
        "counts": (
            rng.poisson(3 * np.exp(f) * rng.gamma(4, 1 / 4, 3000)),
            models.NegativeBinomial(base_rate=3.0),
        ),
    }[name]
    model, order = models.PureMPS(2, 2, boundary="open", likelihood=likelihood), y.argsort()
    options = {"num_warmup": 30, "num_samples": 100, "progress": False}
    both = (
        fit(model, x, y, **options),
        fit(model, da.from_array(x[order], (1700, 1)), da.from_array(y[order], 1700), **options),
    )
    draws = [
        np.dstack([p.sample(x[:5]), *(p.parameters[n] for n in likelihood.priors)]) for p in both
    ]
    errors = np.hypot(*(d.std((0, 1)) / np.sqrt(rhat_and_ess(d)[1]) for d in draws))
    assert (abs(draws[0].mean((0, 1)) - draws[1].mean((0, 1))) < 4 * errors).all()
    np.testing.assert_allclose(*(d.std((0, 1)) for d in draws), rtol=0.25)


def test_a_folder_is_fitted_scored_and_saved_without_its_rows(fitted):
    (out, result), new = fitted, table(300, 1)
    posterior, text = load(out), " ".join(result.stdout.split())
    assert "On 120 held-out rows" in text
    assert "Fitted 600 rows with bond dimension 3" in text
    assert (len(posterior.y), os.listdir(out.parent)) == (0, ["m.nc"])
    ours = posterior.predict(new)
    local = (
        MPSRegressor(**SHORT)
        .fit(table(600).drop(columns="y"), table(600).y)
        .posterior_.predict(new)
    )
    assert np.sqrt(np.mean(((ours.mean - local.mean) / local.std) ** 2)) < 1
    assert abs(ours.mean - truth(new))[new.site == "rare"].mean() < 0.4
    assert 0.83 < np.mean(abs(ours.cdf(new.y) - 0.5) < 0.45) < 0.97
    assert explain(posterior).importance.index[-1] == "b"


def test_predictions_are_written_shard_by_shard(fitted, folder, client, tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "STREAMED_CELLS", 300)
    expected = load(fitted[0]).predict(table(600)).mean
    for options in ([], ["--scheduler", client.scheduler.address]):
        assert run("predict", fitted[0], folder, "--out", tmp_path / "out", *options).exit_code == 0
        found = pd.read_parquet(tmp_path / "out")
        np.testing.assert_allclose(found["mean"], expected)
        pd.testing.assert_frame_equal(found.iloc[:, :4].reset_index(drop=True), table(600))
    refused = run("predict", fitted[0], folder / "part-0.parquet", "--out", tmp_path / "out")
    assert "'part-2.parquet', 'part-3.parquet', which would lie among" in refused.stderr
    table(9).to_parquet(tmp_path / "out" / "part-2.parquet")
    refused = run("predict", fitted[0], folder, "--out", tmp_path / "out")
    assert "not a file of predictions" in refused.stderr
    assert "must lie outside" in run("predict", fitted[0], folder, "--out", folder / "out").stderr


def test_partitions_stay_and_a_failed_run_replaces_nothing(fitted, tmp_path):
    rows, arguments = table(100), ("predict", fitted[0], tmp_path / "in", "--out", tmp_path / "out")
    rows.to_parquet(tmp_path / "in", partition_cols=["site"], basename_template="{i}.parquet")
    assert run(*arguments).exit_code == 0
    found = pd.read_parquet(tmp_path / "out")
    np.testing.assert_allclose(found["mean"], load(fitted[0]).predict(found).mean)
    assert len(found) == len(rows)
    for site, a in (("north", 0.5), ("south", np.inf)):
        rows.drop(columns="site").assign(a=a).to_parquet(tmp_path / f"in/site={site}/0.parquet")
    assert "site=south/0.parquet: Row 1" in run(*arguments).stderr
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out"), found)
    assert not list((tmp_path / "out").rglob(".*"))


def test_one_large_file_streams(fitted, folder, tmp_path, monkeypatch):
    table(600).to_csv(tmp_path / "rows.csv", sep=";", decimal=",", index=False)
    whole = [run("predict", fitted[0], path).stdout for path in (tmp_path / "rows.csv", folder)]
    monkeypatch.setattr(columns, "STREAMED_CELLS", 300)
    monkeypatch.setattr(columns, "MAX_ROWS", 200)
    for path, expected in zip((tmp_path / "rows.csv", folder), whole, strict=True):
        (tmp_path / "a").write_text(run("predict", fitted[0], path).stdout)
        (tmp_path / "b").write_text(expected)
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "a"), pd.read_csv(tmp_path / "b"))


@pytest.mark.parametrize("fault", ["column", "type", "footer", "page", "empty"])
def test_a_bad_shard_is_refused_by_name(fault, client, tmp_path):
    rows, bad = table(100), tmp_path / "shards" / "part-1.parquet"
    bad.parent.mkdir()
    if fault != "empty":
        rows.to_parquet(bad.with_stem("part-0"))
        changed = {"column": rows.drop(columns="b"), "type": rows.astype({"b": str})}
        changed.get(fault, rows).to_parquet(bad)
        content = bad.read_bytes()
        bad.write_bytes(
            {"footer": content[:-20], "page": content[:4] + bytes(200) + content[204:]}.get(
                fault, content
            )
        )
    result = run(*fitting(bad.parent, tmp_path / "m.nc", client))
    assert result.exit_code == 2
    assert ("has no Parquet file" if fault == "empty" else str(bad)) in result.stderr
    assert "kernel" not in result.stderr


@pytest.mark.slow
def test_a_worker_that_dies_costs_time_and_not_the_result(
    fitted, folder, client, tmp_path, monkeypatch
):
    calls, total, before = [], sharded.total, set(client.run(os.getpid).values())

    def killing(*arguments):
        calls.append(None)
        if len(calls) == 17:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        return total(*arguments)

    monkeypatch.setattr(sharded, "total", killing)
    assert run(*fitting(folder, tmp_path / "m.nc", client)).exit_code == 0
    client.wait_for_workers(len(before))
    assert set(client.run(os.getpid).values()) != before
    np.testing.assert_array_equal(
        *(load(p).sample(table(9)) for p in (fitted[0], tmp_path / "m.nc"))
    )


@pytest.mark.slow
def test_a_fit_goes_on_after_its_client_is_killed(fitted, folder, client, tmp_path, monkeypatch):
    arguments = list(map(str, fitting(folder, tmp_path / "m.nc", client)))
    config = {"distributed": {"comm": {"tls": dask.config.get("distributed.comm.tls")}}}
    (tmp_path / "dask.json").write_text(json.dumps(config))
    with subprocess.Popen(
        [sys.executable, "-m", "tngp.cli", *arguments],
        stderr=subprocess.DEVNULL,
        env=os.environ | {"DASK_CONFIG": str(tmp_path / "dask.json")},
    ) as process:
        while not (tmp_path / "m.nc.checkpoint").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    sweeps, sweep = [], sharded.sweep
    monkeypatch.setattr(sharded, "sweep", lambda *known: sweeps.append(1) or sweep(*known))
    assert "goes on from there" in run(*arguments).stderr
    assert 0 < len(sweeps) < 9
    np.testing.assert_array_equal(
        *(load(p).sample(table(9)) for p in (fitted[0], tmp_path / "m.nc"))
    )


@pytest.mark.slow
def test_rows_past_a_tables_limit_get_a_local_cluster(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "MAX_ROWS", 500)
    result = run("fit", folder, "--target", "y", "--out", tmp_path / "m.nc", *FLAGS[2:])
    assert "a local cluster holds them" in result.stderr
    assert "The limit GP is not served" in " ".join(result.stdout.split())


def test_too_little_memory_for_a_folder_is_a_refusal_and_not_another_model(folder, monkeypatch):
    monkeypatch.setattr("tngp.inference._runtime.memory.free_bytes", lambda: 1000)
    result = run("fit", folder, "--target", "y", "--out", folder.parent / "unwritten.nc")
    assert result.exit_code == 2
    assert "--scheduler local" in " ".join(result.stderr.split())
    assert _shards.find_shards(folder, "local", []) is not None


@pytest.mark.slow
def test_groups_in_shards_are_held_out_whole(client, tmp_path):
    rows = table(600).assign(subject=np.arange(600) % 20)
    rows["y"] += np.random.default_rng(0).normal(0, 3, 20)[rows.subject]
    rows.to_parquet(tmp_path / "rows", partition_cols=["site"])
    result = run(*fitting(tmp_path / "rows", tmp_path / "m.nc", client), "--minutes", "0.05")
    text = " ".join(result.stdout.split())
    assert "On 120 held-out rows from 4 whole groups of 'subject'" in text
    new, known = map(float, re.findall(r"off by ([\d.]+)", text))
    assert new > 3 * known


def test_a_later_stretch_is_held_out_of_a_trial(client, tmp_path):
    rows = table(600).sample(frac=1, random_state=0).assign(day=np.arange(600) // 10, w=2.0)
    rows["y"] += 3.0 * (rows.day >= 48)  # Random rows would show the step, and score far better.
    rows.to_parquet(tmp_path / "rows", partition_cols=["site"])
    flags = ["--holdout-by", "day", "--weight", "w", "--minutes", "0.05"]
    result = run(*fitting(tmp_path / "rows", tmp_path / "m.nc", client), *flags)
    text = " ".join(result.stdout.split())
    assert "On 120 held-out rows with the largest 'day'" in text
    assert float(re.search(r"RMSE (\S+)", text)[1]) > 2.5
    assert abs(load(tmp_path / "m.nc").predict(rows).mean - rows.y)[rows.day > 50].mean() < 0.5


def test_a_small_folder_is_one_table(folder):
    found = read_training(folder, "y")
    np.testing.assert_array_equal(found.y, table(600).y)
    assert found.x.site.tolist() == table(600).site.tolist()


@pytest.mark.parametrize("kind", ["classes", pytest.param("counts", marks=pytest.mark.slow)])
def test_the_estimators_take_dask_frames(kind):
    x, rng = table(700).drop(columns="y"), np.random.default_rng(0)
    if kind == "counts":
        x["years"] = rng.uniform(1, 4, 700)
        expected = (x.years * np.exp(truth(x) / 2)).to_numpy()
        rows = dd.from_pandas(x.assign(y=rng.poisson(expected)), 3)
        inputs = rows.drop(columns=["y", "years"])
        model = MPSRegressor(**SHORT).fit(inputs, rows.y, exposure=rows.years)
        assert abs(model.predict(inputs, exposure=rows.years).compute() / expected - 1).mean() < 0.1
        return
    expected = scipy.special.softmax(np.outer(truth(x), [-1.5, 0, 1.5]), 1)
    rows = dd.from_pandas(x.assign(y=10 * (rng.random((700, 1)) > expected.cumsum(1)).sum(1)), 3)
    model = MPSClassifier(**SHORT).fit(rows.drop(columns="y"), rows.y)
    errors = model.predict_proba(rows).compute().to_numpy() - expected
    assert abs(errors).mean() < abs(expected - expected.mean(0)).mean() / 3
    assert {*model.predict(rows).compute()} <= {*model.classes_} == {0, 10, 20}
    mixed, whole = rows.shuffle("site", ignore_index=True), rows.compute()
    assert model.score(mixed.drop(columns="y"), mixed.y) == model.score(whole, whole.y)
    with pytest.raises(ValueError, match="not served for rows in shards"):
        MPSClassifier(np.inf).fit(rows.drop(columns="y"), rows.y)
