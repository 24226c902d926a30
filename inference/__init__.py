"""Fitting the networks and their limit GPs, and measuring one against the other."""

from ._check import Estimate, LimitCheck, WidthCheck, check_limit
from ._compare import ComparedFit, Comparison, compare
from ._correction import mean_correction
from ._diagnostics import ConvergenceWarning, Diagnostics
from ._fit import fit
from ._hidden_covariance import monte_carlo_covariance, taylor_covariance
from ._hyperparameters import fit_hyperparameters
from ._posterior import Posterior
from ._prediction import Prediction
from ._prior import sample_prior
from ._storage import load

__all__ = [
    "ComparedFit",
    "Comparison",
    "ConvergenceWarning",
    "Diagnostics",
    "Estimate",
    "LimitCheck",
    "Posterior",
    "Prediction",
    "WidthCheck",
    "check_limit",
    "compare",
    "fit",
    "fit_hyperparameters",
    "load",
    "mean_correction",
    "monte_carlo_covariance",
    "sample_prior",
    "taylor_covariance",
]
