"""Findings as data. Code decides by a finding's kind, and its words are made here alone."""

import enum
from collections.abc import Iterable
from typing import Any, NamedTuple


class Finding(NamedTuple):
    """A problem or a note."""

    kind: str
    figures: dict[str, Any]
    words: str
    """As they were when it was found, which a saved fit keeps."""


class Kind(enum.Enum):
    """Base of the kinds of findings. Each one's value is its wording."""

    def __call__(self, **figures: Any) -> Finding:
        return Finding(self.name, figures, self.value.format(**figures))

    def is_among(self, findings: Iterable[Finding]) -> bool:
        return any(finding.kind == self.name for finding in findings)


class Failure(Kind):
    """The checks of convergence that a fit can fail."""

    FEW_DRAWS = "{count} draws a chain are too few to judge convergence"
    HIGH_RHAT = "R-hat is {value:.3f}, above {limit}"
    LOW_ESS = "the effective sample size is {value:.0f}, below {limit}"
    LOW_TAIL_ESS = "the tails' effective sample size is {value:.0f}, below {limit}"
    DIVERGENCES = "{count} of {total} transitions diverged"
    EXPLAINS_NOTHING = "the fit explains nothing: its mean is about the same at every row"
    JITTER = (
        "the noise is too small against the prior for the random kernel's jitter ({noise:.2g} "
        "against a standard deviation of up to {prior:.2g})"
    )
    FEW_STEPS = "{count} steps are too few to judge the ELBO"
    ELBO_MOVING = (
        "the ELBO has not settled: it changed by {gain:.3g} ± {error:.2g} in its last {count:,} "
        "steps"
    )
    FAR_GUIDE = "the guide is far from the posterior: Pareto k is {value:.2f}, above {limit}"
    GUIDES_DISAGREE = (
        "the guides disagree: a rerun would move a prediction by {value:.2f} of its standard "
        "deviation, above {limit}"
    )
    DRIFT = (
        "the draws are far from the posterior: exact steps move their mean by {value:.2f} "
        "standard deviations, above {limit}"
    )
    EP_MOVING = "expectation propagation still moved by {change:.2f} standard deviations"
    SEARCH = "the kernel's search {outcome}"
    UNSTEADY_AVERAGE = "the average over kernels is not yet steady"
