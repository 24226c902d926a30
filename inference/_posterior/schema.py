"""The stored schema: every record that a file may hold, and its fields. See docs/storage.md.

These names are the file format. They are written out here, so that renaming a class or a private
field changes no file. To change one of them, raise `FORMAT` and add a migration.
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
from ...models._kernels.axes import Axes
from ...models._kernels.definition import Hyperparameters
from ...models._kernels.prior import KernelPrior
from ...models._likelihoods.base import Normals
from ...models._likelihoods.noise.likelihood import Calibration, Noise
from ...models._likelihoods.noise.shape import Shape
from ...models._likelihoods.noise.size import LogSize
from ...models._likelihoods.noise.transform import Transform
from ...models._likelihoods.recorded import Record
from .._gp.partition import Partition
from .._gp.sparse import Blocks
from .diagnostics import Diagnostics
from .draws import Draws

FORMAT = 4
"""`_formats/migrations.py` reads the records that only earlier formats have."""

_CHAIN = (
    *("likelihood", "num_sites", "bond_dim", "amplitude"),
    *("boundary", "core_prior", "share_cores"),
)
_FEATURES = ("feature_map", "residual", "scale_prior")
_NEURONS = ("activation", "weight_std", "bias_std")
_READOUT = ("output_std", "output_bias_std")
_POSTERIOR = ("model", "method", "diagnostics", "_x", "_y", "_seed")
_FINITE = (*_POSTERIOR, "_table", "_draws", "_lost", "_order")
_STACKED = (*_FINITE, "_weight", "_limit_table", "_kernels", "_blocks")

VALUES: dict[str, tuple[type, tuple[str, ...]]] = {
    "PureMPS": (models.PureMPS, (*_CHAIN, *_FEATURES)),
    "NeuralKernelMPS": (models.NeuralKernelMPS, (*_CHAIN, "phys_dim", *_NEURONS)),
    "MPSHiddenNetwork": (
        models.MPSHiddenNetwork,
        (*_CHAIN, *_FEATURES, "num_hidden", "activation", *_READOUT),
    ),
    "ShallowNetwork": (models.ShallowNetwork, ("likelihood", "num_hidden", *_NEURONS, *_READOUT)),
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
    "Diagnostics": (
        Diagnostics,
        (
            *("problems", "rhat", "ess", "divergences"),
            *("core_norm_rhat", "core_norm_ess", "elbo", "thinning"),
            *("tail_ess", "pareto_k", "monte_carlo_error", "unchecked"),
        ),
    ),
}
"""Records whose fields are the released arguments of a class, which therefore keep their names."""

RECORDS: dict[str, tuple[str, ...]] = {
    "GPPosterior": (*_POSTERIOR, "_shape"),
    "SampledPosterior": (*_POSTERIOR, "_draws"),
    "KernelPosterior": (*_POSTERIOR, "_draws"),
    "LatentGPPosterior": (*_POSTERIOR, "_draws"),
    "ApproximateGPPosterior": (*_POSTERIOR, "_shape", "_values", "_sites", "_blocks"),
    "LimitTablePosterior": (*_POSTERIOR, "_table", "_shape", "_kernels", "_blocks", "_prior"),
    "FiniteTablePosterior": _FINITE,
    "StackedTablePosterior": _STACKED,
    "FencedChain": (*_FINITE, "_least_variance", "_fence"),
    "FencedStack": (*_STACKED, "_fence"),
    "TriedWidth": ("width", "gain", "error", "num_rows", "is_averaged", "weight"),
    "FittedTable": (
        *("columns", "target", "classes", "named"),
        *("likelihood", "offset", "weights", "typical_noise", "notes"),
        *("widths", "estimator", "exposure", "follow_up", "num_sharded", "sharpness"),
    ),
    "Noise": (
        *("transform", "axes", "family", "std", "positive", "whole"),
        *("shape", "size", "df", "calibration", "bounds"),
    ),
    "StudentNoise": ("noise", "varies", "df", "size", "calibration", "doubts"),
    "Shape": ("shares", "means", "stds"),
    "Calibration": ("size", "shape", "excess"),
    "Transform": ("power", "origin", "unit", "reach", "shift", "scale"),
    "LogSize": (
        *("axes", "columns", "orders", "values", "means"),
        *("weights", "level", "reads_prediction"),
    ),
    "Spread": ("fitted", "sites", "weights"),
    "Axes": ("categorical", "probes"),
    "Hyperparameters": (
        *("lengthscale", "roughness", "rough_lengthscale"),
        *("warp", "apartness", "growth", "trend"),
    ),
    "KernelPrior": ("axes", "centres", "spreads", "log_scale"),
    "KernelDraws": ("axes", "hyperparameters", "amplitudes", "parameters", "sites"),
    "Record": ("exposure", "censored"),
    "Normals": ("means", "variances"),
    "Boxes": ("partition", "anchors", "coordinates", "roots"),
    "Partition": ("cuts", "boxes"),
    "ColumnChoice": (
        *("name", "categories", "lower", "upper"),
        *("num_features", "warp", "lengthscale", "roughness"),
        *("kind", "sites", "date_order", "zone"),
    ),
    "Draws": ("weights", "f", "log_likelihood", "stats"),  # And each parameter, by its name.
}
"""Records whose classes take their fields by position, so that their own may be renamed."""
BY_KEYWORD = ("_names", "_record")
"""A posterior has these fields too, unless they hold nothing."""
CLASSES: dict[str, Any] = {
    "Noise": Noise,
    "Shape": Shape,
    "Calibration": Calibration,
    "Transform": Transform,
    "LogSize": LogSize,
    "Axes": Axes,
    "Hyperparameters": Hyperparameters,
    "KernelPrior": KernelPrior,
    "Record": Record,
    "Normals": Normals,
    "Partition": Partition,
    "Boxes": Blocks,
}
"""The class of each of `RECORDS`. Those that this file cannot import add themselves."""
Kind = TypeVar("Kind", bound=type)


def stored(name: str) -> Callable[[Kind], Kind]:
    """Mark a dataclass or a named tuple as the class of this record."""

    def mark(kind: Kind) -> Kind:
        CLASSES[name] = kind
        return kind

    return mark


class _Record(NamedTuple):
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


def _has(values: tuple | None) -> bool:
    return any(value is not None for value in values or ())


def _as_record(value: Any) -> _Record | None:
    for name, kind in CLASSES.items():
        if type(value) is kind:
            own = kind.__match_args__
            fields = {n: getattr(value, o) for n, o in zip(RECORDS[name], own, strict=True)}
            more = {field: getattr(value, field, None) for field in BY_KEYWORD}
            return _Record(name, fields | {field: v for field, v in more.items() if _has(v)})
    if isinstance(value, Draws):
        weights, parameters, *others = value
        first, *rest = zip(RECORDS["Draws"], (weights, *others), strict=True)
        return _Record("Draws", dict([first, *parameters.items(), *rest]))
    for name, (kind, fields) in VALUES.items():
        if type(value) is kind:
            return _Record(name, {field: getattr(value, field) for field in fields})
    return None
