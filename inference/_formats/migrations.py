"""From the records that only formats 1 to 3 have to today's objects."""

import dataclasses
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...models._features.tabulated import TabulatedFeatures
from ...models._likelihoods.forms import Normals
from .._posterior.base import Posterior
from .._posterior.diagnostics import Diagnostics
from .._posterior.draws import Draws
from .._posterior.findings import Failure, Finding
from .._posterior.gp import drawn_components, one_component
from .._posterior.schema import build
from .._tables.finite.features import SiteFeatures, knot_mass
from .._tables.kernel.definition import OFF, Hyperparameters
from .._tables.limit.posterior import GPTablePosterior, Kernels
from .._tables.noise.likelihood import TableNoise
from .._tables.posterior import Table
from .fenced_chains import FencedChain, FencedStack
from .student_noise import StudentNoise

_SITE_NAMES = {
    "_centre": "centre_core",
    "_cores": "cores_",
    "_slices": "residual_cores_",
    "_units": "neurons",
    "_readout": "readout",
    "_bond": "bond_",
    "_psi": "psi",
    "_spare": "spare",
}
"""Of the weights, before any number."""


def _first_table(model: Any, columns: tuple, _draws: Draws, **fields: Any) -> Posterior:
    """Format 1's table was a chain with normal noise, and had no knots for unknown values."""
    columns = tuple(
        dataclasses.replace(
            column,
            kind="category" if column.categories else "number",
            sites=(("value",) if column.lower < column.upper else ()),
        )
        for column in columns
    )
    x = fields["_x"]
    y = fields["_y"]
    old = model.feature_map
    categorical = [column.categories is not None for column in columns if column.sites]
    features = _add_unknown_knots(old.knots, old.values, fields["_lost"], x, categorical)
    model = dataclasses.replace(model, feature_map=features.feature_map)
    noise = _draws.parameters["noise_std"]
    typical = float(noise.mean() if np.ptp(noise) else noise.flat[0])
    described = (columns, fields["target"], None, fields["_named"])
    table = Table(*described, model.likelihood, fields["_shift"], np.ones(len(y)), typical, ())
    fields |= {"_lost": features.lost, "_least_variance": float(y.var())}
    return _chain_table(model=model, _table=table, _draws=_draws, **fields)


def _add_unknown_knots(
    knots: Sequence, values: Sequence, lost: Sequence, x: np.ndarray, categorical: Sequence
) -> SiteFeatures:
    """Add knots for a missing value and an unseen category, which get the average features."""
    sites = []
    for own, features, lacking, column, is_category in zip(
        knots, values, lost, x.T, categorical, strict=True
    ):
        mass = knot_mass(own, column)
        count = 1 + int(is_category)
        average = features @ mass
        unknown = np.clip(1 - average @ average / ((features**2).sum(0) @ mass), 0, 1)
        beyond = own[-1] + (1 if is_category else np.ptp(own)) * np.arange(1, count + 1)
        features = np.c_[features, np.tile(average[:, None], count)]
        sites.append((np.r_[own, beyond], features, np.r_[lacking, [unknown] * count]))
    knots, values, lost = zip(*sites, strict=True)
    return SiteFeatures(TabulatedFeatures(knots, values), lost)


def _noisy_response(
    varies: bool, df: float, noise: Any, calibration: Any, doubts: tuple, **shared: Any
) -> tuple[StudentNoise, float]:
    return StudentNoise(TableNoise(**shared), varies, df, noise, calibration, doubts), 0.0


def _gp_table(
    diagnostics: Any, _kernels: dict, _observations: dict, _boxes: Any, **shared: Any
) -> GPTablePosterior:
    """Format 2's kernel had no trends, and its sites' variances were in two parts."""
    sites = np.concatenate(_kernels["hyperparameters"]).transpose(2, 0, 1)
    stds = _kernels["noise_stds"].ravel()
    relative = _observations["relative"]
    variances = stds[:, None, None] ** 2 * relative + _observations["fixed"]
    kernels = Kernels(
        _kernels["axes"],
        Hyperparameters(*sites, trend=np.full(sites.shape[1:], OFF)),  # pyright: ignore
        _kernels["amplitudes"].ravel(),
        {"noise_std": stds} if relative.any() else {},
        Normals(_observations["targets"] + 0 * variances, variances),
    )
    if diagnostics.monte_carlo_error == 0:  # Nothing was sampled, so these were never computed.
        diagnostics = dataclasses.replace(diagnostics, rhat=None, ess=None, tail_ess=None)
    shared |= {"diagnostics": diagnostics, "_kernels": kernels, "_blocks": _boxes, "_prior": None}
    return _limit_table(**shared)


def _limit_table(**fields: Any) -> GPTablePosterior:
    """Up to format 3, it held a chain that was never fitted."""
    return build("LimitTablePosterior", **fields | {"model": None})


def _chain_table(_order: np.ndarray | None = None, **fields: Any) -> FencedChain:
    """Format 2's chain kept the table's order."""
    order = np.arange(fields["_x"].shape[1]) if _order is None else _order
    return build("FencedChain", _order=order, **{"_least_variance": 1.0} | fields)


def _average(_shift: Any, _least_variance: float, **fields: Any) -> FencedStack:
    """Format 3's stack had equal weights and one likelihood. Its least variance was always 1."""
    table = fields["_table"]
    limit = table._replace(offset=table.offset + _shift)
    return build("FencedStack", _weight=0.5, _limit_table=limit, **fields)


def _draws(weights: dict, f: Any, log_likelihood: Any, stats: dict, **parameters: Any) -> Draws:
    """Up to format 3, each parameter was a field, and the weights' names had an underscore."""
    renamed = {_site_name(name): values for name, values in weights.items()}
    return Draws(renamed, parameters, f, log_likelihood, stats)


def _site_name(old: str) -> str:
    stem = old.rstrip(string.digits)
    return _SITE_NAMES.get(stem, stem) + old.removeprefix(stem)


def _diagnostics(problems: tuple[str, ...], **figures: Any) -> Diagnostics:
    """Up to format 3, a problem was only its words. `plot_elbo` still needs one kind of them."""
    kinds = [Failure.ELBO_MOVING.name if "ELBO" in words else "" for words in problems]
    findings = (Finding(kind, {}, words) for kind, words in zip(kinds, problems, strict=True))
    return Diagnostics(tuple(findings), **figures)


def _sampled_gp(_draws: Draws, **fields: Any) -> Posterior:
    components = drawn_components(_draws.weights["values"], _draws.parameters)
    return build("GPPosterior", _shape=_draws.shape, _components=components, **fields)


def _approximate_gp(_values: dict, _sites: Normals, _blocks: Any, **fields: Any) -> Posterior:
    return build("GPPosterior", _components=one_component(_values, _sites, _blocks), **fields)


MIGRATIONS: dict[str, Callable[..., Any]] = {
    "Draws": _draws,
    "Diagnostics": _diagnostics,
    "LatentGPPosterior": _sampled_gp,
    "ApproximateGPPosterior": _approximate_gp,
    "LimitTablePosterior": _limit_table,
    "TablePosterior": _first_table,
    "GPTablePosterior": _gp_table,
    "ChainTablePosterior": _chain_table,
    "AveragedTablePosterior": _average,
    "Table": lambda response, **rest: Table(likelihood=response[0], offset=response[1], **rest),
    "LinkResponse": lambda likelihood, shift: (likelihood, shift),
    "NoisyResponse": _noisy_response,
    "Kernels": dict,
    "Observations": dict,
}
"""For each retired record, a function of its fields."""
