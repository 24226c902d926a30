"""Updates of a likelihood's parameters, given the function, for any sampler that alternates."""

from collections.abc import Callable

import numpy as np

from ...models._likelihoods.base import OWN_WEIGHTS, Likelihood
from ...models._likelihoods.forms import NormalForm, Parameters, RowTerms, Terms
from .._runtime.streams import Streams
from .linear_block import Approximation, BlockStep
from .slice_sampling import slice_positive


def slice_each(
    likelihood: Likelihood,
    parameters: dict[str, np.ndarray],
    log_likelihood: Callable[[Parameters], np.ndarray],
    streams: Streams,
) -> dict[str, np.ndarray]:
    """Update each parameter that has a prior, in turn."""
    for name, prior in likelihood.priors.items():
        moved = slice_positive(
            parameters[name],
            prior,
            lambda value, name=name, others=parameters: log_likelihood(others | {name: value}),
            streams,
        )
        parameters = parameters | {name: moved}
    return parameters


def move_own_weights(
    likelihood: Likelihood,
    y: np.ndarray,
    f: np.ndarray,
    parameters: dict[str, np.ndarray],
    step: BlockStep,
    streams: Streams,
    adapting: bool,
    powers: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Update the weights of the likelihood's own function, which are one more linear block."""
    block, terms = likelihood.own_function(y, f, parameters)
    terms = terms if powers is None else temper(terms, powers)
    flat = np.zeros(f.shape)
    rough = NormalForm(flat, np.ones(len(f)), terms(flat).curvature)
    approximation = Approximation.of(block, step.form(rough))
    moved = step.move(parameters[OWN_WEIGHTS], approximation, terms, streams, adapting)
    return parameters | {OWN_WEIGHTS: moved}


def temper(terms: RowTerms, powers: np.ndarray) -> RowTerms:
    """With the likelihood raised to each chain's power."""
    if (powers == 1).all():
        return terms
    return lambda f: Terms(*(powers[:, None] * part for part in terms(f)))
