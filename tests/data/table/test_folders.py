"""Folders of Parquet files, as other tools write them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tngp.data._table import columns, dataset
from tngp.data._table.columns import Reading
from tngp.data._table.reader import Wanted, input_batches, read_inputs, read_kinds, read_training


def write(path, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(content), path)


def test_files_without_a_suffix_and_under_links_are_read(tmp_path):
    for number, name in enumerate(["rows/000_0", "rows/1.parquet", "other/2.pq", "rows/_old/3.pq"]):
        write(tmp_path / name, a=[number], y=[number])
    (tmp_path / "rows/more").symlink_to(tmp_path / "other")
    (tmp_path / "rows/README.md").write_text("Sales")
    table = read_training(tmp_path / "rows", "y")
    assert (table.y.tolist(), table.notes) == ([0, 1, 2], ["Passed over 'README.md': not Parquet."])
    (tmp_path / "rows/again").symlink_to(tmp_path / "other")
    with pytest.raises(ValueError, match="are one file"):
        read_training(tmp_path / "rows", "y")


def test_a_link_to_nothing_is_refused(tmp_path):
    write(tmp_path / "0.parquet", a=[1], y=[1])
    (tmp_path / "1.parquet").symlink_to(tmp_path / "gone")
    with pytest.raises(ValueError, match=r"1\.parquet is a link"):
        read_training(tmp_path, "y")


def test_the_names_of_folders_are_columns(tmp_path):
    write(tmp_path / "k=1/year=2023/town=New%20York/0.parquet", y=[1])
    write(tmp_path / "k=1/year=2024/town=__HIVE_DEFAULT_PARTITION__/0.parquet", y=[2])
    x = read_training(tmp_path / "k=1", "y").x
    assert (list(x), x.year.tolist()) == (["year", "town"], [2023, 2024])
    assert x.town.astype(object).fillna("").tolist() == ["New York", ""]
    write(tmp_path / "both/year=2023/0.parquet", year=[2023.0], y=[1])
    assert read_training(tmp_path / "both", "y").x.to_dict("list") == {"year": [2023]}


@pytest.mark.parametrize("inside", ["", "data"])
@pytest.mark.parametrize(
    ("log", "name"),
    [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_table_with_a_log_is_refused(log, name, inside, tmp_path):
    write(tmp_path / "data/0.parquet", a=[1], y=[1])
    write(tmp_path / log, a=[1])
    with pytest.raises(ValueError, match=name):
        read_training(tmp_path / inside, "y")


@pytest.mark.filterwarnings("ignore:The behavior of DataFrame concat")  # The test's own concat.
def test_no_one_file_decides_a_columns_type(tmp_path):
    write(tmp_path / "0.parquet", a=[1], c=[None], day=["01/02/2024"], y=[None])
    write(
        tmp_path / "1.parquet",
        a=[0.5],
        c=pa.array(["7"]).dictionary_encode(),
        day=["13/02/2024"],
        y=["no"],
    )
    found = dataset.find_dataset(tmp_path)
    wanted, _ = read_kinds(dataset.preview(found), "y", Reading(), (), (), "auto")
    assert [own.kind for own in wanted.values()] == ["category", "number", "category", "date"]
    x = pd.concat(read_inputs(shard, wanted).x for shard in dataset.split_into_shards(found, 4))
    assert (x.a.tolist(), x.c.tolist()[1], x.day.dt.month.tolist()) == ([1, 0.5], "7", [2, 2])


def test_a_large_row_group_of_a_wide_file_is_read_in_batches(tmp_path, monkeypatch):
    write(path := tmp_path / "t.parquet", **{f"x{i}": np.arange(1000) + i for i in range(20)})
    monkeypatch.setattr(columns, "MAX_CELLS", 2000)
    monkeypatch.setattr(columns, "STREAMED_CELLS", 2000)
    monkeypatch.setattr(dataset, "_SHARD_CELLS", 300)
    assert len(read_training(path, "x0", ignore=[f"x{i}" for i in range(2, 20)]).y) == 1000
    wanted = {"x3": Wanted("number")}
    shards = dataset.split_into_shards(dataset.find_dataset(path), 1)
    in_shards = [read_inputs(shard, wanted, echo=False) for shard in shards]
    streamed = list(input_batches(path, wanted, Reading(in_batches=True)))
    assert (len(in_shards), len(streamed)) == (3, 10)
    for tables in (in_shards, streamed):
        assert pd.concat(own.x for own in tables).x3.tolist() == list(range(3, 1003))
        assert np.concatenate([own.lines for own in tables]).tolist() == list(range(1, 1001))
