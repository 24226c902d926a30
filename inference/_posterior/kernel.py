"""The posterior of `method="kernel"`: each draw is a GP, with its own kernel and noise."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from ...models._arrays import Array, namespace
from ...models._likelihoods.averages.normal_mixture import normal_log_density
from ...models._likelihoods.forms import Latent, NormalForm, Normals
from ...models._networks.base import Network
from ...models._networks.parts.random_kernel import JITTER, Gram, solve_lower
from .._gp.left_out import leave_out
from .._runtime.linalg import ROUNDING, require_finite
from .._runtime.tasks import run_tasks
from . import bartlett
from .draws import pooled
from .prior import NUM_EXPORTED, PriorDraws, batched, draw_through_kernel
from .sampled import DrawnPosterior
from .schema import POSTERIOR_FIELDS, stored

MAX_JOINT_ROWS = 500
"""Every draw factorises a matrix of this size at each bond, which takes a minute or so in all."""
_BATCH_FLOATS = 2**20
"""Draws are worked on in batches of about 8 MB."""


class Conditional(NamedTuple):
    """A GP given its targets at the kernel's first rows."""

    kernel: Gram
    factor: Array
    """Of the targets' covariance, `(..., targets, targets)`."""
    loadings: Array
    """`(..., targets, rows)`."""
    whitened: Array
    """The targets, `(..., targets)`."""

    @classmethod
    def given(cls, kernel: Gram, form: NormalForm) -> "Conditional":
        xp = namespace(kernel.matrix)
        count = form.target.shape[-1]
        across = kernel.matrix[..., :count, :]
        noise = form.variance + ROUNDING * kernel.diagonal[..., :count].sum(-1)
        factor = xp.linalg.cholesky(across[..., :count] + noise[..., None, None] * np.eye(count))
        whitened = solve_lower(factor, form.target[..., None])[..., 0]
        return cls(kernel, factor, solve_lower(factor, across), whitened)

    def mean(self) -> Array:
        return (self.whitened[..., None, :] @ self.loadings)[..., 0, :]

    def variance(self) -> np.ndarray:
        return np.maximum(self.kernel.diagonal - (self.loadings**2).sum(-2), 0)

    def draw(self, rows: slice, normal: np.ndarray) -> np.ndarray:
        """Joint draws at some of the anchors, from standard `normal` numbers."""
        loadings = self.loadings[..., rows]
        prior = self.kernel.diagonal[..., rows]
        std = np.sqrt(np.where(prior > 0, prior, 1))
        covariance = self.kernel.matrix[..., rows, rows] - loadings.mT @ loadings
        relative = covariance / std[..., None] / std[..., None, :]
        root = np.linalg.cholesky(relative + JITTER * np.eye(std.shape[-1]))
        return self.mean()[..., rows] + (root @ normal[..., None])[..., 0] * std * (prior > 0)


@stored("KernelPosterior", *POSTERIOR_FIELDS, "_draws")
@dataclasses.dataclass(frozen=True, eq=False)
class KernelPosterior(DrawnPosterior):
    """A posterior held as draws of the network's random kernel at the training rows."""

    @property
    def _sources(self) -> dict[str, Any]:
        return self.model.randomness(self.x.shape[1])

    @functools.cached_property
    def _fresh(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """All new rows share a draw's numbers. Each row is then exact, whatever the others are."""
        num_draws = self.draws.log_likelihood.size
        rng = self._rng("coordinates")
        return bartlett.fresh_numbers(self._sources, num_draws, len(self.x), rng)

    def marginals(self, x: np.ndarray) -> Latent:
        inputs = self.model.encode(np.concatenate([self.x, x]))
        count = len(self.x)

        def moments(batch: tuple) -> np.ndarray:
            with np.errstate(over="ignore", invalid="ignore"):
                conditional = _at_later_rows(self.model, inputs, self.y, *batch)
                return np.stack([conditional.mean(), conditional.variance()])[..., count:]

        batches = list(self._batches(inputs.shape[-1], count))
        means, variances = np.concatenate(run_tasks(moments, batches), axis=1)
        require_finite(means + variances, x)
        weights = np.full((len(means), 1), 1 / len(means))
        return Latent(means, variances, weights, pooled(self.parameters))

    def _sample(self, x: np.ndarray) -> np.ndarray:
        self.model.check_kernel(x)
        if len(x) > MAX_JOINT_ROWS:
            chosen, interpolation = _spanning_rows(self.model, x)
            return self._sample(x[chosen]) @ interpolation
        inputs = self.model.encode(np.concatenate([self.x, x]))
        count = len(self.x)
        total = count + len(x)
        rng = self._rng("new rows")
        parts = []
        for sites, parameters, _ in self._batches(total, total):
            drawn = bartlett.assemble(self._sources, sites, count)
            random = {
                n: bartlett.extend(self._sources[n], d, len(x), rng) for n, d in drawn.items()
            }
            form = self.model.likelihood.normal_form(self.y, parameters)
            conditional = Conditional.given(self.model.random_kernel(random, inputs, total), form)
            normal = rng.standard_normal((len(form.variance), len(x)))
            parts.append(conditional.draw(slice(count, None), normal))
        return np.concatenate(parts).reshape(*self.draws_shape, len(x))

    def _mean(self, x: Any) -> jax.Array:
        if jnp.result_type(float) != np.float64:
            raise ValueError(
                'The mean function of method="kernel" factorises nearly singular matrices, so call '
                "it inside jax.enable_x64(True)."
            )
        inputs = self.model.encode(jnp.concatenate([self.x.copy(), x]))
        count = len(self.x)

        def one_draw(draw: tuple) -> jax.Array:
            return _at_later_rows(self.model, inputs, self.y.copy(), *draw).mean()[count:]

        return jax.lax.map(jax.checkpoint(one_draw), jax.tree.map(jnp.array, self._pooled)).mean(0)  # pyright: ignore

    def _pointwise_log_likelihood(self) -> np.ndarray:
        """Given each draw's kernel and the other rows, which leaves far less noise than given f."""
        inputs = self.model.encode(self.x)
        count = len(self.x)
        parts = []
        for sites, parameters, _ in self._batches(count, count):
            random = bartlett.assemble(self._sources, sites, count)
            form = self.model.likelihood.normal_form(self.y, parameters)
            conditional = Conditional.given(self.model.random_kernel(random, inputs, count), form)
            inverse = np.linalg.inv(conditional.factor)
            solution = (conditional.whitened[..., None, :] @ inverse)[..., 0, :]
            observed = Normals(form.target, form.variance[..., None])
            means, variances = leave_out(observed, solution, (inverse**2).sum(-2))
            parts.append(normal_log_density(form.target - means, variances + observed.variances))
        return np.concatenate(parts)

    def _prior_draws(self, rng: np.random.Generator) -> PriorDraws:
        floats = kernel_floats(self.model, self.x.shape[1], len(self.x), len(self.x))
        draw = functools.partial(draw_through_kernel, self.model, self.x)
        parts = batched(draw, floats)(NUM_EXPORTED, rng)
        return jax.tree.map(lambda *values: np.concatenate(values), *parts)

    def _weights_to_export(self) -> dict[str, np.ndarray]:
        message = 'method="kernel" has no weights to export. Fit with method="gibbs" to get them.'
        warnings.warn(message, stacklevel=4)
        return {}

    @property
    def _pooled(self) -> tuple:
        return pooled(self.draws.weights), pooled(self.parameters), self._fresh

    def _batches(self, num_rows: int, num_anchors: int) -> Iterator[tuple]:
        """The sites, the parameters and the fresh numbers, for a few draws at a time."""
        floats = kernel_floats(self.model, self.x.shape[1], num_rows, num_anchors)
        length = max(1, _BATCH_FLOATS // floats)
        arrays = self._pooled
        for start in range(0, self.draws.log_likelihood.size, length):
            yield jax.tree.map(lambda values, start=start: values[start : start + length], arrays)


def _spanning_rows(model: Network, x: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Rows whose values fix all the others' to within the jitter, and that map, `(chosen, rows)`.

    A smooth function on a dense grid needs few. They are the pivots of a Cholesky factorisation.
    """
    variance = model.kernel_matrix(x, None)
    left = variance.copy()
    chosen = []
    factor = np.zeros((MAX_JOINT_ROWS, len(x)))
    for count, row in enumerate(factor):
        relative = left / np.where(variance > 0, variance, 1)
        if chosen and relative.max() <= JITTER:
            return chosen, scipy.linalg.solve_triangular(factor[:count, chosen], factor[:count])
        chosen.append(pivot := int(relative.argmax()))
        row[:] = model.kernel_matrix(x[[pivot]], x)[0] - factor[:count, pivot] @ factor[:count]
        row /= np.sqrt(left[pivot]) or 1
        row[pivot] = row[pivot] or 1  # Where every row's features vanish.
        left -= row**2
    raise ValueError(
        f'method="kernel" draws jointly at up to {MAX_JOINT_ROWS} rows, or more that lie close '
        f'together, but got {len(x):,}. Draw at fewer, use predict(x), or fit with method="gibbs".'
    )


def kernel_floats(model: Network, num_columns: int, num_rows: int, num_anchors: int) -> int:
    """About how many numbers one draw's kernel takes, in Gram matrices and units."""
    sources = model.randomness(num_columns).values()
    # At one row, a source's site has an entry for each unit, or for each of a unit's weights.
    units = sum(bartlett.site(source, 1).size for source in sources)
    return num_rows * (units + (1 + len(sources)) * num_anchors)


def _at_later_rows(
    model: Network, inputs: Array, y: np.ndarray, sites: dict, parameters: dict, fresh: dict
) -> Conditional:
    sources = model.randomness(model.num_columns(inputs))
    random = bartlett.assemble(sources, sites, len(y))
    for name, (normal, beyond) in fresh.items():
        random[name] = random[name]._replace(fresh=normal, beyond=beyond)
    kernel = model.random_kernel(random, inputs, len(y))
    return Conditional.given(kernel, model.likelihood.normal_form(y, parameters))
