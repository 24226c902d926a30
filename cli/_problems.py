"""The data and the model that `tngp compare` sets up, from a toy set or from a table."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from .. import data
from ..data._scaling import Scaling, hold_out
from ..data._table.reader import TrainingTable
from ..inference import fit_hyperparameters
from ..models import Gaussian, RBFFeatures
from ..plots._comparison import Units
from ._common import Architecture, build_model, note

_MOST_TUNING_ROWS = 1000
_TOY_SETTINGS: dict[str, dict[str, Any]] = {
    "pure": {"amplitude": 1.5},
    "neural-kernel": {"weight_std": 3.0, "bias_std": 1.5},
    "hidden": {"amplitude": 3.0, "output_bias_std": 0.5},
}


@dataclasses.dataclass(frozen=True)
class Problem:
    name: str
    model: Any
    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    units: Units
    needs_tuning: bool

    def tuned_model(self) -> Any:
        if not self.needs_tuning:
            return self.model
        rows = np.random.default_rng(0).permutation(len(self.x))[:_MOST_TUNING_ROWS]
        note(f"Fitting the kernel's hyperparameters on {len(rows):,} rows.")
        return fit_hyperparameters(self.model, self.x[rows], self.y[rows])

    def describe(self, model: Any) -> str:
        scales = ", ".join(f"{name} {getattr(model, name):.3g}" for name in model._scales)
        lengthscales = getattr(getattr(model, "feature_map", None), "lengthscale", None)
        if lengthscales:
            listed = ", ".join(f"{value:.3g}" for value in lengthscales)
            scales += f", RBF lengthscales {listed} (in each column's standard deviations)"
        origin = "Fitted by marginal likelihood" if self.needs_tuning else "Fixed"
        return (
            f"{self.name}: {len(self.x):,} training and {len(self.x_test):,} held-out rows. "
            f"{type(model).__name__} with {model.num_sites} sites, {model.boundary} boundary. "
            f"{origin}: {scales}, noise {model.likelihood.std:.3g}."
        )


def from_toy(toy: str, architecture: Architecture, boundary: str) -> Problem:
    def build(num_sites: int, noise_std: float) -> Any:
        settings = _TOY_SETTINGS[architecture] | {"likelihood": Gaussian(noise_std)}
        return build_model(architecture, num_sites, boundary=boundary, **settings)

    makers = {
        "curve": data.curve,
        "gap": data.curve_with_gap,
        "surface": data.surface,
        "friedman": data.friedman,
        "gp": lambda: data.gp_draw(build(3, 0.1).limit_kernel(), 16),
    }
    rows, name = makers[toy](), f"The toy set '{toy}'"
    if rows.x.shape[1] > 1:
        arrays = (rows.x, rows.y, rows.x_test, rows.y_test)
        return _scaled(name, architecture, boundary, Units(), *arrays)
    model = build(3, rows.noise_std)
    return Problem(name, model, rows.x, rows.y, rows.x_test, rows.y_test, Units(), False)


def from_table(
    table: TrainingTable, name: str, architecture: Architecture, boundary: str, seed: int
) -> Problem:
    """Hold out a fifth of the rows. Categories become indicator columns."""
    if len(table.y) < 5:
        raise ValueError(f"A comparison needs at least 5 complete rows, but got {len(table.y)}.")
    frame = pd.get_dummies(table.x, drop_first=True, dtype=float)
    frame = frame.loc[:, frame.nunique() > 1]
    if frame.shape[1] == 0 or np.ptp(table.y) == 0:
        raise ValueError("The target and at least one other column must vary, but are constant.")
    x, (train, test) = frame.to_numpy(), hold_out(len(table.y), seed)
    units = Units(column=str(frame.columns[0]), target=table.target)
    arrays = (x[train], table.y[train], x[test], table.y[test])
    return _scaled(name, architecture, boundary, units, *arrays)


def _scaled(
    name: str, architecture: Architecture, boundary: str, units: Units, *arrays: np.ndarray
) -> Problem:
    """Standardise the columns. The target is only centred, so that results are in its units."""
    x, y, x_test, y_test = arrays
    scaling, shift = Scaling.standardising(x), float(y.mean())
    x, x_test = scaling.apply(x), scaling.apply(x_test)
    if architecture == "neural-kernel":
        model = build_model(architecture, 3, boundary=boundary)
    else:
        both = np.concatenate([x, x_test])
        bounds = both.min(0) - 0.01, both.max(0) + 0.01
        features = RBFFeatures((bounds[1] - bounds[0]) / 2, bounds)
        model = build_model(architecture, x.shape[1], boundary=boundary, feature_map=features)
    model = dataclasses.replace(model, likelihood=Gaussian(1.0))
    units = units._replace(
        column_shift=scaling.shift[0], column_scale=scaling.scale[0], target_shift=shift
    )
    return Problem(name, model, x, y - shift, x_test, y_test - shift, units, True)
