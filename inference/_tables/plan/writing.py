"""A plan as the TOML that `read_plan` reads."""

import json
import math
import re
from typing import Any

from ....data._table.labels import label
from .plan import Condition, Factor, Goal, Never, Plan, Rule, SameInBatch, Sum, is_number


def plan_text(plan: Plan) -> str:
    parts = [_lines({"ignore": plan.ignore})] if plan.ignore else []
    if plan.factors:
        parts.append("[factors]\n" + _lines({n: _factor(f) for n, f in plan.factors.items()}))
    if plan.goals:
        parts.append("[goals]\n" + _lines({n: _goal(goal) for n, goal in plan.goals.items()}))
    parts += ["[[rules]]\n" + _lines(_rule(rule)) for rule in plan.rules]
    return "\n".join(parts)


def _factor(factor: Factor) -> Any:
    table: dict[str, Any] = {"range": (factor.lower, factor.upper)}
    if factor.levels is not None:
        table = {
            "levels": list(map(label, factor.levels)) if factor.is_categorical else factor.levels
        }
    more = {"log": factor.log, "step": factor.step, "only_if": _conditions(factor.only_if)}
    table |= {key: value for key, value in more.items() if value}
    return table["levels"] if list(table) == ["levels"] else table


def _finite(**numbers: float) -> dict[str, float]:
    return {key: value for key, value in numbers.items() if math.isfinite(value)}


def _conditions(conditions: tuple[Condition, ...]) -> dict[str, Any]:
    return {c.name: c.values or _finite(above=c.above, below=c.below) for c in conditions}


def _goal(goal: Goal) -> Any:
    table = _finite(near=goal.near, above=goal.above, below=goal.below)
    if goal.aim in (None, "near"):
        return table
    return {"goal": goal.aim} | table if table else goal.aim


def _rule(rule: Rule) -> dict[str, Any]:
    if isinstance(rule, Sum):
        if rule.at_least == rule.at_most:
            return {"sum": rule.weights, "equals": rule.at_most}
        return {"sum": rule.weights} | _finite(at_least=rule.at_least, at_most=rule.at_most)
    if isinstance(rule, Never):
        return {"never": _conditions(rule.conditions)}
    if isinstance(rule, SameInBatch):
        return {"same_in_batch": rule.names}
    return {"together": rule.names, "rows": rule.rows}


def _lines(table: dict[str, Any]) -> str:
    return "".join(f"{pair}\n" for pair in _pairs(table))


def _pairs(table: dict[str, Any]) -> list[str]:
    keys = (key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key) for key in table)
    return [f"{key} = {_value(own)}" for key, own in zip(keys, table.values(), strict=True)]


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pairs(value))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if is_number(value):
        return label(float(value))
    # TOML's strings are JSON's, except that they may not hold the character DEL.
    text = json.dumps(value if isinstance(value, bool) else str(value), ensure_ascii=False)
    return text.replace("\x7f", "\\u007f")
