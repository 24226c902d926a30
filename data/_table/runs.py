"""A sheet of experiments, and rows that are written to be appended to it."""

import codecs
import csv
import dataclasses
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from . import values
from .columns import Column, NoRows, Reading, Source, is_unnamed, locate, name_key
from .figures import find_figures
from .files import is_text, open_table
from .labels import label
from .output import escape_formula, unescape_formula
from .reader import Wanted, claim_labels, parse_columns

FAILURES = ("failed", "fail", "failure", "error", "crashed")


class Sheet(NamedTuple):
    """The runs' inputs `x` under their row numbers, their results `y`, and the file's layout."""

    x: pd.DataFrame
    y: pd.DataFrame
    """NaN for a result that is lacking, and infinite for one that failed."""
    header: list[str]
    notes: list[str]
    signs: dict[str, str]
    """The percent or currency sign of each column that has one."""
    delimiter: str = ","
    mark: str | None = None
    """The decimal mark, if it was stated, or if the cells or the format show it."""
    content: bytes | None = None
    """Of a text file, as it was read."""
    encoding: str = "utf-8"

    @classmethod
    def blank(cls, factors: Sequence[str], results: Sequence[str], reading: Reading) -> "Sheet":
        """For a file that has not even a header."""
        x, y = (pd.DataFrame(columns=pd.Index(own), dtype=float) for own in (factors, results))
        delimiter = ";" if reading.decimal == "," else ","
        layout = (delimiter, reading.decimal or ".", b"", reading.encoding or "utf-8")
        return cls(x, y, [*factors, *results], [], {}, *layout)


def read_runs(
    path: Path,
    targets: Sequence[str],
    reading: Reading,
    categorical: Sequence[str],
    ignore: Sequence[str],
    listed: Sequence[str] = (),
) -> Sheet:
    """It may have no rows yet. Any of the `listed` columns that it has are categories too."""
    with open_table(path, targets, reading._replace(takes_picks=True)) as source:
        content = path.read_bytes() if is_text(path) else None
        names = [unescape_formula(name) for name in source.names]
        goals = locate(names, targets, "for a result")
        figures = find_figures(names)
        left_out = [*goals, *locate(names, ignore, "for --ignore"), *source.labels]
        inputs = [
            i
            for i, name in enumerate(names)
            if i not in left_out and not is_unnamed(name) and name not in figures
        ]
        if not inputs:
            raise ValueError("The table needs an input column beside the target.")
        forced = locate(names, categorical, "for --categorical")
        forced += [i for i in inputs if name_key(names[i]) in map(name_key, listed)]
        frame = _read_frame(source, inputs, forced, reading, goals)
    signs = {unescape_formula(name): sign for name, sign in frame.attrs.get("signs", {}).items()}
    frame = frame.rename(columns=unescape_formula)
    return Sheet(
        x=frame.iloc[:, : len(inputs)],
        y=frame.iloc[:, len(inputs) :],
        header=names,
        notes=source.notes,
        signs=signs,
        delimiter=source.delimiter,
        mark=frame.attrs.get("decimal") or reading.decimal or source.usual_mark,
        content=content,
        encoding=reading.encoding or "utf-8",
    )


def read_numbers(cells: Sequence[str], sheet: Sheet) -> tuple[np.ndarray, str] | None:
    """Numbers as a column of this sheet would give them, and their sign. None if they are text."""
    texts = np.array([cell.strip() for cell in cells], "T")
    column = Column(name="", lines=np.arange(len(cells)), spell=lambda: texts)
    bare = values.strip_sign(column, values.classify_cells(column))
    if np.isin(bare.kinds, (values.TEXT, values.MISSING)).any():
        return None
    mark = values.prove_mark([bare.kinds])  # A flag's 0.5 means that beside a sheet's 0,5 too.
    try:
        plain = values.respell_numbers(bare.column, bare.kinds, values.Marks(mark or sheet.mark))
    except ValueError:
        raise ValueError(
            f"{', '.join(map(repr, cells))} could be read in two ways. Write the numbers without "
            "thousands separators, and name the decimal mark with --decimal."
        ) from None
    return values.to_floats(plain, bare.kinds) / (100 if bare.sign == "%" else 1), bare.sign


def read_candidates(
    path: Path, sheet: Sheet, reading: Reading, categorical: Sequence[str]
) -> pd.DataFrame:
    """Those of the runs' columns that the file has, under the runs' names."""
    with open_table(path, list(sheet.x), reading) as source:
        keys = {*map(name_key, source.names)}
        there = [name for name in sheet.x if name_key(name) in keys] or list(sheet.x)
        inputs = locate(source.names, there, "that the runs have")
        are_labels = {*map(name_key, [*categorical, *sheet.x.select_dtypes("category")])}
        forced = [i for i, name in zip(inputs, there, strict=True) if name_key(name) in are_labels]
        return _read_frame(source, inputs, forced, reading).set_axis(there, axis=1)


def _read_frame(
    source: Source,
    inputs: list[int],
    forced: list[int],
    reading: Reading,
    goals: Sequence[int] = (),
) -> pd.DataFrame:
    """The `inputs`, of which the `forced` are categories, and then the results."""
    kept = [*inputs, *goals]
    try:
        columns = source.read(kept)
    except NoRows:
        return pd.DataFrame(columns=pd.Index([source.names[i] for i in kept]), dtype=float)
    remedies = {i: f" Or use --categorical or --ignore {source.names[i]!r}." for i in inputs}
    failed = {}
    for goal in goals:
        remedies[goal] = " Leave a run under way empty, and write 'failed' for one that failed."
        target = columns[goal]
        failed[target.name] = np.isin(np.strings.lower(target.cells), FAILURES)
        target = target.respell(np.where(failed[target.name], "", target.cells))
        columns[goal] = dataclasses.replace(target, is_declared=False)

    kinds = {i: values.classify_cells(columns[i]) for i in kept}
    wanted = {}
    for i in kept:
        if i in goals:
            kind = "number"
        elif i in forced or is_remark(source.names[i]):
            kind = "category"
        else:
            kind = values.classify_column(columns[i], kinds[i])
        categories = claim_labels(columns[i], kinds[i], i in forced, source.notes)
        wanted[i] = Wanted(kind=kind, categories=categories)
    frame = parse_columns(columns, kinds, wanted, reading, source, remedies)
    for name, rows in failed.items():
        frame.loc[rows, name] = np.inf
    return frame.set_axis(pd.Index(columns[kept[0]].lines))


def is_remark(name: str) -> bool:
    """Whether a column's name says that it holds free text."""
    return bool(re.fullmatch(r"(?i)notes?|comments?|remarks?|observations?", name))


def picks_text(sheet: Sheet, picks: pd.DataFrame, with_figures: bool, with_header: bool) -> str:
    """In the sheet's own columns, separator, decimal mark, signs and line ends.

    If its last line has no end, that comes first.
    """
    figures = find_figures(list(picks))
    names = [
        *sheet.header,
        *(n for n in picks if with_figures and n in figures and n not in sheet.header),
    ]
    mark = sheet.mark or ("," if sheet.delimiter == ";" else ".")

    def spell(name: str, value: Any) -> str:
        if pd.isna(value):
            return ""
        if not isinstance(value, float | int) or isinstance(value, bool):
            return escape_formula(label(value))
        sign = sheet.signs.get(name, "")
        text = f"{value * (100 if sign == '%' else 1):.{6 if name in figures else 15}g}"
        if sheet.delimiter != "," and values.classify_cell(text) == values.DOT_3:
            text += "0"  # Beside the other mark, three decimals would pass for thousands.
        return text.replace(".", mark) + sign

    before = (sheet.content or b"").decode(sheet.encoding)
    line_end = re.search(r"\r\n|\r|\n|$", before)[0] or "\n"  # pyright: ignore
    stream = io.StringIO(newline="")
    stream.write(line_end if before and not before.endswith(("\r", "\n")) else "")
    writer = csv.writer(stream, delimiter=sheet.delimiter, lineterminator=line_end)
    if with_header or sheet.content == b"":
        writer.writerow(map(escape_formula, names))
    for row in picks.to_dict("records"):
        writer.writerow(spell(name, row.get(name)) for name in names)
    return stream.getvalue()


def as_appended(sheet: Sheet, text: str) -> bytes:
    """The text in the sheet's encoding, without a second byte-order mark."""
    content = sheet.content or b""
    encoding = sheet.encoding
    if content.startswith(codecs.BOM_UTF16_BE):
        encoding = "utf-16-be"
    try:
        return text.encode(encoding).removeprefix("".encode(encoding) if content else b"")
    except UnicodeEncodeError as error:
        raise ValueError(
            f"A pick holds {error.object[error.start]!r}, which {sheet.encoding} cannot write. "
            'Save the sheet as "CSV UTF-8".'
        ) from None
