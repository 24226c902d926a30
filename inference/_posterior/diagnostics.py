"""Convergence, judged on function values, the noise and the log-likelihood, never on cores."""

import dataclasses
from typing import Any, Self

import numpy as np

from .findings import Failure, Finding
from .mixing import rhat_and_ess, tail_ess

HIGHEST_RHAT = 1.05
LOWEST_ESS = 100
MOST_DIVERGENT = 0.01
"""These three are looser than Stan's, as docs/inference.md shows, so that short runs can pass."""
HIGHEST_PARETO_K = 0.7
"""Above this, importance ratios are too heavy-tailed to trust (Yao and others, 2018)."""
HIGHEST_DRIFT = 0.25
"""In posterior standard deviations: the error of the mean that SVI is meant to stay within."""
STEADY = 0.1
"""A rerun that moves a prediction by this share of its std changes an interval's cover by 0.2%."""
_ELBO_TOLERANCE = 0.005
"""In nats for each row, on minibatches. That much moves a prediction by a tenth of its std."""
_MIN_DRAWS = 8
"""Each half of a split chain needs a few draws to have a variance and an autocorrelation."""


class ConvergenceWarning(UserWarning):
    """A fit did not converge, so its predictions may be off."""


@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """How a fit went. What does not apply to its method is None.

    Attributes:
        findings: Each check that failed, with its kind and figures. `problems` has their words.
        rhat: The largest rank-normalised split R-hat, over the function at up to 256 training
            rows, the noise and the log-likelihood.
        ess: The smallest bulk effective sample size over the same quantities.
        divergences: The number of divergent transitions among the kept draws.
        core_norm_rhat: The R-hat of each core's norm. It shows slow directions, and does not
            enter the verdict.
        core_norm_ess: The bulk effective sample size of each core's norm.
        elbo: SVI's estimate of the evidence lower bound at each step.
        thinning: One draw in this many was kept.
        tail_ess: The smallest effective sample size of the 5% and 95% quantiles.
        pareto_k: For SVI, the tail shape of the ratios of the posterior to the guide.
        monte_carlo_error: How far a rerun would move a prediction, over its standard deviation: a
            root mean square over the training rows, from the spread between chains.
        unchecked: One phrase for each thing that `converged` does not vouch for, because the
            method could not check it.
    """

    findings: tuple[Finding, ...] = ()
    rhat: float | None = None
    ess: float | None = None
    divergences: int | None = None
    core_norm_rhat: np.ndarray | None = dataclasses.field(default=None, repr=False)
    core_norm_ess: np.ndarray | None = dataclasses.field(default=None, repr=False)
    elbo: np.ndarray | None = dataclasses.field(default=None, repr=False)
    thinning: int = 1
    tail_ess: float | None = None
    pareto_k: float | None = None
    monte_carlo_error: float | None = None
    unchecked: tuple[str, ...] = ()

    @property
    def converged(self) -> bool:
        """Whether every check passed."""
        return not self.findings

    @property
    def problems(self) -> tuple[str, ...]:
        """One phrase for each check that failed."""
        return tuple(finding.words for finding in self.findings)

    @property
    def elbo_has_settled(self) -> bool:
        return not self.failed(Failure.FEW_STEPS, Failure.ELBO_MOVING)

    def failed(self, *kinds: Failure) -> bool:
        """Whether any of these checks did."""
        return any(kind.is_among(self.findings) for kind in kinds)

    def with_findings(self, *findings: Finding) -> Self:
        return dataclasses.replace(self, findings=self.findings + findings)


def diagnose_chains(values: np.ndarray, divergences: int | None) -> Diagnostics:
    """The verdict on `values`, `(chains, draws, quantities)`."""
    if values.shape[1] < _MIN_DRAWS:
        return Diagnostics((Failure.FEW_DRAWS(count=values.shape[1]),), divergences=divergences)
    varying = np.ptp(values, axis=(0, 1)) != 0  # A row whose features vanish is always 0.
    values = values[..., varying] if varying.any() else values
    rhat, ess = rhat_and_ess(values)
    worst = float(rhat.max()), float(ess.min()), float(tail_ess(values).min())
    return _verdict(*worst, divergences, values[..., 0].size)


def diagnose_also(diagnostics: Diagnostics, values: np.ndarray) -> Diagnostics:
    """A verdict on chains, with more quantities taken into it."""
    more: Any = diagnose_chains(values, None)
    if more.rhat is None or np.isnan(more.rhat):  # Too few draws, or constants.
        return diagnostics
    old: Any = diagnostics
    worst = max(old.rhat, more.rhat), min(old.ess, more.ess), min(old.tail_ess, more.tail_ess)
    both = _verdict(*worst, old.divergences, values[..., 0].size)
    again = {finding.kind for finding in both.findings}
    others = tuple(finding for finding in old.findings if finding.kind not in again)
    return dataclasses.replace(
        old, findings=both.findings + others, rhat=both.rhat, ess=both.ess, tail_ess=both.tail_ess
    )


def _verdict(
    rhat: float, ess: float, tail: float, divergences: int | None, num_draws: int
) -> Diagnostics:
    findings = []
    if not rhat <= HIGHEST_RHAT:
        findings.append(Failure.HIGH_RHAT(value=rhat, limit=HIGHEST_RHAT))
    if not ess >= LOWEST_ESS:
        findings.append(Failure.LOW_ESS(value=ess, limit=LOWEST_ESS))
    if not tail >= LOWEST_ESS:
        findings.append(Failure.LOW_TAIL_ESS(value=tail, limit=LOWEST_ESS))
    if divergences and divergences > MOST_DIVERGENT * num_draws:
        findings.append(Failure.DIVERGENCES(count=divergences, total=num_draws))
    return Diagnostics(tuple(findings), rhat, ess, divergences, tail_ess=tail)


def rerun_error(predictions: np.ndarray, variances: np.ndarray) -> float:
    """`monte_carlo_error`, from each draw's predictions `(chains, draws, ...)` and their variances.

    Two runs differ by the root of two standard errors. A lone chain's halves are compared.
    """
    halves = np.array_split(predictions[0], min(2, predictions.shape[1]))
    means = np.array([draws.mean(0) for draws in (predictions if len(predictions) > 1 else halves)])
    if len(means) < 2:
        return np.nan
    return float(np.sqrt(2 * np.mean(means.var(0, ddof=1) / len(means) / (variances + 1e-300))))


def diagnose_elbo(elbo: np.ndarray, tolerance: float = 1.0, num_parts: int = 4) -> Diagnostics:
    """The ELBO has settled if its last two parts agree, and are precise enough to tell."""
    earlier, later = np.array_split(elbo, num_parts)[-2:]
    if len(later) < 25:
        return Diagnostics((Failure.FEW_STEPS(count=len(elbo)),), elbo=elbo)
    gain = later.mean() - earlier.mean()
    error = np.sqrt(np.mean(np.diff(later) ** 2) / len(later))  # Differences remove the trend.
    if abs(gain) <= tolerance + 3 * error and error <= 5 * tolerance:
        return Diagnostics(elbo=elbo)
    return Diagnostics((Failure.ELBO_MOVING(gain=gain, error=error, count=len(later)),), elbo=elbo)


def diagnose_guide(elbo: np.ndarray, pareto_k: float, drift: float | None) -> Diagnostics:
    """SVI's verdict: the optimiser must be done, and the draws must be near the posterior.

    The `drift` is how far exact steps move their mean. It is None only for draws from a guide
    alone, whose `pareto_k` has already failed it.
    """
    findings = list(diagnose_elbo(elbo).findings)
    if drift is None and not pareto_k <= HIGHEST_PARETO_K:
        findings.append(Failure.FAR_GUIDE(value=pareto_k, limit=HIGHEST_PARETO_K))
    return Diagnostics((*findings, *_diagnose_drift(drift)), elbo=elbo, pareto_k=pareto_k)


def diagnose_minibatches(
    elbo: np.ndarray, num_rows: int, error: float | None, drift: float | None
) -> Diagnostics:
    """The optimiser must be done, and independent guides must predict alike, by their `error`."""
    tolerance = max(1, _ELBO_TOLERANCE * num_rows)
    findings = [*diagnose_elbo(elbo, tolerance, 8).findings, *_diagnose_drift(drift)]
    unchecked = []
    if drift is None:
        unchecked.append("how near the guides are to the exact posterior")
    if error is None:
        unchecked.append("whether a second guide would predict alike")
    elif not error <= STEADY:
        findings.append(Failure.GUIDES_DISAGREE(value=error, limit=STEADY))
    return Diagnostics(
        tuple(findings), elbo=elbo, monte_carlo_error=error, unchecked=tuple(unchecked)
    )


def _diagnose_drift(drift: float | None) -> list[Finding]:
    if drift is None or drift <= HIGHEST_DRIFT:
        return []
    return [Failure.DRIFT(value=drift, limit=HIGHEST_DRIFT)]
