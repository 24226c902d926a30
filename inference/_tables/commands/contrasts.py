"""The contrasts that a command's summary gives."""

import csv
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..explain.contrast import Contrast, find_column, read_values
from ..explain.explain import Explanation
from ..preparation.encoding import ColumnChoice

_MOST_LEVELS, _MOST_COLUMNS = 5, 4
"""Unless some are asked for, so many of the most important columns of so few levels have theirs."""


class Question(NamedTuple):
    """Each of the `values` against the last."""

    column: ColumnChoice
    values: np.ndarray

    @property
    def labels(self) -> list[Any]:
        if self.column.kind == "date":
            return [str(np.datetime64(int(value), "D")) for value in self.values]
        categories = self.column.categories
        return [categories[int(value)] if categories else float(value) for value in self.values]


class Answer(NamedTuple):
    column: str
    first: Any
    second: Any
    contrast: Contrast

    def summary(self) -> dict[str, Any]:
        figures = {name: np.array(own).tolist() for name, own in self.contrast._asdict().items()}
        return {"column": self.column, "first": self.first, "second": self.second} | figures


def read_questions(entries: Sequence[str], columns: Sequence[ColumnChoice]) -> list[Question]:
    """From `COLUMN=FIRST,SECOND`."""
    found = []
    for entry in entries:
        name, _, text = entry.partition("=")
        values = next(csv.reader([text], skipinitialspace=True), [])
        if len(values) != 2:
            raise ValueError(f"--contrast takes COLUMN=FIRST,SECOND, not {entry!r}.")
        column = find_column(columns, name)
        found.append(Question(column, read_values(column, values)))
    return found


def answer(explanation: Explanation, questions: Sequence[Question]) -> list[Answer]:
    found = []
    for question in questions or _usual_questions(explanation):
        *firsts, second = question.labels
        each = zip(firsts, explanation.contrasts(*question), strict=True)
        found += [Answer(question.column.name, first, second, own) for first, own in each]
    return found


def _usual_questions(explanation: Explanation) -> list[Question]:
    """Against the lowest number, or the commonest category."""
    used = [column for column in explanation.fitted.columns if column.sites]
    found = {}
    for column, cells in zip(used, explanation.fitted.x.T, strict=True):
        values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        if 2 <= len(values) <= _MOST_LEVELS and not column.is_group and column.kind != "date":
            place = counts.argmax() if column.categories else 0
            found[column.name] = Question(column, np.r_[np.delete(values, place), values[place]])
    return [found[name] for name in explanation.effects if name in found][:_MOST_COLUMNS]
