"""The result of `compare`: its figures, and what they mean."""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np
import scipy.special

from .._posterior.base import Posterior
from .._posterior.diagnostics import HIGHEST_PARETO_K
from .._posterior.gp import GPPosterior
from .._posterior.sampled import SampledPosterior
from .._runtime.memory import MAX_POINTWISE
from .check import Estimate
from .evidence import LARGEST_ERROR

INDISTINGUISHABLE = "not distinguishable from the GP"
GUIDED = {"svi": 0, "svi+sweeps": 1}
"""The methods that only approximate, with the exact sweeps that each of their draws takes."""
_SUPPORTED = 3.0
"""In nats of evidence. A model that lies further below the best is twenty times less likely."""
_SLOPE_WIDTHS = 3
"""The slope is a claim about wide networks, so only the widest fits enter it."""
_WIDE = 2
"""The limit's theory is an expansion in rows over width. It begins to hold at this many times the
rows. A narrower network learns features of its own, and need not near its GP at all."""
_RANKED_DRAWS = 25
"""Of each chain. They give a median rank to a few percent."""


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
        effective_ranks: For each bond of an open chain with weights, how many of its directions
            the function uses: the exponential of its singular values' entropy, as a median.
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
    requests: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    """The methods that were asked for and led to this fit, `"auto"` among them."""
    effective_ranks: tuple[float, ...] | None = None
    log_densities: np.ndarray | None = dataclasses.field(default=None, repr=False)
    """Of the held-out rows, or without their targets, of each training row given the others."""

    @property
    def is_exact(self) -> bool:
        """Whether its method samples the finite network's true posterior."""
        return self.method not in GUIDED


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`: the GP's posterior, the finite fits, and the held-out rows.

    Attributes:
        predicted_slope: Of the log gap against the log width, for wide networks. It is None if a
            width was held fixed, since the gap then levels off.
        evidence: If it was asked for, each width's `log_evidence`. The GP's is under `math.inf`.
    """

    gp: Posterior
    fits: tuple[ComparedFit, ...]
    x_test: np.ndarray = dataclasses.field(repr=False)
    y_test: np.ndarray | None = dataclasses.field(repr=False)
    predicted_slope: float | None = None
    evidence: dict[float, Estimate] | None = None

    @property
    def best_width(self) -> float | None:
        """The width that gives unseen rows the highest density, or `math.inf` if the GP does.

        The rows are the held-out ones or, without their targets, each training row left out in
        turn. Only fits that converged are ranked, so it is None if the GP's did not, or no other
        did. The verdict gives the margin.
        """
        if (best := self._best_fit()) is None:
            return None
        return best.width if self.margin(best).value > 0 else math.inf

    @property
    def supported_widths(self) -> tuple[float, ...] | None:
        """Those whose evidence may lie within 3 nats of the best, allowing for two errors.

        The GP is `math.inf`. It is None if the evidence was not asked for.
        """
        if self.evidence is None:
            return None
        known = [value - 2 * error for value, error in self.evidence.values() if np.isfinite(error)]
        least = max(known, default=-math.inf) - _SUPPORTED
        return tuple(
            w for w, (value, error) in self.evidence.items() if not value + 2 * error < least
        )

    @property
    def gp_is_approximate(self) -> bool:
        """Whether the rows were too many for the exact GP."""
        return isinstance(self.gp, GPPosterior) and self.gp.is_approximate

    @property
    def slope(self) -> Estimate | None:
        """Of the log gap against the log width, with its Monte Carlo error.

        It is fitted to the three widest exact fits that converged, can be told from the GP, and are
        at least twice as wide as the training rows are many. It is None with fewer than two.
        """
        fits = self.fits_on_slope()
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

        def named(width: float | None) -> Any:
            return "inf" if width == math.inf else width

        def plain(value: Any) -> Any:
            return None if isinstance(value, float) and not np.isfinite(value) else value

        slope, error = self.slope or (None, None)
        limit = self.gp_figures
        return {
            "best_width": named(self.best_width),
            "gp": {name: limit[name] for name in ("rmse", "nll")},
            "gp_loo": {name: value for name, value in limit.items() if name.startswith("elpd")},
            "gp_is_approximate": self.gp_is_approximate,
            "fits": [{name: plain(getattr(fit, name)) for name in fields} for fit in self.fits],
            "slope": plain(slope),
            "slope_error": plain(error),
            "predicted_slope": self.predicted_slope,
            "evidence": self.evidence
            and [
                {"width": named(width), "value": plain(value), "error": plain(error)}
                for width, (value, error) in self.evidence.items()
            ],
            "supported_widths": self.evidence and list(map(named, self.supported_widths or ())),
        }

    def verdict(self) -> str:
        """What the figures mean, in plain words."""
        fits = self.main_series()
        sentences = [*self._describe_best(), *self._describe_evidence(), _describe_widest(fits[-1])]
        if len(fits) > 1:
            sentences.append(_describe_change(fits[0], fits[-1], self._first_wide))
        if slope := self.slope:
            first, *_, last = self.fits_on_slope()
            power = self.predicted_slope
            theory = f"; theory gives {power:g} for wide networks" if power else ""
            sentences.append(
                f"From width {first.width:,} to {last.width:,} the gap goes as the width to the "
                f"power {slope.value:.2f} ± {slope.error:.2f}{theory}."
            )
        if not fits[0].is_exact:
            sentences.append("SVI's own approximation error is part of these gaps.")
        if self.gp_is_approximate:
            sentences.append(
                f"With {len(self.gp.y):,} rows the GP is approximated, through inducing rows and "
                "blocks of neighbours, and that error is part of these figures."
            )
        failed = [f"{f.method} at width {f.width}" for f in self.fits if not f.converged]
        if failed := (["the GP"] if not self.gp.diagnostics.converged else []) + failed:
            listed = ", ".join(failed)
            sentences.append(f"These fits did not converge, so do not rely on them: {listed}.")
        else:
            sentences.append("Every fit passed its convergence checks.")
        return " ".join(sentences)

    @functools.cached_property
    def gp_figures(self) -> dict[str, Any]:
        return predictive_figures(self.gp, self.x_test, self.y_test)

    @property
    def _first_wide(self) -> int:
        return _WIDE * len(self.gp.y)

    def _best_fit(self) -> ComparedFit | None:
        """Among the finite ones."""
        scored = [fit for fit in self.fits if fit.converged and fit.log_densities is not None]
        if (
            not scored
            or not self.gp.diagnostics.converged
            or self.gp_figures["log_densities"] is None
        ):
            return None
        return max(scored, key=lambda fit: self.margin(fit).value)

    def margin(self, fit: ComparedFit) -> Estimate:
        """Of its log density over the GP's, for each row, with the standard error over rows."""
        gains = fit.log_densities - self.gp_figures["log_densities"]
        error = gains.std(ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else np.inf
        return Estimate(float(gains.mean()), float(error))

    def _describe_best(self) -> list[str]:
        if (fit := self._best_fit()) is None:
            return []
        margin, error = self.margin(fit)
        width = f"width {fit.width:,}"
        best, other = (width, "the GP") if margin > 0 else ("the GP", width)
        rows = "left-out" if self.y_test is None else "held-out"
        sentence = (
            f"{best[0].upper()}{best[1:]} predicts best: its log density of a {rows} row is "
            f"{abs(margin):#.2g} ± {error:.2g} above that of {other}"
        )
        errors = (fit.rmse, self.gp_figures["rmse"])[:: 1 if margin > 0 else -1]
        if errors[0] is not None and errors[1]:
            sentence += f", and its RMSE is {errors[0] / errors[1]:.2f} times as large"
        sentences = [f"{sentence}."]
        if not abs(margin) > 2 * error:
            sentences.append(
                "That is within two standard errors, so the rows cannot tell them apart."
            )
        elif self.y_test is None and (fit.elpd_loo_pareto_k or 0) > HIGHEST_PARETO_K:
            sentences.append(
                f"The figure of {width} may be too high, so hold rows out to check it."
            )
        if margin > 2 * error and fit.effective_ranks:
            low = min(fit.effective_ranks)
            high = max(fit.effective_ranks)
            sentences.append(f"Its bonds' effective ranks are {low:.1f} to {high:.1f}.")
        return sentences

    def _describe_evidence(self) -> list[str]:
        if self.evidence is None:
            return []
        evidence = self.evidence
        supported = self.supported_widths or ()
        unclear = [width for width in supported if not evidence[width].error <= LARGEST_ERROR]
        clear = [width for width in supported if width not in unclear]
        sentences = []
        if clear:
            best = max(clear, key=lambda width: evidence[width].value)
            value, error = evidence[best]
            sentence = f"The data support {_list_widths(clear)}"
            if len(clear) > 1:
                sentence += f", and most of all {_list_widths([best])}"
            sentences.append(f"{sentence}, whose log evidence is {value:.1f} ± {error:.1f}.")
        if unclear:
            sentences.append(
                f"For {_list_widths(unclear)} the evidence's bounds lie too far apart, so it "
                "cannot tell."
            )
        return sentences

    def series(self) -> list[list[ComparedFit]]:
        """The fits of each method that was asked for, narrowest first."""
        series: dict[str, list[ComparedFit]] = {}
        for fit in self.fits:
            for request in fit.requests or (fit.method,):
                series.setdefault(request, []).append(fit)
        distinct = dict.fromkeys(map(tuple, series.values()))
        return [sorted(fits, key=lambda fit: fit.width) for fits in distinct]

    def main_series(self) -> list[ComparedFit]:
        """The first that is exact, if any is."""
        return min(self.series(), key=lambda fits: not fits[0].is_exact)

    def fits_on_slope(self) -> list[ComparedFit]:
        usable = [f for f in self.main_series() if f.converged and f.distinguishable]
        wide = [fit for fit in usable if fit.is_exact and fit.width >= self._first_wide]
        return wide[-_SLOPE_WIDTHS:]


def predictive_figures(posterior: Posterior, x: np.ndarray, y: np.ndarray | None) -> dict[str, Any]:
    """`ComparedFit`'s figures of held-out rows, and of training rows that are left out in turn.

    The latter are None if the draws at every row are too many.
    """
    names = ("rmse", "nll", "elpd_loo", "elpd_loo_error", "elpd_loo_pareto_k", "log_densities")
    figures: dict[str, Any] = dict.fromkeys(names)
    latents = posterior.model.likelihood.latent_shape
    if np.prod(posterior.draws_shape + latents) * len(posterior.y) <= MAX_POINTWISE:
        terms, figures["elpd_loo_pareto_k"] = posterior.left_out_densities()
        figures["elpd_loo_error"] = float(np.sqrt(len(terms) * terms.var()))
        figures |= {"elpd_loo": float(terms.sum()), "log_densities": terms}
    if y is not None:
        prediction = posterior.predict(x)
        mean = prediction.mean
        terms = prediction.log_density(y)
        observed = y if mean.shape == y.shape else y[:, None] == np.arange(mean.shape[1])
        figures["rmse"] = float(np.sqrt(np.nanmean((mean - observed) ** 2)))
        figures |= {"nll": float(-terms.mean()), "log_densities": terms}
    return figures


def effective_ranks(posterior: Posterior) -> tuple[float, ...] | None:
    """Each bond's (Roy and Vetterli, 2007), if the posterior has an open chain's cores."""
    layout = posterior.model.layout(posterior.x.shape[1])
    if not isinstance(posterior, SampledPosterior) or layout is None or layout.is_ring:
        return None
    stride = -(-posterior.draws_shape[1] // _RANKED_DRAWS)
    draws = jax.tree.map(lambda values: values[:, ::stride], posterior.draws)
    spectra = dataclasses.replace(posterior, draws=draws).bond_spectra()
    entropies = (scipy.special.entr(s / s.sum(-1, keepdims=True)).sum(-1) for s in spectra)
    return tuple(float(np.exp(np.median(each))) for each in entropies)


def _list_widths(widths: list[float]) -> str:
    return " and ".join("the GP" if width == math.inf else f"width {width:,}" for width in widths)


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


def _describe_change(narrow: ComparedFit, wide: ComparedFit, first_wide: int) -> str:
    if not narrow.distinguishable:
        return f"At width {narrow.width:,} it is {INDISTINGUISHABLE}."
    change = narrow.mean_gap - wide.mean_gap
    if not abs(change) > 3 * np.hypot(narrow.mean_gap_error, wide.mean_gap_error):
        meaning = "the difference is within three Monte Carlo errors"
    elif wide.width < first_wide and wide.distinguishable:
        meaning = (
            f"it {'fell' if change > 0 else 'grew'}, but theory has the network near its GP only "
            f"from a width of about {first_wide:,}, twice the rows"
        )
    elif change > 0:
        meaning = "the network approaches its GP as it widens"
    else:
        meaning = "the gap grew" if wide.distinguishable else "the wider fit is too noisy to tell"
    return f"At width {narrow.width:,} the gap is {narrow.mean_gap:#.2g}: {meaning}."
