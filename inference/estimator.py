"""The regression pipeline as a scikit-learn estimator. It needs the extra `tngp[sklearn]`."""

import copy
import dataclasses
import numbers
import os
from concurrent.futures import Executor
from typing import Any, Self

import pandas as pd

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError('MPSRegressor needs scikit-learn: pip install ".[sklearn]".') from error

from ._samplers.fit import warn_unless_converged
from ._tabular.pipeline import Settings, fit_table, require_size

__all__ = ["MPSRegressor"]


class MPSRegressor(RegressorMixin, BaseEstimator):
    """Bayesian regression by an open matrix product state, with one site for each column.

    Whatever is left at None is chosen from the data. Inputs need no scaling, and a DataFrame's
    text and categorical columns become categorical sites.

    Args:
        bond_dim: The size of the bonds.
        num_features: One count, one for each column, or a dict by column name. A column gets at
            most as many as it has distinct values or knots.
        lengthscale: Likewise, in standard deviations of the warped column.
        noise_std: The noise, in the target's units. By default it is inferred.
        warp: Straighten skewed columns by a fitted logarithmic warp.
        num_chains: The number of Gibbs chains.
        num_warmup: The sweeps that each chain discards.
        num_samples: The sweeps that follow them.
        random_state: The seed.
        progress: Show progress bars on stderr.
        executor: A `concurrent.futures.Executor` that runs each chain as a task. Clones share
            it, and pickles leave it out.

    Attributes:
        posterior_: The fitted `Posterior`, which gives intervals, densities and draws.
        columns_: What was chosen for each column.
        bond_dim_: The size of the bonds.
        noise_std_: The posterior mean of the noise.
        diagnostics_: The convergence verdict.
    """

    def __init__(
        self,
        bond_dim: int | None = None,
        *,
        num_features: Any = None,
        lengthscale: Any = None,
        noise_std: float | None = None,
        warp: bool = True,
        num_chains: int = 4,
        num_warmup: int | None = None,
        num_samples: int | None = None,
        random_state: Any = 0,
        progress: bool = False,
        executor: Executor | None = None,
    ) -> None:
        self.bond_dim = bond_dim
        self.num_features = num_features
        self.lengthscale = lengthscale
        self.noise_std = noise_std
        self.warp = warp
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.random_state = random_state
        self.progress = progress
        self.executor = executor

    def fit(self, X: Any, y: Any) -> Self:
        """Tune and sample. If the chains did not converge, a `ConvergenceWarning` says why."""
        require_size(X)
        target = str(getattr(y, "name", None) or "y")
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, y, skip_check_array=True)  # pyright: ignore[reportArgumentType]
            y = column_or_1d(y, warn=True)
        else:
            X, y = validate_data(self, X, y, ensure_min_samples=2, ensure_all_finite=False)
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        settings = Settings(**{f.name: getattr(self, f.name) for f in dataclasses.fields(Settings)})
        posterior: Any = fit_table(
            X,
            y,
            settings,
            seed=int(seed),
            progress=self.progress,
            executor=self.executor,
            target=target,
        )
        self.posterior_, self.columns_ = posterior, posterior.columns
        self.bond_dim_, self.diagnostics_ = posterior.model.bond_dim, posterior.diagnostics
        self.noise_std_ = float(posterior.noise_std.mean())
        warn_unless_converged(posterior.diagnostics, "MPSRegressor")
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean `(rows,)` and, if asked, the standard deviation of a new observation."""
        check_is_fitted(self)
        if not (isinstance(X, pd.DataFrame) and self.posterior_._named):
            dtype: Any = None if any(column.categories for column in self.columns_) else "numeric"
            options = {"reset": False, "dtype": dtype, "ensure_all_finite": False}
            X = validate_data(self, X, **options)  # pyright: ignore[reportArgumentType]
        prediction = self.posterior_.predict(X)
        return (prediction.mean, prediction.observation_std) if return_std else prediction.mean

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `posterior_`, for `tngp predict` and `tngp.inference.load`."""
        check_is_fitted(self)
        self.posterior_.save(path)

    def __sklearn_clone__(self) -> Self:
        parameters: dict[str, Any] = self.get_params(deep=False) | {"executor": None}
        return type(self)(**copy.deepcopy(parameters)).set_params(executor=self.executor)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"executor": None}  # pyright: ignore
