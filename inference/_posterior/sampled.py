"""Posteriors that are held as draws, and those of a network's weights in particular."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...models._likelihoods.forms import Latent
from .base import Posterior
from .draws import Draws, core_norms, evaluate, pooled
from .prior import NUM_EXPORTED, PriorDraws, draw_network
from .schema import POSTERIOR_FIELDS, stored

_BATCH_FLOATS = 2**20
"""`mean_function` works on as many draws at once as take 8 MB."""


@dataclasses.dataclass(frozen=True, eq=False)
class DrawnPosterior(Posterior):
    """A posterior that is held as draws."""

    draws: Draws = dataclasses.field(repr=False)

    @property
    def is_drawn(self) -> bool:
        return True

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        return self.draws.parameters

    @property
    def draws_shape(self) -> tuple[int, int]:
        return self.draws.shape

    @property
    def floats_per_row(self) -> int:
        return self.draws.log_likelihood.size * math.prod(self.model.likelihood.latent_shape)

    def sample_stats(self) -> dict[str, np.ndarray]:
        return self.draws.stats

    def _exported_parameters(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        drawn, constants = super()._exported_parameters()
        return drawn | {n: self.draws.weights[n] for n in self.model.inferred_scales}, constants


@stored("SampledPosterior", *POSTERIOR_FIELDS, "_draws")
@dataclasses.dataclass(frozen=True, eq=False)
class SampledPosterior(DrawnPosterior):
    """A posterior held as draws of the network's weights."""

    def marginals(self, x: np.ndarray) -> Latent:
        means = np.concatenate(self.evaluate(x))
        weights = np.full((len(means), 1), 1 / len(means))
        return Latent(means, np.zeros((1, 1)), weights, pooled(self.parameters))

    def _sample(self, x: np.ndarray) -> np.ndarray:
        return self.evaluate(x)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        """The network's output for each draw, `(chains, draws, *latents, rows)`."""
        f = evaluate(self.model, pooled(self.draws.weights), x)
        return f.reshape(*self.draws_shape, *f.shape[1:])

    def _mean(self, x: Any) -> jax.Array:
        return self.traced_draws(x).mean(0)

    def traced_draws(self, x: Any) -> jax.Array:
        """Each draw's `f` in JAX. A gradient computes each batch again, so memory stays bounded."""
        weights = {name: jnp.array(w, float) for name, w in pooled(self.draws.weights).items()}
        inputs = jnp.asarray(self.model.encode(x))
        floats = len(x) * self.model.floats_per_row(x.shape[1])
        forward = jax.checkpoint(lambda draw: self.model.forward_one_draw(draw, inputs))  # pyright: ignore
        return jax.lax.map(forward, weights, batch_size=max(1, _BATCH_FLOATS // floats))

    def sample_stats(self) -> dict[str, np.ndarray]:
        norms = core_norms(self.model, self.draws, self.x.shape[1])
        return self.draws.stats | ({} if norms is None else {"core_norm": norms})

    def _prior_draws(self, rng: np.random.Generator) -> PriorDraws:
        return draw_network(self.model, self.x, NUM_EXPORTED, rng)

    def _weights(self) -> dict[str, np.ndarray]:
        return self.draws.weights

    def _weights_to_export(self) -> dict[str, np.ndarray]:
        return self.draws.weights
