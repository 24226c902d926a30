"""From the options of `tngp suggest` and `tngp plan` to a campaign, and back to its sheet."""

import csv
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ....data._destination import Output, holds_early
from ....data._table.columns import Reading, locate, name_key
from ....data._table.runs import Sheet, read_candidates, read_numbers, read_runs
from ..plan.columns import observe, widen
from ..plan.plan import AIMS, Factor, Goal, Plan
from ..plan.reading import read_goal, read_plan
from ..plan.writing import plan_text
from ..suggest.campaign import Campaign

_MARK = "# Kept by tngp suggest, so that the space does not shrink. Delete this file to forget it."


class Options(NamedTuple):
    data: Path
    targets: Sequence[str]
    goal: str | None
    plan: Path | None
    candidates: Path | None
    ranges: Sequence[str]
    fixed: Sequence[str]
    reading: Reading
    categorical: Sequence[str]
    ignore: Sequence[str]


class Opened(NamedTuple):
    sheet: Sheet
    campaign: Campaign
    kept: Plan | None
    """What a round that appends must keep for the next, if that has changed."""


def kept_output(data: Path) -> Output:
    is_marked = functools.partial(holds_early, _MARK.encode())
    return Output(data.with_name(f"{data.name}.space.toml"), "a kept space", is_marked)


def kept_text(kept: Plan) -> str:
    return f"{_MARK}\n{plan_text(kept)}"


def open_campaign(options: Options, may_be_new: bool = False) -> Opened:
    """With `may_be_new`, a plan gives the header of a sheet that is not there yet."""
    plan = read_plan(options.plan)
    goals = _read_targets(options.targets, options.goal, plan)
    output = kept_output(options.data)
    is_kept = Path(output.place).is_file() and output.is_marked(Path(output.place))
    kept = read_plan(output.place if is_kept else None)
    sheet = _read_sheet(options, plan, kept, list(goals), may_be_new)
    if is_kept:
        sheet.notes.append(f"The space is at least as wide as {output.place} says.")
    rows = None
    if options.candidates:
        rows = read_candidates(options.candidates, sheet, options.reading, options.categorical)
    limits = _Limits(sheet, rows)
    ranges = dict(map(limits.read_range, options.ranges))
    fixed = dict(map(limits.read_value, options.fixed))
    goals = dict(zip(sheet.y, goals.values(), strict=True))
    plan = plan._replace(goals={}, ignore=tuple(n for n in plan.ignore if n in sheet.x))
    campaign = Campaign.of(sheet.x, sheet.y, rows, goals, ranges, fixed, plan, kept)
    return Opened(sheet, campaign, _to_keep(campaign, kept, [] if options.plan else list(ranges)))


def _read_sheet(
    options: Options, plan: Plan, kept: Plan, results: list[str], may_be_new: bool
) -> Sheet:
    data = options.data
    is_blank = not data.stat().st_size if data.is_file() else may_be_new and not data.exists()
    if is_blank and plan.factors:
        return Sheet.blank(list(plan.factors), results, options.reading)
    factors = kept.factors | plan.factors
    listed = [name for name, factor in factors.items() if factor.is_categorical]
    ignore = [*options.ignore, *plan.ignore]
    return read_runs(data, results, options.reading, options.categorical, ignore, listed)


def _read_targets(entries: Sequence[str], usual: str | None, plan: Plan) -> dict[str, Goal]:
    """The plan's goals, and those of `NAME`, `NAME=minimize` and `NAME=near:7.4`."""
    given: dict[str, dict[str, Any]] = {}
    for entry in entries:
        found = re.fullmatch(rf"(?i)(.+)=(?:({'|'.join(AIMS)})|(near|below|above):(.+))", entry)
        own = given.setdefault(found[1] if found else entry, {})
        if found and found[2]:
            own["goal"] = found[2].lower()
        elif found:
            numbers = read_numbers([found[4]], Sheet.blank([], [], Reading())._replace(mark=None))
            if numbers is None:
                raise ValueError(f"--target {entry!r} needs a number after the colon.")
            own[found[3].lower()] = float(numbers[0][0])
    goals = {
        name: own._replace(aim=usual) if usual and own.aim else own
        for name, own in plan.goals.items()
    }
    for name, own in given.items():
        name = next((other for other in goals if name_key(other) == name_key(name)), name)
        if own or name not in goals:
            goals[name] = read_goal(own or usual or "maximize")
    if not goals:
        raise ValueError("Name the result with --target, or give a plan with goals.")
    return goals


class _Limits(NamedTuple):
    """Reads `--range` and `--fix` as the sheet's cells are read."""

    sheet: Sheet
    candidates: pd.DataFrame | None

    def read_range(self, entry: str) -> tuple[str, Any]:
        name, text = self._split(entry, "--range", "COLUMN=LOW:HIGH or COLUMN=A,B,C")
        ends = text.split(":")
        if len(ends) == 2 and (numbers := self._numbers(name, ends)) is not None:
            are_whole = not re.search(r"[.,]\d{1,2}(?!\d)|%", text) and not (numbers % 1).any()
            return name, tuple(map(int if are_whole else float, numbers))
        separator = ";" if ";" in text else ","
        levels = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
        if self._holds_labels(name):
            return name, levels
        if (numbers := self._numbers(name, levels)) is not None:
            if len(set(numbers)) < len(numbers) or any(re.match(r"0\d", own) for own in levels):
                raise ValueError(
                    f"--range {entry!r} can be read in two ways. Part its numbers with semicolons."
                )
            return name, Factor.of_levels(numbers.tolist())
        if ":" in text or self._has_cells(name):
            raise ValueError(f"--range takes two numbers for {name!r}, as LOW:HIGH, not {text!r}.")
        return name, levels

    def read_value(self, entry: str) -> tuple[str, Any]:
        name, text = self._split(entry, "--fix", "COLUMN=VALUE")
        numbers = None if self._holds_labels(name) else self._numbers(name, [text])
        return name, text if numbers is None else float(numbers[0])

    def _split(self, entry: str, option: str, form: str) -> tuple[str, str]:
        name, equals, text = entry.partition("=")
        if not (equals and text.strip()):
            raise ValueError(f"{option} takes {form}, not {entry!r}.")
        names = list(self.sheet.x)
        return names[locate(names, [name], f"among its inputs for {option}")[0]], text.strip()

    def _has_cells(self, name: str) -> bool:
        return len(self.sheet.x[name].dropna()) > 0

    def _holds_labels(self, name: str) -> bool:
        frames = [own for own in (self.sheet.x, self.candidates) if own is not None and name in own]
        return any(frame[name].dtype == "category" for frame in frames)

    def _numbers(self, name: str, cells: Sequence[str]) -> np.ndarray | None:
        """The first percent sign of an empty column is kept for its picks."""
        if (found := read_numbers(cells, self.sheet)) is None:
            return None
        numbers, sign = found
        if not self._has_cells(name):
            self.sheet.signs[name] = sign
        elif (sign == "%") != (self.sheet.signs.get(name) == "%"):
            how = "without" if sign else "with"
            raise ValueError(
                f"The cells of {name!r} are written {how} %. Write {cells[0]!r} so too."
            )
        return numbers


def _to_keep(campaign: Campaign, kept: Plan, flagged: Sequence[str]) -> Plan | None:
    """Each given range that goes beyond the runs, and the columns that proved to be results."""
    completed = campaign.completed
    factors = dict(kept.factors)
    for name in flagged:
        seen = observe(name, [pd.Series(completed.runs[name])])
        factor = widen(widen(completed.plan.factors[name], kept.factors.get(name)), seen)
        if factor != seen:
            factors[name] = factor
    ignore = tuple(dict.fromkeys([*kept.ignore, *completed.results]))
    return (
        None if (factors, ignore) == (kept.factors, kept.ignore) else Plan(factors, {}, (), ignore)
    )
