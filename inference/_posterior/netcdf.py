"""One netCDF file for a record. docs/storage.md describes the format."""

import functools
import hashlib
import io
import json
import os
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import jax
import numpy as np
import xarray as xr

from ...data._destination import Output, Place
from .schema import FORMAT, describe


def write(record: Any, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, np.ndarray] = {}
    with jax.enable_x64(True):
        description = json.dumps(describe(record, arrays))
    dataset = xr.Dataset(
        {name: ([f"{name}_{i}" for i in range(a.ndim)], a) for name, a in arrays.items()},
        attrs={
            "tngp_format": FORMAT,
            "description": description,
            "sha256": _checksum(description, arrays),
        },
    )
    model_output(path).write(as_bytes({"/": dataset}))


def write_export(groups: dict[str, xr.Dataset], place: Place) -> None:
    """ArviZ's groups, under a root that holds our mark."""
    root = xr.Dataset(attrs={"tngp_export": FORMAT})
    export_output(place).write(as_bytes({"/": root} | groups))


def as_bytes(groups: dict[str, xr.Dataset]) -> memoryview:
    """A netCDF file, built in memory, since HDF5 can crash when a write to disk fails."""
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        for name, dataset in groups.items():
            # With a lock, as `to_netcdf` has, xarray would take it on a user's Dask scheduler.
            store = xr.backends.H5NetCDFStore(file, group=name, mode="w", lock=False)  # pyright: ignore
            dataset.dump_to_store(store)
    return buffer.getbuffer()


def model_output(place: Place) -> Output:
    return Output(place, "a model", functools.partial(_has_attribute, "tngp_format"))


def export_output(place: Place) -> Output:
    return Output(place, "an export", functools.partial(_has_attribute, "tngp_export"))


def _has_attribute(name: str, path: Path) -> bool:
    with path.open("rb") as file:
        try:
            with h5py.File(file) as raw:
                return name in raw.attrs
        except OSError:
            return False


def read(path: str | os.PathLike[str]) -> tuple[Any, dict[str, np.ndarray]]:
    """A file's description and its arrays, checked against its checksum."""
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        try:
            with h5py.File(file) as raw:
                version = int(np.ravel(raw.attrs.get("tngp_format", 0))[0])
                arrays = {}
            attributes = {}
            if 1 <= version <= FORMAT:
                dataset = xr.load_dataset(file, engine="h5netcdf")
                attributes = dataset.attrs
                arrays = {str(key): values.to_numpy() for key, values in dataset.items()}
        except MemoryError:
            raise
        except Exception as error:  # HDF5 reports damage with many types of exception.
            raise ValueError(f"{name} is damaged, or is not a netCDF file: {error}") from None
    if version > FORMAT:
        raise ValueError(
            f"{name} has format {version}, and this release reads up to {FORMAT}. Upgrade tngp."
        )
    if version < 1:
        raise ValueError(
            f"{name} is not a saved tngp model. If `tngp compare` wrote it, it is an ArviZ export: "
            "open it with arviz.from_netcdf."
        )
    description = str(attributes.get("description"))
    if _checksum(description, arrays) != attributes.get("sha256"):
        raise ValueError(f"{name} is damaged: its contents do not match their checksum.")
    return json.loads(description), arrays


def _checksum(description: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode(errors="replace"))
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array, "<f8").data)
    return digest.hexdigest()
