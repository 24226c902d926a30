"""The posterior of a network's limit GP."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special

from ...models._likelihoods.averages.point_mixture import NUM_POINTS
from ...models._likelihoods.forms import Latent, Normals, Parameters, Rows
from .._gp.eigen import Eigenbasis, EigenGP
from .._gp.kernel import NetworkKernel
from .._gp.mixture import Mixture, SideBySide, Solver
from .._gp.quadrature import noise_nodes
from .._gp.sparse import Blocks, SparseGP
from .base import Posterior
from .draws import pooled
from .prior import NUM_EXPORTED, PriorDraws, draw_limit
from .schema import POSTERIOR_FIELDS, stored


@stored("Components", "parameters", "observed", "weights", "blocks", "scales")
class Components(NamedTuple):
    """What a GP is conditioned on. Each array leads with an axis for the components, or of 1."""

    parameters: Parameters
    """The likelihood's."""
    observed: Normals
    """Normal observations at the training rows, `(components, functions, rows)`."""
    weights: np.ndarray | None = None
    """None if the components are the draws of Markov chains, one chain's after another's."""
    blocks: Blocks | None = None
    """The sparse solver's, if the GP is approximated."""
    scales: dict[str, np.ndarray] | None = None
    """Those that have a prior. Each component then has its own kernel."""


@stored("GPPosterior", *POSTERIOR_FIELDS, "_shape", "_components")
@dataclasses.dataclass(frozen=True, eq=False)
class GPPosterior(Posterior):
    """The posterior of `fit(..., method="gp")`, and the reference of `compare`."""

    shape: tuple[int, int] = dataclasses.field(repr=False)
    """`(chains, draws)`."""
    components: Components | None = dataclasses.field(default=None, repr=False)
    """None under normal noise of one size, where they follow from the rows in closed form."""

    @property
    def log_marginal_likelihood(self) -> float:
        """`log p(y)`, Eq. 4, with a noise prior integrated out."""
        if self.components is not None:
            raise AttributeError('This GP has no closed form. Use log_evidence(model, x, y, "gp").')
        return self._closed_form[1]

    def leave_one_out(self) -> np.ndarray:
        """`log p(y_i | the other rows)` for each training row.

        It is in closed form, or by importance sampling where chains have sampled the GP.
        """
        return self.left_out_densities()[0]

    def left_out_densities(self) -> tuple[np.ndarray, float | None]:
        if self.is_drawn:
            return super().left_out_densities()
        with jax.enable_x64(True):
            rows = Rows(self.x, self.y, np.ones(len(self.y)))
            return self._mixture.left_out_densities(rows), None

    @property
    def is_drawn(self) -> bool:
        return self.components is not None and self.components.weights is None

    @property
    def is_approximate(self) -> bool:
        return self.components is not None and self.components.blocks is not None

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        return {name: values[self._chosen] for name, values in self._mixture.parameters.items()}

    @property
    def draws_shape(self) -> tuple[int, int]:
        return self.shape

    @property
    def floats_per_row(self) -> int:
        likelihood = self.model.likelihood
        points = max(len(self._mixture.weights), 1 if likelihood.has_normal_form else NUM_POINTS)
        loadings = 0 if self.is_approximate else len(self.x) // 4
        return max(points * math.prod(likelihood.latent_shape), loadings)

    def marginals(self, x: np.ndarray) -> Latent:
        return self._mixture.marginals(x)

    def _sample(self, x: np.ndarray) -> np.ndarray:
        return self._mixture.draw(x, self._chosen, self._generators())

    def _mean(self, x: Any) -> jax.Array:
        return self._mixture.traced_mean(x)

    @functools.cached_property
    def _chosen(self) -> np.ndarray:
        """Each draw's component, `(chains, draws)`."""
        weights = self._mixture.weights
        if self.is_drawn:
            return np.arange(len(weights)).reshape(self.shape)
        return self._rng("parameters").choice(len(weights), self.shape, p=weights)

    @functools.cached_property
    def _mixture(self) -> Mixture:
        components = self.components or self._closed_form[0]
        solvers = self._solvers(components)
        weights = components.weights
        if weights is None:
            weights = np.full(math.prod(self.shape), 1 / math.prod(self.shape))
        return Mixture(solvers, weights, self.model.likelihood, components.parameters)

    def _solvers(self, components: Components) -> list[Solver]:
        if components.scales:
            return [self._under_scales(components, k) for k in range(math.prod(self.shape))]
        if components.blocks is None:
            return [EigenGP(self._basis, components.observed)]
        with jax.enable_x64(True):
            kernel = NetworkKernel.of(self.model, self.x)
        (targets,), (noise,) = components.observed
        return [SparseGP(kernel, self.x, targets, noise, *components.blocks)]

    def _under_scales(self, components: Components, number: int) -> Solver:
        """Functions that share no weights have scales of their own, as in the finite network."""
        scales = jax.tree.map(lambda values: values[number], components.scales)
        means, variances = (values[number % len(values)][None] for values in components.observed)

        def solver(own: dict[str, np.ndarray], functions: slice) -> EigenGP:
            basis = Eigenbasis.of(self.model.with_scales(own), self.x)
            return EigenGP(basis, Normals(means[:, functions], variances))

        if self.model.has_label_leg or not self.model.likelihood.latent_shape:
            return solver(scales, slice(None))
        each = ({name: values[k] for name, values in scales.items()} for k in range(means.shape[1]))
        return SideBySide([solver(own, slice(k, k + 1)) for k, own in enumerate(each)])

    def _exported_parameters(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        drawn, constants = super()._exported_parameters()
        scales = (self.components and self.components.scales) or {}
        return drawn | {name: values[self._chosen] for name, values in scales.items()}, constants

    def _prior_draws(self, rng: np.random.Generator) -> PriorDraws | None:
        return None if self.is_approximate else draw_limit(self.model, self.x, NUM_EXPORTED, rng)

    @functools.cached_property
    def _basis(self) -> Eigenbasis:
        return Eigenbasis.of(self.model, self.x)

    @functools.cached_property
    def _closed_form(self) -> tuple[Components, float]:
        """A component for each node of a quadrature over the noise, and the quadrature's sum."""
        likelihood = self.model.likelihood

        def noise(nodes: Parameters) -> np.ndarray:
            return likelihood.normal_form(self.y, nodes).variance

        def log_likelihood(nodes: Parameters) -> np.ndarray:
            return self._basis.log_marginal_likelihood(self.y, noise(nodes))

        with jax.enable_x64(True):
            nodes, logs = noise_nodes(
                likelihood.priors, likelihood.fixed_parameters, log_likelihood
            )
        logs = logs + log_likelihood(nodes)
        observed = Normals(self.y[None, None], noise(nodes)[:, None, None])
        components = Components(nodes, observed, scipy.special.softmax(logs))
        return components, float(np.logaddexp.reduce(logs))


def drawn_components(values: np.ndarray, parameters: Parameters) -> Components:
    """From draws of the function at the training rows, `(chains, draws, *latent_shape, rows)`."""
    count = math.prod(values.shape[:2])
    exactly = Normals(values.reshape(count, -1, values.shape[-1]), np.zeros((1, 1, 1)))
    return Components(pooled(parameters), exactly)


def one_component(parameters: Parameters, observed: Normals, blocks: Blocks) -> Components:
    """From what the sparse solver was given, and what it found."""
    parameters, observed = jax.tree.map(lambda value: np.array([value]), (parameters, observed))
    return Components(parameters, observed, np.ones(1), blocks)
