"""The likelihood of a numeric column: `T(y) = f + std * size(x) * e`, where `e` has mean 0."""

import dataclasses
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
import numpyro.distributions as dist

from ..._arrays import Array, namespace
from ..._kernels.axes import Axes
from ..base import Latent, Likelihood, NormalForm, Normals, Parameters, Rows, Terms, per_row
from ..normal_mixture import normal_log_tail
from ..point_mixture import normal_scores
from .distribution import NoiseDistribution, NoisePredictive
from .estimation import MAX_COMPONENTS, Residuals, fit_mixture, fit_size, fit_student
from .shape import Shape
from .size import LogSize
from .transform import Transform

_MAX_ROWS = 10_000
"""These give the noise's size to a few percent."""
_LEAST_VARIATION = 0.02
"""A log size with a smaller standard deviation over the rows counts as constant."""
_PRIOR_ROWS = 50
"""The prior that the model needs no widening or narrowing, to 10%, weighs as so many rows."""
_MOST_FITTED = 0.5
"""With more hyperparameters for each row than this, most are set by their prior."""
_MOST_CENSORED = 0.25
"""A mixture's mean rests on its tails. If a larger share of the rows hides one, the fit's noise is
normal, and its shape is left to the calibration, which need not know the mean."""


class Calibration(NamedTuple):
    """What makes the leave-one-out errors follow the predictive distribution."""

    size: LogSize
    """The log of a factor on each row's whole error."""
    shape: Shape
    """It takes the place of the noise's. Its mean is 0, unless rows were censored."""
    excess: float
    """A variance that the function gains, over the noise's. The rows place a noise that is not
    normal more exactly than they give its mean, which the fit takes as known."""


class Noise(Likelihood):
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
    _sizes: Array = eqx.field(kw_only=True, default=1.0, repr=False)
    _factors: Array = eqx.field(kw_only=True, default=1.0, repr=False)
    """`_at` sets these two: each row's size, and the calibration's factor."""

    _can_be_censored = True

    @property
    def _has_normal_form(self) -> bool:  # pyright: ignore
        return len(self.shape.shares) == 1

    @property
    def _is_log_concave(self) -> bool:  # pyright: ignore
        return self._has_normal_form

    @property
    def _sets_rows_aside(self) -> bool:  # pyright: ignore
        return self.family != "normal"

    @property
    def is_calibrated(self) -> bool:
        """Whether its size and shape follow the left-out errors."""
        return self.family == "mixture"

    @property
    def _is_discrete(self) -> bool:  # pyright: ignore
        return self.whole

    @property
    def _description(self) -> str:  # pyright: ignore
        count = len(self.shape.shares)
        kind = "normal noise" if count == 1 else f"noise from a mixture of {count} normals,"
        kind = f"Student-t noise with {self.df:.0f} degrees of freedom," if self.df else kind
        scale = f", on the target's {self.transform.name}" * bool(self.transform.name)
        return f"{kind} {'of one size' if self.size is None else 'whose size varies'}{scale}"

    @property
    def _scale_name(self) -> str:  # pyright: ignore
        return f"{self.transform.name} of {{}}" if self.transform.name else "{}"

    @property
    def _unit(self) -> float:
        return self.transform.scale

    def _parameters(self) -> dict[str, Any]:
        return {"noise_std": self.std}

    def _is_plain_noise(self, num_rows: int) -> bool:
        return self._has_normal_form and self.size is None

    def _at(self, x: Array, fitted: Array = None) -> Self:
        exp, logs = (
            namespace(x, fitted).exp,
            (self.size, self.calibration and self.calibration.size),
        )
        sizes, factors = (exp(log(fitted, x)) if log else 1.0 for log in logs)
        return dataclasses.replace(self, _sizes=sizes, _factors=factors)

    def _stds(self, parameters: Parameters) -> Array:
        """Each row's noise before calibration, `(..., rows)` or `(..., 1)`."""
        return per_row(parameters["noise_std"]) * self._sizes

    def rounding(self, y: Array) -> Array:
        """The variance that being rounded adds to `T(y)`."""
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

    def _exposed(self, exposure: Array) -> tuple[Array, Array]:
        return 0.0, exposure

    # The model, which the fit uses.

    def _distribution(self, f: Array, parameters: Parameters) -> dist.Distribution:
        return NoiseDistribution(self, f, self._stds(parameters))

    def _normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        variances = self._stds(parameters) ** 2 + self.rounding(y)
        return NormalForm(self.transform.apply(y), np.ones(()), 1 / variances)

    def _sites(self, rows: Rows, parameters: Parameters) -> Normals:
        variances = self._stds(parameters) ** 2 / rows.weights + self.rounding(rows.y)
        return Normals(self.transform.apply(rows.rates)[None], variances[None])

    def _powers(self, weights: np.ndarray) -> np.ndarray:
        return np.ones(len(weights))

    def _weighted(self, weights: np.ndarray) -> Self:
        return dataclasses.replace(self, _sizes=self._sizes / np.sqrt(weights))

    def _tilted(self, rows: Rows, cavity: Normals, parameters: Parameters) -> Terms:
        if self._has_normal_form and rows.censored is None:
            return super()._tilted(rows, cavity, parameters)
        residuals = self.transform.apply(rows.rates) - cavity.means[0]
        stds = self._stds(parameters) / np.sqrt(rows.weights)
        variances = cavity.variances[0] + self.rounding(rows.y)
        return self.shape.tilted(residuals, variances, stds, rows.censored)

    def _log_tail(self, y: Array, f: Array, parameters: Parameters, sides: Array) -> Array:
        scores = (self.transform.apply(y) - f) / self._stds(parameters)
        tails = [
            normal_log_tail(sides * (scores - m) / s) for _, m, s in zip(*self.shape, strict=True)
        ]
        xp = namespace(scores)
        logs = xp.stack(tails, -1) + np.log(self.shape.shares)
        return np.logaddexp.reduce(logs, -1) if xp is np else jax.nn.logsumexp(logs, -1)

    # Its estimation.

    def _refitted(
        self, rows: Rows, left_out: Normals, parameters: Parameters
    ) -> tuple[Self, Parameters] | None:
        if self.family == "normal":
            return None
        rows, left_out = _thinned(rows, left_out)
        (means,), (variances,) = left_out
        stds = parameters["noise_std"] / np.sqrt(rows.weights)
        values, fixed = self.transform.apply(rows.rates) - means, variances + self.rounding(rows.y)
        residuals, size, df = Residuals(values, fixed, 0 * fixed, stds, rows.censored), None, None
        if self.family == "student-t":
            (shape, df), level = fit_student(residuals), 0.0
        else:
            is_hidden = rows.censored is not None and np.mean(rows.censored != 0) > _MOST_CENSORED
            most = 1 if is_hidden else MAX_COMPONENTS
            size, shape, _ = self._estimate(residuals, rows, left_out, self.size, most)
            logs = size(means, rows.x)
            level = logs.mean()
            size = size.lowered(level) if logs.std() > _LEAST_VARIATION else None
        noise = dataclasses.replace(self, shape=shape.standardised(), size=size, df=df)
        return noise, {"noise_std": parameters["noise_std"] * shape.std * np.exp(level)}

    def _calibrated(
        self, rows: Rows, left_out: Normals, parameters: Parameters, num_fitted: float
    ) -> Self:
        if not self.is_calibrated:
            return self
        count, (rows, left_out) = len(rows.y), _thinned(rows, left_out)
        (means,), (variances,) = left_out
        sizes = self._at(rows.x, means)._sizes
        stds = parameters["noise_std"] * sizes / np.sqrt(rows.weights)
        values = self.transform.apply(rows.rates) - means
        residuals = Residuals(values, self.rounding(rows.y), variances, stds, rows.censored)
        size, shape, num_weights = self._estimate(residuals, rows, left_out)
        # Akaike's final prediction error: `p` fitted numbers raise a variance by (n + p) / (n - p).
        # The level is one more, whose doubt widens an interval about as Student's t would.
        optimism = np.arctanh(min((num_fitted + num_weights) / count, _MOST_FITTED)) + 1 / count
        widened = np.exp(2 * size(means, rows.x)) * (variances + (stds * shape.std) ** 2)
        level = np.log(np.mean(widened / (variances + stds**2))) / 2
        size = size.lowered(level * _PRIOR_ROWS / (_PRIOR_ROWS + count) - optimism)
        inefficiency = 1 - np.mean(self.shape.equivalent_variance(variances / stds**2))
        num_means = 1.0
        if self.size is not None and not self._has_normal_form:  # The mean moves with the size.
            fixed = variances + self.rounding(rows.y)
            own = Residuals(values, fixed, 0 * stds, stds / sizes, rows.censored)
            basis, num_inputs = self.size.basis(means, rows.x), 1 + rows.x.shape[1]
            num_means = max(1, fit_size(own, self.shape, basis, num_inputs, self.size.weights)[1])
        excess = inefficiency * num_means / count * shape.std**2
        if rows.censored is None:  # A tail that no row shows must not move the rest.
            shape = shape._replace(means=shape.means - shape.shares @ shape.means)
        return dataclasses.replace(self, calibration=Calibration(size, shape, float(excess)))

    def _estimate(
        self,
        residuals: Residuals,
        rows: Rows,
        left_out: Normals,
        start: LogSize | None = None,
        most: int = MAX_COMPONENTS,
    ) -> tuple[LogSize, Shape, float]:
        """The size and the shape, in turn, and the effective number of the size's weights."""
        (means,), (variances,) = left_out
        # A left-out mean falls as its own target rises. Where the function is flat, its rank
        # would give that target away, so ranks are taken among values blurred by their std.
        blurred = means + np.sqrt(np.median(variances)) * normal_scores(len(means), ()).ravel()
        size = LogSize(Axes.of(blurred[:, None], np.zeros(1)), self.axes, np.zeros(1))
        basis = size.basis(means, rows.x)
        weights, count = np.zeros(len(basis)) if start is None else start.weights, 0.0
        shape = fit_mixture(residuals.sized(weights @ basis), most)
        for _ in range(2 if start is None else 1):
            weights, count = fit_size(residuals, shape, basis, 1 + rows.x.shape[1], weights)
            shape = fit_mixture(residuals.sized(weights @ basis), most)
        return size._replace(weights=weights), shape, count

    # The predictive distribution, which is the model's after any calibration.

    def _widened(self, variances: Array, parameters: Parameters) -> Array:
        excess = self.calibration.excess if self.calibration else 0.0
        return self._factors**2 * (variances + excess * self._stds(parameters) ** 2)

    def _around(self, f: Array, variances: Array, parameters: Parameters) -> NoisePredictive:
        shape = self.calibration.shape if self.calibration else self.shape
        return NoisePredictive(self, shape, f, variances, self._factors * self._stds(parameters))

    def _predictive(self, latent: Latent) -> NoisePredictive:
        """A mixture over kernels or draws is summed up by its mean and variance."""
        mean, variance, parameters = latent.pooled()
        return self._around(mean, self._widened(variance, parameters), parameters)

    def _function(self, f: Array, parameters: Parameters, variances: Array = 0.0) -> Array:
        return self._around(f, variances, parameters).expected(f, variances)

    @property
    def _is_linear(self) -> bool:
        shares, means, _ = self.calibration.shape if self.calibration else self.shape
        is_free = self.support == (-np.inf, np.inf)
        return self.transform.power == 1 and is_free and bool(abs(shares @ means) < 1e-9)

    def _expected(self, predictive: NoisePredictive) -> np.ndarray:
        return predictive.expected(predictive.centre, predictive.variances)

    def _log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        return self._around(f, 0.0, parameters).log_density(y)

    def _simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        _, shape, _, _, stds = self._around(f, 0.0, parameters)
        chosen = rng.choice(len(shape.shares), f.shape, p=shape.shares)
        return self.observed(f + stds * rng.normal(shape.means[chosen], shape.stds[chosen]))

    def _explained(self, f: Array) -> Array:
        return self.transform.on_named_scale(f)

    @property
    def _explained_range(self) -> tuple[float, float]:
        lower, upper = self._explained(self.transform.apply(np.array(self.support)))
        return lower, upper

    def _typical(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return self.observed(f, rounded=False)


def _thinned(rows: Rows, left_out: Normals) -> tuple[Rows, Normals]:
    every = slice(None, None, -(-len(rows.y) // _MAX_ROWS))
    return rows.select(every), left_out.select(every)
