"""From a shard's keyed rows to what the chain reads, by the choices that the sample made."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ....models._likelihoods.forms import Rows
from ..._samplers.runner import Problem
from ..._samplers.shards.survey import KEY, LABEL, Survey, split
from ..finite.chain import Chain
from ..preparation.encoding import ColumnChoice, encode
from ..preparation.notes import ColumnNote, RowNote
from ..preparation.prepare import Prepared, Settings, prepare
from ..preparation.target import as_codes, classes_of, read_target
from ..preparation.weights import fitted_weights


class Reader(NamedTuple):
    """It is sent to the workers."""

    columns: tuple[ColumnChoice, ...]
    classes: tuple[str, ...] | None
    factors: np.ndarray
    """From a row's weight to the fitted one: for each class, or one for all rows."""

    def rows(self, keyed: pd.DataFrame) -> Rows:
        x, y, record = split(keyed)
        if self.classes:
            y = as_codes(y, len(y), self.classes)
        else:
            y = read_target(y, len(y), "normal").values
        weights = record.pop("weights", np.ones(len(y)))
        groups = y.clip(0, len(self.factors) - 1).astype(int)
        return Rows(encode(x, self.columns), y, weights * self.factors[groups], **record)

    def scored_rows(self, keyed: pd.DataFrame) -> Rows:
        """With their weights as they were given."""
        rows = self.rows(keyed)
        return rows._replace(weights=split(keyed)[2].get("weights", rows.weights))

    def problem(self, chain: Chain, keyed: pd.DataFrame) -> Problem:
        rows = self.rows(keyed)
        chain.fit.observed.likelihood.check_targets(rows.y, "The target")
        return chain.on(rows).problem


class Sample(NamedTuple):
    """The rows that choose the model."""

    keys: np.ndarray
    """By the rows' `places`."""
    table: Prepared
    reader: Reader

    @classmethod
    def of(cls, keyed: pd.DataFrame, survey: Survey, settings: Settings) -> Self:
        x, y, record = split(keyed)
        table = prepare(x.set_axis(keyed[LABEL]), y, settings, **record, num_rows=survey.num_rows)
        # Only the notes on its columns hold for all the rows.
        findings = [own for own in table.findings if own.kind in ColumnNote.__members__]
        if survey.num_skipped:
            findings.append(RowNote.NO_INFORMATION(count=survey.num_skipped))

        # Copies are not merged across shards, so the weights are scaled without that step.
        reader = Reader(table.columns, table.classes, np.ones(1))
        rows = reader.rows(keyed)
        classes = classes_of(rows, table.classes, settings)
        repeats = table.repeats and bool(np.ptp(rows.weights))
        if repeats:
            findings.append(RowNote.WHOLE_WEIGHTS(total=survey.weight))
        fitted, shifts = fitted_weights(rows.y, rows.weights, classes, repeats, settings)
        groups = rows.y.astype(int) if classes else np.zeros(len(fitted), int)
        factors = np.ones(len(classes or [None]))
        factors[groups] = fitted / rows.weights

        table = table._replace(findings=tuple(findings), named=survey.named, shifts=shifts)
        return cls(keyed[KEY].to_numpy(), table, reader._replace(factors=factors))
