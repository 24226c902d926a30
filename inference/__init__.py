"""Fitting the networks and their limit GPs, and measuring one against the other."""

from ._compare import ComparedFit, Comparison, compare
from ._diagnostics import ConvergenceWarning, Diagnostics
from ._fit import fit
from ._hyperparameters import fit_hyperparameters
from ._posterior import Posterior
from ._prediction import Prediction
from ._prior import sample_prior

__all__ = [
    "ComparedFit",
    "Comparison",
    "ConvergenceWarning",
    "Diagnostics",
    "Posterior",
    "Prediction",
    "compare",
    "fit",
    "fit_hyperparameters",
    "sample_prior",
]
