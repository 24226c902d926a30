"""Export to ArviZ. The difference between ArviZ 0.x and 1.x is confined to this file."""

import contextlib
import importlib
import warnings
from typing import Any

import numpy as np
import scipy.special
import xarray as xr

_SAMPLES = ("chain", "draw")
_POINTWISE = (*_SAMPLES, "row")
_FLAT = 0.1
"""Log ratios within this range give weights within a tenth of each other."""
_MIN_DRAWS = 25
"""The tail is a fifth of the draws, and fitting it takes five."""


def draw_groups(
    name: str, f: np.ndarray, sites: dict[str, np.ndarray], simulated: np.ndarray
) -> dict[str, xr.Dataset]:
    """The group `"prior"` or `"posterior"`, and its predictive one. Arrays lead with the samples.

    Args:
        f: `(chains, draws, *latent_shape, rows)`.
    """
    dims = (*_POINTWISE, "output" if simulated.ndim > 3 else "class")
    latent: dict[str, Any] = {"f": (dims, f.mT) if f.ndim > 3 else (_POINTWISE, f)}
    for site, values in sites.items():
        axes = tuple(f"{site}_axis{axis}" for axis in range(values.ndim - 2))
        latent[site] = ((*_SAMPLES, *axes), values)
    predictive = {"y": (dims[: simulated.ndim], simulated)}
    return {name: _dataset(latent), f"{name}_predictive": _dataset(predictive)}


def fit_groups(log_likelihood: np.ndarray, stats: dict[str, np.ndarray]) -> dict[str, xr.Dataset]:
    stats = stats | {"total_log_likelihood": log_likelihood.sum(-1)}
    return {
        "sample_stats": _dataset({n: ((*_SAMPLES, "site")[: v.ndim], v) for n, v in stats.items()}),
        "log_likelihood": _dataset({"y": (_POINTWISE, log_likelihood)}),
    }


def data_groups(
    x: np.ndarray, y: np.ndarray | None, constants: dict[str, Any]
) -> dict[str, xr.Dataset]:
    """The `constants` are fixed parameters, which have no R-hat, and the rows' record."""
    groups = {"constant_data": _dataset({"x": (("row", "column"), x), **constants})}
    if y is not None:
        groups["observed_data"] = _dataset({"y": (("row", "output")[: y.ndim], y)})
    return groups


def _dataset(variables: dict[str, Any]) -> xr.Dataset:
    dataset = xr.Dataset(variables, attrs={"inference_library": "tngp"})
    return dataset.assign_coords({dim: np.arange(size) for dim, size in dataset.sizes.items()})


def wrap(datasets: dict[str, xr.Dataset]) -> Any:
    """The container that the installed ArviZ expects."""
    arviz = _arviz()
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    return xr.DataTree.from_dict(datasets)  # pyright: ignore


def smoothed_weights(log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pareto-smoothed importance sampling (Vehtari and others, 2024), along the last axis.

    Returns the normalised log weights, and the tail's shape k, which is infinite where there are
    too few draws to tell or no tail can be fitted. Ratios that hardly vary are their own weights,
    with a k of 0.
    """
    log_weights = scipy.special.log_softmax(log_ratios, -1)
    varying = np.ptp(log_ratios, -1) > _FLAT
    pareto_k = np.where(varying, np.inf, 0.0)
    if varying.any() and log_ratios.shape[-1] >= _MIN_DRAWS:
        try:
            log_weights[varying], pareto_k[varying] = _smooth(log_ratios[varying])
        except ValueError:  # ArviZ 1.x refuses them all if one row's tail is tied.
            for row in map(tuple, np.argwhere(varying)):
                with contextlib.suppress(ValueError):
                    log_weights[row], pareto_k[row] = _smooth(log_ratios[row])
    failed = np.isnan(pareto_k) | np.isnan(log_weights).any(-1)
    plain = scipy.special.log_softmax(log_ratios, -1)
    return np.where(failed[..., None], plain, log_weights), np.where(failed, np.inf, pareto_k)


def _smooth(log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    arviz = _arviz()
    with warnings.catch_warnings(action="ignore"):
        if arviz.__version__.startswith("0."):
            return arviz.psislw(log_ratios)
        return importlib.import_module("arviz_stats.base").array_stats.psislw(-log_ratios)


def _arviz() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0 on import.
        import arviz
    return arviz
