"""The likelihood of a numeric column: `T(y) = f + std * size(x) * e`, where `e` has mean 0."""

import dataclasses
from typing import Any, NamedTuple, Self

import equinox as eqx
import numpy as np
import numpyro.distributions as dist

from ....models._arrays import Array, namespace
from ....models._likelihoods.averages.shape import Shape
from ....models._likelihoods.forms import (
    Latent,
    NormalForm,
    Normals,
    Parameters,
    Rows,
)
from ....models._likelihoods.noise import Noise
from ..._posterior.schema import stored
from ..kernel.axes import Axes
from .distribution import NoiseDistribution, NoisePredictive
from .size import LogSize
from .transform import Transform


@stored("Calibration", "size", "shape", "excess")
class Calibration(NamedTuple):
    """What makes the leave-one-out errors follow the predictive distribution."""

    size: LogSize
    """The log of a factor on each row's whole error."""
    shape: Shape
    """It takes the place of the noise's. Its mean is 0, unless rows were censored."""
    excess: float
    """A variance that the function gains, over the noise's. The rows place a noise that is not
    normal more exactly than they give its mean, which the fit takes as known."""


@stored(
    "Noise",
    "transform",
    "axes",
    "family",
    "std",
    "positive",
    "whole",
    "shape",
    "size",
    "df",
    "calibration",
    "bounds",
    "follow_up",
)
class TableNoise(Noise):
    """Noise of any size and shape, on a transformed scale.

    Args:
        transform: `T`.
        axes: The sites, along which the size may vary.
        family: What the rows may make of it: `"normal"` or `"student-t"` noise of one size, or a
            `"mixture"` of normals whose size varies, and which is calibrated.
        std: The typical size: a number, or a NumPyro prior.
        positive: Whether the target is cut off at 0.
        whole: Whether it is rounded to a whole number.
        shape: The distribution of `e`, with mean 0 and variance 1.
        size: The log of `size(x)`, or None if it is constant.
        df: The degrees of freedom, if the shape is Student's.
        bounds: The least and the greatest value that the target can have, or None for each.
        follow_up: The earliest entry and the last time of censored rows, or None for each. The
            rows say nothing outside them. So a prediction is for a row that outlives the first,
            and its mean counts only up to the second.
    """

    transform: Transform
    axes: Axes
    family: str = "mixture"
    std: Any = eqx.field(default_factory=lambda: dist.HalfNormal(1.0, validate_args=False))
    positive: bool = False
    whole: bool = False
    shape: Shape = eqx.field(default_factory=Shape.normal)
    size: LogSize | None = None
    df: float | None = None
    calibration: Calibration | None = None
    bounds: tuple[float | None, float | None] = (None, None)
    follow_up: tuple[float | None, float | None] = (None, None)
    _sizes: Array = eqx.field(kw_only=True, default=1.0, repr=False)
    _factors: Array = eqx.field(kw_only=True, default=1.0, repr=False)
    """`at_rows` sets these two: each row's size, and the calibration's factor."""

    def __post_init__(self) -> None:
        """Only the fit builds one, and it does so in its inner loops."""

    @property
    def has_normal_form(self) -> bool:  # pyright: ignore
        return len(self.shape.shares) == 1

    @property
    def is_log_concave(self) -> bool:  # pyright: ignore
        return self.has_normal_form

    @property
    def is_calibrated(self) -> bool:
        """Whether its size and shape follow the left-out errors."""
        return self.family == "mixture"

    @property
    def is_discrete(self) -> bool:
        return self.whole

    @property
    def description(self) -> str:  # pyright: ignore
        count = len(self.shape.shares)
        kind = "normal noise" if count == 1 else f"noise from a mixture of {count} normals,"
        kind = f"Student-t noise with {self.df:.0f} degrees of freedom," if self.df else kind
        scale = f", on the target's {self.transform.name}" if self.transform.name else ""
        varies = any(size and size.varies for size in self._log_sizes)
        return f"{kind} {'whose size varies' if varies else 'of one size'}{scale}"

    @property
    def scale_name(self) -> str:  # pyright: ignore
        return f"{self.transform.name} of {{}}" if self.transform.name else "{}"

    @property
    def target_unit(self) -> float:
        return self.transform.scale

    def parameters(self) -> dict[str, Any]:
        return {"noise_std": self.std}

    def is_plain_noise(self, num_rows: int) -> bool:
        return self.has_normal_form and self.size is None

    @property
    def _log_sizes(self) -> tuple[LogSize | None, LogSize | None]:
        """The noise's own, and the calibration's."""
        return self.size, self.calibration.size if self.calibration else None

    def at_rows(self, x: Array, fitted: Array = None) -> Self:
        exp = namespace(x, fitted).exp
        sizes, factors = (exp(log(fitted, x)) if log else 1.0 for log in self._log_sizes)
        return dataclasses.replace(self, _sizes=sizes, _factors=factors)

    def stds(self, parameters: Parameters) -> Array:
        """Each row's noise before calibration, `(..., rows)` or `(..., 1)`."""
        return super().stds(parameters) * self._sizes

    def error_shape(self, parameters: Parameters) -> Shape:
        return self.shape

    def transformed(self, y: Array) -> Array:
        return self.transform.apply(y)

    def rounding(self, y: Array) -> Array:
        if not self.whole:
            return 0.0 * y
        lower, upper = (self.transform.apply(v) for v in ((y - 0.5).clip(0), y + 0.5))
        return (upper - lower) ** 2 / 12

    def observed(self, z: Array, rounded: bool = True) -> Array:
        """The target for values of the function plus noise."""
        y = self.transform.undo(z)
        y = y.clip(*self.support) if np.isfinite(self.support).any() else y
        return y.round() if self.whole and rounded else y

    @property
    def support(self) -> tuple[float, float]:
        lower, upper = self.bounds
        usual = 0.0 if self.positive else -np.inf
        return usual if lower is None else lower, np.inf if upper is None else upper

    # The model, which the fit uses.

    def distribution(self, f: Array, **parameters: Array) -> dist.Distribution:
        return NoiseDistribution(self, f, self.stds(parameters))

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        variances = self.stds(parameters) ** 2 + self.rounding(y)
        return NormalForm(self.transform.apply(y), np.ones(()), 1 / variances)

    def pseudo_observations(self, rows: Rows, parameters: Parameters) -> Normals:
        variances = self.stds(parameters) ** 2 / rows.weights
        if not self.has_normal_form:  # A rare, wide component says little about the other rows.
            variances = variances * self.shape.equivalent_variance(np.zeros(1))
        variances = variances + self.rounding(rows.y)
        return Normals(self.transform.apply(rows.rates)[None], variances[None])

    def with_weights(self, weights: np.ndarray) -> Self:
        return dataclasses.replace(self, _sizes=self._sizes / np.sqrt(weights))

    # The predictive distribution, which is the model's after any calibration.

    def widen(self, variances: Array, parameters: Parameters) -> Array:
        excess = self.calibration.excess if self.calibration else 0.0
        return self._factors**2 * (variances + excess * self.stds(parameters) ** 2)

    def _around(self, f: Array, variances: Array, parameters: Parameters) -> NoisePredictive:
        shape = self.calibration.shape if self.calibration else self.shape
        stds = self._factors * self.stds(parameters)
        return NoisePredictive(self, shape, f, variances, stds, *self.follow_up)

    def predictive(self, latent: Latent) -> NoisePredictive:
        """A mixture over kernels or draws is summed up by its mean and variance."""
        mean, variance, parameters = latent.pooled()
        return self._around(mean, self.widen(variance, parameters), parameters)

    def response(self, f: Array, parameters: Parameters, variances: Array = 0.0) -> Array:
        return self._around(f, variances, parameters).expected(f, variances)

    @property
    def is_linear(self) -> bool:
        shares, means, _ = self.calibration.shape if self.calibration else self.shape
        is_free = self.support == (-np.inf, np.inf) and self.follow_up == (None, None)
        return self.transform.power == 1 and is_free and bool(abs(shares @ means) < 1e-9)

    def expected_target(self, predictive: NoisePredictive) -> np.ndarray:
        return predictive.expected(predictive.centre, predictive.variances)

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        return self._around(f, 0.0, parameters)._replace(start=None).log_density(y)

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        _, shape, _, _, stds, *_ = self._around(f, 0.0, parameters)
        return self.observed(f + stds * shape.draw(f.shape, rng))

    def to_explained_scale(self, f: Array) -> Array:
        return self.transform.on_named_scale(f)

    @property
    def explained_range(self) -> tuple[float, float]:
        lower, upper = self.to_explained_scale(self.transform.apply(np.array(self.support)))
        return lower, upper

    def typical_target(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        typical = self.observed(f, rounded=False)
        return typical if self.follow_up[1] is None else np.minimum(typical, self.follow_up[1])
