"""Fitting the networks and their limit GPs, and measuring one against the other."""

from ._formats.loading import load
from ._limit.check import Estimate, LimitCheck, WidthCheck, check_limit
from ._limit.compare import compare
from ._limit.comparison import ComparedFit, Comparison
from ._limit.correction import mean_correction
from ._limit.evidence import log_evidence
from ._limit.hidden_covariance import monte_carlo_covariance, taylor_covariance
from ._limit.hyperparameters import fit_hyperparameters
from ._posterior.base import Posterior
from ._posterior.diagnostics import ConvergenceWarning, Diagnostics
from ._posterior.prediction import Prediction
from ._posterior.prior import sample_prior
from ._posterior.prior_predictive import prior_predictive
from ._samplers.fit import fit
from ._tables.explain.explain import Explanation, explain
from ._tables.scores.scores import evaluate
from ._tables.suggest.suggest import suggest

__all__ = [
    "ComparedFit",
    "Comparison",
    "ConvergenceWarning",
    "Diagnostics",
    "Estimate",
    "Explanation",
    "LimitCheck",
    "Posterior",
    "Prediction",
    "WidthCheck",
    "check_limit",
    "compare",
    "evaluate",
    "explain",
    "fit",
    "fit_hyperparameters",
    "load",
    "log_evidence",
    "mean_correction",
    "monte_carlo_covariance",
    "prior_predictive",
    "sample_prior",
    "suggest",
    "taylor_covariance",
]
