"""A plan from a TOML file or a dict. docs/plans.md gives the format."""

import contextlib
import difflib
import math
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ....data._table.columns import listing
from ....data._table.labels import distinct_labels
from .plan import (
    AIMS,
    Condition,
    Factor,
    Goal,
    Never,
    Plan,
    Rule,
    SameInBatch,
    Sum,
    Together,
    is_number,
)

LARGEST = 1e100
"""Of a plan's numbers. Their squares must be finite."""
_RULE_KEYS = {
    "sum": ("equals", "at_least", "at_most"),
    "never": (),
    "same_in_batch": (),
    "together": ("rows",),
}


def read_plan(given: Any) -> Plan:
    """From a path, a dict, a `Plan` or None."""
    if given is None or isinstance(given, Plan):
        return given or Plan({}, {})
    source = "The plan"
    if isinstance(given, str | os.PathLike):
        source = os.fspath(given)
        try:
            given = tomllib.loads(Path(source).read_text("utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise ValueError(f"{source} is not valid TOML: {error}.") from None
    with _at(source, "at its top"):
        given = _table(given, ("factors", "goals", "rules", "ignore"))
        factors = _table(given.get("factors", {}))
        goals = _table(given.get("goals", {}))
        rules = _list(given.get("rules", []), "rules, each under [[rules]],", least=0)
        ignore = _names(given["ignore"]) if given.get("ignore") else ()
    plan = Plan({}, {}, (), ignore, source)
    for name, own in factors.items():
        with _at(source, f"factors.{name}"):
            plan.factors[name] = _factor(own)
    for name, own in goals.items():
        with _at(source, f"goals.{name}"):
            if name in factors:
                raise ValueError("it is a factor too. A column is one or the other.")
            plan.goals[name] = read_goal(own)
    for number, own in enumerate(rules, 1):
        with _at(source, f"rule {number}"):
            plan = plan._replace(rules=(*plan.rules, _rule(own)))
    return plan


@contextlib.contextmanager
def _at(source: str, place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source}, {place}: {error}") from None


def guess(name: str, known: Sequence[str]) -> str:
    """A sentence on what a misspelt name may be."""
    close = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {close[0]!r}?" if close else f"There are only {listing(known, 30)}."


def _table(value: Any, keys: Sequence[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a table of keys and values, but got {value!r}.")
    table = {str(key): own for key, own in value.items()}
    if keys and (unknown := [key for key in table if key not in keys]):
        raise ValueError(f"there is no key {unknown[0]!r}. {guess(unknown[0], keys)}")
    return table


def _list(value: Any, what: str, least: int = 1) -> tuple:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple | range) or len(value) < least:
        raise ValueError(f"expected a list of {what} but got {value!r}.")
    return tuple(value)


def _names(value: Any) -> tuple[str, ...]:
    names = tuple(map(str, _list([value] if isinstance(value, str) else value, "columns,")))
    if len(set(names)) < len(names):
        raise ValueError(f"{listing(names)} names a column twice.")
    return names


def _number(value: Any, key: str) -> float:
    if not is_number(value) or not abs(value) <= LARGEST:
        raise ValueError(f"{key} takes a finite number of at most {LARGEST:g}, but got {value!r}.")
    return float(value)


def _values(value: Any) -> tuple:
    values = _list(
        [value] if isinstance(value, str | bool) or is_number(value) else value, "values,"
    )
    for own in values:
        if not isinstance(own, str | bool):
            _number(own, "a value that is no text")
        elif not str(own).strip():
            raise ValueError("a value is empty, as a missing one is. Name it, such as 'none'.")
    return values


def _factor(value: Any) -> Factor:
    keys = ("range", "levels", "log", "step", "only_if")
    table = _table(value, keys) if isinstance(value, Mapping) else {"levels": value}
    if ("range" in table) == ("levels" in table):
        raise ValueError("give either range = [LOW, HIGH] or levels = [...].")
    factor = _range(table) if "range" in table else _levels(table)
    log = table.get("log", False)
    if not isinstance(log, bool):
        raise ValueError(f"log is true or false, but got {log!r}.")
    if log and (factor.is_categorical or min(factor.levels or [factor.lower]) <= 0):
        raise ValueError("a log scale needs numbers above 0.")
    only_if = _conditions(table["only_if"]) if "only_if" in table else ()
    return factor._replace(log=log, only_if=only_if)


def _levels(table: dict[str, Any]) -> Factor:
    levels = _values(table["levels"])
    if "step" in table:
        raise ValueError("step goes with a range, and not with levels.")
    if len(distinct_labels(levels)) < len(levels):
        raise ValueError("a value is listed twice.")
    return Factor.of_levels(levels)


def _range(table: dict[str, Any]) -> Factor:
    ends = _list(table["range"], "two numbers,")
    if len(ends) != 2:
        raise ValueError(f"range takes two numbers, but got {len(ends)}. For a list, use levels.")
    lower, upper = (_number(end, "range") for end in ends)
    if lower > upper:
        raise ValueError(f"the range is upside down: {lower:g} is above {upper:g}.")
    step = _number(table["step"], "step") if "step" in table else None
    if step is not None and not 1e-15 * max(abs(lower), abs(upper)) < step <= upper - lower:
        raise ValueError(f"a step of {step:g} does not suit a range of {upper - lower:g}.")
    return Factor(lower=lower, upper=upper, step=step)


def _bounds(table: dict[str, Any], lower: str, upper: str) -> tuple[float, float]:
    low = _number(table[lower], lower) if lower in table else -math.inf
    high = _number(table[upper], upper) if upper in table else math.inf
    if low > high:
        raise ValueError(f"nothing is both {lower} {low:g} and {upper} {high:g}.")
    return low, high


def _conditions(value: Any) -> tuple[Condition, ...]:
    found = []
    for name, own in _table(value).items():
        if isinstance(own, Mapping) and own:
            above, below = _bounds(_table(own, ("above", "below")), "above", "below")
            found.append(Condition(name, None, above, below))
        else:
            found.append(Condition(name, _values(own)))
    if not found:
        raise ValueError("it names no factor.")
    return tuple(found)


def read_goal(value: Any) -> Goal:
    """From a word, or from a table with any of `goal`, `near`, `above` and `below`."""
    if isinstance(value, Goal):
        return value
    keys = ("goal", "near", "above", "below")
    table: dict[str, Any] = (
        _table(value, keys) if isinstance(value, Mapping) and value else {"goal": value}
    )
    if "goal" in table and table["goal"] not in AIMS:
        raise ValueError(f"goal must be one of {listing(AIMS)}, but got {table['goal']!r}.")
    above, below = _bounds(table, "above", "below")
    if "near" not in table:
        return Goal(table.get("goal"), math.nan, above, below)
    if "goal" in table:
        raise ValueError("near is a goal itself, so give only one of the two.")
    return Goal("near", _number(table["near"], "near"), above, below)


def _rule(value: Any) -> Rule:
    table = _table(value, [key for kind, more in _RULE_KEYS.items() for key in (kind, *more)])
    kinds = [kind for kind in _RULE_KEYS if kind in table]
    if len(kinds) != 1:
        raise ValueError(f"each [[rules]] has exactly one of {listing([*_RULE_KEYS])}.")
    (kind,) = kinds
    _table(table, (kind, *_RULE_KEYS[kind]))
    if kind == "never":
        return Never(_conditions(table[kind]))
    if kind == "same_in_batch":
        return SameInBatch(_names(table[kind]))
    return _sum(table) if kind == "sum" else _together(table)


def _sum(table: dict[str, Any]) -> Sum:
    weights = {name: _number(own, f"sum.{name}") for name, own in _table(table["sum"]).items()}
    if not any(weights.values()):
        raise ValueError("sum needs a factor whose weight is not 0.")
    if len(table) == 1 or ("equals" in table and len(table) > 2):
        raise ValueError("a sum takes equals, or else at_least, at_most or both.")
    if "equals" in table:
        return Sum(weights, *_bounds(table, "equals", "equals"))
    return Sum(weights, *_bounds(table, "at_least", "at_most"))


def _together(table: dict[str, Any]) -> Together:
    names = _names(table["together"])
    rows = tuple(map(_values, _list(table.get("rows"), "rows, under the key rows,")))
    if odd := [row for row in rows if len(row) != len(names)]:
        raise ValueError(f"{list(odd[0])} must have a value for each of {listing(names)}.")
    return Together(names, rows)
