"""The stored schema: every record that a file may hold, and its fields. See docs/storage.md.

These names are the file format. They are written out here, so that renaming a class or a private
field changes no file. To change one of them, raise `FORMAT` and migrate in `load`.
"""

import inspect
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist

from ... import models
from ...models._features.tabulated import TabulatedFeatures
from .diagnostics import Diagnostics
from .draws import Draws

FORMAT = 2
"""Format 2 only adds to format 1, and what it adds has defaults."""

_CHAIN = ("likelihood", "num_sites", "bond_dim", "amplitude", "boundary", "core_prior")
_NEURONS = ("activation", "weight_std", "bias_std")
_READOUT = ("output_std", "output_bias_std")
_POSTERIOR = ("model", "method", "diagnostics", "_x", "_y", "_seed")

VALUES: dict[str, tuple[type, tuple[str, ...]]] = {
    "PureMPS": (models.PureMPS, (*_CHAIN, "feature_map")),
    "NeuralKernelMPS": (models.NeuralKernelMPS, (*_CHAIN, "phys_dim", *_NEURONS)),
    "MPSHiddenNetwork": (
        models.MPSHiddenNetwork,
        (*_CHAIN, "feature_map", "num_hidden", "activation", *_READOUT),
    ),
    "ShallowNetwork": (models.ShallowNetwork, ("likelihood", "num_hidden", *_NEURONS, *_READOUT)),
    "Gaussian": (models.Gaussian, ("std",)),
    "PaperFeatures": (models.PaperFeatures, ()),
    "CosineSineFeatures": (models.CosineSineFeatures, ()),
    "PolynomialFeatures": (models.PolynomialFeatures, ("degree",)),
    "RBFFeatures": (models.RBFFeatures, ("lengthscale", "bounds", "num_features")),
    "TabulatedFeatures": (TabulatedFeatures, ("knots", "values")),
    "Diagnostics": (
        Diagnostics,
        (
            *("problems", "rhat", "ess", "divergences"),
            *("core_norm_rhat", "core_norm_ess", "elbo", "thinning"),
            *("tail_ess", "pareto_k"),
        ),
    ),
}
"""Records whose fields are the released arguments of a class, which therefore keep their names."""

RECORDS: dict[str, tuple[str, ...]] = {
    "GPPosterior": (*_POSTERIOR, "_shape"),
    "SampledPosterior": (*_POSTERIOR, "_draws"),
    "KernelPosterior": (*_POSTERIOR, "_draws"),
    "TablePosterior": (*_POSTERIOR, "_draws", "columns", "target", "_shift", "_named", "_lost"),
    "ColumnChoice": (
        *("name", "categories", "lower", "upper"),
        *("num_features", "warp", "lengthscale", "roughness"),
    ),
    "Draws": ("weights", "f", "log_likelihood", "stats"),  # And each parameter, by its name.
}
"""Records that their owners fill in, and that `load` turns back into objects."""


class Record(NamedTuple):
    """One of `RECORDS`, with a value for each of its fields."""

    kind: str
    fields: dict[str, Any]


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
    if record := _as_record(value):
        return {"class": record.kind, "fields": members(record.fields)}
    if distribution(kind.__name__) is kind:
        names = set(inspect.signature(kind.__init__).parameters) - {"self", "validate_args"}
        if all(hasattr(value, name) for name in names):
            fields = members({name: getattr(value, name) for name in sorted(names)})
            return {"distribution": kind.__name__, "fields": fields}
    raise ValueError(
        f"Cannot save {path}: a custom function, class or prior cannot be stored without pickle. "
        "Use a built-in network, activation, feature map or NumPyro distribution, or export "
        "to_arviz()."
    )


def distribution(name: str) -> Any:
    """NumPyro's distribution of this name, or None."""
    kind = getattr(dist, name, None)
    return kind if isinstance(kind, type) and issubclass(kind, dist.Distribution) else None


def _as_record(value: Any) -> Record | None:
    if isinstance(value, Record):
        return Record(value.kind, {name: value.fields[name] for name in RECORDS[value.kind]})
    if isinstance(value, Draws):
        weights, parameters, *others = value
        first, *rest = zip(RECORDS["Draws"], (weights, *others), strict=True)
        return Record("Draws", dict([first, *parameters.items(), *rest]))
    for name, (kind, fields) in VALUES.items():
        if type(value) is kind:
            return Record(name, {field: getattr(value, field) for field in fields})
    return None
