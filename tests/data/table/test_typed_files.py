"""Workbooks, Parquet files and frames keep the types that they record."""

import datetime
import io
import math
import os
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from typer.testing import CliRunner

from tngp.cli import app
from tngp.data._destination import Output
from tngp.data._table.reader import read_training
from tngp.inference._tables.preparation.prepare import Settings, prepare
from tngp.inference.estimator import MPSClassifier, MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")


def workbook(path, cells, number_format=0, merged=()):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.merge_range(0, 0, 0, 1, "A title")
        sheet.write_row(1, 0, ["c", "y"])
        sheet.write_column(2, 0, cells, book.add_format({"num_format": number_format}))
        sheet.write_column(2, 1, np.sin(np.arange(len(cells))))
        for first, last in merged:
            sheet.merge_range(2 + first, 0, 2 + last, 0, cells[first])
    return path


def column(path):
    return read_training(path, "y").x["c"].tolist()


@pytest.mark.parametrize(
    "cells", [["a", None, None, "b", None, None], [1.5, None, None, 2, None, None]]
)
def test_a_merged_cell_counts_in_each_of_its_rows(cells, tmp_path):
    *found, last = column(workbook(tmp_path / "t.xlsx", cells, merged=[(0, 2), (3, 4)]))
    assert found == [cells[0]] * 3 + [cells[3]] * 2
    assert pd.isna(last)


@pytest.mark.parametrize("number_format", ["h:mm", 20, 21, 32])
def test_hours_on_both_sides_of_a_day_are_on_one_scale(number_format, tmp_path):
    days = [0.5, 0.75, 1.25, 70.5]
    found = column(workbook(tmp_path / "t.xlsx", days, number_format))
    assert found == [pd.Timestamp(0) + pd.Timedelta(days=own) for own in days]


@pytest.mark.parametrize("number_format", [27, 31, 57, 58])
def test_east_asian_formats_are_dates(number_format, tmp_path):
    book = openpyxl.Workbook()
    for row in (["c", "y"], [45001, 1], [45002, 2]):
        book.active.append(row)
    book.active["A2"].number_format = book.active["A3"].number_format = "mm-dd-yy"
    book.save(buffer := io.BytesIO())
    rewritten(buffer, tmp_path / "t.xlsx", 'numFmtId="14"', f'numFmtId="{number_format}"')
    assert column(tmp_path / "t.xlsx") == [pd.Timestamp(2023, 3, 16), pd.Timestamp(2023, 3, 17)]


def rewritten(source, path, old, new):
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(path, "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, archive.read(name).decode().replace(old, new))


def test_a_carriage_return_is_no_part_of_a_label(tmp_path):
    assert column(workbook(tmp_path / "t.xlsx", ["North\r", "North", "South"])) == [
        "North",
        "North",
        "South",
    ]


def test_a_flaw_in_the_styles_does_not_stop_the_reading(tmp_path):
    sound = workbook(tmp_path / "a.xlsx", [1, 2])
    rewritten(sound, tmp_path / "t.xlsx", "</fills>", "<fill/></fills>")
    assert column(tmp_path / "t.xlsx") == [1, 2]


def test_whatever_a_reading_library_raises_names_the_file(tmp_path, monkeypatch):
    rewritten(workbook(tmp_path / "a.xlsx", [1, 2]), tmp_path / "t.xlsx", "</sheetData>", "")
    pd.DataFrame({"c": [1], "y": [2]}).to_parquet(tmp_path / "t.parquet")

    def unsupported(*_, **__):
        raise pa.ArrowNotImplementedError("Integers with more than 64 bits not implemented")

    monkeypatch.setattr(pyarrow.parquet, "ParquetFile", unsupported)
    for path in (tmp_path / "t.xlsx", tmp_path / "t.parquet"):
        with pytest.raises(ValueError, match=f"{re.escape(str(path))} is not .* that can be read"):
            column(path)


def test_parquet_keeps_categories_periods_and_far_dates(tmp_path):
    path, quarters = tmp_path / "t.parquet", pd.period_range("2020Q1", periods=12, freq="Q")
    pd.DataFrame({"c": pd.Categorical([10115, 80331]), "y": [1, 2]}).to_parquet(path)
    assert column(path) == ["10115", "80331"]
    pd.DataFrame({"c": quarters, "y": np.sin(np.arange(12))}).to_parquet(path)
    assert column(path) == list(quarters.to_timestamp())
    assert (
        prepare(pd.DataFrame({"c": quarters}), np.arange(12), Settings()).columns[0].kind == "date"
    )
    dates = [datetime.datetime(2024, 1, 1), datetime.datetime(9999, 12, 31)]
    pyarrow.parquet.write_table(
        pa.table({"c": dates, "y": [1, 2]}), path, use_deprecated_int96_timestamps=True
    )
    assert column(path) == dates


@pytest.fixture(scope="module")
def berlin():
    rng = np.random.default_rng(0)
    hours = pd.to_timedelta(rng.integers(0, 24 * 14, 150), "h")
    x = pd.DataFrame({"t": pd.Timestamp("2024-03-24", tz="Europe/Berlin") + hours})
    x["side"] = rng.choice(["East", "West", "Up", "UP"], 150)
    y = np.sin(x.t.dt.hour / 4) + (x.side == "East") + rng.normal(0, 0.05, 150)
    return x, y, MPSRegressor(math.inf, likelihood="normal").fit(x, y)


def test_the_same_instants_predict_the_same_in_any_zone(berlin, tmp_path):
    x, y, model = berlin
    model.save(tmp_path / "m.nc")
    expected, utc = model.predict(x), x.assign(t=x.t.dt.tz_convert("UTC"))
    as_text = MPSRegressor(math.inf, likelihood="normal").fit(x.astype({"t": str}), y)
    for own, rows in [(model, utc), (model, utc.astype({"t": str})), (as_text, utc)]:
        np.testing.assert_allclose(own.predict(rows), expected)
    utc.to_parquet(tmp_path / "t.parquet")
    x.assign(t=x.t.dt.tz_convert("Asia/Kolkata")).to_csv(tmp_path / "t.csv", index=False)
    for name in ("t.parquet", "t.csv"):
        result = CliRunner().invoke(app, ["predict", str(tmp_path / "m.nc"), str(tmp_path / name)])
        np.testing.assert_allclose(pd.read_csv(io.StringIO(result.stdout))["mean"], expected)


def test_times_with_and_without_a_zone_do_not_mix_silently(berlin, tmp_path):
    x, _, model = berlin
    with pytest.warns(UserWarning, match="has no time zone, and the fit recorded one"):
        np.testing.assert_allclose(
            model.predict(x.assign(t=x.t.dt.tz_localize(None))), model.predict(x)
        )
    (tmp_path / "t.csv").write_text("c,y\n2024-01-01 10:00Z,1\n2024-01-02 10:00,2\n")
    with pytest.raises(ValueError, match=r"Row 3, .* has no time zone"):
        column(tmp_path / "t.csv")


def test_a_label_in_another_case_is_matched_if_only_one_fits(berlin):
    x, model = berlin[0][:2], berlin[2]
    with pytest.warns(UserWarning, match="'east' is read as 'East'"):
        found = model.predict(x.assign(side=["east", "EAST"]))
    np.testing.assert_array_equal(found, model.predict(x.assign(side="East")))
    with pytest.warns(UserWarning, match="did not see: 'up'"):
        model.predict(x.assign(side="up"))


def test_odd_names_and_labels_in_frames():
    x = pd.DataFrame({"column_names": np.linspace(0, 1, 130)})
    model = MPSClassifier().fit(x, [np.nan, *["no"] * 64, *["yes"] * 65])
    assert (list(model.classes_), model.columns_[0].name) == (["no", "yes"], "column_names")
    with pytest.raises(ValueError, match="more than one column called 'column_names'"):
        model.predict(pd.concat([x, x], axis=1))


@pytest.mark.skipif(
    not hasattr(os, "geteuid") or os.geteuid(), reason="Only root can give a file away."
)
def test_a_replaced_file_keeps_its_owner(tmp_path):
    (path := tmp_path / "theirs").write_text("old")
    os.chown(path, 1234, 5678)
    Output(path, "a text", lambda _: True).write(b"new")
    assert (path.read_text(), path.stat().st_uid, path.stat().st_gid) == ("new", 1234, 5678)
