"""Prior predictive checks, in ArviZ's groups."""

from typing import Any

import jax
import numpy as np

from ...models._checks import as_count, as_inputs
from ...models._likelihoods.base import Likelihood
from ...models._likelihoods.recorded import Record
from ...models._networks.base import Network, require_network
from .._runtime.memory import require_pointwise
from .._runtime.tasks import serial_blas
from .prior import PriorDraws, draw_network, draw_parameters


def prior_predictive(
    model: Network,
    x: Any,
    y: Any = None,
    *,
    num_samples: int = 500,
    seed: int = 0,
    exposure: Any = None,
) -> Any:
    """Simulate targets from the prior, for ArviZ's prior predictive plots.

    Args:
        y: The observed targets, which the plots set beside the simulated ones.
        exposure: As for `fit`.

    Returns:
        ArviZ data of one chain. Its `prior` has `f` and each scale or parameter that has a prior,
        and its `prior_predictive` has `y`.
    """
    from .arviz_export import data_groups, wrap  # xarray is slow to import.

    require_network(model)
    x = as_inputs(x)
    y = None if y is None else model.likelihood.read_targets(y, len(x))
    record = Record.checked(np.zeros(len(x)), exposure, None)
    record.require_fitting(model.likelihood)
    count = as_count(num_samples, "num_samples")
    require_pointwise(count * int(np.prod(model.likelihood.latent_shape)), len(x))
    rng = np.random.default_rng(as_count(seed, "seed", 0))
    with jax.enable_x64(True), serial_blas():
        drawn = draw_network(model, x, count, rng)
        groups = prior_groups(drawn, record.on(model.likelihood.at_rows(x)), rng)
    if y is not None:
        y = y.astype(groups["prior_predictive"]["y"].dtype)
    return wrap(groups | data_groups(x, y, {}))


def prior_groups(
    drawn: PriorDraws, likelihood: Likelihood, rng: np.random.Generator, shift: float = 0.0
) -> dict[str, Any]:
    """`prior` and `prior_predictive`, for a likelihood at its rows and the function `shift + f`."""
    from .arviz_export import draw_groups

    parameters = draw_parameters(likelihood, len(drawn.f), rng)
    f = shift + drawn.f
    simulated = likelihood.simulate(f, parameters, rng)
    sites = drawn.scales | {name: parameters[name] for name in likelihood.inferred_names}
    one_chain = jax.tree.map(lambda values: values[None], (f, sites, simulated))
    return draw_groups("prior", *one_chain)
