"""What the commands need of a stored model, to predict or score a file's rows."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....data._table.columns import listing, row_listing
from ....data._table.labels import label, match_loosely
from ....data._table.output import InputTable
from ....data._table.reader import Reading, Wanted, read_inputs
from ..._posterior.base import Posterior
from ..posterior import TablePosterior
from ..preparation.encoding import ColumnChoice, cells_of, encode, encode_column
from ..preparation.target import read_target
from ..scores.predicted import scored_classes
from ..scores.scores import as_rows, score_rows
from ..scores.validation import Scored
from .record import RecordColumns


def as_table_posterior(posterior: Posterior, path: str | os.PathLike[str]) -> TablePosterior:
    if not isinstance(posterior, TablePosterior):
        raise ValueError(
            f"{os.fspath(path)!r} does not know a table's columns. Use a file from `tngp fit` or "
            "an estimator, or open this one with tngp.inference.load."
        )
    return posterior


def wanted_columns(
    columns: Sequence[ColumnChoice], exposure: str | None = None
) -> dict[str, Wanted]:
    """How to read each column. One that was constant is only checked, if it is there."""
    return {
        column.name: Wanted(
            column.kind,
            column.categories or (),
            column.date_order,
            bool(column.sites) and not column.is_group,
        )
        for column in columns
        if column.kind not in ("identifier", "empty")
    } | ({exposure: Wanted("number")} if exposure else {})


def warnings_for(posterior: TablePosterior, table: InputTable) -> list[str]:
    """A sentence for each way in which the rows are unlike the training rows."""

    def rows(mask: np.ndarray) -> str:
        return f"{mask.sum():,} of {len(mask):,} rows ({row_listing(table.lines[mask].tolist())})"

    found = [
        f"Warning: in {rows(u.rows)}, {u.column.name!r} {u.problem}"
        for u in posterior.find_unusual(table.x)
    ]
    for column in (column for column in posterior.columns if column.is_group):
        codes = encode_column(cells_of(table.x, column), column)
        if (is_new := codes >= len(column.categories or ())).any():
            found.append(
                f"In {rows(is_new)}, the prediction is for a new group of {column.name!r}."
            )
    inputs = [column.name for column in posterior.used_columns if not column.is_group]
    missing = np.asarray(table.x[inputs].isna().any(axis=1))
    if missing.any():
        found.append(f"A value is missing in {rows(missing)}, which widens the band.")
    return found


def exposure_column(posterior: TablePosterior, named: str | None) -> str | None:
    """The one that `tngp predict` reads."""
    if posterior.record.exposure is None:
        if named:
            raise ValueError(
                "This model was fitted without an exposure, so it takes no --exposure."
            )
        return None
    if not (name := named or posterior.table.exposure):
        raise ValueError("This model was fitted with an exposure. Name its column with --exposure.")
    return name


class Request(NamedTuple):
    """What `tngp predict` is asked for."""

    level: float = 0.9
    noise_free: bool = False
    above: Sequence[float] = ()
    exposure: str | None = None

    def check(self, posterior: TablePosterior) -> None:
        if posterior.classes and self.noise_free:
            raise ValueError(
                "--noise-free needs a numeric target. A class's probability has no noise."
            )
        if self.above and (posterior.classes or not np.isfinite(self.above).all()):
            raise ValueError("--above takes a finite number, and needs a numeric target.")


def predict_rows(
    posterior: TablePosterior, table: InputTable, request: Request
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The columns that `tngp predict` adds, and any caveat."""
    columns = RecordColumns(exposure=request.exposure)
    exposure = None
    if request.exposure:
        exposure = columns.split(table.x.set_axis(table.lines))[1]["exposure"]
    prediction = posterior.predict_with_exposure(encode(table.x, posterior.columns), exposure)
    if classes := posterior.classes:
        probabilities = prediction.probabilities
        likeliest = np.array(classes, object)[probabilities.argmax(1)]
        return {"prediction": likeliest} | {
            f"p_{c}": p for c, p in zip(classes, probabilities.T, strict=True)
        }, []
    figures = prediction.summarise(request.level, request.noise_free)
    added: dict[str, np.ndarray] = dict(
        zip(("mean", "std", "lower", "upper"), figures, strict=True)
    )
    if posterior.record.censored is not None:
        added["median"] = prediction.quantile(0.5)
    notes = []
    if posterior.mean_end is not None:
        ends = posterior.mean_end * (1.0 if exposure is None else np.asarray(exposure))
        added["lower"] = np.minimum(added["lower"], ends)
        added |= {
            name: np.where(added[name] > ends, np.inf, added[name]) for name in ("upper", "median")
        }
        notes.append(
            f"Follow-up ends at {posterior.mean_end:.4g}. The mean and std count only up to there, "
            "and a median or an upper bound beyond it is written as inf."
        )
        if max(request.above, default=-np.inf) > np.min(ends):
            notes.append("Warning: --above goes beyond follow-up, where no row shows the chance.")
    added |= {f"p_above_{label(end)}": 1 - prediction.cdf(end) for end in request.above}
    if caveat := posterior.follow_up_caveat(prediction, exposure):
        notes.append(f"Warning: {caveat}")
    return added, notes


def shapley_columns(explanation: Any, frame: Any) -> dict[str, np.ndarray]:
    """The columns that `tngp explain` adds. For several classes, each class has its own."""
    used = [column for column in explanation.fitted.columns if column.sites]
    values = explanation.shapley_encoded(
        np.stack([encode_column(cells_of(frame, c), c) for c in used], 1)
    )
    values = values.reshape(*values.shape[:2], -1)
    added = {}
    suffixes = [f"_{label}" for label in explanation.classes] if explanation.classes else [""]
    for suffix, baseline, own in zip(
        suffixes, np.ravel(explanation.baseline), values.T, strict=True
    ):
        added[f"baseline{suffix}"] = np.full(len(frame), baseline)
        added |= {
            f"shapley_{name}{suffix}": v for name, v in zip(explanation.columns, own, strict=True)
        }
    return added


def read_test(
    path: os.PathLike[str],
    columns: Sequence[ColumnChoice],
    y: Any,
    target: str,
    likelihood: str,
    reading: Reading,
    recorded: RecordColumns,
) -> tuple[InputTable, dict[str, Any]]:
    """Read `--test` as the training table was read, so that a mistake shows before the fit."""
    classes = read_target(y, len(y), likelihood).classes
    wanted = wanted_columns(columns) | {
        target: Wanted("category" if classes else "number", classes or ())
    }
    for option, name in recorded._asdict().items():
        kind = "category" if option in ("censored", "event") else "number"
        wanted |= {name: Wanted(kind, required=option != "weight")} if name else {}
    table = read_inputs(path, wanted, reading, echo=False)
    if recorded.weight not in table.x:
        recorded = recorded._replace(weight=None)
    is_free = not classes and likelihood == "auto" and not any(recorded)
    is_binary = is_free and np.ptp(y) and np.isin(y, (0, 1)).all()
    y = table.x[target]
    classes = ("0", "1") if is_binary else classes
    if y.isna().all():
        raise ValueError(f"--test has no row with a value of {target!r}.")
    if classes and (unknown := (match_loosely(y.dropna().tolist(), classes) < 0)).any():
        raise ValueError(
            f"Row {table.lines[y.notna()][unknown][0]} of --test has the class "
            f"{y.dropna()[unknown].tolist()[0]!r}, and the training rows have only "
            f"{listing(classes)}."
        )
    frame = table.x.set_axis(table.lines).dropna(subset=[target])
    frame, record = recorded.split(frame, frame[target].to_numpy())
    return dataclasses.replace(table, x=frame), record


def score_test(posterior: TablePosterior, table: InputTable, record: dict[str, Any]) -> Scored:
    y = table.x[posterior.target].to_numpy()
    y = posterior.read_targets(y, len(y)) if scored_classes(posterior) else y
    rows = as_rows(encode(table.x, posterior.columns), y, record)
    return Scored(score_rows(posterior, rows), "test rows")
