"""A posterior as JSON and named arrays. Only the classes listed here can be built from a file."""

import dataclasses
import inspect
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from ... import models
from ...models._features.tabulated import TabulatedFeatures
from .._samplers.runner import Draws
from .._tabular.posterior import ColumnChoice, TablePosterior
from .base import SampledPosterior
from .diagnostics import Diagnostics
from .gp import GPPosterior

# These names and their fields' names are part of the file format.
_CLASSES: dict[str, Any] = {
    "ColumnChoice": ColumnChoice,
    "CosineSineFeatures": models.CosineSineFeatures,
    "Diagnostics": Diagnostics,
    "Draws": Draws,
    "GPPosterior": GPPosterior,
    "Gaussian": models.Gaussian,
    "MPSHiddenNetwork": models.MPSHiddenNetwork,
    "NeuralKernelMPS": models.NeuralKernelMPS,
    "PaperFeatures": models.PaperFeatures,
    "PolynomialFeatures": models.PolynomialFeatures,
    "PureMPS": models.PureMPS,
    "RBFFeatures": models.RBFFeatures,
    "SampledPosterior": SampledPosterior,
    "ShallowNetwork": models.ShallowNetwork,
    "TablePosterior": TablePosterior,
    "TabulatedFeatures": TabulatedFeatures,
}


def describe(value: Any, arrays: dict[str, np.ndarray], path: str = "") -> Any:
    """Return JSON data, and put each array into `arrays`, named by its place."""

    def members(items: dict[str, Any]) -> dict[str, Any]:
        prefix = f"{path}." if path else ""
        return {key: describe(v, arrays, prefix + key.lstrip("_")) for key, v in items.items()}

    if isinstance(value, np.ndarray | np.generic | jax.Array):
        if value.ndim == 0:
            return value.item()
        arrays[path] = np.asarray(value)
        return {"array": path}
    if value is None or isinstance(value, str | int | float):
        return value
    kind = type(value)
    if kind in (tuple, list):
        return [describe(item, arrays, f"{path}.{i}") for i, item in enumerate(value)]
    if kind is dict:
        return {"items": members(value)}
    if _CLASSES.get(kind.__name__) is kind:
        names = getattr(kind, "_fields", None) or [
            f.name for f in dataclasses.fields(kind) if f.init
        ]
        return {"class": kind.__name__, "fields": members({n: getattr(value, n) for n in names})}
    if _distribution(kind.__name__) is kind:
        names = set(inspect.signature(kind.__init__).parameters) - {"self", "validate_args"}
        if all(hasattr(value, name) for name in names):
            fields = members({name: getattr(value, name) for name in sorted(names)})
            return {"distribution": kind.__name__, "fields": fields}
    raise ValueError(
        f"Cannot save {path}: a custom function, class or prior cannot be stored without pickle. "
        "Use a built-in activation, feature map or NumPyro distribution, or export to_arviz()."
    )


def rebuild(data: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `describe`."""
    if isinstance(data, list):
        return tuple(rebuild(item, arrays) for item in data)
    if not isinstance(data, dict):
        return data
    if "array" in data:
        return arrays[data["array"]]
    fields = {
        key: rebuild(v, arrays) for key, v in data.get("fields", data.get("items", {})).items()
    }
    if "items" in data:
        return fields
    kind = _CLASSES.get(data["class"]) if "class" in data else _distribution(data["distribution"])
    if kind is None:
        name = data.get("class") or data["distribution"]
        raise ValueError(f"The file holds a {name}, which is not known here. Upgrade tngp.")
    return kind(**fields)


def _distribution(name: str) -> Any:
    kind = getattr(dist, name, None)
    return kind if isinstance(kind, type) and issubclass(kind, dist.Distribution) else None
