"""`tngp compare FILE`: the model that `tngp fit` would build, at several widths beside its GP."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from ...data._table.reader import TrainingTable
from ...models import Gaussian
from .._limit.study import Architecture, Study, Units, fit_scales, standardised_study
from .._runtime.memory import require_gp_size
from .._samplers.gibbs.method import Gibbs
from .._samplers.runner import Execution
from . import pilot
from .encoding import encode_by_name, used_columns
from .pipeline import Settings, draft, tune
from .validation import choose_held_out

_HELD_OUT = 0.2


def table_study(table: TrainingTable, name: str, architecture: Architecture, seed: int) -> Study:
    """Hold out the rows that `tngp fit` would, and let its pipeline choose the features.

    A neural kernel makes its own features, so it reads standardised columns and indicators.
    """
    if len(table.y) < 5:
        raise ValueError(f"A comparison needs at least 5 complete rows, but got {len(table.y)}.")
    if np.ptp(table.y) == 0 or np.all(table.x.nunique() < 2):
        raise ValueError("The target and at least one other column must vary, but are constant.")
    held = choose_held_out(table.x, _HELD_OUT, seed)
    require_gp_size(int((~held).sum()), "Compare on a sample of the table.")
    if architecture.name == "neural-kernel":
        frame = pd.get_dummies(table.x, drop_first=True, dtype=float)
        frame = frame.loc[:, frame.nunique() > 1]
        x, units = frame.to_numpy(), Units(str(frame.columns[0]), target=table.target)
        arrays = (x[~held], table.y[~held], x[held], table.y[held])
        return standardised_study(name, architecture, units, *arrays)

    settings = Settings(bond_dim=2)  # The study sets the bond, so none is searched for.
    design = draft(table.x[~held], table.y[~held], settings)
    is_pure = architecture.name == "pure"

    def adapt(chain: Any) -> Any:
        """The pipeline's chain, with the boundary that was asked for, or as a hidden layer."""
        if is_pure:
            return dataclasses.replace(chain, boundary=architecture.boundary)
        arguments = {"feature_map": chain.feature_map, "likelihood": Gaussian(1.0)}
        return architecture.build(chain.num_sites, **arguments)

    def tuned(execution: Execution) -> Any:
        model = adapt(tune(design, settings, execution).model)
        return model if is_pure else fit_scales(design.problem._replace(model=model))

    architecture.build(1)  # Refuses a fixed width that this network does not have.
    return Study(
        name,
        design.problem._replace(model=adapt(design.model)),
        encode_by_name(table.x[held], design.columns),
        table.y[held] - design.shift,
        Units(used_columns(design.columns)[0].name, target=table.target, target_shift=design.shift),
        tuned,
        "Its features are those that `tngp fit` chooses. Fitted by marginal likelihood",
        Gibbs(pilot.start_sweeps) if is_pure else Gibbs(),
    )
