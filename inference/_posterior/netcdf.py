"""One netCDF file for a record. docs/storage.md describes the format."""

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

from ...data._destination import write_file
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
    write_file(path, as_bytes({"/": dataset}))


def as_bytes(groups: dict[str, xr.Dataset]) -> memoryview:
    """A netCDF file, built in memory, since HDF5 can crash when a write to disk fails."""
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        for name, dataset in groups.items():
            # With a lock, as `to_netcdf` has, xarray would take it on a user's Dask scheduler.
            store = xr.backends.H5NetCDFStore(file, group=name, mode="w", lock=False)  # pyright: ignore
            dataset.dump_to_store(store)
    return buffer.getbuffer()


def is_model(path: Path) -> bool:
    """Whether a file is a saved model, or else is named like one and is no other netCDF file."""
    with path.open("rb") as file:
        if file.read(3) == b"CDF":
            return False
        try:
            with h5py.File(file) as raw:
                return "tngp_format" in raw.attrs
        except OSError:
            return path.suffix.lower() == ".nc"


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
