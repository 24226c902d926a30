"""A NumPyro model's posterior as a density on one unconstrained vector, for gradient methods."""

import abc
import math
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
import numpyro
from numpyro.distributions import constraints
from numpyro.infer.util import potential_energy

from ...models._arrays import Array, Frozen
from ...models._likelihoods.base import OWN_WEIGHTS, Likelihood
from ...models._networks.base import Network
from ...models._networks.parts.sites import sample_weights
from ...models._priors import NORMAL, Weight, constrain, unconstrain
from .._runtime.streams import Streams
from .conditional import draw_block, log_evidence
from .linear_block import one_function
from .method import count_functions, count_weights
from .runner import Problem, State, initial_parameters
from .start import SCALE_SPREAD

TREE_VECTORS = 50
"""NUTS keeps two vectors for each of ten levels, and copies of them."""
_ALWAYS_COLLAPSED = 64
"""A factorisation of this size costs no more than the rest of any gradient."""
_COLLAPSED_PER_WEIGHT = 32
"""A larger one pays while its matrix has at most so many entries for each weight."""
_BATCH_FLOATS = 2**19
_MAX_BATCH = 25
"""A batch of draws hides Python's overhead, and a longer one would leave the progress bar still."""


class Site(NamedTuple):
    """One sample site's stretch of the vector."""

    shape: tuple[int, ...]
    prior: Any
    scale: float = 1.0
    """About its unconstrained spread. The vector holds it over this, so that all move alike."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Target(Frozen):
    """The sites of `numpyro_model`, flattened in order: the network's, then the likelihood's.

    Everything numerical is a leaf, so one compilation serves all problems of the same shape.
    """

    model: Network
    inputs: Array
    likelihood: Likelihood
    """The model's, at the rows."""
    y: Array
    power: Array = eqx.field(default=None, kw_only=True)
    """What the likelihood is raised to, if it is tempered."""

    @abc.abstractmethod
    def numpyro_model(self) -> None:
        """The model whose posterior this is, conditioned on `y`."""

    @abc.abstractmethod
    def network_sites(self) -> dict[str, Weight]:
        """Its sample sites, apart from the likelihood's."""

    @abc.abstractmethod
    def complete(self, z: np.ndarray, streams: Streams, stats: dict[str, np.ndarray]) -> State:
        """Turn points `(chains, size)` into states."""

    @property
    @abc.abstractmethod
    def stays_near_prior(self) -> bool:
        """Whether all coordinates keep about unit variance under the posterior."""

    @property
    @abc.abstractmethod
    def floats_per_draw(self) -> int:
        """About how many numbers `complete` works with for each point."""

    @property
    def acceptance(self) -> float:
        """The rate that warm-up aims for. Stan's default guards against divergences."""
        return 0.8

    @property
    def rows_in_a_step(self) -> int:
        return len(self.y)

    @property
    def sites(self) -> dict[str, Site]:
        sites = {}
        for name, weight in self.network_sites().items():
            prior = weight.prior.distribution
            scale = weight.prior.std if prior.support is constraints.real else 1.0
            sites[name] = Site(weight.shape, prior, scale)
        if count := self.likelihood.num_own_weights:
            sites[OWN_WEIGHTS] = Site((count,), NORMAL.distribution)
        spread = min(1.0, 2 / math.sqrt(self.rows_in_a_step))  # Of a log scale that they inform.
        return sites | {n: Site((), p, spread) for n, p in self.likelihood.priors.items()}

    @property
    def size(self) -> int:
        return sum(site.size for site in self.sites.values())

    @property
    def batch_length(self) -> int:
        """How many draws to complete at once."""
        return int(np.clip(_BATCH_FLOATS // self.floats_per_draw, 1, _MAX_BATCH))

    def potential(self, z: Array) -> Array:
        """The negative log joint density of `z` and `y`, by NumPyro."""
        return _potential(self, z)

    def initial(self, streams: Streams, start: State | None = None) -> np.ndarray:
        """The points of a `start`, or else dispersed ones, `(chains, size)`."""
        z = streams.normal(self.size)
        stretches = self.split(z)
        given = initial_parameters(self.likelihood, self.y, streams)
        for name, prior in self.model.inferred_scales.items():
            stretches[name] *= SCALE_SPREAD
            stretches[name] += np.array(unconstrain(prior.distribution, prior.median))
        given = {name: given[name] for name in self.likelihood.priors}
        given = start.weights | start.parameters if start else given
        for name, site in self.sites.items():
            if name in given:
                stretches[name][...] = np.array(unconstrain(site.prior, given[name])) / site.scale
        return z

    def split(self, z: Array) -> dict[str, Array]:
        """Each site's stretch of the vector, in its own shape. For NumPy arrays they are views."""
        stretches = {}
        start = 0
        for name, site in self.sites.items():
            stretches[name] = z[..., start : start + site.size].reshape(z.shape[:-1] + site.shape)
            start += site.size
        return stretches

    def unpack(self, z: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The network's sites and all the likelihood's parameters, at points `(chains, size)`."""
        values = self.unravel(z)
        likelihood = self.likelihood
        for name, site in self.sites.items():
            if site.prior is not NORMAL.distribution:
                values[name] = np.asarray(constrain(site.prior, values[name])[0])
        parameters = {
            name: np.full(len(z), value) for name, value in likelihood.fixed_parameters.items()
        }
        return values, parameters | {name: values.pop(name) for name in likelihood.inferred_names}

    def unravel(self, z: Array) -> dict[str, Array]:
        scales = {name: site.scale for name, site in self.sites.items()}
        return {n: v if scales[n] == 1 else v * scales[n] for n, v in self.split(z).items()}


@jax.jit
def _potential(target: Target, z: Array) -> Array:
    """Under its own `jit`, the model is traced once however often a sampler calls it."""
    log_jacobian = sum(site.size * math.log(site.scale) for site in target.sites.values())
    return potential_energy(target.numpyro_model, (), {}, target.unravel(z)) - log_jacobian


class WeightTarget(Target):
    """The network's own NumPyro model; if `collapse`, with its linear block integrated out."""

    collapse: bool = eqx.field(static=True)

    @classmethod
    def build(cls, problem: Problem, collapse: bool) -> Self:
        model, x, y = problem
        return cls(model, model.encode(x), problem.likelihood, y, collapse)

    def numpyro_model(self) -> None:
        if not self.collapse:
            self.model.sample_model(self.inputs, self.likelihood, self.y, power=self.power)
            return
        block = self.model.encoded_block(sample_weights(self.network_sites()), self.inputs)
        parameters = self.likelihood.sample_parameters()
        power = 1.0 if self.power is None else self.power
        numpyro.factor("y", log_evidence(self.likelihood, self.y, parameters, block, power))

    @property
    def acceptance(self) -> float:
        """Weights that are sampled with their noise or scales form a funnel, with a narrow neck."""
        has_funnel = self.model.inferred_scales or (self.likelihood.priors and not self.collapse)
        return 0.95 if has_funnel else super().acceptance

    def network_sites(self) -> dict[str, Weight]:
        collapsed = self.model.linear if self.collapse else None
        sites = self.model.sample_sites(self.model.num_columns(self.inputs))
        return {name: weight for name, weight in sites.items() if name != collapsed}

    def complete(self, z: np.ndarray, streams: Streams, stats: dict[str, np.ndarray]) -> State:
        """A collapsed block is redrawn exactly."""
        model = self.model
        weights, parameters = self.unpack(z)
        block = model.encoded_block(weights, self.inputs)
        if self.collapse:
            form = self.likelihood.normal_form(self.y, parameters)
            latents = self.likelihood.latent_shape
            indices = range(latents[0]) if latents else [None]
            drawn = [draw_block(block, one_function(form, k, len(z)), streams) for k in indices]
            weights[model.linear] = np.stack(drawn, 1).reshape(-1, *latents, *self._linear.shape)
        flat = weights[model.linear].reshape(len(z), *self.likelihood.latent_shape, -1)
        f = (block.shared() if model.has_label_leg else block).apply(flat)
        return State(weights, parameters, f, stats)

    @property
    def stays_near_prior(self) -> bool:
        return self.collapse and not (self.likelihood.num_own_weights or self.model.inferred_scales)

    @property
    def floats_per_draw(self) -> int:
        per_row = self.model.floats_per_row(self.model.num_columns(self.inputs))
        per_row = (per_row + min(len(self.y), self._linear.size)) * count_functions(self.model)
        return self.size + len(self.y) * per_row

    @property
    def _linear(self) -> Weight:
        return self.model.encoded_weights(self.inputs)[self.model.linear]


def resolve_collapse(collapse: bool | None, model: Network, x: np.ndarray) -> bool:
    """Check a request to collapse; without one, do it where it is valid and pays."""
    linear = model.weights(x.shape[1])[model.linear]
    valid = linear.prior.is_normal and model.likelihood.has_normal_form
    if collapse and not valid:
        raise ValueError("Collapsing needs a normal core and normal noise. Leave collapse unset.")
    side = min(linear.size, len(x))
    affordable = _COLLAPSED_PER_WEIGHT * count_weights(model, x.shape[1])
    pays = side <= _ALWAYS_COLLAPSED or side**2 <= affordable
    return valid and pays if collapse is None else bool(collapse)


def gradient_floats(model: Network, x: np.ndarray, collapse: bool) -> int:
    """About how many numbers one chain with gradients works with."""
    num_rows, num_columns = x.shape
    layout = model.layout(x.shape[1])
    linear = model.weights(num_columns)[model.linear].size
    solve = 6 * min(linear, num_rows) * num_rows if collapse else 0
    tape = num_rows * model.floats_per_row(num_columns) * (layout.num_sites if layout else 1)
    return tape * count_functions(model) + solve + TREE_VECTORS * count_weights(model, num_columns)
