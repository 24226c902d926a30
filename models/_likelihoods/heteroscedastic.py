"""Normal noise whose size varies with the inputs."""

import copy
import warnings
from typing import Any, Self

import equinox as eqx
import numpy as np
import numpyro.distributions as dist

from .._arrays import Array, is_traced, namespace
from .._tensor.blocks import LinearBlock
from .averages.normal_mixture import normal_log_density, normal_log_tail
from .base import OWN_WEIGHTS
from .forms import NormalForm, Parameters, RowTerms, Terms, per_row
from .noise import Noise

_FREQUENCIES = np.arange(1.0, 7.0)
"""Six cosines resolve one rise and fall of the noise along a column, with room to spare."""
_FAR = 5.0
"""This many half-ranges from the middle of the bounds, the cosines have all but stopped moving."""


class Heteroscedastic(Noise):
    """`y = f + noise`, where the noise is normal with a log size that is additive in the columns.

    That size is `std * exp(variation * g(x))`. Each column adds six cosines to `g`, whose standard
    normal weights are the sample site `noise_weights`. They are scaled so that `g` has about
    unit variance, with less at each higher frequency.

    Args:
        std: The noise's typical size: a number, or a NumPyro prior; `HalfNormal(1)` by default.
        variation: Likewise, how much its log varies.
        bounds: The inputs' range `(lower, upper)`, each one number or one for each column. The
            noise levels off beyond it.
    """

    std: Any = eqx.field(default_factory=lambda: dist.HalfNormal(1.0))
    variation: Any = 1.0
    bounds: Any = eqx.field(static=True, default=(0.0, 1.0))
    _basis: Array = eqx.field(init=False, default=None, repr=False)

    reads_inputs = True

    def distribution(self, f: Array, **parameters: Array) -> dist.Distribution:
        return dist.Normal(f, self.stds(parameters), validate_args=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            lower, upper = np.broadcast_arrays(*(np.array(end, float) for end in self.bounds))
            valid = lower.ndim <= 1 and (np.isfinite(upper - lower) & (lower < upper)).all()
        except (TypeError, ValueError):
            lower = upper = np.zeros(())
            valid = False
        if not valid:
            raise ValueError(f"bounds must be (lower, upper), in order, but got {self.bounds!r}.")
        self.bounds = tuple(tuple(np.ravel(end).tolist()) for end in (lower, upper))

    def at_rows(self, x: Array, fitted: Array = None) -> Self:
        xp = namespace(x)
        position = self._position(x)
        angles = np.pi / 2 + xp.arctan(2 * position.T[:, None])
        sizes = np.sqrt(2 / x.shape[1] / (_FREQUENCIES**-2).sum()) / _FREQUENCIES
        basis = sizes[:, None] * xp.cos(_FREQUENCIES[:, None] * angles)
        bound = copy.copy(self)
        object.__setattr__(bound, "_basis", basis.reshape(-1, len(x)))
        return bound

    def check_inputs(self, x: np.ndarray) -> None:
        if not is_traced(x) and (far := np.median(abs(self._position(x)), 0) > _FAR).any():
            warnings.warn(
                f"Column {far.argmax()} lies far outside Heteroscedastic's bounds, where the noise "
                "barely varies. Set bounds to the inputs' range.",
                stacklevel=4,
            )

    def _position(self, x: Array) -> Array:
        """From -1 at the lower bound to 1 at the upper."""
        lower, upper = map(np.array, self.bounds)
        if len(lower) not in (1, x.shape[1]):
            raise ValueError(f"bounds has {len(lower)} entries, but x has {x.shape[1]} columns.")
        return (2 * x - lower - upper) / (upper - lower)

    @property
    def num_own_weights(self) -> int:
        return 0 if self._basis is None else len(self._basis)

    def _log_ratio(self, parameters: Parameters) -> Array:
        """The log of each row's noise over `std`, `(..., rows)`."""
        g = LinearBlock((self._basis,)).apply(parameters[OWN_WEIGHTS])
        return per_row(parameters["noise_variation"]) * g

    def stds(self, parameters: Parameters) -> Array:
        log_ratio = self._log_ratio(parameters)
        return per_row(parameters["noise_std"]) * namespace(log_ratio).exp(log_ratio)

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        log_ratio = self._log_ratio(parameters)
        variance = per_row(parameters["noise_std"])[..., 0] ** 2
        return NormalForm(y, variance, namespace(log_ratio).exp(-2 * log_ratio))

    def own_function(
        self, y: np.ndarray, f: np.ndarray, parameters: Parameters, censored: Array = None
    ) -> tuple[LinearBlock, RowTerms]:
        residuals = (y - f) / per_row(parameters["noise_std"])

        def terms(log_ratio: np.ndarray) -> Terms:
            scores = residuals * np.exp(-log_ratio)
            value = -log_ratio - scores**2 / 2
            slope = scores**2 - 1
            if censored is not None:
                tail = normal_log_tail(beyond := censored * scores)
                hazard = np.exp(normal_log_density(beyond, np.ones(())) - tail)
                value, slope = np.where(censored, [tail, beyond * hazard], [value, slope])
            return Terms(value, slope, np.full(value.shape, 2.0))

        return LinearBlock((self._basis,)).scaled(per_row(parameters["noise_variation"])), terms

    def guess_parameters(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        return super().guess_parameters(y, uniform) | {"noise_variation": 0.3 + 0.5 * uniform}
