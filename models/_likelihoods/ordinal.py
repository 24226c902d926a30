"""Classes that have an order."""

import dataclasses
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special

from .._arrays import Array, namespace
from .._checks import as_count
from .._priors import as_positive_parameter
from .averages.normal_mixture import normal_log_between, normal_log_density
from .averages.point_mixture import Points
from .base import Likelihood, refuse_targets
from .bernoulli import LOG_SHARES, STDS
from .categorical import MAX_CLASSES
from .forms import Latent, NormalForm, Normals, Parameters, Rows, Terms, per_row

_FAR = 1e4
"""The outermost cut points stand this far out, in place of infinity."""


class Ordinal(Likelihood):
    """`y` is above class `k` with odds `base_odds * exp(f - c[k])`: the proportional-odds model.

    The first cut point `c[0]` is 0, and each later one lies a positive gap above the last.

    Args:
        num_classes: From 2 to 100. The targets are 0 to `num_classes - 1`.
        gaps: A number, or a NumPyro prior to infer each as a site `gap_1`, `gap_2` and so on;
            `LogNormal(0.5, 1)` by default. A list gives one for each of the `num_classes - 2`.
        base_odds: Likewise, the odds of not being in the first class where `f` is 0;
            `LogNormal(0, 2)` by default.
        lowest: If the classes are whole numbers on a scale, the first of them. They are then
            scored as numbers.
    """

    num_classes: int = eqx.field(static=True)
    gaps: Any = eqx.field(default_factory=lambda: dist.LogNormal(0.5, 1.0))
    base_odds: Any = eqx.field(default_factory=lambda: dist.LogNormal(0.0, 2.0))
    lowest: int | None = eqx.field(static=True, default=None)

    base_names = ("base_odds",)
    description = "ordered classes (proportional odds)"
    scale_name = "log odds of a higher {}"

    def distribution(self, f: Array, **parameters: Array) -> dist.Distribution:
        cuts = self._cuts(parameters)
        logs = _log_between(cuts[:-1], cuts[1:], jnp.asarray(f)[..., None])
        return _Levels(logs, int(self.levels[0]))

    @property
    def is_discrete(self) -> bool:
        return True

    def __post_init__(self) -> None:
        self.num_classes = as_count(self.num_classes, "num_classes", 2)
        if self.num_classes > MAX_CLASSES:
            raise ValueError(f"The limit is {MAX_CLASSES} classes, but got {self.num_classes:,}.")
        count = self.num_classes - 2
        is_list = isinstance(self.gaps, list | tuple | np.ndarray)
        if is_list and len(self.gaps) != count:
            raise ValueError(
                f"{self.num_classes} classes have {count} gaps, but got {len(self.gaps)}."
            )
        gaps = self.gaps if is_list else [self.gaps] * count
        self.gaps = tuple(as_positive_parameter(gap, "The classes'", "gap") for gap in gaps)
        self.base_odds = as_positive_parameter(self.base_odds, "The classes'", "base_odds")

    @property
    def has_classes(self) -> bool:  # pyright: ignore
        return self.lowest is None

    @property
    def levels(self) -> np.ndarray:
        return (self.lowest or 0) + np.arange(self.num_classes)

    def parameters(self) -> dict[str, Any]:
        return {f"gap_{k}": gap for k, gap in enumerate(self.gaps, 1)} | {
            "base_odds": self.base_odds
        }

    def with_parameters(self, values: Parameters) -> Self:
        *gaps, base_odds = (values.get(name, own) for name, own in self.parameters().items())
        return dataclasses.replace(self, gaps=gaps, base_odds=base_odds)

    def check_targets(self, y: np.ndarray, name: str = "y") -> None:
        first, *_, last = self.levels
        rule = f"these ordered classes are the whole numbers from {first} to {last}"
        refuse_targets(y, ~np.isin(y, self.levels), name, rule)

    def _cuts(self, parameters: Parameters) -> Array:
        """On the scale of `f`, with one beyond each end, `(..., classes + 1)`."""
        *gaps, odds = (per_row(parameters[name]) for name in self.parameters())
        xp = namespace(odds, *gaps)
        steps = xp.broadcast_arrays(-xp.log(odds), *gaps)
        inner = xp.concatenate(steps, -1).cumsum(-1)
        far = _FAR + 0 * steps[0]
        return xp.concatenate([-far, inner, far], -1)

    def _ends(self, y: Array, parameters: Parameters) -> tuple[Array, Array]:
        """The cut points below and above each row's class, `(..., rows)`."""
        cuts = self._cuts(parameters)
        codes = (y - self.levels[0]).astype(int)
        return cuts[..., codes], cuts[..., codes + 1]

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        return _log_between(*self._ends(y, parameters), f)

    def terms(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> Terms:
        lower, upper = self._ends(y, parameters)
        short = scipy.special.expit(lower - f)
        over = scipy.special.expit(f - upper)
        curvature = short * (1 - short) + over * (1 - over)
        return Terms(_log_between(lower, upper, f), short - over, curvature)

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        """At the middle of the class, or for an outer class as for `Bernoulli`."""
        lower, upper = self._ends(y, parameters)
        target = np.where(upper == _FAR, lower + 2, (lower + upper) / 2)
        return NormalForm(np.where(lower == -_FAR, upper - 2, target), np.array(4.0))

    def tilted_terms(self, rows: Rows, cavity: Normals, parameters: Parameters) -> Terms:
        """As a mixture of probits, like `Bernoulli`'s."""
        spreads = np.sqrt(cavity.variances + STDS**2)
        scores = (np.array(self._ends(rows.y, parameters))[:, None] - cavity.means) / spreads
        value = np.logaddexp.reduce(LOG_SHARES + normal_log_between(*scores))
        parts = np.exp(LOG_SHARES + normal_log_density(scores, np.ones(())) - value) / spreads
        slope = (parts[0] - parts[1]).sum(0, keepdims=True)
        second = ((parts[0] * scores[0] - parts[1] * scores[1]) / spreads).sum(0)
        return Terms(value, slope, slope**2 - second)

    def guess_parameters(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        """Those that give the classes' shares where `f` is 0."""
        counts = (y[:, None] == self.levels).sum(0) + 0.5
        cuts = scipy.special.logit(counts.cumsum()[:-1] / counts.sum())
        values = (*np.diff(cuts), np.exp(-cuts[0]))
        return {n: v * (0.5 + uniform) for n, v in zip(self.parameters(), values, strict=True)}

    def chances_below(self, f: Array, parameters: Parameters) -> Array:
        """The chance of each class or a lower one, less the last, `(..., classes - 1, rows)`."""
        expit = scipy.special.expit if namespace(f) is np else jax.nn.sigmoid
        return expit(self._cuts(parameters)[..., 1:-1, None] - f[..., None, :])

    def typical_target(self, f: Array, parameters: Parameters) -> Array:
        return self.levels[-1] - self.chances_below(f, parameters).sum(-2)

    def response(self, f: Array, parameters: Parameters, variances: Array = 0.0) -> Array:
        if self.has_classes:
            return f
        scores, masses = np.polynomial.hermite_e.hermegauss(12 if np.ndim(variances) else 1)
        values = (self.typical_target(f + s * variances**0.5, parameters) for s in scores)
        return sum(v * m for v, m in zip(values, masses / masses.sum(), strict=True))

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return self.levels[
            (rng.random(f.shape)[..., None, :] > self.chances_below(f, parameters)).sum(-2)
        ]

    def predictive(self, latent: Latent) -> "_LevelMixture":
        return _LevelMixture(self, Points.of(latent))


def _log_between(lower: Array, upper: Array, f: Array) -> Array:
    """The log chance that `f` plus logistic noise lies between two cut points."""
    xp = namespace(lower, f)
    return (
        xp.log(-xp.expm1(lower - upper)) - xp.logaddexp(0, lower - f) - xp.logaddexp(0, f - upper)
    )


class _Levels(dist.Distribution):
    """Consecutive whole numbers with these log probabilities."""

    pytree_data_fields = ("logs",)
    pytree_aux_fields = ("lowest",)

    def __init__(self, logs: Array, lowest: int) -> None:
        self.logs = logs
        self.lowest = lowest
        super().__init__(logs.shape[:-1])

    @property
    def support(self) -> Any:  # pyright: ignore
        return dist.constraints.integer_interval(self.lowest, self.lowest + self.logs.shape[-1] - 1)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> Array:  # pyright: ignore
        return self.lowest + dist.CategoricalLogits(self.logs).sample(key, sample_shape)

    def log_prob(self, value: Array) -> Array:  # pyright: ignore
        return dist.CategoricalLogits(self.logs).log_prob(jnp.asarray(value, int) - self.lowest)


class _LevelMixture(NamedTuple):
    likelihood: Ordinal
    points: Points

    def _cumulative(self) -> np.ndarray:
        """The chance of being below each class, and then 1, `(classes + 1, rows)`."""
        below = self.points.average(
            self.likelihood.chances_below(self.points.f, self.points.parameters)
        )
        return np.pad(below, ((1, 1), (0, 0)), constant_values=((0, 1), (0, 0)))

    def probabilities(self) -> np.ndarray:
        return np.diff(self._cumulative(), axis=0)

    def _expected(self) -> np.ndarray:
        return self.likelihood.typical_target(self.points.f, self.points.parameters)

    def moments(self) -> np.ndarray:
        mean = self.points.average(expected := self._expected())
        spread = (self.probabilities() * (self.likelihood.levels[:, None] - mean) ** 2).sum(0)
        return np.stack([mean, self.points.average((expected - mean) ** 2), spread])

    def log_density(self, y: np.ndarray) -> np.ndarray:
        f, _, parameters = self.points
        return self.points.log_average(self.likelihood.log_density(y, f, parameters))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._cumulative()[self.likelihood.levels.searchsorted(y, "right"), range(len(y))]

    def quantile(self, probability: float) -> np.ndarray:
        return 1.0 * self.likelihood.levels[(self._cumulative()[1:] < probability).sum(0)]

    def function_quantile(self, probability: float) -> np.ndarray:
        return self.points.quantile(self._expected(), probability)
