"""Whatever holds a user's rows, as a pandas frame."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ....models._checks import as_inputs, frame_names


def as_frame(x: Any, may_be_empty: bool = False) -> tuple[pd.DataFrame, bool]:
    """The frame, and whether its columns came with names by which they can be matched.

    Columns without are called `x0`, `x1` and so on. A masked value is missing, and a period
    is its first moment.
    """
    names = frame_names(x)
    if isinstance(x, pd.DataFrame):
        periods = [name for name, own in x.dtypes.items() if isinstance(own, pd.PeriodDtype)]
        frame = x.copy(deep=False) if periods else x
        for name in periods:
            frame[name] = x[name].dt.to_timestamp()
    elif isinstance(other := nw.from_native(x, eager_only=True, pass_through=True), nw.DataFrame):
        frame = pd.DataFrame({series.name: _as_pandas(series) for series in other.iter_columns()})
    else:
        array = x if isinstance(x, np.ndarray) else np.array(x, object)
        if array.ndim not in (1, 2) or 0 in array.shape[may_be_empty:]:
            as_inputs(array)  # It has the words for this.
        frame = pd.DataFrame(array, copy=False).infer_objects()
    if 0 in frame.shape[may_be_empty:]:
        raise ValueError(f"x has no {'columns' if len(frame) else 'rows'}: shape {frame.shape}.")
    if names == tuple(frame.columns.tolist()):  # A new index is slow beside one row's prediction.
        return frame.copy(deep=False), True
    return frame.set_axis(names or [f"x{i}" for i in range(frame.shape[1])], axis=1), bool(names)


def _as_pandas(series: Any) -> pd.Series:
    if series.dtype.is_numeric():
        return pd.Series(series.cast(nw.Float64).to_numpy())
    is_declared = series.dtype in (nw.Categorical, nw.Enum)
    return pd.Series(series.to_list(), dtype="category" if is_declared else None)
