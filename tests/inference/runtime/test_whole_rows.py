"""However rows are held, the fit sees each of them once, with its own target and record."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tngp.data._table.columns import Reading
from tngp.data._table.dataset import find_dataset, preview
from tngp.data._table.reader import read_kinds
from tngp.inference import load
from tngp.inference._samplers.runner import Execution
from tngp.inference._samplers.shards.survey import KEY, Part, Survey, parts_of_collections, split
from tngp.inference._tables.commands.folders import ShardReader
from tngp.inference._tables.commands.record import RecordColumns
from tngp.inference._tables.preparation.prepare import Settings
from tngp.inference._tables.shards import fit as sharded
from tngp.inference.estimator import MPSClassifier, MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
SHORT = {"bond_dim": 3, "num_chains": 2, "num_warmup": 3, "num_samples": 12, "minutes": 0.05}
INPUTS = ["a", "b", "year"]
YEARS = pd.DataFrame({"year": [2022, 2023, 2024]})
STEPS = {
    "shuffled": lambda rows: rows.shuffle("year", ignore_index=True),
    "sorted": lambda rows: rows.sort_values("year"),
    "filtered": lambda rows: (both := dd.concat([rows, rows.assign(b=2.0)]))[both.b < 2],
    "merged": lambda rows: rows.merge(dd.from_pandas(YEARS, 3), on="year", broadcast=False),
}


def truth(x):
    return np.sin(4 * x.a) * (1 + x.b) + (x.year - 2023) / 2


def table(count, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(size=(count, 2)), columns=["a", "b"])
    x = x.assign(year=rng.choice(YEARS.year, count), w=rng.choice([0.1, 10.0], count))
    return x.assign(y=truth(x) + rng.normal(0, 0.2 / np.sqrt(x.w)))


def as_parts(rows, form, steps, folder):
    """The same rows as a Dask frame after these steps, or as files."""
    frame = dd.from_pandas(rows, 5)
    if form != "frame":
        frame.to_parquet(folder, partition_on=["year"] if form == "partitioned" else None)
    if form in ("flat", "partitioned"):
        dataset = find_dataset(folder)
        wanted, _ = read_kinds(preview(dataset), "y", Reading(), (), (), "auto")
        reader = ShardReader(wanted, "y", Reading(), RecordColumns(weight="w"), None, INPUTS)
        return reader.shards(dataset, None)
    frame = dd.read_parquet(folder) if form == "read by Dask" else frame
    for step in steps:
        frame = STEPS[step](frame)
    return parts_of_collections({"x": frame[INPUTS], "y": frame.y, "weights": frame.w}, None)


@settings(max_examples=15)
@given(
    form=st.sampled_from(["frame", "read by Dask", "flat", "partitioned"]),
    steps=st.lists(st.sampled_from(list(STEPS)), max_size=3),
)
def test_every_row_comes_once_and_whole(form, steps, tmp_path_factory):
    rows = table(120)
    parts = as_parts(rows, form, steps, tmp_path_factory.mktemp("rows"))
    x, y, record = split(Survey.of(parts, 1000, 0).rows)
    found = x.assign(w=record["weights"], y=y).sort_values("a")
    np.testing.assert_array_equal(found.to_numpy(float), rows.sort_values("a").to_numpy(float))


@pytest.fixture(scope="module")
def in_memory():
    rows = table(1200)
    return MPSRegressor(**SHORT).fit(rows[INPUTS], rows.y, rows.w).posterior_.predict(table(300, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "steps"),
    [
        ("read by Dask", list(STEPS)),
        ("partitioned", []),
        *(pytest.param("frame", [step], marks=pytest.mark.exhaustive) for step in STEPS),
        pytest.param("flat", [], marks=pytest.mark.exhaustive),
    ],
)
def test_every_form_gives_the_fit_in_memory(form, steps, in_memory, tmp_path):
    parts = as_parts(table(1200), form, steps, tmp_path)
    found = sharded.fit_shards(parts, Settings(**SHORT), Execution(0, False))
    found = found.posterior.predict(table(300, 1))
    # Each mean is of 24 draws, so two differ by 0.29 of a draw's spread. Without weights it is 7.
    assert np.sqrt(np.mean(((found.mean - in_memory.mean) / in_memory.std) ** 2)) < 3 * 0.29
    np.testing.assert_allclose(*(p.observation_std.mean() for p in (found, in_memory)), rtol=0.25)


def test_a_rows_key_does_not_depend_on_its_place():
    rows = table(50)
    first, second = (
        Part("", own[INPUTS], own.y, {}).keyed(0, 1) for own in (rows, rows.sort_values("b"))
    )
    pd.testing.assert_frame_equal(first, second)
    assert Part("", rows[["year"]], rows.year, {}).keyed(0, 1)[KEY].is_unique


def test_collections_that_may_not_match_are_refused():
    frame = dd.from_pandas(table(60), 3)
    mixed, other = (frame.shuffle(by, ignore_index=True) for by in ("year", "w"))
    twice = dd.from_pandas(table(60).set_index("year"), 3)
    pairs = [
        (mixed[INPUTS], other.y),
        (mixed[INPUTS], frame.y),
        (frame[frame.a > 0.5][INPUTS], frame[frame.b > 0.5].y),
        (twice[["a"]], dd.from_pandas(table(60).set_index("year").y[::-1], 3)),
        (frame[INPUTS], frame.y.to_dask_array()),
        (frame[INPUTS], table(60).y),
        tuple(own.to_dask_array(lengths=True) for own in (mixed[INPUTS], mixed.y)),
        (da.zeros((60, 2)), da.zeros(59)),
    ]
    for x, y in pairs:
        with pytest.raises(ValueError, match="columns of one Dask frame"):
            Survey.of(parts_of_collections({"x": x, "y": y}, None), 10, 0)


def test_separate_collections_match_by_index_or_position():
    rows = table(60)
    both = dd.from_pandas(rows, 3).shuffle("year")[["a", "y"]].to_dask_array(lengths=True)
    pairs = [
        (dd.from_pandas(rows[["a"]], 3), dd.from_pandas(rows.y[::-1], 3)),
        (da.from_array(rows[["a"]].to_numpy(), 25), da.from_array(rows.y.to_numpy(), 7)),
        (both[:, :1], both[:, 1]),
    ]
    for x, y in pairs:
        parts = parts_of_collections({"x": x, "y": y}, None)
        found = parts.map(lambda _, part: np.c_[part.x, part.y]).reduce(np.concatenate)
        np.testing.assert_array_equal(
            found[found[:, 0].argsort()], rows.sort_values("a")[["a", "y"]]
        )


@pytest.mark.parametrize("is_count", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_gross_errors_outside_the_sample_are_set_aside(is_count, monkeypatch, tmp_path):
    monkeypatch.setattr(sharded, "SURVEYED", 800)
    rows, new = table(4000), table(300, 1)
    rng, expected = np.random.default_rng(0), np.exp(truth(new)) if is_count else truth(new)
    rows["y"] = rng.poisson(np.exp(truth(rows))) if is_count else rng.normal(truth(rows), 0.1)
    rows.loc[[7, 2500, 3900], "y"] = [99999, 99998, 88888]
    rows = dd.from_pandas(rows, 4)
    model = MPSRegressor(**SHORT).fit(rows[INPUTS], rows.y)
    assert model.score(new, expected) > 0.97
    names = "'2500 of partition 2', '3900 of partition 3', '7 of partition 0', whose"
    assert names in model.notes_[-1]
    model.save(tmp_path / "m.nc")
    assert "partition" not in " ".join(load(tmp_path / "m.nc").notes)


@pytest.mark.slow
def test_a_classes_weight_multiplies_its_odds_in_shards():
    rows = table(900)
    rows["y"] = np.random.default_rng(0).random(900) < 1 / (1 + np.exp(-truth(rows)))
    frame = dd.from_pandas(rows.assign(w=np.where(rows.y, 1.5, 0.5)), 3)
    chances = MPSClassifier(**SHORT).fit(frame[INPUTS], frame.y, frame.w).predict_proba(rows)
    error = np.mean(np.log(chances[:, 1] / chances[:, 0]) - truth(rows)) - np.log(3)
    assert abs(error) < 4 * 2.2 / np.sqrt(900)
