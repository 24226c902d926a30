"""The one interface of a fitted model, and its form for the methods that sample weights."""

import abc
import dataclasses
import os
from typing import Any

import jax
import numpy as np

from ...models._checks import as_inputs
from ...models._networks.base import Network
from .._runtime.memory import require_pointwise
from .._samplers.runner import Draws
from .diagnostics import Diagnostics
from .prediction import Mixture, Prediction


@dataclasses.dataclass(frozen=True, eq=False)
class Posterior(abc.ABC):
    """A fitted model, as `fit` returns it.

    Attributes:
        model: The network.
        method: `"gp"`, `"nuts"`, `"svi"` or `"gibbs"`; never `"auto"`.
        diagnostics: The convergence verdict and its figures.
    """

    model: Network
    method: str
    diagnostics: Diagnostics
    _x: np.ndarray = dataclasses.field(repr=False)
    _y: np.ndarray = dataclasses.field(repr=False)
    _seed: int = dataclasses.field(repr=False)

    @property
    @abc.abstractmethod
    def noise_std(self) -> np.ndarray:
        """Draws of the noise's standard deviation, `(chains, draws)`."""

    def predict(self, x: Any) -> Prediction:
        """The predictive distribution at new rows. Memory is bounded for any number of them."""
        return self._predict(self._as_inputs(x))

    def sample(self, x: Any) -> np.ndarray:
        """Joint draws of the noise-free function, `(chains, draws, rows)`."""
        x = self._as_inputs(x)
        require_pointwise(self.noise_std.size, len(x))
        with jax.enable_x64(True):
            return self._sample(x)

    def to_arviz(self, *, weights: bool = False) -> Any:
        """Export to ArviZ: an `InferenceData` for ArviZ 0.x, and an `xarray.DataTree` for 1.x.

        Args:
            weights: Also export the raw weights. Their names are private and, since they are not
                identified, their R-hat means nothing.
        """
        from .arviz_export import groups, wrap

        return wrap(groups(self, weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, atomically, that `load` reads back. It holds the training rows."""
        from .._loading import save

        save(self, path)

    def _predict(self, x: np.ndarray) -> Prediction:
        return Prediction(self._mixture, x, self._num_components)

    def _as_inputs(self, x: Any) -> np.ndarray:
        return as_inputs(x, num_columns=self._x.shape[1])

    @property
    @abc.abstractmethod
    def _num_components(self) -> int:
        """The size of the predictive mixture."""

    @abc.abstractmethod
    def _mixture(self, x: np.ndarray) -> Mixture:
        """The predictive distribution at a block of checked rows."""

    @abc.abstractmethod
    def _sample(self, x: np.ndarray) -> np.ndarray:
        """`sample`, for checked rows."""

    @abc.abstractmethod
    def _stats(self) -> dict[str, np.ndarray]:
        """ArviZ's sample statistics."""

    def _weights(self) -> dict[str, np.ndarray]:
        return {}


@dataclasses.dataclass(frozen=True, eq=False)
class SampledPosterior(Posterior):
    """A posterior held as draws of the network's weights."""

    _draws: Draws = dataclasses.field(repr=False)

    @property
    def noise_std(self) -> np.ndarray:
        return self._draws.noise_std

    @property
    def _num_components(self) -> int:
        return self.noise_std.size

    def _mixture(self, x: np.ndarray) -> Mixture:
        count = self._num_components
        means, noise = self._function(x).reshape(count, -1), self.noise_std.reshape(-1, 1) ** 2
        return Mixture(means, np.zeros((1, 1)), noise, np.full((count, 1), 1 / count))

    def _sample(self, x: np.ndarray) -> np.ndarray:
        return self._function(x)

    def _function(self, x: np.ndarray) -> np.ndarray:
        """The network's output for each draw, `(chains, draws, rows)`."""
        flat = {name: w.reshape(-1, *w.shape[2:]) for name, w in self._draws.weights.items()}
        return evaluate(self.model, flat, x).reshape(*self.noise_std.shape, len(x))

    def _stats(self) -> dict[str, np.ndarray]:
        norms = core_norms(self.model, self._draws, self._x.shape[1])
        stats = self._draws.stats | ({} if norms is None else {"core_norm": norms})
        if "energy" not in stats:
            shapes, stats["energy"] = (
                self.model._weights(self._x.shape[1]),
                -self._draws.log_likelihood,
            )
            for name, values in self._draws.weights.items():
                flat = values.reshape(*values.shape[:2], -1)
                stats["energy"] += np.vecdot(flat, flat) / (2 * shapes[name].prior.std ** 2)
        return stats

    def _weights(self) -> dict[str, np.ndarray]:
        return self._draws.weights


def evaluate(model: Network, weights: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """The function, `(draws, rows)`, in batches small enough to stay in the processor's cache."""
    num_draws = len(next(iter(weights.values())))
    batch = max(64, 2**17 // model._floats_per_row(x.shape[1]))
    length = min(len(x), batch)
    f = np.empty((num_draws, len(x)))
    with np.errstate(over="ignore", invalid="ignore"):
        for row in range(0, len(x), length):
            inputs = model._encode(x[row : row + length])
            for draw in range(0, num_draws, batch // length):
                chosen = slice(draw, draw + batch // length)
                part = {name: values[chosen] for name, values in weights.items()}
                f[chosen, row : row + length] = model._forward(part, inputs)
    require_finite(f, x)
    return f


def require_finite(values: np.ndarray, x: np.ndarray) -> None:
    """Refuse results `(..., rows)` that overflowed."""
    if not np.isfinite(values).all():
        row = x[np.argwhere(~np.isfinite(values))[0, -1]]
        raise ValueError(
            f"The network's output at x = {np.array2string(row, threshold=8)} is outside the range "
            "of float64. Rescale the inputs, or use features of unit norm."
        )


def core_norms(model: Network, draws: Draws, num_columns: int) -> np.ndarray | None:
    """Each core's root mean square, `(chains, draws, sites)`; None for a network without cores."""
    cores = model._cores(draws.weights, num_columns)
    flat = [core.reshape(*core.shape[:2], -1) for core in cores]
    return np.stack([np.sqrt(np.vecdot(c, c) / c.shape[-1]) for c in flat], -1) if flat else None
