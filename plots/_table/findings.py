"""What a table's fit means, in sentences that follow from its figures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

from ...inference import Explanation
from ...inference._tables.commands.contrasts import Answer
from ...inference._tables.posterior import TablePosterior
from ...inference._tables.scores.scores import COVERAGE, LEVELS, MODELS, HeldOut
from ...inference._tables.scores.validation import Scored
from ...inference._tables.verdict import Verdict, verdict
from .._style import amount, short
from .explanation import joined
from .text import with_error

_CHANCE = 0.99
"""A figure outside the range that chance gives this often is called a problem."""
_FEW_ROWS = 30
"""Fewer held-out rows say little about intervals."""
_MATTERS = 0.02
"""A smaller share of the variation is not named."""
_VISIBLE = 0.1
"""An error that is lower by this share is called lower, even where chance could explain it."""


class FitResult(NamedTuple):
    """All that `tngp fit` found."""

    posterior: TablePosterior
    explanation: Explanation
    scored: Sequence[Scored]
    """The first gives the headline."""
    contrasts: Sequence[Answer]

    @property
    def held(self) -> HeldOut | None:
        return self.scored[0].held if self.scored else None

    @property
    def verdict(self) -> Verdict:
        return verdict(self.posterior, "--minutes", "--samples")


def findings(result: FitResult) -> list[str]:
    """How far off it is, whether that beats simple models, whether its uncertainty can be trusted,
    what matters most, and what to do next.
    """
    held = result.held
    steps = []
    if held is None:
        sentences = ["No rows were held out, so the error is unknown."]
        steps.append("score the model with --holdout or --test before you rely on it")
    else:
        compared, step = _comparison(held)
        trust, trusted = _trust(held)
        errors = [_error(*own) for own in result.scored]
        sentences = [*errors, compared] if _beats(held, 1) else [compared, *errors]
        if len(held.models) > len(MODELS):
            sentence, is_beaten = _against_forecasts(held)
            sentences.append(sentence)
            if is_beaten:
                steps.append("try a naive forecast")
        sentences.append(trust)
        if step:
            steps.append(step)
        if not trusted:
            steps.append("do not rely on the stated uncertainty where it fails")
    if held is None or _beats(held, 1):
        sentences += what_matters(result.explanation)
    if result.verdict.needs_action:
        steps.insert(0, "fit again with more --minutes, since this fit did not converge")
    steps = steps or ["predict new rows with `tngp predict`, and see why with `tngp explain`"]
    return [*sentences, f"Next, {'; and '.join(steps)}."]


def what_matters(explanation: Explanation) -> list[str]:
    ranked = explanation.ranking()[:3]
    parts = [
        f"{joined(columns, 50)}{' together' if len(columns) > 1 else ''} ({min(share, 1):.0%})"
        for place, (columns, share) in enumerate(
            zip(ranked["columns"], ranked["share"], strict=True)
        )
        if place == 0 or share >= _MATTERS
    ]
    scale = short(explanation.scale, 60)
    sentence = (
        f"By its share of the variation in {scale}, what matters most is {', then '.join(parts)}."
    )
    return [sentence, *explanation.notes[:2]]


def _error(held: HeldOut, rows: str) -> str:
    target = short(held.target)
    if held.classes:
        rate = with_error(*held.score("error rate")[0], is_share=True)
        found = f"the likeliest class of {target} is wrong {rate} of the time"
    elif held.survival:
        share = with_error(*held.score("concordance")[0], is_share=True)
        found = f"it orders {share} of the pairs rightly by {target}"
    else:
        error = with_error(*held.score("mean error")[0])
        found = f"a prediction of {target} is typically off by {error}"
    return f"On {len(held.y):,} {rows}, {found}.{_groups(held)}"


def _groups(held: HeldOut) -> str:
    kinds = {0.0: "a known", 1.0: "a new"}
    parts = [
        f"{kinds[share]} {short(name)!r}"
        if share in kinds
        else f"a new {short(name)!r} in {share:.0%} of them"
        for name, share in held.new_groups.items()
    ]
    return f" That is for {' and '.join(parts)}." if parts else ""


def _beats(held: HeldOut, model: int) -> bool:
    """By two standard errors of the difference on the same rows."""
    return held.gains[model].value > 2 * held.gains[model].error


def _comparison(held: HeldOut) -> tuple[str, str]:
    """The sentence, and any next step. It never says otherwise than the table of scores."""
    name, (ours, *others), _ = held.scores[0]
    linear, plain = held.models[1:3]
    longer = {MODELS[2]: "the target's average", "the base rates": "the classes' base rates"}
    plain = longer.get(plain, plain)

    def lower(model: int) -> str:
        if name == "NLL":  # It has no natural 0.
            return f"{amount(others[model].value - ours.value, 2)} lower"
        return f"{min(1 - ours.value / others[model].value, 0.99):.0%} lower"

    def is_plainly_lower(model: int) -> bool:
        return name != "NLL" and ours.value < (1 - _VISIBLE) * others[model].value

    start = f"Its {name} is {lower(1) if others[1].value else ''} than with {plain}"
    if not _beats(held, 1):
        step = "add rows or other columns, and do not act on this model's effects"
        if any(held.new_groups.values()):
            step = "judge a treatment by its contrast, which needs no new group to be predictable"
        if is_plainly_lower(1):
            return f"{start}, but these rows are too few to rule out chance.", step
        return f"This model is no better than {plain}, as far as these rows can tell.", step
    if _beats(held, 0):
        return f"{start}, and {lower(0)} than {linear}'s.", ""
    if held.gains[0].value < -2 * held.gains[0].error:
        return f"{start}, but {linear} does better.", f"try {linear}"
    if is_plainly_lower(0):
        return f"{start}, and {lower(0)} than {linear}'s, though that could be chance.", ""
    return f"{start}, and these rows cannot tell it from {linear}'s.", ""


def _against_forecasts(held: HeldOut) -> tuple[str, bool]:
    """The sentence on the best naive forecast, and whether that does better."""
    errors = [estimate.value for estimate in held.score("RMSE")]
    best = len(MODELS) + int(np.argmin(errors[len(MODELS) :]))
    name = f"repeating {held.models[best]}"
    gain, error = held.gains[best - 1]
    sure = "" if abs(gain) > 2 * error else ", though that could be chance"
    if gain > 0:
        lower = min(1 - errors[0] / errors[best], 0.99)
        return f"Its RMSE is {lower:.0%} lower than from {name}{sure}.", False
    return (
        f"But {name} has an RMSE of {amount(errors[best])}, against its {amount(errors[0])}{sure}.",
        True,
    )


def _by_chance(share: float, count: int, level: float) -> bool:
    lower, upper = scipy.stats.binom.interval(_CHANCE, int(count), level)
    return bool(lower <= round(share * count) <= upper)


def _trust(held: HeldOut) -> tuple[str, bool]:
    count = held.means.num_effective
    if count < _FEW_ROWS:
        return "These rows are too few to check its stated uncertainty.", True
    if held.classes:
        off = [bin_ for bin_ in held.reliability().T if not _by_chance(bin_[1], bin_[2], bin_[0])]
        if not off:
            return "Its probabilities can be trusted: they match how often the classes occur.", True
        stated, observed, _ = max(off, key=lambda bin_: abs(bin_[0] - bin_[1]))
        return (
            f"Its probabilities have a problem: where it says {stated:.0%}, that happens "
            f"{observed:.0%} of the time.",
            False,
        )
    covered = held.score(COVERAGE)[0].value
    problems = []
    if off := [level for level in LEVELS if not _by_chance(held.coverage(level), count, level)]:
        level = max(off, key=lambda level: abs(held.coverage(level) - level))
        size = "narrow" if held.coverage(level) < level else "wide"
        problems.append(
            f"{level:.0%} intervals are too {size}, and cover {held.coverage(level):.0%}"
        )
    fifths = np.array_split(held.mean.argsort(), 5)
    if off := [
        rows
        for rows in fifths
        if not _by_chance(held.coverage(0.9, rows), held.means.select(rows).num_effective, 0.9)
    ]:
        rows = min(off, key=lambda rows: held.coverage(0.9, rows))
        ends = " to ".join(amount(value) for value in held.mean[rows[[0, -1]]])
        problems.append(
            f"for predictions from {ends}, 90% intervals cover {held.coverage(0.9, rows):.0%}"
        )
    if problems:
        overall = f"90% intervals cover {covered:.0%} overall, but calibration has a problem"
        return f"Its {overall}: {'; '.join(problems)}.", False
    return (
        f"Its intervals can be trusted: the 90% ones cover {covered:.0%}, for low and high "
        "predictions alike.",
        True,
    )
