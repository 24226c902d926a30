"""`load`: from the records of a stored file back to objects. Only these can be built from one."""

import os
from typing import Any

import jax
import numpy as np

from .._posterior.base import Posterior
from .._posterior.schema import build, distribution
from .migrations import MIGRATIONS


def load(path: str | os.PathLike[str]) -> Posterior:
    """Read a posterior that `save` or `tngp fit` wrote. Nothing in the file is run as code.

    Raises:
        ValueError: If the file is damaged, of another kind, or from a newer release.
    """
    from .._posterior.netcdf import read  # xarray is slow to import.

    description, arrays = read(path)
    with jax.enable_x64(True):
        return _rebuild(description, arrays)


def _rebuild(data: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `describe`."""
    if isinstance(data, list):
        return tuple(_rebuild(item, arrays) for item in data)
    if not isinstance(data, dict):
        return data
    if "array" in data:
        return arrays[data["array"]]
    members = data["items"] if "items" in data else data["fields"]
    fields = {key: _rebuild(value, arrays) for key, value in members.items()}
    if "items" in data:
        return fields
    name = data.get("class") or data["distribution"]
    if "distribution" in data and (kind := distribution(name)):
        return kind(**fields)
    return MIGRATIONS[name](**fields) if name in MIGRATIONS else build(name, **fields)
