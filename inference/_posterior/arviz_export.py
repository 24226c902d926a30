"""Export to ArviZ. The difference between ArviZ 0.x and 1.x is confined to `wrap`."""

import os
import warnings
from typing import Any

import jax
import numpy as np
import xarray as xr

from ...models._likelihoods.gaussian import normal_log_density
from .._runtime.memory import require_pointwise
from .base import Posterior

_SAMPLES = ("chain", "draw")


def groups(
    posterior: Posterior, weights: bool = False, shift: float = 0.0, scale: float = 1.0
) -> dict[str, xr.Dataset]:
    """ArviZ's groups, at the training rows, for targets `shift + scale * y`."""
    require_pointwise(posterior.noise_std.size, len(posterior._x))
    with jax.enable_x64(True):
        f = shift + scale * posterior._sample(posterior._x)
    y, noise_std = shift + scale * posterior._y, scale * posterior.noise_std
    pointwise = (*_SAMPLES, "row")
    latent: dict[str, Any] = {"f": (pointwise, f)}
    constants: dict[str, Any] = {"x": (("row", "column"), posterior._x)}
    if posterior.model.likelihood._prior is None:
        constants["noise_std"] = noise_std[0, 0]  # A constant has no R-hat, so it is not a draw.
    else:
        latent["noise_std"] = (_SAMPLES, noise_std)
    for name, values in posterior._weights().items() if weights else ():
        axes = tuple(f"{name[1:]}_axis{axis}" for axis in range(values.ndim - 2))
        latent[name[1:]] = ((*_SAMPLES, *axes), values)
    with jax.enable_x64(True):
        stats = posterior._stats()
    replicated = np.random.default_rng([posterior._seed, 3]).normal(f, noise_std[..., None])
    log_likelihood = normal_log_density(y - f, noise_std[..., None] ** 2)
    variables = {
        "posterior": latent,
        "sample_stats": {n: ((*_SAMPLES, "site")[: v.ndim], v) for n, v in stats.items()},
        "log_likelihood": {"y": (pointwise, log_likelihood)},
        "posterior_predictive": {"y": (pointwise, replicated)},
        "observed_data": {"y": (("row",), y)},
        "constant_data": constants,
    }
    attributes = {"inference_library": "tngp", "method": posterior.method}
    datasets = {name: xr.Dataset(content, attrs=attributes) for name, content in variables.items()}
    return {
        name: dataset.assign_coords({dim: np.arange(size) for dim, size in dataset.sizes.items()})
        for name, dataset in datasets.items()
    }


def wrap(datasets: dict[str, xr.Dataset]) -> Any:
    """The container that the installed ArviZ expects."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0 on import.
        import arviz
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)  # pyright: ignore
    return xr.DataTree.from_dict(datasets)  # pyright: ignore


def export(datasets: dict[str, xr.Dataset], path: str | os.PathLike[str]) -> None:
    """Write a file that `arviz.from_netcdf` reads, without importing ArviZ."""
    xr.DataTree.from_dict(datasets).to_netcdf(path, engine="h5netcdf")  # pyright: ignore
