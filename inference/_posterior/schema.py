"""The stored schema: every record that a file may hold, and its fields. See docs/storage.md.

These names are the file format. They are written out, here or in a class's `@stored`, so that
renaming a class or a field changes no file. To change one, raise `FORMAT` and add a migration.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
import numpyro.distributions as dist

from ... import models
from ...models._features.maps import FeatureMaps
from ...models._features.tabulated import TabulatedFeatures
from ...models._likelihoods.averages.shape import Shape
from ...models._likelihoods.forms import Normals
from ...models._likelihoods.outputs import Outputs
from ...models._likelihoods.recorded import Record
from .._gp.partition import Partition
from .._gp.sparse import Blocks
from .diagnostics import Diagnostics
from .draws import Draws
from .findings import Finding

FORMAT = 4
"""`_formats/migrations.py` reads the records that only earlier formats have."""

_CHAIN = (
    *("likelihood", "num_sites", "bond_dim", "amplitude"),
    *("boundary", "core_prior", "share_cores", "num_outputs"),
)
_FEATURES = ("feature_map", "residual", "scale_prior")
_TENSOR = ("likelihood", "num_sites", "amplitude", "feature_map", "share_cores", "num_outputs")
_NEURONS = ("activation", "weight_std", "bias_std")
_READOUT = ("output_std", "output_bias_std")

VALUES: dict[str, tuple[type, tuple[str, ...]]] = {
    "PureMPS": (models.PureMPS, (*_CHAIN, *_FEATURES)),
    "NeuralKernelMPS": (models.NeuralKernelMPS, (*_CHAIN, "phys_dim", *_NEURONS)),
    "MPSHiddenNetwork": (
        models.MPSHiddenNetwork,
        (*_CHAIN, *_FEATURES, "num_hidden", "activation", *_READOUT),
    ),
    "ShallowNetwork": (
        models.ShallowNetwork,
        ("likelihood", "num_outputs", "num_hidden", *_NEURONS, *_READOUT),
    ),
    "CPNetwork": (models.CPNetwork, (*_TENSOR, "rank")),
    "TreeNetwork": (models.TreeNetwork, (*_TENSOR, "bond_dim")),
    "Outputs": (Outputs, ("each",)),
    "Gaussian": (models.Gaussian, ("std",)),
    "Bernoulli": (models.Bernoulli, ()),
    "Categorical": (models.Categorical, ("num_classes",)),
    "Poisson": (models.Poisson, ("base_rate",)),
    "NegativeBinomial": (models.NegativeBinomial, ("concentration", "base_rate")),
    "StudentT": (models.StudentT, ("df", "scale")),
    "Heteroscedastic": (models.Heteroscedastic, ("std", "variation", "bounds")),
    "Hurdle": (models.Hurdle, ("concentration", "base_rate", "base_amount", "ceiling")),
    "Ordinal": (models.Ordinal, ("num_classes", "gaps", "base_odds", "lowest")),
    "PaperFeatures": (models.PaperFeatures, ()),
    "CosineSineFeatures": (models.CosineSineFeatures, ()),
    "PolynomialFeatures": (models.PolynomialFeatures, ("degree",)),
    "RBFFeatures": (models.RBFFeatures, ("lengthscale", "bounds", "num_features")),
    "FeatureMaps": (FeatureMaps, ("maps",)),
    "TabulatedFeatures": (TabulatedFeatures, ("knots", "values")),
}
"""Records whose fields are the released arguments of a class, which therefore keep their names."""


class Layout(NamedTuple):
    """A record whose class takes its fields by position, so that its own may be renamed."""

    kind: Any
    fields: tuple[str, ...]


RECORDS: dict[str, Layout] = {
    "Checks": Layout(
        Diagnostics,
        (
            *("findings", "rhat", "ess", "divergences"),
            *("core_norm_rhat", "core_norm_ess", "elbo", "thinning"),
            *("tail_ess", "pareto_k", "monte_carlo_error", "unchecked"),
        ),
    ),
    "Finding": Layout(Finding, ("kind", "figures", "words")),
    "Sample": Layout(Draws, ("weights", "parameters", "f", "log_likelihood", "stats")),
    "Shape": Layout(Shape, ("shares", "means", "stds")),
    "Record": Layout(Record, ("exposure", "censored", "entry")),
    "Normals": Layout(Normals, ("means", "variances")),
    "Boxes": Layout(Blocks, ("partition", "anchors", "coordinates", "roots")),
    "Partition": Layout(Partition, ("cuts", "boxes")),
}
"""The classes that this file cannot import add themselves."""
POSTERIOR_FIELDS = ("model", "method", "diagnostics", "_x", "_y", "_seed")
BY_KEYWORD = {"_names": "column_names", "_record": "record"}
"""A posterior has these fields too, unless they hold nothing."""
Class = TypeVar("Class", bound=type)


def stored(name: str, *fields: str) -> Callable[[Class], Class]:
    """Mark a dataclass or a named tuple as the class of this record, with its fields in order."""

    def mark(kind: Class) -> Class:
        RECORDS[name] = Layout(kind, fields)
        return kind

    return mark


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
        name, fields = record
        return {"class": name, "fields": members(fields)}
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


def build(name: str, /, **fields: Any) -> Any:
    """The object of a record. Earlier formats lack the last fields of some."""
    if name in VALUES:
        return VALUES[name][0](**fields)
    if name not in RECORDS:
        raise ValueError(f"The file holds a {name}, which is not known here. Upgrade tngp.")
    kind, names = RECORDS[name]
    keywords = {own: fields[field] for field, own in BY_KEYWORD.items() if field in fields}
    return kind(*(fields[field] for field in names if field in fields), **keywords)


def distribution(name: str) -> Any:
    """NumPyro's distribution of this name, or None."""
    kind = getattr(dist, name, None)
    return kind if isinstance(kind, type) and issubclass(kind, dist.Distribution) else None


def _as_record(value: Any) -> tuple[str, dict[str, Any]] | None:
    for name, (kind, names) in RECORDS.items():
        if type(value) is kind:
            own = (getattr(value, field) for field in kind.__match_args__)
            return name, dict(zip(names, own, strict=True)) | _keyword_fields(value)
    for name, (kind, names) in VALUES.items():
        if type(value) is kind:
            return name, {field: getattr(value, field) for field in names}
    return None


def _keyword_fields(value: Any) -> dict[str, Any]:
    found = {name: getattr(value, field, None) or () for name, field in BY_KEYWORD.items()}
    return {name: own for name, own in found.items() if any(part is not None for part in own)}
