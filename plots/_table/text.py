"""A table's results as rows of text, for the terminal and the report alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...inference import Explanation
from ...inference._tables.commands.contrasts import Answer
from ...inference._tables.posterior import TablePosterior
from ...inference._tables.scores.predicted import scored_classes
from ...inference._tables.scores.scores import HeldOut
from .._style import amount, short
from .._text import Table, number
from .explanation import named_effects, value_text
from .widths import width_sentence


def with_error(value: float, error: float, is_share: bool = False, digits: int = 3) -> str:
    """One row, or one group, gives no standard error."""
    if np.isnan(value):
        return "-"
    both = (
        (f"{value:.1%}", f"{error:.1%}") if is_share else (amount(value, digits), amount(error, 2))
    )
    return " ± ".join(both) if np.isfinite(error) else both[0]


def scores_table(held: HeldOut) -> Table:
    rows = [["", *held.models]]
    for name, estimates, is_share in held.scores:
        rows.append([name, *(with_error(*estimate, is_share, 4) for estimate in estimates)])
    return rows


def confusion_table(held: HeldOut, most: int) -> Table:
    """For the `most` commonest classes."""
    counts = held.confusion()
    labels = [short(label, 9) for label in held.classes or ()]
    shown = sorted(np.argsort(-counts.sum(1), stable=True)[:most])
    rows = [["true \\ predicted", *(labels[i] for i in shown), "all"]]
    return rows + [
        [labels[i], *(f"{counts[i, j]:,}" for j in shown), f"{counts[i].sum():,}"] for i in shown
    ]


def _share(row: Any, name: str) -> str:
    return f"{row[name]:.0%} ({100 * row[f'{name}_lower']:.0f}-{100 * row[f'{name}_upper']:.0f})"


def importance_table(explanation: Explanation, most: int) -> Table:
    names = {"first_order": "alone", "total": "with others", "near_data": "near the data"}
    names = {
        name: label
        for name, label in names.items()
        if name != "near_data" or len(explanation.groups)
    }
    rows = explanation.importance[:most].iterrows()
    return [
        ["column", *names.values()],
        *([short(str(n), 26), *(_share(row, s) for s in names)] for n, row in rows),
    ]


def effects_table(explanation: Explanation, most: int) -> Table:
    """Where each effect is lowest and highest. For classes, that of the most moved class."""
    rows = [["column", "lowest at", "", "highest at", ""]]
    shown = list(explanation.effects.items())[:most]
    for name, effect in (pair for each in shown for pair in named_effects(*each)):
        curves = effect.typical[0].reshape(len(effect.values), -1)
        moved = int(np.ptp(curves, axis=0).argmax())
        cells = []
        for place in (curves[:, moved].argmin(), curves[:, moved].argmax()):
            text = value_text(effect.values[place])
            cells += [short(text, 13), amount(float(curves[place, moved]))]
        which = f" ({short(explanation.classes[moved], 8)})" if explanation.classes else ""
        if effect.method == "joint":
            which += " (jointly)"
        rows.append([short(name, max(24 - len(which), 8)) + which, *cells])
    rows[0][2] = rows[0][4] = "gives"
    return rows


def contrasts_table(explanation: Explanation, answers: Sequence[Answer]) -> Table:
    """For classes, that of the most moved class."""
    rows = [["column", "", "difference", "90% interval", "above 0"]]
    for name, first, second, contrast in answers:
        moved = int(np.argmax(np.abs(contrast.mean)))
        mean, _, lower, upper, chance = (float(np.ravel(own)[moved]) for own in contrast)
        which = f" ({short(explanation.classes[moved], 8)})" if explanation.classes else ""
        compared = " less ".join(short(value_text(own), 10) for own in (first, second))
        sure = ">99%" if chance > 0.99 else "<1%" if chance < 0.01 else f"{chance:.0%}"
        interval = f"{amount(lower)} to {amount(upper)}"
        rows.append([short(name, 14) + which, compared, amount(mean), interval, sure])
    return rows


def interactions_table(explanation: Explanation, most: int) -> Table:
    """The pairs with at least half a percent."""
    pairs = explanation.real_interactions.query("share >= 0.005").head(most).to_dict("records")
    return [
        ["pair", "share"],
        *(
            [f"{short(p['first'], 28)} and {short(p['second'], 28)}", _share(p, "share")]
            for p in pairs
        ),
    ]


def choices_table(posterior: TablePosterior) -> Table:
    rows = [["column", "kind", "features", "warp", "lengthscale", "roughness"]]
    for column in posterior.columns:
        kind = (
            f"{len(column.categories):,} {'groups' if column.is_group else 'categories'}"
            if column.categories
            else column.kind.replace("number", "numeric")
        )
        unused = "constant" if column.kind in ("number", "category", "date") else column.kind
        figures = ((column.warp, "z.1f"), (column.lengthscale, ".3g"), (column.roughness, ".2f"))
        features = (
            str(column.num_features) if posterior.method != "gp" else "all" if column.sites else "0"
        )
        rows.append(
            [
                short(column.name, 22),
                kind if column.sites else unused,
                features,
                *(number(*f) for f in figures),
            ]
        )
    return rows


def setting(posterior: TablePosterior) -> str:
    """What was fitted, in words."""
    model = (
        "the chain's limit GP"
        if posterior.method == "gp"
        else f"bond dimension {posterior.bond_dim}"
    )
    count = posterior.table.num_sharded or len(posterior.y)
    noise = f" A typical row's noise is {amount(posterior.table.typical_noise)}."
    fitted = f"Fitted {count:,} rows with {model}. Likelihood: {posterior.likelihood}."
    if not scored_classes(posterior):
        fitted += noise
    return f"{fitted} {width_sentence(posterior)}".strip()
