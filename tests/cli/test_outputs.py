"""No command destroys a file, or loses a fit to its destination."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

from tngp.cli import app
from tngp.inference import load
from tngp.inference._runtime.checkpoint import Checkpoint
from tngp.inference._tables import pipeline

FIT = "fit t.csv --target y --holdout 0"
COMPARE = "compare --method gibbs --widths 2 --warmup 5 --samples 30 --chains 2 --out report"
PAGE = '<!DOCTYPE html>\n<html lang="en">\n<title>About tngp</title>'


def run(arguments):
    return CliRunner().invoke(app, arguments.split(), catch_exceptions=False)


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, noise = np.random.default_rng(0).normal(size=(2, 130))
    pd.DataFrame({"面积": a, "y": a + noise / 9}).to_csv("t.csv", index=False)


def read_only(name):
    shutil.copy(Path(__file__).parents[1] / "format-1" / "table.nc", name)
    os.chmod(name, 0o444)


@pytest.mark.parametrize("flag", ["--out", "--out m.nc --report"])
@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("other.csv", lambda name: shutil.copy("t.csv", name), "exists and is not a"),
        ("field.nc", lambda name: xr.Dataset({"a": 1}).to_netcdf(name), "exists and is not a"),
        ("part.nc", lambda name: Path(name).write_text("G1 X10 Y20"), "exists and is not a"),
        ("index.html", lambda name: Path(name).write_text(PAGE), "exists and is not a"),
        ("hard.html", lambda name: os.link("t.csv", name), "must be different files"),
        ("soft.nc", lambda name: os.symlink("t.csv", name), "must be different files"),
        ("pipe", os.mkfifo, "device or a pipe"),
        (os.devnull, str, "device or a pipe"),
        ("dangling", lambda name: os.symlink("absent/m.nc", name), "Cannot write to the folder"),
        ("loop", lambda name: os.symlink(name, name), "leads back to itself"),
        ("kept.nc", read_only, "read-only"),
        ("new/", str, "is a folder"),
    ],
)
def test_a_bad_destination_is_refused_before_the_fit(flag, name, make, message, monkeypatch):
    make(name)
    before = contents()
    monkeypatch.delattr(pipeline, "fit_limit")
    result = run(f"{FIT} {flag} {name}")
    assert (result.exit_code, contents()) == (2, before)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((COMPARE, f"report/{name}") for name in ("report.html", "summary.json", "gp.nc")),
        ("check --widths 2 --samples 200 --out report", "report/report.html"),
        ("suggest t.csv --target y --report index.html", "index.html"),
    ],
)
def test_no_command_replaces_a_file_for_its_name(command, name):
    os.mkdir("report")
    if name.endswith(".nc"):
        xr.Dataset({"a": 1}).to_netcdf(name, group="posterior")
    else:
        Path(name).write_text(PAGE if name.endswith("html") else '{"fits": []}')
    before = Path(name).read_bytes()
    result = run(command)
    assert (result.exit_code, Path(name).read_bytes()) == (2, before)
    assert "exists and is not a" in result.stderr


def test_python_replaces_only_its_own_files():
    posterior, before = load(Path(__file__).parents[1] / "format-1" / "gp.nc"), contents()
    with pytest.raises(ValueError, match="exists and is not a model"):
        posterior.save("t.csv")
    assert contents() == before
    np.savez("theirs.npz", key="")
    for deed in (Checkpoint.prepare, Checkpoint.remove, lambda own: own.save({})):
        with pytest.raises(ValueError, match="exists and is not a checkpoint"):
            deed(Checkpoint("theirs.npz"))


def test_a_full_disk_is_found_before_the_fit(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(9, 9, 0))
    monkeypatch.delattr(pipeline, "fit_limit")
    assert "is full" in run(f"{FIT} --out m.nc").stderr


def test_earlier_outputs_are_replaced_and_missing_letters_get_one_note():
    for seed in (1, 2):
        result = run(f"{FIT} --out new/model --report page --seed {seed}")
        assert load("new/model").seed == seed
        assert result.stderr.count("Warning") <= 1


def test_a_write_that_fails_keeps_the_old_file_and_the_fit(monkeypatch, tmp_path):
    failures = [OSError(errno.ENOSPC, "No space left on device")]

    def fsync(_):
        if failures:
            raise failures.pop()

    shutil.copy(Path(__file__).parents[1] / "format-1" / "table.nc", "m.nc")
    before, spare = contents(), tmp_path / "spare"
    spare.mkdir()
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(tempfile, "tempdir", str(spare))
    result, (kept,) = run(f"{FIT} --out m.nc"), spare.iterdir()
    assert (result.exit_code, contents(), load(kept).target) == (2, before, "y")
    assert f"No space left on device. The model was saved to {kept}" in result.stderr


def test_an_export_that_is_open_survives_another_comparison():
    run(COMPARE)
    expected = xr.load_dataset("report/gibbs-2.nc", group="posterior")["f"]
    with xr.open_dataset("report/gibbs-2.nc", group="posterior") as in_notebook:
        assert run(f"{COMPARE} --seed 1").exit_code == 0
        np.testing.assert_array_equal(in_notebook["f"], expected)
    shutil.copy("report/gibbs-2.nc", "copy.nc")
    assert not xr.load_dataset("copy.nc", group="posterior")["f"].equals(expected)


def test_a_comparison_does_not_replace_its_table():
    os.mkdir("report")
    os.link("t.csv", "report/summary.json")
    assert "must be different files" in run(f"{COMPARE} t.csv --target y").stderr


@pytest.mark.parametrize(
    ("arguments", "written"),
    [(f"{FIT} --out m.nc --report r.html", "r.html"), (COMPARE, "report/gp.nc")],
)
@pytest.mark.slow
def test_files_are_written_although_nobody_listens(arguments, written):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tngp.cli", *arguments.split()]
    subprocess.run(command, stdout=writer, stderr=writer)
    os.close(writer)
    assert Path(written).stat().st_size > 1000
