"""`check_limit`: is a network's prior near its limit GP?"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import tinygp

from ...models._checks import NoFormula, as_count, as_fraction, as_inputs
from ...models._networks.base import Network, require_network
from ...models._networks.moments import kurtosis
from .._posterior.prior import Drawer, prior_drawer
from .._runtime.tasks import raise_if_cancelled, run_tasks
from . import normality

MAX_CHECK_ROWS = 256
"""Every group of draws sums a covariance, and the test reads only its leading directions anyway."""
MIN_SAMPLES = 200
"""With fewer, the statistics' large-sample distributions do not hold."""
_NUM_GROUPS = 40
"""A jackknife over this many groups knows its error to about a tenth."""
_KEPT_PER_GROUP = 50
"""In all 2,000 draws, which is enough for a Q-Q plot."""


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    value: Any
    error: Any


@dataclasses.dataclass(frozen=True, eq=False)
class WidthCheck:
    """The prior at one width against the limit, in units of the limit's standard deviations.

    Attributes:
        width: The swept width, or else the network's smallest; None for draws from a GP.
        passed: Whether `p_value` exceeds the level.
        p_value: Of the joint test of mean, covariance and normality.
        mean_error: The root mean square of the mean. Its `error` is the value that Monte Carlo
            noise alone would give, so only a clear excess over that is a gap.
        covariance_error: The same for the covariance's difference from the limit kernel.
        kurtosis: Averaged over the rows. Very heavy tails make it and its error too low.
        exact_kurtosis: The same average in theory, or None where no formula applies.
        joint_excess: The relative excess spread of the whitened draws' norms; 0 for a GP.
        joint_p_value: Of that statistic alone: the test of joint normality.
        covariance: The empirical covariance, `(rows, rows)`.
    """

    width: int | None
    passed: bool
    p_value: float
    mean_error: Estimate
    covariance_error: Estimate
    kurtosis: Estimate
    exact_kurtosis: float | None
    joint_excess: Estimate
    joint_p_value: float
    covariance: np.ndarray = dataclasses.field(repr=False)
    kept_draws: np.ndarray = dataclasses.field(repr=False)  # The middle row's value, and the score.


@dataclasses.dataclass(frozen=True, eq=False)
class LimitCheck:
    """The result of `check_limit`.

    Attributes:
        widths: One check for each width, narrowest first.
        level: The chance of rejecting true GP draws, at each width.
        num_samples: The draws at each width.
        detectable: The departures of `mean`, `variance` and `kurtosis` that the test would have
            caught four times in five.
        kernel: The limit kernel's matrix.
    """

    widths: tuple[WidthCheck, ...]
    level: float
    num_samples: int
    detectable: normality.Sensitivity
    kernel: np.ndarray = dataclasses.field(repr=False)
    convergence_order: int | None = dataclasses.field(repr=False)
    """The power of the width that the distance falls as; None if a fixed width keeps it up."""

    @property
    def passed(self) -> bool:
        """Whether the test could not tell the widest network from its GP."""
        return self.widths[-1].passed

    def verdict(self) -> str:
        """What the check found, and what it could have found, in plain words."""
        widest = self.widths[-1]
        reach = self.detectable
        subject = "The draws" if widest.width is None else f"At width {widest.width:,}, the draws"
        finding = "cannot be told from" if widest.passed else "differ from"
        p = f"p = {widest.p_value:.2g}" if widest.p_value > 1e-12 else "p < 1e-12"
        return (
            f"{subject} {finding} the GP's ({p}, level {self.level:g}). With {self.num_samples:,} "
            f"draws, the test detects a mean off by {reach.mean:.2g} standard deviations, a "
            f"variance off by {reach.variance:.1%}, or a random scale that adds "
            f"{reach.kurtosis:.2g} to the kurtosis, each four times in five.{self._trend()}"
        )

    def _trend(self) -> str:
        """Whether the joint excess falls by more than three of its errors over the widths."""
        narrow = self.widths[0]
        wide = self.widths[-1]
        fall = narrow.joint_excess.value - wide.joint_excess.value
        if not fall > 3 * np.hypot(narrow.joint_excess.error, wide.joint_excess.error):
            return ""
        return (
            f" From width {narrow.width:,} to {wide.width:,}, the joint excess falls from "
            f"{narrow.joint_excess.value:.3f} to {wide.joint_excess.value:.3f}, where a GP's is 0."
        )


def check_limit(
    model: Network | tinygp.kernels.Kernel,
    x: Any,
    widths: Sequence[int] | None = None,
    *,
    fixed: Collection[str] = (),
    num_samples: int = 4000,
    level: float = 0.05,
    seed: int = 0,
) -> LimitCheck:
    """Test prior draws at the rows of `x` against the limit GP. Memory is bounded in the draws.

    Args:
        model: A network; or a kernel, whose own GP's draws show the test's calibration.
        x: At most 256 rows; a dozen is plenty.
        widths: The widths to sweep. By default, the model as it is.
        fixed: The names of widths that the sweep leaves as they are, such as `"phys_dim"`.
        level: The chance of rejecting true GP draws.

    Example:
        >>> from tngp.models import PureMPS
        >>> check_limit(PureMPS(num_sites=20, bond_dim=2), [0.1, 0.5, 0.9]).passed
        False
    """
    x = as_inputs(x)
    level = as_fraction(level, "level")
    num_samples = as_count(num_samples, "num_samples", MIN_SAMPLES)
    seed = as_count(seed, "seed", 0)
    if len(x) > MAX_CHECK_ROWS:
        raise ValueError(f"check_limit takes at most {MAX_CHECK_ROWS} rows, but got {len(x):,}.")
    sources = _sources(model, widths, fixed)
    is_kernel = None in sources
    first = next(iter(sources.values()))
    with jax.enable_x64(True):
        kernel = np.array((first if is_kernel else first.limit_kernel())(x, x))
        drawers = {width: prior_drawer(source, x) for width, source in sources.items()}
    if (kernel.diagonal() == 0).any():
        row = kernel.diagonal().argmin()
        raise ValueError(f"The prior has no variance at row {row} of x. Leave that row out.")
    tester = _Tester(kernel, num_samples, level)
    checks = []
    for width, source in sources.items():
        exact = 3.0 if is_kernel else _exact_kurtosis(source, x)
        rng = np.random.default_rng([seed, width or 0])
        checks.append(tester.run(drawers[width], rng, width, exact))
    reach = normality.sensitivity(num_samples, tester.whitener.shape[1], level)
    order = None if is_kernel or fixed else first.convergence_order()
    return LimitCheck(tuple(checks), level, num_samples, reach, kernel, order)


def _sources(model: Any, widths: Sequence[int] | None, fixed: Collection[str]) -> dict[Any, Any]:
    """What to draw from, by its width. A kernel's is None."""
    if widths is None and fixed:
        raise ValueError("fixed was given without widths to sweep.")
    if widths is None and isinstance(model, tinygp.kernels.Kernel):
        return {None: model}
    require_network(model)
    if widths is None:
        return {model.smallest_width: model}
    if np.ndim(widths) != 1 or len(widths) == 0:
        raise ValueError(f"widths must be a sequence of whole numbers, but got {widths!r}.")
    swept = sorted({as_count(width, "width") for width in widths})
    return {width: model.with_width(width, fixed=fixed) for width in swept}


def _exact_kurtosis(model: Network, x: np.ndarray) -> float | None:
    try:
        return float(kurtosis(model, x).mean())
    except NoFormula:
        return None


class _Sums(NamedTuple):
    count: Any
    first: Any
    second: Any
    fourth: Any
    spread: Any


class _Tester:
    """Streams draws into the sums of independent groups, which a jackknife turns into errors."""

    def __init__(self, kernel: np.ndarray, num_samples: int, level: float) -> None:
        self.std = np.sqrt(kernel.diagonal())
        self.num_samples = num_samples
        self.level = level
        self.correlation = kernel / self.std / self.std[:, None]
        self.whitener = normality.whitener(self.correlation)

    def run(
        self, drawer: Drawer, rng: np.random.Generator, width: int | None, exact: float | None
    ) -> WidthCheck:
        counts = np.diff(np.arange(_NUM_GROUPS + 1) * self.num_samples // _NUM_GROUPS).tolist()
        jobs = list(zip(counts, rng.spawn(_NUM_GROUPS), strict=True))
        results = run_tasks(lambda job: self._group(drawer, *job), jobs)
        groups = _Sums(*map(np.array, zip(*(sums for sums, _ in results), strict=True)))

        estimate = functools.partial(_jackknife, groups)
        mean = estimate(lambda m: m.first)
        second = estimate(lambda m: m.second)
        excess = estimate(lambda m: m.spread - 1)
        with np.errstate(all="ignore"):
            tails = estimate(lambda m: np.mean(m.fourth / m.second.diagonal() ** 2))
        whitened = self.whitener.T @ second.value @ self.whitener
        p = normality.p_values(
            self.num_samples, mean.value @ self.whitener, whitened, excess.value + 1
        )
        p_value = min(1.0, 3 * min(p))
        return WidthCheck(
            width=width,
            passed=p_value > self.level,
            p_value=p_value,
            mean_error=Estimate(_rms(mean.value), _rms(mean.error)),
            covariance_error=Estimate(_rms(second.value - self.correlation), _rms(second.error)),
            kurtosis=Estimate(*map(float, tails)),
            exact_kurtosis=exact,
            joint_excess=Estimate(*map(float, excess)),
            joint_p_value=p[2],
            covariance=second.value * self.std * self.std[:, None],
            kept_draws=np.concatenate([kept for _, kept in results]),
        )

    def _group(
        self, drawer: Drawer, count: int, rng: np.random.Generator
    ) -> tuple[_Sums, np.ndarray]:
        total = _Sums(0, 0, 0, 0, 0)
        kept = np.empty((0, 2))
        for batch in drawer(count, rng):
            raise_if_cancelled()
            f = batch / self.std
            norms = ((f @ self.whitener) ** 2).sum(1)
            scores = normality.radial_scores(norms, self.whitener.shape[1])
            sums = (len(f), f.sum(0), f.T @ f, ((f * f) ** 2).sum(0), scores @ scores)
            total = _Sums(*(a + b for a, b in zip(total, sums, strict=True)))
            if len(kept) < _KEPT_PER_GROUP:
                fresh = np.column_stack([f[:, f.shape[1] // 2], scores])
                kept = np.concatenate([kept, fresh[: _KEPT_PER_GROUP - len(kept)]])
        return total, kept


def _jackknife(groups: _Sums, statistic: Callable[[_Sums], Any]) -> Estimate:
    """A statistic of the draws' means, with the error from leaving out each group in turn."""
    totals = _Sums(*(sums.sum(0) for sums in groups))

    def of_means(sums: _Sums) -> Any:
        return statistic(_Sums(*(each / sums.count for each in sums)))

    def without(group: int) -> _Sums:
        return _Sums(*(total - sums[group] for total, sums in zip(totals, groups, strict=True)))

    others = np.array([of_means(without(group)) for group in range(_NUM_GROUPS)])
    return Estimate(of_means(totals), np.sqrt((_NUM_GROUPS - 1) * others.var(0)))


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
