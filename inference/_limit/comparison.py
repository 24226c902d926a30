"""The result of `compare`: its figures, and what they mean."""

import dataclasses
from typing import Any

import numpy as np

from .._posterior.base import Posterior
from .._posterior.prediction import Prediction
from .._runtime.memory import MAX_POINTWISE
from .check import Estimate

INDISTINGUISHABLE = "not distinguishable from the GP"
_SLOPE_WIDTHS = 3
"""The slope is a claim about wide networks, so only the widest fits enter it."""


@dataclasses.dataclass(frozen=True, eq=False)
class ComparedFit:
    """One finite network's figures on the held-out rows. What does not apply is None.

    Attributes:
        mean_gap: The average of `|finite mean - GP mean| / GP std`, for the latent function.
        mean_gap_error: Its Monte Carlo standard error.
        mean_gap_floor: The gap that Monte Carlo noise alone would show.
        first_order_gap: The same gap by `mean_correction`, where that applies.
        std_ratio: The average of `finite std / GP std`.
        rmse: The root mean squared error of the mean.
        nll: The mean negative log density of the observations.
        rhat: The worst R-hat, with the function at held-out rows included.
        ess: The worst bulk effective sample size, likewise.
        distinguishable: Whether the gap exceeds what Monte Carlo noise shows 99 times in 100.
        tail_ess: The worst effective sample size of the 5% and 95% quantiles.
        elpd_loo: The sum over the training rows of each one's log density given the others.
        elpd_loo_error: Its standard error over rows.
        elpd_loo_pareto_k: The worst of its importance samplers' tails. Above 0.7, distrust it.
    """

    width: int
    method: str
    mean_gap: float
    mean_gap_error: float
    mean_gap_floor: float
    first_order_gap: float | None
    std_ratio: float
    rmse: float | None
    nll: float | None
    rhat: float | None
    ess: float | None
    divergences: int | None
    converged: bool
    seconds: float
    posterior: Posterior = dataclasses.field(repr=False)
    distinguishable: bool = True
    tail_ess: float | None = None
    elpd_loo: float | None = None
    elpd_loo_error: float | None = None
    elpd_loo_pareto_k: float | None = None
    _requests: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    """The methods that were asked for and led to this fit, `"auto"` among them."""


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`: the GP's posterior, the finite fits, and the held-out rows.

    Attributes:
        predicted_slope: Of the log gap against the log width, for wide networks. It is None if a
            width was held fixed, since the gap then levels off.
    """

    gp: Posterior
    fits: tuple[ComparedFit, ...]
    x_test: np.ndarray = dataclasses.field(repr=False)
    y_test: np.ndarray | None = dataclasses.field(repr=False)
    predicted_slope: float | None = None

    @property
    def slope(self) -> Estimate | None:
        """Of the log gap against the log width, with its Monte Carlo error.

        It is fitted to the three widest exact fits that converged and can be told from the GP,
        and is None with fewer than two.
        """
        fits = self._on_slope()
        if len(fits) < 2:
            return None
        centred = np.log([fit.width for fit in fits])
        centred -= centred.mean()
        leverage = centred / (centred @ centred)
        gaps, errors = np.transpose([(fit.mean_gap, fit.mean_gap_error) for fit in fits])
        error = np.linalg.norm(leverage * errors / gaps)
        return Estimate(float(leverage @ np.log(gaps)), float(error))

    def summary(self) -> dict[str, Any]:
        """The figures as plain data, in the form of `summary.json`."""
        fields = [field.name for field in dataclasses.fields(ComparedFit) if field.repr]

        def plain(value: Any) -> Any:
            return None if isinstance(value, float) and not np.isfinite(value) else value

        (slope, error), exact = self.slope or (None, None), self.gp.predict(self.x_test)
        return {
            "gp": scores(exact, self.y_test),
            "gp_loo": leave_one_out(self.gp),
            "fits": [{name: plain(getattr(fit, name)) for name in fields} for fit in self.fits],
            "slope": plain(slope),
            "slope_error": plain(error),
            "predicted_slope": self.predicted_slope,
        }

    def verdict(self) -> str:
        """What the figures mean, in plain words."""
        fits = self._main_series()
        sentences = [_describe_widest(fits[-1])]
        if len(fits) > 1:
            sentences.append(_describe_change(fits[0], fits[-1]))
        if slope := self.slope:
            first, *_, last = self._on_slope()
            power = self.predicted_slope
            theory = f"; theory gives {power:g} for wide networks" if power else ""
            sentences.append(
                f"From width {first.width:,} to {last.width:,} the gap goes as the width to the "
                f"power {slope.value:.2f} ± {slope.error:.2f}{theory}."
            )
        if fits[0].method == "svi":
            sentences.append("SVI's own approximation error is part of these gaps.")
        failed = [f"{f.method} at width {f.width}" for f in self.fits if not f.converged]
        if failed := ["the GP"] * (not self.gp.diagnostics.converged) + failed:
            listed = ", ".join(failed)
            sentences.append(f"These fits did not converge, so do not rely on them: {listed}.")
        else:
            sentences.append("Every fit passed its convergence checks.")
        return " ".join(sentences)

    def _series(self) -> list[list[ComparedFit]]:
        """The fits of each method that was asked for, narrowest first."""
        series: dict[str, list[ComparedFit]] = {}
        for fit in self.fits:
            for request in fit._requests or (fit.method,):
                series.setdefault(request, []).append(fit)
        distinct = dict.fromkeys(map(tuple, series.values()))
        return [sorted(fits, key=lambda fit: fit.width) for fits in distinct]

    def _main_series(self) -> list[ComparedFit]:
        """The first that is exact, if any is."""
        return min(self._series(), key=lambda fits: fits[0].method == "svi")

    def _on_slope(self) -> list[ComparedFit]:
        usable = [f for f in self._main_series() if f.converged and f.distinguishable]
        return [fit for fit in usable if fit.method != "svi"][-_SLOPE_WIDTHS:]


def scores(prediction: Prediction, y: np.ndarray | None) -> dict[str, Any]:
    """The root mean squared error, of each indicator for classes, and the negative log density."""
    if y is None:
        return {"rmse": None, "nll": None}
    mean = prediction.mean
    observed = y if mean.ndim == 1 else y[:, None] == np.arange(mean.shape[1])
    rmse = np.sqrt(np.mean((mean - observed) ** 2))
    return {"rmse": float(rmse), "nll": float(-prediction.log_density(y).mean())}


def leave_one_out(posterior: Posterior) -> dict[str, Any]:
    """`elpd_loo`, its error and its Pareto k; all None if the draws at every row are too many."""
    total = error = pareto_k = None
    latents = posterior.model.likelihood._latents
    if np.prod(posterior._draws_shape + latents) * len(posterior._y) <= MAX_POINTWISE:
        terms, pareto_k = posterior._leave_one_out()
        total, error = float(terms.sum()), float(np.sqrt(len(terms) * terms.var()))
    return {"elpd_loo": total, "elpd_loo_error": error, "elpd_loo_pareto_k": pareto_k}


def _describe_widest(fit: ComparedFit) -> str:
    if fit.distinguishable:
        finding = f"lies {fit.mean_gap:#.2g} GP standard deviations from the GP's"
    elif np.isnan(fit.mean_gap_floor):
        finding = f"is {INDISTINGUISHABLE} from so few draws"
    else:
        finding = (
            f"is {INDISTINGUISHABLE}: its gap is {fit.mean_gap:#.2g} GP standard deviations, where "
            f"Monte Carlo noise alone gives about {fit.mean_gap_floor:.2g}"
        )
    return (
        f"At width {fit.width:,} ({fit.method}), the posterior mean {finding}, and the band is "
        f"{fit.std_ratio:.2f} times as wide."
    )


def _describe_change(narrow: ComparedFit, wide: ComparedFit) -> str:
    if not narrow.distinguishable:
        return f"At width {narrow.width:,} it is {INDISTINGUISHABLE}."
    change = narrow.mean_gap - wide.mean_gap
    if not abs(change) > 3 * np.hypot(narrow.mean_gap_error, wide.mean_gap_error):
        meaning = "the difference is within three Monte Carlo errors"
    elif change > 0:
        meaning = "the network approaches its GP as it widens"
    else:
        meaning = "the gap grew" if wide.distinguishable else "the wider fit is too noisy to tell"
    return f"At width {narrow.width:,} the gap is {narrow.mean_gap:#.2g}: {meaning}."
