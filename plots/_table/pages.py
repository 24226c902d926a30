"""What `tngp fit` and `tngp explain` say, in the terminal and in the report, in one order."""

import textwrap
from collections.abc import Sequence

from ...inference import Explanation
from ...inference._tables.commands.contrasts import Answer
from .._report import Section, aligned, render
from .._style import amount, short
from . import text as tables
from .explanation import MAX_PANELS, plot_effects, plot_importance, plot_interactions
from .findings import FitResult, findings, what_matters
from .held_out import plot_calibration, plot_residuals, plot_survival
from .widths import plot_widths

_WIDTH, _LINES = 80, 8
"""Of the terminal, and the most rows in one of its tables."""
_MEANINGS = {
    "log loss": "Log loss judges the probabilities, and lower is better.",
    "AUC": "AUC is the chance that two rows of different classes are ranked rightly.",
    "RMSE": "RMSE and the mean error are in the target's units, and RMSE weighs large errors more.",
    "NLL": "NLL judges the whole predicted distribution, and lower is better.",
    "concordance": "Concordance is the chance that two rows of known order are ranked rightly.",
}


def fit_text(result: FitResult) -> str:
    posterior = result.posterior
    held = result.held
    parts = [_wrapped(*findings(result))]
    if held is not None:
        parts.append(aligned(tables.scores_table(held)))
    parts += _explanation_parts(result.explanation, result.contrasts, _LINES)
    if held is not None and held.classes:
        parts.append(aligned(tables.confusion_table(held, 5)))
    choices = tables.choices_table(posterior)
    if len(choices) <= 2 * _LINES:
        parts.append(aligned(choices))
    return "\n\n".join([*parts, _wrapped(tables.setting(posterior), result.verdict.sentence)])


def explanation_text(explanation: Explanation, contrasts: Sequence[Answer]) -> str:
    parts = _explanation_parts(explanation, contrasts, len(explanation.columns))
    return "\n\n".join([_wrapped(what_matters(explanation)[0], *explanation.notes), *parts])


def _on_contrasts(explanation: Explanation) -> str:
    has_groups = any(column.is_group for column in explanation.fitted.columns)
    end = getattr(explanation.fitted.likelihood, "follow_up", (None, None))[1]
    name = short(explanation.typical_name, 60) + ("" if end is None else f" up to {amount(end)}")
    return (
        f"Differences in the expected {name}, averaged over the rows"
        f"{' and over new groups' if has_groups else ''}. Each is an association, unless its "
        "column was assigned at random."
    )


def _explanation_parts(
    explanation: Explanation, contrasts: Sequence[Answer], most: int
) -> list[str]:
    heading = f"Shares of the variation in {short(explanation.scale, 90)}, with their bands:"
    effects = aligned(tables.effects_table(explanation, most))
    if len(explanation.groups):
        heading = heading.removesuffix(":") + ". The first two treat the columns as independent:"
    parts = [
        f"{_wrapped(heading)}\n{aligned(tables.importance_table(explanation, most))}",
        f"Effects on {short(explanation.typical_name, 60)}:\n{effects}",
    ]
    if contrasts:
        table = aligned(tables.contrasts_table(explanation, contrasts))
        parts.append(f"{_wrapped(_on_contrasts(explanation))}\n{table}")
    pairs = tables.interactions_table(explanation, most // 2 + 1)
    return parts + ([f"Interactions:\n{aligned(pairs)}"] if len(pairs) > 1 else [])


def _wrapped(*sentences: str) -> str:
    return "\n".join(textwrap.fill(sentence, _WIDTH) for sentence in sentences)


def fit_page(result: FitResult, source: str, notes: Sequence[str]) -> str:
    posterior = result.posterior
    explanation = result.explanation
    held = result.held
    sections = []
    if held is not None:
        meaning = " ".join(filter(None, (_MEANINGS.get(score.name) for score in held.scores)))
        text = f"On {len(held.y):,} {result.scored[0].rows}, with standard errors. {meaning}"
        sections.append(Section("Beside simple models", text, table=tables.scores_table(held)))
    if result.contrasts:
        table = tables.contrasts_table(explanation, result.contrasts)
        sections.append(Section("Contrasts", _on_contrasts(explanation), table=table))
    sections += _explanation_sections(explanation)
    if held is not None:
        text = (
            "Points in the grey band agree with what the model states. Below it the model is too "
            "sure" + ("." if not held.classes or len(held.classes) > 2 else " of that class.")
        )
        sections.append(Section("Can its uncertainty be trusted?", text, [plot_calibration(held)]))
    if held is not None and held.classes:
        text = "Each row is a true class, and each column the class that the model finds likeliest."
        sections.append(
            Section("Which classes it confuses", text, table=tables.confusion_table(held, 20))
        )
    elif held is not None and held.survival:
        text = "Each solid line is what the model predicts, and should follow its dotted one."
        sections.append(Section("Survival", text, [plot_survival(held)]))
    elif held is not None:
        text = "On the right, nine points in ten should lie in the grey band, all along it."
        sections.append(Section("Its errors", text, [plot_residuals(held)]))
    text = (
        f"{tables.setting(posterior)} {result.verdict.sentence} A positive warp stretches a "
        "column's "
        "low end, as a logarithm does. A long lengthscale means a gentle effect, and roughness is "
        "the share of the kernel that is not smooth."
    )
    figures = [plot_widths(posterior)] if posterior.widths else []
    sections.append(
        Section("How it was fitted", text, figures, tables.choices_table(posterior), notes)
    )
    return render(f"Predicting {posterior.target} from {source}", findings(result), sections)


def _explanation_sections(explanation: Explanation) -> list[Section]:
    measure = (
        "Columns that move together share one bar, measured on rows like the training rows."
        if len(explanation.groups)
        else "The darker bar includes what a column does together with others."
    )
    names = list(explanation.effects)
    sections = [
        Section(
            "What matters",
            f"Each column's share of the variation in {explanation.scale}, with its 90% band. "
            f"{measure}",
            [plot_importance(explanation)],
            notes=explanation.notes,
        ),
        Section(
            "How each column acts",
            "The prediction as one column is varied, with its 90% band, most important first. Each "
            "panel has its own scale. A point is a row, as the curve plus what the fit leaves of "
            "it. A cross is the mean of several, and a triangle points to a censored row's truth. "
            "Grey bars show where the rows are. A local effect moves rows only a little, to stay "
            "near the data. A joint one also moves the columns that say nearly the same. These are "
            "associations, not causes."
            + (
                f" `tngp explain` lists all {len(names)} columns."
                if len(names) > MAX_PANELS
                else ""
            ),
            [plot_effects(explanation, [name]) for name in names[:MAX_PANELS]],
        ),
    ]
    if len(tables.interactions_table(explanation, 1)) > 1:
        text = f"Where one column's effect on {explanation.scale} depends on another's value."
        if len(explanation.groups):
            text += " These shares treat the columns as independent."
        sections.append(Section("Interactions", text, [plot_interactions(explanation)]))
    return sections
